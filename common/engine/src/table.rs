//! Output tables, and the geometry of their rows. The types are mutually recursive: a row's geometry may
//! hold a table of evidence.

use std::sync::Arc;

use serde::Serialize;

use crate::{LayerStyle, MarkType, Plot, Point, RouteStop, Series, TableValue, Trace};

type GeometryBuilder = dyn Fn(usize, Row<'_>) -> RowGeometry + Send + Sync;

/// An output table, built with [`Table::from_items`] or [`Table::from_fn`].
#[derive(Clone)]
pub struct Table {
    pub name: &'static str,
    pub columns: Vec<&'static str>,
    pub row_count: usize,
    build_row: Arc<dyn Fn(usize) -> Vec<TableValue> + Send + Sync>,
    pub layer_style: Option<LayerStyle>,
    geometry_builder: Option<Arc<GeometryBuilder>>,
}

impl Table {
    pub(crate) fn new(
        name: &'static str,
        columns: Vec<&'static str>,
        row_count: usize,
        build_row: impl Fn(usize) -> Vec<TableValue> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name,
            columns,
            row_count,
            build_row: Arc::new(build_row),
            layer_style: None,
            geometry_builder: None,
        }
    }

    /// Returns a table with the name and columns of `self`, and its rows followed by those of `others`.
    pub fn concat_rows<'a>(&'a self, others: impl IntoIterator<Item = &'a Self>) -> Self {
        let tables = std::iter::once(self)
            .chain(others)
            .inspect(|table| debug_assert_eq!(table.columns, self.columns));
        let rows: Vec<_> =
            tables.flat_map(|table| (0..table.row_count).map(|index| table.row(index))).collect();
        Self::new(self.name, self.columns.clone(), rows.len(), move |index| rows[index].clone())
    }

    pub fn row(&self, index: usize) -> Vec<TableValue> {
        (self.build_row)(index)
    }

    /// Builds a series from the columns named `x` and `y`.
    pub fn build_series(&self, x: &str, y: &str) -> Series {
        let [x, y] = [x, y].map(|column| {
            let index = self.columns.iter().position(|name| *name == column);
            index.unwrap_or_else(|| panic!("table {} has no column {column}", self.name))
        });
        let rows = (0..self.row_count).map(|index| self.row(index));
        Series::from_points(rows.map(|values| (values[x].clone(), values[y].clone())))
    }

    /// Draws all rows on the map, weighted by the column `weight`. A row's geometry is built from its index
    /// and values only if a report shows it.
    pub fn with_map_layer(
        self,
        mark_type: MarkType,
        weight: &'static str,
        build_geometry: impl Fn(usize, Row<'_>) -> RowGeometry + Send + Sync + 'static,
    ) -> Self {
        debug_assert!(self.columns.contains(&weight), "{} has no column {weight}", self.name);
        Self { layer_style: Some(LayerStyle { mark_type, weight }), ..self.with_row_geometry(build_geometry) }
    }

    /// Draws a row only when it is selected, for rows that would overlap on the map.
    pub fn with_row_geometry(
        self,
        build_geometry: impl Fn(usize, Row<'_>) -> RowGeometry + Send + Sync + 'static,
    ) -> Self {
        Self { geometry_builder: Some(Arc::new(build_geometry)), ..self }
    }

    pub fn build_geometry(&self, index: usize, values: &[TableValue]) -> Option<RowGeometry> {
        self.geometry_builder
            .as_ref()
            .map(|build_geometry| build_geometry(index, Row { columns: &self.columns, values }))
    }
}

/// The values of one row of a [`Table`], by column name.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    columns: &'a [&'static str],
    values: &'a [TableValue],
}

impl<'a> Row<'a> {
    /// Returns the value in `column`, or `None` if the table has no such column.
    pub fn get(self, column: &str) -> Option<&'a TableValue> {
        self.values.get(self.columns.iter().position(|name| *name == column)?)
    }

    /// Converts the 1-based number in `column` to a 0-based index.
    ///
    /// # Panics
    ///
    /// If `column` does not hold a positive count.
    pub fn get_index(self, column: &str) -> usize {
        match self.get(column) {
            Some(&TableValue::Count(number @ 1..)) => number as usize - 1,
            value => panic!("column {column} holds {value:?}, expected a 1-based number"),
        }
    }

    /// Returns the point in the columns `[x, y]`, or `None` unless both hold numbers.
    pub fn get_point(self, columns: [&str; 2]) -> Option<Point> {
        match columns.map(|column| self.get(column)) {
            [Some(&TableValue::Number(x)), Some(&TableValue::Number(y))] => Some([x, y]),
            _ => None,
        }
    }
}

/// The map geometry and charts of one row. Only `paths` and `radius` are drawn until the row is selected.
#[derive(Clone, Default, Serialize)]
pub struct RowGeometry {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<Vec<Point>>,
    /// The radius of a dot, or half the side of a square, in metres.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub radius: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stops: Vec<RouteStop>,
    /// Drawn instead of `paths`, unless they are faint.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub traces: Vec<Trace>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub plots: Vec<Plot>,
    #[serde(skip)]
    pub evidence: Option<Table>,
}

impl RowGeometry {
    /// Builds one path through `points`, or an empty geometry if there are none.
    pub fn from_points(points: impl IntoIterator<Item = Point>) -> Self {
        let path = Vec::from_iter(points);
        Self { paths: Vec::from_iter((!path.is_empty()).then_some(path)), ..Self::default() }
    }

    pub fn from_stops(stops: Vec<RouteStop>) -> Self {
        let route = Self::from_points(stops.iter().filter_map(|stop| stop.position));
        Self { stops, ..route }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn geometry_and_series_read_columns_by_name() {
        let table = Table::from_items("points", [(1.5, Some(2.5)), (3.0, None)])
            .with_column("y", |&(_, y)| y)
            .with_column("group", |&(_, y)| if y.is_some() { 2u32 } else { 1 })
            .with_column("x", |&(x, _)| x)
            .build()
            .with_row_geometry(|index, row| {
                assert_eq!(row.get_index("group"), 1 - index);
                assert_eq!(row.get("z"), None);
                RowGeometry::from_points(row.get_point(["x", "y"]))
            });
        let build_paths = |index| table.build_geometry(index, &table.row(index)).unwrap().paths;
        assert_eq!(build_paths(0), [[[1.5, 2.5]]]);
        assert!(build_paths(1).is_empty());
        assert_eq!(table.build_series("group", "x").y, [1.5.into(), 3.0.into()]);
    }
}
