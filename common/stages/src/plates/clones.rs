//! Decides which conflicts prove that two vehicles carry one plate.

use super::conflict_rule::ConflictRule;
use super::conflicts::{Conflict, ConflictSet, OCCASION_GAP, VehicleConflicts, find_common_checkpoints};
use super::presence::PresenceIndex;
use super::read_request::CandidateRead;
use crate::shared::neighbour_check::LinkGraph;
use myrmex_model::statistics::compute_poisson_significance;
use myrmex_model::time::Duration;
use myrmex_model::vehicle::Pseudonym;

/// A journey's next read is sought among this many reads of the plate.
const MAX_INTERLEAVED_READS: usize = 8;

/// A leg's time is usual if it is within this factor of its link's quartiles.
const MAX_LEG_DEVIATION: f64 = 1.5;

/// The ends of a link with a shorter median are one location, so its legs are no journeys.
const MIN_LEG_TIME: Duration = Duration::from_seconds(15);

/// No road without cameras connects two well-measured checkpoints if fewer trips than this go directly between them.
const MAX_DIRECT_TRIPS: u64 = 10;

pub struct ClonedPlate {
    pub vehicle: Pseudonym,
    /// For each occasion, the most severe conflict.
    pub occasions: Vec<Conflict>,
    pub pass_count: u64,
    /// The significance score (−log₁₀ p) of this many occasions, if all were caused by random misreads.
    pub significance: f64,
}

pub struct CloneDetector<'a> {
    pub rule: &'a ConflictRule<'a>,
    pub graph: &'a LinkGraph<'a>,
    pub by_day: &'a PresenceIndex,
}

impl CloneDetector<'_> {
    fn is_usual_leg(&self, from: &CandidateRead, to: &CandidateRead) -> bool {
        self.graph.get_regular_link(from.checkpoint, to.checkpoint).is_some_and(|times| {
            let resolution = self.graph.get_resolution(from.checkpoint, to.checkpoint);
            let min_time = times.get_quantile(0.25).mul_f64(1.0 / MAX_LEG_DEVIATION) - resolution;
            let max_time = times.get_quantile(0.75).mul_f64(MAX_LEG_DEVIATION) + resolution;
            times.get_median() + resolution >= MIN_LEG_TIME
                && (min_time..=max_time).contains(&(to.instant - from.instant))
        })
    }

    /// Returns whether `conflict` is between two overlapping journeys: its second read conflicts with both ends of a
    /// usual leg that spans it, and belongs to a usual leg whose other end conflicts with that leg too. No single
    /// wrong read explains that, and neither does an unknown road.
    fn joins_two_journeys(&self, vehicle: &VehicleConflicts, conflict: &Conflict) -> bool {
        let [start, middle] = conflict.indexes;
        let reads = &vehicle.reads;
        let is_leg = |a: usize, b: usize| self.is_usual_leg(&reads[a.min(b)], &reads[a.max(b)]);
        let nearby =
            middle.saturating_sub(MAX_INTERLEAVED_READS)..reads.len().min(middle + MAX_INTERLEAVED_READS + 1);
        let mut ends =
            (middle + 1..nearby.end).filter(|&end| vehicle.has_conflict(middle, end) && is_leg(start, end));
        nearby.contains(&start)
            && ends.any(|end| {
                let is_apart = |other| vehicle.has_conflict(other, start) || vehicle.has_conflict(other, end);
                nearby.clone().any(|other| {
                    ![start, middle, end].contains(&other) && is_apart(other) && is_leg(middle, other)
                })
            })
    }

    /// Returns whether the two reads of `conflict` cannot be of one vehicle, whatever its other reads are.
    fn is_conclusive(&self, conflict: &Conflict) -> bool {
        let [a, b] = conflict.get_checkpoints();
        let has_no_direct_road = || {
            self.rule.are_well_measured([a, b])
                && self.graph.count_link_trips(a, b) + self.graph.count_link_trips(b, a) < MAX_DIRECT_TRIPS
        };
        !self.rule.has_delayed_reads(a)
            && !self.rule.has_delayed_reads(b)
            && conflict.violation.is_severe()
            && (conflict.violation.is_by_distance || has_no_direct_road())
    }

    fn is_proven(
        &self,
        vehicle: Pseudonym,
        vehicle_conflicts: &VehicleConflicts,
        occasion: &[Conflict],
    ) -> bool {
        // A single conflicting read may be a misread of a confusable plate.
        let may_be_misread =
            self.by_day.is_ambiguous(vehicle) && find_common_checkpoints(occasion).next().is_some();
        !may_be_misread && occasion.iter().any(|conflict| self.is_conclusive(conflict))
            || occasion.iter().any(|conflict| self.joins_two_journeys(vehicle_conflicts, conflict))
    }

    /// Returns the clones in descending order of significance.
    pub fn find_clones(
        &self,
        conflicts: &ConflictSet,
        min_occasions: u32,
        record_count: u64,
    ) -> Vec<ClonedPlate> {
        let mut clones = Vec::new();
        let mut noise_occasion_count = 1;
        for (&vehicle, vehicle_conflicts) in conflicts {
            let all_occasions = vehicle_conflicts
                .conflicts
                .chunk_by(|a, b| b.reads[0].instant - a.reads[0].instant < OCCASION_GAP);
            let proven =
                all_occasions.clone().filter(|occasion| self.is_proven(vehicle, vehicle_conflicts, occasion));
            let most_severe = proven.filter_map(|occasion| {
                occasion.iter().max_by(|a, b| a.violation.compare_severity(&b.violation))
            });
            let occasions: Vec<Conflict> = most_severe.copied().collect();
            if occasions.len() >= min_occasions as usize {
                let presences = self.by_day.get_presences(vehicle);
                let pass_count = presences.iter().map(|presence| u64::from(presence.pass_count)).sum();
                clones.push(ClonedPlate { vehicle, occasions, pass_count, significance: 0.0 });
            } else {
                noise_occasion_count += all_occasions.count();
            }
        }
        for clone in &mut clones {
            let expected =
                noise_occasion_count as f64 * clone.pass_count.max(1) as f64 / record_count.max(1) as f64;
            clone.significance = compute_poisson_significance(clone.occasions.len() as u32, expected);
        }
        clones.sort_by(|a, b| b.significance.total_cmp(&a.significance));
        clones
    }
}
