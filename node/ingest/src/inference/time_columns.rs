//! Selects the time column among its candidates, and refuses one that holds only dates.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use myrmex_model::time::{DAY, Duration, HOUR, LocalTime};

use super::sample::RowSample;
use crate::options::IngestOptions;
use crate::parse::table::format_time_hint;
use crate::parse::time_text::is_time_of_day;
use crate::parse::timestamp_parser::DateOrderProbe;
use crate::row::RawTimestamp;
use crate::schema::header_row::{Candidate, HeaderRow};
use crate::schema::names::normalize_name;
use crate::schema::roles::{LONE_DATE_RANK, Role, is_possible_id};
use crate::schema::stated_zone::StatedZone;

/// Parts of the names of columns that may hold a time of day.
const CLOCK_WORDS: &str =
    "TIME CLOCK HOUR HHMM ZEIT UHR HEURE HORA ORARIO TIJD GODZINA SAAT ВРЕМЯ 时间 时刻 時間 時刻 시간 시각";

/// Returns the distinct dates of `column`, if all its values are dates that were exported as timestamps. These are at
/// midnight, which in UTC may be another whole hour if `accepts_utc` is set.
fn find_midnights(
    column: usize,
    accepts_utc: bool,
    sample: &RowSample<'_>,
    options: &IngestOptions,
) -> Option<BTreeSet<LocalTime>> {
    let mut probe = DateOrderProbe::new(options);
    let get_time_of_day = |time: LocalTime| time - time.floor_to(DAY);
    let mut parse_midnight = |value: &str| match probe.parse_cell(value)? {
        RawTimestamp::WallClock(time) => (time.floor_to(DAY) == time).then_some(time),
        RawTimestamp::Instant(instant, offset) => {
            let time = instant.saturating_to_local(offset);
            let unit = if accepts_utc && offset == 0 { Duration::from_millis(30 * 60_000) } else { DAY };
            (time.floor_to(unit) == time).then_some(time)
        }
    };
    let times: BTreeSet<LocalTime> =
        sample.iter_values(column).map(|value| parse_midnight(&value)).collect::<Option<_>>()?;
    // Daylight saving moves a local midnight by an hour in UTC.
    let first = get_time_of_day(*times.first()?);
    times.iter().all(|&time| (get_time_of_day(time) - first).abs() <= HOUR).then_some(times)
}

/// Keeps a column whose times are all midnight, as spreadsheets and data frames write dates, from being the whole
/// timestamp if another column may hold the time of day.
pub(super) fn exclude_midnight_dates(
    header: &mut HeaderRow<'_>,
    record: usize,
    sample: &RowSample<'_>,
    options: &IngestOptions,
) -> Result<()> {
    let [Candidate { rank, column: date, .. }] = *header.records[record].get_best(Role::Time) else {
        return Ok(());
    };
    let is_lone_date = rank == LONE_DATE_RANK;
    let Some(midnights) = find_midnights(date, is_lone_date, sample, options) else { return Ok(()) };
    let is_clock = |&column: &usize| {
        sample.test_majority(column, |value| {
            !value.bytes().all(|byte| b"0123456789.".contains(&byte)) && is_time_of_day(value)
        }) == Some(true)
    };
    let is_clock_name = |&column: &usize| {
        let name = normalize_name(&header.names[column]);
        CLOCK_WORDS.split(' ').any(|word| name.contains(word))
    };
    // A log sorted by time may start with many rows at one midnight, so its other columns need more evidence.
    let is_date = is_lone_date || midnights.len() > 1;
    let mut others = header.list_unassigned_columns();
    others
        .retain(|&column| column < header.width && (sample.has_values(column) || !sample.has_column(column)));
    let may_be_clock = |column: &usize| {
        let is_unexplained = is_date && is_possible_id(&header.names[*column]);
        let is_compact_clock = |value: &str| value.len() > 2 && is_time_of_day(value);
        match sample.has_column(*column) {
            true if is_clock_name(column) => is_date,
            true => is_unexplained && sample.test_majority(*column, is_compact_clock) == Some(true),
            false => is_unexplained || is_clock_name(column),
        }
    };
    let rivals = others.iter().copied().filter(|column| is_clock(column) || may_be_clock(column));
    let Some(clock) = rivals.min_by_key(|column| (!is_clock(column), !is_clock_name(column))) else {
        return Ok(());
    };
    let is_candidate = header.records[record].get_all(Role::Time).iter().any(|time| time.column == clock);
    if is_lone_date && is_candidate {
        header.records[record].retain(Role::Time, |time| time.column != date);
        return Ok(());
    }
    let (name, clock_name) = (&header.names[date], &header.names[clock]);
    let error = anyhow::anyhow!(
        "no column is recognised as the time of day, and {name} holds only midnights: give --columns \
         'date={name},time={clock_name}' if that column has it, or 'time={name}' to store midnights"
    );
    header.records[record].replace(Role::Time, &[Candidate { rank, depth: 0, column: clock }]);
    header.records[record].replace(Role::Date, &[Candidate { rank: 0, depth: 0, column: date }]);
    Err(error)
}

