//! Reads delimited text in blocks that end on row boundaries, so that each can be parsed independently.

use std::io::{Cursor, Read};

use anyhow::{Result, ensure};

use super::origin::Origin;
use super::receiver::{Block, SourceEvent, TableReceiver};
use super::text_head::{TextFormat, TextHead};
use super::tokenizer::Tokenizer;
use super::whitespace::convert_to_tabs;
use crate::limits::MAX_LINE_BYTES;
use crate::row::Dialect;

/// Small enough for a block to be parsed while it is still in the CPU cache.
const BLOCK_BYTES: usize = 1 << 17;

/// Reads UTF-8 text in blocks.
pub struct BlockReader<'a> {
    input: Box<dyn Read + 'a>,
    /// Bytes read but not yet emitted.
    pending: Vec<u8>,
    next_line: u64,
    is_at_end: bool,
}

impl<'a> BlockReader<'a> {
    pub fn open(input: impl Read + 'a) -> Result<Self> {
        let mut blocks = Self { input: Box::new(input), pending: Vec::new(), next_line: 1, is_at_end: false };
        blocks.fill_buffer(BLOCK_BYTES)?;
        Ok(blocks)
    }

    /// Returns the start of the text, for format detection.
    pub fn get_head(&self) -> &[u8] {
        &self.pending
    }

    /// Returns a reader of the whole text, for formats that are not row-based.
    pub fn into_text(self) -> impl Read + use<'a> {
        Cursor::new(self.pending).chain(self.input)
    }

    /// Reads until `bytes` bytes are pending or the input ends.
    fn fill_buffer(&mut self, bytes: usize) -> Result<()> {
        let missing_bytes = bytes.saturating_sub(self.pending.len());
        if !self.is_at_end {
            self.pending.reserve(missing_bytes);
            self.is_at_end = self.input.by_ref().take(missing_bytes as u64).read_to_end(&mut self.pending)?
                < missing_bytes;
        }
        Ok(())
    }

    /// Detects the header and sends the rows below it to `receiver`.
    pub fn read_table(
        self,
        format: Option<&str>,
        origin: &Origin<'_>,
        receiver: &mut dyn TableReceiver,
    ) -> Result<()> {
        let text_format = TextHead::new(self.get_head()).detect_format(origin)?;
        let separator = match text_format.separator {
            b',' => "commas",
            b';' => "semicolons",
            b'\t' => "tabs",
            b'|' => "bars",
            _ => "spaces",
        };
        self.read_rows(
            text_format,
            format.unwrap_or(&format!("text separated by {separator}")),
            origin,
            receiver,
        )
    }

    pub fn read_rows(
        mut self,
        text_format: TextFormat,
        format: &str,
        origin: &Origin<'_>,
        receiver: &mut dyn TableReceiver,
    ) -> Result<()> {
        let TextFormat { mapping, separator, joins_times, preamble_line_count } = text_format;
        let dialect = mapping.dialect;
        let skipped = self.pending.split_inclusive(|&byte| byte == dialect.newline).take(preamble_line_count);
        self.pending.drain(..skipped.map(<[u8]>::len).sum::<usize>());
        self.next_line += preamble_line_count as u64;
        receiver.begin_table(origin, format, mapping)?;
        while let Some((mut text, first_line)) = self.read_block(dialect)? {
            if origin.is_growing && text.last() != Some(&dialect.newline) {
                text.truncate(memchr::memrchr(dialect.newline, &text).map_or_default(|end| end + 1));
                receiver.receive_event(SourceEvent::Unfinished(origin.name.clone()));
            }
            let text = if separator == b' ' { convert_to_tabs(&text, joins_times) } else { text };
            receiver.receive_block(Block::Text { text, first_line })?;
        }
        Ok(())
    }

    fn read_block(&mut self, dialect: Dialect) -> Result<Option<(Vec<u8>, u64)>> {
        let mut end = 0;
        let first_line = self.next_line;
        for bytes in [BLOCK_BYTES, MAX_LINE_BYTES] {
            if end == 0 {
                self.fill_buffer(bytes)?;
                end = if self.is_at_end {
                    self.pending.len()
                } else {
                    Tokenizer::new(dialect).find_last_row_end(&self.pending)
                };
            }
        }
        ensure!(end > 0 || self.is_at_end, "line {first_line} is longer than the limit of 1 MiB");
        let rest = self.pending.split_off(end);
        let text = std::mem::replace(&mut self.pending, rest);
        self.next_line += memchr::memchr_iter(dialect.newline, &text).count() as u64;
        Ok((end > 0).then_some((text, first_line)))
    }
}
