//! The two periodic analyses of APDS, on the counts of `hotspots`.
//!
//! `slot_clustering` groups time slots into patterns. `regions` lists the hot regions and their visits,
//! `period_detection` finds periods in them, and `runs` measures their distortion. `vehicle_history` fetches
//! the cells of one vehicle.

mod outages;
mod output;
mod params;
mod period_detection;
mod regions;
mod runs;
mod slot_clustering;
mod vehicle_history;
mod visualization;

pub use params::Params;

use super::hotspots;
use crate::shared::reveal::Reveal;
use myrmex_engine::{Job, PhaseRegistry, Resolution, Stage, StageOutput};
use myrmex_model::Result;
use myrmex_model::record::RecordKind;

pub struct Periods;

impl Stage for Periods {
    const NAME: &str = "periods";
    const ABOUT: &str = "Find time slots that look alike, and the periods of hot regions (APDS)";
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        hotspots::register_counting_phases(phases);
        phases.add_phase::<Reveal>().add_phase::<vehicle_history::VehicleHistoryPhase>();
    }

    fn validate_params(params: &Params) -> Result<()> {
        params.validate_options()
    }

    fn get_resolutions(params: &Params, _: RecordKind) -> Vec<Resolution> {
        // The history of one vehicle is a reveal, to which no limit applies.
        if params.vehicle.is_some() {
            Vec::new()
        } else {
            params.counting.get_resolutions(params.get_resolution()).into()
        }
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        let resolution = params.get_resolution();
        let counting = &params.counting;
        let catalog = counting.fetch_catalog(job)?;
        catalog.require_local_time()?;
        if params.vehicle.is_none() {
            slot_clustering::check_estimated_slot_count(&catalog, resolution)?;
        }
        let health = hotspots::check_health_of_passes(&catalog, job)?;
        let density = match &params.vehicle {
            Some(vehicle) => vehicle_history::fetch_vehicle_history(job, &catalog, params, vehicle)?,
            None => {
                let request = hotspots::build_checked_request(job, &catalog, resolution, counting)?;
                hotspots::count_vehicles(job, &catalog, health.as_ref(), resolution, request, counting)?
            }
        };
        let patterns = slot_clustering::cluster_slots(&density, params.delta)?;
        let totals = density.compute_totals();
        let regions = regions::find_periodic_regions(&density, &totals, params);
        let mut output = output::build_output(&density, &totals, &patterns, &regions, params);
        output.summary_lines.extend(health.iter().flat_map(|health| health.describe_problems(&catalog)));
        Ok(output)
    }
}
