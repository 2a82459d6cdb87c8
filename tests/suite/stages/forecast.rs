//! Evaluates `forecast` against a held-out week.

use std::collections::{BTreeMap, BTreeSet};

use myrmex_model::time::{HOUR, MINUTE, SECOND};
use rand::RngExt;

use crate::fixtures::pass_generator::{TrafficGenerator, build_route, format_checkpoint, make_timestamp};
use crate::fixtures::{
    MYRMEX, PASS_HEADER, TestDirectory, assert_contains_all, format_pass, parse_number, run_stage,
};

#[test]
fn forecast_probabilities_are_calibrated() {
    let mut traffic = TrafficGenerator::new();
    traffic.miss_rate = 0.1;
    for group in 0..600 {
        let plates = [0, 1, 2, 3].map(|member| format!("G{group}-{member}"));
        let route = traffic.sample_route();
        let time = traffic.sample_duration(5 * HOUR..22 * HOUR);
        let weekday = traffic.sample_range(0..7);
        let reliability = [0.35, 0.65, 0.95][group / 2 % 3];
        for day in (0..35).filter(|day| if group % 2 == 0 { day % 7 == weekday } else { day % 7 < 5 }) {
            let delay = traffic.sample_duration(-8 * MINUTE..8 * MINUTE);
            if traffic.rng.random_bool(reliability) {
                traffic.add_trip(
                    &plates.each_ref().map(String::as_str),
                    make_timestamp(day, 0, 0) + time + delay,
                    &route,
                );
            }
        }
    }
    assert_calibrated(traffic, 28, &[0.5, 0.8]);
}

#[test]
fn probabilities_allow_for_groups_that_dissolve() {
    let mut traffic = TrafficGenerator::new();
    for group in 0..500 {
        let plates = [0, 1].map(|member| format!("G{group}-{member}"));
        let route = traffic.sample_route();
        let time = traffic.sample_duration(5 * HOUR..22 * HOUR);
        // From its third week on, a group ends with a probability of 40% a week.
        let first_day = traffic.sample_range(0..56);
        let end_day = (first_day + 14..).find(|_| traffic.rng.random_bool(0.07)).unwrap();
        for day in (first_day..end_day.min(77)).filter(|day| day % 7 < 5) {
            if traffic.rng.random_bool([0.6, 0.95][group % 2]) {
                traffic.add_trip(
                    &plates.each_ref().map(String::as_str),
                    make_timestamp(day, 0, 0) + time,
                    &route[..4],
                );
            }
        }
    }
    assert_calibrated(traffic, 70, &[0.5]);
}

/// Holds out the reads from `first_held_out_day` on, and compares the forecast with them in each probability
/// band between `band_edges`.
fn assert_calibrated(mut traffic: TrafficGenerator, first_held_out_day: i64, band_edges: &[f64]) {
    let mut held_out_reads = BTreeMap::<_, Vec<String>>::new();
    for read in traffic.reads.extract_if(.., |read| read.time >= make_timestamp(first_held_out_day, 0, 0)) {
        held_out_reads
            .entry((read.plate, format_checkpoint(read.junction)))
            .or_default()
            .push(read.time.format_iso(None));
    }
    let result = traffic.run_stage("forecast");
    let mut members = BTreeMap::<String, BTreeSet<String>>::new();
    for row in result.read_table("groups") {
        members.entry(row["group"].clone()).or_default().insert(row["vehicle"].clone());
    }

    // Sum of predicted probabilities, observed count and forecast count.
    let mut bands = vec![(0.0, 0.0, 0.0f64); band_edges.len() + 1];
    for row in result.read_table("forecast") {
        let has_arrived = |plate: &&String| {
            let mut times =
                held_out_reads.get(&((*plate).clone(), row["checkpoint"].clone())).into_iter().flatten();
            times.any(|time| (&row["from"]..=&row["until"]).contains(&time))
        };
        let is_observed =
            members[&row["group"]].iter().filter(has_arrived).count() >= row["needed"].parse().unwrap();
        let predicted: f64 = row["probability"].parse().unwrap();
        let band = &mut bands[band_edges.partition_point(|&edge| edge <= predicted)];
        *band = (band.0 + predicted, band.1 + f64::from(is_observed), band.2 + 1.0);
    }
    for (predicted, observed, count) in &bands {
        assert!(*count >= 100.0 && (predicted - observed).abs() / count <= 0.1, "{bands:?}");
    }
    assert!(result.read_metric("median_window_minutes") <= 45.0);
}

#[test]
fn a_group_is_expected_at_the_camera_that_it_passes() {
    let mut rows = PASS_HEADER.to_owned();
    for day in 0..28 {
        let time = make_timestamp(day, 8, 0);
        // The members pass the busier camera only on their first date.
        for (plate, index) in ["AAA", "CCC", "HHH"].into_iter().zip(0..) {
            rows += &format_pass(plate, time + index * SECOND, if day == 0 { "Busy" } else { "Quiet" });
            rows += &format_pass(plate, time + 9 * MINUTE + index * SECOND, "End");
        }
        (0..9).for_each(|index| {
            rows += &format_pass(&format!("P{day}X{index}"), time + index * MINUTE, "Busy")
        });
    }
    let directory = TestDirectory::new();
    directory.write_file("site/passes.csv", rows);
    directory
        .write_file("site/checkpoints.csv", "checkpoint,lon,lat\nBusy,10,1\nQuiet,10.00045,1\nEnd,10.05,1\n");
    let forecast = run_stage("forecast", &[directory.get_path("site")]).read_table("forecast");
    assert_eq!(forecast.len(), 7);
    for row in forecast {
        assert_eq!([&row["checkpoint"], &row["came"], &row["chances"]], ["Quiet", "27", "28"]);
        assert!(parse_number(&row, "probability") > 0.9, "{row:?}");
    }
}

#[test]
fn a_punctual_weekly_group_is_expected_on_its_next_dates() {
    let mut traffic = TrafficGenerator::new();
    (0..4).for_each(|week| {
        traffic.add_trip(&["A", "B", "C"], make_timestamp(4 + 7 * week, 23, 58), &build_route((0, 0), (5, 0)))
    });
    let result = traffic.run_stage_twice("forecast --horizon 14d");
    let rows =
        result.read_columns("forecast", &["group", "checkpoint", "needed", "came", "chances", "probability"]);
    assert_eq!(rows, ["1 Gate 0-0 2 4 4 0.86"; 2]);
    let times = result.read_columns("forecast", &["from", "until"]);
    assert_contains_all(&times[0], &["2024-04-05T23:47", "2024-04-06T00:09"]);
    assert_contains_all(&times[1], &["2024-04-12T23:47"]);
    assert_contains_all(&traffic.run_stage("forecast --horizon 1d").read_hints(), &["longer --horizon"]);

    let directory = TestDirectory::new();
    traffic.write_sites(&directory);
    assert_contains_all(
        &directory.run_command(MYRMEX, "run forecast sites/odd --to 2024-03-10 --out r"),
        &["nothing to forecast"],
    );
    assert_contains_all(
        &directory.run_expecting_failure(MYRMEX, "run forecast sites/odd --window 1d --out r"),
        &["--window"],
    );
}
