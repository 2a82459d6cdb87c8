//! Algorithm 3's search for periods in one region's time list.
//!
//! The intervals between visits are the candidate periods, as in the paper. Because jitter and missed visits
//! make intervals unequal, each candidate is then tested by folding: a period is accepted if significantly
//! more of its cycles have a visit within one short window than expected for random times.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::outages::Outages;
use super::runs::{RunStats, compute_mean_and_deviation};
use myrmex_model::statistics::compute_binomial_significance;
use myrmex_model::time::{DAY, Duration};

/// Number of later visits to which intervals are measured, so that unrelated visits in between hide no
/// period.
const LOOK_AHEAD: usize = 8;

/// Number of most frequent intervals that are tested, both exact and rounded to whole days.
const MAX_CANDIDATES: usize = 24;

const MAX_PERIODS: usize = 7;
const MIN_VISITS: usize = 3;

/// Times are in slots.
#[derive(Clone, Debug)]
pub struct DetectedPeriod {
    pub period: i64,
    /// The expected time of the visit in the first cycle that has one.
    pub first: i64,
    pub visit_count: usize,
    /// Excludes the cycles whose window lies in an outage.
    pub cycle_count: i64,
    /// The standard deviation of the visits around the period.
    pub jitter: f64,
    /// −log₁₀ of the probability that visits at random times fit some period this well.
    pub significance: f64,
    pub runs: RunStats,
}

pub struct PeriodDetector {
    /// The smallest number of slots that is a whole number of days.
    day_slots: i64,
    regularity: f64,
    max_p_value: f64,
}

/// A window that repeats with a period. Times are in slots.
#[derive(Clone, Copy)]
struct WindowFit {
    period: i64,
    width: i64,
    /// The start of the first window that overlaps the time list.
    window_start: i64,
    cycle_count: i64,
    significance: f64,
}

/// The null model of a whole time list. It stays fixed while the visits of detected periods are removed.
#[derive(Clone, Copy)]
struct NullModel<'a> {
    outages: &'a Outages,
    first: i64,
    last: i64,
    visits_per_slot: f64,
    /// Number of time lists tested for the region, for the multiple-comparison correction.
    list_count: usize,
}

impl NullModel<'_> {
    fn get_max_period(self) -> i64 {
        ((self.last - self.first) / (MIN_VISITS as i64 - 1)).min(PeriodDetector::MAX_PERIOD_SLOTS)
    }
}

impl PeriodDetector {
    /// In slots. Folding takes memory and time in proportion.
    pub const MAX_PERIOD_SLOTS: i64 = 1 << 16;

    pub fn new(slot_length: Duration, regularity: f64, max_p_value: f64) -> Self {
        let day_slots = (1..=DAY / slot_length).find(|&slots| slots * slot_length % DAY == Duration::ZERO);
        Self {
            day_slots: day_slots.unwrap_or(if slot_length % DAY == Duration::ZERO { 1 } else { i64::MAX }),
            regularity,
            max_p_value,
        }
    }

    /// Returns the most significant period, then the most significant among the remaining visits, and so on.
    /// `visits` must be sorted.
    pub fn detect_periods(
        &self,
        visits: &[i64],
        outages: &Outages,
        list_count: usize,
    ) -> Vec<DetectedPeriod> {
        let &[first, .., last] = visits else { return Vec::new() };
        let mut remaining = visits.to_vec();
        let mut detected_periods = Vec::new();
        let visits_per_slot = visits.len() as f64 / outages.count_reporting_slots(first..last + 1) as f64;
        let null_model = NullModel { outages, first, last, visits_per_slot, list_count };
        while let Some(fit) =
            self.find_best_fit(&remaining, null_model).filter(|_| detected_periods.len() < MAX_PERIODS)
        {
            let matched =
                remaining.extract_if(.., |visit| (*visit - fit.window_start) % fit.period < fit.width);
            detected_periods.push(fit.into_detected_period(matched.collect(), self.max_p_value));
        }
        detected_periods
    }

