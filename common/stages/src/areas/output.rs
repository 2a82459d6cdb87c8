//! Builds the tables and summary lines of `areas`, which `similar` also reports.

use serde_json::json;

use super::clustering::AreaClustering;
use super::kmeans::MAX_AUTO_K;
use super::lloyd::DenseArea;
use super::nearest::decode_fixed_point;
use myrmex_engine::{
    BaseLayer, Feature, Finding, Layer, MarkType, Plot, PlotType, RouteStop, Row, RowGeometry, Scale,
    StageOutput, Table,
};
use myrmex_model::format::{compute_ratio, format_count, round_to_decimals};
use myrmex_model::geometry::Position;

const MAX_FINDINGS: usize = 5;

impl DenseArea {
    /// Returns the root mean square distance of the area's fixes from its centre.
    fn compute_radius_metres(&self) -> f64 {
        round_to_decimals((self.sums.get_squared_error_m2() / self.sums.fix_count as f64).sqrt(), 1)
    }
}

impl AreaClustering {
    fn get_coordinates(&self, area: &DenseArea) -> [f64; 2] {
        self.coordinate_system.to_coordinates(decode_fixed_point(area.centre))
    }

    /// Returns the polyline through the centres of the areas with these indexes, or `None` on a plane.
    pub fn build_path(&self, areas: &[u32]) -> Option<Vec<Position>> {
        let position = |&index: &u32| {
            self.coordinate_system
                .to_map_position(self.get_coordinates(self.lloyd_result.areas.get(index as usize)?))
        };
        areas.iter().map(position).collect()
    }

    /// Returns the row geometry through the centres of the areas with these indexes.
    pub fn build_geometry(&self, areas: &[u32]) -> RowGeometry {
        let create_stop = |&index: &u32| RouteStop {
            name: format!("area {}", index + 1),
            time: String::new(),
            position: self.lloyd_result.areas.get(index as usize).map(|area| self.get_coordinates(area)),
        };
        RowGeometry::from_stops(areas.iter().map(create_stop).collect())
    }

    /// Returns a base layer of the cells used for seeding.
    fn build_base_layer(&self) -> BaseLayer {
        let samples: Vec<(usize, &f32)> = self.samples.weights.iter().enumerate().collect();
        let get_position = |index: usize| {
            self.coordinate_system.to_coordinates(decode_fixed_point(self.samples.points.get(index)))
        };
        let density = BaseLayer::downsample(&samples).map(|&(index, &fixes)| (get_position(index), fixes));
        BaseLayer { density: density.collect(), ..BaseLayer::default() }
    }

    pub(super) fn build_findings(&self) -> Vec<Finding> {
        let build_finding = |(area, number): (&DenseArea, usize)| {
            let [x, y] = self.get_coordinates(area);
            let fixes = format_count(area.sums.fix_count, "fix");
            let vehicles = format_count(area.sums.vehicle_count, "vehicle");
            Finding {
                title: format!("Area {number}: {fixes} of {vehicles}"),
                details: vec![(
                    "Where",
                    format!("{x:.5}, {y:.5}, with a radius of {} m", area.compute_radius_metres()),
                )],
                row: Some(("areas", number - 1)),
            }
        };
        self.lloyd_result.areas.iter().zip(1..=MAX_FINDINGS).map(build_finding).collect()
    }

