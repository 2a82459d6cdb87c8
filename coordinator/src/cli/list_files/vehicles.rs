//! Parses a list of ids into values of `--vehicle`.

use anyhow::{Result, ensure};
use csv::StringRecord;
use myrmex_ingest::Role;
use myrmex_model::vehicle_list::is_grouped_number;

use super::text_table::{DELIMITERS, find_table, split_rows};

fn find_vehicle_column(row: &StringRecord) -> Option<usize> {
    // Beside a plate, a word such as `car` is a value. Only names such as `plate` have a rank up to 1.
    let max_rank =
        if row.as_slice().contains(|character: char| character.is_ascii_digit()) { 1 } else { usize::MAX };
    let rank_column = |(index, name)| match Role::match_name(name) {
        Some((Role::Vehicle, rank)) if rank <= max_rank => Some((rank, index)),
        _ => None,
    };
    row.iter().enumerate().filter_map(rank_column).min().map(|(_, index)| index)
}

/// Returns the column that a header names as the vehicle, as in an ingest, or else the first column.
pub fn parse_ids(text: &str) -> Result<Vec<String>> {
    let (column, rows) = find_table(text, find_vehicle_column).unwrap_or_else(|| {
        let first_line = text.trim_start().lines().next().unwrap_or_default();
        // The commas of a single column belong to its ids.
        let is_delimiter =
            |delimiter: &u8| first_line.contains(char::from(*delimiter)) && !is_grouped_number(first_line);
        (0, split_rows(text, DELIMITERS.into_iter().find(is_delimiter).unwrap_or(b'\t')))
    });
    let cells = rows.iter().filter_map(|row| row.get(column));
    let ids = Vec::from_iter(cells.filter(|id| !id.is_empty()).map(str::to_owned));
    ensure!(!ids.is_empty(), "it lists no vehicle");
    Ok(ids)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_read_with_or_without_a_header_and_a_title() {
        for text in [
            "AB 1\n1,393",
            "AB 1;car\n1,393;bus",
            "\nLicence plate\nAB 1\n \n1,393\n",
            "Stolen in March\nid;plate;note\n7;AB 1;stolen\n8;;\n9;1,393;",
            "AB 1,stolen\n\"1,393\",lost\n",
        ] {
            assert_eq!(parse_ids(text).unwrap(), ["AB 1", "1,393"]);
        }
        assert!(parse_ids("plate\n\n").is_err() && parse_ids("").is_err());
    }
}
