//! Fixed-point coordinates and nearest-centre search.
//!
//! Integer sums are exact in any order, and integer differences are exact anywhere on Earth. Distances use no
//! fused operation, so results are bit-identical on every instruction set.

use std::ops::Range;

use fearless_simd::{Level, dispatch};

use myrmex_model::geometry::Cartesian;
use myrmex_model::track::CoordinateSystem;
use myrmex_model::{Error, Result};

pub const UNITS_PER_METRE: f64 = 25.0;

/// 40,000 km in fixed-point units. Within this bound, the difference of two coordinates fits an `i32`.
pub const MAX_COORDINATE: i32 = 1_000_000_000;

/// Number of consecutive points that share one pruning pass over the centres.
pub const BLOCK_SIZE: usize = 128;

/// Factor on the pruning bound. It far exceeds the rounding error of a distance, so rounding prunes no
/// centre.
const ROUNDING_MARGIN: f32 = 1.0001;

/// A point in units of 4 cm.
pub type QuantizedPosition = [i32; 3];

#[inline]
fn round_coordinate(units: f64) -> i32 {
    ((units + 0.5f64.copysign(units)) as i32).clamp(-MAX_COORDINATE, MAX_COORDINATE)
}

#[inline]
pub fn encode_fixed_point(point: Cartesian) -> QuantizedPosition {
    point.0.map(|metres| round_coordinate(metres * UNITS_PER_METRE))
}

pub fn decode_fixed_point(units: QuantizedPosition) -> Cartesian {
    Cartesian(units.map(|axis| f64::from(axis) / UNITS_PER_METRE))
}

/// Projects a mean, in fixed-point units, vertically onto `surface`.
pub fn project_to_surface(coordinate_system: CoordinateSystem, [x, y, z]: [f64; 3]) -> QuantizedPosition {
    encode_fixed_point(coordinate_system.project_to_surface(Cartesian(
        [x, y, coordinate_system.select_value(z, 0.0)].map(|axis| axis / UNITS_PER_METRE),
    )))
}

#[inline(always)]
pub fn compute_squared_distance([x, y, z]: QuantizedPosition, to: QuantizedPosition) -> f32 {
    let x = x.wrapping_sub(to[0]) as f32;
    let y = y.wrapping_sub(to[1]) as f32;
    let z = z.wrapping_sub(to[2]) as f32;
    x * x + y * y + z * z
}

/// Points stored as one column per axis, for SIMD.
#[derive(Clone, Default)]
pub struct PointColumns(pub [Vec<i32>; 3]);

impl Extend<QuantizedPosition> for PointColumns {
    fn extend<I: IntoIterator<Item = QuantizedPosition>>(&mut self, points: I) {
        let points = points.into_iter();
        let [xs, ys, zs] = &mut self.0;
        [&mut *xs, &mut *ys, &mut *zs].into_iter().for_each(|column| column.reserve(points.size_hint().0));
        for [x, y, z] in points {
            xs.push(x);
            ys.push(y);
            zs.push(z);
        }
    }
}

impl FromIterator<QuantizedPosition> for PointColumns {
    fn from_iter<I: IntoIterator<Item = QuantizedPosition>>(points: I) -> Self {
        let mut columns = Self::default();
        columns.extend(points);
        columns
    }
}

impl PointColumns {
    /// Validates broadcast `centres`: there is at least one, and all lie within [`MAX_COORDINATE`].
    pub fn from_centres(centres: &[QuantizedPosition]) -> Result<Self> {
        if centres.is_empty()
            || centres.iter().flatten().any(|axis| !(-MAX_COORDINATE..=MAX_COORDINATE).contains(axis))
        {
            return Err(Error::Malformed(format!(
                "the list of {} centres is empty or has a coordinate beyond ±{MAX_COORDINATE}",
                centres.len()
            )));
        }
        Ok(centres.iter().copied().collect())
    }

