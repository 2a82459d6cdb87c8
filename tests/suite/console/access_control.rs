//! Authentication, origin checks and TLS of the console.

use serde_json::json;

use super::client::ConsoleClient;
use super::start_small_console;
use crate::cluster::harness::Cluster;
use crate::fixtures::processes::wait_until;
use crate::fixtures::{MYRMEX, TestDirectory, assert_contains_all};

const OPERATOR_ENDPOINTS: [(&str, &str); 13] = [
    ("GET", "session"),
    ("DELETE", "session"),
    ("GET", "sites"),
    ("GET", "stages"),
    ("POST", "check"),
    ("GET", "jobs"),
    ("POST", "jobs"),
    ("GET", "jobs/1"),
    ("POST", "jobs/1/cancel"),
    ("DELETE", "jobs/1/files"),
    ("GET", "jobs/1/files/classes.csv"),
    ("POST", "jobs/1/files/classes.csv/ticket"),
    ("GET", "jobs/1/report"),
];

#[test]
fn endpoints_require_a_login_and_links_and_tickets_are_single_use() {
    let directory = TestDirectory::new();
    let mut console = start_small_console(&directory);
    let anonymous = console.read_next_link();
    let code = anonymous.url.fragment().unwrap().strip_prefix("login=").unwrap();
    // While the first link is valid, requests print no further links, so that they cannot flood the terminal.
    assert_eq!(anonymous.send("POST", "/api/link").status, 204);
    let with_login_code = anonymous.with_token(code);
    with_login_code.send("GET", "/api/jobs").expect_error(401);
    let owner = anonymous.log_in();
    anonymous.redeem_link().expect_error(401);
    owner.wait_for_job(&owner.submit_job(&json!({ "stage": "classes" })));

    let ticket = owner.send("POST", "/api/jobs/1/files/classes.csv/ticket").parse_json();
    let ticket = ticket["url"].as_str().unwrap();
    let [with_empty_token, with_file_ticket] =
        ["", ticket.rsplit('/').next().unwrap()].map(|token| anonymous.with_token(token));
    for (method, path) in OPERATOR_ENDPOINTS {
        for client in [&anonymous, &with_login_code, &with_empty_token, &with_file_ticket] {
            client.send(method, &format!("/api/{path}")).expect_error(401);
        }
    }
    assert!(anonymous.send("GET", ticket).body.starts_with(b"class,records"));
    anonymous.send("GET", ticket).expect_error(401);

    assert_eq!(owner.send("DELETE", "/api/session").status, 204);
    owner.send("GET", "/api/jobs").expect_error(401);
    anonymous.send("POST", "/api/link");
    assert_eq!(console.read_next_link().log_in().get_json("/api/jobs")[0]["state"], "done");
    let is_link_notice = |line: &serde_json::Value| line.to_string().contains("works once");
    wait_until("both links are announced", || {
        (console.server.get_log().iter().filter(|event| is_link_notice(event)).count() == 2).then_some(())
    });
}

#[test]
fn a_foreign_host_or_origin_is_rejected_even_with_a_token() {
    let directory = TestDirectory::new();
    let mut console = start_small_console(&directory);
    let owner = console.read_next_link().log_in();
    let port = owner.url.port().unwrap();
    for path in ["/", "/api/jobs", "/web/console/main.js"] {
        owner.with_header("Host", &format!("rebound.example:{port}")).send("GET", path).expect_error(421);
        assert_eq!(owner.with_header("Host", "localhost:8000").send("GET", path).status, 200);
    }
    let request = json!({ "stage": "classes" });
    for origin in ["https://elsewhere.example", "null", &format!("http://127.0.0.1:{}", port - 1)] {
        owner.with_header("Origin", origin).post("/api/jobs", &request).expect_error(403);
        owner.with_header("Origin", origin).send("POST", "/api/link").expect_error(403);
    }
    for site in ["cross-site", "same-site"] {
        owner.with_header("Sec-Fetch-Site", site).send("GET", "/api/jobs").expect_error(403);
        assert_eq!(owner.with_header("Sec-Fetch-Site", site).send("GET", "/").status, 200);
    }
    assert_eq!(owner.get_json("/api/jobs"), json!([]));
    let job = owner.with_header("Origin", &format!("http://127.0.0.1:{port}")).submit_job(&request);
    owner.wait_for_job(&job);

    let report = format!("{job}/files/report.html");
    for path in ["/", "/api/jobs", "/nothing", &report] {
        let head = owner.send("GET", path).head;
        assert_contains_all(
            &head,
            &["nosniff", "default-src 'none'", "frame-ancestors 'none'", "no-referrer", "no-store"],
        );
        assert!(!head.contains("cookie") && !head.contains("access-control"), "{head}");
        assert_eq!(head.contains("sandbox"), path != "/");
    }
}

