//! Tests whether the members of a group have changed their routines by more than chance explains.
//!
//! Clustering assigns similar routines to different groups after any small change of the data, and a routine
//! near the significance threshold comes and goes. Neither is a change of behaviour.

use std::collections::BTreeMap;

use super::group_record::{GroupRecord, MAX_UNCHANGED_MINUTES, Timing};
use super::stored_row::StoredRow;
use myrmex_engine::StoredResult;
use myrmex_model::Result;
use myrmex_model::statistics::compute_binomial_tail;
use myrmex_model::time::{DAY, Duration, MINUTE};

/// The columns that are read from the table `routines`.
const ROUTINE_COLUMNS: &[&str] = &[
    "vehicle",
    "group",
    "days",
    "time",
    "minutes",
    "trips",
    "chances",
    "missed_before",
    "missed_since",
    "significance",
    "route",
];

/// A change is reported if unchanged routines would show it with at most this probability.
const MAX_CHANGE_PROBABILITY: f64 = 0.005;

/// A routine has ended if its absence since its last date has at most this probability.
const MAX_ABSENCE_PROBABILITY: f64 = 0.0001;

/// With this many trips, a routine is reliably detected.
const DETECTABLE_TRIP_COUNT: u32 = 3;

/// Two routines of one vehicle can be the same if their trips are at most this far apart.
const MAX_GAP: Duration = Duration::from_minutes(20);

/// Each unit of significance above the threshold makes a routine 10^this times less likely to fall below it.
const MAX_MARGINALITY_SLOPE: f64 = 1.5;

/// The significance of many trips is noisier, so the slope is at most this divided by their number.
const MARGINALITY_SLOPE_TRIPS: f64 = 6.0;

/// The weekdays of a routine were chosen for their attendance, so that of any one is taken as at most this.
const MAX_WEEKDAY_ATTENDANCE: f64 = 0.8;

/// The assumed standard deviation of a trip's time, in minutes.
const TIME_DEVIATION_MINUTES: f64 = 10.0;

/// A routine's attendance is shrunk towards that of all routines, with the weight of this many trips.
const PRIOR_TRIP_COUNT: f64 = 10.0;

#[derive(Clone, Debug)]
struct RoutineRecord {
    group: Option<u32>,
    timing: Timing,
    duration: Duration,
    trip_count: u32,
    possible_trip_count: u32,
    missed_before_count: u32,
    missed_since_count: u32,
    significance: f64,
    route: String,
}

impl RoutineRecord {
    fn list_checkpoints(&self) -> impl Iterator<Item = &str> {
        self.route.split(" > ").flat_map(|stops| stops.split(" & ")).flat_map(|stop| stop.split(" | "))
    }

    /// Approximates the probability that slightly different data puts the routine below `threshold`.
    fn compute_marginality(&self, threshold: f64) -> f64 {
        let slope = (MARGINALITY_SLOPE_TRIPS / f64::from(self.trip_count)).min(MAX_MARGINALITY_SLOPE);
        10f64.powf(slope * (threshold - self.significance)).min(1.0)
    }

    fn is_same_routine(&self, other: &Self) -> bool {
        let starts_during = |first: &Self, second: &Self| {
            (second.timing.time_of_day - first.timing.time_of_day).rem_euclid(DAY) <= first.duration + MAX_GAP
        };
        (starts_during(self, other) || starts_during(other, self))
            && self.timing.compute_difference(&other.timing).has_common_weekday
            && self
                .list_checkpoints()
                .any(|name| other.list_checkpoints().any(|other_name| other_name == name))
    }
}

/// The first and last date of a period always have a trip, and so say nothing about attendance.
fn count_interior(date_count: u32) -> f64 {
    date_count.saturating_sub(2).into()
}

