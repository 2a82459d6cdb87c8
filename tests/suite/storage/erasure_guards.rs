//! The refusals and the audit lines of `prune` and `forget`.

use std::fs;

use myrmex_model::time::{DAY, HOUR, Instant};
use serde_json::Value;

use crate::fixtures::{
    MONDAY, NODE, PASS_HEADER, TestDirectory, assert_contains_all, format_pass, is_on_disk,
};
use crate::storage::shards::ingest_in_process;

fn create_shard(options: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    let rows =
        format_pass("ZQ77XK", MONDAY, "Gate") + &format_pass("B", MONDAY + DAY, "Gate") + "BAD1,soon,Gate\n";
    directory.write_file("a.csv", PASS_HEADER.to_owned() + &rows);
    ingest_in_process(&directory, &format!("a.csv {options}")).unwrap();
    directory
}

fn read_audit_log(directory: &TestDirectory) -> Vec<Value> {
    directory.read_file("shard/audit.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn prune_refuses_a_future_date_and_needs_confirmation_to_empty_the_shard() {
    let directory = create_shard("");
    directory.run_expecting_failure(NODE, "prune --data shard --before 2142-03-10 --yes");
    let error = directory.run_expecting_failure(NODE, "prune --data shard --before 2024-04-01");
    assert_contains_all(&error, &["--yes"]);
    assert_eq!(directory.read_coverage("shard").records, 2);

    directory.run_command(NODE, "prune --data shard --before 2024-04-01 --yes");
    assert_eq!(ingest_in_process(&directory, "a.csv").unwrap().stored, 0);
    directory.run_command(NODE, "prune --data shard --unblock");
    assert_eq!(ingest_in_process(&directory, "a.csv").unwrap().stored, 2);
    let log = read_audit_log(&directory);
    assert_eq!(Vec::from_iter(log.iter().map(|line| &line["event"])), ["prune", "unblock"]);
    assert_eq!(log[0]["records"], 2);
}

#[test]
fn prune_applies_the_exact_date_by_the_clock_of_the_site() {
    let cutoff = Instant::from_millis(jiff::Timestamp::now().as_millisecond()).to_local(0) + 2 * HOUR;
    let prune =
        |directory: &TestDirectory| myrmex_storage::prune_records(&directory.get_path("shard"), cutoff, true);
    assert!(prune(&create_shard("--timezone UTC")).is_err());

    let directory = create_shard("--timezone Asia/Shanghai");
    prune(&directory).unwrap();
    let rows = format_pass("A", cutoff - HOUR, "Gate") + &format_pass("A", cutoff + HOUR, "Gate");
    directory.write_file("late.csv", PASS_HEADER.to_owned() + &rows);
    assert_eq!(ingest_in_process(&directory, "late.csv --timezone Asia/Shanghai").unwrap().stored, 1);
}

#[test]
fn forget_changes_nothing_if_an_id_is_unknown() {
    let directory = create_shard("");
    let read_catalogue = || fs::read(directory.get_path("shard/catalogue.sqlite")).unwrap();
    let original = read_catalogue();
    let error = directory.run_expecting_failure(NODE, "forget --data shard ZQ77XK TYPO9");
    assert!(error.contains("TYPO9") && !error.contains("ZQ77XK"), "{error}");
    assert!(read_catalogue() == original);

    // One id has a record and one a rejected row. The second time, both are already forgotten.
    directory.run_command(NODE, "forget --data shard ZQ77XK bad1");
    directory.run_command(NODE, "forget --data shard ZQ77XK bad1");
    directory.run_command(NODE, "forget --data shard NEW1 --allow-unknown");
    directory.write_file("b.csv", PASS_HEADER.to_owned() + &format_pass("NEW1", MONDAY, "Gate"));
    assert_eq!(ingest_in_process(&directory, "b.csv").unwrap().stored, 0);

    let log = read_audit_log(&directory);
    assert_eq!(Vec::from_iter(log.iter().map(|line| &line["records"])), [1, 0, 0]);
    assert!(
        ["ZQ77XK", "BAD1", "NEW1"]
            .iter()
            .all(|id| !crate::fixtures::is_on_disk(&directory.get_path("shard"), id))
    );
}

#[test]
fn forget_erases_a_rejected_row_whose_cells_are_shifted() {
    let directory = create_shard("");
    let rows = format_pass("B", MONDAY, "Gate") + "2024-03-04 10:09:00,ZQ77XK,Gate\n";
    directory.write_file("shifted.csv", PASS_HEADER.to_owned() + &rows);
    ingest_in_process(&directory, "shifted.csv").unwrap();
    let is_rejected = |text| is_on_disk(&directory.get_path("shard/rejected"), text);
    assert!(is_rejected("ZQ77XK"));
    directory.run_command(NODE, "forget --data shard ZQ77XK");
    assert!(!is_rejected("ZQ77XK") && is_rejected("BAD1"));
}
