//! Tests `companions` on checkpoint passes.

use std::collections::BTreeSet;
use std::path::PathBuf;

use myrmex_model::time::{Duration, HOUR, MINUTE, SECOND};

use crate::fixtures::pass_generator::{
    BLOCK_DURATION, TrafficGenerator, build_route, list_companion_groups, make_timestamp,
};
use crate::fixtures::{
    MYRMEX, PASS_HEADER, StageResult, TestDirectory, assert_contains_all, format_pass, run_stage,
};

pub fn add_shared_trips(traffic: &mut TrafficGenerator, plates: &[&str], days: &[i64]) {
    for &day in days {
        let start = make_timestamp(day, 9, 0) + traffic.sample_duration(Duration::ZERO..12 * HOUR);
        let route = traffic.sample_route();
        traffic.add_trip(plates, start, &route);
    }
}

#[test]
fn convoys_and_car_pools_are_found_and_buses_taxis_and_neighbours_are_not() {
    let mut traffic = TrafficGenerator::with_background_traffic(200, 28);
    add_shared_trips(&mut traffic, &["TRIP1", "TRIP2", "TRIP3"], &[1, 4, 10, 16, 19, 26]);
    let main_road = build_route((0, 3), (7, 3));
    for day in 0..28 {
        let [pool_delay, first_delay, second_delay] = [20 * MINUTE, 2 * MINUTE, 2 * MINUTE]
            .map(|max_delay| traffic.sample_duration(-max_delay..max_delay));
        if day % 7 < 5 {
            traffic.add_trip(&["POOL1", "POOL2"], make_timestamp(day, 7, 30) + pool_delay, &main_road);
            traffic.add_trip(&["NEIGHBOUR1"], make_timestamp(day, 6, 0) + first_delay, &main_road);
            traffic.add_trip(&["NEIGHBOUR2"], make_timestamp(day, 6, 0) + second_delay, &main_road);
        }
        for hour in (6..22).step_by(2) {
            for bus in ["BUS1", "BUS2"] {
                let delay = traffic.sample_duration(Duration::ZERO..MINUTE);
                traffic.add_trip(&[bus], make_timestamp(day, hour, 0) + delay, &main_road);
            }
        }
        for (hour, taxi) in (6..22).flat_map(|hour| ["TAXI1", "TAXI2", "TAXI3"].map(|taxi| (hour, taxi))) {
            let start = make_timestamp(day, hour, 0) + traffic.sample_duration(Duration::ZERO..30 * MINUTE);
            let route = traffic.sample_route();
            traffic.add_trip(&[taxi], start, &route);
        }
        if day % 7 == 5 {
            traffic.add_trip(&["MARKET1", "MARKET2"], make_timestamp(day, 5, 0), &main_road);
        }
    }
    let result = traffic.run_stage_twice("companions");
    assert_eq!(list_companion_groups(&result), ["POOL1 POOL2", "TRIP1 TRIP2 TRIP3"]);
    let dates = "2024-03-05 2024-03-08 2024-03-14 2024-03-20 2024-03-23 2024-03-30";
    let pairs = result.read_columns("pairs", &["vehicle", "companion", "trips", "sites", "dates"]);
    assert!(pairs.contains(&format!("TRIP1 TRIP2 6 2 {dates}")), "{pairs:?}");
    assert!(result.read_columns("evidence", &["vehicle"]).iter().all(|plate| plate.starts_with(['T', 'P'])));
    assert!(result.read_table("evidence").len() > 200);
}

#[test]
fn independent_traffic_has_no_companions_and_the_summary_says_why() {
    let result = TrafficGenerator::with_background_traffic(200, 28).run_stage("companions");
    assert_eq!(list_companion_groups(&result), [""; 0]);
    assert_contains_all(&result.read_hints(), &["strongest pair", "--chance"]);
    let mut single_vehicle = TrafficGenerator::new();
    single_vehicle.add_trip(&["A"], make_timestamp(0, 8, 0), &build_route((0, 0), (5, 0)));
    assert_contains_all(
        &single_vehicle.run_stage("companions").read_hints(),
        &["No two vehicles", "--window"],
    );
}

#[test]
fn trips_at_different_sites_are_summed() {
    let mut traffic = TrafficGenerator::with_background_traffic(100, 14);
    let build_diagonal_route = |first: i64| (0..5).map(|step| (first + step, step)).collect::<Vec<_>>();
    for (day, first) in [(1, 0), (5, 1), (9, crate::fixtures::pass_generator::FAR_COLUMN)] {
        traffic.add_trip(&["A1", "A2"], make_timestamp(day, 10 + day, 0), &build_diagonal_route(first));
    }
    let result = traffic.run_stage("companions");
    assert_eq!(result.read_columns("pairs", &["vehicle", "companion", "trips", "sites"]), ["A1 A2 3 3"]);
}

