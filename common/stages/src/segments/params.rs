//! The options of `segments`.

use serde::{Deserialize, Serialize};

use myrmex_model::grid::{RasterizeOptions, validate_slot_length};
use myrmex_model::units::{Kmh, Metres, Milliseconds, Quantity, make_range_parser};
use myrmex_model::{Error, Result};

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Corridors")]
pub struct Params {
    /// Cluster each time slot of this length apart, such as 10min [default: all times together]
    #[arg(long, value_name = "DURATION")]
    pub slot: Option<Quantity<Milliseconds>>,

    #[command(flatten)]
    #[serde(flatten)]
    pub rules: CorridorOptions,

    #[command(flatten)]
    #[serde(flatten)]
    pub rasterize_options: RasterizeOptions,
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Corridors")]
pub struct CorridorOptions {
    /// ε: segments nearer than this are neighbours
    #[arg(long, value_name = "LENGTH", default_value = "800m")]
    pub eps: Quantity<Metres>,

    /// With several sites, each first clusters at this share of ε; lower is truer and sends more
    #[arg(long, value_name = "SHARE", default_value = "0.3", value_parser = make_range_parser(0.01, 1.0))]
    pub local_eps: f64,

    /// The distance at which two segments have an SSIM of one half
    #[arg(long, value_name = "LENGTH", default_value = "1km")]
    pub similarity_scale: Quantity<Metres>,

    /// The fewest segments that the sweep must cut to draw a point of a representative line
    #[arg(long, value_name = "N", default_value = "3", value_parser = clap::value_parser!(u32).range(1..))]
    pub min_lines: u32,

    /// A point is added to a representative line if it lies further from it than this [default: ε/40]
    #[arg(long, value_name = "LENGTH")]
    pub line_tolerance: Option<Quantity<Metres>>,

    #[command(flatten)]
    #[serde(flatten)]
    pub weights: FeatureWeights,

    #[command(flatten)]
    #[serde(flatten)]
    pub key_points: KeyPointOptions,
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Distance between segments (equation 5)")]
pub struct FeatureWeights {
    /// W_L: for the distance between their midpoints
    #[arg(long, value_name = "W", default_value = "1", value_parser = make_range_parser(0.0, 1e3))]
    pub location_weight: f64,

    /// W_D: for how far their ends part when their midpoints are laid together
    #[arg(long, value_name = "W", default_value = "1", value_parser = make_range_parser(0.0, 1e3))]
    pub direction_weight: f64,

    /// W_S: for the lead that one gains in a minute
    #[arg(long, value_name = "W", default_value = "0.25", value_parser = make_range_parser(0.0, 1e3))]
    pub speed_weight: f64,

    /// W_A: for how much more one of them winds
    #[arg(long, value_name = "W", default_value = "0.25", value_parser = make_range_parser(0.0, 1e3))]
    pub angle_weight: f64,
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Key points (TPVC)")]
pub struct KeyPointOptions {
    /// α_max: an open angle of at most this many degrees is a corner; straight on is 180
    #[arg(long, value_name = "DEGREES", default_value = "150", value_parser = make_range_parser(0.0, 180.0))]
    pub max_angle: f64,

    /// V_t: a speed that differs by this much from those before and after is a sudden change
    #[arg(long, value_name = "SPEED", default_value = "20km/h")]
    pub speed_change: Quantity<Kmh>,

    /// d_min: the shortest arm of an open angle, and the shortest segment
    #[arg(long, value_name = "LENGTH", default_value = "100m")]
    pub min_arm: Quantity<Metres>,

    /// d_max: the longest arm of an open angle
    #[arg(long, value_name = "LENGTH", default_value = "20km")]
    pub max_arm: Quantity<Metres>,
}

impl CorridorOptions {
    pub fn validate_options(&self) -> Result<()> {
        let KeyPointOptions { min_arm, max_arm, .. } = &self.key_points;
        let weights = &self.weights;
        if min_arm.amount() >= max_arm.amount() {
            return Err(Error::Invalid(format!("--min-arm {min_arm} is not less than --max-arm {max_arm}")));
        }
        if weights.location_weight + weights.direction_weight + weights.speed_weight + weights.angle_weight
            == 0.0
        {
            return Err(Error::Invalid(
                "all four weights are zero, so every segment would equal every other".into(),
            ));
        }
        Ok(())
    }
}

impl Params {
    pub fn validate_options(&self) -> Result<()> {
        self.slot.map_or(Ok(()), validate_slot_length)?;
        self.rules.validate_options()?;
        self.rasterize_options.cleaning.validate_options()
    }
}
