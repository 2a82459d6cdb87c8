//! Columns that change what the value of a role means.

use super::comparison::{assert_reads_as, assert_stops, ingest_site};

#[test]
fn cameras_that_are_numbered_within_each_site_stop_until_the_site_is_joined() {
    let text = "plate,time,site,camera\nAB1,2024-03-14 08:05,Mall,1\nAB1,2024-03-14 09:05,Airport,1\n";
    assert_stops(&[("a.csv", text)], "", &["checkpoint=site+camera"]);
    let expected = "plate,time,camera\nAB1,2024-03-14 08:05,Mall/1\nAB1,2024-03-14 09:05,Airport/1\n";
    assert_reads_as(&[("a.csv", text)], "--columns checkpoint=site+camera", expected);
    assert_eq!(ingest_site(&[("a.csv", &text.replace("Airport,1", "Airport,2"))], "").1.stored, 2);
}

#[test]
fn a_column_of_units_applies_to_the_speed() {
    let expected = "plate,time,camera,speed\nAB1,2024-03-14 08:05,North,30 mph\n";
    let text = expected.replace("speed", "speed,speed_unit").replace(" mph", ",mph");
    let json = r#"[{"plate": "AB1", "time": "2024-03-14 08:05", "camera": "North", "speed": 30, "speedUnit": "MPH"}]"#;
    assert_reads_as(&[("a.csv", &text)], "", expected);
    assert_reads_as(&[("a.json", json)], "", expected);
}

#[test]
fn a_time_of_day_in_utc_is_not_joined_with_a_local_date() {
    let text = "plate,camera,date,utc_time,utc_date\nAB1,North,2024-03-15,22:05,2024-03-14\n";
    assert_reads_as(&[("a.csv", text)], "", "plate,camera,time\nAB1,North,2024-03-14 22:05Z\n");
    let text = "plate,camera,date,utc_time,local_time\nAB1,North,2024-03-15,22:05,00:05\n";
    assert_stops(&[("a.csv", text)], "", &["local_time", "--columns"]);
    let expected = "plate,camera,time\nAB1,North,2024-03-15 00:05\n";
    assert_reads_as(&[("a.csv", text)], "--columns time=local_time", expected);
}

#[test]
fn a_json_flag_applies_in_a_generic_object_and_stops_if_it_appears_late() {
    let format_record = |index: usize, members: &str| {
        format!("{{\"plate\": \"A{index}\", \"time\": \"2024-03-14 08:05\", \"camera\": \"N\"{members}}}\n")
    };
    let records: String = (1..=250).map(|index| format_record(index, "")).collect();
    let text = format_record(0, r#", "meta": {"invalid": true}"#) + &records;
    assert_eq!(ingest_site(&[("a.jsonl", &text)], "").1.stored, 250);

    let text = records + &format_record(0, r#", "invalid": true"#);
    assert_stops(&[("a.jsonl", &text)], "", &["record 251", "valid=invalid"]);
    assert_eq!(ingest_site(&[("a.jsonl", &text)], "--columns valid=invalid").1.stored, 250);
    assert_eq!(ingest_site(&[("a.jsonl", &text)], "--columns valid=@none").1.stored, 251);
}
