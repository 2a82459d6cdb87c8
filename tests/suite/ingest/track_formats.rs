//! GPX, KML, TCX and NMEA give the same fixes as CSV.

use crate::fixtures::archive_writers::create_zip;
use crate::fixtures::assert_contains_all;
use crate::fixtures::format_checks::{assert_same_as_csv, ingest_expecting_error, ingest_site};
use crate::fixtures::format_writers::{create_single_file, format_nmea_sentence};

const FIXES: &str =
    "vehicle,time,lon,lat\nV1,2024-03-14T23:59:30Z,-8.5,47.25\nV1,2024-03-15T00:00:30Z,-8.75,47.5\n";

const KML_TRACK: &str = "<gx:Track><when>2024-03-14T23:59:30Z</when><when>2024-03-15T00:00:30Z</when>\
                         <gx:coord>-8.5 47.25 400</gx:coord><gx:coord>-8.75 47.5 400</gx:coord></gx:Track>";

#[test]
fn a_gpx_time_without_an_offset_is_utc() {
    let gpx = "<gpx><trk><trkseg><trkpt lat='47.25' lon='-8.5'><time>2024-03-14T23:59:30</time></trkpt>\
               <trkpt lat='47.5' lon='-8.75'><time>2024-03-14T21:00:30-03:00</time></trkpt></trkseg></trk></gpx>";
    assert_same_as_csv(create_single_file("V1.gpx", gpx), "--timezone Asia/Shanghai", FIXES);
}

#[test]
fn kml_tracks_and_timed_points_are_fixes() {
    let track = format!(
        "<kml><Folder><Placemark><Point><coordinates>1,2</coordinates></Point></Placemark>\
         <Placemark><LineString><coordinates>1,2 3,4</coordinates></LineString></Placemark>\
         <Placemark><gx:MultiTrack>{KML_TRACK}</gx:MultiTrack></Placemark></Folder></kml>"
    );
    let notes = assert_same_as_csv(create_single_file("V1.kml", track.clone()), "", FIXES);
    assert_contains_all(&notes, &["1 untimed line", "1 waypoint"]);
    let members =
        [create_single_file("doc.kml", track), create_single_file("files/icon.png", "PNG")].concat();
    assert_same_as_csv(create_single_file("V1.kmz", create_zip(&members)), "", FIXES);

    let format_point = |(time, coordinates)| {
        format!(
            "<Placemark><ExtendedData><SchemaData><SimpleData name='device'>V1</SimpleData></SchemaData>\
             <Data name='Time'><value>noon</value></Data></ExtendedData><TimeStamp><when>{time}</when></TimeStamp>\
             <Point><coordinates>\n {coordinates}\n</coordinates></Point></Placemark>"
        )
    };
    let points =
        [("2024-03-14T23:59:30Z", "-8.5,47.25,0"), ("2024-03-15T00:00:30Z", "-8.75, 47.5")].map(format_point);
    assert_same_as_csv(create_single_file("a.kml", format!("<kml>{}</kml>", points.concat())), "", FIXES);
}

#[test]
fn a_kml_track_with_fewer_times_than_points_fails() {
    let track = KML_TRACK.replace("<when>2024-03-14T23:59:30Z</when>", "");
    let files = create_single_file("a.kml", format!("<kml><Placemark>{track}</Placemark></kml>"));
    assert_contains_all(&ingest_expecting_error(files, ""), &["1 <when> and 2 <coord>"]);
}

#[test]
fn a_tcx_course_is_skipped_and_a_point_without_a_position_is_rejected() {
    let time = "<Time>2024-03-14T08:00:00Z</Time>";
    let position =
        "<Position><LatitudeDegrees>47</LatitudeDegrees><LongitudeDegrees>8</LongitudeDegrees></Position>";
    let track =
        format!("<Track><Trackpoint>{time}{position}</Trackpoint><Trackpoint>{time}</Trackpoint></Track>");
    let tcx = format!(
        "<TrainingCenterDatabase><Activities><Activity><Lap>{track}</Lap></Activity></Activities>\
         <Courses><Course>{track}</Course></Courses></TrainingCenterDatabase>"
    );
    let (report, _) = ingest_site(create_single_file("a.tcx", tcx), "").unwrap();
    assert_contains_all(
        &report.to_string(),
        &["1 stored, 0 duplicates", "1 missing position", "2 route points"],
    );
}

#[test]
fn nmea_sentences_of_one_time_form_one_fix_and_continue_the_date() {
    let sentences = [
        "GPGGA,235930.00,4715.0000,N,00830.0000,W,1,08,0.9,545.4,M,46.9,M,,",
        "GPGSV,1,1,01,03,03,111,00",
        "GNRMC,235930.00,A,4715.0000,N,00830.0000,W,11.0,45.0,140324,,,A",
        "GPGLL,4730.0000,N,00845.0000,W,000030,A",
    ];
    let log = sentences.map(format_nmea_sentence).concat();
    assert_same_as_csv(create_single_file("V1.txt", format!("0,M,,*4F\r\n{log}")), "", FIXES);
    let without_checksums = sentences.map(|sentence| format!("08:00:00 ${sentence}\r")).concat();
    assert_same_as_csv(create_single_file("V1.nmea", without_checksums), "", FIXES);
    let undated = create_single_file("V1.nmea", format_nmea_sentence(sentences[0]));
    assert_contains_all(&ingest_expecting_error(undated, ""), &["RMC or ZDA"]);
}

#[test]
fn invalid_corrupt_and_undatable_nmea_fixes_are_rejected() {
    let format_rmc =
        |time, status| format_nmea_sentence(&format!("GPRMC,{time},{status},4715.0,N,00830.0,E,,,140324,,"));
    let log = [
        format_rmc("080000", 'A'),
        format_rmc("080001", 'V'),
        format_rmc("080002", 'A').replace("4715", "4716"),
        format_nmea_sentence("GPGGA,170000,4715.0,N,00830.0,E,1,08,0.9,545.4,M,46.9,M,,"),
    ];
    let (report, _) = ingest_site(create_single_file("a.nmea", log.concat()), "").unwrap();
    assert_contains_all(
        &report.to_string(),
        &["1 stored", "1 missing position", "1 unreadable time", "1 missing time"],
    );
}
