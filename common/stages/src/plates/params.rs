//! The options of `plates`, and the options shared by all stages that correct misread plates.

use serde::{Deserialize, Serialize};

use super::confusables::ConfusableSets;
use myrmex_engine::Resolution;
use myrmex_model::time::{Duration, HOUR};
use myrmex_model::units::{Kmh, Milliseconds, Quantity};

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[group(id = "plates")]
#[command(next_help_heading = "Clones")]
pub struct Params {
    /// On how many occasions, an hour or more apart, a clone must be in two places
    #[arg(long, value_name = "N", default_value = "2", value_parser = clap::value_parser!(u32).range(1..))]
    pub min_occasions: u32,

    /// How many of the top clones, and of the top misreads, get their evidence rows
    #[arg(long, value_name = "N", default_value = "20")]
    pub evidence: usize,

    #[command(flatten)]
    #[serde(flatten)]
    pub correction: CorrectionParams,
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Misread plates")]
pub struct CorrectionParams {
    /// Sets of characters that a camera takes for each other, or `none` to mend nothing
    #[arg(long, value_name = "SETS", default_value = "0ODQ,1IL,2Z,4A,5S,6GC,7T,8B,EF,HMN,KX,PR,UVWY")]
    pub look_alikes: ConfusableSets,

    /// No vehicle is faster than this, as the crow flies
    #[arg(long, value_name = "SPEED", default_value = "200km/h")]
    pub max_speed: Quantity<Kmh>,

    /// How far two cameras' clocks may differ without being wrong
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    pub clock_slack: Quantity<Milliseconds>,
}

impl CorrectionParams {
    /// Returns the resolutions of a search for conflicts.
    pub(super) fn get_conflict_resolutions(&self, is_masked: bool) -> Vec<Resolution> {
        let speed = Resolution::CloneSpeed { kmh: self.max_speed.amount() };
        [speed].into_iter().chain((!is_masked).then_some(Resolution::UnmaskedTimes)).collect()
    }

    /// Returns the time that `metres` take at `max_speed`.
    pub(super) fn get_min_travel_time(&self, metres: f64) -> Duration {
        HOUR.mul_f64(metres / 1000.0 / self.max_speed.amount())
    }

    /// Returns the maximum distance that a vehicle can cover between two reads `gap` apart, allowing for
    /// `clock_slack`.
    pub fn get_max_distance_metres(&self, gap: Duration) -> f64 {
        (gap.abs().as_millis_f64() + self.clock_slack.amount()) * self.max_speed.amount() * 1000.0
            / HOUR.as_millis_f64()
    }
}
