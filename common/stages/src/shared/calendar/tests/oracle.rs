//! Property tests against direct implementations without indexes, pre-filters or dense arrays.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::super::hourly_counts::{HourlyCountScan, HourlyCounter};
use super::*;
use myrmex_engine::IncrementalAggregate;
use myrmex_model::testing::make_seeded_config;
use myrmex_model::time::{HOUR, LocalTime, MILLISECOND, get_weekday_index};
use myrmex_model::vehicle::Pseudonym;

/// One count for each hour of `dates`.
struct NaiveSeries<'a> {
    dates: &'a [i32],
    counts: Vec<u64>,
}

impl<'a> NaiveSeries<'a> {
    fn new(dates: &'a [i32], checkpoints: &[Vec<HourCount>]) -> Self {
        let mut counts = vec![0; dates.len() * 24];
        for count in checkpoints.iter().flatten() {
            if let Some(row) = dates.iter().position(|&date| date == count.hour / 24) {
                counts[row * 24 + count.hour as usize % 24] += u64::from(count.pass_count);
            }
        }
        Self { dates, counts }
    }

    /// The expected passes in `hours` of `row`, from the rows outside `first_excluded..=last_excluded`.
    fn estimate_passes(
        &self,
        row: usize,
        hours: &[usize],
        first_excluded: usize,
        last_excluded: usize,
    ) -> u64 {
        self.compute_quantile(row, hours, first_excluded..last_excluded + 1, 3)
    }

    fn compute_quantile(
        &self,
        row: usize,
        hours: &[usize],
        excluded_rows: Range<usize>,
        divisor: usize,
    ) -> u64 {
        let weekday = get_weekday_index(self.dates[row]);
        let is_active = |reference_row: usize| {
            self.counts[..24 * reference_row + 24].iter().any(|&count| count > 0)
                && self.counts[24 * reference_row..].iter().any(|&count| count > 0)
        };
        let mut quantiles = Vec::new();
        for level in 0..3 {
            let is_similar = |reference_row: &usize| {
                let reference_weekday = get_weekday_index(self.dates[*reference_row]);
                [reference_weekday == weekday, (reference_weekday >= 5) == (weekday >= 5), true][level]
            };
            let before = (0..excluded_rows.start).rev().filter(is_similar).take(4);
            let after = (excluded_rows.end..self.dates.len()).filter(is_similar).take(4);
            let reference_rows = before.chain(after).filter(|&reference_row| is_active(reference_row));
            let mut sums: Vec<u64> = reference_rows
                .map(|reference_row| hours.iter().map(|hour| self.counts[24 * reference_row + hour]).sum())
                .collect();
            sums.sort();
            quantiles.extend(sums.get(sums.len().saturating_sub(1) / divisor).copied());
            if sums.len() >= 2 {
                return quantiles.into_iter().min().unwrap();
            }
            if sums.is_empty() && level == 1 && weekday >= 5 {
                break;
            }
        }
        0
    }

    /// Returns the hour indexes in outages, given `observed` in the place of the series' own counts.
    fn find_outage_hours(
        &self,
        observed: &[u64],
        holidays: &[i32],
        include_partial_hours: bool,
    ) -> BTreeSet<usize> {
        let mut excluded = BTreeSet::new();
        let is_regular = |row: &usize| !holidays.contains(&self.dates[*row]);
        let is_run_start = |&index: &usize| observed[index] == 0 && (index == 0 || observed[index - 1] > 0);
        for first in (0..observed.len()).filter(is_run_start) {
            let last = (first..observed.len()).take_while(|&index| observed[index] == 0).last().unwrap();
            let estimates = (first / 24..=last / 24).filter(is_regular).map(|row| {
                let hours: Vec<_> =
                    (0..24).filter(|hour| (first..=last).contains(&(24 * row + hour))).collect();
                self.estimate_passes(row, &hours, first / 24, last / 24)
            });
            let pass_count = observed.iter().sum::<u64>() as f64;
            let length = (last + 1 - first) as f64;
            let expected_at_mean_rate = pass_count * length / (observed.len() as f64 - length);
            let is_closure = length >= 504.0 && pass_count >= 25.0 && expected_at_mean_rate >= 25.0;
            if estimates.sum::<u64>() < 25 && !is_closure {
                continue;
            }
            excluded.extend(first..=last);
            for index in [first.wrapping_sub(1), last + 1] {
                if include_partial_hours && index < observed.len() && is_regular(&(index / 24)) {
                    let expected = self.estimate_passes(
                        index / 24,
                        &[index % 24],
                        first.min(index) / 24,
                        last.max(index) / 24,
                    );
                    excluded.extend((expected >= 25 && 2 * observed[index] < expected).then_some(index));
                }
            }
        }
        excluded
    }

