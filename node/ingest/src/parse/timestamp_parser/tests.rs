//! Tests of the supported timestamp formats and of time zone handling.

use jiff::tz::TimeZone;

use super::*;
use crate::parse::zone_resolver::ResolvedTime;

fn parse_to_iso(text: &str, zone: Option<&str>) -> Option<String> {
    let mut parser = TimestampParser::new(
        &IngestOptions::default(),
        Some(DateOrder::MonthFirst),
        ZoneResolver::new(None, zone.map(|zone| TimeZone::get(zone).unwrap())),
    );
    let raw_timestamp = parser.parse_text(text.as_bytes())?;
    let ResolvedTime { instant, utc_offset_minutes } = parser.zones.resolve_timestamp(raw_timestamp).ok()?;
    Some(instant.to_local(utc_offset_minutes.unwrap_or(0)).format_iso(utc_offset_minutes))
}

#[test]
fn all_time_formats_parse_to_same_value() {
    for text in [
        "20131207200300",
        "2013-12-07 20:03:00",
        "2013-12-07T20:03",
        "2013/12/7 20:03:00.000",
        "20131207T200300",
        "20131207 20:03:00",
        "12/7/2013 8:03:00 PM",
        "12/07/13 8:03pm",
        "7 Dec 2013 20:03",
        "07-DEC-2013 20:03:00",
        "December 7, 2013, 20:03",
        "2013年12月7日 20:03:00",
        "２０１３-１２-０７ ２０:０３",
        "20131207200300000",
        "20131207200300.0",
        "201312072003",
        "2013-12-06 44:03:00",
        "2013-12-07 200300",
        "07-Dec-13 20:03",
        "Sat, 07 Dec 2013 20:03:00",
    ] {
        assert_eq!(parse_to_iso(text, None).as_deref(), Some("2013-12-07T20:03:00"), "{text}");
    }
    assert_eq!(parse_to_iso("1/2/2018 12:06:16,25 AM", None).as_deref(), Some("2018-01-02T00:06:16.25"));
}

#[test]
fn invalid_timestamps_are_rejected() {
    for text in [
        "",
        "-",
        "2013-12-07",
        "20131307200300",
        "2013-02-30 10:00:00",
        "2013-12-07 48:00:00",
        "20131207 10500",
        "20131207206000",
        "2.01312E+13",
        "41615.83",
        "0000-00-00 00:00:00",
        "2013-12-07 20:03:00 CST",
        "20:03:00",
        "2013120720030x",
    ] {
        assert_eq!(parse_to_iso(text, None), None, "{text}");
    }
}

#[test]
fn offset_determines_instant_and_zone_determines_wall_clock() {
    for text in [
        "2019-09-09 04:17:26+00",
        "2019-09-09T04:17:26Z",
        "2019-09-09 09:47:26+0530",
        "1568002646",
        "2019-09-09 12:17:26 GMT+8",
        "9/9/2019 4:17:26 AM GMT",
        "9/9/2019 12:17:26 AM EDT",
        "1568002646000",
        "1568002646000999",
        "1568002646000999999",
        "2019-09-09T04:17:26.0009Z",
    ] {
        assert_eq!(
            parse_to_iso(text, Some("America/New_York")).as_deref(),
            Some("2019-09-09T00:17:26-04:00"),
            "{text}"
        );
    }
    assert_eq!(parse_to_iso("2019-09-09 00:17:26 PDT", Some("America/New_York")), None);
    for (abbreviation, offset) in [("EDT", "-04:00"), ("EST", "-05:00")] {
        let actual = parse_to_iso(&format!("2019-11-03 01:30:00 {abbreviation}"), Some("America/New_York"));
        assert_eq!(actual, Some(format!("2019-11-03T01:30:00{offset}")));
    }
    assert_eq!(parse_to_iso("946684800000000", None).as_deref(), Some("2000-01-01T00:00:00+00:00"));
    assert_eq!(parse_to_iso("2019-09-09 09:47:26+05:30", None).as_deref(), Some("2019-09-09T09:47:26+05:30"));
    assert_eq!(
        parse_to_iso("2024-03-30 08:00:00", Some("Europe/Berlin")).as_deref(),
        Some("2024-03-30T08:00:00+01:00")
    );
    assert_eq!(
        parse_to_iso("2024-03-31 08:00:00", Some("Europe/Berlin")).as_deref(),
        Some("2024-03-31T08:00:00+02:00")
    );
}
