//! Tests of track cleaning and of the coordinate systems.

use proptest::prelude::*;

use super::speed_filter::{MAX_TRIMMED_FIXES, SpeedLimit, compute_jump_cost};
use super::*;
use crate::geometry::EARTH_RADIUS_METRES;
use crate::random::SplitMix64;
use crate::testing::{make_fix, make_seeded_config, parse_options};
use crate::time::{Duration, HOUR, SECOND};

/// Returns planar fixes that move east at 10 m/s, one every ten seconds.
fn make_straight_track(fix_count: i64) -> Vec<Fix> {
    (0..fix_count).map(|step| make_fix(step * 10 * SECOND, step as f64 * 100.0, 0.0)).collect()
}

fn run_cleaning(
    fixes: &[Fix],
    coordinate_system: CoordinateSystem,
    command_line: &str,
) -> (Vec<TrackPoint>, CleaningStats) {
    let mut track = Vec::new();
    let stats = clean_track(fixes, coordinate_system, &parse_options(command_line), &mut track);
    (track, stats)
}

#[test]
fn only_outliers_are_removed_at_any_index() {
    for bad in [0..1, 0..6, 30..31, 30..45, 99..100, 95..100] {
        for is_scattered in [false, true] {
            let mut fixes = make_straight_track(100);
            for index in bad.clone() {
                fixes[index].y = 50e3 * if is_scattered { 1.0 + index as f64 } else { 1.0 };
            }
            let (track, stats) = run_cleaning(&fixes, CoordinateSystem::Planar, "");
            assert_eq!((stats.unreachable, stats.jumps), (bad.len() as u64, 0), "{bad:?}");
            assert!(track.iter().all(|point| point.coordinates[1] == 0.0));
        }
    }
}

#[test]
fn jump_followed_by_valid_fixes_removes_nothing() {
    for (fix_count, metres) in [(100, 5e3), (100, 900e3), (8, 900e3)] {
        let mut fixes = make_straight_track(fix_count);
        let half = fixes.len() / 2;
        fixes[half..].iter_mut().for_each(|fix| fix.y = metres);
        let (track, stats) = run_cleaning(&fixes, CoordinateSystem::Planar, "");
        assert_eq!((stats.unreachable, stats.jumps), (0, 1));
        assert_eq!(split_at_jumps(&track).map(<[_]>::len).collect::<Vec<_>>(), [half, half]);
    }
}

#[test]
fn outlier_next_to_sampling_gap_is_removed_without_its_neighbour() {
    for bad in [19, 20] {
        let mut fixes = make_straight_track(40);
        fixes[20..].iter_mut().for_each(|fix| fix.instant += HOUR);
        fixes[bad].y = 1000.0;
        let (track, stats) = run_cleaning(&fixes, CoordinateSystem::Planar, "");
        assert_eq!((stats.unreachable, stats.jumps), (1, 0));
        assert!(track.iter().all(|point| point.coordinates[1] == 0.0));
    }
}

#[test]
fn duplicate_instant_keeps_fix_nearest_to_track() {
    let fixes = [(0, -300.0), (0, 0.0), (10, -90.0), (10, 50.0), (20, 40.0), (20, 60.0)];
    let fixes = fixes.map(|(second, x)| make_fix(second * SECOND, x, 0.0));
    let (track, stats) = run_cleaning(&fixes, CoordinateSystem::Planar, "");
    assert_eq!(track.iter().map(|point| point.coordinates[0]).collect::<Vec<_>>(), [0.0, 50.0, 40.0]);
    assert_eq!(stats.repeated_times, 3);
    let (track, stats) = run_cleaning(&fixes[..2], CoordinateSystem::Planar, "");
    assert_eq!((track.len(), stats.one_fix_tracks, stats.track_count), (0, 1, 0));
}

#[test]
fn short_gaps_are_interpolated_across_antimeridian() {
    let fixes = [
        make_fix(Duration::ZERO, 179.999, 0.0),
        make_fix(40 * SECOND, -179.997, 0.0),
        make_fix(HOUR, -179.9, 0.0),
    ];
    let (track, stats) = run_cleaning(&fixes, CoordinateSystem::Geographic, "--interpolate 10s");
    let filled = track.iter().filter(|point| point.is_interpolated);
    let filled: Vec<_> =
        filled.map(|point| (point.instant.since_epoch() / SECOND, point.coordinates[0].abs())).collect();
    assert_eq!((filled, stats.interpolated), (vec![(10, 180.0), (20, 179.999), (30, 179.998)], 3));
    for step in ["1ms", "5min"] {
        assert!(
            parse_options::<CleaningOptions>(&format!("--interpolate {step}")).validate_options().is_err()
        );
    }
}

