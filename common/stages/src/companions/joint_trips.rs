//! The joint trips of two vehicles at one site.
//!
//! The statistics of a co-occurrence depend only on its directed checkpoint, and a trip carries their integer
//! sums. The totals over sites therefore do not depend on which site holds a directed checkpoint.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::day_shift_baseline::{MAX_SHIFT_DAYS, estimate_routine_co_occurrences};
use super::directed_checkpoint_traffic::DirectedCheckpointTraffic;
use super::null_model::{STRATUM_RADIUS, compute_closeness, score_co_occurrence};
use super::params::CoOccurrenceRules;
use myrmex_engine::TripRounding;
use myrmex_model::record::Pass;
use myrmex_model::time::{Duration, Instant, LocalTime, MILLISECOND};

/// Times leave the site as multiples of this duration.
pub const TIME_STEP: Duration = Duration::from_minutes(5);

/// Fractional values leave the site in this many units to 1.
pub const FIXED_POINT_SCALE: f64 = 64.0;

/// The strata of a directed checkpoint are centred on multiples of this time of day.
const STRATUM_STEP: Duration = STRATUM_RADIUS.mul_f64(0.5);

/// Totals over the co-occurrences of a joint trip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CoOccurrenceTotals {
    pub co_occurrence_count: u32,
    pub closeness: u32,
    /// The sum of [`score_co_occurrence`], in fixed point.
    pub score: u32,
    /// The sum of 1 / (the number of co-occurrences in the stratum), in fixed point.
    pub stratum_fraction: u32,
    /// The sum of the fractions that the two routines explain, in fixed point.
    pub explained_fraction: u32,
    /// Both vehicles passed every directed checkpoint of the trip at least this often within
    /// [`MAX_SHIFT_DAYS`].
    pub route_use_count: u32,
}

impl CoOccurrenceTotals {
    pub fn add_totals(self, other: Self) -> Self {
        Self {
            co_occurrence_count: self.co_occurrence_count.saturating_add(other.co_occurrence_count),
            closeness: self.closeness.saturating_add(other.closeness),
            score: self.score.saturating_add(other.score),
            stratum_fraction: self.stratum_fraction.saturating_add(other.stratum_fraction),
            explained_fraction: self.explained_fraction.saturating_add(other.explained_fraction),
            route_use_count: self.route_use_count.min(other.route_use_count),
        }
    }
}

/// A joint trip as it leaves its site. It names no checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JointTrip {
    /// The first co-occurrence, in steps of [`TIME_STEP`] since 1970.
    pub start_step: i32,
    /// The number of steps from the first co-occurrence to the last.
    pub step_count: u32,
    pub utc_offset_minutes: i16,
    pub totals: CoOccurrenceTotals,
}

impl JointTrip {
    /// Extends the trip to whole steps of `rounding`, so that its parts at other sites still adjoin it.
    pub fn round_times(&mut self, rounding: TripRounding) {
        let first_step = i64::from(self.start_step);
        let ends = [first_step, first_step + i64::from(self.step_count)]
            .map(|step| Instant::EPOCH + step * TIME_STEP);
        if let Some([start, end]) = rounding.widen_interval(ends, self.utc_offset_minutes) {
            self.start_step = start.div_euclid(TIME_STEP) as i32;
            self.step_count = ((end - MILLISECOND).div_euclid(TIME_STEP) - i64::from(self.start_step)) as u32;
        }
    }
}

/// One vehicle's passes at a site, sorted by directed checkpoint and then by instant, without repeated reads.
pub struct VehicleHistory(Vec<Pass>);

impl VehicleHistory {
    pub fn new(mut passes: Vec<Pass>, rules: CoOccurrenceRules) -> Self {
        passes
            .sort_unstable_by_key(|pass| (pass.directed_checkpoint(), pass.instant, pass.utc_offset_minutes));
        passes.dedup_by(|later, earlier| {
            later.directed_checkpoint() == earlier.directed_checkpoint()
                && later.instant - earlier.instant <= rules.window
        });
        Self(passes)
    }
}

struct CoOccurrence {
    pass: Pass,
    totals: CoOccurrenceTotals,
}

/// The passes of a pair on one directed checkpoint within [`STRATUM_RADIUS`] of one time of day.
#[derive(Clone, Copy)]
struct Stratum {
    co_occurrence_count: u32,
    pass_counts: [usize; 2],
    /// The number of co-occurrences that the two routines explain.
    routine_count: f64,
}

pub struct PairComparator<'a> {
    pub rules: CoOccurrenceRules,
    /// The dates on which the site has records, sorted.
    pub site_dates: &'a [i32],
    pub directed_checkpoints: &'a HashMap<u64, DirectedCheckpointTraffic>,
}

fn to_fixed_point(value: f64) -> u32 {
    (value * FIXED_POINT_SCALE).round() as u32
}

/// Returns the time from `instant` to the nearest of `passes`, which are sorted by instant.
fn find_nearest_gap(passes: &[Pass], instant: Instant) -> Duration {
    let next = passes.partition_point(|pass| pass.instant < instant);
    let adjacent = passes[next.saturating_sub(1)..].iter().take(2);
    adjacent.map(|pass| (pass.instant - instant).abs()).min().unwrap_or(Duration::MAX)
}

