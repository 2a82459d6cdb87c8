//! Volumes, travel times, flows and delays on a network of checkpoints, and the checkpoints' health.
//!
//! `volumes` are counted at each site. The blind join then gives whole trips to `trip_times`, from whose histograms
//! the links, the flows and the candidates for `delays` follow.

mod delays;
mod distances;
mod output;
mod params;
mod result;
mod routes;
mod slots;
mod summary;
mod trip_times;
mod visualization;
mod volume_table;
mod volumes;

pub use params::Params;

use std::sync::Arc;

use crate::shared::blind_join::{BlindJoin, TripPhase, get_gap_resolution, register_join_phases};
use crate::shared::global_catalog::{CatalogPhase, GlobalCatalog};
use crate::shared::health::{check_health, register_health_phases};
use crate::shared::links::{check_checkpoint_count, list_links};
use crate::shared::neighbour_check::find_contradictions;
use distances::Distances;
use myrmex_engine::{Job, PhaseRegistry, Resolution, Stage, StageOutput};
use myrmex_model::Result;
use myrmex_model::record::{Pass, RecordKind};
use result::TrafficResult;
use trip_times::TripTimes;
use volume_table::VolumeTable;
use volumes::{VolumePhase, VolumeRequest};

pub struct Traffic;

impl Stage for Traffic {
    const NAME: &str = "traffic";
    const ABOUT: &str = "Count volumes, travel times, flows and delays, and check the checkpoints' health";
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        register_health_phases(phases);
        register_join_phases(phases);
        phases.add_phase::<CatalogPhase>().add_phase::<VolumePhase>().add_phase::<TripPhase<TripTimes>>();
    }

    fn validate_params(params: &Params) -> Result<()> {
        params.validate_options()
    }

    fn get_resolutions(params: &Params, _: RecordKind) -> Vec<Resolution> {
        let gap = get_gap_resolution(params.trip_gap.to_duration());
        [gap].into_iter().chain(params.slot.to_slots().get_resolution()).collect()
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        let catalog = GlobalCatalog::collect_from_sites(job, params.shared_checkpoints)?;
        catalog.require_record_type::<Pass>()?;
        catalog.require_local_time()?;
        let checkpoint_count = catalog.checkpoints.len();
        check_checkpoint_count(checkpoint_count)?;
        let distances = Distances::resolve(&params.distance, &catalog)?;
        let chosen_route = routes::resolve_route(&params.route, &catalog)?;
        let volume_request = VolumeRequest::new(params.slot, &catalog)?;

        let health = check_health(&catalog, job)?;
        let join = BlindJoin::run(&catalog, &health, params.trip_gap.to_duration(), job)?;
        let volume_counts = job.run_round::<VolumePhase>(&volume_request)?;
        let volumes = VolumeTable::new(&volume_request, volume_counts, &catalog, &health.calendar)?;
        let times = TripTimes::collect_weekly(&catalog, &join, job)?;
        let links = list_links(&times.legs, checkpoint_count)?;
        let flows = list_links(&times.trips, checkpoint_count)?;
        let delays = delays::find_delays(&links, &times, catalog.count_days_spanned(), &join, job)?;
        let contradictions = find_contradictions(
            &catalog,
            &links,
            &|source, target| distances.get_metres(source, target),
            &|checkpoint| health.get_clock_resolution(checkpoint),
        );
        let result = TrafficResult {
            params: params.clone(),
            checkpoint_sites: catalog.list_checkpoint_sites().into_iter().map(str::to_owned).collect(),
            contradictions,
            joined_pass_count: join.count_joined_passes(),
            is_join_refused: join.is_refused,
            catalog,
            health,
            distances,
            chosen_route,
            volumes,
            times,
            links: result::sort_by_trips(links),
            flows: result::sort_by_trips(flows),
            delays,
        };
        drop(join);
        output::build_output(&Arc::new(result))
    }
}
