//! Selects the columns with which a source marks its own rows as invalid.

use anyhow::{Result, bail};

use super::sample::RowSample;
use crate::parse::flags::{FlagKind, is_status_word};
use crate::schema::header_row::{Candidate, HeaderRow};
use crate::schema::names::{is_listed, list_suffixes};
use crate::schema::roles::{Role, STATUS_RANK};

/// Names of objects whose member `valid` describes the record, even if no other role is in them.
const FLAG_PARENT_NAMES: &str = "GPS GNSS FIX POSITION LOCATION PLATE ATTRIBUTES PROPERTIES STATUS QUALITY \
                                 ATTRS META METADATA FLAGS DATA INFO EXTRA DETAILS PARAMS READ DETECTION RESULT EVENT";

const MAX_FLAG_VALUES: usize = 8;

pub(super) fn narrow_flags(header: &mut HeaderRow<'_>, sample: &RowSample<'_>) -> Result<()> {
    let mut flags = Vec::new();
    for &flag in header.records[0].get_all(Role::Valid) {
        let is_possible = (flag.depth == 0 || !is_unrelated_flag(header, flag.column))
            && sample.count_distinct(flag.column) <= MAX_FLAG_VALUES
            && !sample.is_counter(flag.column);
        let is_flag = match flag.rank {
            _ if !is_possible => false,
            STATUS_RANK => is_validity_status(header, flag, sample)?,
            rank => rank == 0 || header.has_fixes(),
        };
        flags.extend(is_flag.then_some(flag));
    }
    header.records.iter_mut().for_each(|candidates| candidates.replace(Role::Valid, &flags));
    Ok(())
}

/// Whether the flag in `column` is a member of an object that describes something else, as in `permit.valid`.
fn is_unrelated_flag(header: &HeaderRow<'_>, column: usize) -> bool {
    let Some((parent, _)) = header.names[column].rsplit_once('.') else { return false };
    let mut record_columns = [Role::Vehicle, Role::Time, Role::Checkpoint, Role::Lon, Role::X, Role::Point]
        .into_iter()
        .flat_map(|role| header.get_columns(0, role));
    !list_suffixes(parent).any(|suffix| is_listed(suffix, FLAG_PARENT_NAMES))
        && !record_columns.any(|other| header.names[other].starts_with(parent))
}

/// Whether the values of a `status` column state validity. Others, such as a taxi's 0 for vacant, do not.
fn is_validity_status(header: &HeaderRow<'_>, flag: Candidate, sample: &RowSample<'_>) -> Result<bool> {
    let iter_values = || sample.iter_values(flag.column);
    let has_any = |words| iter_values().any(|value| is_listed(&value, words));
    let are_all = |words| has_any(words) && iter_values().all(|value| is_listed(&value, words));
    if header.has_fixes() && are_all("A V OK") {
        return Ok(true);
    }
    if are_all("A V") && has_any("V") {
        let name = &header.names[flag.column];
        bail!(
            "V in the column {name} could mean void, or a violation or video pass: give --columns 'valid={name}' to \
             reject these rows, or valid=@none to store them"
        );
    }
    Ok(iter_values().any(|value| is_status_word(&value))
        && iter_values()
            .all(|value| is_status_word(&value) || !FlagKind::Validity.is_invalid(value.as_bytes())))
}
