//! Stay point detection.
//!
//! A stay starts at the first fix from which the track remains within `stay_radius` for `stay_time`. It
//! continues while the next fix is within the radius of the mean of its fixes so far. It contains no jump and
//! no gap above `stay_silence`, because the position during a gap is unknown.

use std::ops::RangeInclusive;

use super::TripOptions;
use myrmex_model::geometry::Cartesian;
use myrmex_model::track::TrackPoint;

#[derive(Debug, PartialEq)]
pub struct StayPoint {
    /// Indexes into the track.
    pub fixes: RangeInclusive<usize>,
    pub mean: Cartesian,
}

pub fn find_stay_points(track: &[TrackPoint], trip_options: &TripOptions) -> Vec<StayPoint> {
    let mut stay_points = Vec::new();
    let mut offset = 0;
    let max_gap = trip_options.stay_silence.to_duration();
    for run in track.chunk_by(|from, to| !to.follows_jump && to.instant - from.instant <= max_gap) {
        find_stay_points_in_run(run, offset, trip_options, &mut stay_points);
        offset += run.len();
    }
    stay_points
}

fn find_stay_points_in_run(
    fixes: &[TrackPoint],
    offset: usize,
    trip_options: &TripOptions,
    stay_points: &mut Vec<StayPoint>,
) {
    let squared_radius = trip_options.stay_radius.amount().powi(2);
    let min_duration = trip_options.stay_time.to_duration_ceil();
    let is_near = |position: Cartesian, fix: &TrackPoint| {
        position.compute_squared_distance(fix.position) <= squared_radius
    };
    let mut first = 0;
    let mut min_end = 0;
    while let Some(anchor) = fixes.get(first) {
        // Fast path: a moving vehicle has left the radius by its next fix, so the search for `min_end` is
        // skipped.
        if !fixes.get(first + 1).is_some_and(|next| is_near(anchor.position, next)) {
            first += 1;
            continue;
        }
        min_end = min_end.max(first);
        match fixes[min_end..].iter().position(|fix| fix.instant - anchor.instant >= min_duration) {
            Some(distance) => min_end += distance,
            None => return,
        }
        // Checks in reverse order, which rejects a slowly moving vehicle at the first comparison.
        if !fixes[first..=min_end].iter().rev().all(|fix| is_near(anchor.position, fix)) {
            first += 1;
            continue;
        }
        let mut sum = [0.0; 3];
        let mut count = 0;
        let mean = |sum: [f64; 3], count: usize| {
            let weight = 1.0 / count as f64;
            Cartesian(sum.map(|axis| axis * weight))
        };
        for fix in &fixes[first..] {
            if first + count > min_end && !is_near(mean(sum, count), fix) {
                break;
            }
            sum = std::array::from_fn(|axis| sum[axis] + fix.position.0[axis]);
            count += 1;
        }
        stay_points
            .push(StayPoint { fixes: offset + first..=offset + first + count - 1, mean: mean(sum, count) });
        first += count;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use myrmex_model::testing::{make_fix, make_seeded_config, parse_options};
    use myrmex_model::time::MINUTE;
    use myrmex_model::track::CoordinateSystem;

    /// Reference implementation for the default options, in one dimension. A fix is (minute, x).
    fn find_stays_reference(fixes: &[(i64, f64)]) -> Vec<RangeInclusive<usize>> {
        let follows = |index: usize, position: f64| {
            index < fixes.len()
                && fixes[index].0 - fixes[index - 1].0 <= 15
                && (fixes[index].1 - position).abs() <= 100.0
        };
        let mut stays = Vec::new();
        let mut first = 0;
        while first < fixes.len() {
            let mut near = (first + 1..).take_while(|&index| follows(index, fixes[first].1));
            if let Some(mut last) = near.find(|&index| fixes[index].0 - fixes[first].0 >= 10) {
                let mean =
                    |fixes: &[(i64, f64)]| fixes.iter().map(|fix| fix.1).sum::<f64>() / fixes.len() as f64;
                while follows(last + 1, mean(&fixes[first..=last])) {
                    last += 1;
                }
                stays.push(first..=last);
                first = last;
            }
            first += 1;
        }
        stays
    }

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn stay_points_match_reference(
            steps in prop::collection::vec((prop_oneof![9 => 1..5i64, 1 => 10..200i64], -60.0..80.0), 0..80),
        ) {
            let walk = steps.iter().scan((0, 0.0), |state, (delay, step)| {
                *state = (state.0 + delay, state.1 + step);
                Some(*state)
            });
            let fixes: Vec<(i64, f64)> = walk.collect();
            let track = fixes.iter().map(|&(minute, x)| TrackPoint::from_fix(&make_fix(minute * MINUTE, x, 0.0), CoordinateSystem::Planar));
            let actual = find_stay_points(&Vec::from_iter(track), &parse_options(""));
            prop_assert_eq!(Vec::from_iter(actual.into_iter().map(|stay_point| stay_point.fixes)), find_stays_reference(&fixes));
        }
    }
}
