//! Builds the tables and summary lines of `similar`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use super::grouping::TripGroup;
use super::routes::RoutedTrip;
use crate::areas::AreaClustering;
use crate::shared::presentation::plot_size_distribution;
use crate::shared::reveal::RevealResponse;
use myrmex_engine::{Feature, Finding, Layer, MarkType, RowGeometry, StageOutput, Table, TableBuilder};
use myrmex_model::format::{compute_ratio, format_count, format_thousands, round_to_decimals};

const MAX_FINDINGS: usize = 10;

/// Aggregate statistics of a set of trips.
struct TripStats {
    trip_count: usize,
    vehicle_count: usize,
    mean_metres: f64,
    mean_seconds: f64,
}

impl TripStats {
    /// `trips` must be sorted by vehicle, and the indexes in `members` must be ascending.
    fn from_members(members: &[usize], trips: &[RoutedTrip]) -> Self {
        let all = || members.iter().map(|&member| &trips[member].trip);
        let mean = |sum: f64| round_to_decimals(sum / members.len() as f64, 1);
        Self {
            trip_count: members.len(),
            vehicle_count: members.chunk_by(|&a, &b| trips[a].trip.vehicle == trips[b].trip.vehicle).count(),
            mean_metres: mean(all().map(|trip| trip.length_metres()).sum()),
            mean_seconds: mean(all().map(|trip| trip.duration_seconds()).sum()),
        }
    }