pub(super) fn narrow_times(
    header: &mut HeaderRow<'_>,
    record: usize,
    sample: &RowSample<'_>,
    options: &IngestOptions,
) -> Result<()> {
    let dates = header.get_columns(record, Role::Date);
    let has_date = !dates.is_empty() || header.get_selector(record, Role::Date).is_some();
    let best = header.records[record].get_best(Role::Time);
    let is_fallback = best.first().is_some_and(|time| Role::Time.is_fallback_rank(time.rank));
    if is_fallback || best.len() > 1 {
        // A column with an unambiguous name loses only against its equals.
        let rivals = if is_fallback { header.records[record].get_all(Role::Time) } else { best };
        let mut probe = DateOrderProbe::new(options);
        let is_time = |time: &&Candidate| {
            let is_joined = has_date && !dates.contains(&time.column);
            sample
                .test_times(time.column, is_joined, &mut probe)
                .unwrap_or(sample.is_empty() || rivals.len() == 1)
        };
        let mut times: Vec<Candidate> = rivals.iter().filter(is_time).copied().collect();
        let first_column = best[0].column;
        retain_nearest_to_vehicle(header, &mut times);
        if !times.is_empty() {
            header.records[record].retain(Role::Time, |time| times.contains(time));
        } else if let Some(value) = sample.iter_values(first_column).next().filter(|_| is_fallback) {
            header.records[record].retain(Role::Time, |_| false);
            bail!(
                "no column is recognised as the time, and {} holds \"{value:.60}\". If that is a time: {}",
                header.names[first_column],
                format_time_hint(&value, options)
            );
        }
    }
    // A date partition beside full timestamps only repeats them.
    let is_partition_redundant = dates.iter().any(|&date| date >= header.width)
        && header
            .get_columns(record, Role::Time)
            .iter()
            .any(|&time| sample.test_majority(time, is_time_of_day) != Some(true));
    if is_partition_redundant {
        let width = header.width;
        header.records[record].retain(Role::Date, |date| date.column < width);
    }
    Ok(())
}

/// Keeps a time of day in UTC from being joined with a local date, which differs around midnight.
pub(super) fn match_date_to_utc_time(
    header: &mut HeaderRow<'_>,
    record: usize,
    sample: &RowSample<'_>,
) -> Result<()> {
    let ([time], [date]) =
        (header.records[record].get_best(Role::Time), header.records[record].get_best(Role::Date))
    else {
        return Ok(());
    };
    let (time, date, names) = (time.column, date.column, &header.names);
    let has_zone = |column: usize| StatedZone::from_column_name(&names[column]).is_some();
    if !has_zone(time) || has_zone(date) || sample.test_majority(time, is_time_of_day) != Some(true) {
        return Ok(());
    }
    if header.records[record].get_all(Role::Date).iter().any(|other| has_zone(other.column)) {
        header.records[record].retain(Role::Date, |other| has_zone(other.column));
    } else if let Some(local) = names.iter().find(|name| normalize_name(name).contains("LOCAL")) {
        bail!(
            "beside {local}, the dates of {} may not be in the zone of {}: give the pair that belongs together, as in \
             --columns 'date={0},time={1}'",
            names[date],
            names[time]
        );
    }
    Ok(())
}

/// Among nested columns, retains those that share the most leading components with the vehicle column:
/// `vehicle.timestamp` and not `header.timestamp`.
fn retain_nearest_to_vehicle(header: &HeaderRow<'_>, times: &mut Vec<Candidate>) {
    let [vehicle] = header.get_columns(0, Role::Vehicle)[..] else { return };
    let count_shared = |time: &Candidate| {
        header.names[time.column]
            .split('.')
            .zip(header.names[vehicle].split('.'))
            .take_while(|(a, b)| a == b)
            .count()
    };
    let best_rank = times.first().map(|time| time.rank);
    let max_shared = times.iter().filter(|time| Some(time.rank) == best_rank).map(count_shared).max();
    times.retain(|time| Some(time.rank) != best_rank || Some(count_shared(time)) == max_shared);
}
