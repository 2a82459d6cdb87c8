//! Runs `segments`, `hotspots` and `periods` on a cluster.

use myrmex_model::time::{LocalTime, WEEK};
use serde_json::json;

use super::harness::{CLUSTER_OPTIONS, Cluster, get_pseudonym};
use crate::fixtures::{MONDAY, MYRMEX, NODE, PASS_HEADER, assert_contains_all, generate_weekly_trips};
use crate::stages::movement::{LocalFrame, PlanarFix, segments, virtual_checkpoints};

/// Starts sites `a` and `b` with half of the vehicles each, and `c` with all of them. `b` and `c` connect
/// through a relay.
fn start_fleet_cluster(samples: &[PlanarFix]) -> Cluster {
    let mut cluster = Cluster::start("");
    cluster.add_relay("city", "");
    let files =
        [2, 1].map(|sites| LocalFrame::for_city().write_sites(&cluster.directory, samples, sites)).concat();
    for (file, (site, via)) in files.iter().zip([("a", ""), ("b", "--via city"), ("c", "--via city")]) {
        cluster.directory.run_command(NODE, &format!("ingest --data {site} {}", file.display()));
        cluster.add_node(site, via, "");
    }
    cluster.wait_until_online();
    cluster
}

#[test]
fn a_cluster_matches_a_local_run_on_fixes() {
    let cluster = start_fleet_cluster(
        &[segments::generate_corridor_traffic(), virtual_checkpoints::generate_friday_trips()].concat(),
    );
    for line in ["segments", "hotspots", "hotspots --lines", "periods", "classes"] {
        cluster.directory.run_command(MYRMEX, &format!("run {line} a b c {CLUSTER_OPTIONS} --out run"));
        let tables = cluster.run_job(line).read_tables();
        assert!(tables.values().any(|table| table.lines().count() > 2), "{line}");
        assert_eq!(tables, cluster.directory.open_result("run").read_tables(), "{line}");
    }
    cluster.directory.write_file("a/policy.toml", "vehicle-summaries = false");
    assert_contains_all(
        &cluster.run_expecting_failure("submit hotspots --out refused"),
        &["single vehicles"],
    );
    cluster.run_job("hotspots --separate-fleets");
}

#[test]
fn the_periods_of_one_vehicle_require_a_reveal() {
    let cluster = start_fleet_cluster(&segments::generate_corridor_traffic());
    let vehicle = get_pseudonym(&cluster.directory, "V0");
    let submit_expecting_failure =
        |options: &str| cluster.run_expecting_failure(&format!("submit periods {options} --out refused"));
    assert_contains_all(&submit_expecting_failure("--vehicle V0 --reason theft"), &["not allow", "reveal"]);
    assert_eq!(cluster.run_json("jobs"), json!([]));
    assert_contains_all(
        &submit_expecting_failure(&format!("--vehicle {vehicle} --reason theft")),
        &["not allow", "reveal"],
    );
    for site in ["a", "b", "c"] {
        cluster.directory.write_file(&format!("{site}/policy.toml"), "reveal = true");
    }
    assert_contains_all(&submit_expecting_failure(&format!("--vehicle {vehicle}")), &["needs a reason"]);
    assert_eq!(cluster.run_job("periods --vehicle v0 --reason theft").read_table("periods").len(), 1);
    let audit = cluster.read_audit_log("a");
    let entry = audit.iter().find(|entry| entry["event"] == "revealed").unwrap();
    assert_eq!([&entry["reason"], &entry["vehicles"][0]], ["theft", &vehicle]);
}

#[test]
fn a_serving_node_updates_its_cached_aggregate_incrementally() {
    let mut cluster = Cluster::start("");
    let ingest_trips = |cluster: &Cluster, first_departure: LocalTime| {
        cluster.directory.write_file(
            "drop.csv",
            PASS_HEADER.to_owned() + &generate_weekly_trips(&["A", "B", "C"], first_departure),
        );
        cluster.directory.run_command(NODE, "ingest --data a drop.csv");
    };
    ingest_trips(&cluster, MONDAY);
    cluster.add_node("a", "", "");
    cluster.wait_until_online();
    let before = cluster.run_job("classes").read_tables();
    ingest_trips(&cluster, MONDAY + 4 * WEEK);
    let after = cluster.run_job("classes").read_tables();
    cluster.get_server("a").wait_for_event(&json!({ "message": "aggregate updated", "records": 48 }));
    std::fs::remove_dir_all(cluster.directory.get_path("a/scans")).unwrap();
    assert_eq!(cluster.run_job("classes").read_tables(), after);
    assert_ne!(before, after);
}
