//! A stage receives every fix once and in order, from files and from shards.

use std::collections::{BTreeMap, BTreeSet};

use myrmex_engine::{
    Disclosure, Job, Partition, Partitioning, Phase, PhaseRegistry, Registry, Stage, StageOutput, Table,
    merge_sorted,
};
use myrmex_model::Result;
use myrmex_model::codec;
use myrmex_model::record::Fix;
use myrmex_model::record_filter::RecordFilter;
use myrmex_model::time::HOUR;
use myrmex_node::execution::Worker;
use myrmex_stages::shared::global_catalog::{CatalogPhase, GlobalCatalog};
use myrmex_storage::Snapshot;
use proptest::prelude::*;
use serde::{Deserialize, Serialize};

use crate::fixtures::{
    FIX_HEADER, MONDAY, MYRMEX, NODE, PASS_HEADER, TestDirectory, assert_contains_all,
    create_proptest_config, format_fix, format_pass, open_worker, run_stage_with,
};

/// A test stage that outputs every batch of fixes that it receives.
struct Batches;

#[derive(clap::Args, Serialize, Deserialize)]
struct Params {
    #[arg(long)]
    by_time: bool,
}

impl Stage for Batches {
    const NAME: &str = "batches";
    const ABOUT: &str = "A stage for tests";
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        phases.add_phase::<CatalogPhase>().add_phase::<Self>();
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        GlobalCatalog::collect_from_sites(job, false)?.require_record_type::<Fix>()?;
        let batches = job.run_round::<Self>(&params.by_time)?;
        Ok(StageOutput {
            tables: vec![
                Table::from_items("batches", batches).with_column("fixes", |batch| batch.clone()).build(),
            ],
            ..StageOutput::default()
        })
    }
}

impl Phase for Batches {
    const NAME: &str = "batches";
    const DISCLOSURE: Disclosure = Disclosure::Records;
    type Broadcast = bool;
    type Partial = Vec<String>;
    type State = ();

    fn get_partitioning(&by_time: &bool) -> Partitioning {
        if by_time {
            Partitioning::ByTime { overlap: 2 * HOUR }
        } else {
            Partitioning::ByVehicle { by_instant: true }
        }
    }

    fn map(_: &bool, partition: &Partition<'_>, (): &mut ()) -> Result<Vec<String>> {
        let mut batches = Vec::new();
        partition.scan_fixes(|fixes| {
            let owned_fixes = fixes.iter().filter(|fix| partition.owns_record(*fix));
            batches.push(
                owned_fixes
                    .map(|record| {
                        format_fix(&partition.get_plate(record).read, record.wall_clock(), record.x, record.y)
                    })
                    .collect(),
            );
        })?;
        batches.sort();
        Ok(batches)
    }

    fn combine(into: &mut Vec<String>, other: Vec<String>) {
        merge_sorted(into, other);
    }
}

fn create_registry() -> Registry {
    Registry::default().with_stage::<Batches>()
}

/// Runs one round on `worker`, and returns each vehicle's fixes as CSV rows.
pub fn read_tracks(worker: &mut Worker) -> anyhow::Result<Vec<String>> {
    let partial = worker.run_round(
        create_registry().get_phase("batches", "batches")?,
        &codec::encode(&false)?,
        &|_| Ok(()),
    )?;
    Ok(codec::decode(&partial)?)
}

pub fn read_shard_tracks(directory: &TestDirectory, shard: &str) -> Vec<String> {
    read_tracks(
        &mut open_worker(
            "site",
            directory,
            Snapshot::open(&directory.get_path(shard)).unwrap(),
            &RecordFilter::default(),
        )
        .unwrap(),
    )
    .unwrap()
}

