//! Settles how a table writes its times and positions, from the names and values of the mapped columns.

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use myrmex_model::record::RecordKind;
use myrmex_model::time::HOUR;

use super::sample::{RowSample, is_digits};
use crate::options::IngestOptions;
use crate::parse::positions::{Point, parse_number, parse_point};
use crate::parse::reference_system::convert_degrees_and_minutes;
use crate::parse::time_text::{ZoneSuffix, parse_time_of_day, split_date};
use crate::schema::column_mapping::{ColumnMapping, Field, TableKind, TwelveDigitFormat};
use crate::schema::header_row::{HeaderRow, POINT_ROLES};
use crate::schema::names::{find_reference_system, is_listed, normalize_name};
use crate::schema::roles::Role;

pub(super) fn infer_notation(
    mapping: &mut ColumnMapping,
    sample: &RowSample<'_>,
    options: &IngestOptions,
) -> Result<()> {
    infer_point_order(mapping, sample)?;
    let Some((column, name)) = mapping.source_columns.get(&Role::Time).cloned() else { return Ok(()) };
    let has_date = !mapping.get_fields(Role::Date).is_empty();
    if let Some(format) = &options.time_format {
        let clock_format = format.rsplit(' ').next().unwrap_or(format);
        mapping.clock_digit_count = [("%H%M%S%3f", 9), ("%H%M%S", 6), ("%H%M", 4)]
            .into_iter()
            .find(|(start, _)| clock_format.starts_with(start))
            .map_or(0, |(_, digit_count)| digit_count);
    } else if options.time_unit.is_none()
        && sample.iter_values(column).take(5).any(|value| !value.contains(':'))
    {
        let integer_parts = sample.iter_values(column).filter_map(|value| {
            let (integer_part, fraction) = value.split_once('.').unwrap_or((&value, ""));
            [integer_part, fraction]
                .iter()
                .all(|part| is_digits(part, part.len()))
                .then(|| integer_part.to_owned())
        });
        let numbers: Vec<String> = integer_parts.collect();
        if has_date {
            mapping.clock_digit_count = infer_clock_digit_count(&numbers, &name)?;
        }
        mapping.twelve_digit_format = infer_twelve_digit_format(&numbers, &name)?;
        validate_ten_digit_times(&numbers, &name)?;
    }
    Ok(())
}

/// Fails if a column of AM and PM, which has no role, changes the meaning of the times.
pub(super) fn validate_meridiem(
    header: &HeaderRow<'_>,
    mapping: &ColumnMapping,
    sample: &RowSample<'_>,
    options: &IngestOptions,
) -> Result<()> {
    if let [Field::Column { index, name: time_name, .. }] = mapping.get_fields(Role::Time)
        && let Some(name) = header.names.iter().find(|name| is_listed(name, "AMPM MERIDIEM"))
        && !options.is_role_selected(Role::Time)
    {
        let may_lack_meridiem = |value: &str| {
            let time_of_day = split_date(value).and_then(|(_, clock)| parse_time_of_day(clock));
            matches!(time_of_day, Some((since_midnight, ZoneSuffix::Absent))
                if !value.ends_with(['M', 'm']) && (HOUR..13 * HOUR).contains(&since_midnight))
        };
        ensure!(
            !sample.test_all(*index, may_lack_meridiem),
            "the column {time_name} may have a 12-hour clock: give --columns 'time={time_name}+{name}', or \
             'time={time_name}' if it has a 24-hour clock"
        );
    }
    Ok(())
}

/// Appends the column of units to the speed, unless they are all km/h.
pub(super) fn apply_speed_unit(header: &HeaderRow<'_>, mapping: &mut ColumnMapping, sample: &RowSample<'_>) {
    if let Some(column) = header.find_speed_unit_column()
        && sample.iter_values(column).any(|unit| !is_listed(&unit, "KMH KPH KMPH"))
    {
        for fields in mapping.layouts.iter_mut().filter_map(|layout| layout.get_mut(&Role::Speed)) {
            fields.push(header.create_field(column));
        }
    }
}

