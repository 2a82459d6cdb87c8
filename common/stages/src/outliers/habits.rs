//! Derives a vehicle's trips, its usual hours and zones, and its departures from them, from a merged profile.

use std::collections::BTreeMap;

use super::profiles::{ActiveDay, ProfileRequest, TravelProfile};
use crate::shared::zones::Zones;
use myrmex_model::vehicle::Pseudonym;

/// Whatever a vehicle does on this many dates is a habit, however long the log is.
pub const MAX_HABIT_DAY_COUNT: u32 = 5;

/// So is whatever it does on this fraction of its dates, and at least twice.
const MIN_HABIT_FRACTION: f64 = 0.25;

/// So is whatever it does this often on one weekday.
const MIN_WEEKLY_DAY_COUNT: u32 = 3;

/// The number of levels of an [`Excursion`]. Each is √2 times the one before.
pub const LEVEL_COUNT: usize = 32;

const ALL_HOURS: u32 = (1 << 24) - 1;

/// Returns the bitmask of `count` hours, at most 24, from the hour `from`. It wraps around midnight.
pub fn make_hour_mask(from: usize, count: usize) -> u32 {
    let mask = ((1u64 << count) - 1) << (from % 24);
    (mask | mask >> 24) as u32 & ALL_HOURS
}

/// A run of hours with passes, within one date.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trip {
    pub token: u32,
    pub hours: u32,
}

impl Trip {
    pub fn get_start_hour(self) -> usize {
        self.hours.trailing_zeros() as usize
    }
}

/// Returns the trips that start on `day`.
fn list_trips(day: ActiveDay, gap_hours: u32) -> impl Iterator<Item = Trip> {
    let hours = day.hours & ALL_HOURS;
    let continued_hours = (1..=gap_hours).fold(day.continued_hours, |mask, gap| mask | hours << gap);
    let mut starts = hours & !continued_hours;
    std::iter::from_fn(move || {
        let start = starts.lowest_one()?;
        starts &= starts - 1;
        let end = starts.lowest_one().unwrap_or(24);
        Some(Trip { token: day.token, hours: hours & ((1 << end) - (1 << start)) })
    })
}

/// A visit to a zone that is not one of the vehicle's usual zones.
#[derive(Clone, Copy)]
pub struct Excursion {
    pub zone: u32,
    pub token: u32,
    /// The distance from the nearest usual zone, if the positions are known.
    pub metres: Option<f64>,
    /// The logarithm of `metres` or else of the number of such visits on that date. Below [`LEVEL_COUNT`].
    pub level: usize,
}

/// What all vehicles' habits depend on.
pub struct HabitContext<'a> {
    pub request: &'a ProfileRequest,
    pub zones: &'a Zones,
    pub zone_radius_metres: f64,
    /// By zone index, the fraction of the job's dates on which the zone reported.
    pub reporting_fractions: Vec<f64>,
}

/// Decides whether a set of dates is a habit of one vehicle.
#[derive(Clone, Copy)]
pub struct HabitRule {
    min_day_count: u32,
    has_weekdays: bool,
}

impl HabitRule {
    /// `day_count` is the number of dates on which the vehicle could have shown the habit.
    fn new(day_count: f64, context: &HabitContext<'_>) -> Self {
        Self {
            min_day_count: ((MIN_HABIT_FRACTION * day_count).ceil() as u32).clamp(2, MAX_HABIT_DAY_COUNT),
            has_weekdays: context.request.domain.preserves_weekdays(),
        }
    }

    /// `tokens` must be distinct.
    pub fn is_habit(self, tokens: impl Iterator<Item = u32>) -> bool {
        let mut weekday_counts = [0; 7];
        tokens.zip(1..).any(|(token, day_count)| {
            let weekday_count = &mut weekday_counts[token as usize % 7];
            *weekday_count += 1;
            day_count >= self.min_day_count || self.has_weekdays && *weekday_count >= MIN_WEEKLY_DAY_COUNT
        })
    }
}

pub struct VehicleHabits {
    pub vehicle: Pseudonym,
    pub pass_count: u32,
    /// A trip that lasts a whole date counts again on that date.
    pub trip_count: u32,
    pub day_count: u32,
    pub rule: HabitRule,
    /// By hour, the number of trips that start in it.
    pub start_counts: [u32; 24],
    /// A bitmask of each three consecutive hours that are a habit.
    pub usual_hours: u32,
    /// The trips that start outside `usual_hours`, sorted by token.
    pub unusual_trips: Vec<Trip>,
    /// Those of `unusual_trips` that have at least half of an average trip's passes in no class.
    pub abandoned_trips: Vec<Trip>,
    /// Sorted by token. Those with a distance, and those without.
    pub excursions: [Vec<Excursion>; 2],
}

