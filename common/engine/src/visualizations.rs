//! The parts of a result that only its report shows.

use crate::{BaseLayer, HeatMap, Plot, Table};

/// The maps and charts that a report shows in addition to the tables.
#[derive(Default)]
pub struct Visualizations {
    pub base_layer: BaseLayer,
    pub heat: Option<HeatMap>,
    pub plots: Vec<Plot>,
    /// Tables that appear only in the report, and in no file.
    pub tables: Vec<Table>,
    /// A note for each visualization that shows only part of its data.
    pub truncation_notes: Vec<String>,
}
