//! Clusters routines into groups. Each routine is in at most one group.
//!
//! Two routines are *similar* if they share at least η of the shorter one's stops, in the same order, at
//! about the same time, on mostly the same weekdays and in overlapping periods. The most similar pairs are
//! merged first, and two groups merge only if nearly all pairs across them are similar, so the commuters of
//! one road do not chain into one group.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::routine::{DirectedCheckpoint, ORDER_UNCERTAINTY_SECONDS, Routine};
use super::schedule::{ActivePeriod, MIN_WEEKDAY_OVERLAP, Recurrence, Schedule};
use myrmex_model::time::SECONDS_PER_DAY;

/// Each routine keeps only its best links, so that memory is linear in the routines.
const LINKS_PER_ROUTINE: usize = 8;

/// A larger group is represented by a sample of this size.
const MAX_COMPARED_MEMBERS: usize = 12;

/// Two groups may merge if at most one in this many pairs across them is not similar.
const PAIRS_PER_MISMATCH: usize = 8;

/// The same for a routine that has joined no group under that rule.
const PAIRS_PER_MISMATCH_OF_SINGLE: usize = 3;

/// The fraction of their similarity that two routines lose at the largest allowed time difference.
const TIME_PENALTY: f32 = 0.3;

/// Similar routines share at least this fraction of the shorter active period.
const MIN_PERIOD_OVERLAP: f32 = 1.0 / 3.0;

/// The criteria for similar routines.
#[derive(Clone, Copy)]
pub struct SimilarityRules {
    pub recurrence: Recurrence,
    pub eta: f64,
    pub min_places: u32,
}

