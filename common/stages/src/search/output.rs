//! The tables and sentences of `search`.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::id_matcher::IdMatch;
use super::matching::{Matches, VehicleMatch};
use super::params::Params;
use super::result::{FoundRecord, FoundVehicle, SearchResult};
use super::visualization;
use crate::shared::reveal::NamedPass;
use myrmex_engine::{MarkType, StageOutput, Table};
use myrmex_model::format::{format_count, format_thousands};
use myrmex_model::track::CoordinateSystem;
use myrmex_model::vehicle::Pseudonym;

const MAX_LISTED_VALUES: usize = 20;

pub struct Report<'a> {
    pub params: &'a Params,
    pub matches: &'a Matches,
    pub suggestions: &'a [(Pseudonym, VehicleMatch)],
    /// The indexes of the visits that have no pass.
    pub empty_visits: &'a [usize],
}

impl Report<'_> {
    pub fn build_output(&self, result: SearchResult) -> StageOutput {
        let result = Arc::new(result);
        let evidence = visualization::build_evidence(&result);
        let matches = self.build_match_table(&result);
        let records = build_record_table(&result);
        let metrics = [("vehicles", matches.row_count), ("records", records.row_count)];
        let summary_lines = vec![self.format_summary_line(&result, records.row_count)];
        let mut tables = vec![
            matches.with_map_layer(MarkType::Lines, "records", move |row, _| evidence.build_geometry(row)),
            records,
        ];
        tables.extend((!self.suggestions.is_empty()).then(|| self.build_suggestion_table(&result)));
        StageOutput {
            summary_lines,
            hints: self.build_hints(&result),
            tables,
            primary_table: "matches",
            metrics: metrics.into_iter().map(|(name, count)| (name.into(), json!(count))).collect(),
            visualizations: visualization::build_visualizations(&result),
            ..StageOutput::default()
        }
    }

    fn describe_query(&self, id_match: Option<IdMatch>) -> Option<String> {
        id_match.map(|(_, index)| self.params.describe_value(index as usize))
    }

    /// An erasure finds the result by its column `pseudonym`.
    fn build_match_table(&self, result: &SearchResult) -> Table {
        let format_time = |record: Option<FoundRecord<'_>>| record.map(|record| record.format_time());
        Table::from_items("matches", &result.vehicles)
            .with_column("vehicle", |vehicle| vehicle.name.as_str())
            .with_column("records", |vehicle| result.revealed.count_records(vehicle.pseudonym))
            .with_column("first", |vehicle| format_time(result.iter_records(vehicle).next()))
            .with_column("last", |vehicle| format_time(result.iter_records(vehicle).next_back()))
            .with_column("sites", |vehicle| {
                BTreeSet::from_iter(result.iter_records(vehicle).map(|record| record.site)).len()
            })
            .with_column("match", |vehicle| vehicle.id_match.map(|(kind, _)| kind.name()))
            .with_column("query", |vehicle| self.describe_query(vehicle.id_match))
            .with_column("pseudonym", |vehicle| vehicle.pseudonym.to_string())
            .build()
    }

    fn build_suggestion_table(&self, result: &SearchResult) -> Table {
        Table::from_items("suggestions", self.suggestions)
            .with_column("vehicle", |(vehicle, _)| result.revealed.get_display_name(*vehicle))
            .with_column("records", |(_, entry)| entry.record_count)
            .with_column("query", |(_, entry)| self.describe_query(entry.id_match))
            .with_column("pseudonym", |(vehicle, _)| vehicle.to_string())
            .build()
    }

    /// It names no vehicle, since the coordinator stores it as the job's message.
    fn format_summary_line(&self, result: &SearchResult, record_count: usize) -> String {
        let noun = result.kind.record_noun();
        let records = || result.vehicles.iter().flat_map(|vehicle| result.iter_records(vehicle));
        let first = records().min_by_key(|record| record.wall_clock);
        let Some((first, last)) = first.zip(records().max_by_key(|record| record.wall_clock)) else {
            let searched = format_count(result.catalog.count_records(), noun);
            return format!("No vehicle matches the search, among {searched}.");
        };
        format!(
            "Found {}, with {} from {} to {}{}.",
            format_count(result.vehicles.len(), "vehicle"),
            format_count(record_count, noun),
            first.format_time(),
            last.format_time(),
            if self.params.visited.is_empty() || self.params.all_records { "" } else { " in the visits" }
        )
    }

    fn build_hints(&self, result: &SearchResult) -> Vec<String> {
        let params = self.params;
        let mut hints = Vec::new();
        let (first, last) = result.catalog.get_time_span();
        for visit in self.empty_visits.iter().map(|&index| &params.visited[index]) {
            let qualifier = if params.vehicle.is_empty() { "" } else { " that matches --vehicle" };
            let mut hint = format!("The visit {visit} has no pass{qualifier}.");
            if visit.to <= first || visit.from > last {
                hint += &format!(
                    " The records are from {} to {}.",
                    first.format_iso(None),
                    last.format_iso(None)
                );
            }
            hints.push(hint);
        }
        if !result.vehicles.is_empty() {
            hints.extend(self.describe_unmatched_values());
        } else if !self.suggestions.is_empty() {
            let names =
                self.suggestions.iter().map(|&(vehicle, _)| result.revealed.get_display_name(vehicle));
            hints.push(format!("The nearest spellings are {}.", Vec::from_iter(names).join(", ")));
        } else if params.visited.is_empty() {
            hints.push("Try ? for an uncertain character, * for several, or --fuzzy.".into());
        } else if self.empty_visits.is_empty() {
            hints.push(
                "Each visit has passes, but no vehicle made all of them. Try longer or fewer visits.".into(),
            );
        }
        hints
    }

    fn describe_unmatched_values(&self) -> Option<String> {
        let indexes = 0..self.params.vehicle.len();
        let unmatched =
            Vec::from_iter(indexes.filter(|&index| !self.matches.matched_values.contains(&(index as u32))));
        let listed = unmatched.iter().take(MAX_LISTED_VALUES).map(|&index| self.params.describe_value(index));
        (!unmatched.is_empty()).then(|| {
            format!(
                "Nothing matches {} of the {} of --vehicle: {}{}.",
                format_thousands(unmatched.len() as u64),
                format_count(self.params.vehicle.len(), "value"),
                Vec::from_iter(listed).join(", "),
                if unmatched.len() > MAX_LISTED_VALUES { " and more" } else { "" }
            )
        })
    }
}

