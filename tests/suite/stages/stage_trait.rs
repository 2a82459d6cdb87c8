//! Stages that are defined only in tests run through the same nodes and driver as the built-in stages.

use std::collections::{BTreeMap, BTreeSet};

use myrmex_engine::{
    Disclosure, Job, Partition, Partitioning, Phase, PhaseRegistry, Registry, Stage, StageOutput, Table,
    merge_sorted,
};
use myrmex_model::time::{DAY, Duration, HOUR, MINUTE};
use myrmex_model::vehicle::Pseudonym;
use myrmex_model::{Error, Result};
use myrmex_stages::reveal::{Reveal, RevealResponse};
use proptest::prelude::*;
use serde::{Deserialize, Serialize};

use crate::fixtures::{
    MONDAY, PASS_HEADER, TestDirectory, assert_contains_all, create_proptest_config, format_pass,
    run_stage_with,
};

/// Lists the vehicles whose longest pause at some site is above the mean, after counting the pairs
/// of passes that are close in time.
struct Pauses;

#[derive(clap::Args, Serialize, Deserialize)]
struct Params {
    #[arg(long, default_value = "90")]
    close_minutes: i64,
    /// Bytes of ballast to send each way
    #[arg(long, default_value = "0")]
    ballast: usize,
    #[arg(long)]
    fail_at: Option<String>,
}

impl Stage for Pauses {
    const NAME: &str = "pauses";
    const ABOUT: &str = "A stage for tests";
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        phases
            .add_phase::<ClosePairs>()
            .add_phase::<MeasurePauses>()
            .add_phase::<SelectVehicles>()
            .add_phase::<Echo>()
            .add_phase::<Reveal>();
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        let ballast: Vec<u64> = std::iter::successors(Some(1u64), |n| {
            Some(n.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1))
        })
        .take(params.ballast / 8)
        .collect();
        let echoed = job.run_round::<Echo>(&(ballast.clone(), params.fail_at.clone()))?;
        let pairs = job.run_round::<ClosePairs>(&(params.close_minutes * MINUTE))?;
        let (pause_sum, vehicle_count) = job.run_round::<MeasurePauses>(&())?;
        let mean = pause_sum / vehicle_count;
        let mut vehicles = job.run_round::<SelectVehicles>(&mean)?;
        vehicles.dedup();
        let revealed =
            RevealResponse::request_reveal(job, vehicles.iter().map(|&vehicle| (vehicle, false)).collect())?;
        let table = Table::from_items("pauses", vehicles)
            .with_column("vehicle", |&vehicle| revealed.get_display_name(vehicle))
            .build();
        let metrics = [("pairs".into(), pairs.into()), ("echoed".into(), (echoed == ballast).into())]
            .into_iter()
            .collect();
        Ok(StageOutput { tables: vec![table], metrics, ..StageOutput::default() })
    }
}

/// Reads by vehicle, and stores each vehicle's longest pause as state for the next phase.
struct MeasurePauses;

impl Phase for MeasurePauses {
    const NAME: &str = "measure";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    type Broadcast = ();
    type Partial = (Duration, i64);
    type State = Vec<(Pseudonym, Duration)>;
    const IS_STATEFUL: bool = true;

    fn get_partitioning((): &()) -> Partitioning {
        Partitioning::ByVehicle { by_instant: true }
    }

    fn map((): &(), partition: &Partition<'_>, pauses: &mut Self::State) -> Result<(Duration, i64)> {
        partition.scan_passes(|passes| {
            let longest = passes.windows(2).map(|pair| pair[1].instant - pair[0].instant).max();
            pauses.push((partition.get_vehicle(&passes[0]), longest.unwrap_or_default()));
        })?;
        Ok((pauses.iter().map(|&(_, pause)| pause).sum(), pauses.len() as i64))
    }

    fn combine(into: &mut (Duration, i64), other: (Duration, i64)) {
        *into = (into.0 + other.0, into.1 + other.1);
    }
}

/// Reads no records, only the state of [`MeasurePauses`].
struct SelectVehicles;

impl Phase for SelectVehicles {
    const NAME: &str = "select";
    const DISCLOSURE: Disclosure = Disclosure::VehicleSummaries;
    type Broadcast = Duration;
    type Partial = Vec<Pseudonym>;
    type State = ();

    fn get_partitioning(_: &Duration) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn map(mean: &Duration, partition: &Partition<'_>, (): &mut ()) -> Result<Vec<Pseudonym>> {
        let pauses = partition.get_phase_states::<MeasurePauses>().iter().flatten();
        Ok(pauses.filter(|(_, pause)| pause > mean).map(|&(vehicle, _)| vehicle).collect())
    }

    fn combine(into: &mut Vec<Pseudonym>, other: Vec<Pseudonym>) {
        merge_sorted(into, other);
    }
}

/// Reads by time. A pair counts in the partition that owns its earlier pass.
struct ClosePairs;

