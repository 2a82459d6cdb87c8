//! Vehicles that travel together.
//!
//! Two vehicles *co-occur* when they pass one *directed checkpoint* (a checkpoint in one direction) within
//! `--window`. Co-occurrences at most `--trip-gap` apart form a *joint trip*. A *decoy* is a pair with the
//! times of one vehicle shifted, so that all its co-occurrences are coincidences.
//!
//! For passes, `search` runs these steps for observed pairs and decoys alike:
//!
//! 1. `site_profile` counts each site's passes by vehicle and by directed checkpoint.
//! 2. `co_occurrence` finds the joint trips of each day at each site.
//! 3. `candidates` ranks the pairs at each site; the coordinator sums the sites' scores.
//! 4. `verification` collects all sites' `joint_trips` of the top-ranked pairs.
//! 5. `scoring` gives each pair a score that does not depend on which site holds a checkpoint.
//! 6. `threshold` derives the significance threshold from the decoys' scores.
//!
//! For fixes, each site compares its own `tracks`.

mod candidates;
mod co_occurrence;
mod day_shift_baseline;
mod directed_checkpoint_traffic;
mod grouping;
mod joint_trips;
mod null_model;
mod output;
mod pair;
mod params;
mod pass_index;
mod plate_lookup;
mod reveal_request;
mod scoring;
mod search;
mod site_profile;
mod summary;
mod threshold;
mod time_of_day_index;
mod tracks;
mod verification;

pub use params::Params;

use super::plates::{CorrectionPhase, correct_plates};
use crate::shared::comparison::{GroupBaseline, Snapshot};
use crate::shared::global_catalog::{CatalogPhase, GlobalCatalog};
use crate::shared::health::{check_health, register_health_phases};
use crate::shared::reveal::{Reveal, RevealResponse};
use myrmex_engine::{BaselineLoader, Job, PhaseRegistry, Stage, StageOutput};
use myrmex_model::Result;
use plate_lookup::{PlateLookupPhase, resolve_plate};
use reveal_request::build_reveal_request;

pub struct Companions;

impl Stage for Companions {
    const NAME: &str = "companions";
    const ABOUT: &str = "Find vehicles that travel together";
    const COMPARISON: Option<BaselineLoader> = Some(|result| {
        GroupBaseline::from_result(result, |result| Snapshot::from_members(result, "companions"), "groups")
    });
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        register_health_phases(phases);
        phases
            .add_phase::<CatalogPhase>()
            .add_phase::<PlateLookupPhase>()
            .add_phase::<tracks::ProximityPhase>()
            .add_phase::<CorrectionPhase>()
            .add_phase::<site_profile::ProfilePhase>()
            .add_phase::<co_occurrence::CoOccurrencePhase>()
            .add_phase::<candidates::CandidatePhase>()
            .add_phase::<verification::VerificationPhase>()
            .add_phase::<Reveal>();
    }

    fn validate_params(params: &Params) -> Result<()> {
        params.validate_options()
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        let catalog = GlobalCatalog::collect_from_sites(job, false)?;
        let target_vehicle = params.vehicle.as_deref().map(|plate| resolve_plate(plate, job)).transpose()?;
        if catalog.get_record_kind()?.is_fixes() {
            return tracks::run_job(params, target_vehicle, &catalog, job);
        }
        let health = check_health(&catalog, job)?;
        let corrections = correct_plates(&params.correction, job)?;
        let result = search::find_companions(&params.passes, target_vehicle, &catalog, &health, job)?;
        let pairs = output::select_listed_pairs(&result, target_vehicle);
        let revealed = RevealResponse::request_reveal(
            job,
            build_reveal_request(params, target_vehicle, &pairs, &result.groups),
        )?;
        let report = output::Report {
            params,
            catalog: &catalog,
            target_vehicle,
            corrections,
            result: &result,
            revealed,
        };
        let mut output = report.build_output(&pairs);
        output.summary_lines.extend(health.describe_problems(&catalog));
        Ok(output)
    }
}
