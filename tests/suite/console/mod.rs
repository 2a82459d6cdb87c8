//! Tests the console's API on a cluster and on local files. `tests/browser/` tests its pages.

mod access_control;
pub mod client;

use myrmex::demo::SyntheticDataset;
use myrmex_model::time::HOUR;
use myrmex_stages::registry;
use serde_json::{Value, json};

use crate::cluster::harness::{Cluster, SITES};
use crate::fixtures::processes::wait_until;
use crate::fixtures::{
    MONDAY, MYRMEX, NODE, PASS_HEADER, StageResult, TestDirectory, assert_contains_all, generate_weekly_trips,
};
use client::{ConsoleClient, LocalConsole};

fn iterate_array(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn find_by_name<'a>(list: &'a Value, name: &str) -> &'a Value {
    iterate_array(list).find(|item| item["name"] == name).unwrap_or_else(|| panic!("no {name} in {list}"))
}

fn start_small_console(directory: &TestDirectory) -> LocalConsole {
    directory.write_file(
        "north.csv",
        PASS_HEADER.to_owned() + &generate_weekly_trips(&["A1", "B2", "C3"], MONDAY + 8 * HOUR),
    );
    LocalConsole::start(directory, "north.csv")
}

/// Asserts that each result file of the job at `path`, except `skipped_files`, equals the one in `expected`.
#[track_caller]
fn assert_downloads_equal(
    client: &ConsoleClient,
    path: &str,
    expected: &StageResult,
    skipped_files: &[&str],
) {
    let job = client.wait_for_job(path);
    assert_eq!((&job["state"], &job["files"]), (&json!("done"), &expected.read_summary()["files"]), "{job}");
    for name in iterate_array(&job["files"])
        .map(|name| name.as_str().unwrap())
        .filter(|name| !skipped_files.contains(name))
    {
        let response = client.send("GET", &format!("{path}/files/{name}"));
        assert_contains_all(
            &response.head,
            &[&format!("content-disposition: attachment; filename=\"{name}\"")],
        );
        assert!(response.body == expected.read_text(name).as_bytes(), "{name} differs");
    }
}

