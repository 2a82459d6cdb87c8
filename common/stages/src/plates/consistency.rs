//! Decides whether one pass of a rare id is consistent with the passes of a known vehicle.

use serde::{Deserialize, Serialize};

use super::params::CorrectionParams;
use myrmex_model::geometry::Cartesian;
use myrmex_model::record::Pass;
use myrmex_model::time::{DAY, Duration, SECOND};

/// A read belongs to a vehicle's journey if the vehicle is seen at another checkpoint within this time.
pub const JOURNEY_GAP: Duration = Duration::from_minutes(20);

/// Two reads at one checkpoint within this time are duplicates of one pass.
const DUPLICATE_GAP: Duration = SECOND;

/// The approximate number of a vehicle's passes in one journey.
const PASSES_PER_JOURNEY: f64 = 3.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Consistency {
    #[default]
    Unknown,
    /// The vehicle was seen shortly before or after, at a feasible distance.
    Consistent,
    /// The vehicle was too far away or passed the same checkpoint itself, or the rare id has its own
    /// journey.
    Conflicting,
}

/// The number of a rare id's passes, and how many of them support and contradict its being a misread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ConsistencyCounts {
    pub pass_count: u32,
    pub consistent_count: u32,
    pub conflict_count: u32,
}

impl ConsistencyCounts {
    pub fn from_results(results: impl Iterator<Item = Consistency>) -> Self {
        results.fold(Self::default(), |consistency, result| Self {
            pass_count: consistency.pass_count + 1,
            consistent_count: consistency.consistent_count + u32::from(result == Consistency::Consistent),
            conflict_count: consistency.conflict_count + u32::from(result == Consistency::Conflicting),
        })
    }

    pub fn is_misread(self) -> bool {
        self.consistent_count > self.pass_count / 2
    }
}

/// Estimates the probability that a random time in `day_count` days is within [`JOURNEY_GAP`] of a journey of a
/// vehicle with `pass_count` passes on at least `active_day_count` days. It can exceed 1.
pub fn estimate_travel_probability(pass_count: u32, active_day_count: usize, day_count: usize) -> f64 {
    let journey_count = (f64::from(pass_count) / PASSES_PER_JOURNEY).max(active_day_count as f64);
    journey_count * (2 * JOURNEY_GAP).div_duration_f64(DAY) / day_count as f64
}

/// The lists are by the site's checkpoint index.
pub struct ConsistencyRule<'a> {
    pub params: &'a CorrectionParams,
    pub positions: Vec<Option<Cartesian>>,
    /// Empty if the job has not measured them.
    pub resolutions: &'a [Duration],
}

impl ConsistencyRule<'_> {
    /// Returns the coarser clock resolution of two passes.
    pub fn get_resolution(&self, a: &Pass, b: &Pass) -> Duration {
        let get_resolution = |pass: &Pass| self.resolutions.get(pass.checkpoint as usize).copied();
        get_resolution(a).max(get_resolution(b)).unwrap_or_default()
    }

    /// The passes must be within [`JOURNEY_GAP`] of each other.
    pub fn compare_passes(&self, rare: &Pass, known: &Pass) -> Consistency {
        let gap = (rare.instant - known.instant).abs();
        let resolution = self.get_resolution(rare, known);
        if rare.checkpoint == known.checkpoint {
            return if gap > DUPLICATE_GAP && rare.direction == known.direction {
                Consistency::Conflicting
            } else if gap <= DUPLICATE_GAP && resolution <= DUPLICATE_GAP {
                Consistency::Consistent
            } else {
                Consistency::Unknown
            };
        }
        let ends = self.positions[rare.checkpoint as usize].zip(self.positions[known.checkpoint as usize]);
        if ends.is_some_and(|(a, b)| {
            a.compute_distance(b) > self.params.get_max_distance_metres(gap + resolution)
        }) {
            Consistency::Conflicting
        } else {
            Consistency::Consistent
        }
    }
}
