//! TPVC segmentation: splits a track at corners and at sudden changes of speed.

use super::features::SegmentFeatures;
use super::params::KeyPointOptions;
use crate::shared::track_scan::scan_located_tracks;
use myrmex_engine::{Disclosure, Partition, Partitioning, Phase};
use myrmex_model::Result;
use myrmex_model::grid::RasterizeOptions;
use myrmex_model::time::{LocalTime, MILLISECOND};
use myrmex_model::track::{CleaningStats, TrackPoint};
use myrmex_model::vehicle::VehicleSecret;

/// Fixes closer than this fraction of d_min to the previous one are dropped: they add only noise to an angle.
const MIN_STEP_FRACTION: f64 = 0.25;

/// Maximum number of points searched for the end of an arm. It keeps the time linear for a vehicle that moves
/// within a small area.
const MAX_ARM_POINTS: usize = 32;

const KMH_PER_METRE_PER_MS: f64 = 3600.0;

pub struct Segment {
    pub start: LocalTime,
    pub features: SegmentFeatures,
    pub vehicle: VehicleSecret,
}

/// Each site splits its tracks and caches the segments. It sends only their count.
pub struct SegmentationPhase;

impl Phase for SegmentationPhase {
    const NAME: &str = "partition";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    const IS_STATEFUL: bool = true;
    type Broadcast = (RasterizeOptions, KeyPointOptions);
    type Partial = (u64, CleaningStats);
    type State = Vec<Segment>;

    fn get_partitioning(_: &Self::Broadcast) -> Partitioning {
        Partitioning::ByVehicle { by_instant: true }
    }

    fn map(
        (rasterize_options, options): &Self::Broadcast,
        partition: &Partition<'_>,
        segment_cache: &mut Vec<Segment>,
    ) -> Result<(u64, CleaningStats)> {
        segment_cache.clear();
        let cleaning_stats = scan_located_tracks(rasterize_options, partition, |plate, track| {
            split_track(track, rasterize_options, options, |start, features| {
                segment_cache.push(Segment { start, features, vehicle: plate.secret })
            });
        })?;
        segment_cache.shrink_to_fit();
        Ok((segment_cache.len() as u64, cleaning_stats))
    }

    fn combine(into: &mut (u64, CleaningStats), (segment_count, cleaning_stats): (u64, CleaningStats)) {
        into.0 = into.0.saturating_add(segment_count);
        into.1.add_counts(&cleaning_stats);
    }
}

/// Visits each segment of a clean track, with the wall-clock time at which it starts.
fn split_track(
    track: &[TrackPoint],
    rasterize_options: &RasterizeOptions,
    options: &KeyPointOptions,
    mut visit: impl FnMut(LocalTime, SegmentFeatures),
) {
    let min_step = options.min_arm.amount() * MIN_STEP_FRACTION;
    let max_stop = rasterize_options.max_gap.to_duration();
    let mut points: Vec<&TrackPoint> = Vec::new();
    let mut flush_segments = |points: &mut Vec<&TrackPoint>| {
        for keys in find_key_points(points, options).windows(2) {
            let segment = &points[keys[0]..=keys[1]];
            if measure_metres(segment[0], segment[segment.len() - 1]) >= options.min_arm.amount() {
                visit(segment[0].wall_clock(), compute_features(segment));
            }
        }
        points.clear();
    };
    for stretch in rasterize_options.split_at_gaps(track) {
        for (index, point) in stretch.iter().enumerate() {
            match points.last() {
                Some(last) if measure_metres(last, point) < min_step => continue,
                // After a long stop, the next segment starts when the vehicle moves again.
                Some(last) if point.instant - last.instant > max_stop => {
                    flush_segments(&mut points);
                    points.push(&stretch[index - 1]);
                }
                _ => {}
            }
            points.push(point);
        }
        flush_segments(&mut points);
    }
}

fn measure_metres(from: &TrackPoint, to: &TrackPoint) -> f64 {
    from.position.compute_distance(to.position)
}

fn compute_kmh(metres: f64, from: &TrackPoint, to: &TrackPoint) -> f64 {
    KMH_PER_METRE_PER_MS * metres / (to.instant - from.instant).max(MILLISECOND).as_millis_f64()
}

/// Returns the cosine of the open angle at `corner`: -1 for straight on, 1 for a U-turn.
fn compute_cosine(before: &TrackPoint, corner: &TrackPoint, after: &TrackPoint) -> f64 {
    let [a, b] = [before, after].map(|end| end.position.compute_squared_distance(corner.position));
    ((a + b - before.position.compute_squared_distance(after.position)) / (2.0 * (a * b).sqrt()).max(1e-12))
        .clamp(-1.0, 1.0)
}

/// A key point of the first pass. `strength` compares by sharpness of the corner, then by change of speed.
#[derive(Clone, Copy)]
struct KeyPointCandidate {
    index: usize,
    strength: (f64, f64),
}

/// Returns the indexes of both endpoints and of the key points between them.
fn find_key_points(points: &[&TrackPoint], options: &KeyPointOptions) -> Vec<usize> {
    if points.len() < 3 {
        return (0..points.len()).collect();
    }
    let candidates = find_candidates(points, options);
    let min_arm = options.min_arm.amount();
    let is_local_maximum = |&(index, candidate): &(usize, &KeyPointCandidate)| {
        let is_near = |other: &&KeyPointCandidate| {
            measure_metres(points[candidate.index], points[other.index]) <= min_arm
        };
        let mut earlier = candidates[..index].iter().rev().take(MAX_ARM_POINTS).take_while(is_near);
        let mut later = candidates[index + 1..].iter().take(MAX_ARM_POINTS).take_while(is_near);
        earlier.all(|other| other.strength < candidate.strength)
            && later.all(|other| other.strength <= candidate.strength)
    };
    let inner = candidates.iter().enumerate().filter(is_local_maximum).map(|(_, candidate)| candidate.index);
    std::iter::once(0).chain(inner).chain([points.len() - 1]).collect()
}

