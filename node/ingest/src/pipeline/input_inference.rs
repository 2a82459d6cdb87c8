//! Infers properties that depend on the whole input: date order, axis order, outlier dates and time zone.
//!
//! A new inference makes the ingest parse its files again. That is rare, and it gives the rejected rows their
//! line numbers.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use myrmex_model::record::{Fix, RecordKind};
use myrmex_model::time::LocalTime;
use myrmex_storage::{Manifest, OFFSETS_AS_WRITTEN};
use myrmex_support::lock_mutex;

use super::parallel_parsing::ParsedInput;
use crate::parse::table::Table;
use crate::schema::column_mapping::{AxisOrder, Field, TableKind};
use crate::schema::roles::Role;

/// Minimum gap that makes a date an outlier. Less than the 1,024 weeks after which an old GPS receiver's date
/// rolls over.
const OUTLIER_GAP_DAYS: i32 = 15 * 365;

/// The period of a GPS receiver's week counter.
const ROLLOVER_DAYS: i32 = 1024 * 7;

/// The largest gap between rolled-over dates, once they are corrected, and the other dates.
const ROLLOVER_TOLERANCE_DAYS: i32 = 31;

/// The epoch days at which unset clocks start: 1900-01-01, 1970-01-01, 1980-01-06, 1999-08-22 and 2000-01-01.
const UNSET_CLOCK_DAYS: [i32; 5] = [-25_567, 0, 3657, 10_825, 10_957];

/// An extent that every planar track exceeds in metres, and that few tracks exceed in degrees.
const MIN_PLANAR_EXTENT: f64 = 3.0;

/// Whether tables with an ambiguous axis order have the latitude first, judging by the other tables.
pub fn is_lat_first(tables: &[Arc<Table>]) -> Result<bool> {
    let find_table = |axes: AxisOrder| tables.iter().find(|table| table.mapping.axes == Some(axes));
    let Some(ambiguous_table) = find_table(AxisOrder::Ambiguous) else { return Ok(false) };
    match [true, false].map(|lon_first| find_table(AxisOrder::Known { lon_first }).is_some()) {
        [lon_first, lat_first] if lon_first != lat_first => Ok(lat_first),
        _ => {
            let [a, b] =
                [Role::Lon, Role::Lat].map(|role| ambiguous_table.mapping.source_columns[&role].0 + 1);
            bail!(
                "{}: there is no known header, and either of columns {a} and {b} could be the longitude: give \
                 --columns lon={a},lat={b} or lon={b},lat={a}, or x={a},y={b} for planar metres",
                ambiguous_table.name
            )
        }
    }
}

/// A number of records on one day. A day can have several entries.
struct DayCount {
    day: i32,
    record_count: usize,
    /// Whether the records are in the shard already.
    is_stored: bool,
}

/// Returns the last epoch day that is not in the future in any zone.
pub fn get_last_plausible_day() -> i32 {
    LocalTime::from_millis(jiff::Timestamp::now().as_millisecond()).epoch_day() + 1
}

