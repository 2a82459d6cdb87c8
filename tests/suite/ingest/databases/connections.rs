//! Connection parameters have the meanings that they have for `psql` and `mysql`.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use super::servers::{DatabaseServer, Product, get_server_file, list_servers, run_dry_run};
use crate::fixtures::{MYRMEX, NODE, TestDirectory, assert_contains_all};

const SUCCESS: &str = "Read 1 row";
const TLS_FAILURE: &str = "cannot connect with TLS";

/// Returns an SQL condition that holds if the session is encrypted.
fn get_tls_condition(server: &DatabaseServer) -> &'static str {
    match server.product {
        Product::Postgres => "(SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid())",
        Product::Mariadb => {
            "(SELECT variable_value <> '' FROM information_schema.session_status WHERE variable_name = 'Ssl_cipher')"
        }
        _ => {
            "(SELECT variable_value <> '' FROM performance_schema.session_status WHERE variable_name = 'Ssl_cipher')"
        }
    }
}

#[track_caller]
fn assert_dry_run(source: &str, condition: &str, variables: &[(&str, &str)], expected: &str) {
    let output = run_dry_run(&TestDirectory::new(), source, condition, variables);
    assert!(output.contains(expected), "{source} {variables:?}: {output}");
}

#[test]
#[ignore = "needs the servers of .ci/databases"]
fn tls_modes_encrypt_and_verify_as_in_the_clients() {
    for server in list_servers() {
        let is_encrypted = get_tls_condition(&server);
        let authority = get_server_file(server.authority_file);
        let other_authority =
            get_server_file(if server.product == Product::Mysql { "ca.pem" } else { "mysql/ca.pem" });
        let (root_key, [disable, prefer, require, verify_ca, verify_full]) = match server.product {
            Product::Postgres => (
                "sslrootcert",
                ["disable", "prefer", "require", "verify-ca", "verify-full"]
                    .map(|mode| format!("sslmode={mode}")),
            ),
            _ => (
                "ssl-ca",
                ["DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY"]
                    .map(|mode| format!("ssl-mode={mode}")),
            ),
        };
        assert_dry_run(&format!("{}?{disable}", server.source), &format!("NOT {is_encrypted}"), &[], SUCCESS);
        // No certificate names localhost, and MySQL's stock certificate names no host.
        let unnamed = server.source.replace("127.0.0.1", "localhost");
        let named_outcome = if server.product == Product::Mysql { TLS_FAILURE } else { SUCCESS };
        for (source, options, expected) in [
            (&unnamed, String::new(), SUCCESS),
            (&unnamed, prefer, SUCCESS),
            (&unnamed, require.clone(), SUCCESS),
            (&unnamed, format!("{require}&{root_key}={other_authority}"), TLS_FAILURE),
            (&unnamed, format!("{verify_ca}&{root_key}={authority}"), SUCCESS),
            (&unnamed, format!("{verify_ca}&{root_key}={other_authority}"), TLS_FAILURE),
            (&unnamed, format!("{verify_ca}&{root_key}=missing.pem"), "cannot read missing.pem"),
            (&unnamed, verify_ca, TLS_FAILURE),
            (&unnamed, format!("{verify_full}&{root_key}={authority}"), TLS_FAILURE),
            (&server.source, format!("{verify_full}&{root_key}={authority}"), named_outcome),
            (&server.source, verify_full, TLS_FAILURE),
        ] {
            assert_dry_run(&format!("{source}?{options}"), is_encrypted, &[], expected);
        }
    }
}

#[test]
#[ignore = "needs the servers of .ci/databases"]
fn mysql_require_ssl_is_honoured_on_loopback() {
    let [_, server, _] = list_servers();
    let is_encrypted = get_tls_condition(&server);
    let source = format!("{}?require_ssl=true", server.source);
    assert_dry_run(&source, is_encrypted, &[("SSL_CERT_FILE", &get_server_file("ca.pem"))], SUCCESS);
    assert_dry_run(&format!("{source}&verify_ca=false"), is_encrypted, &[], SUCCESS);
    assert_dry_run(&source, "true", &[], TLS_FAILURE);
}

#[test]
#[ignore = "needs the servers of .ci/databases"]
fn client_certificates_authenticate() {
    for server in &list_servers()[..2] {
        let mut url = server.parse_url();
        url.set_username("certified").and(url.set_password(None)).unwrap();
        let [certificate, key] = ["client.pem", "client.key"].map(get_server_file);
        assert_dry_run(
            &format!("{url}?sslmode=require&sslcert={certificate}&sslkey={key}"),
            "true",
            &[],
            SUCCESS,
        );
        assert_dry_run(&format!("{url}?sslmode=require"), "true", &[], "cannot connect");
    }
}

