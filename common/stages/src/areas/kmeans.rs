//! Weighted k-means++ at the coordinator, and the choice of k.
//!
//! Seeding is greedy (Arthur and Vassilvitskii): each seed is the best of a few sampled candidates.

use std::ops::Range;

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use super::nearest::{
    BLOCK_SIZE, PointColumns, QuantizedPosition, UNITS_PER_METRE, compute_squared_distance,
    compute_squared_distance_to_box,
};
use myrmex_model::random::SplitMix64;

pub const MAX_AUTO_K: usize = 100;

/// The smallest k whose scaled error is within this factor of the minimum is selected.
const K_TOLERANCE_FACTOR: f64 = 1.1;

const MAX_ITERATIONS: usize = 300;
const MIN_GAIN: f64 = 1e-4;

/// Points weighted by the number of fixes that each represents.
pub struct WeightedPoints {
    pub points: PointColumns,
    pub weights: Vec<f32>,
    /// Sum of squared distances from the fixes to their points. It does not depend on k.
    pub quantization_error: f64,
}

#[derive(Default)]
pub struct KMeansSolution {
    pub centres: Vec<QuantizedPosition>,
    /// Weighted sum of squared distances, in squared fixed-point units.
    error: f64,
}

/// Returns the best of `restarts` runs. It has fewer than `k` centres only if there are fewer than `k`
/// points.
pub fn run_kmeans(samples: &WeightedPoints, k: usize, restarts: u32, seed: u64) -> KMeansSolution {
    let solve = |restart: u32| {
        refine_centres(samples, select_seeds(samples, k, &mut SplitMix64::new(seed, &[restart.into()])))
    };
    let solutions: Vec<KMeansSolution> = (0..restarts).into_par_iter().map(solve).collect();
    solutions.into_iter().min_by(|a, b| a.error.total_cmp(&b.error)).unwrap_or_default()
}

/// Returns the mean squared error in square metres for each candidate k.
pub fn compute_errors_by_k(samples: &WeightedPoints, seed: u64) -> Vec<(usize, f64)> {
    let fixes: f64 = samples.weights.iter().map(|&weight| f64::from(weight)).sum();
    let candidate_ks =
        (1..=24).chain([28, 32, 40, 50, 64, 80, MAX_AUTO_K]).filter(|&k| k <= samples.weights.len());
    let error = |k| {
        (run_kmeans(samples, k, 1, seed).error + samples.quantization_error) / fixes / UNITS_PER_METRE.powi(2)
    };
    Vec::from_iter(candidate_ks).into_par_iter().with_max_len(1).map(|k| (k, error(k))).collect()
}

/// Selects k. Splitting a uniform distribution into k clusters divides its error by k, so k times the error
/// falls only while more clusters find more structure.
pub fn select_k(errors: &[(usize, f64)]) -> Option<usize> {
    let scaled = |&(k, error): &(usize, f64)| k as f64 * error;
    let min_scaled_error = errors.iter().map(scaled).min_by(f64::total_cmp)?;
    errors.iter().find(|entry| scaled(entry) <= K_TOLERANCE_FACTOR * min_scaled_error).map(|&(k, _)| k)
}

/// A run of nearby points, which is skipped as a whole for a distant seed.
struct PointBlock {
    samples: Range<usize>,
    bounding_box: [QuantizedPosition; 2],
    /// The maximum (`max_distance`) and weighted sum (`error`) of the squared distances to the nearest seed.
    max_distance: f32,
    error: f64,
}

struct SeedingState<'a> {
    samples: &'a WeightedPoints,
    blocks: Vec<PointBlock>,
    /// The squared distance of each point to its nearest seed.
    distances: Vec<f32>,
}

fn select_seeds(samples: &WeightedPoints, k: usize, rng: &mut SplitMix64) -> Vec<QuantizedPosition> {
    let point_count = samples.weights.len();
    let create_block = |start: usize| {
        let range = start..point_count.min(start + BLOCK_SIZE);
        PointBlock {
            bounding_box: samples.points.compute_bounds(range.clone()),
            samples: range,
            max_distance: f32::INFINITY,
            error: 0.0,
        }
    };
    let blocks = (0..point_count).step_by(BLOCK_SIZE).map(create_block).collect();
    let mut seeding = SeedingState { samples, blocks, distances: vec![f32::INFINITY; point_count] };
    let first = sample_index(samples.weights.iter().map(|&weight| f64::from(weight)), rng);
    let mut next = first.map(|sample| samples.points.get(sample));
    let mut seeds = Vec::new();
    while let Some(seed) = next.filter(|_| seeds.len() < k) {
        seeds.push(seed);
        seeding.add_seed(seed);
        let candidates = (0..4 + k.ilog2()).filter_map(|_| seeding.sample_candidate(rng));
        let gains =
            candidates.map(|sample| (dispatch!(Level::new(), _simd => seeding.compute_gain(sample)), sample));
        next = gains.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, sample)| sample);
    }
    seeds
}

