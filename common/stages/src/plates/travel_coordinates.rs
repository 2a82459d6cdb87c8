//! Lower bounds on the travel time between any two checkpoints, in constant time and without positions.
//!
//! A checkpoint's coordinates are its shortest travel times from a few landmarks. By the triangle inequality, two
//! checkpoints are at least as far apart as their times from any one landmark differ.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BinaryHeap};

use serde::{Deserialize, Serialize};

use crate::shared::neighbour_check::LinkGraph;
use myrmex_model::time::{Duration, SECOND};

/// Two landmarks make the bound exact on a road, and four on a grid.
const LANDMARK_COUNT: usize = 8;

/// A link's time is this quantile of its trips. It ignores congestion, stops, and a minority of delayed reads.
const LINK_QUANTILE: f64 = 0.25;

/// The bounding box of one or more checkpoints' coordinates.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TravelCoordinates {
    /// Identifies the connected component of the links.
    pub component: u32,
    /// For each landmark, the least and the greatest time in seconds.
    seconds: [[u32; 2]; LANDMARK_COUNT],
}

impl TravelCoordinates {
    /// Returns a lower bound on the usual travel time in either direction. It is zero if no links connect the two.
    #[inline]
    pub fn compute_min_time(&self, other: &Self) -> Duration {
        if self.component != other.component {
            return Duration::ZERO;
        }
        let gaps = self.seconds.iter().zip(&other.seconds);
        let gaps = gaps.map(|(a, b)| a[0].saturating_sub(b[1]).max(b[0].saturating_sub(a[1])));
        i64::from(gaps.max().unwrap_or(0)) * SECOND
    }

    /// Extends the box to `other`, which must be in the same component.
    pub fn extend_to(&mut self, other: &Self) {
        for (own, other) in self.seconds.iter_mut().zip(&other.seconds) {
            *own = [own[0].min(other[0]), own[1].max(other[1])];
        }
    }
}

/// For each checkpoint, its neighbours in either direction and the seconds to them.
type Adjacency = Vec<Vec<(u32, u32)>>;

/// Returns the seconds from `source` to each checkpoint of its component.
fn compute_shortest_times(adjacency: &Adjacency, source: u32) -> BTreeMap<u32, u32> {
    let mut times = BTreeMap::new();
    let mut queue = BinaryHeap::from([Reverse((0u32, source))]);
    while let Some(Reverse((seconds, checkpoint))) = queue.pop() {
        if let Entry::Vacant(entry) = times.entry(checkpoint) {
            entry.insert(seconds);
            let unvisited =
                adjacency[checkpoint as usize].iter().filter(|(next, _)| !times.contains_key(next));
            queue.extend(
                unvisited.map(|&(next, link_seconds)| Reverse((seconds.saturating_add(link_seconds), next))),
            );
        }
    }
    times
}

/// Chooses each landmark as far as possible from the earlier ones.
fn embed_checkpoints(adjacency: &Adjacency) -> Vec<Option<TravelCoordinates>> {
    let mut coordinates = vec![None; adjacency.len()];
    for component in 0..adjacency.len() as u32 {
        if coordinates[component as usize].is_some() || adjacency[component as usize].is_empty() {
            continue;
        }
        let mut nearest_landmark_times = compute_shortest_times(adjacency, component);
        for dimension in 0..LANDMARK_COUNT {
            let farthest = nearest_landmark_times.iter().max_by_key(|(_, seconds)| **seconds);
            let landmark = farthest.map_or(component, |(&checkpoint, _)| checkpoint);
            for (checkpoint, seconds) in compute_shortest_times(adjacency, landmark) {
                let empty = TravelCoordinates { component, seconds: [[0; 2]; _] };
                coordinates[checkpoint as usize].get_or_insert(empty).seconds[dimension] = [seconds; 2];
                let nearest = nearest_landmark_times.entry(checkpoint).or_default();
                *nearest = if dimension == 0 { seconds } else { seconds.min(*nearest) };
            }
        }
    }
    coordinates
}

/// Returns the coordinates of each checkpoint that has a regular link.
pub fn learn_coordinates(graph: &LinkGraph<'_>) -> Vec<Option<TravelCoordinates>> {
    let list_neighbours = |checkpoint| {
        let links = graph.iter_outgoing(checkpoint).chain(graph.iter_incoming(checkpoint));
        links
            .map(|(neighbour, times)| (neighbour, (times.get_quantile(LINK_QUANTILE) / SECOND) as u32))
            .collect()
    };
    embed_checkpoints(&graph.iter_checkpoints().map(list_neighbours).collect())
}

#[cfg(test)]
mod tests {
    use myrmex_model::testing::make_seeded_config;
    use proptest::prelude::*;

    use super::*;

    const CHECKPOINT_COUNT: usize = 14;

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn the_bound_never_exceeds_the_shortest_time_and_is_exact_in_small_components(
            links in prop::collection::vec((0..CHECKPOINT_COUNT, 0..CHECKPOINT_COUNT, 1..500u32), 0..20),
        ) {
            let mut adjacency = vec![Vec::new(); CHECKPOINT_COUNT];
            let mut expected = [[None::<u32>; CHECKPOINT_COUNT]; CHECKPOINT_COUNT];
            (0..CHECKPOINT_COUNT).for_each(|checkpoint| expected[checkpoint][checkpoint] = Some(0));
            for (a, b, seconds) in links.iter().flat_map(|&(a, b, seconds)| [(a, b, seconds), (b, a, seconds)]) {
                adjacency[a].push((b as u32, seconds));
                expected[a][b] = expected[a][b].into_iter().chain([seconds]).min();
            }
            let pairs = || (0..CHECKPOINT_COUNT).flat_map(|a| (0..CHECKPOINT_COUNT).map(move |b| (a, b)));
            for via in 0..CHECKPOINT_COUNT {
                for (a, b) in pairs() {
                    let detour = expected[a][via].zip(expected[via][b]).map(|(first, second)| first + second);
                    expected[a][b] = expected[a][b].into_iter().chain(detour).min();
                }
            }
            let coordinates = embed_checkpoints(&adjacency);
            for (a, b) in pairs() {
                let bound = coordinates[a].zip(coordinates[b]).map_or(0, |(a, b)| a.compute_min_time(&b) / SECOND);
                let shortest = i64::from(expected[a][b].unwrap_or(0));
                let is_small = expected[a].iter().flatten().count() <= LANDMARK_COUNT;
                prop_assert!(bound == shortest || bound < shortest && !is_small, "{bound} for {shortest}");
            }
        }
    }
}
