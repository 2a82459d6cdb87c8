//! Kills real processes and partitions real connections while jobs run.

use std::time::{Duration, Instant};

use myrmex_model::time::{LocalTime, SECOND, WEEK};
use myrmex_net::connection::IDLE_TIMEOUT;
use serde_json::{Value, json};

use super::harness::{Cluster, SITES, normalize_result, run_reference_job};
use super::proxy::Proxy;
use crate::fixtures::processes::wait_until;
use crate::fixtures::{MYRMEX, assert_contains_all};

/// Starts a cluster in which `ashford-police` connects through a link of 100 ms delay and 10 Mbit/s, so that
/// a round lasts long enough to inject a fault.
fn start_with_slow_link() -> (Cluster, Proxy) {
    let mut cluster = Cluster::start_province();
    let link = Proxy::start(cluster.get_address("city"), Duration::from_millis(100), 10e6);
    cluster.start_server("ashford-police", &format!("--pseudonym-key key --upstream {}", link.address));
    cluster.get_server("ashford-police").wait_for_event(&json!({ "message": "connected" }));
    (cluster, link)
}

fn get_max_attempts(job: &Value) -> u64 {
    let sites = job["rounds"].as_array().unwrap().iter().flat_map(|round| round["sites"].as_array().unwrap());
    sites.map(|site| site["tries"].as_u64().unwrap()).max().unwrap()
}

/// Runs one job for each (message, phase) of `trigger_events`, and kills and restarts `target` as soon as
/// `observer` logs that event. Returns each job's details with the log of the restarted `target`.
fn kill_at_events(target: &str, observer: &str, trigger_events: &[(&str, &str)]) -> Vec<(Value, Vec<Value>)> {
    let (mut cluster, _link) = start_with_slow_link();
    let baseline = cluster.run_job("groups");
    assert_eq!(
        normalize_result(&baseline, &cluster.directory.get_path("key")),
        run_reference_job(&cluster.directory, &format!("groups {}", SITES.join(" ")))
    );
    let run_with_kill = |(message, phase): &(&str, &str)| {
        cluster.wait_until_online();
        let job = cluster.run_command("submit groups --detach");
        cluster.get_server(observer).wait_for_event(
            &json!({ "message": message, "phase": phase, "job": job.parse::<u64>().unwrap() }),
        );
        cluster.restart_server(target);
        assert_eq!(
            cluster.fetch_result(&job).read_tables(),
            baseline.read_tables(),
            "{target} was killed at {message}: {phase}"
        );
        (cluster.run_json(&format!("show {job}")), cluster.get_server(target).get_log())
    };
    trigger_events.iter().map(run_with_kill).collect()
}

const TASK_EVENTS: [(&str, &str); 4] = [
    ("task completed", "survey"),
    ("task started", "ants"),
    ("task completed", "ants"),
    ("task started", "habits"),
];

#[test]
fn a_killed_node_repeats_its_task_and_the_partial_counts_once() {
    assert!(
        kill_at_events("ashford-police", "ashford-police", &TASK_EVENTS)
            .iter()
            .any(|(job, _)| get_max_attempts(job) > 1)
    );
}

#[test]
fn a_killed_relay_loses_no_data() {
    assert!(kill_at_events("city", "city", &TASK_EVENTS).iter().any(|(job, _)| get_max_attempts(job) > 1));
}

