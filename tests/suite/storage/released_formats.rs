//! Opens the shards, coordinator store and identity that `tests/released/generate` wrote with a release.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::cluster::harness::Cluster;
use crate::fixtures::processes::{run_checked, wait_until};
use crate::fixtures::{MYRMEX, NODE, TestDirectory, run_stage};

const FORMAT_1_ARCHIVE: &[u8] = include_bytes!("../../released/format-1.tar.zst");

fn unpack_archive(archive: &[u8]) -> TestDirectory {
    let directory = TestDirectory::new();
    tar::Archive::new(zstd::Decoder::new(archive).unwrap()).unpack(directory.get_path("")).unwrap();
    directory
}

fn read_expected(directory: &TestDirectory, name: &str) -> Value {
    serde_json::from_str(&directory.read_file(&format!("expected/{name}.json"))).unwrap()
}

#[test]
fn shards_of_format_1_hold_every_record_and_accept_more() {
    let directory = unpack_archive(FORMAT_1_ARCHIVE);
    directory.run_command(NODE, "ingest --data north-anew --timezone Europe/Berlin input/first input/second");
    directory.run_command(NODE, "ingest --data fleet-anew input/fixes.csv");
    for (stage, shard, record_count) in [("classes", "north", 128), ("prepare", "fleet", 50)] {
        let [actual, expected] = [shard.to_owned(), format!("{shard}-anew")]
            .map(|name| run_stage(stage, &[directory.get_path(&name)]));
        assert_eq!(actual.read_tables(), expected.read_tables());
        assert_eq!(actual.read_summary()["sites"][0]["records"], record_count);
    }

    // Every row is a duplicate, belongs to the forgotten vehicle, or is the one new pass.
    directory.write_file("new.csv", "plate,time,checkpoint\nAB1,2024-05-03 20:12:00,Gate 1\n");
    directory.run_command(
        NODE,
        "ingest --data north --timezone Europe/Berlin input/first input/erased.csv new.csv",
    );
    let summary = run_stage("classes", &[directory.get_path("north")]).read_summary();
    let site = &summary["sites"][0];
    assert_eq!(site["records"], 129);
    assert_eq!(site["rejected_by_reason"], serde_json::json!({ "unreadable time": 1 }));
}

#[test]
fn shards_of_format_1_can_be_searched() {
    let directory = unpack_archive(FORMAT_1_ARCHIVE);
    for (shard, id, record_count) in [("north", "ab2", 32), ("fleet", "v?", 50)] {
        let result = run_stage(&format!("search --vehicle {id}"), &[directory.get_path(shard)]);
        assert_eq!(result.read_table("records").len(), record_count);
    }
}

#[test]
fn shards_of_format_1_are_read_without_a_write_and_get_checksums_later() {
    for command in ["verify --data north", "forget --data north NOBODY --allow-unknown"] {
        let directory = unpack_archive(FORMAT_1_ARCHIVE);
        let shard = directory.get_path("north");
        let list_checksum_presence = || {
            let chunks = myrmex_storage::read_manifest(&shard).unwrap().chunks;
            BTreeSet::from_iter(chunks.iter().map(|chunk| chunk.checksum.is_some()))
        };
        // Permissions do not bind root, but this lock makes every write fail.
        let catalogue = rusqlite::Connection::open(shard.join("catalogue.sqlite")).unwrap();
        catalogue.execute_batch("BEGIN IMMEDIATE").unwrap();
        assert_eq!(list_checksum_presence(), [false].into());
        assert_eq!(
            run_stage("classes", std::slice::from_ref(&shard)).read_summary()["sites"][0]["records"],
            128
        );
        myrmex_storage::check_chunk_sizes(&shard).unwrap();
        let revision = myrmex_storage::read_ingests(&shard).unwrap()[0].revision;
        drop(catalogue);

        directory.run_command(NODE, command);
        assert_eq!(list_checksum_presence(), [true].into());
        assert!(myrmex_storage::roll_back_ingest(&shard, revision, true).is_err());
        assert_eq!(directory.read_coverage("north").records, 128);
    }
}

#[test]
fn a_truncated_chunk_of_format_1_gets_no_checksum() {
    let directory = unpack_archive(FORMAT_1_ARCHIVE);
    let shard = directory.get_path("north");
    let file = directory.list_files("north/chunks").remove(0);
    directory.write_file(&format!("north/chunks/{file}"), "PAR1 truncated");
    assert!(myrmex_storage::check_chunk_sizes(&shard).is_err());
    assert_eq!(myrmex_storage::verify_shard(&shard).unwrap().damaged[0].file, file);
    assert_eq!(myrmex_storage::quarantine_chunks(&shard).unwrap().damaged.len(), 1);
    assert!(myrmex_storage::verify_shard(&shard).unwrap().damaged.is_empty());
}

#[test]
fn store_and_identity_of_format_1_resume_the_cluster() {
    for restores_backup in [false, true] {
        let directory = unpack_archive(FORMAT_1_ARCHIVE);
        if restores_backup {
            std::fs::remove_dir_all(directory.get_path("centre")).unwrap();
            directory.run_command(MYRMEX, "restore centre.backup --keep north --data centre");
        }
        let mut cluster = Cluster::start_in(directory, "");
        assert_eq!(cluster.run_json("jobs"), read_expected(&cluster.directory, "jobs"));
        assert_eq!(cluster.get_member("leaver")["state"], "revoked");
        let stored_result = cluster.fetch_result("1");
        let mut verify_checksums =
            cluster.directory.build_command("sha256sum", "--check ../expected/result.sha256");
        run_checked(verify_checksums.current_dir(&stored_result.directory));

        cluster.start_server(
            "north",
            &format!("--pseudonym-key key --upstream {}", cluster.get_address("centre")),
        );
        cluster.wait_for_state("north", "online");
        let result = cluster.run_job("groups --since 1");
        assert_eq!(result.read_columns("groups", &["vehicle"]).len(), 4);
        assert_eq!(
            result.read_columns("groups", &["vehicle"]),
            stored_result.read_columns("groups", &["vehicle"])
        );
    }
}

#[test]
fn results_of_format_1_expire_only_on_request() {
    let directory = unpack_archive(FORMAT_1_ARCHIVE);
    // A backup of a store that has not been migrated restores too.
    directory.run_command(MYRMEX, "backup copy --data centre");
    directory.run_command(MYRMEX, "restore copy --keep north --data restored");
    let store_file = directory.get_path("centre/coordinator.sqlite");
    let initial_bytes = store_file.metadata().unwrap().len();

    let mut cluster = Cluster::start_in(directory, "--retention 1s");
    cluster.run_command("submit groups --wait 1s --detach");
    cluster
        .get_server("centre")
        .wait_for_event(&serde_json::json!({ "message": "result expired", "job": 3 }));
    cluster.fetch_result("1");

    cluster.start_server("centre", "--listen 127.0.0.1:0 --retention 1s --expire-old-results");
    wait_until("the store shrinks", || {
        (store_file.metadata().unwrap().len() < initial_bytes / 2).then_some(())
    });
    assert_eq!(cluster.run_json("show 1")["files"], serde_json::json!([]));
}

#[test]
fn the_first_verification_of_format_1_reports_the_missing_checksums() {
    let directory = unpack_archive(FORMAT_1_ARCHIVE);
    let verify =
        || myrmex_storage::verify_shard(&directory.get_path("north")).unwrap().without_checksum_count;
    assert_eq!([verify(), verify()], [2, 0]);
}
