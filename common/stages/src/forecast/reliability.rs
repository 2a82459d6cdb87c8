//! Estimates the probability that a group appears on its next scheduled date.
//!
//! Four appearances in four weeks do not imply certainty, and a group with two appearances was detected only
//! because of them (selection bias). A prior over reliabilities is therefore fitted to all groups of a
//! category, correcting for undetected groups, and updated with each group's own history (empirical Bayes).

use std::collections::BTreeMap;

use myrmex_model::statistics::compute_binomial_tail;

/// Routines change, so only this many of the latest scheduled dates are used.
const MAX_HISTORY_LENGTH: usize = 30;

/// A group is inactive if the probability of its latest run of absences is below this.
const INACTIVE_PROBABILITY: f64 = 0.001;

/// A group is detected only if it appeared at least this often on some day of the cycle.
const MIN_DETECTION_APPEARANCES: u32 = 2;

/// The number of discrete reliability levels in the prior.
const LEVEL_COUNT: usize = 40;
const EM_ITERATIONS: usize = 100;

/// The pseudo-count of evenly distributed groups, which regularizes the prior when there are few real
/// groups.
const PRIOR_PSEUDO_COUNT: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AttendanceHistory {
    /// Whether the group is scheduled on several days of the cycle, and whether its quorum is one.
    category: (bool, bool),
    /// The number of scheduled days in one cycle.
    days_per_cycle: u32,
    pub appearance_count: u32,
    pub opportunity_count: u32,
}

impl AttendanceHistory {
    /// `history` holds, in date order, whether the group appeared on each scheduled date.
    pub fn new(history: &[bool], days_per_cycle: u32, quorum: usize) -> Self {
        let mut history = &history[history.len().saturating_sub(MAX_HISTORY_LENGTH)..];
        let count_appearances = |history: &[bool]| history.iter().filter(|&&appeared| appeared).count();
        let (before, absences) =
            history.split_at(history.iter().rposition(|&appeared| appeared).map_or(0, |last| last + 1));
        let absence_probability =
            (before.len() - count_appearances(before) + 1) as f64 / (before.len() + 2) as f64;
        if absences.len() > 2 && absence_probability.powi(absences.len() as i32 - 1) < INACTIVE_PROBABILITY {
            history = absences;
        }
        Self {
            category: (days_per_cycle > 1, quorum == 1),
            days_per_cycle,
            appearance_count: count_appearances(history) as u32,
            opportunity_count: history.len() as u32,
        }
    }

    /// Returns, for each reliability level, the probability that a group with this schedule is detected on
    /// any of its days.
    fn compute_detection_probabilities(self) -> [f64; LEVEL_COUNT] {
        let date_count = (self.opportunity_count / self.days_per_cycle.max(1)).max(MIN_DETECTION_APPEARANCES);
        get_levels().map(|p| {
            1.0 - (1.0 - compute_binomial_tail(MIN_DETECTION_APPEARANCES, date_count, p))
                .powi(self.days_per_cycle.max(1) as i32)
        })
    }

    /// Returns, for each reliability level, the likelihood of this history given that the group was
    /// detected.
    fn compute_likelihoods(self) -> [f64; LEVEL_COUNT] {
        let levels = get_levels();
        let detection_probabilities = self.compute_detection_probabilities();
        let appearance_count = self.appearance_count as i32;
        let absence_count = (self.opportunity_count - self.appearance_count) as i32;
        std::array::from_fn(|level| {
            levels[level].powi(appearance_count) * (1.0 - levels[level]).powi(absence_count)
                / detection_probabilities[level]
        })
    }
}

fn get_levels() -> [f64; LEVEL_COUNT] {
    std::array::from_fn(|level| (level as f64 + 0.5) / LEVEL_COUNT as f64)
}

fn normalise_weights(weights: [f64; LEVEL_COUNT]) -> [f64; LEVEL_COUNT] {
    let total: f64 = weights.iter().sum();
    weights.map(|weight| weight / total)
}

fn compute_posterior(prior: &[f64; LEVEL_COUNT], likelihoods: &[f64; LEVEL_COUNT]) -> [f64; LEVEL_COUNT] {
    normalise_weights(std::array::from_fn(|level| prior[level] * likelihoods[level]))
}