impl PairComparator<'_> {
    /// Returns the joint trips with `shift` added to the times of `own`.
    pub fn find_joint_trips(
        &self,
        own: &VehicleHistory,
        partner: &VehicleHistory,
        shift: Duration,
    ) -> Vec<JointTrip> {
        let mut co_occurrences = Vec::new();
        let mut shifted_passes = Vec::new();
        let mut partner_directed_checkpoints =
            partner.0.chunk_by(|a, b| a.directed_checkpoint() == b.directed_checkpoint()).peekable();
        for own_passes in own.0.chunk_by(|a, b| a.directed_checkpoint() == b.directed_checkpoint()) {
            let directed_checkpoint = own_passes[0].directed_checkpoint();
            while partner_directed_checkpoints
                .next_if(|passes| passes[0].directed_checkpoint() < directed_checkpoint)
                .is_some()
            {}
            if let Some(partner_passes) = partner_directed_checkpoints
                .next_if(|passes| passes[0].directed_checkpoint() == directed_checkpoint)
            {
                shifted_passes.clear();
                shifted_passes
                    .extend(own_passes.iter().map(|pass| Pass { instant: pass.instant + shift, ..*pass }));
                self.collect_co_occurrences(&shifted_passes, partner_passes, &mut co_occurrences);
            }
        }
        co_occurrences.sort_by_key(|co_occurrence| co_occurrence.pass.instant);
        let trips = co_occurrences.chunk_by(|a, b| b.pass.instant - a.pass.instant <= self.rules.trip_gap);
        trips.map(summarise_trip).collect()
    }

    /// Appends the co-occurrences on one directed checkpoint. Both lists are non-empty and sorted by instant.
    fn collect_co_occurrences(
        &self,
        own_passes: &[Pass],
        partner_passes: &[Pass],
        co_occurrences: &mut Vec<CoOccurrence>,
    ) {
        let window = self.rules.window;
        let find_gap = |pass: &Pass| find_nearest_gap(partner_passes, pass.instant);
        let met_passes: Vec<&Pass> = own_passes.iter().filter(|pass| find_gap(pass) <= window).collect();
        let Some(traffic) =
            met_passes.first().and_then(|pass| self.directed_checkpoints.get(&pass.directed_checkpoint()))
        else {
            return;
        };
        let get_date = |pass: &Pass| pass.wall_clock().epoch_day();
        let first_date = get_date(&partner_passes[0]);
        let last_date = get_date(&partner_passes[partner_passes.len() - 1]).max(first_date);
        let active_dates = traffic.list_active_dates(self.site_dates, &(first_date..=last_date));
        let mut strata = HashMap::default();
        for &pass in &met_passes {
            let step = (pass.wall_clock().time_of_day() + STRATUM_STEP / 2) / STRATUM_STEP;
            let stratum = *strata.entry(step).or_insert_with(|| {
                let is_inside = |pass: &&Pass| {
                    pass.wall_clock().compute_time_of_day_distance(LocalTime::EPOCH + step * STRATUM_STEP)
                        <= STRATUM_RADIUS
                };
                let own_inside = own_passes.iter().filter(is_inside);
                Stratum {
                    co_occurrence_count: met_passes.iter().copied().filter(is_inside).count() as u32,
                    pass_counts: [own_passes, partner_passes]
                        .map(|passes| passes.iter().filter(is_inside).count()),
                    routine_count: estimate_routine_co_occurrences(
                        own_inside,
                        partner_passes,
                        &active_dates,
                        window,
                    ),
                }
            });
            let date = get_date(pass);
            let dates = date - MAX_SHIFT_DAYS..=date + MAX_SHIFT_DAYS;
            let use_counts = [own_passes, partner_passes].map(|passes| {
                let start = passes.partition_point(|other| get_date(other) < *dates.start());
                passes[start..].partition_point(|other| get_date(other) <= *dates.end()).max(1)
            });
            // One vehicle's passes in the stratum are fixed and the other's are redrawn from the directed
            // checkpoint's traffic. The geometric mean makes the result symmetric.
            let count_product: f64 =
                stratum.pass_counts.iter().chain(&use_counts).map(|&count| count.max(1) as f64).product();
            let chance_count = count_product.sqrt()
                * traffic.estimate_date_probability(self.site_dates, &dates, date)
                * traffic.estimate_time_probability(pass.wall_clock(), window);
            let stratum_size = f64::from(stratum.co_occurrence_count);
            let totals = CoOccurrenceTotals {
                co_occurrence_count: 1,
                closeness: compute_closeness(find_gap(pass), window),
                score: to_fixed_point(score_co_occurrence(
                    stratum.co_occurrence_count,
                    stratum.routine_count.max(chance_count),
                )),
                stratum_fraction: to_fixed_point(1.0 / stratum_size).max(1),
                explained_fraction: to_fixed_point((stratum.routine_count / stratum_size).min(1.0)),
                route_use_count: use_counts[0].min(use_counts[1]) as u32,
            };
            co_occurrences.push(CoOccurrence { pass: *pass, totals });
        }
    }
}

/// `co_occurrences` is non-empty and sorted by instant.
fn summarise_trip(co_occurrences: &[CoOccurrence]) -> JointTrip {
    let get_step = |co_occurrence: &CoOccurrence| co_occurrence.pass.instant.div_euclid(TIME_STEP) as i32;
    let first = &co_occurrences[0];
    JointTrip {
        start_step: get_step(first),
        step_count: get_step(&co_occurrences[co_occurrences.len() - 1]).abs_diff(get_step(first)),
        utc_offset_minutes: first.pass.utc_offset_minutes,
        totals: co_occurrences[1..]
            .iter()
            .fold(first.totals, |totals, co_occurrence| totals.add_totals(co_occurrence.totals)),
    }
}
