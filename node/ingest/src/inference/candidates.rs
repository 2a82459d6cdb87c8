//! Removes the candidate columns whose values contradict their names.

use anyhow::{Result, bail, ensure};

use super::checkpoint_columns::select_checkpoint;
use super::flags::narrow_flags;
use super::sample::RowSample;
use super::time_columns::{exclude_midnight_dates, match_date_to_utc_time, narrow_times};
use super::zones::narrow_zone_columns;
use crate::options::IngestOptions;
use crate::parse::positions::parse_hemisphere;
use crate::parse::timestamp_parser::DateOrderProbe;
use crate::schema::column_mapping::TableKind;
use crate::schema::header_row::{Candidate, HeaderRow};
use crate::schema::names::{is_listed, list_suffixes, normalize_name};
use crate::schema::roles::{LONE_DATE_RANK, Role, is_possible_id};

/// Fallback names of the vehicle that also name the id of a row.
const ROW_ID_NAMES: &str = "ID UID OBJECTID TRIPID ROUTEID TRACKID 编号";

/// Names that mean the plate in a table of passes, but may mean something else beside fixes.
const PASS_PLATE_NAMES: &str =
    "LICENSE LICENCE LICENSENO LICENCENO LICENSENUMBER LICENCENUMBER LPN REG REGNUM REGNUMBER VIN";

/// Values that show a column named `state` to hold the state of an event.
const EVENT_STATES: &str = "ENTRY ENTER ENTERING ENTERED EXIT EXITING EXITED LEAVING OUT INBOUND OUTBOUND OPEN CLOSED \
                            NEW PENDING PROCESSED REVIEWED ACCEPTED REJECTED ALLOWED DENIED MOVING STOPPED PARKED";

pub(super) fn narrow_candidates(
    header: &mut HeaderRow<'_>,
    sample: &RowSample<'_>,
    options: &IngestOptions,
) -> Result<()> {
    validate_pass_count(header)?;
    separate_points_from_checkpoints(header, sample);
    exclude_empty_columns(header, sample, options);
    narrow_hemispheres(header, sample);
    narrow_flags(header, sample)?;
    narrow_issuers(header, sample);
    let table_kind = header.infer_table_kind();
    if table_kind == TableKind::Checkpoints {
        return Ok(());
    }
    for record in 0..header.records.len() {
        exclude_midnight_dates(header, record, sample, options)?;
        narrow_times(header, record, sample, options)?;
        match_date_to_utc_time(header, record, sample)?;
        if table_kind.get_required_roles().contains(&Role::Checkpoint) {
            select_checkpoint(header, record, sample)?;
        }
    }
    narrow_zone_columns(header, sample, options);
    prefer_plate_to_nested_id(header);
    validate_vehicle_words(header, sample)?;
    narrow_vehicles(header, sample)
}

fn retain_candidates(header: &mut HeaderRow<'_>, role: Role, is_retained: impl Fn(&Candidate) -> bool) {
    header.records.iter_mut().for_each(|candidates| candidates.retain(role, &is_retained));
}

fn validate_pass_count(header: &HeaderRow<'_>) -> Result<()> {
    let Some(passes) = header.possible_passes else { return Ok(()) };
    let [first, second] = passes.map(|[time, checkpoint]| {
        format!("time={},checkpoint={}", header.names[time], header.names[checkpoint])
    });
    let time = header.get_columns(0, Role::Time).first().map_or("NAME", |&column| &header.names[column]);
    bail!(
        "each row could hold two passes or one record: give --columns '{first},{second}' for two, or 'time={time}' for \
         one"
    )
}

