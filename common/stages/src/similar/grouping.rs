//! TPM's rule. The trips of a group have the same first and last area, their lengths differ by less
//! than ε, and one of them, the leader, passes every area that any other does.
//!
//! The paper does not specify which group gets a trip that fits several. Here each set of areas leads in
//! turn, the largest first, and takes the window of lengths that contains the most trips.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rayon::prelude::*;

use super::routes::RoutedTrip;

/// `leader` and `members` are trip indexes.
#[derive(Debug, PartialEq)]
pub struct TripGroup {
    pub leader: usize,
    /// Sorted. Includes `leader`.
    pub members: Vec<usize>,
}

/// The ungrouped trips that pass the same set of areas.
struct AreaSetGroup {
    areas: Vec<u32>,
    /// One bit per area index modulo 128: a fast filter for the subset test.
    area_mask: u128,
    trips: Vec<usize>,
}

impl AreaSetGroup {
    fn contains(&self, other: &Self) -> bool {
        other.area_mask & !self.area_mask == 0
            && other.areas.iter().all(|area| self.areas.binary_search(area).is_ok())
    }
}

/// Returns the groups in descending order of size. A trip within one area has no route and joins no group.
pub fn group_trips(trips: &[RoutedTrip], eps_metres: f64, min_trips: usize) -> Vec<TripGroup> {
    let mut routed: Vec<_> = trips
        .iter()
        .zip(0..)
        .filter(|(trip, _)| trip.route.len() > 1)
        .map(|(trip, index)| (trip.get_endpoints(), index))
        .collect();
    routed.sort_unstable();
    let same_endpoints =
        routed.par_chunk_by(|a, b| a.0 == b.0).filter(|same_endpoints| same_endpoints.len() >= min_trips);
    let groups = same_endpoints.flat_map_iter(|same_endpoints| {
        group_area_sets(
            group_by_area_set(trips, same_endpoints.iter().map(|&(_, trip)| trip)),
            trips,
            eps_metres,
            min_trips,
        )
    });
    let mut groups: Vec<TripGroup> = groups.collect();
    groups.sort_unstable_by_key(|group| (Reverse(group.members.len()), group.leader));
    groups
}

