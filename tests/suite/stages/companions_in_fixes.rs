//! Tests `companions` on GPS fixes.

use std::ops::Range;

use myrmex_model::time::{LocalTime, MINUTE, SECOND};

use crate::fixtures::pass_generator::{list_companion_groups, make_timestamp};
use crate::fixtures::{FIX_HEADER, StageResult, TestDirectory, assert_contains_all, format_fix, run_stage};

const METRES_PER_DEGREE: f64 = 111_195.0;

/// Returns the CSV rows of a track that runs east across longitude 180 at 10 m/s, `north_metres` north of the
/// equator and `lag_metres` behind the leader.
fn generate_track(
    vehicle: &str,
    times: Range<LocalTime>,
    interval_seconds: i64,
    north_metres: f64,
    lag_metres: f64,
) -> String {
    let format_row = |time: LocalTime| {
        let longitude = 179.97
            + ((time - times.start.floor_to(MINUTE)).as_millis_f64() / 100.0 - lag_metres)
                / METRES_PER_DEGREE;
        format_fix(vehicle, time, (longitude + 180.0) % 360.0 - 180.0, north_metres / METRES_PER_DEGREE)
    };
    let sample_times = (0..).map(|index| times.start + index * interval_seconds * SECOND);
    sample_times.take_while(|time| times.contains(time)).map(format_row).collect()
}

fn run_companions(options: &str, tracks: &[String]) -> StageResult {
    let directory = TestDirectory::new();
    run_stage(
        &format!("companions {options}"),
        &[directory.write_file("fleet.csv", FIX_HEADER.to_owned() + &tracks.concat())],
    )
}

#[test]
fn devices_with_different_sampling_times_are_matched_across_midnight() {
    let start = make_timestamp(0, 23, 53);
    let end = make_timestamp(1, 0, 8);
    let tracks = [
        generate_track("A", start..end, 60, 0.0, 0.0),
        generate_track("B", start + 23 * SECOND..end, 45, 0.0, 40.0),
        generate_track("PARALLEL", start..end, 30, 400.0, 0.0),
        generate_track("BRIEF", start..start + 5 * MINUTE, 30, 10.0, 0.0),
        generate_track("LATER", start + 3 * MINUTE..end, 30, 0.0, 0.0),
    ];
    let result = run_companions("", &tracks);
    assert_eq!(
        result.read_columns("pairs", &["vehicle", "companion", "spells", "metres_apart", "dates"]),
        ["A B 1 40 2024-03-04 2024-03-05"]
    );
    assert_contains_all(&result.read_summary()["headlines"].to_string(), &["within each site"]);
    assert!(result.read_table("evidence").len() > 20);
    assert_eq!(list_companion_groups(&run_companions("--duration 3min", &tracks)), ["A B BRIEF"]);
    assert_eq!(list_companion_groups(&run_companions("--duration 3min --share 0.8", &tracks)), ["A B"]);
    assert_eq!(
        run_companions("--duration 3min --vehicle brief", &tracks).read_columns("pairs", &["vehicle"]),
        ["BRIEF"; 2]
    );
    assert_contains_all(&run_companions("--max-gap 20s", &tracks).read_hints(), &["--max-gap"]);
}

#[test]
fn parking_side_by_side_does_not_count() {
    let generate_parked_track = |vehicle: &str, seed: i64| -> String {
        let jitter =
            |minute: i64, axis: i64| ((minute * 7 + seed) * axis % 21 - 10) as f64 / METRES_PER_DEGREE;
        (0..300)
            .map(|minute| {
                format_fix(
                    vehicle,
                    make_timestamp(0, 1, minute),
                    10.0 + jitter(minute, 5),
                    1.0 + jitter(minute, 11),
                )
            })
            .collect()
    };
    let tracks = [generate_parked_track("A", 1), generate_parked_track("B", 4)];
    assert_eq!(list_companion_groups(&run_companions("", &tracks)), [""; 0]);
    assert_eq!(list_companion_groups(&run_companions("--min-speed 0.001km/h", &tracks)), ["A B"]);
}

#[test]
fn a_convoy_is_one_group_and_pairs_on_different_days_are_separate_groups() {
    let get_trip_interval = |day: i64| make_timestamp(day, 9, 0)..make_timestamp(day, 9, 30);
    let mut tracks: Vec<String> = (0..5)
        .map(|truck| {
            generate_track(&format!("T{truck}"), get_trip_interval(0), 20, 0.0, 80.0 * f64::from(truck))
        })
        .collect();
    tracks.extend(
        [("A", 1), ("B", 1), ("B", 2), ("C", 2), ("T0", 3), ("T4", 3)]
            .map(|(vehicle, day)| generate_track(vehicle, get_trip_interval(day), 20, 0.0, 0.0)),
    );
    let result = run_companions("", &tracks);
    assert_eq!(list_companion_groups(&result), ["A B", "B C", "T0 T1 T2 T3 T4"]);
    tracks.reverse();
    assert_eq!(result.read_tables(), run_companions("", &tracks).read_tables());
}
