//! Converts the cells of a worksheet to CSV text, so that header detection works as for delimited text.

use std::io::{self, Cursor, Read, Write};

use anyhow::{Result, ensure};
use calamine::{DataRef, ExcelDateTime};

use super::nested_names::match_role;
use super::origin::Origin;
use crate::limits::MAX_COLUMNS;
use crate::schema::roles::Role;

/// Excel's own limit.
const MAX_ROWS: u32 = 1 << 20;

/// The header is among this many rows.
const HEAD_ROW_COUNT: u32 = 100;

/// Excel retains 15 significant digits, so an integer from this one up may have been rounded.
const MIN_ROUNDED_INTEGER: f64 = 1e15;

pub struct SheetCell<'a> {
    /// Row index and column index.
    pub position: (u32, u32),
    pub value: DataRef<'a>,
}

/// Streams `cells` as CSV whose line numbers equal the row numbers.
///
/// Every row is as wide as the widest of the first rows. A cell to the right of the header is thus a column
/// without a name or is dropped, whereas in delimited text it would be evidence of a shifted row.
pub fn convert_to_csv<'a>(
    cells: impl Iterator<Item = Result<SheetCell<'a>>>,
    origin: &Origin<'_>,
) -> Result<impl Read> {
    let mut previous_position = None;
    let mut cells = cells
        .fuse()
        .filter(|cell| !cell.as_ref().is_ok_and(|cell| cell.value == DataRef::Empty))
        .map(move |cell| {
            let cell = cell?;
            let (row, column) = cell.position;
            ensure!(
                (column as usize) < MAX_COLUMNS,
                "there are more than {MAX_COLUMNS} columns, which is the limit"
            );
            ensure!(
                row <= MAX_ROWS && previous_position.replace(cell.position) < Some(cell.position),
                "the cells of the worksheet are out of order at row index {row}, column index {column}"
            );
            Ok(cell)
        });
    let mut head: Vec<SheetCell<'_>> = Vec::new();
    while head.last().is_none_or(|cell| cell.position.0 < HEAD_ROW_COUNT)
        && let Some(cell) = cells.next()
    {
        head.push(cell?);
    }
    let last_column = head.iter().map(|cell| cell.position.1).max().unwrap_or(0);
    let time_columns = find_time_columns(&head, origin);
    let mut cells = head.into_iter().map(Ok).chain(cells);
    // The position of the last cell that was written, until the final newline.
    let mut cursor = Some((0, 0));
    let add_cell = move |text: &mut Vec<u8>| {
        let Some((cursor_row, mut cursor_column)) = cursor else { return Ok(false) };
        let cell = cells.next().transpose()?;
        let (row, column) = cell.as_ref().map_or((cursor_row + 1, 0), |cell| cell.position);
        if column > last_column {
            return Ok(true);
        }
        if row > cursor_row {
            text.resize(text.len() + (last_column - cursor_column) as usize, b',');
            text.resize(text.len() + (row - cursor_row) as usize, b'\n');
            cursor_column = 0;
        }
        text.resize(text.len() + (column - cursor_column) as usize, b',');
        cursor = cell.as_ref().map(|cell| cell.position);
        cell.map(|cell| write_value(&cell.value, time_columns.contains(&column), text)).transpose()?;
        Ok(true)
    };
    Ok(GeneratorReader { generate: add_cell, text: Cursor::default() })
}

/// Returns the indices of the columns that are named or selected as the time.
fn find_time_columns(head: &[SheetCell<'_>], origin: &Origin<'_>) -> Vec<u32> {
    let is_time_name = |cell: &&SheetCell<'_>| {
        get_text(&cell.value).is_some_and(|name| matches!(match_role(name, origin), Some((Role::Time, _))))
    };
    let selected = origin.get_selections().get(&Role::Time).and_then(|selector| selector.to_index());
    head.iter()
        .filter(is_time_name)
        .map(|cell| cell.position.1)
        .chain(selected.map(|index| index as u32))
        .collect()
}

fn get_text<'a>(value: &'a DataRef<'_>) -> Option<&'a str> {
    match value {
        DataRef::SharedString(string) => Some(string),
        DataRef::String(string) | DataRef::DateTimeIso(string) | DataRef::DurationIso(string) => Some(string),
        _ => None,
    }
}

fn write_value(value: &DataRef<'_>, is_time_column: bool, text: &mut Vec<u8>) -> io::Result<()> {
    match (value, get_text(value).unwrap_or_default()) {
        (DataRef::Int(number), _) => write!(text, "{number}"),
        // An id in this notation is rejected as rounded. Unix time loses only microseconds.
        (&DataRef::Float(number), _) if !is_time_column && is_possibly_rounded(number) => {
            text.write_all(format!("{number:.14E}").replace('E', "E+").as_bytes())
        }
        (DataRef::Float(number), _) => write!(text, "{number}"),
        (DataRef::Bool(boolean), _) => write!(text, "{boolean}"),
        (DataRef::DateTime(time), _) => write_time(time, text),
        (_, string) if string.contains([',', '"', '\n', '\r']) => {
            write!(text, "\"{}\"", string.replace('"', "\"\"").replace(['\n', '\r'], " "))
        }
        (_, string) => text.write_all(string.as_bytes()),
    }
}

/// Other programs than Excel write 16-digit integers exactly, which a last digit other than 0 shows.
fn is_possibly_rounded(number: f64) -> bool {
    number >= 2f64.powi(53) || (number >= MIN_ROUNDED_INTEGER && number % 10.0 == 0.0)
}

fn write_time(time: &ExcelDateTime, text: &mut Vec<u8>) -> io::Result<()> {
    let (year, month, day, hour, minute, second, millisecond) = time.to_ymd_hms_milli();
    if time.as_f64() >= 1.0 {
        write!(text, "{year:04}-{month:02}-{day:02} ")?;
    }
    write!(text, "{hour:02}:{minute:02}:{second:02}")?;
    if millisecond > 0 { write!(text, ".{millisecond:03}") } else { Ok(()) }
}

/// A reader that generates its text on demand. `generate` appends text and returns whether more remains.
struct GeneratorReader<F> {
    generate: F,
    text: Cursor<Vec<u8>>,
}

impl<F: FnMut(&mut Vec<u8>) -> Result<bool>> Read for GeneratorReader<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.text.position() == self.text.get_ref().len() as u64 {
            self.text.set_position(0);
            let text = self.text.get_mut();
            text.clear();
            while text.len() < buffer.len() && (self.generate)(text).map_err(io::Error::other)? {}
        }
        self.text.read(buffer)
    }
}
