//! Histograms of travel times, whose quantiles are exact below two minutes and within 0.8% above.

use crate::shared::key_counts::KeyCount;
use myrmex_model::time::{Duration, SECOND};

/// The number of bits of a bin.
pub const BIN_BITS: u32 = 10;

const MAX_BIN: u64 = (1 << BIN_BITS) - 1;

/// Each doubling of the time has 2 to the power of this many bins.
const PRECISION_BITS: u32 = 6;

/// Returns the bin of `travel_time`, which must not be negative. The last bin takes everything from 24 days.
#[inline]
pub fn get_bin(travel_time: Duration) -> u64 {
    let seconds = ((travel_time + SECOND / 2) / SECOND) as u64;
    let shift = (seconds | 1).ilog2().saturating_sub(PRECISION_BITS);
    ((u64::from(shift) << PRECISION_BITS) + (seconds >> shift)).min(MAX_BIN)
}

fn get_midpoint(bin: u16) -> Duration {
    let shift = (bin >> PRECISION_BITS).saturating_sub(1);
    let first_second = i64::from(bin - (shift << PRECISION_BITS)) << shift;
    Duration::from_seconds(first_second + (1 << shift) / 2)
}

/// The travel times of some trips.
#[derive(Clone, Debug, Default)]
pub struct TravelTimes {
    /// Ascending bins, each with the number of trips up to and including it.
    cumulative_counts: Vec<(u16, u64)>,
}

impl TravelTimes {
    /// Sums `entries`, whose keys end in a bin.
    pub fn from_entries<'a>(entries: impl IntoIterator<Item = &'a KeyCount>) -> Self {
        let bins = entries.into_iter().map(|entry| ((entry.key & MAX_BIN) as u16, entry.count.into()));
        Self::from_bins(bins.collect())
    }

    pub fn from_durations(travel_times: impl IntoIterator<Item = Duration>) -> Self {
        Self::from_bins(travel_times.into_iter().map(|time| (get_bin(time) as u16, 1)).collect())
    }

    fn from_bins(mut bins: Vec<(u16, u64)>) -> Self {
        bins.sort_unstable();
        let mut total = 0;
        for (_, count) in &mut bins {
            total += *count;
            *count = total;
        }
        Self { cumulative_counts: bins }
    }

    pub fn count_trips(&self) -> u64 {
        self.cumulative_counts.last().map_or(0, |&(_, count)| count)
    }

    /// Returns the number of trips that took longer than `travel_time`, which must not be negative.
    pub fn count_slower_trips(&self, travel_time: Duration) -> u64 {
        let last_bin = get_bin(travel_time) as u16;
        let end = self.cumulative_counts.partition_point(|&(bin, _)| bin <= last_bin);
        self.count_trips() - self.cumulative_counts[..end].last().map_or(0, |&(_, count)| count)
    }

    /// Returns the least time that at least `fraction` of the trips did not exceed, or zero without trips.
    pub fn get_quantile(&self, fraction: f64) -> Duration {
        let rank = (fraction * self.count_trips() as f64).ceil() as u64;
        let index = self.cumulative_counts.partition_point(|&(_, count)| count < rank);
        self.cumulative_counts.get(index).map_or(Duration::ZERO, |&(bin, _)| get_midpoint(bin))
    }

    pub fn get_median(&self) -> Duration {
        self.get_quantile(0.5)
    }
}

#[cfg(test)]
mod tests {
    use myrmex_model::testing::make_seeded_config;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn quantiles_match_the_sorted_times(
            exponents in prop::collection::vec(-1.0..20.9f64, 1..40),
            percent in 1..=100usize,
        ) {
            let mut seconds = Vec::from_iter(exponents.iter().map(|exponent| exponent.exp2() as i64));
            let times = TravelTimes::from_durations(seconds.iter().copied().map(Duration::from_seconds));
            seconds.sort_unstable();
            let fraction = percent as f64 / 100.0;
            let expected = seconds[(fraction * seconds.len() as f64).ceil() as usize - 1];
            let actual = times.get_quantile(fraction) / SECOND;
            prop_assert!((actual - expected).abs() <= expected / 128, "{actual} for {expected}");
            let slower_count = seconds.iter().filter(|&&other| other > 100).count() as u64;
            prop_assert_eq!(times.count_slower_trips(100 * SECOND), slower_count);
        }
    }
}
