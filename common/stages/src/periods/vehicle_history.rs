//! Fetches the cells and slots of one vehicle. They disclose as much as its records, so sites treat the
//! request as a reveal.

use std::collections::{BTreeMap, BTreeSet};

use super::Params;
use crate::hotspots::{CellCount, CellLocator, CountRequest, DensityGrid, Exposure};
use crate::plates::{CorrectionParams, correct_plates};
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::vehicle_lookup::ResolvedVehicle;
use myrmex_engine::{Disclosure, Job, Partition, Partitioning, Phase};
use myrmex_model::grid::{CellId, TimeSlots};
use myrmex_model::track::CleaningStats;
use myrmex_model::vehicle::Pseudonym;
use myrmex_model::{Error, Result};

pub fn fetch_vehicle_history(
    job: &mut Job<'_>,
    catalog: &GlobalCatalog,
    params: &Params,
    vehicle: Pseudonym,
) -> Result<DensityGrid> {
    let request = CountRequest::new(catalog, params.get_resolution(), &params.counting)?;
    let slots = request.slots;
    let locator = CellLocator::new(catalog, request.grid);
    let mut counts = BTreeMap::<_, Vec<_>>::new();
    let visits = job.run_round::<VehicleHistoryPhase>(&(request, vehicle))?;
    TimeSlots::validate_indexes(visits.iter().map(|&(slot, _)| slot))?;
    if visits.is_empty() {
        return Err(Error::Invalid(
            "no record of --vehicle lies in a cell: cleaning removed them, or they have no position".into(),
        ));
    }
    visits.into_iter().for_each(|(slot, cell_id)| {
        counts.entry(slot).or_default().push(CellCount::from_single_vehicle(cell_id))
    });
    let resolution = params.get_resolution();
    let cleaning_stats = CleaningStats::default();
    let exposure = Exposure::new_unrestricted();
    Ok(DensityGrid {
        resolution,
        slots,
        locator,
        counts,
        exposure,
        suppressed_fraction: 0.0,
        duplicate_count: 0,
        cleaning_stats,
    })
}

/// Corrects misread plates first, so that the history has them, and so that `id` may be one.
pub fn look_up_vehicle(job: &mut Job<'_>, catalog: &GlobalCatalog, id: &str) -> Result<ResolvedVehicle> {
    if !catalog.get_record_kind()?.is_fixes() {
        correct_plates(&CorrectionParams::default(), job)?;
    }
    ResolvedVehicle::look_up_id(id, job)
}

pub struct VehicleHistoryPhase;

impl Phase for VehicleHistoryPhase {
    const NAME: &str = "diary";
    const DISCLOSURE: Disclosure = Disclosure::Records;
    type Broadcast = (CountRequest, Pseudonym);
    type Partial = BTreeSet<(i64, CellId)>;
    type State = ();

    fn get_partitioning((request, _): &Self::Broadcast) -> Partitioning {
        request.get_scan_partitioning()
    }

    fn get_audited_vehicles(&(_, vehicle): &Self::Broadcast) -> Vec<Pseudonym> {
        vec![vehicle]
    }

    fn map(
        (request, vehicle): &Self::Broadcast,
        partition: &Partition<'_>,
        (): &mut (),
    ) -> Result<Self::Partial> {
        let mut history = BTreeSet::new();
        if partition.iter_plates().any(|(_, plate)| plate.vehicle == *vehicle) {
            request.scan_visits(partition, Some(*vehicle), |_, visits| history.extend(visits))?;
        }
        Ok(history)
    }

    fn combine(into: &mut Self::Partial, mut other: Self::Partial) {
        into.append(&mut other);
    }
}
