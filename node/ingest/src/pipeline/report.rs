//! Formats the report of an ingest and the column mappings of a dry run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use myrmex_model::coverage::format_reasons;
use myrmex_model::format::{format_count, format_thousands};
use myrmex_model::record::RecordKind;
use myrmex_support::lock_mutex;
use myrmex_support::timezone::format_zone;

use super::parallel_parsing::ParsedInput;
use crate::format::receiver::{SkipReason, SourceEvent};
use crate::parse::table::Table;
use crate::schema::column_mapping::{Field, TableKind};
use crate::schema::roles::{PathPart, Role};
use crate::source::discovery::Sources;
use crate::source::file_names::UNKNOWN_EXTENSION_NOTICE;

const MAX_MAPPINGS_SHOWN: usize = 20;

pub const ROLLOVER_NOTE: &str =
    "Some of the far dates are 1,024 weeks early, which is the week rollover of an old GPS receiver.";

/// Row counts by outcome.
#[derive(Debug, Default)]
pub struct IngestReport {
    pub stored: u64,
    pub duplicates: u64,
    pub rejected: BTreeMap<String, u64>,
    /// The file that lists the rejected rows, or their directory if there are several files.
    pub rejected_file: Option<PathBuf>,
    /// Notices about behaviour that the user may not expect.
    pub notes: Vec<String>,
    /// Watched files that no longer change, and whose last line was skipped because it lacks a newline.
    pub unterminated_files: Vec<String>,
}

impl fmt::Display for IngestReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rejected: u64 = self.rejected.values().sum();
        writeln!(
            f,
            "Read {}: {} stored, {}, {} rejected.",
            format_count(self.stored + self.duplicates + rejected, "row"),
            format_thousands(self.stored),
            format_count(self.duplicates, "duplicate"),
            format_thousands(rejected),
        )?;
        if rejected > 0 {
            let location =
                self.rejected_file.as_ref().map(|file| format!(" The rows are in {}", file.display()));
            writeln!(f, "Rejected: {}.{}", format_reasons(&self.rejected), location.unwrap_or_default())?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))
    }
}

/// Returns the name of each origin that yielded no rows, with the reason.
pub fn find_empty_origins(parsed: &ParsedInput) -> Vec<(&str, SkipReason)> {
    let skipped = parsed.events.iter().filter_map(|event| match event {
        SourceEvent::Skipped(name, skip_reason) => Some((name.as_str(), skip_reason.clone())),
        _ => None,
    });
    let is_empty_table = |table: &&Arc<Table>| {
        table.mapping.table_kind != TableKind::Checkpoints && lock_mutex(&table.stats).count_rows() == 0
    };
    let mut origins: Vec<_> = skipped.collect();
    let reported_names: BTreeSet<&str> = origins.iter().map(|(name, _)| *name).collect();
    let empty_tables = parsed.tables.iter().filter(is_empty_table).map(|table| table.name.as_str());
    origins.extend(
        empty_tables.filter(|name| !reported_names.contains(name)).map(|name| (name, SkipReason::NoRows)),
    );
    origins
}

/// See [`IngestReport::unterminated_files`].
pub fn list_unterminated_files(sources: &Sources, parsed: &ParsedInput) -> Vec<String> {
    let names = parsed.events.iter().filter_map(|event| match event {
        SourceEvent::Unfinished(name) => Some(name),
        _ => None,
    });
    let is_idle =
        |name: &&String| sources.entries.iter().any(|source| source.is_idle && source.name == **name);
    names.filter(is_idle).cloned().collect()
}

/// Returns notes about skipped input and about vehicle ids taken from paths.
pub fn collect_notes(sources: &Sources, parsed: &ParsedInput) -> Vec<String> {
    let (others, empty): (Vec<_>, Vec<_>) = find_empty_origins(parsed)
        .into_iter()
        .filter(|(_, skip_reason)| !matches!(skip_reason, SkipReason::Unsupported(_)))
        .partition(|(_, skip_reason)| matches!(skip_reason, SkipReason::NoTable(_)));
    let skipped: Vec<&str> = others.iter().map(|(name, _)| *name).collect();
    let mut notes = format_notices(sources, parsed);
    if let Some(first) = skipped.first() {
        notes.push(format!(
            "Skipped {} with no table of records, such as {first}.",
            format_count(skipped.len(), "file")
        ));
    }
    if let Some((first, _)) = empty.first() {
        notes.push(format!(
            "There was no row to read in {}, such as {first}.",
            format_count(empty.len(), "source")
        ));
    }
    let mut by_file = parsed.tables.iter().filter(|table| {
        table.mapping.vehicle_in_path.is_some() && !table.options.is_role_selected(Role::Vehicle)
    });
    if let Some(Table { name, vehicle: Some(vehicle), .. }) = by_file.next().map(|table| &**table) {
        notes.push(format!("Where no column holds the vehicle, the path names it: {name} is {vehicle}."));
    }
    notes.extend(collect_reading_notes(&parsed.tables));
    let mut skipped_counts = BTreeMap::<&str, u64>::new();
    for event in &parsed.events {
        if let &SourceEvent::IgnoredItems(item_name, count @ 1..) = event {
            *skipped_counts.entry(item_name).or_default() += count;
        }
    }
    let counts: Vec<String> =
        skipped_counts.into_iter().map(|(item_name, count)| format_count(count, item_name)).collect();
    if !counts.is_empty() {
        notes.push(format!("Skipped {}, which are not fixes.", counts.join(" and ")));
    }
    notes
}