impl VehicleHabits {
    pub fn new(profile: &TravelProfile, context: &HabitContext<'_>) -> Self {
        let active_days = || profile.days.iter().filter(|day| day.hours & ALL_HOURS != 0);
        let day_count = active_days().count() as u32;
        let rule = HabitRule::new(day_count.into(), context);
        let usual_hours = (0..24)
            .map(|from| make_hour_mask(from, 3))
            .filter(|mask| {
                rule.is_habit(active_days().filter(|day| day.hours & mask != 0).map(|day| day.token))
            })
            .fold(0, |hours, mask| hours | mask);
        let mut start_counts = [0; 24];
        let mut trip_count = 0;
        let mut unusual_trips = Vec::new();
        for &day in active_days() {
            let mut day_trip_count = 0;
            for trip in list_trips(day, context.request.trip_gap_hours) {
                day_trip_count += 1;
                start_counts[trip.get_start_hour()] += 1;
                if usual_hours >> trip.get_start_hour() & 1 == 0 {
                    unusual_trips.push(trip);
                }
            }
            trip_count += day_trip_count.max(day.hours >> 23 & 1);
        }
        let is_abandoned = |trip: &&Trip| {
            let passes = &profile.abandoned_passes;
            let count_before = |hour: u32| passes.partition_point(|&pass| pass < (trip.token, hour as u8));
            let count = count_before(trip.hours.ilog2() + 1) - count_before(trip.hours.trailing_zeros());
            count > 0 && 2 * count as u64 * u64::from(trip_count) >= profile.pass_count.into()
        };
        Self {
            vehicle: profile.vehicle,
            pass_count: profile.pass_count,
            trip_count,
            day_count,
            rule,
            start_counts,
            usual_hours,
            abandoned_trips: unusual_trips.iter().filter(is_abandoned).copied().collect(),
            unusual_trips,
            excursions: find_excursions(profile, day_count, context),
        }
    }
}

fn compute_level(ratio: f64) -> usize {
    ((2.0 * ratio.log2()) as usize).min(LEVEL_COUNT - 1)
}

/// Returns the excursions with a distance, and those without. A vehicle without a usual zone has none.
fn find_excursions(
    profile: &TravelProfile,
    day_count: u32,
    context: &HabitContext<'_>,
) -> [Vec<Excursion>; 2] {
    let (habitual_visits, rare_visits): (Vec<_>, Vec<_>) =
        profile.zone_visits.chunk_by(|left, right| left.0 == right.0).partition(|visits| {
            let reporting_day_count =
                f64::from(day_count) * context.reporting_fractions[visits[0].0 as usize];
            HabitRule::new(reporting_day_count, context).is_habit(visits.iter().map(|&(_, token)| token))
        });
    let habitual_zones = habitual_visits.iter().map(|visits| visits[0].0);
    let usual_zones = Vec::from_iter(habitual_zones.chain(profile.frequent_zones.iter().copied()));
    let mut located = Vec::new();
    let mut unlocated = Vec::new();
    for visits in rare_visits.into_iter().filter(|_| !usual_zones.is_empty()) {
        let zone = visits[0].0;
        let distances = usual_zones
            .iter()
            .filter_map(|&usual| Some((context.zones.compute_centre_distance(usual, zone)?, usual)));
        let nearest = distances.min_by(|left, right| left.0.total_cmp(&right.0));
        // The checkpoints of adjacent zones can be next to each other.
        if nearest.is_some_and(|(_, usual)| context.zones.compute_min_distance(usual, zone) == 0.0) {
            continue;
        }
        let metres = nearest.map(|(metres, _)| metres);
        let level = metres.map_or(0, |metres| compute_level(metres / context.zone_radius_metres.max(1.0)));
        let excursions = if metres.is_some() { &mut located } else { &mut unlocated };
        excursions.extend(visits.iter().map(|&(_, token)| Excursion { zone, token, metres, level }));
    }
    let mut counts_by_token = BTreeMap::<u32, f64>::new();
    unlocated.iter().for_each(|excursion| *counts_by_token.entry(excursion.token).or_default() += 1.0);
    unlocated
        .iter_mut()
        .for_each(|excursion| excursion.level = compute_level(counts_by_token[&excursion.token]));
    [located, unlocated].map(|mut excursions| {
        excursions.sort_by_key(|excursion| excursion.token);
        excursions
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use myrmex_model::testing::make_seeded_config;

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn trips_are_the_runs_of_hours(masks in [0..=ALL_HOURS, 0..=ALL_HOURS], gap_hours in 1..5u32, overhang in 0..3u32) {
            let hours = masks[0] & masks[1];
            let active_hours = Vec::from_iter((0..24).filter(|hour| hours >> hour & 1 == 1));
            let expected = active_hours
                .chunk_by(|earlier, later| later - earlier <= gap_hours || *later < overhang)
                .filter(|run| run[0] >= overhang)
                .map(|run| Trip { token: 7, hours: run.iter().map(|hour| 1 << hour).sum() });
            let day = ActiveDay { token: 7, hours, continued_hours: (1 << overhang) - 1 };
            prop_assert_eq!(Vec::from_iter(list_trips(day, gap_hours)), Vec::from_iter(expected));
        }
    }
}
