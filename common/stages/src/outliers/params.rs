//! The options of `outliers`.

use serde::{Deserialize, Serialize};

use crate::classes;
use crate::plates::CorrectionParams;
use myrmex_model::units::{Metres, Milliseconds, Quantity};

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[group(id = "outliers")]
#[command(next_help_heading = "Outliers")]
#[command(mut_arg("cycle", remove_cycle_default))]
pub struct Params {
    /// A vehicle with fewer trips has no habits to break, and is not ranked
    #[arg(long, value_name = "N", default_value = "5", value_parser = clap::value_parser!(u32).range(3..))]
    pub min_trips: u32,

    /// The longest time between two passes of one trip, rounded up to whole hours
    #[arg(long, value_name = "DURATION", default_value = "40min")]
    pub trip_gap: Quantity<Milliseconds>,

    /// Checkpoints within this distance of a centre count as the same roads [default: 500m to 3km, by the size of the network]
    #[arg(long, value_name = "LENGTH")]
    pub zone: Option<Quantity<Metres>>,

    /// How many of the top outliers get their evidence rows
    #[arg(long, value_name = "N", default_value = "20")]
    pub evidence: usize,

    #[command(flatten)]
    #[serde(flatten)]
    pub classes: classes::Params,

    #[command(flatten)]
    #[serde(flatten)]
    pub correction: CorrectionParams,
}

/// Leaves the cycle unset, so that the stage infers it. The preset still sets it.
fn remove_cycle_default(cycle: clap::Arg) -> clap::Arg {
    cycle
        .default_value(None)
        .help("The clock that classes fold time on [default: week, or day in a short log]")
}
