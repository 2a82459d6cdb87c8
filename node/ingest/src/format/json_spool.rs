//! Deserializes a JSON document in bounded memory, by moving the tails of its long lists to temporary files.
//!
//! The rows of a list cannot be emitted while it is parsed, because they inherit members that may follow it.

use std::cell::Cell;
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::Path;

use anyhow::Result;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::json_features::PART_LIST_NAMES;
use super::nested_names::MemberPath;

/// Size of the start of a list that stays in memory.
const HEAD_BYTES: usize = 1 << 20;

/// Follows each item in a temporary file. Valid JSON cannot contain it.
const ITEM_TERMINATOR: u8 = 0;

pub struct ListTail {
    pub path: MemberPath,
    file: File,
}

impl ListTail {
    pub fn iter_items(&self) -> impl Iterator<Item = Result<Value>> {
        BufReader::new(&self.file).split(ITEM_TERMINATOR).map(|text| Ok(parse_record(&text?)))
    }
}

/// Parses one record. Malformed text becomes a string, which is then rejected as a row.
pub fn parse_record(text: &[u8]) -> Value {
    serde_json::from_slice(text).unwrap_or_else(|_| String::from_utf8_lossy(text).into())
}

pub struct SpoolingReader<'a> {
    /// `None` keeps all lists in memory.
    scratch_directory: Option<&'a Path>,
    /// The counter of `limit_record_size`.
    record_bytes: &'a Cell<usize>,
    /// Path of the member that is being read.
    path: MemberPath,
    pub tails: Vec<ListTail>,
    /// The original error, because one that passes through the deserializer retains only its message.
    pub failure: Option<io::Error>,
}

impl<'a> SpoolingReader<'a> {
    pub fn new(scratch_directory: Option<&'a Path>, record_bytes: &'a Cell<usize>) -> Self {
        Self { scratch_directory, record_bytes, path: Vec::new(), tails: Vec::new(), failure: None }
    }

    fn spool_tail<'de, A: SeqAccess<'de>>(
        &mut self,
        mut list: A,
        directory: &Path,
    ) -> io::Result<Result<(), A::Error>> {
        let retained_bytes = self.record_bytes.replace(0);
        let mut writer = BufWriter::new(tempfile::tempfile_in(directory)?);
        loop {
            match list.next_element::<Box<RawValue>>() {
                Ok(Some(item)) => writer.write_all(item.get().as_bytes())?,
                Ok(None) => break,
                Err(error) => return Ok(Err(error)),
            }
            writer.write_all(&[ITEM_TERMINATOR])?;
            self.record_bytes.set(0);
        }
        self.record_bytes.set(retained_bytes);
        let mut file = writer.into_inner()?;
        file.rewind()?;
        self.tails.push(ListTail { path: self.path.clone(), file });
        Ok(Ok(()))
    }
}

impl<'de> DeserializeSeed<'de> for &mut SpoolingReader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut SpoolingReader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(name) = members.next_key::<String>()? {
            self.path.push(name.clone());
            object.insert(name, members.next_value_seed(&mut *self)?);
            self.path.pop();
        }
        Ok(object.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let start_bytes = self.record_bytes.get();
        // The parts of a geometry form one track, so they must stay together.
        let may_hold_rows = !self.path.last().is_some_and(|name| PART_LIST_NAMES.contains(&name.as_str()));
        let mut items = Vec::new();
        while let Some(item) = list.next_element::<Value>()? {
            let is_row = may_hold_rows && item.is_object();
            items.push(item);
            if is_row
                && self.record_bytes.get() - start_bytes >= HEAD_BYTES
                && let Some(directory) = self.scratch_directory
            {
                self.spool_tail(list, directory).unwrap_or_else(|error| {
                    self.failure = Some(error);
                    Err(de::Error::custom("stopped"))
                })?;
                break;
            }
        }
        Ok(items.into())
    }
}
