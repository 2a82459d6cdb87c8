//! Finds the zone that a table states for its times, in the name of their column or in a column of its own.

use anyhow::Result;

use super::sample::RowSample;
use crate::options::IngestOptions;
use crate::parse::timestamp_parser::DateOrderProbe;
use crate::row::RawTimestamp;
use crate::schema::column_mapping::{ColumnMapping, Field};
use crate::schema::header_row::HeaderRow;
use crate::schema::names::normalize_name;
use crate::schema::roles::{BARE_ZONE_RANK, Role};
use crate::schema::stated_zone::StatedZone;

/// Removes the zone columns that cannot change the meaning of the times.
pub(super) fn narrow_zone_columns(
    header: &mut HeaderRow<'_>,
    sample: &RowSample<'_>,
    options: &IngestOptions,
) {
    for record in 0..header.records.len() {
        if header.records[record].get_all(Role::Zone).is_empty() {
            continue;
        }
        let mut probe = DateOrderProbe::new(options);
        let mut has_own_zone = |column: usize| {
            let is_instant = |value: &str| matches!(probe.parse_cell(value), Some(RawTimestamp::Instant(..)));
            StatedZone::from_column_name(&header.names[column]).is_some()
                || sample.test_all(column, is_instant)
        };
        let is_redundant = options.input_timezone.is_some()
            || options.time_unit.is_some()
            || header.get_columns(record, Role::Time).into_iter().any(&mut has_own_zone);
        // A bare `zone` may be a fare zone, and `offset` a delay.
        let holds_zones = |column| {
            sample.count_distinct(column) <= 2
                && sample.test_all(column, |value| {
                    (value.starts_with(['+', '-']) == value.contains(':') && value.contains([':', '/'])
                        || value.starts_with("UTC"))
                        && matches!(StatedZone::parse(value, false), Some(StatedZone::Zone(_)))
                })
        };
        header.records[record].retain(Role::Zone, |zone| {
            !is_redundant && (zone.rank < BARE_ZONE_RANK || holds_zones(zone.column))
        });
    }
}

pub(super) fn infer_stated_zone(
    header: &HeaderRow<'_>,
    mapping: &mut ColumnMapping,
    sample: &RowSample<'_>,
    options: &IngestOptions,
) -> Result<()> {
    let Some((_, name)) = mapping.source_columns.get(&Role::Time) else { return Ok(()) };
    if let [Field::Column { index, .. }] = mapping.get_fields(Role::Zone) {
        // As the zone of the whole table, a named zone gets its repeated hours resolved by the row order.
        if let Some(value) = sample.iter_values(*index).next().filter(|value| value.contains('/'))
            && let Some(StatedZone::Zone(zone)) = StatedZone::parse(&value, false)
            && sample.count_distinct(*index) == 1
            && options.parse_timezone()?.as_ref() != Some(&zone)
        {
            mapping.header_zone = Some(zone);
        }
        return Ok(());
    }
    let date_name = mapping.get_fields(Role::Date).first().map(Field::get_name);
    let find_date_zone =
        || StatedZone::from_column_name(date_name.filter(|_| !normalize_name(name).contains("LOCAL"))?);
    match StatedZone::from_column_name(name).or_else(find_date_zone) {
        _ if header.is_selected(Role::Zone) => {}
        Some(StatedZone::Zone(zone)) => mapping.header_zone = Some(zone),
        Some(StatedZone::Abbreviation(abbreviation)) if options.input_timezone.is_none() => {
            for layout in &mut mapping.layouts {
                layout.insert(Role::Zone, vec![Field::Literal(abbreviation.clone())]);
            }
        }
        _ => {}
    }
    Ok(())
}
