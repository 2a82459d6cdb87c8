//! SQLite files in a directory that the ingest cannot write to.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;

use crate::fixtures::processes::capture_output;
use crate::fixtures::{NODE, TestDirectory, assert_contains_all};

const NOBODY_UID: u32 = 65_534;

#[test]
fn wal_database_in_a_read_only_directory_is_read() {
    let directory = TestDirectory::new();
    let set_mode =
        |name, mode| fs::set_permissions(directory.get_path(name), Permissions::from_mode(mode)).unwrap();
    let copy_file = |name, copy| directory.write_file(copy, fs::read(directory.get_path(name)).unwrap());
    let connection = rusqlite::Connection::open(directory.get_path("live.db")).unwrap();
    connection
        .execute_batch(
            "PRAGMA journal_mode = WAL; CREATE TABLE passes (plate, time, checkpoint);
             INSERT INTO passes VALUES ('A1', '2024-03-04 08:00', 'Gate'); PRAGMA wal_checkpoint;
             INSERT INTO passes VALUES ('B2', '2024-03-04 08:00', 'Gate')",
        )
        .unwrap();
    // The second row is only in the log, whose index is missing.
    copy_file("live.db", "export/unclosed.db");
    copy_file("live.db-wal", "export/unclosed.db-wal");
    drop(connection);
    copy_file("live.db", "export/closed?100%.db");
    set_mode("", 0o777);
    set_mode("export", 0o555);
    // Permissions do not restrict root, and another user may be unable to reach the build directory.
    let is_root = directory.get_path("").metadata().unwrap().uid() == 0;
    let program = directory.get_path("myrmex-node");
    fs::hard_link(NODE, &program).or_else(|_| fs::copy(NODE, &program).map(drop)).unwrap();
    let outputs = ["unclosed.db", "closed?100%.db"].map(|name| {
        let mut command = directory
            .build_command(program.to_str().unwrap(), &format!("ingest --data {name}.shard export/{name}"));
        capture_output(if is_root { command.uid(NOBODY_UID) } else { &mut command })
    });
    set_mode("export", 0o755);
    outputs.iter().for_each(|output| assert_contains_all(output, &["2 stored"]));
    assert_eq!(directory.list_files("export").len(), 3);
}