/// Returns the day ranges to reject, and whether one is a GPS week rollover.
///
/// Days form clusters that are far from each other. A cluster is rejected if a later one shows it to be a
/// clock fault, whatever its size, or if it holds at most half as many records as the largest other cluster.
/// The shard's days count, but are never rejected.
pub fn find_outlier_days(parsed: &ParsedInput, manifest: &Manifest) -> (Vec<RangeInclusive<i32>>, bool) {
    let parsed_days = parsed
        .passes
        .list_sizes()
        .chain(parsed.fixes.list_sizes())
        .map(|(day, record_count)| DayCount { day, record_count, is_stored: false });
    let stored_days = manifest.hours.iter().map(|(hour, &records)| DayCount {
        day: LocalTime::from_epoch_hour(*hour).epoch_day(),
        record_count: records as usize,
        is_stored: true,
    });
    let mut days: Vec<DayCount> = parsed_days.chain(stored_days).collect();
    days.sort_unstable_by_key(|entry| entry.day);
    let count_records = |cluster: &[DayCount]| cluster.iter().map(|entry| entry.record_count).sum::<usize>();
    let clusters = || days.chunk_by(|a, b| b.day - a.day < OUTLIER_GAP_DAYS);
    let get_range = |cluster: &[DayCount]| cluster[0].day..=cluster[cluster.len() - 1].day;
    let last_plausible_day = get_last_plausible_day();
    let list_later = |day: i32| {
        clusters().map(get_range).filter(move |other| (day + 1..=last_plausible_day).contains(other.start()))
    };
    let is_rollover = |cluster: &[DayCount]| {
        let (first, last) = get_range(cluster).into_inner();
        list_later(last).any(|later| {
            first + ROLLOVER_DAYS <= later.end() + ROLLOVER_TOLERANCE_DAYS
                && last + ROLLOVER_DAYS >= later.start() - ROLLOVER_TOLERANCE_DAYS
        })
    };
    let is_clock_fault = |cluster: &[DayCount]| {
        let (first, last) = get_range(cluster).into_inner();
        let is_unset = UNSET_CLOCK_DAYS
            .iter()
            .any(|day| (first - day).abs() <= 1 && last - day <= ROLLOVER_TOLERANCE_DAYS);
        is_rollover(cluster) || (is_unset && list_later(last).next().is_some())
    };
    let max_record_count =
        clusters().filter(|cluster| !is_clock_fault(cluster)).map(count_records).max().unwrap_or(0);
    let outliers = || {
        clusters().filter(|cluster| {
            (is_clock_fault(cluster) || 2 * count_records(cluster) <= max_record_count)
                && cluster.iter().all(|entry| !entry.is_stored)
        })
    };
    (outliers().map(get_range).collect(), outliers().any(is_rollover))
}

/// Fails if columns named x and y appear to hold degrees. GIS programs use these names for both units.
pub fn validate_planar_units(parsed: &ParsedInput) -> Result<()> {
    let is_named = |table: &&Arc<Table>| {
        table.mapping.table_kind == TableKind::Records(RecordKind::PlanarFixes)
            && !table.options.is_role_selected(Role::X)
    };
    let Some(table) = parsed.tables.iter().find(is_named) else { return Ok(()) };
    let mut low = [f64::MAX; 2];
    let mut high = [f64::MIN; 2];
    let mut has_high_precision = false;
    parsed.fixes.scan_batches(i32::MIN..=i32::MAX, |fixes| {
        for &Fix { x, y, .. } in fixes.iter().take(100).filter(|fix| (fix.x, fix.y) != (0.0, 0.0)) {
            low = [low[0].min(x), low[1].min(y)];
            high = [high[0].max(x), high[1].max(y)];
            has_high_precision |= (x * 1e3 - (x * 1e3).round()).abs() > 1e-3;
        }
    })?;
    let resembles_degrees = |axis: usize, bound: f64| {
        -bound <= low[axis] && high[axis] <= bound && high[axis] - low[axis] < MIN_PLANAR_EXTENT
    };
    let [x, y] =
        [Role::Lon, Role::Lat].map(|role| table.mapping.get_fields(role).first().map_or("", Field::get_name));
    ensure!(
        !(has_high_precision && resembles_degrees(0, 180.0) && resembles_degrees(1, 90.0)),
        "{}: {x} and {y} could be degrees or metres: give --columns lon={x},lat={y} or x={x},y={y}",
        table.name
    );
    Ok(())
}

/// Returns the zone of the input: `None` if there is no record, `Some(None)` if the times have no zone.
pub fn infer_zone(tables: &[Arc<Table>]) -> Result<Option<Option<String>>> {
    let zoned_table = tables.iter().find(|table| lock_mutex(&table.stats).zoned_count > 0);
    let zoneless_table = tables.iter().find(|table| {
        let stats = lock_mutex(&table.stats);
        stats.record_count > stats.zoned_count
    });
    match (zoned_table, zoneless_table) {
        (Some(zoned_table), Some(zoneless_table)) => bail!(
            "some times in {} have a zone or UTC offset, and some in {} have none: give --timezone",
            zoned_table.name,
            zoneless_table.name,
        ),
        (Some(table), None) => {
            Ok(Some(Some(table.options.timezone.clone().unwrap_or_else(|| OFFSETS_AS_WRITTEN.into()))))
        }
        (None, Some(_)) => Ok(Some(None)),
        (None, None) => Ok(None),
    }
}