    fn add_columns<'a, T: 'a>(table: TableBuilder<'a, (T, Self)>) -> TableBuilder<'a, (T, Self)> {
        table
            .with_column("trips", |(_, stats)| stats.trip_count)
            .with_column("vehicles", |(_, stats)| stats.vehicle_count)
            .with_column("mean_metres", |(_, stats)| stats.mean_metres)
            .with_column("mean_seconds", |(_, stats)| stats.mean_seconds)
    }
}

fn format_route(route: &[u32]) -> String {
    route.iter().map(|area| (area + 1).to_string()).collect::<Vec<_>>().join(" > ")
}

pub fn build_output(
    trips: Vec<RoutedTrip>,
    groups: &[TripGroup],
    clustering: &AreaClustering,
    revealed: RevealResponse,
    has_zone: bool,
) -> StageOutput {
    let mut output = StageOutput { primary_table: "routes", ..StageOutput::default() };
    let numbered = groups.iter().zip(1usize..);
    let members: Vec<_> =
        numbered.flat_map(|(group, number)| group.members.iter().map(move |&trip| (number, trip))).collect();
    add_summary(&trips, groups.len(), members.len(), &mut output);
    let geometries: Arc<[RowGeometry]> =
        groups.iter().map(|group| clustering.build_geometry(&trips[group.leader].route)).collect();
    add_route_table(&trips, groups, clustering, geometries.clone(), &mut output);
    let group_sizes = groups.iter().map(|group| group.members.len() as u64);
    output.visualizations.plots.push(plot_size_distribution(
        "Groups by size",
        ["trips", "groups"],
        group_sizes,
    ));
    add_flow_table(&trips, clustering, &mut output);
    let trips = Arc::new(trips);
    let similar = Table::from_items("similar", members)
        .with_column("group", |&(group, _)| group)
        .with_column("trip", |&(_, index)| index + 1)
        .with_shared_column("vehicle", &trips, move |trips, &(_, index)| {
            revealed.get_display_name(trips[index].trip.vehicle)
        })
        .with_shared_column("start", &trips, move |trips, &(_, index)| {
            trips[index].trip.start.to_value(has_zone)
        })
        .with_shared_column("end", &trips, move |trips, &(_, index)| trips[index].trip.end.to_value(has_zone))
        .with_shared_column("metres", &trips, |trips, &(_, index)| trips[index].trip.length_metres())
        .with_shared_column("route", &trips, |trips, &(_, index)| format_route(&trips[index].route))
        .build_lazy();
    output
        .tables
        .insert(0, similar.with_row_geometry(move |_, row| geometries[row.get_index("group")].clone()));
    output
}

fn add_summary(trips: &[RoutedTrip], group_count: usize, grouped_count: usize, output: &mut StageOutput) {
    let [suppressed_count, single_area_count] =
        [0, 1].map(|areas| trips.iter().filter(|trip| trip.route.len() == areas).count());
    let suppressed_fraction = compute_ratio(suppressed_count as u64, trips.len() as u64);
    output.summary_lines.push(format!(
        "Found {} of similar trips, with {} of {}. {} kept within one area.",
        format_count(group_count, "group"),
        format_thousands(grouped_count as u64),
        format_count(trips.len(), "trip"),
        format_count(single_area_count, "trip"),
    ));
    if suppressed_count > 0 {
        output.summary_lines.push(format!(
            "The sites withheld the routes of {:.2}% of the trips, between areas that too few vehicles link.",
            100.0 * suppressed_fraction
        ));
    }
    output.metrics.extend([
        ("groups".into(), group_count.into()),
        ("trips".into(), trips.len().into()),
        ("trips_in_groups".into(), grouped_count.into()),
        ("trips_within_one_area".into(), single_area_count.into()),
        ("routes_withheld_share".into(), round_to_decimals(suppressed_fraction, 6).into()),
    ]);
    let hints = if 2 * single_area_count > trips.len() {
        "Most trips keep within one area, so they have no route to compare: raise --k."
    } else if 2 * suppressed_count > trips.len() {
        "Most routes were withheld. With a lower --k, more vehicles share their first and last area."
    } else if group_count == 0 && !trips.is_empty() {
        "No trips share their ends, length and way. Try a lower --k, or a higher --eps."
    } else {
        return;
    };
    output.hints.push(hints.into());
}

fn add_route_table(
    trips: &[RoutedTrip],
    groups: &[TripGroup],
    clustering: &AreaClustering,
    geometries: Arc<[RowGeometry]>,
    output: &mut StageOutput,
) {
    let mut rows = Vec::new();
    let mut features = Vec::new();
    for (group, number) in groups.iter().zip(1usize..) {
        let stats = TripStats::from_members(&group.members, trips);
        let route = &trips[group.leader].route;
        let route_text = format_route(route);

        let properties = json!({ "group": number, "trips": stats.trip_count, "vehicles": stats.vehicle_count, "route": route_text });
        features.extend(clustering.build_path(route).map(|path| Feature { path, properties }));
        output.findings.extend((number <= MAX_FINDINGS).then(|| Finding {
            title: format!(
                "Group {number}: {} by {}",
                format_count(stats.trip_count, "trip"),
                format_count(stats.vehicle_count, "vehicle")
            ),
            details: vec![
                ("Areas", route_text),
                (
                    "Average",
                    format!("{:.2} km in {:.1} min", stats.mean_metres / 1e3, stats.mean_seconds / 60.0),
                ),
            ],
            row: Some(("routes", number - 1)),
        }));
        rows.push((route, stats));
    }
    let table = Table::from_items("routes", rows)
        .with_row_number("group")
        .with_column("origin", |(route, _)| route[0] + 1)
        .with_column("destination", |(route, _)| route[route.len() - 1] + 1);
    let table = TripStats::add_columns(table).with_column("route", |(route, _)| format_route(route)).build();
    output.tables.push(table.with_map_layer(MarkType::Lines, "trips", move |row, _| geometries[row].clone()));
    output.layers.push(Layer { name: "routes", features });
}

fn add_flow_table(trips: &[RoutedTrip], clustering: &AreaClustering, output: &mut StageOutput) {
    let mut flows = BTreeMap::<[u32; 2], Vec<usize>>::new();
    for (index, ends) in
        trips.iter().enumerate().filter_map(|(index, trip)| Some((index, trip.get_endpoints()?)))
    {
        flows.entry(ends).or_default().push(index);
    }
    let mut flows: Vec<_> =
        flows.into_iter().map(|(ends, members)| (ends, TripStats::from_members(&members, trips))).collect();
    flows.sort_by_key(|(_, stats)| Reverse(stats.trip_count));
    let mut features = Vec::new();
    let mut arcs = Vec::new();
    for &(ends, ref stats) in &flows {
        arcs.push(clustering.build_geometry(if ends[0] == ends[1] { &ends[..1] } else { &ends }));
        let [origin, destination] = ends.map(|area| area + 1);

        let properties = json!({ "origin": origin, "destination": destination, "trips": stats.trip_count });
        features.extend(
            clustering
                .build_path(&ends)
                .filter(|_| origin != destination)
                .map(|path| Feature { path, properties }),
        );
    }
    let table = Table::from_items("flows", flows)
        .with_column("origin", |([origin, _], _)| origin + 1)
        .with_column("destination", |([_, destination], _)| destination + 1);
    let table = TripStats::add_columns(table).build();
    output.tables.push(table.with_map_layer(MarkType::Arcs, "trips", move |row, _| arcs[row].clone()));
    output.layers.push(Layer { name: "flows", features });
}
