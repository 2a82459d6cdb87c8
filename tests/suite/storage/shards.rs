//! Tests the on-disk shard that an ingest writes.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use clap::{Args, Command, FromArgMatches};
use indicatif::ProgressBar;
use myrmex_ingest::{Ingest, IngestOptions, IngestReport, Sources};
use myrmex_model::time::{DAY, SECOND};
use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::fixtures::{
    MONDAY, MYRMEX, NODE, PASS_HEADER, TestDirectory, assert_contains_all, format_pass, generate_weekly_trips,
};

/// Runs the equivalent of `myrmex-node ingest --data shard` in this process. `line` is a path followed by
/// options.
pub fn ingest_in_process(directory: &TestDirectory, line: &str) -> anyhow::Result<IngestReport> {
    let arguments: Vec<&str> = line.split_whitespace().collect();
    let options = IngestOptions::from_arg_matches(
        &IngestOptions::augment_args(Command::new("")).try_get_matches_from(&arguments)?,
    )?;
    let sources = Sources::from_paths(&[directory.get_path(arguments[0])], &options)?;
    Ingest { sources: &sources, memory_bytes: 1 << 20, part: None, progress: &ProgressBar::hidden() }
        .into_shard(&directory.get_path("shard"))
}

/// Returns the rows of a shard's chunks, read with a generic Parquet reader.
pub fn read_stored_rows(directory: &TestDirectory, shard: &str) -> Vec<String> {
    let chunks = directory.list_files(&format!("{shard}/chunks")).into_iter();
    let readers = chunks.map(|name| {
        SerializedFileReader::new(File::open(directory.get_path(&format!("{shard}/chunks/{name}"))).unwrap())
            .unwrap()
    });
    readers
        .flat_map(|reader| {
            reader.get_row_iter(None).unwrap().map(|row| row.unwrap().to_string()).collect::<Vec<_>>()
        })
        .collect()
}

#[test]
fn chunks_are_plain_parquet_and_the_catalogue_records_its_format_version() {
    let directory = TestDirectory::new();
    directory.write_file(
        "a.csv",
        "HPHM,JGSJ,JGDD,XSFX,XSSD,CSYS\ns 032v0,20130521073907,Suyuan road,1,41.5,A\n001,20130521073908,B,,,",
    );
    directory.run_command(NODE, "ingest --data shard a.csv --timezone Asia/Shanghai");
    let rows = read_stored_rows(&directory, "shard");
    assert_contains_all(
        &rows[0],
        &[
            "vehicle: \"S032V0\"",
            "2013-05-20 23:39:07",
            "checkpoint: \"Suyuan road\"",
            "direction: \"1\"",
            "speed: 41.5",
            "utc_offset_minutes: 480",
            "vehicle_as_read: \"s 032v0\"",
        ],
    );
    assert_contains_all(
        &rows[1],
        &["vehicle: \"001\"", "direction: null", "speed: null", "vehicle_as_read: null"],
    );
    assert_eq!(fs::metadata(directory.get_path("shard")).unwrap().permissions().mode() & 0o077, 0);

    let catalogue = rusqlite::Connection::open(directory.get_path("shard/catalogue.sqlite")).unwrap();
    assert_eq!(catalogue.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)).unwrap(), 3);
    catalogue.pragma_update(None, "user_version", 99).unwrap();
    for (program, line) in [(NODE, "ingest --data shard a.csv"), (MYRMEX, "run classes shard --out result")] {
        assert_contains_all(&directory.run_expecting_failure(program, line), &["format 99", "upgrade"]);
    }
    assert_eq!(read_stored_rows(&directory, "shard"), rows);
}

#[test]
fn a_shard_filled_in_overlapping_parts_gives_the_same_result_as_the_file() {
    let directory = TestDirectory::new();
    let trips = generate_weekly_trips(&["A", "B", "C"], MONDAY);
    let rows: Vec<&str> = trips.split_inclusive('\n').collect();
    directory.write_file("whole/site/a.csv", PASS_HEADER.to_owned() + &trips + rows[0]);
    directory.write_file("late.csv", PASS_HEADER.to_owned() + &rows[20..].concat());
    directory.write_file(
        "early.csv",
        PASS_HEADER.to_owned() + &rows[..20].concat() + &rows[20..30].concat().to_lowercase(),
    );
    directory.run_command(NODE, "ingest --data site late.csv");
    assert_contains_all(
        &directory.run_command(NODE, "ingest --data site early.csv"),
        &["20 stored", "10 duplicates", "0 rejected"],
    );
    assert_eq!(directory.read_coverage("site").records, 48);
    directory.run_command(NODE, "ingest --data site early.csv late.csv");
    assert_eq!(directory.read_coverage("site").records, 48);
    directory.run_command(MYRMEX, "run groups site --out from-shard");
    directory.run_command(MYRMEX, "run groups whole/site --out from-file");
    assert_eq!(directory.open_result("from-file").read_summary()["duplicates"], 1);
    assert_eq!(
        directory.open_result("from-shard").read_tables(),
        directory.open_result("from-file").read_tables()
    );
}

