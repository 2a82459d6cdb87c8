//! Similar trips by TPM's rule, and the flows between areas.
//!
//! The sites convert each trip into the sequence of areas that it passes (`routes`). The coordinator compares
//! the sequences (`grouping`).

mod grouping;
mod output;
mod routes;

use serde::{Deserialize, Serialize};

use super::areas::{Areas, KMeansOptions};
use super::trips::{GapHistogramPhase, GapThreshold, TripOptions, TripSegmenter};
use crate::shared::fix_sources::FixSources;
use crate::shared::reveal::{Reveal, RevealResponse};
use myrmex_engine::{Job, PhaseRegistry, Resolution, Stage, StageOutput};
use myrmex_model::Result;
use myrmex_model::record::RecordKind;
use myrmex_model::track::CleaningOptions;
use myrmex_model::units::{Metres, Quantity};
use routes::{RoutePhase, RouteRequest};

pub struct Similar;

#[derive(clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Similar trips")]
pub struct Params {
    /// ε: the lengths of a group's trips differ by less than this
    #[arg(long, visible_alias = "epsilon", value_name = "LENGTH", default_value = "1km")]
    pub eps: Quantity<Metres>,

    /// The fewest trips that make a group
    #[arg(long, value_name = "N", default_value = "2", value_parser = clap::value_parser!(u32).range(2..))]
    pub min_trips: u32,

    #[command(flatten)]
    #[serde(flatten)]
    pub clustering: KMeansOptions,

    #[command(flatten)]
    #[serde(flatten)]
    pub trip_options: TripOptions,

    #[command(flatten)]
    #[serde(flatten)]
    pub cleaning: CleaningOptions,
}

impl Stage for Similar {
    const NAME: &str = "similar";
    const ABOUT: &str = "Group trips that take the same way, and count the flows between areas";
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        Areas::register_phases(phases);
        phases.add_phase::<GapHistogramPhase>().add_phase::<RoutePhase>().add_phase::<Reveal>();
    }

    fn validate_params(params: &Params) -> Result<()> {
        params.clustering.validate_options().and(params.cleaning.validate_options())
    }

    fn get_resolutions(params: &Params, _: RecordKind) -> Vec<Resolution> {
        params.trip_options.get_resolutions().into_iter().chain(params.clustering.get_resolution()).collect()
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        let sources = FixSources::discover_sources(job)?;
        let gap_threshold = GapThreshold::from_options(&params.trip_options, job)?;
        let clustering =
            params.clustering.run_clustering(&params.cleaning, sources.coordinate_system, job)?;
        let cleaning = params.cleaning.clone();
        let centres = clustering.get_centres();
        let segmenter =
            TripSegmenter { options: params.trip_options.clone(), max_gap: gap_threshold.threshold };
        let (stats, trips) = if centres.is_empty() {
            Default::default()
        } else {
            RoutePhase::collect_routes(job, &RouteRequest { cleaning, segmenter, centres })?
        };
        let groups = grouping::group_trips(&trips, params.eps.amount(), params.min_trips as usize);
        let members = groups.iter().flat_map(|group| &group.members);
        let revealed = RevealResponse::request_reveal(
            job,
            members.map(|&trip| (trips[trip].trip.vehicle, false)).collect(),
        )?;

        let trip_count = trips.len();
        let mut output = output::build_output(trips, &groups, &clustering, revealed, sources.has_zone);
        clustering.write_summary(&mut output);
        gap_threshold.write_summary(&mut output);
        stats.write_summary(trip_count, &params.trip_options, &mut output);
        sources.write_summary(&clustering.cleaning_stats, &params.cleaning, &mut output);
        Ok(output)
    }
}
