//! `--since`: loads a previous result, and compares a new result with it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use myrmex_engine::{Baseline, StageEntry, StageOutput, StoredResult, Table, TableValue};
use myrmex_model::Error;
use myrmex_model::record_filter::RecordFilter;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::layout::SUMMARY_FILE;
use super::summary::{Summary, option_to_param_key};

pub struct PreviousResult {
    /// The display name, such as `job 12`.
    name: String,
    summary: PreviousSummary,
    baseline: Box<dyn Baseline>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PreviousSummary {
    stage: String,
    complete: bool,
    pseudonyms: bool,
    key: Option<String>,
    params: Value,
    #[serde(rename = "scope")]
    filter: RecordFilter,
    inferred: Vec<PreviousInference>,
    #[serde(rename = "figures")]
    metrics: Map<String, Value>,
    sites: Vec<PreviousSite>,
}

#[derive(Deserialize)]
struct PreviousInference {
    option: String,
}

#[derive(Deserialize)]
struct PreviousSite {
    name: String,
}

impl PreviousResult {
    /// `read_file` returns the content of a result file by name.
    pub fn from_files(
        name: String,
        stage: StageEntry,
        read_file: impl Fn(&str) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        let read = || {
            let load_baseline =
                stage.comparison.with_context(|| format!("{} finds no groups to compare", stage.name))?;
            let summary: PreviousSummary = serde_json::from_slice(&read_file(SUMMARY_FILE)?)?;
            ensure!(summary.complete, "the result is partial, so existing groups would be reported as new");
            ensure!(
                summary.stage == stage.name,
                "it is a result of {}, not of {}",
                summary.stage,
                stage.name
            );
            let baseline = load_baseline(&ResultFiles { read_file: &read_file, metrics: &summary.metrics })?;
            Ok((summary, baseline))
        };
        let (summary, baseline) = read().with_context(|| format!("cannot compare with {name}"))?;
        Ok(Self { name, summary, baseline })
    }

    pub fn from_directory(directory: &Path, stage: StageEntry) -> Result<Self> {
        let read_file =
            |name: &str| std::fs::read(directory.join(name)).with_context(|| format!("cannot read {name}"));
        Self::from_files(format!("the result in {}", directory.display()), stage, read_file)
    }

    /// Adds the changes to `output`. Returns hints: why the comparison was skipped, or which differences
    /// between the jobs may explain the changes.
    pub(super) fn compare_results(&self, summary: &Summary, output: &mut StageOutput) -> Result<Vec<String>> {
        let Self { name, summary: previous, baseline } = self;
        let skip_reason = if !summary.complete {
            Some("this result is partial, so groups would seem gone that are not")
        } else if previous.pseudonyms != summary.pseudonyms {
            Some("one result has pseudonyms, and the other real ids")
        } else {
            (previous.key != summary.key).then_some("the sites have another pseudonym key now")
        };
        if let Some(skip_reason) = skip_reason {
            return Ok(vec![format!("Nothing was compared with {name}: {skip_reason}.")]);
        }
        let current = ResultTables {
            tables: [&output.tables[..], &output.private_tables].concat(),
            metrics: &summary.metrics,
        };
        baseline.report_changes(name, &current, output)?;
        let same_sites =
            previous.sites.iter().map(|site| &site.name).eq(summary.sites.iter().map(|site| &site.name));
        // A value that both jobs inferred depends on the data, and does not count as a parameter difference.
        let mut previous_params = previous.params.clone();
        for parameter in &summary.inferred {
            let key = option_to_param_key(parameter.option);
            let was_inferred = previous.inferred.iter().any(|inference| inference.option == parameter.option);
            if let Some(value) = previous_params.get_mut(&key).filter(|_| was_inferred) {
                *value = summary.params[&key].clone();
            }
        }
        let params_differ = previous_params != summary.params;
        let differing = [
            (!same_sites).then_some("sites"),
            params_differ.then_some("parameters"),
            (!previous.filter.has_same_classes(&summary.filter)).then_some("vehicle classes"),
            (!previous.filter.has_same_checkpoints(&summary.filter)).then_some("checkpoints"),
        ];
        let format_hint = |what| {
            format!("The {what} differ from those of {name}, which alone can make groups new or gone.")
        };
        Ok(differing.into_iter().flatten().map(format_hint).collect())
    }
}

/// The tables and metrics of the current job.
struct ResultTables<'a> {
    tables: Vec<Table>,
    metrics: &'a Map<String, Value>,
}