/// Samples an index with probability proportional to its weight. Returns `None` if all weights are zero.
fn sample_index(weights: impl Iterator<Item = f64> + Clone, rng: &mut SplitMix64) -> Option<usize> {
    let target = weights.clone().sum::<f64>() * rng.sample_uniform();
    let mut sum = 0.0;
    weights.into_iter().position(|weight| {
        sum += weight;
        sum > target
    })
}

impl SeedingState<'_> {
    fn iter_errors(&self, samples: Range<usize>) -> impl Iterator<Item = f64> + Clone {
        let pairs = self.distances[samples.clone()].iter().zip(&self.samples.weights[samples]);
        pairs.map(|(&distance, &weight)| f64::from(distance) * f64::from(weight))
    }

    fn sample_candidate(&self, rng: &mut SplitMix64) -> Option<QuantizedPosition> {
        let samples = &self.blocks[sample_index(self.blocks.iter().map(|block| block.error), rng)?].samples;
        Some(self.samples.points.get(samples.start + sample_index(self.iter_errors(samples.clone()), rng)?))
    }

    /// Returns the reduction in error that adding `seed` would give.
    #[inline(always)]
    fn compute_gain(&self, seed: QuantizedPosition) -> f64 {
        // One accumulator per index in a block, because a single float sum cannot be vectorised.
        let mut gains = [0f32; BLOCK_SIZE];
        for PointBlock { samples, .. } in self
            .blocks
            .iter()
            .filter(|block| compute_squared_distance_to_box(seed, block.bounding_box) < block.max_distance)
        {
            let current = self.distances[samples.clone()].iter().zip(&self.samples.weights[samples.clone()]);
            for ((gain, point), (distance, weight)) in
                gains.iter_mut().zip(self.samples.points.iter_range(samples.clone())).zip(current)
            {
                *gain += (distance - compute_squared_distance(point, seed)).max(0.0) * weight;
            }
        }
        gains.into_iter().map(f64::from).sum()
    }

    fn add_seed(&mut self, seed: QuantizedPosition) {
        for index in 0..self.blocks.len() {
            let PointBlock { ref samples, bounding_box, max_distance, .. } = self.blocks[index];
            if compute_squared_distance_to_box(seed, bounding_box) < max_distance {
                let samples = samples.clone();
                let mut max_distance = 0f32;
                for (distance, point) in self.distances[samples.clone()]
                    .iter_mut()
                    .zip(self.samples.points.iter_range(samples.clone()))
                {
                    *distance = distance.min(compute_squared_distance(point, seed));
                    max_distance = max_distance.max(*distance);
                }
                self.blocks[index] = PointBlock {
                    error: self.iter_errors(samples.clone()).sum(),
                    samples,
                    bounding_box,
                    max_distance,
                };
            }
        }
    }
}

/// Runs Lloyd's algorithm from the initial `centres`.
fn refine_centres(samples: &WeightedPoints, centres: Vec<QuantizedPosition>) -> KMeansSolution {
    let mut solution = KMeansSolution { centres, error: f64::INFINITY };
    for _ in 0..MAX_ITERATIONS {
        let mut sums = vec![[0.0; 4]; solution.centres.len()];
        let mut error = 0.0;
        let centres = solution.centres.iter().copied().collect();
        samples.points.assign_nearest(0..samples.weights.len(), &centres, |sample, label, distance| {
            let weight = f64::from(samples.weights[sample]);
            let [x, y, z] = samples.points.get(sample).map(f64::from);
            sums[label].iter_mut().zip([x, y, z, 1.0]).for_each(|(sum, term)| *sum += weight * term);
            error += weight * f64::from(distance);
        });
        for (centre, [x, y, z, weight]) in
            solution.centres.iter_mut().zip(sums).filter(|(_, sum)| sum[3] > 0.0)
        {
            *centre = [x, y, z].map(|sum| (sum / weight).round() as i32);
        }
        if std::mem::replace(&mut solution.error, error) - error <= MIN_GAIN * error {
            break;
        }
    }
    solution
}
