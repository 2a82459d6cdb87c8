//! Runs every stage on several sites, and checks in each round that Combine is associative and commutative.
//! Every intermediate partial passes through the codec, as it does at a relay.

use std::collections::BTreeSet;
use std::path::PathBuf;

use myrmex_engine::{AnyPartial, Disclosure, Job, PhaseEntry, Registry, Round, RoundExecutor};
use myrmex_model::record_filter::RecordFilter;
use myrmex_model::time::{DAY, MINUTE};
use myrmex_model::{Error, Result, codec};
use myrmex_node::execution::Worker;
use myrmex_storage::Snapshot;
use myrmex_support::keyfile::LOCAL_KEY;

use crate::fixtures::pass_generator::{FAR_COLUMN, TrafficGenerator, build_route, make_timestamp};
use crate::fixtures::track_generator::TrackGenerator;
use crate::fixtures::{FIX_HEADER, NODE, TestDirectory, open_worker};

/// Asserts that all orders and groupings of three partials give the same bytes, and that the empty partial is
/// the identity.
fn assert_combine_laws(name: &str, phase: PhaseEntry, partials: &[Vec<u8>; 3]) {
    let combine = |partials: &[&[u8]]| {
        (phase.combine)(partials.iter().map(|partial| (phase.decode)(partial).unwrap()).collect()).unwrap()
    };
    let expected = combine(&[&combine(&[&partials[0], &partials[1]]), &partials[2]]);
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let [a, b, c] = order.map(|index| &partials[index][..]);
        assert!(
            combine(&[&combine(&[a, b]), c]) == expected,
            "{name}: (a + b) + c differs in order {order:?}"
        );
        assert!(
            combine(&[a, &combine(&[b, c])]) == expected,
            "{name}: a + (b + c) differs in order {order:?}"
        );
    }
    let identity = combine(&[]);
    assert!(combine(&[&identity, &expected]) == expected, "{name}: default + a differs from a");
    assert!(combine(&[&expected, &identity]) == expected, "{name}: a + default differs from a");
}

struct CheckingExecutor<'a> {
    registry: &'a Registry,
    stage: &'a str,
    workers: [Worker; 3],
    /// The phases in which at least two sites sent a non-empty partial, or whose partial is `()`.
    checked_phases: &'a mut BTreeSet<&'static str>,
}

impl RoundExecutor for CheckingExecutor<'_> {
    fn execute_round(&mut self, round: Round) -> Result<Vec<AnyPartial>> {
        let phase = self.registry.get_phase(self.stage, round.phase)?;
        let [a, b, c] = self.workers.each_mut().map(|worker| {
            let partial = worker.run_round(phase, &round.broadcast, &|_| Ok(()));
            partial.map_err(|error| Error::Invalid(format!("{error:#}")))
        });
        let partials = [a?, b?, c?];
        assert_combine_laws(round.phase, phase, &partials);
        let identity = (phase.combine)(Vec::new())?;
        let is_unit_type = codec::read_decompressed_size(&identity)? == 0;
        if is_unit_type || partials.iter().filter(|&partial| *partial != identity).count() >= 2 {
            self.checked_phases.insert(round.phase);
        }
        partials.iter().map(|partial| (phase.decode)(partial)).collect()
    }

    fn allows_disclosure(&self, _: Disclosure) -> bool {
        true
    }
}

