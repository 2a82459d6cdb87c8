//! Runs an ingest: parses all sources in parallel, infers the properties of the whole input, writes chunks
//! and reports the outcome. `runner` holds the sequence of these steps.

mod checkpoint_positions;
mod chunk_plan;
pub mod chunking;
mod date_order;
pub mod existing_shard;
mod input_inference;
pub mod known_files;
mod parallel_parsing;
mod placeholder_detector;
pub mod report;
pub mod runner;
mod vehicle_checks;
