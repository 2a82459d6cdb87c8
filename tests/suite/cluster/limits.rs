//! A site refuses or coarsens the jobs that exceed its limits, until its policy loosens them.

use myrmex_model::random::SplitMix64;
use myrmex_model::time::HOUR;
use serde_json::{Value, json};

use super::harness::Cluster;
use crate::fixtures::pass_generator::{TrafficGenerator, build_route, make_timestamp};
use crate::fixtures::track_generator::{PlanarPosition, TrackGenerator};
use crate::fixtures::{NODE, Row, assert_contains_all, parse_number};

/// Starts a cluster whose only site, `a`, holds the records that `write_input` writes under the returned path.
fn start_site(write_input: impl FnOnce(&Cluster) -> &'static str) -> Cluster {
    let mut cluster = Cluster::start("");
    let input = write_input(&cluster);
    cluster.directory.run_command(NODE, &format!("ingest --data a {input}"));
    cluster.add_node("a", "", "");
    cluster.wait_until_online();
    cluster
}

fn start_fix_site(fleet: &TrackGenerator) -> Cluster {
    start_site(|cluster| {
        fleet.write_sites(&cluster.directory, "files", |_| 0);
        "files/0.csv"
    })
}

fn start_pass_site() -> Cluster {
    start_site(|cluster| {
        let mut traffic = TrafficGenerator::with_background_traffic(30, 14);
        for day in 0..14 {
            traffic.add_trip(&["PAIR11", "PAIR22"], make_timestamp(day, 4, 0), &build_route((7, 7), (0, 7)));
            traffic.add_trip(
                &["TRIO11", "TRIO22", "TRIO33"],
                make_timestamp(day, 22, 0),
                &build_route((0, 0), (7, 0)),
            );
        }
        traffic.write_sites(&cluster.directory);
        "sites/even"
    })
}

/// Asserts that the default policy refuses the job at submission because of `option`, and that setting the limit `key` to
/// `loose_value` allows it. Returns the violation from the audit log.
#[track_caller]
fn assert_limit(cluster: &Cluster, command_line: &str, option: &str, key: &str, loose_value: u32) -> Value {
    cluster.directory.write_file("a/policy.toml", "");
    let error = cluster.run_expecting_failure(&format!("submit {command_line} --detach"));
    let violation = cluster.read_audit_log("a").pop().unwrap()["limit"].take();
    assert_eq!(violation["key"], key, "{command_line}: {error}");
    assert_contains_all(violation["option"].as_str().unwrap(), &[option]);
    let [value, bound] = ["value", "bound"].map(|field| violation[field].as_str().unwrap());
    assert_contains_all(&error, &["site a", option, value, bound, &format!("limits.{key}")]);
    cluster.directory.write_file("a/policy.toml", format!("limits.{key} = {loose_value}"));
    cluster.run_job(command_line);
    violation
}

#[test]
fn options_on_passes_are_bounded() {
    let cluster = start_pass_site();
    for (command_line, option, key) in [
        ("plates --max-speed 1km/h --min-occasions 1", "--max-speed", "min-clone-speed-kmh"),
        ("classes --time-scale 30s", "--time-scale", "min-slot-minutes"),
        ("classes --time-weight 10000", "--time-scale", "min-slot-minutes"),
        ("groups --place-scale 20m", "--place-scale", "min-cell-metres"),
        ("forecast --window 8s", "--window", "min-slot-minutes"),
        ("hotspots --cell 10m", "--cell", "min-cell-metres"),
        ("hotspots --slot 1min", "--slot", "min-slot-minutes"),
        ("hotspots --merge 1km/301s", "--slot", "min-slot-minutes"),
        ("periods --slot-origin 2024-03-04T00:00:05", "--slot-origin", "min-slot-minutes"),
    ] {
        assert_limit(&cluster, command_line, option, key, 0);
    }
    assert_limit(&cluster, "groups --chance 1000", "--chance", "max-habit-chance", 1000);
}

