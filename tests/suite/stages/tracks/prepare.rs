//! Tests the cleaning, smoothing and compression steps of `prepare`.

use myrmex_model::time::{HOUR, SECOND};
use serde_json::json;

use crate::fixtures::assert_contains_all;
use crate::fixtures::track_generator::TrackGenerator;

#[test]
fn each_cleaning_step_reports_its_count_and_the_counts_are_consistent() {
    let mut fleet = TrackGenerator::new([116.4, 39.9]);
    let van = fleet.add_vehicle("VAN", [0.0, 30e3]);
    van.position = [0.0, 0.0];
    van.drive_through(&[[2000.0, 0.0]])
        .add_outlier()
        .add_outlier()
        .add_outlier()
        .drive_through(&[[4000.0, 0.0]]);
    van.add_sampling_gap(-10 * SECOND).add_outlier().drive_through(&[[6000.0, 0.0]]);
    van.position = [6000.0, 90e3];
    van.drive_through(&[[8000.0, 90e3]]).add_sampling_gap(HOUR).drive_through(&[[9000.0, 90e3]]);
    fleet.add_vehicle("ONCE", [0.0, 0.0]);

    let result = fleet.run_stage("prepare --interpolate 10s");
    let expected = json!({
        "fixes_read": 96, "repeated_times": 1, "unreachable": 4, "jumps": 1, "one_fix_tracks": 1,
        "smoothed": 0, "interpolated": 3, "tracks": 1, "clean_fixes": 93,
    });
    assert_eq!(result.read_summary()["figures"]["cleaning"], expected);
    let fixes = result.read_table("fixes");
    let marks: Vec<&str> =
        fixes.iter().map(|row| row["mark"].as_str()).filter(|mark| !mark.is_empty()).collect();
    assert_eq!((fixes.len(), marks), (93, vec!["interpolated", "interpolated", "interpolated", "jump"]));
    assert!(result.read_text("fixes.csv").starts_with("vehicle,time,lon,lat,mark\nVAN,2024-03-04T08:00:10,"));

    let result = fleet.run_stage("prepare --smooth");
    let metrics = &result.read_summary()["figures"];
    let written_count = result.read_table("fixes").len();
    assert_eq!(result.read_summary()["files"][0], "fixes.csv");
    assert!(
        metrics["cleaning"]["smoothed"] == 90
            && metrics["fixes_written"] == written_count
            && written_count < 30
    );
    assert_eq!(metrics["fixes_compressed"], 90 - written_count);
}

#[test]
fn a_track_over_longitude_180_or_at_latitude_80_compresses_as_it_would_anywhere() {
    let times = [[8.0, 10.0], [180.0, 10.0], [8.0, 80.0]].map(|origin| {
        let mut fleet = TrackGenerator::new(origin);
        fleet.add_vehicle("SHIP", [-9000.0, 0.0]).drive_through(&[[9000.0, 0.0], [9000.0, 5000.0]]);
        fleet
            .run_stage("prepare --tolerance 20m")
            .read_table("fixes")
            .iter()
            .map(|row| row["time"][11..].to_owned())
            .collect::<Vec<_>>()
    });
    assert_eq!(times, [["08:00:00", "08:30:00", "08:38:20"]; 3]);
}

#[test]
fn a_speed_limit_that_rejects_most_fixes_produces_a_hint() {
    let summary = TrackGenerator::with_shuttles([8.0, 50.0], 2, 1)
        .run_stage("prepare --max-speed 5km/h --fix-error 1m")
        .read_summary();
    assert_contains_all(&summary["advice"].to_string(), &["speed test", "--max-speed"]);
}
