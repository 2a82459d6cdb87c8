//! The slots of the volumes: equal lengths of wall-clock time, or calendar months.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use jiff::civil::{Date, DateTime};
use serde::{Deserialize, Serialize};

use myrmex_engine::Resolution;
use myrmex_model::grid::TimeSlots;
use myrmex_model::time::{DAY, LocalTime, MINUTE};
use myrmex_model::units::{Milliseconds, Quantity};

/// The value of `--slot`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum SlotLength {
    Fixed(Quantity<Milliseconds>),
    Months(u8),
}

impl FromStr for SlotLength {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let length = match ["months", "month", "mo"].iter().find_map(|unit| text.strip_suffix(unit)) {
            Some("") => Some(Self::Months(1)),
            Some(count) => {
                count.trim().parse().ok().filter(|count| (1..=12).contains(count)).map(Self::Months)
            }
            None => {
                let is_valid = |length: &Quantity<_>| (MINUTE..=366 * DAY).contains(&length.to_duration());
                text.parse().ok().filter(is_valid).map(Self::Fixed)
            }
        };
        length.ok_or_else(|| "give 1min to 366d in min, h or d, or 1mo to 12mo for calendar months".into())
    }
}

impl fmt::Display for SlotLength {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(length) => length.fmt(f),
            Self::Months(count) => write!(f, "{count}mo"),
        }
    }
}

impl TryFrom<String> for SlotLength {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<SlotLength> for String {
    fn from(length: SlotLength) -> Self {
        length.to_string()
    }
}

impl SlotLength {
    pub fn to_slots(self) -> Slots {
        match self {
            Self::Fixed(length) => Slots::Fixed(TimeSlots::new(length, None)),
            Self::Months(count) => Slots::Months(count),
        }
    }
}

/// Fixed slots are aligned to a Monday at midnight, and months to January of the year 0.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Slots {
    Fixed(TimeSlots),
    Months(u8),
}

impl Slots {
    pub fn get_resolution(self) -> Option<Resolution> {
        if let Self::Fixed(slots) = self { Some(Resolution::Slots(slots)) } else { None }
    }

    #[inline]
    pub fn get_index(self, wall_clock: LocalTime) -> i64 {
        match self {
            Self::Fixed(slots) => slots.get_index(wall_clock),
            Self::Months(count) => {
                let time = wall_clock.to_civil_time();
                (i64::from(time.year()) * 12 + i64::from(time.month()) - 1).div_euclid(count.max(1).into())
            }
        }
    }

    /// `index` must be the result of [`Self::get_index`] for some time.
    pub fn get_interval(self, index: i64) -> Range<LocalTime> {
        match self {
            Self::Fixed(slots) => slots.get_interval(index),
            Self::Months(count) => {
                let get_start = |index: i64| {
                    let month = index * i64::from(count);
                    let date = Date::new(month.div_euclid(12) as i16, month.rem_euclid(12) as i8 + 1, 1);
                    LocalTime::from_civil_time(date.map_or(DateTime::MAX, DateTime::from))
                };
                get_start(index)..get_start(index + 1)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn months_follow_the_calendar() {
        let parse_time = |text: &str| LocalTime::from_civil_time(text.parse().unwrap());
        for (length, start, end) in [
            ("month", "2024-02-01", "2024-03-01"),
            ("3 Months", "2024-01-01", "2024-04-01"),
            ("12mo", "2024-01-01", "2025-01-01"),
            ("7d", "2024-02-26", "2024-03-04"),
        ] {
            let slots = length.parse::<SlotLength>().unwrap().to_slots();
            let interval = slots.get_interval(slots.get_index(parse_time("2024-02-29T23:59:59")));
            assert_eq!(interval, parse_time(start)..parse_time(end), "{length}");
        }
        assert!(["0mo", "13mo", "30s", "1m", "400d"].iter().all(|text| text.parse::<SlotLength>().is_err()));
    }
}
