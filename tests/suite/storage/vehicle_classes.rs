//! The vehicle class: its column, its storage, and `--class`.

use myrmex_model::time::{DAY, HOUR, MINUTE};
use serde_json::json;

use crate::cluster::harness::Cluster;
use crate::fixtures::{
    MONDAY, MYRMEX, NODE, PASS_HEADER, TestDirectory, assert_contains_all, format_fix, generate_weekly_trips,
    run_stage,
};
use crate::storage::shards::{ingest_in_process, read_stored_rows};

const HEADER: &str = "plate,time,checkpoint,colour,Vehicle Type\n";

/// Returns weekly trips of `plates` that start at `hour`, each row extended by `cells`.
fn generate_rows(plates: &[&str], hour: i64, cells: &str) -> String {
    generate_weekly_trips(plates, MONDAY + hour * HOUR).replace('\n', &format!(",{cells}\n"))
}

/// Returns the rows of three trucks, one bus, and four vehicles of which one has no class.
fn generate_traffic() -> [String; 3] {
    [
        generate_rows(&["T1", "T2", "T3"], 8, "red,Truck"),
        generate_rows(&["B1"], 12, ",bus"),
        generate_rows(&["C1", "C2", "C3"], 17, "blue,car") + &generate_rows(&["U1"], 20, "red,NULL"),
    ]
}

#[test]
fn class_column_is_recognised_by_specific_names_only() {
    for (name, options, expected) in [
        ("vehicle_class", "", "\"bus\""),
        ("车型", "", "\"bus\""),
        ("type", "", "null"),
        ("class", "", "null"),
        ("type", "--columns class=type", "\"bus\""),
        ("vehicle type", "--columns class=@none", "null"),
    ] {
        for (header, location) in [("checkpoint", "Gate"), ("lon,lat", "8,50")] {
            let directory = TestDirectory::new();
            let rows = format!("A,2024-03-04 08:00,{location},bus\nB,2024-03-04 08:01,{location}\n");
            directory.write_file("a.csv", format!("vehicle,time,{header},{name}\n{rows}"));
            ingest_in_process(&directory, &format!("a.csv {options}")).unwrap();
            let rows = read_stored_rows(&directory, "shard");
            assert_contains_all(&rows[0], &[&format!("class: {expected}")]);
            assert_contains_all(&rows[1], &["class: null"]);
        }
    }
}

#[test]
fn class_filter_gives_the_result_of_the_selected_rows() {
    let directory = TestDirectory::new();
    let [trucks, bus, others] = generate_traffic();
    directory.write_file("selected/site.csv", [HEADER, &trucks, &bus].concat());
    directory.write_file("all/site.csv", [HEADER, &trucks, &bus, &others].concat());
    // Each ingest adds a class or a colour, and the erasure rewrites a chunk.
    for (index, rows) in [trucks + &generate_rows(&["GONE"], 9, "green,van"), others, bus].iter().enumerate()
    {
        directory.write_file(&format!("{index}.csv"), HEADER.to_owned() + rows);
        directory.run_command(NODE, &format!("ingest --data site {index}.csv"));
    }
    directory.run_command(NODE, "forget --data site GONE");
    for stage in ["classes --colour-weight match --min-density 0", "groups"] {
        let run = |arguments| {
            directory.run_command(MYRMEX, &format!("run {stage} {arguments} --out out"));
            directory.open_result("out").read_tables()
        };
        let expected = run("selected/site.csv");
        assert!(expected.values().any(|table| table.contains(",red,") || table.contains(",T1,")), "{stage}");
        assert_eq!(run("all/site.csv --class TRUCK,bus"), expected);
        assert_eq!(run("site --class truck --class Bus"), expected);
    }
    let error =
        directory.run_expecting_failure(MYRMEX, "run classes all/site.csv --class truck,tram --out out");
    assert_contains_all(&error, &["--class tram", "bus, car, Truck"]);
    directory.run_expecting_failure(MYRMEX, "run classes site --class truck, --out out");
}

#[test]
fn class_changes_no_unfiltered_result() {
    let directory = TestDirectory::new();
    let rows = generate_traffic().concat() + &generate_rows(&["V1", "V2"], 8, "red,van");
    let [actual, expected] = [HEADER, &HEADER.replace("Vehicle Type", "remark")].map(|header| {
        run_stage(
            "classes --colour-weight match",
            &[directory.write_file("site.csv", header.to_owned() + &rows)],
        )
        .read_tables()
    });
    assert_eq!(actual, expected);
}

#[test]
fn class_filter_selects_fixes() {
    let directory = TestDirectory::new();
    let rows = [("A", "bus"), ("B", "car"), ("C", "")].map(|(vehicle, class)| {
        let format_row =
            |minute| format_fix(vehicle, MONDAY + minute * MINUTE, 8.0 + minute as f64 / 200.0, 50.0);
        String::from_iter((0..20).map(format_row)).replace('\n', &format!(",{class}\n"))
    });
    directory.write_file("a.csv", "vehicle,time,lon,lat,vehicle class\n".to_owned() + &rows.concat());
    ingest_in_process(&directory, "a.csv").unwrap();
    for site in ["a.csv", "shard"] {
        directory.run_command(MYRMEX, &format!("run trips {site} --class CAR --out out"));
        assert_eq!(directory.open_result("out").read_columns("trips", &["vehicle"]), ["B"]);
    }
}

