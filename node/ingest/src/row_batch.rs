//! Buffers rows of non-delimited formats in the representation that the tokenizer produces.

use core::fmt::NumBuffer;
use std::fmt;
use std::io::Write;

use crate::row::{Row, TypedValue};

/// A batch of rows, built cell by cell.
pub struct RowBatch {
    /// A comma follows each cell.
    text: Vec<u8>,
    /// Offset in `text` of each cell, plus that of the next cell to be added.
    starts: Vec<u32>,
    /// Indexed by cell.
    typed: Vec<Option<TypedValue>>,
    rows: Vec<RowExtent>,
}

struct RowExtent {
    /// Index of the cell after the row's last.
    end: usize,
    line: u64,
    is_unparsable: bool,
}

impl RowBatch {
    pub fn new() -> Self {
        Self { text: Vec::new(), starts: vec![0], typed: Vec::new(), rows: Vec::new() }
    }

    /// Returns an empty batch with enough capacity for the contents of this one.
    pub fn allocate_next(&self) -> Self {
        let mut batch = Self::new();
        batch.text.reserve(self.text.capacity());
        batch.starts.reserve(self.typed.len());
        batch.typed.reserve(self.typed.len());
        batch.rows.reserve(self.rows.len());
        batch
    }

    /// Whether the batch has reached its target size, which is chosen to fit the CPU cache.
    pub fn is_full(&self) -> bool {
        self.rows.len() >= 2048 || self.text.len() >= 1 << 18
    }

    #[inline]
    fn end_cell(&mut self, typed: Option<TypedValue>) {
        self.text.push(b',');
        self.starts.push(self.text.len() as u32);
        self.typed.push(typed);
    }

    #[inline]
    pub fn push_text(&mut self, text: &[u8]) {
        self.text.extend_from_slice(text);
        self.end_cell(None);
    }

    /// `integer` must have at most 64 bits.
    #[inline]
    pub fn push_integer(&mut self, integer: impl Into<i128>) {
        // Formatting with 64-bit arithmetic is faster than with 128-bit.
        match integer.into() {
            negative @ ..0 => self.push_text((negative as i64).format_into(&mut NumBuffer::new()).as_bytes()),
            unsigned => self.push_text((unsigned as u64).format_into(&mut NumBuffer::new()).as_bytes()),
        }
    }

    pub fn push_display(&mut self, value: impl fmt::Display) {
        // Writing to a vector cannot fail.
        let _ = write!(self.text, "{value}");
        self.end_cell(None);
    }

    #[inline]
    pub fn push_typed(&mut self, typed: TypedValue) {
        self.end_cell(Some(typed));
    }

    #[inline]
    pub fn end_row(&mut self, line: u64) {
        self.rows.push(RowExtent { end: self.typed.len(), line, is_unparsable: false });
    }

    /// Adds a row that cannot be split into cells.
    pub fn push_unparsable_row(&mut self, raw: &[u8], line: u64) {
        self.push_text(raw);
        self.rows.push(RowExtent { end: self.typed.len(), line, is_unparsable: true });
    }

    pub fn iter_rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> + Clone {
        self.rows.iter().enumerate().map(|(index, row)| {
            let first = index.checked_sub(1).map_or(0, |previous| self.rows[previous].end);
            Row {
                raw: self.text[self.starts[first] as usize..self.starts[row.end] as usize].trim_suffix(b","),
                line: row.line,
                text: &self.text,
                starts: &self.starts[first..=if row.is_unparsable { first } else { row.end }],
                typed: &self.typed[first..row.end],
            }
        })
    }
}
