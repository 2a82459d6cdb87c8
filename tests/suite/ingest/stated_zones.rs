//! A zone in the name of the time column, or in a column of its own, applies to the times.

use super::comparison::{assert_reads_as, assert_stops, ingest_site};

fn format_passes(names: &str, cells: &[&str]) -> String {
    let rows = cells.iter().map(|cell| format!("A,{cell},G\n"));
    format!("plate,{names},camera\n{}", rows.collect::<String>())
}

#[test]
fn a_zone_in_the_header_applies_without_options() {
    let expected = format_passes("time", &["2024-07-14 08:05+02:00"]);
    for name in ["Time (UTC+2)", "Time (GMT+02:00)", "Time [+02:00]", "Timestamp (Europe/Zurich)"] {
        let text = format_passes(name, &["2024-07-14 08:05"]);
        assert_reads_as(&[("a.csv", &text)], "", &expected);
        assert_reads_as(&[("a.csv", &text)], "--columns zone=@none", &expected.replace("+02:00", ""));
    }
    for name in ["Time (ISO)", "Time (local)", "Time (dd/mm/yyyy)"] {
        let text = format_passes(name, &["2024-07-14 08:05"]);
        assert_reads_as(&[("a.csv", &text)], "", &expected.replace("+02:00", ""));
    }
}

#[test]
fn an_abbreviation_must_agree_with_the_zone_of_the_site() {
    let new_york = "--timezone America/New_York";
    for (names, suffix) in [("Time (EST)", ""), ("time,tz", ",EST")] {
        let [winter, summer] =
            ["01", "07"].map(|month| format_passes(names, &[&format!("2024-{month}-14 08:05{suffix}")]));
        assert_reads_as(&[("a.csv", &winter)], new_york, &format_passes("time", &["2024-01-14 08:05-05:00"]));
        for (text, options) in [(&winter, ""), (&winter, "--timezone America/Chicago"), (&summer, new_york)] {
            assert_stops(&[("a.csv", text)], options, &["--timezone", "--input-timezone", "zone=@none"]);
        }
        let expected = format_passes("time", &["2024-07-14 09:05-04:00"]);
        assert_reads_as(&[("a.csv", &summer)], &format!("{new_york} --input-timezone UTC-5"), &expected);
    }
    let text = format_passes("Time (ET)", &["2024-07-14 08:05"]);
    assert_reads_as(&[("a.csv", &text)], new_york, &format_passes("time", &["2024-07-14 08:05-04:00"]));
}

#[test]
fn a_zone_column_applies_to_each_row() {
    let expected = format_passes("time", &["2024-01-14 08:05-05:00", "2024-07-14 08:05-04:00"]);
    for (name, [winter, summer]) in [
        ("utc_offset", ["-05:00", "-04:00"]),
        ("utc_offset", ["-0500", "-0400"]),
        ("utc_offset", ["-300", "-240"]),
        ("tz_offset", ["-5", "-4.0"]),
        ("gmt_offset", ["-18000", "-14400"]),
        ("offset", ["-05:00", "-04:00"]),
        ("Time Zone", ["UTC-5", "GMT-4"]),
        ("timezone", ["America/New_York"; 2]),
        ("zone", ["America/Bogota", "America/Toronto"]),
    ] {
        let cells = [format!("2024-01-14 08:05,{winter}"), format!("2024-07-14 08:05,{summer}")];
        let text = format_passes(&format!("time,{name}"), &cells.each_ref().map(String::as_str));
        assert_reads_as(&[("a.csv", &text)], "", &expected);
    }
    let json = r#"[{"plate": "A", "date": "14/03/2024", "time": "08:05", "tz": "UTC", "camera": "G"}]"#;
    let expected = format_passes("time", &["2024-03-14 09:05+01:00"]);
    assert_reads_as(&[("a.json", json)], "--timezone Europe/Zurich", &expected);
}

#[test]
fn a_zone_column_does_not_shift_times_that_have_a_zone() {
    let expected = format_passes("time", &["2024-03-14 08:05Z"]);
    for (name, time) in
        [("time", "2024-03-14T08:05:00Z"), ("time", "1710403500"), ("time_utc", "2024-03-14 08:05")]
    {
        let text = format_passes(&format!("{name},timezone"), &[&format!("{time},Asia/Tokyo")]);
        assert_reads_as(&[("a.csv", &text)], "", &expected);
    }
}

#[test]
fn a_fare_zone_or_a_message_offset_is_no_time_zone() {
    let text = format_passes("time,zone,offset", &["2024-03-14 08:05,2,3600"]);
    assert_reads_as(&[("a.csv", &text)], "", &format_passes("time", &["2024-03-14 08:05"]));
}

#[test]
fn an_unreadable_or_doubtful_zone_stops() {
    // JavaScript counts minutes to the west.
    for zone in ["-120", "W. Europe Standard Time"] {
        let text = format_passes("time,timezone_offset", &[&format!("2024-03-14 08:05,{zone}")]);
        assert_stops(&[("a.csv", &text)], "", &["the column timezone_offset", "--input-timezone"]);
        assert_eq!(ingest_site(&[("a.csv", &text)], "--input-timezone +02:00").1.stored, 1);
    }
}

#[test]
fn the_row_order_resolves_the_repeated_hour_of_a_zone_column() {
    let times = ["02:10", "02:50", "02:05", "02:40"];
    let cells = times.map(|time| format!("2018-10-28 {time},Europe/Copenhagen"));
    let expected = ["02:10+02", "02:50+02", "02:05+01", "02:40+01"].map(|time| format!("2018-10-28 {time}"));
    assert_reads_as(
        &[("a.csv", &format_passes("time,timezone", &cells.each_ref().map(String::as_str)))],
        "",
        &format_passes("time", &expected.each_ref().map(String::as_str)),
    );
}
