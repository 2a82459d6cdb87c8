//! A node limits what `plates` sends, whatever tasks a coordinator builds.

use std::collections::{BTreeMap, BTreeSet};

use myrmex_engine::StageOutput;
use myrmex_model::record_filter::RecordFilter;
use myrmex_model::{Result, codec};

use super::embedded_nodes::EmbeddedNodes;
use crate::fixtures::pass_generator::{FAR_COLUMN, TrafficGenerator};
use crate::fixtures::{NODE, TestDirectory, assert_contains_all};
use crate::stages::plates::add_clone;

const SITES: [&str; 3] = ["even", "odd", "far"];
const CLONE_COUNT: usize = 15;

/// The wire type of a read: instant, UTC offset and checkpoint.
type WireRead = (i64, i16, u32);
type WireReadPartial = (BTreeMap<String, Vec<(u64, Vec<WireRead>)>>, u64);
type WireEvidenceRequest = (BTreeMap<String, Vec<u32>>, Vec<Option<[f64; 3]>>, bool);

/// Sends every round under one job id.
struct ForgingCoordinator {
    directory: TestDirectory,
    nodes: EmbeddedNodes,
    /// The distinct reads that each site has sent.
    received_reads: BTreeMap<String, BTreeSet<(u64, WireRead)>>,
}

impl ForgingCoordinator {
    fn new() -> Self {
        let directory = TestDirectory::new();
        let mut traffic = TrafficGenerator::new();
        for index in 0..CLONE_COUNT {
            add_clone(
                &mut traffic,
                &format!("CLONE{index}-{index}"),
                &Vec::from_iter(0..30),
                (FAR_COLUMN, 7),
            );
        }
        traffic.write_sites(&directory);
        for site in SITES {
            directory.run_command(NODE, &format!("ingest --data {site} sites/{site}"));
        }
        let nodes = EmbeddedNodes::new(myrmex_stages::registry(), &directory, &SITES);
        Self { directory, nodes, received_reads: BTreeMap::new() }
    }

    fn run_plates(&mut self, options: &[&str], from: &str) -> Result<StageOutput> {
        let filter = RecordFilter { from: from.parse().ok(), ..RecordFilter::default() };
        let output = self.nodes.run_job("forged", "plates", options, &filter);
        let read_rounds = self.nodes.rounds.iter().filter(|recorded| recorded.round.phase == "sightings");
        for partial in read_rounds.flat_map(|recorded| &recorded.partials) {
            for (site, vehicles) in codec::decode::<WireReadPartial>(partial)?.0 {
                let reads =
                    vehicles.iter().flat_map(|(vehicle, reads)| reads.iter().map(|&read| (*vehicle, read)));
                self.received_reads.entry(site).or_default().extend(reads);
            }
        }
        output
    }

    fn count_reads_by_site(&self) -> Vec<usize> {
        self.received_reads.values().map(BTreeSet::len).collect()
    }
}

#[test]
fn reads_are_capped_over_all_rounds_of_a_job_and_still_prove_the_clones() {
    let mut coordinator = ForgingCoordinator::new();
    for from in ["", ""] {
        let output = coordinator.run_plates(&[], from).unwrap();
        assert_eq!(output.metrics["clones"], CLONE_COUNT);
        assert!(output.metrics["reads_withheld"].as_u64() > Some(0));
        assert_contains_all(&output.hints.concat(), &["limits.max-clone-read-percent"]);
    }
    // Another filter reopens the session, and selects other reads.
    coordinator.run_plates(&[], "2024-03-13").unwrap();
    assert_eq!(coordinator.count_reads_by_site(), [500; 3]);

    for site in SITES {
        coordinator
            .directory
            .write_file(&format!("{site}/policy.toml"), "limits.max-clone-read-percent = 100");
    }
    assert!(!coordinator.run_plates(&[], "").unwrap().metrics.contains_key("reads_withheld"));
    assert!(coordinator.count_reads_by_site().iter().all(|&read_count| read_count > 700));
}

#[test]
fn the_speed_floor_applies_to_the_broadcast_and_not_to_the_params() {
    let mut coordinator = ForgingCoordinator::new();
    let error = coordinator.run_plates(&["--max-speed", "149km/h"], "").err().unwrap();
    assert_contains_all(&error.to_string(), &["limits.min-clone-speed-kmh"]);
    assert!(coordinator.received_reads.is_empty());
    assert_eq!(
        coordinator.run_plates(&["--max-speed", "150km/h"], "").unwrap().metrics["clones"],
        CLONE_COUNT
    );
}

#[test]
fn zones_of_single_checkpoints_are_refused() {
    let mut coordinator = ForgingCoordinator::new();
    coordinator.nodes.forge_round = |round| {
        if round.phase == "suspects" {
            let (mut sites, mut centres, is_masked): WireEvidenceRequest =
                codec::decode(&round.broadcast).unwrap();
            for zone in sites.values_mut().flatten() {
                centres.push(centres[*zone as usize]);
                *zone = centres.len() as u32 - 1;
            }
            round.broadcast = codec::encode(&(sites, centres, is_masked)).unwrap();
        }
    };
    assert_contains_all(&coordinator.run_plates(&[], "").err().unwrap().to_string(), &["zone assignment"]);
}

#[test]
fn a_request_for_unmasked_times_is_refused_in_every_phase() {
    let mut coordinator = ForgingCoordinator::new();
    coordinator.run_plates(&[], "").unwrap();
    /// `is_masked` is the last field of each request.
    fn clear_last_byte(round: &mut myrmex_engine::Round, phase: &str) {
        if round.phase == phase {
            let mut bytes = zstd::decode_all(&round.broadcast[..]).unwrap();
            assert_eq!(std::mem::take(bytes.last_mut().unwrap()), 1);
            round.broadcast = zstd::bulk::compress(&bytes, 1).unwrap();
        }
    }
    for forge_round in [
        |round: &mut _| clear_last_byte(round, "suspects"),
        |round: &mut _| clear_last_byte(round, "presence"),
        |round: &mut _| clear_last_byte(round, "sightings"),
    ] {
        coordinator.nodes.forge_round = forge_round;
        let error = coordinator.run_plates(&[], "").err().unwrap();
        assert_contains_all(&error.to_string(), &["masked", "limits.trip-step-minutes"]);
    }
}