/// Returns notes about inferred roles, and about values that are not stored as they are written.
fn collect_reading_notes(tables: &[Arc<Table>]) -> Vec<String> {
    let mut notes = Vec::new();
    let mut fallbacks = BTreeSet::new();
    let mut unreadable = BTreeMap::new();
    let mut ambiguous_time_count = 0;
    for table in tables.iter().filter(|table| table.mapping.table_kind != TableKind::Checkpoints) {
        for &role in &table.mapping.fallback_roles {
            fallbacks.extend(table.mapping.get_fields(role).iter().map(|field| (role, field.get_name())));
        }
        let stats = lock_mutex(&table.stats);
        ambiguous_time_count += stats.ambiguous_time_count;
        for (&(role, _), &(count, line)) in &stats.unreadable_values {
            unreadable.entry(role).or_insert((0, &table.name, line)).0 += count;
        }
    }
    if !fallbacks.is_empty() {
        let readings: Vec<String> =
            fallbacks.iter().map(|(role, name)| format!("{name} as the {role}")).collect();
        notes.push(format!("Read {:.300}; --columns chooses others.", readings.join(", ")));
    }
    if let Some(table) = tables.iter().find(|table| table.mapping.layouts.len() > 1) {
        notes.push(format!("Each row of {} holds two passes, and counts as two rows.", table.name));
    }
    for (role, (count, name, line)) in unreadable {
        notes.push(format!(
            "The {role} is unreadable and left empty in {}, first in {name}, line {line}.",
            format_count(count, "row")
        ));
    }
    if ambiguous_time_count > 0 {
        notes.push(format!(
            "The row order does not show which of the two hours of a clock change is meant in {}: the first was taken.",
            format_count(ambiguous_time_count, "row")
        ));
    }
    notes
}

/// Returns one note for each distinct remark on the sources, with the first origin that it concerns.
fn format_notices(sources: &Sources, parsed: &ParsedInput) -> Vec<String> {
    let events = parsed.events.iter().filter_map(|event| match event {
        SourceEvent::Notice(name, text) => Some((name, (*text).to_owned())),
        SourceEvent::Skipped(name, SkipReason::Unsupported(cause)) => {
            Some((name, format!("skipped, because {cause}")))
        }
        _ => None,
    });
    let unknown =
        sources.skipped.iter().map(|name| (name, format!("skipped, because {UNKNOWN_EXTENSION_NOTICE}")));
    let unreadable = sources
        .unreadable
        .iter()
        .map(|(name, cause)| (name, format!("skipped, because it cannot be opened: {cause}")));
    let mut names_by_text = BTreeMap::<String, Vec<&String>>::new();
    events
        .chain(unknown)
        .chain(unreadable)
        .for_each(|(name, text)| names_by_text.entry(text).or_default().push(name));
    let format_note = |(text, names): (String, Vec<&String>)| match names.len() - 1 {
        0 => format!("{}: {text}.", names[0]),
        other_count => format!("{} and {} more: {text}.", names[0], format_thousands(other_count as u64)),
    };
    names_by_text.into_iter().map(format_note).collect()
}

/// Describes how each table is read. Tables with identical descriptions are listed once.
pub fn format_mappings(tables: &[Arc<Table>]) -> String {
    let mut groups = IndexMap::<String, (&Table, usize), foldhash::fast::RandomState>::default();
    for table in tables {
        groups
            .entry(format_mapping(table))
            .and_modify(|(_, extra_count)| *extra_count += 1)
            .or_insert((table, 0));
    }
    let mut text = String::new();
    for (mapping, (table, extra_count)) in groups.iter().take(MAX_MAPPINGS_SHOWN) {
        let suffix = if *extra_count > 0 {
            format!(" and {} more", format_thousands(*extra_count as u64))
        } else {
            String::new()
        };
        let _ = write!(text, "{}{suffix}: {mapping}", table.name);
        for (record, label) in lock_mutex(&table.stats).preview.iter().zip(["first rows", "", ""]) {
            let _ = writeln!(text, "  {label:12}{record}");
        }
    }
    text
}

fn format_mapping(table: &Table) -> String {
    let mut lines = Vec::new();
    for (index, layout) in table.mapping.layouts.iter().enumerate() {
        for (&role, fields) in
            layout.iter().filter(|(role, fields)| index == 0 || table.mapping.get_fields(**role) != *fields)
        {
            let role = match (role, table.mapping.table_kind) {
                (Role::Lon, TableKind::Records(RecordKind::PlanarFixes)) => Role::X,
                (Role::Lat, TableKind::Records(RecordKind::PlanarFixes)) => Role::Y,
                _ => role,
            };
            let label = if index == 0 { role.to_string() } else { format!("{role} 2") };
            lines.push((label, fields.iter().map(format_field).collect::<Vec<_>>().join(" and ")));
        }
    }
    lines.extend(
        table.date_order.map(|order| ("dates".into(), format!("{} first", order.get_leading_part()))),
    );
    let header_zone = table.input_zone.as_ref().filter(|_| table.mapping.header_zone.is_some());
    lines.extend(header_zone.map(|zone| ("written in".into(), format_zone(zone))));
    let table_kind = match table.mapping.table_kind {
        TableKind::Records(kind) => kind.to_string(),
        TableKind::Checkpoints => "positions of checkpoints".into(),
    };
    let lines: String = lines.iter().map(|(label, text)| format!("  {label:11} {text}\n")).collect();
    format!("{table_kind}, as {}\n{lines}", table.format)
}

fn format_field(field: &Field) -> String {
    match field {
        Field::Column { index, name, .. } if *name == (index + 1).to_string() => format!("column {name}"),
        Field::Column { index, name, .. } => format!("column {} ({name})", index + 1),
        Field::Path(PathPart::File) => "the name of the file".into(),
        Field::Path(PathPart::Directory) => "the name of the directory".into(),
        Field::Partition { key, .. } => format!("the partition {key}"),
        Field::Literal(text) => text.clone(),
    }
}
