//! The distribution of each checkpoint's traffic over the day.
//!
//! The profiles stay at the site, where they give the probability that a pass falls into a time window
//! by chance. The coordinator receives only totals over all checkpoints.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use myrmex_engine::{Disclosure, IncrementalAggregate, Partition, Partitioning, Phase};
use myrmex_model::Result;
use myrmex_model::record::Pass;
use myrmex_model::statistics::PEAK_TRAFFIC_FACTOR;
use myrmex_model::time::{LocalTime, SECONDS_PER_DAY, Weekdays};

const BIN_SECONDS: i32 = 900;
const BIN_COUNT: usize = (SECONDS_PER_DAY / BIN_SECONDS) as usize;

/// Pseudo-count of uniformly distributed passes that is added to every profile.
const PRIOR_PASS_COUNT: f64 = 24.0;

/// Above [`PEAK_TRAFFIC_FACTOR`] times the mean, this many passes a date are attributed to the group under test
/// and not to the background traffic.
const GROUP_PASSES_PER_DATE: f64 = 12.0;

/// Pass counts per bin of the day: of workdays, and of weekends.
type BinCounts = [Vec<u32>; 2];

/// The result of the scan.
#[derive(Default, Serialize, Deserialize)]
pub struct TimeCounts {
    /// By checkpoint index and direction index.
    directed_checkpoints: BTreeMap<(u32, u16), BinCounts>,
    /// The passes at exactly 00:00:00.
    midnight_count: u64,
}

fn add_counts<T: Copy + Default + std::ops::AddAssign>(sums: &mut Vec<T>, counts: &[T]) {
    sums.resize(sums.len().max(counts.len()), T::default());
    sums.iter_mut().zip(counts).for_each(|(sum, &count)| *sum += count);
}

#[inline]
fn get_day_type(date: i32) -> usize {
    usize::from(!Weekdays::WORKDAYS.contains_date(date))
}

#[derive(Serialize)]
struct TimeCountScan;

impl IncrementalAggregate for TimeCountScan {
    const NAME: &str = "time profile";
    type Value = TimeCounts;

    fn get_partitioning(&self) -> Partitioning {
        Partitioning::Unpartitioned
    }

    fn map(&self, partition: &Partition<'_>) -> Result<TimeCounts> {
        let direction_count = partition.site.directions.len();
        // By checkpoint; allocated at its first pass, with the bins of all directions and day types.
        let mut bins: Vec<Vec<u32>> = vec![Vec::new(); partition.site.checkpoints.len()];
        let mut midnight_count = 0;
        partition.scan_unordered(|passes: &[Pass]| {
            let mut day = LocalTime::EPOCH..LocalTime::EPOCH;
            let mut day_type = 0;
            for pass in passes {
                // Consecutive passes mostly share their date.
                let wall_clock = pass.wall_clock();
                if !day.contains(&wall_clock) {
                    let date = wall_clock.epoch_day();
                    day = LocalTime::from_epoch_day(date)..LocalTime::from_epoch_day(date + 1);
                    day_type = get_day_type(date);
                }
                let second = (wall_clock - day.start).as_millis() as u32 / 1000;
                let row = 2 * usize::from(pass.direction) + day_type;
                let bins = &mut bins[pass.checkpoint as usize];
                if bins.len() <= row * BIN_COUNT {
                    bins.resize(2 * (usize::from(pass.direction) + 1) * BIN_COUNT, 0);
                }
                bins[row * BIN_COUNT + (second / BIN_SECONDS as u32) as usize] += 1;
                midnight_count += u64::from(second == 0);
            }
        })?;
        let mut directed_checkpoints = BTreeMap::new();
        for (bins, checkpoint) in bins.iter().zip(0..) {
            for (bins, direction) in bins.chunks(2 * BIN_COUNT).zip(0..direction_count) {
                if bins.iter().any(|&count| count > 0) {
                    let (workdays, weekends) = bins.split_at(BIN_COUNT);
                    directed_checkpoints
                        .insert((checkpoint, direction as u16), [workdays.to_vec(), weekends.to_vec()]);
                }
            }
        }
        Ok(TimeCounts { directed_checkpoints, midnight_count })
    }

    fn combine(&self, into: &mut TimeCounts, other: TimeCounts) {
        into.midnight_count += other.midnight_count;
        for (directed_checkpoint, counts) in other.directed_checkpoints {
            let sums = into.directed_checkpoints.entry(directed_checkpoint).or_default();
            sums.iter_mut().zip(&counts).for_each(|(sums, counts)| add_counts(sums, counts));
        }
    }

