//! Lists the wrong clocks and positions, and removes the conflicts that they explain.
//!
//! The neighbour check finds the faults that change most of a link's travel times. The conflicts show the others:
//! those of a few dates, those of hours, and those of checkpoints with few trips.

use std::collections::{BTreeMap, BTreeSet};

use super::conflict_rule::ConflictRule;
use super::conflicts::{Conflict, ConflictSet, find_common_checkpoints};
use super::presence::PresenceIndex;
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::neighbour_check::{Contradiction, ContradictionKind, LinkGraph};
use myrmex_model::statistics::compute_poisson_significance;
use myrmex_model::time::{Duration, Instant};

/// A checkpoint is blamed if, for at least this many vehicles, all conflicts involve it.
const MIN_CHECKPOINT_VEHICLES: usize = 3;

/// Their number must also exceed this many times what its traffic would cause at the other checkpoints' rate, with
/// [`MIN_SIGNIFICANCE`] after correction for the number of checkpoints.
const MIN_RATE_RATIO: f64 = 5.0;
const MIN_SIGNIFICANCE: f64 = 1.0;

/// A site is blamed if at least this many vehicles, and this fraction of the mean number of vehicles per site,
/// have conflicts between it and other sites.
const MIN_SITE_VEHICLES: usize = 20;
const MIN_SITE_FRACTION: f64 = 0.02;

#[derive(Clone, Copy, PartialEq)]
pub enum ClockScope {
    /// An index into the global catalog.
    Checkpoint(u32),
    Site(usize),
}

impl ClockScope {
    fn explains_conflict(self, conflict: &Conflict) -> bool {
        match self {
            Self::Checkpoint(checkpoint) => conflict.get_checkpoints().contains(&checkpoint),
            Self::Site(site) => (conflict.sites[0] == site) != (conflict.sites[1] == site),
        }
    }
}

pub struct ClockSkew {
    pub clock: ClockScope,
    pub kind: ContradictionKind,
    /// How far the clock is ahead.
    pub offset: Option<Duration>,
    /// The neighbour check's evidence, if that found it.
    pub description: Option<String>,
    /// The number of vehicles with a conflict that it explains, or else the number that the checkpoint read.
    pub vehicle_count: usize,
    /// The first and last date of those vehicles' conflicts or reads.
    pub dates: Option<[i32; 2]>,
    /// Whether its conflicts may have another cause: an unknown road if they rest only on learnt travel times, a
    /// small batch if their reads share a timestamp, or delayed reads. It is then reported only if its offset can be
    /// measured.
    pub is_tentative: bool,
}

/// Returns the least range that holds the inclusive ranges `a` and `b`.
pub fn merge_dates(a: Option<[i32; 2]>, b: Option<[i32; 2]>) -> Option<[i32; 2]> {
    a.into_iter().chain(b).reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])
}

/// Removes the conflicts that `clock` explains, and returns it as a skew of unknown cause.
fn remove_conflicts(conflict_set: &mut ConflictSet, clock: ClockScope) -> ClockSkew {
    let kind = ContradictionKind::PositionOrClock;
    let mut skew = ClockSkew {
        clock,
        kind,
        offset: None,
        description: None,
        vehicle_count: 0,
        dates: None,
        is_tentative: false,
    };
    for vehicle in conflict_set.values_mut() {
        let explained = vehicle.conflicts.extract_if(.., |conflict| clock.explains_conflict(conflict));
        let dates = explained.map(|conflict| Some([conflict.reads[0].get_date(); 2])).fold(None, merge_dates);
        skew.vehicle_count += usize::from(dates.is_some());
        skew.dates = merge_dates(skew.dates, dates);
    }
    skew
}

/// The vehicles whose conflicts all involve one checkpoint.
#[derive(Default)]
struct CheckpointEvidence {
    vehicle_count: usize,
    /// The times of the checkpoint's conflicting reads.
    instants: BTreeSet<Instant>,
    has_distance_conflict: bool,
    /// The number of vehicles with a conflict between two checkpoints that both have delayed reads.
    delayed_count: usize,
}

