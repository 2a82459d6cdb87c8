//! Groups of vehicles with the same routine, built on the classes of MCR-ACA.
//!
//! - A *place* is a checkpoint, or several whose passes fall into the same classes. A *directed checkpoint*
//!   is a place passed in one direction.
//! - A *habit* is one vehicle passing one directed checkpoint at about the same time of day, regularly within
//!   an active period. Sites find them (`habit_search`).
//! - A *routine* is the habits of one trip, in order. The coordinator joins them (`routine_assembly`).
//! - A *group* is two or more similar routines (`routine_clustering`, `group`).
//!
//! The same steps run on a `null_model`, which sets the significance threshold.

mod active_period;
mod checkpoint_merging;
mod group;
mod habit;
mod habit_export;
mod habit_phase;
mod habit_request;
mod habit_search;
mod inference;
mod null_model;
mod output;
mod params;
mod pass_key;
mod ranking;
mod result;
mod routine;
mod routine_assembly;
mod routine_clustering;
mod schedule;
mod site_context;
mod summary;
mod time_profile;
mod visualization;

pub use params::Params;
pub(crate) use result::GroupResult;
pub(crate) use schedule::{DayTime, Schedule};

use super::classes::{self, Classes, Scale};
use super::plates::{CorrectionPhase, correct_plates};
use crate::shared::comparison::{GroupBaseline, Snapshot};
use crate::shared::health::check_health;
use crate::shared::reveal::{RevealRequest, RevealResponse};
use group::find_groups;
use habit::Significance;
use habit_phase::HabitPhase;
use habit_request::HabitRequest;
use myrmex_engine::{BaselineLoader, InferredParameter, Job, PhaseRegistry, Resolution, Stage, StageOutput};
use myrmex_model::Result;
use myrmex_model::format::round_to_decimals;
use myrmex_model::record::RecordKind;
use routine_clustering::SimilarityRules;
use time_profile::TimeProfilePhase;

/// The null model does not count weak routines that join real groups, so the inferred threshold is never
/// looser than this.
const MAX_INFERRED_CHANCE: f64 = 0.1;

pub struct Groups;

impl Stage for Groups {
    const NAME: &str = "groups";
    const ABOUT: &str = "Find groups of vehicles that share a routine";
    const COMPARISON: Option<BaselineLoader> =
        Some(|result| GroupBaseline::from_result(result, Snapshot::from_routine_groups, "descriptions"));
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        Classes::register_phases(phases);
        phases.add_phase::<TimeProfilePhase>().add_phase::<CorrectionPhase>().add_phase::<HabitPhase>();
    }

    fn validate_params(params: &Params) -> Result<()> {
        params.validate_options()
    }

    fn get_resolutions(params: &Params, kind: RecordKind) -> Vec<Resolution> {
        let chance = Significance::from_max_expected_count(params.chance.unwrap_or(1.0)).to_resolution();
        [Classes::get_resolutions(&params.classes, kind), vec![chance]].concat()
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        Ok(mine_groups(params, job)?.into_output())
    }
}

/// Runs all phases of the stage.
pub(crate) fn mine_groups(params: &Params, job: &mut Job<'_>) -> Result<GroupResult> {
    let catalog = classes::build_catalog(&params.classes, job)?;
    let health = check_health(&catalog, job)?;
    let health_lines = health.describe_problems(&catalog);
    let resolution_minutes = inference::select_resolution_minutes(&health);
    let calendar = health.calendar;
    let time_statistics = job.run_round::<TimeProfilePhase>(&())?;
    let mut inferred = Vec::new();
    let mut params = params.clone();
    params
        .classes
        .cycle
        .get_or_insert_with(|| record_inference(&mut inferred, inference::infer_cycle(&calendar.dates())));
    params.classes.time_scale.get_or_insert_with(|| {
        Scale::Fixed(record_inference(&mut inferred, inference::infer_time_scale(resolution_minutes)))
    });

    let corrections = correct_plates(&params.correction, job)?;
    let clustering = classes::cluster_passes(&params.classes, catalog, job)?;
    let request = HabitRequest::new(&params, &clustering, &calendar, time_statistics, resolution_minutes)?;
    let direction_count = clustering.catalog.directions.len();
    let mut found = HabitPhase::find_routines(job, &request, &calendar, direction_count)?;

    let min_places = params
        .min_places
        .unwrap_or_else(|| record_inference(&mut inferred, inference::infer_min_places(&found.routines)));
    for routines in found.null_routines.iter_mut().chain([&mut found.routines]) {
        routines.retain(|routine| routine.itinerary.stops.len() >= min_places as usize);
    }
    let mut routines = found.routines;
    let candidate_count = routines.len();
    let rules = SimilarityRules { recurrence: request.recurrence, eta: params.eta, min_places };
    let selection = request.null_model.select_threshold(
        &mut routines,
        found.null_routines,
        Significance::from_max_expected_count(params.chance.unwrap_or(MAX_INFERRED_CHANCE)),
        params.chance.map_or(params.false_discovery_rate, |_| 1.0),
        |routines| find_groups(routines, rules),
    );
    if params.chance.is_none() {
        inferred.push(InferredParameter {
            option: "chance",
            value: selection.threshold.format_expected_count(),
            reason: format!(
                "the loosest threshold, up to {MAX_INFERRED_CHANCE}, at which shuffled times give at most {}% as many memberships",
                round_to_decimals(100.0 * params.false_discovery_rate, 4)
            ),
        });
    }
    let mut groups = selection.groups;
    ranking::rank_groups(&mut groups, &routines, request.recurrence, &clustering.catalog);

    let mut reveal_request: RevealRequest = routines.iter().map(|routine| (routine.vehicle, false)).collect();
    let members_with_evidence = groups.iter().take(params.evidence).flat_map(|group| &group.members);
    reveal_request.extend(members_with_evidence.map(|&member| (routines[member].vehicle, true)));
    Ok(GroupResult {
        revealed: RevealResponse::request_reveal(job, reveal_request)?,
        params,
        inferred,
        min_places,
        has_only_dates: time_statistics.has_only_dates(),
        request,
        calendar,
        health_lines,
        corrections,
        clustering,
        vehicle_counts: found.vehicle_counts,
        habitual_vehicle_count: found.habitual_vehicle_count,
        accuracy: found.accuracy,
        candidate_count,
        routines,
        groups,
        significance_threshold: selection.threshold,
        null_membership_count: selection.null_membership_count,
        false_discovery_rate: selection.false_discovery_rate,
    })
}

/// Adds the description of an inferred value to `inferred`, and returns the value.
fn record_inference<T>(
    inferred: &mut Vec<InferredParameter>,
    (value, description): (T, InferredParameter),
) -> T {
    inferred.push(description);
    value
}
