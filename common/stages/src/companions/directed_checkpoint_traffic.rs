//! The distribution of one directed checkpoint's passes over dates and times of day.

use std::ops::{Range, RangeInclusive};

use myrmex_model::time::{DAY, Duration, LocalTime, MILLISECOND, MINUTE, MINUTES_PER_DAY};

/// One bin for each minute of the even dates, then one for each minute of the odd dates.
const BIN_COUNT: usize = 2 * MINUTES_PER_DAY;

/// A burst of up to this many passes on one date may be a convoy, so it does not count as traffic.
const MAX_CONVOY_SIZE: u32 = 64;

/// The assumed ratio of peak to mean traffic, where a directed checkpoint has too few passes to measure it.
const PRIOR_PEAK_RATIO: f64 = 4.0;

/// Pass counts by bin. A directed checkpoint with few passes stores their bins, which takes less memory.
enum MinuteHistogram {
    Sparse(Vec<u16>),
    Dense(Box<[u32; BIN_COUNT]>),
}

impl MinuteHistogram {
    fn add_pass(&mut self, bin: usize) {
        match self {
            Self::Dense(counts) => counts[bin] += 1,
            Self::Sparse(bins) => {
                bins.push(bin as u16);
                if bins.len() >= BIN_COUNT / 4 {
                    let mut counts = Box::new([0; BIN_COUNT]);
                    bins.iter().for_each(|&bin| counts[usize::from(bin)] += 1);
                    *self = Self::Dense(counts);
                }
            }
        }
    }

    fn count_passes(&self, bin: usize) -> u32 {
        match self {
            Self::Dense(counts) => counts[bin],
            Self::Sparse(bins) => bins.iter().filter(|&&other| usize::from(other) == bin).count() as u32,
        }
    }
}

pub struct DirectedCheckpointTraffic {
    minutes: MinuteHistogram,
    /// Pass counts on even and on odd dates.
    parity_totals: [u32; 2],
    /// Indexed like the site's list of dates.
    daily_counts: Vec<u32>,
}

fn get_date_parity(wall_clock: LocalTime) -> usize {
    (wall_clock.epoch_day() & 1) as usize
}

impl DirectedCheckpointTraffic {
    pub fn new(date_count: usize) -> Self {
        Self {
            minutes: MinuteHistogram::Sparse(Vec::new()),
            parity_totals: [0; 2],
            daily_counts: vec![0; date_count],
        }
    }

    pub fn add_pass(&mut self, wall_clock: LocalTime, date_index: usize) {
        let bin = (wall_clock.rem_euclid(2 * DAY) / MINUTE) as usize;
        self.minutes.add_pass(bin);
        self.parity_totals[bin / MINUTES_PER_DAY] += 1;
        if let Some(count) = self.daily_counts.get_mut(date_index) {
            *count += 1;
        }
    }

    /// Returns the dates within `range` on which the directed checkpoint has a pass.
    pub fn list_active_dates(&self, site_dates: &[i32], range: &RangeInclusive<i32>) -> Vec<i32> {
        let indexes = find_date_indexes(site_dates, range);
        indexes.filter(|&index| self.daily_counts[index] > 0).map(|index| site_dates[index]).collect()
    }

    /// Estimates the probability that a pass on a date within `range` falls on `date`.
    pub fn estimate_date_probability(
        &self,
        site_dates: &[i32],
        range: &RangeInclusive<i32>,
        date: i32,
    ) -> f64 {
        let counts = &self.daily_counts[find_date_indexes(site_dates, range)];
        let total: f64 = counts.iter().copied().map(f64::from).sum();
        let date_count = site_dates.binary_search(&date).map_or(0, |index| self.daily_counts[index]);
        let fraction = f64::from(date_count.max(1)) / total.max(1.0);
        let fraction_without_convoy = f64::from(date_count.saturating_sub(MAX_CONVOY_SIZE)) / total.max(1.0);
        fraction.min(PRIOR_PEAK_RATIO / counts.len().max(1) as f64).max(fraction_without_convoy)
    }

