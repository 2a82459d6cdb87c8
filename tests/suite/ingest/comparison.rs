//! Compares the ingest of a few small files with that of a clean file.

use myrmex_ingest::IngestReport;

use crate::fixtures::{TestDirectory, assert_contains_all};
use crate::storage::shards::{ingest_in_process, read_stored_rows};

/// The name and the text of each file.
pub type TextFiles<'a> = &'a [(&'a str, &'a str)];

pub fn write_site(files: TextFiles<'_>) -> TestDirectory {
    let directory = TestDirectory::new();
    for (name, text) in files {
        directory.write_file(&format!("site/{name}"), text);
    }
    directory
}

/// Returns the stored rows and the report.
#[track_caller]
pub fn ingest_site(files: TextFiles<'_>, options: &str) -> (Vec<String>, IngestReport) {
    let directory = write_site(files);
    let report = ingest_in_process(&directory, &format!("site {options}"));
    let report = report.unwrap_or_else(|error| panic!("{files:?} {options}: {error:#}"));
    (read_stored_rows(&directory, "shard"), report)
}

/// Asserts that `files` give the same records as `expected_csv`, which is read without options.
#[track_caller]
pub fn assert_reads_as(files: TextFiles<'_>, options: &str, expected_csv: &str) -> IngestReport {
    let (rows, report) = ingest_site(files, options);
    assert_eq!(rows, ingest_site(&[("expected.csv", expected_csv)], "").0, "{files:?} {options}");
    report
}

/// Asserts that the ingest fails with all `phrases`, and returns its message.
#[track_caller]
pub fn assert_stops(files: TextFiles<'_>, options: &str, phrases: &[&str]) -> String {
    let Err(error) = ingest_in_process(&write_site(files), &format!("site {options}")) else {
        panic!("{files:?} {options}: the ingest succeeded");
    };
    let message = format!("{error:#}");
    assert_contains_all(&message, phrases);
    message
}
