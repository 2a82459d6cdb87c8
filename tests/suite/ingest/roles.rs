//! Column roles follow from names and values together, and the ingest stops where two readings remain.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, StringArray};

use super::comparison::{assert_reads_as, assert_stops, ingest_site, write_site};
use crate::fixtures::format_writers::encode_parquet_columns;
use crate::fixtures::{NODE, TestDirectory, assert_contains_all};
use crate::storage::shards::{ingest_in_process, read_stored_rows};

const PASSES: &str = "plate,time,camera\n\
                      AB1,2024-03-14 08:05:00,North\n\
                      AB1,2024-03-14 08:09:00,South\n\
                      CD2,2024-03-14 08:12:00,North\n";

/// Returns `PASSES` with a first column of `ids`, under `header`.
fn prepend_ids(header: &str, ids: [&str; 3]) -> String {
    let rows = PASSES.lines().skip(1).zip(ids).map(|(row, id)| format!("{id},{row}\n"));
    format!("{header}\n{}", rows.collect::<String>())
}

#[test]
fn a_row_id_loses_against_a_column_that_names_vehicles() {
    for header in ["id,license_plate_number,time,camera", "id,device_id,time,camera"] {
        for ids in [["7", "8", "9"], ["k3x", "a9f", "77b"]] {
            assert_reads_as(&[("a.csv", &prepend_ids(header, ids))], "", PASSES);
        }
    }
}

#[test]
fn a_column_that_never_repeats_is_no_vehicle_and_the_suggested_options_read_the_file() {
    for ids in [["7", "8", "9"], ["k3x", "a9f", "77b"]] {
        let text = prepend_ids("id,Fahrzeug,time,camera", ids);
        let message = assert_stops(&[("a.csv", &text)], "", &["vehicle=id", "AB1 | CD2", "North | South"]);
        let [.., option, toml] = message.lines().collect::<Vec<_>>()[..] else { panic!("{message}") };
        assert_reads_as(&[("a.csv", &text)], option, PASSES);
        assert_reads_as(&[("a.csv", &text), ("site.toml", toml)], "", PASSES);
        assert_eq!(ingest_site(&[("a.csv", &text)], "--columns vehicle=id").1.stored, 3);
    }
    let text = prepend_ids("device,plate_str,time,camera", ["D1", "D2", "D1"]);
    assert_stops(&[("a.csv", &text)], "", &["plate_str", "could both be the vehicle"]);
}

#[test]
fn an_id_that_repeats_only_late_in_the_file_is_the_vehicle_and_is_reported() {
    let rows = (0..600).map(|index| format!("V{},2024-03-14 {:02}:00:00,North\n", index % 300, index / 300));
    let (_, report) = ingest_site(&[("a.csv", &format!("id,time,camera\n{}", rows.collect::<String>()))], "");
    assert_eq!(report.stored, 600);
    assert_contains_all(&report.to_string(), &["id as the vehicle"]);
}

#[test]
fn values_decide_roles_in_json_and_parquet_too() {
    let json = r#"[{"id": 1, "user": "AB1", "t": "p", "tst": "2024-03-14 08:05:00", "location": "North"},
                   {"id": 2, "user": "AB1", "t": "u", "tst": "2024-03-14 08:09:00", "location": "South"},
                   {"id": 3, "user": "CD2", "t": "p", "tst": "2024-03-14 08:12:00", "location": "North"}]"#;
    assert_reads_as(&[("a.json", json)], "", PASSES);
    assert_stops(&[("a.json", &json.replace("tst", "zeit"))], "", &["t holds \"p\"", "--columns"]);
    assert_stops(&[("a.json", &json.replace("location", "ort"))], "", &["North | South", "checkpoint=ort"]);

    let get_column = |index: usize| -> ArrayRef {
        Arc::new(StringArray::from_iter_values(
            PASSES.lines().skip(1).map(|row| row.split(',').nth(index).unwrap()),
        ))
    };
    let ids: ArrayRef = Arc::new(Int32Array::from(vec![1, 2, 3]));
    let columns = vec![("id", ids), ("unit", get_column(0)), ("ts", get_column(1)), ("site", get_column(2))];
    let directory = TestDirectory::new();
    directory.write_file("a.parquet", encode_parquet_columns(columns, None));
    ingest_in_process(&directory, "a.parquet").unwrap();
    assert_eq!(read_stored_rows(&directory, "shard"), ingest_site(&[("a.csv", PASSES)], "").0);
}

#[test]
fn dotted_names_match_by_their_last_components() {
    let text = prepend_ids("hook.id,data.results.plate,data.timestamp,data.camera.id", ["1", "1", "1"]);
    assert_reads_as(&[("a.csv", &text)], "", PASSES);
    let text = prepend_ids("header.timestamp,vehicle.vehicle.id,vehicle.timestamp,camera", ["1710403500"; 3]);
    assert_reads_as(&[("a.csv", &text)], "", PASSES);
}

