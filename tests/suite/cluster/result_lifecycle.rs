//! Who can read a stored result, and how discarding, retention and backups remove it.

use myrmex_model::time::HOUR;
use myrmex_net::enrolment::Credentials;
use myrmex_net::identity::Identity;
use myrmex_net::transport;
use myrmex_proto::FetchRequest;
use myrmex_proto::operator_client::OperatorClient;
use rusqlite::Connection;
use serde_json::{Value, json};

use super::harness::{Cluster, block_on, get_pseudonym};
use crate::console::client::ConsoleClient;
use crate::fixtures::processes::wait_until;
use crate::fixtures::{
    MONDAY, MYRMEX, NODE, PASS_HEADER, assert_contains_all, generate_weekly_trips, is_on_disk,
};

pub const PLATE: &str = "ZQX4711";

/// Starts a cluster with the node `north`, which allows reveals, and the operator `ada`.
pub fn start_small_cluster(options: &str) -> Cluster {
    let mut cluster = Cluster::start(options);
    let passes = generate_weekly_trips(&[PLATE, "B2", "C3"], MONDAY + 8 * HOUR);
    cluster.directory.write_file("north.csv", PASS_HEADER.to_owned() + &passes);
    cluster.directory.run_command(NODE, "ingest --data north north.csv");
    cluster.directory.write_file("north/policy.toml", "reveal = true");
    cluster.add_node("north", "", "");
    add_operator(&cluster, "ada", "ada");
    cluster.wait_until_online();
    cluster
}

pub fn add_operator(cluster: &Cluster, name: &str, data_directory: &str) {
    let token = cluster.run_command(&format!("invite {name} --role operator"));
    cluster.directory.run_command(MYRMEX, &format!("join {token} --data {data_directory}"));
}

fn submit_plate_reveal(cluster: &Cluster) {
    cluster.run_job(&format!("companions --vehicle {PLATE} --reason case"));
}

/// Returns whether a file in `directory` has the pseudonym of `PLATE`.
fn is_vehicle_stored(cluster: &Cluster, directory: &str) -> bool {
    is_on_disk(
        &cluster.directory.get_path(directory),
        &get_pseudonym(&cluster.directory, PLATE).to_uppercase(),
    )
}

/// Calls the `Fetch` RPC directly, without the checks of the `fetch` command.
fn can_fetch_by_rpc(cluster: &Cluster, data_directory: &str, job: u64) -> bool {
    let path = cluster.directory.get_path(data_directory);
    let identity = Identity::read_from_directory(&path).unwrap().unwrap();
    block_on(async {
        let channel =
            Credentials::new(&path, identity, transport::create_tcp_dialer()).connect().await.unwrap();
        OperatorClient::new(channel)
            .fetch(FetchRequest { job, file: "summary.json".into(), part: 0 })
            .await
            .is_ok()
    })
}

fn open_store(cluster: &Cluster) -> Connection {
    Connection::open(cluster.directory.get_path("centre/coordinator.sqlite")).unwrap()
}

fn has_files(cluster: &Cluster, job: u64) -> bool {
    cluster.run_json(&format!("show {job}"))["files"] != json!([])
}

#[test]
fn only_its_operator_can_read_a_reveal_and_each_fetch_is_logged() {
    let mut cluster = start_small_cluster("");
    cluster.run_job("groups");
    let run_as_ada = |line: &str| cluster.directory.run_command(MYRMEX, &format!("{line} --data ada"));
    run_as_ada("reveal 1 --group 1 --reason case --out evidence");
    run_as_ada(&format!("submit companions --vehicle {PLATE} --reason case --out companions"));
    let ada = ConsoleClient::from_link(&run_as_ada("login")).log_in();
    let local = ConsoleClient::from_link(&cluster.run_command("login")).log_in();

    for job in [2, 3] {
        let path = format!("/api/jobs/{job}");
        for detail in [cluster.run_json(&format!("show {job}")), local.get_json(&path)] {
            assert_eq!(
                ["withheld", "state", "files", "params", "options", "message"]
                    .map(|field| detail[field].clone()),
                [json!(true), json!("done"), json!([]), json!({}), Value::Null, Value::Null]
            );
        }
        cluster.run_expecting_failure(&format!("fetch {job} --out denied"));
        assert!(!can_fetch_by_rpc(&cluster, "centre", job));
        for (method, suffix) in
            [("GET", "report"), ("GET", "files/summary.json"), ("POST", "files/summary.json/ticket")]
        {
            local.send(method, &format!("{path}/{suffix}")).expect_error(403);
        }
    }
    assert_eq!(cluster.run_json("jobs")[2]["message"], Value::Null);
    assert!(!local.get_json("/api/jobs").to_string().contains(&get_pseudonym(&cluster.directory, PLATE)));
    cluster.run_expecting_failure("submit companions --since 3 --reason case --detach");
    cluster.directory.run_expecting_failure(MYRMEX, "submit companions --since 3 --detach --data ada");

    let mut expected_files = ada.get_json("/api/jobs/2")["files"].as_array().unwrap().clone();
    assert!(can_fetch_by_rpc(&cluster, "ada", 2));
    assert_eq!(ada.send("GET", "/api/jobs/2/files/vehicles.csv").status, 200);
    ada.get_json("/api/jobs/2/report");
    expected_files.extend(["summary.json", "vehicles.csv", "report.html"].map(Value::from));
    cluster.restart_server("centre");
    let fetches = cluster.run_json("show 2")["fetches"].as_array().unwrap().clone();
    let first_parts = fetches.iter().filter(|fetch| fetch["part"] == 0);
    assert_eq!(first_parts.map(|fetch| fetch["file"].clone()).collect::<Vec<_>>(), expected_files);
    assert!(fetches.iter().all(|fetch| fetch["operator"] == "ada"));

    // A new member under the same name is another operator.
    cluster.run_command("revoke ada");
    add_operator(&cluster, "ada", "successor");
    assert_eq!([1, 2].map(|job| can_fetch_by_rpc(&cluster, "successor", job)), [true, false]);
}

