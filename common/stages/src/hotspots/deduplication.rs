//! Counts a vehicle once where several sites counted it, without identifying it.
//!
//! For each cell and slot that several sites reported, they send one token per vehicle: a hash of the cell,
//! the slot and the vehicle's seal. Equal tokens mean the same vehicle. The seal stays at the sites, so
//! tokens cannot be linked into a track.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::cell_visits::CellSlotVisit;
use super::{CellCount, CountRequest};
use myrmex_engine::{
    Disclosure, IncrementalAggregate, Job, Partition, Partitioning, Phase, Resolution, meets_min_vehicles,
    merge_sorted,
};
use myrmex_model::Result;
use myrmex_model::collections::merge_sorted_distinct;
use myrmex_model::grid::{CellId, TimeSlots};

/// Subtracts from `counts` the visits that several sites counted, and returns their number.
pub fn subtract_duplicates(
    job: &mut Job<'_>,
    request: CountRequest,
    counts: &mut BTreeMap<i64, Vec<CellCount>>,
) -> Result<u64> {
    let multi_site_cells = counts.iter().flat_map(|(&slot, counts)| {
        counts.iter().filter(|count| count.site_count > 1).map(move |count| (slot, count.cell_id))
    });
    let multi_site_cells: HashSet<CellSlotVisit> = multi_site_cells.collect();
    if multi_site_cells.is_empty()
        || job.run_round::<VehicleListPhase>(&())?.windows(2).all(|pair| pair[0] != pair[1])
    {
        return Ok(0);
    }
    let tokens = job.run_round::<TokenPhase>(&(request, MultiSiteCells(multi_site_cells)))?;
    let mut duplicate_count = 0;
    for (&slot, counts) in counts {
        for count in counts {
            let Some(tokens) = tokens.get(&(slot, count.cell_id)) else { continue };
            let repeat_count = tokens.windows(2).filter(|pair| pair[0] == pair[1]).count() as u32;
            count.vehicle_count = count.vehicle_count.saturating_sub(repeat_count);
            duplicate_count += u64::from(repeat_count);
        }
    }
    Ok(duplicate_count)
}

/// Lists one token for each vehicle at each site, sorted. It shows only whether two sites have the same vehicle.
pub struct VehicleListPhase;

impl Phase for VehicleListPhase {
    const NAME: &str = "roster";
    const DISCLOSURE: Disclosure = Disclosure::VehicleSummaries;
    type Broadcast = ();
    type Partial = Vec<u64>;
    type State = ();

    fn get_partitioning((): &()) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn map((): &(), partition: &Partition<'_>, (): &mut ()) -> Result<Vec<u64>> {
        partition.compute_aggregate(&VehicleListAggregate)
    }

    fn combine(into: &mut Vec<u64>, other: Vec<u64>) {
        merge_sorted(into, other);
    }
}

#[derive(Serialize)]
struct VehicleListAggregate;

impl IncrementalAggregate for VehicleListAggregate {
    const NAME: &str = "vehicles";
    type Value = Vec<u64>;

    fn get_partitioning(&self) -> Partitioning {
        Partitioning::ByVehicle { by_instant: false }
    }

    fn map(&self, partition: &Partition<'_>) -> Result<Vec<u64>> {
        let mut ids: Vec<u64> =
            partition.iter_plates().map(|(_, plate)| plate.secret.derive_token(&[])).collect();
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }

    fn combine(&self, into: &mut Vec<u64>, other: Vec<u64>) {
        merge_sorted(into, other);
    }

    fn merge_delta(&self, cached: &mut Vec<u64>, delta: Vec<u64>) {
        merge_sorted_distinct(cached, delta);
    }
}

/// The cells and slots that several sites reported. Serialized in sorted order, because a resumed job must
/// broadcast the same bytes.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Vec<CellSlotVisit>", into = "Vec<CellSlotVisit>")]
pub struct MultiSiteCells(HashSet<CellSlotVisit>);

impl From<Vec<CellSlotVisit>> for MultiSiteCells {
    fn from(visits: Vec<CellSlotVisit>) -> Self {
        Self(visits.into_iter().collect())
    }
}

