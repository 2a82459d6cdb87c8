//! A stage's results, in a form that the coordinator can write without knowing the stage.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::{Table, Visualizations};
use myrmex_model::geometry::Position;

#[derive(Default)]
pub struct StageOutput {
    /// The result in a few sentences.
    pub summary_lines: Vec<String>,
    /// If little was found: the likely reason, and what to try.
    pub hints: Vec<String>,
    /// The parameters that no option set and the stage derived from the data.
    pub inferred: Vec<InferredParameter>,
    /// The most important results, in order.
    pub findings: Vec<Finding>,
    /// The main table comes first.
    pub tables: Vec<Table>,
    /// Tables about all vehicles, which only the owner of the records receives as files. On a cluster they
    /// stay in the coordinator's store, for `--since`. No report shows them.
    pub private_tables: Vec<Table>,
    /// The name of the table that the report opens with.
    pub primary_table: &'static str,
    pub layers: Vec<Layer>,
    /// Machine-readable metrics.
    pub metrics: Map<String, Value>,
    pub visualizations: Visualizations,
}

/// A parameter value that a stage derived from the data.
#[derive(Clone, Debug, Serialize)]
pub struct InferredParameter {
    /// The long name of the option that overrides it, without the leading dashes.
    pub option: &'static str,
    /// The value as that option accepts it.
    pub value: String,
    /// The property of the data that determined the value, as a lowercase clause.
    pub reason: String,
}

#[derive(Serialize)]
pub struct Finding {
    pub title: String,
    /// A label and its text.
    pub details: Vec<(&'static str, String)>,
    /// The table and the index of the row that shows it.
    pub row: Option<(&'static str, usize)>,
}

/// Features with positions, to be written as GeoJSON.
pub struct Layer {
    pub name: &'static str,
    pub features: Vec<Feature>,
}

pub struct Feature {
    /// One position is a point; more are a line.
    pub path: Vec<Position>,
    pub properties: Value,
}
