//! Every notation of a position gives the same fix, and an ambiguous one stops the ingest.

use super::comparison::{assert_reads_as, assert_stops, ingest_site, write_site};
use crate::fixtures::{assert_contains_all, parse_number, run_stage};
use crate::storage::fix_views::read_shard_tracks;
use crate::storage::shards::ingest_in_process;

/// Returns a table of one fix, whose position is in `cells` under `names`.
fn format_table(names: &str, cells: &str) -> String {
    format!("vehicle,time,{names}\nA,2024-03-14 08:05:00,{cells}\n")
}

#[test]
fn points_scaled_degrees_and_hemispheres_give_the_same_fix() {
    let expected = format_table("lon,lat", "-122.25,-37.5");
    for (names, cells, options) in [
        ("geom", "POINT (-122.25 -37.5)", ""),
        ("wkt", "SRID=4326;Point Z(-122.25 -37.5 9)", ""),
        ("location", "\"(-37.5, -122.25)\"", ""),
        ("camera", "\"-122.25,-37.5\"", ""),
        ("position", "37.5°S 122.25°W", ""),
        ("ort", "\"-37,5; -122,25\"", "--columns latlon=ort"),
        ("latitudeE7,longitudeE7", "-375000000,-1222500000", ""),
        ("lat_e6,lng_e6", "-37500000,-122250000", ""),
        ("lat,lon", "-375000000,-1222500000", "--crs e7"),
        ("E/W,N/S,lat,lon", "W,S,37.5,122.25", ""),
        ("lat,h1,lon,h2", "37.5,S,122.25,W", ""),
        ("lat,lon,ns", "-37.5,-122.25,120", ""),
    ] {
        assert_reads_as(&[("a.csv", &format_table(names, cells))], options, &expected);
    }
}

#[test]
fn a_pair_whose_order_is_unknown_stops_until_a_name_or_an_option_gives_it() {
    let expected = format_table("lon,lat", "8.5,47.25");
    let table = format_table("location", "\"47.25, 8.5\"");
    assert_stops(&[("a.csv", &table)], "", &["latlon=location", "lonlat=location"]);
    assert_reads_as(&[("a.csv", &table)], "--columns latlon=location", &expected);
    assert_reads_as(&[("a.csv", &table.replace("location", "lat_lng"))], "", &expected);
}

#[test]
fn a_stated_reference_system_stops_the_ingest() {
    for (names, cells, option) in [
        ("经度(GCJ-02),纬度(GCJ-02)", "118.78,32.03", "--crs gcj02"),
        ("lon,lat,coord_type", "118.78,32.03,gcj02", "--crs gcj02"),
        ("x,y,srid", "465000,5247000,32632", "--crs EPSG:32632"),
        ("bd_lng,bd_lat", "118.78,32.03", "--crs bd09"),
        ("x (EPSG:3857),y (EPSG:3857)", "950000,6000000", "--crs EPSG:3857"),
        ("geom", "SRID=32632;POINT(465000 5247000)", "--crs EPSG:32632"),
        ("geom", "POINT(465000 5247000)", "--crs"),
    ] {
        assert_stops(&[("a.csv", &format_table(names, cells))], "", &[option]);
    }
    assert_stops(&[("a.csv", &format_table("x,y", "1,2"))], "--crs EPSG:1", &["PROJ string"]);
    for (code, phrase) in [(4267, "+towgs84"), (2412, "+towgs84"), (5513, "+towgs84"), (4978, "geocentric")] {
        assert_stops(&[("a.csv", &format_table("x,y", "1,2"))], &format!("--crs EPSG:{code}"), &[phrase]);
    }
    let grouped = format_table("x,y", "\"465,250\",5247000");
    assert_stops(&[("a.csv", &grouped)], "--crs EPSG:32632", &["unreadable position"]);
}

#[test]
fn other_reference_systems_are_converted() {
    // The projected positions are those of PROJ for the expected degrees.
    for (system, cells, expected) in [
        ("EPSG:32632", "462164.92,5233067.54", [8.5, 47.25]),
        ("+proj=utm +zone=32 +datum=WGS84", "462164.92,5233067.54", [8.5, 47.25]),
        ("EPSG:32719", "360665.67,6292273.97", [-70.5, -33.5]),
        ("EPSG:25833", "398178.40,5817709.53", [13.5, 52.5]),
        ("EPSG:26918", "584419.14,4511486.21", [-74.0, 40.75]),
        ("EPSG:28356", "337909.68,6264187.46", [151.25, -33.75]),
        ("EPSG:7855", "323801.87,5820039.26", [145.0, -37.75]),
        ("EPSG:3857", "946215.67,5982976.33", [8.5, 47.25]),
        ("EPSG:4498", "20457147.67,4401890.54", [116.5, 39.75]),
        ("EPSG:4509", "457147.67,4401890.54", [116.5, 39.75]),
        ("EPSG:4527", "39457147.67,4401890.54", [116.5, 39.75]),
        ("EPSG:4548", "457147.67,4401890.54", [116.5, 39.75]),
        ("EPSG:27700", "530244.13,179562.16", [-0.125, 51.5]),
        ("EPSG:2154", "652301.56,6861302.73", [2.35, 48.85]),
        ("EPSG:28992", "121823.11,487570.08", [4.9, 52.375]),
        ("EPSG:2263", "984250.00,212521.89", [-74.0, 40.75]),
        ("EPSG:2056", "2680345.73,1233774.73", [8.5, 47.25]),
        ("gcj02", "116.410244,39.916404", [116.404, 39.915]),
    ] {
        let directory = write_site(&[
            ("a.csv", &format_table("x,y", cells)),
            ("site.toml", &format!("crs = '{system}'")),
        ]);
        ingest_in_process(&directory, "site").unwrap();
        let track = read_shard_tracks(&directory, "shard").concat();
        let actual = track.trim().split(',').skip(2).map(|cell| cell.parse::<f64>().unwrap());
        assert_eq!(
            actual.zip(expected).filter(|(a, b)| (a - b).abs() < 2e-6).count(),
            2,
            "{system}: {track}"
        );
    }
}

