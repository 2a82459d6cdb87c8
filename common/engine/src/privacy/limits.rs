//! The bounds that a site puts on every job, and the check of a broadcast or a filter against them.

use myrmex_model::format::round_to_decimals;
use myrmex_model::record_filter::RecordFilter;
use myrmex_model::time::{Duration, LocalTime, MINUTE};
use serde::{Deserialize, Serialize};

use super::limit_violation::LimitViolation;
use super::resolution::Resolution;

/// A small site may send this many reads of clone candidates, unless its percentage is zero.
const MIN_CLONE_READ_CAP: u64 = 500;

/// The `limits` table of `policy.toml`, whose template describes each field. Zero disables a minimum, a grid
/// or a rounding step.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct PrivacyLimits {
    pub time_grid_minutes: u32,
    pub area_grid_degrees: f64,
    pub min_cell_metres: u32,
    pub min_vehicle_cell_metres: u32,
    pub min_slot_minutes: u32,
    pub min_vehicle_time_minutes: u32,
    pub max_areas: u32,
    pub max_vehicle_percent: u32,
    pub min_clone_speed_kmh: u32,
    pub max_clone_read_percent: u32,
    pub max_habit_chance: u32,
    pub max_join_gap_minutes: u32,
    pub min_gap_seconds: u32,
    pub min_stay_seconds: u32,
    pub min_trip_metres: u32,
    pub trip_step_minutes: u32,
    pub trip_step_metres: u32,
}

impl Default for PrivacyLimits {
    fn default() -> Self {
        Self {
            time_grid_minutes: 60,
            area_grid_degrees: 0.01,
            min_cell_metres: 150,
            min_vehicle_cell_metres: 500,
            min_slot_minutes: 5,
            min_vehicle_time_minutes: 15,
            max_areas: 100,
            max_vehicle_percent: 50,
            min_clone_speed_kmh: 150,
            max_clone_read_percent: 1,
            max_habit_chance: 1,
            max_join_gap_minutes: 120,
            min_gap_seconds: 60,
            min_stay_seconds: 300,
            min_trip_metres: 100,
            trip_step_minutes: 60,
            trip_step_metres: 100,
        }
    }
}

impl PrivacyLimits {
    /// The limits of the owner of the records.
    pub const UNRESTRICTED: Self = Self {
        time_grid_minutes: 0,
        area_grid_degrees: 0.0,
        min_cell_metres: 0,
        min_vehicle_cell_metres: 0,
        min_slot_minutes: 0,
        min_vehicle_time_minutes: 0,
        max_areas: u32::MAX,
        max_vehicle_percent: 100,
        min_clone_speed_kmh: 0,
        max_clone_read_percent: 100,
        max_habit_chance: u32::MAX,
        max_join_gap_minutes: u32::MAX,
        min_gap_seconds: 0,
        min_stay_seconds: 0,
        min_trip_metres: 0,
        trip_step_minutes: 0,
        trip_step_metres: 0,
    };

    /// Returns how many of a site's `record_count` passes a job may send as reads of clone candidates, or `None`
    /// for all.
    pub fn get_clone_read_cap(&self, record_count: u64) -> Option<u64> {
        match u64::from(self.max_clone_read_percent) {
            0 => Some(0),
            percent @ ..100 => Some((record_count * percent / 100).max(MIN_CLONE_READ_CAP)),
            _ => None,
        }
    }

