//! Recurring times: a time of day on a set of weekdays. All times of this stage are wall-clock seconds,
//! and all dates are days since 1970.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use myrmex_model::time::{Cycle, DAY, LocalTime, SECOND, SECONDS_PER_DAY, Weekdays};

/// The [`Weekdays::compute_overlap`] from which two routines count as being on the same days.
pub const MIN_WEEKDAY_OVERLAP: f32 = 0.5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Schedule {
    /// Seconds since midnight.
    pub second: i32,
    /// [`Weekdays::ALL`] under a daily cycle.
    pub weekdays: Weekdays,
}

impl Schedule {
    /// Normalizes a `second` outside the day: Friday 24:10 becomes Saturday 00:10.
    pub fn new(second: i32, weekdays: Weekdays) -> Self {
        Self {
            second: second.rem_euclid(SECONDS_PER_DAY),
            weekdays: weekdays.rotate_days(second.div_euclid(SECONDS_PER_DAY)),
        }
    }

    /// Expresses this schedule relative to the time of day `second`. Returns its delay, at most half a
    /// day either way, and the weekdays of the nearest occurrences of `second`.
    pub fn align_to(self, second: i32) -> (i32, Weekdays) {
        let visit = DayTime { date: 0, second: self.second }.align_to(second);
        (visit.delay_seconds, self.weekdays.rotate_days(visit.date))
    }

    /// Returns the days from this schedule's dates to those of the nearest occurrences of `second`.
    pub fn count_midnights_to(self, second: i32) -> i32 {
        DayTime { date: 0, second: self.second }.align_to(second).date
    }
}

/// An inclusive range of dates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ActivePeriod {
    pub first_date: i32,
    pub last_date: i32,
}

impl ActivePeriod {
    pub fn dates(self) -> Range<i32> {
        self.first_date..self.last_date + 1
    }

    /// Zero or negative for an empty period.
    pub fn day_count(self) -> i32 {
        self.last_date - self.first_date + 1
    }

    pub fn compute_intersection(self, other: Self) -> Self {
        Self {
            first_date: self.first_date.max(other.first_date),
            last_date: self.last_date.min(other.last_date),
        }
    }

    pub fn shift_days(self, day_count: i32) -> Self {
        Self { first_date: self.first_date + day_count, last_date: self.last_date + day_count }
    }

    /// Returns the period from the first to the last date that two of `periods` contain, given that all
    /// of them overlap. A single period is returned as it is.
    pub fn find_shared(periods: impl Iterator<Item = Self>) -> Self {
        let mut earliest_dates = [i32::MAX; 2];
        let mut latest_dates = [i32::MIN; 2];
        for Self { first_date, last_date } in periods {
            earliest_dates =
                [earliest_dates[0].min(first_date), first_date.clamp(earliest_dates[0], earliest_dates[1])];
            latest_dates =
                [latest_dates[0].max(last_date), last_date.clamp(latest_dates[1], latest_dates[0])];
        }
        let rank = usize::from(earliest_dates[1] <= latest_dates[1]);
        Self { first_date: earliest_dates[rank], last_date: latest_dates[rank] }
    }
}

/// A wall-clock time as a date and the seconds since its midnight.
#[derive(Clone, Copy, Debug)]
pub struct DayTime {
    pub date: i32,
    pub second: i32,
}

/// A [`DayTime`] relative to the nearest occurrence of a time of day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Visit {
    /// The date of that occurrence.
    pub date: i32,
    /// Seconds after it; at most half a day either way.
    pub delay_seconds: i32,
}

impl DayTime {
    #[inline]
    pub fn from_wall_clock(wall_clock: LocalTime) -> Self {
        Self { date: wall_clock.epoch_day(), second: (wall_clock.rem_euclid(DAY) / SECOND) as i32 }
    }

    pub fn to_wall_clock(self) -> LocalTime {
        LocalTime::from_epoch_day(self.date) + i64::from(self.second) * SECOND
    }

