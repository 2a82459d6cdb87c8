//! Joins all sites' evidence for a pair, and computes its significance score.

use super::joint_trips::{CoOccurrenceTotals, FIXED_POINT_SCALE, JointTrip, TIME_STEP};
use super::null_model::{ClosenessHistogram, ClosenessTail};
use super::verification::PairEvidence;
use myrmex_model::time::{Duration, Instant};

/// The mean −log₁₀ p of a coincidence; subtracted from the score of a trip's closeness.
const CLOSENESS_PENALTY: f64 = std::f64::consts::LOG10_E;

/// A joint trip over all sites.
#[derive(Debug, PartialEq)]
pub struct Trip {
    pub date: i32,
    pub totals: CoOccurrenceTotals,
}

impl Trip {
    /// Converts a fixed-point sum in `self.totals` to its mean over the co-occurrences.
    fn compute_mean(&self, sum: u32) -> f64 {
        f64::from(sum) / FIXED_POINT_SCALE / f64::from(self.totals.co_occurrence_count)
    }
}

/// All sites' evidence for one pair.
pub struct PairHistory {
    pub trips: Vec<Trip>,
    /// The number of sites with a co-occurrence.
    pub site_count: usize,
    pass_counts: [u64; 2],
}

/// A trip's contribution to the score, before the correction for multiple comparisons.
struct TripScore {
    score: f64,
    /// The fraction of a stratum that the trip makes up.
    stratum_fraction: f64,
}

impl PairHistory {
    /// Joins the sites' parts of each trip, so that it counts once.
    pub fn from_sites(sites: &[&PairEvidence], trip_gap: Duration) -> Self {
        let mut parts: Vec<&JointTrip> = sites.iter().flat_map(|site| &site.trips).collect();
        parts.sort_unstable();
        let mut trips: Vec<Trip> = Vec::new();
        let mut end = Instant::MIN;
        for part in parts {
            let start = Instant::EPOCH + i64::from(part.start_step) * TIME_STEP;
            match trips.last_mut() {
                Some(trip) if start <= end + trip_gap => trip.totals = trip.totals.add_totals(part.totals),
                _ => trips.push(Trip {
                    date: start.to_local(part.utc_offset_minutes).epoch_day(),
                    totals: part.totals,
                }),
            }
            end = end.max(start + (i64::from(part.step_count) + 1) * TIME_STEP);
        }
        Self {
            trips,
            site_count: sites.iter().filter(|site| !site.trips.is_empty()).count(),
            pass_counts: [0, 1]
                .map(|member| sites.iter().map(|site| u64::from(site.pass_counts[member])).sum()),
        }
    }

    pub fn count_co_occurrences(&self) -> u64 {
        self.trips.iter().map(|trip| u64::from(trip.totals.co_occurrence_count)).sum()
    }

    /// Returns the number of joint trips that the two routines explain.
    pub fn count_explained_trips(&self) -> f64 {
        self.trips.iter().map(|trip| trip.compute_mean(trip.totals.explained_fraction)).sum()
    }

    /// Returns the approximate −log₁₀ probability of so much joint travel between independent vehicles.
    pub fn compute_score(&self, reference: &ClosenessTail) -> f64 {
        let score_trip = |trip: &Trip| {
            let closeness_score =
                -reference.compute_p_value(trip.totals.closeness).log10() - CLOSENESS_PENALTY;
            // Vehicles that share a route stay close whenever they meet, so that counts once per route.
            let route_score = closeness_score / f64::from(trip.totals.route_use_count);
            TripScore {
                score: trip.compute_mean(trip.totals.score) + route_score,
                stratum_fraction: trip.compute_mean(trip.totals.stratum_fraction),
            }
        };
        let mut trip_scores: Vec<TripScore> = self.trips.iter().map(score_trip).collect();
        trip_scores.sort_by(|a, b| (b.score / b.stratum_fraction).total_cmp(&(a.score / a.stratum_fraction)));

        // Any k of the vehicles' n trips could have been joint, which costs log₁₀ C(n, k). Trips cannot be
        // counted across sites, so n is the number of passes over the mean length of the joint trips.
        let pass_count = (self.pass_counts[0] as f64 * self.pass_counts[1] as f64).sqrt();
        let trip_count = pass_count * self.trips.len() as f64 / self.count_co_occurrences().max(1) as f64;
        let mut selected_count = 0.0;
        let mut total = 0.0;
        for TripScore { score, stratum_fraction } in trip_scores {
            let choice_count =
                (trip_count - selected_count) / f64::max(selected_count + stratum_fraction, 1.0);
            total += (score - stratum_fraction * choice_count.max(1.0).log10()).max(0.0);
            selected_count += stratum_fraction;
        }
        total
    }
}

