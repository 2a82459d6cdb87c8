//! Builds the per-slot heat map of APDS figures 19 and 20.

use foldhash::HashMap;
use rayon::prelude::*;

use super::density_grid::DensityGrid;
use super::output::CellTotal;
use myrmex_engine::{BaseLayer, HeatMap, HeatMapFrame, Plot, PlotType, Scale, Series, Visualizations};
use myrmex_model::format::{describe_truncation, round_to_decimals};

/// These limits keep a heat map at about 5 MB and fast to render.
const MAX_COUNTS: u64 = 400_000;
const MAX_CELLS: usize = 30_000;
const MAX_FRAMES: usize = 10_000;

impl DensityGrid {
    pub(super) fn build_visualization(&self, totals: &[CellTotal]) -> Visualizations {
        let mut map_data =
            Visualizations { plots: vec![self.plot_visits_by_slot()], ..Visualizations::default() };
        map_data.truncation_notes.extend(describe_truncation(
            "Each picture of slots",
            MAX_FRAMES,
            self.counts.len(),
            ["first", "slots"],
        ));
        let mut total_count = 0;
        let located =
            || totals.iter().filter_map(|total| Some((total, self.locator.get_centre(total.cell_id)?)));
        let shown = located().take(MAX_CELLS).take_while(|(total, _)| {
            let is_within_limit = total_count < MAX_COUNTS;
            total_count += total.slot_count;
            is_within_limit
        });
        let (cell_indexes, cells): (HashMap<_, u32>, Vec<_>) =
            shown.zip(0..).map(|((total, centre), index)| ((total.cell_id, index), centre)).unzip();
        if cells.is_empty() {
            return map_data;
        }
        let slots: Vec<_> = self.counts.iter().take(MAX_FRAMES).collect();
        let frames = slots.into_par_iter().map(|(&slot, counts)| {
            let (cells, counts) = counts
                .iter()
                .filter_map(|count| Some((cell_indexes.get(&count.cell_id)?, count.vehicle_count)))
                .unzip();
            HeatMapFrame { label: self.slots.format_start(slot), cells, counts }
        });
        map_data.truncation_notes.extend(describe_truncation(
            "The heat map",
            cells.len(),
            totals.len(),
            ["busiest", "cells"],
        ));
        let shown_totals = located().take(cells.len());
        let means = shown_totals
            .map(|(total, _)| round_to_decimals(total.compute_mean().unwrap_or(0.0), 4))
            .collect();
        let side = self.resolution.cell.amount();
        Visualizations {
            heat: Some(HeatMap { unit: "vehicles in a cell", side, cells, means, frames: frames.collect() }),
            ..map_data
        }
    }

    fn plot_visits_by_slot(&self) -> Plot {
        let sums = self.counts.iter().take(MAX_FRAMES).map(|(&slot, counts)| {
            (
                self.slots.format_start(slot),
                counts.iter().map(|count| u64::from(count.vehicle_count)).sum::<u64>(),
            )
        });
        Plot::new(
            "Traffic by slot",
            PlotType::Bars,
            [Scale::Time.to_axis(""), Scale::Linear.to_axis("sightings")],
            [Series::from_points(sums)],
        )
        .with_note("A sighting is one vehicle in one cell and slot.")
    }

    /// Returns a base layer of the non-empty cells.
    pub fn build_base_layer(&self, totals: &[CellTotal]) -> BaseLayer {
        let density = BaseLayer::downsample(totals)
            .filter_map(|total| Some((self.locator.get_centre(total.cell_id)?, total.visit_count as f32)));
        BaseLayer { density: density.collect(), ..BaseLayer::default() }
    }
}
