//! Tests the conversion of fixes to passes at virtual checkpoints, for `groups` and `classes`.

use myrmex_model::random::SplitMix64;
use myrmex_model::time::{DAY, HOUR, MINUTE, SECOND, WEEK};

use super::{LocalFrame, PlanarFix, generate_track};
use crate::fixtures::{MONDAY, MYRMEX, TestDirectory, assert_contains_all, run_stage, run_stage_with};

/// Vehicles 0 to 5 drive one road on Fridays at 20:00, for five weeks. Ten others drive it at random times.
pub fn generate_friday_trips() -> Vec<PlanarFix> {
    let road = [[0.0, 0.0], [3000.0, 0.0], [3000.0, 2000.0]];
    let mut rng = SplitMix64::new(1, &[]);
    let mut samples = Vec::new();
    for (vehicle, week) in (0..16).flat_map(|vehicle| (0..5).map(move |week| (vehicle, week))) {
        let departure_window = if vehicle < 6 { 5 * MINUTE } else { WEEK };
        let start =
            MONDAY + week * WEEK + 4 * DAY + 20 * HOUR + departure_window.mul_f64(rng.sample_uniform());
        let add_noise = |(_, time, position): PlanarFix| {
            (vehicle, time, position.map(|axis| axis + 8.0 * rng.sample_normal()))
        };
        samples.extend(generate_track(vehicle, start, &road, 90 * SECOND).into_iter().map(add_noise));
    }
    samples
}

#[test]
fn a_group_is_found_in_fixes_at_one_site_or_three_and_when_spilled_to_disk() {
    let directory = TestDirectory::new();
    let samples = generate_friday_trips();
    for (sites, memory_bytes) in [(1, usize::MAX), (3, 0)] {
        let sites = LocalFrame::for_city().write_sites(&directory, &samples, sites);
        let groups =
            run_stage_with(myrmex_stages::registry(), "groups", &sites, memory_bytes).unwrap().read_groups();
        assert_eq!(groups.len(), 1, "{groups:?}");
        assert_eq!(groups[0].0, "V0 V1 V2 V3 V4 V5");
        assert_contains_all(&groups[0].1, &["Fridays, about 20:0"]);
    }
}

#[test]
fn entering_a_cell_is_one_pass_even_for_a_vehicle_that_then_stands_on_the_border() {
    let directory = TestDirectory::new();
    let positions = [300, 1500, 1195, 1205, 1195, 1205].iter().zip(0..);
    let rows: String =
        positions.map(|(x, step)| format!("A,2024-03-04T08:{:02}:00,{x},300\n", 4 * step)).collect();
    let result = run_stage(
        "classes --min-density 0",
        &[directory.write_file("a.csv", format!("id,time,x,y\n{rows}"))],
    );
    let mut classes = Vec::from_iter(result.read_table("classes").into_iter().map(|row| {
        format!("{}: {} {} {}", row["time"], row["checkpoint"], row["records"], row["direction"])
    }));
    classes.sort();
    assert_eq!(
        classes,
        [
            "Monday 08:00:00: x 300 y 300 1 ",
            "Monday 08:01:00: x 900 y 300 1 east",
            "Monday 08:03:00: x 1500 y 300 1 east"
        ]
    );
}

#[test]
fn a_cell_below_the_vehicle_threshold_is_not_named() {
    let directory = TestDirectory::new();
    let mut samples = generate_friday_trips();
    samples.extend(generate_track(99, MONDAY, &[[0.0, -50_000.0], [3000.0, -50_000.0]], MINUTE));
    LocalFrame::for_city().write_sites(&directory, &samples, 1);
    let format_command =
        |min_vehicles: u32| format!("run classes 0-of-1.csv --min-vehicles {min_vehicles} --out result");
    assert_contains_all(
        &directory.run_command(MYRMEX, &format_command(3)),
        &["each entry", "too few vehicles"],
    );
    assert!(
        directory
            .open_result("result")
            .read_columns("classes", &["checkpoint"])
            .iter()
            .all(|name| name.starts_with("50.1"))
    );
    assert_contains_all(&directory.run_expecting_failure(MYRMEX, &format_command(17)), &["larger --cell"]);
}
