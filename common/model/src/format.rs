//! Formatting of numbers and user-supplied text for messages and tables.

use std::borrow::Cow;

/// Formats a number with thousands separators: `1,234,567`.
pub fn format_thousands(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", format_thousands(number / 1000), number % 1000),
    }
}

/// Returns a note that `subject` shows only `shown_count` of `total_count` items, or `None` if it shows all.
pub fn describe_truncation(
    subject: &str,
    shown_count: usize,
    total_count: usize,
    [qualifier, plural_noun]: [&str; 2],
) -> Option<String> {
    let [shown_text, total_text] = [shown_count, total_count].map(|count| format_thousands(count as u64));
    (shown_count < total_count)
        .then(|| format!("{subject} has only the {qualifier} {shown_text} {plural_noun} of {total_text}."))
}

/// Formats a count with its noun in singular or plural: `1 group`, `1,200 groups`, `3 passes`.
pub fn format_count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or_default();
    let suffix = match number {
        1 => "",
        _ if noun.ends_with(['s', 'x']) => "es",
        _ => "s",
    };
    format!("{} {noun}{suffix}", format_thousands(number))
}

/// Returns `numerator / denominator`, treating a denominator of 0 as 1.
pub fn compute_ratio(numerator: u64, denominator: u64) -> f64 {
    numerator as f64 / denominator.max(1) as f64
}

pub fn round_to_decimals(number: f64, decimals: i32) -> f64 {
    let scale = 10f64.powi(decimals);
    (number * scale).round() / scale
}

/// Characters at which a spreadsheet may start a new cell even inside a quoted field, since in many locales
/// it splits at semicolons or tabs and then does not recognize the quotes.
const CELL_SEPARATORS: [char; 4] = [';', '\t', '\r', '\n'];

const FORMULA_PREFIXES: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// Whether `cell` starts a formula once a spreadsheet has stripped its leading spaces and quotes.
fn is_formula(cell: &str) -> bool {
    cell.trim_start_matches([' ', '"']).starts_with(FORMULA_PREFIXES)
}

/// Inserts an apostrophe wherever a spreadsheet could start a formula: at the start of `text`, and after each
/// of `CELL_SEPARATORS`.
///
/// It is idempotent, and also completes the escape of text in which only the start was escaped, so text from
/// any stored result compares equal to the same text from memory once both have been escaped.
pub fn escape_formula(text: &str) -> Cow<'_, str> {
    let starts_with_control = text.starts_with(['\t', '\r']);
    let cells = text.split_inclusive(CELL_SEPARATORS);
    if !starts_with_control && !cells.clone().any(is_formula) {
        return text.into();
    }
    let mut escaped = String::from(if starts_with_control { "'" } else { "" });
    for cell in cells {
        if is_formula(cell) {
            escaped.push('\'');
        }
        escaped.push_str(cell);
    }
    escaped.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_formula_covers_every_cell_and_completes_a_leading_escape() {
        for (text, stored, expected) in [
            ("AB-1; C", "AB-1; C", "AB-1; C"),
            ("X;=1+1;", "X;=1+1;", "X;'=1+1;"),
            ("=A\t@B\n-C", "'=A\t@B\n-C", "'=A\t'@B\n'-C"),
            ("\t+1", "'\t+1", "'\t'+1"),
            ("X; \"=1\"", "X; \"=1\"", "X;' \"=1\""),
            ("＝1;＋1;－1;＠1", "＝1;＋1;－1;＠1", "'＝1;'＋1;'－1;'＠1"),
        ] {
            assert_eq!([text, stored, expected].map(escape_formula), [expected; 3]);
        }
    }

    #[test]
    fn format_count_pluralises_noun() {
        assert_eq!(format_count(1, "pass"), "1 pass");
        assert_eq!(format_count(1_002_030, "pass"), "1,002,030 passes");
        assert_eq!(format_count(0, "group"), "0 groups");
    }
}
