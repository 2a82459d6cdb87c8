//! The expected passes of a checkpoint in each hour, from its usual traffic and that of the other checkpoints.
//!
//! An *hour index* counts the hours of the job's dates, as in the calendar.

use std::ops::Range;

use crate::shared::calendar::{HourCount, HourlyTotals, JobDates, MIN_EXPECTED_PASSES, expand_rows};
use myrmex_model::time::{HOUR, LocalTime, get_weekday_index};

/// Saturdays and Sundays each have a profile of their own if the log has this many of them.
const MIN_DATES_PER_DAY_TYPE: usize = 3;

/// Added to the other checkpoints' observed and usual passes, so that few of them barely change an estimate.
const PRIOR_PASS_COUNT: f64 = 10.0;

/// Workdays, Saturdays and Sundays.
const DAY_TYPE_COUNT: usize = 3;

/// Returns the day type of each of `dates`, as an index below [`DAY_TYPE_COUNT`].
fn classify_dates(dates: &[i32]) -> Vec<usize> {
    let day_types: Vec<usize> = dates.iter().map(|&date| get_weekday_index(date).saturating_sub(4)).collect();
    let has_weekends = (1..DAY_TYPE_COUNT).all(|day_type| {
        day_types.iter().filter(|&&other| other == day_type).count() >= MIN_DATES_PER_DAY_TYPE
    });
    if has_weekends { day_types } else { vec![0; dates.len()] }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ModelHour {
    pub observed: f64,
    /// The checkpoint's mean in the regular hours of the same day type and hour of day.
    pub usual: f64,
    pub others_observed: f64,
    pub others_usual: f64,
    /// False in a silence and on a holiday.
    pub is_regular: bool,
}

impl ModelHour {
    /// Returns the usual passes, reduced in proportion if the other checkpoints have fewer than usual.
    pub fn estimate_passes(&self) -> f64 {
        self.usual
            * ((self.others_observed + PRIOR_PASS_COUNT) / (self.others_usual + PRIOR_PASS_COUNT)).min(1.0)
    }
}

/// The traffic of all checkpoints of a job.
pub struct JobTraffic<'a> {
    dates: &'a [i32],
    day_types: Vec<usize>,
    /// By hour index.
    counts: Vec<u32>,
    /// By hour index: false on holidays.
    regular_mask: Vec<bool>,
}

impl<'a> JobTraffic<'a> {
    pub fn new(JobDates { dates, holidays }: &'a JobDates, totals: &HourlyTotals) -> Self {
        Self {
            dates,
            day_types: classify_dates(dates),
            counts: dates.iter().flat_map(|date| totals.get(date).copied().unwrap_or_default()).collect(),
            regular_mask: dates.iter().flat_map(|date| [holidays.binary_search(date).is_err(); 24]).collect(),
        }
    }

    /// Converts non-empty `hour_indexes` to wall-clock times.
    pub fn get_times(&self, hour_indexes: &Range<usize>) -> Range<LocalTime> {
        let get_start =
            |index: usize| LocalTime::from_epoch_day(self.dates[index / 24]) + (index % 24) as i64 * HOUR;
        get_start(hour_indexes.start)..get_start(hour_indexes.end - 1) + HOUR
    }

    /// Returns the hour indexes of the calendar's holidays that have no pass at all, if the job has traffic around
    /// the clock. An office closes on a holiday, but a road does not.
    pub fn find_missing_dates(&self) -> Vec<Range<usize>> {
        let hours = self.fit_model(&[], &[]);
        let is_missing = |hour: &ModelHour| {
            !hour.is_regular && hour.others_observed == 0.0 && hour.others_usual >= MIN_EXPECTED_PASSES as f64
        };
        let days = (0..hours.len()).step_by(24).map(|midnight| midnight..midnight + 24);
        days.filter(|day| hours[day.clone()].iter().all(is_missing)).collect()
    }

    /// Returns the model of a checkpoint or site by hour index, given its `counts` and `silences`.
    pub fn fit_model(&self, counts: &[HourCount], silences: &[Range<usize>]) -> Vec<ModelHour> {
        let rows = expand_rows(counts, self.dates);
        let observations = rows.as_flattened().iter().zip(&self.counts).zip(&self.regular_mask);
        let mut hours = Vec::from_iter(observations.map(|((&count, job_count), &is_regular)| ModelHour {
            observed: count.into(),
            others_observed: job_count.saturating_sub(count).into(),
            is_regular,
            ..ModelHour::default()
        }));
        silences.iter().cloned().flatten().for_each(|index| hours[index].is_regular = false);
        let get_profile_index = |index: usize| self.day_types[index / 24] * 24 + index % 24;
        let mut sums = [[0.0f64; 3]; DAY_TYPE_COUNT * 24];
        for (index, hour) in hours.iter().enumerate().filter(|(_, hour)| hour.is_regular) {
            let [hour_count, observed, others_observed] = &mut sums[get_profile_index(index)];
            *hour_count += 1.0;
            *observed += hour.observed;
            *others_observed += hour.others_observed;
        }
        for (index, hour) in hours.iter_mut().enumerate() {
            let [hour_count, observed, others_observed] = sums[get_profile_index(index)];
            hour.usual = observed / hour_count.max(1.0);
            hour.others_usual = others_observed / hour_count.max(1.0);
        }
        hours
    }
}