#[test]
fn records_that_differ_only_in_class_are_duplicates() {
    for (first_options, options) in [("--columns class=@none", ""), ("", "--columns class=@none")] {
        let directory = TestDirectory::new();
        let rows = ["red,", "red,truck", "red,van"].map(|cells| generate_rows(&["A"], 8, cells));
        directory.write_file("a.csv", HEADER.to_owned() + &rows.concat());
        assert_eq!(ingest_in_process(&directory, &format!("a.csv {first_options}")).unwrap().stored, 16);
        let report = ingest_in_process(&directory, &format!("a.csv {options}")).unwrap();
        assert_eq!((report.stored, report.notes.concat().contains("--replace")), (0, options.is_empty()));

        directory.run_command(NODE, "ingest --data shard a.csv --replace");
        let rows = read_stored_rows(&directory, "shard");
        assert!(rows.len() == 16 && rows.iter().all(|row| row.contains("class: \"truck\"")));
    }
}

#[test]
fn a_rollback_removes_the_classes_of_its_ingest() {
    let directory = TestDirectory::new();
    directory.write_file("a.csv", PASS_HEADER.to_owned() + &generate_weekly_trips(&["A"], MONDAY + DAY));
    directory.write_file("b.csv", HEADER.to_owned() + &generate_rows(&["B"], 8, "red,bus"));
    for file in ["a.csv", "b.csv"] {
        ingest_in_process(&directory, file).unwrap();
    }
    assert_eq!(directory.read_coverage("shard").classes, ["bus"]);
    directory.run_command(NODE, "rollback --data shard 2");
    let error = directory.run_expecting_failure(MYRMEX, "run classes shard --class bus --out out");
    assert_contains_all(&error, &["no record has a class"]);
}

#[test]
fn too_many_combinations_of_colour_and_class_are_refused() {
    let directory = TestDirectory::new();
    let rows = (0..300).map(|index| format!("V{index},2024-03-04 08:00,Gate,colour {index},class {index}\n"));
    directory.write_file("a.csv", HEADER.to_owned() + &String::from_iter(rows));
    assert_contains_all(
        &directory.run_expecting_failure(NODE, "ingest --data shard a.csv"),
        &["class=@none"],
    );
    assert_eq!(ingest_in_process(&directory, "a.csv --columns class=@none").unwrap().stored, 300);
}

#[test]
fn a_cluster_applies_the_class_filter_to_jobs_and_reveals() {
    let mut cluster = Cluster::start("");
    // The same plate has another class in the evening.
    let rows = generate_traffic().concat() + &generate_rows(&["T1"], 22, "red,van");
    cluster.directory.write_file("north.csv", HEADER.to_owned() + &rows);
    cluster
        .directory
        .write_file("south.csv", PASS_HEADER.to_owned() + &generate_weekly_trips(&["X", "Y", "Z"], MONDAY));
    for site in ["north", "south"] {
        cluster.directory.run_command(NODE, &format!("ingest --data {site} {site}.csv"));
        cluster.directory.write_file(&format!("{site}/policy.toml"), "reveal = true");
        cluster.add_node(site, "", "");
    }
    cluster.wait_until_online();

    let summary = cluster.run_job("groups --class truck").read_summary();
    assert_eq!([&summary["records"], &summary["scope"]["class"]], [&json!(48), &json!(["truck"])]);
    cluster.run_command("reveal 1 --group 1 --reason test --out revealed");
    let times = cluster.directory.open_result("revealed").read_columns("rows", &["time"]);
    assert!(times.len() == 48 && times.iter().all(|time| time.contains("T08:")), "{times:?}");

    for (class, is_different) in [("TRUCK", false), ("truck,car", true)] {
        let hints = cluster.run_job(&format!("groups --since 1 --class {class}")).read_hints();
        assert_eq!(hints.contains("vehicle classes differ"), is_different);
    }
    assert_contains_all(
        &cluster.run_expecting_failure("submit groups --class bus --out out"),
        &["enough vehicles"],
    );
    assert_contains_all(
        &cluster.run_expecting_failure("submit groups --class tram --out out"),
        &["bus, car, Truck, van"],
    );
}

#[test]
fn both_passes_of_a_row_have_its_class() {
    let directory = TestDirectory::new();
    let header = "plate,entry_time,entry_gate,exit_time,exit_gate,vehicle class";
    directory.write_file("a.csv", format!("{header}\nA,2024-03-04 08:00,G1,2024-03-04 08:30,G2,bus\n"));
    assert_eq!(ingest_in_process(&directory, "a.csv").unwrap().stored, 2);
    for row in read_stored_rows(&directory, "shard") {
        assert_contains_all(&row, &["class: \"bus\""]);
    }
}
