//! Spellings of one id or checkpoint have one identity, also in a shard of format 1.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{ArrayRef, DictionaryArray, RecordBatch, TimestampMillisecondArray};
use myrmex_model::codec;
use myrmex_model::part::Part;
use myrmex_model::record_filter::RecordFilter;
use myrmex_model::time::{HOUR, LocalTime, MINUTE};
use myrmex_storage::{CachedAggregate, ShardHeader, Snapshot, WallClockSummary, read_manifest};
use myrmex_support::keyfile::LOCAL_KEY;
use parquet::arrow::ArrowWriter;
use rusqlite::params;

use crate::fixtures::{
    MONDAY, NODE, PASS_HEADER, TestDirectory, format_pass, is_on_disk, open_worker, run_stage,
};
use crate::storage::shards::{ingest_in_process, read_stored_rows};

/// Ids and checkpoints as format 1 normalised them: two vehicles at two checkpoints.
const PASSES: [(&str, &str); 6] = [
    ("4417", "72"),
    ("4417.0", "72.0"),
    ("=\"4417\"", "79.0"),
    ("XKB1", "72"),
    ("ΧΚΒ1", "79.0"),
    ("ХКВ1", "72.0"),
];

fn get_time(index: usize) -> LocalTime {
    MONDAY + index as i64 * MINUTE
}

fn write_passes(directory: &TestDirectory, file: &str, passes: &[(&str, &str)]) {
    let rows = passes.iter().enumerate().map(|(index, (id, name))| format_pass(id, get_time(index), name));
    directory.write_file(file, PASS_HEADER.to_owned() + &rows.collect::<String>());
}

