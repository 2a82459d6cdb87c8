//! The blind join finds trips across sites, and discloses neither vehicles nor their times.

use std::collections::BTreeSet;

use myrmex_engine::StageOutput;
use myrmex_model::record_filter::RecordFilter;
use myrmex_model::time::{DAY, Duration, HOUR, LocalTime, MINUTE, SECOND};
use myrmex_model::{Result, codec};
use serde_json::Value;

use super::embedded_nodes::EmbeddedNodes;
use super::harness::Cluster;
use crate::fixtures::{MONDAY, NODE, PASS_HEADER, TestDirectory, assert_contains_all, format_pass};

const SITES: [&str; 2] = ["east", "west"];
const COMMUTER_COUNT: i64 = 60;
const DAY_COUNT: i64 = 5;

fn get_departure(commuter: i64, day: i64) -> LocalTime {
    MONDAY + day * DAY + 8 * HOUR + commuter * 47 * SECOND
}

/// Commuters drive from E1 to W1 each day, and local vehicles from E1 to E2. One vehicle alone drives from E2 to W1,
/// and on to its own gate.
fn ingest_sites(directory: &TestDirectory) {
    let [mut east, mut west] = SITES.map(|_| PASS_HEADER.to_owned());
    for day in 0..DAY_COUNT {
        for index in 0..COMMUTER_COUNT {
            let time = get_departure(index, day);
            east += &format_pass(&format!("COMMUTER{index}"), time, "E1");
            west += &format_pass(&format!("COMMUTER{index}"), time + 101 * SECOND, "W1");
            east += &format_pass(&format!("LOCAL{index}"), time + HOUR, "E1");
            east += &format_pass(&format!("LOCAL{index}"), time + HOUR + 77 * SECOND, "E2");
        }
        let time = get_departure(7, day) + 13 * SECOND;
        east += &format_pass("SINGLE", time, "E2");
        west += &format_pass("SINGLE", time + 5 * MINUTE, "W1");
        west += &format_pass("SINGLE", time + 9 * MINUTE, "Private gate");
    }
    for (site, text) in SITES.iter().zip([east, west]) {
        directory.write_file(&format!("{site}.csv"), text);
        directory.run_command(NODE, &format!("ingest --data {site} {site}.csv"));
    }
}

fn run_traffic(nodes: &mut EmbeddedNodes, job_id: &str) -> Result<StageOutput> {
    nodes.run_job(job_id, "traffic", &[], &RecordFilter::default())
}

fn inspect_partial(nodes: &EmbeddedNodes, phase: &str, site_index: usize) -> Value {
    let recorded = nodes.rounds.iter().find(|recorded| recorded.round.phase == phase).unwrap();
    (recorded.phase.inspect_partial)(&recorded.partials[site_index]).unwrap()[SITES[site_index]].take()
}

fn list_numbers(list: &Value) -> Vec<i128> {
    list.as_array().unwrap().iter().map(|number| number.to_string().parse().unwrap()).collect()
}

#[test]
fn only_shared_spans_leave_under_tokens_of_one_job_and_at_shifted_times() {
    let directory = TestDirectory::new();
    ingest_sites(&directory);
    let mut nodes = EmbeddedNodes::new(myrmex_stages::registry(), &directory, &SITES);
    let [first, second] = ["first", "second"].map(|job_id| {
        run_traffic(&mut nodes, job_id).unwrap();
        let tokens = list_numbers(&inspect_partial(&nodes, "join tokens", 0));
        let times = list_numbers(&inspect_partial(&nodes, "join spans", 0)["time_steps"]);
        [tokens, times].map(BTreeSet::from_iter)
    });
    assert!(first[0].len() >= 600 && first[0].is_disjoint(&second[0]));
    assert_eq!(first[1], second[1], "a second job must not give a second sample of the offsets");

    let shared_pass_count = ((COMMUTER_COUNT + 1) * DAY_COUNT) as usize;
    for site_index in 0..2 {
        let checkpoints = list_numbers(&inspect_partial(&nodes, "join spans", site_index)["checkpoints"]);
        assert_eq!(
            checkpoints.len(),
            shared_pass_count,
            "neither local trips nor the private gate may leave"
        );
    }
    let true_times =
        (0..COMMUTER_COUNT).map(|index| i128::from(get_departure(index, 0).since_epoch() / SECOND));
    assert!(true_times.filter(|time| first[1].contains(time)).count() <= 5);

    nodes.forge_round = |round| {
        if round.phase == "join spans" {
            let (trip_gap, _, offset_step): (Duration, bool, Duration) =
                codec::decode(&round.broadcast).unwrap();
            round.broadcast = codec::encode(&(trip_gap, false, offset_step)).unwrap();
        }
    };
    let error = run_traffic(&mut nodes, "forged").err().unwrap().to_string();
    assert_contains_all(&error, &["masked", "trip-step-minutes"]);
}

#[test]
fn a_cluster_joins_trips_suppresses_a_single_vehicle_and_keeps_no_blinded_row() {
    let mut cluster = Cluster::start("");
    ingest_sites(&cluster.directory);
    cluster.add_relay("city", "");
    cluster.add_node("east", "--via city", "");
    cluster.add_node("west", "", "");
    cluster.wait_until_online();
    let read_links = |cluster: &Cluster| {
        let result = cluster.run_job("traffic");
        assert!(!result.read_tables().into_values().any(|table| table.contains("E2,W1")));
        (result.read_columns("links", &["source", "target", "trips", "median_seconds"]), result.read_hints())
    };
    assert_eq!(read_links(&cluster).0, ["E1 E2 300 77", "E1 W1 300 101"]);
    let store = rusqlite::Connection::open(cluster.directory.get_path("centre/coordinator.sqlite")).unwrap();
    assert_eq!(store.query_one("SELECT count(*) FROM reply", [], |row| row.get(0)), Ok(0));

    let error = cluster.run_expecting_failure("submit traffic --trip-gap 1d --detach");
    assert_contains_all(&error, &["--trip-gap", "limits.max-join-gap-minutes"]);

    cluster.directory.write_file("west/policy.toml", "vehicle-summaries = false");
    let (links, hints) = read_links(&cluster);
    assert_eq!(links, ["E1 E2 300 77"]);
    assert_contains_all(&hints, &["vehicle-summaries"]);
}
