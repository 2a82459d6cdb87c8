//! Runs Map and Combine on a snapshot of the site's records.

mod job_records;
mod partitioning;
mod settings;
mod wall_clock_aggregate;
mod worker;
mod worker_executor;

pub use settings::WorkerSettings;
pub use worker::Worker;
pub use worker_executor::WorkerExecutor;
