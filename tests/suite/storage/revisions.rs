//! Listing, rolling back and replacing ingests.

use myrmex_model::time::HOUR;
use myrmex_storage::{read_manifest, roll_back_ingest};
use serde_json::{Value, json};

use crate::fixtures::{
    MONDAY, NODE, PASS_HEADER, TestDirectory, assert_contains_all, format_pass, is_on_disk,
};
use crate::storage::shards::{ingest_in_process, read_stored_rows};

/// Writes `INDEX.csv`, with two passes at a checkpoint of its own and one rejected row.
fn write_passes(directory: &TestDirectory, index: i64) -> String {
    let rows = ["A", "B"].map(|plate| format_pass(plate, MONDAY + index * HOUR, &format!("Gate {index}")));
    let file = format!("{index}.csv");
    directory.write_file(&file, format!("{PASS_HEADER}{}BAD{index},soon,Gate\n", rows.concat()));
    file
}

#[test]
fn revisions_lists_ingests_without_file_names() {
    let directory = TestDirectory::new();
    directory.write_file("GOAT77.csv", "time,lon,lat\n2024-03-04 08:00,8,50\n");
    (0..2).for_each(|_| drop(ingest_in_process(&directory, "GOAT77.csv --timezone Asia/Tokyo").unwrap()));
    let output = directory.run_command(NODE, "revisions --data shard --json");
    let [ingest]: [Value; 1] = serde_json::from_str(&output).unwrap();
    assert_eq!(
        json!([ingest["revision"], ingest["stored"], ingest["sources"], ingest["zone"], ingest["dates"]]),
        json!([1, 1, 1, "Asia/Tokyo", ["2024-03-04", "2024-03-04"]])
    );
    assert!(ingest["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
    assert_contains_all(&directory.run_command(NODE, "revisions --data shard"), &["Asia/Tokyo"]);
    directory.run_command(NODE, "forget --data shard GOAT77");
    assert!(!is_on_disk(&directory.get_path("shard"), "GOAT77"));
}

#[test]
fn rollback_after_compaction_and_erasure_matches_a_shard_without_the_ingest() {
    let [actual, expected] = [None, Some(2)].map(|skipped_index| {
        let directory = TestDirectory::new();
        for index in (0..8).filter(|&index| Some(index) != skipped_index) {
            ingest_in_process(&directory, &write_passes(&directory, index)).unwrap();
        }
        directory.run_command(NODE, "forget --data shard B");
        directory
    });
    assert_eq!(actual.list_files("shard/chunks").len(), 1);
    actual.run_command(NODE, "rollback --data shard 3");
    let read_state = |directory: &TestDirectory| {
        let mut rows = read_stored_rows(directory, "shard");
        rows.sort();
        let hours = read_manifest(&directory.get_path("shard")).unwrap().hours;
        (rows, hours, json!(directory.read_coverage("shard")))
    };
    assert_eq!(read_state(&actual), read_state(&expected));
    assert!(!is_on_disk(&actual.get_path("shard"), "BAD2"));
    actual.run_expecting_failure(NODE, "rollback --data shard 3");
}

#[test]
fn rollback_and_replacement_are_refused_if_ingests_share_records() {
    let directory = TestDirectory::new();
    let shard = directory.get_path("shard");
    ingest_in_process(&directory, &write_passes(&directory, 0)).unwrap();
    directory.write_file("grown.csv", directory.read_file("0.csv") + &format_pass("C", MONDAY, "Gate 0"));
    ingest_in_process(&directory, "grown.csv").unwrap();
    directory.run_expecting_failure(
        NODE,
        "ingest --data shard grown.csv --columns vehicle=3,checkpoint=1 --replace",
    );
    assert!(roll_back_ingest(&shard, 1, false).is_err());
    assert_eq!(roll_back_ingest(&shard, 1, true).unwrap(), 2);
    assert_eq!(ingest_in_process(&directory, "grown.csv").unwrap().stored, 2);
}

#[test]
fn a_known_file_with_other_settings_is_refused_unless_it_replaces_its_ingest() {
    for (first_options, options) in [
        ("--timezone UTC", "--timezone Asia/Shanghai"),
        ("", "--timezone Asia/Shanghai"),
        ("", "--columns vehicle=3,checkpoint=1"),
        ("", "--columns vehicle=1+3,checkpoint=3"),
        ("", "--columns checkpoint=@file"),
        ("", "--time-format %FT%T"),
        ("--timezone Asia/Shanghai", "--timezone Asia/Shanghai --input-timezone UTC"),
    ] {
        let directory = TestDirectory::new();
        ingest_in_process(&directory, &format!("{} {first_options}", write_passes(&directory, 0))).unwrap();
        directory.write_file("renamed.csv", directory.read_file("0.csv"));
        let command = format!("ingest --data shard renamed.csv {options}");
        assert_contains_all(&directory.run_expecting_failure(NODE, &command), &["renamed.csv", "--replace"]);

        directory.run_command(NODE, &format!("{command} --replace"));
        let audit_entry: Value = serde_json::from_str(&directory.read_file("shard/audit.jsonl")).unwrap();
        assert_eq!(audit_entry["event"], "replace");
        directory.run_command(NODE, &command);
        directory.run_command(NODE, &format!("ingest --data expected renamed.csv {options}"));
        assert_eq!(read_stored_rows(&directory, "shard"), read_stored_rows(&directory, "expected"));
        assert_eq!(json!(directory.read_coverage("shard")), json!(directory.read_coverage("expected")));
    }
}

#[test]
fn a_failed_or_partial_replacement_changes_nothing() {
    let directory = TestDirectory::new();
    (0..3).for_each(|index| drop(write_passes(&directory, index)));
    directory.run_command(NODE, "ingest --data shard 0.csv 1.csv");
    let expected = read_stored_rows(&directory, "shard");
    for arguments in ["0.csv", "2.csv", "0.csv 1.csv --columns time=1,vehicle=2"] {
        directory.run_expecting_failure(NODE, &format!("ingest --data shard --replace {arguments}"));
        assert_eq!(read_stored_rows(&directory, "shard"), expected);
        assert_eq!(directory.read_coverage("shard").records, 4);
    }
}

#[test]
fn a_shard_refuses_times_on_another_wall_clock() {
    for (first_options, options, is_accepted) in [
        ("--timezone Asia/Shanghai", "", false),
        ("--timezone Asia/Shanghai", "--timezone Europe/Berlin", false),
        ("", "--timezone Europe/Berlin", false),
        ("", "--timezone UTC", true),
        ("--timezone Asia/Shanghai", "--timezone asia/shanghai", true),
    ] {
        let directory = TestDirectory::new();
        let first_rows = format!("{PASS_HEADER}A,2024-03-04T08:00Z,Gate\n");
        directory.write_file("first.csv", &first_rows);
        directory.write_file("grown.csv", first_rows + "A,2024-03-05T08:00Z,Gate\n");
        ingest_in_process(&directory, &format!("first.csv {first_options}")).unwrap();
        let outcome = ingest_in_process(&directory, &format!("grown.csv {options}"));
        let actual = (outcome.is_ok(), directory.read_coverage("shard").records);
        assert_eq!(actual, (is_accepted, 1 + u64::from(is_accepted)), "{first_options}, then {options}");
    }
}
