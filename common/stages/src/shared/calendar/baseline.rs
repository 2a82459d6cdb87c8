//! The expected traffic of a date, estimated from similar dates of the same series.

use std::ops::Range;

use myrmex_model::statistics::find_lower_quantile;
use myrmex_model::time::get_weekday_index;

/// Passes in each hour of one date.
pub type DayCounts = [u32; 24];

/// Missing traffic is evidence only if at least this many passes were expected. It is far above the
/// Poisson bound, because passes arrive in bursts.
pub const MIN_EXPECTED_PASSES: u64 = 25;

const MAX_REFERENCE_ROWS_PER_SIDE: usize = 4;
const MIN_REFERENCE_ROW_COUNT: usize = 2;

/// Indexes into a sorted list of dates, grouped by the type of day.
pub struct ReferenceRowIndex {
    weekdays: Vec<usize>,
    by_weekday: [Vec<usize>; 7],
    workdays: Vec<usize>,
    weekend_days: Vec<usize>,
    all_days: Vec<usize>,
}

impl ReferenceRowIndex {
    pub fn new(dates: &[i32]) -> Self {
        let weekdays: Vec<usize> = dates.iter().map(|&date| get_weekday_index(date)).collect();
        let select_dates = |selected: Range<usize>| -> Vec<usize> {
            (0..dates.len()).filter(|&index| selected.contains(&weekdays[index])).collect()
        };
        Self {
            by_weekday: std::array::from_fn(|weekday| select_dates(weekday..weekday + 1)),
            workdays: select_dates(0..5),
            weekend_days: select_dates(5..7),
            all_days: select_dates(0..7),
            weekdays,
        }
    }
}

/// The hourly counts of a checkpoint, a site or a job, with one row for each date of a [`ReferenceRowIndex`].
pub struct Baseline<'a> {
    reference_rows: &'a ReferenceRowIndex,
    rows: &'a [DayCounts],
    /// From the first row with a pass to the last. Other rows are never reference rows.
    active_rows: Range<usize>,
}

impl<'a> Baseline<'a> {
    pub fn new(reference_rows: &'a ReferenceRowIndex, rows: &'a [DayCounts]) -> Self {
        let has_passes = |row: &DayCounts| *row != [0; 24];
        let start = rows.iter().position(has_passes).unwrap_or(0);
        let end = rows.iter().rposition(has_passes).map_or(0, |last| last + 1);
        Self { reference_rows, rows, active_rows: start..end }
    }

    /// Returns the expected value of `measure` at `row_index`: its lower tercile over the nearest
    /// rows of the same weekday outside `excluded_rows`, which must contain `row_index`.
    ///
    /// With fewer than [`MIN_REFERENCE_ROW_COUNT`] such rows, it is the minimum with the tercile over the
    /// same type of day (workday or weekend), and then over all days. It is 0 if those are too few as well,
    /// and for a weekend day without another weekend day.
    pub fn estimate_passes(
        &self,
        row_index: usize,
        excluded_rows: &Range<usize>,
        measure: impl Fn(&DayCounts) -> u64,
    ) -> u64 {
        self.compute_reference_row_quantile(row_index, excluded_rows, 3, measure)
    }

    /// Returns the expected passes in one `hour` at `row_index`. It takes the median, since a long
    /// outage can cover a third of the reference rows of a short log.
    pub fn estimate_hour_median(&self, row_index: usize, hour: usize) -> u64 {
        self.compute_reference_row_quantile(row_index, &(row_index..row_index + 1), 2, |reference_row| {
            reference_row[hour].into()
        })
    }

    /// As [`Self::estimate_passes`], with the quantile 1 / `quantile_divisor`.
    fn compute_reference_row_quantile(
        &self,
        row_index: usize,
        excluded_rows: &Range<usize>,
        quantile_divisor: usize,
        measure: impl Fn(&DayCounts) -> u64,
    ) -> u64 {
        let weekday = self.reference_rows.weekdays[row_index];
        let is_weekend = weekday >= 5;
        let same_type =
            if is_weekend { &self.reference_rows.weekend_days } else { &self.reference_rows.workdays };
        let mut estimate = u64::MAX;
        for (level, candidates) in
            [&self.reference_rows.by_weekday[weekday], same_type, &self.reference_rows.all_days]
                .into_iter()
                .enumerate()
        {
            let mut buffer = [0; 2 * MAX_REFERENCE_ROWS_PER_SIDE];
            let mut reference_row_count = 0;
            for reference_row in self.select_reference_rows(candidates, excluded_rows) {
                buffer[reference_row_count] = measure(&self.rows[reference_row]);
                reference_row_count += 1;
            }
            if let Some(quantile) = find_lower_quantile(&mut buffer[..reference_row_count], quantile_divisor)
            {
                estimate = estimate.min(quantile);
            } else if is_weekend && level == 1 {
                return 0;
            }
            if reference_row_count >= MIN_REFERENCE_ROW_COUNT {
                return estimate;
            }
        }
        0
    }

    fn select_reference_rows(
        &self,
        candidates: &[usize],
        excluded_rows: &Range<usize>,
    ) -> impl Iterator<Item = usize> {
        let before = &candidates[..candidates.partition_point(|&row| row < excluded_rows.start)];
        let after = &candidates[candidates.partition_point(|&row| row < excluded_rows.end)..];
        let nearest = before
            .iter()
            .rev()
            .take(MAX_REFERENCE_ROWS_PER_SIDE)
            .chain(after.iter().take(MAX_REFERENCE_ROWS_PER_SIDE));
        nearest.copied().filter(|row| self.active_rows.contains(row))
    }

    /// Returns the expected passes of the whole date at `row_index`.
    pub fn estimate_day_total(&self, row_index: usize) -> u64 {
        self.estimate_passes(row_index, &(row_index..row_index + 1), |row| sum_passes(row))
    }

    /// Whether `observed`, the counts at `row_index`, total less than half of the expected passes, by
    /// at least five Poisson standard deviations.
    ///
    /// A date that has normal traffic in its hours with a pass is not low: it has an outage.
    pub fn is_low_traffic_date(&self, row_index: usize, observed: &DayCounts) -> bool {
        let total = sum_passes(observed);
        let expected = self.estimate_day_total(row_index);
        if 2 * total >= expected || (expected - total).saturating_pow(2) < MIN_EXPECTED_PASSES * expected {
            return false;
        }
        let sum_active_hours = |row: &DayCounts| -> u64 {
            (0..24).filter(|&hour| observed[hour] > 0).map(|hour| u64::from(row[hour])).sum()
        };
        total == 0
            || 2 * total < self.estimate_passes(row_index, &(row_index..row_index + 1), sum_active_hours)
    }
}

pub fn sum_passes(counts: &[u32]) -> u64 {
    counts.iter().copied().map(u64::from).sum()
}
