//! Detects misread plates, cloned plates and clock skew.
//!
//! Each site runs its own `correction` of misreads, for this stage and for others. The coordinator learns the links'
//! travel times, checks each checkpoint against its neighbours, and derives the `conflict_rule`. It then evaluates the
//! evidence for `misreads` across sites, and refines coarse `presence` data down to the `candidate_reads` whose
//! `conflicts` prove `clones` or `clock_skew`.

mod busy_vehicle;
mod candidate_reads;
mod clock_offsets;
mod clock_output;
mod clock_skew;
mod clone_candidates;
mod clones;
mod conflict_rule;
mod conflicts;
mod confusables;
mod consistency;
mod correction;
mod default_params;
mod misread_source;
mod misreads;
mod output;
mod params;
mod presence;
mod raw_plates;
mod read_request;
mod read_selection;
mod regions;
mod travel_coordinates;
mod visualization;

pub use confusables::ConfusableSets;
pub use correction::{CorrectionPhase, CorrectionStats, correct_plates};
pub use misread_source::MISREAD_SOURCE;
pub use params::{CorrectionParams, Params};

use crate::shared::blind_join::BlindJoin;
use crate::shared::global_catalog::{CatalogPhase, GlobalCatalog};
use crate::shared::health::{check_health, register_health_phases};
use crate::shared::links::{measure_links, register_link_phases};
use crate::shared::neighbour_check::{LinkGraph, remove_contradictions};
use crate::shared::reveal::{Reveal, RevealRequest, RevealResponse};
use crate::shared::zones::{UnlocatedPolicy, Zones};
use candidate_reads::{CandidateReadPartial, CandidateReadPhase};
use clock_offsets::ClockOffsetPhase;
use clones::CloneDetector;
use conflict_rule::{ConflictRule, SiteProfiles, learn_profiles};
use misreads::MisreadEvidencePhase;
use myrmex_engine::{Job, PhaseRegistry, Resolution, Stage, StageOutput};
use myrmex_model::Result;
use myrmex_model::record::{Pass, RecordKind};
use myrmex_model::time::{Duration, HOUR};
use presence::{PresencePhase, PresenceRequest, SlotQuery};
use raw_plates::RawPlatePhase;
use read_request::CandidateReadRequest;
use regions::{Regions, ZONE_RADIUS_METRES};

/// Travel times are learnt from consecutive passes that are at most this far apart.
const MAX_LINK_TIME: Duration = HOUR;

pub struct Plates;