/// Writes `shard` in format 1, with `passes` and the `forgotten` ids. Returns its catalogue.
fn write_legacy_shard(
    directory: &TestDirectory,
    passes: &[(&str, &str)],
    forgotten: &[&str],
) -> rusqlite::Connection {
    let times: Vec<i64> = (0..passes.len()).map(|index| get_time(index).as_millis()).collect();
    let (ids, names): (Vec<&str>, Vec<&str>) = passes.iter().copied().unzip();
    let build_texts =
        |texts: &[&str]| Arc::new(DictionaryArray::<Int32Type>::from_iter(texts.iter().copied())) as ArrayRef;
    let batch = RecordBatch::try_from_iter([
        ("vehicle", build_texts(&ids)),
        ("time", Arc::new(TimestampMillisecondArray::from(times.clone()))),
        ("checkpoint", build_texts(&names)),
    ])
    .unwrap();
    fs::create_dir_all(directory.get_path("shard/chunks")).unwrap();
    let file = File::create(directory.get_path("shard/chunks/2024-03-04_1_r1.parquet")).unwrap();
    let mut writer = ArrowWriter::try_new(file, batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();

    let catalogue = rusqlite::Connection::open(directory.get_path("shard/catalogue.sqlite")).unwrap();
    let (first, last, count, hour) = (times[0], times[times.len() - 1], times.len(), MONDAY.div_euclid(HOUR));
    let schema = include_str!("../../../node/storage/src/schema.sql");
    catalogue
        .execute_batch(&format!(
            "PRAGMA synchronous = OFF; PRAGMA application_id = 0x4d595258; PRAGMA user_version = 1; {schema}
             INSERT INTO shard VALUES ('passes', NULL, NULL, 1, 'edition', 'salt', NULL);
             INSERT INTO ingest VALUES (1, {count}, 0);
             INSERT INTO chunk VALUES ('2024-03-04_1_r1.parquet', {first}, {last}, {first}, {last}, NULL, NULL);
             INSERT INTO layer VALUES ('2024-03-04_1_r1.parquet', 1, {count});
             INSERT INTO hour VALUES ({hour}, {count})"
        ))
        .unwrap();
    for name in names {
        catalogue.execute("INSERT OR IGNORE INTO label VALUES ('checkpoint', ?1, ?1)", [name]).unwrap();
    }
    let header = ShardHeader { salt: "salt".into(), ..ShardHeader::default() };
    for id in forgotten {
        catalogue.execute("INSERT INTO forgotten VALUES (?)", params![header.hash_text(id)]).unwrap();
    }
    catalogue
}

/// Returns the numbers of passes, vehicles and checkpoints that a job finds.
fn count_identities(directory: &TestDirectory) -> [usize; 3] {
    let Snapshot { records, site, .. } = Snapshot::open(&directory.get_path("shard")).unwrap();
    let spill = myrmex_storage::spill_buffer::SpillSettings::new(&directory.get_path(""), usize::MAX);
    let records = records.load_records(&site, &RecordFilter::default(), &spill, &|_| Ok(())).unwrap();
    let myrmex_storage::BufferedRecords::Passes(buckets, raw_plates) = records else { panic!("not passes") };
    let passes = buckets.read_records(0..=0).unwrap();
    let vehicles =
        passes.iter().map(|pass| LOCAL_KEY.pseudonymise_plate(&raw_plates[pass.plate as usize]).vehicle);
    [passes.len(), BTreeSet::from_iter(vehicles).len(), site.checkpoints.len()]
}

#[test]
fn respelt_ids_and_checkpoints_are_stored_in_their_normal_form() {
    let directory = TestDirectory::new();
    write_passes(
        &directory,
        "a.csv",
        &[&PASSES[..], &[("Unlicensed", "1"), ("默A00000", "1"), ("无牌照", "1")]].concat(),
    );
    ingest_in_process(&directory, "a.csv").unwrap();
    assert_eq!(count_identities(&directory), [6, 2, 2]);
    let rows = read_stored_rows(&directory, "shard");
    crate::fixtures::assert_contains_all(
        &rows[4],
        &["vehicle: \"XKB1\"", "checkpoint: \"79\"", "as_read: \"ΧΚΒ1\""],
    );
}

#[test]
fn a_search_finds_every_spelling_of_format_1() {
    let directory = TestDirectory::new();
    write_legacy_shard(&directory, &PASSES, &[]);
    for (options, expected) in [
        ("--vehicle 4417", ["3"].as_slice()),
        ("--vehicle xkb?", &["3"]),
        ("--visited 72@2024-03-04/12:00", &["2", "2"]),
    ] {
        let result = crate::fixtures::run_stage(&format!("search {options}"), &[directory.get_path("shard")]);
        assert_eq!(result.read_columns("matches", &["records"]), expected);
    }
}

#[test]
fn records_of_format_1_keep_their_identity() {
    let directory = TestDirectory::new();
    let catalogue = write_legacy_shard(&directory, &PASSES, &[]);
    catalogue.execute("INSERT INTO position VALUES ('79.0', 8, 50)", []).unwrap();
    assert_eq!(count_identities(&directory), [6, 2, 2]);

    write_passes(&directory, "same.csv", &PASSES);
    write_passes(
        &directory,
        "respelt.csv",
        &[("'4417", "72.0"), ("4417", "72"), ("4417", "79"), ("4417.00", "79")],
    );
    assert_eq!(ingest_in_process(&directory, "same.csv").unwrap().stored, 0);
    assert_eq!(ingest_in_process(&directory, "respelt.csv").unwrap().stored, 1);
    assert_eq!(count_identities(&directory), [7, 2, 2]);
    assert_eq!(directory.read_coverage("shard").checkpoints_with_position, 1);

    directory.run_command(NODE, "forget --data shard 4417");
    assert_eq!(count_identities(&directory), [3, 1, 2]);
    assert!(!is_on_disk(&directory.get_path("shard/chunks"), "4417"));
    directory.run_command(NODE, "forget --data shard xkb1");
    assert!(read_stored_rows(&directory, "shard").is_empty());
}

#[test]
fn a_checkpoint_of_format_1_is_shared_with_a_site_that_spells_it_otherwise() {
    let tables = ["72.0", "72"].map(|name| {
        let directory = TestDirectory::new();
        write_legacy_shard(&directory, &[("A", name); 5], &[]);
        write_passes(&directory, "a.csv", &[("B", "72"); 5]);
        let sites = ["a.csv", "shard"].map(|site| directory.get_path(site));
        run_stage("classes --min-density 0", &sites).read_tables()
    });
    assert_eq!(tables[0].len(), tables[1].len());
    for (name, table) in &tables[0] {
        assert_eq!(table.replace("72.0", "72"), tables[1][name].replace("72.0", "72"));
    }
}

#[test]
fn ids_forgotten_in_format_1_stay_blocked() {
    let directory = TestDirectory::new();
    write_legacy_shard(&directory, &[("A", "1")], &["5.0", "ХКВ1", "XΚВ2", "=\"007\"", "9"]);
    let blocked = ["5.0", "5", "хкв1", "XKB1", "XΚВ2", "007", "'007", "9.0"];
    for (index, id) in blocked.into_iter().chain(["7", "5.5"]).enumerate() {
        write_passes(&directory, "a.csv", &[(id, "1")]);
        let stored_count = ingest_in_process(&directory, "a.csv").unwrap().stored;
        assert_eq!(stored_count, u64::from(index >= blocked.len()), "{id}");
    }
}

#[test]
fn a_placeholder_of_format_1_stays_hidden_under_every_spelling() {
    let directory = TestDirectory::new();
    let catalogue = write_legacy_shard(&directory, &PASSES, &[]);
    catalogue.execute("INSERT INTO placeholder VALUES ('4417.0', 1)", []).unwrap();
    assert_eq!(count_identities(&directory), [3, 1, 2]);
    directory.run_command(NODE, "prune --data shard --before 2024-03-04T00:02");
    let manifest = read_manifest(&directory.get_path("shard")).unwrap();
    assert_eq!((manifest.count_records(), manifest.placeholders), (3, [("4417".into(), 1)].into()));
}

#[test]
fn a_part_of_format_1_keeps_its_rows() {
    let part: Part = "1/2".parse().unwrap();
    let names: Vec<String> = (1..40).map(|number| format!("{number}.0")).collect();
    let mut passes: Vec<(&str, &str)> = names.iter().map(|name| ("A", name.as_str())).collect();
    passes.sort_by_key(|(_, name)| !part.contains_key(name.as_bytes()));
    let stored_count = passes.partition_point(|(_, name)| part.contains_key(name.as_bytes()));
    let directory = TestDirectory::new();
    let catalogue = write_legacy_shard(&directory, &passes[..stored_count], &[]);
    catalogue.execute("UPDATE shard SET part = '1/2'", []).unwrap();
    write_passes(&directory, "a.csv", &passes);
    directory.run_command(NODE, "ingest --data shard --part 1/2 a.csv");
    assert_eq!(directory.read_coverage("shard").records, stored_count as u64);
}

#[test]
fn an_aggregate_cached_under_the_first_normal_form_is_not_reused() {
    let directory = TestDirectory::new();
    write_passes(&directory, "a.csv", &PASSES);
    ingest_in_process(&directory, "a.csv --timezone UTC").unwrap();
    let open_snapshot = || Snapshot::open(&directory.get_path("shard")).unwrap();
    let revision = open_snapshot().records.set_timezone("UTC").unwrap();
    let legacy_key = codec::encode_uncompressed(&"wall-clock summary").unwrap();
    let entry = CachedAggregate::new(&revision, &LOCAL_KEY, &legacy_key).unwrap();
    entry.store_aggregate(|| Ok(codec::encode_uncompressed(&WallClockSummary::default())?)).unwrap();

    let filter = RecordFilter { timezone: Some("UTC".into()), ..RecordFilter::default() };
    let worker = open_worker("site", &directory, open_snapshot(), &filter).unwrap();
    assert_eq!(worker.coverage().first, MONDAY.format_iso(None));
}

#[test]
fn a_chunk_without_a_class_column_is_not_doubled_by_a_file_with_one() {
    let directory = TestDirectory::new();
    write_legacy_shard(&directory, &PASSES[..4], &[]);
    write_passes(&directory, "a.csv", &PASSES);
    let rows = directory.read_file("a.csv").replace('\n', ",truck\n");
    directory.write_file("a.csv", rows.replacen("truck", "vehicle class", 1));
    assert_eq!(ingest_in_process(&directory, "a.csv").unwrap().stored, 2);
    assert_eq!(count_identities(&directory), [6, 2, 2]);
    let filter = RecordFilter { class: vec!["truck".into()], ..RecordFilter::default() };
    let snapshot = Snapshot::open(&directory.get_path("shard")).unwrap();
    assert_eq!(open_worker("site", &directory, snapshot, &filter).unwrap().coverage().records, 2);
}

#[test]
fn ids_with_marks_or_python_syntax_keep_their_identity_in_format_1() {
    let directory = TestDirectory::new();
    let passes = [("AB1", "72"), ("B'AB1'", "72"), ("\u{202a}AB1\u{202c}", "\u{200e}72")];
    write_legacy_shard(&directory, &passes, &["B'CD2'"]);
    assert_eq!(count_identities(&directory), [3, 1, 1]);
    write_passes(&directory, "a.csv", &[&passes[..], &[("CD2", "72")]].concat());
    assert_eq!(ingest_in_process(&directory, "a.csv").unwrap().stored, 0);
}
