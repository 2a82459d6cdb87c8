//! Trips and stays: TPM's trajectory identification (Cao et al.), extended to split at stays.
//!
//! `gaps` infers θ, `segmentation` and `stays` split one track, and `phase` collects the results.

mod gaps;
mod options;
mod output;
mod phase;
mod segmentation;
mod stays;

pub use gaps::{GapHistogramPhase, GapThreshold};
pub use options::TripOptions;
pub use segmentation::{SegmentationStats, Trip, TripSegmenter, ZonedInstant};

use serde::{Deserialize, Serialize};

use crate::shared::fix_sources::FixSources;
use crate::shared::reveal::{Reveal, RevealResponse};
use myrmex_engine::{Disclosure, Job, PhaseRegistry, Resolution, Stage, StageOutput};
use myrmex_model::Result;
use myrmex_model::record::RecordKind;
use myrmex_model::track::CleaningOptions;
use phase::{TripPhase, TripRequest};

pub struct Trips;

#[derive(clap::Args, Serialize, Deserialize)]
pub struct Params {
    #[command(flatten)]
    #[serde(flatten)]
    pub trip_options: TripOptions,

    #[command(flatten)]
    #[serde(flatten)]
    pub cleaning: CleaningOptions,
}

impl Stage for Trips {
    const NAME: &str = "trips";
    const ABOUT: &str = "Cut GPS tracks into trips and stays";
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        FixSources::register_phases(phases)
            .add_phase::<GapHistogramPhase>()
            .add_phase::<TripPhase>()
            .add_phase::<Reveal>();
    }

    fn validate_params(params: &Params) -> Result<()> {
        params.cleaning.validate_options()
    }

    fn get_resolutions(params: &Params, _: RecordKind) -> Vec<Resolution> {
        params.trip_options.get_resolutions()
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        let sources = FixSources::discover_sources(job)?;
        let gap_threshold = GapThreshold::from_options(&params.trip_options, job)?;
        let request = TripRequest {
            cleaning: params.cleaning.clone(),
            segmenter: TripSegmenter {
                options: params.trip_options.clone(),
                max_gap: gap_threshold.threshold,
            },
            sends_positions: job.allows_disclosure(Disclosure::Places),
        };
        let partial = job.run_round::<TripPhase>(&request)?;
        let vehicles = partial.trips.iter().map(|(trip, _)| trip.vehicle);
        let mut vehicles: Vec<_> = vehicles.chain(partial.stays.iter().map(|stay| stay.vehicle)).collect();
        vehicles.dedup();
        let revealed = RevealResponse::request_reveal(
            job,
            vehicles.into_iter().map(|vehicle| (vehicle, false)).collect(),
        )?;
        Ok(output::build_output(&sources, &request, &gap_threshold, partial, revealed))
    }
}
