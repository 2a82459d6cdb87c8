//! Checks the roles that names suggest against the first rows of a table, and settles how its values are
//! written. Where two readings remain, it fails with the option that selects one.

mod candidates;
mod checkpoint_columns;
mod flags;
mod help;
mod notation;
pub mod sample;
mod time_columns;
mod zones;

use anyhow::{Result, anyhow};

use self::sample::RowSample;
use crate::options::IngestOptions;
use crate::row::Dialect;
use crate::schema::column_mapping::ColumnMapping;
use crate::schema::header_row::HeaderRow;

/// Builds the mapping of a table. `message_prefix` introduces the column names in error messages.
pub fn infer_mapping(
    mut header: HeaderRow<'_>,
    sample: &RowSample<'_>,
    options: &IngestOptions,
    dialect: Dialect,
    message_prefix: &str,
) -> Result<ColumnMapping> {
    let resolved = candidates::narrow_candidates(&mut header, sample, options)
        .and_then(|()| header.resolve_mapping(dialect, message_prefix));
    let mut mapping =
        resolved.map_err(|cause| anyhow!("{cause}\n{}", help::format_help(&header, sample, options)))?;
    notation::validate_reference_system(&header, &mapping, sample, options)?;
    notation::infer_notation(&mut mapping, sample, options)?;
    notation::validate_meridiem(&header, &mapping, sample, options)?;
    notation::validate_degree_notation(&mapping, sample, options)?;
    notation::apply_speed_unit(&header, &mut mapping, sample);
    zones::infer_stated_zone(&header, &mut mapping, sample, options)?;
    if let Some(column) = candidates::find_possible_row_id(&header) {
        candidates::exclude_vehicle_column(&mut header, column);
        mapping.row_id_help = Some(help::format_help(&header, sample, options));
    }
    Ok(mapping)
}