impl Stage for Plates {
    const NAME: &str = "plates";
    const ABOUT: &str = "Find misread plates, cloned plates and cameras with a wrong clock";
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        phases
            .add_phase::<CatalogPhase>()
            .add_phase::<CorrectionPhase>()
            .add_phase::<MisreadEvidencePhase>()
            .add_phase::<PresencePhase>()
            .add_phase::<CandidateReadPhase>();
        phases.add_phase::<ClockOffsetPhase>().add_phase::<RawPlatePhase>().add_phase::<Reveal>();
        register_health_phases(phases);
        register_link_phases(phases);
    }

    fn get_resolutions(params: &Params, _: RecordKind) -> Vec<Resolution> {
        params.correction.get_conflict_resolutions(true)
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        let catalog = GlobalCatalog::collect_from_sites(job, false)?;
        let correction_params = &params.correction;
        catalog.require_record_type::<Pass>()?;
        let health = check_health(&catalog, job)?;
        let corrections = correct_plates(correction_params, job)?;

        let links = measure_links(&BlindJoin::run(&catalog, &health, MAX_LINK_TIME, job)?, job)?;
        let mut graph =
            LinkGraph::new(&links, catalog.checkpoints.len(), &|index| health.get_clock_resolution(index));
        let get_metres = |a: u32, b: u32| {
            Some(catalog.positions[a as usize]?.compute_distance(catalog.positions[b as usize]?))
        };
        let contradictions = remove_contradictions(&catalog, &mut graph, &get_metres);
        let profiles = learn_profiles(correction_params, &catalog, &links, &graph, &contradictions);
        let rule = ConflictRule {
            params: correction_params,
            positions: catalog.positions.clone(),
            profiles: &profiles,
        };
        let site_profiles = SiteProfiles::new(&catalog, &profiles);

        let zones = Zones::new(&catalog, ZONE_RADIUS_METRES, UnlocatedPolicy::SharedZone);
        let regions = Regions::new(&catalog, &zones, &profiles)?;
        let is_masked = catalog.policy.masks_times;
        let misread_evidence = MisreadEvidencePhase::collect_evidence(job, &zones, is_masked)?;
        let build_request = |query| PresenceRequest {
            correction_params: correction_params.clone(),
            plan: zones.plan.clone(),
            site_regions: regions.site_regions.clone(),
            profiles: site_profiles.clone(),
            query,
            is_masked,
        };
        let by_day = PresencePhase::collect_presences(job, &build_request(None), &regions)?;
        let mut query = SlotQuery::default();
        clone_candidates::query_distant_days(correction_params, &by_day, &regions, &mut query);
        misread_evidence.query_unresolved_passes(&mut query);
        let by_slot = PresencePhase::collect_presences(job, &build_request(Some(query)), &regions)?;
        let misreads =
            misread_evidence.find_misreads(&by_day, &by_slot, &regions, catalog.count_days_spanned());

        let candidates = clone_candidates::find_candidates(params, &by_day, &by_slot, &regions);
        let clone_candidate_count = candidates.get_vehicle_count();
        let CandidateReadPartial { reads: candidate_reads, withheld_count } = if clone_candidate_count > 0 {
            job.run_round::<CandidateReadPhase>(&CandidateReadRequest {
                candidates,
                correction_params: correction_params.clone(),
                profiles: site_profiles,
                min_occasions: params.min_occasions,
                is_masked,
            })?
        } else {
            CandidateReadPartial::default()
        };
        let mut conflicts = conflicts::find_conflicts(&rule, &catalog, candidate_reads)?;
        let mut mean_vehicles_per_site =
            by_day.iter_vehicles().map(<[_]>::len).sum::<usize>() as f64 / catalog.sites.len() as f64;
        if withheld_count > 0 {
            // The conflicts are those of a sample of the candidates.
            mean_vehicles_per_site *= conflicts.len() as f64 / clone_candidate_count as f64;
        }
        let mut clock_skews = clock_skew::convert_contradictions(&catalog, contradictions, &mut conflicts);
        clock_skews.extend(clock_skew::detect_clock_skew(
            &mut conflicts,
            &rule,
            &by_day,
            &graph,
            mean_vehicles_per_site,
        ));
        ClockOffsetPhase::complete_skews(&catalog, &mut clock_skews, job)?;
        clock_skews.retain(|skew| !skew.is_tentative || skew.offset.is_some());
        let detector = CloneDetector { rule: &rule, graph: &graph, by_day: &by_day };
        let clones = detector.find_clones(&conflicts, params.min_occasions, catalog.count_records());

        let mut reveal_request = RevealRequest::new();
        let misread_vehicles = misreads.iter().map(|misread| misread.vehicle).enumerate();
        for (rank, vehicle) in clones.iter().map(|clone| clone.vehicle).enumerate().chain(misread_vehicles) {
            *reveal_request.entry(vehicle).or_default() |= rank < params.evidence;
        }
        reveal_request.extend(misreads.iter().take(params.evidence).map(|misread| (misread.read, true)));
        let raw_plates = RawPlatePhase::request_raw_plates(&misreads, job)?;
        let revealed = RevealResponse::request_reveal(job, reveal_request)?;
        let params = params.clone();
        Ok(output::PlateResult {
            params,
            health_lines: health.describe_problems(&catalog),
            catalog,
            corrections,
            misreads,
            clone_candidate_count,
            withheld_read_count: withheld_count.saturating_add(by_day.get_withheld_count()),
            clones,
            clock_skews,
            raw_plates,
            revealed,
        }
        .into_output())
    }
}
