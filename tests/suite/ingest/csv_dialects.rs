//! CSV dialects and text encodings give the same shard as a canonical file.

use crate::fixtures::archive_writers::compress_gzip;
use crate::fixtures::shards::RowCounts;
use crate::fixtures::{NODE, TestDirectory, assert_contains_all};
use crate::storage::shards::read_stored_rows;

const CLEAN: &str = "plate,time,checkpoint,direction,speed,colour\n\
                     苏A001,2024-03-04 08:05:00,Gate 1,2,41.5,red\n\
                     B2,2024-03-14 20:05:30,Gate 2,4,,blue\n";

fn ingest_file(file: &[u8], options: &str) -> Vec<String> {
    let directory = TestDirectory::new();
    directory.write_file("passes.csv", file);
    directory.run_command(NODE, &format!("ingest --data shard passes.csv {options}"));
    assert_eq!(directory.read_row_counts("shard"), RowCounts { stored: 2, duplicates: 0, rejected: 0 });
    read_stored_rows(&directory, "shard")
}

#[test]
fn separators_titles_quotes_padding_and_date_formats_change_nothing() {
    let body = CLEAN.split_once('\n').unwrap().1;
    let replace_dates = |first: &str, second: &str| {
        CLEAN.replace("2024-03-04 08:05:00", first).replace("2024-03-14 20:05:30", second)
    };
    let variants = [
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " | "),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n\n,,,,,\n  \n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.trim_end().to_owned(),
        format!("\u{feff}{CLEAN}"),
        format!("Passes, March\nExported by: time office\n\n{CLEAN}"),
        CLEAN.lines().map(|line| format!("\"{}\"\r\n", line.replace(',', "\",\""))).collect(),
        CLEAN.replace("\n", ",\"a note,\nin two lines\"\n").replacen("\"a note,\nin two lines\"", "note", 1),
        format!("HPHM,JGSJ,JGDD,XSFX,XSSD,CSYS\n{body}"),
        format!(" License Plate ,TIMESTAMP,Camera_ID,Direction,Speed (km/h),Color\n{body}"),
        CLEAN.replace(",time,", ",date,time,").replace("4 08", "4,08").replace("4 20", "4,20"),
        CLEAN.replace(",2,41.5,", ",2.0,41.5 km/h,").replace(",,", ",NA,"),
        replace_dates("20240304080500", "20240314200530"),
        replace_dates("3/4/2024 8:05 AM", "3/14/2024 8:05:30 PM"),
        replace_dates("04.03.2024 08:05", "14.03.2024 20:05:30"),
    ];
    let expected = ingest_file(CLEAN.as_bytes(), "");
    for variant in variants {
        assert_eq!(ingest_file(variant.as_bytes(), ""), expected, "{variant}");
    }
}

#[test]
fn encodings_compression_and_chosen_columns_change_nothing() {
    let expected = ingest_file(CLEAN.as_bytes(), "");
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(ingest_file(&utf16, ""), expected);
    let (before, after) = CLEAN.split_once('苏').unwrap();
    assert_eq!(
        ingest_file(&[before.as_bytes(), b"\xcb\xd5", after.as_bytes()].concat(), "--encoding gbk"),
        expected
    );
    assert_eq!(ingest_file(&compress_gzip(CLEAN.as_bytes()), ""), expected);

    let by_position = "--columns vehicle=1,time=2,checkpoint=3,direction=4,speed=5,colour=6";
    assert_eq!(ingest_file(CLEAN.split_once('\n').unwrap().1.as_bytes(), by_position), expected);
    assert_eq!(ingest_file(CLEAN.as_bytes(), by_position), expected);
    assert_eq!(
        ingest_file(CLEAN.replace("plate,time", "Who,At what").as_bytes(), "--columns vehicle=who,time=2"),
        expected
    );
}

#[test]
fn the_date_order_comes_from_another_file_or_an_option_and_is_never_guessed() {
    let directory = TestDirectory::new();
    directory.write_file("early.csv", "plate,time,checkpoint\nA,03/04/2024 08:00,Gate");
    directory.write_file("late.csv", "plate,time,checkpoint\nA,13/04/2024 08:00,Gate");
    assert_contains_all(
        &directory.run_expecting_failure(NODE, "ingest --data a early.csv"),
        &["early.csv: line 2", "03/04/2024", "--date-order"],
    );
    directory.run_command(NODE, "ingest --data b early.csv --date-order month-first");
    assert_eq!(directory.read_coverage("b").first, "2024-03-04T08:00:00");
    directory.run_command(NODE, "ingest --data c early.csv late.csv");
    let coverage = directory.read_coverage("c");
    assert_eq!([coverage.first, coverage.last], ["2024-04-03T08:00:00", "2024-04-13T08:00:00"]);
}
