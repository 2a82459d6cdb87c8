//! Pseudonyms, site tables and journals last for a bounded time.

use std::collections::BTreeSet;
use std::fs::File;
use std::time::{Duration, SystemTime};

use jiff::{SignedDuration, Timestamp};
use myrmex_proto::SubmitRequest;
use prost::Message;
use rusqlite::Connection;
use serde_json::json;

use super::disk_search::DiskSearch;
use super::harness::{Cluster, get_current_epoch};
use super::result_lifecycle::{PLATE, start_small_cluster};
use crate::fixtures::processes::wait_until;
use crate::fixtures::track_generator::TrackGenerator;
use crate::fixtures::{NODE, StageResult, TestDirectory, assert_contains_all};

fn open_store(cluster: &Cluster) -> Connection {
    Connection::open(cluster.directory.get_path("centre/coordinator.sqlite")).unwrap()
}

/// Queues `groups` as a coordinator would that names `epoch`, and returns the job number.
fn submit_in_epoch(cluster: &mut Cluster, epoch: u32) -> String {
    cluster.kill_server("north");
    let job = cluster.run_command("submit groups --detach");
    cluster.kill_server("centre");
    let store = open_store(cluster);
    let stored: Vec<u8> =
        store.query_row("SELECT request FROM job WHERE number = ?", [&job], |row| row.get(0)).unwrap();
    let request = SubmitRequest { pseudonym_epoch: epoch, ..SubmitRequest::decode(&stored[..]).unwrap() };
    store.execute("UPDATE job SET request = ? WHERE number = ?", (request.encode_to_vec(), &job)).unwrap();
    drop(store);
    cluster.restart_server("centre");
    cluster.restart_server("north");
    job
}

fn list_members(result: &StageResult) -> BTreeSet<String> {
    let members = BTreeSet::from_iter(result.read_columns("groups", &["vehicle"]));
    assert_eq!(members.len(), 3);
    members
}

fn format_days_ago(day_count: i64) -> String {
    (Timestamp::now() - SignedDuration::from_hours(24 * day_count)).to_string()
}

#[test]
fn since_and_reveal_cross_an_epoch_boundary_and_other_jobs_cannot_be_joined() {
    let mut cluster = start_small_cluster("");
    let job = submit_in_epoch(&mut cluster, get_current_epoch().0 - 1);
    let earlier = list_members(&cluster.fetch_result(&job));
    assert!(list_members(&cluster.run_job("groups")).is_disjoint(&earlier));

    let compared = cluster.run_job("groups --since 1");
    assert_eq!(compared.read_summary()["figures"]["changes"]["unchanged"], 1);
    assert_contains_all(&compared.read_hints(), &["continues the pseudonyms"]);
    // Job 4 is the renewal of job 3, and takes its place in the chain.
    let renewed = list_members(&cluster.fetch_result("4"));
    assert!(renewed.is_disjoint(&earlier));
    let chained = cluster.run_job("groups --since 3");
    let changes = &chained.read_summary()["figures"]["changes"];
    assert_eq!((&changes["since"], &changes["unchanged"]), (&json!("job 4"), &json!(1)));
    assert_eq!(list_members(&chained), renewed);

    for options in ["--pseudonyms-of 1", "--since 3 --pseudonyms-of 1"] {
        assert_eq!(list_members(&cluster.run_job(&format!("groups {options}"))), earlier);
    }
    assert_eq!(cluster.run_json("jobs").as_array().unwrap().len(), 7);
    let error = cluster.run_expecting_failure("submit groups --since 2 --pseudonyms-of 1 --detach");
    assert_contains_all(&error, &["different pseudonyms"]);
    cluster.run_command("reveal 1 --group 1 --reason case --out evidence");
    assert_contains_all(&cluster.directory.read_file("evidence/vehicles.csv"), &[PLATE]);
    let pseudonym = earlier.first().unwrap();
    let result = cluster.run_job(&format!("companions --vehicle {pseudonym} --reason case"));
    assert_eq!(result.read_summary()["pseudonym_epoch"], get_current_epoch().0 - 1);
}