/// Returns groups of two or more routines of different vehicles, as sorted indexes into `routines`, which
/// is sorted by vehicle. The periods of a group's members have a date in common.
pub fn cluster_routines(routines: &[Routine], rules: SimilarityRules) -> Vec<Vec<usize>> {
    let comparator = RoutineComparator::new(routines, rules);
    let mut groups: Vec<Vec<usize>> = (0..routines.len()).map(|routine| vec![routine]).collect();
    let mut common_periods: Vec<ActivePeriod> =
        routines.iter().map(|routine| routine.itinerary.period).collect();
    let mut group_indexes: Vec<usize> = (0..routines.len()).collect();
    let mut attempts = HashSet::default();
    let links = find_links(&comparator);
    // The second sweep adds the routines that are still alone, under a looser rule.
    let sweeps = [(usize::MAX, PAIRS_PER_MISMATCH), (1, PAIRS_PER_MISMATCH_OF_SINGLE)];
    let merges = sweeps.into_iter().flat_map(|sweep| links.iter().map(move |link| (link.pair, sweep)));
    for (pair, (max_size, pairs_per_mismatch)) in merges {
        let mut pair = pair.map(|routine| group_indexes[routine as usize]);
        pair.sort_by_key(|&group| Reverse(groups[group].len()));
        let [large, small] = pair;
        let common_period = common_periods[large].compute_intersection(common_periods[small]);
        // Groups only grow, so a rejected merge is attempted again only after one of the two has changed.
        if large != small
            && groups[small].len() <= max_size
            && common_period.day_count() > 0
            && attempts.insert((pairs_per_mismatch, pair.map(|group| (group, groups[group].len()))))
            && comparator.can_merge(&groups[large], &groups[small], pairs_per_mismatch)
        {
            let moved = std::mem::take(&mut groups[small]);
            moved.iter().for_each(|&routine| group_indexes[routine] = large);
            groups[large].extend(moved);
            common_periods[large] = common_period;
        }
    }
    for group in &mut groups {
        // A vehicle with two similar routines is a member once.
        group.sort_unstable();
        group.dedup_by_key(|routine| routines[*routine].vehicle);
    }
    groups.retain(|group| group.len() > 1);
    groups
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Link {
    similarity: Reverse<u32>,
    pair: [u32; 2],
}

/// Returns the best links of every routine, most similar first.
fn find_links(comparator: &RoutineComparator<'_>) -> Vec<Link> {
    let routines = comparator.routines;
    let index = StopIndex::new(routines);
    // Routines that start together have the same neighbours, whose accumulators then stay in the cache.
    let mut order: Vec<usize> = (0..routines.len()).collect();
    order.sort_by_cached_key(|&routine| {
        let itinerary = &routines[routine].itinerary;
        (
            itinerary.schedule.second / comparator.rules.recurrence.max_delay_seconds(),
            itinerary.stops[0].directed_checkpoint,
        )
    });
    let create_finder = || LinkFinder {
        accumulators: vec![(u32::MAX, SharedStops::default()); routines.len()],
        candidates: vec![0; routines.len() + 1],
    };
    let mut links: Vec<Link> = order
        .into_par_iter()
        .with_min_len(routines.len() / 64 + 256)
        .map_init(create_finder, |finder, routine| finder.find_best_links(routine, comparator, &index))
        .flatten_iter()
        .collect();
    links.par_sort_unstable();
    links.dedup();
    links
}

struct LinkFinder {
    /// Indexed by candidate routine: the index of the query routine, and the stops that the two share. An
    /// entry with another query index is stale, so the list is not cleared between queries.
    accumulators: Vec<(u32, SharedStops)>,
    candidates: Vec<u32>,
}

impl LinkFinder {
    /// Accumulates the similarity of all neighbours stop by stop, without comparing whole routines.
    fn find_best_links(
        &mut self,
        routine: usize,
        comparator: &RoutineComparator<'_>,
        index: &StopIndex,
    ) -> Vec<Link> {
        let itinerary = &comparator.routines[routine].itinerary;
        let mut candidate_count = 0;
        for stop in &itinerary.stops {
            let second = (itinerary.schedule.second + stop.offset_seconds) % SECONDS_PER_DAY;
            index.for_each_neighbour(
                stop.directed_checkpoint,
                second,
                comparator.tolerance_seconds,
                |other, time_difference| {
                    let (owner, shared) = &mut self.accumulators[other as usize];
                    let previous = std::hint::select_unpredictable(
                        *owner == routine as u32,
                        *shared,
                        SharedStops::default(),
                    );
                    *owner = routine as u32;
                    *shared = SharedStops {
                        count: previous.count + 1,
                        total_time_difference_seconds: previous.total_time_difference_seconds
                            + time_difference,
                    };
                    // The unconditional write avoids an unpredictable branch.
                    self.candidates[candidate_count] = other;
                    candidate_count += usize::from(shared.count == comparator.rules.min_places);
                },
            );
        }
        let links = self.candidates[..candidate_count].iter().filter_map(|&other| {
            let similarity =
                comparator.score_pair(routine, other as usize, self.accumulators[other as usize].1)?;
            Some(Link {
                similarity: Reverse(similarity),
                pair: [other.min(routine as u32), other.max(routine as u32)],
            })
        });
        let mut links: Vec<Link> = links.collect();
        if links.len() > LINKS_PER_ROUTINE {
            links.select_nth_unstable(LINKS_PER_ROUTINE);
            links.truncate(LINKS_PER_ROUTINE);
            links.shrink_to_fit();
        }
        links
    }
}

/// For each directed checkpoint, the time of day and index of the routines that stop there, sorted.
struct StopIndex(HashMap<DirectedCheckpoint, Vec<(i32, u32)>>);

impl StopIndex {
    fn new(routines: &[Routine]) -> Self {
        let mut directed_checkpoints: HashMap<DirectedCheckpoint, Vec<(i32, u32)>> = HashMap::default();
        for (Routine { itinerary, .. }, index) in routines.iter().zip(0..) {
            for stop in &itinerary.stops {
                let second = (itinerary.schedule.second + stop.offset_seconds) % SECONDS_PER_DAY;
                directed_checkpoints.entry(stop.directed_checkpoint).or_default().push((second, index));
            }
        }
        directed_checkpoints.par_iter_mut().for_each(|(_, entries)| entries.sort_unstable());
        Self(directed_checkpoints)
    }

    /// Calls `visit` with the index and absolute time difference of each routine within `tolerance_seconds`.
    fn for_each_neighbour(
        &self,
        directed_checkpoint: DirectedCheckpoint,
        second: i32,
        tolerance_seconds: i32,
        mut visit: impl FnMut(u32, u32),
    ) {
        let entries = &self.0[&directed_checkpoint];
        let count_before = |limit: i32| entries.partition_point(|entry| entry.0 < limit);
        for second in [second - SECONDS_PER_DAY, second, second + SECONDS_PER_DAY] {
            if (-tolerance_seconds..SECONDS_PER_DAY + tolerance_seconds).contains(&second) {
                let neighbours = &entries
                    [count_before(second - tolerance_seconds)..count_before(second + tolerance_seconds + 1)];
                neighbours
                    .iter()
                    .for_each(|&(other_second, routine)| visit(routine, other_second.abs_diff(second)));
            }
        }
    }
}

/// The stops that two routines make at about the same time of day.
#[derive(Clone, Copy, Default)]
struct SharedStops {
    count: u32,
    total_time_difference_seconds: u32,
}

/// The fields of a routine that every comparison reads, packed for cache locality.
#[derive(Clone, Copy)]
struct RoutineHeader {
    schedule: Schedule,
    period: ActivePeriod,
    stop_count: u32,
    is_ordered: bool,
}

struct RoutineComparator<'a> {
    routines: &'a [Routine],
    /// By routine, the directed checkpoint key and offset of its stops, sorted.
    stops_by_directed_checkpoint: Vec<Vec<(u64, i32)>>,
    headers: Vec<RoutineHeader>,
    rules: SimilarityRules,
    tolerance_seconds: i32,
}

