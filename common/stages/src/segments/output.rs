//! Builds the table, map layer and summary lines of `segments`.

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::json;

use super::Params;
use super::corridor::Corridor;
use super::corridor_set::CorridorSet;
use super::features::SegmentFeatures;
use super::members::{MAX_SAMPLED_CLUSTERS, MAX_SAMPLED_MEMBERS};
use crate::shared::presentation;
use crate::shared::track_scan::report_cleaning;
use myrmex_engine::{Feature, Finding, Layer, MarkType, Row, RowGeometry, StageOutput, Table, Trace};
use myrmex_model::format::{format_count, format_thousands, round_to_decimals};

const MAX_FINDINGS: usize = 5;

/// The paper counts the clusters with more members than this.
const LARGE_CLUSTER_THRESHOLD: u64 = 5;

/// The map holds only the largest corridors, because a layer is built in memory.
const MAX_FEATURES: usize = 50_000;

impl Corridor {
    /// Equation 13.
    fn compute_osim(&self) -> f64 {
        round_to_decimals(self.similarity / self.segment_count as f64, 4)
    }
}

/// `members` has some segments of each of the largest corridors, the largest first.
pub fn build_output(
    mut result: CorridorSet,
    members: Vec<Vec<(u64, SegmentFeatures)>>,
    params: &Params,
) -> StageOutput {
    result.corridors.sort_by_key(|corridor| Reverse(corridor.segment_count));
    let corridors = &result.corridors;
    let suppressed_fraction = result.compute_suppressed_fraction();
    let large_count = corridors.partition_point(|corridor| corridor.segment_count > LARGE_CLUSTER_THRESHOLD);
    // Equation 14.
    let osim = corridors.iter().fold(0.0, |sum, corridor| sum + corridor.similarity)
        / result.count_clustered_segments().max(1) as f64;
    let metrics = [
        ("segments", json!(result.segment_count)),
        ("clusters", json!(corridors.len())),
        ("clusters_over_five", json!(large_count)),
        ("osim", json!(round_to_decimals(osim, 4))),
        ("local_clusters", json!(result.local_cluster_count)),
        ("withheld_share", json!(round_to_decimals(suppressed_fraction, 6))),
    ];
    let features = (0..corridors.len().min(MAX_FEATURES)).filter_map(|index| result.build_feature(index));
    let mut output = StageOutput {
        summary_lines: vec![format!(
            "At an ε of {}, {} make {}, {} of them with more than five segments. OSim is {osim:.3}.",
            params.rules.eps,
            format_count(result.count_clustered_segments(), "segment"),
            format_count(corridors.len(), "cluster"),
            format_thousands(large_count as u64),
        )],
        hints: build_hint(&result, params, large_count).into_iter().collect(),
        findings: (0..corridors.len().min(MAX_FINDINGS)).map(|index| result.build_finding(index)).collect(),
        primary_table: "segments",
        layers: vec![Layer { name: "segments", features: features.collect() }],
        metrics: presentation::build_metrics(metrics),
        ..StageOutput::default()
    };
    let sizes = corridors.iter().map(|corridor| corridor.segment_count);
    output.visualizations.plots.push(presentation::plot_size_distribution(
        "Clusters by size",
        ["segments", "clusters"],
        sizes,
    ));
    if members.iter().any(|members| members.len() == MAX_SAMPLED_MEMBERS)
        || (1..corridors.len()).contains(&members.len())
    {
        output.visualizations.truncation_notes.push(format!(
            "The map has up to {MAX_SAMPLED_MEMBERS} segments for each of the {MAX_SAMPLED_CLUSTERS} largest clusters."
        ));
    }
    if suppressed_fraction > 0.0 {
        let percent = 100.0 * suppressed_fraction;
        let line =
            format!("The sites withheld {percent:.2}% of the segments, in clusters of too few vehicles.");
        output.summary_lines.push(line);
    }
    report_cleaning(&result.cleaning_stats, &params.rasterize_options.cleaning, &mut output);

    let result = Arc::new(result);
    let geometry_source = result.clone();
    let build_geometry = move |index: usize, _: Row<'_>| {
        geometry_source.build_geometry(index, members.get(index).map_or(&[], Vec::as_slice))
    };
    output.tables.push(result.build_corridor_table().with_map_layer(
        MarkType::Lines,
        "segments",
        build_geometry,
    ));
    output
}

