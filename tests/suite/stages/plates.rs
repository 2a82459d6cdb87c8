//! Tests the detection of misreads, cloned plates and clock skew.

use myrmex_model::time::{HOUR, MINUTE, SECOND};

use crate::fixtures::pass_generator::{
    BLOCK_DURATION, FAR_COLUMN, TrafficGenerator, build_route, make_timestamp,
};
use crate::fixtures::{MYRMEX, StageResult, TestDirectory, assert_contains_all, run_stage};

/// Adds the vehicle AB80, which drives along the first row at 08:00 on each of 14 days.
pub fn with_regular_vehicle(mut traffic: TrafficGenerator) -> TrafficGenerator {
    traffic.miss_rate = 0.0;
    (0..14)
        .for_each(|day| traffic.add_trip(&["AB80"], make_timestamp(day, 8, 0), &build_route((0, 0), (7, 0))));
    traffic
}

pub fn add_misread(traffic: &mut TrafficGenerator, day: i64, junction: (i64, i64), read: &str) {
    let mut passes = traffic
        .reads
        .iter_mut()
        .filter(|plate_read| plate_read.plate == "AB80" && plate_read.junction == junction);
    passes.find(|plate_read| plate_read.time >= make_timestamp(day, 0, 0)).unwrap().plate = read.into();
}

pub fn add_clone(traffic: &mut TrafficGenerator, plate: &str, days: &[i64], second_origin: (i64, i64)) {
    for &day in days {
        traffic.add_trip(&[plate], make_timestamp(day, 15, 0), &build_route((0, 0), (0, 4)));
        traffic.add_trip(
            &[plate],
            make_timestamp(day, 15, 1),
            &build_route(second_origin, (second_origin.0, second_origin.1 - 3)),
        );
    }
}

fn run_plates_without_positions(traffic: &TrafficGenerator) -> StageResult {
    let directory = TestDirectory::new();
    let sites = traffic.write_sites(&directory);
    sites.iter().for_each(|site| std::fs::remove_file(site.join("checkpoints.csv")).unwrap());
    run_stage("plates", &sites)
}

/// Returns 400 vehicles that each drive once along a one-way road of 20 checkpoints, over four days.
fn generate_road_traffic() -> TrafficGenerator {
    let mut traffic = TrafficGenerator::new();
    for vehicle in 0..400 {
        let start = make_timestamp(vehicle % 4, 6, 2 * vehicle);
        traffic.add_trip(&[&format!("R{vehicle:03}")], start, &build_route((0, 0), (19, 0)));
    }
    traffic
}

#[test]
fn a_read_that_fits_a_trip_is_a_misread_and_a_real_confusable_plate_is_not() {
    let mut traffic = with_regular_vehicle(TrafficGenerator::with_background_traffic(50, 14));
    add_misread(&mut traffic, 2, (3, 0), "A880");
    add_misread(&mut traffic, 9, (4, 0), "a880");
    add_misread(&mut traffic, 3, (2, 0), "AB81");
    // Only the other site saw the rest of this trip.
    traffic.add_trip(&["AB80"], make_timestamp(5, 18, 0), &[(1, 4), (2, 5)]);
    traffic.add_read("AB8D", make_timestamp(5, 18, 2), (2, 4));
    // Real vehicles with confusable plates: one seen on two days, one on a trip next to AB80, and one based
    // in the far grid.
    [(4, 13), (11, 16)]
        .into_iter()
        .for_each(|(day, hour)| traffic.add_read("AB8Q", make_timestamp(day, hour, 0), (2, 0)));
    traffic.add_trip(&["ABB0"], make_timestamp(6, 8, 0) + 40 * SECOND, &build_route((2, 0), (3, 0)));
    traffic.add_read("4B80", make_timestamp(7, 8, 4), (2, 2));
    (0..5).for_each(|day| {
        traffic.add_trip(
            &["4B80"],
            make_timestamp(day, 12, 0),
            &build_route((FAR_COLUMN, 0), (FAR_COLUMN, 4)),
        )
    });

    let result = traffic.run_stage_twice("plates");
    let mut misreads =
        result.read_columns("misreads", &["read", "vehicle", "passes", "fits", "mended", "first", "last"]);
    misreads.sort();
    assert_eq!(misreads, ["A880 AB80 2 2 2 2024-03-06 2024-03-13", "AB8D AB80 1 1 0 2024-03-09 2024-03-09"]);
    assert_eq!(result.read_table("clones").len() + result.read_table("clocks").len(), 0);
    assert!(result.read_columns("evidence", &["finding", "vehicle"]).contains(&"misread A880 a880".into()));
}

