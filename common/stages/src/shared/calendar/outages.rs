//! Finds the hours in which a site's checkpoints were not reporting.
//!
//! An *hour index* counts the hours of the job's dates: 24 times the row index plus the hour of day.

use std::ops::Range;

use rayon::prelude::*;

use super::baseline::{Baseline, DayCounts, MIN_EXPECTED_PASSES, ReferenceRowIndex, sum_passes};
use super::hourly_counts::{HourCount, HourlyCounts};
use super::intervals::ReportingCalendar;
use super::job_dates::JobDates;
use myrmex_model::time::{HOUR, LocalTime};

/// An hour counts as silent if at least this many times its passes were expected.
const SILENT_HOUR_RATIO: u64 = 20;

/// From this length on, the weekly pattern cannot explain a run without passes.
const MIN_CLOSURE_HOURS: usize = 21 * 24;

/// A checkpoint reports on a holiday if it has at least this part of its expected passes.
const MIN_HOLIDAY_PERCENT: u64 = 80;

/// The calendar of one site, and the evidence for it.
pub struct SiteCalendar {
    pub job_dates: JobDates,
    /// By the site's checkpoint index.
    pub calendar: ReportingCalendar,
    /// By checkpoint index: the hour indexes of each run without passes in which passes were expected.
    pub silences: Vec<Vec<Range<usize>>>,
    /// The same for all checkpoints together.
    pub site_silences: Vec<Range<usize>>,
}

pub fn compute_site_calendar(counts: &HourlyCounts, job_dates: &JobDates) -> SiteCalendar {
    let dates = &job_dates.dates;
    let reference_rows = ReferenceRowIndex::new(dates);
    let holiday_rows: Vec<usize> =
        job_dates.holidays.iter().filter_map(|holiday| dates.binary_search(holiday).ok()).collect();
    let mut site_mask = vec![true; dates.len() * 24];
    let site_rows = expand_rows(&counts.sum_checkpoints(), dates);
    let site_silences =
        find_outages(&Baseline::new(&reference_rows, &site_rows), &site_rows, &holiday_rows, false);
    for silence in &site_silences {
        site_mask[silence.clone()].fill(false);
    }
    let mut default_mask = site_mask.clone();
    for &row_index in &holiday_rows {
        default_mask[get_hour_indexes(row_index)].fill(false);
    }
    let default_intervals = convert_to_intervals(&default_mask, dates);
    let by_checkpoint = counts.by_checkpoint.par_iter().map(|checkpoint_counts| {
        let pass_count: u64 = checkpoint_counts.iter().map(|count| u64::from(count.pass_count)).sum();
        if pass_count < MIN_EXPECTED_PASSES {
            return (default_intervals.clone(), Vec::new());
        }
        let mut mask = site_mask.clone();
        let silences = mask_checkpoint_hours(
            &mut mask,
            &expand_rows(checkpoint_counts, dates),
            &reference_rows,
            &holiday_rows,
        );
        (convert_to_intervals(&mask, dates), silences)
    });
    let (intervals, silences) = by_checkpoint.unzip();
    let calendar = ReportingCalendar::from_intervals(intervals);
    SiteCalendar { job_dates: job_dates.clone(), calendar, silences, site_silences }
}

/// Clears the entries of `mask`, by hour index, in which the checkpoint with `rows` was not reporting. Returns
/// its silences.
fn mask_checkpoint_hours(
    mask: &mut [bool],
    rows: &[DayCounts],
    reference_rows: &ReferenceRowIndex,
    holiday_rows: &[usize],
) -> Vec<Range<usize>> {
    let baseline = Baseline::new(reference_rows, rows);
    let filtered_rows = zero_silent_hours(&baseline, rows);
    let silences = find_outages(&baseline, &filtered_rows, holiday_rows, true);
    for silence in &silences {
        mask[silence.clone()].fill(false);
    }
    for (row_index, row) in filtered_rows.iter().enumerate() {
        let is_excluded = if holiday_rows.binary_search(&row_index).is_ok() {
            let expected = baseline.estimate_day_total(row_index);
            expected < MIN_EXPECTED_PASSES || 100 * sum_passes(row) < MIN_HOLIDAY_PERCENT * expected
        } else {
            baseline.is_low_traffic_date(row_index, row)
        };
        if is_excluded {
            mask[get_hour_indexes(row_index)].fill(false);
        }
    }
    silences
}

fn get_hour_indexes(row_index: usize) -> Range<usize> {
    row_index * 24..(row_index + 1) * 24
}

/// Returns one row for each of the sorted `dates`. Counts on other dates are dropped.
pub fn expand_rows(counts: &[HourCount], dates: &[i32]) -> Vec<DayCounts> {
    let mut rows = vec![[0; 24]; dates.len()];
    for day_counts in counts.chunk_by(|a, b| a.hour.div_euclid(24) == b.hour.div_euclid(24)) {
        if let Ok(row_index) = dates.binary_search(&day_counts[0].hour.div_euclid(24)) {
            for count in day_counts {
                rows[row_index][count.hour.rem_euclid(24) as usize] = count.pass_count;
            }
        }
    }
    rows
}

