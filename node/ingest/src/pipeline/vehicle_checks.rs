//! Checks against all parsed records that an inferred vehicle id identifies vehicles.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;
use myrmex_model::record::{Fix, RecordKind};
use myrmex_model::time::{Duration, Instant};
use myrmex_support::lock_mutex;

use super::parallel_parsing::ParsedInput;
use crate::parse::table::Table;
use crate::schema::column_mapping::TableKind;
use crate::schema::roles::{PathPart, Role};

const MIN_ROW_ID_ROWS: u64 = 3;

/// Limits within which two consecutive fixes say where their vehicle was in between.
const MAX_SEGMENT_DURATION: Duration = Duration::from_minutes(30);
const MAX_SEGMENT_METRES_PER_SECOND: f64 = 300.0;

/// The distance that the error of two receivers in one vehicle does not reach.
const MIN_SEPARATION_METRES: f64 = 200.0;

/// Fails if the vehicle column has a name such as `id`, and nearly none of its `distinct_count` values repeats.
pub fn validate_ids_repeat(tables: &[Arc<Table>], distinct_count: usize) -> Result<()> {
    let Some((table, help)) =
        tables.iter().find_map(|table| Some((table, table.mapping.row_id_help.as_ref()?)))
    else {
        return Ok(());
    };
    let count_rows =
        |table: &Arc<Table>| lock_mutex(&table.stats).count_valid_rows() / table.mapping.layouts.len() as u64;
    let row_count: u64 = tables.iter().map(count_rows).sum();
    let name = table.mapping.get_fields(Role::Vehicle).first().map_or("", |field| field.get_name());
    ensure!(
        row_count < MIN_ROW_ID_ROWS || 100 * (distinct_count as u64) < 99 * row_count,
        "{}: {name} has a new value in each row, so it is not taken for the vehicle. If it is one, give --columns \
         'vehicle={name}'\n{help}",
        table.name
    );
    Ok(())
}

/// Fails if a vehicle that is named after its file by default has two tracks at the same time in different
/// places.
pub fn validate_path_vehicles(parsed: &ParsedInput) -> Result<()> {
    let mut tables_by_plate = HashMap::<u32, Vec<&Table>>::default();
    for table in &parsed.tables {
        if table.mapping.vehicle_in_path == Some(PathPart::File)
            && !table.options.is_role_selected(Role::Vehicle)
        {
            let plate = lock_mutex(&table.stats).path_plate;
            plate.into_iter().for_each(|plate| tables_by_plate.entry(plate).or_default().push(table));
        }
    }
    for (day, _) in parsed.fixes.list_sizes().filter(|_| !tables_by_plate.is_empty()) {
        // Only a vehicle whose time steps back can have two tracks, so the others' fixes are not copied.
        let mut latest = HashMap::<u32, Instant>::default();
        let mut tracks = BTreeMap::<u32, Vec<Fix>>::new();
        parsed.fixes.scan_batches(day..=day, |fixes| {
            for run in fixes.chunk_by(|a, b| a.plate == b.plate && a.instant <= b.instant) {
                let previous = latest.insert(run[0].plate, run[run.len() - 1].instant);
                if previous.is_some_and(|previous| previous > run[0].instant)
                    && tables_by_plate.contains_key(&run[0].plate)
                {
                    tracks.entry(run[0].plate).or_default();
                }
            }
        })?;
        if !tracks.is_empty() {
            parsed.fixes.scan_batches(day..=day, |fixes| {
                fixes.iter().for_each(|fix| {
                    tracks.get_mut(&fix.plate).into_iter().for_each(|track| track.push(*fix))
                });
            })?;
        }
        for (plate, fixes) in tracks {
            let tables = &tables_by_plate[&plate];
            let is_planar = tables[0].mapping.table_kind == TableKind::Records(RecordKind::PlanarFixes);
            let Some(fix) = find_overlap(&fixes, is_planar) else { continue };
            let (names, option) = match tables[..] {
                [first, second, ..] => (
                    format!("{} and {}", first.name, second.name),
                    "vehicle=@folder if each directory is one vehicle",
                ),
                _ => (tables[0].name.clone(), "vehicle=track to use the names of the tracks"),
            };
            bail!(
                "{names}: the file name makes {} the vehicle of tracks that are in different places at {}: give --columns \
                 {option}, or vehicle=@file if they are one vehicle",
                tables[0].vehicle.as_deref().unwrap_or_default(),
                fix.wall_clock().format_iso(None),
            );
        }
    }
    Ok(())
}

/// Returns the first fix that is far from another track at its time, if most of the fixes that lie within the
/// time of another track are. `fixes` are in input order.
fn find_overlap(fixes: &[Fix], is_planar: bool) -> Option<Fix> {
    let compute_distance = |a: &Fix, b: &Fix| match is_planar {
        true => (a.x - b.x).hypot(a.y - b.y),
        false => a.position().to_cartesian().compute_distance(b.position().to_cartesian()),
    };
    let mut order: Vec<usize> = (0..fixes.len()).collect();
    order.sort_by_key(|&index| fixes[index].instant);
    let mut compared_count = 0;
    let mut distant = Vec::new();
    for &[index, other_index] in order.array_windows() {
        let (start, fix) = (&fixes[index], &fixes[other_index]);
        let Some(end) =
            fixes.get(index + 1).filter(|end| other_index != index + 1 && end.instant > fix.instant)
        else {
            continue;
        };
        let (duration, length) = (end.instant - start.instant, compute_distance(start, end));
        if duration <= MAX_SEGMENT_DURATION
            && length <= MAX_SEGMENT_METRES_PER_SECOND * duration.as_seconds_f64()
        {
            compared_count += 1;
            if compute_distance(start, fix).min(compute_distance(end, fix))
                > length.max(MIN_SEPARATION_METRES)
            {
                distant.push(*fix);
            }
        }
    }
    distant.first().copied().filter(|_| 2 * distant.len() > compared_count)
}