/// Whether, for some k, the product of the k smallest of the members' probabilities, times the number of ways
/// to choose k members, is at most [`MAX_CHANGE_PROBABILITY`].
fn is_jointly_significant(mut probabilities: Vec<f64>) -> bool {
    probabilities.sort_by(f64::total_cmp);
    let member_count = probabilities.len();
    let mut joint_probability = 1.0;
    probabilities.iter().enumerate().any(|(index, probability)| {
        joint_probability *= probability * (member_count - index) as f64 / (index + 1) as f64;
        joint_probability <= MAX_CHANGE_PROBABILITY
    })
}

/// All routines of one result.
#[derive(Clone, Debug)]
pub struct StoredRoutines {
    by_vehicle: BTreeMap<String, Vec<RoutineRecord>>,
    mean_attendance: f64,
    significance_threshold: f64,
}

impl StoredRoutines {
    /// Returns `None` for a result that has no routines table.
    pub fn from_result(result: &dyn StoredResult) -> Result<Option<Self>> {
        let threshold =
            result.metrics().get("significance_threshold").and_then(|threshold| threshold.as_f64());
        let Some(significance_threshold) = threshold else { return Ok(None) };

        let mut by_vehicle = BTreeMap::<String, Vec<_>>::new();
        // The pseudo-counts keep the attendance below one.
        let mut trip_count = 0.2;
        let mut possible_trip_count = 0.4;
        for row in StoredRow::read_all(result, "routines", ROUTINE_COLUMNS)? {
            let get_count = |column: &str| row.get_count::<u16>(column).map(u32::from);
            let routine = RoutineRecord {
                group: row.get_count("group").ok(),
                timing: Timing::from_row(&row)?,
                duration: i64::from(get_count("minutes")?) * MINUTE,
                trip_count: get_count("trips")?,
                possible_trip_count: get_count("chances")?,
                missed_before_count: get_count("missed_before")?,
                missed_since_count: get_count("missed_since")?,
                significance: row.get_number("significance")?,
                route: row.get_text("route")?,
            };
            trip_count += count_interior(routine.trip_count);
            possible_trip_count += count_interior(routine.possible_trip_count);
            by_vehicle.entry(row.get_text("vehicle")?).or_default().push(routine);
        }
        Ok(Some(Self {
            by_vehicle,
            mean_attendance: trip_count / possible_trip_count,
            significance_threshold,
        }))
    }

    fn list_routines(&self, vehicle: &str) -> impl Iterator<Item = &RoutineRecord> {
        self.by_vehicle.get(vehicle).into_iter().flatten()
    }

    fn find_membership(&self, vehicle: &str, group: u32) -> Option<&RoutineRecord> {
        self.list_routines(vehicle).find(|routine| routine.group == Some(group))
    }

    /// Returns the timing of the routine with which `vehicle` is in `group`.
    pub fn find_timing(&self, vehicle: &str, group: u32) -> Option<Timing> {
        Some(self.find_membership(vehicle, group)?.timing.clone())
    }

    fn estimate_attendance(&self, routine: &RoutineRecord) -> f64 {
        (count_interior(routine.trip_count) + PRIOR_TRIP_COUNT * self.mean_attendance)
            / (count_interior(routine.possible_trip_count) + PRIOR_TRIP_COUNT)
    }

    fn compute_absence_probability(&self, routine: &RoutineRecord, missed_count: u32) -> f64 {
        (1.0 - self.estimate_attendance(routine)).powi(missed_count as i32)
    }

    fn has_ended(&self, routine: &RoutineRecord) -> bool {
        self.compute_absence_probability(routine, routine.missed_since_count) <= MAX_ABSENCE_PROBABILITY
    }

    pub fn is_active_member(&self, vehicle: &str, group: u32) -> bool {
        self.find_membership(vehicle, group).is_some_and(|routine| !self.has_ended(routine))
    }

