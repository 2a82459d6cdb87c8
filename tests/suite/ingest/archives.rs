//! No member of an archive or file of a directory is lost or misnamed, and each skipped one is explained.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::cluster::harness::Cluster;
use crate::fixtures::archive_writers::{compress_gzip, create_tar, create_zip};
use crate::fixtures::format_checks::{assert_same_as_csv, ingest_expecting_error};
use crate::fixtures::format_writers::create_single_file;
use crate::fixtures::processes::wait_until;
use crate::fixtures::{NODE, TestDirectory, assert_contains_all};
use crate::storage::shards::{ingest_in_process, read_stored_rows};

const TRACK: &str = "time,lon,lat\n2024-03-14 08:05,8.5,47.25\n";

fn format_expected(vehicles: &[&str]) -> String {
    let rows = vehicles.iter().map(|vehicle| format!("{vehicle},2024-03-14 08:05,8.5,47.25\n"));
    "vehicle,time,lon,lat\n".to_owned() + &rows.collect::<String>()
}

/// Replaces each occurrence of `from` with `to`, which must be as long.
fn replace_bytes(bytes: &mut [u8], from: &[u8], to: &[u8]) {
    while let Some(start) = bytes.windows(from.len()).position(|window| window == from) {
        bytes[start..start + to.len()].copy_from_slice(to);
    }
}

#[test]
fn concatenated_and_padded_archives_are_read_in_full() {
    let [first, second] = ["A.csv", "B.csv"].map(|name| create_tar(&create_single_file(name, TRACK)));
    let expected = format_expected(&["A", "B"]);
    let padded_members =
        [compress_gzip(&first), vec![0; 70_000], compress_gzip(&second), vec![0; 512]].concat();
    assert_same_as_csv(create_single_file("a.tar", [first, second].concat()), "", &expected);
    assert_same_as_csv(create_single_file("a.tar.gz", padded_members), "", &expected);
    let padded = [compress_gzip(expected.as_bytes()), vec![0; 3]].concat();
    assert_same_as_csv(create_single_file("a.csv.gz", padded), "", &expected);
}

#[test]
fn a_wrong_checksum_after_the_end_of_a_tar_archive_fails() {
    let mut archive = compress_gzip(&create_tar(&create_single_file("A.csv", TRACK)));
    let crc_offset = archive.len() - 8;
    archive[crc_offset] ^= 1;
    assert_contains_all(
        &ingest_expecting_error(create_single_file("a.tgz", archive), ""),
        &["a.tgz", "checksum"],
    );
}

#[test]
fn zip_members_with_one_name_fail() {
    let mut archive = create_zip(&["A.csv", "B.csv"].map(|name| create_single_file(name, TRACK)).concat());
    replace_bytes(&mut archive, b"B.csv", b"A.csv");
    assert_contains_all(
        &ingest_expecting_error(create_single_file("a.zip", archive), ""),
        &["several members of one name"],
    );
}

#[test]
fn backslashes_separate_the_directories_of_zip_members() {
    let members = [
        create_single_file("march\\A1.csv", TRACK),
        create_single_file("march\\checkpoints.csv", "checkpoint,lon,lat\nG1,8,50\n"),
        create_single_file("march\\.cache\\B2.csv", TRACK),
    ];
    assert_same_as_csv(
        create_single_file("a.zip", create_zip(&members.concat())),
        "",
        &format_expected(&["A1"]),
    );
}

