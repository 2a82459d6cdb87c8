//! The rows of a JSON file are found in its nested lists, and inherit the members of their parents.

use serde_json::{Value, json};

use crate::fixtures::assert_contains_all;
use crate::fixtures::format_checks::{assert_same_as_csv, ingest_expecting_error, ingest_site};
use crate::fixtures::format_writers::create_single_file;

const TIMES: [&str; 2] = ["2024-03-14T08:05:00Z", "2024-03-14T08:09:00Z"];
const PASSES: &str = "plate,time,camera\nAB1,2024-03-14T08:05:00Z,North\nCD2,2024-03-14T08:05:00Z,North\n\
                      AB1,2024-03-14T08:09:00Z,South\n";
const FIXES: &str =
    "vehicle,time,lon,lat\nV1,2024-03-14T08:05:00Z,8.5,47.25\nV1,2024-03-14T08:09:00Z,8.75,47.5\n";

fn join_records(records: impl IntoIterator<Item = Value>) -> String {
    records.into_iter().map(|record| format!("{record}\n")).collect()
}

/// Returns the camera events of `PASSES`, and one without a plate. The list precedes the members it inherits.
fn create_events(list_name: &str) -> [Value; 3] {
    let create_read =
        |plate: &&str| json!({ "plate": plate, "candidates": [{ "plate": "XX9" }, { "plate": plate }] });
    [("North", 0, &["AB1", "CD2"][..]), ("South", 1, &["AB1"]), ("South", 0, &[])].map(
        |(camera, index, plates)| {
            let reads: Value = plates.iter().map(create_read).collect();
            json!({ list_name: reads, "camera_id": camera, "timestamp": TIMES[index] })
        },
    )
}

fn create_points() -> Value {
    json!([{ "time": TIMES[0], "lon": 8.5, "lat": 47.25 }, { "time": TIMES[1], "lon": 8.75, "lat": 47.5 }])
}

#[test]
fn items_of_a_nested_list_inherit_the_members_of_their_parents() {
    let wrap_event = |event| json!({ "hook": { "id": "H1" }, "data": event });
    let page = json!({ "events": create_events("reads") });
    let envelope = json!({ "id": "R7", "timestamp": "2025-01-01T00:00:00Z", "results": 3, "page": page });
    for text in [
        join_records(create_events("results")),
        join_records(create_events("detections").map(wrap_event)),
        json!(create_events("reads")).to_string(),
        json!([create_events("reads")]).to_string(),
        envelope.to_string(),
    ] {
        assert_same_as_csv(create_single_file("a.json", text), "", PASSES);
    }
    let files = create_events("results").into_iter().enumerate();
    assert_same_as_csv(
        files.map(|(index, event)| (format!("{index}.json"), format!("{event:#}").into())).collect(),
        "",
        PASSES,
    );
}

#[test]
fn a_list_is_found_after_many_records_in_which_it_is_empty() {
    let events = create_events("reads");
    let text = join_records(std::iter::repeat_n(events[2].clone(), 300).chain(events));
    let notes = assert_same_as_csv(create_single_file("a.jsonl", text), "", PASSES);
    assert_contains_all(&notes, &["301 empty JSON lists"]);
}

#[test]
fn nested_members_are_recognised_and_selected_by_any_suffix_of_their_path() {
    let create_feed = |point: &Value| {
        let position = json!({ "latitude": point["lat"], "longitude": point["lon"] });
        let vehicle = json!({
            "trip": { "tripId": "T8" }, "position": position, "timestamp": point["time"], "vehicle": { "id": "V1" },
        });
        json!({ "header": { "timestamp": "1710403999" }, "entity": [{ "id": "1", "vehicle": vehicle }] })
    };
    let text = join_records(create_points().as_array().unwrap().iter().map(create_feed));
    for options in [
        "",
        "--columns vehicle=vehicle.vehicle.id",
        "--columns vehicle=entity.vehicle.vehicle.id,lat=position.latitude",
    ] {
        assert_same_as_csv(create_single_file("a.jsonl", text.clone()), options, FIXES);
    }
}

#[test]
fn a_track_takes_its_vehicle_from_its_parent_or_else_from_the_file() {
    let mut with_satellites = create_points();
    with_satellites[0]["satellites"] = json!([{ "id": 3 }, { "id": 9 }]);
    for (name, document) in [
        ("a.json", json!({ "trail": create_points(), "device": "V1", "timestamp": "2025-01-01T00:00:00Z" })),
        (
            "a.json",
            json!([{ "vehicle": { "id": "V1" }, "trips": [{ "trip_id": 4, "path": create_points() }] }]),
        ),
        ("V1.json", json!({ "status": "ok", "date": "2025-01-01", "locations": create_points() })),
        ("V1.json", with_satellites),
    ] {
        assert_same_as_csv(create_single_file(name, document.to_string()), "", FIXES);
    }
}