#[test]
fn a_filter_off_the_grid_is_refused_with_the_nearest_allowed_values() {
    let cluster = start_pass_site();
    for (option, value, key, nearest) in [
        ("--to", "2024-03-06T08:00:05", "time-grid-minutes", "2024-03-06T09:00:00"),
        ("--from", "2024-03-06T08:30", "time-grid-minutes", "2024-03-06T08:00:00"),
        ("--area", "9.9995,0.9995,10.0612,1.07", "area-grid-degrees", "9.99,0.99,10.07,1.07"),
    ] {
        let violation = assert_limit(&cluster, &format!("hotspots {option} {value}"), option, key, 0);
        assert_contains_all(violation["bound"].as_str().unwrap(), &[nearest]);
        cluster.directory.write_file("a/policy.toml", "");
        cluster.run_job(&format!("hotspots {option} {nearest}"));
    }
}

#[test]
fn classes_of_identified_passes_count_as_a_reveal() {
    let cluster = start_pass_site();
    cluster.run_job("classes --plate-weight 0.0001");
    let one_day_job = "submit classes --plate-weight 0.0001 --from 2024-03-05 --to 2024-03-06 --out refused";
    assert_contains_all(&cluster.run_expecting_failure(one_day_job), &["--plate-weight", "at least 14 days"]);
    for options in ["--cycle none", "--time-scale 5min"] {
        let command_line = format!("classes --plate-weight 0.0001 {options}");
        assert_limit(&cluster, &command_line, "--plate-weight", "min-vehicle-time-minutes", 0);
    }
    cluster.directory.write_file("a/policy.toml", "reveal = true");
    let command_line = "classes --plate-weight 0.0001 --cycle none --time-scale 30s";
    cluster.run_expecting_failure(&format!("submit {command_line} --out refused"));
    cluster.run_job(&format!("{command_line} --reason theft"));
    let entry = cluster.read_audit_log("a").pop().unwrap();
    assert_eq!([&entry["event"], &entry["reason"]], ["revealed", "theft"]);
}

#[test]
fn a_group_below_min_vehicles_has_no_route_time_or_forecast() {
    let cluster = start_pass_site();
    let count_located = |group_size: &str| {
        let result = cluster.run_job("forecast");
        let mut groups = result.read_table("descriptions");
        groups.retain(|group| group["vehicles"] == group_size);
        assert!(!groups.is_empty());
        let is_selected = |number: &str| groups.iter().any(|group| group["group"] == number);
        let count_rows = |table, column: &str| {
            result
                .read_table(table)
                .iter()
                .filter(|row| is_selected(&row["group"]) && !row[column].is_empty())
                .count()
        };
        let features = result.read_features("routes");
        [
            count_rows("descriptions", "route"),
            count_rows("descriptions", "time"),
            count_rows("groups", "when"),
            count_rows("forecast", "time"),
            features
                .iter()
                .filter(|feature| is_selected(&feature["properties"]["group"].to_string()))
                .count(),
        ]
    };
    assert_eq!(count_located("2"), [0; 5]);
    assert!(!count_located("3").contains(&0));
    cluster.run_job("groups");
    let changes = cluster.run_job("groups --since 3").read_summary()["figures"]["changes"].take();
    assert_eq!([&changes["new"], &changes["changed"], &changes["gone"]], [0, 0, 0]);
    cluster.directory.write_file("a/policy.toml", "min-vehicles = 2");
    assert!(!count_located("2").contains(&0));
}

#[test]
fn explain_shows_the_rounds_that_a_job_sends_and_the_policys_decision() {
    let cluster = start_pass_site();
    let explain = |options: &str| cluster.directory.run_command(NODE, &format!("explain {options} --data a"));
    assert_contains_all(
        &explain("groups --out partials.jsonl"),
        &[
            "ants: aggregates",
            "habits: vehicle summaries",
            "vehicles.habits.checkpoint",
            "The site allows this job",
        ],
    );
    assert!(!cluster.directory.get_path("a/audit.jsonl").exists());

    cluster.run_job("groups");
    let partials = cluster.directory.read_file("partials.jsonl");
    let explained_phases =
        partials.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["phase"].take());
    let sent_entries = cluster.read_audit_log("a").into_iter().filter(|entry| entry["event"] == "sent");
    assert_eq!(
        Vec::from_iter(explained_phases),
        Vec::from_iter(sent_entries.map(|mut entry| entry["phase"].take()))
    );
    assert!(!partials.contains("TRIO11"));

    assert_contains_all(
        &explain("plates --max-speed 1km/h"),
        &["sightings:", "refuses", "limits.min-clone-speed-kmh"],
    );
    cluster.directory.write_file("a/policy.toml", r#"stages = ["classes"]"#);
    assert_contains_all(&explain("groups"), &["habits:", "does not allow the stage groups"]);
}