fn build_hint(result: &CorridorSet, params: &Params, large_count: usize) -> Option<String> {
    let min_arm = params.rules.key_points.min_arm;
    let max_gap = params.rasterize_options.max_gap;
    let or_slot = if params.slot.is_some() { " or --slot" } else { "" };
    if result.segment_count == 0 {
        Some(format!(
            "No vehicle moved {min_arm} along fixes at most {max_gap} apart, so there is no segment. For small \
             movements lower --min-arm and --eps; for rare fixes raise --max-gap."
        ))
    } else if result.compute_suppressed_fraction() > 0.5 {
        Some(format!("Most clusters hold too few vehicles to leave their site. Try a larger --eps{or_slot}."))
    } else {
        (large_count == 0)
            .then(|| format!("No cluster has more than five segments. Try a larger --eps{or_slot}."))
    }
}

impl CorridorSet {
    fn build_geometry(&self, index: usize, members: &[(u64, SegmentFeatures)]) -> RowGeometry {
        let line = RowGeometry::from_points(
            self.corridors[index].line.iter().map(|&point| self.coordinate_system.to_coordinates(point)),
        );
        if members.is_empty() {
            return line;
        }
        let segments = members.iter().map(|(_, features)| {
            features.get_endpoints().map(|end| self.coordinate_system.to_coordinates(end)).into()
        });
        let segments = Trace { name: "its segments".into(), paths: segments.collect(), is_faint: true };
        RowGeometry { traces: vec![segments], ..line }
    }

    fn format_slot(&self, corridor: &Corridor) -> Option<String> {
        self.slots.map(|slots| slots.format_start(corridor.slot))
    }

    fn get_endpoints(&self, Corridor { line, .. }: &Corridor) -> [[f64; 2]; 2] {
        [line[0], line[line.len() - 1]].map(|end| self.coordinate_system.to_coordinates(end))
    }

    fn build_corridor_table(self: &Arc<Self>) -> Table {
        let [from_x, from_y, to_x, to_y] = self
            .coordinate_system
            .select_value(["from_lon", "from_lat", "to_lon", "to_lat"], ["from_x", "from_y", "to_x", "to_y"]);
        let result = self.clone();
        Table::from_fn("segments", self.corridors.len(), move |index| {
            (index, result.get_endpoints(&result.corridors[index]))
        })
        .with_row_number("cluster")
        .with_shared_column("segments", self, |result, &(index, _)| result.corridors[index].segment_count)
        .with_shared_column("vehicles", self, |result, &(index, _)| result.corridors[index].vehicle_count)
        .with_shared_column("slot", self, |result, &(index, _)| result.format_slot(&result.corridors[index]))
        .with_shared_column("osim", self, |result, &(index, _)| result.corridors[index].compute_osim())
        .with_shared_column("metres", self, |result, &(index, _)| {
            round_to_decimals(result.corridors[index].compute_length_metres(), 1)
        })
        .with_shared_column("kmh", self, |result, &(index, _)| {
            round_to_decimals(result.corridors[index].mean.get_mean_kmh(), 1)
        })
        .with_column(from_x, |(_, [from, _])| from[0])
        .with_column(from_y, |(_, [from, _])| from[1])
        .with_column(to_x, |(_, [_, to])| to[0])
        .with_column(to_y, |(_, [_, to])| to[1])
        .build_lazy()
    }

    fn build_feature(&self, index: usize) -> Option<Feature> {
        let corridor = &self.corridors[index];
        let position =
            |&point| self.coordinate_system.to_map_position(self.coordinate_system.to_coordinates(point));
        let properties = json!({
            "cluster": index + 1,
            "segments": corridor.segment_count,
            "vehicles": corridor.vehicle_count,
            "slot": self.format_slot(corridor),
            "osim": corridor.compute_osim(),
            "kmh": round_to_decimals(corridor.mean.get_mean_kmh(), 1),
        });
        Some(Feature { path: corridor.line.iter().map(position).collect::<Option<_>>()?, properties })
    }

    fn build_finding(&self, index: usize) -> Finding {
        let corridor = &self.corridors[index];
        let [from, to] = self
            .get_endpoints(corridor)
            .map(|[x, y]| format!("{}, {}", round_to_decimals(x, 4), round_to_decimals(y, 4)));
        let line = format!(
            "{:.0} m from {from} to {to}, at {:.0} km/h",
            corridor.compute_length_metres(),
            corridor.mean.get_mean_kmh()
        );
        let segments = format_count(corridor.segment_count, "segment");
        let vehicles = format_count(corridor.vehicle_count, "vehicle");
        Finding {
            title: format!("Cluster {}: {segments} of {vehicles}", index + 1),
            details: [("Line", line)]
                .into_iter()
                .chain(self.format_slot(corridor).map(|slot| ("Slot", slot)))
                .collect(),
            row: Some(("segments", index)),
        }
    }
}
