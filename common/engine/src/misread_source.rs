//! The hook through which an erasure learns which spellings are misreads of a vehicle.

use myrmex_model::Result;
use myrmex_model::vehicle::Pseudonym;
use serde::{Deserialize, Serialize};

use crate::StageOutput;

/// A spelling (`read`) that is attributed to `vehicle`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MisreadPair {
    pub read: Pseudonym,
    pub vehicle: Pseudonym,
}

/// A stage on passes that finds misreads with its default options.
#[derive(Clone, Copy)]
pub struct MisreadSource {
    pub stage: &'static str,
    /// Extracts the misreads from the output of a job that could not disclose records.
    pub read_pairs: fn(&StageOutput) -> Result<Vec<MisreadPair>>,
}