/// Writes passes with a group, a convoy, a misread plate, a clone, two skewed clocks and an anomalous vehicle.
fn write_pass_sites(directory: &TestDirectory) -> Vec<PathBuf> {
    let mut traffic = TrafficGenerator::with_background_traffic(150, 28);
    let route = build_route((0, 0), (5, 2));
    let far_route = build_route((FAR_COLUMN, 0), (FAR_COLUMN + 4, 0));
    for day in 0..28 {
        traffic.add_trip(&["GROUP80", "GROUP22", "GROUP33"], make_timestamp(day, 7, 30), &route);
        traffic.add_trip(&["CONVOY1", "CONVOY2"], make_timestamp(day, 9 + day % 11, day), &route);
        traffic.add_trip(&["CLONE11"], make_timestamp(day, 12, 0), &route);
        traffic.add_trip(&["CLONE11", "FAR2222", "FAR3333"], make_timestamp(day, 12, 0), &far_route);
    }
    traffic.add_trip(&["GROUP22"], make_timestamp(20, 3, 0), &build_route((7, 7), (0, 7)));
    for read in &mut traffic.reads {
        let day = (read.time - make_timestamp(0, 0, 0)).div_euclid(DAY);
        match (read.plate.as_str(), read.junction, day) {
            ("GROUP80", (2, 0), 4) | ("GROUP80", (3, 0), 13) => read.plate = "GROUPB0".into(),
            (_, (3, 4) | (5, 5), _) => read.time += 9 * MINUTE,
            _ => {}
        }
    }
    traffic.write_sites(directory)
}

/// Writes tracks that travel together, of which some are split between two sites.
fn write_fix_sites(directory: &TestDirectory) -> Vec<PathBuf> {
    let tracks = TrackGenerator::with_shuttles([8.0, 50.0], 24, 1);
    let mut sites = [(); 3].map(|()| FIX_HEADER.to_owned());
    for (row_index, row) in tracks.iter_rows().enumerate() {
        sites[row_index / 1000 % 3] += row;
    }
    sites
        .iter()
        .enumerate()
        .map(|(index, text)| directory.write_file(&format!("fleet-{index}.csv"), text))
        .collect()
}

fn ingest_shards(directory: &TestDirectory, sites: Vec<PathBuf>) -> [PathBuf; 3] {
    let shards = sites.iter().map(|site| {
        let shard = site.with_extension("shard");
        directory.run_command(NODE, &format!("ingest --data {} {}", shard.display(), site.display()));
        shard
    });
    shards.collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn combine_is_associative_and_commutative_in_every_phase() {
    let directory = TestDirectory::new();
    let pass_shards = ingest_shards(&directory, write_pass_sites(&directory));
    let fix_shards = ingest_shards(&directory, write_fix_sites(&directory));
    let registry = myrmex_stages::registry();
    let mut checked_phases = BTreeSet::new();
    let mut run_job = |command_line: &str, shards: &[PathBuf; 3]| {
        let arguments: Vec<&str> = command_line.split(' ').collect();
        let stage = registry.get_stage(arguments[0])?;
        let workers = shards.each_ref().map(|shard| {
            let name = shard.file_stem().unwrap().to_str().unwrap();
            open_worker(name, &directory, Snapshot::open(shard).unwrap(), &RecordFilter::default()).unwrap()
        });
        let checked_phases = &mut checked_phases;
        let mut executor =
            CheckingExecutor { registry: &registry, stage: stage.name, workers, checked_phases };
        (stage.run_job)(&stage.parse(&arguments[1..])?, &mut Job::new(&mut executor)).map(drop)
    };

    for stage in registry.iter_stages() {
        let results = [&pass_shards, &fix_shards]
            .map(|shards| run_job(&(stage.name.to_owned() + &stage.format_example_options()), shards));
        assert!(
            results.iter().any(Result::is_ok),
            "{} runs on neither passes nor fixes: {results:?}",
            stage.name
        );
    }
    let vehicle = LOCAL_KEY.pseudonymise_plate("GROUP22").vehicle;
    for command_line in [
        &format!("periods --vehicle {vehicle}"),
        "companions --vehicle CONVOY1",
        "search --vehicle GROUP?0 --fuzzy",
        "search --visited Gate\u{a0}0-0@2024-03-05/08:00 Gate\u{a0}1-0@2024-03-05/08:00",
    ] {
        run_job(command_line, &pass_shards).unwrap();
    }

    let phases = registry.iter_phases().map(|(name, _)| name);
    let unchecked: BTreeSet<_> = phases.filter(|name| !checked_phases.contains(name)).collect();
    assert!(unchecked.is_empty(), "no job above gives two sites a partial in the phases {unchecked:?}");
}
