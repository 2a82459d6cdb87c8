//! Groups the pairs that moved together at the same time.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::unionfind::UnionFind;

use super::phase::{Interval, IntervalsByPair};
use crate::companions::pair::Pair;
use myrmex_model::collections::Interner;
use myrmex_model::vehicle::Pseudonym;

/// Pairs that were together at the same time and have vehicles in common.
pub struct MovingGroup {
    pub members: Vec<Pseudonym>,
    /// By descending time together.
    pub pairs: Vec<Pair>,
}

/// Two sites may report overlapping intervals, so each counts at most the ticks that it adds to the union.
pub fn count_moving_ticks(pair_intervals: &[Interval]) -> u64 {
    let mut covered = i64::MIN;
    let count_added_ticks = |interval: &Interval| {
        let from = covered.max(interval.ticks[0]);
        covered = from.max(interval.ticks[1]);
        interval.moving_tick_count.min(covered.abs_diff(from))
    };
    pair_intervals.iter().map(count_added_ticks).sum()
}

/// Returns the connected components of pairs that share a vehicle during overlapping intervals.
pub fn build_groups(intervals: &IntervalsByPair) -> Vec<MovingGroup> {
    let mut pairs: Vec<Pair> = intervals.keys().copied().collect();
    pairs.sort_by_cached_key(|pair| std::cmp::Reverse(count_moving_ticks(&intervals[pair])));
    let mut times = Vec::new();
    for (index, pair) in pairs.iter().enumerate() {
        times.extend(
            intervals[pair]
                .iter()
                .flat_map(|interval| pair.0.map(|vehicle| (vehicle, interval.ticks, index))),
        );
    }
    times.sort_unstable();
    let mut components = UnionFind::<usize>::new(pairs.len());
    for vehicle_times in times.chunk_by(|a, b| a.0 == b.0) {
        let mut latest_end = i64::MIN;
        let mut previous_pair = 0;
        for &(_, [start, end], pair) in vehicle_times {
            if start < latest_end {
                components.union(previous_pair, pair);
            }
            latest_end = latest_end.max(end);
            previous_pair = pair;
        }
    }
    // The groups are ordered by their first pair, whichever pair is the root.
    let mut by_root = Interner::default();
    for (root, pair) in components.into_labeling().into_iter().zip(pairs) {
        by_root.intern_with(root, Vec::new).1.push(pair);
    }
    let build_group = |pairs: Vec<Pair>| {
        let members: BTreeSet<Pseudonym> = pairs.iter().flat_map(|pair| pair.0).collect();
        MovingGroup { members: members.into_iter().collect(), pairs }
    };
    let mut groups: Vec<MovingGroup> = by_root.into_values().into_iter().map(build_group).collect();

    // A group whose members are a subset of another group is merged into it.
    let mut memberships = BTreeMap::<Pseudonym, Vec<usize>>::new();
    for (index, group) in groups.iter().enumerate() {
        group.members.iter().for_each(|&member| memberships.entry(member).or_default().push(index));
    }
    for index in 0..groups.len() {
        let members = &groups[index].members;
        let is_superset = |&&other: &&usize| {
            other != index
                && !groups[other].pairs.is_empty()
                && members.iter().all(|member| groups[other].members.binary_search(member).is_ok())
        };
        if let Some(&superset) = memberships[&members[0]].iter().find(is_superset) {
            let pairs = std::mem::take(&mut groups[index].pairs);
            groups[superset].pairs.extend(pairs);
            groups[superset]
                .pairs
                .sort_by_cached_key(|pair| std::cmp::Reverse(count_moving_ticks(&intervals[pair])));
        }
    }
    groups.retain(|group| !group.pairs.is_empty());
    groups
}
