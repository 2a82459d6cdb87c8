//! Finds the number format of each numeric cell of an xls workbook, which the library does not expose.

use std::io::Read;
use std::path::Path;

use anyhow::Result;
use foldhash::HashMap;

// Record types of the binary format (MS-XLS).
const BEGIN: u16 = 0x0809;
const END: u16 = 0x000a;
const NUMBER_FORMAT: u16 = 0x041e;
const CELL_STYLE: u16 = 0x00e0;
const SHEET: u16 = 0x0085;
const NUMBER: u16 = 0x0203;
const COMPACT_NUMBER: u16 = 0x027e;
const COMPACT_NUMBER_RUN: u16 = 0x00bd;
const FORMULA: u16 = 0x0006;

/// The version of Excel 97 and later, whose strings are Unicode.
const BIFF8: u16 = 0x0600;

pub struct XlsFormats {
    stream: Vec<u8>,
    /// The code of each style's number format. It is empty for a built-in format.
    pub format_codes: Vec<String>,
    sheet_offsets: Vec<usize>,
}

fn read_u16(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// Yields the type and body of each record of the substream at the start of `stream`, except for those of nested
/// substreams, which are charts.
fn iter_records(mut stream: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    let mut depth = 0usize;
    std::iter::from_fn(move || {
        loop {
            let (record_type, length) = (read_u16(stream, 0)?, read_u16(stream, 2)?);
            let body;
            (body, stream) = stream[4..].split_at_checked(length.into())?;
            match record_type {
                BEGIN => depth += 1,
                END if depth <= 1 => return None,
                END => depth -= 1,
                _ => {}
            }
            if depth <= 1 {
                return Some((record_type, body));
            }
        }
    })
}

fn parse_format_code(body: &[u8], is_unicode: bool) -> Option<String> {
    let (characters, is_wide) =
        if is_unicode { (body.get(5..)?, body.get(4)? & 1 == 1) } else { (body.get(3..)?, false) };
    Some(match is_wide {
        true => String::from_utf16le_lossy(characters),
        false => characters.iter().copied().map(char::from).collect(),
    })
}

impl XlsFormats {
    pub fn read_file(path: &Path) -> Result<Self> {
        let mut file = cfb::open(path)?;
        let mut stream = Vec::new();
        file.open_stream("Workbook").or_else(|_| file.open_stream("Book"))?.read_to_end(&mut stream)?;
        Ok(Self::from_stream(stream))
    }

    fn from_stream(stream: Vec<u8>) -> Self {
        let mut codes = HashMap::default();
        let (mut format_ids, mut sheet_offsets) = (Vec::new(), Vec::new());
        let mut is_unicode = true;
        for (record_type, body) in iter_records(&stream) {
            match record_type {
                BEGIN => is_unicode = read_u16(body, 0) == Some(BIFF8),
                NUMBER_FORMAT => drop(codes.insert(read_u16(body, 0), parse_format_code(body, is_unicode))),
                CELL_STYLE => format_ids.push(read_u16(body, 2)),
                SHEET => {
                    sheet_offsets.extend(body.first_chunk().map(|&bytes| u32::from_le_bytes(bytes) as usize))
                }
                _ => {}
            }
        }
        // A cell has a 16-bit style index, and Excel limits a code to 255 characters.
        let get_code = |id| codes.get(id)?.as_ref().filter(|code| code.len() < 256).cloned();
        let format_codes =
            format_ids.iter().take(1 << 16).map(|id| get_code(id).unwrap_or_default()).collect();
        Self { stream, format_codes, sheet_offsets }
    }

    /// Returns the style index by row and column, for the numeric cells whose style `is_selected` accepts.
    pub fn find_cell_styles(
        &self,
        sheet_index: usize,
        is_selected: impl Fn(usize) -> bool,
    ) -> HashMap<(u32, u32), usize> {
        let sheet = self.sheet_offsets.get(sheet_index).and_then(|&offset| self.stream.get(offset..));
        let mut styles = HashMap::default();
        for (record_type, body) in iter_records(sheet.unwrap_or_default()) {
            let cell_count = match record_type {
                NUMBER | COMPACT_NUMBER | FORMULA => 1,
                COMPACT_NUMBER_RUN => body.len().saturating_sub(6) / 6,
                _ => continue,
            };
            for index in 0..cell_count {
                if let [Some(row), Some(column), Some(style)] =
                    [0, 2, 4 + 6 * index].map(|offset| read_u16(body, offset))
                    && is_selected(style.into())
                {
                    styles.insert((row.into(), u32::from(column) + index as u32), style.into());
                }
            }
        }
        styles
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::{collection, sample};

    use super::*;

    proptest! {
        #[test]
        fn malformed_records_cause_no_panic(
            records in collection::vec(
                (
                    sample::select(vec![BEGIN, END, NUMBER_FORMAT, CELL_STYLE, SHEET, NUMBER, COMPACT_NUMBER_RUN]),
                    collection::vec(prop_oneof![Just(0), any::<u8>()], 0..20),
                ),
                0..12,
            ),
            length in 0usize..200,
        ) {
            let encode = |(record_type, body): &(u16, Vec<u8>)| {
                [&record_type.to_le_bytes()[..], &[body.len() as u8, 0], body].concat()
            };
            let mut formats = XlsFormats::from_stream(records.iter().flat_map(encode).take(length).collect());
            formats.sheet_offsets.push(0);
            for index in 0..formats.sheet_offsets.len() {
                prop_assert!(formats.find_cell_styles(index, |_| true).len() <= length / 6);
            }
        }
    }
}
