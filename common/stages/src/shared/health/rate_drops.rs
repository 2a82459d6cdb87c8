//! Finds the hours in which a checkpoint reported far fewer passes than before, while the others did not.

use std::ops::Range;

use super::traffic_model::ModelHour;
use myrmex_model::statistics::find_upper_median_by;

/// An hour with under this fraction of its expected passes adds to a candidate, and any other subtracts from it.
const BREAK_EVEN_RATIO: f64 = 0.75;

/// A drop leaves at most this fraction of the expected passes.
const MAX_READ_RATIO: f64 = 0.62;

/// A shorter drop may be a traffic jam.
const MIN_DROP_HOURS: usize = 4;

/// The level before a drop is that of this many dates.
const REFERENCE_DATE_COUNT: usize = 14;

/// With fewer reference dates before a drop, those after it serve too.
const MIN_PRECEDING_DATE_COUNT: usize = 7;
const MIN_REFERENCE_DATE_COUNT: usize = 2;

/// The missing passes must be this many Poisson standard deviations.
const MIN_POISSON_SCORE: f64 = 8.0;

/// They must also be this many standard deviations of the reference dates.
const MIN_EMPIRICAL_SCORE: f64 = 5.0;

/// Consecutive dates are correlated, so a drop counts as at most this many independent ones.
const MAX_INDEPENDENT_DATES: f64 = 2.0;

#[derive(Debug, PartialEq)]
pub struct RateDrop {
    pub hour_indexes: Range<usize>,
    pub observed: f64,
    pub expected: f64,
}

/// The observed and expected passes of the regular hours outside drops, by hour index.
type Samples = [[f64; 2]];

fn sum_samples(samples: &Samples) -> [f64; 2] {
    samples.iter().fold([0.0; 2], |sum, sample| [sum[0] + sample[0], sum[1] + sample[1]])
}

/// Returns the sorted, disjoint drops of one checkpoint.
pub fn find_rate_drops(hours: &[ModelHour]) -> Vec<RateDrop> {
    let mut samples: Vec<[f64; 2]> = hours
        .iter()
        .map(|hour| if hour.is_regular { [hour.observed, hour.estimate_passes()] } else { [0.0; 2] })
        .collect();
    let mut drops = Vec::new();
    let mut level = 1.0;
    let mut level_date_index = 0;
    let mut start = 0;
    while start < samples.len() {
        if start / 24 != level_date_index {
            level_date_index = start / 24;
            let [observed, expected] =
                sum_samples(&samples[start.saturating_sub(24 * REFERENCE_DATE_COUNT)..start]);
            level = if expected > 0.0 { observed / expected } else { level };
        }
        let candidate = start..start + measure_deficit_length(&samples[start..], level);
        start = candidate.end.max(start + 1);
        if let Some(drop) = verify_candidate(&samples, candidate) {
            samples[drop.hour_indexes.clone()].fill([0.0; 2]);
            drops.push(drop);
        }
    }
    drops
}

/// Returns the length at which the cumulative deficit of `samples` against [`BREAK_EVEN_RATIO`] times `level` peaks,
/// before it has fallen by half or for [`REFERENCE_DATE_COUNT`] dates.
fn measure_deficit_length(samples: &Samples, level: f64) -> usize {
    let mut deficit = 0.0;
    let mut peak = (0.0, 0);
    for ([observed, expected], length) in samples.iter().zip(1..) {
        deficit += BREAK_EVEN_RATIO * level * expected - observed;
        if deficit > peak.0 {
            peak = (deficit, length);
        } else if deficit <= peak.0 / 2.0 || length > peak.1 + 24 * REFERENCE_DATE_COUNT {
            break;
        }
    }
    peak.1
}

/// Compares `candidate` with the same hours of day on its reference dates.
fn verify_candidate(samples: &Samples, candidate: Range<usize>) -> Option<RateDrop> {
    let hour_count = samples[candidate.clone()].iter().filter(|[_, expected]| *expected > 0.0).count();
    if hour_count < MIN_DROP_HOURS {
        return None;
    }
    let width = candidate.len().min(24);
    let compute_ratio = |start: usize| {
        let [observed, expected] = sum_samples(samples.get(start..start + width)?);
        (expected > 0.0).then(|| observed / expected)
    };
    let mut ratios: Vec<f64> = (1..=REFERENCE_DATE_COUNT)
        .filter_map(|days| compute_ratio(candidate.start.checked_sub(24 * days)?))
        .collect();
    if ratios.len() < MIN_PRECEDING_DATE_COUNT {
        let later_starts = (candidate.start..).step_by(24).skip(candidate.len().div_ceil(24));
        ratios.extend(later_starts.take(MIN_PRECEDING_DATE_COUNT).filter_map(compute_ratio));
    }
    if ratios.len() < MIN_REFERENCE_DATE_COUNT {
        return None;
    }
    let level = find_upper_median_by(&mut ratios, |a, b| b.total_cmp(a))?;
    let variance =
        ratios.iter().map(|ratio| (ratio - level).powi(2)).sum::<f64>() / (ratios.len() - 1) as f64;
    let [observed, unscaled] = sum_samples(&samples[candidate.clone()]);
    let expected = level * unscaled;
    let missing = expected - observed;
    let date_count = (hour_count as f64 / 24.0).clamp(1.0, MAX_INDEPENDENT_DATES);
    let is_drop = observed < MAX_READ_RATIO * expected
        && missing >= MIN_POISSON_SCORE * expected.sqrt()
        && missing >= MIN_EMPIRICAL_SCORE * unscaled * (variance / date_count).sqrt();
    is_drop.then_some(RateDrop { hour_indexes: candidate, observed, expected })
}