    /// Aligned to 23:55, Saturday 00:05 is a visit on Friday with a delay of ten minutes.
    #[inline]
    pub fn align_to(self, second: i32) -> Visit {
        let day_offset = (self.second - second + SECONDS_PER_DAY / 2).div_euclid(SECONDS_PER_DAY);
        Visit {
            date: self.date + day_offset,
            delay_seconds: self.second - second - day_offset * SECONDS_PER_DAY,
        }
    }
}

/// The cycle of a job's routines and its time tolerances.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Recurrence {
    pub cycle: Cycle,
    /// The time difference, in seconds, that alone makes a distance of R.
    pub radius_seconds: i32,
}

impl Recurrence {
    pub fn get_cycle_day_count(self) -> i32 {
        if self.cycle == Cycle::Week { 7 } else { 1 }
    }

    /// The largest difference between the times of two habits that count as shared.
    pub fn tolerance_seconds(self) -> i32 {
        self.radius_seconds + self.radius_seconds / 3
    }

    /// The largest delay of a visit that belongs to a habit.
    pub fn max_delay_seconds(self) -> i32 {
        2 * self.radius_seconds
    }

    /// `Fridays, about 20:05`.
    pub fn format_schedule(self, schedule: Schedule) -> String {
        let step = if self.radius_seconds >= 600 { 300 } else { 60 };
        let rounded = Schedule::new((schedule.second + step / 2) / step * step, schedule.weekdays);
        let weekdays =
            if self.cycle == Cycle::Day { "Daily".into() } else { rounded.weekdays.format_in_words() };
        format!("{weekdays}, about {}", format_time_of_day(rounded.second))
    }
}

/// `20:05`.
pub fn format_time_of_day(second: i32) -> String {
    format!("{:02}:{:02}", second.rem_euclid(SECONDS_PER_DAY) / 3600, second.rem_euclid(3600) / 60)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn schedules_are_formatted_in_words() {
        let weekly = Recurrence { cycle: Cycle::Week, radius_seconds: 900 };
        let format =
            |second, weekdays| weekly.format_schedule(Schedule { second, weekdays: Weekdays(weekdays) });
        assert_eq!(format(72_240, 0b001_0000), "Fridays, about 20:05");
        assert_eq!(format(28_800, 0b001_1111), "Monday to Friday, about 08:00");
        assert_eq!(format(0, 0b001_0101), "Mondays, Wednesdays and Fridays, about 00:00");
        assert_eq!(format(SECONDS_PER_DAY - 60, 0b100_0000), "Mondays, about 00:00");
        let daily = Recurrence { cycle: Cycle::Day, radius_seconds: 900 };
        assert_eq!(daily.format_schedule(Schedule::new(3600, Weekdays::ALL)), "Daily, about 01:00");
    }

    #[test]
    fn a_time_after_midnight_aligns_to_the_previous_evening() {
        let monday_morning = Schedule { second: 300, weekdays: Weekdays(1) };
        assert_eq!(monday_morning.align_to(SECONDS_PER_DAY - 300), (600, Weekdays(0b100_0000)));
        assert_eq!(
            DayTime { date: 1, second: 300 }.align_to(SECONDS_PER_DAY - 300),
            Visit { date: 0, delay_seconds: 600 }
        );
    }

    proptest! {
        #![proptest_config(myrmex_model::testing::make_seeded_config())]

        #[test]
        fn date_count_equals_a_linear_scan(bits in 0..128u8, start in -40..40, end in -40..40) {
            let weekdays = Weekdays(bits);
            let expected = (start..end).filter(|&date| weekdays.contains_date(date)).count();
            prop_assert_eq!(weekdays.count_dates(start..end) as usize, expected);
        }

        #[test]
        fn shared_period_spans_the_dates_of_two_periods(bounds in prop::collection::vec((-9..=0, 0..9), 1..6)) {
            let periods = bounds.iter().map(|&(first_date, last_date)| ActivePeriod { first_date, last_date });
            let is_shared = |date: &i32| {
                periods.clone().filter(|period| period.dates().contains(date)).count() >= bounds.len().min(2)
            };
            let expected: Vec<i32> = (-9..9).filter(is_shared).collect();
            prop_assert_eq!(Vec::from_iter(ActivePeriod::find_shared(periods.clone()).dates()), expected);
        }
    }
}
