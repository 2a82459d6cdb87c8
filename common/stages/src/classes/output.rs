//! The tables, map layer and summary text of the `classes` stage.

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::{Map, json};

use super::{Class, Clustering};
use crate::shared::presentation::{build_metrics, plot_by_day_and_hour, plot_size_distribution};
use crate::shared::reveal::RevealResponse;
use myrmex_engine::{
    Feature, Finding, Layer, MarkType, Plot, PlotType, RowGeometry, Scale, Series, StageOutput, Table,
    Visualizations,
};
use myrmex_model::format::{compute_ratio, format_count, round_to_decimals};
use myrmex_model::geometry::{Cartesian, Position};
use myrmex_model::time::{Cycle, DAY, Duration, HOUR, SECOND};

const MAX_FINDINGS: usize = 10;

pub fn build_output(mut clustering: Clustering, revealed: RevealResponse) -> StageOutput {
    clustering.classes.sort_by_key(|class| Reverse(class.record_count));
    let clustering = Arc::new(clustering);
    let findings = clustering.classes.iter().take(MAX_FINDINGS).enumerate();
    StageOutput {
        summary_lines: vec![clustering.format_summary_line()],
        hints: clustering.build_hint().into_iter().collect(),
        findings: findings.map(|(index, class)| clustering.build_finding(index, class)).collect(),
        primary_table: "classes",
        layers: vec![clustering.build_layer()],
        metrics: clustering.build_metrics(),
        visualizations: clustering.build_visualization(),
        tables: vec![clustering.build_class_table(revealed).with_map_layer(
            MarkType::Lines,
            "records",
            |_, row| RowGeometry::from_points(row.get_point(["lon", "lat"])),
        )],
        ..StageOutput::default()
    }
}

impl Clustering {
    fn get_abandoned_count(&self) -> u64 {
        self.rounds.last().map_or(0, |round| round.abandoned)
    }

    fn get_suppressed_fraction(&self) -> f64 {
        compute_ratio(self.rounds.last().map_or(0, |round| round.withheld), self.catalog.count_records())
    }

    /// Returns a sentence with a leading space, or an empty string if no pass was suppressed.
    pub fn format_suppression(&self) -> String {
        match 100.0 * self.get_suppressed_fraction() {
            0.0 => String::new(),
            percent => {
                format!(" The sites withheld {percent:.2}% of the passes, in classes of too few vehicles.")
            }
        }
    }

    /// Builds the report's table with one row for each round.
    pub fn build_round_table(&self) -> Table {
        Table::from_items("ant_rounds", &self.rounds)
            .with_column("round", |report| report.round)
            .with_column("classes", |report| report.classes)
            .with_column("put_down", |report| report.put_down)
            .with_column("abandoned", |report| report.abandoned)
            .with_column("withheld", |report| report.withheld)
            .with_column("path_budget", |report| report.path_budget)
            .with_column("centres_moved", |report| report.centres_moved)
            .build()
    }

    pub fn format_summary_line(&self) -> String {
        let suppression = self.format_suppression();
        format!(
            "{}The ants sorted {} into {}{} in {}{}, and abandoned {:.1}% as outliers.{suppression}",
            self.catalog.describe_fix_conversion(),
            format_count(self.catalog.count_records(), "pass"),
            format_count(self.classes.len(), "class"),
            match self.metric.cycle {
                Cycle::Day => " by time of day",
                Cycle::Week => " by time of the week",
                Cycle::None => "",
            },
            format_count(self.rounds.len(), "round"),
            if self.converged { "" } else { " (the limit)" },
            100.0 * compute_ratio(self.get_abandoned_count(), self.catalog.count_records()),
        )
    }

    pub fn build_hint(&self) -> Option<String> {
        let records = self.catalog.count_records();
        let symptom = match (self.get_abandoned_count(), self.classes.len() as u64) {
            (abandoned, _) if 2 * abandoned > records => "were abandoned",
            (_, classes) if 2 * classes > records => "are a class of their own",
            _ => return None,
        };
        let metric = &self.metric;
        let suggestion = match metric.cycle {
            _ if metric.plate > 1.0 => "--plate-weight 0: as it is, other vehicles are never neighbours",
            Cycle::Day => "a larger --radius or --time-scale",
            Cycle::Week | Cycle::None => "a larger --radius or --time-scale, or --cycle day",
        };
        Some(format!(
            "Most passes {symptom}: they have too few neighbours within the radius. Try {suggestion}."
        ))
    }

    pub fn build_metrics(&self) -> Map<String, serde_json::Value> {
        build_metrics([
            ("classes", json!(self.classes.len())),
            ("abandoned", json!(self.get_abandoned_count())),
            ("withheld_share", json!(round_to_decimals(self.get_suppressed_fraction(), 6))),
            ("converged", json!(self.converged)),
            ("ant_rounds", json!(self.rounds)),
        ])
    }

