//! Detects placeholder ids by their behaviour: they appear at many locations simultaneously.

use std::collections::BTreeMap;

use foldhash::HashMap;
use myrmex_model::geometry::Cartesian;
use myrmex_model::record::Pass;
use myrmex_model::time::{Duration, SECOND};

/// A speed that no road vehicle sustains between two checkpoints.
const MAX_SPEED_METRES_PER_SECOND: f64 = 70.0;

/// Tolerance for long-range cameras and for a few seconds of clock skew.
const TOLERANCE_METRES: f64 = 500.0;

/// Maximum interval at which two passes count as simultaneous when positions are unknown.
const SIMULTANEOUS_SECONDS: u32 = 30;

/// An id is a placeholder if it has impossible bursts in at least this many distinct hours of one day.
const MIN_SUSPECT_HOURS: u32 = 6;

/// A transition that this many vehicles make within `SIMULTANEOUS_SECONDS` is short, not impossible.
const MIN_CONFIRMING_VEHICLES: usize = 3;

/// A timestamp that is a multiple of one of these steps may have been rounded to it. They are in descending order.
const CLOCK_STEPS_SECONDS: [u32; 7] = [3600, 1800, 900, 600, 300, 120, 60];

/// A second belongs to a batch if it has this many passes, and `MIN_BATCH_RATIO` times the mean of the other seconds
/// of its `BATCH_WINDOW`.
const MIN_BATCH_PASSES: usize = 10;
const MIN_BATCH_RATIO: usize = 10;
const BATCH_WINDOW: Duration = Duration::from_minutes(15);

/// For each (vehicle, day), a bitmask of the hours that contain an impossible burst.
pub type SuspectHours = BTreeMap<(u32, i32), u32>;

/// Returns the vehicles that have at least `MIN_SUSPECT_HOURS` such hours on one day.
pub fn find_placeholders(hours: &SuspectHours) -> impl Iterator<Item = u32> {
    hours
        .iter()
        .filter(|(_, hours)| hours.count_ones() >= MIN_SUSPECT_HOURS)
        .map(|((vehicle, _), _)| *vehicle)
}

pub fn format_placeholder_note(vehicle: &str) -> String {
    format!(
        "{vehicle} is at many places at once all day, so it was rejected as a placeholder. If it is real, give --keep {vehicle}."
    )
}

/// Finds ids that appear at many locations simultaneously, in passes sorted by time.
///
/// An impossible burst is three passes of which no vehicle could make any two. A cloned plate is two
/// vehicles, so it never has three such passes; a taxi, or a tag that stays at one reader, never has two.
/// Timestamps that a coarse clock or a batch upload may have produced are no evidence.
pub struct PlaceholderDetector<'a> {
    /// Vehicle index for each plate index.
    pub vehicles: &'a [u32],
    /// Indexed by checkpoint.
    pub positions: &'a [Option<Cartesian>],
}

/// One pass of a vehicle. Compact, because one is looked up for every pass.
#[derive(Clone, Copy)]
struct CompactPass {
    /// Since the midnight before the first pass, on that pass's wall clock.
    second: u32,
    checkpoint: u32,
}

impl CompactPass {
    const ABSENT: Self = Self { second: 0, checkpoint: u32::MAX };

    fn compute_seconds_until(self, later: Self) -> u32 {
        later.second.wrapping_sub(self.second)
    }

    /// Returns the longest true interval until `later`, if either timestamp was rounded to a clock step.
    fn compute_max_seconds_until(self, later: Self) -> u32 {
        let is_tick = |step: &u32| self.second.is_multiple_of(*step) || later.second.is_multiple_of(*step);
        self.compute_seconds_until(later)
            .saturating_add(CLOCK_STEPS_SECONDS.into_iter().find(is_tick).unwrap_or(0))
    }
}

