//! Habits as they leave a site.

use serde::{Deserialize, Serialize};

use super::schedule::ActivePeriod;
use myrmex_engine::Resolution;
use myrmex_model::time::Weekdays;

/// Times of day leave the site in steps of this many seconds.
pub const TIME_STEP_SECONDS: i32 = 5;

/// A habit before this time of day may continue a trip of the previous date, and so has a second date set,
/// in which each visit is counted on the previous date.
pub const OVERNIGHT_END_SECOND: i32 = 6 * 3600;

/// −log₁₀ of the number of equally strong habits that chance would give one vehicle at one place, in half
/// units, rounded down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Significance(i8);

impl Significance {
    pub const MAX: Self = Self(18);

    /// The expected count at which [`Self::MAX`] is reached.
    pub const MIN_EXPECTED_COUNT: f64 = 1e-9;

    /// A habit this significant is not a false discovery.
    pub const CERTAIN: Self = Self(8);

    pub fn from_expected_count(count: f64) -> Self {
        Self(((1e-6 - 2.0 * count.log10()).floor() as i8).min(Self::MAX.0))
    }

    /// Returns the lowest significance that implies an expected count of about `count` or less.
    pub fn from_max_expected_count(count: f64) -> Self {
        Self((-2.0 * count.log10()).round() as i8)
    }

    /// To one significant digit: 1, 0.3, 0.1 and so on.
    pub fn format_expected_count(self) -> String {
        let power = (f64::from(self.0) / 2.0).ceil();
        let digit = if self.0 % 2 == 0 { 1.0 } else { 3.0 };
        (digit / 10f64.powf(power)).to_string()
    }

    pub fn to_power_of_ten(self) -> f64 {
        f64::from(self.0) / 2.0
    }

    /// Returns the resolution of a search for habits of at least this significance.
    pub fn to_resolution(self) -> Resolution {
        Resolution::HabitChance(10f64.powf(-self.to_power_of_ten()))
    }

    pub fn increment(self) -> Self {
        Self(self.0 + 1)
    }
}

/// The indexes are those of the job's catalog.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Habit {
    pub checkpoint: u32,
    /// The other checkpoints of the same place that the vehicle used.
    pub other_checkpoints: Vec<u32>,
    /// `None` where direction does not separate classes.
    pub direction: Option<u16>,
    /// The mean time of day, in steps of [`TIME_STEP_SECONDS`].
    pub time_step: u16,
    /// The standard deviation of the visits' times.
    pub deviation_minutes: u8,
    /// The same without the delay that each date has in common with the site's other habits of the trip.
    pub residual_minutes: u8,
    pub weekdays: Weekdays,
    /// Relative to the job's first date, which keeps the encoding short.
    pub period: ActivePeriod,
    pub significance: Significance,
}

impl Habit {
    pub fn second(&self) -> i32 {
        i32::from(self.time_step) * TIME_STEP_SECONDS
    }

    pub fn count_date_sets(&self) -> usize {
        if self.second() < OVERNIGHT_END_SECOND { 2 } else { 1 }
    }
}

/// The habits of one vehicle at one site.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct VehicleHabits {
    /// Zero for the real passes, and from one for the replicates of the null model.
    pub replicate: u8,
    /// The vehicle's pseudonym. In a replicate, a token that cannot be linked to the pseudonym.
    pub id: u64,
    /// Its passes in its largest class and in total, if it is in the sample for the accuracy metric.
    pub class_concentration: Option<(u32, u32)>,
    pub habits: Vec<Habit>,
    /// The habits' date sets in order, each a bit set of one bit per date of the job, XORed with the previous
    /// one. The bits are permuted under the vehicle's secret: they show which habits occur on the same
    /// dates, and not which dates those are.
    pub date_sets: Vec<u8>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_printed_threshold_parses_to_the_same_significance() {
        for level in -6..=Significance::MAX.0 {
            let count = Significance(level).format_expected_count().parse().unwrap();
            assert_eq!(Significance::from_max_expected_count(count), Significance(level));
        }
        assert_eq!(Significance(5).format_expected_count(), "0.003");
        assert_eq!(Significance::from_expected_count(0.002), Significance(5));
        assert_eq!(Significance::from_expected_count(0.0), Significance::MAX);
        assert!(Significance::from_expected_count(f64::INFINITY) < Significance(-6));
    }
}
