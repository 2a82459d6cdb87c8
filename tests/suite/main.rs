//! Integration tests of the real programs, nodes and wire protocol. They form one crate, because linking
//! takes longer than running them.

mod cli;
mod cluster;
mod console;
mod engine;
mod fixtures;
mod ingest;
mod stages;
mod storage;
mod worked_example;
