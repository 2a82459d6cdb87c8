//! `--checkpoints` gives the result of the passes at those checkpoints.

use serde_json::json;

use crate::fixtures::{
    MONDAY, MYRMEX, NODE, PASS_HEADER, TestDirectory, assert_contains_all, format_pass, generate_weekly_trips,
};
use myrmex_model::time::HOUR;

#[test]
fn the_filter_equals_a_site_of_only_those_checkpoints() {
    let directory = TestDirectory::new();
    let rows = generate_weekly_trips(&["A1", "B2", "C3"], MONDAY + 8 * HOUR).replace("Gate ", "G")
        + &format_pass("A1", MONDAY, "Lane");
    let selected_rows = rows.split_inclusive('\n').filter(|row| !row.contains("G2") && !row.contains("Lane"));
    directory.write_file("selected/north.csv", PASS_HEADER.to_owned() + &String::from_iter(selected_rows));
    directory.write_file("north.csv", PASS_HEADER.to_owned() + &rows);
    directory.write_file("south.csv", PASS_HEADER.to_owned() + &format_pass("A1", MONDAY, "G9"));
    directory.run_command(NODE, "ingest --data north north.csv");
    let run_groups = |arguments: &str| {
        directory.run_command(MYRMEX, &format!("run groups {arguments} --out out"));
        let result = directory.open_result("out");
        (result.read_table("descriptions"), result.read_summary())
    };
    let (expected, _) = run_groups("selected/north.csv");
    assert_eq!(expected[0]["route"], "G1 > G3 > G4");
    for site in ["north", "north.csv"] {
        let (actual, summary) = run_groups(&format!("{site} south.csv --checkpoints g1,G3 --checkpoints G4"));
        assert_eq!(actual, expected);
        assert_eq!(summary["scope"]["checkpoints"], json!(["g1", "G3", "G4"]));
        assert_eq!([&summary["records"], &summary["sites"][0]["checkpoints"]], [36, 3]);
    }

    for (program, command_line, expected) in [
        (
            MYRMEX,
            "run groups north south.csv --checkpoints G1,Line --out out",
            "\"Line\" of --checkpoints: the nearest names are \"Lane\"",
        ),
        (MYRMEX, "run groups north --checkpoints G1, --out out", "empty name"),
        (
            MYRMEX,
            "run groups north --checkpoints lane --min-vehicles 3 --out out",
            "enough vehicles at those checkpoints",
        ),
        (NODE, "explain groups --data north --checkpoints lane", "no records of enough vehicles"),
        (NODE, "explain groups --data north --checkpoints G7", "the nearest names"),
    ] {
        assert_contains_all(&directory.run_expecting_failure(program, command_line), &[expected]);
    }
    assert_contains_all(
        &directory.run_command(NODE, "explain groups --data north --checkpoints g1"),
        &["allows this job"],
    );
}
