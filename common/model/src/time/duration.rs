//! A signed length of time, and its arithmetic.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Neg, Rem, Sub, SubAssign};

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::units::{Milliseconds, Quantity};

pub const MILLISECOND: Duration = Duration(1);
pub const SECOND: Duration = Duration(1000);
pub const MINUTE: Duration = Duration::from_seconds(60);
pub const HOUR: Duration = Duration::from_minutes(60);
pub const DAY: Duration = Duration::from_hours(24);
pub const WEEK: Duration = Duration::from_days(7);

pub const MINUTES_PER_DAY: usize = DAY.div_euclid(MINUTE) as usize;
pub const SECONDS_PER_DAY: i32 = DAY.div_euclid(SECOND) as i32;

/// A signed number of milliseconds. Its operators round and overflow like those of `i64`.
#[repr(transparent)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Duration(i64);

impl Duration {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(i64::MAX);

    #[inline]
    pub const fn from_millis(milliseconds: i64) -> Self {
        Self(milliseconds)
    }

    #[inline]
    pub const fn from_seconds(seconds: i64) -> Self {
        Self(seconds * SECOND.0)
    }

    #[inline]
    pub const fn from_minutes(minutes: i64) -> Self {
        Self(minutes * MINUTE.0)
    }

    #[inline]
    pub const fn from_hours(hours: i64) -> Self {
        Self(hours * HOUR.0)
    }

    #[inline]
    pub const fn from_days(days: i64) -> Self {
        Self(days * DAY.0)
    }

    #[inline]
    pub const fn as_millis(self) -> i64 {
        self.0
    }

    #[inline]
    pub const fn as_millis_f64(self) -> f64 {
        self.0 as f64
    }

    #[inline]
    pub const fn as_seconds_f64(self) -> f64 {
        self.div_duration_f64(SECOND)
    }

    /// Returns the value in the form that options accept and display. It must be positive.
    #[inline]
    pub fn to_quantity(self) -> Quantity<Milliseconds> {
        Quantity::new(self.as_millis_f64())
    }

    #[inline]
    pub const fn abs(self) -> Self {
        Self(self.0.abs())
    }

    /// Returns the ratio to `divisor`, rounded down. The operator `/` rounds towards zero.
    #[inline]
    pub const fn div_euclid(self, divisor: Self) -> i64 {
        self.0.div_euclid(divisor.0)
    }

    /// Returns the non-negative remainder of [`Self::div_euclid`].
    #[inline]
    pub const fn rem_euclid(self, divisor: Self) -> Self {
        Self(self.0.rem_euclid(divisor.0))
    }

    /// Returns the ratio to `divisor`, with its fraction.
    #[inline]
    pub const fn div_duration_f64(self, divisor: Self) -> f64 {
        self.0 as f64 / divisor.0 as f64
    }

    /// Multiplies by `factor`, and rounds towards zero.
    #[inline]
    pub const fn mul_f64(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as i64)
    }

    #[inline]
    pub const fn saturating_add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    #[inline]
    pub const fn saturating_mul(self, factor: i64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl Quantity<Milliseconds> {
    /// Rounds down to a whole millisecond.
    #[inline]
    pub fn to_duration(self) -> Duration {
        Duration(self.amount() as i64)
    }

    /// Rounds up to a whole millisecond.
    #[inline]
    pub fn to_duration_ceil(self) -> Duration {
        Duration(self.amount().ceil() as i64)
    }
}

impl Add for Duration {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Sub for Duration {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl AddAssign for Duration {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl SubAssign for Duration {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        self.0 -= other.0;
    }
}

impl Sum for Duration {
    #[inline]
    fn sum<I: Iterator<Item = Self>>(durations: I) -> Self {
        durations.fold(Self::ZERO, Add::add)
    }
}

impl Neg for Duration {
    type Output = Self;

    #[inline]
    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl Mul<i64> for Duration {
    type Output = Self;

    #[inline]
    fn mul(self, factor: i64) -> Self {
        Self(self.0 * factor)
    }
}

impl Mul<Duration> for i64 {
    type Output = Duration;

    #[inline]
    fn mul(self, duration: Duration) -> Duration {
        duration * self
    }
}

impl Div<i64> for Duration {
    type Output = Self;

    #[inline]
    fn div(self, divisor: i64) -> Self {
        Self(self.0 / divisor)
    }
}

impl Div for Duration {
    type Output = i64;

    #[inline]
    fn div(self, other: Self) -> i64 {
        self.0 / other.0
    }
}

impl Rem for Duration {
    type Output = Self;

    #[inline]
    fn rem(self, other: Self) -> Self {
        Self(self.0 % other.0)
    }
}