    fn merge_delta(&self, cached: &mut TimeCounts, added: TimeCounts) {
        self.combine(cached, added);
    }
}

/// The traffic of one checkpoint and direction on one type of day.
pub struct DayProfile {
    /// The passes before the start of each bin; the last entry is the total.
    cumulative_counts: [u32; BIN_COUNT + 1],
    date_count: u32,
}

impl DayProfile {
    fn new(bin_counts: &[u32], date_count: u32) -> Self {
        let mut cumulative_counts = [0; BIN_COUNT + 1];
        for (bin, count) in bin_counts.iter().enumerate() {
            cumulative_counts[bin + 1] = cumulative_counts[bin] + count;
        }
        Self { cumulative_counts, date_count }
    }

    fn get_total_count(&self) -> f64 {
        self.cumulative_counts[BIN_COUNT].into()
    }

    /// Interpolates the number of passes between midnight and `second`, which may lie outside the day.
    fn count_passes_before(&self, second: i32) -> f64 {
        let second_of_day = second.rem_euclid(SECONDS_PER_DAY);
        let bin = (second_of_day / BIN_SECONDS) as usize;
        let bin_count = self.cumulative_counts[bin + 1] - self.cumulative_counts[bin];
        f64::from(second.div_euclid(SECONDS_PER_DAY)) * self.get_total_count()
            + f64::from(self.cumulative_counts[bin])
            + f64::from(bin_count) * f64::from(second_of_day % BIN_SECONDS) / f64::from(BIN_SECONDS)
    }

    fn count_passes_around(&self, second: i32, half_width_seconds: i32) -> f64 {
        self.count_passes_before(second + half_width_seconds)
            - self.count_passes_before(second - half_width_seconds)
    }

    /// Returns the fraction that `count` passes are of all, without those that one group could have made.
    fn compute_background_fraction(&self, count: f64) -> f64 {
        (count - GROUP_PASSES_PER_DATE * f64::from(self.date_count))
            / (self.get_total_count() + PRIOR_PASS_COUNT)
    }

    /// Returns the probability that a pass lies within `half_width_seconds` of `second`. A peak counts as far
    /// as it is a usual rush hour, exceeds one group, or shows in `site_profile` too.
    pub fn estimate_probability(&self, site_profile: &Self, second: i32, half_width_seconds: i32) -> f64 {
        let count = self.count_passes_around(second, half_width_seconds);
        let uniform = f64::from(2 * half_width_seconds) / f64::from(SECONDS_PER_DAY);
        let observed = (count + PRIOR_PASS_COUNT * uniform) / (self.get_total_count() + PRIOR_PASS_COUNT);
        if observed <= PEAK_TRAFFIC_FACTOR * uniform {
            return observed;
        }
        let site_peak = site_profile
            .compute_background_fraction(site_profile.count_passes_around(second, half_width_seconds));
        if site_peak > PEAK_TRAFFIC_FACTOR * uniform && half_width_seconds >= BIN_SECONDS {
            // Interpolation flattens a peak as sharp as a bin, so the window takes every bin that it touches.
            let start = (second - half_width_seconds).div_euclid(BIN_SECONDS) * BIN_SECONDS;
            let end = (second + half_width_seconds + BIN_SECONDS - 1).div_euclid(BIN_SECONDS) * BIN_SECONDS;
            let fraction =
                (self.count_passes_before(end) - self.count_passes_before(start)) / self.get_total_count();
            return fraction.min(1.0);
        }
        observed
            .min(self.compute_background_fraction(count).max(site_peak).max(PEAK_TRAFFIC_FACTOR * uniform))
    }
}

#[derive(Default)]
pub struct SiteProfiles {
    /// By checkpoint index, each direction index with its two day types.
    directed_checkpoints: Vec<Vec<(u16, [DayProfile; 2])>>,
    /// Of all checkpoints together, by day type.
    site: Vec<DayProfile>,
}

impl SiteProfiles {
    /// Returns the profile of the checkpoint, direction and day type of `pass`, and that of the whole site.
    pub fn get(&self, pass: &Pass) -> Option<(&DayProfile, &DayProfile)> {
        let directions = self.directed_checkpoints.get(pass.checkpoint as usize)?;
        let (_, profiles) = directions.iter().find(|(direction, _)| *direction == pass.direction)?;
        let day_type = get_day_type(pass.wall_clock().epoch_day());
        Some((&profiles[day_type], self.site.get(day_type)?))
    }
}

