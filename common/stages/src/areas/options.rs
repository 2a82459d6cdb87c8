//! The options of the k-means clustering.

use serde::{Deserialize, Serialize};

use myrmex_engine::Resolution;
use myrmex_model::units::make_range_parser;
use myrmex_model::{Error, Result};

const MAX_AREAS: u32 = 10_000;

#[derive(Clone, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Dense areas")]
pub struct KMeansOptions {
    /// The number of areas [default: chosen from 1 to 100 by how the error falls]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_AREAS)))]
    pub k: Option<u32>,

    /// How many seedings are tried; the best is kept
    #[arg(long, value_name = "N", default_value = "2", value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub restarts: u32,

    /// The most Lloyd rounds at the sites
    #[arg(long, value_name = "N", default_value = "50", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub max_rounds: u32,

    /// The rounds end when moving the centres would take less than this share off the error
    #[arg(long, value_name = "SHARE", default_value = "0.0005", value_parser = make_range_parser(0.0, 1.0))]
    pub min_gain: f64,
}

impl KMeansOptions {
    /// An inferred k is within every site's default limit.
    pub fn get_resolution(&self) -> Option<Resolution> {
        self.k.map(|area_count| Resolution::AreaCount(area_count as usize))
    }

    pub fn validate_options(&self) -> Result<()> {
        let is_valid = (1..=MAX_AREAS).contains(&self.k.unwrap_or(1)) && (1..=1000).contains(&self.restarts);
        if is_valid {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "--k must be in 1..={MAX_AREAS} and --restarts in 1..=1000, but they are {} and {}",
            self.k.unwrap_or(1),
            self.restarts
        )))
    }
}
