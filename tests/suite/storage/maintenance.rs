//! Shard maintenance: repeated and growing source files, chunk merging, pruning and erasure.

use std::sync::atomic::{AtomicBool, Ordering};

use myrmex_ingest::watch_directory;
use myrmex_model::record_filter::RecordFilter;
use myrmex_model::time::{DAY, HOUR, MINUTE, SECOND};
use myrmex_storage::Snapshot;
use proptest::prelude::*;

use crate::fixtures::{
    FIX_HEADER, MONDAY, MYRMEX, NODE, PASS_HEADER, TestDirectory, assert_contains_all,
    create_proptest_config, format_fix, format_pass, generate_weekly_trips, is_on_disk, open_worker,
};
use crate::storage::fix_views::{read_shard_tracks, read_tracks};
use crate::storage::shards::{ingest_in_process, read_stored_rows};

fn read_coverage(directory: &TestDirectory, shard: &str) -> serde_json::Value {
    serde_json::to_value(Snapshot::open(&directory.get_path(shard)).unwrap().coverage).unwrap()
}

proptest! {
    #![proptest_config(create_proptest_config(8))]

    #[test]
    fn incremental_ingests_of_a_growing_file_match_a_single_ingest(
        rows in prop::collection::btree_set((0..72i64, 0..4u8, 0..5u8), 20..60),
        step in 1..6usize,
    ) {
        let incremental = TestDirectory::new();
        let single_pass = TestDirectory::new();
        let format_row = |&(hour, vehicle, lon): &(i64, u8, u8)| {
            format_fix(&format!("v{vehicle}"), MONDAY + hour * HOUR, lon.into(), 0.0)
        };
        let mut text = FIX_HEADER.to_owned() + &format_fix("A", MONDAY, 8.0, 50.0).repeat(2);
        for lines in Vec::from_iter(rows.iter().map(format_row)).chunks(step) {
            text += &lines.concat();
            incremental.write_file("a.csv", &text);
            ingest_in_process(&incremental, "a.csv").unwrap();
        }
        prop_assert_eq!(ingest_in_process(&incremental, "a.csv").unwrap().stored, 0);
        single_pass.write_file("a.csv", &text);
        ingest_in_process(&single_pass, "a.csv").unwrap();
        prop_assert_eq!(read_shard_tracks(&incremental, "shard"), read_shard_tracks(&single_pass, "shard"));
        prop_assert_eq!(read_coverage(&incremental, "shard"), read_coverage(&single_pass, "shard"));
        prop_assert!(incremental.list_files("shard/chunks").len() < 8);
    }
}

#[test]
fn merged_chunks_give_the_same_groups() {
    let directory = TestDirectory::new();
    let trips = generate_weekly_trips(&["a 1", "B", "C"], MONDAY);
    for rows in Vec::from_iter(trips.split_inclusive('\n')).chunks(6) {
        directory.write_file("drop.csv", PASS_HEADER.to_owned() + &rows.concat());
        ingest_in_process(&directory, "drop.csv").unwrap();
    }
    assert_eq!(directory.list_files("shard/chunks").len(), 1);
    directory.write_file("whole/shard/a.csv", PASS_HEADER.to_owned() + &trips);
    directory.run_command(MYRMEX, "run groups shard --out merged");
    directory.run_command(MYRMEX, "run groups whole/shard --out direct");
    assert_eq!(directory.open_result("merged").read_tables(), directory.open_result("direct").read_tables());
}

