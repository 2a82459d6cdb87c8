//! Damaged chunks: detection, quarantine and repair.

use std::fs;

use myrmex_model::record_filter::RecordFilter;
use myrmex_model::time::{DAY, MINUTE};
use myrmex_storage::{Damage, Snapshot, check_chunk_sizes, quarantine_chunks, verify_shard};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde_json::{Value, json};

use crate::fixtures::{
    FIX_HEADER, MONDAY, NODE, PASS_HEADER, TestDirectory, assert_contains_all, format_fix, format_pass,
    is_on_disk, open_worker, run_stage,
};
use crate::storage::fix_views::{read_shard_tracks, read_tracks};
use crate::storage::shards::ingest_in_process;

const FIRST_CHUNK: &str = "2024-03-04_1_r1.parquet";

/// Ingests `drop/0.csv` and `drop/1.csv`, each with one date and its own checkpoint, as two chunks.
fn create_shard_of_passes() -> TestDirectory {
    let directory = TestDirectory::new();
    for day in 0..2 {
        let format_row = |plate| format_pass(plate, MONDAY + day * DAY, &format!("Gate {day}"));
        let file = format!("drop/{day}.csv");
        directory.write_file(&file, PASS_HEADER.to_owned() + &["ZQ77XK", "B", "C"].map(format_row).concat());
        ingest_in_process(&directory, &file).unwrap();
    }
    directory
}

fn truncate_first_chunk(directory: &TestDirectory) {
    let path = directory.get_path("shard/chunks").join(FIRST_CHUNK);
    let content = fs::read(&path).unwrap();
    fs::write(path, &content[..content.len() - 1]).unwrap();
}

#[test]
fn no_bit_flip_or_truncation_changes_a_result() {
    // A repair mostly waits for the disk, so the 1,000 trials run on several shards at once.
    std::thread::scope(|scope| {
        for seed in 0..50 {
            scope.spawn(move || damage_and_repair_shard(seed, 20));
        }
    });
}

fn damage_and_repair_shard(seed: u64, trial_count: usize) {
    let directory = TestDirectory::new();
    let shard = directory.get_path("shard");
    for day in 0..2 {
        let rows = (0..20).map(|minute| format_fix("A", MONDAY + day * DAY + minute * MINUTE, 8.0, 50.0));
        directory.write_file(&format!("drop/{day}.csv"), FIX_HEADER.to_owned() + &rows.collect::<String>());
        ingest_in_process(&directory, &format!("drop/{day}.csv")).unwrap();
    }
    let expected_tracks = read_shard_tracks(&directory, "shard");
    let mut rng = Pcg64::seed_from_u64(seed);
    for trial in 0..trial_count {
        let day = rng.random_range(0..2);
        let file = myrmex_storage::read_manifest(&shard).unwrap().chunks.swap_remove(day).file;
        let path = shard.join("chunks").join(&file);
        let mut content = fs::read(&path).unwrap();
        let offset = rng.random_range(0..content.len());
        let expected_damage = if trial % 4 == 0 {
            content.truncate(offset);
            Damage::WrongSize
        } else {
            content[offset] ^= 1 << rng.random_range(0..8);
            Damage::WrongChecksum
        };
        fs::write(&path, content).unwrap();

        let error =
            open_worker("site", &directory, Snapshot::open(&shard).unwrap(), &RecordFilter::default())
                .and_then(|mut worker| read_tracks(&mut worker))
                .unwrap_err();
        assert_contains_all(&format!("{error:#}"), &[&file, "verify --quarantine"]);
        let damaged = verify_shard(&shard).unwrap().damaged;
        assert_eq!(
            Vec::from_iter(damaged.iter().map(|chunk| (&chunk.file, chunk.damage))),
            [(&file, expected_damage)]
        );
        assert_eq!(check_chunk_sizes(&shard).is_err(), expected_damage == Damage::WrongSize);

        assert_eq!(quarantine_chunks(&shard).unwrap().missing_dates, [["2024-03-04", "2024-03-05"][day]]);
        assert_eq!(ingest_in_process(&directory, "drop").unwrap().stored, 20);
        assert_eq!(read_shard_tracks(&directory, "shard"), expected_tracks);
    }
}

#[test]
fn verify_names_damaged_chunks_and_quarantine_restores_consistency() {
    let directory = create_shard_of_passes();
    let shard = directory.get_path("shard");
    let run_classes = || run_stage("classes", std::slice::from_ref(&shard)).read_tables();
    let expected_tables = run_classes();
    let expected_hours = myrmex_storage::read_manifest(&shard).unwrap().hours;
    directory.run_command(NODE, "verify --data shard");
    fs::remove_file(shard.join("chunks").join(FIRST_CHUNK)).unwrap();

    let output = directory.build_command(NODE, "verify --data shard --json").output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_eq!([&report["damaged"][0]["file"], &report["damaged"][0]["damage"]], [FIRST_CHUNK, "missing"]);
    assert_contains_all(
        &directory.run_expecting_failure(NODE, "status --data shard --check"),
        &[FIRST_CHUNK],
    );

    let report: Value =
        serde_json::from_str(&directory.run_command(NODE, "verify --data shard --quarantine --json"))
            .unwrap();
    assert_eq!(report["missing_dates"], json!(["2024-03-04"]));
    let coverage = directory.read_coverage("shard");
    assert_eq!((coverage.records, coverage.checkpoints), (3, 1));
    assert!(!shard.join("scans").exists());
    directory.run_command(NODE, "verify --data shard");

    assert_eq!(ingest_in_process(&directory, "drop").unwrap().stored, 3);
    assert_eq!(myrmex_storage::read_manifest(&shard).unwrap().hours, expected_hours);
    assert_eq!(run_classes(), expected_tables);
}

#[test]
fn quarantine_resets_a_database_cursor() {
    let directory = TestDirectory::new();
    rusqlite::Connection::open(directory.get_path("feed.sqlite"))
        .unwrap()
        .execute_batch(
            "CREATE TABLE passes (serial, plate, time, checkpoint);
             INSERT INTO passes VALUES (1, 'A', '2024-03-04 08:00', 'Gate')",
        )
        .unwrap();
    let ingest_feed = || ingest_in_process(&directory, "feed.sqlite --cursor serial").unwrap().stored;
    assert_eq!([ingest_feed(), ingest_feed()], [1, 0]);
    truncate_first_chunk(&directory);
    quarantine_chunks(&directory.get_path("shard")).unwrap();
    assert_eq!(ingest_feed(), 1);
}

#[test]
fn erasure_deletes_quarantined_chunks() {
    for erasure in ["forget --data shard ZQ77XK", "prune --data shard --before 2024-03-05"] {
        let directory = create_shard_of_passes();
        truncate_first_chunk(&directory);
        assert_contains_all(&directory.run_expecting_failure(NODE, erasure), &[FIRST_CHUNK]);
        quarantine_chunks(&directory.get_path("shard")).unwrap();
        assert!(is_on_disk(&directory.get_path("shard/quarantine"), "ZQ77XK"));
        directory.run_command(NODE, erasure);
        assert!(!directory.get_path("shard/quarantine").exists());
    }
}
