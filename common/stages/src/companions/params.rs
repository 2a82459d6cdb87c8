//! The options of `companions`.

use serde::{Deserialize, Serialize};

use crate::plates::CorrectionParams;
use myrmex_model::time::{DAY, Duration, HOUR, MILLISECOND};
use myrmex_model::units::{Kmh, Metres, Milliseconds, Quantity, make_range_parser};
use myrmex_model::vehicle::normalise_plate;
use myrmex_model::{Error, Result};

/// Under a coarser clock, only equal timestamps co-occur by default.
const MAX_DEFAULT_WINDOW: Duration = Duration::from_minutes(15);

/// The default `--window`, unless the time resolution is coarser.
pub const DEFAULT_WINDOW: Duration = Duration::from_seconds(90);

/// The upper bound of `--candidates`.
pub const MAX_CANDIDATE_COUNT: u32 = 1_000_000;

/// A decoy is shifted by this many windows: too far to be a companion, but in similar traffic.
const DECOY_SHIFT_IN_WINDOWS: i64 = 8;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[group(id = "companions")]
#[command(next_help_heading = "Companions")]
pub struct Params {
    /// Only those who travelled with this plate or pseudonym; on a cluster this is a reveal
    #[arg(long, value_name = "PLATE")]
    pub vehicle: Option<String>,

    /// How many of the top groups get their evidence rows
    #[arg(long, value_name = "N", default_value = "20")]
    pub evidence: usize,

    #[command(flatten)]
    #[serde(flatten)]
    pub passes: PassParams,

    #[command(flatten)]
    #[serde(flatten)]
    pub fixes: FixParams,

    #[command(flatten)]
    #[serde(flatten)]
    pub correction: CorrectionParams,
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Companions at checkpoints")]
pub struct PassParams {
    /// Two vehicles meet if they pass a checkpoint the same way within this time [default: 90s, or the time resolution if that is coarser]
    #[arg(long, value_name = "DURATION")]
    pub window: Option<Quantity<Milliseconds>>,

    /// The longest time between two meetings of one joint trip
    #[arg(long, value_name = "DURATION", default_value = "40min")]
    pub trip_gap: Quantity<Milliseconds>,

    /// The fewest joint trips that make two vehicles companions
    #[arg(long, value_name = "N", default_value = "2", value_parser = clap::value_parser!(u32).range(1..))]
    pub min_trips: u32,

    /// How many pairs chance alone may put into the result; lower is stricter [default: as many as give a false discovery rate of 1%]
    #[arg(long = "chance", value_name = "N", value_parser = make_range_parser(1e-30, 1e12))]
    #[serde(rename = "chance")]
    pub max_false_pairs: Option<f64>,

    /// The most pairs that one site proposes [default: raised until further pairs yield no companions]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_CANDIDATE_COUNT)))]
    pub candidates: Option<u32>,
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Companions in fixes")]
pub struct FixParams {
    /// How near two vehicles are while they are together
    #[arg(long, value_name = "LENGTH", default_value = "100m")]
    pub distance: Quantity<Metres>,

    /// How long they must move together in one spell
    #[arg(long, value_name = "DURATION", default_value = "10min")]
    pub duration: Quantity<Milliseconds>,

    /// Slower than this, over one --duration, is parked
    #[arg(long, value_name = "SPEED", default_value = "0.3km/h")]
    pub min_speed: Quantity<Kmh>,

    /// A position is filled in between two fixes at most this far apart
    #[arg(long, value_name = "DURATION", default_value = "5min")]
    pub max_gap: Quantity<Milliseconds>,

    /// The least share of the longer of their tracks, day by day, that two vehicles spend near each other
    #[arg(long = "share", value_name = "SHARE", default_value = "0", value_parser = make_range_parser(0.0, 1.0))]
    #[serde(rename = "share")]
    pub min_near_fraction: f64,
}

impl Params {
    pub fn validate_options(&self) -> Result<()> {
        if self.vehicle.as_deref().is_some_and(|plate| normalise_plate(plate).is_empty()) {
            return Err(Error::Invalid("--vehicle is empty: give a plate, or a pseudonym".into()));
        }
        if !(100.0..=DAY.as_millis_f64()).contains(&self.fixes.duration.amount()) {
            let duration = self.fixes.duration;
            return Err(Error::Invalid(format!(
                "--duration must lie between 100ms and 1d, but is {duration}"
            )));
        }
        if self.fixes.max_gap.amount() > DAY.as_millis_f64() {
            return Err(Error::Invalid(format!("--max-gap is at most 1d, but is {}", self.fixes.max_gap)));
        }
        self.passes.resolve_rules(MILLISECOND).validate_options()
    }
}

impl PassParams {
    /// Returns the rules for timestamps that are multiples of `resolution`.
    pub fn resolve_rules(&self, resolution: Duration) -> CoOccurrenceRules {
        let trip_gap = self.trip_gap.to_duration();
        let default_window = resolution.min(MAX_DEFAULT_WINDOW).min(trip_gap).max(DEFAULT_WINDOW);
        let window = self.window.map_or(default_window, |window| window.to_duration_ceil());
        CoOccurrenceRules { window, trip_gap }
    }
}

/// The definition of a co-occurrence and of a joint trip.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CoOccurrenceRules {
    pub window: Duration,
    pub trip_gap: Duration,
}

impl CoOccurrenceRules {
    pub fn validate_options(self) -> Result<()> {
        if !(MILLISECOND..=HOUR).contains(&self.window) {
            return Err(Error::Invalid(format!(
                "--window is at most 1h, but is {}",
                self.window.to_quantity()
            )));
        }
        if !(self.window..=DAY).contains(&self.trip_gap) {
            return Err(Error::Invalid(format!(
                "--trip-gap must lie between --window ({}) and 1d, but is {}",
                self.window.to_quantity(),
                self.trip_gap.to_quantity()
            )));
        }
        Ok(())
    }

    pub fn get_decoy_shift(self) -> Duration {
        self.window.saturating_mul(DECOY_SHIFT_IN_WINDOWS)
    }
}