/// Fails if the coordinates are no degrees, but all are valid as degrees and minutes (ddmm.mmmm).
pub(super) fn validate_degree_notation(
    mapping: &ColumnMapping,
    sample: &RowSample<'_>,
    options: &IngestOptions,
) -> Result<()> {
    let [Some((lon, lon_name)), Some((lat, lat_name))] =
        [Role::Lon, Role::Lat].map(|role| mapping.source_columns.get(&role))
    else {
        return Ok(());
    };
    if options.crs.is_some() || mapping.table_kind != TableKind::Records(RecordKind::Fixes) {
        return Ok(());
    }
    let parse = |value: &str| parse_number(value.as_bytes()).ok();
    let axes = [(*lon, 180.0), (*lat, 90.0)];
    let exceeds_degrees = |(column, _): (usize, f64)| {
        sample.test_majority(column, |value| parse(value).is_some_and(|number| number.abs() > 180.0))
            == Some(true)
    };
    let is_in_minutes = |(column, limit): (usize, f64)| {
        sample.test_all(column, |value| {
            parse(value).is_none_or(|number| {
                convert_degrees_and_minutes(number).is_some_and(|degrees| degrees.abs() <= limit)
            })
        })
    };
    ensure!(
        !(axes.into_iter().any(exceeds_degrees) && axes.into_iter().all(is_in_minutes)),
        "the columns {lat_name} and {lon_name} hold no decimal degrees: give --crs ddmm if they are degrees and \
         minutes (4722.62 for 47° 22.62'), or --columns x={},y={} for planar metres",
        lon + 1,
        lat + 1
    );
    Ok(())
}

/// Fails if the name of a position column, an SRID or a column such as `crs` states another system than WGS 84.
pub(super) fn validate_reference_system(
    header: &HeaderRow<'_>,
    mapping: &ColumnMapping,
    sample: &RowSample<'_>,
    options: &IngestOptions,
) -> Result<()> {
    let is_declared_planar = mapping.table_kind == TableKind::Records(RecordKind::PlanarFixes)
        && options.is_role_selected(Role::X);
    if options.crs.is_some() || is_declared_planar {
        return Ok(());
    }
    let get_first_value = |column| sample.iter_values(column).next();
    let positions =
        mapping.source_columns.iter().filter(|(role, _)| role.is_axis() || POINT_ROLES.contains(role));
    let in_positions = positions.clone().map(|(_, (column, name))| {
        let in_srid = || find_reference_system(get_first_value(*column)?.split_once(';')?.0);
        (name, find_reference_system(name).or_else(in_srid))
    });
    let system_columns =
        header.list_reference_system_columns().filter(|_| positions.clone().next().is_some());
    let in_own_columns = system_columns.map(|column| {
        let find = |value: Cow<'_, str>| {
            find_reference_system(&value).or_else(|| find_reference_system(&format!("EPSG:{value}")))
        };
        (&header.names[column], get_first_value(column).and_then(find))
    });
    if let Some((name, Some(system))) =
        in_positions.chain(in_own_columns).find(|(_, system)| system.is_some())
    {
        bail!(
            "the column {name} states a reference system other than WGS 84: give --crs {system} to convert the \
             positions, or --crs wgs84 to store them as they are"
        );
    }
    Ok(())
}

/// Replaces the role `Point` by `Latlon` or `Lonlat`, unless the notation of each value gives its order.
fn infer_point_order(mapping: &mut ColumnMapping, sample: &RowSample<'_>) -> Result<()> {
    let Some((column, name)) = mapping.source_columns.get(&Role::Point) else { return Ok(()) };
    let mut points: Vec<Point> =
        sample.iter_values(*column).filter_map(|value| parse_point(value.as_bytes()).ok()).collect();
    points.retain(|point| point.is_lat_first.is_none());
    let Some(Point { coordinates: [first, second], .. }) = points.first() else { return Ok(()) };
    let is_longitude = |axis: usize| {
        2 * points.iter().filter(|point| point.coordinates[axis].abs() > 90.0).count() > points.len()
    };
    let normalized = normalize_name(name);
    let is_named = |words: [&str; 3]| words.iter().any(|word| normalized.contains(word));
    let role = match (is_longitude(0), is_longitude(1)) {
        (true, false) => Role::Lonlat,
        (false, true) => Role::Latlon,
        _ if is_named(["LONLAT", "LNGLAT", "LONGLAT"]) => Role::Lonlat,
        _ if is_named(["LATLON", "LATLNG", "LATITUDELON"]) => Role::Latlon,
        _ => bail!(
            "either of {first} and {second} in the column {name} could be the latitude: give --columns 'latlon={name}' \
             if it comes first, or 'lonlat={name}'"
        ),
    };
    mapping.rename_role(Role::Point, role);
    Ok(())
}

