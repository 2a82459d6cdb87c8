//! Converts the rows of a table to records.

use std::ops::RangeInclusive;

use myrmex_model::part::Part;
use myrmex_model::record::{Fix, Pass, RecordKind, Speed, normalise_label};
use myrmex_model::vehicle::normalise_plate;
use myrmex_storage::parse_cache::ParseCache;
use myrmex_storage::rejected::ErasureFilter;
use myrmex_storage::{LabelKind, StoredRecord};

use super::appearance::AppearanceParser;
use super::checkpoints::is_null_checkpoint;
use super::dictionary::Dictionary;
use super::pass_details::{PassDetailCache, PassDetails};
use super::placeholders::Placeholders;
use super::positions::{parse_coordinate, validate_comma, validate_degrees, validate_metres};
use super::rejects::RejectReason;
use super::table::Table;
use super::timestamp_parser::{TimestampParser, join_date_and_time};
use super::values::{CellResult, is_null_cell, normalize_optional, parse_speed, parse_text, parse_vehicle};
use super::zone_resolver::ResolvedTime;
use crate::row::{Row, TypedValue};
use crate::schema::column_mapping::{ColumnMapping, TableKind};
use crate::schema::roles::Role;

/// Dictionary and filters shared by all rows of an ingest.
#[derive(Clone, Copy)]
pub struct ParseRules<'a> {
    pub dictionary: &'a Dictionary,
    pub placeholders: &'a Placeholders,
    pub pass_details: &'a PassDetails,
    pub erasure_filter: ErasureFilter<'a>,
    pub outlier_days: &'a [RangeInclusive<i32>],
    pub part: Option<Part>,
}

impl ParseRules<'_> {
    fn parse_plate(&self, cell: &[u8]) -> CellResult<u32> {
        let raw_plate = parse_vehicle(cell)?;
        match normalise_plate(&raw_plate) {
            vehicle if vehicle.is_empty() => Err(RejectReason::NoVehicle),
            _ if self.erasure_filter.is_vehicle_erased(&raw_plate) => Err(RejectReason::Forgotten),
            vehicle => self
                .placeholders
                .get_reject_reason(&vehicle)
                .or(is_null_cell(cell).then_some(RejectReason::Placeholder))
                .map_or_else(|| Ok(self.dictionary.intern_plate(&raw_plate)), Err),
        }
    }
}

/// A per-thread parser. Its caches are valid for every table of the ingest.
pub struct RowParser<'a> {
    pub(super) rules: ParseRules<'a>,
    pub(super) detail_cache: PassDetailCache,
    plates: ParseCache<CellResult<u32>>,
    checkpoints: ParseCache<CellResult<u32>>,
    appearances: AppearanceParser,
    speeds: ParseCache<CellResult<Speed>>,
    /// Caches whether a checkpoint or vehicle belongs to the selected part.
    part_membership: ParseCache<bool>,
}

/// Parser state that is specific to one table.
pub struct TableParser {
    pub time_parser: TimestampParser,
    directions: ParseCache<CellResult<u32>>,
    joined: Vec<u8>,
    pub zoned_count: u64,
    /// The optional values of the block's records that could not be read.
    pub(super) unreadable_values: Vec<UnreadableValue>,
}

pub(super) struct UnreadableValue {
    pub role: Role,
    pub reason: RejectReason,
    /// Relative to the block.
    pub line: u64,
}

