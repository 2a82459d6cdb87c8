//! Columns that complete, contradict or only resemble the column of a role.

use super::comparison::{assert_reads_as, assert_stops, ingest_site};

const PASSES: &str = "plate,time,camera\n\
                      AB1,2024-03-14 08:05:00,North\n\
                      CD2,2024-03-14 20:05:00,South\n";

#[test]
fn hemisphere_columns_apply_under_any_name_of_their_axis() {
    let expected = "vehicle,time,lat,lon\n7,2024-03-14 08:05:00,-33.1,-70.5\n";
    for (names, cells) in [
        ("lat,lat_dir,lng,lng_dir", "33.1,S,70.5,W"),
        ("lat,N/S,lon,side", "33.1,S,70.5,W"),
        ("Latitude,Longitude,Latitude Direction,Longitude Direction", "33.1,70.5,S,W"),
        ("lat,lon,N/S Indicator,E/W Indicator", "33.1,70.5,S,W"),
        ("lat,lon,ns_flag,ew_flag", "33.1,70.5,S,W"),
        ("lat,lon,compass", "-33.1,-70.5,E"),
    ] {
        let text = format!("vehicle,time,{names}\n7,2024-03-14 08:05:00,{cells}\n");
        assert_reads_as(&[("a.csv", &text)], "", expected);
    }
}

#[test]
fn a_date_at_midnight_is_no_timestamp_beside_times_of_day() {
    let text = "plate,date,capture_time,camera\n\
                AB1,2024-03-14 00:00:00,08:05:00,North\n\
                CD2,2024-03-14 00:00:00,20:05:00,South\n";
    assert_reads_as(&[("a.csv", text)], "", PASSES);
    let text = text.replace("capture_time", "Uhrzeit");
    assert_stops(&[("a.csv", &text)], "", &["recognised as the time", "Uhrzeit"]);
    assert_reads_as(&[("a.csv", &text)], "--columns time=Uhrzeit", PASSES);
}

#[test]
fn the_base_date_of_a_time_of_day_is_replaced_by_the_date_column() {
    for base_date in ["1899-12-30", "1900-01-01", "1970-01-01", "12/30/1899"] {
        let text = PASSES.replace("time", "date,time").replace("-14 ", &format!("-14,{base_date} "));
        assert_reads_as(&[("a.csv", &text)], "", PASSES);
    }
}

#[test]
fn a_meridiem_column_stops_until_it_is_joined_or_ignored() {
    let text =
        "plate,date,time,ampm,camera\nAB1,2024-03-14,8:05:00,AM,North\nCD2,2024-03-14,8:05:00,PM,South\n";
    assert_stops(&[("a.csv", text)], "", &["time=time+ampm"]);
    assert_reads_as(&[("a.csv", text)], "--columns time=time+ampm", PASSES);
    assert_eq!(ingest_site(&[("a.csv", text)], "--columns time=time").1.stored, 2);
    assert_reads_as(&[("a.csv", &text.replace("8:05:00,PM", "20:05:00,PM"))], "", PASSES);
}

#[test]
fn a_class_or_a_camera_is_no_vehicle_beside_a_plate_column() {
    for (header, value) in [("vehicle,plate_text", "car"), ("device,license", "cam1")] {
        let text = format!(
            "{header},time,camera\n{value},AB1,2024-03-14 08:05:00,North\n{value},CD2,2024-03-14 20:05:00,South\n"
        );
        assert_stops(&[("a.csv", &text)], "", &["could both be the vehicle", "vehicle=2"]);
        assert_reads_as(&[("a.csv", &text)], "--columns vehicle=2", PASSES);
    }
}

#[test]
fn coordinates_in_an_unsupported_notation_are_no_checkpoint() {
    for cell in [
        "0101000020E610000000000000000021403333333333B34740",
        r#"{""lat"": 47.1, ""lng"": 8.5}"#,
        r#"47°22'37""N 8°32'30""E"#,
        "47,1234 8,5123",
    ] {
        let text = format!("vehicle,time,location\n7,2024-03-14 08:05:00,\"{cell}\"\n");
        assert_stops(&[("a.csv", &text)], "", &["location holds coordinates"]);
        assert_eq!(ingest_site(&[("a.csv", &text)], "--columns checkpoint=location").1.stored, 1);
    }
}

