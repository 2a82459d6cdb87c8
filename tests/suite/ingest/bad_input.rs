//! Invalid rows are rejected. Invalid files and options fail with their cause and write no output.

use myrmex_model::time::MINUTE;
use proptest::prelude::*;

use crate::fixtures::{
    MONDAY, MYRMEX, PASS_HEADER, TestDirectory, assert_contains_all, create_proptest_config, format_pass,
    generate_weekly_trips, run_stage, run_stage_with,
};

#[test]
fn malformed_rows_are_listed_with_file_line_and_reason_and_change_no_group() {
    let directory = TestDirectory::new();
    let valid_rows = generate_weekly_trips(&["A", "B"], MONDAY);
    let invalid_rows = [
        (&b"A,yesterday,Gate 1"[..], "unreadable time"),
        (b"A,2024-03-04 08:00:00", "wrong number of columns"),
        (b"A,2024-03-04 08:00:00,Gate,1", "wrong number of columns"),
        (b",2024-03-04 08:00:00,Gate 1", "missing vehicle"),
        (b"A,2024-03-04 08:00:00, ", "missing checkpoint"),
        (b"A,\"2024-03-04 08:00:00,Gate 1", "unclosed quote"),
        (b"A\xff,2024-03-04 08:00:00,Gate 1", "not UTF-8 text"),
    ];
    directory.write_file(
        "north/passes.csv",
        [
            PASS_HEADER.as_bytes(),
            &invalid_rows.map(|(row, _)| [row, b"\n"].concat()).concat(),
            valid_rows.as_bytes(),
        ]
        .concat(),
    );
    directory.run_command(MYRMEX, "run groups north --out result");
    assert_eq!(
        directory.open_result("result").read_summary()["rejected_by_reason"]["wrong number of columns"],
        2
    );
    let result = directory.open_result("result");
    assert_eq!(
        (&result.read_summary()["records"], &result.read_summary()["rejected"]),
        (&32.into(), &7.into())
    );
    for (index, row) in result.read_table("rejected").iter().enumerate() {
        let actual = ["site", "file", "line", "reason"].map(|column| row[column].as_str());
        assert_eq!(actual, ["north", "north/passes.csv", &(index + 2).to_string(), invalid_rows[index].1]);
    }
    assert_eq!(
        result.read_groups(),
        run_stage("groups", &[directory.write_file("clean.csv", PASS_HEADER.to_owned() + &valid_rows)])
            .read_groups()
    );
}

