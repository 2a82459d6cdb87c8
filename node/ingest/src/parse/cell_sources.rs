//! Where the cells of a derived row come from: columns of the source row, or constants.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Context, Result};
use myrmex_model::vehicle::normalise_plate;
use myrmex_storage::parse_cache::ParseCache;

use super::flags::FlagKind;
use super::placeholders::Placeholders;
use super::positions::parse_coordinate_cell;
use super::time_text::find_date;
use super::values::{CellResult, is_null_cell, parse_vehicle};
use crate::row::{Row, TypedValue};
use crate::schema::column_mapping::{Field, RecordLayout};
use crate::schema::names::get_degree_divisor;
use crate::schema::roles::Role;
use crate::source::file_names::derive_vehicle_id;

/// A field, resolved for one table.
pub(super) enum CellSource {
    Column {
        cell_index: usize,
        /// The divisor of scaled degrees, or 1.
        divisor: f64,
        flag_kind: FlagKind,
    },
    Constant(String),
}

impl CellSource {
    pub(super) fn get_cell<'a>(&'a self, row: &Row<'a>) -> &'a [u8] {
        match self {
            Self::Column { cell_index, .. } => row.get_cell(*cell_index),
            Self::Constant(text) => text.as_bytes(),
        }
    }

    pub(super) fn get_typed_value(&self, row: &Row<'_>) -> Option<TypedValue> {
        if let Self::Column { cell_index, .. } = self { row.get_typed_value(*cell_index) } else { None }
    }

    pub(super) fn parse_coordinate(&self, row: &Row<'_>) -> CellResult<f64> {
        let value = parse_coordinate_cell(self.get_typed_value(row), self.get_cell(row))?;
        Ok(if let Self::Column { divisor, .. } = self { value / divisor } else { value })
    }

    pub(super) fn is_marked_invalid(&self, row: &Row<'_>, cache: &mut FlagCache) -> bool {
        let kind = if let Self::Column { flag_kind, .. } = self { *flag_kind } else { FlagKind::Validity };
        let cell = self.get_cell(row);
        cache[kind as usize].get_or_parse(cell, || kind.is_invalid(cell))
    }
}

/// Whether a cell marks its row as invalid, by `FlagKind`.
pub(super) type FlagCache = [ParseCache<bool>; 3];

/// The sources of each role of one record, indexed by role.
pub(super) struct RecordSources([Vec<CellSource>; Role::COUNT]);

impl RecordSources {
    pub(super) fn new(layout: &RecordLayout, path: &Path) -> Result<Self> {
        let mut sources = Self(std::array::from_fn(|_| Vec::new()));
        for (&role, fields) in layout {
            sources.0[role as usize] =
                fields.iter().map(|field| resolve_field(field, role, path)).collect::<Result<_>>()?;
        }
        Ok(sources)
    }

    /// Returns the cell of `role`, or its cells joined.
    pub(super) fn get_text<'a>(
        &'a self,
        role: Role,
        row: &Row<'a>,
        placeholders: Option<&Placeholders>,
    ) -> Cow<'a, [u8]> {
        match self.get_sources(role) {
            [source] => source.get_cell(row).into(),
            sources => join_cells(role, sources, row, placeholders).into(),
        }
    }

    pub(super) fn get_sources(&self, role: Role) -> &[CellSource] {
        &self.0[role as usize]
    }

    pub(super) fn get_first_cell<'a>(&'a self, role: Role, row: &Row<'a>) -> &'a [u8] {
        self.get_sources(role).first().map_or(&[], |source| source.get_cell(row))
    }
}

fn resolve_field(field: &Field, role: Role, path: &Path) -> Result<CellSource> {
    Ok(match field {
        Field::Column { cell_index, name, .. } => CellSource::Column {
            cell_index: *cell_index,
            divisor: get_degree_divisor(name).unwrap_or(1.0),
            flag_kind: FlagKind::from_name(name),
        },
        Field::Path(part) if role == Role::Date => {
            let name = derive_vehicle_id(path, *part);
            let date = find_date(&name)
                .with_context(|| format!("the name {name} has no date such as 2024-03-14"))?;
            CellSource::Constant(date.into())
        }
        Field::Path(part) => CellSource::Constant(derive_vehicle_id(path, *part)),
        Field::Partition { value, .. } | Field::Literal(value) => CellSource::Constant(value.clone()),
    })
}

/// Joins the cells of a role that has several fields. A missing or placeholder first cell is returned alone, so
/// that it is still recognized.
fn join_cells(
    role: Role,
    sources: &[CellSource],
    row: &Row<'_>,
    placeholders: Option<&Placeholders>,
) -> Vec<u8> {
    let mut joined = Vec::new();
    for (index, source) in sources.iter().enumerate() {
        let cell = source.get_cell(row);
        let id = (role == Role::Vehicle).then(|| parse_vehicle(cell));
        let is_placeholder = |id: &str| {
            placeholders.is_some_and(|list| list.get_reject_reason(&normalise_plate(id)).is_some())
        };
        match &id {
            Some(Err(_)) => return cell.to_vec(),
            Some(Ok(id)) if index == 0 && is_placeholder(id) => return cell.to_vec(),
            _ if is_null_cell(cell) && index == 0 => return cell.to_vec(),
            _ if is_null_cell(cell) => continue,
            _ if index > 0 => joined.push(if matches!(role, Role::Time | Role::Speed) { b' ' } else { b'/' }),
            _ => {}
        }
        joined
            .extend_from_slice(id.as_ref().and_then(|id| id.as_ref().ok()).map_or(cell, |id| id.as_bytes()));
    }
    joined
}