/// A row of `records.csv`.
struct RecordIndex {
    result: Arc<SearchResult>,
    vehicle: usize,
    /// Among the records of the vehicle.
    record: usize,
}

impl RecordIndex {
    fn get_vehicle(&self) -> &FoundVehicle {
        &self.result.vehicles[self.vehicle]
    }

    fn get_record(&self) -> FoundRecord<'_> {
        self.result.get_record(self.get_vehicle().pseudonym, self.record)
    }

    fn get_pass(&self) -> Option<NamedPass<'_>> {
        self.result.revealed.get_pass_rows(self.get_vehicle().pseudonym)[self.record]
            .resolve_names(&self.result.catalog)
    }

    fn get_position(&self) -> [f64; 2] {
        self.result.revealed.get_fix_rows(self.get_vehicle().pseudonym)[self.record].position()
    }
}

fn build_record_table(result: &Arc<SearchResult>) -> Table {
    let rows = result.vehicles.iter().enumerate().flat_map(|(vehicle, entry)| {
        let records = 0..result.revealed.count_records(entry.pseudonym);
        records.map(move |record| RecordIndex { result: result.clone(), vehicle, record })
    });
    let table = Table::from_items("records", rows)
        .with_column("vehicle", |row| row.get_vehicle().name.clone())
        .with_column("time", |row| row.get_record().format_time());
    let table = if result.kind.is_fixes() {
        let [x, y] = CoordinateSystem::from_record_kind(result.kind).axis_names();
        table.with_column(x, |row| row.get_position()[0]).with_column(y, |row| row.get_position()[1])
    } else {
        table
            .with_column("checkpoint", |row| row.get_pass().map(|pass| pass.checkpoint.to_owned()))
            .with_column("direction", |row| row.get_pass().map(|pass| pass.direction.to_owned()))
            .with_column("speed", |row| row.get_pass().and_then(|pass| pass.row.speed.to_kmh()))
            .with_column("colour", |row| row.get_pass().map(|pass| pass.colour.to_owned()))
    };
    table
        .with_column("site", |row| row.get_record().site.to_owned())
        .with_column("vehicle_as_read", |row| row.get_record().read.to_owned())
        .build_lazy()
}