#[test]
fn a_convoy_of_thirty_vehicles_is_one_group() {
    let mut traffic = TrafficGenerator::with_background_traffic(50, 14);
    let plates = Vec::from_iter((10..40).map(|truck| format!("T{truck}")));
    for day in [0, 3, 5, 8, 12] {
        let route = traffic.sample_route();
        for (plate, index) in plates.iter().zip(0..) {
            traffic.add_trip(&[plate], make_timestamp(day, 8 + day, 0) + index * 2 * SECOND, &route);
        }
    }
    assert_eq!(list_companion_groups(&traffic.run_stage("companions")), [plates.join(" ")]);
}

#[test]
fn a_vehicle_query_normalizes_the_plate() {
    let mut traffic = TrafficGenerator::with_background_traffic(100, 14);
    add_shared_trips(&mut traffic, &["AB1", "AB2", "AB3"], &[1, 4, 10, 12]);
    add_shared_trips(&mut traffic, &["X1", "X2"], &[2, 3, 8, 11]);
    add_shared_trips(&mut traffic, &["AB2", "ONCE"], &[6]);
    let directory = TestDirectory::new();
    traffic.write_sites(&directory);
    directory.run_command(MYRMEX, "run companions sites/even sites/odd --vehicle ab2 --out r");
    assert_eq!(list_companion_groups(&directory.open_result("r")), ["AB1 AB2 AB3"]);
    let pairs =
        directory.open_result("r").read_columns("pairs", &["vehicle", "companion", "beyond_chance", "trips"]);
    assert!(pairs.contains(&"AB2 ONCE no 1".into()) && pairs.iter().all(|pair| pair.starts_with("AB2")));

    for (options, expected_error) in [
        ("--vehicle NOBODY", "record of NOBODY"),
        ("--window 2h", "--window is at most 1h"),
        ("--trip-gap 1s", "--trip-gap"),
        ("--duration 2d", "--duration"),
    ] {
        assert_contains_all(
            &directory
                .run_expecting_failure(MYRMEX, &format!("run companions sites/odd {options} --out bad")),
            &[expected_error],
        );
    }
}

#[test]
fn a_misread_pass_is_counted_and_evidence_shows_the_raw_plate() {
    let mut traffic = TrafficGenerator::with_background_traffic(50, 14);
    traffic.miss_rate = 0.0;
    add_shared_trips(&mut traffic, &["AB80", "XY77"], &[1, 4, 10, 12]);
    traffic.reads.iter_mut().filter(|read| read.plate == "AB80").nth(2).unwrap().plate = "A880".into();
    let corrected = traffic.run_stage("companions");
    let raw = traffic.run_stage("companions --look-alikes none");
    assert_eq!(list_companion_groups(&corrected), ["AB80 XY77"]);
    assert!(corrected.read_columns("evidence", &["vehicle"]).contains(&"A880".into()));
    let count_meetings =
        |result: &StageResult| result.read_columns("pairs", &["meetings"])[0].parse::<u32>().unwrap();
    assert_eq!(count_meetings(&corrected), count_meetings(&raw) + 1);
}

#[test]
fn a_pair_is_found_through_a_checkpoint_with_a_hundred_times_the_traffic() {
    let mut traffic = TrafficGenerator::with_background_traffic(50, 7);
    for day in [0, 2, 3, 6] {
        let start = make_timestamp(day, 10 + day, 0);
        traffic.add_trip(&["A1", "A2"], start, &build_route((0, 0), (7, 0)));
        for vehicle in 0..3000 {
            traffic.add_read(
                &format!("S{vehicle}"),
                start + 2 * BLOCK_DURATION + vehicle % 60 * SECOND,
                (2, 0),
            );
        }
    }
    assert_eq!(list_companion_groups(&traffic.run_stage("companions")), ["A1 A2"]);
}

const GANTRY_COUNT: i64 = 9;
const CONVOY_COUNT: usize = 40;

/// Appends one trip through 3 to 6 consecutive gantries, in the busiest three hours of `day`.
fn add_motorway_trip(traffic: &mut TrafficGenerator, plates: &[String], day: i64) {
    let gantry_count = traffic.sample_range(3..7);
    let first_gantry = traffic.sample_range(0..GANTRY_COUNT - gantry_count + 1);
    let mut time = make_timestamp(day, 8, 0) + traffic.sample_range(0..3 * 3600) * SECOND;
    for gantry in first_gantry..first_gantry + gantry_count {
        time += traffic.sample_range(240..360) * SECOND;
        for plate in plates {
            let delay = traffic.sample_range(0..40) * SECOND;
            if traffic.sample_range(0..20) > 0 {
                traffic.add_read(plate, time + delay, (gantry, 0));
            }
        }
    }
}

