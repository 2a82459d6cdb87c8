//! Orders a site's reads by their value as evidence, for a site that may send only a few.
//!
//! The order depends mostly on the query, so that all sites select the same vehicles and occasions.

use std::cmp::Reverse;
use std::ops::Range;

use super::conflict_rule::ConflictRule;
use super::presence::get_slot;
use super::read_request::{CandidateRead, CandidateReadRequest};
use myrmex_model::vehicle::Pseudonym;

/// The context of a key read is this many reads on each side.
const CONTEXT_READ_COUNT: usize = 3;

/// Returns the indexes of the `reads` that best prove a conflict in `slots`: a consecutive pair that conflicts,
/// or else a read nearest to the middle, which may conflict with a read at another site.
fn select_key_reads(
    reads: &[CandidateRead],
    slots: &Range<i64>,
    range_index: usize,
    rule: &ConflictRule<'_>,
) -> Vec<usize> {
    let indexes: Vec<usize> =
        (0..reads.len()).filter(|&index| slots.contains(&get_slot(reads[index].instant))).collect();
    let conflicts = indexes.windows(2).filter_map(|pair| {
        let [first, second] = [reads[pair[0]], reads[pair[1]]];
        Some((
            rule.check_transition([first.checkpoint, second.checkpoint], second.instant - first.instant)?,
            pair,
        ))
    });
    if let Some((_, pair)) = conflicts.max_by(|a, b| a.0.compare_severity(&b.0)) {
        return pair.to_vec();
    }
    let middle = slots.start.midpoint(slots.end - 1);
    let get_slot_distance = |index: usize| get_slot(reads[index].instant).abs_diff(middle);
    let min_distance = indexes.iter().copied().map(get_slot_distance).min();
    let nearest: Vec<usize> =
        indexes.into_iter().filter(|&index| Some(get_slot_distance(index)) == min_distance).collect();
    // The choice rotates, or the conflicts of a habitual route would share a checkpoint and resemble clock skew.
    Vec::from_iter(range_index.checked_rem(nearest.len()).map(|position| nearest[position]))
}

/// Returns all reads, most valuable first: the key reads of each vehicle's first `min_occasions` slot ranges,
/// from the vehicle with the most ranges down; then those of later ranges, in turn; then the others.
/// Key reads that prove nothing without their journeys are followed by their context.
pub fn rank_reads(
    request: &CandidateReadRequest,
    vehicle_reads: &[(Pseudonym, Vec<CandidateRead>)],
    rule: &ConflictRule<'_>,
) -> Vec<(Pseudonym, CandidateRead)> {
    let mut ranked = Vec::new();
    for (vehicle, reads) in vehicle_reads {
        let ranges = request.candidates.get_ranges(*vehicle);
        let mut tiers = vec![usize::MAX; reads.len()];
        for (range_index, slots) in ranges.iter().enumerate() {
            let tier = 2 * (range_index + 1).saturating_sub(request.min_occasions as usize);
            for index in select_key_reads(reads, slots, range_index, rule) {
                tiers[index] = tiers[index].min(tier);
                let checkpoint = reads[index].checkpoint;
                let needs_context =
                    rule.has_delayed_reads(checkpoint) || rule.positions[checkpoint as usize].is_none();
                if needs_context && ranges.len() >= request.min_occasions as usize {
                    let context = index.saturating_sub(CONTEXT_READ_COUNT)
                        ..reads.len().min(index + CONTEXT_READ_COUNT + 1);
                    for index in context.filter(|&index| slots.contains(&get_slot(reads[index].instant))) {
                        tiers[index] = tiers[index].min(tier + 1);
                    }
                }
            }
        }
        ranked.extend(
            reads.iter().zip(tiers).map(|(&read, tier)| (tier, Reverse(ranges.len()), *vehicle, read)),
        );
    }
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, _, vehicle, read)| (vehicle, read)).collect()
}
