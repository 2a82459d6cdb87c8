//! Runs every stage of the registry under the default policy, at the extremes of every option, and joins each
//! partial and each result to the raw rows. No stage, phase or option is listed here.

mod datasets;
mod option_sweep;
mod planted_leak;
mod raw_rows;

use std::collections::BTreeSet;

use clap::Parser;
use myrmex_engine::{Registry, StageOutput};
use myrmex_model::record_filter::RecordFilter;
use myrmex_support::keyfile::LOCAL_KEY;
use serde_json::{Map, Value, json};

use super::embedded_nodes::EmbeddedNodes;
use super::harness::{Cluster, get_current_epoch, read_current_key};
use crate::fixtures::{MYRMEX, StageResult};
use datasets::{Dataset, generate_fixes, generate_passes};
use option_sweep::sweep_options;
use raw_rows::{Exposure, RawRows};

const MAX_TIMED_ROW_COUNT: usize = 200;
const MAX_DRIVEWAY_PERCENT: usize = 2;

#[derive(Parser)]
#[command(no_binary_name = true)]
struct FilterOptions {
    #[command(flatten)]
    filter: RecordFilter,
}

/// Returns a description of the rule that `exposure` breaks, if any.
fn find_violation(exposure: &Exposure, raw_rows: &RawRows) -> Option<String> {
    let timed_rows = exposure.count_timed_rows();
    let driveway_count = exposure.driveway_indexes.len();
    if timed_rows.values().sum::<usize>() > MAX_TIMED_ROW_COUNT {
        Some(format!("timed rows {timed_rows:?}"))
    } else if 100 * driveway_count > MAX_DRIVEWAY_PERCENT * raw_rows.driveways.len() {
        Some(format!("{driveway_count} driveways"))
    } else {
        None
    }
}

fn convert_output(output: &StageOutput) -> Value {
    let mut parts = Map::new();
    for table in output.tables.iter().chain(&output.private_tables).chain(&output.visualizations.tables) {
        let convert_row = |index| {
            let values = table.row(index);
            let geometry = table.build_geometry(index, &values).map(|geometry| geometry.paths);
            let cells =
                table.columns.iter().zip(values).map(|(&column, value)| (column, json!(value.to_string())));
            Value::from_iter(cells.chain([("geometry", json!(geometry))]))
        };
        parts.insert(table.name.into(), (0..table.row_count).map(convert_row).collect());
    }
    for layer in &output.layers {
        let features = layer.features.iter().map(|feature| {
            json!([
                feature.properties,
                Vec::from_iter(feature.path.iter().map(|point| [point.lon, point.lat]))
            ])
        });
        parts.insert(format!("{} layer", layer.name), features.collect());
    }
    parts.into()
}

