//! Rewrites rows that are not one record of single cells, so that the row parser handles only those that are.
//!
//! It splits a row of two passes, joins ids of several fields, inserts values from the path, converts positions
//! and applies the source's zones and validity flags. Tables with a direct mapping skip it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use myrmex_model::record::RecordKind;

use super::cell_sources::{FlagCache, RecordSources};
use super::derived_times::{TimeDeriver, ZoneCache};
use super::placeholders::Placeholders;
use super::positions::{parse_hemisphere, parse_point, validate_comma};
use super::reference_system::ReferenceSystem;
use super::rejects::RejectReason;
use super::timestamp_parser::TimestampParser;
use super::values::{CellResult, is_null_cell};
use crate::options::IngestOptions;
use crate::row::{RawTimestamp, Row, TypedValue};
use crate::row_batch::RowBatch;
use crate::schema::column_mapping::{ColumnMapping, TableKind};
use crate::schema::header_row::POINT_ROLES;
use crate::schema::roles::Role;

pub struct RowDeriver {
    /// The mapping of the rows as they are read.
    source_mapping: ColumnMapping,
    /// The role of each cell of a derived row.
    pub roles: Vec<Role>,
    records: Vec<RecordSources>,
    reference_system: Option<ReferenceSystem>,
    /// Whether the source's coordinates are planar, so that a comma may separate thousands.
    has_metres: bool,
    time_deriver: TimeDeriver,
}

/// One row for each record of a block.
pub struct DerivedRows<'r> {
    pub batch: RowBatch,
    /// For each derived row, the row that it comes from and the reason to reject it, if that is already known.
    pub sources: Vec<(Row<'r>, Option<RejectReason>)>,
}

impl RowDeriver {
    /// Returns `None` if the rows of the table at `path` need no rewriting.
    pub fn new(mapping: &ColumnMapping, options: &IngestOptions, path: &Path) -> Result<Option<Self>> {
        if mapping.is_direct() && options.crs.is_none() {
            return Ok(None);
        }
        let mut roles = Vec::new();
        for &role in mapping.layouts.iter().flat_map(BTreeMap::keys) {
            match role {
                Role::Ns | Role::Ew | Role::Valid | Role::Zone => {}
                _ if POINT_ROLES.contains(&role) => roles.extend([Role::Lon, Role::Lat]),
                _ => roles.push(role),
            }
        }
        roles.sort();
        roles.dedup();
        let records =
            mapping.layouts.iter().map(|layout| RecordSources::new(layout, path)).collect::<Result<_>>()?;
        let reference_system = options.crs.as_deref().map(ReferenceSystem::parse).transpose()?;
        let has_metres = mapping.table_kind == TableKind::Records(RecordKind::PlanarFixes)
            || reference_system.as_ref().is_some_and(ReferenceSystem::is_projected);
        Ok(Some(Self {
            source_mapping: mapping.clone(),
            roles,
            records,
            reference_system,
            has_metres,
            time_deriver: TimeDeriver::new(mapping),
        }))
    }

    pub fn derive_rows<'r>(
        &self,
        rows: impl Iterator<Item = Row<'r>>,
        placeholders: Option<&Placeholders>,
        time_parser: &mut TimestampParser,
    ) -> DerivedRows<'r> {
        let mut derived = DerivedRows { batch: RowBatch::new(), sources: Vec::new() };
        let (mut zone_cache, mut flag_cache) = (ZoneCache::default(), FlagCache::default());
        for row in rows.filter(|row| !row.is_blank()) {
            if row.is_unparsable() || !self.source_mapping.has_valid_width(&row) {
                self.roles.iter().for_each(|_| derived.batch.push_text(b""));
                derived.batch.end_row(row.line);
                derived.sources.push((row, Some(RejectReason::WrongColumnCount)));
                continue;
            }
            for (index, record) in self.records.iter().enumerate() {
                let time =
                    self.time_deriver.derive_time((&self.records, index), &row, time_parser, &mut zone_cache);
                self.push_record(record, &row, time.unwrap_or_default(), placeholders, &mut derived.batch);
                let mut flags = record.get_sources(Role::Valid).iter();
                let is_invalid = flags.any(|flag| flag.is_marked_invalid(&row, &mut flag_cache));
                derived.sources.push((row, is_invalid.then_some(RejectReason::MarkedInvalid).or(time.err())));
            }
        }
        derived
    }

    fn push_record(
        &self,
        record: &RecordSources,
        row: &Row<'_>,
        derived_time: Option<RawTimestamp>,
        placeholders: Option<&Placeholders>,
        batch: &mut RowBatch,
    ) {
        let mut position = None;
        for &role in &self.roles {
            match (role, record.get_sources(role), derived_time) {
                (Role::Lon | Role::Lat, ..) => {
                    match *position.get_or_insert_with(|| self.derive_position(record, row)) {
                        Ok(position) => {
                            batch.push_typed(TypedValue::Number(position[usize::from(role == Role::Lat)]))
                        }
                        // Each of these cells makes the row parser give the same reason.
                        Err(RejectReason::NoPosition) => batch.push_text(b""),
                        Err(RejectReason::ImpossiblePosition) => {
                            batch.push_typed(TypedValue::Number(f64::INFINITY))
                        }
                        Err(_) => batch.push_text(b"?"),
                    }
                }
                (Role::Time, _, Some(time)) => batch.push_typed(TypedValue::Time(time)),
                (_, [source], _) => match source.get_typed_value(row) {
                    Some(typed) => batch.push_typed(typed),
                    None => batch.push_text(source.get_cell(row)),
                },
                _ => batch.push_text(&record.get_text(role, row, placeholders)),
            }
        }
        batch.end_row(row.line);
    }

    fn derive_position(&self, record: &RecordSources, row: &Row<'_>) -> CellResult<[f64; 2]> {
        let point_role = POINT_ROLES.into_iter().find(|&role| !record.get_sources(role).is_empty());
        let mut position = match (point_role, record.get_sources(Role::Lon), record.get_sources(Role::Lat)) {
            (Some(role), ..) => {
                let point = parse_point(record.get_first_cell(role, row))?;
                let is_lat_first =
                    if role == Role::Point { point.is_lat_first } else { Some(role == Role::Latlon) };
                let [first, second] = point.coordinates;
                if is_lat_first.ok_or(RejectReason::InvalidPosition)? {
                    [second, first]
                } else {
                    [first, second]
                }
            }
            (None, [lon], [lat]) => {
                if self.has_metres {
                    let separator = self.source_mapping.dialect.separator;
                    [lon, lat]
                        .iter()
                        .try_for_each(|source| validate_comma(source.get_cell(row), separator))?;
                }
                [lon.parse_coordinate(row)?, lat.parse_coordinate(row)?]
            }
            _ => return Err(RejectReason::NoPosition),
        };
        for (coordinate, role) in position.iter_mut().zip([Role::Ew, Role::Ns]) {
            let cell = record.get_first_cell(role, row);
            if !is_null_cell(cell) && parse_hemisphere(cell, role).ok_or(RejectReason::InvalidPosition)? < 0.0
            {
                *coordinate = -coordinate.abs();
            }
        }
        match &self.reference_system {
            // 0,0 stands for no position in every system.
            Some(system) if position != [0.0; 2] => Some(position)
                .filter(|position| position.iter().all(|coordinate| coordinate.is_finite()))
                .and_then(|position| system.convert_position(position))
                .ok_or(RejectReason::ImpossiblePosition),
            _ => Ok(position),
        }
    }
}
