//! Parses and validates coordinates.

use myrmex_model::record::normalise_label;

use super::rejects::RejectReason;
use super::values::{CellResult, normalize_optional, parse_text};
use crate::row::{Row, TypedValue};
use crate::schema::column_mapping::ColumnMapping;
use crate::schema::roles::Role;

/// Maximum absolute planar coordinate. No projection of the Earth exceeds it.
const MAX_PLANAR_METRES: f64 = 1e8;

#[inline(always)]
pub fn parse_coordinate(mapping: &ColumnMapping, row: &Row<'_>, role: Role) -> CellResult<f64> {
    parse_coordinate_cell(mapping.get_typed_value(row, role), mapping.get_cell(row, role))
}

#[inline(always)]
pub fn parse_coordinate_cell(typed: Option<TypedValue>, cell: &[u8]) -> CellResult<f64> {
    let value = match typed {
        Some(TypedValue::Number(value)) => value,
        _ => parse_number(cell)?,
    };
    // Adding zero normalizes -0 to 0.
    if value.is_nan() { Err(RejectReason::NoPosition) } else { Ok(value + 0.0) }
}

#[inline(always)]
pub fn parse_number(cell: &[u8]) -> CellResult<f64> {
    fast_float2::parse(cell).or_else(|_| parse_localized_number(cell))
}

/// Parses a number with a decimal comma, thousands separators, a degree sign or a hemisphere letter.
fn parse_localized_number(cell: &[u8]) -> CellResult<f64> {
    let raw = normalize_optional(parse_text(cell)?);
    if raw.is_empty() {
        return Err(RejectReason::NoPosition);
    }
    let folded =
        if raw.is_ascii() { raw.to_ascii_uppercase() } else { normalise_label(raw).replace('−', "-") };
    let digits = folded.trim_matches(['N', 'E', 'S', 'W', '°', ' ']);
    let is_negated = folded.contains(['S', 'W']);
    let is_thousands = |group: &str| group.bytes().take_while(u8::is_ascii_digit).count() == 3;
    let is_grouped = digits.split([' ', '\'']).skip(1).all(is_thousands);
    let digits = &if is_grouped { digits.replace([' ', '\''], "") } else { digits.to_owned() };
    let plain = match (digits.rfind(','), digits.rfind('.')) {
        (Some(comma), Some(point)) if comma < point => digits.replace(',', ""),
        (Some(_), _) => digits.replace('.', "").replace(',', "."),
        _ => digits.to_owned(),
    };
    let value: f64 = fast_float2::parse(plain).map_err(|_| RejectReason::InvalidPosition)?;
    Ok(if is_negated { -value.abs() } else { value })
}

/// Both coordinates of one cell, in their written order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub coordinates: [f64; 2],
    /// Set if the notation determines the order.
    pub is_lat_first: Option<bool>,
}

/// Parses a WKT point, or a pair such as `(37.8044, -122.2711)` or `47.4°N 8.5°E`. Ignores further coordinates.
pub fn parse_point(cell: &[u8]) -> CellResult<Point> {
    let text = normalise_label(normalize_optional(parse_text(cell)?));
    let without_srid =
        text.strip_prefix("SRID=").and_then(|rest| rest.split_once(';')).map_or(&*text, |(_, rest)| rest);
    let wkt = without_srid.strip_prefix("POINT").map(|rest| rest.trim_start_matches([' ', 'Z', 'M']));
    let list = wkt.unwrap_or(&text).trim_matches(['(', ')', '[', ']', '{', '}', ' ']);
    if list.is_empty() || wkt == Some("EMPTY") {
        return Err(RejectReason::NoPosition);
    }
    let separator = [";", ", ", ",", " "].into_iter().find(|separator| list.contains(separator));
    let parts: Vec<&str> = list.split(separator.ok_or(RejectReason::InvalidPosition)?).collect();
    // Four parts between commas could be two numbers with decimal commas.
    let [first, second, ref rest @ ..] = parts[..] else { return Err(RejectReason::InvalidPosition) };
    if rest.len() > 1 + usize::from(wkt.is_some())
        || rest.iter().any(|part| part.trim().parse::<f64>().is_err())
    {
        return Err(RejectReason::InvalidPosition);
    }
    let is_latitude = |part: &str| part.contains(['N', 'S']);
    let has_letters = is_latitude(first) != is_latitude(second);
    let parse = |part: &str| parse_coordinate_cell(None, part.trim().as_bytes());
    Ok(Point {
        coordinates: [parse(first)?, parse(second)?],
        is_lat_first: if wkt.is_some() { Some(false) } else { has_letters.then(|| is_latitude(first)) },
    })
}

/// Returns the sign that a cell of the hemisphere `role` gives its coordinate.
pub fn parse_hemisphere(cell: &[u8], role: Role) -> Option<f64> {
    let words = if role == Role::Ns {
        [["N", "NORTH", "北纬"], ["S", "SOUTH", "南纬"]]
    } else {
        [["E", "EAST", "东经"], ["W", "WEST", "西经"]]
    };
    let is_among = |words: &[&str; 3]| words.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(cell));
    words.iter().zip([1.0, -1.0]).find(|(words, _)| is_among(words)).map(|(_, sign)| sign)
}

#[inline(always)]
pub fn validate_degrees(lon: f64, lat: f64) -> CellResult<()> {
    match (lon.abs(), lat.abs()) {
        // GPS receivers write 0,0 until they acquire a position.
        (0.0, 0.0) => Err(RejectReason::ZeroPosition),
        (..=180.0, ..=90.0) => Ok(()),
        (..=90.0, ..=180.0) => Err(RejectReason::LatitudeOutOfRange),
        _ => Err(RejectReason::ImpossiblePosition),
    }
}

/// Rejects a value such as `"465,250"` in comma-separated text, where the comma could be a decimal or a
/// thousands separator.
#[inline(always)]
pub fn validate_comma(cell: &[u8], separator: u8) -> CellResult<()> {
    match cell {
        [integer_part @ .., b',', _, _, _] if separator == b',' && integer_part.len() <= 4 => {
            Err(RejectReason::AmbiguousComma)
        }
        _ => Ok(()),
    }
}

#[inline(always)]
pub fn validate_metres(x: f64, y: f64) -> CellResult<()> {
    if x.abs() <= MAX_PLANAR_METRES && y.abs() <= MAX_PLANAR_METRES {
        Ok(())
    } else {
        Err(RejectReason::ImpossiblePosition)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_number_formats_parse_to_same_value() {
        for text in [
            "-1234.5",
            "-1234,5",
            "−1.234,5",
            "-1,234.5",
            "-1.2345e+03",
            "1234.5°W",
            "S 1234,5",
            "-1\u{202f}234,5",
        ] {
            assert_eq!(parse_number(text.as_bytes()), Ok(-1234.5), "{text}");
        }
        assert_eq!(parse_number(b"NA"), Err(RejectReason::NoPosition));
        for text in ["39°54'20\"N", "1,2,3", "north", "1 2"] {
            assert_eq!(parse_number(text.as_bytes()), Err(RejectReason::InvalidPosition), "{text}");
        }
    }
}