#[test]
fn a_cluster_job_reports_progress_and_its_downloads_match_fetch() {
    let cluster = Cluster::start_province();
    let token = cluster.run_command("invite ada --role operator");
    cluster.directory.run_command(MYRMEX, &format!("join {token} --data ada"));
    let ada = ConsoleClient::from_link(&cluster.directory.run_command(MYRMEX, "login --data ada")).log_in();
    let sites = ada.get_json("/api/sites");
    assert_eq!((iterate_array(&sites).count(), &find_by_name(&sites, "city")["role"]), (5, &json!("relay")));
    assert_eq!(find_by_name(&sites, SITES[0]).get("coverage"), Some(&Value::Null));

    let options = json!({ "max-rounds": "4", "shared-checkpoints": true, "reason": "--a <b> c" });
    let path = ada.submit_job(&json!({ "stage": "classes", "options": options, "sites": ["city"] }));
    let job = ada.wait_for_job(&path);
    assert_eq!(
        (&job["operator"], &job["options"], &job["sites"]),
        (&json!("ada"), &options, &json!(SITES[..2]))
    );
    assert_eq!(cluster.read_audit_log(SITES[0])[0]["reason"], "--a <b> c");
    cluster.directory.run_command(MYRMEX, "fetch 1 --data ada --out fetched");
    let fetched = cluster.directory.open_result("fetched");
    assert_downloads_equal(&ada, &path, &fetched, &[]);

    let summary = fetched.read_summary();
    let ants: Vec<&Value> = iterate_array(&job["rounds"]).filter(|round| round["phase"] == "ants").collect();
    assert!(ants.len() > 1 && ants[0].get("convergence") == Some(&Value::Null));
    for (round, reported) in ants.iter().zip(iterate_array(&summary["figures"]["ant_rounds"])).skip(1) {
        let [live, final_value] =
            [&round["convergence"]["value"], &reported["centres_moved"]].map(|value| value.as_f64().unwrap());
        assert!((live - final_value).abs() < 1e-8, "{live} and {final_value}");
    }
    let sent_bytes = iterate_array(&job["rounds"])
        .map(|round| find_by_name(&round["sites"], SITES[0])["bytes"].as_u64().unwrap());
    assert_eq!(sent_bytes.sum::<u64>(), find_by_name(&summary["sites"], SITES[0])["bytes_sent"]);
    let report_data = ada.get_json(&format!("{path}/report"));
    assert_eq!(report_data["headlines"].as_array().unwrap(), summary["headlines"].as_array().unwrap());
    ada.send("GET", &format!("{path}/files/report.json")).expect_error(404);
    // A result of an earlier release has its report data only inside `report.html`.
    let store = rusqlite::Connection::open(cluster.directory.get_path("centre/coordinator.sqlite")).unwrap();
    assert!(store.execute("DELETE FROM file WHERE name = 'private/report.json'", []).unwrap() > 0);
    drop(store);
    assert_eq!(ada.get_json(&format!("{path}/report")), report_data);
    assert_eq!(ada.get_json(&format!("{path}?from_step=2"))["rounds"][0]["step"], 2);

    // A filtered job does not update a site's coverage.
    cluster.run_job("classes --radius 2 --from 2024-03-11");
    assert_eq!(ada.get_json("/api/jobs")[1]["options"], json!({ "radius": "2", "from": "2024-03-11" }));
    let sites = ada.get_json("/api/sites");
    let site = find_by_name(&sites, SITES[0]);
    assert_eq!((&site["coverage"]["records"], &site["coverage_from_job"]), (&site["records"], &json!(1)));
    assert_eq!(find_by_name(&sites, SITES[2]).get("coverage"), Some(&Value::Null));

    assert_eq!(ada.send("DELETE", &format!("{path}/files")).parse_json()["files"], json!([]));
    ada.send("GET", &format!("{path}/files/classes.csv")).expect_error(404);
}

#[test]
fn a_job_that_waits_for_a_site_shows_that_and_can_be_cancelled() {
    let mut cluster = Cluster::start_with_shards("");
    SITES[..2].iter().for_each(|site| cluster.add_node(site, "", ""));
    cluster.wait_until_online();
    cluster.kill_server(SITES[1]);
    cluster.wait_for_state(SITES[1], "offline");
    let client = ConsoleClient::from_link(&cluster.run_command("login")).log_in();
    let [blocked_job, next_job] = [&SITES[..2], &SITES[..1]]
        .map(|sites| client.submit_job(&json!({ "stage": "classes", "sites": sites })));
    wait_until("one site has responded", || {
        let sites = &client.get_json(&blocked_job)["rounds"][0]["sites"];
        (sites[0]["state"] == "done" && sites[1]["state"] == "away").then_some(())
    });
    assert_eq!(client.get_json(&next_job)["state"], "queued");
    client.send("DELETE", &format!("{blocked_job}/files")).expect_error(409);

    let cancelled = client.send("POST", &format!("{blocked_job}/cancel")).parse_json();
    assert_eq!(
        (&cancelled["state"], &cancelled["message"]),
        (&json!("cancelled"), &json!("cancelled by local"))
    );
    assert_eq!(client.wait_for_job(&next_job)["state"], "done");
    client.send("POST", &format!("{next_job}/cancel")).expect_error(409);
    client.send("POST", "/api/jobs/9/cancel").expect_error(404);
}

