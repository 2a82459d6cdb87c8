//! Measures clock offsets on two-way links.
//!
//! Take a vehicle's time at B minus its time at A. If the trip takes T and B's clock is δ ahead, the differences
//! cluster at δ + T and at δ − T, with none between. The middle of that gap is δ, whatever T is, and also if δ
//! reverses the order of the reads. Congestion lengthens trips, so it does not move the gap's edges.

use std::collections::BTreeSet;

use super::sites::{SiteEvidence, blame_sites};
use super::{Contradiction, ContradictionKind, LinkGraph, format_checkpoints, format_offset};
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::links::TravelTimes;
use myrmex_model::statistics::find_upper_median;
use myrmex_model::time::Duration;

/// The differences of a pair of checkpoints are sampled at this many quantiles, and need as many trips.
const QUANTILE_COUNT: usize = 20;

/// Each side of the gap holds at least this many of the quantiles.
const MIN_SIDE_QUANTILES: usize = 3;

const MIN_GAP: Duration = Duration::from_seconds(30);

/// The gap is at least this many times the step to the next quantile on either side. Stops between two checkpoints
/// also leave a gap, but their times are diffuse.
const MIN_EDGE_RATIO: i64 = 4;

/// Slopes, signals and one-way streets explain smaller offsets.
pub const MIN_OFFSET: Duration = Duration::from_minutes(2);

/// An offset needs at least this many neighbours that agree on it.
const MIN_NEIGHBOURS: usize = 3;

/// Estimates agree if they differ by at most this fraction of the offset, and by at most this time.
const MAX_RELATIVE_DEVIATION: f64 = 0.25;
const MAX_DEVIATION: Duration = Duration::from_seconds(75);

/// How far the clock of `checkpoint` is ahead of that of `neighbour`, judging by their two links alone.
#[derive(Clone, Copy)]
pub struct OffsetEstimate {
    checkpoint: u32,
    neighbour: u32,
    pub offset: Duration,
}

fn estimate_offset(graph: &LinkGraph<'_>, checkpoint: u32, neighbour: u32) -> Option<Duration> {
    let empty = TravelTimes::default();
    let arriving = graph.get_any_link(neighbour, checkpoint).unwrap_or(&empty);
    let leaving = graph.get_any_link(checkpoint, neighbour).unwrap_or(&empty);
    let trip_count = arriving.count_trips() + leaving.count_trips();
    if trip_count < QUANTILE_COUNT as u64 {
        return None;
    }
    let leaving_fraction = leaving.count_trips() as f64 / trip_count as f64;
    let differences: [Duration; QUANTILE_COUNT] = std::array::from_fn(|index| {
        let fraction = (index as f64 + 0.5) / QUANTILE_COUNT as f64;
        if fraction < leaving_fraction {
            -leaving.get_quantile(1.0 - fraction / leaving_fraction)
        } else {
            arriving.get_quantile((fraction - leaving_fraction) / (1.0 - leaving_fraction))
        }
    });
    let get_gap = |split: usize| differences[split] - differences[split - 1];
    let resolution = graph.get_resolution(checkpoint, neighbour);
    let has_sharp_edges = |&split: &usize| {
        let edge_step = get_gap(split - 1).max(get_gap(split + 1));
        get_gap(split) >= MIN_GAP.max(MIN_EDGE_RATIO * (edge_step + resolution))
    };
    let is_dominant = |&split: &usize| {
        2 * get_gap(split) >= differences[split.midpoint(QUANTILE_COUNT)] - differences[(split - 1) / 2]
    };
    let splits = MIN_SIDE_QUANTILES..=QUANTILE_COUNT - MIN_SIDE_QUANTILES;
    // A gap between the two directions comes first, since a queue can open a wider one within a direction.
    let direction_split = differences.partition_point(|&difference| difference < Duration::ZERO);
    let split = Some(direction_split)
        .filter(|split| splits.contains(split) && has_sharp_edges(split))
        .or_else(|| splits.max_by_key(|&split| get_gap(split)).filter(has_sharp_edges).filter(is_dominant))?;
    Some((differences[split - 1] + differences[split]) / 2)
}

/// Returns an estimate for each neighbour of `checkpoint` whose differences form two clusters.
pub fn list_estimates(graph: &LinkGraph<'_>, checkpoint: u32) -> Vec<OffsetEstimate> {
    let links = graph.iter_incoming(checkpoint).chain(graph.iter_outgoing(checkpoint));
    let neighbours = BTreeSet::from_iter(links.map(|(neighbour, _)| neighbour));
    let estimates = neighbours.into_iter().filter_map(|neighbour| {
        Some(OffsetEstimate { checkpoint, neighbour, offset: estimate_offset(graph, checkpoint, neighbour)? })
    });
    estimates.collect()
}

/// Returns the offset on which at least half of `estimates` agree, and those estimates.
fn find_consensus(
    graph: &LinkGraph<'_>,
    mut estimates: Vec<OffsetEstimate>,
) -> Option<(Duration, Vec<OffsetEstimate>)> {
    let estimate_count = estimates.len();
    estimates.retain(|estimate| {
        estimate.offset.abs() >= MIN_OFFSET + graph.get_resolution(estimate.checkpoint, estimate.neighbour)
    });
    let offset = find_upper_median(&mut Vec::from_iter(estimates.iter().map(|estimate| estimate.offset)))?;
    estimates.retain(|estimate| {
        (estimate.offset - offset).abs() <= offset.abs().mul_f64(MAX_RELATIVE_DEVIATION).min(MAX_DEVIATION)
    });
    let neighbour_count = BTreeSet::from_iter(estimates.iter().map(|estimate| estimate.neighbour)).len();
    (neighbour_count >= MIN_NEIGHBOURS && 2 * estimates.len() >= estimate_count)
        .then_some((offset, estimates))
}

pub fn find_site_offsets(catalog: &GlobalCatalog, graph: &mut LinkGraph<'_>) -> Vec<Contradiction> {
    blame_sites(catalog, graph, |graph, name, members| {
        let estimates = members.iter().flat_map(|&checkpoint| list_estimates(graph, checkpoint));
        let external = estimates.filter(|estimate| !members.contains(&estimate.neighbour));
        let (offset, agreeing) = find_consensus(graph, external.collect())?;
        Some(SiteEvidence {
            links: agreeing.iter().map(|estimate| [estimate.checkpoint, estimate.neighbour]).collect(),
            kind: ContradictionKind::Clock,
            offset: Some(offset),
            description: format!("the clocks of site {name} are {} the other sites", format_offset(offset)),
        })
    })
}

pub fn find_checkpoint_offsets(catalog: &GlobalCatalog, graph: &mut LinkGraph<'_>) -> Vec<Contradiction> {
    graph.blame_greedily(|graph, checkpoint| {
        let (offset, agreeing) = find_consensus(graph, list_estimates(graph, checkpoint))?;
        let neighbours = format_checkpoints(catalog, agreeing.iter().map(|estimate| estimate.neighbour));
        let contradiction = Contradiction {
            checkpoint,
            kind: ContradictionKind::Clock,
            offset: Some(offset),
            is_site_wide: false,
            description: format!("its clock is {} {neighbours}", format_offset(offset)),
        };
        Some((agreeing.len() as f64, contradiction))
    })
}
