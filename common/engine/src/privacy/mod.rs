//! What a phase may disclose, and the counting of distinct vehicles for a site's `min_vehicles` threshold.
//!
//! - [`VehicleCounter`] counts exactly in constant space, if each vehicle's records are consecutive.
//! - [`ContributionCounter`] does too, and detects a vehicle that dominates an aggregate.
//! - [`VehicleSample`] accepts any order, and counts only up to the threshold. [`VehicleSamplePool`] stores
//!   millions of such samples without an allocation for each.
//! - [`meets_min_vehicles`] tests a count that was obtained otherwise.
//!
//! A site's [`PrivacyLimits`] bound each [`Resolution`] of a broadcast, and set its [`TripRounding`] and the size
//! of its [`ReadBudget`]. Times that must be compared across sites leave on a [`MaskedClock`].

mod contribution_counter;
mod disclosure;
mod limit_violation;
mod limits;
mod masked_clock;
mod read_budget;
mod resolution;
mod trip_rounding;
mod vehicle_counter;
mod vehicle_sample;

pub use contribution_counter::ContributionCounter;
pub use disclosure::Disclosure;
pub use limit_violation::LimitViolation;
pub use limits::PrivacyLimits;
pub use masked_clock::MaskedClock;
pub use read_budget::ReadBudget;
pub use resolution::Resolution;
pub use trip_rounding::TripRounding;
pub use vehicle_counter::{VehicleCounter, meets_min_vehicles};
pub use vehicle_sample::{VehicleListId, VehicleSample, VehicleSamplePool};
