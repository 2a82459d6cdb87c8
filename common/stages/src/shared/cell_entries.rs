//! Replaces a job's fixes by passes at virtual checkpoints: one pass for each entry into a grid cell.

use std::sync::{Mutex, PoisonError};

use myrmex_engine::{ConversionStats, FixConverter, PartitionSource, PassSink, SiteCatalog, VehicleCounter};
use myrmex_model::collections::Interner;
use myrmex_model::format::format_thousands;
use myrmex_model::grid::CellId;
use myrmex_model::record::{Fix, Pass, RecordKind, Speed};
use myrmex_model::track::CoordinateSystem;
use myrmex_model::{Error, Result};
use rayon::prelude::*;

use super::virtual_checkpoints::{DIRECTIONS, VirtualCheckpointOptions};

/// Limits the list of checkpoints, one per cell, that is sent to the coordinator.
const MAX_CELLS: usize = 1_000_000;

/// The counts of a cell that at least one track enters.
#[derive(Default)]
struct CellCounts {
    /// Keyed by plate index.
    vehicles: VehicleCounter<u32>,
    pass_count: u64,
}

/// Cells with fewer than `min_vehicles` vehicles are suppressed, since even their names would disclose locations.
impl FixConverter for VirtualCheckpointOptions {
    fn convert_fixes(
        &self,
        tracks: &dyn PartitionSource,
        site: &mut SiteCatalog,
        min_vehicles: u32,
        sink: PassSink<'_>,
    ) -> Result<Vec<Option<u32>>> {
        let coordinate_system = CoordinateSystem::from_record_kind(site.kind);
        // The cells are indexed in the order in which the threads encounter them.
        let merged = Mutex::new((Interner::<CellId, CellCounts>::default(), ConversionStats::default()));
        (0..tracks.partition_count()).into_par_iter().try_for_each(|partition_index| {
            let CellEntries { mut passes, cell_counts, clean_fix_count } =
                CellEntries::from_partition(self, tracks, partition_index, coordinate_system)?;
            let mut indexes = Vec::with_capacity(cell_counts.len());
            {
                let (merged_counts, stats) = &mut *merged.lock().unwrap_or_else(PoisonError::into_inner);
                stats.clean_fix_count += clean_fix_count;
                for (cell, local_counts) in cell_counts {
                    let (index, counts) = merged_counts.intern_with(cell, CellCounts::default);
                    counts.vehicles.merge_disjoint(local_counts.vehicles);
                    counts.pass_count += local_counts.pass_count;
                    indexes.push(index);
                }
                check_cell_count(merged_counts.len(), self)?;
            }
            passes.iter_mut().for_each(|pass| pass.checkpoint = indexes[pass.checkpoint as usize]);
            sink(partition_index, passes)
        })?;

        let (cell_counts, mut stats) = merged.into_inner().unwrap_or_else(PoisonError::into_inner);
        let mut ranks = vec![None; cell_counts.len()];
        let mut retained = Vec::new();
        for (index, (cell, counts)) in cell_counts.into_iter().enumerate() {
            if counts.vehicles.has_at_least(min_vehicles) {
                retained.push((self.build_checkpoint(cell, coordinate_system), index));
            } else {
                stats.suppressed_pass_count += counts.pass_count;
            }
        }
        retained.sort_unstable_by(|left, right| left.0.name.cmp(&right.0.name));
        retained.iter().zip(0..).for_each(|((_, index), rank)| ranks[*index] = Some(rank));

        site.kind = RecordKind::Passes;
        site.conversion = Some(stats);
        site.checkpoints = retained.into_iter().map(|(checkpoint, _)| checkpoint).collect();
        site.directions = DIRECTIONS.map(String::from).into();
        site.colours = vec![String::new()];
        Ok(ranks)
    }
}

fn check_cell_count(cell_count: usize, options: &VirtualCheckpointOptions) -> Result<()> {
    if cell_count <= MAX_CELLS {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "its tracks enter more than {} cells of {}: raise --cell, or give an --area",
        format_thousands(MAX_CELLS as u64),
        options.cell
    )))
}

/// The cell entries of one partition. Its passes refer to partition-local checkpoint indexes.
#[derive(Default)]
struct CellEntries {
    passes: Vec<Pass>,
    cell_counts: Interner<CellId, CellCounts>,
    clean_fix_count: u64,
}

impl CellEntries {
    fn from_partition(
        options: &VirtualCheckpointOptions,
        tracks: &dyn PartitionSource,
        partition_index: usize,
        coordinate_system: CoordinateSystem,
    ) -> Result<Self> {
        let mut entries = Self::default();
        let mut track = Vec::new();

        tracks.scan_ordered(partition_index, &mut |batch| {
            let fixes: &[Fix] = bytemuck::cast_slice(batch);
            let Self { passes, cell_counts, clean_fix_count } = &mut entries;
            // Selects the smallest raw plate of the vehicle, which does not depend on the order of ingest.
            let raw_plates = fixes.chunk_by(|a, b| a.plate == b.plate).map(|run| run[0].plate);
            let plate =
                raw_plates.min_by_key(|&plate| &tracks.plates()[plate as usize].read).unwrap_or_default();
            let stats = options.visit_entries(fixes, coordinate_system, &mut track, |entry| {
                if cell_counts.len() > MAX_CELLS {
                    return;
                }
                let (index, counts) = cell_counts.intern_with(entry.cell_id, CellCounts::default);
                counts.vehicles.add_vehicle(plate);
                counts.pass_count += 1;
                passes.push(Pass {
                    instant: entry.instants[0],
                    plate,
                    checkpoint: index,
                    utc_offset_minutes: entry.utc_offset_minutes,
                    direction: entry.entry.map_or(0, |heading| heading as u16 + 1),
                    speed: Speed::UNKNOWN,
                    // The class of the latest fix, since `site.colours` holds only the unknown colour.
                    appearance: fixes
                        [fixes.partition_point(|fix| fix.instant <= entry.instants[0]).max(1) - 1]
                        .class,
                });
            });
            *clean_fix_count += stats.clean_fixes;
        })?;
        check_cell_count(entries.cell_counts.len(), options).map(|()| entries)
    }
}