#[test]
fn the_state_of_an_event_is_no_issuer() {
    let text = "plate,time,camera,state\nAB1,2024-03-14 08:05:00,North,entering\nAB1,2024-03-14 08:05:40,South,leaving\n";
    assert_eq!(ingest_site(&[("a.csv", text)], "").1.stored, 2);
}

#[test]
fn only_the_flags_of_the_record_reject_it() {
    for (name, flag, stored_count) in [
        ("permit.valid", "false", 3),
        ("plate.valid", "false", 2),
        ("valid", "FALSCH", 2),
        ("valid", "No-Fix", 2),
    ] {
        let rows = [("AB1", flag), ("CD2", "true"), ("EF3", "true")]
            .map(|(plate, flag)| format!("{plate},2024-03-14 08:05:00,North,{flag}\n"));
        let text = format!("plate,time,camera,{name}\n{}", rows.concat());
        assert_eq!(ingest_site(&[("a.csv", &text)], "").1.stored, stored_count, "{name}: {flag}");
    }
}

#[test]
fn an_exit_without_a_date_takes_that_of_the_entry() {
    let text = "plate,entry_date,entry_time,entry_gate,exit_time,exit_gate\nAB1,2024-03-14,23:50,North,00:10,South\n";
    let expected = "plate,time,camera\nAB1,2024-03-14 23:50:00,North\nAB1,2024-03-15 00:10:00,South\n";
    assert_reads_as(&[("a.csv", text)], "", expected);
}

#[test]
fn spreadsheet_errors_are_neither_plates_nor_checkpoints() {
    for word in ["#REF!", "#VALUE!", "#NAME?", "(blank)"] {
        let text = format!("{PASSES}{word},2024-03-14 09:00:00,North\nEF3,2024-03-14 09:00:00,{word}\n");
        assert_reads_as(&[("a.csv", &text)], "", PASSES);
    }
    assert_reads_as(&[("a.csv", &format!("{PASSES}NOT VISIBLE,2024-03-14 09:00:00,North\n"))], "", PASSES);
}

#[test]
fn swapped_wkt_stops_with_the_option_that_reads_it() {
    let text = "vehicle,time,geom\n7,2024-03-14 08:05:00,POINT(37.77 -122.41)\n7,2024-03-14 08:06:00,POINT(37.78 -122.41)\n";
    assert_stops(&[("a.csv", text)], "", &["--columns latlon=3"]);
    let expected = text.replace("37.77 -122.41", "-122.41 37.77").replace("37.78 -122.41", "-122.41 37.78");
    assert_reads_as(&[("a.csv", text)], "--columns latlon=3", &expected);
}