impl TableParser {
    pub fn new(table: &Table) -> Self {
        Self {
            time_parser: table.create_time_parser(),
            directions: ParseCache::default(),
            joined: Vec::new(),
            zoned_count: 0,
            unreadable_values: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn parse_timestamp(&mut self, mapping: &ColumnMapping, row: &Row<'_>) -> CellResult<ResolvedTime> {
        let raw_timestamp = match mapping.get_typed_value(row, Role::Time) {
            Some(TypedValue::Time(raw_timestamp)) => raw_timestamp,
            _ => self.time_parser.parse_text(get_time_cell(mapping, row, &mut self.joined)).ok_or_else(
                || {
                    if is_null_cell(mapping.get_cell(row, Role::Time)) {
                        RejectReason::NoTime
                    } else {
                        RejectReason::InvalidTime
                    }
                },
            )?,
        };
        self.time_parser.zones.resolve_timestamp(raw_timestamp)
    }

    /// Returns the id of the row's colour and class, and records which of them are unreadable.
    #[inline(always)]
    fn parse_appearance(
        &mut self,
        mapping: &ColumnMapping,
        row: &Row<'_>,
        parser: &mut RowParser<'_>,
    ) -> u16 {
        let appearance = parser.appearances.parse_cells(mapping, row, parser.rules.dictionary);
        self.accept_optional(appearance.colour_status, Role::Colour, row, || ());
        self.accept_optional(appearance.class_status, Role::Class, row, || ());
        appearance.id
    }

    /// Returns the optional `value`. If it is unreadable, records that and returns the result of `get_unknown`.
    #[inline(always)]
    fn accept_optional<T>(
        &mut self,
        value: CellResult<T>,
        role: Role,
        row: &Row<'_>,
        get_unknown: impl FnOnce() -> T,
    ) -> T {
        match value {
            Ok(value) => value,
            Err(reason) => {
                std::hint::cold_path();
                self.unreadable_values.push(UnreadableValue { role, reason, line: row.line });
                get_unknown()
            }
        }
    }
}

/// Returns the time cell. If it holds only a time of day, the date cell is prepended, using `joined`.
#[inline(always)]
pub fn get_time_cell<'a>(mapping: &ColumnMapping, row: &Row<'a>, joined: &'a mut Vec<u8>) -> &'a [u8] {
    let date = mapping.get_cell(row, Role::Date);
    join_date_and_time(date, mapping.get_cell(row, Role::Time), mapping.clock_digit_count, joined)
}

/// Parses the cells that are specific to one record kind.
pub trait FromRow: StoredRecord {
    /// Fills in the remaining fields of `record`, whose time and vehicle are already set.
    fn complete_record(
        record: Self,
        row: &Row<'_>,
        table: &Table,
        parser: &mut RowParser<'_>,
        table_parser: &mut TableParser,
    ) -> CellResult<Self>;

    fn with_time(self, time: ResolvedTime) -> Self;
}

impl<'a> RowParser<'a> {
    pub fn new(rules: ParseRules<'a>) -> Self {
        Self {
            rules,
            detail_cache: PassDetailCache::default(),
            plates: ParseCache::default(),
            checkpoints: ParseCache::default(),
            appearances: AppearanceParser::default(),
            speeds: ParseCache::default(),
            part_membership: ParseCache::default(),
        }
    }

    /// Passes are partitioned by checkpoint and fixes by vehicle. A row without that key is partitioned by
    /// its text, so that exactly one part rejects it.
    #[inline]
    pub fn is_in_selected_part<R: FromRow>(&mut self, row: &Row<'_>, table: &Table) -> bool {
        let Some(part) = self.rules.part else { return true };
        let cell = if R::IS_FIX {
            table.get_vehicle_cell(row)
        } else {
            table.mapping.get_cell(row, Role::Checkpoint)
        };
        if cell.is_empty() || !table.mapping.has_valid_width(row) {
            return part.contains_key(row.format_row().as_bytes());
        }
        self.part_membership.get_or_parse(cell, || {
            let header = self.rules.erasure_filter.header;
            let key = if R::IS_FIX {
                parse_vehicle(cell).map(|raw_plate| header.get_vehicle_part_key(&raw_plate))
            } else {
                parse_text(cell).map(|name| header.get_checkpoint_part_key(name))
            };
            part.contains_key(key.unwrap_or_default().as_bytes())
        })
    }

    /// Looks up all plates of a block in one batch, because the plate table exceeds the CPU cache.
    pub fn parse_plates<'r>(
        &mut self,
        rows: impl Iterator<Item = Row<'r>>,
        table: &'r Table,
    ) -> Vec<CellResult<u32>> {
        let cells: Vec<&[u8]> = rows.map(|row| table.get_vehicle_cell(&row)).collect();
        self.plates.get_or_parse_all(&cells, |cell| self.rules.parse_plate(cell))
    }

    #[inline(always)]
    pub fn parse_row<R: FromRow>(
        &mut self,
        row: &Row<'_>,
        plate: CellResult<u32>,
        table: &Table,
        table_parser: &mut TableParser,
    ) -> CellResult<R> {
        if row.is_unparsable() {
            return Err(RejectReason::UnclosedQuote);
        }
        if !table.mapping.has_valid_width(row) {
            return Err(RejectReason::WrongColumnCount);
        }
        let timestamp = table_parser.parse_timestamp(&table.mapping, row)?;
        if self.rules.erasure_filter.is_time_erased(timestamp.wall_clock()) {
            return Err(RejectReason::Pruned);
        }
        let mut record = R::from_instant(timestamp.instant);
        record.set_plate(plate?);
        record.set_utc_offset(timestamp.utc_offset_minutes.unwrap_or(0));
        if self.rules.outlier_days.iter().any(|days| days.contains(&timestamp.wall_clock().epoch_day())) {
            return Err(RejectReason::OutlierDate);
        }
        let record = R::complete_record(record, row, table, self, table_parser)?;
        table_parser.zoned_count += u64::from(timestamp.utc_offset_minutes.is_some());
        Ok(record)
    }
}

impl FromRow for Pass {
    #[inline(always)]
    fn complete_record(
        pass: Self,
        row: &Row<'_>,
        table: &Table,
        parser: &mut RowParser<'_>,
        table_parser: &mut TableParser,
    ) -> CellResult<Self> {
        let mapping = &table.mapping;
        let dictionary = parser.rules.dictionary;
        // No later cell rejects the row, so a checkpoint is registered only if one of its passes is accepted.
        let cell = mapping.get_cell(row, Role::Checkpoint);
        let checkpoint = parser.checkpoints.get_or_parse(cell, || match parse_text(cell)? {
            "" => Err(RejectReason::NoCheckpoint),
            name if is_null_checkpoint(name) => Err(RejectReason::NullCheckpoint),
            name => Ok(dictionary.intern_label(LabelKind::Checkpoint, name)),
        })?;
        let cell = mapping.get_cell(row, Role::Speed);
        let speed = parser.speeds.get_or_parse(cell, || parse_speed(parse_text(cell)?));
        let speed = table_parser.accept_optional(speed, Role::Speed, row, || Speed::UNKNOWN);
        let cell = mapping.get_cell(row, Role::Direction);
        let direction = table_parser.directions.get_or_parse(cell, || {
            let code = normalize_optional(parse_text(cell)?);
            let alias = table
                .options
                .directions
                .iter()
                .find(|(listed_code, _)| normalise_label(listed_code) == normalise_label(code));
            Ok(dictionary.intern_label(LabelKind::Direction, alias.map_or(code, |(_, name)| name)))
        });
        let direction = table_parser.accept_optional(direction, Role::Direction, row, || {
            dictionary.intern_label(LabelKind::Direction, "")
        });
        let appearance = table_parser.parse_appearance(mapping, row, parser);
        Ok(Self { checkpoint, direction: direction as u16, appearance, speed, ..pass })
    }

