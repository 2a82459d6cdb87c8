//! Describes a table whose roles are not settled: its columns with their first values, and options to paste.

use std::cmp::Reverse;
use std::fmt::Write;

use indexmap::IndexSet;

use super::candidates::is_plate_like_name;
use super::sample::RowSample;
use crate::options::IngestOptions;
use crate::parse::timestamp_parser::DateOrderProbe;
use crate::schema::column_mapping::TableKind;
use crate::schema::header_row::HeaderRow;
use crate::schema::roles::{ColumnSelector, Role};

const MAX_COLUMNS_SHOWN: usize = 40;
const MAX_VALUES_SHOWN: usize = 3;

pub(super) fn format_help(header: &HeaderRow<'_>, sample: &RowSample<'_>, options: &IngestOptions) -> String {
    let mut text = String::from("The columns and their first values:\n");
    for (column, name) in header.names[..header.width].iter().enumerate().take(MAX_COLUMNS_SHOWN) {
        let values: IndexSet<_, foldhash::fast::RandomState> = sample.iter_values(column).collect();
        let shown: Vec<String> =
            values.iter().take(MAX_VALUES_SHOWN).map(|value| format!("{value:.40}")).collect();
        let line = format!(
            "{:4}  {:20.40}  {}",
            column + 1,
            sample.labels.get(column).unwrap_or(name),
            shown.join(" | ")
        );
        let _ = writeln!(text, "{}", line.replace(char::is_control, " ").trim_end());
    }
    if header.infer_table_kind() == TableKind::Checkpoints {
        return text.trim_end().into();
    }
    let suggestions = suggest_selectors(header, sample, options);
    let pairs =
        suggestions.iter().flat_map(|(role, texts)| texts.iter().map(move |text| format!("{role}={text}")));
    let list = pairs.collect::<Vec<_>>().join(",");
    let quote = if list.chars().all(|c| c.is_alphanumeric() || "=,_.@+-".contains(c)) { "" } else { "'" };
    let format_entry = |(role, texts): &(Role, Vec<String>)| {
        let values: Vec<String> = texts
            .iter()
            .map(|text| if text.parse::<usize>().is_ok() { text.clone() } else { format!("\"{text}\"") })
            .collect();
        if let [value] = &values[..] {
            format!("{role} = {value}")
        } else {
            format!("{role} = [{}]", values.join(", "))
        }
    };
    let entries: Vec<String> = suggestions.iter().map(format_entry).collect();
    let _ = write!(
        text,
        "Check this guess, and give it as an option or as a line of site.toml:\n  --columns {quote}{list}{quote}\n  columns = {{ {} }}",
        entries.join(", ")
    );
    text
}

/// Returns the text of a selector for each role that is required or already selected.
fn suggest_selectors(
    header: &HeaderRow<'_>,
    sample: &RowSample<'_>,
    options: &IngestOptions,
) -> Vec<(Role, Vec<String>)> {
    let required =
        header.infer_table_kind().get_required_roles().iter().map(|&role| header.get_source_role(role));
    let mut roles: Vec<Role> =
        required.chain(Role::list_all().filter(|&role| header.get_selector(0, role).is_some())).collect();
    if header.has_separate_date(0) && header.records.len() == 1 {
        roles.push(Role::Date);
    }
    roles.sort();
    roles.dedup();
    let mut unassigned = header.list_unassigned_columns();
    unassigned.retain(|column| !header.excluded_columns.contains(column) && sample.count_values(*column) > 0);
    let mut probe = DateOrderProbe::new(options);
    let mut suggest = |record: usize, role: Role| match (
        header.get_selector(record, role),
        &header.get_columns(record, role)[..],
    ) {
        (Some(ColumnSelector::Name(text)), columns)
            if columns.len() > 1 || text.starts_with('@') || role == Role::Date =>
        {
            text.clone()
        }
        (_, &[column, ..]) => format_selector(header, column),
        _ => match guess_column(header, sample, role, &unassigned, &mut probe) {
            Some(column) => {
                unassigned.retain(|&other| other != column);
                format_selector(header, column)
            }
            None if (role == Role::Vehicle) == header.has_fixes()
                && matches!(role, Role::Vehicle | Role::Checkpoint) =>
            {
                "@file".into()
            }
            None => "NAME".into(),
        },
    };
    let count_records =
        |role| if matches!(role, Role::Time | Role::Checkpoint) { header.records.len() } else { 1 };
    roles
        .into_iter()
        .map(|role| (role, (0..count_records(role)).map(|record| suggest(record, role)).collect()))
        .collect()
}

/// Returns the name of `column`, or its position if the name would need escaping or is not unique.
fn format_selector(header: &HeaderRow<'_>, column: usize) -> String {
    let name = &header.names[column];
    let is_plain = name.contains(char::is_alphabetic)
        && !name.contains(|c: char| c.is_control() || ",+'\"\\@".contains(c))
        && header.names.iter().filter(|other| *other == name).count() == 1;
    if is_plain { name.clone() } else { (column + 1).to_string() }
}

/// Guesses from the values alone. The result is only ever shown to the user.
fn guess_column(
    header: &HeaderRow<'_>,
    sample: &RowSample<'_>,
    role: Role,
    columns: &[usize],
    probe: &mut DateOrderProbe,
) -> Option<usize> {
    let is_fraction =
        |value: &str| value.replace(',', ".").parse::<f64>().is_ok_and(|number| number.fract() != 0.0);
    let (times, others): (Vec<usize>, Vec<usize>) =
        columns.iter().partition(|&&column| sample.test_times(column, false, probe) == Some(true));
    let labels =
        others.into_iter().filter(|&column| sample.test_majority(column, is_fraction) == Some(false));
    let has_other_role =
        |column: usize| Role::match_name(&header.names[column]).is_some_and(|(other, _)| other != role);
    let labels = labels.filter(|&column| !has_other_role(column));
    let is_mixed = |value: &str| value.contains(char::is_alphabetic) && value.contains(char::is_numeric);
    match role {
        Role::Time => times.first().copied(),
        Role::Vehicle => labels.filter(|&column| !sample.is_counter(column)).min_by_key(|&column| {
            Reverse((
                is_plate_like_name(&header.names[column]),
                sample.test_majority(column, is_mixed),
                sample.count_distinct(column),
            ))
        }),
        Role::Checkpoint => {
            labels.min_by_key(|&column| (sample.count_distinct(column) < 2, sample.count_distinct(column)))
        }
        _ => None,
    }
}
