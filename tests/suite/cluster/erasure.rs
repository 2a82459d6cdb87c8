//! `myrmex forget` reaches every site, the coordinator's store, and a restored backup.

use std::collections::BTreeSet;
use std::time::Duration;

use myrmex_model::time::HOUR;
use myrmex_net::framing::Assignment;
use myrmex_net::uplink::Responder;
use myrmex_proto::{JobSpec, VehicleAction, VehicleRequest};
use serde_json::{Value, json};

use super::disk_search::DiskSearch;
use super::harness::{Cluster, block_on, create_task_handler, get_pseudonym};
use super::proxy::Proxy;
use super::result_lifecycle::{PLATE, start_small_cluster};
use crate::fixtures::pass_generator::{FAR_COLUMN, TrafficGenerator, build_route, make_timestamp};
use crate::fixtures::processes::wait_until;
use crate::fixtures::{
    MONDAY, MYRMEX, NODE, PASS_HEADER, TestDirectory, assert_contains_all, generate_weekly_trips,
};

const VEHICLE: &str = "JXAB8047";
/// Its site shows the first misread by itself, and only the other site saw the rest of the second one's trip.
const MISREADS: [&str; 2] = ["JXA88047", "JXAB8D47"];
/// Real vehicles. One pass of the last fits a trip of `VEHICLE`, and only the site `far` shows that it is real.
const LOOK_ALIKES: [&str; 3] = ["JXAB8Q47", "JXABB047", "JX4B8047"];
const MEMBERS: [&str; 5] = ["centre", "city", "even", "odd", "far"];

fn generate_traffic() -> TrafficGenerator {
    let mut traffic = TrafficGenerator::with_background_traffic(30, 14);
    traffic.miss_rate = 0.0;
    for day in 0..14 {
        traffic.add_trip(
            &[VEHICLE, "MATE1", "MATE2"],
            make_timestamp(day, 8, 0),
            &build_route((0, 0), (7, 0)),
        );
        let far_route = build_route((FAR_COLUMN, 0), (FAR_COLUMN, 4));
        traffic.add_trip(&[LOOK_ALIKES[2], "FAR1", "FAR2"], make_timestamp(day, 12, 0), &far_route);
    }
    traffic.add_read(VEHICLE, make_timestamp(1, 20, 0), (FAR_COLUMN, 0));
    let mut vehicle_reads = traffic.reads.iter_mut().filter(|read| read.plate == VEHICLE);
    vehicle_reads.nth(19).unwrap().plate = MISREADS[0].into();
    traffic.add_trip(&[VEHICLE], make_timestamp(5, 18, 0), &[(1, 4), (2, 5)]);
    traffic.add_read(MISREADS[1], make_timestamp(5, 18, 2), (2, 4));
    traffic.add_read(LOOK_ALIKES[0], make_timestamp(4, 13, 0), (2, 0));
    traffic.add_read(LOOK_ALIKES[0], make_timestamp(11, 16, 0), (2, 0));
    traffic.add_trip(&[LOOK_ALIKES[1]], make_timestamp(6, 8, 1), &build_route((2, 0), (3, 0)));
    traffic.add_read(LOOK_ALIKES[2], make_timestamp(7, 8, 4), (2, 2));
    traffic
}

/// Starts `even` and `far` below the relay `city`, and `odd` below the coordinator.
fn start_cluster() -> Cluster {
    let mut cluster = Cluster::start("");
    generate_traffic().write_sites(&cluster.directory);
    let passes = cluster.directory.read_file("sites/odd/passes.csv");
    cluster.directory.write_file("sites/odd/passes.csv", format!("{passes}{VEHICLE},never,Gate 1-0\n"));
    cluster.add_relay("city", "");
    for (site, invite_options) in [("even", "--via city"), ("odd", ""), ("far", "--via city")] {
        cluster.directory.run_command(NODE, &format!("ingest --data {site} sites/{site}"));
        cluster.directory.write_file(&format!("{site}/policy.toml"), "reveal = true");
        cluster.add_node(site, invite_options, "");
    }
    cluster.wait_until_online();
    cluster
}

