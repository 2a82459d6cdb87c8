//! Plots the similarity of the slots, and the pattern that each belongs to.

use super::slot_clustering::{PatternMember, compute_similarity_matrix};
use crate::hotspots::{CellTotal, DensityGrid};
use myrmex_engine::{Matrix, Plot, PlotType, Scale, Series, TableValue, Visualizations};
use myrmex_model::format::{describe_truncation, round_to_decimals};

/// One week of hourly slots. A larger matrix would be unreadable, and cost as much as the rest of the stage.
const MAX_MATRIX_SLOTS: usize = 168;
const MAX_PLOTTED_PATTERNS: usize = 8;

/// `patterns` are those of two slots or more.
pub fn build_visualization(
    density: &DensityGrid,
    totals: &[CellTotal],
    patterns: &[Vec<PatternMember>],
) -> Visualizations {
    let truncation_notes = describe_truncation(
        "The similarity matrix",
        MAX_MATRIX_SLOTS,
        density.counts.len(),
        ["first", "slots"],
    );
    Visualizations {
        base_layer: density.build_base_layer(totals),
        plots: vec![plot_similarity_matrix(density), plot_membership(density, patterns)],
        truncation_notes: truncation_notes.into_iter().collect(),
        ..Visualizations::default()
    }
}

fn plot_similarity_matrix(density: &DensityGrid) -> Plot {
    let starts: Vec<TableValue> = density
        .counts
        .keys()
        .take(MAX_MATRIX_SLOTS)
        .map(|&slot| density.slots.format_start(slot).into())
        .collect();
    let mut rows = compute_similarity_matrix(density, MAX_MATRIX_SLOTS);
    rows.iter_mut().flatten().for_each(|index| *index = round_to_decimals(*index, 2));
    let series = Series { x: starts.clone(), y: starts, ..Series::default() };
    let plot = Plot::new(
        "How alike the slots are",
        PlotType::Matrix,
        [Scale::TimeSlots.to_axis(""), Scale::TimeSlots.to_axis("")],
        [series],
    )
    .with_note("1 means the same number of vehicles in every cell, and 0 no cell in common. Slots without traffic are skipped.");
    Plot { matrix: Some(Matrix { unit: "weighted Jaccard index", rows }), ..plot }
}

fn plot_membership(density: &DensityGrid, patterns: &[Vec<PatternMember>]) -> Plot {
    let slots = patterns.iter().zip(1..=MAX_PLOTTED_PATTERNS).flat_map(|(members, number)| {
        members
            .iter()
            .map(move |member| (density.slots.format_start(member.slot), format!("pattern {number}")))
    });
    Plot::new(
        "The slots of the largest patterns",
        PlotType::Dots,
        [Scale::Time.to_axis(""), Scale::Names.to_axis("")],
        [Series::from_points(slots)],
    )
}