/// The maximum count in each hour of day. No estimate exceeds it, so it serves as a cheap pre-filter.
fn compute_hourly_maxima(rows: &[DayCounts]) -> DayCounts {
    rows.iter().fold([0; 24], |maxima, row| std::array::from_fn(|hour| maxima[hour].max(row[hour])))
}

/// Returns `rows` without the residual passes that a failed checkpoint still delivers.
fn zero_silent_hours(baseline: &Baseline<'_>, rows: &[DayCounts]) -> Vec<DayCounts> {
    let maxima = compute_hourly_maxima(rows);
    let mut filtered_rows = rows.to_vec();
    for (row_index, row) in filtered_rows.iter_mut().enumerate() {
        for (hour, count) in row.iter_mut().enumerate() {
            let min_expected = SILENT_HOUR_RATIO * u64::from(*count);
            if (1..=u64::from(maxima[hour])).contains(&min_expected)
                && min_expected <= baseline.estimate_hour_median(row_index, hour)
            {
                *count = 0;
            }
        }
    }
    filtered_rows
}

/// Returns the hour indexes of each maximal run of zeros in `rows` in which at least
/// [`MIN_EXPECTED_PASSES`] were expected. With `include_partial_hours`, a run also takes the hour at
/// either end if that has under half of its expected passes.
fn find_outages(
    baseline: &Baseline<'_>,
    rows: &[DayCounts],
    holiday_rows: &[usize],
    include_partial_hours: bool,
) -> Vec<Range<usize>> {
    let maxima = compute_hourly_maxima(rows);
    let counts = rows.as_flattened();
    let pass_count = sum_passes(counts);
    let mut outages = Vec::new();
    let mut end = 0;
    for run_counts in counts.chunk_by(|a, b| (*a == 0) == (*b == 0)) {
        let run = end..end + run_counts.len();
        end = run.end;
        if run_counts[0] > 0 {
            continue;
        }
        let upper_bound: u64 = run.clone().map(|hour_index| u64::from(maxima[hour_index % 24])).sum();
        let run_rows = run.start / 24..run.end.div_ceil(24);
        let is_outage = is_closure(run.len(), counts.len(), pass_count)
            || (upper_bound >= MIN_EXPECTED_PASSES
                && estimate_run(baseline, &run, &run_rows, holiday_rows) >= MIN_EXPECTED_PASSES);
        if !is_outage {
            continue;
        }
        let is_partial_hour = |&hour_index: &usize| {
            let row_index = hour_index / 24;
            let excluded_rows = run_rows.start.min(row_index)..run_rows.end.max(row_index + 1);
            let expected =
                estimate_run(baseline, &(hour_index..hour_index + 1), &excluded_rows, holiday_rows);
            include_partial_hours
                && expected >= MIN_EXPECTED_PASSES
                && 2 * u64::from(counts[hour_index]) < expected
        };
        let hour_before = run.start.checked_sub(1).filter(is_partial_hour);
        let hour_after = (run.end < counts.len()).then_some(run.end).filter(is_partial_hour);
        outages
            .push(hour_before.unwrap_or(run.start)..hour_after.map_or(run.end, |hour_index| hour_index + 1));
    }
    outages
}

/// Whether a run of `silent_hours` is long, and [`MIN_EXPECTED_PASSES`] were expected in it at the mean
/// rate of the other hours. It does not use reference rows: a single test pass during a closure splits the
/// run, and the reference rows of each part then lie in the other part.
fn is_closure(silent_hours: usize, total_hours: usize, pass_count: u64) -> bool {
    let other_hours = (total_hours - silent_hours) as u64;
    silent_hours >= MIN_CLOSURE_HOURS
        && pass_count >= MIN_EXPECTED_PASSES
        && pass_count * silent_hours as u64 >= MIN_EXPECTED_PASSES * other_hours
}

/// Returns the expected passes in the hour indexes of `run`, from dates outside `excluded_rows`.
/// No pass is expected on the sorted `holiday_rows`.
fn estimate_run(
    baseline: &Baseline<'_>,
    run: &Range<usize>,
    excluded_rows: &Range<usize>,
    holiday_rows: &[usize],
) -> u64 {
    let regular_rows =
        (run.start / 24..run.end.div_ceil(24)).filter(|row| holiday_rows.binary_search(row).is_err());
    let estimates = regular_rows.map(|row_index| {
        let midnight = row_index * 24;
        let hours = run.start.saturating_sub(midnight)..(run.end - midnight).min(24);
        baseline.estimate_passes(row_index, excluded_rows, |reference_row| {
            sum_passes(&reference_row[hours.clone()])
        })
    });
    estimates.sum()
}

/// Returns the wall-clock intervals of the hour indexes that are set in `mask`.
fn convert_to_intervals(mask: &[bool], dates: &[i32]) -> Vec<Range<LocalTime>> {
    let mut intervals = Vec::<Range<LocalTime>>::new();
    for (day_mask, &date) in mask.chunks(24).zip(dates) {
        let mut start = LocalTime::from_epoch_day(date);
        for run in day_mask.chunk_by(|a, b| a == b) {
            let end = start + run.len() as i64 * HOUR;
            match intervals.last_mut() {
                _ if !run[0] => {}
                Some(previous) if previous.end == start => previous.end = end,
                _ => intervals.push(start..end),
            }
            start = end;
        }
    }
    intervals
}