#[test]
fn particle_filter_reduces_position_error() {
    for (origin, seconds, max_error_ratio) in
        [([116.4, 39.9], 1, 0.75), ([180.0, 80.0], 3, 0.9), ([0.0, 9.0], 120, 1.01)]
    {
        let plane = TangentPlane::new(
            CoordinateSystem::Geographic.to_cartesian(origin),
            CoordinateSystem::Geographic,
        );
        let mut random = SplitMix64::new(7, &[]);
        // The true track is a circle of radius 1 km, driven at 12 m/s.
        let true_position =
            |step: i64| <[f64; 2]>::from(((step * seconds) as f64 * 0.012).sin_cos()).map(|axis| axis * 1e3);
        let noisy = (0..600).map(|step| {
            let position =
                plane.unproject_point(true_position(step).map(|axis| axis + 10.0 * random.sample_normal()));
            let [lon, lat] = CoordinateSystem::Geographic.to_coordinates(position);
            make_fix(step * seconds * SECOND, lon, lat)
        });
        let fixes: Vec<Fix> = noisy.collect();
        let error = |command_line: &str| {
            let track = run_cleaning(&fixes, CoordinateSystem::Geographic, command_line).0;
            let errors = track.iter().map(|point| {
                point.position.compute_squared_distance(
                    plane.unproject_point(true_position(point.instant.since_epoch() / SECOND / seconds)),
                )
            });
            (errors.sum::<f64>() / track.len() as f64).sqrt()
        };
        let raw = error("");
        let smoothed = error("--smooth");
        println!("a fix every {seconds} s: {raw:.1} m raw, {smoothed:.1} m smoothed");
        assert!(smoothed < max_error_ratio * raw);
        assert_eq!(smoothed, error("--smooth"));
        assert_ne!(smoothed, error("--smooth --seed 2"));
    }
}

/// Returns the score of retaining exactly the indexes in `retained`, or `None` if the filter's rules forbid
/// that selection.
fn score_selection(track: &[TrackPoint], retained: &[usize], cleaning: &CleaningOptions) -> Option<i64> {
    let speed_limit = SpeedLimit::new(CoordinateSystem::Planar, cleaning);
    let is_linked = |index: &usize| speed_limit.is_reachable(&track[index - 1], &track[*index]);
    let before = |index: usize| (1..=index).rev().take_while(is_linked).count();
    let after = |index: usize| (index + 1..track.len()).take_while(is_linked).count();
    let mut score =
        (before(*retained.first()?) + after(*retained.last()?) == 0).then_some(retained.len() as i64)?;
    for (&from, &to) in retained.iter().zip(&retained[1..]) {
        let trimmed = after(from) + before(to);
        if to - from <= after(from) {
            (to == from + 1).then_some(())?;
        } else if trimmed > MAX_TRIMMED_FIXES || !speed_limit.is_reachable(&track[from], &track[to]) {
            score -= (trimmed == 0).then(|| compute_jump_cost(cleaning, track.len()))?;
        }
    }
    Some(score)
}

proptest! {
    #![proptest_config(make_seeded_config())]

    #[test]
    fn speed_filter_matches_exhaustive_search(steps in prop::collection::vec((1..4i64, 0..5u8), 2..12)) {
        let mut elapsed = Duration::ZERO;
        let fixes = Vec::from_iter(steps.iter().map(|&(wait, position)| {
            elapsed += wait * 10 * SECOND;
            make_fix(elapsed, f64::from(position).powi(2) * 500.0, 0.0)
        }));
        let all_points = run_cleaning(&fixes, CoordinateSystem::Planar, "--keep-unreachable").0;
        let cleaning = parse_options("");
        let choices = (1..1u32 << all_points.len()).map(|set| Vec::from_iter((0..all_points.len()).filter(|bit| set >> bit & 1 == 1)));
        let best = choices.filter_map(|retained| score_selection(&all_points, &retained, &cleaning)).max();
        let mut track = all_points.clone();
        speed_filter::remove_unreachable(&mut track, CoordinateSystem::Planar, &cleaning);
        let retained = Vec::from_iter(track.iter().map(|point| all_points.partition_point(|other| other.instant < point.instant)));
        prop_assert_eq!(score_selection(&all_points, &retained, &cleaning), best);
    }

    #[test]
    fn distances_match_haversine_and_tangent_plane_is_accurate(
        from in (-180.0..=180.0, -90.0..=90.0),
        far in (-180.0..=180.0, -90.0..=90.0),
        offset in prop::array::uniform2(-4e4..4e4),
    ) {
        let globe = CoordinateSystem::Geographic;
        let from: [f64; 2] = from.into();
        let plane = TangentPlane::new(globe.to_cartesian(from), globe);
        let near = globe.to_coordinates(plane.unproject_point(offset));
        for to in [near, far.into()] {
            let [lon_a, lat_a] = from.map(f64::to_radians);
            let [lon_b, lat_b] = to.map(f64::to_radians);
            let half = |angle: f64| (angle / 2.0).sin().powi(2);
            let sine = (half(lat_a - lat_b) + lat_a.cos() * lat_b.cos() * half(lon_a - lon_b)).sqrt();
            let metres = globe.compute_ground_distance(globe.to_cartesian(from), globe.to_cartesian(to));
            prop_assert!((metres - 2.0 * EARTH_RADIUS_METRES * sine.asin()).abs() < 1e-3);
        }
        let [east, north] = plane.project_point(globe.to_cartesian(near));
        prop_assert!((east - offset[0]).hypot(north - offset[1]) < 0.02);
        prop_assert!((east.hypot(north) - globe.compute_ground_distance(globe.to_cartesian(from), globe.to_cartesian(near))).abs() < 1.0);
    }
}
