//! Times in UTC need a time zone before a stage folds them on a cycle.

use jiff::tz::TimeZone;
use myrmex_model::time::{Duration, LocalTime, MINUTE, WEEK};
use serde_json::json;

use crate::cluster::harness::Cluster;
use crate::console::client::LocalConsole;
use crate::fixtures::{
    MONDAY, MYRMEX, NODE, PASS_HEADER, StageResult, TestDirectory, assert_contains_all, generate_weekly_trips,
};

const BERLIN: &str = "--timezone Europe/Berlin";

/// Friday 1 March 2024, 20:00. Berlin's clocks go forward on 31 March, after the fifth Friday.
const FIRST_DEPARTURE: LocalTime = MONDAY.saturating_add(Duration::from_hours(-3 * 24 + 20));

/// Returns four weeks of a club's trips from `departure` on Berlin's clock, with times in UTC.
fn generate_utc_trips(departure: LocalTime) -> String {
    let berlin = TimeZone::get("Europe/Berlin").unwrap();
    let trips = generate_weekly_trips(&["A", "B", "C"], departure);
    let rows = trips.lines().map(|row| {
        let fields: Vec<&str> = row.split(',').collect();
        format!("{},{},{}\n", fields[0], berlin.to_timestamp(fields[1].parse().unwrap()).unwrap(), fields[2])
    });
    rows.collect()
}

/// Writes eight Fridays of the club to `club.csv`, and ingests them into `shard` without a time zone.
fn write_club(directory: &TestDirectory) {
    let trips = [1, 5].map(|week| generate_utc_trips(FIRST_DEPARTURE + week * WEEK));
    directory.write_file("club.csv", PASS_HEADER.to_owned() + &trips.concat());
    directory.run_command(NODE, "ingest --data shard club.csv");
}

#[track_caller]
fn assert_one_group_at_20(result: &StageResult) {
    let groups = result.read_groups();
    assert_eq!(groups.len(), 1, "{groups:?}");
    assert_contains_all(&groups[0].1, &["Friday", "20:0"]);
    let site = &result.read_summary()["sites"][0];
    assert_eq!(site["zone"], "Europe/Berlin");
    assert_eq!(site["first"], (FIRST_DEPARTURE + WEEK).to_civil_time().to_string());
}

#[test]
fn a_club_in_utc_is_refused_without_a_time_zone_and_is_one_group_with_it() {
    let directory = TestDirectory::new();
    write_club(&directory);
    for site in ["club.csv", "shard"] {
        let error = directory.run_expecting_failure(MYRMEX, &format!("run groups {site} --out refused"));
        assert_contains_all(&error, &["in UTC", "--timezone Europe/Berlin", "--timezone UTC"]);
        directory.run_command(MYRMEX, &format!("run groups {site} {BERLIN} --out result"));
        assert_one_group_at_20(&directory.open_result("result"));
        directory.run_command(MYRMEX, &format!("run groups {site} --timezone UTC --out result"));
        assert_eq!(
            directory.open_result("result").read_summary()["sites"][0]["first"],
            "2024-03-08T19:00:00"
        );
    }
    assert_contains_all(
        &directory.run_expecting_failure(MYRMEX, "run groups shard --timezone Mars --out x"),
        &["Mars", "not a time zone"],
    );
}

#[test]
fn only_stages_that_need_local_time_require_a_time_zone() {
    let directory = TestDirectory::new();
    write_club(&directory);
    for stage in
        ["classes", "forecast", "outliers", "periods", "hotspots --slot 1d", "hotspots --merge 3km/7d"]
    {
        assert_contains_all(
            &directory.run_expecting_failure(MYRMEX, &format!("run {stage} shard --out x")),
            &["in UTC", "--timezone"],
        );
    }
    for stage in ["classes --cycle none", "hotspots", "plates"] {
        directory.run_command(MYRMEX, &format!("run {stage} shard --out result"));
    }
    directory.write_file("offsets.csv", directory.read_file("club.csv").replace('Z', "+01:00"));
    directory.run_command(MYRMEX, "run classes offsets.csv --out result");
}

#[test]
fn a_time_zone_leaves_a_stored_wall_clock_unchanged() {
    let directory = TestDirectory::new();
    directory.write_file(
        "local.csv",
        PASS_HEADER.to_owned() + &generate_weekly_trips(&["A", "B"], FIRST_DEPARTURE),
    );
    directory.run_command(NODE, "ingest --data shard local.csv");
    directory.run_command(MYRMEX, "run periods shard --out expected");
    directory.run_command(MYRMEX, &format!("run periods shard {BERLIN} --out actual"));
    assert_eq!(
        directory.open_result("actual").read_tables(),
        directory.open_result("expected").read_tables()
    );
}

#[test]
fn a_growing_shard_equals_its_files_in_every_time_zone_and_time_range() {
    let directory = TestDirectory::new();
    // The second file adds to the first one's last date in some zones, and to the next date in others.
    for (index, departure) in
        [FIRST_DEPARTURE, FIRST_DEPARTURE + 3 * WEEK + 200 * MINUTE].into_iter().enumerate()
    {
        directory.write_file(
            &format!("files/{index}.csv"),
            PASS_HEADER.to_owned() + &generate_utc_trips(departure),
        );
        directory.run_command(NODE, &format!("ingest --data shard files/{index}.csv"));
        for timezone in ["Europe/Berlin", "UTC", "Asia/Kolkata", "Europe/Berlin"] {
            for job in ["hotspots --slot 1d", "classes", "hotspots --from 2024-03-16"] {
                let [actual, expected] = ["shard", "files"].map(|site| {
                    directory.run_command(
                        MYRMEX,
                        &format!("run {job} {site} --timezone {timezone} --out {site}-result"),
                    );
                    let result = directory.open_result(&format!("{site}-result"));
                    let coverage = ["first", "last", "zone", "gaps"]
                        .map(|key| result.read_summary()["sites"][0][key].clone());
                    let tables: Vec<_> =
                        result.read_tables().into_values().map(|table| table.replace(site, "site")).collect();
                    json!({ "coverage": coverage, "tables": tables })
                });
                assert_eq!(actual, expected, "{job} in {timezone}");
            }
        }
    }
}

#[test]
fn a_submitted_job_gives_its_time_zone_to_the_nodes() {
    let mut cluster = Cluster::start("");
    write_club(&cluster.directory);
    cluster.add_node("shard", "", "");
    cluster.wait_until_online();
    assert_contains_all(
        &cluster.run_expecting_failure("submit groups --out refused"),
        &["site shard", "in UTC"],
    );
    assert_contains_all(
        &cluster.run_expecting_failure("submit groups --timezone Mars --out refused"),
        &["Mars", "not a time zone"],
    );
    let result = cluster.run_job(&format!("groups {BERLIN}"));
    assert_one_group_at_20(&result);
    assert_eq!(result.read_summary()["scope"]["timezone"], "Europe/Berlin");
}

#[test]
fn a_console_job_has_its_own_time_zone_or_that_of_the_command() {
    let directory = TestDirectory::new();
    write_club(&directory);
    let mut console = LocalConsole::start(&directory, "shard --timezone Asia/Tokyo");
    let client = console.read_next_link().log_in();
    for (options, expected) in
        [(json!({}), "2024-03-09T04:00:00"), (json!({ "timezone": "Europe/Berlin" }), "2024-03-08T20:00:00")]
    {
        let job_path = client.submit_job(&json!({ "stage": "classes", "options": options }));
        client.wait_for_job(&job_path);
        assert_eq!(client.get_json(&format!("{job_path}/files/summary.json"))["sites"][0]["first"], expected);
    }
}
