//! The slots in which a region was not reporting. A visit that was due in them is not a missed one.

use std::ops::Range;

/// Sorted, disjoint ranges of slot numbers.
#[derive(Default)]
pub struct Outages(Vec<Range<i64>>);

impl Outages {
    /// Returns the gaps between the sorted, disjoint `reporting_slots`.
    pub fn from_reporting_slots(reporting_slots: &[Range<i64>]) -> Self {
        Self(reporting_slots.windows(2).map(|pair| pair[0].end..pair[1].start).collect())
    }

    pub fn count_reporting_slots(&self, slots: Range<i64>) -> i64 {
        let overlaps =
            self.0.iter().map(|outage| (outage.end.min(slots.end) - outage.start.max(slots.start)).max(0));
        slots.end - slots.start - overlaps.sum::<i64>()
    }

    /// Returns how many of `window_count` windows lie wholly within an outage. They start with
    /// `first_window` and repeat every `period` slots.
    pub fn count_hidden_windows(&self, first_window: Range<i64>, period: i64, window_count: i64) -> i64 {
        let counts = self.0.iter().map(|outage| {
            let first_index = (outage.start - first_window.start + period - 1).div_euclid(period).max(0);
            let last_index = (outage.end - first_window.end).div_euclid(period).min(window_count - 1);
            (last_index - first_index + 1).max(0)
        });
        counts.sum()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::shared::calendar::merge_intervals;

    proptest! {
        #![proptest_config(myrmex_model::testing::make_seeded_config())]

        #[test]
        fn counts_equal_an_enumeration_of_slots(
            runs in prop::collection::vec((-100..200i64, 1..40i64), 0..6),
            start in -60..60i64,
            width in 1..5i64,
            period in 5..30i64,
            window_count in 1..9i64,
        ) {
            let outages =
                Outages(merge_intervals(runs.iter().map(|&(first, length)| first..first + length).collect()));
            let is_hidden = |slot: i64| outages.0.iter().any(|outage| outage.contains(&slot));
            let window_starts = (0..window_count).map(|index| start + index * period);
            let expected = window_starts.filter(|&first| (first..first + width).all(is_hidden)).count();
            prop_assert_eq!(
                outages.count_hidden_windows(start..start + width, period, window_count), expected as i64
            );
            let expected = (start..start + 100).filter(|&slot| !is_hidden(slot)).count();
            prop_assert_eq!(outages.count_reporting_slots(start..start + 100), expected as i64);
        }
    }
}
