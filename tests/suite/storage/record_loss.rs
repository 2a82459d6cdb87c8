//! A rollback, a replacement or an emptied shard must not cost the records of another ingest.

use std::fs;

use myrmex_model::time::DAY;
use myrmex_storage::{quarantine_chunks, read_ingests, roll_back_ingest};

use crate::fixtures::{MONDAY, NODE, PASS_HEADER, TestDirectory, assert_contains_all, format_pass};
use crate::storage::shards::{ingest_in_process, read_stored_rows};

const TRACK: &str = "time,lon,lat\n2024-03-04 08:00,8,50\n2024-03-04 08:01,8.1,50\n";

fn quarantine_first_chunk(directory: &TestDirectory) {
    let file = directory.list_files("shard/chunks").remove(0);
    fs::remove_file(directory.get_path("shard/chunks").join(file)).unwrap();
    quarantine_chunks(&directory.get_path("shard")).unwrap();
}

fn prune_and_unblock(directory: &TestDirectory) {
    directory.run_command(NODE, "prune --data shard --before 2024-03-05 --yes");
    directory.run_command(NODE, "prune --data shard --unblock");
}

fn force_rollback(directory: &TestDirectory) {
    roll_back_ingest(&directory.get_path("shard"), 1, true).unwrap();
}

#[test]
fn rollback_of_an_ingest_that_restored_lost_records_is_refused() {
    for remove_records in [quarantine_first_chunk, prune_and_unblock, force_rollback] {
        let directory = TestDirectory::new();
        let shard = directory.get_path("shard");
        let first_rows = PASS_HEADER.to_owned() + &format_pass("A", MONDAY, "Gate");
        directory.write_file("first.csv", &first_rows);
        directory.write_file("grown.csv", first_rows + &format_pass("B", MONDAY + DAY, "Gate"));
        directory.write_file("next.csv", PASS_HEADER.to_owned() + &format_pass("C", MONDAY + DAY, "Gate"));
        ingest_in_process(&directory, "first.csv").unwrap();
        ingest_in_process(&directory, "grown.csv").unwrap();
        remove_records(&directory);
        let ingest_and_roll_back = |file| {
            assert_eq!(ingest_in_process(&directory, file).unwrap().stored, 1);
            roll_back_ingest(&shard, read_ingests(&shard).unwrap().last().unwrap().revision, false)
        };

        // No record of this date was lost.
        assert_eq!(ingest_and_roll_back("next.csv").unwrap(), 1);
        let error = ingest_and_roll_back("first.csv").unwrap_err().to_string();
        assert_contains_all(&error, &["revision 2", "--force"]);
        directory.run_expecting_failure(
            NODE,
            "ingest --data shard first.csv --columns vehicle=3,checkpoint=1 --replace",
        );
        assert_eq!(directory.read_coverage("shard").records, 2);
    }
}

#[test]
fn replacement_keeps_an_identical_file_whose_path_gives_another_id() {
    let json_track = r#"{"type":"Feature","geometry":{"type":"LineString","coordinates":[[8,50],[8.1,50]]},
        "properties":{"coordTimes":["2024-03-04T08:00:00Z","2024-03-04T08:01:00Z"]}}"#;
    for (content, [first, second], options) in [
        (TRACK, ["a.csv", "b.csv"], ""),
        (TRACK, ["a/track.csv", "b/track.csv"], "--columns vehicle=@folder"),
        (json_track, ["a.geojson", "b.geojson"], ""),
    ] {
        let directory = TestDirectory::new();
        directory.write_file(first, content);
        directory.write_file(second, content);
        let format_command = |shard, files: &str| format!("ingest --data {shard} {files} {options}");
        let replace_second = |shard| format_command(shard, &format!("{second} --replace"));

        directory.run_command(NODE, &format_command("together", &format!("{first} {second}")));
        directory.run_expecting_failure(NODE, &replace_second("together"));
        assert_eq!(directory.read_coverage("together").records, 4);

        directory.run_command(NODE, &format_command("shard", first));
        directory.run_expecting_failure(NODE, &replace_second("shard"));
        directory.run_command(NODE, &format_command("shard", second));
        let expected = read_stored_rows(&directory, "shard");
        directory.run_command(NODE, &replace_second("shard"));
        assert_eq!((expected.len(), read_stored_rows(&directory, "shard")), (4, expected));
    }
}

#[test]
fn an_emptied_shard_keeps_its_zone_until_its_ingests_are_rolled_back() {
    let forget_vehicle: fn(&TestDirectory) =
        |directory| drop(directory.run_command(NODE, "forget --data shard a"));
    for remove_records in [quarantine_first_chunk, prune_and_unblock, forget_vehicle] {
        let directory = TestDirectory::new();
        directory.write_file("a.csv", TRACK);
        directory.write_file("b.csv", TRACK.replace("03-04", "03-06"));
        ingest_in_process(&directory, "a.csv --timezone Asia/Shanghai").unwrap();
        remove_records(&directory);
        for arguments in ["b.csv", "b.csv --timezone Europe/Berlin"] {
            let error = ingest_in_process(&directory, arguments).err().unwrap();
            assert_contains_all(&format!("{error:#}"), &["Asia/Shanghai"]);
        }
        roll_back_ingest(&directory.get_path("shard"), 1, false).unwrap();
        assert_eq!(ingest_in_process(&directory, "b.csv --timezone Europe/Berlin").unwrap().stored, 2);
    }
}
