//! Detects the separator of delimited text and its header row, which may follow title lines.

use anyhow::{Result, anyhow, ensure};

use super::headerless;
use super::origin::Origin;
use super::receiver::SkipReason;
use super::text_body::TextBody;
use super::text_head::{TextFormat, TextHead};
use crate::schema::header_row::HeaderRow;
use crate::schema::roles::{ColumnSelector, Role};

/// Comma and space come last, because they also occur in decimals and in timestamps.
const SEPARATORS: [u8; 5] = *b"\t;|, ";

impl TextHead<'_> {
    pub fn detect_format(&self, origin: &Origin<'_>) -> Result<TextFormat> {
        ensure!(self.lines.iter().any(|line| !line.trim_ascii().is_empty()), SkipReason::Empty);
        let mut best = self.find_best_header(origin)?;
        let is_header =
            |header: &HeaderRow<'_>| header.count_named_columns() >= if header.is_complete() { 1 } else { 2 };
        if let Some((header, separator, line)) = best.take_if(|(header, ..)| is_header(header)) {
            return self.resolve_header(header, separator, line, origin);
        }
        if self.lines.iter().any(|line| line.contains(&0)) {
            return Err(SkipReason::create_no_table_error(
                "this is not a text file, or it needs --encoding (such as utf-16le)",
            ));
        }
        let is_invalid_utf8 =
            |line: &&[u8]| str::from_utf8(line).is_err_and(|error| error.error_len().is_some());
        let encoding_error = self.lines.iter().position(is_invalid_utf8).map(|line| {
            format!("line {} is not UTF-8 text: give the --encoding, such as gbk or windows-1252", line + 1)
        });
        for separator in SEPARATORS.into_iter().filter(|_| !origin.is_checkpoint_file()) {
            if let Some(text_format) = headerless::infer_format(self, separator, origin).transpose() {
                return text_format.map_err(|error| encoding_error.map_or(error, anyhow::Error::msg));
            }
        }
        if let Some(cause) = encoding_error {
            return Err(SkipReason::create_no_table_error(cause));
        }
        if let Some(column) = origin.get_selections().get(&Role::Time).and_then(ColumnSelector::to_index) {
            return Err(SkipReason::create_no_table_error(format!(
                "the first rows do not have the chosen columns, with a time in column {}; plain numbers, such as \
                 frames, need --time-unit",
                column + 1
            )));
        }
        let first = || {
            origin
                .parse_header(self.create_line_splitter(b',')(self.lines[0]))
                .map(|header| (header, b',', 0))
        };
        let (header, separator, line) = best.map_or_else(first, Ok)?;
        let cause = self.resolve_header(header, separator, line, origin).err();
        Err(SkipReason::create_no_table_error(cause.unwrap_or_else(|| anyhow!("no header is recognised"))))
    }

    fn resolve_header(
        &self,
        header: HeaderRow<'_>,
        separator: u8,
        line: usize,
        origin: &Origin<'_>,
    ) -> Result<TextFormat> {
        let joins_times = !header.has_separate_date(0);
        let body = TextBody { separator, joins_times, preamble_line_count: line + 1 };
        body.infer_format(self, header, Vec::new(), origin, &format!("line {} has", line + 1))
    }

    fn has_digits_below(&self, line: usize) -> bool {
        let mut below = self.lines[line + 1..].iter().filter(|line| !line.trim_ascii().is_empty()).take(2);
        below.any(|line| line.iter().filter(|byte| byte.is_ascii_digit()).count() >= 3)
    }

    /// Returns the best-scoring header candidate, with its separator and line index.
    fn find_best_header<'o>(&self, origin: &'o Origin<'_>) -> Result<Option<(HeaderRow<'o>, u8, usize)>> {
        let score = |header: &HeaderRow<'_>| {
            (header.is_complete(), header.count_named_columns(), header.names.len().min(3))
        };
        let mut splitters = SEPARATORS.map(|separator| (separator, self.create_line_splitter(separator)));
        let mut best: Option<(HeaderRow<'o>, u8, usize)> = None;
        for (line, text) in self.lines.iter().enumerate().filter(|(_, text)| is_mostly_words(text)) {
            for (separator, split_line) in &mut splitters {
                let header = origin.parse_header(split_line(text))?;
                // Prose is also space-separated, so that separator requires stronger evidence.
                let is_plausible =
                    *separator != b' ' || (header.is_complete() && self.has_digits_below(line));
                if is_plausible && best.as_ref().is_none_or(|(best, ..)| score(&header) > score(best)) {
                    best = Some((header, *separator, line));
                }
            }
            if best.as_ref().is_some_and(|(best, ..)| best.is_complete() && best.count_named_columns() > 0) {
                break;
            }
        }
        Ok(best)
    }
}

fn is_mostly_words(line: &[u8]) -> bool {
    let letters = line.iter().filter(|byte| byte.is_ascii_alphabetic() || !byte.is_ascii()).count();
    2 * letters > line.iter().filter(|byte| byte.is_ascii_digit()).count()
}
