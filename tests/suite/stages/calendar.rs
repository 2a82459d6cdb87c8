//! `hotspots` and `periods` do not count outages and outlier dates as days without traffic.

use std::ops::Range;

use myrmex_model::time::{DAY, HOUR, MINUTE};

use crate::fixtures::{
    FIX_HEADER, MONDAY, PASS_HEADER, TestDirectory, assert_contains_all, format_fix, format_pass, run_stage,
};

/// Returns `vehicle_count` passes of distinct vehicles in each of `hours`, which count from [`MONDAY`].
fn generate_passes(checkpoint: &str, hours: impl Iterator<Item = i64>, vehicle_count: i64) -> String {
    let rows = hours.flat_map(|hour| {
        (0..vehicle_count).map(move |index| {
            format_pass(
                &format!("{checkpoint}H{hour}V{index}"),
                MONDAY + hour * HOUR + index % 60 * MINUTE,
                checkpoint,
            )
        })
    });
    rows.collect()
}

#[test]
fn the_daily_mean_excludes_outages_and_outlier_dates_at_one_site_or_two() {
    let directory = TestDirectory::new();
    let log_hours = 24..7 * 24;
    let outage: Range<i64> = 2 * 24 + 15..4 * 24 + 11;
    let healthy = generate_passes("G9", log_hours.clone(), 40)
        + &generate_passes("G9", [7, 8, 9, 10, 3000].map(|day| 24 * day + 9).into_iter(), 3);
    let failing = generate_passes("G6", log_hours.filter(|hour| !outage.contains(hour)), 30);
    let pooled = [directory.write_file("all.csv", format!("{PASS_HEADER}{healthy}{failing}"))];
    let split = [
        directory.write_file("a.csv", PASS_HEADER.to_owned() + &healthy),
        directory.write_file("b.csv", PASS_HEADER.to_owned() + &failing),
    ];
    for sites in [&pooled[..], &split] {
        let result = run_stage("hotspots --slot 1d", sites);
        assert_eq!(
            result.read_columns("cells", &["checkpoint", "reporting_slots", "mean"]),
            ["G9 6 960", "G6 3 720"]
        );
        assert_contains_all(
            &result.read_text("report.html"),
            &["960.0 vehicles, over the 6 slots", r#""inferred":["#],
        );
    }
}

#[test]
fn the_daily_mean_of_fixes_excludes_outlier_dates() {
    let directory = TestDirectory::new();
    let days = (0..5).map(|day| (day, 100)).chain([(6, 1), (400, 1)]);
    let rows = days.flat_map(|(day, vehicle_count)| {
        (0..vehicle_count)
            .map(move |index| format_fix(&format!("V{index}"), MONDAY + day * DAY + 9 * HOUR, 8.68, 50.11))
    });
    let site = directory.write_file("fixes.csv", FIX_HEADER.to_owned() + &String::from_iter(rows));
    let result = run_stage("hotspots --slot 1d", &[site]);
    assert_eq!(result.read_columns("cells", &["slots", "reporting_slots", "mean"]), ["7 5 100"]);
}

#[test]
fn a_cycle_in_an_outage_is_not_a_missed_visit() {
    let directory = TestDirectory::new();
    let rush_hours = (0..30).filter(|day| !(10..20).contains(day)).map(|day| 24 * day + 8);
    let rows = generate_passes("G6", rush_hours, 40) + &generate_passes("G9", 0..30 * 24, 3);
    let result = run_stage(
        "periods --regularity 0.9",
        &[directory.write_file("passes.csv", PASS_HEADER.to_owned() + &rows)],
    );
    assert_eq!(
        result.read_columns("regions", &["checkpoint", "period", "visits", "cycles"]),
        ["G6 1d 20 20"]
    );
}
