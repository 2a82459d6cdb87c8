//! Tests `periods` on planted periodic visits and on noise.

use myrmex_model::random::SplitMix64;
use myrmex_model::time::{DAY, HOUR, MINUTE};

use super::{LocalFrame, PlanarFix, compute_distance};
use crate::fixtures::{MONDAY, StageResult, TestDirectory, assert_contains_all, run_stage};

const DAY_COUNT: i64 = 105;

/// Each planted period in days, with its position in metres.
const PLANTED_PERIODS: [(i64, [f64; 2]); 3] = [(1, [0.0, 0.0]), (3, [10_000.0, 0.0]), (7, [20_000.0, 0.0])];

/// All vehicles visit each planted position together, `8 + period` hours into the day with jitter. A fifth of
/// the visits are omitted.
fn generate_periodic_visits(vehicle_count: u32) -> Vec<PlanarFix> {
    let mut rng = SplitMix64::new(1, &[]);
    let mut samples = Vec::new();
    for (period, position) in PLANTED_PERIODS {
        let mut days = Vec::from_iter((0..DAY_COUNT).step_by(period as usize));
        (0..days.len() / 5).for_each(|_| _ = days.swap_remove(rng.next_u64() as usize % days.len()));
        for day in days {
            let time =
                MONDAY + day * DAY + (8 + period) * HOUR + (rng.sample_normal() * 40.0) as i64 * MINUTE;
            samples.extend((0..vehicle_count).map(|vehicle| (vehicle, time, position)));
        }
    }
    samples
}

/// Returns fixes at random times, at the planted positions and at 27 others.
fn generate_noise(vehicles: std::ops::Range<u32>, fix_count: u32) -> Vec<PlanarFix> {
    let mut rng = SplitMix64::new(2, &[]);
    let mut sample = |vehicle| {
        let time = MONDAY + (DAY_COUNT * DAY).mul_f64(rng.sample_uniform());
        (vehicle, time, [1e4 * (rng.next_u64() % 6) as f64, 1e4 * (rng.next_u64() % 5) as f64])
    };
    vehicles.flat_map(|vehicle| std::iter::repeat_n(vehicle, fix_count as usize)).map(&mut sample).collect()
}

#[track_caller]
fn assert_finds_planted_periods(result: &StageResult) {
    let mut rows = result.read_table("regions");
    rows.sort_by_key(|row| row["period"].clone());
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row["period"].as_str())), ["1d", "3d", "7d"]);
    for (row, (_, position)) in rows.iter().zip(PLANTED_PERIODS) {
        assert!(compute_distance(LocalFrame::for_city().read_metres(row, ""), position) < 2200.0, "{row:?}");
        assert_eq!(row["pattern"], "distorted");
    }
    assert_eq!(result.read_features("regions").len(), 3);
}

#[test]
fn planted_periods_are_found_among_noise_under_any_partitioning() {
    let directory = TestDirectory::new();
    let frame = LocalFrame::for_city();
    let mut samples = [generate_periodic_visits(12), generate_noise(12..400, 100)].concat();
    samples.push((0, MONDAY + 4000 * DAY, PLANTED_PERIODS[0].1));
    let pooled = run_stage("periods", &frame.write_sites(&directory, &samples, 1));
    assert_finds_planted_periods(&pooled);
    assert_eq!(
        run_stage("periods", &frame.write_sites(&directory, &samples, 4)).read_tables(),
        pooled.read_tables()
    );
}

#[test]
fn one_vehicle_has_periods_of_its_own_and_another_has_none() {
    let directory = TestDirectory::new();
    let sites = LocalFrame::for_city().write_sites(
        &directory,
        &[generate_periodic_visits(1), generate_noise(0..6, 300)].concat(),
        2,
    );
    assert_finds_planted_periods(&run_stage("periods --vehicle v0", &sites));
    assert!(run_stage("periods --vehicle V1", &sites).read_table("regions").is_empty());
}

#[test]
fn pure_noise_has_no_period_and_produces_a_hint() {
    let directory = TestDirectory::new();
    for (vehicles, slot) in [(10, "1h"), (400, "1h"), (400, "1d"), (400, "10min")] {
        let result = run_stage(
            &format!("periods --slot {slot}"),
            &LocalFrame::for_city().write_sites(&directory, &generate_noise(0..vehicles, 50), 1),
        );
        assert_eq!(result.read_table("regions"), []);
        assert_contains_all(&result.read_hints(), &["chance", "longer time range"]);
    }
}

#[test]
fn working_days_are_one_pattern_of_slots_and_a_daily_period_that_merges_into_a_week() {
    let directory = TestDirectory::new();
    let mut samples = Vec::new();
    for day in 0..42 {
        let position = [if day % 7 < 5 { 0.0 } else { 30_000.0 }, 0.0];
        samples.extend(
            (0..10 + day as u32 % 2).map(|vehicle| (vehicle, MONDAY + day * DAY + 9 * HOUR, position)),
        );
    }
    let sites = LocalFrame::for_city().write_sites(&directory, &samples, 3);
    let by_day = run_stage("periods --slot 1d", &sites);
    assert_eq!(by_day.read_columns("periods", &["pattern"]), [vec!["1"; 30], vec!["2"; 12]].concat());
    assert_eq!(
        by_day.read_columns("periods", &["slot"])[4..6],
        ["2024-03-08T00:00:00", "2024-03-11T00:00:00"]
    );
    assert_eq!(run_stage("periods --slot 1d --delta 0.95", &sites).read_summary()["figures"]["patterns"], 4);

    let regions = run_stage("periods", &sites).read_table("regions");
    let names = ["period", "pattern", "first", "length_mean", "length_deviation", "interval_mean"];
    assert_eq!(
        names.map(|name| &regions[0][name]),
        ["1d", "perfect", "2024-03-04T09:00:00", "120", "0", "48"]
    );
    assert_eq!([&regions[1]["period"], &regions[1]["pattern"]], ["7d", "merged"]);
}
