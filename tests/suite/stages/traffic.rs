//! `traffic` against a slow, obvious version on pooled passes, and on a motorway with a known jam and outage.

use std::collections::BTreeMap;
use std::path::PathBuf;

use myrmex_model::random::SplitMix64;
use myrmex_model::time::{DAY, Duration, HOUR, LocalTime, MINUTE, SECOND};
use proptest::prelude::*;

use crate::fixtures::{
    MONDAY, MYRMEX, PASS_HEADER, StageResult, TestDirectory, assert_contains_all, create_proptest_config,
    format_pass, parse_number, run_stage,
};

const CLASSES: [&str; 2] = ["car", "truck"];
const WEEKDAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

/// A vehicle, its time and its checkpoint.
type TestPass = (usize, LocalTime, usize);

/// By table and by the values of its key columns: the seconds of each trip, or a zero for each pass.
type Tables = BTreeMap<&'static str, BTreeMap<String, Vec<i64>>>;

const KEY_COLUMNS: [(&str, &[&str]); 7] = [
    ("volumes", &["checkpoint", "slot"]),
    ("volumes_by_class", &["checkpoint", "slot", "class"]),
    ("links", &["source", "target"]),
    ("links_by_class", &["source", "target", "class"]),
    ("links_by_hour", &["source", "target", "weekday", "hour"]),
    ("flows", &["origin", "destination"]),
    ("flows_by_class", &["origin", "destination", "class"]),
];

fn compute_tables_naively(passes: &[TestPass], trip_gap: Duration) -> Tables {
    let mut tables = Tables::from_iter(KEY_COLUMNS.map(|(table, _)| (table, BTreeMap::new())));
    let mut add_row = |table, key: String, time: Duration| {
        tables.get_mut(table).unwrap().entry(key).or_default().push(time / SECOND);
    };
    for trip in passes.chunk_by(|a, b| a.0 == b.0 && b.1 - a.1 <= trip_gap) {
        let class = CLASSES[trip[0].0 % 2];
        for (_, time, checkpoint) in trip {
            let key = format!("G{checkpoint} {}", time.floor_to(HOUR).format_iso(None));
            add_row("volumes_by_class", format!("{key} {class}"), Duration::ZERO);
            add_row("volumes", key, Duration::ZERO);
        }
        for &[(_, start, source), (_, end, target)] in trip.array_windows().filter(|[a, b]| a.2 != b.2) {
            let (key, weekday) =
                (format!("G{source} G{target}"), WEEKDAYS[((start - MONDAY) / DAY % 7) as usize]);
            add_row("links_by_class", format!("{key} {class}"), end - start);
            add_row("links_by_hour", format!("{key} {weekday} {}", start.hour_of_day()), end - start);
            add_row("links", key, end - start);
        }
        if let &[(_, start, origin), .., (_, end, destination)] = trip {
            add_row("flows_by_class", format!("G{origin} G{destination} {class}"), end - start);
            add_row("flows", format!("G{origin} G{destination}"), end - start);
        }
    }
    tables
}

#[track_caller]
fn assert_tables_match(result: &StageResult, mut expected: Tables) {
    for (table, key_columns) in KEY_COLUMNS {
        let mut expected_rows = expected.remove(table).unwrap();
        for (row, key) in result.read_table(table).iter().zip(result.read_columns(table, key_columns)) {
            let mut seconds = expected_rows.remove(&key).unwrap_or_default();
            let count_column = if row.contains_key("passes") { "passes" } else { "trips" };
            assert_eq!(row[count_column], seconds.len().to_string(), "{table}: {key}");
            seconds.sort_unstable();
            for (column, percent) in [("median_seconds", 50), ("p85_seconds", 85)] {
                if row.contains_key(column) {
                    let quantile = seconds[(seconds.len() * percent).div_ceil(100) - 1] as f64;
                    assert!(
                        (parse_number(row, column) - quantile).abs() <= quantile / 128.0,
                        "{table}: {row:?}"
                    );
                }
            }
        }
        assert_eq!(expected_rows, BTreeMap::new(), "missing rows of {table}");
    }
}

