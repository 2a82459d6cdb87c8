//! One value of an output table.

use std::fmt;

use serde::{Serialize, Serializer};

use myrmex_model::time::LocalTime;

#[derive(Clone, Debug, PartialEq)]
pub enum TableValue {
    Empty,
    Count(u64),
    Number(f64),
    Time { wall_clock: LocalTime, utc_offset_minutes: Option<i16> },
    Text(String),
}

impl fmt::Display for TableValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => Ok(()),
            Self::Count(count) => count.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Time { wall_clock, utc_offset_minutes } => {
                wall_clock.format_iso(*utc_offset_minutes).fmt(f)
            }
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl Serialize for TableValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Empty => serializer.serialize_none(),
            Self::Count(count) => count.serialize(serializer),
            Self::Number(number) => number.serialize(serializer),
            Self::Time { .. } | Self::Text(_) => serializer.collect_str(self),
        }
    }
}

impl From<u64> for TableValue {
    fn from(count: u64) -> Self {
        Self::Count(count)
    }
}

impl From<u32> for TableValue {
    fn from(count: u32) -> Self {
        Self::Count(count.into())
    }
}

impl From<usize> for TableValue {
    fn from(count: usize) -> Self {
        Self::Count(count as u64)
    }
}

impl From<f64> for TableValue {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl From<String> for TableValue {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for TableValue {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl<T: Into<TableValue>> From<Option<T>> for TableValue {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Empty, Into::into)
    }
}
