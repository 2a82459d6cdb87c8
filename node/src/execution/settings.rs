//! The parameters with which a node runs a job.

use std::sync::Arc;

use myrmex_engine::{PrivacyLimits, ReadBudget};
use myrmex_model::vehicle::PseudonymKey;
use myrmex_storage::spill_buffer::SpillSettings;

#[derive(Clone)]
pub struct WorkerSettings {
    pub key: PseudonymKey,
    pub min_vehicles: u32,
    pub limits: PrivacyLimits,
    /// Shared by all workers of one job.
    pub read_budget: Arc<ReadBudget>,
    /// Derived from the job's id.
    pub job_salt: u64,
    /// The memory budget for the job's records.
    pub spill: SpillSettings,
}
