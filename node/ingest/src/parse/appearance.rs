//! Parses the colour and the vehicle class of a row.

use myrmex_storage::parse_cache::ParseCache;

use super::dictionary::Dictionary;
use super::values::{CellResult, normalize_optional, parse_text};
use crate::row::Row;
use crate::schema::column_mapping::ColumnMapping;
use crate::schema::roles::Role;

/// Never occurs in UTF-8.
const CELL_SEPARATOR: u8 = 0xff;

#[derive(Clone, Copy)]
pub struct ParsedAppearance {
    /// The id in the dictionary. An unreadable colour or class is unknown in it.
    pub id: u16,
    pub colour_status: CellResult<()>,
    pub class_status: CellResult<()>,
}

#[derive(Default)]
pub struct AppearanceParser {
    /// By colour cell, for rows without a class.
    colours: ParseCache<ParsedAppearance>,
    /// By `joined_cells`.
    pairs: ParseCache<ParsedAppearance>,
    joined_cells: Vec<u8>,
}

impl AppearanceParser {
    #[inline(always)]
    pub fn parse_cells(
        &mut self,
        mapping: &ColumnMapping,
        row: &Row<'_>,
        dictionary: &Dictionary,
    ) -> ParsedAppearance {
        let colour = mapping.get_cell(row, Role::Colour);
        let class = mapping.get_cell(row, Role::Class);
        let intern_cells = || {
            let [colour, class] = [colour, class].map(|cell| parse_text(cell).map(normalize_optional));
            ParsedAppearance {
                id: dictionary.intern_appearance(colour.unwrap_or_default(), class.unwrap_or_default()),
                colour_status: colour.map(drop),
                class_status: class.map(drop),
            }
        };
        match (colour, class) {
            ([], []) => ParsedAppearance { id: 0, colour_status: Ok(()), class_status: Ok(()) },
            (_, []) => self.colours.get_or_parse(colour, intern_cells),
            _ => {
                self.joined_cells.clear();
                [colour, &[CELL_SEPARATOR], class]
                    .iter()
                    .for_each(|part| self.joined_cells.extend_from_slice(part));
                self.pairs.get_or_parse(&self.joined_cells, intern_cells)
            }
        }
    }
}
