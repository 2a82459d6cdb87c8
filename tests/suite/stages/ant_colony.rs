//! Each MCR-ACA parameter of the paper changes the ants' decisions.

use myrmex_model::time::{HOUR, SECOND};
use serde_json::Value;

use crate::fixtures::{MONDAY, PASS_HEADER, TestDirectory, format_pass, run_stage};

/// Runs `classes` and returns its per-round metrics. Traffic rises for two hours, so that ants that start at
/// low density have long walks. One isolated pass has an abandoned walk of length zero, which lowers d_g to
/// R.
fn run_on_rising_traffic(options: &str) -> Vec<Value> {
    let mut rows = PASS_HEADER.to_owned() + &format_pass("LONE", MONDAY + 20 * HOUR, "Gate");
    for cell in 0..32 {
        (0..=cell).for_each(|vehicle| {
            rows += &format_pass(&format!("C{vehicle}"), MONDAY + 7 * HOUR + cell * 225 * SECOND, "Gate")
        });
    }
    let directory = TestDirectory::new();
    let summary =
        run_stage(&format!("classes {options}"), &[directory.write_file("slope.csv", rows)]).read_summary();
    summary["figures"]["ant_rounds"].as_array().unwrap().clone()
}

fn get_count(round: &Value, key: &str) -> u64 {
    round[key].as_u64().unwrap()
}

#[test]
fn the_broadcast_path_budget_causes_abandoned_walks() {
    // Without pheromone, only d_g differs between rounds.
    let rounds = run_on_rising_traffic("--alpha 0");
    assert_eq!((&rounds[0]["path_budget"], &rounds[1]["path_budget"]), (&Value::Null, &Value::from(1.0)));
    assert_eq!(get_count(&rounds[0], "abandoned"), 1);
    assert!(get_count(&rounds[1], "abandoned") > 200);
    assert_eq!(
        get_count(&run_on_rising_traffic("--alpha 0 --path-budget 1")[0], "abandoned"),
        get_count(&rounds[1], "abandoned")
    );
}

#[test]
fn a_lower_p0_assigns_records_sooner() {
    let low_p0 = run_on_rising_traffic("--p0 0.05");
    let high_p0 = run_on_rising_traffic("--p0 0.95");
    assert_eq!((get_count(&low_p0[0], "put_down_at_once"), get_count(&low_p0[1], "abandoned")), (528, 1));
    assert!(get_count(&high_p0[0], "put_down_at_once") < 50 && get_count(&high_p0[1], "abandoned") > 200);
}

#[test]
fn faster_evaporation_increases_the_pheromone_contrast() {
    let slow = run_on_rising_traffic("--rho 0.01 --alpha 1");
    let fast = run_on_rising_traffic("--rho 0.9 --alpha 1");
    assert_eq!(slow[0], fast[0]);
    assert_eq!(get_count(&fast[1], "abandoned"), 1);
    assert!(get_count(&slow[1], "abandoned") > 200);
}

#[test]
fn rounds_end_on_convergence_or_at_max_rounds() {
    let rounds = run_on_rising_traffic("--rho 0.01 --alpha 1");
    let movements: Vec<f64> =
        rounds[1..].iter().map(|round| round["centres_moved"].as_f64().unwrap()).collect();
    assert!(
        movements.len() > 1 && movements[movements.len() - 1] <= movements[movements.len() - 2],
        "{movements:?}"
    );
    assert_eq!(run_on_rising_traffic("--rho 0.01 --alpha 1 --max-rounds 2").len(), 2);
    assert_eq!(run_on_rising_traffic("--max-rounds 1").len(), 1);
}

#[test]
fn a_day_of_steady_traffic_does_not_chain_into_one_class() {
    let directory = TestDirectory::new();
    // Bursts at alternate sites, each within R of the next.
    let write_site = |name: &str, offset: i64| {
        let rows = (0..48 * 3).map(|index| {
            format_pass(&format!("C{index}"), MONDAY + (index / 3 * 1700 + offset) * SECOND, "Gate")
        });
        directory.write_file(name, PASS_HEADER.to_owned() + &rows.collect::<String>())
    };
    let sites = [write_site("a.csv", 0), write_site("b.csv", 850)];
    let merged = run_stage("classes --shared-checkpoints", &sites).read_table("classes");
    assert!(
        merged.len() == 48 && merged.iter().all(|class| class["records"] == "6" && class["sites"] == "2")
    );
    assert_eq!(
        run_stage("classes", &sites).read_table("classes").len(),
        96,
        "a name alone does not make two checkpoints one"
    );
}

#[test]
fn the_paper_preset_separates_plates_and_explicit_options_override_it() {
    let directory = TestDirectory::new();
    let rows = [("A", 0), ("A", 60), ("B", 30), ("B", 1_000_000)]
        .map(|(plate, second)| format_pass(plate, MONDAY + second * SECOND, "Gate"));
    let sites = [directory.write_file("a.csv", PASS_HEADER.to_owned() + &rows.concat())];
    let paper = run_stage("classes --preset paper", &sites);
    let classes: Vec<_> = paper
        .read_table("classes")
        .iter()
        .map(|row| format!("{} {} {}", row["vehicle"], row["records"], row["time"]))
        .collect();
    assert_eq!(classes.len(), 3);
    assert_eq!(classes[0], "A 2 2024-03-04T00:00:30");
    let params = paper.read_summary()["params"].clone();
    assert_eq!([&params["radius"], &params["p0"], &params["time_weight"]], [0.006, 0.441, 0.3]);
    assert_eq!(params["time_scale"], "range");
    assert_eq!(
        run_stage("classes --preset paper --plate-weight 0", &sites).read_table("classes")[0]["records"],
        "3"
    );
    assert_eq!(run_stage("groups --preset paper", &sites).read_summary()["params"]["cycle"], "day");
}
