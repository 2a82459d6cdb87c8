//! Tokenizes delimited text into rows and cells.
//!
//! A row is one line, unless a well-formed quoted cell spans several. An unbalanced quote therefore
//! invalidates only its own row.

use std::ops::Range;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder, Terminator};
use fearless_simd::{Level, Simd, SimdBase, SimdMask, dispatch, u8x64};

use crate::row::{Dialect, Row};

/// Maximum number of lines that a quoted cell may span.
const MAX_QUOTED_LINES: u32 = 64;

/// A row's ranges in the text and in [`Tokenizer::starts`].
struct RowExtent {
    raw: Range<u32>,
    starts: Range<u32>,
    line: u32,
    is_quoted: bool,
}

pub struct Tokenizer {
    dialect: Dialect,
    rows: Vec<RowExtent>,
    starts: Vec<u32>,
    /// Unescaped cells of the rows that contain quotes.
    unquoted: Vec<u8>,
    quoted_parser: QuotedRowParser,
}

impl Tokenizer {
    pub fn new(dialect: Dialect) -> Self {
        let quoted_parser =
            QuotedRowParser { dialect, reader: None, text: Vec::new(), ends: Vec::new(), width: 0 };
        Self { dialect, rows: Vec::new(), starts: Vec::new(), unquoted: Vec::new(), quoted_parser }
    }

    /// Changes the dialect and reuses the allocated buffers.
    pub fn set_dialect(&mut self, dialect: Dialect) {
        if (dialect.separator, dialect.newline) != (self.dialect.separator, self.dialect.newline) {
            self.quoted_parser.reader = None;
        }
        self.dialect = dialect;
        self.quoted_parser.dialect = dialect;
    }

    pub fn split_rows<'a>(&'a mut self, text: &'a [u8]) -> impl ExactSizeIterator<Item = Row<'a>> + Clone {
        self.rows.clear();
        self.starts.clear();
        self.unquoted.clear();
        let mut start = 0;
        let mut line = 0;
        while start < text.len() {
            let quote = memchr::memchr(b'"', &text[start..]);
            let line_start = |quote| {
                memchr::memrchr(self.dialect.newline, &text[start..start + quote])
                    .map_or_default(|index| index + 1)
            };
            let unquoted_length = quote.map_or(text.len() - start, line_start);
            let unquoted_text = &text[start..start + unquoted_length];
            line = dispatch!(Level::new(), simd => self.split_unquoted_rows(simd, unquoted_text, start as u32, line));
            start += unquoted_length;
            if quote.is_some() {
                let (length, lines) = self.quoted_parser.parse_row(&text[start..]);
                self.push_quoted_row(start as u32..(start + length) as u32, line);
                start = start + length + 1;
                line += lines;
            }
        }
        let starts = &self.starts;
        let unquoted = &self.unquoted;
        self.rows.iter().map(move |row| Row {
            raw: &text[row.raw.start as usize..row.raw.end as usize],
            line: row.line.into(),
            text: if row.is_quoted { unquoted } else { text },
            starts: &starts[row.starts.start as usize..row.starts.end as usize],
            typed: &[],
        })
    }

    /// Returns the offset after the last row of `text` that is known to be complete, or 0 if there is none.
    pub fn find_last_row_end(&mut self, text: &[u8]) -> usize {
        let ends: Vec<usize> =
            memchr::memrchr_iter(self.dialect.newline, text).take(MAX_QUOTED_LINES as usize + 1).collect();
        let complete_row =
            ends.windows(2).find(|pair| self.quoted_parser.is_complete_row(&text[pair[1] + 1..pair[0]]));
        complete_row.map(|pair| pair[0]).or(ends.first().copied()).map_or_default(|end| end + 1)
    }

    /// Tokenizes text without quotes, scanning 64 bytes at a time. Returns the next line number.
    #[inline(always)]
    fn split_unquoted_rows<S: Simd>(&mut self, simd: S, text: &[u8], offset: u32, mut line: u32) -> u32 {
        let Dialect { separator, newline, .. } = self.dialect;
        let (windows, rest) = text.as_chunks::<64>();
        let mut last = [0; 64];
        last[..rest.len()].copy_from_slice(rest);
        if text.last().is_some_and(|&byte| byte != newline) {
            last[rest.len()] = newline;
        }
        let mut row_start = offset;
        let mut first_cell = self.starts.len() as u32;
        self.starts.push(offset);
        for (window, offset) in windows.iter().chain([&last]).zip((offset..).step_by(64)) {
            let window = u8x64::from_slice(simd, window);
            let mut newline_mask = window.simd_eq(newline).to_bitmask();
            let delimiter_mask = newline_mask | window.simd_eq(separator).to_bitmask();
            let previous_length = self.starts.len();
            // Append eight offsets at a time and truncate afterwards: a loop that stopped at the last
            // delimiter would be mispredicted.
            let mut remaining_mask = delimiter_mask;
            while remaining_mask != 0 {
                self.starts.extend_from_slice(&[(); 8].map(|()| {
                    let start = offset + remaining_mask.trailing_zeros() + 1;
                    remaining_mask &= remaining_mask.wrapping_sub(1);
                    start
                }));
            }
            self.starts.truncate(previous_length + delimiter_mask.count_ones() as usize);
            while newline_mask != 0 {
                let end = offset + newline_mask.trailing_zeros();
                let cells = previous_length as u32
                    + (delimiter_mask & (newline_mask ^ (newline_mask - 1))).count_ones();
                self.rows.push(RowExtent {
                    raw: row_start..end,
                    starts: first_cell..cells,
                    line,
                    is_quoted: false,
                });
                row_start = end + 1;
                first_cell = cells - 1;
                line += 1;
                newline_mask &= newline_mask - 1;
            }
        }
        line
    }