#[test]
fn two_real_confusable_plates_that_travel_together_are_not_merged() {
    let mut traffic = with_regular_vehicle(TrafficGenerator::with_background_traffic(50, 14));
    for day in [1, 5, 6, 12] {
        traffic.add_trip(&["AB80", "AB8D"], make_timestamp(day, 9 + day, 0), &build_route((1, 7), (6, 2)));
    }
    assert_eq!(traffic.run_stage("plates").read_table("misreads").len(), 0);
    assert_eq!(
        crate::fixtures::pass_generator::list_companion_groups(&traffic.run_stage("companions")),
        ["AB80 AB8D"]
    );
}

#[test]
fn a_car_near_a_confusable_taxi_is_not_corrected_but_the_taxis_misreads_are() {
    let mut traffic = TrafficGenerator::with_background_traffic(20, 14);
    traffic.miss_rate = 0.0;
    let circuit = [build_route((0, 0), (3, 3)), build_route((3, 4), (0, 1))].concat();
    for (day, lap) in (0..14).flat_map(|day| (0..22).map(move |lap| (day, lap))) {
        let start = make_timestamp(day, 8, day) + lap * circuit.len() as i64 * BLOCK_DURATION;
        traffic.add_trip(&["KT5518"], start, &circuit);
    }
    let taxi_reads =
        traffic.reads.iter_mut().filter(|read| read.plate == "KT5518" && read.junction == (3, 3));
    taxi_reads.step_by(110).for_each(|read| read.plate = "KTS518".into());
    [1, 4, 8, 11].into_iter().for_each(|day| traffic.add_read("KT551B", make_timestamp(day, 12, 0), (4, 2)));
    let result = traffic.run_stage_twice("plates");
    assert_eq!(result.read_columns("misreads", &["read", "vehicle", "mended"]), ["KTS518 KT5518 3"]);
    assert_eq!(result.read_summary()["figures"]["passes_mended"], 3);
}

#[test]
fn serial_ids_are_not_corrected() {
    let mut traffic = with_regular_vehicle(TrafficGenerator::new());
    add_misread(&mut traffic, 2, (3, 0), "A880");
    for (serial, last) in (10..30).flat_map(|serial| ["E", "F"].map(|last| (serial, last))) {
        traffic.add_trip(
            &[&format!("X{serial}{last}")],
            make_timestamp(1, 9, serial),
            &build_route((0, 2), (7, 2)),
        );
    }
    let result = traffic.run_stage("plates");
    assert_eq!(result.read_table("misreads").len(), 0);
    assert_contains_all(&result.read_hints(), &["serial numbers"]);
}

#[test]
fn groups_use_the_corrected_plate_and_show_the_original_read() {
    let mut traffic = TrafficGenerator::new();
    (0..4).for_each(|week| {
        traffic.add_trip(&["AB80", "XY77"], make_timestamp(7 * week, 20, 0), &build_route((0, 0), (7, 0)))
    });
    add_misread(&mut traffic, 7, (3, 0), "A880");
    let corrected = traffic.run_stage("groups");
    let raw = traffic.run_stage("groups --look-alikes none");
    assert_eq!(corrected.read_columns("groups", &["vehicle"]), ["AB80", "XY77"]);
    assert!(corrected.read_columns("evidence", &["vehicle"]).contains(&"A880".into()));
    assert_eq!((corrected.read_table("evidence").len(), raw.read_table("evidence").len()), (64, 63));
}

