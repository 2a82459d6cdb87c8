//! A problem of one checkpoint, as sites send it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::shared::calendar::is_valid_interval;
use crate::shared::global_catalog::{CatalogSite, get_checked};
use myrmex_model::time::LocalTime;
use myrmex_model::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ProblemKind {
    Outage,
    RateDrop,
    Batch,
    CoarseClock,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub checkpoint: u32,
    pub kind: ProblemKind,
    /// Whole wall-clock hours, except for a batch at a site whose policy does not restrict times.
    pub times: Range<LocalTime>,
    /// The passes of a batch, or the estimated passes that an outage or a rate drop lost. 0 for a coarse clock.
    pub pass_count: u64,
    /// For a rate drop, the observed passes as a percentage of the expected ones. Otherwise 0.
    pub read_percent: u8,
}

impl Problem {
    pub fn new(checkpoint: u32, kind: ProblemKind, times: Range<LocalTime>, pass_count: u64) -> Self {
        Self { checkpoint, kind, times, pass_count, read_percent: 0 }
    }

    /// Validates a problem that `site` sent, and converts its checkpoint index to the global one.
    pub fn into_global(self, site: &CatalogSite) -> Result<Self> {
        if !is_valid_interval(&self.times) || self.times.is_empty() {
            return Err(Error::Malformed(format!(
                "site {} sent a problem with the times {:?}, which are empty or out of range",
                site.site.name, self.times
            )));
        }
        Ok(Self { checkpoint: get_checked("checkpoint", &site.checkpoints, self.checkpoint)?, ..self })
    }
}

/// Sorts `problems` by checkpoint, kind and start, and merges those that overlap, as the problems of a checkpoint
/// that several sites share do.
pub fn merge_problems(mut problems: Vec<Problem>) -> Vec<Problem> {
    problems.sort_by_key(|problem| (problem.checkpoint, problem.kind, problem.times.start));
    problems.dedup_by(|next, previous| {
        let is_overlapping = (next.checkpoint, next.kind) == (previous.checkpoint, previous.kind)
            && next.times.start < previous.times.end;
        if is_overlapping {
            previous.times.end = previous.times.end.max(next.times.end);
            previous.pass_count = previous.pass_count.saturating_add(next.pass_count);
            previous.read_percent = previous.read_percent.min(next.read_percent);
        }
        is_overlapping
    });
    problems
}
