//! Every encoding of the same records gives the same shard, and ambiguous input fails with a suggested
//! option.

use std::fs::File;
use std::sync::Arc;

use arrow_array::{Float32Array, Int32Array, StringArray, TimestampMillisecondArray};
use myrmex_model::time::{DAY, Duration, HOUR, LocalTime, MILLISECOND, MINUTE};
use proptest::prelude::*;

use crate::fixtures::archive_writers::{PACKAGERS, compress_gzip, create_zip};
use crate::fixtures::format_checks::ingest_site;
use crate::fixtures::format_writers::{self, FORMAT_WRITERS, Files, FixRecord, create_single_file};
use crate::fixtures::processes::capture_output;
use crate::fixtures::shards::RowCounts;
use crate::fixtures::{
    FIX_HEADER, MONDAY, MYRMEX, NODE, PASS_HEADER, TestDirectory, assert_contains_all,
    create_proptest_config, format_fix, format_pass, read_csv,
};
use crate::storage::fix_views::read_shard_tracks;

fn ingest_files(files: Files, options: &str) -> anyhow::Result<Vec<String>> {
    let (report, rows) = ingest_site(files, options)?;
    anyhow::ensure!(report.rejected.is_empty(), "{report}");
    Ok(rows)
}

fn generate_fixes() -> impl Strategy<Value = Vec<FixRecord>> {
    let vehicle = prop::sample::select(&["001", "1", "苏A7", "TAXI-9"][..]);
    let time = prop_oneof![
        (0..(40 * DAY).as_millis()).prop_map(Duration::from_millis),
        (0..40i64).prop_map(|day| day * DAY),
        (0..9i64).prop_map(|n| n * MINUTE)
    ];
    let sample = (vehicle, time, -179_999_999..-90_000_001, -89_999_999..89_999_999).prop_map(
        |(vehicle, time, lon, lat)| FixRecord {
            vehicle: vehicle.into(),
            time: MONDAY.to_instant(0) + time,
            lon: f64::from(lon) / 1e6,
            lat: f64::from(lat) / 1e6,
        },
    );
    prop::collection::vec(sample, 2..30)
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 10, ..create_proptest_config(5) })]

    #[test]
    fn every_format_compression_and_row_order_gives_the_same_shard(
        fixes in generate_fixes(),
        rotation in 0..30usize,
    ) {
        let expected =
            ingest_files(create_single_file("a.csv", format_writers::encode_csv(&fixes)), "--timezone UTC")
                .unwrap();
        for (index, (options, write)) in FORMAT_WRITERS.iter().enumerate() {
            let mut fixes = fixes.clone();
            fixes.push(fixes[0].clone());
            let shift = (rotation + index) % fixes.len();
            fixes.rotate_left(shift);
            let actual = ingest_files(
                PACKAGERS[(rotation + index) % PACKAGERS.len()](write(&fixes)),
                &format!("{options} --timezone UTC"),
            );
            prop_assert_eq!(
                actual.map_err(|error| format!("{error:#}")),
                Ok(expected.clone()),
                "writing {}",
                index
            );
        }
    }

    #[test]
    fn a_corrupted_file_of_any_format_is_read_or_rejected(
        fixes in generate_fixes(),
        offset in any::<prop::sample::Index>(),
        byte: u8,
    ) {
        for (options, write) in FORMAT_WRITERS {
            let mut truncated = write(&fixes);
            let mut corrupted = write(&fixes);
            let offset = offset.index(truncated[0].1.len());
            truncated[0].1.truncate(offset);
            corrupted[0].1[offset] = byte;
            for rows in
                [truncated, corrupted].into_iter().filter_map(|files| ingest_files(files, options).ok())
            {
                prop_assert!(rows.len() <= fixes.len());
            }
        }
    }
}

#[test]
fn passes_are_read_from_typed_formats_and_checkpoints_from_archives() {
    let expected = ingest_files(
        create_single_file("a.csv", "plate,time,gate,speed\n7,2024-07-01T08:00+02:00,G1,41.3"),
        "",
    )
    .unwrap();
    let time = TimestampMillisecondArray::from(vec![1_719_813_600_000]).with_timezone("Europe/Berlin");
    let parquet = format_writers::encode_parquet_columns(
        vec![
            ("plate", Arc::new(Int32Array::from(vec![7]))),
            ("time", Arc::new(time)),
            ("gate", Arc::new(StringArray::from(vec!["G1"]))),
            ("speed", Arc::new(Float32Array::from(vec![41.3]))),
        ],
        None,
    );
    let json = r#"[{"plate": 7, "time": "2024-07-01T08:00:00+02:00", "gate": "G1", "speed": 41.3}]"#;
    for files in [create_single_file("a.parquet", parquet), create_single_file("a.json", json)] {
        assert_eq!(ingest_files(files, "").unwrap(), expected);
    }

    let directory = TestDirectory::new();
    let passes =
        PASS_HEADER.to_owned() + &format_pass("A", MONDAY, "G1") + &format_pass("A", MONDAY + HOUR, "G2");
    directory.write_file(
        "site.zip",
        create_zip(
            &[
                create_single_file("x/a.csv", passes),
                create_single_file("x/checkpoints.csv", "name,x,y\nG1,8,50"),
            ]
            .concat(),
        ),
    );
    directory.run_command(NODE, "ingest --data shard site.zip");
    let coverage = directory.read_coverage("shard");
    assert_eq!((coverage.checkpoints, coverage.checkpoints_with_position), (2, 1));
}