    fn find_best_fit(&self, visits: &[i64], null_model: NullModel<'_>) -> Option<WindowFit> {
        let fits = self
            .find_candidate_periods(visits, null_model)
            .into_iter()
            .filter_map(|period| self.fit_period(visits, null_model, period));
        let fits: Vec<WindowFit> = fits.filter(|fit| fit.significance >= -self.max_p_value.log10()).collect();
        let best = *fits.iter().max_by(|a, b| a.significance.total_cmp(&b.significance))?;
        // Visits at 8:00 and 18:00 fit a 12-hour period with a wide window, but are two daily periods with
        // narrow ones.
        let is_narrower = |fit: &&WindowFit| {
            fit.period == self.day_slots && self.day_slots % best.period == 0 && 2 * fit.width <= best.width
        };
        Some(fits.iter().find(is_narrower).copied().unwrap_or(best))
    }

    fn find_candidate_periods(&self, visits: &[i64], null_model: NullModel<'_>) -> BTreeSet<i64> {
        let divide_rounded = |interval: i64, unit: i64| (interval + unit / 2) / unit;
        let mut exact = BTreeMap::<i64, u32>::new();
        let mut whole_days = BTreeMap::<i64, u32>::new();
        for (index, visit) in visits.iter().enumerate() {
            for (later, steps) in visits[index + 1..].iter().take(LOOK_AHEAD).zip(1..) {
                let interval = later - visit;
                *exact.entry(interval).or_default() += 1;
                *exact.entry(divide_rounded(interval, steps)).or_default() += 1;
                *whole_days.entry(divide_rounded(interval, self.day_slots) * self.day_slots).or_default() +=
                    1;
            }
        }
        let most_frequent = |frequencies: BTreeMap<i64, u32>| {
            let possible = frequencies
                .into_iter()
                .filter(|(period, _)| (2..=null_model.get_max_period()).contains(period));
            let mut frequencies = Vec::from_iter(possible);
            frequencies.sort_by_key(|&(_, frequency)| Reverse(frequency));
            frequencies.into_iter().take(MAX_CANDIDATES).map(|(period, _)| period)
        };
        most_frequent(exact).chain(most_frequent(whole_days)).collect()
    }

    /// Returns the most significant window for `period`, if any is regular enough.
    fn fit_period(&self, visits: &[i64], null_model: NullModel<'_>, period: i64) -> Option<WindowFit> {
        let widths = std::iter::successors(Some(1), |width| Some(width + (width + 1) / 2));
        let widths = widths.take_while(|&width| width == 1 || 4 * width <= period);
        // Traffic follows the calendar, so half of the significance level goes to whole-day periods, and half
        // to all periods.
        let rival_period_count =
            null_model.get_max_period() / if period % self.day_slots == 0 { self.day_slots } else { 1 };
        let test_count = 2.0
            * rival_period_count as f64
            * period as f64
            * (widths.clone().count() * null_model.list_count) as f64;
        let fits = widths.filter_map(|width| {
            let earliest = null_model.first - width + 1;
            let (phase, hit_count) = find_densest_window(visits, earliest, period, width);
            let window_start = earliest + phase;
            let hit_probability = null_model.visits_per_slot * width as f64;
            let window_count = (null_model.last - window_start) / period + 1;
            let cycle_count = window_count
                - null_model.outages.count_hidden_windows(
                    window_start..window_start + width,
                    period,
                    window_count,
                );
            let is_regular =
                hit_count >= MIN_VISITS as i64 && hit_count as f64 >= self.regularity * cycle_count as f64;
            let significance =
                compute_binomial_significance(hit_count, cycle_count, hit_probability) - test_count.log10();
            is_regular.then_some(WindowFit { period, width, window_start, cycle_count, significance })
        });
        fits.max_by(|a, b| a.significance.total_cmp(&b.significance))
    }
}

/// Returns the phase from `earliest` at which a window has a visit in the most cycles, and that number of
/// cycles.
fn find_densest_window(visits: &[i64], earliest: i64, period: i64, width: i64) -> (i64, i64) {
    // Each visit is the first in the windows that open after the visit before it, and less than a width before itself.
    let mut steps = vec![0i32; period as usize + 1];
    let mut previous = i64::MIN;
    for &visit in visits {
        let from = (visit - width).max(std::mem::replace(&mut previous, visit)) + 1;
        let [from, to] = [from, visit].map(|window_start| ((window_start - earliest) % period) as usize);
        steps[from] += 1;
        steps[to + 1] -= 1;
        steps[0] += i32::from(from > to);
    }
    let mut hit_count = 0;
    let mut best = (0, 0);
    for (step, phase) in steps.into_iter().zip(0..period) {
        hit_count += i64::from(step);
        if hit_count > best.1 {
            best = (phase, hit_count);
        }
    }
    best
}

