//! Builds the tables, map layer and summary lines of `trips`.

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::json;

use super::phase::{Stay, TripPartial, TripRequest, build_trip_columns, get_endpoint_columns};
use super::{GapThreshold, Trip, TripOptions};
use crate::shared::fix_sources::FixSources;
use crate::shared::presentation::plot_by_day_and_hour;
use crate::shared::reveal::RevealResponse;
use myrmex_engine::{BaseLayer, Feature, Layer, MarkType, RowGeometry, StageOutput, Table};
use myrmex_model::format::{format_count, round_to_decimals};
use myrmex_model::geometry::Position;
use myrmex_model::track::CoordinateSystem;

/// More stays make the map unreadable. The table has all of them.
const MAX_MAP_STAYS: usize = 2000;

pub fn build_output(
    sources: &FixSources,
    request: &TripRequest,
    gap_threshold: &GapThreshold,
    partial: TripPartial,
    revealed: RevealResponse,
) -> StageOutput {
    let TripPartial { cleaning_stats, stats, trips, stays } = partial;
    let options = &request.segmenter.options;
    let has_zone = sources.has_zone;
    let revealed = Arc::new(revealed);
    let trip_count = trips.len();
    let hours = aggregate_by_hour(trips.iter().map(|(trip, _)| trip));
    let mut output = StageOutput { primary_table: "trips", ..StageOutput::default() };
    let vehicle_count = trips.chunk_by(|a, b| a.0.vehicle == b.0.vehicle).count();
    let kilometres = trips.iter().fold(0.0, |sum, (trip, _)| sum + trip.length_metres()) / 1e3;
    let mut summary_line =
        format!("Found {} by {}", format_count(trip_count, "trip"), format_count(vehicle_count, "vehicle"));
    if let Some(hour) = (0..24).rev().max_by_key(|&hour| hours[hour].0).filter(|_| trip_count > 0) {
        summary_line += &format!(
            ", {:.1} km long on average; most begin in the hour from {hour:02}:00",
            kilometres / trip_count as f64
        );
    }
    let TripOptions { stay_radius, stay_time, stay_silence, .. } = options;
    output.summary_lines.extend([
        summary_line + ".",
        format!(
            "Found {}: within {stay_radius} for {stay_time} or more, and never silent for over {stay_silence}.",
            format_count(stats.stays, "stay")
        ),
    ]);
    output.metrics.extend([
        ("trips".into(), trip_count.into()),
        ("vehicles".into(), vehicle_count.into()),
        ("stays".into(), stats.stays.into()),
        ("kilometres".into(), round_to_decimals(kilometres, 3).into()),
    ]);

    let ends =
        BaseLayer::downsample(&trips).filter_map(|(_, ends)| Some((ends.as_ref()?[0].to_coordinates(), 1.0)));
    output.visualizations.base_layer.density = ends.collect();
    let departures = hours.iter().enumerate().map(|(hour, &(trips, _))| (0, hour, trips));
    output.visualizations.plots.extend(plot_by_day_and_hour(
        "Trips by the hour in which they begin",
        "trips",
        1,
        departures,
    ));

    let endpoint_columns = get_endpoint_columns(sources.coordinate_system);

    output.tables.push(
        Table::from_items("trips", trips)
            .with_row_number("trip")
            .with_shared_column("vehicle", &revealed, |revealed, (trip, _)| {
                revealed.get_display_name(trip.vehicle)
            })
            .with_columns(build_trip_columns(sources.coordinate_system, has_zone))
            .build_lazy()
            .with_map_layer(MarkType::Arcs, "metres", move |_, row| {
                RowGeometry::from_points(
                    endpoint_columns.into_iter().filter_map(|columns| row.get_point(columns)),
                )
            }),
    );
    if request.sends_positions {
        output.layers.extend(
            (sources.coordinate_system == CoordinateSystem::Geographic)
                .then(|| build_longest_stays_layer(&stays, &revealed)),
        );
        let position_columns = sources.coordinate_system.axis_names();

        output.tables.push(
            Table::from_items("stays", stays)
                .with_row_number("stay")
                .with_column("vehicle", move |stay| revealed.get_display_name(stay.vehicle))
                .with_columns(Stay::build_columns(sources.coordinate_system, has_zone))
                .build_lazy()
                .with_map_layer(MarkType::Lines, "seconds", move |_, row| {
                    RowGeometry::from_points(row.get_point(position_columns))
                }),
        );
    } else {
        output.summary_lines.push(
            "Stays and the ends of trips are at their sites, in tables/job-N/ under each node's data directory. \
             They come with the result only if every site has places = true in its policy."
                .into(),
        );
    }
    output.tables.push(
        Table::from_items("hours", hours.iter().enumerate())
            .with_column("hour", |&(hour, _)| hour)
            .with_column("trips", |(_, (trip_count, _))| *trip_count)
            .with_column("kilometres", |(_, (_, metres))| round_to_decimals(metres / 1e3, 3))
            .build(),
    );
    gap_threshold.write_summary(&mut output);
    stats.write_summary(trip_count, options, &mut output);
    sources.write_summary(&cleaning_stats, &request.cleaning, &mut output);
    output
}

/// Returns the number of trips that start in each local hour, and their total length in metres.
fn aggregate_by_hour<'a>(trips: impl Iterator<Item = &'a Trip>) -> [(u64, f64); 24] {
    let mut hours = [(0, 0.0); 24];
    for trip in trips {
        let (trip_count, metres) = &mut hours[trip.start.wall_clock().hour_of_day()];
        *trip_count += 1;
        *metres += trip.length_metres();
    }
    hours
}

fn build_longest_stays_layer(stays: &[Stay], revealed: &RevealResponse) -> Layer {
    let key = |(index, stay): (usize, &Stay)| {
        (Reverse(stay.end.instant.saturating_duration_since(stay.start.instant)), index)
    };
    let mut order: Vec<_> = stays.iter().enumerate().map(key).collect();
    order.sort_unstable();
    let feature = |&(_, index): &(_, usize)| {
        let Stay { vehicle, start, end, position, .. } = stays[index];
        let [lon, lat] = position.to_coordinates();
        let properties = json!({ "stay": index + 1, "vehicle": revealed.get_display_name(vehicle), "seconds": start.seconds_until(end) });
        Feature { path: vec![Position { lon, lat }], properties }
    };
    Layer { name: "stays", features: order.iter().take(MAX_MAP_STAYS).map(feature).collect() }
}
