//! The options of `forecast`, on top of those of `groups`.

use serde::{Deserialize, Serialize};

use crate::groups;
use myrmex_model::time::SECOND;
use myrmex_model::units::{Milliseconds, Quantity};

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[group(id = "forecast")]
#[command(next_help_heading = "Forecast")]
pub struct Params {
    /// How far beyond the last record to look
    #[arg(long, value_name = "DURATION", default_value = "7d")]
    pub horizon: Quantity<Milliseconds>,

    /// The widest time window; a punctual group gets a narrower one
    #[arg(long, value_name = "DURATION", default_value = "44min")]
    pub window: Quantity<Milliseconds>,

    #[command(flatten)]
    #[serde(flatten)]
    pub groups: groups::Params,
}

impl Params {
    /// Returns half of `window`.
    pub(super) fn get_max_margin_seconds(&self) -> i32 {
        (self.window.to_duration() / SECOND / 2) as i32
    }
}
