//! The 30-day periods that each have their own pseudonyms.

use std::fmt;

use jiff::{SignedDuration, Timestamp};

const SECONDS_PER_DAY: i64 = 86_400;

/// The number of whole epochs since 1970, in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PseudonymEpoch(pub u32);

impl PseudonymEpoch {
    pub const LENGTH_DAYS: u32 = 30;

    /// The pseudonyms of the sites' key itself, which `myrmex run` and the results of store format 1 use.
    pub const PERMANENT: Self = Self(0);

    /// The earliest epoch that a node serves. It begins in December 2025, before any release had epochs.
    pub const FIRST: Self = Self(681);

    pub fn from_timestamp(time: Timestamp) -> Self {
        Self((time.as_second().max(0) / SECONDS_PER_DAY) as u32 / Self::LENGTH_DAYS)
    }

    /// Saturates at the maximum timestamp.
    pub fn get_start(self) -> Timestamp {
        let seconds = i64::from(self.0) * i64::from(Self::LENGTH_DAYS) * SECONDS_PER_DAY;
        Timestamp::from_duration(SignedDuration::from_secs(seconds)).unwrap_or(Timestamp::MAX)
    }

    /// Iterates over every epoch that a job may have used by `now`, including the next one.
    pub fn iter_usable(now: Timestamp) -> impl Iterator<Item = Self> {
        (Self::FIRST.0..=Self::from_timestamp(now).0 + 1).map(Self).chain([Self::PERMANENT])
    }
}

impl fmt::Display for PseudonymEpoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "epoch {} (from {})", self.0, self.get_start().strftime("%F"))
    }
}