    /// Adds the areas to `output` as a table and a layer, with summary lines, metrics and hints.
    pub fn write_summary(&self, output: &mut StageOutput) {
        let areas = &self.lloyd_result.areas;
        let fixes = areas.iter().fold(0, |sum, area| area.sums.fix_count.saturating_add(sum));
        let error =
            areas.iter().fold(0.0, |sum, area| sum + area.sums.get_squared_error_m2()) / fixes.max(1) as f64;
        let suppressed_fraction = compute_ratio(
            self.cleaning_stats.clean_fixes.saturating_sub(fixes),
            self.cleaning_stats.clean_fixes,
        );
        output.summary_lines.push(format!(
            "Found {} among {}, which lie {:.1} m from their centres (root mean square).",
            format_count(areas.len(), "area"),
            format_count(fixes, "fix"),
            error.sqrt(),
        ));
        output.metrics.extend([
            ("k".into(), self.k.into()),
            ("areas".into(), areas.len().into()),
            ("mean_squared_error".into(), round_to_decimals(error, 3).into()),
            ("lloyd_rounds".into(), self.lloyd_result.round_count.into()),
            ("fixes_withheld_share".into(), round_to_decimals(suppressed_fraction, 6).into()),
        ]);
        output.visualizations.base_layer = self.build_base_layer();
        self.add_area_table(output);
        self.add_k_selection(output);
        if suppressed_fraction > 0.0 {
            let percent = 100.0 * suppressed_fraction;
            output.summary_lines.push(format!(
                "The sites withheld {percent:.2}% of the fixes, in areas of too few vehicles or of one dominant vehicle."
            ));
        }
        if areas.len() < self.k && fixes > 0 {
            let reason =
                if suppressed_fraction > 0.0 { "too few vehicles in them" } else { "no place of their own" };
            output.hints.push(format!(
                "Of {} areas, {} had {reason}: try a lower --k.",
                self.k,
                self.k - areas.len()
            ));
        } else if fixes == 0 && suppressed_fraction > 0.0 {
            output
                .hints
                .push("No site has enough vehicles in one area. Try a lower --k, or a longer time.".into());
        }
        if self.lloyd_result.reached_max_rounds {
            output.hints.push("The centres were still moving in the last round: raise --max-rounds.".into());
        }
    }

    fn add_area_table(&self, output: &mut StageOutput) {
        let mut features = Vec::new();
        for (area, index) in self.lloyd_result.areas.iter().zip(0u32..) {
            let radius = area.compute_radius_metres();
            let sums = area.sums;

            let properties = json!({ "area": index + 1, "fixes": sums.fix_count, "vehicles": sums.vehicle_count, "radius_metres": radius });
            features.extend(self.build_path(&[index]).map(|path| Feature { path, properties }));
        }
        let [x, y] = self.coordinate_system.axis_names();
        let table = Table::from_items(
            "areas",
            self.lloyd_result.areas.iter().map(|area| (area, self.get_coordinates(area))),
        )
        .with_row_number("area")
        .with_column(x, |&(_, [x, _])| x)
        .with_column(y, |&(_, [_, y])| y)
        .with_column("fixes", |(area, _)| area.sums.fix_count)
        .with_column("vehicles", |(area, _)| area.sums.vehicle_count)
        .with_column("radius_metres", |(area, _)| area.compute_radius_metres())
        .build();
        let axes = [Scale::Linear.to_axis("area"), Scale::Linear.to_axis("fixes")];
        output.visualizations.plots.push(Plot::new(
            "Fixes in each area",
            PlotType::Bars,
            axes,
            [table.build_series("area", "fixes")],
        ));
        let radii: Vec<f64> = self.lloyd_result.areas.iter().map(DenseArea::compute_radius_metres).collect();
        let circle = move |index: usize, row: Row<'_>| RowGeometry {
            radius: Some(radii[index]),
            ..RowGeometry::from_points(row.get_point([x, y]))
        };
        output.tables.push(table.with_map_layer(MarkType::Lines, "fixes", circle));
        output.layers.push(Layer { name: "areas", features });
    }

    fn add_k_selection(&self, output: &mut StageOutput) {
        if self.errors.is_empty() {
            return;
        }
        let reason = if self.k == MAX_AUTO_K {
            "it is the most that is tried, and the error was still falling faster than it would for evenly spread fixes"
        } else {
            "beyond it, more areas lower the error little faster than they would for evenly spread fixes"
        };
        output.summary_lines.push(format!("k = {} was chosen: {reason} (k.csv). --k sets another.", self.k));
        let table = Table::from_items("k", self.errors.iter().copied())
            .with_column("k", |&(k, _)| k)
            .with_column("mean_squared_error", |&(_, error)| round_to_decimals(error, 3))
            .with_column("times_k", |&(k, error)| round_to_decimals(k as f64 * error, 3))
            .build();
        let axes = [Scale::Log.to_axis("k"), Scale::Log.to_axis("mean squared error, in m²")];
        let plot = Plot::new(
            "How k was chosen",
            PlotType::Line,
            axes,
            [table.build_series("k", "mean_squared_error")],
        );
        output
            .visualizations
            .plots
            .push(Plot { rule: Some((self.k.into(), format!("k = {}", self.k))), ..plot });
        output.tables.push(table);
    }
}
