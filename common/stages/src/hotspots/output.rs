//! Builds the tables, map layer and summary lines of `hotspots`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::json;

use super::CountingOptions;
use super::cell_visits::CellSlotVisit;
use super::density_grid::DensityGrid;
use crate::shared::track_scan::report_cleaning;
use myrmex_engine::{Finding, Layer, StageOutput, Table};
use myrmex_model::format::{format_count, round_to_decimals};
use myrmex_model::grid::CellId;

const MAX_FINDINGS: usize = 5;

/// The map holds only the busiest cells, because a layer is built in memory.
const MAX_FEATURES: usize = 100_000;

/// The totals of one cell over all slots.
#[derive(Clone, Copy)]
pub struct CellTotal {
    pub cell_id: CellId,
    /// The sum of its counts.
    pub visit_count: u64,
    pub slot_count: u64,
    peak: u32,
    peak_slot: i64,
    /// The slots in which the cell was reporting and any cell had traffic.
    reporting_slot_count: u64,
    /// The sum of its counts in those slots.
    reporting_visit_count: u64,
}

impl CellTotal {
    /// Vehicles per reporting slot. `None` if the cell has no such slot.
    pub fn compute_mean(&self) -> Option<f64> {
        (self.reporting_slot_count > 0)
            .then(|| self.reporting_visit_count as f64 / self.reporting_slot_count as f64)
    }
}

impl DensityGrid {
    /// Returns the totals of each cell, in descending order of visit count.
    pub fn compute_totals(&self) -> Vec<CellTotal> {
        let mut totals = HashMap::default();
        let slots_with_traffic: Vec<i64> = self.counts.keys().copied().collect();
        for (&slot, counts) in &self.counts {
            for count in counts {
                let total = totals.entry(count.cell_id).or_insert_with(|| CellTotal {
                    cell_id: count.cell_id,
                    visit_count: 0,
                    slot_count: 0,
                    peak: 0,
                    peak_slot: slot,
                    reporting_slot_count: self.exposure.count_slots(count.cell_id, &slots_with_traffic),
                    reporting_visit_count: 0,
                });
                if self.exposure.is_reporting(count.cell_id, slot) {
                    total.reporting_visit_count += u64::from(count.vehicle_count);
                }
                total.visit_count += u64::from(count.vehicle_count);
                total.slot_count += 1;
                if count.vehicle_count > total.peak {
                    total.peak = count.vehicle_count;
                    total.peak_slot = slot;
                }
            }
        }
        let mut totals: Vec<CellTotal> = totals.into_values().collect();
        totals.sort_unstable_by_key(|total| (Reverse(total.visit_count), total.cell_id));
        totals
    }

    /// Adds the summary lines and metrics on suppression, deduplication and cleaning.
    pub fn write_summary(&self, counting: &CountingOptions, output: &mut StageOutput) {
        let percent = 100.0 * self.suppressed_fraction;
        if percent > 0.0 {
            let line =
                format!("The sites withheld {percent:.2}% of the sightings, in cells of too few vehicles.");
            output.summary_lines.push(line);
        }
        if percent > 50.0 {
            let hint = "Most cells hold too few vehicles to leave their site. Try a larger --cell or --slot.";
            output.hints.push(hint.into());
        }
        output.metrics.insert("withheld_share".into(), json!(round_to_decimals(self.suppressed_fraction, 6)));
        output.metrics.insert("seen_twice".into(), json!(self.duplicate_count));
        if self.cleaning_stats.fixes_read > 0 {
            report_cleaning(&self.cleaning_stats, &counting.rasterize_options.cleaning, output);
        }
    }
}

pub struct ResolutionLevel {
    pub density: DensityGrid,
    /// How many representative lines cross each cell, if they were counted.
    pub lines: Option<BTreeMap<CellSlotVisit, u32>>,
}

/// The rows of one slot.
struct SlotRows {
    first_row: usize,
    level: usize,
    slot: i64,
    start: String,
}

/// `levels[0]` has the main resolution; the others are those of `--merge`.
pub fn build_output(mut levels: Vec<ResolutionLevel>, counting: &CountingOptions) -> StageOutput {
    let merged = Arc::new(levels.split_off(1));
    let main = Arc::new(levels);
    let density = &main[0].density;
    let locator = &density.locator;
    let totals = density.compute_totals();
    let features = totals.iter().take(MAX_FEATURES).filter_map(|total| {
        let CellTotal { cell_id, visit_count, slot_count, peak, peak_slot, .. } = *total;
        let peak_slot = density.slots.format_start(peak_slot);
        locator.build_feature(
            cell_id,
            json!({ "sightings": visit_count, "slots": slot_count, "peak": peak, "peak_slot": peak_slot }),
        )
    });
    let mut output = StageOutput {
        summary_lines: vec![format!(
            "Vehicles were counted in {} of {} and {} of {}.",
            format_count(totals.len(), "cell"),
            density.resolution.cell,
            format_count(density.counts.len(), "slot"),
            density.resolution.slot,
        )],
        findings: totals
            .iter()
            .take(MAX_FINDINGS)
            .zip(1..)
            .map(|(total, rank)| build_finding(density, total, rank))
            .collect(),
        primary_table: "cells",
        visualizations: density.build_visualization(&totals),
        layers: vec![Layer { name: "hotspots", features: features.collect() }],
        ..StageOutput::default()
    };
    if totals.iter().all(|total| total.peak < 2) && density.suppressed_fraction == 0.0 {
        output.hints.push("No cell holds two vehicles in one slot. Try a larger --cell or --slot.".into());
    }
    output.metrics.insert("cells".into(), json!(totals.len()));
    output.metrics.insert("slots".into(), json!(density.counts.len()));
    density.write_summary(counting, &mut output);
    output.tables = vec![
        build_counts_table("hotspots", ResolutionColumns::Omitted, main.clone())
            .with_row_geometry(locator.create_geometry_builder()),
        build_totals_table(totals, main),
    ];
    if !merged.is_empty() {
        output.tables.push(build_counts_table("merged", ResolutionColumns::Included, merged));
    }
    output
}