/// Buckets trips by their set of areas. Returns the buckets in the order in which they lead.
fn group_by_area_set(trips: &[RoutedTrip], indexes: impl Iterator<Item = usize>) -> Vec<AreaSetGroup> {
    let mut by_areas = BTreeMap::<Vec<u32>, Vec<usize>>::new();
    for index in indexes {
        let mut areas = trips[index].route.clone();
        areas.sort_unstable();
        areas.dedup();
        by_areas.entry(areas).or_default().push(index);
    }
    let create_area_set = |(areas, trips): (Vec<u32>, _)| AreaSetGroup {
        area_mask: areas.iter().fold(0, |area_mask, area| area_mask | (1 << (area % 128))),
        areas,
        trips,
    };
    let mut area_sets: Vec<AreaSetGroup> = by_areas.into_iter().map(create_area_set).collect();
    area_sets.sort_by_key(|area_set| Reverse((area_set.areas.len(), area_set.trips.len())));
    area_sets
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TripCandidate {
    decimetres: u64,
    trip: usize,
    area_set: usize,
}

fn group_area_sets(
    mut area_sets: Vec<AreaSetGroup>,
    trips: &[RoutedTrip],
    eps_metres: f64,
    min_trips: usize,
) -> Vec<TripGroup> {
    let mut groups = Vec::new();
    for leading_set in 0..area_sets.len() {
        if area_sets[leading_set].trips.is_empty() {
            continue;
        }
        let mut candidates = Vec::new();
        for area_set in leading_set..area_sets.len() {
            if area_sets[leading_set].contains(&area_sets[area_set]) {
                let candidate =
                    |trip: usize| TripCandidate { decimetres: trips[trip].trip.decimetres, trip, area_set };
                candidates.extend(area_sets[area_set].trips.drain(..).map(candidate));
            }
        }
        candidates.sort_unstable();
        while let Some(span) =
            find_densest_window(&candidates, leading_set, eps_metres).filter(|span| span.len() >= min_trips)
        {
            let taken: Vec<TripCandidate> = candidates.drain(span).collect();
            let mut members: Vec<usize> = taken.iter().map(|candidate| candidate.trip).collect();
            members.sort_unstable();
            let leaders = taken
                .iter()
                .filter(|candidate| candidate.area_set == leading_set)
                .map(|candidate| candidate.trip);
            groups
                .extend(select_leader(leaders.collect(), trips).map(|leader| TripGroup { leader, members }));
        }
        candidates.into_iter().for_each(|candidate| area_sets[candidate.area_set].trips.push(candidate.trip));
    }
    groups
}

/// Returns the first window with the most trips, among those narrower than ε that contain a trip of
/// `leading_set`.
fn find_densest_window(
    candidates: &[TripCandidate],
    leading_set: usize,
    eps_metres: f64,
) -> Option<std::ops::Range<usize>> {
    let mut end = 0;
    let mut last_leader = None;
    let spans = candidates.iter().enumerate().filter_map(|(start, shortest)| {
        let is_close = |candidate: &&TripCandidate| {
            ((candidate.decimetres - shortest.decimetres) as f64) < 10.0 * eps_metres
        };
        while let Some(next) = candidates.get(end).filter(is_close) {
            last_leader = (next.area_set == leading_set).then_some(end).or(last_leader);
            end += 1;
        }
        (last_leader >= Some(start)).then_some(start..end)
    });
    spans.min_by_key(|span| Reverse(span.len()))
}

/// Returns the lowest trip index among `leaders` with the most frequent route.
fn select_leader(mut leaders: Vec<usize>, trips: &[RoutedTrip]) -> Option<usize> {
    leaders.sort_unstable_by_key(|&trip| (&trips[trip].route, trip));
    let same_route = leaders.chunk_by(|&a, &b| trips[a].route == trips[b].route);
    same_route.min_by_key(|same| Reverse(same.len())).map(|same| same[0])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::trips::{Trip, ZonedInstant};
    use myrmex_model::testing::make_seeded_config;
    use myrmex_model::time::Instant;

    fn create_routed_trip((mut route, metres): (Vec<u32>, u64)) -> RoutedTrip {
        let start = ZonedInstant { instant: Instant::EPOCH, utc_offset_minutes: 0 };
        let vehicle = Default::default();
        route.dedup();
        RoutedTrip { trip: Trip { vehicle, start, end: start, decimetres: 10 * metres, fix_count: 2 }, route }
    }

    /// The paper's similarity rule for two trips.
    fn can_lead(leader: &RoutedTrip, other: &RoutedTrip) -> bool {
        let is_close = (leader.trip.length_metres() - other.trip.length_metres()).abs() < 100.0;
        other.route.len() > 1
            && leader.get_endpoints() == other.get_endpoints()
            && is_close
            && other.route.iter().all(|area| leader.route.contains(area))
    }

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn groups_satisfy_rule_and_include_all_similar_pairs(
            trips in prop::collection::vec(
                (prop::collection::vec(prop::sample::select(&[0, 1, 2, 129][..]), 0..6), 0..400u64).prop_map(create_routed_trip),
                0..90,
            ),
        ) {
            let mut ungrouped: Vec<usize> = (0..trips.len()).collect();
            for TripGroup { leader, members } in group_trips(&trips, 100.0, 2) {
                prop_assert!(members.len() >= 2 && members.contains(&leader));
                for &member in &members {
                    prop_assert!(can_lead(&trips[leader], &trips[member]));
                    prop_assert!(members.iter().all(|&other| trips[other].trip.length_metres() - trips[member].trip.length_metres() < 100.0));
                    ungrouped.remove(ungrouped.binary_search(&member).expect("a trip is in one group only"));
                }
            }
            for &a in &ungrouped {
                prop_assert!(ungrouped.iter().all(|&b| a == b || !can_lead(&trips[a], &trips[b])));
            }
        }
    }
}