impl WindowFit {
    fn into_detected_period(self, mut visits: Vec<i64>, max_p_value: f64) -> DetectedPeriod {
        let Self { period, window_start, cycle_count, significance, .. } = self;
        visits.dedup_by_key(|visit| (*visit - window_start) / period);
        let visited_cycles: Vec<i64> = visits.iter().map(|visit| (visit - window_start) / period).collect();
        let (delay, jitter) =
            compute_mean_and_deviation(visits.iter().map(|visit| (visit - window_start) % period));
        let first = window_start + visited_cycles[0] * period + delay.round() as i64;
        DetectedPeriod {
            period,
            first,
            visit_count: visited_cycles.len(),
            cycle_count,
            jitter,
            significance,
            runs: RunStats::from_cycles(&visited_cycles, max_p_value),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use myrmex_model::random::SplitMix64;
    use myrmex_model::testing::make_seeded_config;
    use myrmex_model::time::HOUR;

    fn detect_period_hours(hours: impl IntoIterator<Item = i64>) -> Vec<i64> {
        let hours = Vec::from_iter(BTreeSet::from_iter(hours));
        PeriodDetector::new(HOUR, 0.5, 0.01)
            .detect_periods(&hours, &Outages::default(), 1)
            .iter()
            .map(|detected| detected.period)
            .collect()
    }

    #[test]
    fn planted_periods_are_detected_despite_jitter_misses_and_outliers() {
        for (period, cycle_count) in [(24, 28), (72, 20), (168, 15), (31, 40)] {
            let recovered = (0..100).filter(|&seed| {
                let mut rng = SplitMix64::new(seed, &[]);
                let mut visited_cycles = Vec::from_iter(0..cycle_count);
                (0..cycle_count / 5).for_each(|_| {
                    _ = visited_cycles.swap_remove(rng.next_u64() as usize % visited_cycles.len())
                });
                let mut visits: Vec<i64> = visited_cycles
                    .iter()
                    .map(|cycle| cycle * period + rng.sample_normal().round() as i64)
                    .collect();
                visits.extend(
                    (0..cycle_count / 4)
                        .map(|_| (rng.sample_uniform() * (cycle_count * period) as f64) as i64),
                );
                detect_period_hours(visits) == [period]
            });
            let recovered = recovered.count();
            assert!(recovered >= 97, "{recovered} of 100 for {period} hours");
        }
    }

    #[test]
    fn visits_at_random_times_have_no_period() {
        let false_positives = (0..1000).filter(|&seed| {
            let mut rng = SplitMix64::new(seed, &[]);
            let visits = 3 + seed % 100;
            !detect_period_hours((0..visits).map(|_| (rng.sample_uniform() * 2000.0) as i64)).is_empty()
        });
        assert_eq!(false_positives.count(), 0);
    }

    #[test]
    fn two_visits_a_day_are_two_daily_periods_unless_they_are_evenly_spaced() {
        assert_eq!(detect_period_hours((0..20).flat_map(|day| [24 * day + 8, 24 * day + 18])), [24, 24]);
        assert_eq!(detect_period_hours((0..20).flat_map(|day| [24 * day + 8, 24 * day + 20])), [12]);
    }

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn densest_window_matches_brute_force(
            visits in prop::collection::btree_set(0..200i64, 1..60), period in 4..40i64, width in 1..4i64,
        ) {
            let count_hits = |phase: i64| {
                let windows = (phase - 3..200).step_by(period as usize);
                windows.filter(|&window_start| visits.range(window_start..window_start + width).next().is_some()).count() as i64
            };
            let phase = (0..period).min_by_key(|&phase| Reverse(count_hits(phase))).unwrap();
            let actual = find_densest_window(&Vec::from_iter(visits.iter().copied()), -3, period, width);
            prop_assert_eq!(actual, (phase, count_hits(phase)));
        }
    }
}