#[test]
fn a_coordinator_that_is_killed_resumes_from_the_last_finished_round() {
    let trigger_events = [
        ("round started", "survey"),
        ("round started", "ants"),
        ("round started", "habits"),
        ("round finished", "habits"),
    ];
    let (_, log) = &kill_at_events("centre", "centre", &trigger_events)[2];
    let list_phases = |message: &str| {
        log.iter()
            .filter(|event| event["message"] == message)
            .map(|event| event["phase"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(list_phases("round started"), ["habits"]);
    assert_eq!(
        list_phases("round loaded from the journal")[..9],
        [
            "open",
            "survey",
            "calendar",
            "timestamps",
            "calendar",
            "checkpoint volumes",
            "time profile",
            "mend",
            "ants"
        ]
    );
}

#[test]
fn a_partition_longer_than_the_idle_timeout_does_not_change_the_result() {
    let (mut cluster, link) = start_with_slow_link();
    let baseline = cluster.run_job("groups").read_tables();
    let job = cluster.run_command("submit groups --detach");
    cluster
        .get_server("centre")
        .wait_for_event(&json!({ "message": "round started", "phase": "ants", "job": 2 }));
    link.set_partitioned(true);
    let partition_start = Instant::now();
    cluster.get_server("centre").wait_for_event(&json!({ "message": "task lost", "site": "ashford-police" }));
    assert!(
        partition_start.elapsed() > IDLE_TIMEOUT / 2,
        "the partition must be detected by the idle timeout"
    );
    let detail = cluster.run_json(&format!("show {job}"));
    let site = &detail["rounds"].as_array().unwrap().last().unwrap()["sites"][0];
    assert_eq!([&site["name"], &site["state"]], ["ashford-police", "away"]);
    link.set_partitioned(false);
    assert_eq!(cluster.fetch_result(&job).read_tables(), baseline);
}

#[test]
fn an_offline_site_fails_the_job_by_name_unless_a_partial_result_is_allowed() {
    let (mut cluster, _link) = start_with_slow_link();
    let expected = cluster.run_job("groups --sites ashford-police,brill-police,brill-tolls");
    let job = cluster.run_command("submit groups --detach --wait 6s --allow-partial");
    cluster
        .get_server("centre")
        .wait_for_event(&json!({ "message": "round started", "phase": "ants", "job": 2 }));
    cluster.kill_server("ashford-tolls");
    let restart_event = json!({ "message": "job restarted" });
    cluster.get_server("centre").wait_for_event(&restart_event);
    // A restart does not reset the `--wait` timeout.
    cluster
        .get_server("centre")
        .wait_for_event(&json!({ "message": "round started", "phase": "habits", "job": 2 }));
    cluster.restart_server("centre");
    let output = cluster
        .directory
        .build_command(crate::fixtures::MYRMEX, &format!("fetch {job} --data centre --out marked"))
        .output()
        .unwrap();
    cluster.get_server("centre").wait_for_event(&json!({ "message": "job ended", "job": 2 }));
    assert!(cluster.get_server("centre").find_events(&restart_event).is_empty());
    let partial = cluster.directory.open_result("marked");
    assert_eq!((output.status.code(), partial.read_tables()), (Some(3), expected.read_tables()));
    assert_eq!(
        (&partial.read_summary()["complete"], &partial.read_summary()["missing"]),
        (&json!(false), &json!({ "ashford-tolls": "away for over 6s" }))
    );
    for text in [String::from_utf8(output.stdout).unwrap(), partial.read_text("report.html")] {
        assert_contains_all(&text, &["is partial", "ashford-tolls"]);
    }
    assert_contains_all(
        &cluster.run_expecting_failure("submit groups --wait 1s --out none"),
        &["ashford-tolls", "away", "1s"],
    );
    assert!(!cluster.directory.get_path("none").exists());
    let offline_member = cluster.get_member("ashford-tolls");
    assert!(
        offline_member["online"] == false
            && offline_member["last_record"].as_str().unwrap().starts_with("2024-03-31")
    );
}

#[test]
fn cancel_stops_node_tasks_and_the_next_job_runs() {
    let mut cluster = Cluster::start("");
    // There are enough rows that the node spends most of a job's time in tasks.
    let rows = (0..400_000i64).map(|index| {
        crate::fixtures::format_pass(
            &format!("P{}", index % 50),
            LocalTime::EPOCH + index * 7919 * SECOND % WEEK,
            &format!("Gate {}", index % 199),
        )
    });
    cluster
        .directory
        .write_file("busy.csv", crate::fixtures::PASS_HEADER.to_owned() + &rows.collect::<String>());
    cluster.directory.run_command(crate::fixtures::NODE, "ingest --data busy busy.csv");
    cluster
        .directory
        .write_file("busy/policy.toml", "limits = { min-slot-minutes = 0, min-vehicle-time-minutes = 0 }");
    cluster.add_relay("city", "");
    cluster.add_node("busy", "--via city", "--threads 1");
    cluster.wait_until_online();
    // A cancellation may arrive between two tasks, or after the last. So jobs are cancelled until one stops a task.
    let stopped_job = wait_until("a cancellation stops a task", || {
        let job = cluster.run_command(
            "submit classes --time-scale 1min --radius 4 --plate-weight 0.0001 --speed-weight 0 --detach",
        );
        let number: u64 = job.parse().unwrap();
        cluster.get_server("busy").wait_for_event(&json!({ "message": "task started", "job": number }));
        let mut cancel = cluster.directory.build_command(MYRMEX, &format!("cancel {job} --data centre"));
        let is_cancelled = cancel.output().unwrap().status.success();
        let next_job = cluster.run_command("submit classes --to 1970-01-01T05:00 --detach");
        cluster.fetch_result(&next_job);
        cluster.run_expecting_failure(&format!("cancel {next_job}"));
        let node = cluster.get_server("busy");
        node.wait_for_event(&json!({ "job": number + 1 }));
        let stops = node.find_events(&json!({ "message": "task stopped", "job": number }));
        (is_cancelled && !stops.is_empty()).then_some(job)
    });
    assert_contains_all(
        &cluster.run_expecting_failure(&format!("fetch {stopped_job} --out none")),
        &["cancelled", "local"],
    );

    // While the site is offline, one job waits for it and the next stays queued.
    cluster.kill_server("busy");
    cluster.wait_for_state("busy", "offline");
    let [waiting_job, queued_job, last_job] =
        [(); 3].map(|()| cluster.run_command("submit classes --to 1970-01-01T05:00 --detach"));
    cluster.run_command(&format!("cancel {queued_job}"));
    cluster.restart_server("busy");
    cluster.fetch_result(&last_job);
    let get_state = |job: &String| cluster.run_json(&format!("show {job}"))["state"].clone();
    assert_eq!([&waiting_job, &queued_job].map(get_state), ["done", "cancelled"]);
    let [queued_number, last_number] = [queued_job, last_job].map(|job| job.parse::<u64>().unwrap());
    let node = cluster.get_server("busy");
    node.wait_for_event(&json!({ "job": last_number }));
    assert!(node.find_events(&json!({ "job": queued_number })).is_empty());
    wait_until("the node releases the job", || {
        (!cluster.directory.get_path("busy/job.json").exists()).then_some(())
    });
}