#[test]
fn standard_input_is_a_source_for_ingest_and_for_run() {
    let directory = TestDirectory::new();
    let file = directory.write_file("piped", compress_gzip(b"plate,time,gate\nA,13/04/2024 08:00,G1\n"));
    for (program, line) in [(NODE, "ingest --data shard -"), (MYRMEX, "run classes - --out result")] {
        let text = capture_output(directory.build_command(program, line).stdin(File::open(&file).unwrap()));
        assert_contains_all(&text, &["1 pass", "2024-04-13"]);
    }
    assert_eq!(directory.open_result("result").read_summary()["sites"][0]["name"], "stdin");
}

#[test]
fn a_source_is_hashed_whole_while_it_is_parsed() {
    let directory = TestDirectory::new();
    let rows = (0..30_000).map(|index| format!("V{},{},G1\n", index % 100, 1_709_510_400 + index));
    let text = format!("plate,time,gate\n{}", rows.collect::<String>());
    let file = directory.write_file("a.csv", &text);
    for (shard, source) in [("from-file", "a.csv"), ("from-pipe", "-")] {
        let mut command = directory.build_command(NODE, &format!("ingest --data {shard} {source}"));
        capture_output(command.stdin(File::open(&file).unwrap()));
        let ingests = myrmex_storage::read_ingests(&directory.get_path(shard)).unwrap();
        assert_eq!(ingests[0].stored_count, 30_000);
        assert_eq!(ingests[0].files[0].checksum, blake3::hash(text.as_bytes()).to_string());
    }
}

#[test]
fn every_row_is_stored_or_a_duplicate_or_listed_with_its_reason() {
    let directory = TestDirectory::new();
    let valid_rows: String =
        (0..12).map(|minute| format_fix("A", MONDAY + minute / 2 * MINUTE, 8.5, 50.5)).collect();
    let invalid_rows = [
        ("A,2024-03-04 09:00,0,0", "position 0,0"),
        ("A,2024-03-04 09:00,194,50", "impossible position"),
        ("A,2024-03-04 09:00,8,91", "latitude over 90"),
        ("A,2024-03-04 09:00,NA,50", "missing position"),
        ("A,2024-03-04 09:00,here,50", "unreadable position"),
        ("A,-,8,50", "missing time"),
        ("A,1970-01-01 00:00,8,50", "date far from the rest"),
        (",2024-03-04 09:00,8,50", "missing vehicle"),
        ("3.67001E+08,2024-03-04 09:00,8,50", "id rounded by a spreadsheet"),
        ("=1+1,2024-03-04 09:00,inf,50", "impossible position"),
    ];
    directory.write_file(
        "a.csv",
        FIX_HEADER.to_owned() + &invalid_rows.map(|(row, _)| format!("{row}\n")).concat() + &valid_rows,
    );
    directory.run_command(NODE, "ingest --data shard a.csv");
    assert_eq!(directory.read_row_counts("shard"), RowCounts { stored: 6, duplicates: 6, rejected: 10 });
    let rejected = read_csv(&directory.get_path("shard/rejected/rows_r1.csv"));
    assert_eq!(
        rejected.iter().map(|row| row["reason"].as_str()).collect::<Vec<_>>(),
        invalid_rows.map(|(_, reason)| reason)
    );
    assert_eq!((&*rejected[6]["line"], &*rejected[9]["vehicle"]), ("8", "'=1+1"));

    directory.write_file("unset.csv", FIX_HEADER.to_owned() + &format_fix("B", LocalTime::EPOCH, 8.0, 50.0));
    assert_contains_all(&directory.run_command(NODE, "ingest --data shard unset.csv"), &["1 date far"]);
    assert_eq!(directory.read_coverage("shard").records, 6);
    directory.run_command(NODE, "ingest --data shard unset.csv --keep-far-dates");
    assert_eq!(directory.read_coverage("shard").records, 7);

    let lines = format_writers::encode_json_lines(&[0, 1].map(|n| FixRecord {
        vehicle: "B".into(),
        time: MONDAY.to_instant(0) + n * MILLISECOND,
        lon: 8.0,
        lat: 50.0,
    }));
    directory.write_file("b.jsonl", format!("{lines}{{\"device_id\": \"B\", \"ti\n"));
    directory.run_command(NODE, "ingest --data b b.jsonl");
    assert_eq!(directory.read_coverage("b").records, 2);
    assert_eq!(directory.read_coverage("b").rejected_by_reason["malformed JSON record"], 1);
    let gpx = "<gpx><wpt lat='1' lon='2'/><trk><trkseg><trkpt lat='1' lon='2'/><trkpt lat='1' lon='2'>\
               <time>1901-12-13T20:45:52.2073437Z</time></trkpt></trkseg></trk></gpx>";
    directory.write_file("c.gpx", gpx);
    assert_contains_all(&directory.run_command(NODE, "ingest --data c c.gpx"), &["1 waypoint"]);
    assert_eq!(directory.read_coverage("c").records, 1);
    assert_eq!(directory.read_coverage("c").rejected_by_reason["missing time"], 1);
}

