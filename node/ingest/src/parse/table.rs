//! One input table: its read settings, statistics and validation.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use jiff::tz::TimeZone;
use myrmex_model::format::{format_count, format_thousands};
use myrmex_model::geometry::Position;
use myrmex_model::record::RecordKind;
use myrmex_support::lock_mutex;

use super::rejects::{RejectCounts, RejectReason};
use super::row_deriver::RowDeriver;
use super::time_text::{ZoneSuffix, is_time_of_day, parse_zone_suffix};
use super::timestamp_parser::TimestampParser;
use super::zone_resolver::ZoneResolver;
use crate::options::{DateOrder, IngestOptions};
use crate::row::{Dialect, Row};
use crate::schema::column_mapping::{AxisOrder, ColumnMapping, Field, TableKind};
use crate::schema::roles::Role;
use crate::source::file_names;

/// Properties of the whole input, which an earlier parse has determined.
#[derive(Default)]
pub struct InferredProperties {
    /// By table name; `None` until a date requires an order.
    pub date_orders: Option<BTreeMap<String, DateOrder>>,
    /// Applies to tables whose own values are ambiguous.
    pub lat_first: bool,
    pub outlier_days: Vec<RangeInclusive<i32>>,
    /// Whether some of `outlier_days` are a GPS week rollover.
    pub has_rollover: bool,
}

pub struct Table {
    pub name: String,
    pub format: String,
    pub options: Arc<IngestOptions>,
    /// The dialect of the rows as they are read.
    pub dialect: Dialect,
    /// Set if the rows are rewritten before they are parsed.
    pub deriver: Option<RowDeriver>,
    /// The mapping of the rows that are parsed.
    pub mapping: ColumnMapping,
    pub date_order: Option<DateOrder>,
    /// Whether the date order is neither given nor inferred yet.
    pub(super) is_date_order_unknown: bool,
    pub zone: Option<TimeZone>,
    /// The zone of times without an offset, if it is not the site's.
    pub input_zone: Option<TimeZone>,
    /// The vehicle id, if the path supplies it.
    pub vehicle: Option<String>,
    pub stats: Mutex<TableStats>,
}

#[derive(Default)]
pub struct TableStats {
    pub record_count: u64,
    pub zoned_count: u64,
    pub(super) other_part_count: u64,
    pub rejected: RejectCounts,
    /// The count and the first line number of the optional values that could not be read.
    pub unreadable_values: BTreeMap<(Role, RejectReason), (u64, u64)>,
    /// The line number and text of the first unreadable time.
    pub(super) first_invalid_time: Option<(u64, String)>,
    /// The number of passes in a repeated hour whose occurrence the row order does not determine.
    pub ambiguous_time_count: u64,
    /// The plate id of the table's records, if the path supplies the vehicle.
    pub path_plate: Option<u32>,
    /// Line number, name and position of each checkpoint.
    pub checkpoints: Vec<(u64, String, Position)>,
    /// The first records, formatted for the user to verify.
    pub preview: Vec<String>,
}

impl TableStats {
    /// Counts the records and the rows of other parts.
    pub fn count_valid_rows(&self) -> u64 {
        self.record_count + self.other_part_count
    }

    pub fn count_rows(&self) -> u64 {
        self.count_valid_rows() + self.rejected.values().map(|count| count.row_count).sum::<u64>()
    }
}

impl Table {
    pub fn new(
        name: &str,
        format: &str,
        mut mapping: ColumnMapping,
        options: Arc<IngestOptions>,
        inferred: &InferredProperties,
    ) -> Result<Self> {
        if mapping.axes == Some(AxisOrder::Ambiguous) && inferred.lat_first {
            mapping.swap_axes();
        }
        let evidence = inferred.date_orders.as_ref().and_then(|date_orders| date_orders.get(name).copied());
        let deriver = RowDeriver::new(&mapping, &options, Path::new(name))?;
        let stated_zone = mapping.header_zone.clone().or(mapping.is_utc.then_some(TimeZone::UTC));
        Ok(Self {
            name: name.into(),
            format: format.into(),
            date_order: options.date_order.or(evidence),
            is_date_order_unknown: options.date_order.is_none() && inferred.date_orders.is_none(),
            zone: options.parse_timezone()?,
            vehicle: mapping.vehicle_in_path.map(|part| file_names::derive_vehicle_id(Path::new(name), part)),
            stats: Mutex::default(),
            input_zone: options.parse_input_timezone()?.or(stated_zone),
            options,
            dialect: mapping.dialect,
            mapping: match &deriver {
                Some(deriver) => mapping.to_derived(&deriver.roles),
                None => mapping,
            },
            deriver,
        })
    }

    pub fn create_time_parser(&self) -> TimestampParser {
        let zones = ZoneResolver::new(self.input_zone.clone(), self.zone.clone());
        let mut parser = TimestampParser::new(&self.options, self.date_order, zones);
        parser.twelve_digit_format = self.mapping.twelve_digit_format;
        parser
    }

    #[inline(always)]
    pub fn get_vehicle_cell<'r>(&'r self, row: &Row<'r>) -> &'r [u8] {
        self.vehicle
            .as_ref()
            .map_or_else(|| self.mapping.get_cell(row, Role::Vehicle), |vehicle| vehicle.as_bytes())
    }

