//! Compares `search` with a filter of the generated rows, and tests its refusals.

use std::collections::BTreeSet;
use std::path::PathBuf;

use myrmex_model::time::{HOUR, LocalTime, MINUTE};

use crate::fixtures::pass_generator::{PlateRead, TrafficGenerator, format_checkpoint, make_timestamp};
use crate::fixtures::processes::run_checked;
use crate::fixtures::track_generator::TrackGenerator;
use crate::fixtures::{
    MYRMEX, NODE, PASS_HEADER, StageResult, TestDirectory, assert_contains_all, format_pass, run_stage,
};
use crate::stages::plates::{add_misread, with_regular_vehicle};

/// Has the vehicles C000 to C059, and AB80 with the misread A880.
pub fn generate_traffic() -> TrafficGenerator {
    let mut traffic = with_regular_vehicle(TrafficGenerator::with_background_traffic(60, 7));
    add_misread(&mut traffic, 2, (3, 0), "A880");
    traffic
}

/// Returns the sites as files, and as the shards `even` and `odd`.
pub fn write_sites(traffic: &TrafficGenerator, directory: &TestDirectory) -> [Vec<PathBuf>; 2] {
    let files = traffic.write_sites(directory);
    let shards = ["even", "odd"].map(|site| {
        directory.run_command(NODE, &format!("ingest --data {site} sites/{site}"));
        directory.get_path(site)
    });
    [files, shards.into()]
}

/// Returns the sorted first columns of `records.csv` for the reads that `is_selected` accepts.
pub fn format_records(traffic: &TrafficGenerator, is_selected: impl Fn(&PlateRead) -> bool) -> Vec<String> {
    let format_read = |read: &PlateRead| {
        format!("{} {} {}", read.plate, read.time.format_iso(None), format_checkpoint(read.junction))
    };
    BTreeSet::from_iter(traffic.reads.iter().filter(|read| is_selected(read)).map(format_read))
        .into_iter()
        .collect()
}

pub fn read_records(result: &StageResult) -> Vec<String> {
    result.read_columns("records", &["vehicle", "time", "checkpoint"])
}

fn format_visit(read: &PlateRead, from: LocalTime, to: LocalTime) -> String {
    let checkpoint = format_checkpoint(read.junction).to_lowercase();
    format!("{checkpoint}@{}/{}", from.format_iso(None), to.format_iso(None))
}

/// Passes each of `arguments` whole, since it may contain spaces.
fn run_search(directory: &TestDirectory, sites: &str, arguments: &[String]) -> StageResult {
    let mut command = directory.build_command(MYRMEX, &format!("run search {sites} --out out"));
    run_checked(command.args(arguments));
    directory.open_result("out")
}

#[test]
fn a_vehicle_search_lists_the_rows_of_the_matching_ids() {
    let (traffic, directory) = (generate_traffic(), TestDirectory::new());
    let [files, shards] = write_sites(&traffic, &directory);
    let pseudonym = myrmex_support::keyfile::LOCAL_KEY.pseudonymise_plate("C007").vehicle;
    for (options, expected_ids) in [
        ("--vehicle ab80", "AB80"),
        ("--vehicle c001,C002 ｃ003 --vehicle C001 NOBODY", "C001 C002 C003"),
        ("--vehicle C?11 *80", "C011 AB80 A880"),
        ("--vehicle *59", "C059"),
        ("--vehicle 4b8o --fuzzy", "AB80 A880"),
        ("--vehicle A88? --look-alikes 8B", "AB80 A880"),
        (&format!("--vehicle {pseudonym}"), "C007"),
    ] {
        let expected = format_records(&traffic, |read| expected_ids.split(' ').any(|id| id == read.plate));
        let [from_files, from_shards] =
            [&files, &shards].map(|sites| run_stage(&format!("search {options}"), sites));
        assert_eq!(read_records(&from_shards), expected, "{options}");
        assert_eq!(from_shards.read_table("matches").len(), expected_ids.split(' ').count());
        assert_eq!(from_files.read_tables(), from_shards.read_tables());
        assert_eq!(from_shards.read_hints().contains("--vehicle: NOBODY"), options.contains("NOBODY"));
    }

    directory.write_file("ids.csv", "\u{feff}case;Plate\r\n\r\n1;c 004\r\n2;C005\r\n");
    directory.run_command(
        MYRMEX,
        "run search even odd --vehicle-file ids.csv --vehicle AB80 --to 2024-03-06T08:03 --out out",
    );
    let is_selected = |read: &PlateRead| {
        ["C004", "C005", "AB80"].contains(&&*read.plate) && read.time < make_timestamp(2, 8, 3)
    };
    let result = directory.open_result("out");
    assert_eq!(read_records(&result), format_records(&traffic, is_selected));
    assert_contains_all(&result.read_text("report.html"), &["\"title\":\"Timeline\"", "\"paths\":[[["]);
}

