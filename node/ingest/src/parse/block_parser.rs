//! Parses one block of a table into records and rejected rows, and updates the table's statistics.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use myrmex_model::record::{Pass, RecordKind};
use myrmex_model::time::Duration;
use myrmex_storage::rejected::RejectedRow;
use myrmex_support::lock_mutex;

use super::rejects::{RejectBatch, RejectReason};
use super::repeated_hour::{MAX_SMALL_STEP, RepeatedHourBlock, RepeatedRecord, SourceRow};
use super::row_parser::{FromRow, RowParser, TableParser, UnreadableValue, get_time_cell};
use super::table::Table;
use super::timestamp_parser::{CellOrderEvidence, DateOrderProbe};
use super::values::{CellResult, parse_vehicle};
use super::{checkpoints, positions};
use crate::row::Row;
use crate::schema::column_mapping::TableKind;
use crate::schema::roles::Role;

const PREVIEW_ROW_COUNT: usize = 3;

/// The distance in time from both adjacent rows at which an hour past 24 is taken to be corrupt.
const MIN_TIME_SPIKE: Duration = Duration::from_hours(3);

/// The position of a block within its table.
#[derive(Clone, Copy)]
pub struct BlockPosition {
    /// Base to which each row's line offset is added.
    pub first_line: u64,
    pub is_first_block: bool,
    /// The rejection reason for a row that has no cells.
    pub unparsable_row_reason: RejectReason,
}

/// An error that makes the ingest infer the date order from all tables and then restart.
#[derive(Debug)]
pub struct DateOrderRequired;

impl fmt::Display for DateOrderRequired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the date order is unknown")
    }
}