#[test]
fn file_names_are_decoded_with_the_encoding() {
    // The GBK bytes of the last are also valid UTF-8.
    let vehicles = ["苏A1", "浙A1", "鲁A1"];
    let names = vehicles.map(|vehicle| encoding_rs::GBK.encode(&format!("{vehicle}.csv")).0.into_owned());
    let stand_ins = ["00A1.csv", "11A1.csv", "22A1.csv"];
    let mut zip = create_zip(&stand_ins.map(|name| create_single_file(name, TRACK)).concat());
    let mut tar = tar::Builder::new(Vec::new());
    let directory = TestDirectory::new();
    std::fs::create_dir(directory.get_path("site")).unwrap();
    for (name, stand_in) in names.iter().zip(stand_ins) {
        replace_bytes(&mut zip, stand_in.as_bytes(), name);
        std::fs::write(directory.get_path("site").join(OsStr::from_bytes(name)), TRACK).unwrap();
    }
    tar.append_dir_all(".", directory.get_path("site")).unwrap();
    let expected = encoding_rs::GBK.encode(&format_expected(&vehicles)).0.into_owned();
    let reference = TestDirectory::new();
    reference.write_file("a.csv", expected);
    ingest_in_process(&reference, "a.csv --encoding gbk").unwrap();
    directory.write_file("a.zip", zip);
    directory.write_file("a.tar", tar.into_inner().unwrap());
    directory.write_file("utf8/苏A1.csv", TRACK);
    for (source, expected_counts) in
        [("site", (3, 0)), ("a.zip", (0, 3)), ("a.tar", (0, 3)), ("utf8", (0, 1))]
    {
        let report = ingest_in_process(&directory, &format!("{source} --encoding gbk")).unwrap();
        assert_eq!((report.stored, report.duplicates), expected_counts, "{source}");
    }
    let strip_key = |row: &String| row.split_once("time").unwrap().0.to_owned();
    let [actual, expected] = [&directory, &reference]
        .map(|directory| read_stored_rows(directory, "shard").iter().map(strip_key).collect::<Vec<_>>());
    assert_eq!(actual, expected);
}

#[test]
fn uncommitted_spark_output_is_not_read() {
    let files =
        [create_single_file("A.csv", TRACK), create_single_file("_temporary/0/B.csv", TRACK)].concat();
    assert_same_as_csv(create_single_file("a.zip", create_zip(&files)), "", &format_expected(&["A"]));
    assert_same_as_csv(files, "", &format_expected(&["A"]));
}

#[test]
fn an_entry_that_cannot_be_opened_is_named_and_the_others_are_read() {
    let directory = TestDirectory::new();
    directory.write_file("site/z.csv", TRACK);
    std::os::unix::fs::symlink("absent", directory.get_path("site/share")).unwrap();
    let report = ingest_in_process(&directory, "site").unwrap();
    assert_contains_all(&report.to_string(), &["1 stored", "share: skipped, because it cannot be opened"]);
}

#[test]
fn the_status_check_fails_while_a_watched_entry_cannot_be_opened() {
    let mut cluster = Cluster::start("");
    let link = cluster.directory.write_file("drop/z.csv", TRACK).with_file_name("share");
    std::os::unix::fs::symlink("absent", &link).unwrap();
    cluster.add_node("north", "", "--watch drop");
    cluster.wait_until_online();
    wait_until("the file is ingested", || (cluster.get_member("north")["records"] == 1).then_some(()));
    let check = "status --data north --check";
    assert_contains_all(&cluster.directory.run_expecting_failure(NODE, check), &["cannot open", "share"]);
    std::fs::remove_file(link).unwrap();
    wait_until("the check passes", || {
        cluster.directory.build_command(NODE, check).output().unwrap().status.success().then_some(())
    });
}

#[test]
fn formats_that_are_not_read_are_named_in_directories_and_archives() {
    let add_track = |name, bytes: &[u8]| {
        let files = [create_single_file("A.csv", TRACK), create_single_file(name, bytes)].concat();
        [create_single_file("a.zip", create_zip(&files)), files]
    };
    for (name, bytes, format) in [
        ("ride.fit.gz", &compress_gzip(b"\x0e\x10\0\0\0\0\0\0.FIT")[..], "FIT"),
        ("b.csv.bz2", b"BZh5", "bzip2"),
        ("b.dat", b"BZh11AY&SY\0", "bzip2"),
        ("b.csv", b"7z\xbc\xaf", "7-Zip"),
        ("feed.pb", b"\n\x03", "protobuf"),
        ("part-0.orc", b"ORC", "ORC"),
    ] {
        for files in add_track(name, bytes) {
            assert_contains_all(&ingest_expecting_error(files, ""), &[name, format, "does not read"]);
        }
    }
    for (name, bytes, format) in [
        ("notes.pdf", &b"%PDF-1.7"[..], "PDF"),
        ("roads.shp", b"\0\0\x27\x0a", "Shapefile"),
        ("map.gpkg", b"SQLite format 3\0", "GeoPackage"),
        ("map.xml", b"<?xml version='1.0'?><osm/>", "<osm>"),
        ("b.log", b"text", "extension is unknown"),
    ] {
        for files in add_track(name, bytes) {
            let notes = assert_same_as_csv(files, "", &format_expected(&["A"]));
            assert_contains_all(&notes, &[name, format]);
            assert!(!notes.contains("no table"), "{notes}");
        }
    }
}
