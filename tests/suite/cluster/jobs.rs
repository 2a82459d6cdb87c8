//! Job submission, filtering, queueing and inspection on a cluster without faults.

use std::collections::BTreeSet;

use myrmex::demo::SyntheticDataset;
use myrmex_model::time::DAY;
use serde_json::{Value, json};

use super::harness::{Cluster, SITES, normalize_result, run_reference_job};
use crate::fixtures::processes::wait_until;
use crate::fixtures::{
    MONDAY, MYRMEX, NODE, PASS_HEADER, TestDirectory, assert_contains_all, format_pass, read_csv,
};

#[test]
fn a_cluster_matches_a_local_run_and_reports_rounds_per_site() {
    let cluster = Cluster::start_province();
    let key = cluster.directory.get_path("key");
    for stage in ["groups", "classes"] {
        assert_eq!(
            normalize_result(&cluster.run_job(stage), &key),
            run_reference_job(&cluster.directory, &format!("{stage} {}", SITES.join(" ")))
        );
    }
    let job = cluster.run_json("show 1");
    let summary = cluster.fetch_result("1").read_summary();
    let phases: Vec<&Value> = job["rounds"].as_array().unwrap().iter().map(|round| &round["phase"]).collect();
    assert!(phases.starts_with(&[&json!("open"), &json!("survey")]) && phases.ends_with(&[&json!("habits")]));
    let sent_bytes = job["rounds"].as_array().unwrap().iter().map(|round| {
        assert!(round["sites"][3]["state"] == "done" && round["relays"][0]["name"] == "city");
        round["sites"][3]["bytes"].as_u64().unwrap()
    });
    assert_eq!(summary["sites"][3]["bytes_sent"], sent_bytes.sum::<u64>());
    assert!(
        summary["complete"] == true
            && summary["job"] == 1
            && summary["figures"]["withheld_share"].as_f64() > Some(0.0)
    );
    assert_contains_all(&cluster.run_command("show 1"), &["habits brill-tolls done", "city (relay)", "kB"]);
    let jobs = cluster.run_json("jobs");
    for (number, stage) in [(1, "groups"), (2, "classes")] {
        let job = jobs.as_array().unwrap().iter().find(|job| job["job"] == number).unwrap();
        assert_eq!([&job["stage"], &job["state"], &job["operator"]], [stage, "done", "local"]);
    }
    assert_contains_all(&cluster.run_command("jobs"), &["1 groups", "2 classes"]);
    assert_contains_all(&cluster.run_expecting_failure("show 9"), &["no job 9"]);
}

#[test]
fn a_job_can_be_filtered_by_site_time_range_and_area() {
    let cluster = Cluster::start_province();
    let directory = &cluster.directory;
    let key = cluster.directory.get_path("key");
    let ashford = cluster.run_job("groups --sites city");
    assert_eq!(
        normalize_result(&ashford, &key),
        run_reference_job(directory, "groups ashford-police ashford-tolls")
    );

    // Selects the same records directly from the source files.
    let checkpoints = read_csv(&directory.get_path("sites/brill-police/checkpoints.csv"));
    let max_longitude = (checkpoints[3]["lon"].parse::<f64>().unwrap() * 100.0).round() / 100.0;
    let selected_checkpoints: BTreeSet<_> = checkpoints
        .iter()
        .filter(|row| row["lon"].parse::<f64>().unwrap() <= max_longitude)
        .map(|row| &*row["checkpoint"])
        .collect();
    let passes = directory.read_file("sites/brill-police/passes.csv");
    let is_selected = |line: &&str| {
        let fields: Vec<&str> = line.split(',').collect();
        fields[0] == "plate"
            || ("2024-03-11".."2024-03-25T08:00").contains(&fields[1])
                && selected_checkpoints.contains(fields[2])
    };
    directory
        .write_file("picked/passes.csv", passes.lines().filter(is_selected).collect::<Vec<_>>().join("\n"));
    directory.write_file("picked/checkpoints.csv", directory.read_file("sites/brill-police/checkpoints.csv"));
    let expected = run_reference_job(directory, "classes picked");
    let filter_options =
        format!("--from 2024-03-11 --to 2024-03-25T08:00 --area -180,-90,{max_longitude},90");
    let filtered = cluster.run_job(&format!("classes --sites brill-police {filter_options}"));
    assert!(expected.len() > 10 && selected_checkpoints.len() < checkpoints.len());
    assert_eq!(normalize_result(&filtered, &key), expected);
    assert_eq!(filtered.read_summary()["sites"][0]["first"], "2024-03-11T00:00:00");
    assert_eq!(filtered.read_summary()["records"], directory.open_result("run").read_summary()["records"]);
    assert_eq!(
        run_reference_job(directory, &format!("classes sites/brill-police --memory 1KiB {filter_options}")),
        expected
    );

    assert_contains_all(
        &cluster.run_expecting_failure("submit classes --from 2030-01-01 --out x"),
        &["no site has records"],
    );
    assert_contains_all(
        &cluster.run_expecting_failure("submit classes --from 2024-03-04 --to 2024-03-04 --out x"),
        &["not before"],
    );
    assert_contains_all(
        &cluster.run_expecting_failure("submit classes --sites nowhere --out x"),
        &["no node", "nowhere"],
    );
    assert!(!directory.get_path("x").exists());
}

