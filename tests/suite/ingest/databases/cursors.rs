//! `--cursor` loses no row, whatever the order of commits.

use super::servers::{DatabaseServer, list_servers};
use crate::fixtures::{NODE, TestDirectory, assert_contains_all};

/// A table of passes and the shard that it is ingested into.
struct Feed<'a> {
    server: &'a DatabaseServer,
    table: &'static str,
    cursor: &'static str,
    directory: TestDirectory,
}

impl<'a> Feed<'a> {
    fn new(server: &'a DatabaseServer, table: &'static str, cursor: &'static str) -> Self {
        server.create_table(
            table,
            "serial bigint, label varchar(40), plate varchar(9), time varchar(19), gate text",
        );
        Self { server, table, cursor, directory: TestDirectory::new() }
    }

    /// Inserts one pass for each serial number, at that many seconds after 08:00.
    fn insert_passes(&self, plate_prefix: &str, serials: impl IntoIterator<Item = u32>) {
        let rows = serials.into_iter().map(|serial| {
            let time = format!("2024-03-04 08:{:02}:{:02}", serial / 60, serial % 60);
            format!("({serial},NULL,'{plate_prefix}{}','{time}','G')", serial % 97)
        });
        self.server.execute(&format!("INSERT INTO {} VALUES {}", self.table, Vec::from_iter(rows).join(",")));
    }

    /// Asserts that an ingest stores `stored_count` rows and reads at most `max_read_count`.
    #[track_caller]
    fn assert_ingest(&self, stored_count: u32, max_read_count: u32) {
        let Self { server, table, cursor, directory } = self;
        let command_line = format!("ingest --data shard {} --table {table} --cursor {cursor}", server.source);
        let report = directory.run_command(NODE, &command_line).replace(',', "");
        let read_count: u32 =
            report.split_once("Read ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
        assert!((stored_count..=max_read_count).contains(&read_count), "{command_line}: {report}");
        if read_count > 0 {
            assert_contains_all(&report, &[&format!(": {stored_count} stored")]);
        }
    }
}

fn assert_late_rows_are_read(server: &DatabaseServer) {
    for cursor in ["serial", "time"] {
        let feed = Feed::new(server, "late", cursor);
        feed.insert_passes("A", 0..2000);
        feed.assert_ingest(2000, 2000);
        feed.assert_ingest(0, 0);
        feed.insert_passes("A", 2000..2010);
        feed.assert_ingest(10, 10);
        // Each late row costs one range, whose size is random.
        feed.insert_passes("LATE", [3, 1000]);
        feed.assert_ingest(2, 500);
        // The number of rows at this cursor value does not change.
        server.execute("DELETE FROM late WHERE serial = 500");
        feed.insert_passes("SWAP", [500]);
        feed.assert_ingest(1, 250);
        server.execute("DELETE FROM late WHERE serial < 900");
        feed.assert_ingest(0, 250);
        server.execute("INSERT INTO late VALUES (999999, NULL, 'FAR1', '2099-01-01 00:00:00', 'G')");
        feed.assert_ingest(0, 1);
        for serial in 2010..2012 {
            feed.insert_passes("A", [serial]);
            feed.assert_ingest(1, 2);
        }
        feed.assert_ingest(0, 0);
    }
}

fn assert_cursor_values_stay_text(server: &DatabaseServer) {
    let feed = Feed::new(server, "labelled", "label");
    for (index, label) in ["it''s", r"a\\'' OR 1=1 -- ", " 苏 ", "", r"z\\"].into_iter().enumerate() {
        server.execute(&format!(
            "INSERT INTO labelled VALUES (0, '{label}', 'A{index}', '2024-03-04 08:00', 'G')"
        ));
        feed.assert_ingest(1, 5);
        feed.assert_ingest(0, 0);
    }
}

#[test]
fn sqlite_cursor_loses_no_row() {
    let directory = TestDirectory::new();
    let server = DatabaseServer::create_sqlite(&directory);
    assert_late_rows_are_read(&server);
    assert_cursor_values_stay_text(&server);
}

#[test]
#[ignore = "needs the servers of .ci/databases"]
fn server_cursor_loses_no_row() {
    for server in list_servers() {
        assert_late_rows_are_read(&server);
        assert_cursor_values_stay_text(&server);
    }
}

#[test]
fn watermark_of_only_a_maximum_value_recovers_the_rows_below_it() {
    let directory = TestDirectory::new();
    let server = DatabaseServer::create_sqlite(&directory);
    let feed = Feed::new(&server, "late", "serial");
    feed.insert_passes("A", [1, 3]);
    feed.assert_ingest(2, 2);
    let catalogue = rusqlite::Connection::open(feed.directory.get_path("shard/catalogue.sqlite")).unwrap();
    assert_eq!(catalogue.execute("UPDATE source SET mark = '1 3'", []).unwrap(), 1);
    drop(catalogue);
    feed.insert_passes("A", [2, 4]);
    feed.assert_ingest(2, 4);
    feed.assert_ingest(0, 0);
}
