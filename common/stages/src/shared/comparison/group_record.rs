//! One group of a stored result, and its comparison with another.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use jiff::civil::Time;

use super::stored_row::StoredRow;
use myrmex_model::Result;
use myrmex_model::time::{Cycle, Duration, HOUR, MINUTE, Weekdays};

/// Groups whose times differ by more minutes than this are different groups.
const MAX_MATCH_MINUTES: u32 = 60;

/// A difference of up to this many minutes is no change.
pub const MAX_UNCHANGED_MINUTES: u32 = 10;

#[derive(Clone, Debug, Default)]
pub struct GroupRecord {
    pub members: BTreeSet<String>,
    /// The schedule in words.
    pub description: Option<String>,
    pub timing: Option<Timing>,
}

#[derive(Clone, Debug)]
pub struct Timing {
    pub weekdays: Weekdays,
    /// In whole minutes.
    pub time_of_day: Duration,
}

pub struct TimingDifference {
    pub minutes: u32,
    pub has_common_weekday: bool,
    /// The weekdays that only one of the two has.
    pub changed_weekday_count: u32,
}

impl Timing {
    /// Reads the columns `days` and `time`.
    pub fn from_row(row: &StoredRow) -> Result<Self> {
        let time: Time = row.parse_text("time", "a time of day", |text| text.parse().ok())?;
        Ok(Self {
            weekdays: row.parse_text("days", "weekdays such as Mon Tue", Weekdays::parse_abbreviated)?,
            time_of_day: i64::from(time.hour()) * HOUR + i64::from(time.minute()) * MINUTE,
        })
    }

    pub fn compute_difference(&self, other: &Self) -> TimingDifference {
        let offset = Cycle::Day.compute_offset(self.time_of_day, other.time_of_day);
        // Around midnight, the noise of the mean time decides the weekdays.
        let is_across_midnight = offset != other.time_of_day - self.time_of_day;
        TimingDifference {
            minutes: (offset.abs() / MINUTE) as u32,
            has_common_weekday: is_across_midnight || self.weekdays.0 & other.weekdays.0 != 0,
            changed_weekday_count: if is_across_midnight {
                self.weekdays.count_days().abs_diff(other.weekdays.count_days())
            } else {
                Weekdays(self.weekdays.0 ^ other.weekdays.0).count_days()
            },
        }
    }
}

/// Orders candidate matches, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupDistance {
    /// The Jaccard index of the members, in thousandths.
    similarity: Reverse<usize>,
    has_other_weekdays: bool,
    minutes: u32,
}

impl GroupRecord {
    fn compare_timing(&self, other: &Self) -> TimingDifference {
        let equal = TimingDifference { minutes: 0, has_common_weekday: true, changed_weekday_count: 0 };
        self.timing
            .as_ref()
            .zip(other.timing.as_ref())
            .map_or(equal, |(left, right)| left.compute_difference(right))
    }

    /// Returns a sort key, or `None` unless the two can be the same group: they share two members and half
    /// of the smaller group, at about the same time on a common weekday.
    pub fn compute_distance(&self, later: &Self, shared_count: usize) -> Option<GroupDistance> {
        let timing = self.compare_timing(later);
        let is_match = shared_count >= 2
            && 2 * shared_count >= self.members.len().min(later.members.len())
            && timing.has_common_weekday
            && timing.minutes <= MAX_MATCH_MINUTES;
        let similarity = 1000 * shared_count / (self.members.len() + later.members.len() - shared_count);
        is_match.then_some(GroupDistance {
            similarity: Reverse(similarity),
            has_other_weekdays: timing.changed_weekday_count > 0,
            minutes: timing.minutes,
        })
    }

    pub fn is_unchanged(&self, later: &Self) -> bool {
        let timing = self.compare_timing(later);
        self.members == later.members
            && timing.changed_weekday_count == 0
            && timing.minutes <= MAX_UNCHANGED_MINUTES
    }
}