proptest! {
    #![proptest_config(create_proptest_config(12))]

    #[test]
    fn tables_match_a_naive_version_for_any_placement(
        // Steps of zero give ties, and steps of 40 and 41 minutes are on both sides of the default gap.
        steps in prop::collection::vec((prop::sample::select(&[0, 1, 7, 25, 40, 41, 170, 500][..]), 0..6usize), 150),
        sites in prop::collection::vec(0..4usize, 6),
        trip_gap_minutes in prop::sample::select(&[7, 40, 40, 420, 1440][..]),
    ) {
        let mut passes = Vec::new();
        for (vehicle, steps) in steps.chunks(25).enumerate() {
            let mut time = MONDAY + (37 + 11 * vehicle as i64) * SECOND;
            for &(minutes, checkpoint) in steps {
                time += minutes * MINUTE;
                passes.push((vehicle, time, checkpoint));
            }
        }
        passes.sort_unstable();
        passes.dedup();
        let mut texts = BTreeMap::new();
        for &(vehicle, time, checkpoint) in &passes {
            let text = texts.entry(sites[checkpoint]).or_insert("vehicle_class,".to_owned() + PASS_HEADER);
            *text += &format!("{},{}", CLASSES[vehicle % 2], format_pass(&format!("V{vehicle}"), time, &format!("G{checkpoint}")));
        }
        let directory = TestDirectory::new();
        let paths = Vec::from_iter(texts.iter().map(|(site, text)| directory.write_file(&format!("{site}.csv"), text)));
        let result = run_stage(&format!("traffic --trip-gap {trip_gap_minutes}min"), &paths);
        assert_tables_match(&result, compute_tables_naively(&passes, trip_gap_minutes * MINUTE));
    }
}

/// Writes five days of a motorway from G0 to G3, with about five minutes between its gantries, which alternate
/// between two sites. It is empty from 02:00 to 04:00, and G0 > G1 takes twice as long each day from 08:00 to 09:00.
/// G2 > G3 takes three times as long on Wednesday from 14:00 to 16:00, and G1 is silent on Thursday from 10:00 to 18:00.
pub fn write_motorway(directory: &TestDirectory) -> [PathBuf; 2] {
    let mut rng = SplitMix64::new(1, &[]);
    let mut sites = [(); 2].map(|()| PASS_HEADER.to_owned());
    let is_within = |time: LocalTime, day: i64, hours: std::ops::Range<i64>| {
        (hours.start * HOUR..hours.end * HOUR).contains(&(time - MONDAY - day * DAY))
    };
    for index in 0..5 * 24 * 20 {
        let mut time = MONDAY + index * 3 * MINUTE + (rng.next_u64() % 170) as i64 * SECOND;
        let is_night = (90 * MINUTE..4 * HOUR).contains(&time.time_of_day());
        for gantry in (0..4).filter(|_| !is_night) {
            if gantry != 1 || !is_within(time, 3, 10..18) {
                sites[gantry % 2] += &format_pass(&format!("V{}", index % 97), time, &format!("G{gantry}"));
            }
            let factor = match gantry {
                0 if time.hour_of_day() == 8 => 2,
                2 if is_within(time, 2, 14..16) => 3,
                _ => 1,
            };
            time += factor * (290 + (rng.next_u64() % 21) as i64) * SECOND;
        }
    }
    [0, 1].map(|index| directory.write_file(&format!("{}.csv", ["even", "odd"][index]), &sites[index]))
}

#[test]
fn a_jam_is_a_delay_and_the_daily_rush_hour_is_not() {
    let directory = TestDirectory::new();
    let result = run_stage("traffic", &write_motorway(&directory));
    assert_eq!(
        result.read_columns("delays", &["source", "target", "start", "end"]),
        ["G2 G3 2024-03-06T14:00:00 2024-03-06T16:00:00"]
    );
    let delay = &result.read_table("delays")[0];
    let ratio = parse_number(delay, "median_seconds") / parse_number(delay, "usual_seconds");
    assert!((2.8..3.2).contains(&ratio), "{delay:?}");
}

#[test]
fn passes_that_are_stamped_out_of_order_are_no_delay() {
    let mut text = PASS_HEADER.to_owned();
    for index in 0..3000 {
        let time = MONDAY + index * 151 * SECOND;
        let time_at_a = match index {
            1000..1020 => time + 20 * MINUTE,
            _ if index % 40 == 0 => time + 4 * SECOND,
            _ => time - 5 * MINUTE,
        };
        text += &(format_pass(&format!("V{}", index % 97), time_at_a, "A")
            + &format_pass(&format!("V{}", index % 97), time, "B"));
    }
    let directory = TestDirectory::new();
    let result = run_stage("traffic", &[directory.write_file("road.csv", text)]);
    assert_eq!(result.read_columns("links", &["source", "trips"]), ["A 2906", "B 94"]);
    assert_eq!(result.read_table("delays"), []);
}

