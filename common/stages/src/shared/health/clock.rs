//! Infers the resolution of a clock from the alignment of its timestamps.

use serde::{Deserialize, Serialize};

use myrmex_model::statistics::compute_binomial_significance;
use myrmex_model::time::{DAY, Duration, HOUR, LocalTime, MILLISECOND, MINUTE, SECOND};

/// The resolutions that are detected, in ascending order.
const STEPS: [Duration; 11] = [
    SECOND,
    Duration::from_seconds(10),
    Duration::from_seconds(30),
    MINUTE,
    Duration::from_minutes(2),
    Duration::from_minutes(5),
    Duration::from_minutes(10),
    Duration::from_minutes(15),
    Duration::from_minutes(30),
    HOUR,
    DAY,
];

/// A clock has a resolution if this percentage of its distinct timestamps are multiples of it.
const MIN_ALIGNED_PERCENT: u64 = 85;

/// A timetable repeats a few round times of day, whereas a coarse clock has at least this many.
const MIN_TIMES_OF_DAY: u32 = 10;

/// A clock that has this many timestamps, all at midnight, records only dates.
const MIN_DATE_COUNT: u64 = 3;

/// A prime, so that the ticks of every step spread over the bits of [`ClockAlignment::times_of_day`].
const TIME_OF_DAY_BITS: i64 = 61;

/// Counts distinct timestamps, so that a batch at a round time counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClockAlignment {
    timestamp_count: u64,
    /// How many are multiples of each of [`STEPS`].
    aligned_counts: [u64; STEPS.len()],
    /// The minutes of the day, modulo [`TIME_OF_DAY_BITS`], that have a multiple of 10 seconds.
    times_of_day: u64,
}

impl ClockAlignment {
    #[inline]
    pub fn add_timestamp(&mut self, wall_clock: LocalTime) {
        self.timestamp_count += 1;
        if is_aligned(wall_clock, STEPS[1]) {
            for (count, step) in self.aligned_counts.iter_mut().zip(STEPS) {
                *count += u64::from(is_aligned(wall_clock, step));
            }
            self.times_of_day |= 1 << (wall_clock.time_of_day().div_euclid(MINUTE) % TIME_OF_DAY_BITS);
        } else {
            self.aligned_counts[0] += u64::from(is_aligned(wall_clock, SECOND));
        }
    }

    pub fn add_alignment(&mut self, other: &Self) {
        self.timestamp_count += other.timestamp_count;
        self.aligned_counts.iter_mut().zip(other.aligned_counts).for_each(|(sum, count)| *sum += count);
        self.times_of_day |= other.times_of_day;
    }

    /// Returns the coarsest step that fits the timestamps with `min_significance` (−log₁₀ p) against the next finer
    /// one that does. `prior`, the resolution of the site, needs only to fit.
    pub fn infer_resolution(&self, prior: Duration, min_significance: f64) -> Duration {
        let fitting_steps = STEPS
            .into_iter()
            .zip(self.aligned_counts)
            .filter(|&(_, count)| 100 * count >= MIN_ALIGNED_PERCENT * self.timestamp_count);
        fitting_steps.fold(MILLISECOND, |resolution, (step, aligned_count)| {
            let is_proven = match step {
                SECOND => aligned_count > 0,
                DAY => aligned_count == self.timestamp_count && aligned_count >= MIN_DATE_COUNT,
                _ => {
                    let probability = resolution.div_duration_f64(step);
                    let trial_count = self.timestamp_count as i64;
                    self.times_of_day.count_ones() >= MIN_TIMES_OF_DAY
                        && compute_binomial_significance(aligned_count as i64, trial_count, probability)
                            >= min_significance
                }
            };
            if is_proven || prior.rem_euclid(step) == Duration::ZERO { step } else { resolution }
        })
    }
}

#[inline]
pub fn is_aligned(wall_clock: LocalTime, step: Duration) -> bool {
    wall_clock.as_millis() % step.as_millis() == 0
}

/// Whether a step is too coarse to order the passes of a trip.
pub fn is_coarse(resolution: Duration) -> bool {
    resolution >= MINUTE
}
