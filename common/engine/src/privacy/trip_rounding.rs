//! Rounds the times and lengths of single trips and stays.

use myrmex_model::time::{Duration, Instant, LocalTime};
use serde::{Deserialize, Serialize};

use super::limits::PrivacyLimits;

/// The step of a duration is this fraction of the step of a start time.
const DURATION_STEPS_PER_TIME_STEP: i64 = 12;

/// An exact fix count would disclose the duration.
const FIX_COUNT_STEP: u64 = 10;

/// A step of zero leaves its quantity exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TripRounding {
    pub minutes: u32,
    pub metres: u32,
}

/// Rounds to the nearest positive multiple of `step`.
fn round_to_step(value: u64, step: u64) -> u64 {
    value.saturating_add(step / 2).checked_div(step).map_or(value, |count| count.max(1) * step)
}

impl TripRounding {
    pub fn from_limits(limits: &PrivacyLimits) -> Self {
        Self { minutes: limits.trip_step_minutes, metres: limits.trip_step_metres }
    }

    pub fn is_exact(self) -> bool {
        self == Self::default()
    }

    /// Returns the coarser of each step.
    pub fn merge_steps(self, other: Self) -> Self {
        Self { minutes: self.minutes.max(other.minutes), metres: self.metres.max(other.metres) }
    }

    fn get_time_step(self) -> Duration {
        Duration::from_minutes(self.minutes.into())
    }

    pub fn get_duration_step(self) -> Duration {
        self.get_time_step() / DURATION_STEPS_PER_TIME_STEP
    }

    /// Rounds down, which keeps the hour and the date.
    pub fn round_start(self, start: LocalTime) -> LocalTime {
        if self.minutes == 0 { start } else { start.floor_to(self.get_time_step()) }
    }

    /// Returns the start of the step that contains `first`, and the end of the step that contains `last`. `None`
    /// if times are exact.
    pub fn widen_interval(
        self,
        [first, last]: [Instant; 2],
        utc_offset_minutes: i16,
    ) -> Option<[Instant; 2]> {
        let round_down = |instant: Instant| {
            self.round_start(instant.to_local(utc_offset_minutes)).to_instant(utc_offset_minutes)
        };
        (self.minutes > 0).then(|| [round_down(first), round_down(last) + self.get_time_step()])
    }

    pub fn round_duration(self, duration: Duration) -> Duration {
        let [millis, step] = [duration, self.get_duration_step()].map(|time| time.as_millis().unsigned_abs());
        Duration::from_millis(round_to_step(millis, step) as i64)
    }

    pub fn round_decimetres(self, decimetres: u64) -> u64 {
        round_to_step(decimetres, 10 * u64::from(self.metres))
    }

    pub fn round_fix_count(self, fix_count: u64) -> u64 {
        if self.minutes == 0 { fix_count } else { round_to_step(fix_count, FIX_COUNT_STEP) }
    }
}