/// Returns 6 for hhmmss or 4 for hhmm, given the times of day without colons, which may have lost leading zeros.
fn infer_clock_digit_count(numbers: &[String], name: &str) -> Result<usize> {
    let clocks = || numbers.iter().filter(|number| number.len() <= 9);
    let Some(longest) = clocks().max_by_key(|clock| clock.len()) else { return Ok(6) };
    let is_valid = |clock: &&String| Time::strptime("%H%M%S", format!("{clock:0>6}")).is_ok();
    // Seconds since midnight also have five digits, but most of them are no hhmmss.
    if longest.len() == 6
        || (longest.len() == 5 && 10 * clocks().filter(is_valid).count() > 9 * clocks().count())
    {
        return Ok(6);
    }
    let is_padded = clocks().all(|clock| clock.len() == 4) && clocks().any(|clock| clock.starts_with('0'));
    ensure!(
        is_padded,
        "{longest} in the column {name} could be hhmm, hhmmss or a count: give the format of the date and the time, as in \
         --time-format '%Y%m%d %H%M', '%Y%m%d %H%M%S' or '%Y%m%d %H%M%S%3f'"
    );
    Ok(4)
}

/// Whether nearly all of `texts` are times in `format` from 1970 to 2099.
fn matches_format(texts: &[&String], format: &str) -> bool {
    let is_match = |text: &&&String| {
        DateTime::strptime(format, text).is_ok_and(|time| (1970..2100).contains(&time.year()))
    };
    10 * texts.iter().filter(is_match).count() > 9 * texts.len()
}

fn infer_twelve_digit_format(numbers: &[String], name: &str) -> Result<TwelveDigitFormat> {
    let texts: Vec<&String> = numbers.iter().filter(|number| number.len() == 12).collect();
    let is_before_2001 = |text: &&String| text.starts_with(['6', '7', '8', '9']);
    Ok(match (matches_format(&texts, "%Y%m%d%H%M"), matches_format(&texts, "%y%m%d%H%M%S")) {
        (true, true) => bail!(
            "{} in the column {name} could have a year of four digits or of two: give --time-format '%Y%m%d%H%M' or \
             --time-format '%y%m%d%H%M%S'",
            texts[0]
        ),
        (false, true) => TwelveDigitFormat::ShortYear,
        // An earlier Unix time (before 1989) is likelier to be an invalid compact date.
        (false, false)
            if texts.iter().any(is_before_2001) || numbers.iter().any(|number| number.len() == 13) =>
        {
            TwelveDigitFormat::EpochMilliseconds
        }
        _ => TwelveDigitFormat::FullYear,
    })
}

/// Fails if the times of ten digits lie in the future as Unix times, and are valid as compact dates.
fn validate_ten_digit_times(numbers: &[String], name: &str) -> Result<()> {
    let texts: Vec<&String> = numbers.iter().filter(|number| number.len() == 10).collect();
    let is_future =
        |text: &&String| text.parse::<i64>().is_ok_and(|seconds| seconds > Timestamp::now().as_second());
    let format = ["%y%m%d%H%M", "%Y%m%d%H"]
        .into_iter()
        .find(|format| texts.iter().all(is_future) && matches_format(&texts, format));
    if let Some(format) = format {
        bail!(
            "{} in the column {name} could be a compact date or a Unix time: give --time-format '{format}' or --time-format %s",
            texts[0]
        );
    }
    Ok(())
}