#[test]
fn local_files_are_read_once_and_results_match_a_local_run() {
    let directory = TestDirectory::new();
    SyntheticDataset::simulate_traffic(1, 150).write_sites(&directory.get_path("sites")).unwrap();
    directory.write_file(
        &format!("sites/{}/odd.csv", SITES[0]),
        format!("{PASS_HEADER}X1,yesterday,Gate\nX1,2024-03-05 08:00,Gate\n"),
    );
    let format_row =
        |step: u32| format!("T{},2024-03-04 08:{:02}:00,116.{},39.9\n", step % 4, step / 4, 3000 + 7 * step);
    directory.write_file(
        "taxis.csv",
        "vehicle,time,lon,lat\n".to_owned() + &(0..200).map(format_row).collect::<String>(),
    );
    directory.run_command(NODE, &format!("ingest --data shard sites/{}", SITES[1]));
    let cameras = format!("sites/{} shard sites/{}", SITES[0], SITES[2]);
    directory.run_command(MYRMEX, &format!("run groups {cameras} --out groups"));
    directory.run_command(
        MYRMEX,
        &format!("run hotspots {cameras} --merge 3km/1d --merge 6km/7d --to 2024-03-12 --out hotspots"),
    );
    directory.run_command(MYRMEX, "run prepare taxis.csv --out prepare");
    let shard_files = directory.list_files("shard");

    let mut console = LocalConsole::start(&directory, &format!("{cameras} taxis.csv"));
    let client = console.read_next_link().log_in();
    std::fs::remove_dir_all(directory.get_path("sites")).unwrap();
    std::fs::remove_file(directory.get_path("taxis.csv")).unwrap();
    assert_eq!(find_by_name(&client.get_json("/api/sites"), "taxis")["coverage"]["records"], 200);
    let cameras = [SITES[0], "shard", SITES[2]];
    let requests = [
        json!({ "stage": "groups", "sites": cameras }),
        json!({ "stage": "hotspots", "sites": cameras, "options": { "merge": ["3km/1d", "6km/7d"], "to": "2024-03-12" } }),
        json!({ "stage": "prepare", "sites": ["taxis"] }),
    ];
    // A job that is cancelled immediately must not block later jobs.
    client.send("POST", &format!("{}/cancel", client.submit_job(&requests[0])));
    for request in &requests {
        // The skipped files contain the bytes sent, which depend on when a node reported progress.
        let expected = directory.open_result(request["stage"].as_str().unwrap());
        assert_downloads_equal(
            &client,
            &client.submit_job(request),
            &expected,
            &["summary.json", "report.html"],
        );
    }
    assert!(
        directory.get_path("groups/rejected.csv").exists()
            && directory.get_path("prepare/fixes.csv").exists()
    );
    assert_eq!(client.get_json("/api/jobs/2/files/summary.json")["pseudonyms"], false);

    console.server.send_signal("INT");
    assert_eq!(console.server.wait_for_exit().code(), Some(130));
    assert_eq!((directory.list_files("tmp"), directory.list_files("shard")), (vec![], shard_files));
}

#[test]
fn k_means_reports_convergence_for_each_round() {
    let directory = TestDirectory::new();
    let format_row = |step: u32| {
        let taxi = step / 30;
        let time = (MONDAY + 8 * HOUR + i64::from(step % 30) * HOUR / 2).to_civil_time();
        format!("T{taxi},{time},116.{:04},39.{:04}\n", step * step % 997, step * 31 % 991)
    };
    directory.write_file(
        "taxis.csv",
        "vehicle,time,lon,lat\n".to_owned() + &(0..3000).map(format_row).collect::<String>(),
    );
    let mut console = LocalConsole::start(&directory, "taxis.csv");
    let client = console.read_next_link().log_in();
    let request = json!({ "stage": "areas", "options": { "k": 12, "min-gain": 0.00001 } });
    let job = client.wait_for_job(&client.submit_job(&request));
    let convergences = iterate_array(&job["rounds"])
        .filter(|round| round["phase"] == "lloyd")
        .map(|round| &round["convergence"]);
    let is_unconverged: Vec<bool> = convergences
        .map(|convergence| convergence["value"].as_f64().unwrap() > convergence["goal"].as_f64().unwrap())
        .collect();
    let (last, earlier) = is_unconverged.split_last().unwrap_or_else(|| panic!("{job}"));
    assert!(!last && !earlier.is_empty() && earlier.iter().all(|&is_unconverged| is_unconverged), "{job}");
}

