//! The timeline and the map of `search`.

use super::result::SearchResult;
use crate::shared::evidence::Evidence;
use myrmex_engine::{Plot, PlotType, Scale, Series, TableValue, Visualizations};
use myrmex_model::format::describe_truncation;
use myrmex_model::track::CoordinateSystem;

const MAX_MAPPED_VEHICLES: usize = 200;
const MAX_MAPPED_RECORDS: usize = 2000;

/// The number of names that fit on an axis.
const MAX_TIMELINE_VEHICLES: usize = 40;
const MAX_TIMELINE_POINTS: usize = 10_000;

/// Returns the step that selects at most `max_count` of `count` evenly spaced items.
fn compute_step(count: usize, max_count: usize) -> usize {
    count.div_ceil(max_count).max(1)
}

/// Returns the geometry of the first rows of `matches.csv`. A long track is downsampled.
pub fn build_evidence(result: &SearchResult) -> Evidence {
    let vehicles = result.vehicles.iter().take(MAX_MAPPED_VEHICLES);
    let keys = vehicles.map(|vehicle| (TableValue::from(vehicle.pseudonym.to_string()), vehicle.pseudonym));
    if result.kind.is_fixes() {
        let tracks = keys.map(|(key, vehicle)| {
            let rows = result.revealed.get_fix_rows(vehicle);
            (key, rows.iter().step_by(compute_step(rows.len(), MAX_MAPPED_RECORDS)).collect())
        });
        Evidence::from_fixes("pseudonym", CoordinateSystem::from_record_kind(result.kind), tracks)
    } else {
        let passes = keys.map(|(key, vehicle)| {
            (key, result.revealed.get_pass_rows(vehicle).iter().take(MAX_MAPPED_RECORDS).collect())
        });
        Evidence::from_passes("pseudonym", (&result.catalog, &result.revealed), passes)
    }
}

pub fn build_visualizations(result: &SearchResult) -> Visualizations {
    let vehicle_count = result.vehicles.len();
    let notes = [("The timeline", MAX_TIMELINE_VEHICLES), ("The map", MAX_MAPPED_VEHICLES)].map(
        |(subject, shown_count)| {
            describe_truncation(subject, shown_count, vehicle_count, ["first", "vehicles"])
        },
    );
    let has_long_history = result
        .vehicles
        .iter()
        .any(|vehicle| result.revealed.count_records(vehicle.pseudonym) > MAX_MAPPED_RECORDS);
    let history_note = has_long_history.then(|| {
        format!(
            "The details of a vehicle have at most {MAX_MAPPED_RECORDS} of its records; records.csv has all."
        )
    });
    Visualizations {
        base_layer: result.catalog.build_base_layer(),
        plots: vec![plot_timeline(result)],
        truncation_notes: notes.into_iter().chain([history_note]).flatten().collect(),
        ..Visualizations::default()
    }
}

/// Plots a row for each vehicle or, for the passes of a single vehicle, for each checkpoint.
fn plot_timeline(result: &SearchResult) -> Plot {
    let vehicles = &result.vehicles[..result.vehicles.len().min(MAX_TIMELINE_VEHICLES)];
    let mut points = Vec::new();
    let mut is_downsampled = false;
    for vehicle in vehicles {
        let step = compute_step(
            result.revealed.count_records(vehicle.pseudonym),
            MAX_TIMELINE_POINTS / vehicles.len(),
        );
        is_downsampled |= step > 1;
        let passes = if vehicles.len() == 1 { result.revealed.get_pass_rows(vehicle.pseudonym) } else { &[] };
        for (index, record) in result.iter_records(vehicle).enumerate().step_by(step) {
            let pass = passes.get(index).and_then(|row| row.resolve_names(&result.catalog));
            points.push((
                record.wall_clock.format_iso(None),
                pass.map_or(vehicle.name.as_str(), |pass| pass.checkpoint),
            ));
        }
    }
    let axes = [Scale::Time.to_axis(""), Scale::Names.to_axis("")];
    Plot {
        note: is_downsampled.then_some("Only a sample of the records is drawn; records.csv has all."),
        ..Plot::new("Timeline", PlotType::Dots, axes, [Series::from_points(points)])
    }
}