#[test]
fn a_failed_ingest_changes_nothing() {
    let directory = TestDirectory::new();
    directory.write_file("a.csv", PASS_HEADER.to_owned() + &format_pass("A", MONDAY, "Gate"));
    directory.write_file("b.csv", PASS_HEADER.to_owned() + &format_pass("B", MONDAY + DAY, "Gate"));
    directory.write_file("bad.csv", PASS_HEADER.to_owned() + "C,soon,Gate");
    directory.run_expecting_failure(NODE, "ingest --data shard a.csv bad.csv");
    assert_eq!(directory.list_files("shard"), [""; 0]);

    directory.run_command(NODE, "ingest --data shard a.csv");
    let before = (
        directory.list_files("shard"),
        read_stored_rows(&directory, "shard"),
        fs::read(directory.get_path("shard/catalogue.sqlite")).unwrap(),
    );
    directory.run_expecting_failure(NODE, "ingest --data shard b.csv bad.csv");
    assert_contains_all(
        &directory.run_expecting_failure(NODE, "ingest --data shard b.csv --timezone UTC"),
        &["no zone"],
    );
    assert!(
        before
            == (
                directory.list_files("shard"),
                read_stored_rows(&directory, "shard"),
                fs::read(directory.get_path("shard/catalogue.sqlite")).unwrap()
            )
    );
}

#[test]
fn orphan_files_of_a_killed_ingest_are_ignored_and_deleted_but_user_files_are_retained() {
    let directory = TestDirectory::new();
    directory.write_file("a.csv", PASS_HEADER.to_owned() + &format_pass("A", MONDAY, "Gate"));
    directory.run_command(NODE, "ingest --data shard a.csv");
    for orphan in ["shard/chunks/2024-03-05_1_r2.parquet", "shard/staging/half", "shard/chunks/notes.txt"] {
        directory.write_file(orphan, "half");
    }
    directory.run_command(MYRMEX, "run classes shard --out result");
    directory.run_command(NODE, "ingest --data shard a.csv");
    assert_eq!(directory.list_files("shard/chunks"), ["2024-03-04_1_r1.parquet", "notes.txt"]);
    assert_eq!(directory.list_files("shard"), ["catalogue.sqlite", "chunks", "rejected", "scans"]);

    directory.write_file("mine/staging/thesis.txt", "precious");
    assert_contains_all(&directory.run_expecting_failure(NODE, "ingest --data mine a.csv"), &["staging/"]);
    assert_eq!(directory.read_file("mine/staging/thesis.txt"), "precious");
}

#[test]
fn a_corrupted_chunk_fails_the_job_by_name_and_leaves_no_result() {
    let directory = TestDirectory::new();
    directory.write_file("a.csv", PASS_HEADER.to_owned() + &format_pass("A", MONDAY, "Gate"));
    directory.run_command(NODE, "ingest --data north a.csv");
    directory.write_file("north/chunks/2024-03-04_1_r1.parquet", "damaged");
    assert_contains_all(
        &directory.run_expecting_failure(MYRMEX, "run groups north --out result"),
        &["site north", "2024-03-04_1_r1.parquet"],
    );
    assert_eq!(directory.list_files(""), ["a.csv", "north"]);
}

#[test]
fn unsorted_rows_above_the_memory_limit_are_partitioned_by_date_and_keep_their_line_numbers() {
    let directory = TestDirectory::new();
    let row_count = 450_000;
    let format_row = |index: i64| {
        if index % 100_000 == 7 {
            "broken\n".into()
        } else {
            format_pass(&format!("V{}", index % 9973), MONDAY + index * 7919 % row_count * SECOND, "Gate")
        }
    };
    directory
        .write_file("a.csv", PASS_HEADER.to_owned() + &(0..row_count).map(format_row).collect::<String>());
    directory.run_command(NODE, "ingest --data shard a.csv --memory 1MiB");
    let coverage = directory.read_coverage("shard");
    assert_eq!((coverage.records, coverage.rejected), (449_995, 5));
    assert_eq!(directory.list_files("shard/chunks"), ["2024-03-04_1_r1.parquet", "2024-03-07_1_r1.parquet"]);
    let rejected = crate::fixtures::read_csv(&directory.get_path("shard/rejected/rows_r1.csv"));
    assert_eq!(
        rejected.iter().map(|row| row["line"].as_str()).collect::<Vec<_>>(),
        ["9", "100009", "200009", "300009", "400009"]
    );
}

#[test]
fn a_time_range_lists_its_gaps_regardless_of_longer_gaps_outside_it() {
    let directory = TestDirectory::new();
    let rows: String =
        (0..=100).step_by(4).chain([103]).map(|day| format_pass("A", MONDAY + day * DAY, "Gate")).collect();
    directory.write_file("a.csv", PASS_HEADER.to_owned() + &rows);
    for (filter_options, gap_count, listed_count) in
        [("", 26, 20), ("--from 2024-03-08", 25, 20), ("--from 2024-06-12", 1, 1)]
    {
        directory.run_command(MYRMEX, &format!("run classes a.csv {filter_options} --out result"));
        let site = &directory.open_result("result").read_summary()["sites"][0];
        assert_eq!(site["gap_count"], gap_count, "{filter_options}");
        assert_eq!(site["gaps"].as_array().unwrap().len(), listed_count, "{filter_options}");
    }
}
