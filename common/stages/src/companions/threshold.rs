//! The significance threshold, from an exponential fit to the highest decoy scores.

use std::collections::BTreeSet;
use std::f64::consts::LOG10_E;

use super::pair::Pair;

/// Without `--chance`, the expected fraction of reported vehicles that are false discoveries.
pub const TARGET_FALSE_DISCOVERY_RATE: f64 = 0.01;

/// Without `--chance`, this many false pairs are allowed however few vehicles are reported.
pub const MIN_FALSE_PAIR_BUDGET: f64 = 0.02;

/// The number of decoy scores that the tail is fitted to.
pub const TAIL_SIZE: usize = 30;

/// This many of the highest decoy scores are censored. They may be real, such as vehicles that follow each
/// other at a distance.
const CENSORED_COUNT: usize = 5;

/// Replaces lower and missing decoy scores, so that a small log does not get a low threshold.
const MIN_DECOY_SCORE: f64 = 1.0;

/// The lowest threshold, whatever `--chance` allows.
const MIN_THRESHOLD: f64 = 2.0;

/// The expected number of coincidental pairs above a score: `count · exp((origin − score) / scale)`.
#[derive(Clone, Copy, Debug)]
pub struct DecoyTail {
    origin: f64,
    count: f64,
    scale: f64,
}

impl DecoyTail {
    /// `scores` are those of the decoys among a `sampled_fraction` of all pairs.
    pub fn fit_scores(mut scores: Vec<f64>, sampled_fraction: f64) -> Self {
        scores.retain(|&score| score > MIN_DECOY_SCORE);
        scores.sort_by(|a, b| b.total_cmp(a));
        scores.resize(TAIL_SIZE + 1, MIN_DECOY_SCORE);
        let origin = scores[TAIL_SIZE];
        let excess_sum: f64 = scores.iter().map(|score| score.min(scores[CENSORED_COUNT]) - origin).sum();
        // The maximum-likelihood estimate, but at least the scale of an exact −log₁₀ p.
        let scale = (excess_sum / (TAIL_SIZE - CENSORED_COUNT) as f64).max(LOG10_E);
        Self { origin, count: TAIL_SIZE as f64 / sampled_fraction, scale }
    }

    pub fn estimate_false_pairs(self, threshold: f64) -> f64 {
        self.count * ((self.origin - threshold) / self.scale).exp()
    }

    /// Returns the score that `false_pair_budget` coincidental pairs are expected to reach.
    pub fn compute_threshold(self, false_pair_budget: f64) -> f64 {
        (self.origin + self.scale * (self.count / false_pair_budget).ln()).max(MIN_THRESHOLD)
    }

    /// Returns the largest number of false pairs that keeps [`TARGET_FALSE_DISCOVERY_RATE`], in the manner
    /// of the Benjamini-Hochberg procedure. `ranking` is sorted by descending score.
    pub fn infer_false_pair_budget(self, ranking: &[(Pair, f64)]) -> f64 {
        let mut vehicles = BTreeSet::new();
        let mut accepted_budget = MIN_FALSE_PAIR_BUDGET;
        for &(pair, score) in ranking {
            vehicles.extend(pair.0);
            // A false pair adds two vehicles. The budget is rounded down to hundredths for printing.
            let budget = (100.0 * TARGET_FALSE_DISCOVERY_RATE * vehicles.len() as f64 / 2.0).floor() / 100.0;
            if budget > accepted_budget && score >= self.compute_threshold(budget) {
                accepted_budget = budget;
            }
        }
        accepted_budget
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use myrmex_model::vehicle::Pseudonym;

    #[test]
    fn the_fit_recovers_an_exponential_tail_despite_outliers() {
        // The expected count above a score s is 10,000 · exp(−s), and a tenth of the pairs are sampled.
        let mut scores: Vec<f64> = (1..=1000).map(|rank| (1000.0 / f64::from(rank)).ln()).collect();
        scores[..3].fill(80.0);
        let tail = DecoyTail::fit_scores(scores, 0.1);
        let threshold = tail.compute_threshold(1.0);
        assert!((threshold - 10_000f64.ln()).abs() < 0.4, "{threshold}");
        assert!((tail.estimate_false_pairs(threshold) - 1.0).abs() < 1e-9);
    }

    proptest! {
        #![proptest_config(myrmex_model::testing::make_seeded_config())]

        #[test]
        fn the_budget_matches_a_search_over_all_budgets(mut scores in prop::collection::vec(0.0..6.0f64, 0..80)) {
            scores.sort_by(|a, b| b.total_cmp(a));
            let pairs = (0..).map(|id| Pair::new(Pseudonym(2 * id), Pseudonym(2 * id + 1)));
            let ranking: Vec<(Pair, f64)> = pairs.zip(scores.iter().copied()).collect();
            let tail = DecoyTail::fit_scores(Vec::new(), 1.0);
            let is_feasible = |&hundredths: &usize| {
                let threshold = tail.compute_threshold(hundredths as f64 / 100.0);
                scores.iter().filter(|&&score| score >= threshold).count() >= hundredths
            };
            let expected = (3..=80).rfind(is_feasible).unwrap_or(2) as f64 / 100.0;
            prop_assert_eq!(tail.infer_false_pair_budget(&ranking), expected);
        }
    }
}