    fn push_quoted_row(&mut self, raw: Range<u32>, line: u32) {
        let first_cell = self.starts.len() as u32;
        self.starts.push(self.unquoted.len() as u32);
        let mut start = 0;
        for &end in &self.quoted_parser.ends[..self.quoted_parser.width] {
            self.unquoted
                .extend_from_slice(&self.quoted_parser.text[std::mem::replace(&mut start, end)..end]);
            self.unquoted.push(self.dialect.separator);
            self.starts.push(self.unquoted.len() as u32);
        }
        self.rows.push(RowExtent {
            raw,
            starts: first_cell..self.starts.len() as u32,
            line,
            is_quoted: true,
        });
    }
}

/// Parses one row that contains quotes at a time.
struct QuotedRowParser {
    dialect: Dialect,
    /// Built lazily at the first quote, because building it takes longer than parsing a small file.
    reader: Option<Reader>,
    /// Concatenated cells of the last parsed row.
    text: Vec<u8>,
    ends: Vec<usize>,
    width: usize,
}

impl QuotedRowParser {
    /// Parses the row at the start of `text` and returns its length in bytes and in lines. If a quote is
    /// unclosed, the row is the first line only and has no cells.
    fn parse_row(&mut self, text: &[u8]) -> (usize, u32) {
        let mut ends = memchr::memchr_iter(self.dialect.newline, text).chain([text.len()]);
        let first = ends.next().unwrap_or(text.len());
        if self.parse_record(&text[..first]) {
            return (first, 1);
        }
        let mut previous = first;
        for (end, lines) in ends.zip(2..=MAX_QUOTED_LINES) {
            if end == previous || self.is_complete_row(&text[previous + 1..end]) {
                break;
            }
            if self.parse_record(&text[..end]) {
                if self.width == self.dialect.width {
                    return (end, lines);
                }
                break;
            }
            previous = end;
        }
        self.width = 0;
        (first, 1)
    }

    /// Whether `line` is a complete row by itself, and so cannot be part of a quoted cell.
    fn is_complete_row(&mut self, line: &[u8]) -> bool {
        match memchr::memchr_iter(b'"', line).count() {
            0 => memchr::memchr_iter(self.dialect.separator, line).count() + 1 == self.dialect.width,
            quote_count => {
                quote_count.is_multiple_of(2) && self.parse_record(line) && self.width == self.dialect.width
            }
        }
    }

    /// Parses `row` into `self.text` and `self.ends`. Returns false if a quote is unclosed.
    fn parse_record(&mut self, row: &[u8]) -> bool {
        let Dialect { separator, newline, .. } = self.dialect;
        let build = || ReaderBuilder::new().delimiter(separator).terminator(Terminator::Any(newline)).build();
        let reader = self.reader.get_or_insert_with(build);
        reader.reset();
        self.text.resize(self.text.len().max(row.len() + 2), 0);
        self.ends.resize(self.ends.len().max(row.len() + 2), 0);
        let (_, _, bytes_written, cells) = reader.read_record(row, &mut self.text, &mut self.ends);
        let (result, _, _, last) =
            reader.read_record(&[newline], &mut self.text[bytes_written..], &mut self.ends[cells..]);
        self.width = cells + last;
        result == ReadRecordResult::Record
    }
}

#[cfg(test)]
mod tests {
    use myrmex_model::testing::make_seeded_config;
    use proptest::prelude::*;

    use super::*;

    const DIALECT: Dialect = Dialect { separator: b',', newline: b'\n', width: 3 };

    fn tokenize_rows(text: &str) -> Vec<(u64, Option<Vec<String>>)> {
        Tokenizer::new(DIALECT)
            .split_rows(text.as_bytes())
            .map(|row| (row.line, (!row.is_unparsable()).then(|| row.to_strings())))
            .collect()
    }

    #[test]
    fn unbalanced_quote_invalidates_only_its_row() {
        let actual = tokenize_rows("a,\"b,c\nd,e,f\ng,h\",i\n\"j\nk\",l,m\nn,o,p");
        let expected =
            [(0, None), (1, Some("d e f")), (2, Some("g h\" i")), (3, Some("j\nk l m")), (5, Some("n o p"))];
        let actual: Vec<_> =
            actual.into_iter().map(|(line, cells)| (line, cells.map(|cells| cells.join(" ")))).collect();
        assert_eq!(actual, expected.map(|(line, cells)| (line, cells.map(String::from))));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, ..make_seeded_config() })]

        #[test]
        fn csv_output_round_trips_for_any_block_boundary(
            table in prop::collection::vec(prop::array::uniform3("[a-z\"é]{0,30}|[a-z],[a-z]|[a-z]\n[a-z]"), 1..30),
            boundary in any::<prop::sample::Index>(),
        ) {
            let mut writer = csv::Writer::from_writer(Vec::new());
            for row in &table {
                writer.write_record(row).unwrap();
                writer.write_record(["x", "y", "z"]).unwrap();
            }
            let text = String::from_utf8(writer.into_inner().unwrap()).unwrap();
            let head = text.find("x,y,z\n").unwrap() + 6;
            let end = Tokenizer::new(DIALECT).find_last_row_end(&text.as_bytes()[..head + boundary.index(text.len() - head + 1)]);
            let actual = [tokenize_rows(&text[..end]), tokenize_rows(&text[end..])].concat();
            let actual: Vec<_> = actual.into_iter().step_by(2).map(|(_, cells)| cells.unwrap()).collect();
            prop_assert_eq!(actual, table);
        }
    }
}
