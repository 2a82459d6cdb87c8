//! The options of MCR-ACA: every weight and symbol of the paper.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::shared::virtual_checkpoints::VirtualCheckpointOptions;
use myrmex_model::time::Cycle;
use myrmex_model::units::{Dimension, Kmh, Metres, Milliseconds, Quantity, make_range_parser};
use myrmex_model::{Error, Result};

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[group(id = "classes")]
#[command(next_help_heading = "Distance between passes (equation 2)")]
pub struct Params {
    /// Start from the paper's own values; other options still override them
    #[arg(long, value_enum)]
    pub preset: Option<Preset>,

    /// R: passes this far apart are still neighbours
    #[arg(long, default_value = "1", default_value_if("preset", "paper", "0.006"),
          value_parser = make_range_parser(1e-6, 1e6))]
    pub radius: f64,

    /// The clock that time is folded on
    #[arg(long, value_enum, default_value = "week", default_value_if("preset", "paper", "none"))]
    pub cycle: Option<Cycle>,

    /// The time that counts as a difference of 1, or `range` for the span of the data
    #[arg(
        long,
        value_name = "DURATION",
        default_value = "15min",
        default_value_if("preset", "paper", "range")
    )]
    pub time_scale: Option<Scale<Milliseconds>>,

    /// The distance that counts as a difference of 1, or `range`
    #[arg(long, value_name = "LENGTH", default_value = "150m", default_value_if("preset", "paper", "range"))]
    pub place_scale: Scale<Metres>,

    /// The speed that counts as a difference of 1, or `range`
    #[arg(
        long,
        value_name = "SPEED",
        default_value = "10km/h",
        default_value_if("preset", "paper", "range")
    )]
    pub speed_scale: Scale<Kmh>,

    /// P for the time (JGSJ)
    #[arg(long, value_name = "P", default_value = "1", default_value_if("preset", "paper", "0.3"),
          value_parser = make_range_parser(0.0, 1e6))]
    pub time_weight: f64,

    /// P for the place (JGDD)
    #[arg(long, value_name = "P", default_value = "1", default_value_if("preset", "paper", "0.3"),
          value_parser = make_range_parser(0.0, 1e6))]
    pub place_weight: f64,

    /// P for the speed (XSSD)
    #[arg(long, value_name = "P", default_value = "0", default_value_if("preset", "paper", "0.15"),
          value_parser = make_range_parser(0.0, 1e6))]
    pub speed_weight: f64,

    /// P for another direction (XSFX), or `match`
    #[arg(long, value_name = "P", default_value = "match", default_value_if("preset", "paper", "0.15"))]
    pub direction_weight: LabelWeight,

    /// P for another plate (HPHM), or `match`
    #[arg(long, value_name = "P", default_value = "0", default_value_if("preset", "paper", "0.05"))]
    pub plate_weight: LabelWeight,

    /// P for another colour (CSYS), or `match`
    #[arg(long, value_name = "P", default_value = "0", default_value_if("preset", "paper", "0.05"))]
    pub colour_weight: LabelWeight,

    /// A checkpoint's name means the same place at every site
    #[arg(long)]
    pub shared_checkpoints: bool,

    #[command(flatten)]
    #[serde(flatten)]
    pub ants: AntParams,

    /// g_max: the most rounds
    #[arg(long, value_name = "N", default_value = "5", value_parser = clap::value_parser!(u32).range(1..=100))]
    pub max_rounds: u32,

    #[command(flatten)]
    #[serde(flatten)]
    pub gating: VirtualCheckpointOptions,
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Ants (equations 1, 3 and 4)")]
pub struct AntParams {
    /// λ: a neighbour adds 1 − d/λ to the density [default: R]
    #[arg(long, default_value_if("preset", "paper", "1"), value_parser = make_range_parser(1e-6, 1e6))]
    pub lambda: Option<f64>,

    /// α: how much pheromone counts
    #[arg(long, default_value = "2", default_value_if("preset", "paper", "1"),
          value_parser = make_range_parser(0.0, 8.0))]
    pub alpha: f64,

    /// β: how much density counts
    #[arg(long, default_value = "1", value_parser = make_range_parser(0.01, 8.0))]
    pub beta: f64,

    /// p₀: an ant this sure of its best neighbour puts its record down
    #[arg(long, default_value = "0.441", value_parser = make_range_parser(0.0, 1.0))]
    pub p0: f64,

    /// ρ: the share of pheromone that evaporates each round
    #[arg(long, default_value = "0.5", value_parser = make_range_parser(0.0, 1.0))]
    pub rho: f64,

    /// Δe: the pheromone that ants leave on a path
    #[arg(long, default_value = "1", value_parser = make_range_parser(0.0, 1e3))]
    pub deposit: f64,

    /// d₀: the longest walk of the first round, never less than R [default: no limit]
    #[arg(long, value_name = "D", value_parser = make_range_parser(0.0, 1e9))]
    pub path_budget: Option<f64>,

    /// A peak with a lower density is too thin to be a class; a lone pass has density 1
    #[arg(long, value_name = "F", default_value = "1.2", default_value_if("preset", "paper", "0"),
          value_parser = make_range_parser(0.0, 1e9))]
    pub min_density: f64,

    /// Ants that walk one place at the same time; this changes the speed, not the result
    #[arg(long, value_name = "N", default_value = "3", value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub ants: u32,
}

impl Params {
    /// Returns the cycle, or `Week` if it is unset. A stage that infers the cycle leaves it unset until
    /// then, and every inferred cycle has a period.
    pub fn get_cycle(&self) -> Cycle {
        self.cycle.unwrap_or(Cycle::Week)
    }

    pub fn validate_options(&self) -> Result<()> {
        self.gating.validate_options()?;
        match self.ants.lambda {
            Some(lambda) if lambda < self.radius => Err(Error::Invalid(format!(
                "--lambda {lambda} is less than --radius {}, so neighbours would lower the density",
                self.radius
            ))),
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    Paper,
}

/// The difference in an attribute that counts as 1.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", bound = "")]
pub enum Scale<D: Dimension> {
    /// The paper's min-max scaling.
    Range,
    #[serde(untagged)]
    Fixed(Quantity<D>),
}

impl<D: Dimension> Scale<D> {
    pub fn amount(self, range: f64) -> f64 {
        match self {
            Self::Range => range.max(1.0),
            Self::Fixed(quantity) => quantity.amount(),
        }
    }
}

impl<D: Dimension> FromStr for Scale<D> {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        if text == "range" { Ok(Self::Range) } else { text.parse().map(Self::Fixed) }
    }
}

/// The amount that a different plate, direction or colour adds to the squared distance.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LabelWeight {
    /// Passes that differ are never neighbours.
    Match,
    #[serde(untagged)]
    Additive(f64),
}

impl LabelWeight {
    pub fn amount(self) -> f64 {
        match self {
            Self::Match => f64::INFINITY,
            Self::Additive(weight) => weight,
        }
    }
}

impl FromStr for LabelWeight {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        if text == "match" { Ok(Self::Match) } else { make_range_parser(0.0, 1e6)(text).map(Self::Additive) }
    }
}
