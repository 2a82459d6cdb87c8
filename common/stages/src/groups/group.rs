//! Groups: clusters of routines, each with the itinerary that its members have in common.

use std::cmp::Reverse;

use rayon::prelude::*;

use super::routine::{Itinerary, Routine, Stop};
use super::routine_clustering::{SimilarityRules, cluster_routines};
use super::schedule::ActivePeriod;
use myrmex_model::statistics::{compute_binomial_tail, compute_median};
use myrmex_model::time::Weekdays;

/// A route keeps a stop that some members lack if missed reads explain that with this probability.
const MIN_MISS_PROBABILITY: f64 = 0.03;

/// The same for a stop with a direction: such a camera watches the road itself, which a vehicle seldom
/// bypasses between two other cameras.
const MIN_DIRECTED_MISS_PROBABILITY: f64 = 0.0001;

pub struct Group {
    /// Indexes of routines, sorted by vehicle.
    pub members: Vec<usize>,
    /// The stops that all members make, and the sums of their trip counts. Its period is that in which
    /// two or more members are active.
    pub itinerary: Itinerary,
    /// −log₁₀ of the probability that so many other routines share one member's route and time.
    pub unusualness: f64,
}

/// One member's stop. Its offset is in seconds since the midnight before the first member's start.
#[derive(Clone, Copy)]
struct MemberStop {
    member: usize,
    stop: Stop,
}

/// Returns the groups, unranked, and their total number of memberships.
pub fn find_groups(routines: &[Routine], rules: SimilarityRules) -> (Vec<Group>, usize) {
    let clusters = cluster_routines(routines, rules).into_par_iter();
    let groups: Vec<Group> =
        clusters.flat_map_iter(|cluster| split_cluster(cluster, routines, rules)).collect();
    let membership_count = groups.iter().map(|group| group.members.len()).sum();
    (groups, membership_count)
}

/// Returns the group of a cluster, and the groups among the members that do not share its route.
fn split_cluster(mut cluster: Vec<usize>, routines: &[Routine], rules: SimilarityRules) -> Vec<Group> {
    let mut groups = Vec::new();
    while let Some(group) = build_group(cluster.clone(), routines, rules) {
        cluster.retain(|member| group.members.binary_search(member).is_err());
        groups.push(group);
    }
    groups
}

/// Removes the member that makes the fewest of the others' stops, until all share `min_places` stops.
fn build_group(mut members: Vec<usize>, routines: &[Routine], rules: SimilarityRules) -> Option<Group> {
    while members.len() > 1 {
        let itineraries: Vec<&Itinerary> =
            members.iter().map(|&member| &routines[member].itinerary).collect();
        let reference_second = itineraries[0].schedule.second;
        let mut member_stops = Vec::new();
        for (member, itinerary) in itineraries.iter().enumerate() {
            let start_second = reference_second + itinerary.schedule.align_to(reference_second).0;
            let shift = |stop: &Stop| MemberStop {
                member,
                stop: Stop { offset_seconds: start_second + stop.offset_seconds, ..*stop },
            };
            member_stops.extend(itinerary.stops.iter().map(shift));
        }
        member_stops.sort_by_key(|entry| entry.stop.directed_checkpoint);
        let directed_checkpoints = member_stops
            .chunk_by(|left, right| left.stop.directed_checkpoint == right.stop.directed_checkpoint);
        let frequent_directed_checkpoints = directed_checkpoints
            .filter(|directed_checkpoint| directed_checkpoint.len() >= members.len().div_ceil(2).max(2));
        let common_directed_checkpoints: Vec<_> = frequent_directed_checkpoints
            .clone()
            .filter(|directed_checkpoint| is_common_stop(directed_checkpoint, &itineraries))
            .collect();
        if common_directed_checkpoints.len() >= rules.min_places as usize {
            return Some(Group {
                itinerary: merge_itineraries(&itineraries, &common_directed_checkpoints),
                members,
                unusualness: 0.0,
            });
        }
        let mut scores = vec![0; members.len()];
        frequent_directed_checkpoints.for_each(|directed_checkpoint| {
            directed_checkpoint.iter().for_each(|entry| scores[entry.member] += directed_checkpoint.len())
        });
        let worst = (0..members.len()).min_by_key(|&member| (scores[member], itineraries[member]))?;
        members.remove(worst);
    }
    None
}