#[test]
fn members_that_describe_the_export_are_not_taken_for_those_of_its_rows() {
    for (document, missing_role) in [
        (
            json!({ "timestamp": TIMES[1], "data": [{ "plate": "AB1", "camera": "North", "gesehen": TIMES[0] }] }),
            "time",
        ),
        (
            json!({ "id": "R7", "data": [{ "zeichen": "AB1", "camera": "North", "time": TIMES[0] }] }),
            "vehicle",
        ),
        (
            json!({ "name": "export", "data": [{ "plate": "AB1", "stelle": "North", "time": TIMES[0] }] }),
            "checkpoint",
        ),
    ] {
        let error = ingest_expecting_error(create_single_file("a.json", document.to_string()), "");
        assert_contains_all(&error, &[&format!("as the {missing_role}"), "parent_"]);
    }
}

#[test]
fn two_lists_of_records_need_the_table_option() {
    let planned = json!([{ "time": TIMES[0], "lon": 1, "lat": 2 }]);
    let document = json!({ "device": "V1", "driven": create_points(), "planned": planned });
    let files = create_single_file("a.json", document.to_string());
    assert_contains_all(&ingest_expecting_error(files.clone(), ""), &["--table driven or --table planned"]);
    assert_same_as_csv(files, "--table driven", FIXES);
}

#[test]
fn a_wildcard_reads_the_members_of_an_object_with_their_keys() {
    let tracks = json!({ "V1": create_points(), "V2": create_points() });
    let expected = FIXES.to_owned() + &FIXES.split_once('\n').unwrap().1.replace("V1", "V2");
    for (document, table) in [(json!({ "count": 2, "fleet": tracks }), "fleet.*"), (tracks, "*")] {
        let files = create_single_file("a.json", document.to_string());
        let error = ingest_expecting_error(files.clone(), &format!("--table {table}"));
        assert_contains_all(&error, &["key", "--columns vehicle=NAME"]);
        assert_same_as_csv(files, &format!("--table {table} --columns vehicle=key"), &expected);
    }
}

#[test]
fn a_list_beyond_the_record_limit_inherits_members_that_follow_it() {
    let padding = "x".repeat(1 << 20);
    let format_time = |minute| format!("2024-03-14T08:{minute:02}:00Z");
    let reads: Value = (0..40)
        .map(|minute| json!({ "plate": "AB1", "time": format_time(minute), "image": padding }))
        .collect();
    let expected: String = (0..40).map(|minute| format!("AB1,{},North\n", format_time(minute))).collect();
    let files = create_single_file("a.json", json!({ "reads": reads, "camera": "North" }).to_string());
    assert_same_as_csv(files, "", &format!("plate,time,camera\n{expected}"));
}

#[test]
fn an_empty_list_does_not_hide_the_rows_that_hold_it() {
    let create_row = |line: &str| {
        let cells: Vec<&str> = line.split(',').collect();
        json!({ "id": cells[0], "time": cells[1], "camera": cells[2], "data": [] })
    };
    assert_same_as_csv(
        create_single_file("a.json", join_records(PASSES.lines().skip(1).map(create_row))),
        "",
        PASSES,
    );
}

#[test]
fn a_comment_is_a_rejected_line_or_the_cause_of_an_error() {
    let lines =
        create_single_file("a.jsonl", format!("# export\n{}", join_records(create_events("results"))));
    let (report, _) = ingest_site(lines, "").unwrap();
    assert_contains_all(&report.to_string(), &["3 stored", "1 malformed JSON record"]);
    let document = create_single_file("a.json", format!("// export\n{:#}", create_points()));
    assert_contains_all(&ingest_expecting_error(document, ""), &["line 1 is a comment"]);
}

#[test]
fn one_page_of_a_longer_result_gets_a_notice() {
    for (mut page, is_partial) in [
        (json!({ "numberMatched": 900 }), true),
        (json!({ "properties": { "exceededTransferLimit": true } }), true),
        (json!({ "links": [{ "rel": "next", "href": "page2" }] }), true),
        (json!({ "next": "page2" }), true),
        (json!({ "numberMatched": 2, "next": null, "has_more": false }), false),
    ] {
        page["data"] = create_points();
        let notes = assert_same_as_csv(create_single_file("V1.json", page.to_string()), "", FIXES);
        assert_eq!(notes.contains("one page of a longer result"), is_partial, "{page}");
    }
}

#[test]
fn mobilitydb_sequence_sets_are_tracks() {
    let sequences = json!([
        { "coordinates": [[8.5, 47.25]], "datetimes": [TIMES[0]], "lower_inc": true },
        { "coordinates": [[8.75, 47.5]], "datetimes": [TIMES[1]], "lower_inc": true },
    ]);
    let geometry = json!({ "type": "MovingPoint", "sequences": sequences, "interpolation": "Linear" });
    for (name, document) in [
        ("a.json", json!({ "features": [{ "type": "Feature", "id": "V1", "temporalGeometry": geometry }] })),
        ("a.json", json!([{ "vehicle": "V1", "trip": geometry }])),
        ("V1.json", geometry.clone()),
    ] {
        assert_same_as_csv(create_single_file(name, document.to_string()), "", FIXES);
    }
}
