//! The folding of wall-clock times on daily and weekly cycles.

use serde::{Deserialize, Serialize};

use super::calendar::{EPOCH_WEEKDAY_INDEX, WEEKDAYS};
use super::duration::{DAY, Duration, SECOND, WEEK};
use super::point::LocalTime;

/// The period with which a routine recurs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cycle {
    Day,
    Week,
    None,
}

impl Cycle {
    #[inline]
    pub const fn period(self) -> Option<Duration> {
        match self {
            Self::Day => Some(DAY),
            Self::Week => Some(WEEK),
            Self::None => None,
        }
    }

    /// Returns the time since the start of the cycle: midnight, Monday 00:00, or 1970 without a cycle.
    #[inline]
    pub fn fold_time(self, wall_clock: LocalTime) -> Duration {
        match self {
            Self::Day => wall_clock.time_of_day(),
            Self::Week => (wall_clock + i64::from(EPOCH_WEEKDAY_INDEX) * DAY).rem_euclid(WEEK),
            Self::None => wall_clock.since_epoch(),
        }
    }

    /// Returns the shortest signed offset between two folded times, which may wrap around the end of the
    /// cycle.
    #[inline]
    pub fn compute_offset(self, from: Duration, to: Duration) -> Duration {
        let difference = to - from;
        match self.period() {
            Some(period) if difference > period / 2 => difference - period,
            Some(period) if difference < -period / 2 => difference + period,
            _ => difference,
        }
    }

    /// Formats a folded time: `Friday 20:05:10`, `20:05:10` or `2013-12-27T20:05:10`.
    pub fn format_time(self, folded: Duration) -> String {
        let time = (LocalTime::EPOCH + folded).floor_to(SECOND).to_civil_time();
        match self {
            Self::Day => time.time().to_string(),
            Self::Week => format!("{} {}", WEEKDAYS[(folded / DAY) as usize % 7], time.time()),
            Self::None => time.to_string(),
        }
    }
}

impl LocalTime {
    /// Returns the cyclic distance to the time of day of `other`, ignoring both dates.
    #[inline]
    pub fn compute_time_of_day_distance(self, other: Self) -> Duration {
        Cycle::Day.compute_offset(self.time_of_day(), other.time_of_day()).abs()
    }
}
