//! Sets of weekdays.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::calendar::{WEEKDAYS, get_weekday_index};

/// A bit set of weekdays; bit 0 is Monday.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Weekdays(pub u8);

impl Weekdays {
    pub const ALL: Self = Self(0b111_1111);
    pub const WORKDAYS: Self = Self(0b001_1111);

    #[inline]
    pub fn contains(self, weekday: usize) -> bool {
        self.0 >> weekday & 1 == 1
    }

    #[inline]
    pub fn contains_date(self, date: i32) -> bool {
        self.contains(get_weekday_index(date))
    }

    #[inline]
    pub fn count_days(self) -> u32 {
        self.0.count_ones()
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = usize> + Clone {
        (0..7).filter(move |&weekday| self.contains(weekday))
    }

    /// Returns the size of the intersection divided by the size of the larger set.
    #[inline]
    pub fn compute_overlap(self, other: Self) -> f32 {
        Self(self.0 & other.0).count_days() as f32 / self.count_days().max(other.count_days()).max(1) as f32
    }

    /// Returns the weekdays that at least `min_count` of `sets` contain.
    pub fn find_common(sets: impl Iterator<Item = Self> + Clone, min_count: usize) -> Self {
        let is_common =
            |weekday: &usize| sets.clone().filter(|set| set.contains(*weekday)).count() >= min_count;
        Self((0..7).filter(is_common).map(|weekday| 1 << weekday).sum())
    }

    /// Moves every weekday `day_count` days later.
    #[inline]
    pub fn rotate_days(self, day_count: i32) -> Self {
        if day_count == 0 {
            return self;
        }
        let shifted = u32::from(self.0) << day_count.rem_euclid(7);
        Self((shifted | shifted >> 7) as u8 & Self::ALL.0)
    }

    /// Counts the `dates` that fall on these weekdays.
    #[inline]
    pub fn count_dates(self, dates: Range<i32>) -> u32 {
        if dates.is_empty() {
            return 0;
        }
        let length = dates.end.abs_diff(dates.start);
        let two_weeks = u32::from(self.0) << 7 | u32::from(self.0);
        let partial_week = two_weeks >> get_weekday_index(dates.start) & ((1 << (length % 7)) - 1);
        length / 7 * self.count_days() + partial_week.count_ones()
    }

    /// `Mon Wed Fri`.
    pub fn format_abbreviated(self) -> String {
        self.iter().map(|weekday| &WEEKDAYS[weekday][..3]).collect::<Vec<_>>().join(" ")
    }

    /// The inverse of [`Self::format_abbreviated`]. Returns `None` for an unknown name.
    pub fn parse_abbreviated(text: &str) -> Option<Self> {
        text.split(' ').try_fold(Self::default(), |weekdays, name| {
            Some(Self(weekdays.0 | 1 << WEEKDAYS.iter().position(|weekday| weekday[..3] == *name)?))
        })
    }

    /// `Monday to Friday`.
    pub fn format_in_words(self) -> String {
        let names: Vec<&str> = self.iter().map(|weekday| WEEKDAYS[weekday]).collect();
        let is_consecutive = (self.0 >> self.0.trailing_zeros().min(7)).trailing_ones() == self.count_days();
        match names[..] {
            _ if self == Self::ALL => "Every day".into(),
            [first, _, .., last] if is_consecutive => format!("{first} to {last}"),
            [only] => format!("{only}s"),
            [ref others @ .., last] => format!("{}s and {last}s", others.join("s, ")),
            [] => "No day".into(),
        }
    }
}