impl Phase for ClosePairs {
    const NAME: &str = "close pairs";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    type Broadcast = Duration;
    type Partial = usize;
    type State = ();

    fn get_partitioning(&overlap: &Duration) -> Partitioning {
        Partitioning::ByTime { overlap }
    }

    fn map(max_gap: &Duration, partition: &Partition<'_>, (): &mut ()) -> Result<usize> {
        let mut pairs = 0;
        partition.scan_passes(|passes| {
            for (index, pass) in passes.iter().enumerate().filter(|(_, pass)| partition.owns_record(*pass)) {
                pairs += passes[index + 1..]
                    .iter()
                    .take_while(|later| later.instant - pass.instant <= *max_gap)
                    .count();
            }
        })?;
        Ok(pairs)
    }

    fn combine(into: &mut usize, other: usize) {
        *into += other;
    }
}

/// Sends the broadcast back, or fails at the site that it names.
struct Echo;

impl Phase for Echo {
    const NAME: &str = "echo";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    type Broadcast = (Vec<u64>, Option<String>);
    type Partial = Vec<u64>;
    type State = ();

    fn get_partitioning(_: &Self::Broadcast) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn map((ballast, fail_at): &Self::Broadcast, partition: &Partition<'_>, (): &mut ()) -> Result<Vec<u64>> {
        if fail_at.as_ref() == Some(&partition.site.name) {
            Err(Error::Unavailable("out of luck".into()))
        } else {
            Ok(ballast.clone())
        }
    }

    fn combine(into: &mut Vec<u64>, other: Vec<u64>) {
        *into = std::mem::take(into).max(other);
    }
}

fn create_registry() -> Registry {
    Registry::default().with_stage::<Pauses>()
}

#[test]
fn broadcasts_and_partials_can_exceed_the_message_limit_and_sent_bytes_are_counted() {
    let directory = TestDirectory::new();
    let sites =
        [directory.write_file("north.csv", PASS_HEADER.to_owned() + &format_pass("A", MONDAY, "Gate"))];
    let summary =
        run_stage_with(create_registry(), "pauses --ballast 9000000", &sites, 0).unwrap().read_summary();
    assert_eq!(summary["figures"]["echoed"], true);
    assert!((9_000_000..10_500_000).contains(&summary["sites"][0]["bytes_sent"].as_u64().unwrap()));
}

#[test]
fn a_failure_at_a_node_fails_the_job_by_name() {
    let directory = TestDirectory::new();
    let sites = ["north.csv", "south.csv"]
        .map(|name| directory.write_file(name, PASS_HEADER.to_owned() + &format_pass("A", MONDAY, "Gate")));
    let error = run_stage_with(create_registry(), "pauses --fail-at south", &sites, 0).err().unwrap();
    assert_contains_all(&format!("{error:#}"), &["site south: out of luck"]);
}

proptest! {
    #![proptest_config(create_proptest_config(24))]

    #[test]
    fn phases_over_every_partitioning_match_a_sequential_loop(
        passes in prop::collection::btree_set((0..3usize, 0..12u8, 0..3 * DAY / HOUR), 1..150),
        memory_bytes in prop::sample::select(&[0, usize::MAX][..]),
    ) {
        let directory = TestDirectory::new();
        let mut files = BTreeMap::new();
        let mut tracks = BTreeMap::<_, Vec<Duration>>::new();
        for &(site, vehicle, hour) in passes.iter().rev() {
            let plate = if hour % 2 == 0 { format!("V{vehicle}") } else { format!("v {vehicle}") };
            *files.entry(site).or_insert_with(|| PASS_HEADER.to_owned()) +=
                &format_pass(&plate, MONDAY + hour * HOUR, "Gate");
            tracks.entry((site, vehicle)).or_default().insert(0, hour * HOUR);
        }
        let sites: Vec<_> =
            files.iter().map(|(site, rows)| directory.write_file(&format!("{site}.csv"), rows)).collect();
        let result = run_stage_with(create_registry(), "pauses", &sites, memory_bytes).unwrap();

        let get_longest_pause =
            |track: &Vec<Duration>| track.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_default();
        let mean = tracks.values().map(get_longest_pause).sum::<Duration>() / tracks.len() as i64;
        let expected: BTreeSet<_> = tracks
            .iter()
            .filter(|(_, track)| get_longest_pause(track) > mean)
            .map(|((_, vehicle), _)| format!("V{vehicle}"))
            .collect();
        let actual: BTreeSet<_> =
            result.read_table("pauses").iter().map(|row| row["vehicle"].replace("v ", "V")).collect();
        prop_assert_eq!(actual, expected);
        let pairs = passes
            .iter()
            .map(|a| passes.iter().filter(|b| a < *b && a.0 == b.0 && (a.2 - b.2).abs() <= 1).count());
        prop_assert_eq!(&result.read_summary()["figures"]["pairs"], pairs.sum::<usize>());
    }
}