#[test]
fn a_visit_search_lists_the_vehicles_that_made_all_visits() {
    let (mut traffic, directory) = (generate_traffic(), TestDirectory::new());
    write_sites(&traffic, &directory);
    // Both of these sites have every checkpoint.
    let rows = traffic
        .reads
        .iter()
        .map(|read| format_pass(&read.plate, read.time, &format_checkpoint(read.junction)));
    let rows = Vec::from_iter(rows);
    for (offset, file) in ["a.csv", "b.csv"].into_iter().enumerate() {
        directory.write_file(
            file,
            PASS_HEADER.to_owned() + &String::from_iter(rows[offset..].iter().step_by(2).cloned()),
        );
    }
    let mut match_counts = BTreeSet::new();
    for case in 0..8 {
        let first = traffic.sample_range(0..traffic.reads.len() as i64 - 3) as usize;
        let margin = if case % 2 == 0 { MINUTE } else { 30 * HOUR };
        let reads = &traffic.reads[first..first + 1 + case % 3];
        // The read is at the inclusive start of its range.
        let get_range = |read: &PlateRead| read.time..read.time + margin;
        let is_in_visit = |visit: &PlateRead, read: &PlateRead| {
            read.junction == visit.junction && get_range(visit).contains(&read.time)
        };
        let is_match = |plate: &str| {
            reads
                .iter()
                .all(|visit| traffic.reads.iter().any(|read| read.plate == plate && is_in_visit(visit, read)))
        };
        let includes_all_records = case >= 5;
        let expected = format_records(&traffic, |read| {
            (includes_all_records || reads.iter().any(|visit| is_in_visit(visit, read)))
                && is_match(&read.plate)
        });
        let mut arguments = vec!["--visited".to_owned()];
        arguments
            .extend(reads.iter().map(|read| format_visit(read, get_range(read).start, get_range(read).end)));
        arguments.extend(includes_all_records.then(|| "--all-records".into()));
        for sites in ["even odd", "a.csv b.csv"] {
            let result = run_search(&directory, sites, &arguments);
            assert_eq!(read_records(&result), expected, "{sites} {arguments:?}");
            match_counts.insert(result.read_table("matches").len());
        }
    }
    assert!(match_counts.len() >= 3, "{match_counts:?}");

    let visit = "Gate 0-0@2024-03-04/2024-03-11";
    let result =
        run_search(&directory, "even odd", &["--visited", visit, "--vehicle", "a*"].map(String::from));
    assert_eq!(result.read_columns("matches", &["vehicle", "records", "match"]), ["AB80 7 wildcard"]);
}

#[test]
fn fixes_are_listed_with_their_positions() {
    let (fleet, directory) = (TrackGenerator::with_shuttles([8.0, 50.0], 4, 1), TestDirectory::new());
    fleet.write_sites(&directory, "files", |_| 0);
    directory.run_command(NODE, "ingest --data fleet files/0.csv");
    let parse_row = |row: &str| {
        let cells = Vec::from_iter(row.trim().split([',', ' ']));
        (cells[0].to_owned(), cells[1].to_owned(), [2, 3].map(|index| cells[index].parse::<f64>().unwrap()))
    };
    let expected =
        Vec::from_iter(fleet.iter_rows().filter(|row| row.starts_with("TAXI-2,")).map(|row| parse_row(row)));
    let result = run_stage("search --vehicle taxi-2", &[directory.get_path("fleet")]);
    let actual = result.read_columns("records", &["vehicle", "time", "lon", "lat"]);
    assert_eq!(Vec::from_iter(actual.iter().map(|row| parse_row(row))), expected);
    let error =
        directory.run_expecting_failure(MYRMEX, "run search fleet --visited G1@2024-03-04/12:00 --out out");
    assert_contains_all(&error, &["no checkpoints"]);
}

#[test]
fn an_empty_result_is_explained_and_bad_input_is_refused() {
    let directory = TestDirectory::new();
    let [_, shards] = write_sites(&generate_traffic(), &directory);
    let result = run_stage("search --vehicle AB-8O", &shards);
    assert_eq!(result.read_text("matches.csv").lines().count(), 1);
    assert_contains_all(&result.read_summary()["headlines"].to_string(), &["No vehicle matches"]);
    assert_contains_all(&result.read_hints(), &["nearest spellings are AB80, A880."]);
    let result = run_search(&directory, "even odd", &["--visited=Gate 0-0@2025-03-04/09:00".into()]);
    assert_contains_all(&result.read_hints(), &["has no pass", "The records are from 2024-03-04"]);

    directory.write_file("empty.txt", "plate\n");
    for (options, expected) in [
        ("", "give --vehicle PLATE or --visited"),
        ("--vehicle *", "most of a site"),
        ("--vehicle AB80 ????", "most of a site"),
        ("--vehicle AB80,", "empty value"),
        ("--vehicle C*", "most of the records of 2 sites (even, odd)"),
        ("--vehicle AB80 --max-records 100", "more than 100 records"),
        ("--vehicle AB80 --max-records 10", "more than 10 records"),
        ("--visited Gate3-4@2024-03-04/09:00", "the nearest names are \"Gate 3-4\""),
        ("--visited G@2024-03-05/2024-03-04", "reversed"),
        ("--vehicle-file empty.txt", "lists no vehicle"),
        ("--vehicle-file missing.txt", "cannot read --vehicle-file missing.txt"),
    ] {
        let error =
            directory.run_expecting_failure(MYRMEX, &format!("run search even odd --out refused {options}"));
        assert_contains_all(&error, &[expected]);
    }
}
