//! The options of `groups`, on top of those of `classes`.

use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::{Deserialize, Serialize};

use crate::classes;
use crate::plates::CorrectionParams;
use myrmex_model::time::Cycle;
use myrmex_model::units::{Milliseconds, Quantity, make_range_parser};
use myrmex_model::{Error, Result};

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[group(id = "groups")]
#[command(next_help_heading = "Habits, routines and groups")]
#[command(mut_arg("cycle", redefine_cycle), mut_arg("time_scale", redefine_time_scale))]
pub struct Params {
    /// η: the share of their habits that the routines of a group have in common
    #[arg(long, default_value = "0.6", value_parser = make_range_parser(0.01, 1.0))]
    pub eta: f64,

    /// The fewest places that make a routine, and that the routines of a group share [default: inferred]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub min_places: Option<u32>,

    /// The longest time between two habits of one trip
    #[arg(long, value_name = "DURATION", default_value = "40min")]
    pub trip_gap: Quantity<Milliseconds>,

    /// The largest share of group memberships that may be chance; it sets the inferred --chance
    #[arg(long, value_name = "SHARE", default_value_t = get_default_false_discovery_rate(), value_parser = make_range_parser(0.0, 1.0))]
    #[serde(default = "get_default_false_discovery_rate")]
    pub false_discovery_rate: f64,

    /// How many equally strong habits chance may give a vehicle at one place; lower is stricter [default: inferred]
    #[arg(long, value_name = "N", value_parser = make_range_parser(1e-9, 1e3))]
    pub chance: Option<f64>,

    /// The least share of the possible trips in its active period that a routine must have
    #[arg(long, value_name = "SHARE", default_value = "0.3", value_parser = make_range_parser(0.0, 1.0))]
    pub regularity: f64,

    /// How many of the top groups get their evidence rows
    #[arg(long, value_name = "N", default_value = "20")]
    pub evidence: usize,

    #[command(flatten)]
    #[serde(flatten)]
    pub classes: classes::Params,

    #[command(flatten)]
    #[serde(flatten)]
    pub correction: CorrectionParams,
}

/// The option's default, also for the stored parameters of a job that was queued without it.
fn get_default_false_discovery_rate() -> f64 {
    0.02
}

fn redefine_time_scale(time_scale: clap::Arg) -> clap::Arg {
    let help =
        "The time that counts as a difference of 1, or `range` for the span of the data [default: inferred]";
    time_scale.default_value(None).help(help)
}

/// Removes the defaults, including the preset's `none`: without a cycle nothing recurs.
fn redefine_cycle(cycle: clap::Arg) -> clap::Arg {
    // `none` is not offered, but is taken, so that `validate` can say why it will not do.
    let values = Cycle::value_variants()
        .iter()
        .filter_map(|cycle| Some(cycle.to_possible_value()?.hide(*cycle == Cycle::None)));
    clap::Arg::new("cycle")
        .long("cycle")
        .value_name("CYCLE")
        .value_parser(PossibleValuesParser::new(values).try_map(|name| Cycle::from_str(&name, false)))
        .help("How often a routine comes round [default: inferred]")
        .help_heading(cycle.get_help_heading().unwrap_or_default().to_owned())
}

impl Params {
    pub fn validate_options(&self) -> Result<()> {
        if self.classes.cycle == Some(Cycle::None) {
            return Err(Error::Invalid(
                "a routine needs a cycle to recur in: give --cycle week or --cycle day".into(),
            ));
        }
        self.classes.validate_options()
    }
}