#[test]
fn a_date_at_midnight_stops_in_every_spelling_and_format() {
    for (name, date, clock) in [
        ("date", "\"2024-03-14T00:00:00\"", "\"08:05\""),
        ("date", "\"2024-03-14T00:00:00.000Z\"", "\"08:05\""),
        ("date", "\"2024-03-13T23:00:00Z\"", "\"08:05\""),
        ("date", "1710374400000", "\"08:05\""),
        ("date", "\"3/14/2024 12:00:00 AM\"", "80500"),
        ("timestamp", "\"2024-03-14 00:00\"", "\"08:05\""),
    ] {
        let json =
            format!(r#"[{{"plate": "AB1", "camera": "North", "{name}": {date}, "Uhrzeit": {clock}}}]"#);
        let csv = format!("plate,camera,{name},Uhrzeit\nAB1,North,{date},{clock}\n");
        for file in [("a.json", &*json), ("a.csv", &*csv)] {
            assert_stops(&[file], "", &[&format!("date={name},time=Uhrzeit")]);
            assert_eq!(ingest_site(&[file], &format!("--columns time={name}")).1.stored, 1);
        }
    }
    for midnight in ["T00:00:00.000Z", " 0:00", " 12:00:00 AM"] {
        let text = PASSES.replace("time", "date,time").replace("-14 ", &format!("-14{midnight},"));
        assert_reads_as(&[("a.csv", &text)], "", PASSES);
    }
    let snapshot = "plate,time,camera,lane\nAB1,2024-03-14 00:00,North,1\nCD2,2024-03-14 00:00,North,2\n";
    assert_eq!(ingest_site(&[("a.csv", snapshot)], "").1.stored, 2);
}

#[test]
fn words_for_an_unknown_checkpoint_are_no_checkpoint() {
    for word in
        ["unknown", "<Unknown>", "UNKNOWN_CAMERA", "not set", "n.a.", "?", "---", "nil", "未知", "b''"]
    {
        let report =
            assert_reads_as(&[("a.csv", &format!("{PASSES}EF3,2024-03-14 09:00,{word}\n"))], "", PASSES);
        assert_eq!(report.rejected["missing checkpoint"], 1, "{word}");
    }
    for name in ["Unknown Soldier", "Gate No 1", "Nile", "0"] {
        assert_eq!(ingest_site(&[("a.csv", &PASSES.replace("North", name))], "").1.stored, 2, "{name}");
    }
}

#[test]
fn flags_and_status_words_reject_fixes() {
    for (name, [valid, invalid], expected_count) in [
        ("status", ["A", "V"], 2),
        ("status", ["ok", "Invalid"], 2),
        ("status", ["moving", "no fix"], 2),
        ("fix", ["3d", "none"], 2),
        ("gps_status", ["A", "NOT VALID"], 2),
        ("invalid", ["false", "true"], 2),
        ("is_invalid", ["", "WAHR"], 2),
        ("gps_invalid", ["0", "-1"], 2),
        ("status", ["1", "0"], 3),
        ("valid", ["True", "None"], 3),
        ("outlier", ["none", "none"], 3),
    ] {
        let rows = [(1, valid), (2, invalid), (3, valid)];
        let csv = rows.map(|(minute, flag)| format!("7,2024-03-14 08:0{minute},8.5,47.5,{flag}\n")).concat();
        let json = rows.map(|(minute, flag)| {
            format!(r#"{{"vehicle": 7, "time": "2024-03-14 08:0{minute}", "lon": 8.5, "lat": 47.5, "{name}": "{flag}"}}"#)
        });
        for file in
            [("a.csv", &*format!("vehicle,time,lon,lat,{name}\n{csv}")), ("a.jsonl", &*json.join("\n"))]
        {
            assert_eq!(ingest_site(&[file], "").1.stored, expected_count, "{file:?}");
        }
    }
    let point =
        |fix| format!("<trkpt lat='47' lon='8'><time>2024-03-14T08:00:00Z</time><fix>{fix}</fix></trkpt>");
    let gpx = format!("<gpx><trk><trkseg>{}{}</trkseg></trk></gpx>", point("none"), point("3d"));
    assert_eq!(ingest_site(&[("a.gpx", &gpx)], "").1.rejected["missing position"], 1);
}

#[test]
fn a_status_of_passes_rejects_them_only_if_it_is_unambiguous() {
    let format_table = |name: &str, [valid, invalid]: [&str; 2]| {
        let rows: String = PASSES.lines().skip(1).map(|row| format!("{row},{valid}\n")).collect();
        format!("plate,time,camera,{name}\n{rows}EF3,2024-03-14 09:00,North,{invalid}\n")
    };
    assert_reads_as(&[("a.csv", &format_table("status", ["valid", "void"]))], "", PASSES);
    assert_reads_as(&[("a.csv", &format_table("invalid", ["false", "true"]))], "", PASSES);
    let text = format_table("status", ["A", "V"]);
    assert_stops(&[("a.csv", &text)], "", &["valid=status", "valid=@none"]);
    assert_reads_as(&[("a.csv", &text)], "--columns valid=status", PASSES);

    let json =
        r#"[{"plate": "AB1", "time": "2024-03-14 08:05", "camera": "North", "permit": {"valid": false}}]"#;
    assert_eq!(ingest_site(&[("a.json", json)], "").1.stored, 1);
}

#[test]
fn an_empty_column_loses_against_a_filled_one() {
    let expected = "plate,time,camera,vehicle_class\nAB1,2024-03-14 08:05,North,bus\n";
    for (empty_name, header) in [
        ("vehicle_class", "plate,time,camera,vehicle_type"),
        ("tag", "plate,time,camera,vehicle_type"),
        ("plate", "plate_text,time,camera,vehicle_type"),
        ("timestamp", "plate,capture_time,camera,vehicle_type"),
        ("time", "plate,date,camera,vehicle_type"),
        ("camera", "plate,time,location,vehicle_type"),
    ] {
        let row = "AB1,2024-03-14 08:05,North,bus";
        assert_reads_as(&[("a.csv", &format!("{empty_name},{header}\nNULL,{row}\n"))], "", expected);
        let members =
            header.split(',').zip(row.split(',')).map(|(name, cell)| format!(r#", "{name}": "{cell}""#));
        let json = format!(r#"[{{"{empty_name}": null{}}}]"#, members.collect::<String>());
        assert_reads_as(&[("a.json", &json)], "", expected);
    }
    let text = "vehicle,time,lon,lat,geom\n7,2024-03-14 08:05,,,POINT (8.5 47.5)\n";
    assert_reads_as(&[("a.csv", text)], "", "vehicle,time,lon,lat\n7,2024-03-14 08:05,8.5,47.5\n");
    let unread = "plate,device,time,camera\n,D1,2024-03-14 08:05,North\n";
    assert_stops(&[("a.csv", unread)], "", &["--columns vehicle=NAME"]);
}

#[test]
fn invisible_marks_and_python_literals_give_no_other_vehicle_or_checkpoint() {
    for (start, end) in [("\u{202a}", "\u{202c}"), ("\u{200e}", ""), ("\u{2060}", "\u{200d}"), ("b'", "'")] {
        let text = format!("{PASSES}{start}AB1{end},2024-03-14 08:05:00,{start}North{end}\n");
        assert_eq!(ingest_site(&[("a.csv", &text)], "").1.duplicates, 1, "{start:?}");
    }
}

#[test]
fn an_object_or_a_list_of_one_gives_the_checkpoint_and_the_plate() {
    let expected = "plate,time,camera\nAB1,2024-03-14 08:05,North\n";
    for members in [
        r#""plate": "AB1", "camera": {"id": 7, "name": "North"}"#,
        r#""plate": "AB1", "station": {"id": 7, "name": "North"}"#,
        r#""id": 1, "plate": "AB1", "camera": {"id": "North", "name": "Main Street"}"#,
        r#""plate": "AB1", "camera_id": "North", "camera_name": "Main Street""#,
        r#""vehicle": {"id": 7, "plate": "AB1"}, "camera": "North""#,
        r#""plate": ["AB1"], "camera": ["North"]"#,
    ] {
        assert_reads_as(
            &[("a.json", &format!(r#"[{{"time": "2024-03-14 08:05", {members}}}]"#))],
            "",
            expected,
        );
    }
    let rows = [1, 2].map(|id| {
        format!(r#"{{"time": "2024-03-14 08:05", "plate": "AB1", "camera": {{"id": {id}, "name": "Cam"}}}}"#)
    });
    assert_stops(&[("a.jsonl", &rows.join("\n"))], "", &["could both be the checkpoint"]);
    let unnamed = rows.join("\n").replacen("\"Cam\"", "null", 1);
    assert_eq!(ingest_site(&[("a.jsonl", &unnamed)], "").1.stored, 1);
}

#[test]
fn degrees_and_minutes_stop_with_the_option_that_converts_them() {
    let expected = "vehicle,time,lat,lon\n7,2024-03-14 08:05,47.375,-8.51\n";
    for (names, cells) in [("lat,lon", "4722.5000,-830.6000"), ("lat,ns,lon,ew", "4722.5000,N,00830.6000,W")]
    {
        let text = format!("vehicle,time,{names}\n7,2024-03-14 08:05,{cells}\n");
        assert_stops(&[("a.csv", &text)], "", &["--crs ddmm"]);
        assert_reads_as(&[("a.csv", &text)], "--crs ddmm", expected);
    }
}
