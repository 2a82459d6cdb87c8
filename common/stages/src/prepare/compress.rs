//! Douglas-Peucker with the synchronous Euclidean distance (APDS, algorithm 1): the distance of a fix from
//! the position that uniform motion between two other fixes gives at its time.

use fearless_simd::{Level, dispatch};

use myrmex_model::geometry::EARTH_RADIUS_METRES;
use myrmex_model::track::{CoordinateSystem, TrackPoint};

/// Number of fixes per SIMD group. The columns are padded, so the last group needs no special case.
const LANES: usize = 8;

pub struct TrackCompressor {
    /// The inverse of the Earth's radius in metres; zero for a plane.
    curvature: f64,
    squared_tolerance: f64,
    /// Time and the three axes, one column each for SIMD.
    columns: [Vec<f64>; 4],
    retained: Vec<usize>,
    /// Stack of the end indexes of unprocessed spans, with the nearest on top.
    pending: Vec<usize>,
}

impl TrackCompressor {
    pub fn new(coordinate_system: CoordinateSystem, get_tolerance_metres: f64) -> Self {
        let (columns, retained, pending) = Default::default();
        let curvature = coordinate_system.select_value(1.0 / EARTH_RADIUS_METRES, 0.0);
        Self { curvature, squared_tolerance: get_tolerance_metres.powi(2), columns, retained, pending }
    }

    /// Returns the indexes of the points to retain, in ascending order. `leg` must not be empty.
    pub fn compress_leg(&mut self, leg: &[TrackPoint]) -> &[usize] {
        let [times, axes @ ..] = &mut self.columns;
        times.clear();
        times.extend(leg.iter().map(|point| (point.instant - leg[0].instant).as_millis_f64()));
        for (axis, column) in axes.iter_mut().enumerate() {
            column.clear();
            column.extend(leg.iter().map(|point| point.position.0[axis]));
        }
        self.columns.iter_mut().for_each(|column| column.extend([0.0; LANES]));
        self.retained.clear();
        self.retained.push(0);
        self.pending.extend((leg.len() > 1).then_some(leg.len() - 1));
        dispatch!(Level::new(), _simd => self.split_spans());
        &self.retained
    }

    #[inline(always)]
    fn split_spans(&mut self) {
        let mut start = 0;
        while let Some(&end) = self.pending.last() {
            let farthest = if end > start + 1 { self.find_farthest(start, end) } else { None };
            if let Some(farthest) = farthest {
                self.pending.push(farthest);
            } else {
                self.pending.pop();
                self.retained.push(end);
                start = end;
            }
        }
    }

