//! Converts JSON records to rows. A record is an item of the top-level array, a line, or a whole document.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::batch_writer::RowBatchWriter;
use super::json_columns::{ColumnSource, ListTable, SPARSE_FLAGS};
use super::json_features::RecordParts;
use super::json_lists::{
    expand_keys, find_keyed_path, format_route, get_member, get_single_value, visit_items,
};
use super::json_paging::PagingState;
use super::json_selection::{Selection, select_list};
use super::origin::Origin;
use super::receiver::{SkipReason, SourceEvent, TableReceiver};
use crate::row::TypedValue;
use crate::row_batch::RowBatch;
use crate::schema::roles::Role;
use crate::source::file_names::get_stem;

/// The columns are inferred from this many records if they have all required roles.
const MIN_SAMPLE_RECORDS: usize = 200;

/// The sample ends once it has this many values, whatever its record count.
const MAX_SAMPLE_VALUES: usize = 200_000;

/// A record and its number, which is `None` if the record is the whole file.
type NumberedRecord = (Value, Option<u64>);

pub struct JsonRecordWriter<'a> {
    format: &'static str,
    origin: &'a Origin<'a>,
    /// The receiver, the buffered records and their value count, until the columns are inferred.
    pending: Option<(&'a mut dyn TableReceiver, Vec<NumberedRecord>, usize)>,
    table: Option<(RowBatchWriter<'a>, ListTable)>,
    paging: PagingState,
    /// Number of items of the selected list so far.
    item_count: u64,
    /// Number of records in which the selected list is empty.
    empty_record_count: u64,
}

impl<'a> JsonRecordWriter<'a> {
    pub fn new(format: &'static str, origin: &'a Origin<'a>, receiver: &'a mut dyn TableReceiver) -> Self {
        Self {
            format,
            origin,
            pending: Some((receiver, Vec::new(), 0)),
            table: None,
            paging: PagingState::default(),
            item_count: 0,
            empty_record_count: 0,
        }
    }

    pub fn add_record(&mut self, mut record: Value, number: Option<u64>) -> Result<()> {
        if let Some(path) = find_keyed_path(self.origin) {
            expand_keys(&mut record, path);
        }
        let Some((_, records, value_count)) = &mut self.pending else {
            return self.write_record(&record, number);
        };
        *value_count += count_values(&record);
        records.push((record, number));
        let is_complete =
            |records| select_from(records, self.origin).is_ok_and(|selection| selection.is_complete);
        if *value_count >= MAX_SAMPLE_VALUES || (records.len() == MIN_SAMPLE_RECORDS && is_complete(records))
        {
            self.begin_table()?;
        }
        Ok(())
    }

    /// Adds the remaining `items` of the list at `path` of `record`, which has been added with the first ones.
    pub fn extend_list(
        &mut self,
        (record, number): (&Value, Option<u64>),
        path: &[String],
        items: impl Iterator<Item = Result<Value>>,
    ) -> Result<()> {
        self.begin_table()?;
        let route = self.table.as_ref().map_or_default(|(_, table)| &table.route[..]);
        let Some(depth) = (0..route.len()).find(|&depth| route[..=depth].concat() == path) else {
            return Ok(());
        };
        let ancestors: Vec<&Value> =
            (0..=depth).map(|depth| get_member(record, &route[..depth].concat())).collect();
        for item in items {
            self.write_items([&ancestors[..], &[&item?]].concat(), number)?;
        }
        Ok(())
    }

    /// Writes the remaining rows, and returns the events for the receiver.
    pub fn finish(mut self) -> Result<Vec<SourceEvent>> {
        self.begin_table()?;
        self.table.as_mut().map_or(Ok(()), |(writer, _)| writer.flush())?;
        let mut events = vec![SourceEvent::IgnoredItems("empty JSON list", self.empty_record_count)];
        if self.paging.is_partial(self.item_count) {
            let text = "this is one page of a longer result, so check that the other pages are ingested too";
            events.push(SourceEvent::Notice(self.origin.name.clone(), text));
        }
        Ok(events)
    }

    fn begin_table(&mut self) -> Result<()> {
        let Some((receiver, records, _)) = self.pending.take() else { return Ok(()) };
        let Selection { table, is_complete, alternatives } = select_from(&records, self.origin)?;
        let format = match &table.route[..] {
            [] => self.format.to_owned(),
            route => format!("{}, from the list {}", self.format, format_route(route)),
        };
        let lists: Vec<String> = alternatives.into_iter().filter(|label| label != ".").take(5).collect();
        let writer = RowBatchWriter::begin_table(table.names.clone(), &format, self.origin, receiver);
        let writer = writer.map_err(|error| match is_complete || lists.is_empty() {
            true => error,
            false => error
                .context(format!("read as {format} (--table selects another list: {})", lists.join(", "))),
        })?;
        self.table = Some((writer, table));
        records.iter().try_for_each(|(record, number)| self.write_record(record, *number))
    }

    fn write_record(&mut self, record: &Value, number: Option<u64>) -> Result<()> {
        if self.table.as_ref().is_some_and(|(_, table)| !table.route.is_empty()) {
            self.paging.add_page(record);
        }
        let previous_count = self.item_count;
        self.write_items(vec![record], number)?;
        self.empty_record_count += u64::from(self.item_count == previous_count);
        Ok(())
    }

    /// Writes the rows below the last element of `lineage`, which starts with the record of this `number`.
    fn write_items(&mut self, mut lineage: Vec<&Value>, number: Option<u64>) -> Result<()> {
        let Some((writer, ListTable { route, sources, .. })) = &mut self.table else { return Ok(()) };
        let remaining_route = &route[lineage.len() - 1..];
        visit_items(&mut lineage, remaining_route, &mut |lineage| {
            self.item_count += 1;
            let item_number = if route.is_empty() { number } else { Some(self.item_count) };
            let line = number.or(item_number).unwrap_or(1);
            let item = lineage[lineage.len() - 1];
            let Some(RecordParts { members, geometry, track }) = RecordParts::from_record(item) else {
                let text = item.as_str().map_or_else(|| item.to_string(), str::to_owned);
                writer.batch.push_unparsable_row(text.as_bytes(), line);
                return writer.flush_if_full();
            };
            for (name, marker) in SPARSE_FLAGS {
                let is_column =
                    |source: &ColumnSource| matches!(source, ColumnSource::Member(path) if *path == [name]);
                ensure!(
                    members[name] != marker
                        || sources.iter().any(is_column)
                        || self.origin.options.is_role_selected(Role::Valid),
                    "record {line} has \"{name}\": {marker}, a member that the first records lack: give --columns \
                     valid={name} to reject such records, or valid=@none to store them"
                );
            }
            let fallback_id: Option<Value> = (track.is_some() && item["id"].is_null()).then(|| {
                let file = get_stem(Path::new(&self.origin.name));
                item_number.map_or_else(|| file.clone(), |number| format!("{file}-{number}")).into()
            });
            let mut write_row = |point: &Value, time: Option<&Value>| {
                writer.write_row(line, |_, (role, column), batch| {
                    let value = match (&sources[column], time) {
                        (_, Some(time)) if role == Role::Time => time,
                        (ColumnSource::Member(path), _) => get_member(members, path),
                        (ColumnSource::Inherited(depth, path), _) => get_member(lineage[*depth], path),
                        (ColumnSource::Axis(axis), _) => &point[axis],
                        (ColumnSource::Feature, _) => fallback_id.as_ref().unwrap_or(&item["id"]),
                        (ColumnSource::Time, _) => &Value::Null,
                    };
                    add_cell(value, role, batch);
                })
            };
            match track {
                Some(track) => track.into_iter().try_for_each(|(point, time)| write_row(point, Some(time))),
                None => write_row(geometry.map_or(&Value::Null, |geometry| &geometry["coordinates"]), None),
            }
        })
    }
}

fn select_from(records: &[NumberedRecord], origin: &Origin<'_>) -> Result<Selection> {
    ensure!(!records.is_empty(), SkipReason::Empty);
    select_list(&records.iter().map(|(record, _)| record).collect::<Vec<_>>(), origin)
}

/// Estimates the size of `value` in memory, as a number of values.
fn count_values(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Object(members) => members.values().map(count_values).sum(),
        Value::String(text) => text.len() / size_of::<Value>(),
        _ => 0,
    }
}

#[inline]
fn add_cell(value: &Value, role: Role, batch: &mut RowBatch) {
    match value {
        Value::Null => batch.push_text(b""),
        Value::String(text) => batch.push_text(text.as_bytes()),
        Value::Number(number) => match (number.as_f64(), number.as_u64()) {
            (Some(float), _) if role.is_axis() => batch.push_typed(TypedValue::Number(float)),
            (_, Some(integer)) => batch.push_integer(integer),
            (Some(float), _) if number.is_f64() => batch.push_display(float),
            _ => batch.push_display(number),
        },
        Value::Bool(_) => batch.push_display(value),
        Value::Array(_) if let Some(item) = get_single_value(value) => add_cell(item, role, batch),
        Value::Array(_) | Value::Object(_) => batch.push_text(b"[...]"),
    }
}
