//! MCR-ACA, from "A Group Mining Method for Big Data on Distributed Vehicle Trajectories in WAN",
//! interpreted as `docs/classes.md` describes.
//!
//! Map aggregates passes into `micro_clusters` (the passes with equal attributes in one lattice cell), which
//! the `ant_colony` assigns to classes. Combine adds up the `deltas` of the class sums, and Reduce `merge`s
//! the classes of all sites.

mod ant_colony;
mod deltas;

mod local_state;
mod merge;
mod metric;
mod micro_clusters;
mod output;
mod params;
mod phase;
mod rank_index;

pub(crate) use local_state::NeighborhoodState;
pub use merge::{Class, Clustering};
pub use params::{Params, Scale};
pub(crate) use phase::AntColonyPhase;

use crate::shared::global_catalog::{CatalogPhase, GlobalCatalog};
use crate::shared::health::{check_health, register_health_phases};
use crate::shared::reveal::{Reveal, RevealResponse};
use crate::shared::virtual_checkpoints::VirtualCheckpointPhase;
use myrmex_engine::{Job, PhaseRegistry, Resolution, Stage, StageOutput};
use myrmex_model::Result;
use myrmex_model::record::RecordKind;
use myrmex_model::time::Cycle;

pub struct Classes;

impl Stage for Classes {
    const NAME: &str = "classes";
    const ABOUT: &str = "Sort passes into classes that are alike in time, place and direction (MCR-ACA)";
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        register_health_phases(phases);
        phases
            .add_phase::<CatalogPhase>()
            .add_phase::<VirtualCheckpointPhase>()
            .add_phase::<AntColonyPhase>()
            .add_phase::<Reveal>();
    }

    fn validate_params(params: &Params) -> Result<()> {
        params.validate_options()
    }

    fn get_resolutions(params: &Params, kind: RecordKind) -> Vec<Resolution> {
        let cell = Resolution::VehicleCell { metres: params.gating.cell.amount() };
        let resolutions = metric::DistanceMetric::from_unbounded_ranges(params).get_resolutions();
        resolutions.into_iter().chain(kind.is_fixes().then_some(cell)).collect()
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        let catalog = build_catalog(params, job)?;
        let health_lines = check_health(&catalog, job)?.describe_problems(&catalog);
        let clustering = cluster_passes(params, catalog, job)?;
        let plates = clustering.classes.iter().filter_map(|class| class.centre.labels.plate);
        let revealed = RevealResponse::request_reveal(job, plates.map(|vehicle| (vehicle, false)).collect())?;
        let mut output = output::build_output(clustering, revealed);
        output.summary_lines.extend(health_lines);
        Ok(output)
    }
}

/// Builds the global catalog. Fails if `params` has a cycle and the local time is unknown.
pub fn build_catalog(params: &Params, job: &mut Job<'_>) -> Result<GlobalCatalog> {
    let catalog = params.gating.build_catalog(job, params.shared_checkpoints)?;
    if params.get_cycle() != Cycle::None {
        catalog.require_local_time()?;
    }
    Ok(catalog)
}

/// Runs all rounds of MCR-ACA, for this stage and the stages that build on it.
pub fn cluster_passes(params: &Params, catalog: GlobalCatalog, job: &mut Job<'_>) -> Result<Clustering> {
    let (phase, request) = AntColonyPhase::new(params, catalog);
    job.run_phase(phase, request)
}
