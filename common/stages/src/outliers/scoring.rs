//! Scores a vehicle's departures from its habits, given how freely it travels and what other vehicles do.

use std::cmp::Reverse;

use rayon::prelude::*;

use super::habits::{Excursion, HabitContext, LEVEL_COUNT, Trip, VehicleHabits, make_hour_mask};
use super::profiles::TravelProfile;
use myrmex_model::Result;
use myrmex_model::statistics::{compute_poisson_significance, find_upper_median_by};
use myrmex_model::vehicle::Pseudonym;

/// The maximum length, in hours, of an interval of anomalous hours.
const MAX_INTERVAL_HOURS: usize = 5;

/// The number of hours, busiest first, from which a vehicle's irregular travel is estimated.
const BUSY_HOUR_COUNT: usize = 15;

/// A habit needs two dates, and a departure from it a third.
const MIN_DAY_COUNT: u32 = 3;

/// The minimum significance score (−log₁₀ p) of a reported anomaly.
const MIN_SIGNIFICANCE: f64 = 1.0;

/// The weight of every anomaly but the most significant, because anomalies often concern the same trips.
const SECONDARY_ANOMALY_WEIGHT: f64 = 0.2;

pub enum Anomaly {
    /// `trips` start within `count` hours from the hour `from`.
    Hours { from: usize, count: usize, trips: Vec<Trip> },
    /// Never empty, and sorted by token.
    Excursions(Vec<Excursion>),
    /// The ants abandoned these trips.
    Abandoned(Vec<Trip>),
}

pub struct ScoredAnomaly {
    pub anomaly: Anomaly,
    pub day_count: u32,
    pub significance: f64,
}

pub struct Outlier {
    pub vehicle: Pseudonym,
    pub score: f64,
    pub pass_count: u32,
    pub trip_count: u32,
    pub day_count: u32,
    /// In descending order of significance.
    pub reasons: Vec<ScoredAnomaly>,
}

impl Outlier {
    /// Returns the furthest excursion among its reasons.
    pub fn find_furthest_excursion(&self) -> Option<&Excursion> {
        let excursions = self.reasons.iter().flat_map(|reason| match &reason.anomaly {
            Anomaly::Excursions(excursions) => excursions.as_slice(),
            _ => &[],
        });
        find_furthest(excursions)
    }
}

/// Ties are broken by zone index, which unlike a token is independent of the pseudonym key.
pub fn find_furthest<'a>(excursions: impl Iterator<Item = &'a Excursion>) -> Option<&'a Excursion> {
    excursions
        .max_by_key(|visit| (visit.metres.map(|metres| metres as u64), visit.level, Reverse(visit.zone)))
}

/// Returns the number of dates with an excursion of each level or above. `excursions` are sorted by token.
fn count_days_by_level(excursions: &[Excursion]) -> [u32; LEVEL_COUNT] {
    let mut counts = [0; LEVEL_COUNT];
    for day in excursions.chunk_by(|left, right| left.token == right.token) {
        let max_level = day.iter().map(|excursion| excursion.level).max().unwrap_or(0);
        counts[..=max_level].iter_mut().for_each(|count| *count += 1);
    }
    counts
}

/// Returns the number of distinct `tokens`, which must be sorted, or `None` if they are a habit.
fn count_anomalous_days(habits: &VehicleHabits, tokens: impl Iterator<Item = u32>) -> Option<u32> {
    let mut tokens = Vec::from_iter(tokens);
    tokens.dedup();
    (!tokens.is_empty() && !habits.rule.is_habit(tokens.iter().copied())).then_some(tokens.len() as u32)
}

/// The number of departures from habits, and how many of them have some property.
#[derive(Clone, Copy, Default)]
struct Frequency {
    matching_count: u64,
    total_count: u64,
}

impl Frequency {
    fn new(matching_count: usize, total_count: usize) -> Self {
        Self { matching_count: matching_count as u64, total_count: total_count as u64 }
    }

    fn add_counts(&mut self, other: Self) {
        self.matching_count += other.matching_count;
        self.total_count += other.total_count;
    }

    /// Returns the expected matching count of a vehicle, whose counts `own` are included in `self`, at the
    /// rate of the other vehicles.
    fn compute_expected_count(self, own: Self) -> f64 {
        let rate = ((self.matching_count - own.matching_count) as f64 + 0.5)
            / ((self.total_count - own.total_count) as f64 + 1.0);
        rate * (own.total_count + 1) as f64
    }
}

