//! Collects the positions of checkpoints from `checkpoints.csv` and from the rows of passes.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use myrmex_model::format::format_count;
use myrmex_model::geometry::Position;
use myrmex_model::record::normalise_label;
use myrmex_storage::Manifest;
use myrmex_support::lock_mutex;

use crate::parse::checkpoints::insert_position;
use crate::parse::pass_details::PositionBounds;
use crate::parse::table::Table;
use crate::schema::roles::Role;

/// The largest spread of a fixed camera's own GPS positions, or of the lanes of one checkpoint.
const MAX_SPREAD_METRES: f64 = 200.0;

/// The spread that shows a camera to be mobile.
const MOBILE_SPREAD_METRES: f64 = 1000.0;

/// Returns the positions by checkpoint key. A listed or stored position takes precedence over `row_bounds`.
pub fn collect_positions(
    tables: &[Arc<Table>],
    row_bounds: Vec<PositionBounds>,
    manifest: &Manifest,
    notes: &mut Vec<String>,
) -> Result<BTreeMap<String, Position>> {
    let mut positions = BTreeMap::new();
    for table in tables {
        let listed = &mut lock_mutex(&table.stats).checkpoints;
        listed.sort_by_key(|(line, ..)| *line);
        for (line, name, position) in listed {
            insert_position(&mut positions, name, *position)
                .with_context(|| format!("{}: line {line}", table.name))?;
        }
    }
    let mut bounds_by_key = BTreeMap::<String, PositionBounds>::new();
    for bounds in row_bounds {
        bounds_by_key
            .entry(normalise_label(&bounds.name))
            .and_modify(|other| other.merge(&bounds))
            .or_insert(bounds);
    }
    let located_count = bounds_by_key.len();
    bounds_by_key.retain(|key, _| !positions.contains_key(key) && !manifest.positions.contains_key(key));
    let (fixed, scattered): (Vec<_>, Vec<_>) = bounds_by_key
        .into_iter()
        .partition(|(_, bounds)| bounds.compute_diagonal_metres() <= MAX_SPREAD_METRES);
    let mobile: Vec<_> = scattered
        .iter()
        .filter(|(_, bounds)| bounds.compute_diagonal_metres() > MOBILE_SPREAD_METRES)
        .collect();
    let is_inferred = |table: &&Arc<Table>| {
        table.mapping.has_role(Role::Time)
            && table.mapping.has_role(Role::Lon)
            && !table.options.is_role_selected(Role::Checkpoint)
    };
    if let (Some((_, bounds)), Some(table)) = (mobile.first(), tables.iter().find(is_inferred)) {
        let get_name = |role| table.mapping.get_fields(role).first().map_or("NAME", |field| field.get_name());
        ensure!(
            2 * mobile.len() <= located_count,
            "{}: the rows put the checkpoint {} at places {:.1} km apart, so the cameras may be mobile: give --columns \
             'lon={},lat={}' to store fixes, or 'checkpoint={}' to store passes",
            table.name,
            bounds.name,
            bounds.compute_diagonal_metres() / 1000.0,
            get_name(Role::Lon),
            get_name(Role::Lat),
            get_name(Role::Checkpoint),
        );
    }
    if let Some((_, bounds)) = scattered.first() {
        notes.push(format!(
            "The rows give no single position to {}, such as {}: list them in checkpoints.csv.",
            format_count(scattered.len(), "checkpoint"),
            bounds.name
        ));
    }
    positions.extend(fixed.into_iter().map(|(key, bounds)| (key, bounds.compute_centre())));
    Ok(positions)
}