#[test]
fn a_node_refuses_expired_pseudonyms_and_forget_still_covers_them() {
    let mut cluster = start_small_cluster("");
    let current = get_current_epoch().0;
    for (epoch, expected) in [(current - 3, "expired on"), (0, "before the upgrade"), (current + 2, "clock")]
    {
        let job = submit_in_epoch(&mut cluster, epoch);
        assert_contains_all(
            &cluster.run_expecting_failure(&format!("fetch {job} --out refused")),
            &["site north", expected],
        );
    }
    cluster.directory.write_file("north/policy.toml", "pseudonym-days = 31");
    assert_contains_all(&cluster.run_expecting_failure("submit groups --out refused"), &["at least 32"]);

    cluster.directory.write_file("north/policy.toml", "pseudonym-days = 0");
    let jobs = [current - 3, 0].map(|epoch| {
        let job = submit_in_epoch(&mut cluster, epoch);
        cluster.fetch_result(&job);
        job
    });
    cluster.directory.write_file("north/policy.toml", "reveal = true");
    for command in
        [format!("submit groups --since {}", jobs[0]), format!("reveal {} --group 1 --reason case", jobs[0])]
    {
        let error = cluster.run_expecting_failure(&format!("{command} --out refused"));
        assert_contains_all(&error, &["expired on", "pseudonym-days = 90"]);
    }
    assert_eq!(cluster.run_json(&format!("forget {PLATE} --reason request"))["jobs"], json!([4, 5, 7]));
    let search = DiskSearch::for_vehicles(&cluster.directory, &[PLATE]);
    assert_eq!(search.find_locations(&cluster.directory, &["centre", "north"]), BTreeSet::new());
}

#[test]
fn the_pseudonyms_of_a_released_result_last_90_days_from_the_upgrade() {
    let directory = TestDirectory::new();
    let archive = zstd::Decoder::new(&include_bytes!("../../released/format-1.tar.zst")[..]).unwrap();
    tar::Archive::new(archive).unpack(directory.get_path("")).unwrap();
    directory.write_file("north/policy.toml", "reveal = true");
    let mut cluster = Cluster::start_in(directory, "");
    cluster
        .start_server("north", &format!("--pseudonym-key key --upstream {}", cluster.get_address("centre")));
    let reveal = "reveal 1 --group 1 --reason case --out evidence";
    cluster.run_command(reveal);
    assert_contains_all(&cluster.directory.read_file("evidence/vehicles.csv"), &["AB1"]);

    cluster
        .directory
        .write_file("north/upgrade.json", json!({ "epochs_since": format_days_ago(91) }).to_string());
    cluster.restart_server("north");
    assert_contains_all(&cluster.run_expecting_failure(reveal), &["before the upgrade", "expired on"]);
    cluster.fetch_result("1");
    assert_eq!(cluster.run_json("forget AB1 --reason request")["jobs"], json!([1, 3, 4]));
}

#[test]
fn site_tables_expire_and_those_of_the_released_version_only_on_request() {
    let mut cluster = Cluster::start("");
    TrackGenerator::with_shuttles([116.4, 39.9], 4, 1).write_sites(&cluster.directory, "files", |_| 0);
    cluster.directory.run_command(NODE, "ingest --data north files/0.csv");
    cluster.add_node("north", "", "");
    cluster.wait_until_online();
    cluster.run_job("prepare");
    cluster.run_job("prepare");
    let journal_size: u64 =
        open_store(&cluster).query_row("SELECT count(*) FROM reply", [], |row| row.get(0)).unwrap();
    assert_eq!(journal_size, 0);

    let timestamp_file = "north/tables/job-1/.written";
    assert!(cluster.directory.read_file(timestamp_file).parse::<Timestamp>().is_ok());
    cluster.directory.write_file(timestamp_file, format_days_ago(91));
    let old_table = cluster.directory.write_file("north/tables/job-0/fixes.csv", "");
    let year_ago = SystemTime::now() - Duration::from_secs(365 * 86_400);
    File::open(old_table.parent().unwrap()).unwrap().set_modified(year_ago).unwrap();
    for (policy, expected) in [("", &["job-0", "job-2"][..]), ("expire-old-tables = true", &["job-2"])] {
        cluster.directory.write_file("north/policy.toml", policy);
        cluster.restart_server("north");
        cluster.get_server("north").wait_for_event(&json!({ "message": "site tables expired" }));
        assert_eq!(cluster.directory.list_files("north/tables"), expected);
    }
    wait_until("the expiry is logged", || {
        cluster.read_audit_log("north").pop().filter(|line| line["tables"][0] == "job-0")
    });
}