/// Every vehicle adds one date to its total, so that an excursion is significant where few vehicles make any.
fn get_excursion_frequencies(excursions: &[Excursion]) -> [Frequency; LEVEL_COUNT] {
    let counts = count_days_by_level(excursions);
    counts.map(|count| Frequency::new(count as usize, counts[0] as usize + 1))
}

fn get_abandoned_frequency(habits: &VehicleHabits) -> Frequency {
    Frequency::new(habits.abandoned_trips.len(), habits.unusual_trips.len() + 1)
}

/// The baseline of all ranked vehicles.
struct PopulationBaseline {
    /// The fraction of trips that start in each hour.
    hour_fractions: [f64; 24],
    busiest_hours: Vec<usize>,
    abandoned_trips: Frequency,
    /// Parallel to [`VehicleHabits::excursions`], and indexed by level.
    excursion_days: [[Frequency; LEVEL_COUNT]; 2],
}

impl PopulationBaseline {
    fn new(vehicles: &[VehicleHabits]) -> Self {
        let mut start_counts = [0.5; 24];
        let mut abandoned_trips = Frequency::default();
        let mut excursion_days = [[Frequency::default(); LEVEL_COUNT]; 2];
        for habits in vehicles {
            start_counts
                .iter_mut()
                .zip(habits.start_counts)
                .for_each(|(sum, count)| *sum += f64::from(count));
            abandoned_trips.add_counts(get_abandoned_frequency(habits));
            for (sums, excursions) in excursion_days.iter_mut().zip(&habits.excursions) {
                sums.iter_mut()
                    .zip(get_excursion_frequencies(excursions))
                    .for_each(|(sum, own)| sum.add_counts(own));
            }
        }
        let mut busiest_hours: Vec<usize> = (0..24).collect();
        busiest_hours.sort_by(|&left, &right| start_counts[right].total_cmp(&start_counts[left]));
        busiest_hours.truncate(BUSY_HOUR_COUNT);
        let hour_fractions = start_counts.map(|count| count / start_counts.iter().sum::<f64>());
        Self { hour_fractions, busiest_hours, abandoned_trips, excursion_days }
    }

    fn get_trip_fraction(&self, hour_mask: u32) -> f64 {
        (0..24).filter(|hour| hour_mask >> hour & 1 == 1).map(|hour| self.hour_fractions[hour]).sum()
    }

    /// Estimates the number of a vehicle's trips at no particular time, from its median rate over the busiest
    /// hours.
    fn estimate_irregular_trips(&self, habits: &VehicleHabits) -> f64 {
        let compute_rate = |&hour: &usize| {
            let count: u32 = (hour + 23..hour + 26).map(|hour| habits.start_counts[hour % 24]).sum();
            f64::from(count) / self.get_trip_fraction(make_hour_mask(hour + 23, 3))
        };
        let mut rates: Vec<f64> = self.busiest_hours.iter().map(compute_rate).collect();
        find_upper_median_by(&mut rates, f64::total_cmp).unwrap_or(0.0).min(habits.trip_count.into())
    }

    fn score_unusual_hours(&self, habits: &VehicleHabits) -> Option<ScoredAnomaly> {
        if habits.usual_hours == 0 || habits.unusual_trips.is_empty() {
            return None;
        }
        let irregular_trips = self.estimate_irregular_trips(habits);
        let is_used = |hour: usize| habits.start_counts[hour % 24] > 0;
        let intervals = (0..24).filter(|&from| is_used(from)).flat_map(|from| {
            let is_unusual = move |count: &usize| habits.usual_hours & make_hour_mask(from, *count) == 0;
            let counts = (1..=MAX_INTERVAL_HOURS).take_while(is_unusual);
            counts.filter(move |count| is_used(from + count - 1)).map(move |count| (from, count))
        });
        select_most_significant(intervals.filter_map(|(from, count)| {
            let mask = make_hour_mask(from, count);
            let is_inside = |trip: &&Trip| mask >> trip.get_start_hour() & 1 == 1;
            let trips: Vec<Trip> = habits.unusual_trips.iter().filter(is_inside).copied().collect();
            let day_count = count_anomalous_days(habits, trips.iter().map(|trip| trip.token))?;
            // The vehicle's trips in its other unusual hours give a second estimate of its irregular trips.
            let other_trip_count = (habits.unusual_trips.len() - trips.len()) as f64;
            let other_rate = other_trip_count / self.get_trip_fraction(!habits.usual_hours);
            // Include the adjacent hours, to offset the bias of fitting the interval to the trips.
            let fraction = self.get_trip_fraction(make_hour_mask(from + 23, count + 2));
            let expected_count = (1.0 + irregular_trips.max(other_rate)) * fraction;
            Some(ScoredAnomaly::new(Anomaly::Hours { from, count, trips }, day_count, expected_count))
        }))
    }