    fn with_time(self, time: ResolvedTime) -> Self {
        Self { instant: time.instant, utc_offset_minutes: time.utc_offset_minutes.unwrap_or(0), ..self }
    }
}

impl FromRow for Fix {
    #[inline(always)]
    fn complete_record(
        fix: Self,
        row: &Row<'_>,
        table: &Table,
        parser: &mut RowParser<'_>,
        table_parser: &mut TableParser,
    ) -> CellResult<Self> {
        let x = parse_coordinate(&table.mapping, row, Role::Lon)?;
        let y = parse_coordinate(&table.mapping, row, Role::Lat)?;
        if table.mapping.table_kind == TableKind::Records(RecordKind::PlanarFixes) {
            [Role::Lon, Role::Lat].into_iter().try_for_each(|role| {
                validate_comma(table.mapping.get_cell(row, role), table.dialect.separator)
            })?;
            validate_metres(x, y)
        } else {
            validate_degrees(x, y)
        }?;
        let class = table_parser.parse_appearance(&table.mapping, row, parser);
        Ok(Self { x, y, class, ..fix })
    }

    fn with_time(self, time: ResolvedTime) -> Self {
        Self { instant: time.instant, utc_offset_minutes: time.utc_offset_minutes.unwrap_or(0), ..self }
    }
}
