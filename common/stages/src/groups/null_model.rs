//! The null model, and the control of the false discovery rate against it.
//!
//! In the null model every vehicle keeps its routes, dates and travel times, and loses its punctuality: all
//! passes of one vehicle on one date are rotated by the same random offset. The offset derives from the
//! vehicle's secret, so a trip stays whole across sites. The rotation is on a shortened day, on which uniform
//! traffic coincides as often as the real traffic does in its rush hours. Directed checkpoints in which a
//! vehicle has a certain habit are left out, since they yield no false discovery in the real data either.

use serde::{Deserialize, Serialize};

use super::habit::Significance;
use super::routine::Routine;
use super::schedule::DayTime;
use myrmex_model::random::SplitMix64;
use myrmex_model::time::SECONDS_PER_DAY;

/// The number of records that all replicates together should have.
const TARGET_RECORD_COUNT: f64 = 2e6;
const MAX_REPLICATE_COUNT: u8 = 4;
const MIN_SAMPLE_FRACTION: f64 = 0.125;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct NullModel {
    /// The length of the shortened day.
    pub day_seconds: i32,
    pub replicate_count: u8,
    /// The fraction of the vehicles in each replicate.
    sample_fraction: f64,
}

/// The groups at a significance threshold.
pub struct Selection<G> {
    pub threshold: Significance,
    pub groups: G,
    /// The group memberships that the null model has at that threshold.
    pub null_membership_count: f64,
    /// Those divided by the real memberships; at most one.
    pub false_discovery_rate: f64,
}

impl NullModel {
    pub fn new(day_seconds: i32, record_count: u64) -> Self {
        let ratio = TARGET_RECORD_COUNT / record_count.max(1) as f64;
        Self {
            day_seconds,
            replicate_count: (ratio as u8).clamp(1, MAX_REPLICATE_COUNT),
            sample_fraction: ratio.clamp(MIN_SAMPLE_FRACTION, 1.0),
        }
    }

    pub fn is_valid(self) -> bool {
        (1..=SECONDS_PER_DAY).contains(&self.day_seconds) && self.replicate_count <= MAX_REPLICATE_COUNT
    }

    pub fn is_sampled(self, token: u64) -> bool {
        token as f64 <= self.sample_fraction * u64::MAX as f64
    }

    /// The shortened day is centred on noon.
    #[inline]
    pub fn rotate_time(self, time: DayTime, seed: u64) -> DayTime {
        let offset = (SplitMix64::new(seed, &[time.date as u64]).sample_uniform()
            * f64::from(self.day_seconds)) as i32;
        let second = (SECONDS_PER_DAY - self.day_seconds) / 2 + (time.second + offset) % self.day_seconds;
        DayTime { second, ..time }
    }

    /// Scales the memberships among the sampled vehicles of one replicate to all vehicles.
    ///
    /// A membership needs two routines, so the count grows at most quadratically with the sample, and
    /// never exceeds the number of routines.
    fn extrapolate_count(self, membership_count: usize, routine_count: usize) -> f64 {
        (membership_count as f64 / self.sample_fraction).min(routine_count as f64) / self.sample_fraction
    }

    /// Raises the threshold from `initial_threshold` until the false discovery rate is at most `max_rate`,
    /// and removes the routines below it. `find_groups` returns the groups and their number of memberships.
    pub fn select_threshold<G>(
        self,
        routines: &mut Vec<Routine>,
        mut null_routines: Vec<Vec<Routine>>,
        initial_threshold: Significance,
        max_rate: f64,
        find_groups: impl Fn(&[Routine]) -> (G, usize),
    ) -> Selection<G> {
        let mut threshold = initial_threshold;
        loop {
            let mut null_membership_count = 0.0;
            for replicate in &mut null_routines {
                replicate.retain(|routine| routine.significance >= threshold);
                let count = self.extrapolate_count(find_groups(replicate).1, replicate.len());
                null_membership_count += count / f64::from(self.replicate_count);
            }
            routines.retain(|routine| routine.significance >= threshold);
            // The routines bound the memberships, which spares grouping them at a hopeless threshold.
            if max_rate >= 1.0 || null_membership_count <= max_rate * routines.len() as f64 {
                let (groups, membership_count) = find_groups(routines);
                if max_rate >= 1.0 || null_membership_count <= max_rate * membership_count as f64 {
                    let false_discovery_rate =
                        (null_membership_count / membership_count.max(1) as f64).min(1.0);
                    return Selection { threshold, groups, null_membership_count, false_discovery_rate };
                }
            }
            threshold = threshold.increment();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotation_keeps_travel_times_and_spreads_dates_uniformly() {
        let model = NullModel::new(8 * 3600, 1000);
        let mut hour_counts = [0; 24];
        for date in 0..8000 {
            let [departure, arrival] =
                [30_000, 30_600].map(|second| model.rotate_time(DayTime { date, second }, 7));
            assert_eq!((arrival.second - departure.second).rem_euclid(8 * 3600), 600);
            assert_eq!(departure.date, date);
            hour_counts[departure.second as usize / 3600] += 1;
        }
        assert!(hour_counts[8..16].iter().all(|count| (900..1100).contains(count)), "{hour_counts:?}");
    }
}
