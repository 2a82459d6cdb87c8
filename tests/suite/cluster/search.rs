//! On a cluster, `search` is a reveal whose plates and patterns the coordinator does not store.

use std::collections::BTreeSet;

use serde_json::json;

use super::disk_search::DiskSearch;
use super::harness::{Cluster, get_pseudonym};
use super::result_lifecycle::add_operator;
use crate::console::client::ConsoleClient;
use crate::fixtures::pass_generator::{TrafficGenerator, build_route, make_timestamp};
use crate::fixtures::{MYRMEX, assert_contains_all};
use crate::stages::search::{format_records, generate_traffic, read_records, write_sites};

const PLATE: &str = "JXAB8047";
const SITES: [&str; 2] = ["even", "odd"];

/// Starts `even` below a relay. `PLATE` makes the only trip at 03:00.
fn start_cluster() -> (Cluster, TrafficGenerator) {
    let mut cluster = Cluster::start("");
    let mut traffic = generate_traffic();
    traffic.add_trip(&[PLATE], make_timestamp(1, 3, 0), &build_route((0, 0), (5, 0)));
    write_sites(&traffic, &cluster.directory);
    cluster.add_relay("city", "");
    cluster.add_node("even", "--via city", "");
    cluster.add_node("odd", "", "");
    cluster.wait_until_online();
    (cluster, traffic)
}

fn allow_reveals(cluster: &Cluster, site: &str) {
    cluster.directory.write_file(&format!("{site}/policy.toml"), "reveal = true");
}

#[test]
fn a_search_needs_every_policy_and_a_reason_and_is_audited() {
    let (cluster, traffic) = start_cluster();
    let assert_refusal = |options: &str, expected: &str| {
        for query in ["--vehicle AB80", "--visited G@2024-03-04/09:00"] {
            let error = cluster.run_expecting_failure(&format!("submit search {query} {options} --detach"));
            assert_contains_all(&error, &[expected]);
        }
    };
    assert_refusal("--reason theft", "not allow a reveal");
    allow_reveals(&cluster, "even");
    assert_refusal("--reason theft", "site odd");
    allow_reveals(&cluster, "odd");
    assert_refusal("", "needs a reason");
    assert_eq!(cluster.run_json("jobs"), json!([]));

    // The range is off the policy's grid, and has fewer than `min-vehicles` vehicles.
    let result = cluster
        .run_job("search --vehicle NOBODY jx* --from 2024-03-05T02:59 --to 2024-03-05T03:31 --reason theft");
    let expected = format_records(&traffic, |read| read.plate == PLATE);
    assert_eq!(read_records(&result), expected);
    assert_contains_all(&result.read_hints(), &["values of --vehicle: #1."]);
    let pseudonym = get_pseudonym(&cluster.directory, PLATE);
    for site in SITES {
        let mut audit = cluster.read_audit_log(site).into_iter();
        assert!(audit.any(|entry| {
            entry["event"] == "revealed"
                && entry["reason"] == "theft"
                && entry["vehicles"] == json!([pseudonym])
        }));
    }
    add_operator(&cluster, "ada", "ada");
    let error = cluster.directory.run_expecting_failure(MYRMEX, "fetch 1 --data ada --out stolen");
    assert_contains_all(&error, &["only the operator who submitted it"]);

    let console = ConsoleClient::from_link(&cluster.run_command("login")).log_in();
    let visits = ["gate 0-0@2024-03-05T03:00/04:00", "Gate 5-0@2024-03-05/09:00"];
    let options = json!({ "visited": visits, "vehicle": ["jx ab*"], "all-records": true, "reason": "theft" });
    let job = console.wait_for_job(&console.submit_job(&json!({ "stage": "search", "options": options })));
    assert_eq!(read_records(&cluster.fetch_result(&job["job"].to_string())), expected);
    for (options, expected) in
        [(json!({ "vehicle-file": "key" }), "is not an option"), (job["options"].clone(), "enter it again")]
    {
        let response = console.post("/api/jobs", &json!({ "stage": "search", "options": options }));
        assert_contains_all(&response.expect_error(400), &[expected]);
    }
}

#[test]
fn typed_ids_are_not_stored_and_forget_purges_the_results() {
    let (cluster, _) = start_cluster();
    SITES.iter().for_each(|site| allow_reveals(&cluster, site));
    cluster.directory.write_file("ids.txt", "QQFILE77\n");
    let typed_ids = ["QQWILD", "QQFILE77", "JXAB8046"];
    cluster.run_job("search --vehicle QQWILD* JXAB80?7 --vehicle-file ids.txt --reason theft:QQWILD*");
    let result = cluster.run_job("search --vehicle JXAB8046 --reason theft");
    assert_contains_all(&result.read_hints(), &[&format!("nearest spellings are {PLATE}.")]);
    cluster
        .run_expecting_failure(&format!("submit search --vehicle {PLATE} C* --reason theft --out refused"));
    cluster.run_job("search --vehicle AB80 --reason theft");
    let find_locations =
        |search: DiskSearch| search.find_locations(&cluster.directory, &["centre", "city", "even", "odd"]);
    assert_eq!(find_locations(DiskSearch::for_plates(&typed_ids)), BTreeSet::new());
    assert!(find_locations(DiskSearch::for_plates(&[PLATE])).contains("centre/coordinator.sqlite:file"));

    cluster.run_command(&format!("forget {PLATE} --reason request"));
    assert_eq!(find_locations(DiskSearch::for_vehicles(&cluster.directory, &[PLATE])), BTreeSet::new());
    let has_sealed_ids =
        |job: u64| cluster.run_json(&format!("show {job}"))["params"]["sealed_vehicles"].is_string();
    assert_eq!([1, 2, 3, 4].map(has_sealed_ids), [false, false, false, true]);
    assert_eq!(cluster.fetch_result("4").read_columns("matches", &["vehicle"]), ["AB80"]);
}