/// Returns the closeness distribution of the `sample`, with one trip of each pair, so that companions do not
/// dominate it.
pub fn build_reference<'a>(sample: impl Iterator<Item = &'a PairHistory>) -> ClosenessTail {
    let mut histogram = ClosenessHistogram::default();
    for trip in sample.filter_map(|history| history.trips.first()) {
        histogram.add_trip(trip.totals.closeness);
    }
    histogram.into_tail()
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use foldhash::HashMap;
    use proptest::prelude::*;

    use super::super::directed_checkpoint_traffic::DirectedCheckpointTraffic;
    use super::super::joint_trips::{PairComparator, VehicleHistory};
    use super::super::params::CoOccurrenceRules;
    use super::*;
    use myrmex_model::record::Pass;
    use myrmex_model::time::{DAY, SECOND};

    const RULES: CoOccurrenceRules =
        CoOccurrenceRules { window: Duration::from_seconds(90), trip_gap: Duration::from_minutes(10) };

    /// Partitions the checkpoints over `site_count` sites. The plates are 0 and 1.
    fn build_history(passes: &[Pass], site_count: u32) -> PairHistory {
        let mut directed_checkpoints = HashMap::default();
        for pass in passes {
            let traffic = directed_checkpoints
                .entry(pass.directed_checkpoint())
                .or_insert_with(|| DirectedCheckpointTraffic::new(3));
            traffic.add_pass(pass.wall_clock(), pass.wall_clock().epoch_day() as usize);
        }
        let comparator = PairComparator {
            rules: RULES,
            site_dates: &[0, 1, 2],
            directed_checkpoints: &directed_checkpoints,
        };
        let verify_site = |site: u32| {
            let by_plate = [0, 1].map(|plate| {
                let is_selected = |pass: &Pass| pass.plate == plate && pass.checkpoint % site_count == site;
                passes.iter().copied().filter(is_selected).collect::<Vec<_>>()
            });
            let pass_counts = by_plate.each_ref().map(|passes| passes.len() as u32);
            let [own, partner] = by_plate.map(|passes| VehicleHistory::new(passes, RULES));
            PairEvidence { pass_counts, trips: comparator.find_joint_trips(&own, &partner, Duration::ZERO) }
        };
        let evidence: Vec<PairEvidence> = (0..site_count).map(verify_site).collect();
        PairHistory::from_sites(&Vec::from_iter(&evidence), RULES.trip_gap)
    }

    proptest! {
        #![proptest_config(myrmex_model::testing::make_seeded_config())]

        #[test]
        fn three_sites_give_the_score_of_one_and_the_co_occurrences_of_a_direct_count(
            visits in prop::collection::btree_map((0..3i64, 0..6u32), (0..3600i64, 0..200i64), 0..18),
        ) {
            let mut passes = Vec::new();
            for (&(date, checkpoint), &(second, gap)) in &visits {
                let instant = Instant::EPOCH + date * DAY + second * SECOND;
                passes.push(Pass { instant, checkpoint, ..Pass::zeroed() });
                passes.push(Pass { instant: instant + gap * SECOND, checkpoint, plate: 1, ..Pass::zeroed() });
            }
            let pooled = build_history(&passes, 1);
            let distributed = build_history(&passes, 3);
            let reference = ClosenessHistogram::default().into_tail();
            prop_assert_eq!(pooled.count_co_occurrences(), visits.values().filter(|(_, gap)| *gap <= 90).count() as u64);
            prop_assert_eq!(pooled.compute_score(&reference), distributed.compute_score(&reference));
            prop_assert_eq!(pooled.trips, distributed.trips);
        }
    }
}