fn find_candidates(points: &[&TrackPoint], options: &KeyPointOptions) -> Vec<KeyPointCandidate> {
    let last = points.len() - 1;
    let min_cosine = options.max_angle.to_radians().cos();
    let get_speed = |index: usize| {
        let [before, current, after] =
            [index.saturating_sub(1), index, last.min(index + 1)].map(|point_index| points[point_index]);
        compute_kmh(measure_metres(before, current) + measure_metres(current, after), before, after)
    };
    let speeds: Vec<f64> = (0..=last).map(get_speed).collect();
    let candidate = |index: usize| {
        let arm = |other: &usize| measure_metres(points[index], points[*other]);
        let is_far_enough = |other: &usize| arm(other) >= options.min_arm.amount();
        let before = (0..index).rev().take(MAX_ARM_POINTS).find(is_far_enough)?;
        let after = (index + 1..=last).take(MAX_ARM_POINTS).find(is_far_enough)?;
        let cosine = compute_cosine(points[before], points[index], points[after]);
        let is_corner = cosine >= min_cosine && arm(&before).max(arm(&after)) <= options.max_arm.amount();
        let change = (speeds[index] - speeds[before]).abs().min((speeds[index] - speeds[after]).abs());
        let strength = (if is_corner { cosine } else { -1.0 }, change);
        (is_corner || change >= options.speed_change.amount())
            .then_some(KeyPointCandidate { index, strength })
    };
    (1..last).filter_map(candidate).collect()
}

fn compute_features(points: &[&TrackPoint]) -> SegmentFeatures {
    let first = points[0];
    let last = points[points.len() - 1];
    let mut length = 0.0;
    let mut min_speed = f64::INFINITY;
    let mut max_speed = 0f64;
    for pair in points.windows(2) {
        let step = measure_metres(pair[0], pair[1]);
        let speed = compute_kmh(step, pair[0], pair[1]);
        length += step;
        min_speed = min_speed.min(speed);
        max_speed = max_speed.max(speed);
    }
    let turns: f64 =
        points.windows(3).map(|triple| (-compute_cosine(triple[0], triple[1], triple[2])).acos()).sum();
    let mean_turn = turns / (points.len() - 2).max(1) as f64;
    SegmentFeatures::new(
        first.position,
        last.position,
        [min_speed, compute_kmh(length, first, last), max_speed],
        mean_turn * length / 2.0,
    )
}

#[cfg(test)]
mod tests {
    use super::super::Params;
    use super::*;
    use myrmex_model::geometry::Cartesian;
    use myrmex_model::testing::parse_options;
    use myrmex_model::time::SECOND;

    /// Returns the segment endpoints of a track with one fix per second. Each leg is (seconds, metres east
    /// per second, metres north per second).
    fn split_legs(legs: &[(i64, f64, f64)]) -> Vec<[[i64; 2]; 2]> {
        let params: Params = parse_options("");
        let mut track = vec![TrackPoint::default()];
        for &(seconds, east, north) in legs {
            for _ in 0..seconds {
                let TrackPoint { instant, position: Cartesian([x, y, _]), .. } = track[track.len() - 1];
                let position = Cartesian([x + east, y + north, 0.0]);
                track.push(TrackPoint { instant: instant + SECOND, position, ..TrackPoint::default() });
            }
        }
        let mut segments = Vec::new();
        split_track(&track, &params.rasterize_options, &params.rules.key_points, |_, features| {
            segments.push(
                features.get_endpoints().map(|Cartesian([x, y, _])| [x.round() as i64, y.round() as i64]),
            );
        });
        segments
    }

    #[test]
    fn sharpest_candidate_at_corner_is_retained() {
        assert_eq!(
            split_legs(&[(40, 25.0, 0.0), (20, 0.0, 25.0)]),
            [[[0, 0], [1000, 0]], [[1000, 0], [1000, 500]]]
        );
        assert_eq!(split_legs(&[(40, 25.0, 0.0), (40, 25.0, 5.0)]), [[[0, 0], [2000, 200]]]);
    }

    #[test]
    fn sudden_speed_change_splits_straight_track() {
        assert_eq!(
            split_legs(&[(40, 25.0, 0.0), (20, 50.0, 0.0)]),
            [[[0, 0], [1000, 0]], [[1000, 0], [2000, 0]]]
        );
        assert_eq!(split_legs(&[(40, 25.0, 0.0), (40, 30.0, 0.0)]), [[[0, 0], [2200, 0]]]);
    }

    #[test]
    fn long_stop_yields_no_segment_and_ends_previous_one() {
        assert!(split_legs(&[(5, 1.0, 0.0), (5000, 0.0, 0.0)]).is_empty());
        let with_stop = split_legs(&[(40, 25.0, 0.0), (5000, 0.0, 0.0), (40, 25.0, 0.0)]);
        assert_eq!(with_stop, [[[0, 0], [1000, 0]], [[1000, 0], [2000, 0]]]);
    }
}