/// Parses every file of a result, and the data in its report.
fn convert_files(result: &StageResult) -> Value {
    let names = result.read_summary()["files"].take();
    let convert_file = |name: &str| -> Value {
        match name.rsplit_once('.').unwrap().1 {
            "csv" => {
                let mut reader = csv::Reader::from_path(result.directory.join(name)).unwrap();
                let header = reader.headers().unwrap().clone();
                reader.records().map(|row| Value::from_iter(header.iter().zip(&row.unwrap()))).collect()
            }
            "json" | "geojson" => serde_json::from_str(&result.read_text(name)).unwrap(),
            "html" => {
                let report = result.read_text(name);
                let data = report.split_once(r#"type="application/json">"#).unwrap().1;
                serde_json::from_str(data.split_once('<').unwrap().0).unwrap()
            }
            extension => panic!("cannot join a .{extension} file to the raw rows"),
        }
    };
    names.as_array().unwrap().iter().flat_map(Value::as_str).map(|name| (name, convert_file(name))).collect()
}

/// Runs jobs on nodes in this process, where their partials can be read.
struct JobInspector {
    nodes: EmbeddedNodes,
    raw_rows: RawRows,
    job_count: usize,
    violations: Vec<String>,
}

impl JobInspector {
    fn new(registry: Registry, dataset: &Dataset) -> Self {
        Self {
            nodes: EmbeddedNodes::new(registry, &dataset.directory, dataset.sites),
            raw_rows: RawRows::new(
                &dataset.records,
                dataset.driveways.clone(),
                &LOCAL_KEY.derive_epoch_key(get_current_epoch()),
            ),
            job_count: 0,
            violations: Vec::new(),
        }
    }

    /// Returns whether the job succeeded. The rounds of a job that fails are inspected too.
    fn inspect_job(&mut self, stage: &str, options: &[String], filter: &str) -> bool {
        self.job_count += 1;
        let example_options = self.nodes.registry.get_stage(stage).unwrap().example_options;
        let options =
            Vec::from_iter(example_options.iter().copied().chain(options.iter().map(String::as_str)));
        let record_filter = FilterOptions::parse_from(filter.split_whitespace()).filter;
        let output = self.nodes.run_job(&self.job_count.to_string(), stage, &options, &record_filter);
        let mut exposure = Exposure::default();
        for recorded in &self.nodes.rounds {
            // A partial may refer to the vehicles of its broadcast by index.
            let broadcast = (recorded.phase.inspect_broadcast)(&recorded.round.broadcast).unwrap();
            let vehicles = self.raw_rows.find_vehicles(&broadcast);
            for partial in &recorded.partials {
                let partial = (recorded.phase.inspect_partial)(partial).unwrap();
                self.raw_rows.join_value(&partial, recorded.round.phase, &vehicles, &mut exposure);
            }
        }
        if let Ok(output) = &output {
            self.raw_rows.join_value(&convert_output(output), "result", &BTreeSet::new(), &mut exposure);
        }
        if let Some(violation) = find_violation(&exposure, &self.raw_rows) {
            self.violations.push(format!("{stage} {} {filter}: {violation}", options.join(" ")));
        }
        output.is_ok()
    }

    /// Sweeps each stage that accepts the dataset. Returns its default command line, and two that combine extremes.
    fn sweep_stages(&mut self, dataset: &Dataset) -> Vec<String> {
        let filters = [
            format!("--area {}", dataset.small_area),
            "--from 2024-03-05T08:00 --to 2024-03-05T09:00".into(),
        ];
        let mut command_lines = Vec::new();
        for stage in self.nodes.registry.clone().iter_stages() {
            let is_accepted = self.inspect_job(stage.name, &[], "");
            assert!(
                !stage.is_reveal || self.nodes.rounds.is_empty(),
                "a site answered the reveal {}",
                stage.name
            );
            if !is_accepted {
                continue;
            }
            let combinations = sweep_options(stage, |options| self.inspect_job(stage.name, options, ""));
            for options in [Vec::new()].into_iter().chain(combinations.into_iter().take(2)) {
                for filter in &filters {
                    self.inspect_job(stage.name, &options, filter);
                }
                command_lines.push(format!(
                    "{}{} {}",
                    stage.name,
                    stage.format_example_options(),
                    options.join(" ")
                ));
            }
        }
        command_lines
    }
}

/// Returns the stages that accept the dataset.
fn assert_no_disclosure(dataset: Dataset) -> BTreeSet<String> {
    let mut inspector = JobInspector::new(myrmex_stages::registry(), &dataset);
    let command_lines = inspector.sweep_stages(&dataset);
    let JobInspector { mut violations, job_count, .. } = inspector;
    println!("{job_count} jobs in this process, and {} on a cluster", command_lines.len());

    let mut cluster = Cluster::start_in(dataset.directory, "");
    dataset.sites.iter().for_each(|site| cluster.add_node(site, "", ""));
    cluster.wait_until_online();
    let key = read_current_key(&cluster.directory.get_path("key"));
    let raw_rows = RawRows::new(&dataset.records, dataset.driveways, &key);
    for command_line in &command_lines {
        cluster.directory.run_command(MYRMEX, &format!("submit {command_line} --data centre --out result"));
        let mut exposure = Exposure::default();
        let files = convert_files(&cluster.directory.open_result("result"));
        raw_rows.join_value(&files, "", &BTreeSet::new(), &mut exposure);
        violations.extend(
            find_violation(&exposure, &raw_rows)
                .map(|violation| format!("submit {command_line}: {violation}")),
        );
    }
    assert!(violations.is_empty(), "{violations:#?}");
    command_lines.iter().flat_map(|command_line| command_line.split(' ').next()).map(String::from).collect()
}

#[test]
fn no_stage_discloses_records_or_driveways_at_any_option() {
    let threads = [generate_passes, generate_fixes]
        .map(|generate| std::thread::spawn(move || assert_no_disclosure(generate())));
    let stages: BTreeSet<String> = threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
    let registry = myrmex_stages::registry();
    let expected = registry.iter_stages().filter(|stage| !stage.is_reveal);
    assert_eq!(stages, expected.map(|stage| stage.name.into()).collect());
}

#[test]
fn a_new_stage_that_leaks_at_one_extreme_is_caught() {
    let dataset = generate_passes();
    let mut inspector =
        JobInspector::new(Registry::default().with_stage::<planted_leak::SlotList>(), &dataset);
    assert!(inspector.inspect_job("slots", &[], "") && inspector.violations.is_empty());
    inspector.sweep_stages(&dataset);
    assert!(
        inspector.violations[0].starts_with("slots --slot=1ms : timed rows"),
        "{:?}",
        inspector.violations
    );
}

#[test]
fn each_loosened_rule_is_caught() {
    let [passes, fixes] = [generate_passes(), generate_fixes()];
    for (dataset, policy, stage, options, expected) in [
        (&passes, "limits.trip-step-minutes = 0", "plates", "", "\"sightings/"),
        (&passes, "limits.trip-step-minutes = 0", "plates", "", "\"presence/"),
        (&passes, "limits.trip-step-minutes = 0", "companions", "", "\"recount/"),
        (&fixes, "limits.trip-step-minutes = 0", "trips", "", "\"result/trips/"),
        (
            &fixes,
            "limits.trip-step-minutes = 0",
            "companions",
            "--distance=10km --duration=1min",
            "\"spells/",
        ),
        (&fixes, "limits.max-vehicle-percent = 100", "areas", "--k=100", "driveways"),
    ] {
        for site in dataset.sites {
            dataset.directory.write_file(&format!("{site}/policy.toml"), policy);
        }
        let mut inspector = JobInspector::new(myrmex_stages::registry(), dataset);
        assert!(inspector.inspect_job(
            stage,
            &Vec::from_iter(options.split_whitespace().map(String::from)),
            ""
        ));
        assert!(
            inspector.violations.concat().contains(expected),
            "{stage} under {policy}: {:?}",
            inspector.violations
        );
    }
}