#[test]
fn a_silent_checkpoint_has_no_volume_and_an_empty_road_has_zero() {
    let directory = TestDirectory::new();
    let sites = write_motorway(&directory);
    let result = run_stage("traffic", &sites);
    assert_eq!(
        result.read_columns("outages", &["checkpoint", "start", "end"]),
        ["G1 2024-03-07T10:00:00 2024-03-07T18:00:00"]
    );
    let volumes = result.read_columns("volumes", &["checkpoint", "slot", "passes"]);
    assert!(volumes.contains(&"G1 2024-03-07T03:00:00 0".into()));
    let has_noon =
        |gantry| volumes.iter().any(|row| row.starts_with(&format!("{gantry} 2024-03-07T12:00:00")));
    assert_eq!(["G0", "G1"].map(has_noon), [true, false]);

    let daily =
        run_stage("traffic --slot 1d", &sites).read_columns("volumes", &["checkpoint", "slot", "reporting"]);
    assert!(daily.contains(&"G1 2024-03-07T00:00:00 0.67".into()), "{daily:?}");
    let monthly =
        run_stage("traffic --slot 1mo", &sites).read_columns("volumes", &["checkpoint", "slot", "passes"]);
    assert_eq!(monthly[0], "G0 2024-03-01T00:00:00 2150");
}

#[test]
fn a_filter_adds_no_zero_volumes_and_a_repeated_read_counts_once() {
    let directory = TestDirectory::new();
    write_motorway(&directory);
    let filter = "--checkpoints G0 --from 2024-03-05T06:00 --to 2024-03-05T12:00";
    directory.run_command(MYRMEX, &format!("run traffic even.csv --slot 1d {filter} --out result"));
    let volumes =
        directory.open_result("result").read_columns("volumes", &["checkpoint", "passes", "reporting"]);
    assert_eq!(volumes, ["G0 120 0.25"]);

    let text = "plate,time,checkpoint,speed\nAB1,2024-03-04 08:00,G1,50\nAB1,2024-03-04 08:00,G1,52\n";
    let result = run_stage("traffic", &[directory.write_file("twice.csv", text)]);
    assert_eq!(result.read_columns("volumes", &["passes"]), ["1"]);
    assert_eq!(result.read_table("flows"), []);
}

#[test]
fn road_distances_give_speeds_however_the_table_is_saved() {
    let directory = TestDirectory::new();
    write_motorway(&directory);
    let run_with_table = |table: &str| {
        directory.write_file("roads.csv", table);
        directory.run_command(MYRMEX, "run traffic even.csv odd.csv --distances roads.csv --out result");
        let mut rows = directory.open_result("result").read_columns("links", &["source", "target", "metres"]);
        rows.sort();
        rows
    };
    for table in [
        "source,target,metres\nG0,G1,10000\nG2,G1,7500\n",
        "\u{feff}Road distances\r\n\r\nTo;From;Distance (km)\r\ng1;g0;10\r\n;;\r\n G1 ;G2;7,5\r\n",
        "source_site,source,target,limit (km/h),km\nx,G0,G1,120,10\nx,G1,G2,120,7.5\n",
        "origin\tdestination\tlength\nG0\tG1\t10 km\nG1\tG2\t7500m\n",
    ] {
        assert_eq!(run_with_table(table), ["G0 G1 10000", "G0 G2 ", "G1 G2 7500", "G2 G3 "], "{table}");
    }
    let links = directory.open_result("result").read_table("links");
    let link = links.iter().find(|link| link["metres"] == "7500").unwrap();
    assert!((88.0..92.0).contains(&parse_number(link, "median_kmh")), "{link:?}");

    for (table, causes) in [
        ("source,target,km\nG0,G11,10\n", &["G11", "no site", "\"G1\""][..]),
        ("source,target,km\nG0,G1,10\nG0,G1,11\n", &["G0>G1", "two lengths"]),
        ("source,target,distance\nG0,G1,10\n", &["line 2", "unit"]),
        ("source,target,km\nG0,G1,-3\n", &["line 2", "-3"]),
        ("a,b,c\nG0,G1,10\n", &["source", "target", "km"]),
    ] {
        directory.write_file("roads.csv", table);
        let error = directory
            .run_expecting_failure(MYRMEX, "run traffic even.csv odd.csv --distances roads.csv --out none");
        assert_contains_all(&error, causes);
    }
}
