//! The options of `traffic`.

use serde::{Deserialize, Serialize};

use super::distances::RoadDistance;
use super::slots::SlotLength;
use myrmex_model::time::{DAY, SECOND};
use myrmex_model::units::{Milliseconds, Quantity};
use myrmex_model::{Error, Result};

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Traffic")]
pub struct Params {
    /// The length of a slot of the volumes, from 1min to calendar months: 15min, 1d, 7d, 1mo, 3mo
    #[arg(long, value_name = "SLOT", default_value = "1h")]
    pub slot: SlotLength,

    /// The longest time between two passes of one trip
    #[arg(long, value_name = "DURATION", default_value = "40min")]
    pub trip_gap: Quantity<Milliseconds>,

    /// Road distances for the speeds, such as "G1>G2=4.2km" [default: straight lines between the positions]
    #[arg(long, value_name = "SOURCE>TARGET=LENGTH", num_args = 1..)]
    pub distance: Vec<RoadDistance>,

    /// The checkpoints of a space-time diagram in the report, in order and separated by commas
    #[arg(long, value_name = "CHECKPOINT", value_delimiter = ',')]
    pub route: Vec<String>,

    /// A checkpoint's name means the same place at every site
    #[arg(long)]
    pub shared_checkpoints: bool,
}

impl Params {
    pub fn validate_options(&self) -> Result<()> {
        if !(SECOND..=DAY).contains(&self.trip_gap.to_duration()) {
            return Err(Error::Invalid(format!(
                "--trip-gap must be from 1s to 1d, but is {}",
                self.trip_gap
            )));
        }
        if let [checkpoint] = &self.route[..] {
            return Err(Error::Invalid(format!(
                "--route needs at least two checkpoints, but has only {checkpoint}"
            )));
        }
        Ok(())
    }
}