#[test]
fn ambiguous_columns_are_reported_and_the_suggested_option_resolves_them() {
    let expected = [format_fix("A", MONDAY, 116.51172, 39.92123)];
    for (file, expected_prompt, column_mapping) in [
        (
            "bike,user id,time,lon,lat\nA,U,{},116.51172,39.92123",
            "1 (bike) and 2 (user id) could both be",
            "vehicle=1",
        ),
        ("goat,time,lon,lat\nA,{},116.51172,39.92123", "vehicle=@file if each file", "vehicle=goat"),
        ("note,time,lon,lat\nsunny,{},116.51172,39.92123", "vehicle=@file if each file", "vehicle=@file"),
        (
            "id,time,lon,lat\nA,{},39.92123,116.51172",
            "swapped? Then give --columns lon=4,lat=3",
            "lon=4,lat=3",
        ),
        (
            "id,time,X,Y\nA,{},116.51172,39.92123",
            "degrees or metres: give --columns lon=X,lat=Y",
            "lon=X,lat=Y",
        ),
        ("A,B,{},116.51172,39.92123", "no known header", "vehicle=1"),
    ] {
        let directory = TestDirectory::new();
        directory.write_file("A.csv", file.replace("{}", "2024-03-04 00:00:00"));
        assert_contains_all(
            &directory.run_expecting_failure(NODE, "ingest --data shard A.csv"),
            &[expected_prompt],
        );
        directory.run_command(NODE, &format!("ingest --data shard A.csv --columns {column_mapping}"));
        assert_eq!(read_shard_tracks(&directory, "shard"), expected, "{file}");
    }
}

#[test]
fn an_ambiguous_axis_order_is_inferred_from_other_files() {
    let directory = TestDirectory::new();
    directory.write_file("site/1.txt", format_fix("1", MONDAY, 39.5, 80.5));
    assert_contains_all(
        &directory.run_expecting_failure(NODE, "ingest --data shard site"),
        &["lon=3,lat=4 or lon=4,lat=3"],
    );
    directory.write_file("site/2.txt", format_fix("2", MONDAY, 39.5, 116.5));
    directory.write_file("site/3.txt", "");
    directory
        .write_file("site/labels.txt", "Start\tEnd\tMode\n2024/03/04 08:00:00\t2024/03/04 09:00:00\tbus\n");
    assert_contains_all(
        &directory.run_command(NODE, "ingest --data shard site"),
        &["Skipped 1 file", "labels.txt", "no row", "3.txt"],
    );
    assert_eq!(
        read_shard_tracks(&directory, "shard"),
        [format_fix("1", MONDAY, 80.5, 39.5), format_fix("2", MONDAY, 116.5, 39.5)]
    );
}

#[test]
fn frames_and_ids_in_exponent_notation_make_planar_tracks() {
    let directory = TestDirectory::new();
    directory.write_file("a.txt", "   1.000000e+00   1.200000e+01   0.000000e+00   0   0.000000e+00   \n   1.100000e+01   1.200000e+01  -2.5e+00   0   3e+02\n");
    let line = "ingest --data shard a.txt --columns time=1,vehicle=2,x=3,y=5";
    assert_contains_all(&directory.run_expecting_failure(NODE, line), &["--time-unit"]);
    directory.run_command(NODE, &format!("{line} --time-unit 40ms"));
    assert_eq!(
        read_shard_tracks(&directory, "shard"),
        [format_fix("12", LocalTime::from_millis(40), 0.0, 0.0)
            + &format_fix("12", LocalTime::from_millis(440), -2.5, 300.0)]
    );
}

