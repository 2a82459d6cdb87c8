//! A row of cells: what every format reader produces, and what the parsers consume.

use std::borrow::Cow;
use std::fmt;

use myrmex_model::time::{Instant, LocalTime};

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub separator: u8,
    pub newline: u8,
    /// Expected number of cells per row.
    pub width: usize,
}

/// One row, with quoting removed.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    /// The row's bytes as they appear in the file.
    pub raw: &'a [u8],
    /// Line offset from the first line of the block.
    pub line: u64,
    pub text: &'a [u8],
    /// Offset in `text` of each cell, plus an end sentinel. One separator byte follows each cell.
    pub starts: &'a [u32],
    /// Typed values by column, for formats that have them. The text of a typed cell is empty.
    pub typed: &'a [Option<TypedValue>],
}

impl<'a> Row<'a> {
    /// Whether the row could not be tokenized, e.g. because of an unbalanced quote. Such a row has no cells.
    pub fn is_unparsable(&self) -> bool {
        self.starts.len() < 2
    }

    pub fn count_cells(&self) -> usize {
        self.starts.len() - 1
    }

    /// Returns the cell without surrounding whitespace, or an empty slice if `column` is out of range.
    #[inline(always)]
    pub fn get_cell(&self, column: usize) -> &'a [u8] {
        let Some(&[start, next_start, ..]) = self.starts.get(column..) else { return &[] };
        let cell = &self.text[start as usize..next_start as usize - 1];
        match cell {
            [first, .., last] | [first @ last] if *first > b' ' && *last > b' ' => cell,
            _ => cell.trim_ascii(),
        }
    }

    pub fn is_blank_from(&self, column: usize) -> bool {
        (column..self.count_cells()).all(|column| self.get_cell(column).is_empty())
    }

    pub fn is_blank(&self) -> bool {
        !self.is_unparsable() && self.is_blank_from(0) && self.typed.iter().all(Option::is_none)
    }

    #[inline(always)]
    pub fn get_typed_value(&self, column: usize) -> Option<TypedValue> {
        *self.typed.get(column)?
    }

    /// Formats one cell for display.
    pub fn format_cell(&self, column: usize) -> Cow<'a, str> {
        self.get_typed_value(column)
            .map_or_else(|| String::from_utf8_lossy(self.get_cell(column)), |typed| typed.to_string().into())
    }

    /// Formats the row for display.
    pub fn format_row(&self) -> Cow<'a, str> {
        if self.typed.iter().all(Option::is_none) {
            return String::from_utf8_lossy(self.raw.trim_suffix(b"\r"));
        }
        (0..self.count_cells()).map(|column| self.format_cell(column)).collect::<Vec<_>>().join(",").into()
    }

    pub fn to_strings(self) -> Vec<String> {
        (0..self.count_cells())
            .map(|column| String::from_utf8_lossy(self.get_cell(column)).trim().to_owned())
            .collect()
    }
}

/// A natively typed value, which would be slow to format as text and parse again.
#[derive(Clone, Copy, Debug)]
pub enum TypedValue {
    Number(f64),
    Time(RawTimestamp),
}

impl fmt::Display for TypedValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Time(time) => time.fmt(f),
        }
    }
}

/// A timestamp as written in the input, before the site's zone is applied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RawTimestamp {
    WallClock(LocalTime),
    /// An instant, and the UTC offset in minutes that it was written with.
    Instant(Instant, i16),
}

impl fmt::Display for RawTimestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match *self {
            Self::WallClock(time) => time.format_iso(None),
            Self::Instant(instant, offset) => instant.saturating_to_local(offset).format_iso(Some(offset)),
        })
    }
}