fn build_finding(density: &DensityGrid, total: &CellTotal, rank: usize) -> Finding {
    let peak = format!(
        "{} in the slot from {}",
        format_count(total.peak, "vehicle"),
        density.slots.format_start(total.peak_slot)
    );
    let mean = match total.compute_mean() {
        Some(mean) => {
            format!(
                "{mean:.1} vehicles, over the {} in which it was reporting",
                format_count(total.reporting_slot_count, "slot")
            )
        }
        None => "unknown, since it was reporting in no slot".into(),
    };
    Finding {
        title: format!("Hotspot {rank}: {}", density.locator.format_location(total.cell_id)),
        details: vec![("Mean", mean), ("Peak", peak)],
        row: Some(("cells", rank - 1)),
    }
}

/// Whether a table of counts has columns for each level's cell size and slot length.
#[derive(PartialEq)]
enum ResolutionColumns {
    Included,
    Omitted,
}

struct CountRow {
    /// The index of its [`SlotRows`].
    block: usize,
    cell_id: CellId,
    centre: Option<[f64; 2]>,
    vehicle_count: u32,
}

fn build_counts_table(
    name: &'static str,
    resolution_columns: ResolutionColumns,
    levels: Arc<Vec<ResolutionLevel>>,
) -> Table {
    let mut blocks = Vec::new();
    let mut row_count = 0;
    for (level, ResolutionLevel { density, .. }) in levels.iter().enumerate() {
        for (&slot, counts) in &density.counts {
            blocks.push(SlotRows {
                first_row: row_count,
                level,
                slot,
                start: density.slots.format_start(slot),
            });
            row_count += counts.len();
        }
    }
    let blocks = Arc::new(blocks);
    let mut table = Table::from_fn(name, row_count, {
        let blocks = blocks.clone();
        let levels = levels.clone();
        move |row| {
            let block = blocks.partition_point(|block| block.first_row <= row) - 1;
            let SlotRows { first_row, level, slot, .. } = blocks[block];
            let density = &levels[level].density;
            let count = density.counts[&slot][row - first_row];
            CountRow {
                block,
                cell_id: count.cell_id,
                centre: density.locator.get_centre(count.cell_id),
                vehicle_count: count.vehicle_count,
            }
        }
    });
    if resolution_columns == ResolutionColumns::Included {
        let resolutions =
            Arc::new(Vec::from_iter(blocks.iter().map(|block| levels[block.level].density.resolution)));
        table = table
            .with_shared_column("cell", &resolutions, |resolutions, row| {
                resolutions[row.block].cell.to_string()
            })
            .with_shared_column("length", &resolutions, |resolutions, row| {
                resolutions[row.block].slot.to_string()
            });
    }
    let locator = &levels[0].density.locator;
    table = table.with_shared_column("slot", &blocks, |blocks, row| blocks[row.block].start.clone());
    table =
        locator.add_centre_columns(table, |row| row.centre).with_column("vehicles", |row| row.vehicle_count);
    if levels[0].lines.is_some() {
        table = table.with_shared_column("lines", &levels, move |levels, row| {
            let block = &blocks[row.block];
            levels[block.level].lines.as_ref()?.get(&(block.slot, row.cell_id)).copied()
        });
    }
    locator.add_checkpoint_column(table, |row| row.cell_id).build_lazy()
}

fn build_totals_table(totals: Vec<CellTotal>, main: Arc<Vec<ResolutionLevel>>) -> Table {
    let DensityGrid { ref locator, slots, .. } = main[0].density;
    let levels = main.clone();
    let table = Table::from_fn("cells", totals.len(), move |row| {
        (totals[row], levels[0].density.locator.get_centre(totals[row].cell_id))
    });
    let table = locator
        .add_centre_columns(table, |&(_, centre)| centre)
        .with_column("sightings", |(total, _)| total.visit_count)
        .with_column("slots", |(total, _)| total.slot_count)
        .with_column("peak", |(total, _)| total.peak)
        .with_column("peak_slot", move |(total, _)| slots.format_start(total.peak_slot))
        .with_column("reporting_slots", |(total, _)| total.reporting_slot_count)
        .with_column("mean", |(total, _)| total.compute_mean().map(|mean| round_to_decimals(mean, 3)));
    locator
        .add_checkpoint_column(table, |(total, _)| total.cell_id)
        .build_lazy()
        .with_row_geometry(locator.create_geometry_builder())
}
