//! Opens an Excel workbook, xlsx or xls, and streams the cells of its worksheets.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Result, ensure};
use calamine::{Data, DataRef, Reader, Sheet, SheetType, Xls, XlsError, Xlsx};
use zip::ZipArchive;

use super::origin::Origin;
use super::worksheet::{SheetCell, convert_to_csv};
use super::xls_formats::XlsFormats;
use crate::limits::{DECOMPRESSION_LIMIT_ERROR, MAX_WORKBOOK_TEXT_BYTES};

pub enum Workbook {
    Xlsx(Box<Xlsx<BufReader<File>>>),
    Xls(Box<Xls<BufReader<File>>>, XlsFormats),
}

impl Workbook {
    /// `archive` is the file at `path`. Its sizes are checked before the library loads any of it into memory.
    pub fn open_xlsx(path: &Path, archive: &ZipArchive<BufReader<File>>, max_bytes: u64) -> Result<Self> {
        let mut total_bytes = 0u64;
        for index in 0..archive.len() {
            let member = archive.by_index_data(index)?;
            let bytes = member.size();
            total_bytes = total_bytes.saturating_add(bytes);
            ensure!(total_bytes <= max_bytes, DECOMPRESSION_LIMIT_ERROR);
            ensure!(
                bytes <= MAX_WORKBOOK_TEXT_BYTES
                    || !member.name_raw().to_ascii_lowercase().ends_with(b"sharedstrings.xml"),
                "the workbook has {bytes} bytes, more than the limit of 256 MiB of text"
            );
        }
        Ok(Self::Xlsx(Box::new(calamine::open_workbook(path)?)))
    }

    pub fn open_xls(path: &Path) -> Result<Self> {
        let workbook = calamine::open_workbook(path).map_err(|error: XlsError| {
            anyhow::anyhow!(
                "this is an encrypted or damaged Excel workbook, or another Office file ({error}): save it as \
                 .xlsx or CSV, without a password"
            )
        })?;
        Ok(Self::Xls(Box::new(workbook), XlsFormats::read_file(path)?))
    }

    pub fn list_worksheets(&self) -> Vec<Sheet> {
        let sheets = match self {
            Self::Xlsx(workbook) => workbook.sheets_metadata(),
            Self::Xls(workbook, _) => workbook.sheets_metadata(),
        };
        sheets.iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).cloned().collect()
    }

    /// Streams `sheet` as CSV whose line numbers equal the row numbers.
    pub fn stream_csv<'a>(&'a mut self, sheet: &str, origin: &'a Origin<'a>) -> Result<Box<dyn Read + 'a>> {
        match self {
            Self::Xlsx(workbook) => {
                let mut reader = workbook.worksheet_cells_reader(sheet)?;
                let number_formats: Vec<_> = (reader.styles().iter())
                    .map(|style| {
                        style
                            .number_format
                            .as_ref()
                            .map_or_default(|format| parse_padding(&format.format_code))
                    })
                    .collect();
                let cells = std::iter::from_fn(move || reader.next_cell_with_style_id().transpose()).map(
                    move |cell| {
                        let (cell, style_id) = cell?;
                        let value = apply_padding(cell.get_value().clone(), number_formats.get(style_id));
                        Ok(SheetCell { position: cell.get_position(), value })
                    },
                );
                Ok(Box::new(convert_to_csv(cells, origin)?))
            }
            Self::Xls(workbook, formats) => {
                let number_formats: Vec<_> =
                    formats.format_codes.iter().map(|code| parse_padding(code)).collect();
                let sheet_index = workbook.sheets_metadata().iter().position(|other| other.name == sheet);
                let is_padded = |style_id: usize| number_formats.get(style_id).is_some_and(Option::is_some);
                let styles = sheet_index.map_or_default(|index| formats.find_cell_styles(index, is_padded));
                let range = workbook.worksheet_range(sheet)?;
                let (first_row, first_column) = range.start().unwrap_or_default();
                let (height, width) = range.get_size();
                let cells = (0..height * width).map(move |index| {
                    let (row, column) = (index / width, index % width);
                    let position = (first_row + row as u32, first_column + column as u32);
                    let number_format =
                        styles.get(&position).and_then(|&style_id| number_formats.get(style_id));
                    Ok(SheetCell {
                        position,
                        value: apply_padding(convert_value(&range[(row, column)]), number_format),
                    })
                });
                Ok(Box::new(convert_to_csv(cells, origin)?))
            }
        }
    }
}

fn convert_value(value: &Data) -> DataRef<'static> {
    match value {
        Data::Int(number) => DataRef::Float(*number as f64),
        Data::Float(number) => DataRef::Float(*number),
        Data::DateTime(time) => DataRef::DateTime(*time),
        Data::Error(_) | Data::Empty => DataRef::Empty,
        other => DataRef::String(other.to_string()),
    }
}

/// The characters of a number format: `None` is a digit, and the others are literal.
type PaddingPattern = Vec<Option<char>>;

/// Parses a number format that pads integers with zeros, such as `000000` or `"A"00\-000`. Returns `None` for
/// any other.
fn parse_padding(format_code: &str) -> Option<PaddingPattern> {
    let mut pattern = Vec::new();
    let mut characters = format_code.split(';').next()?.chars();
    while let Some(character) = characters.next() {
        match character {
            '0' => pattern.push(None),
            '\\' => pattern.push(Some(characters.next()?)),
            '"' => pattern.extend(characters.by_ref().take_while(|&quoted| quoted != '"').map(Some)),
            '-' | ' ' => pattern.push(Some(character)),
            // Spacing as wide as the next character.
            '_' => drop(characters.next()),
            _ => return None,
        }
    }
    (pattern.iter().filter(|literal| literal.is_none()).count() > 1).then_some(pattern)
}

fn apply_padding<'a>(value: DataRef<'a>, number_format: Option<&Option<PaddingPattern>>) -> DataRef<'a> {
    match (&value, number_format) {
        (&DataRef::Float(number), Some(Some(pattern))) => {
            pad_integer(number, pattern).map_or(value, DataRef::String)
        }
        _ => value,
    }
}

/// Formats `number` as Excel shows it. Returns `None` unless it is a natural number that Excel holds exactly.
fn pad_integer(number: f64, pattern: &PaddingPattern) -> Option<String> {
    if !(0.0..1e15).contains(&number) || number.fract() != 0.0 {
        return None;
    }
    let width = pattern.iter().filter(|literal| literal.is_none()).count();
    let digits = format!("{number:0width$}");
    // The first placeholder also takes the digits that exceed the width.
    let mut digit_count = digits.len() - width + 1;
    let mut digits = digits.chars();
    let mut text = String::new();
    for literal in pattern {
        match literal {
            Some(character) => text.push(*character),
            None => text.extend(digits.by_ref().take(std::mem::replace(&mut digit_count, 1))),
        }
    }
    Some(text)
}
