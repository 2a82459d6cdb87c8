//! Points in time in the two frames, UTC and wall clock, and their arithmetic.

use std::ops::{Add, AddAssign, Sub, SubAssign};

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::duration::Duration;

/// Defines a point type whose operators accept only a `Duration` or a point of the same type.
macro_rules! define_time_point {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Pod, Zeroable, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(i64);

        impl $name {
            /// 1970-01-01T00:00:00.
            pub const EPOCH: Self = Self(0);
            pub const MIN: Self = Self(i64::MIN);
            pub const MAX: Self = Self(i64::MAX);

            /// Takes milliseconds since [`Self::EPOCH`].
            #[inline]
            pub const fn from_millis(milliseconds: i64) -> Self {
                Self(milliseconds)
            }

            /// Returns milliseconds since [`Self::EPOCH`].
            #[inline]
            pub const fn as_millis(self) -> i64 {
                self.0
            }

            #[inline]
            pub const fn since_epoch(self) -> Duration {
                Duration::from_millis(self.0)
            }

            /// Returns the number of whole `step`s since [`Self::EPOCH`], rounded down.
            #[inline]
            pub const fn div_euclid(self, step: Duration) -> i64 {
                self.since_epoch().div_euclid(step)
            }

            /// Returns the time since the latest multiple of `step`.
            #[inline]
            pub const fn rem_euclid(self, step: Duration) -> Duration {
                self.since_epoch().rem_euclid(step)
            }

            /// Rounds down to a multiple of `step` since [`Self::EPOCH`].
            #[inline]
            pub const fn floor_to(self, step: Duration) -> Self {
                Self(self.0 - self.rem_euclid(step).as_millis())
            }

            #[inline]
            pub const fn saturating_add(self, duration: Duration) -> Self {
                Self(self.0.saturating_add(duration.as_millis()))
            }

            /// Returns `self - earlier`, which may be negative, saturating at the bounds of `i64`.
            #[inline]
            pub const fn saturating_duration_since(self, earlier: Self) -> Duration {
                Duration::from_millis(self.0.saturating_sub(earlier.0))
            }
        }

        impl Sub for $name {
            type Output = Duration;

            #[inline]
            fn sub(self, other: Self) -> Duration {
                Duration::from_millis(self.0 - other.0)
            }
        }

        impl Add<Duration> for $name {
            type Output = Self;

            #[inline]
            fn add(self, duration: Duration) -> Self {
                Self(self.0 + duration.as_millis())
            }
        }

        impl Sub<Duration> for $name {
            type Output = Self;

            #[inline]
            fn sub(self, duration: Duration) -> Self {
                Self(self.0 - duration.as_millis())
            }
        }

        impl AddAssign<Duration> for $name {
            #[inline]
            fn add_assign(&mut self, duration: Duration) {
                *self = *self + duration;
            }
        }

        impl SubAssign<Duration> for $name {
            #[inline]
            fn sub_assign(&mut self, duration: Duration) {
                *self = *self - duration;
            }
        }
    };
}

define_time_point! {
    /// Milliseconds since 1970 UTC.
    Instant
}

define_time_point! {
    /// Milliseconds since 1970 on a site's wall clock.
    LocalTime
}

impl Instant {
    /// Returns the reading of a wall clock that is `utc_offset_minutes` ahead of UTC.
    #[inline]
    pub const fn to_local(self, utc_offset_minutes: i16) -> LocalTime {
        LocalTime(self.0 + Duration::from_minutes(utc_offset_minutes as i64).as_millis())
    }

    /// Like [`Self::to_local`], for an instant that has not been validated.
    #[inline]
    pub const fn saturating_to_local(self, utc_offset_minutes: i16) -> LocalTime {
        LocalTime(self.0).saturating_add(Duration::from_minutes(utc_offset_minutes as i64))
    }
}

impl LocalTime {
    /// The inverse of [`Instant::to_local`].
    #[inline]
    pub const fn to_instant(self, utc_offset_minutes: i16) -> Instant {
        Instant(self.0 - Duration::from_minutes(utc_offset_minutes as i64).as_millis())
    }
}
