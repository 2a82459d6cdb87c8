//! A segment's four features, all in metres, and the structural distance between two segments.

use std::array::from_fn;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x4, i32x4};
use serde::{Deserialize, Serialize};

use super::params::FeatureWeights;
use myrmex_model::geometry::Cartesian;
use myrmex_model::time::{HOUR, MINUTE};

/// Features are integers, so that means do not depend on the order of summation.
const UNITS_PER_METRE: f64 = 16.0;

/// The difference of two numbers within this bound fits an `i32`.
const MAX_UNITS: i32 = i32::MAX / 2;

/// Four lanes fit the baseline instruction set, and a constant level lets each distance be inlined.
const SIMD_LEVEL: Level = Level::baseline();

const LOCATION: usize = 0;
const DIRECTION: usize = 1;
const SPEED: usize = 2;

/// Three numbers for each of location, direction, speed and angle. Each feature has its own SIMD lane, so one
/// instruction processes all four. The derived ordering compares position first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SegmentFeatures(pub(super) [[i32; 4]; 3]);

/// Returns the metres gained in one minute per km/h, scaled so that the distance over three speeds is their
/// root mean square.
fn get_metres_per_kmh() -> f64 {
    1e3 * MINUTE.as_millis_f64() / HOUR.as_millis_f64() / 3f64.sqrt()
}

impl SegmentFeatures {
    /// `kmh` is the lowest, mean and highest speed, and `winding` is in metres.
    pub fn new(Cartesian(from): Cartesian, Cartesian(to): Cartesian, kmh: [f64; 3], winding: f64) -> Self {
        let units = |metres: f64| ((metres * UNITS_PER_METRE).round() as i32).clamp(-MAX_UNITS, MAX_UNITS);
        Self(from_fn(|axis| {
            let middle = from[axis].midpoint(to[axis]);
            let half = (to[axis] - from[axis]) / 2.0;
            [middle, half, kmh[axis] * get_metres_per_kmh(), if axis == 0 { winding } else { 0.0 }].map(units)
        }))
    }

    /// Returns the mean of `segments`, each weighted by its segment count.
    pub(super) fn compute_mean<'a>(segments: impl Iterator<Item = (&'a Self, u32)>) -> Self {
        let mut sums = [[0i128; 4]; 3];
        let mut count = 0i128;
        for (features, weight) in segments {
            count += i128::from(weight);
            for (sum, &units) in sums.as_flattened_mut().iter_mut().zip(features.0.as_flattened()) {
                *sum += i128::from(i64::from(units) * i64::from(weight));
            }
        }
        Self(sums.map(|lanes| lanes.map(|sum| (sum / count.max(1)) as i32)))
    }

    /// Checks the bounds of features received from the network.
    pub(super) fn is_valid(&self) -> bool {
        self.0.as_flattened().iter().all(|units| (-MAX_UNITS..=MAX_UNITS).contains(units))
    }

    /// Returns location, direction, speed and angle, in metres.
    fn decode_metres(&self) -> [[f64; 3]; 4] {
        from_fn(|feature| self.0.map(|lanes| f64::from(lanes[feature]) / UNITS_PER_METRE))
    }

    pub(super) fn get_midpoint(&self) -> Cartesian {
        Cartesian(self.decode_metres()[LOCATION])
    }

    pub(super) fn get_endpoints(&self) -> [Cartesian; 2] {
        let features = self.decode_metres();
        let end = |side: f64| from_fn(|axis| features[LOCATION][axis] + side * features[DIRECTION][axis]);
        [-1.0, 1.0].map(end).map(Cartesian)
    }

    pub(super) fn get_mean_kmh(&self) -> f64 {
        self.decode_metres()[SPEED][1] / get_metres_per_kmh()
    }

    /// Applies `operation` to the corresponding lanes of `self` and `other`.
    #[inline]
    pub(super) fn zip_with(&self, other: &Self, operation: impl Fn(i32, i32) -> i32) -> Self {
        Self(from_fn(|axis| from_fn(|lane| operation(self.0[axis][lane], other.0[axis][lane]))))
    }

    #[inline(always)]
    fn subtract_axis<S: Simd>(&self, simd: S, other: &Self, axis: usize) -> f32x4<S> {
        (i32x4::simd_from(simd, self.0[axis]) - i32x4::simd_from(simd, other.0[axis])).to_float()
    }
}

