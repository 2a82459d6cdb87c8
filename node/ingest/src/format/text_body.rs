//! Infers the mapping of a delimited text from the rows below its header.

use anyhow::Result;

use super::origin::Origin;
use super::text_head::{TextFormat, TextHead};
use super::tokenizer::Tokenizer;
use super::whitespace::convert_to_tabs;
use crate::inference::infer_mapping;
use crate::inference::sample::RowSample;
use crate::schema::header_row::HeaderRow;

/// Where the rows of a text start and how they are split. The members are those of [`TextFormat`].
pub struct TextBody {
    pub separator: u8,
    pub joins_times: bool,
    pub preamble_line_count: usize,
}

impl TextBody {
    /// `labels` name the columns in messages, if `header` has only their positions.
    pub fn infer_format(
        self,
        head: &TextHead<'_>,
        header: HeaderRow<'_>,
        labels: Vec<String>,
        origin: &Origin<'_>,
        message_prefix: &str,
    ) -> Result<TextFormat> {
        let Self { separator, joins_times, preamble_line_count } = self;
        let dialect = head.build_dialect(separator, header.width);
        let mut lines = head.lines.get(preamble_line_count..).unwrap_or_default();
        if origin.is_growing && lines.last().is_some_and(|line| line.last() != Some(&dialect.newline)) {
            lines = &lines[..lines.len() - 1];
        }
        let text =
            if separator == b' ' { convert_to_tabs(&lines.concat(), joins_times) } else { lines.concat() };
        let mut tokenizer = Tokenizer::new(dialect);
        let mut sample =
            RowSample::new(tokenizer.split_rows(&text).filter(|row| row.is_blank_from(header.width)));
        sample.labels = labels;
        let mapping = infer_mapping(header, &sample, origin.options, dialect, message_prefix)?;
        Ok(TextFormat { mapping, separator, joins_times, preamble_line_count })
    }
}
