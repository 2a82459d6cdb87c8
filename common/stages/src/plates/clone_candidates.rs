//! Narrows the search for conflicts from days, to slots, to the reads that sites are asked for.

use super::Params;
use super::conflicts::OCCASION_GAP;
use super::params::CorrectionParams;
use super::presence::{PresenceIndex, SLOT_LENGTH, SLOTS_PER_DAY, SlotQuery, build_timeline};
use super::regions::Regions;
use myrmex_model::time::{Duration, HOUR};

/// The maximum time between two slots that are compared.
const MAX_TRANSITION: Duration = Duration::from_hours(6);

/// Returns whether a move between two regions in `slots_apart` slots takes less than twice the least possible time.
fn is_suspicious_move(
    params: &CorrectionParams,
    regions: &Regions<'_>,
    [a, b]: [u32; 2],
    slots_apart: i64,
) -> bool {
    let available_time = slots_apart * SLOT_LENGTH + SLOT_LENGTH / 2;
    regions.compute_min_time(params, a, b)
        > available_time.saturating_add(params.clock_slack.to_duration()) / 2
}

/// Visits each pair of `timeline` entries that are in different regions and at most `max_gap` apart.
fn for_each_move(timeline: &[(i64, u32)], max_gap: i64, mut visit: impl FnMut([i64; 2], [u32; 2])) {
    for (index, &(time, region)) in timeline.iter().enumerate() {
        let later = timeline[index + 1..].iter().take_while(|(later, _)| later - time <= max_gap);
        later
            .filter(|(_, other)| *other != region)
            .for_each(|&(later, other)| visit([time, later], [region, other]));
    }
}

/// Adds to `query` the slots of the days on which a vehicle was in distant regions.
pub fn query_distant_days(
    correction_params: &CorrectionParams,
    by_day: &PresenceIndex,
    regions: &Regions<'_>,
    query: &mut SlotQuery,
) {
    for presences in by_day.iter_vehicles() {
        for_each_move(&build_timeline(presences), 1, |[day, later], ends| {
            if is_suspicious_move(correction_params, regions, ends, 0) {
                let midnight = later * SLOTS_PER_DAY;
                let hour = HOUR / SLOT_LENGTH;
                let slots = if day == later {
                    midnight..midnight + SLOTS_PER_DAY
                } else {
                    midnight - hour..midnight + hour
                };
                query.add_slots(presences[0].vehicle, slots);
            }
        });
    }
}

/// Returns the vehicles and slots whose reads are needed: those with an impossible transition within a
/// site, and those with at least `min_occasions` suspicious moves between regions.
pub fn find_candidates(
    params: &Params,
    by_day: &PresenceIndex,
    by_slot: &PresenceIndex,
    regions: &Regions<'_>,
) -> SlotQuery {
    let mut candidates = SlotQuery::default();
    for presences in by_day.iter_vehicles() {
        let vehicle = presences[0].vehicle;
        let mut suspicious_intervals: Vec<[i64; 2]> = presences
            .iter()
            .flat_map(|presence| &presence.impossible_transitions)
            .map(|transition| transition.slots.map(i64::from))
            .collect();
        let has_impossible_transition = !suspicious_intervals.is_empty();
        for_each_move(
            &build_timeline(by_slot.get_presences(vehicle)),
            MAX_TRANSITION / SLOT_LENGTH,
            |slots, ends| {
                suspicious_intervals.extend(
                    is_suspicious_move(&params.correction, regions, ends, slots[1] - slots[0])
                        .then_some(slots),
                );
            },
        );
        suspicious_intervals.sort_unstable();
        if has_impossible_transition
            || suspicious_intervals.chunk_by(|a, b| b[0] - a[0] < OCCASION_GAP / SLOT_LENGTH).count()
                >= params.min_occasions as usize
        {
            suspicious_intervals
                .iter()
                .for_each(|&[from, to]| candidates.add_slots(vehicle, from - 1..to + 2));
            // A site that caps its reads serves the first ranges. Those with the most suspicious moves in the
            // shortest time are the likeliest to hold a conflict.
            candidates.sort_ranges(vehicle, |slots| {
                let [first, end] = [slots.start, slots.end]
                    .map(|slot| suspicious_intervals.partition_point(|[from, _]| *from < slot));
                suspicious_intervals[first..end]
                    .iter()
                    .map(|[from, to]| 1u64 << (8 - 2 * to.abs_diff(*from).min(4)))
                    .sum()
            });
        }
    }
    candidates
}
