//! The options of `periods`.

use clap::builder::ArgPredicate;
use serde::{Deserialize, Serialize};

use crate::hotspots::{CountingOptions, Resolution};
use myrmex_model::Result;
use myrmex_model::units::{Metres, Milliseconds, Quantity, make_range_parser};

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Patterns and periods")]
pub struct Params {
    /// δ: two slots are alike from this weighted Jaccard index on
    #[arg(long, default_value = "0.8", value_parser = make_range_parser(0.01, 1.0))]
    pub delta: f64,

    /// Only this plate or pseudonym; on a cluster this is a reveal
    #[arg(long, value_name = "ID")]
    pub vehicle: Option<String>,

    /// How many of the busiest cells are hot regions
    #[arg(long, value_name = "N", default_value = "1000", value_parser = clap::value_parser!(u32).range(1..))]
    pub regions: u32,

    /// The least share of its cycles in which a period must bring a visit
    #[arg(long, value_name = "SHARE", default_value = "0.5", value_parser = make_range_parser(0.0, 1.0))]
    pub regularity: f64,

    /// The share of the periods found that may be due to chance; lower is stricter
    #[arg(long, value_name = "SHARE", default_value = "0.01", value_parser = make_range_parser(1e-30, 1.0))]
    pub chance: f64,

    /// The side of a cell; with --vehicle, the default is 600m
    #[arg(
        long,
        value_name = "LENGTH",
        default_value = "3km",
        help_heading = "Cells and slots",
        default_value_if("vehicle", ArgPredicate::IsPresent, "600m")
    )]
    pub cell: Quantity<Metres>,

    /// The length of a time slot, up to 7d; a period is two slots or more
    #[arg(long, value_name = "DURATION", default_value = "1h", help_heading = "Cells and slots")]
    pub slot: Quantity<Milliseconds>,

    #[command(flatten)]
    #[serde(flatten)]
    pub counting: CountingOptions,
}

impl Params {
    pub fn get_resolution(&self) -> Resolution {
        Resolution { cell: self.cell, slot: self.slot }
    }

    pub fn validate_options(&self) -> Result<()> {
        self.get_resolution().validate_options()?;
        self.counting.rasterize_options.cleaning.validate_options()
    }
}