    /// Returns the probability that `routine`, had it not changed, would differ as much as it does in `other`.
    fn compute_change_probability(
        &self,
        vehicle: &str,
        routine: &RoutineRecord,
        other: &Self,
        is_later: bool,
    ) -> f64 {
        let attendance = self.estimate_attendance(routine);
        let counterparts =
            || other.list_routines(vehicle).filter(|candidate| routine.is_same_routine(candidate));
        let below_threshold =
            routine.compute_marginality(self.significance_threshold.max(other.significance_threshold));
        // A counterpart at the threshold is no evidence that the routine was established.
        let is_at_threshold =
            |counterpart: &RoutineRecord| counterpart.significance <= other.significance_threshold;
        if counterparts().all(is_at_threshold) {
            let too_few_trips =
                1.0 - compute_binomial_tail(DETECTABLE_TRIP_COUNT, routine.possible_trip_count, attendance);
            let missed_count =
                if is_later { routine.missed_before_count } else { routine.missed_since_count };
            let absence = self.compute_absence_probability(routine, missed_count);
            let began_or_ended = absence.max(routine.compute_marginality(self.significance_threshold));
            let undetected =
                if counterparts().next().is_none() { too_few_trips.max(below_threshold) } else { 1.0 };
            return undetected.min(began_or_ended);
        }
        let compute_probability = |counterpart: &RoutineRecord| {
            let difference = routine.timing.compute_difference(&counterpart.timing);
            let cycle_count = routine.possible_trip_count.div_ceil(routine.timing.weekdays.count_days());
            let weekday_undetected =
                1.0 - compute_binomial_tail(2, cycle_count, attendance.min(MAX_WEEKDAY_ATTENDANCE));
            let of_weekdays =
                (7.0 * weekday_undetected).min(1.0).powi(difference.changed_weekday_count as i32);
            // Start times are comparable only at the same checkpoint.
            let has_moved = difference.minutes > MAX_UNCHANGED_MINUTES
                && routine.list_checkpoints().next() == counterpart.list_checkpoints().next();
            let variance = TIME_DEVIATION_MINUTES.powi(2)
                * (1.0 / f64::from(routine.trip_count) + 1.0 / f64::from(counterpart.trip_count));
            let of_time =
                if has_moved { (-f64::from(difference.minutes).powi(2) / variance / 2.0).exp() } else { 1.0 };
            of_weekdays.min(of_time)
        };
        let active = counterparts().filter(|counterpart| !other.has_ended(counterpart));
        active
            .map(compute_probability)
            .reduce(f64::max)
            .unwrap_or(MAX_ABSENCE_PROBABILITY)
            .max(below_threshold)
    }

    /// Whether the routines of the members of a group of this result differ in `other` by more than chance
    /// explains. `is_later` says whether this result is the later one.
    pub fn has_changed(&self, number: u32, group: &GroupRecord, other: &Self, is_later: bool) -> bool {
        self.test_members(number, group, |vehicle, routine| {
            self.compute_change_probability(vehicle, routine, other, is_later)
        })
    }

    /// Whether the members' routines began within this result's dates, by more than chance explains.
    pub fn has_begun(&self, number: u32, group: &GroupRecord) -> bool {
        self.test_members(number, group, |_, routine| {
            let absence = self.compute_absence_probability(routine, routine.missed_before_count);
            absence.max(routine.compute_marginality(self.significance_threshold))
        })
    }

    /// Whether the members' routines are so near the threshold that the group cannot have been reported as new.
    pub fn is_marginal(&self, number: u32, group: &GroupRecord) -> bool {
        !self.test_members(number, group, |_, routine| {
            routine.compute_marginality(self.significance_threshold)
        })
    }

    fn test_members(
        &self,
        number: u32,
        group: &GroupRecord,
        compute_probability: impl Fn(&str, &RoutineRecord) -> f64,
    ) -> bool {
        let probabilities = group
            .members
            .iter()
            .filter_map(|vehicle| Some(compute_probability(vehicle, self.find_membership(vehicle, number)?)));
        is_jointly_significant(probabilities.collect())
    }
}
