//! Times and durations, with a resolution of one millisecond.
//!
//! - An [`Instant`] is a point on the UTC time line. It orders events and measures the time between them.
//! - A [`LocalTime`] is a reading of a site's wall clock. Dates, hours and routines are based on it.
//! - A [`Duration`] is a signed difference. A time folded on a [`Cycle`] is the duration since its start.
//!
//! Only a UTC offset converts between the two frames.
//!
//! ```
//! use myrmex_model::time::{HOUR, Instant};
//!
//! let instant = Instant::EPOCH + 23 * HOUR;
//! assert_eq!(instant.to_local(120).hour_of_day(), 1);
//! assert_eq!(instant.to_local(120).format_iso(Some(120)), "1970-01-02T01:00:00+02:00");
//! ```

mod calendar;
mod cycle;
mod duration;
mod point;
#[cfg(test)]
mod tests;
mod weekdays;

pub use calendar::{WEEKDAYS, count_days_spanned, get_weekday_index};
pub use cycle::Cycle;
pub use duration::{
    DAY, Duration, HOUR, MILLISECOND, MINUTE, MINUTES_PER_DAY, SECOND, SECONDS_PER_DAY, WEEK,
};
pub use point::{Instant, LocalTime};
pub use weekdays::Weekdays;
