//! Splits a small delimited text into rows, and finds its header.

use csv::StringRecord;

pub const DELIMITERS: [u8; 4] = *b"\t;,|";

const MAX_TITLE_ROWS: usize = 20;

/// Returns the rows that have a value, with trimmed cells.
pub fn split_rows(text: &str, delimiter: u8) -> Vec<StringRecord> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).trim(csv::Trim::All).delimiter(delimiter);
    // A flexible reader of valid text has no errors.
    let rows = builder.from_reader(text.as_bytes()).into_records().flatten();
    rows.filter(|row| row.iter().any(|cell| !cell.is_empty())).collect()
}

/// Finds the widest header that `parse_header` accepts, under any delimiter. Returns the parsed header and the rows
/// below it. A header of one cell must be the first row, since it could be a value.
pub fn find_table<T>(
    text: &str,
    parse_header: impl Fn(&StringRecord) -> Option<T>,
) -> Option<(T, Vec<StringRecord>)> {
    let tables = DELIMITERS.into_iter().rev().filter_map(|delimiter| {
        let mut rows = split_rows(text, delimiter);
        let candidates = rows.iter().enumerate().take(MAX_TITLE_ROWS + 1);
        let (index, header) = candidates
            .filter(|&(index, row)| index == 0 || row.len() > 1)
            .find_map(|(index, row)| Some((index, parse_header(row)?)))?;
        Some((rows[index].len(), header, rows.split_off(index + 1)))
    });
    tables.max_by_key(|&(width, ..)| width).map(|(_, header, rows)| (header, rows))
}
