//! The dates, weekdays and times of day of wall-clock times. An *epoch day* counts days since 1970-01-01.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::duration::{DAY, Duration, HOUR};
use super::point::LocalTime;

pub const WEEKDAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// The weekday index of 1970-01-01, a Thursday.
pub(super) const EPOCH_WEEKDAY_INDEX: i32 = 3;

impl LocalTime {
    /// Returns the midnight at which `epoch_day` starts.
    #[inline]
    pub const fn from_epoch_day(epoch_day: i32) -> Self {
        Self::from_millis(Duration::from_days(epoch_day as i64).as_millis())
    }

    /// Returns the start of the hour with the index `epoch_hour` since 1970.
    #[inline]
    pub const fn from_epoch_hour(epoch_hour: i64) -> Self {
        Self::from_millis(Duration::from_hours(epoch_hour).as_millis())
    }

    /// Returns the number of days since 1970-01-01.
    #[inline]
    pub const fn epoch_day(self) -> i32 {
        self.div_euclid(DAY) as i32
    }

    #[inline]
    pub const fn start_of_day(self) -> Self {
        self.floor_to(DAY)
    }

    /// Returns the time since midnight.
    #[inline]
    pub const fn time_of_day(self) -> Duration {
        self.rem_euclid(DAY)
    }

    /// Returns the hour, from 0 to 23.
    #[inline]
    pub fn hour_of_day(self) -> usize {
        (self.time_of_day() / HOUR) as usize
    }

    /// Converts to a `DateTime`, which displays as ISO 8601. Returns `DateTime::MAX` if out of range.
    #[inline]
    pub fn to_civil_time(self) -> DateTime {
        Timestamp::from_millisecond(self.as_millis())
            .map_or(DateTime::MAX, |time| Offset::UTC.to_datetime(time))
    }

    /// The inverse of [`Self::to_civil_time`].
    #[inline]
    pub fn from_civil_time(time: DateTime) -> Self {
        // A `Timestamp` cannot hold the first and last days that a `DateTime` can.
        Self::from_millis(time.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).as_millis() as i64)
    }

    /// Formats the time as ISO 8601, with the UTC offset if it is known.
    #[inline]
    pub fn format_iso(self, utc_offset_minutes: Option<i16>) -> String {
        let offset = utc_offset_minutes.map(|minutes| {
            let sign = if minutes < 0 { '-' } else { '+' };
            format!("{sign}{:02}:{:02}", minutes.unsigned_abs() / 60, minutes.unsigned_abs() % 60)
        });
        format!("{}{}", self.to_civil_time(), offset.unwrap_or_default())
    }
}

/// Returns the weekday of an epoch day, with 0 for Monday.
#[inline]
pub fn get_weekday_index(day: i32) -> usize {
    (day + EPOCH_WEEKDAY_INDEX).rem_euclid(7) as usize
}

/// Returns the number of days from the earliest of `dates` to the latest, inclusive, or 0 if there are none.
pub fn count_days_spanned<'a>(dates: impl IntoIterator<Item = &'a i32, IntoIter: Clone>) -> i32 {
    let dates = dates.into_iter();
    dates.clone().min().zip(dates.max()).map_or(0, |(first, last)| last - first + 1)
}
