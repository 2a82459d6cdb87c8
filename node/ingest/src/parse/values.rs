//! Parses one cell as text, a vehicle id, a code or a speed.

use std::borrow::Cow;

use myrmex_model::record::{Speed, normalise_label};

use super::rejects::RejectReason;
use crate::limits::MAX_CELL_BYTES;

/// Null markers of spreadsheets, databases and R.
const NULL_MARKERS: [&str; 20] = [
    "",
    "NA",
    "N/A",
    "#N/A",
    "#NAME?",
    "#NULL!",
    "#NUM!",
    "#REF!",
    "#VALUE!",
    "(BLANK)",
    "<NA>",
    "NULL",
    "(NULL)",
    "<NULL>",
    "NONE",
    "NAN",
    "UNDEFINED",
    "\\N",
    "-",
    "--",
];

pub type CellResult<T> = Result<T, RejectReason>;

pub fn parse_text(cell: &[u8]) -> CellResult<&str> {
    if cell.len() > MAX_CELL_BYTES {
        return Err(RejectReason::OversizedCell);
    }
    // Fixed-width exports pad with NUL.
    let text = str::from_utf8(cell)
        .ok()
        .map(|text| text.trim_end_matches('\0'))
        .filter(|text| !text.contains('\0'))
        .ok_or(RejectReason::InvalidText)?
        .trim();
    // The tokenizer does not remove quotes that follow padding.
    Ok(text.strip_circumfix('"', '"').map_or(text, str::trim))
}

/// Expands an id that was written as a float, such as `1.200000e+01`. Rejects one that has lost digits, such
/// as a spreadsheet's `1.23457E+11`.
fn expand_exponent(raw_id: &str) -> CellResult<Cow<'_, str>> {
    let parts = || {
        let (mantissa, exponent) = raw_id.split_once("e+").or_else(|| raw_id.split_once("E+"))?;
        let (integer_part, fraction) =
            mantissa.split_once(['.', ',']).filter(|(integer_part, _)| integer_part.len() == 1)?;
        let digits = [integer_part, fraction].concat();
        digits.bytes().all(|byte| byte.is_ascii_digit()).then_some((digits, exponent.parse::<u8>().ok()?))
    };
    let Some((digits, exponent)) = parts() else { return Ok(raw_id.into()) };
    match digits.split_at_checked(usize::from(exponent) + 1) {
        Some((integer_part, rest)) if rest.bytes().all(|digit| digit == b'0') => {
            Ok(integer_part.to_owned().into())
        }
        Some(_) => Ok(raw_id.into()),
        None => Err(RejectReason::RoundedVehicle),
    }
}

pub fn parse_vehicle(cell: &[u8]) -> CellResult<Cow<'_, str>> {
    expand_exponent(parse_text(cell)?)
}

/// Whether `cell` is empty or a null marker.
pub fn is_null_cell(cell: &[u8]) -> bool {
    // No marker has a digit, and most ids do.
    !cell.iter().any(u8::is_ascii_digit)
        && parse_text(cell).is_ok_and(|text| normalize_optional(text).is_empty())
}

/// Maps null markers to the empty string, and restores `2` from a spreadsheet's `2.0`.
pub fn normalize_optional(text: &str) -> &str {
    if NULL_MARKERS.iter().any(|marker| marker.eq_ignore_ascii_case(text)) {
        return "";
    }
    text.strip_suffix(".0").filter(|integer_part| integer_part.parse::<i32>().is_ok()).unwrap_or(text)
}

pub fn parse_speed(text: &str) -> CellResult<Speed> {
    let text = normalise_label(normalize_optional(text)).replace(',', ".");
    if text.is_empty() {
        return Ok(Speed::UNKNOWN);
    }
    let (number, kmh_per_unit) = match text.strip_suffix("MPH") {
        Some(number) => (number, 1.609_344),
        None => {
            (["KM/H", "KMH", "KPH"].iter().find_map(|unit| text.strip_suffix(unit)).unwrap_or(&text), 1.0)
        }
    };
    number
        .trim()
        .parse()
        .map(|number: f64| Speed::from_kmh(number * kmh_per_unit))
        .map_err(|_| RejectReason::InvalidSpeed)
}
