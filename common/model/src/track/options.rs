//! The track cleaning options, which every stage on fixes has.

use serde::{Deserialize, Serialize};

use crate::units::{Kmh, Metres, Milliseconds, Quantity, make_range_parser};
use crate::{Error, Result};

const MAX_PARTICLES: u32 = 10_000;
const MIN_AGILITY: f64 = 1e-3;
const MAX_AGILITY: f64 = 1e3;
const MAX_FIXES_PER_GAP: f64 = 1000.0;

#[derive(Clone, Debug, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Cleaning tracks")]
pub struct CleaningOptions {
    /// A fix that takes a higher speed to reach is removed
    #[arg(long, value_name = "SPEED", default_value = "250km/h")]
    pub max_speed: Quantity<Kmh>,

    /// The standard deviation of a good fix; the speed test forgives four times this
    #[arg(long, value_name = "LENGTH", default_value = "10m")]
    pub fix_error: Quantity<Metres>,

    /// A track is taken to have jumped where that saves more than this many fixes
    #[arg(long, value_name = "N", default_value = "10", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub jump_cost: u32,

    /// Leave out the speed test
    #[arg(long)]
    pub keep_unreachable: bool,

    /// Smooth each track with a particle filter
    #[arg(long)]
    pub smooth: bool,

    /// The filter's particles for each axis
    #[arg(long, value_name = "N", default_value = "100",
          value_parser = clap::value_parser!(u32).range(10..=i64::from(MAX_PARTICLES)))]
    pub particles: u32,

    /// By how many m/s the filter expects a velocity to change in a second; lower is smoother
    #[arg(long, value_name = "N", default_value = "1.5", value_parser = make_range_parser(MIN_AGILITY, MAX_AGILITY))]
    pub agility: f64,

    /// Fill short gaps with a fix about this often
    #[arg(long, value_name = "DURATION")]
    pub interpolate: Option<Quantity<Milliseconds>>,

    /// The longest gap that is filled
    #[arg(long, value_name = "DURATION", default_value = "5min")]
    pub longest_fill: Quantity<Milliseconds>,

    /// For every random draw
    #[arg(long, default_value = "1")]
    pub seed: u64,
}

impl CleaningOptions {
    pub fn validate_options(&self) -> Result<()> {
        if !(1..=MAX_PARTICLES).contains(&self.particles) {
            return Err(Error::Invalid(format!(
                "--particles must be in 1..={MAX_PARTICLES}, but is {}",
                self.particles
            )));
        }
        if !(MIN_AGILITY..=MAX_AGILITY).contains(&self.agility) {
            return Err(Error::Invalid(format!(
                "--agility must be in {MIN_AGILITY}..={MAX_AGILITY}, but is {}",
                self.agility
            )));
        }
        let max_gap = self.longest_fill;
        match self.interpolate {
            Some(step) if step.amount() >= max_gap.amount() => Err(Error::Invalid(format!(
                "--interpolate {step} fills no gap of up to {max_gap}: lower it, or raise --longest-fill"
            ))),
            Some(step) if step.amount() < (max_gap.amount() / MAX_FIXES_PER_GAP).max(1.0) => {
                Err(Error::Invalid(format!(
                    "--interpolate {step} is too fine for gaps of up to {max_gap}, which take at most \
                     {MAX_FIXES_PER_GAP} fixes, 1ms apart or more: raise it, or lower --longest-fill"
                )))
            }
            _ => Ok(()),
        }
    }
}