#[test]
fn a_job_keeps_its_records_through_ingests_and_merges_and_fails_once_some_are_removed() {
    let directory = TestDirectory::new();
    let ingest_fix = |minute: i64| {
        directory.write_file(
            "a.csv",
            FIX_HEADER.to_owned() + &format_fix("A", MONDAY - minute * MINUTE, 8.0, 50.0),
        );
        ingest_in_process(&directory, "a.csv").unwrap();
    };
    (0..3).for_each(ingest_fix);
    let expected = read_shard_tracks(&directory, "shard");
    let serialized_snapshot =
        serde_json::to_string(&Snapshot::open(&directory.get_path("shard")).unwrap()).unwrap();
    let reopen_job = || {
        open_worker(
            "site",
            &directory,
            serde_json::from_str(&serialized_snapshot).unwrap(),
            &RecordFilter::default(),
        )
        .unwrap()
    };
    (3..20).for_each(ingest_fix);
    assert!(directory.list_files("shard/chunks").iter().all(|chunk| !chunk.ends_with("_r1.parquet")));
    directory.run_command(NODE, "forget --data shard NOBODY --allow-unknown");
    let mut running = reopen_job();
    assert_eq!(read_tracks(&mut running).unwrap(), expected);

    directory.run_command(NODE, "prune --data shard --before 2024-03-04");
    for mut job in [running, reopen_job()] {
        assert_contains_all(&read_tracks(&mut job).unwrap_err().to_string(), &["pruned or forgotten"]);
    }
}

#[test]
fn a_forgotten_vehicle_is_erased_from_disk_and_is_not_ingested_again() {
    let directory = TestDirectory::new();
    let other_rows = generate_weekly_trips(&["B", "C"], MONDAY) + "B,soon,Gate 1\n";
    let erased_rows = generate_weekly_trips(&["zq 77 XK"], MONDAY)
        + "ZQ77XK,soon,Gate 1\nZQ 77 XK,2024-03-04 08:00\n\"zq77xk,2024-03-04 08:00,Gate 1\n";
    directory.write_file("a.csv", PASS_HEADER.to_owned() + &other_rows + &erased_rows);
    directory.write_file("b.csv", PASS_HEADER.to_owned() + &other_rows);
    directory.run_command(NODE, "ingest --data shard a.csv");
    directory.run_command(NODE, "ingest --data without b.csv");
    let has_trace =
        || ["ZQ77XK", "ZQ 77 XK"].iter().any(|plate| is_on_disk(&directory.get_path("shard"), plate));
    assert!(has_trace());

    assert_contains_all(
        &directory.run_command(NODE, "forget --data shard Zq77xk"),
        &["16 records", "3 rejected"],
    );
    assert_eq!(directory.read_coverage("shard").records, 32);
    assert!(!has_trace() && is_on_disk(&directory.get_path("shard/rejected"), "B,SOON"));
    assert_contains_all(&directory.run_command(NODE, "ingest --data shard a.csv"), &["16 forgotten"]);
    assert_eq!(directory.read_coverage("shard").records, 32);
    assert!(!has_trace());
    assert_eq!(read_stored_rows(&directory, "shard"), read_stored_rows(&directory, "without"));
    assert_contains_all(
        &directory.run_expecting_failure(NODE, "forget --data nowhere A"),
        &["no shard", "nowhere"],
    );
}

#[test]
fn a_forgotten_placeholder_and_a_vehicle_named_by_its_file_are_erased_from_disk() {
    let directory = TestDirectory::new();
    for vehicle in ["GOAT77", "GOAT88"] {
        directory.write_file(
            &format!("herd/{vehicle}.csv"),
            "time,lon,lat\n2024-03-04 08:00,8,50\n2024-03-04 08:01,0,0\n",
        );
    }
    directory.run_command(NODE, "ingest --data goats herd");
    directory.run_command(NODE, "forget --data goats goat77");
    assert!(
        !is_on_disk(&directory.get_path("goats"), "GOAT77")
            && is_on_disk(&directory.get_path("goats"), "GOAT88")
    );

    let placeholder_rows: String = (0..8640)
        .map(|index| {
            format_pass("ZZ999", MONDAY + DAY + index * 10 * SECOND, &format!("G{}", index * 17 % 40))
        })
        .collect();
    directory.write_file(
        "1.csv",
        PASS_HEADER.to_owned() + &format_pass("ZZ999", MONDAY, "G1") + &format_pass("A", MONDAY, "G1"),
    );
    directory.write_file("2.csv", PASS_HEADER.to_owned() + &placeholder_rows);
    ["1.csv", "2.csv"].iter().for_each(|file| drop(ingest_in_process(&directory, file).unwrap()));
    assert!(
        !serde_json::to_string(&Snapshot::open(&directory.get_path("shard")).unwrap())
            .unwrap()
            .contains("ZZ999")
    );
    assert_contains_all(
        &directory.run_command(NODE, "forget --data shard ZZ999"),
        &["1 record", "8,640 rejected"],
    );
    assert_eq!(directory.read_coverage("shard").records, 1);
    assert!(!is_on_disk(&directory.get_path("shard"), "ZZ999"));
}