/// The weighted structural distance of equation 5.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DistanceMetric {
    /// By feature, the metres that one unit of difference adds to the distance.
    pub(super) weights_per_unit: [f32; 4],
}

impl DistanceMetric {
    pub fn new(weights: &FeatureWeights) -> Self {
        let FeatureWeights { location_weight, direction_weight, speed_weight, angle_weight } = *weights;
        let weights = [location_weight, direction_weight, speed_weight, angle_weight];
        Self { weights_per_unit: weights.map(|weight| (weight / UNITS_PER_METRE) as f32) }
    }

    /// SDIST, in metres.
    #[inline]
    pub fn compute_distance(&self, a: &SegmentFeatures, b: &SegmentFeatures) -> f32 {
        dispatch!(SIMD_LEVEL, simd => self.sum_weighted_norms(simd, |axis| a.subtract_axis(simd, b, axis)))
    }

    /// Returns a lower bound on the distance to any segment within the box. The bound survives rounding,
    /// because the operations are those of [`Self::compute_distance`] and each is monotonic.
    #[inline]
    pub(super) fn compute_distance_to_box(
        &self,
        features: &SegmentFeatures,
        [low, high]: &[SegmentFeatures; 2],
    ) -> f32 {
        dispatch!(SIMD_LEVEL, simd => self.sum_weighted_norms(simd, |axis| {
            let below = low.subtract_axis(simd, features, axis);
            let above = features.subtract_axis(simd, high, axis);
            below.max(above).max(0.0)
        }))
    }

    #[inline(always)]
    fn sum_weighted_norms<S: Simd>(&self, simd: S, get_differences: impl Fn(usize) -> f32x4<S>) -> f32 {
        let [x, y, z] = [get_differences(0), get_differences(1), get_differences(2)];
        let weights = f32x4::simd_from(simd, self.weights_per_unit);
        let [location, direction, speed, angle] = ((x * x + y * y + z * z).sqrt() * weights).to_array();
        (location + speed) + (direction + angle)
    }

    /// Equation 6, with N(d) = d / (d + `scale`).
    pub(super) fn compute_similarity(&self, a: &SegmentFeatures, b: &SegmentFeatures, scale: f64) -> f64 {
        scale / (scale + f64::from(self.compute_distance(a, b)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distance_is_weighted_sum_of_feature_distances() {
        let create_features = |[x0, y0, x1, y1]: [f64; 4], kmh, winding| {
            SegmentFeatures::new(Cartesian([x0, y0, 0.0]), Cartesian([x1, y1, 0.0]), [kmh; 3], winding)
        };
        let weights = FeatureWeights {
            location_weight: 1.0,
            direction_weight: 2.0,
            speed_weight: 3.0,
            angle_weight: 4.0,
        };
        let metric = DistanceMetric::new(&weights);
        let east = [0.0, 0.0, 1000.0, 0.0];
        let distance = |other: SegmentFeatures| {
            metric.compute_distance(&create_features(east, 30.0, 0.0), &other).round()
        };
        assert_eq!(distance(create_features([30.0, 40.0, 1030.0, 40.0], 30.0, 0.0)), 50.0);
        assert_eq!(distance(create_features([1000.0, 0.0, 0.0, 0.0], 30.0, 0.0)), 2.0 * 1000.0);
        assert_eq!(distance(create_features(east, 36.0, 0.0)), 3.0 * 100.0);
        assert_eq!(distance(create_features(east, 30.0, 7.0)), 4.0 * 7.0);
        assert_eq!(
            metric.compute_similarity(
                &create_features(east, 30.0, 0.0),
                &create_features(east, 30.0, 25.0),
                300.0
            ),
            0.75
        );
    }
}