#[test]
fn null_words_are_no_names_and_an_unreadable_speed_costs_only_the_speed() {
    let nulls =
        ["NULL", "\\N", "NA", "none"].map(|word| format!("EF3,2024-03-14 09:00:00,{word}\n")).concat();
    let text = format!("{PASSES}{nulls}\\N,2024-03-14 09:00:00,North\n");
    let report = assert_reads_as(&[("a.csv", &text)], "", PASSES);
    assert_eq!((report.rejected["missing checkpoint"], report.rejected["placeholder plate"]), (4, 1));

    let text = prepend_ids("speed,plate,time,camera", ["fast", "n/v", ""]);
    let report = assert_reads_as(&[("a.csv", &text)], "", PASSES);
    assert_contains_all(&report.to_string(), &["speed is unreadable", "2 rows", "line 2"]);
}

const TRIP_PASSES: &str = "plate,time,camera\n\
                           AB1,2024-03-14 08:05:00,North\n\
                           AB1,2024-03-14 08:09:00,South\n\
                           CD2,2024-03-14 23:50:00,South\n\
                           CD2,2024-03-15 00:10:00,North\n";

const TRIP_ROWS: &str = "AB1,North,2024-03-14 08:05:00,South,2024-03-14 08:09:00\n\
                         CD2,South,2024-03-14 23:50:00,North,2024-03-15 00:10:00\n";

#[test]
fn a_row_of_two_passes_gives_both() {
    for (header, options) in [
        ("plate,entry_station,entry_time,exit_station,exit_time\n", ""),
        ("bikeid,start station name,starttime,end station name,stoptime\n", ""),
        ("card_id,from_station_id,started_at,to_station_id,ended_at\n", ""),
        ("车牌号,入口站,入口时间,出口站,出口时间\n", ""),
        ("plate,a,b,c,d\n", "--columns time=b,checkpoint=a,time=d,checkpoint=c"),
        ("", "--columns vehicle=1,time=3,checkpoint=2,time=5,checkpoint=4"),
    ] {
        assert_reads_as(&[("a.csv", &format!("{header}{TRIP_ROWS}"))], options, TRIP_PASSES);
    }
    let toml = "columns = { time = ['b', 5], checkpoint = ['a', 'c'] }";
    assert_reads_as(
        &[("a.csv", &format!("plate,a,b,c,d\n{TRIP_ROWS}")), ("site.toml", toml)],
        "",
        TRIP_PASSES,
    );
    let shared_date = "plate,date,entry_gate,entry_time,exit_gate,exit_time\n\
                       AB1,14/03/2024,North,08:05,South,08:09\n\
                       CD2,14/03/2024,South,23:50,North,00:10\n";
    assert_reads_as(&[("a.csv", shared_date)], "", TRIP_PASSES);
}

#[test]
fn a_missing_exit_costs_only_that_pass_and_is_listed_with_its_whole_row() {
    let row = "EF3,North,2024-03-14 09:00:00,,";
    let directory = write_site(&[(
        "a.csv",
        &format!("plate,entry_gate,entry_time,exit_gate,exit_time\n{TRIP_ROWS}{row}\nGH4,x\n"),
    )]);
    let report = ingest_in_process(&directory, "site").unwrap();
    assert_eq!(
        (report.stored, report.rejected["missing time"], report.rejected["wrong number of columns"]),
        (5, 1, 1)
    );
    assert_contains_all(&directory.read_file("shard/rejected/rows_r1.csv"), &[row, "GH4,x"]);
}

#[test]
fn any_other_repeated_role_is_an_error() {
    for (columns, phrase) in [
        ("vehicle=1,vehicle=2", "vehicle is given more than once"),
        ("time=1,time=2,time=3", "time takes one column, or two"),
        ("checkpoint=1,checkpoint=2", "give time twice"),
    ] {
        assert_stops(&[("a.csv", PASSES)], &format!("--columns {columns}"), &[phrase]);
    }
    assert_stops(
        &[("a.csv", PASSES), ("site.toml", "columns = { speed = [1, 2] }")],
        "",
        &["more than once"],
    );
}