/// The rows to parse, if they were derived: each one's original and the reason to reject it.
pub type RowSources<'r> = Option<&'r [(Row<'r>, Option<RejectReason>)]>;

pub struct ParsedBlock<R> {
    pub records: Vec<R>,
    /// The records that the table's other blocks are needed to resolve. They are not in `records`.
    pub repeated_hour: Option<RepeatedHourBlock<R>>,
    pub rejects: RejectBatch,
}

impl Table {
    pub fn parse_block<'r, R: FromRow>(
        &'r self,
        (rows, sources): (impl ExactSizeIterator<Item = Row<'r>> + Clone, RowSources<'r>),
        block_position: BlockPosition,
        parser: &mut RowParser<'_>,
        table_parser: &mut TableParser,
    ) -> Result<ParsedBlock<R>> {
        let mut records: Vec<R> = Vec::with_capacity(rows.len());
        let mut batch = RejectBatch::default();
        let mut other_part_count = 0;
        let mut preview = Vec::new();
        let mut second_occurrences = Vec::new();
        // The indices of the rows that yield no record.
        let mut skipped_indices = Vec::new();
        let preview_count = if block_position.is_first_block { PREVIEW_ROW_COUNT } else { 0 };
        let details = parser.rules.pass_details;
        let has_positions = self.mapping.has_role(Role::Lon);
        let mut plates = parser.parse_plates(rows.clone(), self);
        for (plate, (_, reason)) in plates.iter_mut().zip(sources.unwrap_or_default()) {
            *plate = reason.map_or(*plate, Err);
        }
        for (row, plate) in rows.clone().zip(plates) {
            let row_index = records.len() + skipped_indices.len();
            if !parser.is_in_selected_part::<R>(&row, self) {
                other_part_count += 1;
                skipped_indices.push(row_index);
                continue;
            }
            let mut parsed = parser.parse_row::<R>(&row, plate, self, table_parser);
            if table_parser.time_parser.has_next_day_hour
                && let Ok(record) = parsed
            {
                let find_next_row = || rows.clone().nth(row_index + 1);
                parsed =
                    self.validate_next_day_hour(record, &row, records.last(), find_next_row, table_parser);
            }
            match parsed {
                Ok(record) => {
                    if let Some(time) = table_parser.time_parser.zones.second_occurrence {
                        let source_row = SourceRow {
                            line: block_position.first_line + row.line,
                            text: sources
                                .map_or(row, |sources| sources[row_index].0)
                                .format_row()
                                .into_owned(),
                            vehicle: parse_vehicle(self.get_vehicle_cell(&row))
                                .unwrap_or_default()
                                .into_owned(),
                        };
                        second_occurrences.push((records.len(), record.with_time(time), source_row));
                    }
                    if has_positions && let Some(pass) = record.as_pass() {
                        details.add_position(&row, pass.checkpoint, &self.mapping, &mut parser.detail_cache);
                    }
                    records.push(record);
                }
                Err(reason) => {
                    skipped_indices.push(row_index);
                    let (source_row, known_reason) =
                        sources.map_or((row, None), |sources| sources[row_index]);
                    if !source_row.is_blank() {
                        let reason = match known_reason {
                            _ if source_row.is_unparsable() => block_position.unparsable_row_reason,
                            Some(known_reason) if reason != RejectReason::Pruned => known_reason,
                            _ => reason,
                        };
                        let line = block_position.first_line + row.line;
                        self.reject_row([&row, &source_row], line, reason, table_parser, &mut batch)?;
                    }
                    continue;
                }
            }
            if records.len() <= preview_count {
                preview.push(self.format_preview(&row, table_parser));
            }
        }
        if !R::IS_FIX && self.mapping.has_role(Role::State) {
            let mut skipped = skipped_indices.iter().peekable();
            let accepted_rows =
                rows.enumerate().filter(move |(index, _)| skipped.next_if_eq(&index).is_none());
            let passes = accepted_rows.map(|(_, row)| row).zip(bytemuck::cast_slice::<R, Pass>(&records));
            details.validate_issuers(
                passes,
                &self.mapping,
                block_position.first_line,
                &mut parser.detail_cache,
            )?;
        }
        let mut stats = lock_mutex(&self.stats);
        stats.other_part_count += other_part_count;
        stats.record_count += records.len() as u64;
        stats.zoned_count += std::mem::take(&mut table_parser.zoned_count);
        stats.path_plate = stats.path_plate.or(self.vehicle.as_ref().and(records.first()).map(R::plate));
        stats.preview.append(&mut preview);
        for UnreadableValue { role, reason, line } in table_parser.unreadable_values.drain(..) {
            let (count, first_line) = stats.unreadable_values.entry((role, reason)).or_insert((0, u64::MAX));
            *count += 1;
            *first_line = (block_position.first_line + line).min(*first_line);
        }
        batch.merge_counts_into(&mut stats.rejected);
        drop(stats);
        let repeated_hour = (!second_occurrences.is_empty())
            .then(|| RepeatedHourBlock::extract(&mut records, second_occurrences));
        Ok(ParsedBlock { records, repeated_hour, rejects: batch })
    }

    /// Rejects `records`, which `parse_block` counted as accepted, because their instant is unknown.
    pub fn reject_ambiguous_records<R: FromRow>(
        &self,
        mut records: Vec<RepeatedRecord<R>>,
    ) -> Result<RejectBatch> {
        let reason = RejectReason::AmbiguousTime;
        let mut batch = RejectBatch::default();
        let mut stats = lock_mutex(&self.stats);
        stats.record_count -= records.len() as u64;
        stats.zoned_count -= records.len() as u64;
        records.sort_by_key(|record| record.source_row.line);
        for RepeatedRecord { occurrences, source_row: SourceRow { line, text, vehicle }, .. } in records {
            let wall_clock = Some(occurrences[0].wall_clock());
            let row = RejectedRow {
                file: &self.name,
                line,
                reason: reason.to_string(),
                row: text.into(),
                vehicle,
                wall_clock,
            };
            batch.add_row(reason, &row)?;
        }
        batch.merge_counts_into(&mut stats.rejected);
        Ok(batch)
    }

    /// Rejects an hour past 24 that interrupts a continuous track. It is corrupt, and not part of a service day.
    #[cold]
    fn validate_next_day_hour<'r, R: FromRow>(
        &self,
        record: R,
        row: &Row<'_>,
        previous: Option<&R>,
        find_next_row: impl FnOnce() -> Option<Row<'r>>,
        table_parser: &mut TableParser,
    ) -> CellResult<R> {
        let is_interruption = previous.is_some_and(|previous| {
            previous.plate() == record.plate()
                && (record.instant() - previous.instant()).abs() > MIN_TIME_SPIKE
                && find_next_row()
                    .and_then(|next_row| table_parser.parse_timestamp(&self.mapping, &next_row).ok())
                    .is_some_and(|next| (next.instant - previous.instant()).abs() <= MAX_SMALL_STEP)
        });
        // Parsing `row` last restores the parser's state, and shows whether it was `row` that set the flag.
        table_parser.time_parser.has_next_day_hour = false;
        let time = table_parser.parse_timestamp(&self.mapping, row)?;
        if std::mem::take(&mut table_parser.time_parser.has_next_day_hour) && is_interruption {
            table_parser.zoned_count -= u64::from(time.utc_offset_minutes.is_some());
            return Err(RejectReason::InvalidTime);
        }
        Ok(record)
    }

    /// `source_row` is the row as it was read, from which `row` may be derived.
    #[cold]
    fn reject_row(
        &self,
        [row, source_row]: [&Row<'_>; 2],
        line: u64,
        reason: RejectReason,
        table_parser: &mut TableParser,
        batch: &mut RejectBatch,
    ) -> Result<()> {
        let mut joined = Vec::new();
        let time_cell = get_time_cell(&self.mapping, row, &mut joined);
        if reason == RejectReason::NonexistentTime {
            let zone = self.options.input_timezone.as_ref().or(self.options.timezone.as_ref());
            let typed = self.mapping.get_typed_value(row, Role::Time).map(|time| time.to_string());
            bail!(
                "line {line}: {} did not exist in {}, because a clock change skipped it. If the times are in UTC, give \
                 --input-timezone UTC; if the clock ignores daylight saving, give its offset, as in --input-timezone +01:00",
                typed.unwrap_or_else(|| String::from_utf8_lossy(time_cell).into()),
                zone.map_or("the zone", String::as_str),
            );
        }
        if reason == RejectReason::InvalidTime {
            if self.is_date_order_unknown {
                let evidence = DateOrderProbe::new(&self.options).examine_cell(time_cell);
                ensure!(!matches!(evidence, Some(CellOrderEvidence::Days(_))), DateOrderRequired);
            }
            let first = &mut lock_mutex(&self.stats).first_invalid_time;
            if first.as_ref().is_none_or(|(first_line, _)| line < *first_line) {
                *first = Some((line, format!("{:.60}", String::from_utf8_lossy(time_cell))));
            }
        }
        // If the row has the wrong cell count, the vehicle column is unreliable.
        let has_valid_width = self.mapping.has_valid_width(row);
        let vehicle = parse_vehicle(self.get_vehicle_cell(row))
            .ok()
            .filter(|_| has_valid_width || self.vehicle.is_some());
        let rejected = RejectedRow {
            file: &self.name,
            line,
            reason: reason.to_string(),
            row: source_row.format_row(),
            vehicle: vehicle.unwrap_or_default().into_owned(),
            wall_clock: table_parser
                .parse_timestamp(&self.mapping, row)
                .ok()
                .filter(|_| has_valid_width)
                .map(|timestamp| timestamp.wall_clock()),
        };
        batch.add_row(reason, &rejected)
    }

    #[cold]
    fn format_preview(&self, row: &Row<'_>, table_parser: &mut TableParser) -> String {
        let time = table_parser
            .parse_timestamp(&self.mapping, row)
            .map(|time| time.wall_clock().format_iso(time.utc_offset_minutes));
        let axis = |role| positions::parse_coordinate(&self.mapping, row, role).unwrap_or_default();
        let location = match self.mapping.table_kind {
            TableKind::Records(RecordKind::Fixes) => {
                format!("lon {}, lat {}", axis(Role::Lon), axis(Role::Lat))
            }
            TableKind::Records(RecordKind::PlanarFixes) => {
                format!("x {} m, y {} m", axis(Role::Lon), axis(Role::Lat))
            }
            _ => self.mapping.format_cell(row, Role::Checkpoint),
        };
        format!(
            "{}  {}  {location}",
            parse_vehicle(self.get_vehicle_cell(row)).unwrap_or_default(),
            time.unwrap_or_default()
        )
    }

    pub fn parse_checkpoints<'r>(
        &self,
        (rows, sources): (impl Iterator<Item = Row<'r>>, RowSources<'r>),
        block_position: BlockPosition,
    ) -> Result<()> {
        for (index, row) in rows.enumerate() {
            let line = block_position.first_line + row.line;
            let (source_row, known_reason) = sources.map_or((row, None), |sources| sources[index]);
            if source_row.is_blank() {
                continue;
            }
            ensure!(
                known_reason.is_none() && self.mapping.has_valid_width(&row),
                "line {line}: the row does not have the header's columns"
            );
            let checkpoint = checkpoints::parse_checkpoint_row(&self.mapping, &row)
                .with_context(|| format!("line {line}"))?;
            lock_mutex(&self.stats)
                .checkpoints
                .extend(checkpoint.map(|(name, position)| (line, name, position)));
        }
        Ok(())
    }
}
