//! Ranks groups by how unusual their route and time are among all routines.

use foldhash::HashMap;
use rayon::prelude::*;

use super::group::Group;
use super::routine::{DirectedCheckpoint, Itinerary, ORDER_UNCERTAINTY_SECONDS, Routine, Stop};
use super::schedule::{MIN_WEEKDAY_OVERLAP, Recurrence, Schedule};
use crate::shared::global_catalog::GlobalCatalog;
use myrmex_model::format::round_to_decimals;
use myrmex_model::statistics::{PEAK_TRAFFIC_FACTOR, compute_poisson_significance};
use myrmex_model::time::SECONDS_PER_DAY;

/// Scores the groups and sorts them, most unusual first.
pub fn rank_groups(
    groups: &mut [Group],
    routines: &[Routine],
    recurrence: Recurrence,
    catalog: &GlobalCatalog,
) {
    let index = DirectedCheckpointIndex::new(routines, recurrence);
    groups.par_iter_mut().for_each(|group| {
        shorten_route(&mut group.itinerary.stops, catalog);
        group.unusualness = index.compute_unusualness(&group.itinerary, &group.members);
    });
    groups.par_sort_by(|left, right| {
        right.unusualness.total_cmp(&left.unusualness).then_with(|| left.itinerary.cmp(&right.itinerary))
    });
}

/// Where the times leave the order of some stops uncertain, takes the order with the shorter path (2-opt).
fn shorten_route(stops: &mut [Stop], catalog: &GlobalCatalog) {
    let get_position = |stop: &Stop| catalog.positions[stop.directed_checkpoint.place as usize];
    if stops.iter().any(|stop| get_position(stop).is_none()) {
        return;
    }
    let measure = |from: Option<&Stop>, to: Option<&Stop>| {
        let positions = from.and_then(get_position).zip(to.and_then(get_position));
        positions.map_or(0.0, |(from, to)| from.compute_distance(to))
    };
    let mut has_improved = true;
    while std::mem::take(&mut has_improved) {
        for first in 0..stops.len() {
            for last in first + 1..stops.len() {
                if stops[last].offset_seconds - stops[first].offset_seconds > ORDER_UNCERTAINTY_SECONDS {
                    break;
                }
                let previous = stops[..first].last();
                let next = stops.get(last + 1);
                let current_metres = measure(previous, stops.get(first)) + measure(stops.get(last), next);
                let reversed_metres = measure(previous, stops.get(last)) + measure(stops.get(first), next);
                if reversed_metres + 1.0 < current_metres {
                    let original = stops[first..=last].to_vec();
                    for (stop, replacement) in stops[first..=last].iter_mut().rev().zip(original) {
                        *stop = Stop { offset_seconds: stop.offset_seconds, ..replacement };
                    }
                    has_improved = true;
                }
            }
        }
    }
}

/// For each directed checkpoint, the index and schedule of every routine that stops there, sorted by index.
struct DirectedCheckpointIndex {
    recurrence: Recurrence,
    directed_checkpoints: HashMap<DirectedCheckpoint, Vec<(usize, Schedule)>>,
}

impl DirectedCheckpointIndex {
    fn new(routines: &[Routine], recurrence: Recurrence) -> Self {
        let mut directed_checkpoints = HashMap::<DirectedCheckpoint, Vec<_>>::default();
        for (index, Routine { itinerary, .. }) in routines.iter().enumerate() {
            for stop in &itinerary.stops {
                directed_checkpoints
                    .entry(stop.directed_checkpoint)
                    .or_default()
                    .push((index, itinerary.get_stop_schedule(stop)));
            }
        }
        Self { recurrence, directed_checkpoints }
    }

    /// Of the other routines at the route's first stop, some are there at the group's time and some continue
    /// to its last stop. If the two were independent, the number that do both would be a Poisson count.
    fn compute_unusualness(&self, itinerary: &Itinerary, members: &[usize]) -> f64 {
        // Among the first and last third of the stops, those that the most members have.
        let count_members = |stop: &&Stop| {
            let entries = &self.directed_checkpoints[&stop.directed_checkpoint];
            members
                .iter()
                .filter(|member| entries.binary_search_by_key(member, |(routine, _)| routine).is_ok())
                .count()
        };
        let stops = &itinerary.stops;
        let third = stops.len().div_ceil(3);
        let origin = stops[..third].iter().rev().max_by_key(count_members).unwrap_or(&stops[0]);
        let destination = stops[stops.len() - third..].iter().max_by_key(count_members).unwrap_or(origin);
        let schedule = itinerary.get_stop_schedule(origin);

        let mut at_destination = self.directed_checkpoints[&destination.directed_checkpoint]
            .iter()
            .map(|&(routine, _)| routine)
            .peekable();
        let mut full_route_members = 0u32;
        let mut other_count = 0.0;
        let mut continuing_count = 0.0;
        let mut simultaneous_count = 0.0;
        for &(routine, other_schedule) in &self.directed_checkpoints[&origin.directed_checkpoint] {
            while at_destination.next_if(|&other| other < routine).is_some() {}
            let continues = at_destination.peek() == Some(&routine);
            if members.binary_search(&routine).is_ok() {
                full_route_members += u32::from(continues);
                continue;
            }
            let (delay_seconds, weekdays) = other_schedule.align_to(schedule.second);
            other_count += 1.0;
            continuing_count += f64::from(continues);
            simultaneous_count += f64::from(
                delay_seconds.abs() <= self.recurrence.tolerance_seconds()
                    && weekdays.compute_overlap(schedule.weekdays) >= MIN_WEEKDAY_OVERLAP,
            );
        }
        // A pseudo-count, since zero among few routines is no evidence of a zero rate.
        let cycle_seconds = self.recurrence.get_cycle_day_count() * SECONDS_PER_DAY;
        let prior_fraction = PEAK_TRAFFIC_FACTOR * f64::from(2 * self.recurrence.tolerance_seconds())
            / f64::from(cycle_seconds);
        let mean =
            (continuing_count + 1.0) * (simultaneous_count + prior_fraction.min(1.0)) / (other_count + 1.0);
        round_to_decimals(compute_poisson_significance(full_route_members.saturating_sub(1), mean), 1)
    }
}
