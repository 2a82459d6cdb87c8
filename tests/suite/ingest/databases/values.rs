//! Times, floats and text have the values that the database's own client shows.

use super::servers::{Product, ingest_fixes, list_servers};
use crate::fixtures::processes::capture_output;
use crate::fixtures::{NODE, TestDirectory, assert_contains_all};

#[test]
#[ignore = "needs the servers of .ci/databases"]
fn queries_run_in_the_time_zone_of_the_session() {
    for server in list_servers() {
        server.create_table("zoned", &format!("epoch bigint, instant {}", server.instant_type));
        server.execute_in_utc("INSERT INTO zoned VALUES (1709535900, '2024-03-04 07:05:00')");
        let expressions = match server.product {
            Product::Postgres => {
                ["to_char(instant, 'YYYY-MM-DD HH24:MI:SS')", "to_timestamp(epoch)::timestamp"]
            }
            _ => ["FROM_UNIXTIME(epoch)", "instant + INTERVAL 0 HOUR"],
        };
        let source = "FROM zoned WHERE instant >= '2024-03-04 08:00:00'";
        for expression in expressions {
            assert_eq!(server.execute(&format!("SELECT {expression} {source}")), "2024-03-04 08:05:00");
        }
        for expression in expressions.into_iter().chain(["instant"]) {
            let query =
                format!("SELECT 'A1' AS plate, {expression} AS time, 13.5 AS lon, 52.5 AS lat {source}");
            let fixes = ingest_fixes(&server.source, &["--timezone", "Europe/Berlin", "--query", &query]);
            assert_eq!(fixes, "A1,2024-03-04T08:05:00,13.5,52.5\n", "{query}");
        }
        let option = match server.product {
            Product::Postgres => "options=-c%20TimeZone=Asia/Shanghai",
            _ => "init-command=SET%20time_zone='+08:00'",
        };
        let query =
            format!("SELECT 'A1' AS plate, {} AS time, 13.5 AS lon, 52.5 AS lat {source}", expressions[0]);
        let fixes = ingest_fixes(&format!("{}?{option}", server.source), &["--query", &query]);
        assert_eq!(fixes, "A1,2024-03-04T15:05:00,13.5,52.5\n");
    }
}

#[test]
#[ignore = "needs the servers of .ci/databases"]
fn instants_in_the_repeated_hour_stay_distinct() {
    let directory = TestDirectory::new();
    for server in list_servers() {
        server.execute("DROP VIEW IF EXISTS repeated_view");
        server.create_table(
            "repeated",
            &format!("plate text, time {}, lon float, lat float", server.instant_type),
        );
        server.execute_in_utc(
            "INSERT INTO repeated VALUES ('A1', '2024-10-27 00:30:00', 13.5, 52.5), ('A1', '2024-10-27 01:30:00', 13.5, 52.5);
             CREATE VIEW repeated_view AS SELECT * FROM repeated",
        );
        for [option, value] in [
            ["--table", "repeated"],
            ["--table", "repeated_view"],
            ["--query", "SELECT * FROM repeated"],
            ["--query", "SELECT * FROM repeated_view LIMIT 9"],
        ] {
            let fixes =
                ingest_fixes(&server.source, &["--timezone", "UTC", "--cursor", "time", option, value]);
            let expected = "A1,2024-10-27T00:30:00,13.5,52.5\nA1,2024-10-27T01:30:00,13.5,52.5\n";
            assert_eq!(fixes, expected, "{} {value}", server.source);
        }
        if server.product == Product::Mysql {
            let query = "SELECT * FROM repeated WHERE time > '2024-10-27 01:45:00'";
            let mut command =
                directory.build_command(NODE, &format!("ingest --dry-run {} --query", server.source));
            assert_contains_all(&capture_output(command.arg(query)), &["repeated hour of daylight saving"]);
        }
    }
}

