//! Formats the location of a cell for tables, summary lines and maps.

use crate::shared::global_catalog::GlobalCatalog;
use myrmex_engine::{Feature, Row, RowGeometry, TableBuilder};
use myrmex_model::format::round_to_decimals;
use myrmex_model::grid::{CellId, Grid};

#[derive(Clone)]
pub struct CellLocator {
    grid: Grid,
    /// The names of the catalog's checkpoints, if any checkpoint lacks a position. Otherwise empty.
    checkpoints: Vec<String>,
}

impl CellLocator {
    pub fn new(catalog: &GlobalCatalog, grid: Grid) -> Self {
        let are_needed = catalog.positions.contains(&None);
        let names =
            catalog.checkpoints.iter().filter(|_| are_needed).map(|checkpoint| checkpoint.name.clone());
        Self { grid, checkpoints: names.collect() }
    }

    /// Adds the two columns of a cell's centre, which [`Self::get_centre`] returns.
    pub fn add_centre_columns<'a, T: 'a>(
        &self,
        table: TableBuilder<'a, T>,
        get_centre: fn(&T) -> Option<[f64; 2]>,
    ) -> TableBuilder<'a, T> {
        let [x, y] = self.grid.coordinate_system.axis_names();
        table
            .with_column(x, move |item| get_centre(item).map(|[x, _]| x))
            .with_column(y, move |item| get_centre(item).map(|[_, y]| y))
    }

    /// Adds the column `checkpoint` if any checkpoint lacks a position.
    pub fn add_checkpoint_column<'a, T: 'a>(
        &self,
        table: TableBuilder<'a, T>,
        get_cell_id: fn(&T) -> CellId,
    ) -> TableBuilder<'a, T> {
        if self.checkpoints.is_empty() {
            return table;
        }
        let locator = self.clone();
        table.with_column("checkpoint", move |item| {
            locator.get_checkpoint_name(get_cell_id(item)).map(str::to_owned)
        })
    }

    /// Returns a geometry callback for a table with the columns of [`Self::add_centre_columns`].
    pub fn create_geometry_builder(&self) -> impl Fn(usize, Row<'_>) -> RowGeometry + use<> {
        let radius = Some(self.grid.metres / 2.0);
        let centre_columns = self.grid.coordinate_system.axis_names();
        move |_, row| RowGeometry { radius, ..RowGeometry::from_points(row.get_point(centre_columns)) }
    }

    pub fn get_centre(&self, cell_id: CellId) -> Option<[f64; 2]> {
        cell_id.to_unlocated_checkpoint().is_none().then(|| self.grid.compute_centre(cell_id))
    }

    fn get_checkpoint_name(&self, cell_id: CellId) -> Option<&str> {
        self.checkpoints.get(cell_id.to_unlocated_checkpoint()? as usize).map(String::as_str)
    }

    pub fn format_location(&self, cell_id: CellId) -> String {
        match self.get_centre(cell_id) {
            Some([x, y]) => format!("{}, {}", round_to_decimals(x, 4), round_to_decimals(y, 4)),
            None => self.get_checkpoint_name(cell_id).unwrap_or_default().to_owned(),
        }
    }

    /// Returns `None` for a cell without a position on a map.
    pub fn build_feature(&self, cell_id: CellId, properties: serde_json::Value) -> Option<Feature> {
        Some(Feature {
            path: vec![self.grid.coordinate_system.to_map_position(self.get_centre(cell_id)?)?],
            properties,
        })
    }
}
