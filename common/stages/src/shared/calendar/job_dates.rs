//! The dates that a job's log covers, and its holidays. Both come from the totals of all sites, so
//! they do not depend on how checkpoints are partitioned.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::baseline::{Baseline, DayCounts, ReferenceRowIndex, sum_passes};

/// A date is minor if the typical date has over this many times its passes.
const MINOR_DATE_RATIO: u64 = 20;

/// Minor dates together, and any isolated period that is dropped, hold at most this part of all passes.
const MAX_OUTLIER_PERCENT: u64 = 2;

/// Major dates that are further apart belong to separate periods.
const MAX_GAP_DAYS: i32 = 28;

/// By date in days since 1970, for each date that has a pass. Suppressed hours are 0.
pub type HourlyTotals = BTreeMap<i32, DayCounts>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobDates {
    /// Sorted days since 1970. Includes dates without a pass inside the log, and excludes outlier dates.
    pub dates: Vec<i32>,
    /// The sorted subset of `dates` with far less traffic than similar dates.
    pub holidays: Vec<i32>,
}

impl JobDates {
    pub fn from_totals(totals: &HourlyTotals) -> Self {
        // A date whose hours are all suppressed still has a pass.
        let day_totals = totals.iter().map(|(&date, row)| (date, sum_passes(row).max(1))).collect();
        let dates: Vec<i32> = find_periods(&day_totals).into_iter().flatten().collect();
        let rows: Vec<DayCounts> =
            dates.iter().map(|date| totals.get(date).copied().unwrap_or_default()).collect();
        let reference_rows = ReferenceRowIndex::new(&dates);
        let baseline = Baseline::new(&reference_rows, &rows);
        let low_rows = (0..dates.len()).filter(|&index| baseline.is_low_traffic_date(index, &rows[index]));
        Self { holidays: low_rows.map(|index| dates[index]).collect(), dates }
    }
}

/// Returns the sorted, disjoint date ranges that a log covers, given the total of each date with a record.
pub fn find_periods(day_totals: &BTreeMap<i32, u64>) -> Vec<RangeInclusive<i32>> {
    let pass_count: u64 = day_totals.values().sum();
    let is_negligible = |count: u64| 100 * count <= MAX_OUTLIER_PERCENT * pass_count;
    let min_major_total = find_min_major_total(day_totals, is_negligible);
    let major_dates: Vec<i32> =
        day_totals.iter().filter(|(_, total)| **total >= min_major_total).map(|(&date, _)| date).collect();
    let periods: Vec<_> = major_dates
        .chunk_by(|previous, next| next - previous <= MAX_GAP_DAYS)
        .map(|dates| dates[0]..=dates[dates.len() - 1])
        .collect();
    let is_outlier = |period: &RangeInclusive<i32>| {
        let period_total = day_totals.range(period.clone()).map(|(_, total)| total).sum();
        period.end() - period.start() < 7 && is_negligible(period_total)
    };
    let has_main_period = !periods.iter().all(is_outlier);
    let retained = periods.iter().filter(|period| !(has_main_period && is_outlier(period)));
    retained.map(|period| extend_period(period, day_totals)).collect()
}

/// Returns the smallest total of a date that is not minor.
fn find_min_major_total(day_totals: &BTreeMap<i32, u64>, is_negligible: impl Fn(u64) -> bool) -> u64 {
    let mut totals: Vec<u64> = day_totals.values().copied().collect();
    totals.sort_unstable();
    let pass_count: u64 = totals.iter().sum();
    let find_quantile = |is_reached: &dyn Fn(u64) -> bool| {
        let mut cumulative = 0;
        let found = totals.iter().find(|&&total| {
            cumulative += total;
            is_reached(cumulative)
        });
        found.copied().unwrap_or(0)
    };
    // The median is weighted by passes, so no number of nearly empty dates can lower it.
    let typical_total = find_quantile(&|cumulative| 2 * cumulative >= pass_count);
    typical_total.div_ceil(MINOR_DATE_RATIO).min(find_quantile(&|cumulative| !is_negligible(cumulative)))
}

/// Adds the adjacent minor dates that are normal for their weekday, such as a quiet final weekend.
fn extend_period(period: &RangeInclusive<i32>, day_totals: &BTreeMap<i32, u64>) -> RangeInclusive<i32> {
    let find_limit = |edge: i32, direction: i32| {
        let candidates = (1..7).map(|distance| edge + direction * distance);
        let normal_dates = candidates.take_while(|date| {
            let reference_date = date - 7 * direction;
            let reference_total = day_totals.get(&reference_date).copied().unwrap_or(0);
            period.contains(&reference_date)
                && day_totals.get(date).is_some_and(|total| 4 * total >= reference_total)
        });
        normal_dates.last().unwrap_or(edge)
    };
    find_limit(*period.start(), -1)..=find_limit(*period.end(), 1)
}
