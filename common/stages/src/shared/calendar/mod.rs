//! The reporting calendar: the wall-clock intervals in which each checkpoint delivered its traffic.
//!
//! Time outside a checkpoint's intervals is an outage, a holiday, the time before it opened or after
//! it closed, or an outlier date. A stage must not count such time as a missed trip.
//!
//! 1. Each site computes its `hourly_counts` and sends its totals per hour.
//! 2. The coordinator derives the `job_dates` and their holidays from the totals of all sites.
//! 3. Each site finds the `outages` of its checkpoints on those dates and sends the intervals.
//!
//! Steps 2 and 3 compare a date with similar dates, which `baseline` selects. Stages run all steps through
//! [`check_health`](super::health::check_health).

mod baseline;
mod hourly_counts;
mod intervals;
mod job_dates;
mod outages;
mod phase;
#[cfg(test)]
mod tests;

pub use intervals::ReportingCalendar;
pub use phase::get_site_calendar;

pub(crate) use baseline::MIN_EXPECTED_PASSES;
pub(crate) use hourly_counts::{HourCount, HourlyCounts};
pub(crate) use intervals::merge_intervals;
pub(crate) use job_dates::{HourlyTotals, JobDates, find_periods};
pub(crate) use outages::{SiteCalendar, expand_rows};
pub(crate) use phase::{
    CalendarPhase, build_calendar, collect_hourly_totals, get_site_calendar_details, get_site_counts,
    is_valid_interval,
};
