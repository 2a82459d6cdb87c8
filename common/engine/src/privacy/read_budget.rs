//! The cap on the single reads that a site sends in one job.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use myrmex_model::time::Instant;
use myrmex_model::vehicle::Pseudonym;

/// The distinct reads that a job has released, over all of its rounds and restarts.
#[derive(Default)]
pub struct ReadBudget(Mutex<HashSet<(Pseudonym, i64, u32)>>);

impl ReadBudget {
    /// Returns whether the read may be sent: it was released earlier, or fewer than `max_reads` were.
    pub fn try_release(&self, vehicle: Pseudonym, instant: Instant, checkpoint: u32, max_reads: u64) -> bool {
        let mut released = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let read = (vehicle, instant.as_millis(), checkpoint);
        if (released.len() as u64) < max_reads {
            released.insert(read);
        }
        released.contains(&read)
    }
}