#[test]
fn discard_fails_while_a_reader_is_open_and_then_erases_the_vehicle_and_frees_the_space() {
    let cluster = start_small_cluster("");
    submit_plate_reveal(&cluster);
    let data = cluster.directory.get_path("centre");
    let reader = open_store(&cluster);
    reader.execute_batch("BEGIN").unwrap();
    let stored_bytes: u64 =
        reader.query_row("SELECT sum(length(packed)) FROM file", [], |row| row.get(0)).unwrap();
    assert_contains_all(&cluster.run_expecting_failure("discard 1"), &["job 1", "still on disk"]);
    drop(reader);
    assert!(is_vehicle_stored(&cluster, "centre"));

    cluster.run_command("discard 1");
    assert!(!is_vehicle_stored(&cluster, "centre"));
    assert!(data.join("coordinator.sqlite").metadata().unwrap().len() < stored_bytes / 2);
    let job = cluster.run_json("show 1");
    assert_eq!((job["params"].get("vehicle"), &job["options"]), (None, &json!({ "reason": "case" })));
}

#[test]
fn reveals_expire_before_other_results() {
    let mut cluster = start_small_cluster("");
    cluster.run_job("classes");
    submit_plate_reveal(&cluster);
    cluster.run_job("classes");
    cluster.kill_server("centre");
    for (job, age_days) in [(1, 91), (2, 8), (3, 89)] {
        let sql = "UPDATE job SET ended = strftime('%FT%TZ', 'now', ?) WHERE number = ?";
        open_store(&cluster).execute(sql, (format!("-{age_days} days"), job)).unwrap();
    }
    cluster.restart_server("centre");
    wait_until("the vehicle is erased", || (!is_vehicle_stored(&cluster, "centre")).then_some(()));
    wait_until("job 1 expires", || (!has_files(&cluster, 1)).then_some(()));
    assert_eq!([2, 3].map(|job| has_files(&cluster, job)), [false, true]);
    assert_eq!(cluster.run_json("show 1")["rounds"], json!([]));

    cluster.start_server("centre", "--listen 127.0.0.1:0 --retention 88d");
    wait_until("job 3 expires", || (!has_files(&cluster, 3)).then_some(()));
    let error = cluster.directory.run_expecting_failure(MYRMEX, "serve --data other --reveal-retention 0.5s");
    assert_contains_all(&error, &["--reveal-retention"]);
}

#[test]
fn a_backup_omits_finished_and_unfinished_reveals() {
    let mut cluster = start_small_cluster("");
    cluster.run_job("classes");
    submit_plate_reveal(&cluster);
    cluster.kill_server("north");
    let pseudonym = get_pseudonym(&cluster.directory, PLATE);
    cluster.run_command(&format!("submit companions --vehicle {pseudonym} --reason case --detach"));
    std::fs::create_dir(cluster.directory.get_path("backups")).unwrap();
    cluster.run_command("backup backups/copy");
    assert!(has_files(&cluster, 2) && !is_vehicle_stored(&cluster, "backups"));

    cluster.kill_server("centre");
    std::fs::remove_dir_all(cluster.directory.get_path("centre")).unwrap();
    cluster.run_command("restore backups/copy --keep north");
    cluster.restart_server("centre");
    assert_eq!([1, 2].map(|job| has_files(&cluster, job)), [true, false]);
    assert_eq!(cluster.run_json("show 3")["state"], "cancelled");
}
