//! Formats tables, times and durations for the terminal.

use textwrap::core::display_width;

/// Aligns `rows` in columns. A heading that starts with `>` is right-aligned. Empty columns are omitted.
pub fn format_columns<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut rows: Vec<[String; N]> = rows.into_iter().collect();
    let used: Vec<usize> = (0..N).filter(|&column| rows.iter().any(|row| !row[column].is_empty())).collect();
    rows.insert(0, headings.map(|heading| heading.trim_prefix('>').to_owned()));
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| display_width(&row[column])).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = used.iter().map(|&column| {
            let text = &row[column];
            let padding = " ".repeat(widths[column] - display_width(&row[column]));
            if headings[column].starts_with('>') {
                format!("{padding}{text}")
            } else {
                format!("{text}{padding}")
            }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// Formats a stored timestamp in the system time zone, to the second.
pub fn format_local_time(time: &str) -> String {
    let parsed = time.parse::<jiff::Timestamp>();
    parsed.map_or_else(
        |_| time.into(),
        |time| time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string(),
    )
}

pub fn format_seconds(milliseconds: u64) -> String {
    format!("{:.2} s", milliseconds as f64 / 1000.0)
}
