//! Rejects a resolution whose result would exceed the row limit, before anything is counted.
//!
//! The row count is bounded by the number of visits, and by the number of cells and slots with traffic. Both
//! bounds are estimated.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::cell_visits::{CellSlotVisit, VisitSource};
use super::row_limit::{MAX_ROWS, build_row_limit_error};
use super::{CountRequest, Resolution};
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::track_scan::scan_located_tracks;
use myrmex_engine::{Disclosure, Job, Partition, Partitioning, Phase, meets_min_vehicles};
use myrmex_model::collections::merge_sorted_distinct;
use myrmex_model::format::compute_ratio;
use myrmex_model::grid::Grid;
use myrmex_model::time::DAY;
use myrmex_model::{Error, Result};

/// Approximate number of a site's fixes that the estimate reads.
const SAMPLE_FIX_COUNT: u64 = 200_000;

/// A sampled fix represents traffic in a square block of at most this many cells across.
const MAX_BLOCK_CELLS: f64 = 32.0;

/// Maximum side of a block, unless one cell is larger.
const MAX_BLOCK_METRES: f64 = 2000.0;

pub fn build_resolution_error(Resolution { cell, slot }: Resolution) -> Error {
    Error::Invalid(format!(
        "cells of {cell} and slots of {slot} are too fine for these records; {}",
        build_row_limit_error()
    ))
}

pub fn check_row_count(
    job: &mut Job<'_>,
    catalog: &GlobalCatalog,
    resolution: Resolution,
    request: &CountRequest,
) -> Result<()> {
    let records = catalog.count_records() as f64;
    let (visit_count, capacity) = if let VisitSource::Passes(cell_ids) = &request.source {
        let slots = catalog.count_days_with_records() as f64 * DAY.div_duration_f64(request.slots.length());
        (records, BTreeSet::from_iter(cell_ids.values().flatten()).len() as f64 * slots)
    } else {
        let sample = job.run_round::<CardinalityPhase>(request)?;
        let cells_per_block = (create_block_grid(request.grid).metres / request.grid.metres).powi(2);
        (
            records * compute_ratio(sample.visit_count, sample.fix_count),
            sample.block_count as f64 * cells_per_block,
        )
    };
    if visit_count.min(capacity) > MAX_ROWS as f64 { Err(build_resolution_error(resolution)) } else { Ok(()) }
}

fn create_block_grid(grid: Grid) -> Grid {
    Grid { metres: (grid.metres * MAX_BLOCK_CELLS).min(MAX_BLOCK_METRES).max(grid.metres), ..grid }
}

#[derive(Default, Serialize, Deserialize)]
pub struct CardinalitySample {
    vehicle_count: u64,
    fix_count: u64,
    visit_count: u64,
    /// Only their count leaves the site.
    #[serde(skip)]
    blocks: Vec<CellSlotVisit>,
    /// The maximum over the sites.
    block_count: u64,
}

pub struct CardinalityPhase;

impl Phase for CardinalityPhase {
    const NAME: &str = "sizing";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    type Broadcast = CountRequest;
    type Partial = CardinalitySample;
    type State = ();

    fn get_partitioning(request: &CountRequest) -> Partitioning {
        request.get_scan_partitioning()
    }

    fn get_resolutions(request: &CountRequest) -> Vec<myrmex_engine::Resolution> {
        request.get_resolutions()
    }

    fn map(request: &CountRequest, partition: &Partition<'_>, (): &mut ()) -> Result<CardinalitySample> {
        let mut sample = CardinalitySample::default();
        // Partitions are ranges of pseudonyms, so the first few are an unbiased sample.
        let last_sampled = (u64::MAX as f64 * compute_ratio(SAMPLE_FIX_COUNT, partition.site.records)) as u64;
        let is_sampled =
            partition.iter_plates().next().is_some_and(|(_, plate)| plate.vehicle.0 <= last_sampled);
        let (VisitSource::Tracks(rasterize_options), true) = (&request.source, is_sampled) else {
            return Ok(sample);
        };
        let block_grid = create_block_grid(request.grid);
        let mut vehicle_count = 0u64;
        let cleaning_stats = scan_located_tracks(rasterize_options, partition, |_, track| {
            vehicle_count += 1;
            for stretch in rasterize_options.split_at_gaps(track) {
                let metres: f64 =
                    stretch.windows(2).map(|pair| pair[0].position.compute_distance(pair[1].position)).sum();
                let slots =
                    (stretch[stretch.len() - 1].instant - stretch[0].instant) / request.slots.length();
                sample.visit_count += 1 + (metres / request.grid.metres) as u64 + slots as u64;
            }
            let block_visits = track.iter().map(|fix| {
                (request.slots.get_index(fix.wall_clock()), block_grid.locate_cell(fix.coordinates))
            });
            sample.blocks.extend(block_visits);
        })?;
        sample.blocks.dedup();
        sample.blocks.sort_unstable();
        sample.blocks.dedup();
        Ok(CardinalitySample { fix_count: cleaning_stats.fixes_read, vehicle_count, ..sample })
    }

    fn combine(into: &mut CardinalitySample, other: CardinalitySample) {
        into.vehicle_count = into.vehicle_count.saturating_add(other.vehicle_count);
        into.fix_count = into.fix_count.saturating_add(other.fix_count);
        into.visit_count = into.visit_count.saturating_add(other.visit_count);
        into.block_count = into.block_count.max(other.block_count);
        merge_sorted_distinct(&mut into.blocks, other.blocks);
    }

    fn finalize_partial(sample: &mut CardinalitySample) {
        sample.block_count = sample.blocks.len() as u64;
    }

    fn suppress_small_aggregates(sample: &mut CardinalitySample, min_vehicles: u32) {
        if !meets_min_vehicles(sample.vehicle_count, min_vehicles) {
            *sample = CardinalitySample::default();
        }
    }
}