#[test]
fn options_on_fixes_are_bounded() {
    let cluster = start_fix_site(&TrackGenerator::with_shuttles([116.4, 39.9], 6, 1));
    for (command_line, option, key, loose_value) in [
        ("trips --gap 1s", "--gap", "min-gap-seconds", 0),
        ("trips --keep-noise", "--keep-noise", "min-trip-metres", 0),
        ("similar --k 4 --min-length 1m", "--min-length", "min-trip-metres", 1),
        ("similar --k 4 --stay-time 1s", "--stay-time", "min-stay-seconds", 0),
        ("areas --k 300 --restarts 1", "--k", "max-areas", 300),
        ("groups --cell 50m", "--cell", "min-vehicle-cell-metres", 50),
        ("segments --slot 1min", "--slot", "min-slot-minutes", 1),
    ] {
        assert_limit(&cluster, command_line, option, key, loose_value);
    }
}

#[test]
fn single_trips_are_rounded_and_an_inferred_gap_is_raised() {
    let cluster = start_fix_site(&TrackGenerator::with_shuttles([116.4, 39.9], 12, 1));
    let is_rounded = |trip: &Row| {
        let end_minute: u32 = trip["end"][14..16].parse().unwrap();
        trip["start"].ends_with(":00:00")
            && end_minute.is_multiple_of(5)
            && trip["end"].ends_with(":00")
            && parse_number(trip, "metres") % 100.0 == 0.0
    };
    for (command_line, table) in [("trips", "trips"), ("similar --k 4", "similar")] {
        cluster.directory.write_file("a/policy.toml", "");
        let rounded = cluster.run_job(command_line);
        let trips = rounded.read_table(table);
        assert!(trips.len() > 10 && trips.iter().all(is_rounded), "{trips:?}");
        assert_eq!(
            rounded.read_summary()["figures"]["trip_rounding"],
            json!({ "minutes": 60, "metres": 100 })
        );
        cluster
            .directory
            .write_file("a/policy.toml", "limits = { trip-step-minutes = 0, trip-step-metres = 0 }");
        assert!(!cluster.run_job(command_line).read_table(table).iter().any(is_rounded));
    }
    cluster.directory.write_file("a/policy.toml", "limits.min-gap-seconds = 86400");
    let result = cluster.run_job("trips");
    assert_eq!(result.read_metric("raised_gap_seconds"), 86400.0);
    assert!(result.read_summary()["figures"]["cutting"]["trips_by_gap"] == 12);
}

#[test]
fn no_area_centre_lies_on_a_driveway() {
    // Each car parks at its own driveway, after driving along a street that passes the others.
    let mut fleet = TrackGenerator::new([116.4, 39.9]);
    let mut rng = SplitMix64::new(1, &[]);
    let driveways: Vec<PlanarPosition> = (0..50)
        .map(|index| {
            [f64::from(index % 10) * 400.0 + 50.0 * rng.sample_normal(), f64::from(index / 10) * 500.0]
        })
        .collect();
    for (index, &driveway) in driveways.iter().enumerate() {
        let street_ends = [-500.0, 4200.0].map(|east| [east, driveway[1] + 8.0]);
        let vehicle = fleet.add_vehicle(&format!("CAR-{index}"), street_ends[0]);
        vehicle.drive_through(&[street_ends[1], driveway]).park_for(30).add_sampling_gap(HOUR);
    }
    let cluster = start_fix_site(&fleet);
    let count_exposed = || {
        let areas = cluster.run_job("areas --k 100").read_table("areas");
        assert!(!areas.is_empty());
        let is_exposed = |driveway: &&PlanarPosition| {
            areas.iter().any(|area| fleet.compute_distance(area, "", **driveway) < 10.0)
        };
        driveways.iter().filter(is_exposed).count()
    };
    let default_count = count_exposed();
    cluster.directory.write_file("a/policy.toml", "limits.max-vehicle-percent = 100");
    let loosened_count = count_exposed();
    println!("exposed driveways: {default_count} by default, {loosened_count} without the limit");
    assert!(default_count <= 1 && loosened_count >= 25);
}
