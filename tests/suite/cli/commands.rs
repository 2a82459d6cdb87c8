//! The demo, the result directory, and the sockets and temporary files of a run.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use myrmex::demo::SyntheticDataset;
use myrmex_model::time::HOUR;
use serde_json::Value;

use crate::cluster::harness::ServerProcess;
use crate::fixtures::archive_writers::compress_gzip;
use crate::fixtures::processes::{send_signal, wait_until};
use crate::fixtures::{
    MONDAY, MYRMEX, NODE, PASS_HEADER, TestDirectory, assert_contains_all, generate_weekly_trips,
};

#[test]
fn the_demo_writes_a_complete_result_and_prints_a_summary() {
    let directory = TestDirectory::new();
    let stdout = directory.run_command(MYRMEX, "demo");
    assert_contains_all(
        &stdout,
        &["Group 1:", "ashford-police", "2024-03-04", "placeholder plate", "myrmex-demo/report.html"],
    );
    let result = directory.open_result("myrmex-demo");
    let summary = result.read_summary();
    assert!(
        summary["stage"] == "groups" && summary["complete"] == true && summary["rounds"].as_u64() > Some(3)
    );
    // The terminal summary wraps its lines.
    let remove_whitespace = |text: &str| text.split_whitespace().collect::<String>();
    assert_contains_all(
        &remove_whitespace(&stdout),
        &[&remove_whitespace(summary["headlines"][0].as_str().unwrap())],
    );
    let sites = summary["sites"].as_array().unwrap();
    assert_eq!(summary["records"], sites.iter().map(|site| site["records"].as_u64().unwrap()).sum::<u64>());
    assert!(sites.len() == 4 && sites.iter().all(|site| site["bytes_sent"].as_u64() > Some(1000)));
    assert_contains_all(
        &result.read_text("report.html"),
        &["Group 1:", &result.read_table("groups")[0]["vehicle"], "Time by checkpoint"],
    );
    let routes: Value = serde_json::from_str(&result.read_text("routes.geojson")).unwrap();
    assert_eq!(routes["features"][0]["geometry"]["type"], "LineString");

    for (stage, table) in [
        ("prepare", "fixes"),
        ("trips", "stays"),
        ("areas", "areas"),
        ("similar", "flows"),
        ("segments", "segments"),
        ("hotspots", "hotspots"),
        ("periods", "periods"),
    ] {
        assert_contains_all(&stdout, &[&format!("myrmex-demo/{stage}")]);
        assert!(
            directory.open_result(&format!("myrmex-demo/{stage}")).read_table(table).len() > 5,
            "{stage}"
        );
    }

    let first_tables = result.read_tables();
    directory.run_command(MYRMEX, "demo");
    assert_eq!(result.read_tables(), first_tables);
}

#[test]
fn a_result_replaces_an_earlier_one_and_nothing_else() {
    let directory = TestDirectory::new();
    directory
        .write_file("site/passes.csv", PASS_HEADER.to_owned() + &generate_weekly_trips(&["A", "B"], MONDAY));
    directory.run_command(MYRMEX, "run groups site --out site/result");
    directory.write_file("site/result/notes.txt", "mine");
    directory.run_command(MYRMEX, "run classes site --out site/result");
    assert_eq!(
        directory.list_files("site/result"),
        ["classes.csv", "notes.txt", "report.html", "summary.json"]
    );

    directory.write_file("site/result/groups.csv", "mine");
    assert_contains_all(
        &directory.run_expecting_failure(MYRMEX, "run groups site --out site/result"),
        &["groups.csv", "earlier result"],
    );
    assert_eq!(
        (
            directory.read_file("site/result/groups.csv"),
            &directory.open_result("site/result").read_summary()["stage"]
        ),
        ("mine".into(), &"classes".into())
    );
    assert_contains_all(
        &directory.run_expecting_failure(MYRMEX, "run groups site --out site/passes.csv"),
        &["is a file"],
    );
}

