//! The tables and summary text of the `outliers` stage.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;

use super::dates::{AnomalousTravel, VisitedCheckpoint};
use super::params::Params;
use super::scoring::{Anomaly, Outlier, ScoredAnomaly, find_furthest};
use crate::classes::Clustering;
use crate::plates::CorrectionStats;
use crate::shared::evidence::Evidence;
use crate::shared::presentation::{
    MAX_FINDINGS, build_metrics, format_iso_date, format_name_list, format_p_value,
};
use crate::shared::reveal::{PassRow, RevealResponse};
use myrmex_engine::{
    Finding, MarkType, Plot, PlotType, Point, Row, RowGeometry, Scale, Series, StageOutput, Table,
    TableValue, Visualizations,
};
use myrmex_model::format::{compute_ratio, format_count, round_to_decimals};
use myrmex_model::vehicle::Pseudonym;

/// The results of the stage, before formatting.
pub struct OutlierResult {
    pub params: Params,
    pub clustering: Clustering,
    pub corrections: CorrectionStats,
    pub ranking: Vec<Outlier>,
    pub dates: BTreeMap<Pseudonym, AnomalousTravel>,
    pub revealed: RevealResponse,
}

impl OutlierResult {
    pub fn into_output(self) -> StageOutput {
        let anomalous = || self.ranking.iter().enumerate().filter(|(_, outlier)| !outlier.reasons.is_empty());
        let rows_with_evidence: Vec<usize> =
            anomalous().take(self.params.evidence).map(|(row, _)| row).collect();
        let evidence = rows_with_evidence.iter().map(|&row| self.collect_evidence(&self.ranking[row]));
        let evidence = Evidence::from_passes("outlier", (&self.clustering.catalog, &self.revealed), evidence);
        let findings = anomalous().take(MAX_FINDINGS).map(|(row, outlier)| self.build_finding(outlier, row));
        let mut output = StageOutput {
            summary_lines: vec![
                format!(
                    "{} with at least {} are ranked. For {}, some travel is rarer than 1 in 10 by chance.",
                    format_count(self.ranking.len(), "vehicle"),
                    format_count(self.params.min_trips, "trip"),
                    format_count(anomalous().count(), "vehicle"),
                ),
                self.clustering.format_summary_line(),
            ],
            hints: self.build_hint().into_iter().collect(),
            findings: findings.collect(),
            primary_table: "outliers",
            visualizations: self.build_visualization(),
            metrics: self.clustering.build_metrics(),
            ..StageOutput::default()
        };
        output.summary_lines.extend(self.corrections.format_summary_line());
        output.metrics.extend(build_metrics([
            ("ranked", json!(self.ranking.len())),
            ("with_reason", json!(anomalous().count())),
        ]));

        let result = Arc::new(self);
        let shared_result = result.clone();
        let evidence_table = evidence.to_table();
        let build_geometry = move |row: usize, _: Row<'_>| {
            let evidence_geometry =
                rows_with_evidence.binary_search(&row).map(|rank| evidence.build_geometry(rank));
            RowGeometry {
                paths: Vec::from_iter(
                    shared_result.get_furthest_point(&shared_result.ranking[row]).map(|point| vec![point]),
                ),
                ..evidence_geometry.unwrap_or_default()
            }
        };
        let outliers = result.build_outlier_table();
        output.tables =
            vec![outliers.with_map_layer(MarkType::Lines, "score", build_geometry), evidence_table];
        output
    }

    fn build_visualization(&self) -> Visualizations {
        // Sample ranks in steps of about 10%, which are evenly spaced on a logarithmic axis.
        let ranks = std::iter::successors(Some(1), |rank| Some(rank + 1 + rank / 10));
        let scores = ranks
            .map_while(|rank: usize| Some((rank, round_to_decimals(self.ranking.get(rank - 1)?.score, 2))));
        let axes = [Scale::Log.to_axis("rank"), Scale::Linear.to_axis("score")];
        let plots = vec![Plot::new("Score by rank", PlotType::Line, axes, [Series::from_points(scores)])];
        Visualizations {
            base_layer: self.clustering.catalog.build_base_layer(),
            plots,
            ..Visualizations::default()
        }
    }

    /// Returns a checkpoint that `outlier` passed in its furthest anomalous zone, if all sites allow that.
    fn get_furthest_checkpoint(&self, outlier: &Outlier) -> Option<&VisitedCheckpoint> {
        let checkpoint = self.dates.get(&outlier.vehicle)?.checkpoint.as_ref();
        checkpoint.filter(|_| self.clustering.catalog.policy.may_locate(1))
    }

    fn get_furthest_point(&self, outlier: &Outlier) -> Option<Point> {
        let catalog = &self.clustering.catalog;
        let checkpoint = self.get_furthest_checkpoint(outlier)?;
        let site = &catalog.sites[catalog.get_site_index(&checkpoint.site).ok()?];
        catalog.get_point(*site.checkpoints.get(checkpoint.index as usize)?)
    }

    fn get_anomalous_travel(&self, outlier: &Outlier) -> (u32, Vec<String>) {
        let travel = self.dates.get(&outlier.vehicle);
        travel
            .map(|travel| (travel.pass_count, travel.dates.iter().copied().map(format_iso_date).collect()))
            .unwrap_or_default()
    }

    fn describe_anomaly(&self, outlier: &Outlier, reason: &ScoredAnomaly) -> String {
        match &reason.anomaly {
            Anomaly::Hours { from, count, trips } => format!(
                "{} between {from:02}:00 and {:02}:00, outside its usual hours",
                format_count(trips.len(), "trip"),
                (from + count) % 24
            ),
            Anomaly::Excursions(excursions) => {
                let metres = find_furthest(excursions.iter()).and_then(|excursion| excursion.metres);
                let zone_count = BTreeSet::from_iter(excursions.iter().map(|excursion| excursion.zone)).len();
                format!(
                    "{} {} its usual roads{}",
                    format_count(reason.day_count, "day"),
                    metres.map_or_else(
                        || format!("at {} off", format_count(zone_count, "checkpoint")),
                        |metres| format!(
                            "up to {} km from",
                            round_to_decimals(metres / 1000.0, (metres < 9950.0).into())
                        )
                    ),
                    self.get_furthest_checkpoint(outlier)
                        .map_or_default(|checkpoint| format!(", around {}", checkpoint.name)),
                )
            }
            Anomaly::Abandoned(trips) => {
                format!("{} where and when hardly anyone drives", format_count(trips.len(), "trip"))
            }
        }
    }

    fn build_outlier_table(self: &Arc<Self>) -> Table {
        struct OutlierRow {
            rank: usize,
            anomalous_pass_count: u32,
            dates: String,
        }
        let result = self.clone();
        let create_row = move |rank: usize| {
            let (pass_count, dates) = result.get_anomalous_travel(&result.ranking[rank]);
            OutlierRow { rank, anomalous_pass_count: pass_count, dates: dates.join(" ") }
        };
        Table::from_fn("outliers", self.ranking.len(), create_row)
            .with_shared_column("vehicle", self, |result, row| {
                result.revealed.get_display_name(result.ranking[row.rank].vehicle)
            })
            .with_shared_column("score", self, |result, row| {
                round_to_decimals(result.ranking[row.rank].score, 2)
            })
            .with_shared_column("reason", self, |result, row| {
                result.format_reasons(&result.ranking[row.rank])
            })
            .with_shared_column("odds", self, |result, row| {
                result.ranking[row.rank]
                    .reasons
                    .first()
                    .map(|reason| round_to_decimals(reason.significance, 1))
            })
            .with_column("odd_passes", |row| row.anomalous_pass_count)
            .with_shared_column("passes", self, |result, row| result.ranking[row.rank].pass_count)
            .with_shared_column("trips", self, |result, row| result.ranking[row.rank].trip_count)
            .with_column("dates", |row| row.dates.clone())
            .build_lazy()
    }

    fn format_reasons(&self, outlier: &Outlier) -> String {
        let reasons: Vec<String> =
            outlier.reasons.iter().map(|reason| self.describe_anomaly(outlier, reason)).collect();
        if reasons.is_empty() { "nothing beyond chance".into() } else { reasons.join("; ") }
    }

    fn build_finding(&self, outlier: &Outlier, row: usize) -> Finding {
        let reason = |reason: &ScoredAnomaly| {
            (
                "Reason",
                format!(
                    "{}; {}",
                    self.describe_anomaly(outlier, reason),
                    format_p_value(reason.significance)
                ),
            )
        };
        let (pass_count, dates) = self.get_anomalous_travel(outlier);
        let percent = 100.0 * compute_ratio(pass_count.into(), outlier.pass_count.into());
        let travel =
            format!("{pass_count} of its {} ({percent:.0}%)", format_count(outlier.pass_count, "pass"));
        Finding {
            title: format!("{}: score {:.1}", self.revealed.get_display_name(outlier.vehicle), outlier.score),
            details: outlier
                .reasons
                .iter()
                .map(reason)
                .chain([("Odd", travel), ("Dates", format_name_list(dates))])
                .collect(),
            row: Some(("outliers", row)),
        }
    }

    /// Returns all passes of `outlier` on the dates of its anomalous trips.
    fn collect_evidence(&self, outlier: &Outlier) -> (TableValue, Vec<&PassRow>) {
        let travel = self.dates.get(&outlier.vehicle);
        let is_anomalous =
            |row: &&PassRow| travel.is_some_and(|travel| travel.dates.contains(&row.wall_clock.epoch_day()));
        (
            self.revealed.get_display_name(outlier.vehicle).into(),
            self.revealed.get_pass_rows(outlier.vehicle).iter().filter(is_anomalous).collect(),
        )
    }

    fn build_hint(&self) -> Option<String> {
        if !self.ranking.is_empty() {
            return self.clustering.build_hint();
        }
        Some(format!(
            "No vehicle made {}, so none has habits to break; the data covers {}. Try more data, or a \
             lower --min-trips. If an id lasts for one visit, the classes stage shows what is unusual in the traffic.",
            format_count(self.params.min_trips, "trip"),
            format_count(self.clustering.catalog.count_days_spanned(), "day"),
        ))
    }
}
