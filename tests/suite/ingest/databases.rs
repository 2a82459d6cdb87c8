//! Ingests tables and queries from real databases. `.ci/databases` starts the servers.

mod connections;
mod cursors;
mod servers;
mod sqlite_files;
mod timeouts;
mod values;

use myrmex_model::time::{HOUR, MINUTE};
use url::Url;

use self::servers::{DatabaseServer, get_server_file, list_servers};
use crate::fixtures::processes::capture_output;
use crate::fixtures::{MONDAY, MYRMEX, NODE, TestDirectory, assert_contains_all, format_fix, is_on_disk};
use crate::storage::fix_views::read_shard_tracks;

fn assert_cursor_reads_only_new_rows(directory: &TestDirectory, server: &DatabaseServer) {
    let DatabaseServer { source, instant_type, .. } = server;
    let execute = |sql: &str| server.execute_in_utc(sql);
    execute(&format!(
        "DROP TABLE IF EXISTS fixes; DROP TABLE IF EXISTS notes; CREATE TABLE notes (note text);
         CREATE TABLE fixes (id integer, plate varchar(9), gps_time {instant_type}, lon double precision, lat decimal(8, 5))"
    ));
    let insert = |rows: &[(&str, &str, u32)]| {
        let values = rows.iter().map(|(id, plate, minute)| {
            format!("({id}, '{plate}', '2024-03-04 08:{minute:02}:00', 116.51172, 39.92123)")
        });
        execute(&format!("INSERT INTO fixes VALUES {}", Vec::from_iter(values).join(", ")));
    };
    let run_ingest = |cursor: &str| {
        directory.run_command(
            NODE,
            &format!("ingest --data {cursor} {source} --table fixes --cursor {cursor} --timezone UTC"),
        )
    };
    insert(&[("9", "001", 0), ("10", "苏A7", 0), ("11", "001", 1)]);
    execute("INSERT INTO fixes VALUES (8, '001', '2024-03-04 07:00:00', NULL, NULL)");
    for cursor in ["id", "GPS_time"] {
        assert_contains_all(&run_ingest(cursor), &["Read 4 rows: 3 stored", "1 missing position"]);
        assert_contains_all(&run_ingest(cursor), &["Read 0 rows"]);
    }
    // One row has the same time as the last row read, and the other has a NULL id.
    insert(&[("100", "苏A7", 1), ("NULL", "001", 2)]);
    assert_contains_all(&run_ingest("id"), &["Read 2 rows: 2 stored"]);
    assert_contains_all(&run_ingest("GPS_time"), &["Read 3 rows: 2 stored, 1 duplicate"]);
    let format_track = |plate, fix_count| {
        (0..fix_count)
            .map(|index| format_fix(plate, MONDAY + 8 * HOUR + index * MINUTE, 116.51172, 39.92123))
            .collect::<String>()
    };
    for shard in ["id", "GPS_time"] {
        assert_eq!(read_shard_tracks(directory, shard), [format_track("001", 3), format_track("苏A7", 2)]);
    }
    execute("DELETE FROM fixes");
    insert(&[("1", "NEW", 9)]);
    assert_contains_all(&run_ingest("id"), &["Read 1 row: 1 stored"]);

    let run_query = |query: &str| {
        capture_output(
            directory
                .build_command(MYRMEX, &format!("run classes {source} --timezone UTC --out result --query"))
                .arg(query),
        )
    };
    assert_contains_all(&run_query("SELECT plate, gps_time, 'Gate' AS gate FROM fixes; "), &["1 pass"]);
    assert_contains_all(&run_query("DELETE FROM fixes"), &["error"]);
    for (options, expected_error) in [
        ("", "--table or --query; the tables are"),
        ("--table gone", "gone"),
        ("--table fixes --cursor n", "no column named \"n\""),
    ] {
        assert_contains_all(
            &directory.run_expecting_failure(NODE, &format!("ingest --data id {source} {options}")),
            &[expected_error],
        );
    }
}

fn assert_password_is_redacted_and_tls_is_verified(directory: &TestDirectory, server: &DatabaseServer) {
    let mut url = Url::parse(&server.source).unwrap();
    let password = url.password().unwrap().to_owned();
    let run_ingest = |url: &str, variables: &[(&str, &str)]| {
        let mut command =
            directory.build_command(NODE, &format!("ingest --data secret {url} --table fixes --cursor id"));
        capture_output(command.env("MYRMEX_LOG", "trace").envs(variables.iter().copied()))
    };
    let tls_url = format!("{url}?sslmode=verify-ca");
    let authority = get_server_file(server.authority_file);
    let wrong_password_url = url.as_str().replace(&password, &format!("{password}-not"));
    url.set_password(None).unwrap();
    for (text, expected) in [
        (
            run_ingest(&tls_url, &[("SSL_CERT_FILE", &authority)]),
            "1 fix, 2024-03-04T08:09:00 to 2024-03-04T08:09:00 (offsets as written)",
        ),
        (run_ingest(&tls_url, &[]), "cannot connect with TLS"),
        (run_ingest(&wrong_password_url, &[]), "cannot connect"),
        (run_ingest(url.as_str(), &[("MYRMEX_DB_PASSWORD", &password)]), "Read 0 rows"),
    ] {
        assert_contains_all(&text, &[expected]);
        assert!(!text.contains(&password), "{text}");
    }
    assert!(!is_on_disk(&directory.get_path(""), &password.to_uppercase()));
}

#[test]
fn sqlite_is_read_with_a_cursor() {
    let directory = TestDirectory::new();
    assert_cursor_reads_only_new_rows(&directory, &DatabaseServer::create_sqlite(&directory));
}

#[test]
#[ignore = "needs the servers of .ci/databases"]
fn servers_are_read_with_a_cursor_over_tls_without_leaking_the_password() {
    for server in list_servers() {
        let directory = TestDirectory::new();
        assert_cursor_reads_only_new_rows(&directory, &server);
        assert_password_is_redacted_and_tls_is_verified(&directory, &server);
    }
}