/// Whether every member passes the directed checkpoint. One without a habit there is taken to pass it if the
/// directed checkpoint's read rate makes it plausible that fewer than two of its trips were read. Beyond the
/// ends of its own route, that holds only for a member with two trips, which a single missed read explains.
fn is_common_stop(directed_checkpoint: &[MemberStop], itineraries: &[&Itinerary]) -> bool {
    if directed_checkpoint.len() == itineraries.len() {
        return true;
    }
    let count_trips = |entry: &MemberStop| itineraries[entry.member].trip_count;
    let trip_count: f64 = directed_checkpoint.iter().map(|entry| f64::from(count_trips(entry))).sum();
    let read_count: f64 = directed_checkpoint
        .iter()
        .map(|entry| f64::from(entry.stop.visit_count.min(count_trips(entry))))
        .sum();
    // A prior of one miss in ten trips keeps the rate of a small sample below one.
    let read_rate = (read_count + 9.0) / (trip_count + 10.0);
    let min_probability = if directed_checkpoint[0].stop.directed_checkpoint.is_directed() {
        MIN_DIRECTED_MISS_PROBABILITY
    } else {
        MIN_MISS_PROBABILITY
    };
    let is_absent =
        |member: &usize| directed_checkpoint.binary_search_by_key(member, |entry| entry.member).is_err();
    let reference_stops = &itineraries[directed_checkpoint[0].member].stops;
    let stop_index = reference_stops
        .iter()
        .position(|stop| stop.directed_checkpoint == directed_checkpoint[0].stop.directed_checkpoint)
        .unwrap_or(0);
    let compute_miss_probability = |member: usize| {
        let itinerary = itineraries[member];
        let passes_any =
            |stops: &[Stop]| stops.iter().any(|stop| itinerary.find_stop(stop.directed_checkpoint).is_some());
        let is_interior =
            passes_any(&reference_stops[..stop_index]) && passes_any(&reference_stops[stop_index..]);
        if is_interior || itinerary.trip_count <= 2 {
            1.0 - compute_binomial_tail(2, itinerary.trip_count, read_rate)
        } else {
            0.0
        }
    };
    (0..itineraries.len()).filter(is_absent).map(compute_miss_probability).product::<f64>() >= min_probability
}

fn merge_itineraries(itineraries: &[&Itinerary], directed_checkpoints: &[&[MemberStop]]) -> Itinerary {
    // A member is early or late on its whole trip. Without that correction, a stop that an early member
    // lacks would seem late (median polish).
    let mut member_delays = vec![0; itineraries.len()];
    let mut stop_times = Vec::new();
    for _ in 0..3 {
        let compute_time = |directed_checkpoint: &&[MemberStop]| {
            let offsets = directed_checkpoint
                .iter()
                .map(|entry| entry.stop.offset_seconds - member_delays[entry.member]);
            compute_median(&mut Vec::from_iter(offsets)).unwrap_or(0)
        };
        stop_times = directed_checkpoints.iter().map(compute_time).collect();
        let mut residuals = vec![Vec::new(); itineraries.len()];
        for (directed_checkpoint, time) in directed_checkpoints.iter().zip(&stop_times) {
            directed_checkpoint
                .iter()
                .for_each(|entry| residuals[entry.member].push(entry.stop.offset_seconds - time));
        }
        member_delays =
            residuals.into_iter().map(|mut delays| compute_median(&mut delays).unwrap_or(0)).collect();
    }
    let mean_delay =
        (member_delays.iter().copied().map(i64::from).sum::<i64>() / itineraries.len() as i64) as i32;

    let mut checkpoints: Vec<u32> =
        itineraries.iter().flat_map(|itinerary| &itinerary.other_checkpoints).copied().collect();
    let stops = directed_checkpoints.iter().zip(stop_times).map(|(directed_checkpoint, time)| {
        checkpoints.extend(directed_checkpoint.iter().map(|entry| entry.stop.checkpoint));
        Stop {
            offset_seconds: time + mean_delay,
            directed_checkpoint: directed_checkpoint[0].stop.directed_checkpoint,
            checkpoint: find_most_used_checkpoint(directed_checkpoint),
            visit_count: directed_checkpoint.iter().map(|entry| entry.stop.visit_count).sum(),
        }
    });
    let stops: Vec<Stop> = stops.collect();
    checkpoints.retain(|&checkpoint| stops.iter().all(|stop| stop.checkpoint != checkpoint));
    checkpoints.sort_unstable();
    checkpoints.dedup();

    let reference_second = itineraries[0].schedule.second;
    let member_weekdays = itineraries.iter().map(|itinerary| itinerary.schedule.align_to(reference_second).1);
    let weekdays = (1..=itineraries.len().div_ceil(2))
        .rev()
        .map(|min_count| Weekdays::find_common(member_weekdays.clone(), min_count))
        .find(|weekdays| weekdays.count_days() > 0);
    let periods = itineraries.iter().map(|itinerary| {
        itinerary.period.shift_days(itinerary.schedule.count_midnights_to(reference_second))
    });
    Itinerary {
        other_checkpoints: checkpoints,
        trip_count: itineraries.iter().map(|itinerary| itinerary.trip_count).sum(),
        possible_trip_count: itineraries.iter().map(|itinerary| itinerary.possible_trip_count).sum(),
        ..Itinerary::new(stops, weekdays.unwrap_or(Weekdays::ALL), ActivePeriod::find_shared(periods))
    }
}

fn find_most_used_checkpoint(directed_checkpoint: &[MemberStop]) -> u32 {
    let mut stops: Vec<Stop> = directed_checkpoint.iter().map(|entry| entry.stop).collect();
    stops.sort_unstable_by_key(|stop| stop.checkpoint);
    let by_checkpoint = stops.chunk_by(|left, right| left.checkpoint == right.checkpoint);
    let most_used =
        by_checkpoint.min_by_key(|stops| Reverse(stops.iter().map(|stop| stop.visit_count).sum::<u32>()));
    most_used.unwrap_or(&stops)[0].checkpoint
}
