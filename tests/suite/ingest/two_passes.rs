//! Rows of two passes whose ends are named unevenly, nested, or share a date.

use super::comparison::{assert_reads_as, assert_stops, ingest_site};

const PASSES: &str = "plate,time,camera\nAB1,2024-03-14 23:50:00,North\nAB1,2024-03-15 00:10:00,South\n";
const ROW: &str = "AB1,2024-03-14 23:50:00,North,2024-03-15 00:10:00,South";

#[test]
fn plain_names_are_the_end_that_has_no_names_of_its_own() {
    for header in [
        "tag,entry_time,entry_plaza,time,plaza",
        "tag,time,plaza,exit_time,exit_plaza",
        "plate,entryTime,entryGate,timestamp,gate",
        "plate,entry_time,entry_station,time,exit_station",
        "plate,time,camera,time2,camera2",
        "VRM,Time A,Camera A,Time B,Camera B",
        "车牌号,入口时间,入口收费站,交易时间,收费站",
    ] {
        assert_reads_as(&[("a.csv", &format!("{header}\n{ROW}\n"))], "", PASSES);
    }
    let text = format!("tag,entry_time,entry_plaza_name,time,plaza_name,plaza_id\n{ROW},7\n");
    assert_reads_as(&[("a.csv", &text)], "", PASSES);
}

#[test]
fn a_doubtful_second_pass_stops_with_both_options() {
    let text = format!("plate,timestamp,stop_id,arrival_time,destination\n{ROW}\n");
    let both = "time=timestamp,checkpoint=stop_id,time=arrival_time,checkpoint=destination";
    assert_stops(&[("a.csv", &text)], "", &[both, "'time=timestamp' for one"]);
    assert_reads_as(&[("a.csv", &text)], &format!("--columns {both}"), PASSES);
    assert_eq!(ingest_site(&[("a.csv", &text)], "--columns time=timestamp").1.stored, 1);

    let text =
        format!("plate,entry_time,entry_gate,exit_time,exit_gate,time,gantry\n{ROW},2024-03-15 00:00,G\n");
    assert_stops(&[("a.csv", &text)], "", &["two passes or one record"]);
    let text = format!("plate,timestamp,stop_id,arrival_time,stop_name\n{ROW}\n");
    assert_eq!(ingest_site(&[("a.csv", &text)], "").1.stored, 1);
}

#[test]
fn an_end_without_a_date_is_dated_by_the_other() {
    for (names, cells) in [
        ("entry_time,exit_date,exit_time", "23:50,2024-03-15,00:10"),
        ("date,entry_time,exit_date,exit_time", "2024-03-14,23:50,2024-03-15,00:10"),
        ("date,entry_time,exit_date,exit_time", "2024-03-14,23:50,,00:10"),
        ("date,entry_time,time", "2024-03-15,23:50,00:10"),
        ("date,time,exit_date,exit_time", "2024-03-14,23:50,2024-03-15,00:10"),
        ("entry_time,exit_date,exit_time", "2024-03-14 23:50,2024-03-15,00:10"),
        ("entry_time,exit_time", "2024-03-14 23:50,00:10"),
        ("entry_time,exit_date,exit_time", "235000,20240315,1000"),
    ] {
        let text = format!("plate,entry_gate,exit_gate,{names}\nAB1,North,South,{cells}\n");
        assert_reads_as(&[("a.csv", &text)], "", PASSES);
    }
}

#[test]
fn nested_objects_are_the_ends() {
    let json = r#"[{"plate": "AB1", "entry": {"time": "2024-03-14 23:50", "gate": "North"},
                    "exit": {"time": "2024-03-15 00:10", "gate": "South"}}]"#;
    for text in [
        json.to_owned(),
        json.replacen("gate", "plaza", 1).replacen("time", "timestamp", 1),
        json.replace("entry", "origin").replace("exit", "destination").replace("gate", "station"),
        json.replace("\"entry\"", "\"trip\": {\"entry\"").replace("}}]", "}}}]"),
        json.replace("\"exit\": {", "").replace("}}]", "}]"),
        json.replace("\"North\"", "{\"id\": \"North\", \"name\": \"N\"}")
            .replace("\"South\"", "{\"id\": \"South\", \"name\": \"S\"}"),
    ] {
        assert_reads_as(&[("a.json", &text)], "", PASSES);
    }
}
