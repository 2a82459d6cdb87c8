//! The job queue and the options of a queued job, shared by the cluster and the console.

pub mod options;
mod policy_check;
mod pseudonyms;
mod queue;
mod renewal;
pub mod vehicle_requests;

pub use queue::{JobBackend, JobQueue, has_ended};
