//! Reads GeoLife `.plt` files: six preamble lines, then one fix per line, in GMT.

use std::path::Path;

use anyhow::Result;

use super::delimited::BlockReader;
use super::origin::Origin;
use super::receiver::TableReceiver;
use super::text_head::{TextFormat, TextHead};
use crate::schema::header_row::HeaderRow;
use crate::schema::roles::{ColumnSelector, Role};

const COLUMNS: [&str; 7] = ["lat", "lon", "zero", "altitude", "days", "date", "time"];

pub fn has_signature(head: &[u8]) -> bool {
    head.starts_with(b"Geolife trajectory")
}

pub fn read_plt(
    blocks: BlockReader<'_>,
    origin: &Origin<'_>,
    receiver: &mut dyn TableReceiver,
) -> Result<()> {
    let is_in_person_directory =
        Path::new(&origin.name).parent().is_some_and(|directory| directory.ends_with("Trajectory"));
    let mut selections = origin.get_selections().clone();
    selections
        .entry(Role::Vehicle)
        .or_insert(ColumnSelector::Name(if is_in_person_directory { "@folder" } else { "@file" }.into()));
    let dialect = TextHead::new(blocks.get_head()).build_dialect(b',', COLUMNS.len());
    let mut mapping = HeaderRow::new(COLUMNS.map(String::from).into(), &selections, false)?
        .resolve_mapping(dialect, "there are")?;
    mapping.is_utc = true;
    blocks.read_rows(
        TextFormat { mapping, separator: b',', joins_times: false, preamble_line_count: 6 },
        "GeoLife .plt",
        origin,
        receiver,
    )
}
