//! Runs the stages that report on individual vehicles on a cluster.

use std::collections::BTreeSet;

use super::harness::{CLUSTER_OPTIONS, Cluster, read_current_key};
use crate::fixtures::pass_generator::{FAR_COLUMN, TrafficGenerator, build_route, make_timestamp};
use crate::fixtures::{MYRMEX, NODE, assert_contains_all};
use crate::stages::companions::add_shared_trips;
use crate::stages::plates::{add_clone, add_misread, with_regular_vehicle};

#[test]
fn a_cluster_matches_a_local_run_under_pseudonyms_and_a_vehicle_query_requires_a_reveal() {
    let mut cluster = Cluster::start("");
    let mut traffic = with_regular_vehicle(TrafficGenerator::with_background_traffic(60, 14));
    add_shared_trips(&mut traffic, &["TRIP1", "TRIP2"], &[1, 4, 10, 12]);
    for day in 0..14 {
        traffic.add_trip(
            &["TRIO11", "TRIO22", "TRIO33"],
            make_timestamp(day, 5, 0),
            &build_route((0, 0), (7, 0)),
        );
    }
    add_clone(&mut traffic, "CLONED", &[1, 8, 12], (FAR_COLUMN, 7));
    add_misread(&mut traffic, 2, (3, 0), "A880");
    [1, 2, 3]
        .into_iter()
        .for_each(|day| traffic.add_read(&format!("FAR{day}"), make_timestamp(day, 9, 0), (FAR_COLUMN, 0)));
    traffic.write_sites(&cluster.directory);
    for site in ["even", "odd", "far"] {
        cluster.directory.run_command(NODE, &format!("ingest --data {site} sites/{site}"));
        cluster.add_node(site, "", "");
    }
    cluster.wait_until_online();

    let key = read_current_key(&cluster.directory.get_path("key"));
    let plates: BTreeSet<&str> = traffic.reads.iter().map(|read| read.plate.as_str()).collect();
    for (stage, table, names) in [
        ("companions", "companions", &["vehicle"][..]),
        ("plates", "misreads", &["read", "vehicle"]),
        ("plates", "clones", &["vehicle"]),
        ("outliers", "outliers", &["vehicle"]),
        ("forecast", "forecast", &[]),
    ] {
        let remote = cluster.run_job(stage);
        cluster
            .directory
            .run_command(MYRMEX, &format!("run {stage} even odd far {CLUSTER_OPTIONS} --out run"));
        let mut local = cluster.directory.open_result("run").read_table(table);
        for (row, name) in (0..local.len()).flat_map(|row| names.iter().map(move |name| (row, *name))) {
            let pseudonym = key.pseudonymise_plate(&local[row][name]).vehicle.to_string();
            local[row].insert(name.into(), pseudonym);
        }
        assert!(!local.is_empty(), "{table}");
        assert_eq!(BTreeSet::from_iter(remote.read_table(table)), BTreeSet::from_iter(local), "{table}");
        let output_text: String =
            remote.read_tables().into_values().chain([remote.read_text("report.html")]).collect();
        assert!(plates.len() > 10, "{plates:?}");
        assert_eq!(plates.iter().find(|plate| output_text.contains(**plate)), None);
        assert_eq!(remote.read_columns("evidence", &["vehicle"]), [""; 0]);
    }

    let single_vehicle_job = "companions --vehicle trip1 --reason theft";
    assert_contains_all(
        &cluster.run_expecting_failure(&format!("submit {single_vehicle_job} --out refused")),
        &["not allow", "reveal"],
    );
    for site in ["even", "odd", "far"] {
        cluster.directory.write_file(&format!("{site}/policy.toml"), "reveal = true");
    }
    assert_contains_all(
        &cluster.run_expecting_failure("submit companions --vehicle trip1 --out refused"),
        &["reason"],
    );
    let [subject, companion] =
        ["TRIP1", "TRIP2"].map(|plate| key.pseudonymise_plate(plate).vehicle.to_string());
    assert_eq!(
        cluster.run_job(single_vehicle_job).read_columns("pairs", &["vehicle", "companion"])[0],
        format!("{subject} {companion}")
    );
    let mut audit = cluster.read_audit_log("odd").into_iter();
    assert!(audit.any(|entry| entry["reason"] == "theft" && entry["vehicles"][0] == subject));
}
