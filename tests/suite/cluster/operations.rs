//! Configuration, logs, metrics, health checks, shutdown and backups.

use std::io::{Read, Write};
use std::net::TcpStream;

use myrmex_net::identity::Identity;
use myrmex_net::{tls, transport};
use serde_json::{Value, json};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::harness::{Cluster, SITES, ServerProcess, block_on};
use crate::fixtures::processes::wait_until;
use crate::fixtures::{
    MONDAY, MYRMEX, NODE, PASS_HEADER, TestDirectory, assert_contains_all, generate_weekly_trips,
};

#[test]
fn the_command_line_overrides_the_environment_which_overrides_the_config_file() {
    let directory = TestDirectory::new();
    directory.write_file(
        "myrmex.toml",
        "data = 'centre'\nlisten = '127.0.0.1:0'\nadvertise = 'from-file:1'\ncertificate_life = '1h'",
    );
    let get_advertised_address = |options: &str, variables: &[(&str, &str)]| {
        let mut command = directory.build_command(MYRMEX, &format!("serve {options}"));
        command.envs(variables.iter().copied());
        let server = ServerProcess::start(command);
        server.wait_for_event(&json!({ "message": "serving as the coordinator" }))["advertise"].clone()
    };
    let variables = [("MYRMEX_CONFIG", "myrmex.toml"), ("MYRMEX_ADVERTISE", "from-environment:2")];
    assert_eq!(get_advertised_address("--config myrmex.toml", &[]), "from-file:1");
    assert_eq!(get_advertised_address("", &variables), "from-environment:2");
    assert_eq!(get_advertised_address("--advertise from-line:3", &variables), "from-line:3");
    directory.write_file("node.toml", "data = 'north'\nthreads = 2\nmemroy = '1GiB'");
    assert_contains_all(
        &directory.run_expecting_failure(NODE, "serve --config node.toml"),
        &["node.toml", "memroy"],
    );
    assert_contains_all(&directory.run_expecting_failure(NODE, "serve --data north"), &["--join"]);
}

fn scrape_metrics(server: &ServerProcess) -> String {
    let address = server.wait_for_event(&json!({ "message": "serving metrics" }))["address"].clone();
    let mut stream = TcpStream::connect(address.as_str().unwrap()).unwrap();
    let mut text = String::new();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn servers_provide_metrics_health_and_json_logs_and_shut_down_cleanly() {
    let mut cluster = Cluster::start_with_shards("--metrics 127.0.0.1:0");
    cluster.add_relay("city", "");
    cluster.add_node("brill-police", "--via city", "--metrics 127.0.0.1:0");
    cluster.add_node("brill-tolls", "", "");
    cluster.wait_until_online();
    let records = cluster.run_job("classes").read_summary()["sites"][0]["records"].clone();
    let records_metric = format!("myrmex_site_records{{site=\"brill-police\"}} {records}");
    let online_metric = "myrmex_member_online{name=\"city\",role=\"relay\"} 1";
    assert_contains_all(
        &scrape_metrics(cluster.get_server("centre")),
        &[
            "200 OK",
            &records_metric,
            online_metric,
            "myrmex_jobs{state=\"done\"} 1",
            "myrmex_received_bytes_total",
        ],
    );
    assert_contains_all(
        &scrape_metrics(cluster.get_server("brill-police")),
        &[&records_metric, "myrmex_connected", "# EOF"],
    );
    #[cfg(target_os = "linux")]
    assert_eq!(
        crate::fixtures::processes::count_listening_sockets(cluster.get_server("brill-tolls").pid()),
        0
    );

    assert_eq!(cluster.run_command("health"), "serving");
    let relay = Identity::read_from_directory(&cluster.directory.get_path("brill-police"))
        .unwrap()
        .unwrap()
        .to_upstream();
    let health = block_on(async {
        HealthClient::new(tls::open_channel(&transport::create_tcp_dialer(), &relay, None).await.unwrap())
            .check(HealthCheckRequest::default())
            .await
    });
    assert_eq!(health.unwrap().get_ref().status(), ServingStatus::Serving);
    let status: Value = serde_json::from_str(
        &cluster.directory.run_command(NODE, "status --data brill-police --check --json"),
    )
    .unwrap();
    assert!(status["connected"] == true && status["records"] == records && status["role"] == "node");

    for name in ["brill-police", "city", "centre"] {
        let server = cluster.get_server(name);
        server.send_signal("TERM");
        assert!(server.wait_for_exit().success());
        server.wait_for_event(&json!({ "message": "stopping" }));
        assert!(
            server.get_log().iter().all(|event| event["timestamp"].is_string()),
            "{:?}",
            server.get_log()
        );
    }
    let status: Value =
        serde_json::from_str(&cluster.directory.run_command(NODE, "status --data brill-police --json"))
            .unwrap();
    assert_eq!([&status["running"], &status["connected"]], [false, false]);
    cluster.directory.run_expecting_failure(NODE, "status --data brill-police --check");
    assert_contains_all(&cluster.run_expecting_failure("health"), &["cannot reach"]);
}

#[test]
fn a_node_ingests_new_files_from_a_watched_directory() {
    let mut cluster = Cluster::start("");
    std::fs::create_dir(cluster.directory.get_path("drop")).unwrap();
    cluster.add_node("north", "", "--watch drop --timezone UTC");
    cluster.wait_until_online();
    assert_contains_all(
        &cluster.run_expecting_failure("submit groups --out none"),
        &["no site", "any records"],
    );
    cluster.directory.write_file(
        "drop/today.csv",
        PASS_HEADER.to_owned() + &generate_weekly_trips(&["A", "B", "C"], MONDAY),
    );
    wait_until("the file is ingested", || (cluster.get_member("north")["records"] == 48).then_some(()));
    let result = cluster.run_job("groups");
    assert_eq!(
        (result.read_table("groups").len(), &result.read_summary()["sites"][0]["zone"]),
        (3, &json!("UTC"))
    );
    cluster.get_server("north").send_signal("TERM");
    assert!(cluster.get_server("north").wait_for_exit().success());
}

#[test]
fn a_backup_restores_members_history_and_results_and_a_job_that_was_running() {
    let mut cluster = Cluster::start_province();
    let before = cluster.run_job("groups").read_tables();
    cluster.get_server("brill-tolls").send_signal("STOP");
    let running = cluster.run_command("submit groups --detach");
    cluster.run_command("backup copy");
    cluster.get_server("brill-tolls").send_signal("CONT");
    assert_contains_all(&cluster.run_expecting_failure("backup copy"), &["exists already"]);
    assert_contains_all(&cluster.run_expecting_failure("restore copy"), &["not empty"]);
    cluster.kill_server("centre");
    for deleted in ["centre", "result-1"] {
        std::fs::remove_dir_all(cluster.directory.get_path(deleted)).unwrap();
    }
    assert_contains_all(
        &cluster.run_expecting_failure("restore brill-tolls/catalogue.sqlite"),
        &["not written by", "coordinator"],
    );
    cluster.run_command(&format!("restore copy --keep city,{}", SITES.join(",")));
    cluster.restart_server("centre");
    cluster.wait_until_online();
    assert_eq!(
        [cluster.fetch_result("1").read_tables(), cluster.fetch_result(&running).read_tables()],
        [before.clone(), before]
    );
}
