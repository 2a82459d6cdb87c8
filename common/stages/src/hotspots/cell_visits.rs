//! The cells and slots that each vehicle was in, from passes, tracks or corridors.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::row_limit::{MAX_ROWS, build_row_limit_error};
use super::{CountingOptions, Resolution};
use crate::segments::{self, CorridorSet};
use crate::shared::global_catalog::{GlobalCatalog, get_checked};
use crate::shared::track_scan::scan_located_tracks;
use myrmex_engine::{Partition, Partitioning};
use myrmex_model::grid::{CellId, Grid, RasterizeOptions, TimeSlots};
use myrmex_model::track::{CleaningStats, CoordinateSystem};
use myrmex_model::vehicle::{Pseudonym, VehicleSecret};
use myrmex_model::{Error, Result};

/// A slot and a cell.
pub type CellSlotVisit = (i64, CellId);

/// Specifies what the sites count: the grid, the slots and the source of visits.
#[derive(Clone, Serialize, Deserialize)]
pub struct CountRequest {
    pub grid: Grid,
    pub slots: TimeSlots,
    pub(super) source: VisitSource,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum VisitSource {
    /// By site, the cell of each checkpoint.
    Passes(BTreeMap<String, Vec<CellId>>),
    Tracks(RasterizeOptions),
    /// The cells that each corridor's line crosses.
    Lines(Vec<Vec<CellSlotVisit>>, segments::CorridorAssignments),
}

/// Returns the cell of the checkpoint with this index in `catalog`.
pub(super) fn locate_checkpoint(catalog: &GlobalCatalog, grid: Grid, checkpoint: u32) -> CellId {
    match catalog.checkpoints[checkpoint as usize].position {
        Some(position) => grid.locate_cell([position.lon, position.lat]),
        None => CellId::from_unlocated_checkpoint(checkpoint),
    }
}

impl CountRequest {
    pub fn new(catalog: &GlobalCatalog, resolution: Resolution, counting: &CountingOptions) -> Result<Self> {
        let kind = catalog.get_record_kind()?;
        let grid = Grid {
            metres: resolution.cell.amount(),
            coordinate_system: CoordinateSystem::from_record_kind(kind),
        };
        let locate = |&checkpoint: &u32| locate_checkpoint(catalog, grid, checkpoint);
        let sites = catalog.sites.iter();
        let cell_ids =
            sites.map(|entry| (entry.site.name.clone(), entry.checkpoints.iter().map(locate).collect()));
        let source = if kind.is_fixes() {
            VisitSource::Tracks(counting.rasterize_options.clone())
        } else {
            VisitSource::Passes(cell_ids.collect())
        };
        Ok(Self { grid, slots: TimeSlots::new(resolution.slot, counting.slot_origin), source })
    }

    pub(super) fn get_resolutions(&self) -> Vec<myrmex_engine::Resolution> {
        use myrmex_engine::Resolution::{Cell, Slots};
        vec![Cell { option: "--cell", metres: self.grid.metres }, Slots(self.slots)]
    }

    /// Switches the source to the lines of each vehicle's corridors. Returns how many lines cross each cell
    /// and slot.
    pub(super) fn use_corridor_lines(
        &mut self,
        corridor_set: &CorridorSet,
    ) -> Result<BTreeMap<CellSlotVisit, u32>> {
        let grid = self.grid;
        let mut crossed = Vec::new();
        let mut lines = BTreeMap::new();
        let mut remaining_cells = MAX_ROWS as f64;
        for corridor in &corridor_set.corridors {
            remaining_cells -= corridor.compute_length_metres() / grid.metres;
            if remaining_cells < 0.0 {
                return Err(build_row_limit_error());
            }
            let line: Vec<[f64; 2]> = corridor
                .line
                .iter()
                .map(|&position| grid.coordinate_system.to_coordinates(position))
                .collect();
            let mut visits = vec![(corridor.slot, grid.locate_cell(line[0]))];
            for (&from, &to) in line.iter().zip(&line[1..]) {
                grid.traverse_segment(from, to, |cell_id, _, _| visits.push((corridor.slot, cell_id)));
            }
            sort_and_dedup(&mut visits);
            visits.iter().for_each(|&visit| *lines.entry(visit).or_default() += 1);
            crossed.push(visits);
        }
        self.source = VisitSource::Lines(crossed, corridor_set.assignments.clone());
        Ok(lines)
    }

    pub fn get_scan_partitioning(&self) -> Partitioning {
        match self.source {
            VisitSource::Passes(_) => Partitioning::ByVehicle { by_instant: false },
            VisitSource::Tracks(_) => Partitioning::ByVehicle { by_instant: true },
            VisitSource::Lines(..) => Partitioning::CatalogOnly,
        }
    }