    pub fn point_count(&self) -> usize {
        self.0[0].len()
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> QuantizedPosition {
        [self.0[0][index], self.0[1][index], self.0[2][index]]
    }

    #[inline(always)]
    pub fn iter_range(&self, range: Range<usize>) -> impl Iterator<Item = QuantizedPosition> {
        let [xs, ys, zs] = &self.0;
        xs[range.clone()].iter().zip(&ys[range.clone()]).zip(&zs[range]).map(|((&x, &y), &z)| [x, y, z])
    }

    /// Calls `visit` for each point of `range`, in order, with its index, the index of its nearest centre
    /// (the lowest on ties) and the squared distance. Fastest when consecutive points are close together.
    #[inline]
    pub fn assign_nearest(
        &self,
        range: Range<usize>,
        centres: &Self,
        mut visit: impl FnMut(usize, usize, f32),
    ) {
        let level = Level::new();
        let mut bounds = vec![0.0; centres.point_count()];
        let mut labels = [0; BLOCK_SIZE];
        let mut distances = [0.0; BLOCK_SIZE];
        for start in range.clone().step_by(BLOCK_SIZE) {
            let block = start..range.end.min(start + BLOCK_SIZE);
            let labels = &mut labels[..block.len()];
            let distances = &mut distances[..block.len()];
            dispatch!(level, _simd => self.search_block(block.clone(), centres, &mut bounds, labels, distances));
            for (index, (&label, &distance)) in block.zip(labels.iter().zip(&*distances)) {
                visit(index, label as usize, distance);
            }
        }
    }

    /// Returns the minimum and maximum corner of the bounding box of the points in `range`.
    #[inline(always)]
    pub fn compute_bounds(&self, range: Range<usize>) -> [QuantizedPosition; 2] {
        let mut low = [i32::MAX; 3];
        let mut high = [i32::MIN; 3];
        for (axis, column) in self.0.iter().enumerate() {
            for &value in &column[range.clone()] {
                low[axis] = low[axis].min(value);
                high[axis] = high[axis].max(value);
            }
        }
        [low, high]
    }

    /// Labels each point of `block`. Skips a centre whose minimum distance to the block's bounding box
    /// exceeds the maximum distance of another centre to it.
    #[inline(always)]
    fn search_block(
        &self,
        block: Range<usize>,
        centres: &Self,
        bounds: &mut [f32],
        labels: &mut [u32],
        distances: &mut [f32],
    ) {
        let bounding_box @ [low, high] = self.compute_bounds(block.clone());
        // Positive floats are ordered like their bits, and an integer minimum is vectorised.
        let mut pruning_bound = u32::MAX;
        for (bound, centre) in bounds.iter_mut().zip(centres.iter_range(0..centres.point_count())) {
            let get_max_offset =
                |axis: usize| centre[axis].wrapping_sub(low[axis]).max(high[axis].wrapping_sub(centre[axis]));
            *bound = compute_squared_distance_to_box(centre, bounding_box);
            pruning_bound = pruning_bound.min(
                compute_squared_distance([get_max_offset(0), get_max_offset(1), get_max_offset(2)], [0; 3])
                    .to_bits(),
            );
        }
        let pruning_bound = f32::from_bits(pruning_bound) * ROUNDING_MARGIN;
        distances.fill(f32::INFINITY);
        for (index, _) in bounds.iter().enumerate().filter(|(_, bound)| **bound <= pruning_bound) {
            let centre = centres.get(index);
            for ((point, label), best) in
                self.iter_range(block.clone()).zip(&mut *labels).zip(&mut *distances)
            {
                let distance = compute_squared_distance(point, centre);
                // Uses a mask, because the compiler does not vectorise a conditional store.
                let nearer = u32::from(distance < *best).wrapping_neg();
                *label = (index as u32 & nearer) | (*label & !nearer);
                *best = f32::from_bits(distance.to_bits().min(best.to_bits()));
            }
        }
    }
}

#[inline(always)]
pub fn compute_squared_distance_to_box(point: QuantizedPosition, [low, high]: [QuantizedPosition; 2]) -> f32 {
    let clamp_axis = |axis: usize| point[axis].max(low[axis]).min(high[axis]);
    compute_squared_distance(point, [clamp_axis(0), clamp_axis(1), clamp_axis(2)])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use myrmex_model::testing::make_seeded_config;

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn pruned_simd_search_matches_brute_force(
            mut points in prop::collection::vec(prop::array::uniform3(-20..20), 1..700),
            centres in prop::collection::vec(prop::array::uniform3(-20..20), 1..60),
            scale in prop::sample::select(&[1, 1000, MAX_COORDINATE / 20][..]),
        ) {
            points.sort_unstable();
            let scaled = |points: &[QuantizedPosition]| PointColumns::from_iter(points.iter().map(|point| point.map(|axis| axis * scale)));
            let points = scaled(&points);
            let centres = scaled(&centres);
            let mut actual = Vec::new();
            points.assign_nearest(0..points.point_count(), &centres, |_, label, distance| actual.push((distance, label)));
            let expected = points.iter_range(0..points.point_count()).filter_map(|point| {
                let distances = centres.iter_range(0..centres.point_count()).map(|centre| compute_squared_distance(point, centre));
                distances.zip(0..).min_by(|a, b| a.0.total_cmp(&b.0))
            });
            prop_assert_eq!(actual, Vec::from_iter(expected));
        }
    }
}