#[test]
fn a_time_zone_preserves_wall_clock_across_daylight_saving_and_converts_utc_formats() {
    let directory = TestDirectory::new();
    let create_fix = |days: i64, hour: i64| FixRecord {
        vehicle: "A".into(),
        time: MONDAY.to_instant(0) + days * DAY + hour * HOUR,
        lon: 8.5,
        lat: 50.5,
    };
    directory.write_file("A.plt", format_writers::encode_plt(&[create_fix(26, 7), create_fix(27, 6)]));
    directory.write_file("a.csv", format_writers::encode_csv(&[create_fix(26, 8), create_fix(27, 8)]));
    directory.run_command(NODE, "ingest --data shard A.plt a.csv --timezone Europe/Berlin");
    assert_eq!(directory.read_row_counts("shard"), RowCounts { stored: 2, duplicates: 2, rejected: 0 });
    assert_eq!(
        read_shard_tracks(&directory, "shard"),
        [[26, 27].map(|days| format_fix("A", create_fix(days, 8).time.to_local(0), 8.5, 50.5)).concat()]
    );
}

#[test]
fn a_dry_run_prints_the_inferred_schema_and_stores_nothing() {
    let directory = TestDirectory::new();
    directory.write_file(
        "a.csv",
        "Export\nLat;Lon;Zeit;Taxi\n50,5;8,25;13.04.2024 08:00;001\n0;0;13.04.2024 08:01;001\n",
    );
    assert_contains_all(
        &directory.run_command(NODE, "ingest --dry-run a.csv --data shard --columns time=zeit"),
        &[
            "a.csv: fixes",
            "semicolons",
            "vehicle column 4 (Taxi)",
            "time column 3 (Zeit)",
            "lon column 2 (Lon)",
            "day first",
            "001 2024-04-13T08:00:00 lon 8.25, lat 50.5",
            "1 position 0,0",
        ],
    );
    assert_eq!(directory.list_files(""), ["a.csv"]);
}

#[test]
fn each_exceeded_limit_and_unreadable_file_has_a_specific_error() {
    let rows = FIX_HEADER.to_owned() + &format_fix("A", MONDAY, 8.0, 50.0);
    let blank_line = " ".repeat(1000) + "\n";
    let compression_bomb =
        zstd::encode_all((rows.clone() + &blank_line.repeat(100_000)).as_bytes(), 1).unwrap();
    let nested_gzip = (0..6).fold(rows.into_bytes(), |bytes, _| compress_gzip(&bytes));
    let cases: [(Vec<u8>, &str); 13] = [
        (
            encoding_rs::GBK.encode("车牌号,过车时间,卡口\nA,20240304080000,1\n").0.into(),
            "line 1 is not UTF-8",
        ),
        ("id,time,x,y\nA,2024-03-04 08:00,\"465,250\",7".into(), "decimals or for thousands"),
        ("a,".repeat(5000).into(), "4096 columns"),
        (format!("[{{\"a\":{}", "[".repeat(9999)).into(), "nested"),
        (format!("<gpx>{}", "<a>".repeat(9999)).into(), "nested"),
        (format!("[{{\"a\":\"{}", "x".repeat(33 << 20)).into(), "32 MiB"),
        (format!("<gpx>{}", "x".repeat(33 << 20)).into(), "32 MiB"),
        (compression_bomb, "200 times"),
        (nested_gzip, "deeper than the limit of 4"),
        ("<gpx><trk><trkseg>".into(), "truncated"),
        ("<?xml version='1.0'?><osm/>".into(), "root <osm>"),
        ("<gpx><rte><rtept lat='1' lon='2'/></rte></gpx>".into(), "no track points"),
        (b"\xd0\xcf\x11\xe0".into(), "save it as .xlsx"),
    ];
    for (file, expected_error) in cases {
        let directory = TestDirectory::new();
        directory.write_file("input", file);
        assert_contains_all(
            &directory.run_expecting_failure(NODE, "ingest --data shard input"),
            &["input: ", expected_error],
        );
    }
}

#[test]
fn ids_that_resemble_formulas_are_escaped_in_a_result() {
    let directory = TestDirectory::new();
    directory.write_file(
        "a.csv",
        PASS_HEADER.to_owned() + &crate::fixtures::generate_weekly_trips(&["=1+1", "+49", "@A1"], MONDAY),
    );
    directory.run_command(MYRMEX, "run groups a.csv --out result");
    let mut vehicles: Vec<String> = directory
        .open_result("result")
        .read_table("groups")
        .iter()
        .map(|row| row["vehicle"].clone())
        .collect();
    vehicles.sort();
    assert_eq!(vehicles, ["'+49", "'=1+1", "'@A1"]);
}