/// Returns the report of an erasure that must exit with status 3.
fn run_incomplete_erasure(cluster: &Cluster, plate: &str) -> Value {
    let command_line = format!("forget {plate} --reason request --json --data centre");
    let output = cluster.directory.build_command(MYRMEX, &command_line).output().unwrap();
    assert_eq!(output.status.code(), Some(3), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn list_site_states(erasure: &Value) -> Vec<String> {
    let sites = erasure["sites"].as_array().unwrap().iter();
    sites
        .map(|site| format!("{} {}", site["name"].as_str().unwrap(), site["state"].as_str().unwrap()))
        .collect()
}

fn wait_until_confirmed(cluster: &Cluster) -> Value {
    wait_until("all sites confirm", || {
        let erasure = cluster.run_json("erasures").get(0)?.clone();
        list_site_states(&erasure).iter().all(|state| state.ends_with("confirmed")).then_some(erasure)
    })
}

fn list_events(cluster: &Cluster, member: &str) -> Vec<String> {
    cluster.read_audit_log(member).iter().map(|line| line["event"].as_str().unwrap().into()).collect()
}

#[test]
fn no_data_directory_holds_a_forgotten_vehicle_or_its_misreads() {
    let mut cluster = start_cluster();
    let pseudonym = get_pseudonym(&cluster.directory, VEHICLE);
    cluster.run_job("groups");
    cluster.run_job("classes");
    cluster.run_job("classes --plate-weight 0.1");
    cluster.run_job("plates");
    cluster.run_command(&format!("reveal 1 {pseudonym} --reason theft:{VEHICLE} --out evidence"));
    cluster.run_job(&format!("companions --vehicle {VEHICLE} --reason case"));
    cluster.directory.write_file("odd/tables/job-9/trips.csv", VEHICLE);

    // Job 7 is stalled after a round that lists vehicles, so its journal holds the pseudonym.
    let link = Proxy::start(cluster.get_address("centre"), Duration::from_millis(400), 10e6);
    cluster.start_server("odd", &format!("--pseudonym-key key --upstream {}", link.address));
    cluster.get_server("odd").wait_for_event(&json!({ "message": "connected" }));
    cluster.run_command("submit plates --detach");
    // `far` stops while the delayed reply of `odd` is in transit, so that two rounds remain.
    let build_event = |message| json!({ "message": message, "phase": "suspects", "job": 7 });
    cluster.get_server("odd").wait_for_event(&build_event("task completed"));
    cluster.get_server("far").send_signal("STOP");
    cluster.get_server("centre").wait_for_event(&build_event("round finished"));

    let search = DiskSearch::for_vehicles(&cluster.directory, &[VEHICLE, MISREADS[0], MISREADS[1]]);
    let locations = Vec::from_iter(search.find_locations(&cluster.directory, &MEMBERS)).join(" ");
    let store_locations =
        ["centre/coordinator.sqlite-wal", "coordinator.sqlite:file", "coordinator.sqlite:reply"];
    assert_contains_all(&locations, &store_locations);
    assert_contains_all(&locations, &["even/chunks/", "far/chunks/", "even/scans/", "even/audit.jsonl"]);
    assert_contains_all(&locations, &["odd/chunks/", "odd/rejected/", "odd/tables/"]);

    let mut forget =
        cluster.directory.build_command(MYRMEX, "forget jxab8047 --reason request --data centre");
    let forget = std::thread::spawn(move || forget.output().unwrap());
    wait_until("odd checks the id", || {
        list_events(&cluster, "odd").contains(&"forget-check".into()).then_some(())
    });
    cluster.get_server("far").send_signal("CONT");
    let output = forget.join().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(search.find_locations(&cluster.directory, &MEMBERS), BTreeSet::new());

    let erasure = &cluster.run_json("erasures")[0];
    assert_eq!(list_site_states(erasure), ["even confirmed", "far confirmed", "odd confirmed"]);
    assert_eq!(erasure["jobs"], json!([1, 3, 4, 5, 6]));
    cluster.fetch_result("2");
    // The interrupted job starts again without the vehicle.
    assert_eq!(cluster.fetch_result("7").read_table("misreads"), []);
    assert_eq!(search.find_locations(&cluster.directory, &MEMBERS), BTreeSet::new());

    let record_counts =
        erasure["sites"].as_array().unwrap().iter().map(|site| site["records"].as_u64().unwrap());
    let is_erased = |plate: &str| plate == VEHICLE || MISREADS.contains(&plate);
    let expected_count = generate_traffic().reads.iter().filter(|read| is_erased(&read.plate)).count();
    assert_eq!(record_counts.sum::<u64>(), expected_count as u64);
    for plate in LOOK_ALIKES {
        assert_ne!(
            DiskSearch::for_plates(&[plate]).find_locations(&cluster.directory, &["even"]),
            BTreeSet::new()
        );
    }
    for member in ["centre", "even", "odd", "far"] {
        let log = cluster.read_audit_log(member);
        let line = log.iter().find(|line| line["event"] == "forget").unwrap();
        assert_eq!([&line["operator"], &line["reason"]], ["local", "request"]);
    }
    for member in MEMBERS {
        assert!(
            !search.has_match(json!(cluster.get_server(member).get_log()).to_string().as_bytes()),
            "{member}"
        );
    }
    cluster.directory.run_command(NODE, "ingest --data even sites/even");
    assert_eq!(search.find_locations(&cluster.directory, &["even"]), BTreeSet::new());
}

#[test]
fn an_offline_site_erases_before_its_next_task_and_after_a_coordinator_restart() {
    let mut cluster = start_cluster();
    cluster.run_job("groups");
    cluster.kill_server("far");
    cluster.wait_for_state("far", "offline");
    let erasure = run_incomplete_erasure(&cluster, VEHICLE);
    assert_eq!(list_site_states(&erasure), ["even confirmed", "far pending", "odd confirmed"]);
    let search = DiskSearch::for_vehicles(&cluster.directory, &[VEHICLE]);
    assert_eq!(search.find_locations(&cluster.directory, &MEMBERS[..4]), BTreeSet::new());
    assert_ne!(search.find_locations(&cluster.directory, &["far"]), BTreeSet::new());

    cluster.run_command("submit outliers --detach");
    cluster.restart_server("centre");
    assert_contains_all(&cluster.run_command("erasures"), &["far pending", "odd confirmed"]);
    let earlier_event_count = list_events(&cluster, "far").len();
    cluster.restart_server("far");
    cluster.fetch_result("2");
    assert_eq!(list_events(&cluster, "far")[earlier_event_count..][..2], ["forget", "opened"]);
    assert_eq!(wait_until_confirmed(&cluster)["sites"][1]["records"], 1);
    assert_eq!(search.find_locations(&cluster.directory, &MEMBERS), BTreeSet::new());
}

#[test]
fn a_restored_coordinator_repeats_the_erasures_that_its_backup_lacks() {
    let mut cluster = start_small_cluster("");
    // Enough jobs to split the first page of their table.
    (0..6).for_each(|_| drop(cluster.run_job("groups")));
    cluster.run_command("backup copy");
    cluster.run_command(&format!("forget {PLATE} --reason request"));
    cluster.kill_server("centre");
    std::fs::remove_dir_all(cluster.directory.get_path("centre")).unwrap();
    cluster.run_command("restore copy --keep north");
    let search = DiskSearch::for_vehicles(&cluster.directory, &[PLATE]);
    assert!(
        search.find_locations(&cluster.directory, &["centre"]).contains("centre/coordinator.sqlite:file")
    );

    cluster.restart_server("centre");
    assert_eq!(wait_until_confirmed(&cluster)["jobs"], json!([1, 2, 3, 4, 5, 6]));
    assert_eq!(search.find_locations(&cluster.directory, &["centre", "north"]), BTreeSet::new());
}

#[test]
fn an_invalid_erasure_changes_nothing() {
    let mut cluster = start_small_cluster("");
    let error = cluster.run_expecting_failure(&format!("forget {PLATE} TYPO9 --reason request"));
    assert!(error.contains("TYPO9") && !error.contains(PLATE), "{error}");
    for (arguments, expected) in [
        (PLATE.into(), "--reason"),
        (format!("{PLATE} --reason="), "blank"),
        (format!("{PLATE} --reason owner:{PLATE}"), "must not contain"),
        (format!("{} --reason request", [PLATE; 21].join(" ")), "1 to 20 ids"),
    ] {
        assert_contains_all(&cluster.run_expecting_failure(&format!("forget {arguments}")), &[expected]);
    }
    cluster.directory.write_file("north/policy.toml", "forget = false");
    let forget = format!("forget {PLATE} --reason request");
    assert_contains_all(&cluster.run_expecting_failure(&forget), &["site north", "forget = false"]);
    assert_eq!(list_events(&cluster, "north"), ["forget-check", "refused"]);
    cluster.kill_server("north");
    cluster.wait_for_state("north", "offline");
    assert_contains_all(&cluster.run_expecting_failure(&forget), &["site north: offline"]);
    assert_eq!(cluster.run_json("erasures"), json!([]));
    assert_eq!(cluster.directory.read_coverage("north").records, 48);
}

#[test]
fn a_site_that_refuses_is_reported_and_keeps_serving() {
    let mut cluster = start_small_cluster("");
    cluster.directory.run_command(NODE, "ingest --data south north.csv");
    cluster.directory.write_file("south/policy.toml", "forget = false");
    cluster.add_node("south", "", "");
    cluster.wait_for_state("south", "online");
    let erasure = run_incomplete_erasure(&cluster, PLATE);
    assert_eq!(list_site_states(&erasure), ["north confirmed", "south failed"]);
    assert_contains_all(erasure["sites"][1]["message"].as_str().unwrap(), &["forget = false"]);
    assert_eq!(cluster.run_job("classes").read_summary()["records"], 32 + 48);

    cluster.directory.write_file("south/policy.toml", "");
    let erasure = cluster.run_json(&format!("forget {PLATE} NEW1 --allow-unknown --reason request"));
    assert_eq!((&erasure["sites"][1]["records"], &erasure["unmatched"]), (&json!(16), &json!([2])));
}

#[test]
fn a_node_enforces_the_bounds_of_an_erasure_itself() {
    let directory = TestDirectory::new();
    directory.write_file("a.csv", PASS_HEADER.to_owned() + &generate_weekly_trips(&[PLATE], MONDAY + HOUR));
    directory.run_command(NODE, "ingest --data north a.csv");
    let node = create_task_handler(myrmex_stages::registry().into(), &directory, "north");
    for (id_count, reason, expected) in
        [(1, " ", "blank"), (21, "request", "1 to 20 ids"), (0, "request", "sealed")]
    {
        let ids = vec![PLATE.into(); id_count];
        let request =
            VehicleRequest { action: VehicleAction::Erase.into(), ids, ..VehicleRequest::default() };
        let job =
            JobSpec { reason: reason.into(), vehicle_request: Some(request.into()), ..JobSpec::default() };
        let assignment = Assignment { job, sites: vec!["north".into()], steps: Vec::new() };
        let (response, _) = block_on(node.clone().handle_task(assignment, std::sync::Arc::new(|_, _| {})));
        assert_contains_all(&response.failures[0].reason, &[expected]);
    }
    assert_eq!(directory.read_coverage("north").records, 16);
}

#[test]
fn a_local_forget_takes_the_misreads_that_its_site_shows_and_masks_the_audit_log() {
    let cluster = start_cluster();
    cluster.run_job(&format!("companions --vehicle {VEHICLE} --reason case"));
    std::fs::copy(
        cluster.directory.get_path("odd/audit.jsonl"),
        cluster.directory.get_path("odd/audit.jsonl.1"),
    )
    .unwrap();
    let search = DiskSearch::for_vehicles(&cluster.directory, &[VEHICLE, MISREADS[0]]);
    let forget = format!("forget --data odd {VEHICLE}");
    assert_contains_all(
        &cluster.directory.run_command(NODE, &forget),
        &[&format!("included: {}.", MISREADS[0])],
    );
    let locations = search.find_locations(&cluster.directory, &["odd"]);
    assert_eq!(Vec::from_iter(locations), ["odd/audit.jsonl", "odd/audit.jsonl.1"]);

    cluster.directory.run_command(NODE, &format!("{forget} --pseudonym-key key"));
    assert_eq!(search.find_locations(&cluster.directory, &["odd"]), BTreeSet::new());
    assert_eq!(cluster.read_audit_log("odd")[0]["vehicles"][0], "*".repeat(17));
    assert_ne!(
        DiskSearch::for_plates(&[LOOK_ALIKES[1]]).find_locations(&cluster.directory, &["odd"]),
        BTreeSet::new()
    );
}

#[test]
fn a_plate_in_an_option_reaches_no_file_or_log_of_the_coordinator() {
    let mut cluster = start_small_cluster("");
    let pseudonym = get_pseudonym(&cluster.directory, PLATE);
    let result = cluster.run_job(&format!("companions --vehicle {PLATE} --reason theft:{PLATE}"));
    assert_eq!(result.read_summary()["params"]["vehicle"], pseudonym);
    cluster.run_job(&format!("periods --vehicle {PLATE} --reason case"));
    cluster.run_expecting_failure("submit companions --vehicle NOBODY7 --reason case --out unknown");
    assert_eq!(cluster.run_json("show 1")["options"]["vehicle"], pseudonym);
    let lookup = &cluster.read_audit_log("north")[0];
    assert_eq!([&lookup["event"], &lookup["vehicles"][0]], ["lookup", &pseudonym]);

    cluster.kill_server("north");
    cluster.wait_for_state("north", "offline");
    let error =
        cluster.run_expecting_failure(&format!("submit companions --vehicle {PLATE} --reason case --detach"));
    assert_contains_all(&error, &["--vehicle", "site north: offline"]);
    let search = DiskSearch::for_plates(&[PLATE, "NOBODY7"]);
    assert_eq!(search.find_locations(&cluster.directory, &["centre"]), BTreeSet::new());
    assert!(!search.has_match(json!(cluster.get_server("centre").get_log()).to_string().as_bytes()));
    assert!(!search.has_match(cluster.directory.read_file("north/audit.jsonl").as_bytes()));
}
