//! Runs the stages for fixes on a cluster, and checks which data leaves a site under each policy.

use std::collections::HashSet;

use myrmex_model::codec;
use myrmex_model::track::CoordinateSystem;
use myrmex_stages::areas::encode_fixed_point;
use tokio::runtime::Runtime;

use super::harness::{CLUSTER_OPTIONS, Cluster};
use super::leaks::{CapturedStreams, decode_stream, start_capture_proxy};
use crate::fixtures::track_generator::TrackGenerator;
use crate::fixtures::{MYRMEX, NODE, assert_contains_all, parse_number, read_csv};

const SITES: [&str; 2] = ["0", "1"];

/// Starts a coordinator and ingests two shards. One vehicle is isolated, so an area or cell would contain
/// only it.
fn start_fleet_cluster() -> Cluster {
    let cluster = Cluster::start("");
    let mut fleet = TrackGenerator::with_shuttles([116.4, 39.9], 16, 1);
    fleet.add_vehicle("LONER", [50e3, 0.0]).park_for(15).drive_through(&[[52e3, 0.0]]);
    fleet.write_sites(&cluster.directory, "files", |index| index % 2);
    for site in SITES {
        cluster.directory.run_command(NODE, &format!("ingest --data {site} files/{site}.csv"));
    }
    cluster
}

#[test]
fn a_relayed_cluster_matches_a_local_run_and_rows_remain_at_the_sites() {
    let mut cluster = start_fleet_cluster();
    cluster.add_relay("city", "");
    SITES.iter().for_each(|site| cluster.add_node(site, "--via city", ""));
    cluster.wait_until_online();
    let run_locally = |line: &str| {
        cluster.directory.run_command(MYRMEX, &format!("run {line} {CLUSTER_OPTIONS} --out run"));
        cluster.directory.open_result("run")
    };

    assert_eq!(Vec::from_iter(cluster.run_job("prepare").read_tables().keys()), ["steps.csv"]);
    assert_eq!(
        cluster.directory.read_file("0/tables/job-1/fixes.csv"),
        run_locally("prepare 0").read_text("fixes.csv")
    );
    assert!(cluster.read_audit_log("0").iter().any(|entry| entry["files"][0] == "tables/job-1/fixes.csv"));

    let trips = cluster.run_job("trips");
    let local = run_locally("trips 0 1");
    assert!(!trips.read_table("trips").is_empty());
    assert!(
        trips
            .read_table("trips")
            .iter()
            .all(|trip| trip["start_lon"].is_empty() && trip["vehicle"].len() == 17)
    );
    assert!(
        !trips.read_tables().contains_key("stays.csv")
            && trips.read_text("hours.csv") == local.read_text("hours.csv")
    );
    // The tables at the sites are not rounded.
    cluster.directory.run_command(MYRMEX, "run trips 0 1 --out exact");
    let exact = cluster.directory.open_result("exact");
    for (table, id) in [("trips", "trip"), ("stays", "stay")] {
        let read_site_table =
            |site: &str| read_csv(&cluster.directory.get_path(&format!("{site}/tables/job-2/{table}.csv")));
        let mut retained = SITES.map(read_site_table).concat();
        let mut expected = exact.read_table(table);
        expected.iter_mut().for_each(|row| drop(row.remove(id)));
        retained.sort();
        expected.sort();
        assert!(retained.len() > 50 && retained == expected);
    }

    let similar = cluster.run_job("similar --k 8");
    let local = run_locally("similar 0 1 --k 8");
    for table in ["areas", "routes", "flows"] {
        assert!(
            !local.read_table(table).is_empty() && similar.read_table(table) == local.read_table(table),
            "{table}"
        );
    }
    assert!(similar.read_table("flows").iter().all(|flow| parse_number(flow, "vehicles") >= 3.0));
    assert!(similar.read_summary()["figures"]["routes_withheld_share"].as_f64() > Some(0.0));

    cluster.directory.write_file("1/policy.toml", "vehicle-summaries = false");
    assert_contains_all(
        &cluster.run_expecting_failure("submit trips --out refused"),
        &["site 1", "single vehicles"],
    );
    let summary = cluster.run_job("areas --k 4").read_summary();
    assert_eq!(summary["figures"].get("split_vehicles"), Some(&serde_json::Value::Null));
}

#[test]
fn no_raw_position_is_sent_until_every_site_policy_allows_places() {
    let mut cluster = start_fleet_cluster();
    let runtime = Runtime::new().unwrap();
    let captured = CapturedStreams::default();
    SITES.iter().for_each(|site| cluster.add_node(site, "", ""));
    cluster.wait_until_online();
    SITES.iter().for_each(|site| start_capture_proxy(&mut cluster, site, &runtime, &captured));
    // Every encoding in which a stage could write each position to a partial.
    let mut encodings = HashSet::new();
    for row in
        SITES.iter().flat_map(|site| read_csv(&cluster.directory.get_path(&format!("files/{site}.csv"))))
    {
        let position = [parse_number(&row, "lon"), parse_number(&row, "lat")];
        let point = CoordinateSystem::Geographic.to_cartesian(position);
        let encoded = [
            codec::encode(&position[1]),
            codec::encode(&point.0[0]),
            codec::encode(&encode_fixed_point(point)),
        ];
        encodings.extend(encoded.map(|bytes| zstd::decode_all(&bytes.unwrap()[..]).unwrap()));
        encodings.insert(format!("{:.7}", position[1]).into_bytes());
    }
    let count_leaks = || {
        let buffers: Vec<Vec<u8>> =
            captured.lock().unwrap().iter().flat_map(|stream| decode_stream(stream)).collect();
        let lengths: HashSet<usize> = encodings.iter().map(Vec::len).collect();
        let windows =
            lengths.iter().flat_map(|&length| buffers.iter().flat_map(move |buffer| buffer.windows(length)));
        windows.filter(|window| encodings.contains(*window)).count()
    };

    cluster.directory.write_file("0/policy.toml", "places = true");
    for line in ["prepare", "trips", "areas --k 100", "similar --k 20"] {
        cluster.run_job(line);
    }
    assert_eq!(count_leaks(), 0);

    cluster.directory.write_file("1/policy.toml", "places = true");
    let trips = cluster.run_job("trips");
    assert!(trips.read_table("stays").len() > 50 && count_leaks() >= trips.read_table("trips").len());
    assert!(cluster.read_audit_log("1").iter().any(|entry| entry["what"] == "stays and trip ends"));
}

#[test]
fn forgetting_a_vehicle_also_removes_the_tables_that_jobs_left_at_the_site() {
    let mut cluster = start_fleet_cluster();
    cluster.add_node("0", "", "");
    cluster.wait_until_online();
    cluster.run_job("prepare");
    let vehicle = read_csv(&cluster.directory.get_path("0/tables/job-1/fixes.csv"))[0]["vehicle"].clone();
    cluster.directory.run_command(NODE, "forget --data 0 nobody --allow-unknown");
    assert_eq!(cluster.directory.list_files("0/tables"), ["job-1"]);
    cluster.directory.run_command(NODE, &format!("forget --data 0 {vehicle}"));
    assert!(cluster.directory.list_files("0/tables").is_empty());
}
