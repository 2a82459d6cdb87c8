//! Parses a table of road distances into values of `--distance`.

use anyhow::{Context, Result, ensure};
use csv::StringRecord;
use myrmex_model::units::{Metres, Quantity};
use myrmex_model::vehicle_list::is_grouped_number;

use super::text_table::find_table;

const SOURCE_WORDS: [&str; 5] = ["source", "from", "origin", "start", "entry"];
const TARGET_WORDS: [&str; 5] = ["target", "to", "destination", "end", "exit"];
const LENGTH_WORDS: [&str; 3] = ["distance", "length", "dist"];
const UNIT_WORDS: [(&str, &[&str]); 2] =
    [("km", &["km", "kilometres", "kilometers"]), ("m", &["m", "metres", "meters"])];

struct Header {
    columns: [usize; 3],
    unit: Option<&'static str>,
}

fn has_word(name: &str, words: &[&str]) -> bool {
    name.split(|character: char| !character.is_alphabetic())
        .any(|word| words.contains(&word.to_lowercase().as_str()))
}

fn find_unit(name: &str) -> Option<&'static str> {
    UNIT_WORDS.iter().find(|(_, words)| has_word(name, words)).map(|&(unit, _)| unit)
}

fn parse_header(row: &StringRecord) -> Option<Header> {
    // The shortest name is the checkpoint's, beside others such as `source_site`.
    let [source, target] = [SOURCE_WORDS, TARGET_WORDS].map(|words| {
        let columns =
            row.iter().enumerate().filter(|(_, name)| has_word(name, &words) && find_unit(name).is_none());
        columns.min_by_key(|(_, name)| name.len()).map(|(index, _)| index)
    });
    // Columns such as `from_km` are positions along the road, and not lengths.
    let other_columns =
        row.iter().enumerate().filter(|(_, name)| !has_word(name, &[SOURCE_WORDS, TARGET_WORDS].concat()));
    let (length, name) = other_columns
        .filter(|(_, name)| {
            (has_word(name, &LENGTH_WORDS) || find_unit(name).is_some()) && !name.contains('/')
        })
        .min_by_key(|(_, name)| (!has_word(name, &LENGTH_WORDS), name.len()))?;
    (source != target).then_some(Header { columns: [source?, target?, length], unit: find_unit(name) })
}

fn parse_length(text: &str, column_unit: Option<&str>) -> Result<Quantity<Metres>> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = if unit.is_empty() { column_unit } else { find_unit(unit) };
    let unit =
        unit.with_context(|| format!("\"{text}\" has no unit of m or km: name the column metres or km"))?;
    let is_ambiguous = unit == "m" && number.contains('.') && is_grouped_number(&number.replace('.', ","));
    ensure!(!is_ambiguous, "the point in \"{text}\" may separate thousands or decimals: give whole metres");
    // Three digits after a comma are thousands of metres, and decimals of kilometres.
    let is_grouped = unit == "m" && is_grouped_number(number);
    let number = if is_grouped { number.replace(',', "") } else { number.replace(',', ".") };
    format!("{number}{unit}").parse().ok().with_context(|| format!("\"{text}\" is not a length above zero"))
}

pub fn parse_distances(text: &str) -> Result<Vec<String>> {
    let (header, rows) =
        find_table(text, parse_header).context("it has no header with source, target, and metres or km")?;
    ensure!(!rows.is_empty(), "it lists no distance");
    let parse_row = |row: &StringRecord| {
        let [source, target, length] = header.columns.map(|column| row.get(column).unwrap_or_default());
        let line_number = row.position().map_or(0, csv::Position::line);
        let length = parse_length(length, header.unit).with_context(|| format!("line {line_number}"))?;
        Ok(format!("{source}>{target}={length}"))
    };
    rows.iter().map(parse_row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_are_decimal_except_in_thousands_of_metres() {
        for (text, unit) in [("4,200", "m"), ("4200,0", "m"), ("4,200", "km"), ("4.2", "km"), ("4.2 KM", "m")]
        {
            assert_eq!(parse_length(text, Some(unit)).unwrap().amount(), 4200.0, "{text} {unit}");
        }
        assert!(parse_length("5.000", Some("m")).is_err());
        assert!(parse_length("3 mi", Some("km")).is_err());
    }
}