impl<'a> RoutineComparator<'a> {
    fn new(routines: &'a [Routine], rules: SimilarityRules) -> Self {
        let stops_by_directed_checkpoint = routines.par_iter().map(|routine| {
            let mut stops: Vec<_> = routine
                .itinerary
                .stops
                .iter()
                .map(|stop| (stop.directed_checkpoint.to_key(), stop.offset_seconds))
                .collect();
            stops.sort_unstable();
            stops
        });
        let headers = routines.iter().map(|Routine { itinerary, .. }| RoutineHeader {
            schedule: itinerary.schedule,
            period: itinerary.period,
            stop_count: itinerary.stops.len() as u32,
            is_ordered: itinerary.is_ordered,
        });
        Self {
            routines,
            stops_by_directed_checkpoint: stops_by_directed_checkpoint.collect(),
            headers: headers.collect(),
            rules,
            tolerance_seconds: rules.recurrence.tolerance_seconds(),
        }
    }

    /// Returns the similarity in millionths, or `None` if a criterion other than the stops' order fails.
    #[inline]
    fn score_pair(&self, left_index: usize, right_index: usize, shared: SharedStops) -> Option<u32> {
        let left = &self.headers[left_index];
        let right = &self.headers[right_index];
        let min_shared = self.rules.eta * f64::from(left.stop_count.min(right.stop_count)) - 1e-9;
        if shared.count < self.rules.min_places
            || f64::from(shared.count) < min_shared
            || left_index == right_index
            || !(left.is_ordered && right.is_ordered)
        {
            return None;
        }
        let weekdays =
            right.schedule.align_to(left.schedule.second).1.compute_overlap(left.schedule.weekdays);
        // Periods are measured to the end of their last cycle.
        let measure = |period: ActivePeriod| {
            (period.day_count() + self.rules.recurrence.get_cycle_day_count() - 1) as f32
        };
        let common_days = measure(left.period.compute_intersection(right.period));
        let is_concurrent =
            common_days >= MIN_PERIOD_OVERLAP * measure(left.period).min(measure(right.period));
        (weekdays >= MIN_WEEKDAY_OVERLAP && is_concurrent).then(|| {
            let route = shared.count as f32 / (left.stop_count + right.stop_count - shared.count) as f32;
            // A short routine must not take the place of a long one whose period fits better.
            let duration =
                (common_days / measure(left.period).max(measure(right.period)) / MIN_PERIOD_OVERLAP).min(1.0);
            let mean_time_difference = shared.total_time_difference_seconds as f32 / shared.count as f32;
            let timing = 1.0 - TIME_PENALTY * mean_time_difference / self.tolerance_seconds as f32;
            (route * weekdays * timing * duration * 1e6) as u32
        })
    }

    fn are_similar(&self, left_index: usize, right_index: usize, shared_offsets: &mut Vec<[i32; 2]>) -> bool {
        let (delay_seconds, _) =
            self.headers[right_index].schedule.align_to(self.headers[left_index].schedule.second);
        let mut left_stops = &self.stops_by_directed_checkpoint[left_index][..];
        let mut right_stops = &self.stops_by_directed_checkpoint[right_index][..];
        shared_offsets.clear();
        while let (Some(left), Some(right)) = (left_stops.first(), right_stops.first()) {
            if left.0 == right.0 && (delay_seconds + right.1 - left.1).abs() <= self.tolerance_seconds {
                shared_offsets.push([left.1, right.1]);
            }
            left_stops = &left_stops[usize::from(left.0 <= right.0)..];
            right_stops = &right_stops[usize::from(right.0 <= left.0)..];
        }
        let shared = SharedStops { count: shared_offsets.len() as u32, total_time_difference_seconds: 0 };
        self.score_pair(left_index, right_index, shared).is_some() && have_same_order(shared_offsets)
    }

    fn can_merge(&self, left: &[usize], right: &[usize], pairs_per_mismatch: usize) -> bool {
        let sample =
            |group: &'_ [usize]| (0..group.len()).step_by(group.len().div_ceil(MAX_COMPARED_MEMBERS));
        let max_mismatch_count = sample(left).len() * sample(right).len() / pairs_per_mismatch;
        let mut shared_offsets = Vec::new();
        let mut mismatches = sample(left)
            .flat_map(|left_index| {
                sample(right).map(move |right_index| (left[left_index], right[right_index]))
            })
            .filter(|&(left, right)| !self.are_similar(left, right, &mut shared_offsets));
        mismatches.nth(max_mismatch_count).is_none()
    }
}

/// Whether two routines pass their shared stops in the same overall direction, and no two consecutive stops
/// are reversed by more than [`ORDER_UNCERTAINTY_SECONDS`] in both. Each entry has both offsets of one stop.
fn have_same_order(shared_offsets: &mut [[i32; 2]]) -> bool {
    shared_offsets.sort_unstable();
    let is_reversed = |pair: &[[i32; 2]]| {
        pair[1][0] - pair[0][0] > ORDER_UNCERTAINTY_SECONDS
            && pair[0][1] - pair[1][1] > ORDER_UNCERTAINTY_SECONDS
    };
    let is_forward =
        shared_offsets.first().zip(shared_offsets.last()).is_none_or(|(first, last)| first[1] <= last[1]);
    is_forward && !shared_offsets.windows(2).any(is_reversed)
}