#[test]
#[ignore = "needs the servers of .ci/databases"]
fn single_precision_floats_retain_all_digits() {
    for server in list_servers() {
        server.create_table("floats", "plate text, time text, lon float(24), lat float(24)");
        server.execute(
            "INSERT INTO floats VALUES ('A1', '2024-03-04 08:00', 116.397430, 39.90872),
                                       ('B2', '2024-03-04 08:00', 116.396614, 39.90872)",
        );
        for arguments in
            [["--table", "floats"], ["--query", "SELECT * FROM floats UNION ALL SELECT * FROM floats"]]
        {
            assert_eq!(
                ingest_fixes(&server.source, &arguments),
                "A1,2024-03-04T08:00:00,116.39743,39.90872\nB2,2024-03-04T08:00:00,116.396614,39.90872\n"
            );
        }
    }
}

/// In GBK, the second plate is also valid UTF-8.
const GBK_FIXES: &str = "苏A1,2024-03-04T08:00:00,13.5,52.5\n鲁B2,2024-03-04T08:00:00,13.5,52.5\n";

#[test]
#[ignore = "needs the servers of .ci/databases"]
fn postgres_text_without_an_encoding_is_decoded() {
    let [mut server, ..] = list_servers();
    server.execute("DROP DATABASE IF EXISTS legacy");
    server.execute("CREATE DATABASE legacy ENCODING 'SQL_ASCII' TEMPLATE template0");
    server.source = format!("{}/legacy", server.source.rsplit_once('/').unwrap().0);
    server.execute(
        r"CREATE TABLE fixes AS SELECT plate::varchar(9), '2024-03-04 08:00'::timestamp AS time, 13.5 AS lon, 52.5 AS lat
          FROM (VALUES (E'\xcb\xd5A1'), (E'\xc2\xb3B2')) AS plates (plate)",
    );
    assert_eq!(ingest_fixes(&server.source, &["--encoding", "gbk", "--cursor", "time"]), GBK_FIXES);
    assert_eq!(ingest_fixes(&format!("{}?client_encoding=GBK", server.source), &[]), GBK_FIXES);
    let report = TestDirectory::new().run_command(NODE, &format!("ingest --data shard {}", server.source));
    assert_contains_all(&report, &["1 stored", "1 not UTF-8 text"]);
}

#[test]
#[ignore = "needs the servers of .ci/databases"]
fn mysql_text_is_decoded_only_if_its_character_set_is_binary_or_overridden() {
    for server in &list_servers()[1..] {
        for (plate_type, options, plates) in [
            ("varbinary(9)", "", ["X'cbd54131'", "X'c2b34232'"]),
            ("varchar(9) CHARACTER SET latin1", "?charset=latin1", ["X'cbd54131'", "X'c2b34232'"]),
            ("varchar(9) CHARACTER SET gbk", "", ["'苏A1'", "'鲁B2'"]),
        ] {
            server.create_table(
                "encoded",
                &format!("plate {plate_type}, time datetime, lon double, lat double"),
            );
            let rows = plates.map(|plate| format!("({plate}, '2024-03-04 08:00', 13.5, 52.5)"));
            server.execute(&format!("INSERT INTO encoded VALUES {}", rows.join(", ")));
            let arguments = ["--table", "encoded", "--encoding", "gbk", "--cursor", "time"];
            assert_eq!(
                ingest_fixes(&format!("{}{options}", server.source), &arguments),
                GBK_FIXES,
                "{plate_type}"
            );
        }
    }
}

#[test]
fn sqlite_text_is_decoded_only_if_its_column_is_not_utf8() {
    let directory = TestDirectory::new();
    let server = super::DatabaseServer::create_sqlite(&directory);
    for plates in [["CAST(X'cbd54131' AS text)", "CAST(X'c2b34232' AS text)"], ["'苏A1'", "'鲁B2'"]] {
        server.create_table("encoded", "plate, time, lon, lat");
        let rows = plates.map(|plate| format!("({plate}, '2024-03-04 08:00', 13.5, 52.5)"));
        server.execute(&format!("INSERT INTO encoded VALUES {}", rows.join(", ")));
        assert_eq!(ingest_fixes(&server.source, &["--encoding", "gbk"]), GBK_FIXES);
    }
}