#[test]
fn pruned_days_are_deleted_permanently_and_later_days_are_retained() {
    let directory = TestDirectory::new();
    let old_rows = format_fix("OLDONE", MONDAY, 8.0, 50.0)
        + &format_fix("OLDZERO", MONDAY, 0.0, 0.0)
        + "OLDBAD,soon,8,50\n";
    let new_rows = format_fix("A", MONDAY + DAY, 8.0, 50.0) + &format_fix("NEWZERO", MONDAY + DAY, 0.0, 0.0);
    directory.write_file("a.csv", FIX_HEADER.to_owned() + &old_rows + &new_rows);
    directory.run_command(NODE, "ingest --data shard a.csv");
    assert_contains_all(
        &directory.run_command(NODE, "prune --data shard --before 2024-03-05"),
        &["1 record", "2 rejected"],
    );
    assert_eq!(directory.read_coverage("shard").records, 1);
    assert_contains_all(
        &directory.run_command(NODE, "ingest --data shard a.csv"),
        &["2 from before", "prune"],
    );
    assert_eq!(directory.read_coverage("shard").records, 1);
    assert!(!["OLDONE", "OLDZERO", "OLDBAD"].iter().any(|id| is_on_disk(&directory.get_path("shard"), id)));
    assert!(is_on_disk(&directory.get_path("shard"), "NEWZERO"));
    assert_eq!(read_shard_tracks(&directory, "shard"), [format_fix("A", MONDAY + DAY, 8.0, 50.0)]);

    assert_contains_all(
        &directory.run_command(NODE, "prune --data shard --before 2024-04-01 --yes"),
        &["no records"],
    );
    directory.write_file("b.csv", FIX_HEADER.to_owned() + "A,2024-04-01 08:00,8,50");
    directory.run_command(NODE, "ingest --data shard b.csv");
    assert_eq!(directory.read_coverage("shard").records, 1);
}

#[test]
fn a_watched_directory_is_ingested_until_the_node_stops() {
    let directory = TestDirectory::new();
    let is_stopped = AtomicBool::new(false);
    let mut text = FIX_HEADER.to_owned() + &format_fix("A", MONDAY, 8.0, 50.0);
    directory.write_file("drop/a.csv", &text);
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(60);
    let should_stop = || is_stopped.load(Ordering::Relaxed) || std::time::Instant::now() > deadline;
    let wait_for_records = |records: u64| {
        while !should_stop()
            && !Snapshot::open(&directory.get_path("shard"))
                .is_ok_and(|snapshot| snapshot.coverage.records == records)
        {
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            watch_directory(
                &directory.get_path("shard"),
                &directory.get_path("drop"),
                &Default::default(),
                0,
                &should_stop,
                &|error| panic!("{error:?}"),
            )
            .unwrap()
        });
        wait_for_records(1);
        text += &format_fix("A", MONDAY + HOUR, 8.0, 50.0);
        directory.write_file("drop/a.csv", &text);
        directory.write_file("drop/later/b.csv", FIX_HEADER.to_owned() + &format_fix("B", MONDAY, 8.0, 50.0));
        wait_for_records(3);
        is_stopped.store(true, Ordering::Relaxed);
    });
    assert_eq!(
        read_shard_tracks(&directory, "shard"),
        [&text[FIX_HEADER.len()..], &format_fix("B", MONDAY, 8.0, 50.0)]
    );
}