/// Returns the checkpoint that explains the most vehicles' conflicts, and [`ClockSkew::is_tentative`].
fn find_skewed_checkpoint(
    conflict_set: &ConflictSet,
    rule: &ConflictRule<'_>,
    by_day: &PresenceIndex,
    graph: &LinkGraph<'_>,
) -> Option<(ClockScope, bool)> {
    let mut by_checkpoint = BTreeMap::<u32, CheckpointEvidence>::new();
    // The vehicles whose conflicts a single checkpoint explains. A clone's conflicts have no common checkpoint.
    let mut explained_count = 0;
    let unambiguous = conflict_set.iter().filter(|(vehicle, _)| !by_day.is_ambiguous(**vehicle));
    for vehicle in unambiguous.map(|(_, vehicle)| vehicle).filter(|vehicle| vehicle.has_severe_conflict()) {
        explained_count += usize::from(find_common_checkpoints(&vehicle.conflicts).next().is_some());
        for checkpoint in find_common_checkpoints(&vehicle.conflicts) {
            let evidence = by_checkpoint.entry(checkpoint).or_default();
            evidence.vehicle_count += 1;
            evidence.delayed_count += usize::from(vehicle.conflicts.iter().any(|conflict| {
                conflict.get_checkpoints().into_iter().all(|end| rule.has_delayed_reads(end))
            }));
            for conflict in &vehicle.conflicts {
                let own_reads = conflict.reads.iter().filter(|read| read.checkpoint == checkpoint);
                evidence.instants.extend(own_reads.map(|read| read.instant));
                evidence.has_distance_conflict |= conflict.violation.is_by_distance;
            }
        }
    }
    let total_trip_count: u64 =
        graph.iter_checkpoints().map(|checkpoint| graph.count_trips(checkpoint)).sum();
    let min_significance = MIN_SIGNIFICANCE + (graph.iter_checkpoints().len() as f64).log10();
    let is_skewed = |(checkpoint, evidence): &(u32, CheckpointEvidence)| {
        let trip_count = graph.count_trips(*checkpoint);
        let traffic_ratio = (trip_count + 1) as f64 / (total_trip_count - trip_count + 1) as f64;
        let expected_count = (explained_count - evidence.vehicle_count) as f64 * traffic_ratio;
        evidence.vehicle_count >= MIN_CHECKPOINT_VEHICLES
            && compute_poisson_significance(evidence.vehicle_count as u32, MIN_RATE_RATIO * expected_count)
                >= min_significance
    };
    let (checkpoint, evidence) =
        by_checkpoint.into_iter().filter(is_skewed).max_by_key(|(_, evidence)| evidence.vehicle_count)?;
    let is_tentative = !evidence.has_distance_conflict
        || 2 * evidence.delayed_count > evidence.vehicle_count
        || evidence.instants.len() < MIN_CHECKPOINT_VEHICLES;
    Some((ClockScope::Checkpoint(checkpoint), is_tentative))
}

fn find_skewed_site(conflict_set: &ConflictSet, mean_vehicles_per_site: f64) -> Option<ClockScope> {
    // By site: the vehicle count and, as a tie-breaker, the conflict count.
    let mut involved = BTreeMap::<usize, (usize, usize)>::new();
    for vehicle in conflict_set.values() {
        let cross_site = vehicle
            .conflicts
            .iter()
            .filter(|conflict| conflict.violation.is_by_distance && conflict.sites[0] != conflict.sites[1]);
        let mut sites: Vec<usize> = cross_site.flat_map(|conflict| conflict.sites).collect();
        sites.sort_unstable();
        for run in sites.chunk_by(usize::eq) {
            let (vehicle_count, conflict_count) = involved.entry(run[0]).or_default();
            *vehicle_count += 1;
            *conflict_count += run.len();
        }
    }
    let (site, (vehicle_count, _)) = involved.into_iter().max_by_key(|(_, counts)| *counts)?;
    (vehicle_count >= MIN_SITE_VEHICLES && vehicle_count as f64 >= MIN_SITE_FRACTION * mean_vehicles_per_site)
        .then_some(ClockScope::Site(site))
}

/// Returns the skew of each checkpoint or whole site in `contradictions`, and removes its conflicts.
pub fn convert_contradictions(
    catalog: &GlobalCatalog,
    contradictions: Vec<Contradiction>,
    conflict_set: &mut ConflictSet,
) -> Vec<ClockSkew> {
    let skews = contradictions.into_iter().filter_map(|contradiction| {
        let Contradiction { checkpoint, kind, offset, is_site_wide, description } = contradiction;
        let clock = if is_site_wide {
            ClockScope::Site(
                catalog.sites.iter().position(|entry| entry.checkpoints.first() == Some(&checkpoint))?,
            )
        } else {
            ClockScope::Checkpoint(checkpoint)
        };
        Some(ClockSkew {
            kind,
            offset,
            description: Some(description),
            ..remove_conflicts(conflict_set, clock)
        })
    });
    skews.collect()
}

/// Returns the skews that only the conflicts show, and removes those conflicts.
pub fn detect_clock_skew(
    conflict_set: &mut ConflictSet,
    rule: &ConflictRule<'_>,
    by_day: &PresenceIndex,
    graph: &LinkGraph<'_>,
    mean_vehicles_per_site: f64,
) -> Vec<ClockSkew> {
    let skews = std::iter::from_fn(|| {
        let (clock, is_tentative) = find_skewed_checkpoint(conflict_set, rule, by_day, graph)
            .or_else(|| Some((find_skewed_site(conflict_set, mean_vehicles_per_site)?, false)))?;
        Some(ClockSkew { is_tentative, ..remove_conflicts(conflict_set, clock) })
    });
    skews.collect()
}
