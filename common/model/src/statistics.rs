//! Medians and quantiles, and the tail probabilities and significance scores of counts.

use std::cmp::Ordering;

/// The ratio of a road's peak traffic to its mean traffic.
pub const PEAK_TRAFFIC_FACTOR: f64 = 8.0;

/// Returns P(X ≥ `successes`) for X ~ Binomial(`trials`, `p`).
pub fn compute_binomial_tail(successes: u32, trials: u32, p: f64) -> f64 {
    if successes == 0 || (p >= 1.0 && successes <= trials) {
        return 1.0;
    }
    if successes > trials || p <= 0.0 {
        return 0.0;
    }
    if f64::from(successes) < f64::from(trials) * p {
        // Use the complement, since the first terms of the sum would underflow.
        return 1.0 - compute_binomial_tail(trials - successes + 1, trials, 1.0 - p);
    }
    let factors = (0..successes).map(|index| f64::from(trials - index) / f64::from(index + 1) * p);
    // Logarithms are slow, and are needed to stay within `f64` range only for many trials.
    let mut term = if trials <= 200 {
        factors.product::<f64>() * (1.0 - p).powi((trials - successes) as i32)
    } else {
        (factors.map(f64::ln).sum::<f64>() + f64::from(trials - successes) * (-p).ln_1p()).exp()
    };
    let mut tail = term;
    for count in successes..trials {
        term *= f64::from(trials - count) / f64::from(count + 1) * p / (1.0 - p);
        tail += term;
    }
    tail.min(1.0)
}

/// Returns −log₁₀ P(X ≥ `observed`) for X ~ Poisson(`mean`). It stays accurate where P would underflow.
pub fn compute_poisson_significance(observed: u32, mean: f64) -> f64 {
    let log_first_term: f64 = (1..=observed).map(|count| (mean / f64::from(count)).ln()).sum::<f64>() - mean;
    let mut term = 1.0;
    let mut sum = 1.0;
    for count in observed + 1..observed + 10_000 {
        term *= mean / f64::from(count);
        sum += term;
        if term < sum * 1e-12 || sum > 1e300 {
            break;
        }
    }
    if sum > 1e300 { 0.0 } else { (-(log_first_term + sum.ln()) / std::f64::consts::LN_10).max(0.0) }
}

/// Returns −log₁₀ of the Chernoff bound on P(X ≥ `hits`) for X ~ Binomial(`trials`, `probability`). The
/// bound never overstates significance, and cannot underflow.
pub fn compute_binomial_significance(hits: i64, trials: i64, probability: f64) -> f64 {
    let rate = hits as f64 / trials as f64;
    let term = |observed: f64, expected: f64| {
        if observed > 0.0 { observed * (observed / expected).log10() } else { 0.0 }
    };
    if rate > probability {
        trials as f64 * (term(rate, probability) + term(1.0 - rate, 1.0 - probability))
    } else {
        0.0
    }
}

/// Returns the middle value, or the greater of the two middle values. Reorders `values`.
pub fn find_upper_median<T: Copy + Ord>(values: &mut [T]) -> Option<T> {
    find_upper_median_by(values, T::cmp)
}

/// Like [`find_upper_median`], in the order of `compare`.
pub fn find_upper_median_by<T: Copy>(values: &mut [T], compare: impl FnMut(&T, &T) -> Ordering) -> Option<T> {
    (!values.is_empty()).then(|| *values.select_nth_unstable_by(values.len() / 2, compare).1)
}

/// Returns the quantile 1 / `divisor`, with its rank rounded down. Reorders `values`.
pub fn find_lower_quantile<T: Copy + Ord>(values: &mut [T], divisor: usize) -> Option<T> {
    let rank = values.len().checked_sub(1)? / divisor;
    Some(*values.select_nth_unstable(rank).1)
}

/// Returns the middle value, or the mean of the two middle values, rounded towards zero. Reorders `values`.
pub fn compute_median(values: &mut [i32]) -> Option<i32> {
    Some(find_upper_median(values)?.midpoint(find_lower_quantile(values, 2)?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::make_seeded_config;

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn order_statistics_match_a_sorted_list(values in prop::collection::vec(-9..9i32, 0..30), divisor in 1..5usize) {
            let mut sorted = values.clone();
            sorted.sort_unstable();
            let get_lower = |divisor| sorted.get(sorted.len().saturating_sub(1) / divisor).copied();
            let upper = sorted.get(sorted.len() / 2).copied();
            prop_assert_eq!(find_upper_median(&mut values.clone()), upper);
            prop_assert_eq!(find_lower_quantile(&mut values.clone(), divisor), get_lower(divisor));
            let expected = upper.zip(get_lower(2)).map(|(upper, lower)| (upper + lower) / 2);
            prop_assert_eq!(compute_median(&mut values.clone()), expected);
        }
    }

    #[test]
    fn binomial_tail_matches_enumeration() {
        for (trials, p) in [(1, 0.5f64), (4, 0.01), (9, 0.3), (12, 0.93)] {
            for successes in 0..=trials + 1 {
                let outcomes = (0u32..1 << trials).map(u32::count_ones).filter(|&ones| ones >= successes);
                let expected: f64 =
                    outcomes.map(|ones| p.powi(ones as i32) * (1.0 - p).powi((trials - ones) as i32)).sum();
                assert!(
                    (compute_binomial_tail(successes, trials, p) - expected).abs() <= expected * 1e-9,
                    "{successes} of {trials}"
                );
            }
        }
        assert_eq!(compute_binomial_tail(2, 3000, 0.9), 1.0);
        assert!((compute_binomial_tail(1501, 3001, 0.5) - 0.5).abs() < 1e-9);
    }

    #[test]
    fn poisson_significance_matches_known_tails_without_underflow() {
        assert!((compute_poisson_significance(1, 0.5) + (1.0 - (-0.5f64).exp()).log10()).abs() < 1e-9);
        assert!((compute_poisson_significance(3, 2.0) + (1.0 - 5.0 * (-2.0f64).exp()).log10()).abs() < 1e-9);
        assert!((compute_poisson_significance(100, 0.001) - 457.97).abs() < 0.01);
        assert!(compute_poisson_significance(2, 5000.0) < 1e-9);
    }
}
