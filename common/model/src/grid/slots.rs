//! Equal intervals of wall-clock time.

use jiff::civil::DateTime;
use serde::{Deserialize, Serialize};

use crate::time::{Duration, LocalTime, MINUTE, WEEK};
use crate::units::{Milliseconds, Quantity};
use crate::{Error, Result};

/// The first Monday of 1970.
const FIRST_MONDAY: LocalTime = LocalTime::from_epoch_day(4);

/// Exceeds the year 9999 with the shortest slots, and fits an `i64` of milliseconds with the longest.
const MAX_SLOT_INDEX: i64 = 1 << 33;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeSlots {
    length: Duration,
    origin: LocalTime,
}

pub fn validate_slot_length(slot: Quantity<Milliseconds>) -> Result<()> {
    if (MINUTE.as_millis_f64()..=WEEK.as_millis_f64()).contains(&slot.amount()) {
        return Ok(());
    }
    Err(Error::Invalid(format!("a slot of {slot} is out of range: give 1min to 7d")))
}

impl TimeSlots {
    /// Aligns the slots so that one starts at `origin`, or by default on a Monday at midnight.
    pub fn new(length: Quantity<Milliseconds>, origin: Option<DateTime>) -> Self {
        Self { length: length.to_duration(), origin: origin.map_or(FIRST_MONDAY, LocalTime::from_civil_time) }
    }

    #[inline]
    pub fn length(self) -> Duration {
        self.length.max(MINUTE)
    }

    /// Returns the time from the default origin to the origin of these slots.
    pub fn get_origin_offset(self) -> Duration {
        self.origin.saturating_duration_since(FIRST_MONDAY)
    }

    #[inline]
    pub fn get_index(self, wall_clock: LocalTime) -> i64 {
        wall_clock.saturating_duration_since(self.origin).div_euclid(self.length())
    }

    /// Returns the wall-clock range of all slots that overlap `first..=last`.
    pub fn expand_to_slots(self, (first, last): (LocalTime, LocalTime)) -> std::ops::Range<LocalTime> {
        self.origin + self.get_index(first) * self.length()
            ..self.origin + (self.get_index(last) + 1) * self.length()
    }

    /// The wall-clock times of `slot`.
    pub fn get_interval(self, slot: i64) -> std::ops::Range<LocalTime> {
        let start = self.origin + slot * self.length();
        start..start + self.length()
    }

    /// Formats the start of `slot` as ISO 8601.
    pub fn format_start(self, slot: i64) -> String {
        (self.origin + slot * self.length()).format_iso(None)
    }

    /// Validates slot indexes received from a site.
    pub fn validate_indexes(mut slots: impl Iterator<Item = i64>) -> Result<()> {
        let valid_slots = -MAX_SLOT_INDEX..MAX_SLOT_INDEX;
        match slots.find(|slot| !valid_slots.contains(slot)) {
            None => Ok(()),
            Some(slot) => Err(Error::Malformed(format!("slot index {slot} is outside {valid_slots:?}"))),
        }
    }
}
