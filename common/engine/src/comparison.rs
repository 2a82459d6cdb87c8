//! The hook through which a stage compares its result with an earlier one (`--since`).

use serde_json::{Map, Value};

use super::{StageOutput, TableValue};
use myrmex_model::Result;

/// The tables of a result: an earlier job's files, or the current job's tables in memory.
pub trait StoredResult {
    /// Returns the values of `columns` for each row of `table`. A result that is read from files has
    /// only [`TableValue::Text`], in which formulas are escaped.
    fn read_columns(&self, table: &str, columns: &[&str]) -> Result<Vec<Vec<TableValue>>>;

    /// The metrics of its summary.
    fn metrics(&self) -> &Map<String, Value>;
}

/// What a stage has loaded from an earlier result.
pub trait Baseline: Send + Sync {
    /// Adds the changes from the baseline to `current` to `output`. `name` describes the baseline.
    fn report_changes(&self, name: &str, current: &dyn StoredResult, output: &mut StageOutput) -> Result<()>;
}

pub type BaselineLoader = fn(&dyn StoredResult) -> Result<Box<dyn Baseline>>;