#[test]
fn a_plate_in_two_places_more_than_once_is_a_clone_within_or_across_sites() {
    let mut traffic = TrafficGenerator::with_background_traffic(50, 14);
    add_clone(&mut traffic, "ACROSS", &[1, 8, 12], (FAR_COLUMN, 7));
    add_clone(&mut traffic, "WITHIN", &[2, 3], (7, 7));
    add_clone(&mut traffic, "ONCE", &[4], (FAR_COLUMN, 7));
    for day in 0..14 {
        traffic.add_trip(&["FAST"], make_timestamp(day, 9, 0), &build_route((0, 0), (7, 0)));
        traffic.add_trip(
            &["FAST"],
            make_timestamp(day, 9, 25) + 7 * BLOCK_DURATION,
            &build_route((FAR_COLUMN, 0), (FAR_COLUMN + 4, 0)),
        );
    }
    let result = traffic.run_stage_twice("plates");
    let clones = ["ACROSS 3 2024-03-05 2024-03-12 2024-03-16", "WITHIN 2 2024-03-06 2024-03-07"];
    assert_eq!(result.read_columns("clones", &["vehicle", "occasions", "dates"]), clones);
    assert_eq!((result.read_table("conflicts").len(), result.read_table("clocks").len()), (5, 0));
    assert!(result.read_summary()["figures"]["clone_candidates"].as_u64().unwrap() <= 4);
    assert_eq!(traffic.run_stage("plates --min-occasions 1").read_table("clones").len(), 3);
}

#[test]
fn clock_skew_is_reported_and_produces_no_clones() {
    let mut traffic = TrafficGenerator::with_background_traffic(200, 14);
    add_clone(&mut traffic, "ACROSS", &[1, 8, 12], (FAR_COLUMN, 7));
    traffic.reads.iter_mut().filter(|read| read.junction == (3, 3)).for_each(|read| read.time += 9 * MINUTE);
    let result = traffic.run_stage("plates");
    assert_eq!(result.read_columns("clones", &["vehicle"]), ["ACROSS"]);
    assert_eq!(result.read_columns("clocks", &["site", "checkpoint"]), ["even Gate 3-3"]);
    let minutes_ahead: i64 = result.read_table("clocks")[0]["minutes_ahead"].parse().unwrap();
    assert!((7..=11).contains(&minutes_ahead), "{minutes_ahead}");
}

#[test]
fn a_shifted_clock_is_measured_without_positions() {
    let mut traffic = TrafficGenerator::with_background_traffic(400, 14);
    assert_eq!(run_plates_without_positions(&traffic).read_table("clocks").len(), 0);
    traffic.reads.iter_mut().filter(|read| read.junction == (3, 3)).for_each(|read| read.time -= 6 * MINUTE);
    let result = run_plates_without_positions(&traffic);
    assert_eq!(
        result.read_columns("clocks", &["checkpoint", "minutes_ahead", "cause"]),
        ["Gate 3-3 -6 clock"]
    );
    assert_eq!(result.read_table("clones").len(), 0);
}

#[test]
fn a_clock_that_is_wrong_on_some_dates_is_reported_with_them() {
    // Learnt times count beside positions from 1,000 trips at each checkpoint.
    let mut traffic = TrafficGenerator::with_background_traffic(1200, 14);
    let times = make_timestamp(2, 0, 0)..make_timestamp(4, 0, 0);
    let reads = traffic.reads.iter_mut().filter(|read| read.junction == (3, 3) && times.contains(&read.time));
    reads.for_each(|read| read.time += 9 * MINUTE);
    let result = traffic.run_stage("plates");
    assert_eq!(
        result.read_columns("clocks", &["checkpoint", "first", "last"]),
        ["Gate 3-3 2024-03-06 2024-03-07"]
    );
    assert_eq!(result.read_table("clones").len(), 0);
}