impl From<MultiSiteCells> for Vec<CellSlotVisit> {
    fn from(MultiSiteCells(visits): MultiSiteCells) -> Self {
        let mut visits = Self::from_iter(visits);
        visits.sort_unstable();
        visits
    }
}

/// The tokens of each cell and slot. Each list is sorted when it leaves Map.
type TokensByVisit = BTreeMap<CellSlotVisit, Vec<u64>>;

fn compute_tokens(
    request: &CountRequest,
    partition: &Partition<'_>,
    is_selected: impl Fn(&CellSlotVisit) -> bool,
) -> Result<TokensByVisit> {
    let mut tokens = HashMap::<CellSlotVisit, Vec<u64>>::default();
    let resolution = [request.grid.metres.to_bits() as i64, request.slots.length().as_millis()];
    request.scan_visits(partition, None, |seal, visits| {
        for &(slot, cell_id) in visits.iter().filter(|visit| is_selected(visit)) {
            let (row, column) = cell_id.to_row_and_column();
            let context = [slot, row.into(), column.into(), resolution[0], resolution[1]];
            tokens.entry((slot, cell_id)).or_default().push(seal.derive_token(&context));
        }
    })?;
    Ok(tokens.into_iter().collect())
}

/// Aggregates the tokens of passes in all cells where several sites have a checkpoint, because the cells that
/// several sites actually report vary from day to day.
#[derive(Serialize)]
struct TokenAggregate<'a> {
    request: &'a CountRequest,
    /// Derived from `request`.
    #[serde(skip)]
    cell_ids: HashSet<CellId>,
}

impl IncrementalAggregate for TokenAggregate<'_> {
    const NAME: &'static str = "marks";
    type Value = TokensByVisit;

    fn get_partitioning(&self) -> Partitioning {
        self.request.get_scan_partitioning()
    }

    fn get_time_slots(&self) -> Option<TimeSlots> {
        Some(self.request.slots)
    }

    fn map(&self, partition: &Partition<'_>) -> Result<TokensByVisit> {
        compute_tokens(self.request, partition, |(_, cell_id)| self.cell_ids.contains(cell_id))
    }

    fn combine(&self, into: &mut TokensByVisit, other: TokensByVisit) {
        other.into_iter().for_each(|(visit, tokens)| into.entry(visit).or_default().extend(tokens));
    }

    fn merge_delta(&self, cached: &mut TokensByVisit, delta: TokensByVisit) {
        cached.extend(delta);
    }
}

pub struct TokenPhase;

impl Phase for TokenPhase {
    const NAME: &str = "marks";
    const DISCLOSURE: Disclosure = Disclosure::VehicleSummaries;
    type Broadcast = (CountRequest, MultiSiteCells);
    type Partial = TokensByVisit;
    type State = ();

    fn get_partitioning((request, _): &Self::Broadcast) -> Partitioning {
        request.get_phase_partitioning()
    }

    fn get_resolutions((request, _): &Self::Broadcast) -> Vec<Resolution> {
        request.get_resolutions()
    }

    fn map(
        (request, MultiSiteCells(multi_site_cells)): &Self::Broadcast,
        partition: &Partition<'_>,
        (): &mut (),
    ) -> Result<TokensByVisit> {
        let mut tokens = match request.has_pass_source() {
            true => partition
                .compute_aggregate(&TokenAggregate { request, cell_ids: request.find_multi_site_cells() })?,
            false => compute_tokens(request, partition, |visit| multi_site_cells.contains(visit))?,
        };
        tokens.retain(|visit, _| multi_site_cells.contains(visit));
        tokens.par_iter_mut().for_each(|(_, tokens)| tokens.sort_unstable());
        Ok(tokens)
    }

    fn combine(into: &mut Self::Partial, other: Self::Partial) {
        other.into_iter().for_each(|(visit, tokens)| merge_sorted(into.entry(visit).or_default(), tokens));
    }

    fn suppress_small_aggregates(partial: &mut Self::Partial, min_vehicles: u32) {
        partial.retain(|_, tokens| meets_min_vehicles(tokens.len() as u64, min_vehicles));
    }
}