    /// Returns the index between `start` and `end` with the largest distance (the lowest on ties), if that
    /// distance exceeds the tolerance.
    #[inline(always)]
    fn find_farthest(&self, start: usize, end: usize) -> Option<usize> {
        let [times, xs, ys, zs] = &self.columns;
        let time = times[start];
        let from = [xs[start], ys[start], zs[start]];
        let chord = [xs[end] - from[0], ys[end] - from[1], zs[end] - from[2]];
        let inverse_duration = 1.0 / (times[end] - time);
        // Upper bound on the depth of the chord below the surface. That vertical component is excluded from
        // distances.
        let depth = (chord[0] * chord[0] + chord[1] * chord[1] + chord[2] * chord[2]) * self.curvature / 4.0;
        let squared_metres = |fix_time: f64, x: f64, y: f64, z: f64| {
            let fraction = (fix_time - time) * inverse_duration;
            let offset = [
                x - from[0] - chord[0] * fraction,
                y - from[1] - chord[1] * fraction,
                z - from[2] - chord[2] * fraction,
            ];
            let vertical = (offset[0] * x + offset[1] * y + offset[2] * z) * self.curvature;
            let vertical = if vertical < depth { vertical } else { depth };
            offset[0] * offset[0] + offset[1] * offset[1] + offset[2] * offset[2] - vertical * vertical
        };
        // Scales the tolerance, because distances at that depth are shorter than on the surface.
        let limit = self.squared_tolerance * (1.0 - depth * self.curvature);
        let mut max_squared = limit;
        let mut index = None;
        if end - start <= LANES {
            for fix_index in start + 1..end {
                let squared = squared_metres(times[fix_index], xs[fix_index], ys[fix_index], zs[fix_index]);
                (max_squared, index) =
                    if squared > max_squared { (squared, Some(fix_index)) } else { (max_squared, index) };
            }
            return index;
        }
        let mut lane_maxima = [limit; LANES];
        let mut groups = [0; LANES];
        for group in (start + 1..end).step_by(LANES) {
            let lanes = group..group + LANES;
            let times = &times[lanes.clone()];
            let xs = &xs[lanes.clone()];
            let ys = &ys[lanes.clone()];
            let zs = &zs[lanes];
            for lane in 0..LANES {
                let squared = squared_metres(times[lane], xs[lane], ys[lane], zs[lane]);
                let is_farther = (squared > lane_maxima[lane]) & (lane < end - group);
                lane_maxima[lane] = if is_farther { squared } else { lane_maxima[lane] };
                groups[lane] = if is_farther { group } else { groups[lane] };
            }
        }
        let max_squared = lane_maxima
            .iter()
            .fold(limit, |max_squared, &squared| if squared > max_squared { squared } else { max_squared });
        let first = (0..LANES)
            .map(|lane| if lane_maxima[lane] == max_squared { groups[lane] + lane } else { usize::MAX })
            .min();
        first.filter(|_| max_squared > limit)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use myrmex_model::testing::{make_fix, make_seeded_config};
    use myrmex_model::time::Duration;
    use myrmex_model::track::TangentPlane;

    fn build_track(
        coordinate_system: CoordinateSystem,
        origin: [f64; 2],
        steps: &[(i64, [f64; 2])],
    ) -> Vec<TrackPoint> {
        let plane = TangentPlane::new(coordinate_system.to_cartesian(origin), coordinate_system);
        let mut elapsed = Duration::ZERO;
        let mut position = [0.0; 2];
        let point = |&(delay_ms, [east, north]): &(i64, [f64; 2])| {
            elapsed += Duration::from_millis(delay_ms);
            position = [position[0] + east, position[1] + north];
            let [x, y] = coordinate_system.to_coordinates(plane.unproject_point(position));
            TrackPoint::from_fix(&make_fix(elapsed, x, y), coordinate_system)
        };
        steps.iter().map(point).collect()
    }

    fn compute_synchronous_distance(
        coordinate_system: CoordinateSystem,
        from: &TrackPoint,
        to: &TrackPoint,
        fix: &TrackPoint,
    ) -> f64 {
        let fraction = (fix.instant - from.instant).div_duration_f64(to.instant - from.instant);
        coordinate_system.compute_ground_distance(
            coordinate_system.interpolate_point(from.position, to.position, fraction),
            fix.position,
        )
    }

    /// Reference implementation of algorithm 1. Returns the retained indexes between `start` and `end`.
    fn compress_reference(
        coordinate_system: CoordinateSystem,
        leg: &[TrackPoint],
        (start, end): (usize, usize),
        tolerance: f64,
    ) -> Vec<usize> {
        let distances = (start + 1..end).map(|index| {
            (compute_synchronous_distance(coordinate_system, &leg[start], &leg[end], &leg[index]), index)
        });
        let farthest =
            distances.rev().max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(metres, _)| *metres > tolerance);
        farthest.map_or_else(Vec::new, |(_, index)| {
            let within = |span| compress_reference(coordinate_system, leg, span, tolerance);
            [within((start, index)), vec![index], within((index, end))].concat()
        })
    }

    #[test]
    fn straight_track_compresses_to_two_fixes_unless_speed_changes() {
        for origin in [[10.0, 0.0], [179.9, 10.0], [10.0, 80.0], [-179.9, -89.9]] {
            let mut steps = vec![(10_000, [150.0, 0.0]); 400];
            let retained = |steps: &[_]| {
                TrackCompressor::new(CoordinateSystem::Geographic, 10.0)
                    .compress_leg(&build_track(CoordinateSystem::Geographic, origin, steps))
                    .to_vec()
            };
            assert_eq!(retained(&steps), [0, 399]);
            steps[200..].iter_mut().for_each(|step| step.0 *= 2);
            assert_eq!(retained(&steps), [0, 199, 399]);
        }
    }

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn compression_matches_reference_and_respects_tolerance(
            coordinate_system in prop::sample::select(&[CoordinateSystem::Geographic, CoordinateSystem::Planar][..]),
            origin in prop::sample::select(&[[116.4, 39.9], [180.0, -20.0], [0.0, 80.0]][..]),
            steps in prop::collection::vec((1..60_000i64, prop::array::uniform2(-40.0..90.0)), 2..150),
            tolerance in 1.0..300.0,
        ) {
            let leg = build_track(coordinate_system, origin, &steps);
            let retained = TrackCompressor::new(coordinate_system, tolerance).compress_leg(&leg).to_vec();
            let last = leg.len() - 1;
            prop_assert_eq!(&retained, &[vec![0], compress_reference(coordinate_system, &leg, (0, last), tolerance), vec![last]].concat());
            for (&start, &end) in retained.iter().zip(&retained[1..]) {
                prop_assert!(leg[start..end].iter().all(|fix| compute_synchronous_distance(coordinate_system, &leg[start], &leg[end], fix) <= tolerance));
            }
        }
    }
}