    /// Estimates the probability that the time of day of a pass is within `window` of `wall_clock`.
    ///
    /// The estimate comes from the dates of the other parity, so that a timetable raises it and the
    /// convoy under test does not.
    pub fn estimate_time_probability(&self, wall_clock: LocalTime, window: Duration) -> f64 {
        let time_of_day = wall_clock.time_of_day();
        let first_minute =
            (time_of_day - window + MINUTE - MILLISECOND).div_euclid(MINUTE).min(time_of_day / MINUTE);
        let last_minute = (time_of_day + window) / MINUTE;
        let count_passes = |parity: usize| -> u32 {
            let minutes = (first_minute..=last_minute).map(|minute| minute.rem_euclid(DAY / MINUTE) as usize);
            minutes.map(|minute| self.minutes.count_passes(parity * MINUTES_PER_DAY + minute)).sum()
        };
        let own_parity = get_date_parity(wall_clock);
        let other_parity = 1 - own_parity;
        let own_total = f64::from(self.parity_totals[own_parity].max(1));
        let other_total = f64::from(self.parity_totals[other_parity].max(1));
        let held_out_estimate = f64::from(count_passes(other_parity)) / other_total;
        let burst_estimate = f64::from(count_passes(own_parity).saturating_sub(MAX_CONVOY_SIZE)) / own_total;
        let prior = PRIOR_PEAK_RATIO * 2.0 * window.as_millis_f64() / DAY.as_millis_f64();
        let lower_bound = 1.0 / (other_total + 1.0 / prior);
        held_out_estimate.max(burst_estimate).max(lower_bound)
    }
}

fn find_date_indexes(site_dates: &[i32], range: &RangeInclusive<i32>) -> Range<usize> {
    site_dates.partition_point(|date| date < range.start())
        ..site_dates.partition_point(|date| date <= range.end())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const WINDOW: Duration = Duration::from_seconds(90);

    fn build_traffic(wall_clocks: &[LocalTime]) -> DirectedCheckpointTraffic {
        let mut traffic = DirectedCheckpointTraffic::new(4);
        wall_clocks
            .iter()
            .for_each(|&wall_clock| traffic.add_pass(wall_clock, wall_clock.epoch_day() as usize));
        traffic
    }

    proptest! {
        #![proptest_config(myrmex_model::testing::make_seeded_config())]

        /// The minutes straddle midnight, and the counts cover both histogram representations.
        #[test]
        fn time_probability_matches_a_direct_count(
            samples in prop::collection::vec((1..4i64, -20..20i64), 1..1000),
        ) {
            let mut wall_clocks: Vec<LocalTime> =
                samples.iter().map(|&(date, minute)| LocalTime::EPOCH + date * DAY + minute * MINUTE).collect();
            wall_clocks.push(LocalTime::from_epoch_day(1));
            let odd: Vec<LocalTime> =
                wall_clocks.iter().copied().filter(|&time| time.epoch_day() % 2 == 1).collect();
            let near_count =
                odd.iter()
                .filter(|&&time| time.compute_time_of_day_distance(LocalTime::EPOCH) <= WINDOW).count();
            let actual =
                build_traffic(&wall_clocks).estimate_time_probability(LocalTime::from_epoch_day(2), WINDOW);
            prop_assert!((actual - near_count as f64 / odd.len() as f64).abs() < 1e-12);
        }
    }

    #[test]
    fn a_convoy_does_not_raise_the_probability_but_a_larger_burst_does() {
        let estimate = |size| {
            build_traffic(&vec![LocalTime::from_epoch_hour(8); size])
                .estimate_time_probability(LocalTime::from_epoch_hour(8), WINDOW)
        };
        assert!(estimate(30) < 0.01);
        assert!(estimate(3000) > 0.9);
    }
}
