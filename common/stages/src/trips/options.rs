//! The options that define trips and stays.

use serde::{Deserialize, Serialize};

use myrmex_engine::Resolution;
use myrmex_model::units::{Metres, Milliseconds, Quantity};

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Trips and stays")]
pub struct TripOptions {
    /// θ: a longer silence ends a trip [default: found from the gaps at all sites]
    #[arg(long, value_name = "DURATION")]
    pub gap: Option<Quantity<Milliseconds>>,

    /// A stay keeps within this distance
    #[arg(long, value_name = "LENGTH", default_value = "100m")]
    pub stay_radius: Quantity<Metres>,

    /// A stay lasts at least this long
    #[arg(long, value_name = "DURATION", default_value = "10min")]
    pub stay_time: Quantity<Milliseconds>,

    /// The longest silence within a stay
    #[arg(long, value_name = "DURATION", default_value = "15min")]
    pub stay_silence: Quantity<Milliseconds>,

    /// Let trips run on through stays, as TPM does
    #[arg(long)]
    pub no_stay_split: bool,

    /// A trip with a longer step between two fixes is noise
    #[arg(long, value_name = "LENGTH", default_value = "50km")]
    pub max_step: Quantity<Metres>,

    /// A shorter trip is noise
    #[arg(long, value_name = "LENGTH", default_value = "200m")]
    pub min_length: Quantity<Metres>,

    /// Keep the trips that are noise: of one fix, with too long a step, or too short
    #[arg(long)]
    pub keep_noise: bool,
}

impl TripOptions {
    pub fn get_resolutions(&self) -> Vec<Resolution> {
        let length = if self.keep_noise {
            Resolution::TripLength { option: "the shortest trip with --keep-noise", metres: 0.0 }
        } else {
            Resolution::TripLength { option: "--min-length", metres: self.min_length.amount() }
        };
        let stay_time = Resolution::StayTime { seconds: self.stay_time.to_duration().as_seconds_f64() };
        let gap = self.gap.map(|gap| Resolution::TripGap { seconds: gap.to_duration().as_seconds_f64() });
        gap.into_iter().chain([stay_time, length]).collect()
    }
}