    /// Returns whether the source is passes. Then a slot's visits depend only on that slot's records, so they
    /// can be aggregated incrementally.
    pub fn has_pass_source(&self) -> bool {
        matches!(self.source, VisitSource::Passes(_))
    }

    /// Returns the view of a phase that aggregates passes incrementally and maps other sources directly.
    pub fn get_phase_partitioning(&self) -> Partitioning {
        if self.has_pass_source() { Partitioning::CatalogOnly } else { self.get_scan_partitioning() }
    }

    /// Returns the cells in which several sites have a checkpoint.
    pub fn find_multi_site_cells(&self) -> HashSet<CellId> {
        let VisitSource::Passes(cell_ids) = &self.source else { return HashSet::default() };
        let mut seen = HashSet::default();
        let site_cells = cell_ids.values().flat_map(BTreeSet::from_iter);
        site_cells.copied().filter(|&cell_id| !seen.insert(cell_id)).collect()
    }

    /// Calls `callback` for each vehicle of `partition`, or for `only` that one, with its visits sorted and
    /// deduplicated.
    pub fn scan_visits(
        &self,
        partition: &Partition<'_>,
        only: Option<Pseudonym>,
        mut callback: impl FnMut(VehicleSecret, &[CellSlotVisit]),
    ) -> Result<CleaningStats> {
        let is_selected = |vehicle: Pseudonym| only.is_none_or(|only| only == vehicle);
        let mut finish = |seal: VehicleSecret, visits: &mut Vec<CellSlotVisit>| {
            sort_and_dedup(visits);
            callback(seal, visits);
            visits.clear();
        };
        let mut visits = Vec::new();
        match &self.source {
            VisitSource::Passes(cell_ids) => {
                let cell_ids = cell_ids
                    .get(&partition.site.name)
                    .filter(|site_cells| site_cells.len() == partition.site.checkpoints.len());
                let cell_ids = cell_ids.ok_or_else(|| {
                    Error::Malformed(format!(
                        "the request does not match the {} checkpoints of site {}",
                        partition.site.checkpoints.len(),
                        partition.site.name
                    ))
                })?;
                partition.scan_passes(|passes| {
                    let plate = partition.get_plate(&passes[0]);
                    if is_selected(plate.vehicle) {
                        let cells =
                            passes.iter().map(|pass| (pass.wall_clock(), cell_ids[pass.checkpoint as usize]));
                        visits.extend(cells.map(|(time, cell_id)| (self.slots.get_index(time), cell_id)));
                        finish(plate.secret, &mut visits);
                    }
                })?;
            }
            VisitSource::Tracks(rasterize_options) => {
                let mut is_within_limit = true;
                let cleaning_stats = scan_located_tracks(rasterize_options, partition, |plate, track| {
                    if !is_within_limit || !is_selected(plate.vehicle) {
                        return;
                    }
                    for stretch in rasterize_options.split_at_gaps(track) {
                        self.grid.rasterize_track(stretch, |presence| {
                            let [first, last] =
                                presence.get_wall_clock_range().map(|time| self.slots.get_index(time));
                            is_within_limit &= visits.len() <= MAX_ROWS;
                            if is_within_limit {
                                visits.extend((first..last + 1).map(|slot| (slot, presence.cell_id)));
                            }
                        });
                    }
                    finish(plate.secret, &mut visits);
                })?;
                return if is_within_limit { Ok(cleaning_stats) } else { Err(build_row_limit_error()) };
            }
            VisitSource::Lines(crossed, assignments) => {
                let crossed: Vec<&[CellSlotVisit]> = crossed.iter().map(Vec::as_slice).collect();
                for pairs in assignments.list_vehicle_corridors(partition)?.chunk_by(|a, b| a.0 == b.0) {
                    for &(_, corridor) in pairs {
                        visits.extend_from_slice(get_checked("corridor", &crossed, corridor)?);
                    }
                    finish(pairs[0].0, &mut visits);
                }
            }
        }
        Ok(CleaningStats::default())
    }
}

/// Sorts and deduplicates. A track's visits are already sorted by slot, and many short sorts are faster than
/// one long sort.
fn sort_and_dedup(visits: &mut Vec<CellSlotVisit>) {
    if !visits.is_sorted_by_key(|visit| visit.0) {
        visits.sort_unstable_by_key(|visit| visit.0);
    }
    for slot in visits.chunk_by_mut(|a, b| a.0 == b.0) {
        slot.sort_unstable_by_key(|visit| visit.1);
    }
    visits.dedup();
}