#[test]
fn the_path_supplies_roles() {
    let north = "plate,time\nAB1,2024-03-14 08:05:00\nCD2,2024-03-14 08:12:00\n";
    let south = "plate,time\nAB1,2024-03-14 08:09:00\n";
    assert_reads_as(&[("North.csv", north), ("South.csv", south)], "--columns checkpoint=@file", PASSES);
    assert_reads_as(
        &[("North/a.csv", north), ("South/a.csv", south)],
        "--columns checkpoint=@folder",
        PASSES,
    );
    assert_reads_as(
        &[("date=2024-03-14/camera=North/a.csv", north), ("date=2024-03-14/camera=S%6Futh/a.csv", south)],
        "",
        PASSES,
    );
    assert_reads_as(&[("k=North/a.csv", north), ("k=South/a.csv", south)], "--columns checkpoint=k", PASSES);
    assert_stops(&[("North.csv", north)], "", &["checkpoint=@file"]);

    let track = r#"[{"time": "2024-03-14 08:05:00", "lon": 8.5, "lat": 47.5}]"#;
    let expected = "vehicle,time,lon,lat\nA1,2024-03-14 08:05:00,8.5,47.5\nB2,2024-03-14 08:05:00,8.5,47.5\n";
    assert_reads_as(&[("vehicle=A1/part-0.json", track), ("vehicle=B2/part-0.json", track)], "", expected);
    assert_stops(&[("wagen=A1/part-0.json", track)], "", &["recognised as the vehicle", "wagen"]);
}

#[test]
fn a_plate_with_two_issuers_stops_until_the_issuer_is_joined_or_ignored() {
    let text = "plate,plate state,time,camera\n\
                AB1,NV,2024-03-14 08:05:00,North\n\
                AB1,OR,2024-03-14 09:05:00,South\n\
                CD2,,2024-03-14 10:00:00,South\n\
                UNKNOWN,NV,2024-03-14 10:00:00,South\n";
    assert_stops(&[("a.csv", text)], "", &["line 3", "vehicle=plate+plate state", "state=@none"]);
    let expected = text.replace(",NV,2024-03-14 08", "/NV,,2024-03-14 08").replace(",OR,", "/OR,,");
    assert_reads_as(&[("a.csv", text)], "--columns vehicle=plate+plate_state", &expected);
    assert_eq!(ingest_site(&[("a.csv", text)], "--columns state=@none").1.stored, 3);
    assert_eq!(ingest_site(&[("a.csv", &text.replace(",OR,", ",nv,"))], "").1.stored, 3);

    // A bare "state" may be that of the camera.
    let text = text.replace("plate state", "state");
    assert_eq!(ingest_site(&[("a.csv", &text)], "").1.stored, 3);
    assert_stops(&[("a.csv", &text.replace("09:05", "08:05"))], "", &["vehicle=plate+state"]);
}

#[test]
fn a_file_name_is_no_vehicle_for_simultaneous_tracks_in_different_places() {
    let format_track = |name: &str, lon: f64, hour: u32| {
        let points = (0..3).map(|index| {
            format!("<trkpt lat='47.{index:03}' lon='{lon}'><time>2024-03-14T{hour:02}:0{index}:00Z</time></trkpt>")
        });
        format!("<trk><name>{name}</name><trkseg>{}</trkseg></trk>", points.collect::<String>())
    };
    let [first, distant, later] =
        [format_track("A", 8.5, 8), format_track("B", 8.9, 8), format_track("B", 8.9, 9)];
    let both = format!("<gpx>{first}{distant}</gpx>");
    assert_stops(&[("day.gpx", &both)], "", &["different places", "vehicle=track"]);
    assert_eq!(ingest_site(&[("day.gpx", &both)], "--columns vehicle=@file").1.stored, 6);
    let [a, b] = [&first, &distant].map(|track| format!("<gpx>{track}</gpx>"));
    assert_stops(&[("A/day.gpx", &a), ("B/day.gpx", &b)], "", &["A/day.gpx", "B/day.gpx", "vehicle=@folder"]);

    assert_eq!(ingest_site(&[("A/day.gpx", &a), ("copy/day.gpx", &a)], "").1.duplicates, 3);
    assert_eq!(ingest_site(&[("day.gpx", &format!("<gpx>{later}{first}</gpx>"))], "").1.stored, 6);
}

#[test]
fn equal_files_are_distinct_if_the_path_gives_the_checkpoint() {
    for (names, options) in [
        (["North.csv", "South.csv"], "--columns checkpoint=@file"),
        (["North/a.csv", "South/a.csv"], "--columns checkpoint=@folder"),
        (["camera=North/a.csv", "camera=South/a.csv"], ""),
    ] {
        let directory = write_site(&names.map(|name| (name, "plate,time\nA,2024-03-14 08:05\n")));
        let ingest = |name: &str| ingest_in_process(&directory, &format!("site/{name} {options}")).unwrap();
        assert_eq!(names.map(|name| ingest(name).stored), [1, 1], "{names:?}");
        directory.run_command(NODE, &format!("ingest --data shard site/{} {options} --replace", names[0]));
        assert_eq!(read_stored_rows(&directory, "shard").len(), 2, "{names:?}");
    }
}