/// Returns the probability of appearing on the next scheduled date, for each distinct history of `histories`
/// and `past_histories`. The prior is fitted to `histories` alone.
pub fn estimate_probabilities(
    histories: impl Iterator<Item = AttendanceHistory>,
    past_histories: impl IntoIterator<Item = AttendanceHistory>,
) -> BTreeMap<AttendanceHistory, f64> {
    let mut counts = BTreeMap::from_iter(past_histories.into_iter().map(|history| (history, 0.0)));
    histories.for_each(|history| *counts.entry(history).or_default() += 1.0);
    let (detected, undetected): (Vec<_>, Vec<_>) =
        counts.into_iter().partition(|(history, _)| history.appearance_count >= MIN_DETECTION_APPEARANCES);
    let estimate_from_counts = |(history, _): (AttendanceHistory, f64)| {
        (history, (f64::from(history.appearance_count) + 0.5) / f64::from(history.opportunity_count + 1))
    };
    let mut probabilities: BTreeMap<AttendanceHistory, f64> =
        undetected.into_iter().map(estimate_from_counts).collect();
    for category_histories in detected.chunk_by(|a, b| a.0.category == b.0.category) {
        let likelihoods: Vec<_> = category_histories
            .iter()
            .map(|(history, count)| (history.compute_likelihoods(), *count))
            .collect();
        let detection_probabilities =
            category_histories.iter().map(|(history, _)| history.compute_detection_probabilities());
        let base_prior = normalise_weights(
            detection_probabilities
                .fold([0.0; LEVEL_COUNT], |a, b| std::array::from_fn(|level| f64::max(a[level], b[level]))),
        );
        let mut prior = base_prior;
        for _ in 0..EM_ITERATIONS {
            let mut sums = base_prior.map(|weight| weight * PRIOR_PSEUDO_COUNT);
            for (likelihoods, count) in likelihoods.iter().filter(|(_, count)| *count > 0.0) {
                sums.iter_mut()
                    .zip(compute_posterior(&prior, likelihoods))
                    .for_each(|(sum, weight)| *sum += count * weight);
            }
            prior = normalise_weights(sums);
        }
        for ((history, _), (likelihoods, _)) in category_histories.iter().zip(&likelihoods) {
            let mean = compute_posterior(&prior, likelihoods)
                .iter()
                .zip(get_levels())
                .map(|(weight, p)| weight * p)
                .sum();
            probabilities.insert(*history, mean);
        }
    }
    probabilities
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Generates every history of four dates, with the frequencies that the given reliabilities imply.
    #[test]
    fn probabilities_match_true_means_of_detected_groups() {
        let mut groups = Vec::new();
        for (reliability, history) in
            [0.2f64, 0.5, 0.9].into_iter().flat_map(|p| (0..16u32).map(move |bits| (p, bits)))
        {
            let appearance_count = history.count_ones() as i32;
            let count =
                2000.0 * reliability.powi(appearance_count) * (1.0 - reliability).powi(4 - appearance_count);
            let record = AttendanceHistory::new(&[0, 1, 2, 3].map(|date| history >> date & 1 == 1), 1, 2);
            groups.extend(std::iter::repeat_n(
                (record, reliability),
                if appearance_count >= 2 { count as usize } else { 0 },
            ));
        }
        let estimates = estimate_probabilities(groups.iter().map(|(record, _)| *record), []);
        assert_eq!(estimates.len(), 3);
        for (record, probability) in estimates {
            let reliabilities = || groups.iter().filter(|(other, _)| *other == record).map(|(_, p)| p);
            let expected = reliabilities().sum::<f64>() / reliabilities().count() as f64;
            assert!((probability - expected).abs() < 0.03, "{record:?}: {probability} for {expected}");
        }
    }

    #[test]
    fn inactive_group_has_low_probability() {
        let record = AttendanceHistory::new(&[[true; 15].as_slice(), &[false; 5]].concat(), 5, 2);
        assert!(estimate_probabilities([record].into_iter(), [])[&record] < 0.1);
    }
}
