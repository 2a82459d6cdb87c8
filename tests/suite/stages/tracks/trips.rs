//! Tests the segmentation of tracks into trips and stays.

use myrmex_model::time::{HOUR, MINUTE};
use proptest::prelude::*;

use crate::fixtures::track_generator::{FIX_INTERVAL, TrackGenerator};
use crate::fixtures::{assert_contains_all, create_proptest_config, parse_number};

#[test]
fn planted_stays_are_found_among_outliers_short_stops_and_sampling_gaps() {
    let mut fleet = TrackGenerator::new([179.99, 65.0]);
    let mut planted = Vec::new();
    for index in 0..12 {
        let van = fleet.add_vehicle(&format!("VAN-{index}"), [0.0, 0.0]);
        for stop_index in 1..=3 {
            let stop = [f64::from(stop_index) * 2000.0, 3000.0 * van.rng.sample_uniform()];
            let minutes = 15 + 10 * i64::from(stop_index);
            van.drive_through(&[[stop[0] - 1000.0, 0.0]]).park_for(4).add_outlier().drive_through(&[stop]);
            van.park_for(5).add_outlier().park_for(minutes - 5);
            planted.push((van.name.clone(), stop, minutes));
        }
        fleet
            .add_vehicle(&format!("SILENT-{index}"), [0.0, 0.0])
            .drive_through(&[[900.0, 0.0]])
            .add_sampling_gap(5 * HOUR)
            .record_fix()
            .drive_through(&[[0.0, 0.0]]);
    }
    let result = fleet.run_stage("trips");
    let stays = result.read_table("stays");
    let trips = result.read_table("trips");
    assert_eq!(stays.len(), planted.len());
    for (name, stop, minutes) in planted {
        let stay = stays
            .iter()
            .find(|stay| stay["vehicle"] == name && fleet.compute_distance(stay, "", stop) < 5.0)
            .unwrap();
        assert!((parse_number(stay, "seconds") - 60.0 * minutes as f64).abs() <= 40.0, "{stay:?}");
        assert!(trips.iter().any(|trip| trip["vehicle"] == name && trip["end"] == stay["start"]));
    }
    assert_eq!(trips.len(), 12 * (3 + 2));
    assert_eq!(result.read_summary()["figures"]["cutting"]["dropped_one_fix"], 0);
    assert_contains_all(&result.read_text("report.html"), &["within 100m", "10min"]);
    assert_eq!(fleet.run_stage("trips --no-stay-split").read_table("trips").len(), 12 * (1 + 2));
    assert_eq!(fleet.run_stage("trips --gap 1d").read_table("stays").len(), stays.len());
}

#[test]
fn a_trip_has_its_length_its_ends_and_its_hour() {
    let mut fleet = TrackGenerator::new([-73.9, 40.7]);
    fleet
        .add_vehicle("BUS", [0.0, 0.0])
        .drive_through(&[[3000.0, 0.0], [3000.0, 4000.0]])
        .add_sampling_gap(9 * HOUR)
        .drive_through(&[[0.0, 0.0]]);
    let result = fleet.run_stage("trips");
    let trip = &result.read_table("trips")[0];
    assert!(result.read_text("trips.csv").contains("\n1,BUS,2024-03-04T08:00:00,2024-03-04T08:11:40,"));
    assert!((parse_number(trip, "metres") - 7000.0).abs() < 15.0 && trip["fixes"] == "71");
    assert!(
        fleet.compute_distance(trip, "start_", [0.0, 0.0]) < 10.0
            && fleet.compute_distance(trip, "end_", [3000.0, 4000.0]) < 10.0
    );
    let hours = result.read_table("hours");
    assert_eq!(
        Vec::from_iter(hours.iter().filter(|row| row["trips"] == "1").map(|row| &row["hour"])),
        ["8", "17"]
    );
}

#[test]
fn each_noise_rule_drops_its_trip_and_a_jump_only_splits_one() {
    let mut fleet = TrackGenerator::new([8.0, 50.0]);
    let car = fleet.add_vehicle("CAR", [0.0, 0.0]);
    car.add_sampling_gap(HOUR)
        .drive_through(&[[150.0, 0.0]])
        .add_sampling_gap(HOUR)
        .drive_through(&[[1000.0, 0.0]]);
    car.add_sampling_gap(20 * MINUTE).position = [61e3, 0.0];
    car.drive_through(&[[62e3, 0.0]]).add_sampling_gap(HOUR).drive_through(&[[64e3, 0.0]]).position =
        [200e3, 0.0];
    car.drive_through(&[[202e3, 0.0]]);
    let result = fleet.run_stage("trips --gap 30min");
    let counts = &result.read_summary()["figures"]["cutting"];
    assert!(
        ["dropped_one_fix", "dropped_far_step", "dropped_short"].iter().all(|rule| counts[rule] == 1),
        "{counts}"
    );
    assert_eq!(
        (
            result.read_table("trips").len(),
            fleet.run_stage("trips --gap 30min --keep-noise").read_table("trips").len()
        ),
        (2, 5)
    );
    assert_contains_all(&fleet.run_stage("trips --gap 1s").read_hints(), &["raise --gap"]);
}

proptest! {
    #![proptest_config(create_proptest_config(8))]

    #[test]
    fn the_trip_count_equals_the_track_count_plus_the_gaps_above_the_threshold(
        tracks in prop::collection::vec(prop::collection::vec(1..12i64, 1..40), 1..8),
    ) {
        let mut fleet = TrackGenerator::new([8.0, 50.0]);
        for (index, intervals) in tracks.iter().enumerate() {
            let car = fleet.add_vehicle(&format!("CAR-{index}"), [0.0, 0.0]);
            intervals
                .iter()
                .fold(car, |car, interval| car.add_sampling_gap((interval - 1) * FIX_INTERVAL).record_fix());
        }
        let expected = tracks.len()
            + tracks.iter().flatten().filter(|&&interval| interval * FIX_INTERVAL > MINUTE).count();
        let result = fleet.run_stage("trips --gap 1min --no-stay-split --keep-noise");
        prop_assert_eq!(result.read_table("trips").len(), expected);
        prop_assert_eq!(&result.read_summary()["figures"]["cutting"]["trips_by_gap"], expected);
    }
}

#[test]
fn only_a_stay_at_the_end_of_its_track_is_open() {
    let mut fleet = TrackGenerator::new([8.5, 47.4]);
    let van = fleet.add_vehicle("VAN", [0.0, 0.0]);
    van.park_for(20)
        .drive_through(&[[3000.0, 0.0]])
        .park_for(20)
        .drive_through(&[[6000.0, 0.0]])
        .park_for(20);
    assert_eq!(
        fleet.run_stage("trips --gap 10min").read_columns("stays", &["open"]),
        ["false", "false", "true"]
    );
}