impl PlaceholderDetector<'_> {
    /// Returns the hours with impossible bursts. If `are_whole_days` is false, hours below the daily
    /// threshold are returned too, because other chunks of the day may add to them.
    pub fn find_suspect_hours(&self, passes: &[Pass], are_whole_days: bool) -> SuspectHours {
        let suspect_hours = self.compute_burst_hours(passes, |_, _| true);
        if suspect_hours.is_empty() || (are_whole_days && find_placeholders(&suspect_hours).next().is_none())
        {
            return SuspectHours::new();
        }
        let passes = &remove_batches(passes);
        let mut vehicles_by_transition: HashMap<(u32, u32), Vec<u32>> = HashMap::default();
        self.for_each_burst(passes, |vehicle, [first, second, third], _| {
            for from in [first, second]
                .into_iter()
                .filter(|from| from.compute_seconds_until(third) <= SIMULTANEOUS_SECONDS)
            {
                let vehicles = vehicles_by_transition.entry((from.checkpoint, third.checkpoint)).or_default();
                if vehicles.len() < MIN_CONFIRMING_VEHICLES && !vehicles.contains(&vehicle) {
                    vehicles.push(vehicle);
                }
            }
        });
        self.compute_burst_hours(passes, |from, to| {
            vehicles_by_transition
                .get(&(from, to))
                .is_none_or(|vehicles| vehicles.len() < MIN_CONFIRMING_VEHICLES)
        })
    }

    fn compute_burst_hours(
        &self,
        passes: &[Pass],
        is_rare_transition: impl Fn(u32, u32) -> bool,
    ) -> SuspectHours {
        let is_impossible = |from: CompactPass, to: CompactPass| {
            let get_position = |pass: CompactPass| self.positions.get(pass.checkpoint as usize);
            let is_too_fast = |seconds: u32| match (get_position(from), get_position(to)) {
                (Some(Some(a)), Some(Some(b))) => {
                    a.compute_squared_distance(*b)
                        > (TOLERANCE_METRES + MAX_SPEED_METRES_PER_SECOND * f64::from(seconds)).powi(2)
                }
                (None, _) => false,
                _ => {
                    seconds <= SIMULTANEOUS_SECONDS
                        && from.checkpoint != to.checkpoint
                        && is_rare_transition(from.checkpoint, to.checkpoint)
                }
            };
            // The first test is cheaper, and rejects nearly all transitions.
            is_too_fast(from.compute_seconds_until(to)) && is_too_fast(from.compute_max_seconds_until(to))
        };
        let mut hours = SuspectHours::new();
        self.for_each_burst(passes, |vehicle, [first, second, third], pass| {
            // Three equal timestamps are one tick or one upload, whatever their alignment.
            if first.second != third.second
                && is_impossible(first, third)
                && is_impossible(first, second)
                && is_impossible(second, third)
            {
                let wall_clock = pass.wall_clock();
                *hours.entry((vehicle, wall_clock.epoch_day())).or_default() |= 1 << wall_clock.hour_of_day();
            }
        });
        hours
    }

    /// Calls `visit` for each pass, with the vehicle's two preceding passes. Consecutive passes at one
    /// checkpoint replace each other in the history.
    fn for_each_burst(&self, passes: &[Pass], mut visit: impl FnMut(u32, [CompactPass; 3], &Pass)) {
        let mut recent = vec![[CompactPass::ABSENT; 2]; self.vehicles.len()];
        let Some(first_pass) = passes.first() else { return };
        let origin = first_pass.instant - first_pass.wall_clock().time_of_day();
        let mut bursts = Vec::new();
        for passes in passes.chunks(1024) {
            // Do the lookups first, in a branchless loop, so that their cache misses overlap.
            bursts.clear();
            bursts.extend(passes.iter().map(|pass| {
                let vehicle = self.vehicles[pass.plate as usize];
                let third = CompactPass {
                    second: ((pass.instant - origin) / SECOND) as u32,
                    checkpoint: pass.checkpoint,
                };
                let [first, second] = recent[vehicle as usize];
                recent[vehicle as usize] = [
                    std::hint::select_unpredictable(second.checkpoint == third.checkpoint, first, second),
                    third,
                ];
                (vehicle, [first, second, third])
            }));
            for (&(vehicle, burst), pass) in bursts.iter().zip(passes) {
                visit(vehicle, burst, pass);
            }
        }
    }
}

/// Returns the sorted `passes` without those in seconds that are far more crowded than their surroundings.
fn remove_batches(passes: &[Pass]) -> Vec<Pass> {
    let is_same_slot =
        |length| move |a: &Pass, b: &Pass| a.instant.div_euclid(length) == b.instant.div_euclid(length);
    let retained_seconds = passes.chunk_by(is_same_slot(BATCH_WINDOW)).flat_map(|window| {
        window.chunk_by(is_same_slot(SECOND)).filter(|second| {
            second.len() < MIN_BATCH_PASSES
                || second.len() * ((BATCH_WINDOW / SECOND) as usize)
                    < MIN_BATCH_RATIO * (window.len() - second.len())
        })
    });
    retained_seconds.flatten().copied().collect()
}