#[test]
fn delayed_reads_make_no_clone_and_two_journeys_do_with_or_without_positions() {
    let mut traffic = generate_road_traffic();
    for (vehicle, day) in (0..12).flat_map(|vehicle| (0..4).map(move |day| (vehicle, day))) {
        let first_index = traffic.reads.len();
        traffic.add_trip(
            &[&format!("LATE{vehicle}")],
            make_timestamp(day, 7 + vehicle, 0),
            &build_route((0, 0), (19, 0)),
        );
        // The reads of this trip are stamped when they are uploaded, every ten minutes.
        for read in &mut traffic.reads[first_index..] {
            read.time = read.time.floor_to(10 * MINUTE) + 10 * MINUTE + read.junction.0 * SECOND;
        }
    }
    for day in 0..3 {
        traffic.add_trip(&["TWIN"], make_timestamp(day, 9, 0), &build_route((0, 0), (4, 0)));
        traffic.add_trip(&["TWIN"], make_timestamp(day, 9, 1), &build_route((14, 0), (19, 0)));
    }
    for result in [traffic.run_stage("plates"), run_plates_without_positions(&traffic)] {
        assert_eq!(result.read_columns("clones", &["vehicle", "occasions"]), ["TWIN 3"]);
        assert_eq!(result.read_table("clocks").len(), 0);
    }
}

#[test]
fn coarse_timestamps_make_no_clone_or_wrong_clock() {
    let mut traffic = TrafficGenerator::with_background_traffic(200, 14);
    add_clone(&mut traffic, "ACROSS", &[1, 8, 12], (FAR_COLUMN, 7));
    traffic.reads.iter_mut().for_each(|read| read.time = read.time.floor_to(5 * MINUTE));
    let result = traffic.run_stage("plates");
    assert_eq!(result.read_columns("clones", &["vehicle"]), ["ACROSS"]);
    assert_eq!(result.read_table("clocks").len(), 0);
}

#[test]
fn a_site_in_the_wrong_zone_makes_no_clones() {
    let mut traffic = TrafficGenerator::with_background_traffic(50, 7);
    for (vehicle, day) in (0..30).flat_map(|vehicle| (0..3).map(move |day| (vehicle, day))) {
        let plate = format!("X{vehicle}");
        let start = make_timestamp(day, 6, 20 * vehicle);
        traffic.add_trip(&[&plate], start, &build_route((2, 0), (7, 0)));
        traffic.add_trip(
            &[&plate],
            start + 65 * MINUTE - HOUR,
            &build_route((FAR_COLUMN, 0), (FAR_COLUMN + 4, 0)),
        );
    }
    let result = traffic.run_stage("plates");
    assert_eq!(result.read_table("clones").len(), 0);
    assert_eq!(result.read_columns("clocks", &["site", "checkpoint", "vehicles"]), ["far  30"]);
}

#[test]
fn without_positions_misreads_are_found_and_a_hint_explains_the_weaker_clone_check() {
    let mut traffic = with_regular_vehicle(TrafficGenerator::new());
    let directory = TestDirectory::new();
    add_misread(&mut traffic, 2, (3, 0), "A880");
    traffic.write_sites(&directory);
    std::fs::remove_file(directory.get_path("sites/odd/checkpoints.csv")).unwrap();
    let result = run_stage("plates", &[directory.get_path("sites/odd")]);
    assert_eq!(result.read_columns("misreads", &["read", "vehicle"]), ["A880 AB80"]);
    assert_contains_all(&result.read_hints(), &["No position", "4 of 4"]);
    assert_contains_all(
        &directory.run_expecting_failure(MYRMEX, "run plates sites/odd --look-alikes 0 --out r"),
        &["two or more characters"],
    );
}
