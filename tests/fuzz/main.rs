//! Feeds each of our own parsers through a whole dry run. `tests/fuzz/run` builds and starts it.

#![no_main]

use std::io::{Cursor, Write};
use std::path::Path;
use std::sync::{Arc, LazyLock};

use arrow_array::{ArrayRef, BinaryArray, RecordBatch, StringArray};
use indicatif::ProgressBar;
use myrmex_ingest::{Ingest, IngestOptions, IngestReport, Sources};
use parquet::arrow::ArrowWriter;
use tempfile::NamedTempFile;
use zip::write::{SimpleFileOptions, ZipWriter};

const VALID_ROWS: &str = "vehicle,time,lon,lat\nA,2024-03-04 08:00,8,50\nB,2024-03-04 08:00,8,50\n";

/// A row with the id in style 2, below a header.
const FORMATTED_ID_ROWS: &[u8] =
    b"<row><c t='str'><v>plate</v></c><c t='str'><v>time</v></c><c t='str'><v>gate</v></c></row>\
    <row><c s='2'><v>1234</v></c><c s='1'><v>45355.5</v></c><c t='str'><v>G</v></c></row>";

/// Returns whether the parser accepts the bytes.
type EntryPoint = fn(&[u8]) -> bool;

static ENTRY_POINTS: LazyLock<&[EntryPoint]> = LazyLock::new(|| {
    // One thread makes the coverage of an input the same each time.
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
    get_entry_points(&std::env::var("FUZZ_TARGET").unwrap())
});

static ARE_INPUTS_SEEDS: LazyLock<bool> = LazyLock::new(|| std::env::var_os("FUZZ_SEEDS").is_some());

// The first byte selects the entry point. Seeds give it as a decimal digit, and any other byte wraps around.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let is_accepted = input.split_first().is_some_and(|(selector, bytes)| {
        ENTRY_POINTS[usize::from(selector.wrapping_sub(b'0')) % ENTRY_POINTS.len()](bytes)
    });
    assert!(
        is_accepted || !*ARE_INPUTS_SEEDS,
        "the parser does not accept the seed {}",
        input.escape_ascii()
    );
});

/// Each target is one parser.
fn get_entry_points(target: &str) -> &'static [EntryPoint] {
    match target {
        "table" => &[has_records],
        "nmea" => &[|bytes| parse_with_prefix(b"$GPTXT,\n", bytes)],
        "plt" => &[|bytes| parse_with_prefix(b"Geolife trajectory\n\n\n\n\n\n", bytes)],
        "vehicle" => &[|cell| check_cell_isolation(b"", cell, b",2024-03-04 08:00,8,50")],
        "time" => &[|cell| check_cell_isolation(b"C,", cell, b",8,50"), is_matching_time_format],
        "position" => &[
            |cell| check_cell_isolation(b"C,2024-03-04 08:00,8,", cell, b""),
            |cell| parse_with_prefix(b"vehicle;time;lat_lng\nA;2024-03-04 08:00;", cell),
        ],
        "xml" => &[
            |bytes| parse_with_prefix(b"<gpx>", bytes),
            |bytes| parse_with_prefix(b"<kml>", bytes),
            |bytes| parse_with_prefix(b"<TrainingCenterDatabase>", bytes),
        ],
        "json" => &[|bytes| parse_with_prefix(b"{\"", bytes)],
        "wkb" => &[|wkb| has_records(&build_geoparquet(wkb))],
        "worksheet" => &[
            |rows| has_records(&build_workbook(rows, b"0")),
            |number_format| has_records(&build_workbook(FORMATTED_ID_ROWS, number_format)),
        ],
        "xls" => &[|stream| has_records(&build_compound_file(stream))],
        "connection" => &[
            check_password_redaction,
            |bytes| is_valid_connection_string("postgres://", bytes),
            |bytes| is_valid_connection_string("mysql://", bytes),
            |bytes| is_valid_connection_string("host=", bytes),
        ],
        _ => panic!("FUZZ_TARGET is {target}, which is not a target in tests/fuzz/seeds"),
    }
}

fn parse_with_prefix(prefix: &[u8], bytes: &[u8]) -> bool {
    has_records(&[prefix, bytes].concat())
}