    pub fn check_resolution(&self, resolution: Resolution) -> Result<(), LimitViolation> {
        let check_minimum = |option, value: f64, key, minimum: u32, unit: &str| {
            // NaN fails the comparison, so it is refused.
            if minimum == 0 || value >= minimum.into() {
                return Ok(());
            }
            let value = format!("{}{unit}", round_to_decimals(value, 3));
            Err(LimitViolation { option, value, bound: format!("at least {minimum}{unit}"), key })
        };
        match resolution {
            Resolution::Cell { option, metres } => {
                check_minimum(option, metres, "min-cell-metres", self.min_cell_metres, "m")
            }
            Resolution::VehicleCell { metres } => {
                check_minimum("--cell", metres, "min-vehicle-cell-metres", self.min_vehicle_cell_metres, "m")
            }
            Resolution::TimeScale { option, minutes } => {
                check_minimum(option, minutes, "min-slot-minutes", self.min_slot_minutes, "min")
            }
            Resolution::Slots(slots) => {
                let (key, step_minutes) = ("min-slot-minutes", self.min_slot_minutes);
                let step = Duration::from_minutes(step_minutes.into());
                if step_minutes > 0 && slots.length().rem_euclid(step) != Duration::ZERO {
                    let value = slots.length().to_quantity().to_string();
                    let bound = format!("a multiple of {step_minutes}min");
                    return Err(LimitViolation { option: "--slot", value, bound, key });
                }
                // Only an origin that the user gave can be off the grid of the default origin.
                let offset = slots.get_origin_offset();
                if step_minutes > 0 && offset.rem_euclid(step) != Duration::ZERO {
                    let value = format!("{} later", offset.rem_euclid(step).to_quantity());
                    let bound = format!("a multiple of {step_minutes}min after Monday at midnight");
                    return Err(LimitViolation { option: "--slot-origin", value, bound, key });
                }
                Ok(())
            }
            Resolution::AreaCount(count) if count > self.max_areas as usize => Err(LimitViolation {
                option: "--k",
                value: count.to_string(),
                bound: format!("at most {}", self.max_areas),
                key: "max-areas",
            }),
            Resolution::CloneSpeed { kmh } => {
                check_minimum("--max-speed", kmh, "min-clone-speed-kmh", self.min_clone_speed_kmh, "km/h")
            }
            Resolution::TripGap { seconds } => {
                check_minimum("--gap", seconds, "min-gap-seconds", self.min_gap_seconds, "s")
            }
            Resolution::StayTime { seconds } => {
                check_minimum("--stay-time", seconds, "min-stay-seconds", self.min_stay_seconds, "s")
            }
            Resolution::TripLength { option, metres } => {
                check_minimum(option, metres, "min-trip-metres", self.min_trip_metres, "m")
            }
            Resolution::VehicleTime { minutes } => {
                let option = "the cyclic --time-scale with --plate-weight";
                check_minimum(
                    option,
                    minutes,
                    "min-vehicle-time-minutes",
                    self.min_vehicle_time_minutes,
                    "min",
                )
            }
            Resolution::HabitChance(count) if count > self.max_habit_chance.into() => Err(LimitViolation {
                option: "--chance",
                value: round_to_decimals(count, 0).to_string(),
                bound: format!("at most {}", self.max_habit_chance),
                key: "max-habit-chance",
            }),
            Resolution::JoinGap { minutes } if minutes > self.max_join_gap_minutes.into() => {
                Err(LimitViolation {
                    option: "--trip-gap",
                    value: format!("{}min", round_to_decimals(minutes, 3)),
                    bound: format!("at most {}min", self.max_join_gap_minutes),
                    key: "max-join-gap-minutes",
                })
            }
            Resolution::UnmaskedTimes if self.trip_step_minutes > 0 => Err(LimitViolation {
                option: "the time of a single pass",
                value: "exact".into(),
                bound: "masked".into(),
                key: "trip-step-minutes",
            }),
            Resolution::AreaCount(_)
            | Resolution::HabitChance(_)
            | Resolution::JoinGap { .. }
            | Resolution::UnmaskedTimes => Ok(()),
        }
    }

    /// Fails if a bound of `filter` is off the grid, so that two jobs cannot differ by a single record.
    pub fn check_filter(&self, filter: &RecordFilter) -> Result<(), LimitViolation> {
        let step = i64::from(self.time_grid_minutes) * MINUTE;
        for (option, time) in [("--from", filter.from), ("--to", filter.to)] {
            let Some(time) = time.filter(|_| self.time_grid_minutes > 0) else { continue };
            let wall_clock = LocalTime::from_civil_time(time);
            let earlier = wall_clock.floor_to(step);
            if earlier != wall_clock {
                let [earlier, later] = [earlier, earlier + step].map(|time| time.format_iso(None));
                let bound = format!("on a grid of {}, such as {earlier} or {later}", step.to_quantity());
                return Err(LimitViolation {
                    option,
                    value: time.to_string(),
                    bound,
                    key: "time-grid-minutes",
                });
            }
        }
        let degrees = self.area_grid_degrees;
        match filter.area.filter(|_| degrees > 0.0).map(|area| (area, area.expand_to_grid(degrees))) {
            Some((area, expanded)) if area != expanded => Err(LimitViolation {
                option: "--area",
                value: area.to_string(),
                bound: format!("on a grid of {degrees} degrees, such as {expanded}"),
                key: "area-grid-degrees",
            }),
            _ => Ok(()),
        }
    }
}
