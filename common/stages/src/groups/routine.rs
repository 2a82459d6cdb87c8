//! Routines: the ordered places, time, weekdays and active period of a recurring trip.

use super::habit::Significance;
use super::schedule::{ActivePeriod, Schedule};
use myrmex_model::time::{SECONDS_PER_DAY, Weekdays};
use myrmex_model::vehicle::Pseudonym;

/// Missed reads can reverse two stops whose times differ by less than this many seconds.
pub const ORDER_UNCERTAINTY_SECONDS: i32 = 240;

/// A place passed in one direction. Both are indexes into the job's catalog.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DirectedCheckpoint {
    pub place: u32,
    /// `None` where direction does not separate classes.
    pub direction: Option<u16>,
}

impl DirectedCheckpoint {
    /// Direction 0 is the unknown one.
    pub fn is_directed(self) -> bool {
        self.direction.is_some_and(|index| index > 0)
    }

    /// Returns an integer with the same order as the directed checkpoint.
    pub fn to_key(self) -> u64 {
        u64::from(self.place) << 17 | self.direction.map_or(0, |direction| u64::from(direction) + 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stop {
    /// Seconds after the first stop.
    pub offset_seconds: i32,
    pub directed_checkpoint: DirectedCheckpoint,
    /// The checkpoint of the place that was used most.
    pub checkpoint: u32,
    /// The number of trips on which the vehicle was seen here.
    pub visit_count: u32,
}

/// A recurring trip of one vehicle or of a group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Itinerary {
    /// At the first stop.
    pub schedule: Schedule,
    /// In order of time, each directed checkpoint once; never empty.
    pub stops: Vec<Stop>,
    /// False if the times leave the direction of the trip in doubt. Such a routine joins no group.
    pub is_ordered: bool,
    /// The checkpoints that were used besides those of the stops, sorted.
    pub other_checkpoints: Vec<u32>,
    pub period: ActivePeriod,
    /// The dates on which the trip was seen.
    pub trip_count: u32,
    /// The dates of the period on which it could have been seen.
    pub possible_trip_count: u32,
}

#[derive(Clone, Debug)]
pub struct Routine {
    pub vehicle: Pseudonym,
    pub itinerary: Itinerary,
    pub significance: Significance,
    /// The dates before and after its period on which it could have been seen.
    pub missed_trip_counts: [u32; 2],
}

impl Itinerary {
    /// Takes stops whose offsets are seconds since midnight of the given weekdays and dates. The counts are zero.
    pub fn new(mut stops: Vec<Stop>, weekdays: Weekdays, period: ActivePeriod) -> Self {
        stops.sort_unstable();
        let start_second = stops[0].offset_seconds;
        stops.iter_mut().for_each(|stop| stop.offset_seconds -= start_second);
        Self {
            schedule: Schedule::new(start_second, weekdays),
            stops,
            is_ordered: true,
            other_checkpoints: Vec::new(),
            period: period.shift_days(start_second.div_euclid(SECONDS_PER_DAY)),
            trip_count: 0,
            possible_trip_count: 0,
        }
    }

    /// Seconds from the first stop to the last.
    pub fn duration_seconds(&self) -> i32 {
        self.stops.last().map_or(0, |stop| stop.offset_seconds)
    }

    pub fn find_stop(&self, directed_checkpoint: DirectedCheckpoint) -> Option<&Stop> {
        self.stops.iter().find(|stop| stop.directed_checkpoint == directed_checkpoint)
    }

    pub fn get_stop_schedule(&self, stop: &Stop) -> Schedule {
        Schedule::new(self.schedule.second + stop.offset_seconds, self.schedule.weekdays)
    }
}
