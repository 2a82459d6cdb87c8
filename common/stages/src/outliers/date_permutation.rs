//! Replaces a vehicle's dates by tokens, which show that two sites saw it on one date but not on which.

use serde::{Deserialize, Serialize};

use myrmex_model::random::SplitMix64;
use myrmex_model::vehicle::VehicleSecret;

const FEISTEL_ROUND_COUNT: u64 = 4;

/// A shorter log cannot hold a weekly habit, so its tokens need not preserve the weekday.
const MIN_WEEKLY_DAY_COUNT: u32 = 15;

/// The dates of a job.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DateDomain {
    pub first_date: i32,
    pub day_count: u32,
}

/// What a token is paired with. The permutations differ, so that hours and zones cannot be joined by date.
#[derive(Clone, Copy)]
pub enum TokenKind {
    Hours,
    Zones,
}

impl DateDomain {
    /// Returns the smallest domain that contains each of `dates` and the date after it.
    pub fn from_dates(dates: impl Iterator<Item = i32> + Clone) -> Self {
        let first_date = dates.clone().min().unwrap_or(0);
        Self { first_date, day_count: dates.max().unwrap_or(0).abs_diff(first_date).saturating_add(2) }
    }

    pub fn contains(self, date: i32) -> bool {
        date >= self.first_date && date.abs_diff(self.first_date) < self.day_count
    }

    /// Whether two tokens are congruent modulo 7 exactly if their dates are.
    pub fn preserves_weekdays(self) -> bool {
        self.day_count > MIN_WEEKLY_DAY_COUNT
    }
}

/// A keyed permutation of a [`DateDomain`]: a Feistel network with cycle walking, in constant time per date.
pub struct DatePermutation {
    domain: DateDomain,
    seed: u64,
}

impl DatePermutation {
    pub fn new(domain: DateDomain, secret: VehicleSecret, kind: TokenKind) -> Self {
        let context = [i64::from_le_bytes(*b"outliers"), kind as i64, domain.first_date.into()];
        Self { domain, seed: secret.derive_token(&context) }
    }

    pub fn compute_token(&self, date: i32) -> u32 {
        let stride = if self.domain.preserves_weekdays() { 7 } else { 1 };
        let offset = date.abs_diff(self.domain.first_date);
        let (mut index, weekday) = (offset / stride, offset % stride);
        let index_count = self.domain.day_count.div_ceil(stride);
        if index >= index_count {
            return offset;
        }
        let half_bits = (u32::BITS - (index_count - 1).leading_zeros()).div_ceil(2);
        let mask = (1 << half_bits) - 1;
        loop {
            let (mut left, mut right) = (index >> half_bits, index & mask);
            for round in 0..FEISTEL_ROUND_COUNT {
                let input = round << 40 | u64::from(weekday) << 32 | u64::from(right);
                (left, right) =
                    (right, left ^ SplitMix64::new(self.seed ^ input, &[]).next_u64() as u32 & mask);
            }
            index = left << half_bits | right;
            if index < index_count {
                return index.wrapping_mul(stride).wrapping_add(weekday);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use myrmex_model::testing::make_seeded_config;

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn tokens_are_distinct_and_hide_the_order(first_date in -9..20_000, day_count in 1..300u32, seed: u64) {
            let domain = DateDomain { first_date, day_count };
            let permutation = DatePermutation { domain, seed };
            let tokens = Vec::from_iter((0..day_count).map(|day| permutation.compute_token(first_date + day as i32)));
            prop_assert_eq!(BTreeSet::from_iter(&tokens).len(), tokens.len());
            let has_same_weekdays = tokens.iter().zip(0..).all(|(token, day)| token % 7 == day % 7);
            prop_assert!(has_same_weekdays || !domain.preserves_weekdays());
            prop_assert!(day_count < 50 || !tokens.is_sorted());
        }
    }
}
