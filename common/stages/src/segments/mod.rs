//! Movement corridors, from "APDS" (Yuan et al.), read as `docs/segments.md` describes.
//!
//! Sites split their tracks into segments (`segmentation`), compute their `features`, and cluster them on a
//! `kd_tree` (`local_clustering`). The coordinator merges the clusters into corridors (`join`), and the sites
//! compute each corridor's representative line (`sweep`).

mod corridor;
mod corridor_set;
mod features;
mod join;
mod kd_tree;
mod local_clustering;
mod members;
mod output;
mod params;
mod segmentation;
mod sweep;

use std::cmp::Reverse;

pub use params::{CorridorOptions, Params};

pub(super) use corridor_set::CorridorSet;
pub(super) use join::CorridorAssignments;

use crate::shared::global_catalog::{CatalogPhase, GlobalCatalog};
use members::{MAX_SAMPLED_CLUSTERS, MemberSamplePhase};
use myrmex_engine::{Job, Phase, PhaseRegistry, Resolution, Stage, StageOutput};
use myrmex_model::Result;
use myrmex_model::grid::{RasterizeOptions, TimeSlots};
use myrmex_model::record::Fix;
use myrmex_model::record::RecordKind;
use myrmex_model::track::CoordinateSystem;

pub struct Segments;

impl Stage for Segments {
    const NAME: &str = "segments";
    const ABOUT: &str = "Cut tracks into segments and cluster them into corridors (APDS)";
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        phases
            .add_phase::<CatalogPhase>()
            .add_phase::<segmentation::SegmentationPhase>()
            .add_phase::<local_clustering::LocalClusteringPhase>()
            .add_phase::<sweep::SweepPhase>();
        phases.add_phase::<MemberSamplePhase>();
    }

    fn validate_params(params: &Params) -> Result<()> {
        params.validate_options()
    }

    fn get_resolutions(params: &Params, _: RecordKind) -> Vec<Resolution> {
        Vec::from_iter(params.slot.map(|slot| Resolution::Slots(TimeSlots::new(slot, None))))
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        let catalog = GlobalCatalog::collect_from_sites(job, false)?;
        let slots = params.slot.map(|slot| TimeSlots::new(slot, None));
        let result = find_corridors(job, &catalog, &params.rules, &params.rasterize_options, slots)?;
        let mut members = Vec::new();
        if job.allows_disclosure(MemberSamplePhase::DISCLOSURE) {
            let mut largest: Vec<u32> = (0..result.corridors.len() as u32).collect();
            largest.sort_by_key(|&corridor| Reverse(result.corridors[corridor as usize].segment_count));
            largest.truncate(MAX_SAMPLED_CLUSTERS);
            let mut sample = job.run_round::<MemberSamplePhase>(&(
                result.assignments.clone(),
                largest.iter().copied().collect(),
            ))?;
            members.extend(largest.iter().map(|corridor| sample.remove(corridor).unwrap_or_default()));
        }
        Ok(output::build_output(result, members, params))
    }
}

/// Runs the segmentation, clustering and sweep phases.
pub(super) fn find_corridors(
    job: &mut Job<'_>,
    catalog: &GlobalCatalog,
    options: &CorridorOptions,
    rasterize_options: &RasterizeOptions,
    slots: Option<TimeSlots>,
) -> Result<CorridorSet> {
    let coordinate_system = CoordinateSystem::from_record_kind(catalog.require_record_type::<Fix>()?);
    let (segment_count, cleaning_stats) = job.run_round::<segmentation::SegmentationPhase>(&(
        rasterize_options.clone(),
        options.key_points.clone(),
    ))?;
    let summaries = local_clustering::LocalClusteringPhase::collect_summaries(
        job,
        &local_clustering::ClusteringRequest::new(options, slots, catalog.sites.len()),
    )?;
    let local_cluster_count = summaries.values().map(Vec::len).sum();
    let (mut corridors, assignments) = join::join_clusters(&summaries, options, catalog.sites.len());
    sweep::compute_lines(job, &mut corridors, &assignments, options, coordinate_system)?;
    Ok(CorridorSet {
        corridors,
        assignments,
        cleaning_stats,
        coordinate_system,
        slots,
        segment_count,
        local_cluster_count,
    })
}
