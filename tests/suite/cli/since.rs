//! Tests `--since`, which compares a result with an earlier one.

use myrmex_model::time::{DAY, HOUR};
use serde_json::{Value, json};

use crate::cluster::harness::{Cluster, SITES};
use crate::fixtures::{
    MONDAY, MYRMEX, NODE, PASS_HEADER, TestDirectory, assert_contains_all, generate_weekly_trips,
};

fn generate_site_csv(groups: [(&[&str], i64); 3]) -> String {
    let trips = groups.map(|(plates, day)| generate_weekly_trips(plates, MONDAY + day * DAY + 8 * HOUR));
    PASS_HEADER.to_owned() + &trips.concat()
}

#[test]
fn a_run_lists_new_changed_and_gone_groups_and_can_overwrite_its_baseline() {
    let directory = TestDirectory::new();
    directory
        .write_file("before.csv", generate_site_csv([(&["=A", "B"], 0), (&["C", "D"], 1), (&["E", "F"], 2)]));
    directory.write_file(
        "after.csv",
        generate_site_csv([(&["=A", "B"], 0), (&["C", "D", "X"], 1), (&["E", "F"], 4)]),
    );
    directory.run_command(MYRMEX, "run groups before.csv --out result");
    directory.run_command(MYRMEX, "run groups after.csv --since result --out result");
    let counts = &directory.open_result("result").read_summary()["figures"]["changes"];
    assert_eq!(["new", "changed", "gone", "unchanged"].map(|change| &counts[change]), [1, 1, 1, 1]);
    let rows = directory.open_result("result").read_table("changes");
    let changes = rows
        .iter()
        .map(|row| ["change", "when", "earlier_when", "joined", "left"].map(|column| &*row[column]));
    assert_eq!(
        changes.collect::<Vec<_>>(),
        [
            ["new", "Fridays, about 08:00", "", "E F", ""],
            ["changed", "Tuesdays, about 08:00", "Tuesdays, about 08:00", "X", ""],
            ["gone", "", "Wednesdays, about 08:00", "", "E F"],
        ]
    );
}

#[test]
fn an_incompatible_baseline_is_rejected_with_the_cause() {
    let directory = TestDirectory::new();
    directory
        .write_file("site.csv", PASS_HEADER.to_owned() + &generate_weekly_trips(&["A", "B"], MONDAY + HOUR));
    directory.run_command(MYRMEX, "run groups site.csv --out groups");
    let run_expecting_failure = |stage, since| {
        directory.run_expecting_failure(MYRMEX, &format!("run {stage} site.csv --since {since} --out new"))
    };
    assert_contains_all(&run_expecting_failure("companions", "groups"), &["of groups", "of companions"]);
    assert_contains_all(&run_expecting_failure("classes", "groups"), &["classes", "no groups"]);
    assert_contains_all(&run_expecting_failure("groups", "nowhere"), &["nowhere", "summary.json"]);
    directory.write_file("groups/groups.csv", "a,b\n");
    assert_contains_all(&run_expecting_failure("groups", "groups"), &["groups.csv", "no column group"]);
    assert!(!directory.get_path("new").exists());
}

#[test]
fn pseudonyms_under_another_key_are_not_compared() {
    let mut cluster = Cluster::start_province();
    cluster.run_job("groups");
    std::fs::remove_file(cluster.directory.get_path("key")).unwrap();
    cluster.directory.run_command(NODE, "keygen key");
    SITES.iter().for_each(|site| cluster.restart_server(site));
    let summary = cluster.run_job("groups --since 1").read_summary();
    assert_contains_all(&summary["advice"].to_string(), &["pseudonym key"]);
    assert!(summary["figures"]["groups"].as_u64() > Some(0));
    assert_eq!(summary["figures"].get("changes"), None);
}

#[test]
fn a_cluster_compares_with_an_earlier_job() {
    let mut cluster = Cluster::start_province();
    let groups = cluster.run_job("groups").read_summary()["figures"]["groups"].clone();
    assert!(groups.as_u64() > Some(0));
    assert_eq!(
        cluster.run_job("groups --since 1").read_summary()["figures"]["changes"],
        json!({ "since": "job 1", "new": 0, "changed": 0, "gone": 0, "unchanged": groups })
    );
    let subset = cluster.run_job("groups --since 1 --sites city");
    assert!(subset.read_table("changes").iter().any(|row| row["change"] == "gone"));
    assert_contains_all(&subset.read_summary()["advice"].to_string(), &["sites differ", "job 1"]);
    assert_eq!(cluster.run_json("show 2")["options"]["since"], "1");
    // A private table is a result file of a local run, and of no job on a cluster.
    let private_file = json!("routines.csv");
    cluster.directory.run_command(MYRMEX, &format!("run groups {} --out local", SITES[0]));
    let has_private_file = |json: Value| json["files"].as_array().unwrap().contains(&private_file);
    assert!(has_private_file(cluster.directory.open_result("local").read_summary()));
    assert!(!has_private_file(subset.read_summary()) && !has_private_file(cluster.run_json("show 2")));
    assert!(!subset.directory.join("routines.csv").exists());
    cluster.kill_server("brill-tolls");
    let partial = cluster.run_partial_job("submit groups --since 1 --wait 1s");
    assert_contains_all(&partial.read_summary()["advice"].to_string(), &["Nothing was compared", "job 1"]);
    assert_eq!(
        [&subset, &partial].map(|result| result.directory.join("changes.csv").exists()),
        [true, false]
    );
    cluster.run_command("discard 1");
    assert_contains_all(
        &cluster.run_expecting_failure("submit groups --since 1 --detach"),
        &["job 1", "no result"],
    );
}
