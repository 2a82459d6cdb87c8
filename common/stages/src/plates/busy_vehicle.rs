//! The test for misreads of a vehicle that is on the road so much, like a taxi, that an independent vehicle's passes
//! would often fall within its journeys.

use foldhash::HashMap;

use super::consistency::{
    Consistency, ConsistencyCounts, ConsistencyRule, JOURNEY_GAP, estimate_travel_probability,
};
use myrmex_model::record::Pass;
use myrmex_model::statistics::compute_binomial_tail;
use myrmex_model::time::{DAY, Duration};

/// A vehicle is busy if this fraction of the time is within [`JOURNEY_GAP`] of one of its passes.
const MIN_TRAVEL_PROBABILITY: f64 = 0.2;

/// A leg's time is usual if it is within this factor of the vehicle's best time, plus [`LEG_MARGIN`].
const MAX_LEG_RATIO: i64 = 2;
const LEG_MARGIN: Duration = Duration::from_seconds(20);

/// The null model moves a rare pass by up to this many times [`CONTROL_STEP`], both ways.
const CONTROL_COUNT: i64 = 12;

/// It exceeds the window of twice [`JOURNEY_GAP`], and is a prime number of minutes so that it matches no timetable.
const CONTROL_STEP: Duration = Duration::from_minutes(47);

/// The null model is estimated from at most this many of a rare id's passes.
const MAX_CONTROLLED_PASSES: usize = 3;

/// Consistent passes count only if an independent vehicle has as many with at most this probability.
const MAX_P_VALUE: f64 = 0.1;

/// A rare pass is compared with at most this many of the vehicle's passes on each side.
const MAX_COMPARED_PASSES: usize = 32;

/// Returns whether a vehicle's passes at a site with `day_count` dates are worth collecting for [`BusyVehicle::new`].
pub fn may_be_busy(pass_count: u32, day_count: usize) -> bool {
    estimate_travel_probability(pass_count, 0, day_count) >= MIN_TRAVEL_PROBABILITY
}

pub struct BusyVehicle<'a> {
    rule: &'a ConsistencyRule<'a>,
    /// Sorted by instant.
    passes: &'a [Pass],
    /// The vehicle's least time between consecutive passes, by their checkpoints. `None` if it is not busy after all.
    leg_times: Option<HashMap<[u32; 2], Duration>>,
}

impl<'a> BusyVehicle<'a> {
    /// `passes` are all of the vehicle's passes at a site with `day_count` dates, in any order.
    pub fn new(rule: &'a ConsistencyRule<'a>, passes: &'a mut [Pass], day_count: usize) -> Self {
        passes.sort_by_key(|pass| (pass.instant, pass.checkpoint, pass.direction));
        let mut travel_time = 2 * JOURNEY_GAP;
        let mut leg_times = HashMap::default();
        for [from, to] in passes.array_windows() {
            let gap = to.instant - from.instant;
            travel_time += gap.min(2 * JOURNEY_GAP);
            if gap <= JOURNEY_GAP {
                let least_time = leg_times.entry([from.checkpoint, to.checkpoint]).or_insert(gap);
                *least_time = gap.min(*least_time);
            }
        }
        let is_busy = travel_time.div_duration_f64(DAY) >= MIN_TRAVEL_PROBABILITY * day_count as f64;
        Self { rule, passes, leg_times: is_busy.then_some(leg_times) }
    }

    /// Returns the vehicle's passes within [`JOURNEY_GAP`] before `rare`, and those after it.
    fn find_nearby_passes(&self, rare: &Pass) -> [&'a [Pass]; 2] {
        let (earlier, later) =
            self.passes.split_at(self.passes.partition_point(|pass| pass.instant < rare.instant));
        let is_near = |pass: &&Pass| (pass.instant - rare.instant).abs() <= JOURNEY_GAP;
        let earlier_count = earlier.iter().rev().take(MAX_COMPARED_PASSES).take_while(is_near).count();
        let later_count = later.iter().take(MAX_COMPARED_PASSES).take_while(is_near).count();
        [&earlier[earlier.len() - earlier_count..], &later[..later_count]]
    }

    /// Compares `rare` with the vehicle's passes, as for a vehicle that is not busy.
    pub fn check_pass(&self, rare: &Pass) -> Consistency {
        let nearby = self.find_nearby_passes(rare).into_iter().flatten();
        nearby.map(|known| self.rule.compare_passes(rare, known)).max().unwrap_or_default()
    }

    /// Returns whether `rare` duplicates an adjacent pass, or forms with one a leg that the vehicle drives at other
    /// times, in its usual time. Returns `None` if the vehicle has no pass near that time.
    fn continues_route(&self, leg_times: &HashMap<[u32; 2], Duration>, rare: &Pass) -> Option<bool> {
        let [earlier, later] = self.find_nearby_passes(rare);
        let legs = [earlier.last().map(|previous| [previous, rare]), later.first().map(|next| [rare, next])];
        let is_usual = |[from, to]: [&Pass; 2]| {
            if from.checkpoint == to.checkpoint {
                return self.rule.compare_passes(from, to) == Consistency::Consistent;
            }
            let gap = to.instant - from.instant;
            let margin = LEG_MARGIN + self.rule.get_resolution(from, to);
            leg_times.get(&[from.checkpoint, to.checkpoint]).is_some_and(|&least_time| {
                gap.max(least_time) <= MAX_LEG_RATIO * gap.min(least_time) + margin
            })
        };
        legs.into_iter().flatten().map(is_usual).max()
    }

    /// Resets to unknown the consistent passes of one rare id that do not continue the vehicle's route, and all of
    /// them if chance explains the rest. Returns the probability that an independent pass is consistent while the
    /// vehicle is on the road, or `None`, and changes nothing, if the vehicle is not busy.
    pub fn discount_chance(&self, rare_passes: &mut [(Pass, Consistency)]) -> Option<f64> {
        let leg_times = self.leg_times.as_ref()?;
        let mut control_count = 0;
        let mut consistent_count = 0;
        for (rare, _) in rare_passes.iter().take(MAX_CONTROLLED_PASSES) {
            for step in (-CONTROL_COUNT..=CONTROL_COUNT).filter(|&step| step != 0) {
                let control = Pass { instant: rare.instant + step * CONTROL_STEP, ..*rare };
                if let Some(is_on_route) = self.continues_route(leg_times, &control) {
                    control_count += 1;
                    consistent_count +=
                        u32::from(is_on_route && self.check_pass(&control) == Consistency::Consistent);
                }
            }
        }
        let probability = (f64::from(consistent_count) + 0.5) / f64::from(control_count + 1);

        let reset_passes = |rare_passes: &mut [(Pass, Consistency)], is_reset: &dyn Fn(&Pass) -> bool| {
            for (rare, result) in rare_passes {
                if *result == Consistency::Consistent && is_reset(rare) {
                    *result = Consistency::Unknown;
                }
            }
        };
        reset_passes(rare_passes, &|rare| self.continues_route(leg_times, rare) != Some(true));
        let counts = ConsistencyCounts::from_results(rare_passes.iter().map(|(_, result)| *result));
        if compute_binomial_tail(counts.consistent_count, counts.pass_count, probability) > MAX_P_VALUE {
            reset_passes(rare_passes, &|_| true);
        }
        Some(probability)
    }
}