#[test]
fn jobs_queue_and_a_running_job_keeps_its_snapshot_through_an_ingest_and_a_restart() {
    let mut cluster = Cluster::start_province();
    let before = cluster.run_job("classes");
    cluster.get_server("brill-tolls").send_signal("STOP");
    let running = cluster.run_command("submit classes --detach");
    let queued = cluster.run_command("submit classes --detach");
    cluster.get_server("brill-police").wait_for_event(&json!({ "message": "task completed", "job": 2 }));
    assert_eq!([1, 2].map(|job| cluster.run_json("jobs")[job]["state"].clone()), ["running", "queued"]);

    let new_rows: String =
        ["A", "B", "C"].map(|plate| format_pass(plate, MONDAY + 40 * DAY, "New gate")).concat();
    cluster.directory.write_file("later.csv", PASS_HEADER.to_owned() + &new_rows);
    cluster.directory.run_command(NODE, "ingest --data brill-police later.csv --timezone Asia/Shanghai");
    wait_until("the ingest is listed", || {
        (cluster.get_member("brill-police")["last_record"] == "2024-04-13T00:00:00").then_some(())
    });
    cluster.restart_server("brill-police");
    cluster.get_server("brill-tolls").send_signal("CONT");
    let during = cluster.fetch_result(&running);
    let after = cluster.fetch_result(&queued);
    assert_eq!(
        (during.read_tables(), &during.read_summary()["records"]),
        (before.read_tables(), &before.read_summary()["records"])
    );
    assert_eq!(after.read_summary()["records"], before.read_summary()["records"].as_u64().unwrap() + 3);
}

