//! The first lines of a delimited text, and the format that is detected from them.

use super::tokenizer::Tokenizer;
use super::whitespace::convert_to_tabs;
use crate::row::Dialect;
use crate::schema::column_mapping::ColumnMapping;

const MAX_HEADER_SEARCH_LINES: usize = 100;

/// The first lines of a text.
pub struct TextHead<'a> {
    pub lines: Vec<&'a [u8]>,
    newline: u8,
}

/// The detected format of a delimited text.
pub struct TextFormat {
    pub mapping: ColumnMapping,
    /// A space stands for any run of spaces and tabs.
    pub separator: u8,
    /// Whether a date and the following time of day form one cell despite the space between them.
    pub joins_times: bool,
    /// Number of lines before the first data row.
    pub preamble_line_count: usize,
}

impl<'a> TextHead<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        let newline = if text.contains(&b'\n') || !text.contains(&b'\r') { b'\n' } else { b'\r' };
        Self {
            lines: text.split_inclusive(|&byte| byte == newline).take(MAX_HEADER_SEARCH_LINES).collect(),
            newline,
        }
    }

    pub fn build_dialect(&self, separator: u8, width: usize) -> Dialect {
        Dialect { separator: if separator == b' ' { b'\t' } else { separator }, newline: self.newline, width }
    }

    /// Returns a function that splits one line into cells.
    pub fn create_line_splitter(&self, separator: u8) -> impl FnMut(&[u8]) -> Vec<String> + use<> {
        let mut tokenizer = Tokenizer::new(self.build_dialect(separator, 0));
        move |line| {
            let line = line.trim_suffix(b"\n");
            let line = line.trim_suffix(b"\r");
            let tabulated = (separator == b' ').then(|| convert_to_tabs(line.trim_prefix(b"#"), false));
            tokenizer
                .split_rows(tabulated.as_deref().unwrap_or(line))
                .next()
                .map(|row| row.to_strings())
                .unwrap_or_default()
        }
    }
}