#[test]
fn revoking_an_operator_ends_their_sessions_and_links_and_no_secret_is_logged() {
    let mut cluster = Cluster::start("--tiles http://127.0.0.1:9/{z}/{x}/{y}.png");
    let join_as_operator = |data_directory: &str| {
        let token = cluster.run_command("invite ada --role operator");
        cluster.directory.run_command(MYRMEX, &format!("join {token} --data {data_directory}"));
    };
    join_as_operator("ada");
    let [link, spare_link, token] = ["", "", "--token"]
        .map(|option| cluster.directory.run_command(MYRMEX, &format!("login {option} --data ada")));
    let anonymous = ConsoleClient::from_link(&link);
    let [session, program] = [anonymous.log_in(), anonymous.with_token(&token)];
    let local = anonymous.with_token(&cluster.run_command("login --token"));
    assert_eq!(
        [&session, &program, &local].map(|client| client.get_json("/api/session")["operator"].clone()),
        ["ada", "ada", "local"]
    );
    assert_eq!(local.get_json("/api/session")["tiles"], "http://127.0.0.1:9/{z}/{x}/{y}.png");
    assert_contains_all(
        &anonymous.send("GET", "/").head,
        &["img-src 'self' data: blob: http://127.0.0.1:9;"],
    );
    anonymous.send("POST", "/api/link").expect_error(404);

    cluster.run_command("revoke ada");
    cluster.directory.run_expecting_failure(MYRMEX, "login --data ada");
    join_as_operator("another-ada");
    session.send("GET", "/api/jobs").expect_error(401);
    program.send("GET", "/api/jobs").expect_error(401);
    ConsoleClient::from_link(&spare_link).redeem_link().expect_error(401);
    assert_eq!(local.get_json("/api/jobs"), json!([]));

    let short_lived = anonymous.with_token(&cluster.run_command("login --token --expires 1s"));
    wait_until("the token expires", || (short_lived.send("GET", "/api/jobs").status == 401).then_some(()));
    assert_contains_all(&cluster.run_expecting_failure("login --expires 91d"), &["--expires", "90d"]);
    let log = json!(cluster.get_server("centre").get_log()).to_string();
    assert_contains_all(&log, &["logged in"]);
    for secret in [&link, &spare_link, &token] {
        assert!(!log.contains(&secret[secret.len() - 64..]));
    }
}

#[test]
fn a_non_loopback_listener_requires_tls_with_a_persistent_certificate() {
    let mut cluster = Cluster::start("--console 0.0.0.0:0 --advertise centre.example");
    let log_in = |cluster: &Cluster| {
        let output = cluster.directory.build_command(MYRMEX, "login --data centre").output().unwrap();
        let [link, stderr] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        assert!(link.starts_with("https://centre.example:"), "{link} {stderr}");
        let mut client = ConsoleClient::from_link(&link);
        assert!(client.try_send("GET", "/", "").is_none());
        client.trusted_certificate = Some(cluster.directory.get_path("centre/console.crt"));
        assert_eq!(client.log_in().get_json("/api/session")["local"], false);
        stderr.lines().last().unwrap().to_owned()
    };
    let fingerprint = log_in(&cluster);
    assert_eq!(fingerprint.split(':').count(), 32);
    cluster.restart_server("centre");
    assert_eq!(log_in(&cluster), fingerprint);

    let files = cluster.directory.get_path("centre/console").display().to_string();
    let with_custom_certificate =
        Cluster::start(&format!("--console-cert {files}.crt --console-key {files}.key"));
    let mut client = ConsoleClient::from_link(&with_custom_certificate.run_command("login"));
    client.trusted_certificate = Some(format!("{files}.crt").into());
    assert_eq!((client.url.scheme(), &client.log_in().get_json("/api/jobs")), ("https", &json!([])));
    let serve = format!(
        "serve --data other --listen 127.0.0.1:0 --console-cert {files}.crt --console-key {files}.crt"
    );
    assert_contains_all(&cluster.directory.run_expecting_failure(MYRMEX, &serve), &["PEM private key"]);
}

#[test]
fn coordinators_choose_distinct_console_ports_by_default_and_the_console_can_be_disabled() {
    let [first, second] = ["", ""].map(Cluster::start);
    let [first_url, second_url] =
        [&first, &second].map(|cluster| ConsoleClient::from_link(&cluster.run_command("login")).url);
    assert_eq!((first_url.scheme(), first_url.host_str()), ("http", Some("127.0.0.1")));
    assert_ne!(first_url.port(), second_url.port());
    let serve =
        format!("serve --data other --listen 127.0.0.1:0 --console 127.0.0.1:{}", first_url.port().unwrap());
    assert_contains_all(
        &first.directory.run_expecting_failure(MYRMEX, &serve),
        &[&format!("127.0.0.1:{}", first_url.port().unwrap()), "in use"],
    );
    assert_contains_all(&Cluster::start("--console off").run_expecting_failure("login"), &["--console off"]);

    let proxied = Cluster::start("--console 127.0.0.1:0 --console-url https://myrmex.example");
    assert!(proxied.run_command("login").starts_with("https://myrmex.example/#login="));
}
