//! Completes a time from the other cells of its row: the date of the other pass, and a zone.

use foldhash::HashMap;
use jiff::tz::AmbiguousOffset;
use myrmex_model::time::{DAY, HOUR, LocalTime};

use super::cell_sources::RecordSources;
use super::rejects::RejectReason;
use super::time_text::{ZoneSuffix, is_time_of_day, parse_time_of_day};
use super::timestamp_parser::{TimestampParser, join_date_and_time};
use super::values::{CellResult, is_null_cell, parse_text};
use super::zone_resolver::ZoneResolver;
use crate::row::{RawTimestamp, Row, TypedValue};
use crate::schema::column_mapping::{ColumnMapping, RecordLayout};
use crate::schema::roles::Role;
use crate::schema::stated_zone::StatedZone;

/// The parsed zone of each distinct cell of a block.
pub(super) type ZoneCache = HashMap<Vec<u8>, Option<StatedZone>>;

pub(super) struct TimeDeriver {
    clock_digit_count: usize,
    /// If the two passes of a row have one date field, the index of the pass whose date it need not be.
    undated_record: Option<usize>,
    accepts_offset_minutes: bool,
}

impl TimeDeriver {
    pub(super) fn new(mapping: &ColumnMapping) -> Self {
        let get_name = |layout: &RecordLayout, role| {
            layout
                .get(&role)
                .and_then(|fields| fields.first())
                .map_or("", |field| field.get_name())
                .to_owned()
        };
        let get_end = |layout, role| Role::match_trip_name(&get_name(layout, role)).map(|name| name.end);
        let undated_record = match &mapping.layouts[..] {
            [first, second]
                if first.contains_key(&Role::Date) && first.get(&Role::Date) == second.get(&Role::Date) =>
            {
                // The date belongs to the time that is named like it, and otherwise to the first.
                let is_owner = |layout| get_end(layout, Role::Time) == get_end(first, Role::Date);
                Some(usize::from(is_owner(first) || !is_owner(second)))
            }
            _ => None,
        };
        let zone_name = get_name(&mapping.layouts[0], Role::Zone).to_ascii_uppercase();
        Self {
            clock_digit_count: mapping.clock_digit_count,
            undated_record,
            accepts_offset_minutes: zone_name.contains("UTC") || zone_name.contains("GMT"),
        }
    }

    /// Returns the time of the record at `index`, or `None` if its time and date cells give it.
    pub(super) fn derive_time(
        &self,
        (records, index): (&[RecordSources], usize),
        row: &Row<'_>,
        parser: &mut TimestampParser,
        zone_cache: &mut ZoneCache,
    ) -> CellResult<Option<RawTimestamp>> {
        let record = &records[index];
        let dated = if records.len() == 2 { self.infer_date(records, index, row, parser) } else { None };
        let zone_cell = record.get_first_cell(Role::Zone, row);
        if !zone_cell.is_empty()
            && let Some(wall_clock) = dated.or_else(|| self.parse_wall_clock(record, row, parser))
        {
            if !zone_cache.contains_key(zone_cell) {
                zone_cache.insert(zone_cell.to_vec(), self.parse_zone_cell(zone_cell));
            }
            let zone = zone_cache[zone_cell].as_ref().ok_or(RejectReason::UnknownZone)?;
            if let Some(offset) = find_offset_minutes(zone, wall_clock, &mut parser.zones)? {
                return Ok(Some(RawTimestamp::Instant(wall_clock.to_instant(offset), offset)));
            }
        }
        Ok(dated.map(RawTimestamp::WallClock))
    }

    fn parse_zone_cell(&self, cell: &[u8]) -> Option<StatedZone> {
        if is_null_cell(cell) {
            return Some(StatedZone::Local);
        }
        StatedZone::parse(parse_text(cell).ok()?, self.accepts_offset_minutes)
    }

    /// Returns `None` if the time is unreadable or has a zone.
    fn parse_wall_clock(
        &self,
        record: &RecordSources,
        row: &Row<'_>,
        parser: &mut TimestampParser,
    ) -> Option<LocalTime> {
        let timestamp = match record.get_sources(Role::Time).first()?.get_typed_value(row) {
            Some(TypedValue::Time(timestamp)) => timestamp,
            _ => {
                let [date, time] = [Role::Date, Role::Time].map(|role| record.get_text(role, row, None));
                parser.parse_text(join_date_and_time(
                    &date,
                    &time,
                    self.clock_digit_count,
                    &mut Vec::new(),
                ))?
            }
        };
        if let RawTimestamp::WallClock(wall_clock) = timestamp { Some(wall_clock) } else { None }
    }

    /// Dates a pass that has only a time of day by the other pass, so that the trip lasts under a day.
    fn infer_date(
        &self,
        records: &[RecordSources],
        index: usize,
        row: &Row<'_>,
        parser: &mut TimestampParser,
    ) -> Option<LocalTime> {
        let record = &records[index];
        let has_date = !record.get_first_cell(Role::Date, row).is_empty();
        if has_date && self.undated_record != Some(index) {
            return None;
        }
        let text = record.get_text(Role::Time, row, None);
        let clock = str::from_utf8(&text).ok().filter(|clock| is_time_of_day(clock))?;
        let other = self.parse_wall_clock(&records[1 - index], row, parser)?;
        let time = match parse_time_of_day(clock) {
            _ if has_date => self.parse_wall_clock(record, row, parser)?,
            Some((since_midnight, ZoneSuffix::Absent)) => other.floor_to(DAY) + since_midnight,
            _ => return None,
        };
        // A clock change can put the end up to an hour before the start.
        Some(match index {
            0 if time - other > HOUR => time - DAY,
            1 if other - time > HOUR => time + DAY,
            _ => time,
        })
    }
}

/// Returns the UTC offset of `wall_clock` in `zone`, or `None` if the table's own zone gives it.
fn find_offset_minutes(
    zone: &StatedZone,
    wall_clock: LocalTime,
    zones: &mut ZoneResolver,
) -> CellResult<Option<i16>> {
    match zone {
        StatedZone::Local => Ok(None),
        StatedZone::Zone(zone) if zones.is_clock_zone(zone) => Ok(None),
        StatedZone::Zone(zone) => match zone.to_ambiguous_timestamp(wall_clock.to_civil_time()).offset() {
            AmbiguousOffset::Unambiguous { offset } => Ok(Some((offset.seconds() / 60) as i16)),
            AmbiguousOffset::Fold { .. } => Err(RejectReason::AmbiguousTime),
            AmbiguousOffset::Gap { .. } => Err(RejectReason::NonexistentTime),
        },
        StatedZone::Abbreviation(name) if name.len() == 2 => {
            let is_used = |season| {
                zones.resolve_abbreviation(wall_clock, &format!("{}{season}T", &name[..1])).is_some()
            };
            ['S', 'D'].into_iter().any(is_used).then_some(None).ok_or(RejectReason::UnknownZone)
        }
        StatedZone::Abbreviation(name) => {
            zones.resolve_abbreviation(wall_clock, name).map(Some).ok_or(RejectReason::UnknownZone)
        }
    }
}