    fn estimate_day_total(&self, row: usize) -> u64 {
        self.estimate_passes(row, &Vec::from_iter(0..24), row, row)
    }

    fn is_low_traffic_date(&self, row: usize, observed: &[u64]) -> bool {
        let total: u64 = observed.iter().sum();
        let expected = self.estimate_day_total(row) as f64;
        let active_hours: Vec<_> = (0..24).filter(|&hour| observed[hour] > 0).collect();
        (total as f64) < expected / 2.0
            && expected - total as f64 >= 5.0 * expected.sqrt()
            && (total == 0 || 2 * total < self.estimate_passes(row, &active_hours, row, row))
    }

    /// Returns the hour indexes that a checkpoint's own counts and the job's `holidays` exclude.
    fn find_excluded_hours(&self, holidays: &[i32], has_evidence: bool) -> BTreeSet<usize> {
        let filter_count = |(index, &count): (usize, &u64)| {
            let row = index / 24;
            if count > 0 && 20 * count > self.compute_quantile(row, &[index % 24], row..row + 1, 2) {
                count
            } else {
                0
            }
        };
        let observed: Vec<u64> = self.counts.iter().enumerate().map(filter_count).collect();
        let mut excluded =
            if has_evidence { self.find_outage_hours(&observed, holidays, true) } else { BTreeSet::new() };
        for (row, day_counts) in observed.chunks(24).enumerate() {
            let expected = self.estimate_day_total(row);
            let is_normal = expected >= 25 && 5 * day_counts.iter().sum::<u64>() >= 4 * expected;
            let is_holiday = holidays.contains(&self.dates[row]);
            if (is_holiday && !is_normal) || self.is_low_traffic_date(row, day_counts) {
                excluded.extend(24 * row..24 * row + 24);
            }
        }
        excluded
    }
}

/// A range of test hours in which traffic is multiplied by `factor`.
#[derive(Clone, Debug)]
struct Disturbance {
    hours: Range<i32>,
    factor: f64,
    /// `None` for all checkpoints.
    checkpoint: Option<usize>,
}

fn generate_disturbances() -> impl Strategy<Value = Vec<Disturbance>> {
    let factors = prop::sample::select(vec![0.0, 0.0, 0.01, 0.3, 3.0]);
    let disturbance = (0..700, 1..120, factors, prop::option::of(0..3usize)).prop_map(
        |(start, length, factor, checkpoint)| Disturbance {
            hours: start..start + length,
            factor,
            checkpoint,
        },
    );
    prop::collection::vec(disturbance, 0..6)
}