    fn build_visualization(&self) -> Visualizations {
        let days = if self.metric.cycle == Cycle::Week { 7 } else { 1 };
        let passes = self.classes.iter().map(|class| {
            let time = Duration::from_millis(class.time_ms as i64).rem_euclid(days * DAY);
            ((time / DAY) as usize, (time % DAY / HOUR) as usize, class.record_count)
        });

        let mut plots = Vec::from_iter(plot_by_day_and_hour(
            "Passes by the time of their class",
            "passes",
            days as usize,
            passes,
        ));
        plots.push(plot_size_distribution(
            "Classes by size",
            ["passes", "classes"],
            self.classes.iter().map(|class| class.record_count),
        ));
        plots.extend(self.plot_convergence());
        Visualizations { base_layer: self.catalog.build_base_layer(), plots, ..Visualizations::default() }
    }

    /// Plots the class count by round. Returns `None` for fewer than three rounds.
    pub fn plot_convergence(&self) -> Option<Plot> {
        let series = Series::from_points((1usize..).zip(self.rounds.iter().map(|round| round.classes)));
        let axes = [Scale::Linear.to_axis("round"), Scale::Linear.to_axis("classes")];
        (self.rounds.len() > 2).then(|| Plot::new("Classes round by round", PlotType::Line, axes, [series]))
    }

    fn format_class_time(&self, class: &Class) -> String {
        let time = (class.time_ms / SECOND.as_millis_f64()).round() as i64 * SECOND;
        self.metric.cycle.format_time(time)
    }

    fn get_checkpoint_name(&self, class: &Class) -> &str {
        &self.catalog.checkpoints[class.checkpoints[0].0 as usize].name
    }

    fn get_direction_name(&self, class: &Class) -> Option<&str> {
        let name =
            class.centre.labels.direction.map(|index| self.catalog.directions[index as usize].as_str());
        name.filter(|name| !name.is_empty())
    }

    fn build_class_table(self: &Arc<Self>, revealed: RevealResponse) -> Table {
        struct ClassRow {
            index: usize,
            position: Option<Position>,
        }
        let clustering = self.clone();
        let create_row = move |index: usize| {
            let centre = clustering.classes[index].centre.position;
            ClassRow { index, position: (centre != Cartesian::default()).then(|| centre.position()) }
        };
        Table::from_fn("classes", self.classes.len(), create_row)
            .with_row_number("class")
            .with_shared_column("records", self, |result, row| result.classes[row.index].record_count)
            .with_shared_column("time", self, |result, row| {
                result.format_class_time(&result.classes[row.index])
            })
            .with_shared_column("checkpoint", self, |result, row| {
                result.get_checkpoint_name(&result.classes[row.index]).to_owned()
            })
            .with_shared_column("direction", self, |result, row| {
                result.get_direction_name(&result.classes[row.index]).map(str::to_owned)
            })
            .with_column("lon", |row| row.position.map(|position| round_to_decimals(position.lon, 6)))
            .with_column("lat", |row| row.position.map(|position| round_to_decimals(position.lat, 6)))
            .with_shared_column("sites", self, |result, row| result.classes[row.index].site_count)
            .with_shared_column("speed", self, |result, row| {
                result.classes[row.index].centre.kmh.map(|kmh| round_to_decimals(kmh, 1))
            })
            .with_shared_column("colour", self, |result, row| {
                result.classes[row.index]
                    .centre
                    .labels
                    .colour
                    .map(|index| result.catalog.colours[index as usize].clone())
            })
            .with_shared_column("vehicle", self, move |result, row| {
                result.classes[row.index]
                    .centre
                    .labels
                    .plate
                    .map(|vehicle| revealed.get_display_name(vehicle))
            })
            .build_lazy()
    }

    fn build_finding(&self, index: usize, class: &Class) -> Finding {
        let direction =
            self.get_direction_name(class).map(|name| format!(", direction {name}")).unwrap_or_default();
        Finding {
            title: format!(
                "Class {}: {}, around {}",
                index + 1,
                format_count(class.record_count, "pass"),
                self.format_class_time(class)
            ),
            details: vec![("At", format!("{}{direction}", self.get_checkpoint_name(class)))],
            row: Some(("classes", index)),
        }
    }

    /// Builds a layer with one point for each checkpoint, because thousands of classes can share a position.
    fn build_layer(&self) -> Layer {
        #[derive(Clone, Default)]
        struct CheckpointTotals {
            class_count: u64,
            record_count: u64,
            largest_class: Option<usize>,
        }
        let mut totals = vec![CheckpointTotals::default(); self.catalog.checkpoints.len()];
        for (index, class) in self.classes.iter().enumerate() {
            for &(checkpoint, record_count) in &class.checkpoints {
                let CheckpointTotals { class_count, record_count: total_records, largest_class } =
                    &mut totals[checkpoint as usize];
                *class_count += 1;
                *total_records += record_count;
                *largest_class = largest_class.or(Some(index));
            }
        }
        let features = self.catalog.checkpoints.iter().zip(totals).filter_map(|(checkpoint, totals)| {
            let CheckpointTotals { class_count, record_count, largest_class } = totals;
            let largest = largest_class?;
            let properties = json!({
                "checkpoint": checkpoint.name,
                "classes": class_count,
                "records": record_count,
                "largest_class": largest + 1,
                "largest_class_time": self.format_class_time(&self.classes[largest]),
            });
            Some(Feature { path: vec![checkpoint.position?], properties })
        });
        Layer { name: "checkpoints", features: features.collect() }
    }
}