#[test]
#[ignore = "needs the servers of .ci/databases"]
fn postgres_sockets_host_lists_and_keyword_strings_connect() {
    let [server, ..] = list_servers();
    let url = server.parse_url();
    let (port, password, socket) =
        (url.port().unwrap(), url.password().unwrap(), get_server_file("postgres"));
    // It accepts connections and never responds.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent_port = listener.local_addr().unwrap().port();
    let credentials = format!("postgres://myrmex:{password}");
    for (source, expected) in [
        (format!("postgres://myrmex@/postgres?host={socket}&port={port}&sslmode=require"), SUCCESS),
        (format!("postgresql://myrmex@{}:{port}/postgres", socket.replace('/', "%2F")), SUCCESS),
        (
            format!("{credentials}@127.0.0.1:{silent_port},127.0.0.1:{port}/postgres?connect_timeout=5"),
            SUCCESS,
        ),
        (format!("{credentials}@db.invalid:{port}/postgres?hostaddr=127.0.0.1"), SUCCESS),
        (format!("{url}?target_session_attrs=prefer-standby&gssencmode=disable&keepalives_count=3"), SUCCESS),
        // Only the resolver knows that 127.1 is loopback, so it counts as a remote host.
        (format!("{credentials}@%2Fmissing:{port},127.1:{port}/postgres"), TLS_FAILURE),
        (format!("{credentials}@%2Fmissing:{port},127.1:{port}/postgres?sslmode=disable"), SUCCESS),
        (format!("{url}?target_session_attrs=standby"), "does not match target_session_attrs"),
        (format!("{url}?sslmode=require&channel_binding=require&ssl_min_protocol_version=TLSv1.3"), SUCCESS),
        (format!("host=127.0.0.1 port={port} user=myrmex password='{password}' dbname=postgres"), SUCCESS),
    ] {
        assert_dry_run(&source, "true", &[], expected);
    }
}

#[test]
#[ignore = "needs the servers of .ci/databases"]
fn mysql_sockets_and_driver_parameters_connect() {
    let [_, mariadb, mysql] = list_servers();
    for (server, socket) in [(mariadb, "mariadb.sock"), (mysql, "mysql.sock")] {
        let mut url = server.parse_url();
        let password = url.password().unwrap().to_owned();
        url.set_password(None).unwrap();
        let options = "compression=fast&charset=utf8mb4&connect-timeout=30&tcp_keepalive=9000";
        assert_dry_run(&format!("{url}?{options}"), "true", &[("MYSQL_PWD", &password)], SUCCESS);
        let source = format!("mysql://myrmex:{password}@/tests?socket={}", get_server_file(socket));
        assert_dry_run(&source, "true", &[], SUCCESS);
    }
}

#[test]
#[ignore = "needs the servers of .ci/databases"]
fn libpq_variables_and_files_supply_defaults() {
    let [server, ..] = list_servers();
    let url = server.parse_url();
    let (port, password) = (url.port().unwrap().to_string(), url.password().unwrap());
    let variables = [
        ("PGHOST", "127.0.0.1"),
        ("PGPORT", &port),
        ("PGUSER", "myrmex"),
        ("PGPASSWORD", password),
        ("PGTZ", "Asia/Shanghai"),
    ];
    assert_dry_run(
        "postgres:///postgres",
        "current_setting('TimeZone') = 'Asia/Shanghai'",
        &variables,
        SUCCESS,
    );
    assert_dry_run(&server.source, "true", &[("PGSSLMODE", "verify-full")], TLS_FAILURE);
    assert_dry_run(&server.source, get_tls_condition(&server), &[("PGSSLMODE", "disable")], SUCCESS);

    let directory = TestDirectory::new();
    let service =
        format!("[other]\nport=1\n[traffic]\nhost=127.0.0.1\nport={port}\nuser=myrmex\ndbname=postgres\n");
    directory.write_file(".pg_service.conf", service);
    directory.write_file(".postgresql/root.crt", fs::read(get_server_file("ca.pem")).unwrap());
    let password_file =
        directory.write_file(".pgpass", format!("*:1:*:*:wrong\n*:{port}:*:myrmex:{password}\n"));
    for (mode, expected) in [(0o600, SUCCESS), (0o644, "password file is ignored")] {
        fs::set_permissions(&password_file, Permissions::from_mode(mode)).unwrap();
        assert_contains_all(
            &run_dry_run(&directory, "service=traffic sslmode=verify-full", "true", &[]),
            &[expected],
        );
    }
}

#[test]
fn commands_omit_the_password_of_an_unusable_source() {
    let directory = TestDirectory::new();
    let socket = directory.get_path("missing").display().to_string();
    for source in [
        format!("host={socket} password=hush"),
        format!("postgres://u:hush@/x?host={socket}"),
        format!("mysql://u@/x?socket={socket}&password=hush"),
        "Server=db;Pwd=hush".into(),
        "u:hush@tcp(db)/x".into(),
    ] {
        for (program, command_line) in [(NODE, "ingest --data shard"), (MYRMEX, "run classes --out result")] {
            let output = directory.build_command(program, command_line).arg(&source).output().unwrap();
            let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(!output.status.success() && text.contains("cannot") && !text.contains("hush"), "{text}");
        }
    }
}

#[test]
fn usage_errors_omit_the_password_of_a_misplaced_source() {
    let directory = TestDirectory::new();
    for (program, command_line) in [(MYRMEX, "run"), (NODE, ""), (NODE, "verify --data shard")] {
        let error =
            directory.run_expecting_failure(program, &format!("{command_line} postgres://u:hush@db/x"));
        assert!(error.contains("(not shown)") && !error.contains("hush"), "{error}");
    }
}