/// What the coordinator learns about the times of all passes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct TimeStatistics {
    pass_count: u64,
    /// The passes at exactly 00:00:00.
    midnight_count: u64,
    /// The sum over all passes of the probability of their bin, in millionths.
    bin_probability_sum: u64,
}

impl TimeStatistics {
    pub fn has_only_dates(self) -> bool {
        self.pass_count > 0 && self.midnight_count == self.pass_count
    }

    /// Returns the length in seconds of a day of uniform traffic on which two passes of one checkpoint
    /// coincide as often as they do with the real rush hours.
    pub fn compute_effective_day(self) -> i32 {
        let mean_probability = self.bin_probability_sum as f64 / 1e6 / self.pass_count.max(1) as f64;
        (f64::from(BIN_SECONDS) / mean_probability).clamp(3600.0, SECONDS_PER_DAY.into()) as i32
    }
}

pub struct TimeProfilePhase;

impl Phase for TimeProfilePhase {
    const NAME: &str = "time profile";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    const IS_STATEFUL: bool = true;
    type Broadcast = ();
    type Partial = TimeStatistics;
    type State = SiteProfiles;

    fn get_partitioning((): &()) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn map((): &(), partition: &Partition<'_>, profiles: &mut SiteProfiles) -> Result<TimeStatistics> {
        let counts = partition.compute_aggregate(&TimeCountScan)?;
        let mut date_counts = [0; 2];
        partition.site.days.iter().for_each(|&date| date_counts[get_day_type(date)] += 1);
        let mut statistics = TimeStatistics::default();
        profiles.site.clear();
        for (day_type, &date_count) in date_counts.iter().enumerate() {
            let mut bin_counts = vec![0; BIN_COUNT];
            counts
                .directed_checkpoints
                .values()
                .for_each(|directed_checkpoint| add_counts(&mut bin_counts, &directed_checkpoint[day_type]));
            profiles.site.push(DayProfile::new(&bin_counts, date_count));
        }
        statistics.midnight_count = counts.midnight_count;
        profiles.directed_checkpoints = partition.site.checkpoints.iter().map(|_| Vec::new()).collect();
        for ((checkpoint, direction), bin_counts) in counts.directed_checkpoints {
            let by_day_type =
                [0, 1].map(|day_type| DayProfile::new(&bin_counts[day_type], date_counts[day_type]));
            for ((profile, site_profile), bin_counts) in
                by_day_type.iter().zip(&profiles.site).zip(&bin_counts)
            {
                for (&count, bin) in bin_counts.iter().zip(0..).filter(|&(&count, _)| count > 0) {
                    let probability = profile.estimate_probability(
                        site_profile,
                        bin * BIN_SECONDS + BIN_SECONDS / 2,
                        BIN_SECONDS / 2,
                    );
                    statistics.pass_count += u64::from(count);
                    statistics.bin_probability_sum += u64::from(count) * (probability * 1e6) as u64;
                }
            }
            profiles.directed_checkpoints[checkpoint as usize].push((direction, by_day_type));
        }
        Ok(statistics)
    }

    fn combine(into: &mut TimeStatistics, other: TimeStatistics) {
        into.midnight_count = into.midnight_count.saturating_add(other.midnight_count);
        into.pass_count = into.pass_count.saturating_add(other.pass_count);
        into.bin_probability_sum = into.bin_probability_sum.saturating_add(other.bin_probability_sum);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(myrmex_model::testing::make_seeded_config())]

        #[test]
        fn window_probability_equals_a_sum_over_seconds(
            bin_counts in prop::collection::vec(500..900u32, BIN_COUNT),
            second in 0..SECONDS_PER_DAY,
            half_width_seconds in 1..4000,
        ) {
            let weight = |second: i32| {
                let count = bin_counts[(second.rem_euclid(SECONDS_PER_DAY) / BIN_SECONDS) as usize];
                f64::from(count) / f64::from(BIN_SECONDS) + PRIOR_PASS_COUNT / f64::from(SECONDS_PER_DAY)
            };
            let total = f64::from(bin_counts.iter().sum::<u32>()) + PRIOR_PASS_COUNT;
            let expected =
                (second - half_width_seconds..second + half_width_seconds).map(weight).sum::<f64>() / total;
            let profile = DayProfile::new(&bin_counts, 1);
            let actual = profile.estimate_probability(&profile, second, half_width_seconds);
            prop_assert!((actual - expected).abs() < 1e-9);
        }
    }
}