/// Returns six days of dense one-way traffic, with `convoy_count` pairs that travel together on five days.
fn generate_motorway(convoy_count: usize) -> TrafficGenerator {
    let mut traffic = TrafficGenerator::new();
    for day in 0..6 {
        for vehicle in 0..4000 {
            if traffic.sample_range(0..2) == 0 {
                add_motorway_trip(&mut traffic, &[format!("V{vehicle:04}")], day);
            }
        }
        for convoy in (0..convoy_count).filter(|convoy| convoy % 6 != day as usize) {
            add_motorway_trip(&mut traffic, &[format!("K{convoy:02}X"), format!("K{convoy:02}Y")], day);
        }
    }
    traffic
}

/// Runs `command` with the gantries assigned to `site_count` sites in rotation.
fn run_on_motorway(traffic: &TrafficGenerator, site_count: i64, command: &str) -> StageResult {
    let directory = TestDirectory::new();
    let write_site = |site: i64| {
        let reads = traffic.reads.iter().filter(|read| read.junction.0 % site_count == site);
        let rows: String =
            reads.map(|read| format_pass(&read.plate, read.time, &format!("G{}", read.junction.0))).collect();
        directory.write_file(&format!("site{site}/passes.csv"), PASS_HEADER.to_owned() + &rows);
        directory.get_path(&format!("site{site}"))
    };
    let sites: Vec<PathBuf> = (0..site_count).map(write_site).collect();
    run_stage(command, &sites)
}

fn list_scored_pairs(result: &StageResult) -> BTreeSet<String> {
    result.read_columns("pairs", &["vehicle", "companion", "trips", "meetings", "odds"]).into_iter().collect()
}

#[track_caller]
fn assert_finds_convoys(result: &StageResult) {
    let groups = list_companion_groups(result);
    let is_found = |convoy: &usize| groups.contains(&format!("K{convoy:02}X K{convoy:02}Y"));
    let found_count = (0..CONVOY_COUNT).filter(is_found).count();
    assert!(found_count >= CONVOY_COUNT - 2, "{groups:?}");
    assert!(groups.len() <= found_count + 1, "{groups:?}");
}

fn get_inferred_value(result: &StageResult, option: &str) -> Option<String> {
    let summary = result.read_summary();
    let parameter = summary["inferred"].as_array()?.iter().find(|parameter| parameter["option"] == option)?;
    parameter["value"].as_str().map(str::to_owned)
}

#[test]
fn three_sites_report_the_pairs_and_scores_of_one_site_in_dense_traffic() {
    let traffic = generate_motorway(CONVOY_COUNT);
    let pooled = run_on_motorway(&traffic, 1, "companions");
    let distributed = run_on_motorway(&traffic, 3, "companions");
    assert_finds_convoys(&distributed);
    assert_eq!(list_scored_pairs(&distributed), list_scored_pairs(&pooled));
    assert!(distributed.read_metric("false_discovery_rate") <= 0.01);
}

#[test]
fn dense_independent_traffic_has_no_companions_and_chance_sets_the_number_of_false_pairs() {
    let traffic = generate_motorway(0);
    assert_eq!(list_companion_groups(&run_on_motorway(&traffic, 3, "companions")), [""; 0]);
    let lenient = run_on_motorway(&traffic, 3, "companions --chance 20 --min-trips 3");

    assert!((5.0..=40.0).contains(&lenient.read_metric("pairs")), "{}", lenient.read_metric("pairs"));
}

#[test]
fn convoys_are_found_with_times_to_the_minute() {
    let mut traffic = generate_motorway(CONVOY_COUNT);
    traffic.reads.iter_mut().for_each(|read| read.time = read.time.floor_to(MINUTE));
    assert_finds_convoys(&run_on_motorway(&traffic, 3, "companions"));
}

#[test]
fn defaults_are_inferred_and_options_override_them() {
    let mut traffic = TrafficGenerator::with_background_traffic(100, 14);
    add_shared_trips(&mut traffic, &["A1", "A2"], &[1, 3, 4, 8, 10, 12]);
    traffic.reads.iter_mut().for_each(|read| read.time = read.time.floor_to(5 * MINUTE));
    let inferred = traffic.run_stage("companions");
    assert_eq!(list_companion_groups(&inferred), ["A1 A2"]);
    assert_eq!(get_inferred_value(&inferred, "window").unwrap(), "5min");
    let [false_pair_limit, limit] =
        ["chance", "candidates"].map(|option| get_inferred_value(&inferred, option).unwrap());
    let explicit = traffic
        .run_stage(&format!("companions --window 5min --chance {false_pair_limit} --candidates {limit}"));
    assert_eq!(explicit.read_tables(), inferred.read_tables());
    assert_eq!(explicit.read_summary()["inferred"], serde_json::json!([]));
}

#[test]
fn a_candidate_limit_that_truncates_the_search_is_reported() {
    let result = run_on_motorway(&generate_motorway(CONVOY_COUNT), 1, "companions --candidates 10");
    assert!(list_companion_groups(&result).len() < CONVOY_COUNT / 2);
    assert_contains_all(&result.read_hints(), &["there may be more", "--candidates"]);
}
