//! Selects the checkpoint column among its candidates.

use anyhow::{Result, bail};
use foldhash::HashMap;

use super::sample::{RowSample, is_digits};
use crate::schema::header_row::{Candidate, HeaderRow};
use crate::schema::names::{is_listed, normalize_name};
use crate::schema::roles::Role;

/// The number of distinct values, without a repetition, that shows a column to be no checkpoint.
const MIN_UNIQUE_CHECKPOINTS: usize = 90;

pub(super) fn select_checkpoint(
    header: &mut HeaderRow<'_>,
    record: usize,
    sample: &RowSample<'_>,
) -> Result<()> {
    choose_checkpoint_id_or_name(header, record, sample)?;
    validate_unique_across_sites(header, record, sample)?;
    narrow_checkpoints(header, record, sample)
}

/// Returns a value of the first column that `is_tested` accepts and that occurs with two values of the second.
fn find_shared_value(
    sample: &RowSample<'_>,
    columns: [usize; 2],
    is_tested: impl Fn(&str) -> bool,
) -> Option<String> {
    let mut first_values = HashMap::default();
    let [value, _] = sample.iter_value_pairs(columns).find(|[value, other]| {
        is_tested(value) && first_values.entry(value.clone()).or_insert_with(|| other.clone()) != other
    })?;
    Some(value.into_owned())
}

/// Fails if cameras or gates are numbered within each site, so that their numbers alone would merge the sites.
fn validate_unique_across_sites(header: &HeaderRow<'_>, record: usize, sample: &RowSample<'_>) -> Result<()> {
    let [best @ Candidate { rank: 0, .. }, others @ ..] = header.records[record].get_all(Role::Checkpoint)
    else {
        return Ok(());
    };
    let is_local_name = |value: &str| {
        let word = normalize_name(value);
        word.len() <= 2
            || is_listed(word.trim_end_matches(char::is_numeric), "IN OUT ENTRY ENTRANCE EXIT LANE")
    };
    for site in others.iter().filter(|site| site.rank > 0 && !is_listed(&header.names[site.column], "NAME")) {
        if let Some(value) = find_shared_value(sample, [best.column, site.column], is_local_name) {
            let (name, site_name) = (&header.names[best.column], &header.names[site.column]);
            bail!(
                "{name} {value} occurs with several values of {site_name}: give --columns \
                 'checkpoint={site_name}+{name}' if these are different places, or 'checkpoint={name}'"
            );
        }
    }
    Ok(())
}

/// Settles the choice between the id and the name of one checkpoint, as in `camera.id` and `camera.name`.
fn choose_checkpoint_id_or_name(
    header: &mut HeaderRow<'_>,
    record: usize,
    sample: &RowSample<'_>,
) -> Result<()> {
    let candidates = header.records[record].get_all(Role::Checkpoint);
    let Some(best) = candidates.first() else { return Ok(()) };
    let best_name = normalize_name(&header.names[best.column]);
    let stem = best_name.trim_suffix("ID").trim_suffix("NAME");
    let find_member = |member: &str| {
        let is_member = |other: &&Candidate| {
            normalize_name(&header.names[other.column]).strip_suffix(member) == Some(stem)
        };
        candidates.iter().find(is_member).map(|candidate| candidate.column)
    };
    let (Some(id), Some(name)) = (find_member("ID"), find_member("NAME")) else { return Ok(()) };
    // Shards of version 1 hold the nested name, unless the records had another id and no other name.
    let count_members =
        |member| header.names.iter().filter(|other| other.rsplit('.').next() == Some(member)).count();
    let is_id_qualified = best.rank == 0 && count_members("id") > 1 && count_members("name") == 1;
    let prefers_name = header.records.len() == 1 && header.names[name].contains('.') && !is_id_qualified;
    if prefers_name && find_shared_value(sample, [name, id], |_| true).is_some() {
        bail!(header.describe_ambiguity(Role::Checkpoint, id, name));
    }
    let excluded = if prefers_name { id } else { name };
    header.records[record].retain(Role::Checkpoint, |other| other.column != excluded);
    Ok(())
}

fn narrow_checkpoints(header: &mut HeaderRow<'_>, record: usize, sample: &RowSample<'_>) -> Result<()> {
    let candidates = &mut header.records[record];
    if !candidates.get_best_rank(Role::Checkpoint).is_some_and(|rank| Role::Checkpoint.is_fallback_rank(rank))
    {
        return Ok(());
    }
    match *candidates.get_all(Role::Checkpoint) {
        [best, ..] if sample.is_unique(best.column, MIN_UNIQUE_CHECKPOINTS) => {
            candidates.retain(Role::Checkpoint, |other| *other != best);
            let name = &header.names[best.column];
            bail!(
                "no value of {name} repeats, so it is not taken for the checkpoint. If it is one, give --columns 'checkpoint={name}'"
            )
        }
        [best, ..] if sample.test_majority(best.column, is_unsupported_point) == Some(true) => {
            candidates.retain(Role::Checkpoint, |other| *other != best);
            let name = &header.names[best.column];
            bail!(
                "{name} holds coordinates in an unsupported notation: export them as WKT or as columns of decimal \
                 degrees. If they name checkpoints, give --columns 'checkpoint={name}'"
            )
        }
        // A bare "name" may be that of anything.
        [best, other, ..] if is_listed(&header.names[best.column], "NAME") => {
            bail!(header.describe_ambiguity(Role::Checkpoint, best.column, other.column))
        }
        _ => Ok(()),
    }
}

/// Whether `value` is a position as hexadecimal WKB, JSON text, degrees and minutes, or two numbers with decimal
/// commas.
fn is_unsupported_point(value: &str) -> bool {
    let is_wkb = value.len() >= 42 && value.trim_prefix("\\x").starts_with("01010000");
    let is_json = value.starts_with('{') && ["lat", "coordinates"].iter().any(|key| value.contains(key));
    let is_sexagesimal = value.matches('°').count() == 2 && value.matches(['\'', '′']).count() >= 2;
    let has_decimal_comma = |number: &str| {
        number.split_once(',').is_some_and(|(degrees, fraction)| {
            degrees.parse::<i16>().is_ok() && is_digits(fraction, fraction.len().max(4))
        })
    };
    let is_pair = value.split_once(' ').is_some_and(|(a, b)| has_decimal_comma(a) && has_decimal_comma(b));
    is_wkb || is_json || is_sexagesimal || is_pair
}
