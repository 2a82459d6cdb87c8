//! Ranks vehicles by how far they depart from their own habits.
//!
//! Sites send `profiles`, which merge into those of the pooled passes. The coordinator derives each vehicle's
//! `habits`, and its `scoring` compares the departures with the population's. The sites then report the
//! `dates` of the top outliers' anomalous travel.

mod date_permutation;
mod dates;
mod habits;
mod output;
mod params;
mod profiles;
mod scoring;
mod zoning;

pub use params::Params;

use super::classes::{self, Classes};
use super::groups::infer_cycle;
use super::plates::{CorrectionPhase, correct_plates};
use crate::shared::health::{check_health, register_health_phases};
use crate::shared::reveal::{RevealRequest, RevealResponse};
use crate::shared::zones::{UnlocatedPolicy, Zones};
use dates::{AnomalyDatePhase, AnomalyDateRequest};
use habits::HabitContext;
use myrmex_engine::{Job, PhaseRegistry, Resolution, Stage, StageOutput};
use myrmex_model::Result;
use myrmex_model::record::RecordKind;
use profiles::{ProfilePhase, ProfileRequest};

pub struct Outliers;

impl Stage for Outliers {
    const NAME: &str = "outliers";
    const ABOUT: &str = "Rank vehicles by how unusual their travel is";
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        Classes::register_phases(phases);
        register_health_phases(phases);
        phases.add_phase::<CorrectionPhase>().add_phase::<ProfilePhase>().add_phase::<AnomalyDatePhase>();
    }

    fn validate_params(params: &Params) -> Result<()> {
        params.classes.validate_options()
    }

    fn get_resolutions(params: &Params, kind: RecordKind) -> Vec<Resolution> {
        Classes::get_resolutions(&params.classes, kind)
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        let catalog = classes::build_catalog(&params.classes, job)?;
        // Profiles count trips by hour of day, whatever the cycle of the classes.
        catalog.require_local_time()?;
        let health = check_health(&catalog, job)?;
        let health_lines = health.describe_problems(&catalog);
        let mut params = params.clone();
        let (cycle, inferred_cycle) = infer_cycle(&health.calendar.dates());
        let inferred_cycle = params.classes.cycle.is_none().then_some(inferred_cycle);
        params.classes.cycle.get_or_insert(cycle);
        let (zone_radius_metres, inferred_zone) =
            params.zone.map_or_else(|| zoning::infer_zone_radius(&catalog), |zone| (zone.amount(), None));
        let zones = Zones::new(&catalog, zone_radius_metres, UnlocatedPolicy::SeparateZones);
        let corrections = correct_plates(&params.correction, job)?;
        let clustering = classes::cluster_passes(&params.classes, catalog, job)?;
        let request = ProfileRequest::new(&clustering, &zones, params.trip_gap.to_duration());
        let reporting_fractions = zoning::compute_reporting_fractions(&zones, &health.calendar);
        let context =
            HabitContext { request: &request, zones: &zones, zone_radius_metres, reporting_fractions };
        let ranking =
            scoring::rank_vehicles(&job.run_round::<ProfilePhase>(&request)?, &context, params.min_trips)?;

        let anomalous = ranking.iter().filter(|outlier| !outlier.reasons.is_empty());
        let dates =
            job.run_round::<AnomalyDatePhase>(&AnomalyDateRequest::new(request, anomalous.clone()))?;
        let mut reveal_request: RevealRequest =
            ranking.iter().map(|outlier| (outlier.vehicle, false)).collect();
        reveal_request.extend(anomalous.take(params.evidence).map(|outlier| (outlier.vehicle, true)));
        let revealed = RevealResponse::request_reveal(job, reveal_request)?;
        let mut output =
            output::OutlierResult { params, clustering, corrections, ranking, dates, revealed }.into_output();
        output.summary_lines.extend(health_lines);
        output.inferred.extend(inferred_cycle.into_iter().chain(inferred_zone));
        Ok(output)
    }
}
