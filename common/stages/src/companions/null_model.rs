//! The statistics that sites and the coordinator share to compare joint trips with coincidence.

use myrmex_model::statistics::compute_poisson_significance;
use myrmex_model::time::{Duration, HOUR};

/// Co-occurrences on one directed checkpoint within this difference in time of day may belong to one routine:
/// a *stratum*.
pub const STRATUM_RADIUS: Duration = HOUR;

/// Closeness values from this one up share a histogram bin.
const MAX_CLOSENESS: usize = 255;

/// Returns the closeness of a co-occurrence: 10 at a gap of zero, falling to 3 at a gap of `window`.
/// The closeness of a joint trip is the sum over its co-occurrences.
#[inline]
pub fn compute_closeness(gap: Duration, window: Duration) -> u32 {
    let slack = 1.0 - gap.as_millis() as f32 / window.as_millis() as f32;
    (3.5 + 7.0 * slack * slack) as u32
}

/// Counts of coincidental joint trips by closeness.
#[derive(Clone)]
pub struct ClosenessHistogram([u64; MAX_CLOSENESS + 1]);

impl Default for ClosenessHistogram {
    fn default() -> Self {
        Self([0; _])
    }
}

impl ClosenessHistogram {
    pub fn add_trip(&mut self, closeness: u32) {
        self.0[(closeness as usize).min(MAX_CLOSENESS)] += 1;
    }

    pub fn add_counts(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }

    pub fn into_tail(mut self) -> ClosenessTail {
        (0..MAX_CLOSENESS).rev().for_each(|bin| self.0[bin] += self.0[bin + 1]);
        ClosenessTail(self.0)
    }
}

/// The reverse cumulative sum of a [`ClosenessHistogram`].
pub struct ClosenessTail([u64; MAX_CLOSENESS + 1]);

impl ClosenessTail {
    /// Returns the number of trips with at least this `closeness`, plus one for the trip under test.
    pub fn count_at_least(&self, closeness: u32) -> f64 {
        self.0[(closeness as usize).min(MAX_CLOSENESS)] as f64 + 1.0
    }

    pub fn compute_p_value(&self, closeness: u32) -> f64 {
        self.count_at_least(closeness) / self.count_at_least(0)
    }
}

/// Estimates the weight of passes within one window of a time of day.
///
/// Few dates give few passes, so it counts at several bandwidths and returns the highest density.
#[derive(Clone, Copy, Default)]
pub struct DensityEstimator([f64; 3]);

impl DensityEstimator {
    const BANDWIDTHS_IN_WINDOWS: [i64; 3] = [1, 4, 16];

    pub fn get_max_bandwidth(window: Duration) -> Duration {
        window * Self::BANDWIDTHS_IN_WINDOWS[2]
    }

    pub fn add_pass(&mut self, gap: Duration, window: Duration, weight: f64) {
        for (sum, bandwidth) in self.0.iter_mut().zip(Self::BANDWIDTHS_IN_WINDOWS) {
            if gap <= bandwidth * window {
                *sum += weight / bandwidth as f64;
            }
        }
    }

    pub fn get_density(self) -> f64 {
        self.0.into_iter().fold(0.0, f64::max)
    }
}

/// Returns −log₁₀ of the Poisson tail probability of a stratum's `co_occurrence_count`, divided by that
/// count.
pub fn score_co_occurrence(co_occurrence_count: u32, expected_count: f64) -> f64 {
    if expected_count >= f64::from(co_occurrence_count) {
        return 0.0;
    }
    if co_occurrence_count == 1 {
        return -(-(-expected_count).exp_m1()).log10();
    }
    compute_poisson_significance(co_occurrence_count, expected_count) / f64::from(co_occurrence_count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use myrmex_model::time::SECOND;

    #[test]
    fn closer_trips_have_lower_p_values() {
        assert_eq!([0, 45, 90].map(|gap| compute_closeness(gap * SECOND, 90 * SECOND)), [10, 5, 3]);
        let mut histogram = ClosenessHistogram::default();
        [3, 3, 5, 20].into_iter().for_each(|closeness| histogram.add_trip(closeness));
        let tail = histogram.into_tail();
        assert_eq!([3, 5, 20, 1000].map(|closeness| tail.compute_p_value(closeness)), [1.0, 0.6, 0.4, 0.2]);
    }

    #[test]
    fn expected_co_occurrences_score_zero() {
        assert_eq!(score_co_occurrence(20, 20.0), 0.0);
        assert!(20.0 * score_co_occurrence(20, 2.0) > 12.0);
        assert!((score_co_occurrence(1, 0.01) - compute_poisson_significance(1, 0.01)).abs() < 1e-9);
    }
}