#[test]
fn rows_that_their_source_marks_invalid_are_rejected() {
    let format_rows = |name: &str, flags: &[&str]| {
        let rows = flags
            .iter()
            .enumerate()
            .map(|(minute, flag)| format!("A,2024-03-14 08:0{minute},8.5,47.5,{flag}\n"));
        format!("vehicle,time,lon,lat,{name}\n{}", rows.collect::<String>())
    };
    let expected = format_rows("note", &["", ""]);
    for (name, flags) in [
        ("valid", ["true", "", "False"]),
        ("gps_status", ["A", "A", "V"]),
        ("fix", ["3d", "2d", "no fix"]),
        ("is_outlier", ["0", "0", "1"]),
    ] {
        let report = assert_reads_as(&[("a.csv", &format_rows(name, &flags))], "", &expected);
        assert_eq!(report.rejected["marked invalid by its source"], 1);
    }
    let mostly_invalid = format_rows("gps_status", &["1", "0", "0"]);
    assert_stops(&[("a.csv", &mostly_invalid)], "", &["2 of 3", "valid=gps_status", "valid=@none"]);
    assert_eq!(ingest_site(&[("a.csv", &mostly_invalid)], "--columns valid=@none").1.stored, 3);
    assert_eq!(ingest_site(&[("a.csv", &mostly_invalid)], "--columns valid=gps_status").1.stored, 1);
}

#[test]
fn rows_of_passes_give_their_checkpoints_positions() {
    let passes = "plate,time,camera,lat,lon\n\
                  A,2024-03-14 08:05,North,47.5,8.5\n\
                  UNKNOWN,2024-03-14 08:06,North,10,10\n\
                  B,2024-03-14 08:06,South,47.25,8.25\n\
                  B,2024-03-14 08:07,North,0,0\n\
                  C,2024-03-14 08:08,East,,\n";
    let read_positions = |files| {
        let directory = write_site(files);
        ingest_in_process(&directory, "site").unwrap();
        let positions = myrmex_storage::read_manifest(&directory.get_path("shard")).unwrap().positions;
        positions
            .into_iter()
            .map(|(key, position)| format!("{key} {} {}", position.lon, position.lat))
            .collect::<Vec<_>>()
    };
    let rows_only = [("a.csv", passes)];
    assert_eq!(read_positions(&rows_only), ["NORTH 8.5 47.5", "SOUTH 8.25 47.25"]);
    let with_list = [("a.csv", passes), ("checkpoints.csv", "name,geom\nSouth,POINT(9 48)")];
    assert_eq!(read_positions(&with_list), ["NORTH 8.5 47.5", "SOUTH 9 48"]);

    let mobile =
        "plate,time,camera,lat,lon\nA,2024-03-14 08:05,Car 7,47.5,8.5\nB,2024-03-14 08:30,Car 7,47.6,8.5\n";
    assert_stops(&[("a.csv", mobile)], "", &["may be mobile", "lon=lon,lat=lat", "checkpoint=camera"]);
    let (_, report) = ingest_site(&[("a.csv", mobile)], "--columns checkpoint=camera");
    assert_contains_all(&report.to_string(), &["no single position", "Car 7"]);
}

#[test]
fn a_change_of_one_coordinate_is_noticed_at_any_precision() {
    for suffix in ["", "000001", "000000000000001"] {
        for position in [format!("47.6{suffix},8.5{suffix}"), format!("47.5{suffix},8.6{suffix}")] {
            let passes = format!(
                "plate,time,camera,lat,lon\nA,2024-03-14 08:05,Car 7,47.5{suffix},8.5{suffix}\n\
                 B,2024-03-14 08:30,Car 7,{position}\n"
            );
            assert_stops(&[("a.csv", &passes)], "", &["may be mobile"]);
        }
    }
}

#[test]
fn hotspots_are_mapped_at_the_positions_on_the_rows() {
    let rows = (10..30).map(|index| {
        format!("V{index},2024-03-14 08:{index},North,47.3761,8.5412\nV{index},2024-03-14 09:{index},South,47.3802,8.5498\n")
    });
    let directory =
        write_site(&[("a.csv", &format!("plate,time,camera,lat,lon\n{}", rows.collect::<String>()))]);
    let result = run_stage("hotspots", &[directory.get_path("site")]);
    let cells = result.read_table("cells");
    assert_eq!((cells.len(), result.read_features("hotspots").len()), (2, 2));
    // The table has the centres of the grid cells.
    for (cell, [lon, lat]) in cells.iter().zip([[8.5412, 47.3761], [8.5498, 47.3802]]) {
        assert!((parse_number(cell, "lon") - lon).hypot(parse_number(cell, "lat") - lat) < 0.004, "{cell:?}");
    }
}
