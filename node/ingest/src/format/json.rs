//! Streams the records of a JSON document, or of JSON Lines.

use std::cell::Cell;
use std::fmt;
use std::io::{BufRead, Read};
use std::path::Path;

use anyhow::Result;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::json_lists::find_keyed_path;
use super::json_records::JsonRecordWriter;
use super::json_spool::{ListTail, SpoolingReader, parse_record};
use super::metered_reader::limit_record_size;
use super::origin::Origin;
use super::receiver::{SkipReason, SourceEvent, TableReceiver};

/// Begins each line of a GeoJSON text sequence.
const RECORD_SEPARATOR: &[u8] = b"\x1e";

#[derive(Clone, Copy, PartialEq)]
pub enum JsonVariant {
    Document,
    Lines,
}

/// Detects the JSON variant from the start of the text. Returns `None` if it is not JSON.
pub fn detect_variant(head: &[u8]) -> Option<JsonVariant> {
    let is_object = |line: &&[u8]| line.starts_with(b"{") && line.ends_with(b"}");
    let lines = head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    match (head.first()?, head[1..].trim_ascii_start().first()?) {
        (0x1e, b'{') => Some(JsonVariant::Lines),
        (b'{', b'"')
            if is_object(&lines.clone().next()?)
                && lines.clone().skip(1).take(10).any(|line| line.starts_with(b"{")) =>
        {
            Some(JsonVariant::Lines)
        }
        (b'{', b'"' | b'}') | (b'[', b'{' | b'[' | b']') => Some(JsonVariant::Document),
        // JSON Lines may follow a comment line, which is then rejected as a row.
        _ => {
            let is_record = |line: &&[u8]| is_object(line) && line.contains(&b':');
            let lines = lines.take(10);
            (2 * lines.clone().filter(is_record).count() >= lines.count()).then_some(JsonVariant::Lines)
        }
    }
}

pub fn read_json(
    text: impl Read,
    variant: JsonVariant,
    origin: &Origin<'_>,
    scratch_directory: &Path,
    receiver: &mut dyn TableReceiver,
) -> Result<()> {
    let record_bytes = Cell::new(0);
    let mut text = limit_record_size(text, &record_bytes);
    if variant == JsonVariant::Document {
        let reader = DocumentReader {
            // The members of a keyed object are rearranged, which requires all of them in memory.
            scratch_directory: find_keyed_path(origin).is_none().then_some(scratch_directory),
            records: JsonRecordWriter::new("JSON", origin, receiver),
            record_bytes: &record_bytes,
            record_count: 0,
            failure: None,
        };
        reader.read_documents(text)?.into_iter().for_each(|event| receiver.receive_event(event));
        return Ok(());
    }
    let mut records = JsonRecordWriter::new("JSON Lines", origin, receiver);
    let mut buffer = Vec::new();
    let mut is_unfinished = false;
    for line_number in 1.. {
        buffer.clear();
        record_bytes.set(0);
        if text.read_until(b'\n', &mut buffer)? == 0 {
            break;
        }
        let line = buffer.trim_prefix(RECORD_SEPARATOR).trim_ascii();
        // No proper prefix of an object is valid JSON.
        let is_whole_object = || serde_json::from_slice::<serde_json::Map<_, _>>(line).is_ok();
        if origin.is_growing && !buffer.ends_with(b"\n") && !is_whole_object() {
            is_unfinished = true;
            break;
        }
        if !line.is_empty() {
            records.add_record(parse_record(line), Some(line_number))?;
        }
    }
    let finished = records.finish();
    if is_unfinished {
        receiver.receive_event(SourceEvent::Unfinished(origin.name.clone()));
    }
    finished?.into_iter().for_each(|event| receiver.receive_event(event));
    Ok(())
}

struct DocumentReader<'a> {
    records: JsonRecordWriter<'a>,
    scratch_directory: Option<&'a Path>,
    record_bytes: &'a Cell<usize>,
    record_count: u64,
    /// The original error, because one that passes through the deserializer retains only its message.
    failure: Option<anyhow::Error>,
}

impl DocumentReader<'_> {
    fn read_documents(mut self, text: impl Read) -> Result<Vec<SourceEvent>> {
        let mut parser = serde_json::Deserializer::from_reader(text);
        loop {
            if let Err(error) = self.deserialize(&mut parser) {
                return Err(self.failure.unwrap_or_else(|| match error.to_string() {
                    cause if cause.starts_with("recursion") => {
                        anyhow::anyhow!("the JSON is nested deeper than the limit of 128")
                    }
                    cause if error.is_data() => SkipReason::create_no_table_error(cause),
                    _ if error.is_io() => error.into(),
                    cause => anyhow::anyhow!("the JSON is malformed: {cause}"),
                }));
            }
            // Some programs write concatenated documents.
            match parser.end() {
                Ok(()) => return self.records.finish(),
                Err(error) if error.is_io() => return Err(error.into()),
                Err(_) => {}
            }
        }
    }

    /// Adds an item of the top-level array, which may itself be a page of records.
    fn add_item(&mut self, item: Value) -> Result<()> {
        match item {
            Value::Array(items) if items.first().is_some_and(Value::is_object) => {
                items.into_iter().try_for_each(|item| self.add_item(item))
            }
            record => {
                self.record_count += 1;
                self.records.add_record(record, Some(self.record_count))
            }
        }
    }

    fn add_document(&mut self, document: Value, tails: &[ListTail]) -> Result<()> {
        self.record_count += 1;
        let number = Some(self.record_count).filter(|&count| count > 1);
        if tails.is_empty() {
            return self.records.add_record(document, number);
        }
        self.records.add_record(document.clone(), number)?;
        tails
            .iter()
            .try_for_each(|tail| self.records.extend_list((&document, number), &tail.path, tail.iter_items()))
    }

    /// Ends a record, and converts the `result` of adding it to one for the deserializer.
    fn end_record<E: de::Error>(&mut self, result: Result<()>) -> Result<(), E> {
        self.record_bytes.set(0);
        result.map_err(|error| {
            self.failure = Some(error);
            E::custom("stopped")
        })
    }
}

impl<'de> DeserializeSeed<'de> for &mut DocumentReader<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut DocumentReader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a record or a list of records")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while let Some(record) = list.next_element()? {
            let result = self.add_item(record);
            self.end_record(result)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<(), A::Error> {
        let mut reader = SpoolingReader::new(self.scratch_directory, self.record_bytes);
        let document = (&mut reader).visit_map(members);
        let result = match reader.failure {
            Some(error) => {
                Err(anyhow::Error::new(error).context("cannot write a long list to a temporary file"))
            }
            None => self.add_document(document?, &reader.tails),
        };
        self.end_record(result)
    }
}