impl StoredResult for ResultTables<'_> {
    fn read_columns(&self, name: &str, columns: &[&str]) -> myrmex_model::Result<Vec<Vec<TableValue>>> {
        let table = self.tables.iter().find(|table| table.name == name);
        let table = table.ok_or_else(|| Error::Invalid(format!("the stage output has no table {name}")))?;
        let indices = find_column_indices(&table.columns, columns)
            .map_err(|error| Error::Invalid(format!("table {name}: {error}")))?;
        let select_values = |row: Vec<TableValue>| indices.iter().map(|&index| row[index].clone()).collect();
        Ok((0..table.row_count).map(|index| select_values(table.row(index))).collect())
    }

    fn metrics(&self) -> &Map<String, Value> {
        self.metrics
    }
}

/// A previous result's summary metrics, and a function that reads its files by name.
struct ResultFiles<'a, F> {
    read_file: F,
    metrics: &'a Map<String, Value>,
}

impl<F: Fn(&str) -> Result<Vec<u8>>> StoredResult for ResultFiles<'_, F> {
    fn read_columns(&self, table: &str, columns: &[&str]) -> myrmex_model::Result<Vec<Vec<TableValue>>> {
        let name = format!("{table}.csv");
        (self.read_file)(&name)
            .and_then(|text| select_columns(&text, columns).context(name))
            .map_err(|error| Error::Invalid(format!("{error:#}")))
    }

    fn metrics(&self) -> &Map<String, Value> {
        self.metrics
    }
}

fn select_columns(text: &[u8], columns: &[&str]) -> Result<Vec<Vec<TableValue>>> {
    let mut table = csv::Reader::from_reader(text);
    let indices = find_column_indices(&Vec::from_iter(table.headers()?), columns)?;
    let row = |record: csv::StringRecord| indices.iter().map(|&index| record[index].into()).collect();
    table.records().map(|record| Ok(row(record?))).collect()
}

fn find_column_indices(header: &[&str], columns: &[&str]) -> Result<Vec<usize>> {
    let find_index = |name: &&str| {
        header
            .iter()
            .position(|column| column == name)
            .with_context(|| format!("the header has no column {name}"))
    };
    columns.iter().map(find_index).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::result::files::write_csv;

    #[test]
    fn a_table_in_memory_has_typed_values_and_its_csv_file_has_escaped_text() {
        let table = Table::from_items("values", [()])
            .with_column("text", |()| "=A,\"1\"")
            .with_column("count", |()| 7u32)
            .with_column("number", |()| -0.25)
            .build();
        let directory = tempfile::tempdir().unwrap();
        write_csv(&directory.path().join("values.csv"), &table).unwrap();
        let metrics = &Map::new();
        let read_file = |name: &str| Ok(std::fs::read(directory.path().join(name))?);
        let columns = ["number", "count", "text"];
        let from_file = ResultFiles { read_file, metrics }.read_columns("values", &columns).unwrap();
        let in_memory =
            ResultTables { tables: vec![table], metrics }.read_columns("values", &columns).unwrap();
        assert_eq!(from_file, [["-0.25", "7", "'=A,\"1\""].map(TableValue::from)]);
        assert_eq!(in_memory, [[TableValue::Number(-0.25), TableValue::Count(7), "=A,\"1\"".into()]]);
    }
}
