//! A site's policy limits what jobs can read from it, and its audit log records each request.

use std::collections::BTreeSet;

use myrmex_model::time::{HOUR, SECOND};
use serde_json::json;

use super::harness::{Cluster, SITES, read_current_key};
use crate::fixtures::processes::wait_until;
use crate::fixtures::{MONDAY, MYRMEX, NODE, PASS_HEADER, TestDirectory, assert_contains_all, format_pass};

#[test]
fn a_site_rejects_and_audits_jobs_that_its_policy_forbids() {
    let cluster = Cluster::start_province();
    let submit_expecting_failure = |policy: &str, line: &str| {
        cluster.directory.write_file("ashford-tolls/policy.toml", policy);
        cluster.run_expecting_failure(&format!("submit {line} --out refused"))
    };
    assert_contains_all(
        &submit_expecting_failure("stages = ['classes']", "groups"),
        &["site ashford-tolls", "policy", "stage groups"],
    );
    cluster.run_job("classes");
    assert_contains_all(
        &submit_expecting_failure("vehicle-summaries = false", "groups"),
        &["site ashford-tolls", "single vehicles"],
    );
    assert_contains_all(
        &submit_expecting_failure("vehicle-summaries = false", "classes --plate-weight 0.1"),
        &["single vehicles"],
    );
    assert_contains_all(
        &submit_expecting_failure("min-vehicle = 10", "classes"),
        &["site ashford-tolls", "policy.toml", "min-vehicle"],
    );
    cluster.directory.write_file("ashford-tolls/policy.toml", "stages = ['group']");
    assert_contains_all(
        &cluster.directory.run_expecting_failure(NODE, "status --data ashford-tolls --check"),
        &["no stage", "group"],
    );
    wait_until("the policy error is listed", || {
        cluster.get_member("ashford-tolls")["trouble"]
            .as_str()?
            .contains("no stage named group")
            .then_some(())
    });
    // A job that is refused at submission has no number.
    let audit = cluster.read_audit_log("ashford-tolls");
    assert_eq!(
        audit
            .iter()
            .filter(|entry| entry["event"] == "refused")
            .map(|entry| &entry["job"])
            .collect::<Vec<_>>(),
        [0, 2, 3, 0]
    );
    assert!(
        audit
            .iter()
            .any(|entry| entry["event"] == "opened" && entry["job"] == 1 && entry["params"]["radius"] == 1.0)
    );
    let sent_entries = audit.iter().filter(|entry| entry["event"] == "sent");
    let disclosures: BTreeSet<&str> = sent_entries.map(|entry| entry["what"].as_str().unwrap()).collect();
    assert_eq!(disclosures, BTreeSet::from(["aggregates"]));
    assert!(
        cluster
            .read_audit_log("brill-tolls")
            .iter()
            .any(|entry| entry["event"] == "sent" && entry["operator"] == "local")
    );
}

#[test]
fn reveal_is_disabled_by_default_and_is_audited() {
    let cluster = Cluster::start_province();
    let members: Vec<String> = cluster
        .run_job("groups")
        .read_table("groups")
        .iter()
        .filter(|row| row["group"] == "1")
        .map(|row| row["vehicle"].clone())
        .collect();
    assert_contains_all(
        &cluster.run_expecting_failure("reveal 1 --group 1 --reason theft --out rows"),
        &["not allow", "reveal"],
    );
    let is_refusal_entry =
        |entry: &serde_json::Value| entry["event"] == "refused" && entry["reason"] == "theft";
    assert!(SITES.iter().any(|site| cluster.read_audit_log(site).iter().any(is_refusal_entry)));
    SITES
        .iter()
        .for_each(|site| drop(cluster.directory.write_file(&format!("{site}/policy.toml"), "reveal = true")));
    assert_contains_all(&cluster.run_expecting_failure("reveal 1 --group 1 --out rows"), &["--reason"]);
    assert_contains_all(
        &cluster.run_expecting_failure("reveal 1 --group 9999 --reason theft --out rows"),
        &["no group 9999"],
    );
    cluster.run_command("reveal 1 --group 1 --reason theft --out rows");

    let key = read_current_key(&cluster.directory.get_path("key"));
    let revealed = cluster.directory.open_result("rows");
    let plates: Vec<String> =
        revealed.read_table("vehicles").iter().map(|row| row["vehicle"].clone()).collect();
    assert_eq!(
        plates.iter().map(|plate| key.pseudonymise_plate(plate).vehicle.to_string()).collect::<Vec<_>>(),
        members
    );
    let source_rows =
        SITES.map(|site| cluster.directory.read_file(&format!("sites/{site}/passes.csv"))).concat();
    assert_eq!(
        revealed.read_table("rows").len(),
        source_rows.lines().filter(|line| plates.iter().any(|plate| line.starts_with(plate))).count()
    );
    let entry = cluster.read_audit_log("brill-tolls").pop().unwrap();
    assert_eq!(
        (&entry["event"], &entry["reason"], &entry["vehicles"]),
        (&json!("revealed"), &json!("theft"), &json!(members))
    );

    cluster.run_command("revoke brill-tolls");
    cluster.run_command(&format!("reveal 1 {} --ids-only --reason theft --out ids", members[0]));
    assert_eq!(
        cluster.directory.open_result("ids").read_tables().into_keys().collect::<Vec<_>>(),
        ["vehicles.csv"]
    );
}

#[test]
fn a_site_with_a_different_or_missing_key_is_rejected_by_name() {
    let mut cluster = Cluster::start_province();
    cluster.directory.run_command(NODE, "keygen other-key");
    cluster.start_server("brill-tolls", "--pseudonym-key other-key");
    let error = cluster.run_expecting_failure("submit groups --allow-partial --out refused");
    assert_contains_all(
        &error,
        &[
            "different pseudonym keys",
            "is at brill-tolls;",
            "is at ashford-police, ashford-tolls, brill-police",
        ],
    );
    cluster.start_server("brill-tolls", "");
    assert_contains_all(
        &cluster.run_expecting_failure("submit groups --out refused"),
        &["site brill-tolls:", "--pseudonym-key"],
    );
    assert_eq!(cluster.run_job("classes").read_summary()["complete"], true);
}

#[test]
fn classes_and_filters_below_the_vehicle_threshold_are_suppressed() {
    let directory = TestDirectory::new();
    let generate_passes = |plates: &[&str], hour: i64| -> String {
        (0..6)
            .map(|index| {
                format_pass(
                    plates[index % plates.len()],
                    MONDAY + hour * HOUR + index as i64 * 50 * SECOND,
                    "Gate",
                )
            })
            .collect()
    };
    directory.write_file(
        "a.csv",
        [
            PASS_HEADER.into(),
            generate_passes(&["A"], 1),
            generate_passes(&["A", "a", "B"], 5),
            generate_passes(&["A", "B", "C"], 9),
        ]
        .concat(),
    );
    let run_classes = |options: &str| {
        directory.run_command(MYRMEX, &format!("run classes a.csv --out result {options}"));
        let result = directory.open_result("result");
        (result.read_table("classes").len(), result.read_metric("withheld_share"))
    };
    assert_eq!(
        ["", "--min-vehicles 2", "--min-vehicles 3"].map(run_classes),
        [(3, 0.0), (2, 0.333333), (1, 0.666667)]
    );
    assert_contains_all(&directory.read_file("result/report.html"), &["66.67%"]);
    let filtered_command = "run classes a.csv --out result --min-vehicles 3 --to 2024-03-04T06:00";
    assert_contains_all(
        &directory.run_expecting_failure(MYRMEX, filtered_command),
        &["no site", "enough vehicles"],
    );
}