proptest! {
    #![proptest_config(create_proptest_config(16))]

    #[test]
    fn both_views_give_every_fix_once_and_in_order(
        rows in prop::collection::vec((0..6u8, 0..72i64, 1..4u8), 1..120),
        memory_bytes in prop::sample::select(&[0, usize::MAX][..]),
    ) {
        let directory = TestDirectory::new();
        let format_row = |&(vehicle, hour, lon): &(u8, i64, u8)| {
            format_fix(&format!("V{vehicle}"), MONDAY + hour * HOUR, lon.into(), 50.5)
        };
        let file = directory
            .write_file("a.csv", FIX_HEADER.to_owned() + &rows.iter().map(format_row).collect::<String>());
        directory.run_command(NODE, "ingest --data shard a.csv");
        let mut expected = BTreeMap::<u8, String>::new();
        BTreeSet::from_iter(&rows)
            .into_iter()
            .for_each(|row| *expected.entry(row.0).or_default() += &format_row(row));
        for site in [file, directory.get_path("shard")] {
            let read_batches = |line| -> Vec<String> {
                let result =
                    run_stage_with(create_registry(), line, std::slice::from_ref(&site), memory_bytes)
                        .unwrap();
                result.read_table("batches").iter().map(|row| row["fixes"].clone()).collect()
            };
            prop_assert_eq!(read_batches("batches"), Vec::from_iter(expected.values().cloned()));
            let by_time = read_batches("batches --by-time");
            prop_assert!(by_time.iter().all(|batch| batch.lines().is_sorted_by_key(|line| &line[3..22])));
            let mut lines: Vec<&str> = by_time.iter().flat_map(|batch| batch.lines()).collect();
            lines.sort();
            prop_assert_eq!(lines, Vec::from_iter(expected.values().flat_map(|track| track.lines())));
        }
    }
}

fn generate_fleet() -> Vec<String> {
    let generate_track = |vehicle: i64| {
        (0..4).map(move |step| {
            format_fix(&format!("V{vehicle}"), MONDAY + step * HOUR, 8.0 + step as f64, 50.0)
        })
    };
    (0..10).map(|vehicle| generate_track(vehicle).collect()).collect()
}

#[test]
fn a_record_filter_selects_fixes_by_time_and_area() {
    let directory = TestDirectory::new();
    directory.write_file("a.csv", FIX_HEADER.to_owned() + &generate_fleet()[0]);
    directory.run_command(NODE, "ingest --data shard a.csv");
    let scope = RecordFilter {
        from: "2024-03-04T01:00".parse().ok(),
        area: "7,49,10.5,51".parse().ok(),
        ..RecordFilter::default()
    };
    let mut worker =
        open_worker("site", &directory, Snapshot::open(&directory.get_path("shard")).unwrap(), &scope)
            .unwrap();
    let coverage = worker.coverage();
    assert_eq!(
        (coverage.records, &*coverage.first, &*coverage.last),
        (2, "2024-03-04T01:00:00", "2024-03-04T02:00:00")
    );
    assert_eq!(
        read_tracks(&mut worker).unwrap(),
        [format_fix("V0", MONDAY + HOUR, 9.0, 50.0) + &format_fix("V0", MONDAY + 2 * HOUR, 10.0, 50.0)]
    );
}

#[test]
fn parts_partition_the_fixes_by_vehicle() {
    let directory = TestDirectory::new();
    directory.write_file("a.csv", FIX_HEADER.to_owned() + &generate_fleet().concat());
    let mut all_tracks = Vec::new();
    for part in 1..=2 {
        directory.run_command(NODE, &format!("ingest --data {part} a.csv --part {part}/2"));
        all_tracks.extend(read_shard_tracks(&directory, &part.to_string()));
    }
    all_tracks.sort();
    assert_eq!(all_tracks, generate_fleet());
}

#[test]
fn mixed_record_kinds_are_rejected() {
    let directory = TestDirectory::new();
    let passes =
        directory.write_file("gates.csv", PASS_HEADER.to_owned() + &format_pass("A", MONDAY, "Gate"));
    let fixes = directory.write_file("taxis.csv", FIX_HEADER.to_owned() + &generate_fleet()[0]);
    let planar = directory
        .write_file("robots.csv", "id,time,x,y\nR,2024-03-04 08:00,0,0\nR,2024-03-04 08:01,900,4000");
    let get_error =
        |sites: &[_]| format!("{:#}", run_stage_with(create_registry(), "batches", sites, 0).err().unwrap());
    assert_contains_all(&get_error(&[passes]), &["reads fixes", "site gates", "passes"]);
    assert_contains_all(&get_error(&[fixes, planar]), &["planar", "lon and lat", "cannot mix"]);
    assert_contains_all(
        &directory.run_expecting_failure(MYRMEX, "run classes taxis.csv gates.csv --out result"),
        &["cannot mix"],
    );
    assert_contains_all(
        &directory.run_expecting_failure(NODE, "ingest --data a gates.csv taxis.csv"),
        &["one kind"],
    );
    directory.run_command(NODE, "ingest --data b robots.csv");
    let coverage = directory.read_coverage("b");
    assert_eq!((coverage.kind, coverage.records), (myrmex_model::record::RecordKind::PlanarFixes, 2));
    assert_contains_all(
        &directory.run_expecting_failure(NODE, "ingest --data b taxis.csv"),
        &["shard holds", "planar"],
    );
}