proptest! {
    #![proptest_config(make_seeded_config())]

    #[test]
    fn the_calendar_equals_the_naive_one(
        seed in 0..1000u64,
        first_day in 0..7,
        day_count in 1..36,
        daily_rates in prop::collection::vec(prop::sample::select(vec![0.5, 6.0, 60.0, 3000.0]), 3),
        disturbances in generate_disturbances(),
    ) {
        let checkpoints: Vec<_> = (0..3).map(|index| {
            generate_counts(3 * seed + index as u64, first_day..first_day + day_count, |hour| {
                let active = disturbances.iter().filter(|disturbance| {
                    disturbance.hours.contains(&hour)
                        && disturbance.checkpoint.is_none_or(|selected| selected == index)
                });
                daily_rates[index] * active.map(|disturbance| disturbance.factor).product::<f64>()
            })
        }).collect();
        let JobDates { dates, holidays } = compute_job_dates(&checkpoints);
        let site = NaiveSeries::new(&dates, &checkpoints);
        let low_rows =
            (0..dates.len()).filter(|&row| site.is_low_traffic_date(row, &site.counts[24 * row..][..24]));
        prop_assert_eq!(&holidays, &low_rows.map(|row| dates[row]).collect::<Vec<_>>());

        let calendar = compute_calendar(&checkpoints, 3);
        let site_outages = site.find_outage_hours(&site.counts, &holidays, false);
        for (index, counts) in checkpoints.iter().enumerate() {
            let has_evidence = counts.iter().map(|count| count.pass_count).sum::<u32>() >= 25;
            let series = NaiveSeries::new(&dates, &checkpoints[index..=index]);
            let expected = &series.find_excluded_hours(&holidays, has_evidence) | &site_outages;
            let actual = (0..24 * dates.len()).filter(|&hour_index| {
                let hour = i64::from(dates[hour_index / 24]) * 24 + hour_index as i64 % 24;
                !calendar.is_reporting(index as u32, LocalTime::from_epoch_hour(hour))
            });
            prop_assert_eq!(actual.collect::<BTreeSet<_>>(), expected);
        }
    }

    #[test]
    fn totals_equal_a_direct_count_for_any_dense_window_and_split(
        rows in prop::collection::vec(
            (((-6 * HOUR).as_millis()..(6 * HOUR).as_millis()).prop_map(LocalTime::from_millis), 0..3u32, 0..5u32),
            0..80,
        ),
        dense_start in -8..8,
        dense_length in 0..12,
        split_index in 0..80usize,
        min_vehicles in 1..5u32,
    ) {
        let passes: Vec<_> =
            rows.iter().map(|&(time, checkpoint, plate)| create_pass(time, checkpoint, plate)).collect();
        let count_passes = |passes: &[Pass]| {
            let mut counter = HourlyCounter::new(dense_start..dense_start + dense_length, 3, min_vehicles);
            counter.add_passes(passes, |pass| Pseudonym(pass.plate.into()));
            counter.into_counts()
        };
        let (earlier, later) = passes.split_at(split_index.min(passes.len()));
        let mut counts = count_passes(earlier);
        HourlyCountScan { min_vehicles }.merge_delta(&mut counts, count_passes(later));

        let mut expected_counts = vec![Vec::new(); 3];
        let mut expected_totals = BTreeMap::<i32, [u32; 24]>::new();
        for hour in -6..6i32 {
            let in_hour: Vec<_> =
                passes.iter().filter(|pass| pass.wall_clock().div_euclid(HOUR) == i64::from(hour)).collect();
            for (checkpoint, expected) in (0..).zip(&mut expected_counts) {
                let pass_count = in_hour.iter().filter(|pass| pass.checkpoint == checkpoint).count() as u32;
                expected.extend((pass_count > 0).then_some(HourCount { hour, pass_count }));
            }
            let vehicle_count = BTreeSet::from_iter(in_hour.iter().map(|pass| pass.plate)).len() as u32;
            if vehicle_count > 0 {
                expected_totals.entry(hour.div_euclid(24)).or_default()[hour.rem_euclid(24) as usize] =
                    if vehicle_count >= min_vehicles { in_hour.len() as u32 } else { 0 };
            }
        }
        prop_assert_eq!(compute_hourly_totals(&counts, min_vehicles), expected_totals);
        prop_assert_eq!(counts.by_checkpoint, expected_counts);
    }

    #[test]
    fn lookups_equal_a_search_of_the_unmerged_intervals(
        runs in prop::collection::vec((-100..100i64, 0..40i64), 0..8),
    ) {
        let intervals: Vec<_> =
            runs.iter().map(|&(start, length)| {
                    LocalTime::from_epoch_hour(start)..LocalTime::from_epoch_hour(start + length)
                }).collect();
        let calendar = ReportingCalendar::from_intervals(vec![intervals.clone()]);
        let mut expected_dates = BTreeSet::new();
        let hour_starts = (-101..141).map(LocalTime::from_epoch_hour);
        for time in hour_starts.flat_map(|start| [start - MILLISECOND, start]) {
            let expected = intervals.iter().any(|interval| interval.contains(&time));
            prop_assert_eq!(calendar.is_reporting(0, time), expected);
            expected_dates.extend(expected.then_some(time.epoch_day()));
        }
        prop_assert_eq!(calendar.dates(), Vec::from_iter(expected_dates));
    }
}
