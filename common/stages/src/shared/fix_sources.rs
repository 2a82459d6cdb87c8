//! The first phases of every stage on fixes: they collect the sites' catalogs and count the vehicles that
//! appear at several sites.

use super::global_catalog::{CatalogPhase, GlobalCatalog};
use crate::shared::track_scan::report_cleaning;
use myrmex_engine::{
    Disclosure, Job, Partition, Partitioning, Phase, PhaseRegistry, StageOutput, merge_sorted,
};
use myrmex_model::Result;
use myrmex_model::format::format_count;
use myrmex_model::record::Fix;
use myrmex_model::track::{CleaningOptions, CleaningStats, CoordinateSystem};
use myrmex_model::vehicle::Pseudonym;

pub struct FixSources {
    pub catalog: GlobalCatalog,
    pub coordinate_system: CoordinateSystem,
    pub has_zone: bool,
    /// The number of vehicles with fixes at more than one site. `None` if some site may not send pseudonyms.
    split_vehicle_count: Option<u64>,
}

impl FixSources {
    pub fn register_phases(phases: &mut PhaseRegistry) -> &mut PhaseRegistry {
        phases.add_phase::<CatalogPhase>().add_phase::<VehicleListPhase>()
    }

    /// Fails unless all sites hold fixes of one kind.
    pub fn discover_sources(job: &mut Job<'_>) -> Result<Self> {
        let catalog = GlobalCatalog::collect_from_sites(job, false)?;
        let coordinate_system = CoordinateSystem::from_record_kind(catalog.require_record_type::<Fix>()?);
        let split_vehicle_count = match catalog.sites.len() {
            0 | 1 => Some(0),
            _ => job
                .allows_disclosure(VehicleListPhase::DISCLOSURE)
                .then(|| count_split_vehicles(job))
                .transpose()?,
        };
        let has_zone = catalog.sites.iter().all(|entry| entry.site.has_zone);
        Ok(Self { catalog, coordinate_system, has_zone, split_vehicle_count })
    }

    /// Adds the cleaning statistics and the number of tracks that are split over sites.
    pub fn write_summary(&self, stats: &CleaningStats, cleaning: &CleaningOptions, output: &mut StageOutput) {
        report_cleaning(stats, cleaning, output);
        output.metrics.insert("split_vehicles".into(), self.split_vehicle_count.into());
        output.summary_lines.extend(match self.split_vehicle_count {
            Some(0) => None,
            Some(vehicles) => Some(format!(
                "Tracks split over sites: {}. Each site's part counts as a track of its own.",
                format_count(vehicles, "vehicle")
            )),
            None => Some(
                "Tracks split over sites were not counted, since not every site names its vehicles.".into(),
            ),
        });
    }
}

/// Counts the vehicles that occur at several sites.
fn count_split_vehicles(job: &mut Job<'_>) -> Result<u64> {
    let vehicles = job.run_round::<VehicleListPhase>(&())?;
    Ok(vehicles.chunk_by(|a, b| a == b).filter(|sites| sites.len() > 1).count() as u64)
}

/// Collects each site's pseudonyms.
struct VehicleListPhase;

impl Phase for VehicleListPhase {
    const NAME: &str = "split tracks";
    const DISCLOSURE: Disclosure = Disclosure::VehicleSummaries;
    type Broadcast = ();
    type Partial = Vec<Pseudonym>;
    type State = ();

    fn get_partitioning((): &()) -> Partitioning {
        Partitioning::ByVehicle { by_instant: false }
    }

    fn map((): &(), partition: &Partition<'_>, (): &mut ()) -> Result<Vec<Pseudonym>> {
        let mut vehicles: Vec<Pseudonym> = partition.iter_plates().map(|(_, plate)| plate.vehicle).collect();
        vehicles.dedup();
        Ok(vehicles)
    }

    fn combine(into: &mut Vec<Pseudonym>, other: Vec<Pseudonym>) {
        merge_sorted(into, other);
    }
}