#[test]
fn a_site_can_be_partitioned_over_nodes_under_nested_relays() {
    let mut cluster = Cluster::start_with_shards("");
    cluster.add_relay("city", "");
    cluster.add_relay("police", "--via city");
    for part in 1..=3 {
        cluster
            .directory
            .run_command(NODE, &format!("ingest --data part-{part} sites/brill-police --part {part}/3"));
        cluster.add_node(&format!("part-{part}"), "--via police", "");
    }
    cluster.wait_until_online();
    let distributed = cluster.run_job("classes --sites police");
    let mut classes = [
        normalize_result(&distributed, &cluster.directory.get_path("key")),
        run_reference_job(&cluster.directory, "classes brill-police"),
    ];
    for rows in &mut classes {
        // Classes of equal size are numbered in checkpoint order, which depends on the site.
        rows.iter_mut().for_each(|row| drop(row.remove("class")));
        rows.sort();
    }
    assert_eq!(classes[0], classes[1]);
    let parts = distributed.read_summary();
    let pooled = cluster.directory.open_result("run").read_summary();
    assert_eq!((&parts["records"], &parts["rejected"]), (&pooled["records"], &pooled["rejected"]));
    assert!(parts["sites"].as_array().unwrap().iter().all(|part| part["records"].as_u64() > Some(0)));

    cluster.directory.run_command(NODE, "ingest --data twin sites/brill-police --part 2/3");
    cluster.add_node("twin", "--via police", "");
    cluster.wait_until_online();
    assert_contains_all(
        &cluster.run_expecting_failure("submit classes --out x"),
        &["add up", "2/3", "part-2, twin"],
    );
    cluster.run_command("revoke twin");
    cluster.run_job("classes --sites part-1,part-2");
    cluster.run_command("revoke part-3");
    assert_contains_all(&cluster.run_expecting_failure("submit classes --out x"), &["add up"]);
    assert_contains_all(
        &cluster.directory.run_expecting_failure(NODE, "ingest --data part-1 sites/brill-police"),
        &["--part 1/3"],
    );
    assert_contains_all(
        &cluster.directory.run_expecting_failure(NODE, "ingest --data x sites/brill-police --part 0/3"),
        &["--part", "0/3", "from 1"],
    );
}

#[test]
fn a_remote_operator_works_as_a_local_one_until_revoked() {
    let mut cluster = Cluster::start_province();
    let directory = &cluster.directory;
    let token = cluster.run_command("invite ada --role operator");
    assert_contains_all(
        &directory.run_expecting_failure(NODE, &format!("serve --data ada --join {token}")),
        &["myrmex join"],
    );
    directory.run_command(MYRMEX, &format!("join {token} --data ada"));
    directory.run_command(MYRMEX, "submit groups --data ada --out found");
    assert!(directory.get_path("found/report.html").is_file());
    assert_eq!(directory.open_result("found").read_summary()["pseudonyms"], true);
    assert_eq!(cluster.read_audit_log("brill-tolls")[0]["operator"], "ada");
    let unused_token = directory.run_command(MYRMEX, "invite eve --role operator --data ada");
    cluster.kill_server("brill-tolls");
    let directory = &cluster.directory;
    directory.run_command(MYRMEX, "submit classes --detach --data ada");
    cluster.run_command("revoke ada");
    assert_eq!(cluster.run_json("show 2")["state"], "cancelled");
    assert_eq!(cluster.get_member("eve")["state"], "revoked");
    assert_contains_all(
        &directory.run_expecting_failure(MYRMEX, &format!("join {unused_token} --data eve")),
        &["revoked"],
    );
    assert_contains_all(&directory.run_expecting_failure(MYRMEX, "jobs --data ada"), &["revoked"]);
    assert_eq!(cluster.fetch_result("1").read_tables(), directory.open_result("found").read_tables());
    cluster.run_expecting_failure("revoke local");
    assert_eq!(cluster.get_member("local")["state"], "enrolled");
}

#[test]
fn the_default_privacy_threshold_suppresses_few_groups() {
    let directory = TestDirectory::new();
    let sites =
        SyntheticDataset::simulate_traffic(3, 1000).write_sites(&directory.get_path("sites")).unwrap();
    let [all, suppressed] = ["groups", "groups --min-vehicles 3"].map(|line| {
        let sites: Vec<String> = sites.iter().map(|site| site.display().to_string()).collect();
        directory.run_command(MYRMEX, &format!("run {line} {} --out result", sites.join(" ")));
        let result = directory.open_result("result");
        let groups = result.read_groups().into_iter().filter(|(members, _)| members.split(' ').count() >= 3);
        (groups.collect::<BTreeSet<_>>(), result.read_metric("withheld_share"))
    });
    let f1 =
        2.0 * all.0.intersection(&suppressed.0).count() as f64 / (all.0.len() + suppressed.0.len()) as f64;
    assert!(all.0.len() > 30 && all.1 == 0.0 && suppressed.1 > 0.01 && f1 >= 0.99, "{f1}");
}
