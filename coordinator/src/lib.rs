//! The coordinator: the `myrmex` command, the job driver, the job store, results and the console.
//!
//! Each module imports only modules that follow it in this list:
//!
//! - `cli`: the subcommands.
//! - `cluster`: the coordinator's gRPC server, and the operator's client.
//! - `console`: the web page and its JSON API.
//! - `jobs`: the job queue, and the options of a queued job.
//! - `local`: embedded nodes, which run jobs on this machine's files.
//! - `driver`: executes the rounds of one job on a set of sites.
//! - `store`: the SQLite database of members, jobs and results.
//! - `result`: result files and reports.
//! - `demo`: synthetic datasets.

pub mod cli;
pub mod cluster;
mod console;
pub mod demo;
mod driver;
mod jobs;
pub mod local;
pub mod result;
mod store;
