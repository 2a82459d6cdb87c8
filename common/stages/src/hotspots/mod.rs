//! Distinct vehicles for each cell and time slot: the density grid of APDS.
//!
//! `cell_visits` yields the cells and slots of each vehicle. After `cardinality_estimate` has checked that
//! the result fits, the sites send `counts`, and `deduplication` subtracts the vehicles that several sites
//! counted.

mod cardinality_estimate;
mod cell_locator;
mod cell_visits;
mod counts;
mod deduplication;
mod density_grid;
mod exposure;
mod output;
mod params;
mod row_limit;
mod visualization;

pub(super) use density_grid::DensityGrid;

pub use params::{CountingOptions, Params, Resolution};

pub(super) use cell_locator::CellLocator;
pub(super) use cell_visits::CountRequest;
pub(super) use counts::CellCount;
pub(super) use deduplication::VehicleListPhase;
pub(super) use exposure::Exposure;
pub(super) use output::CellTotal;

use super::segments;
use crate::shared::global_catalog::{CatalogPhase, GlobalCatalog};
use crate::shared::health::{CheckpointHealth, check_health, register_health_phases};
use myrmex_engine::{Job, PhaseRegistry, Stage, StageOutput};
use myrmex_model::Result;
use myrmex_model::record::Fix;
use myrmex_model::record::RecordKind;
use myrmex_model::time::DAY;

pub struct Hotspots;

impl Stage for Hotspots {
    const NAME: &str = "hotspots";
    const ABOUT: &str = "Count distinct vehicles for each cell and time slot (APDS)";
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        register_counting_phases(phases);
        segments::Segments::register_phases(phases);
    }

    fn validate_params(params: &Params) -> Result<()> {
        params.validate_options()
    }

    fn get_resolutions(params: &Params, _: RecordKind) -> Vec<myrmex_engine::Resolution> {
        let grids = [params.get_resolution()].into_iter().chain(params.merge.iter().copied());
        grids.flat_map(|grid| params.counting.get_resolutions(grid)).collect()
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        let counting = &params.counting;
        let catalog = counting.fetch_catalog(job)?;
        if params.lines {
            catalog.require_record_type::<Fix>()?;
        }
        let resolutions = || std::iter::once(params.get_resolution()).chain(params.merge.iter().copied());
        // Slots of a day or more are local dates. Shorter ones only carry a label on the wall clock.
        if resolutions().any(|resolution| resolution.slot.amount() >= DAY.as_millis_f64()) {
            catalog.require_local_time()?;
        }
        let health = check_health_of_passes(&catalog, job)?;
        let requests =
            resolutions().map(|resolution| build_checked_request(job, &catalog, resolution, counting));
        let mut levels = Vec::new();
        for (resolution, mut request) in resolutions().zip(requests.collect::<Result<Vec<_>>>()?) {
            let mut lines = None;
            let mut corridors = None;
            if params.lines {
                let corridor_set = segments::find_corridors(
                    job,
                    &catalog,
                    &params.corridors,
                    &counting.rasterize_options,
                    Some(request.slots),
                )?;
                lines = Some(request.use_corridor_lines(&corridor_set)?);
                corridors = Some(corridor_set);
            }
            let mut density = count_vehicles(job, &catalog, health.as_ref(), resolution, request, counting)?;
            if let Some(corridor_set) = corridors {
                density.cleaning_stats = corridor_set.cleaning_stats;
                density.suppressed_fraction +=
                    (1.0 - density.suppressed_fraction) * corridor_set.compute_suppressed_fraction();
            }
            levels.push(output::ResolutionLevel { density, lines });
        }
        let mut output = output::build_output(levels, counting);
        output.summary_lines.extend(health.iter().flat_map(|health| health.describe_problems(&catalog)));
        Ok(output)
    }
}

impl CountingOptions {
    pub(super) fn fetch_catalog(&self, job: &mut Job<'_>) -> Result<GlobalCatalog> {
        GlobalCatalog::collect_from_sites(job, self.shared_checkpoints)
    }
}

pub(super) fn register_counting_phases(phases: &mut PhaseRegistry) {
    phases
        .add_phase::<CatalogPhase>()
        .add_phase::<cardinality_estimate::CardinalityPhase>()
        .add_phase::<counts::CountPhase>();
    register_health_phases(phases);
    phases.add_phase::<VehicleListPhase>().add_phase::<deduplication::TokenPhase>();
}

/// Checks the health of the checkpoints. Returns `None` if the sites hold fixes.
pub(super) fn check_health_of_passes(
    catalog: &GlobalCatalog,
    job: &mut Job<'_>,
) -> Result<Option<CheckpointHealth>> {
    if catalog.get_record_kind()?.is_fixes() { Ok(None) } else { check_health(catalog, job).map(Some) }
}

/// Builds the request for `resolution`. Fails if the result would exceed the row limit.
pub(super) fn build_checked_request(
    job: &mut Job<'_>,
    catalog: &GlobalCatalog,
    resolution: Resolution,
    counting: &CountingOptions,
) -> Result<CountRequest> {
    let request = CountRequest::new(catalog, resolution, counting)?;
    cardinality_estimate::check_row_count(job, catalog, resolution, &request)?;
    Ok(request)
}

/// Runs the counting and deduplication phases for `request`.
pub(super) fn count_vehicles(
    job: &mut Job<'_>,
    catalog: &GlobalCatalog,
    health: Option<&CheckpointHealth>,
    resolution: Resolution,
    request: CountRequest,
    counting: &CountingOptions,
) -> Result<DensityGrid> {
    let mut partial = counts::CountPhase::collect_counts(job, &request)?;
    if partial.is_too_large {
        return Err(cardinality_estimate::build_resolution_error(resolution));
    }
    let suppressed_fraction = partial.compute_suppressed_fraction();
    let slots = request.slots;
    let locator = CellLocator::new(catalog, request.grid);
    let exposure = match health {
        Some(health) => Exposure::from_calendar(&health.calendar, catalog, &request),
        None => Exposure::from_counts(&partial.counts, slots),
    };
    let duplicate_count = if counting.separate_fleets {
        0
    } else {
        deduplication::subtract_duplicates(job, request, &mut partial.counts)?
    };
    Ok(DensityGrid {
        resolution,
        slots,
        locator,
        counts: partial.counts,
        exposure,
        suppressed_fraction,
        duplicate_count,
        cleaning_stats: partial.cleaning_stats,
    })
}