fn is_matching_time_format(time_format: &[u8]) -> bool {
    run_dry_run(VALID_ROWS.as_bytes(), Some(String::from_utf8_lossy(time_format).into()))
        .is_some_and(|report| report.stored > 0)
}

fn run_dry_run(bytes: &[u8], time_format: Option<String>) -> Option<IngestReport> {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let options =
        IngestOptions { timezone: Some("Europe/Berlin".into()), time_format, ..IngestOptions::default() };
    let sources = Sources::from_paths(&[file.path().into()], &options).ok()?;
    let ingest =
        Ingest { sources: &sources, memory_bytes: usize::MAX, part: None, progress: &ProgressBar::hidden() };
    ingest.dry_run(None).ok().map(|(_, report)| report)
}

fn has_records(bytes: &[u8]) -> bool {
    run_dry_run(bytes, None).is_some_and(|report| report.stored > 0)
}

/// Asserts that the row of `cell` is counted and that the valid rows are stored. Returns whether it is stored too.
fn check_cell_isolation(prefix: &[u8], cell: &[u8], suffix: &[u8]) -> bool {
    !cell.contains(&b'\n')
        && run_dry_run(&[VALID_ROWS.as_bytes(), prefix, cell, suffix].concat(), None).is_some_and(|report| {
            assert!(report.stored >= 2, "{report}");
            assert_eq!(
                report.stored + report.duplicates + report.rejected.values().sum::<u64>(),
                3,
                "{report}"
            );
            report.stored == 3
        })
}

/// Returns the name that messages show for the source `text`, or `None` if it is invalid. Opens no connection.
fn get_source_name(text: &str) -> Option<String> {
    Sources::get_non_path_name(Path::new(text)).filter(|name| name != "database")
}

fn is_valid_connection_string(prefix: &str, bytes: &[u8]) -> bool {
    get_source_name(&format!("{prefix}{}", String::from_utf8_lossy(bytes))).is_some()
}

/// Asserts that the password `bytes` is never shown. Returns whether a URL with it is valid.
fn check_password_redaction(bytes: &[u8]) -> bool {
    let password = String::from_utf8_lossy(bytes);
    let names =
        ["#", ""].map(|infix| get_source_name(&format!("postgres://user:{password}{infix}1secret@host/db")));
    assert!(names.iter().flatten().all(|name| !name.contains("1secret")));
    names.iter().any(Option::is_some)
}

fn build_geoparquet(wkb: &[u8]) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter([
        ("time", Arc::new(StringArray::from(vec!["2024-03-04 08:00"])) as ArrayRef),
        ("geometry", Arc::new(BinaryArray::from(vec![wkb]))),
    ])
    .unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn build_compound_file(workbook_stream: &[u8]) -> Vec<u8> {
    let mut file = cfb::CompoundFile::create(Cursor::new(Vec::new())).unwrap();
    file.create_stream("Workbook").unwrap().write_all(workbook_stream).unwrap();
    file.into_inner().into_inner()
}

/// Style 1 is a date, and style 2 has `number_format`.
fn build_workbook(rows: &[u8], number_format: &[u8]) -> Vec<u8> {
    let build_relationship = |kind: &str, target: &str| {
        let kind = format!("http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}");
        format!("<Relationships><Relationship Id='r' Type='{kind}' Target='{target}'/></Relationships>")
            .into_bytes()
    };
    let members = [
        ("_rels/.rels", build_relationship("officeDocument", "xl/workbook.xml")),
        ("xl/_rels/workbook.xml.rels", build_relationship("worksheet", "worksheets/a.xml")),
        ("xl/workbook.xml", b"<workbook><sheets><sheet name='a' r:id='r'/></sheets></workbook>".to_vec()),
        (
            "xl/styles.xml",
            [
                b"<styleSheet><numFmts><numFmt numFmtId='164' formatCode='",
                number_format,
                b"'/></numFmts><cellXfs><xf/><xf numFmtId='22'/><xf numFmtId='164'/></cellXfs></styleSheet>",
            ]
            .concat(),
        ),
        ("xl/worksheets/a.xml", [b"<worksheet><sheetData>", rows, b"</sheetData></worksheet>"].concat()),
    ];
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        archive
            .start_file(name, SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored))
            .unwrap();
        archive.write_all(&bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}
