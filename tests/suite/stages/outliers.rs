//! Tests the ranking and the reasons that `outliers` reports.

use myrmex_model::time::{HOUR, MINUTE, SECOND};

use crate::fixtures::pass_generator::{
    FAR_COLUMN, TrafficGenerator, build_route, format_checkpoint, make_timestamp,
};
use crate::fixtures::trip_log::TripLog;
use crate::fixtures::{PASS_HEADER, StageResult, TestDirectory, assert_contains_all, run_stage};

#[test]
fn a_night_trip_and_a_distant_trip_rank_in_the_top_percent_with_their_reasons() {
    let mut traffic = TrafficGenerator::with_background_traffic(400, 28);
    traffic.add_trip(&["C010"], make_timestamp(9, 3, 0), &build_route((0, 0), (7, 2)));
    traffic.add_trip(
        &["C020"],
        make_timestamp(12, 11, 0),
        &build_route((FAR_COLUMN, 0), (FAR_COLUMN + 5, 2)),
    );
    [3, 17].into_iter().for_each(|day| {
        traffic.add_trip(
            &["VISITOR"],
            make_timestamp(day, 2, 0),
            &build_route((FAR_COLUMN, 7), (FAR_COLUMN + 7, 7)),
        )
    });
    (0..4).for_each(|week| {
        traffic.add_trip(
            &["C030"],
            make_timestamp(5 + 7 * week, 3, 0),
            &build_route((FAR_COLUMN, 3), (FAR_COLUMN + 6, 3)),
        )
    });
    let result = traffic.run_stage_twice("outliers");
    let ranking = result.read_columns("outliers", &["vehicle", "reason", "dates"]);
    assert_eq!(ranking.len(), 400);
    let find_in_top_four = |plate: &str| {
        ranking[..4]
            .iter()
            .find(|row| row.starts_with(plate))
            .unwrap_or_else(|| panic!("{:#?}", &ranking[..8]))
    };
    assert_contains_all(find_in_top_four("C010"), &["1 trip", "03:00", "04:00", "2024-03-13"]);
    assert_contains_all(find_in_top_four("C020"), &["usual roads", "2024-03-16"]);
    let usual_phrase = "its usual";
    assert!(["C010", "C020"].iter().all(|plate| find_in_top_four(plate).contains(usual_phrase)));
    assert!(!ranking.iter().find(|row| row.starts_with("C030")).unwrap().contains(usual_phrase));
    assert!(ranking[399].contains("nothing beyond chance"));
    assert!(result.read_columns("evidence", &["outlier", "site"]).contains(&"C020 far".into()));
}

fn get_vehicle_row(result: &StageResult, vehicle: &str, columns: &[&str]) -> String {
    let index = result.read_table("outliers").iter().position(|row| row["vehicle"] == vehicle).unwrap();
    result.read_columns("outliers", columns).swap_remove(index)
}

#[test]
fn a_routine_is_no_anomaly_in_a_short_log_or_for_one_week_of_a_long_log() {
    for day_count in [6, 60] {
        let mut log = TripLog::new();
        log.add_background_traffic(150, 0..day_count, 0.8, 5);
        // Nobody else uses these stations, or travels at night.
        log.add_routine("TRAIN", 0..day_count, 24 * HOUR - 10 * MINUTE, &[30, 31, 32, 33]);
        for vehicle in ["SHIFT", "ONCE"] {
            log.add_routine(vehicle, 0..day_count, 8 * HOUR, &[1, 2]);
        }
        log.add_routine("SHIFT", 1..6, 3 * HOUR + 10 * MINUTE, &[40, 41, 42]);
        log.add_routine("ONCE", [2], 3 * HOUR + 10 * MINUTE, &[50, 51, 52]);
        let result = log.run_stage("outliers");
        let columns = ["reason", "odd_passes", "dates"];
        for vehicle in ["TRAIN", "SHIFT"] {
            assert_eq!(get_vehicle_row(&result, vehicle, &columns), "nothing beyond chance 0 ", "{vehicle}");
        }
        assert_eq!(get_vehicle_row(&result, "TRAIN", &["trips"]), day_count.to_string());
        assert_eq!(result.read_table("outliers")[0]["vehicle"], "ONCE");
        assert_contains_all(
            &get_vehicle_row(&result, "ONCE", &columns),
            &["1 trip between 03:00 and 04:00", "at 3 checkpoints", "around 50", " 3 2024-03-06"],
        );
    }
}

/// Asserts that the pooled files of `sites` give the same ranking as the sites.
fn assert_placement_invariance(directory: &TestDirectory, sites: &[std::path::PathBuf]) {
    for (file, header) in [("passes.csv", PASS_HEADER), ("checkpoints.csv", "checkpoint,lon,lat\n")] {
        let paths =
            sites.iter().map(|site| if site.is_dir() { site.join(file) } else { site.with_file_name(file) });
        let rows: String =
            paths.flat_map(std::fs::read_to_string).map(|text| text.replacen(header, "", 1)).collect();
        if !rows.is_empty() {
            directory.write_file(&format!("pooled/{file}"), header.to_owned() + &rows);
        }
    }
    let pooled = run_stage("outliers", &[directory.get_path("pooled")]);
    assert!(pooled.read_metric("with_reason") >= 3.0);
    assert_eq!(run_stage("outliers", sites).read_table("outliers"), pooled.read_table("outliers"));
}

#[test]
fn several_sites_give_the_ranking_of_their_pooled_passes() {
    let mut log = TripLog::new();
    log.add_background_traffic(100, 0..21, 0.7, 6);
    for index in 0..60 {
        let route = log.sample_route(9);
        log.add_routine(&format!("B{}", index % 40), [index % 21], index * 47 % 1440 * MINUTE, &route);
    }
    let directory = TestDirectory::new();
    assert_placement_invariance(&directory, &log.write_sites(&directory, SECOND, |_, _| true));

    let mut traffic = TrafficGenerator::with_background_traffic(100, 21);
    for index in 0..30 {
        let route = traffic.sample_route();
        traffic.add_trip(
            &[&format!("C{:03}", 2 * index)],
            make_timestamp(index % 21, index % 24, 50),
            &route,
        );
    }
    // Similar ids would be corrected, which each site does on its own evidence.
    traffic.reads.iter_mut().for_each(|read| read.plate = read.plate.repeat(2));
    let directory = TestDirectory::new();
    assert_placement_invariance(&directory, &traffic.write_sites(&directory));
}

#[test]
fn a_reason_names_a_checkpoint_that_the_vehicle_passed() {
    let mut traffic = TrafficGenerator::with_background_traffic(60, 14);
    // The centre of the zone is the first checkpoint by name.
    traffic.add_read("LOCAL", make_timestamp(3, 8, 0), (FAR_COLUMN, 0));
    traffic.add_read("C020", make_timestamp(5, 8, 0), (FAR_COLUMN + 1, 1));
    let reason = get_vehicle_row(&traffic.run_stage("outliers --zone 3km"), "C020", &["reason"]);
    assert!(reason.ends_with(&format!("around {}", format_checkpoint((FAR_COLUMN + 1, 1)))), "{reason}");
}

#[test]
fn vehicles_that_are_seen_once_or_twice_are_not_ranked() {
    let result = TrafficGenerator::with_background_traffic(30, 2).run_stage("outliers");
    assert_eq!(result.read_table("outliers").len(), 0);
    assert_contains_all(&result.read_hints(), &["5 trips", "2 days"]);
}