    fn score_excursions(&self, habits: &VehicleHabits) -> Option<ScoredAnomaly> {
        let kinds = habits.excursions.iter().zip(&self.excursion_days);
        select_most_significant(kinds.flat_map(|(excursions, population)| {
            let own = get_excursion_frequencies(excursions);
            let levels =
                (0..LEVEL_COUNT).filter(|&level| excursions.iter().any(|visit| visit.level == level));
            levels.filter_map(move |level| {
                let beyond = excursions.iter().filter(|excursion| excursion.level >= level);
                let day_count =
                    count_anomalous_days(habits, beyond.clone().map(|excursion| excursion.token))?;
                let expected_count = population[level].compute_expected_count(own[level]);
                Some(ScoredAnomaly::new(
                    Anomaly::Excursions(beyond.copied().collect()),
                    day_count,
                    expected_count,
                ))
            })
        }))
    }

    fn score_abandoned_trips(&self, habits: &VehicleHabits) -> Option<ScoredAnomaly> {
        let trips = &habits.abandoned_trips;
        let day_count = count_anomalous_days(habits, trips.iter().map(|trip| trip.token))?;
        let expected_count = self.abandoned_trips.compute_expected_count(get_abandoned_frequency(habits));
        (habits.usual_hours != 0)
            .then(|| ScoredAnomaly::new(Anomaly::Abandoned(trips.clone()), day_count, expected_count))
    }

    fn score_vehicle(&self, habits: &VehicleHabits) -> Outlier {
        let scorers = [Self::score_unusual_hours, Self::score_excursions, Self::score_abandoned_trips];
        let scorers = scorers.iter().filter(|_| habits.day_count >= MIN_DAY_COUNT);
        let mut reasons: Vec<ScoredAnomaly> = scorers.filter_map(|score| score(self, habits)).collect();
        reasons.sort_by(|left, right| right.significance.total_cmp(&left.significance));
        let weighted = reasons.iter().zip([1.0, SECONDARY_ANOMALY_WEIGHT, SECONDARY_ANOMALY_WEIGHT]);
        let score = weighted.fold(0.0, |sum, (reason, weight)| sum + reason.significance * weight);
        reasons.retain(|reason| reason.significance >= MIN_SIGNIFICANCE);
        let VehicleHabits { vehicle, pass_count, trip_count, day_count, .. } = *habits;
        Outlier { vehicle, score, pass_count, trip_count, day_count, reasons }
    }
}

impl ScoredAnomaly {
    fn new(anomaly: Anomaly, day_count: u32, expected_count: f64) -> Self {
        Self { anomaly, day_count, significance: compute_poisson_significance(day_count, expected_count) }
    }
}

fn select_most_significant(reasons: impl Iterator<Item = ScoredAnomaly>) -> Option<ScoredAnomaly> {
    reasons.max_by(|left, right| left.significance.total_cmp(&right.significance))
}

/// Returns the vehicles with at least `min_trips` trips, in descending order of score, and then of dates.
pub fn rank_vehicles(
    profiles: &[TravelProfile],
    context: &HabitContext<'_>,
    min_trips: u32,
) -> Result<Vec<Outlier>> {
    context.zones.validate_indexes(profiles.iter().flat_map(|profile| {
        profile.zone_visits.iter().map(|&(zone, _)| zone).chain(profile.frequent_zones.iter().copied())
    }))?;
    let vehicles: Vec<VehicleHabits> = profiles
        .par_chunk_by(|left, right| left.vehicle == right.vehicle)
        .filter(|profiles| {
            profiles.iter().map(|profile| u64::from(profile.pass_count)).sum::<u64>() >= min_trips.into()
        })
        .map(|profiles| VehicleHabits::new(&TravelProfile::from_site_profiles(profiles), context))
        .filter(|habits| habits.trip_count >= min_trips)
        .collect();
    let baseline = PopulationBaseline::new(&vehicles);
    let mut ranking: Vec<Outlier> =
        vehicles.par_iter().map(|habits| baseline.score_vehicle(habits)).collect();
    let get_counts = |outlier: &Outlier| (outlier.day_count, outlier.pass_count);
    ranking.sort_by(|left, right| {
        right.score.total_cmp(&left.score).then(get_counts(right).cmp(&get_counts(left)))
    });
    Ok(ranking)
}