/// Removes the candidates without values, if one with values can replace them.
fn exclude_empty_columns(header: &mut HeaderRow<'_>, sample: &RowSample<'_>, options: &IngestOptions) {
    let width = header.width;
    let is_filled = |candidate: &Candidate| candidate.column >= width || sample.has_values(candidate.column);
    for record in 0..header.records.len() {
        // Every flag applies, and an empty one may be set in later rows.
        for role in Role::list_all().filter(|&role| role != Role::Valid) {
            let candidates = header.records[record].get_all(role);
            let Some(filled) = candidates.iter().find(|candidate| is_filled(candidate)) else { continue };
            let is_rival = |best: &Candidate| match role {
                Role::Time if filled != best => {
                    let has_date = header.is_found(Role::Date) && filled.rank != LONE_DATE_RANK;
                    sample.test_times(filled.column, has_date, &mut DateOrderProbe::new(options))
                        == Some(true)
                }
                _ => role.is_fallback_rank(best.rank) || header.can_replace_empty(role, filled.rank),
            };
            if is_rival(&candidates[0]) {
                header.records[record].retain(role, is_filled);
            }
        }
    }
    let has_values = |role| header.records[0].get_all(role).iter().any(is_filled);
    if header.records.len() == 1
        && !has_values(Role::Lon)
        && !has_values(Role::Lat)
        && (has_values(Role::Point) || (has_values(Role::X) && has_values(Role::Y)))
    {
        [Role::Lon, Role::Lat].into_iter().for_each(|role| header.records[0].replace(role, &[]));
    }
}

/// Settles a tie between a plate and `vehicle.id`, which in passes is the key of a record or a detection.
fn prefer_plate_to_nested_id(header: &mut HeaderRow<'_>) {
    let is_id = |name: &str| name.rsplit('.').next().is_some_and(|member| member.eq_ignore_ascii_case("id"));
    let is_only_id = header.names.iter().filter(|name| is_id(name)).count() == 1;
    let (ids, others): (Vec<usize>, Vec<usize>) =
        header.get_columns(0, Role::Vehicle).into_iter().partition(|&column| is_id(&header.names[column]));
    if header.records[0].get_best_rank(Role::Vehicle) == Some(0)
        && others.len() == 1
        && (is_only_id || !header.has_fixes())
    {
        retain_candidates(header, Role::Vehicle, |vehicle| !ids.contains(&vehicle.column));
    }
}

fn separate_points_from_checkpoints(header: &mut HeaderRow<'_>, sample: &RowSample<'_>) {
    retain_candidates(header, Role::Point, |point| sample.test_points(point.column) == Some(true));
    let accepts_point = !header.is_selected(Role::Point);
    for candidates in &mut header.records {
        for checkpoint in candidates.get_all(Role::Checkpoint).to_vec() {
            // Most checkpoint names have no point, which spares them the slower test.
            let has_point =
                sample.iter_values(checkpoint.column).take(10).any(|value| value.contains(['.', '(', ';']));
            if has_point && sample.test_points(checkpoint.column) == Some(true) {
                candidates.retain(Role::Checkpoint, |other| *other != checkpoint);
                if accepts_point {
                    candidates.insert(Role::Point, checkpoint);
                }
            }
        }
    }
}

/// Retains the named hemisphere columns that hold hemispheres, and adds unnamed ones that follow the coordinates.
fn narrow_hemispheres(header: &mut HeaderRow<'_>, sample: &RowSample<'_>) {
    let test = |column, role| {
        sample.test_majority(column, |value| parse_hemisphere(value.as_bytes(), role).is_some())
    };
    for role in [Role::Ns, Role::Ew] {
        retain_candidates(header, role, |candidate| test(candidate.column, role) != Some(false));
    }
    let has_letter = |column| {
        sample.iter_values(column).next().is_some_and(|value| value.starts_with(char::is_alphabetic))
    };
    let find_adjacent = |axis, role| {
        let column = *header.get_columns(0, axis).first()? + 1;
        let name = header.names[..header.width].get(column)?;
        let is_unassigned =
            (name.is_empty() || is_possible_id(name)) && !header.is_found(role) && !header.is_selected(role);
        (is_unassigned && has_letter(column) && test(column, role)?)
            .then_some((role, Candidate { rank: 0, depth: 0, column }))
    };
    let (ns, ew) = (find_adjacent(Role::Lat, Role::Ns), find_adjacent(Role::Lon, Role::Ew));
    // A single column of these letters may be a heading.
    if (ns.is_some() || header.is_found(Role::Ns)) && (ew.is_some() || header.is_found(Role::Ew)) {
        for (role, candidate) in ns.into_iter().chain(ew) {
            header.records.iter_mut().for_each(|candidates| candidates.insert(role, candidate));
        }
    }
}