#[test]
fn user_input_is_escaped_in_the_report_the_tables_and_the_terminal() {
    let directory = TestDirectory::new();
    let rows = generate_weekly_trips(&["<script>x</script>", "=1+1"], MONDAY + HOUR)
        .replace("Gate 1", "@gate\u{1b}[2J");
    directory.write_file("a.csv", PASS_HEADER.to_owned() + &rows + "=cmd(),never,Gate\n");
    assert!(!directory.run_command(MYRMEX, "run groups a.csv --out result").contains('\u{1b}'));
    let result = directory.open_result("result");
    assert!(
        result.read_text("report.html").contains(r"\u003cscript>x")
            && !result.read_text("report.html").contains("<script>x")
    );
    for table in ["groups", "descriptions", "evidence", "rejected"] {
        assert!(!result.read_table(table).is_empty(), "{table}");
        assert!(
            result
                .read_table(table)
                .iter()
                .flat_map(|row| row.values())
                .all(|cell| !cell.starts_with(['=', '@'])),
            "{table}"
        );
    }
    assert_eq!(result.read_table("groups")[1]["vehicle"], "'=1+1");
}

#[test]
fn sites_with_equal_names_are_distinguished_by_their_directories() {
    let directory = TestDirectory::new();
    for file in ["a/passes.csv", "b/passes.csv", "b/other.csv.gz"] {
        directory.write_file(file, PASS_HEADER.to_owned() + &generate_weekly_trips(&["A"], MONDAY));
    }
    directory.run_command(MYRMEX, "run classes a/passes.csv b/passes.csv b/other.csv.gz --out result");
    let summary = directory.open_result("result").read_summary();
    assert_eq!(
        [0, 1, 2].map(|site| summary["sites"][site]["name"].clone()),
        ["a/passes.csv", "b/passes.csv", "other"]
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_run_opens_no_listener_and_its_temporary_files_are_private() {
    use crate::fixtures::processes::count_listening_sockets;

    let control = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    assert!(count_listening_sockets(std::process::id()) > 0, "the check must see a real listener");
    drop(control);

    let directory = TestDirectory::new();
    SyntheticDataset::simulate_traffic(1, 1500).write_sites(&directory.get_path("sites")).unwrap();
    fs::create_dir(directory.get_path("tmp")).unwrap();
    let mut command = directory.build_command(MYRMEX, "run groups sites --out result");
    let mut run = command
        .env("TMPDIR", directory.get_path("tmp"))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut saw_scratch = false;
    while run.try_wait().unwrap().is_none() {
        assert_eq!(count_listening_sockets(run.id()), 0);
        for scratch in
            fs::read_dir(directory.get_path("tmp")).unwrap().flatten().flat_map(|entry| entry.metadata())
        {
            assert_eq!(scratch.permissions().mode() & 0o077, 0);
            saw_scratch = true;
        }
    }
    assert!(
        saw_scratch
            && directory.get_path("result/groups.csv").exists()
            && directory.list_files("tmp").is_empty()
    );
}

/// Returns a small gzip file of concatenated members, with enough rows that reading it takes a long time.
fn generate_large_gzip() -> Vec<u8> {
    compress_gzip((PASS_HEADER.to_owned() + &generate_weekly_trips(&["A"], MONDAY).repeat(1000)).as_bytes())
        .repeat(2000)
}

#[test]
fn the_temporary_directory_of_a_dry_run_is_private() {
    let directory = TestDirectory::new();
    directory.write_file("a.csv.gz", generate_large_gzip());
    fs::create_dir(directory.get_path("tmp")).unwrap();
    let mut command = directory.build_command(NODE, "ingest --dry-run a.csv.gz");
    command.env("TMPDIR", directory.get_path("tmp"));
    let _running = ServerProcess::start(command);
    let scratch = wait_until("the dry run begins", || directory.list_files("tmp").pop());
    assert_eq!(directory.get_path("tmp").join(scratch).metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn an_interrupted_run_leaves_no_temporary_file_and_no_result() {
    let directory = TestDirectory::new();
    directory.write_file("a.csv.gz", generate_large_gzip());
    fs::create_dir(directory.get_path("tmp")).unwrap();
    let mut run = directory
        .build_command(MYRMEX, "run groups a.csv.gz --out result")
        .env("TMPDIR", directory.get_path("tmp"))
        .spawn()
        .unwrap();
    let has_started = |scratch: &String| directory.get_path(&format!("tmp/{scratch}/0")).exists();
    wait_until("the run begins", || directory.list_files("tmp").into_iter().find(has_started));
    send_signal(run.id(), "INT");
    assert!(!run.wait().unwrap().success());
    assert_eq!(
        (directory.list_files(""), directory.list_files("tmp")),
        (vec!["a.csv.gz".into(), "tmp".into()], vec![])
    );
}