    /// Fails if most rows are malformed. The table is then being misread, so its valid rows are unreliable
    /// too.
    pub fn validate_rows(&self) -> Result<()> {
        let TableStats { record_count, rejected, unreadable_values, first_invalid_time, .. } =
            &*lock_mutex(&self.stats);
        let row_count = record_count + rejected.values().map(|count| count.row_count).sum::<u64>();
        let invalid_rows =
            rejected.get(&RejectReason::InvalidText).map(|count| (count.row_count, count.first_row.0));
        let invalid_values =
            unreadable_values.iter().filter(|((_, reason), _)| *reason == RejectReason::InvalidText);
        let mut invalid_counts = invalid_rows.into_iter().chain(invalid_values.map(|(_, count)| *count));
        if let Some((_, line)) = invalid_counts.find(|&(count, _)| count > 1 && count * 100 > row_count) {
            bail!(
                "line {line} and others are not UTF-8 text: give the --encoding, such as gbk or windows-1252"
            );
        }
        if let Some(count) = rejected.get(&RejectReason::UnknownZone)
            && count.row_count * 100 > row_count
        {
            let (line, text) = &count.first_row;
            let zone = match self.mapping.get_fields(Role::Zone) {
                [Field::Literal(abbreviation)] => format!("{abbreviation} in the name of the time column"),
                fields => format!("the column {}", fields.first().map_or("", Field::get_name)),
            };
            bail!(
                "{zone} does not determine the UTC offset of line {line} ({text}): give a --timezone that agrees with \
                 it on that date, the zone or offset of the times as --input-timezone, or --columns zone=@none to \
                 ignore it"
            );
        }
        // Sources disagree on whether 0 is a valid status.
        if let Some(count) = rejected.get(&RejectReason::MarkedInvalid)
            && 2 * count.row_count > row_count
            && !self.options.is_role_selected(Role::Valid)
            && let Some((_, name)) = self.mapping.source_columns.get(&Role::Valid)
        {
            bail!(
                "the column {name} marks {} of {} as invalid, first on line {}: give --columns 'valid={name}' to \
                 reject them, or valid=@none to store them",
                format_thousands(count.row_count),
                format_count(row_count, "row"),
                count.first_row.0,
            );
        }
        let malformed = || rejected.iter().filter(|(reason, _)| reason.is_malformed());
        let malformed_count: u64 = malformed().map(|(_, count)| count.row_count).sum();
        match malformed().max_by_key(|(_, count)| count.row_count) {
            Some((&reason, count)) if 2 * malformed_count > row_count => bail!(
                "the file is mostly malformed ({} of {}). The usual cause is \"{reason}\", first on line {}: {}{}",
                format_thousands(malformed_count),
                format_count(row_count, "row"),
                count.first_row.0,
                count.first_row.1,
                self.format_hint(reason, first_invalid_time.as_ref().map_or("", |(_, text)| text)),
            ),
            _ => Ok(()),
        }
    }

    fn format_hint(&self, reason: RejectReason, invalid_time: &str) -> String {
        let position = |role| self.mapping.source_columns.get(&role).map_or_default(|(column, _)| column + 1);
        let lon = position(Role::Lon);
        let lat = position(Role::Lat);
        match reason {
            RejectReason::LatitudeOutOfRange if position(Role::Point) > 0 => {
                format!(". Is the latitude first? Then give --columns latlon={}", position(Role::Point))
            }
            RejectReason::LatitudeOutOfRange => {
                format!(". Are lon and lat swapped? Then give --columns lon={lat},lat={lon}")
            }
            RejectReason::ImpossiblePosition
                if self.mapping.table_kind == TableKind::Records(RecordKind::Fixes) =>
            {
                let planar = format!(", or --columns x={lon},y={lat} for planar metres");
                format!(
                    ". Give the reference system, as in --crs EPSG:32632, or --crs e7 for degrees times 10^7{}",
                    if lon > 0 { &planar } else { "" }
                )
            }
            RejectReason::InvalidTime => format!(". {}", format_time_hint(invalid_time, &self.options)),
            RejectReason::NoVehicle => ". If another column has it, give --columns vehicle=NAME".into(),
            RejectReason::NoCheckpoint => ". If another column has it, give --columns checkpoint=NAME".into(),
            RejectReason::RoundedVehicle => ". Export the ids again, as text".into(),
            _ => String::new(),
        }
    }
}

/// Returns the likely reason why `text` is not read as a time, with the option to give.
pub fn format_time_hint(text: &str, options: &IngestOptions) -> String {
    let last_word = text.rsplit(' ').next().unwrap_or(text);
    if let Some(format) = &options.time_format {
        format!("\"{text}\" does not match --time-format {format}, which must give a date and a time")
    } else if text.contains(':') && is_time_of_day(text) {
        "The times have no date: give --columns date=NAME for a column, date=2024-03-14 for all rows, or date=@file \
         if it is in the file name"
            .into()
    } else if text.contains(':') && matches!(parse_zone_suffix(last_word), Some(ZoneSuffix::Abbreviation(_)))
    {
        format!("Give a --timezone, or an --input-timezone, that uses {last_word} on that date")
    } else if text.parse::<f64>().is_ok() {
        "Plain numbers, such as frames, need --time-unit, and compact dates --time-format, as in '%y%m%d%H%M'; save a \
         spreadsheet's day numbers as dates"
            .into()
    } else {
        format!("Give the format of \"{text}\", as in --time-format '%d.%m.%Y %H.%M.%S'")
    }
}