#[test]
fn an_invalid_file_fails_with_its_cause() {
    let row = format_pass("A", MONDAY, "Gate");
    let latin1 =
        [PASS_HEADER.as_bytes(), &b"A,2024-03-04 08:00,Stra\xdfe\n".repeat(2), row.repeat(9).as_bytes()]
            .concat();
    let cases: [(Vec<u8>, &[&str]); 11] = [
        (Vec::new(), &["is empty"]),
        (PASS_HEADER.into(), &["below its header"]),
        (
            "plate,time\nA,2024-03-04 08:00\n".into(),
            &["recognised as the checkpoint", "plate, time", "--columns"],
        ),
        (row.clone().into(), &["recognised as the vehicle", "positions"]),
        (format!("plate,tag,time,gate\nA,{row}").into(), &["1 (plate)", "2 (tag)", "vehicle"]),
        (
            format!("{PASS_HEADER}{row}A,soon,Gate\nA,later,Gate").into(),
            &["malformed", "2 of 3", "unreadable time", "line 3: A,soon,Gate"],
        ),
        (format!("{PASS_HEADER}{row}A,2024-03-04T08:00Z,Gate").into(), &["have a zone", "--timezone"]),
        (
            format!("{PASS_HEADER}{}", format_pass("UNKNOWN", MONDAY, "Gate")).into(),
            &["no pass is left", "1 placeholder plate"],
        ),
        (format!("{PASS_HEADER}{row}{}", "x".repeat(3 << 20)).into(), &["line 3", "longer than"]),
        (latin1, &["line 2", "--encoding"]),
        (b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x2b\xc8".into(), &["passes.csv"]),
    ];
    for (file, phrases) in cases {
        let directory = TestDirectory::new();
        directory.write_file("passes.csv", file);
        assert_contains_all(
            &directory.run_expecting_failure(MYRMEX, "run groups passes.csv --out result"),
            phrases,
        );
        assert_eq!(directory.list_files(""), ["passes.csv"]);
    }
}

#[test]
fn invalid_sites_and_options_fail_with_their_cause() {
    let directory = TestDirectory::new();
    for site in ["plain", "zoned", "swapped", "twice/a", "twice/b", "typo"] {
        directory.write_file(
            &format!("{site}/passes.csv"),
            PASS_HEADER.to_owned() + &format_pass("A", MONDAY, "Gate"),
        );
    }
    directory.write_file("zoned/site.toml", "timezone = 'UTC'");
    directory.write_file("typo/site.toml", "time_zone = 'UTC'");
    directory.write_file("swapped/checkpoints.csv", "checkpoint,lon,lat\nGate,32,118.7");
    directory.write_file("twice/a/checkpoints.csv", "checkpoint,lon,lat\nGate,8,50");
    directory.write_file("twice/b/checkpoints.csv", "checkpoint,lon,lat\nGate,9,50");
    directory.write_file("bare/notes.md", "");
    directory.write_file("nameless/passes.csv", directory.read_file("plain/passes.csv"));
    directory.write_file("nameless/checkpoints.csv", "checkpoint,lon,lat\nGate,8,50\n,9,50");
    for (line, phrase) in [
        ("missing", "cannot open missing"),
        ("bare", "holds no .csv"),
        ("plain zoned", "site zoned have a zone and those of site plain have none"),
        ("plain plain/passes.csv", "counted twice"),
        ("swapped", "line 2: latitude 118.7"),
        ("twice", "\"Gate\" is also at 8, 50"),
        ("nameless", "name is empty"),
        ("typo", "unknown field `time_zone`"),
        ("plain --timezone Mars", "Mars is not a time zone"),
        ("plain --columns vehicle=Tag", "no column named \"Tag\" for the vehicle"),
        ("plain --columns wheel=1", "wheel is not"),
        ("plain --radius 0", "give a number from"),
        ("plain --time-scale 15", "a unit"),
        ("plain --lambda 0.5", "less than --radius"),
        ("plain --cycle none", "needs a cycle"),
    ] {
        assert_contains_all(
            &directory.run_expecting_failure(MYRMEX, &format!("run groups {line} --out result")),
            &[phrase],
        );
    }
    assert!(!directory.get_path("result").exists());
}

#[test]
fn extreme_options_and_outlier_dates_terminate_and_lose_no_record() {
    let directory = TestDirectory::new();
    let rows =
        generate_weekly_trips(&["A", "B"], MONDAY) + "A,1901-01-01 00:00,Gate 1\nA,2199-01-01 00:00,Gate 1\n";
    let sites = [directory.write_file("a.csv", PASS_HEADER.to_owned() + &rows)];
    for options in [
        "--radius 1000000",
        "--radius 0.000001",
        "--time-weight 0",
        "--place-weight 0",
        "--rho 1 --deposit 0",
        "--p0 0",
        "--p0 1 --beta 8",
        "--time-scale 1ms",
        "--speed-weight 5",
        "--preset paper",
    ] {
        let summary = run_stage(&format!("groups {options}"), &sites).read_summary();
        assert_eq!((&summary["records"], &summary["rejected"]), (&32.into(), &2.into()));
        let classes = run_stage(&format!("classes --cycle none {options}"), &sites);
        let classified_count: u64 =
            classes.read_table("classes").iter().map(|class| class["records"].parse::<u64>().unwrap()).sum();
        assert_eq!(
            classified_count + classes.read_summary()["figures"]["abandoned"].as_u64().unwrap(),
            32,
            "{options}"
        );
    }
}

proptest! {
    #![proptest_config(create_proptest_config(40))]

    #[test]
    fn a_corrupted_row_does_not_affect_other_rows(
        line in 0..30usize,
        offset in 0..28usize,
        inserted_bytes in prop::collection::vec(prop::sample::select(&b"\",;\0\xff-9T :"[..]), 1..4),
    ) {
        let mut rows: Vec<Vec<u8>> = (0..30)
            .map(|index| format_pass(&format!("V{index}"), MONDAY + index * MINUTE, "Gate 1").into())
            .collect();
        rows[line].splice(offset..offset, inserted_bytes);
        let directory = TestDirectory::new();
        let sites = [directory.write_file("a.csv", [PASS_HEADER.into(), rows.concat()].concat())];
        match run_stage_with(myrmex_stages::registry(), "classes", &sites, 0) {
            Ok(result) => {
                let [records, rejected] =
                    ["records", "rejected"].map(|key| result.read_summary()[key].as_u64().unwrap());
                prop_assert!(records >= 29 && records + rejected == 30);
            }
            // The inserted bytes can form a UTC offset, as in 08:00:00-9.
            Err(error) => assert_contains_all(&format!("{error:#}"), &["--timezone"]),
        }
    }
}

#[test]
fn json_records_without_values_are_refused() {
    let directory = TestDirectory::new();
    for json in ["[{},{}]", r#"{"a":{"b":[["x"]]},"c":[[[8,50]]]}"#] {
        directory.write_file("records.json", json);
        let error = directory.run_expecting_failure(MYRMEX, "run groups records.json --out result");
        assert_contains_all(&error, &["records.json"]);
    }
}