fn narrow_issuers(header: &mut HeaderRow<'_>, sample: &RowSample<'_>) {
    let width = header.width;
    let is_id_joined = header.get_columns(0, Role::Vehicle).len() > 1;
    retain_candidates(header, Role::State, |issuer| {
        let has_event_state =
            || sample.iter_values(issuer.column).any(|value| is_listed(&value, EVENT_STATES));
        issuer.column < width && !is_id_joined && (issuer.rank == 0 || !has_event_state())
    });
}

fn is_row_id_name(name: &str) -> bool {
    let matched_suffix = Role::match_nested_name(name).and_then(|(.., depth)| list_suffixes(name).nth(depth));
    matched_suffix.is_some_and(|suffix| is_listed(suffix, ROW_ID_NAMES))
}

/// Whether `name` has no role, but mentions a plate.
pub(super) fn is_plate_like_name(name: &str) -> bool {
    let normalized = normalize_name(name).replace("TEMPLATE", "");
    ["PLATE", "车牌", "号牌"].iter().any(|word| normalized.contains(word)) && Role::match_name(name).is_none()
}

/// Fails if the vehicle column of passes holds words, such as `car`, and another column is named like a plate.
fn validate_vehicle_words(header: &mut HeaderRow<'_>, sample: &RowSample<'_>) -> Result<()> {
    if let [vehicle @ Candidate { rank: 0, .. }, plate @ Candidate { rank: 1, .. }, ..] =
        *header.records[0].get_all(Role::Vehicle)
        && !header.has_fixes()
        && list_suffixes(&header.names[vehicle.column]).any(|name| is_listed(name, "VEHICLE TAG 车辆"))
        && sample.test_majority(vehicle.column, |value| value.contains(char::is_numeric)) == Some(false)
    {
        exclude_vehicle_column(header, vehicle.column);
        bail!(header.describe_ambiguity(Role::Vehicle, plate.column, vehicle.column));
    }
    Ok(())
}

fn narrow_vehicles(header: &mut HeaderRow<'_>, sample: &RowSample<'_>) -> Result<()> {
    let best = header.records[0].get_best(Role::Vehicle).to_vec();
    if !best.first().is_some_and(|vehicle| Role::Vehicle.is_fallback_rank(vehicle.rank)) {
        return Ok(());
    }
    let (row_ids, others): (Vec<usize>, Vec<usize>) = best
        .iter()
        .map(|vehicle| vehicle.column)
        .partition(|&column| is_row_id_name(&header.names[column]) && sample.is_unique(column, 2));
    let has_repetitions = |column: usize| sample.count_distinct(column) < sample.count_values(column);
    let is_snapshot = header.get_columns(0, Role::Time).iter().all(|&time| sample.count_distinct(time) == 1);
    for column in row_ids {
        let is_counter = sample.is_counter(column) && !is_snapshot;
        if is_counter || others.iter().any(|&other| has_repetitions(other)) {
            exclude_vehicle_column(header, column);
            let name = &header.names[column];
            ensure!(
                !others.is_empty(),
                "{name} counts the rows, so it is not taken for the vehicle. If it is one, give --columns 'vehicle={name}'"
            );
        }
    }
    let has_passes = !header.has_fixes();
    let plate = header
        .names
        .iter()
        .position(|name| is_plate_like_name(name) || (has_passes && is_listed(name, PASS_PLATE_NAMES)));
    if let (Some(plate), &[vehicle]) = (plate, &header.get_columns(0, Role::Vehicle)[..]) {
        exclude_vehicle_column(header, vehicle);
        bail!(header.describe_ambiguity(Role::Vehicle, plate, vehicle));
    }
    Ok(())
}

pub(super) fn exclude_vehicle_column(header: &mut HeaderRow<'_>, column: usize) {
    retain_candidates(header, Role::Vehicle, |vehicle| vehicle.column != column);
    header.excluded_columns.push(column);
}

/// Returns the vehicle column, if only the whole table can show that it is no row id.
pub(super) fn find_possible_row_id(header: &HeaderRow<'_>) -> Option<usize> {
    let column = header.records[0].get_best(Role::Vehicle).first()?.column;
    let has_vehicles = header.infer_table_kind() != TableKind::Checkpoints;
    (has_vehicles && column < header.width && is_row_id_name(&header.names[column])).then_some(column)
}
