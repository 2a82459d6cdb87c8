//! The two rounds that build the calendar.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

use super::hourly_counts::{HourlyCountScan, HourlyCounts};
use super::intervals::ReportingCalendar;
use super::job_dates::{HourlyTotals, JobDates};
use super::outages::{SiteCalendar, compute_site_calendar};
use crate::shared::global_catalog::GlobalCatalog;
use myrmex_engine::{Disclosure, Job, Partition, Partitioning, Phase};
use myrmex_model::record::Pass;
use myrmex_model::time::LocalTime;
use myrmex_model::{Error, Result};

/// Days since 1970 that cover the years -9999 to 9999. Arithmetic on them cannot overflow.
const VALID_DATES: RangeInclusive<i32> = -4_400_000..=3_000_000;

/// Runs the first round, and returns the totals of all sites. The sites must hold passes, or have converted their
/// fixes. Run it again after a change to the records.
pub fn collect_hourly_totals(job: &mut Job<'_>) -> Result<HourlyTotals> {
    let totals = job.run_round::<CalendarPhase>(&CalendarRequest::HourlyTotals)?.totals;
    validate_dates(totals.keys())?;
    Ok(totals)
}

/// Runs the second round, and returns the calendar by the checkpoint index of `catalog`.
///
/// A checkpoint that several sites share reports whenever it does at any of them.
pub fn build_calendar(
    catalog: &GlobalCatalog,
    totals: &HourlyTotals,
    job: &mut Job<'_>,
) -> Result<ReportingCalendar> {
    let mut intervals = vec![Vec::new(); catalog.checkpoints.len()];
    let request = CalendarRequest::Intervals(JobDates::from_totals(totals));
    for (site_name, calendar) in job.run_round::<CalendarPhase>(&request)?.calendars {
        let global_indexes = &catalog.sites[catalog.get_site_index(&site_name)?].checkpoints;
        if calendar.intervals.len() != global_indexes.len() {
            return Err(Error::Malformed(format!(
                "site {site_name} sent a calendar of {} checkpoints, but has {}",
                calendar.intervals.len(),
                global_indexes.len()
            )));
        }
        for (site_intervals, &global_index) in calendar.intervals.into_iter().zip(global_indexes) {
            if let Some(interval) = site_intervals.iter().find(|interval| !is_valid_interval(interval)) {
                return Err(Error::Malformed(format!(
                    "site {site_name} sent the reporting interval {interval:?}, which is out of range"
                )));
            }
            intervals[global_index as usize].extend(site_intervals);
        }
    }
    Ok(ReportingCalendar::from_intervals(intervals))
}

pub fn is_valid_interval(interval: &Range<LocalTime>) -> bool {
    let valid_times =
        LocalTime::from_epoch_day(*VALID_DATES.start())..LocalTime::from_epoch_day(*VALID_DATES.end());
    valid_times.contains(&interval.start) && valid_times.contains(&interval.end)
}

/// Returns the calendar by the site's checkpoint index, in a phase that runs after [`build_calendar`].
pub fn get_site_calendar<'a>(partition: &Partition<'a>) -> Result<&'a ReportingCalendar> {
    Ok(&get_site_calendar_details(partition)?.calendar)
}

pub fn get_site_calendar_details<'a>(partition: &Partition<'a>) -> Result<&'a SiteCalendar> {
    get_state_field(partition, |state| state.calendar.as_ref())
}

/// Returns the site's counts, in a phase that runs after [`collect_hourly_totals`].
pub fn get_site_counts<'a>(partition: &Partition<'a>) -> Result<&'a HourlyCounts> {
    get_state_field(partition, |state| state.counts.as_ref())
}

fn get_state_field<'a, T>(
    partition: &Partition<'a>,
    get_field: fn(&CalendarState) -> Option<&T>,
) -> Result<&'a T> {
    let field = partition.get_phase_states::<CalendarPhase>().first().and_then(get_field);
    field.ok_or_else(|| build_missing_round_error(partition))
}

fn build_missing_round_error(partition: &Partition<'_>) -> Error {
    Error::Malformed(format!("site {} has not run the calendar phase", partition.site.name))
}

pub struct CalendarPhase;

#[derive(Serialize, Deserialize)]
pub enum CalendarRequest {
    HourlyTotals,
    Intervals(JobDates),
}

#[derive(Default, Serialize, Deserialize)]
pub struct CalendarPartial {
    /// The response to [`CalendarRequest::HourlyTotals`].
    totals: HourlyTotals,
    /// The response to [`CalendarRequest::Intervals`], by site name.
    calendars: BTreeMap<String, ReportingCalendar>,
}

#[derive(Default)]
pub struct CalendarState {
    counts: Option<HourlyCounts>,
    calendar: Option<SiteCalendar>,
}

impl Phase for CalendarPhase {
    const NAME: &str = "calendar";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    const IS_STATEFUL: bool = true;
    type Broadcast = CalendarRequest;
    type Partial = CalendarPartial;
    type State = CalendarState;

    fn get_partitioning(_: &CalendarRequest) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn map(
        request: &CalendarRequest,
        partition: &Partition<'_>,
        state: &mut CalendarState,
    ) -> Result<CalendarPartial> {
        partition.site.require_record_type::<Pass>()?;
        let mut partial = CalendarPartial::default();
        match request {
            CalendarRequest::HourlyTotals => {
                let mut counts =
                    partition.compute_aggregate(&HourlyCountScan { min_vehicles: partition.min_vehicles })?;
                counts.by_checkpoint.resize(partition.site.checkpoints.len(), Vec::new());
                partial.totals = compute_hourly_totals(&counts, partition.min_vehicles);
                state.counts = Some(counts);
            }
            CalendarRequest::Intervals(job_dates) => {
                validate_dates(&job_dates.dates)?;
                let counts = state.counts.as_ref().ok_or_else(|| build_missing_round_error(partition))?;
                let details = compute_site_calendar(counts, job_dates);
                partial.calendars.insert(partition.site.name.clone(), details.calendar.clone());
                state.calendar = Some(details);
            }
        }
        Ok(partial)
    }

    fn combine(into: &mut CalendarPartial, other: CalendarPartial) {
        for (date, other_row) in other.totals {
            for (total, count) in into.totals.entry(date).or_default().iter_mut().zip(other_row) {
                *total = total.saturating_add(count);
            }
        }
        into.calendars.extend(other.calendars);
    }
}

/// Returns the site's totals, with 0 for each hour that has fewer than `min_vehicles` vehicles.
pub(super) fn compute_hourly_totals(counts: &HourlyCounts, min_vehicles: u32) -> HourlyTotals {
    let mut totals = HourlyTotals::new();
    for count in counts.sum_checkpoints() {
        let row = totals.entry(count.hour.div_euclid(24)).or_default();
        if counts.has_min_vehicles(count.hour, min_vehicles) {
            row[count.hour.rem_euclid(24) as usize] = count.pass_count;
        }
    }
    totals
}

fn validate_dates<'a>(dates: impl IntoIterator<Item = &'a i32>) -> Result<()> {
    match dates.into_iter().find(|date| !VALID_DATES.contains(date)) {
        Some(date) => Err(Error::Malformed(format!("calendar date {date} is outside {VALID_DATES:?}"))),
        None => Ok(()),
    }
}