#[test]
fn every_stage_has_a_form_with_valid_defaults() {
    let directory = TestDirectory::new();
    let mut console = start_small_console(&directory);
    let client = console.read_next_link().log_in();
    let stages = client.get_json("/api/stages");
    assert!(
        iterate_array(&stages)
            .map(|stage| &stage["name"])
            .eq(registry().iter_stages().map(|stage| stage.name))
    );
    for stage in iterate_array(&stages) {
        for option in iterate_array(&stage["options"]) {
            assert!(!option["help"].as_str().unwrap().is_empty(), "{option}");
            let mut request = json!({ "stage": stage["name"], "options": { option["name"].as_str().unwrap(): option["default"] } });
            let example_options =
                registry().get_stage(stage["name"].as_str().unwrap()).unwrap().example_options;
            for [name, value] in example_options.as_chunks().0 {
                request["options"][name.trim_prefix("--")] = json!(value);
            }
            let response = client.post("/api/check", &request).parse_json();
            assert!(response["defaults"].is_object(), "{request}: {response}");
        }
    }
    let options = &find_by_name(&stages, "classes")["options"];
    let scale = find_by_name(options, "place-scale");
    assert_eq!((&scale["default"], &scale["units"]), (&json!("150m"), &json!(["m", "km"])));
    assert_eq!(find_by_name(options, "cycle")["choices"], json!(["day", "week", "none"]));
    assert_eq!(find_by_name(options, "lambda")["when_unset"], "R");
    assert_eq!(find_by_name(options, "shared-checkpoints")["flag"], true);
    assert_eq!(find_by_name(options, "from")["heading"], "Which records");
    let preset = client.post("/api/check", &json!({ "stage": "classes", "options": { "preset": "paper" } }));
    assert_eq!(preset.parse_json()["defaults"]["radius"], "0.006");
}

#[test]
fn an_invalid_request_is_rejected_with_its_cause_and_its_option() {
    let directory = TestDirectory::new();
    let mut console = start_small_console(&directory);
    let client = console.read_next_link().log_in();
    for (options, option, expected_error) in [
        (json!({ "time-scale": 15 }), json!("time-scale"), "a unit (ms, s, min, h, d)"),
        (json!({ "radius": "--help" }), json!("radius"), "give a number"),
        (json!({ "max-rounds": "many" }), json!("max-rounds"), "give a whole number"),
        (json!({ "cycle": "month" }), json!("cycle"), "day, week, none"),
        (json!({ "radius": [1, 2] }), json!("radius"), "a string or a number"),
        (json!({ "shared-checkpoints": "yes" }), json!("shared-checkpoints"), "true or false"),
        (json!({ "out": "elsewhere" }), json!("out"), "not an option of classes"),
        (json!({ "allow-partial": true }), json!("allow-partial"), "not an option of classes here"),
        (json!({ "radius": 2, "lambda": 1 }), Value::Null, "less than --radius"),
        (json!({ "from": "2024-03-05", "to": "2024-03-04" }), Value::Null, "is not before"),
    ] {
        let response = client.post("/api/jobs", &json!({ "stage": "classes", "options": options }));
        assert_contains_all(&response.expect_error(400), &[expected_error]);
        assert_eq!(response.parse_json()["option"], option);
    }
    for (request, status, expected_error) in [
        (json!({ "stage": "reveal" }), 400, "no stage named reveal"),
        (json!({ "stage": "classes", "sites": ["south"] }), 400, "no site named south"),
        (json!({ "stage": "classes", "params": {} }), 422, "unknown field `params`"),
        (json!({ "stage": "x".repeat(129 << 10) }), 413, "length limit"),
    ] {
        assert_contains_all(&client.post("/api/jobs", &request).expect_error(status), &[expected_error]);
    }
    assert_eq!(client.get_json("/api/jobs"), json!([]));
    client.send("GET", "/api/jobs/one").expect_error(400);
    client.send("GET", "/api/nothing").expect_error(404);

    let failed = client.wait_for_job(&client.submit_job(&json!({ "stage": "prepare" })));
    assert_eq!(failed["state"], "failed");
    assert_contains_all(failed["message"].as_str().unwrap(), &["north", "fixes"]);
}
