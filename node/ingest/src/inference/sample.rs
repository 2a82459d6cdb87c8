//! The first rows of a table, and what their values look like.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::parse::positions::{parse_point, validate_degrees};
use crate::parse::time_text::is_time_of_day;
use crate::parse::timestamp_parser::DateOrderProbe;
use crate::parse::values::is_null_cell;
use crate::row::Row;

/// The same in every format, so that all formats give the same roles.
const MAX_SAMPLE_ROWS: usize = 99;

pub struct RowSample<'a> {
    rows: Vec<Row<'a>>,
    /// The source column of each cell, if the rows hold only some columns.
    pub emitted_columns: Option<&'a [usize]>,
    /// Names to show for the columns of a table whose header is not recognized.
    pub labels: Vec<String>,
}

impl<'a> RowSample<'a> {
    pub fn new(rows: impl Iterator<Item = Row<'a>>) -> Self {
        let rows = rows.filter(|row| !row.is_unparsable() && !row.is_blank()).take(MAX_SAMPLE_ROWS).collect();
        Self { rows, emitted_columns: None, labels: Vec::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Whether the rows hold the source column. A reader may emit only the candidates of the roles.
    pub(super) fn has_column(&self, column: usize) -> bool {
        self.find_cell_index(column).is_some()
    }

    pub(super) fn has_values(&self, column: usize) -> bool {
        self.iter_values(column).next().is_some()
    }

    /// Whether the column has values, all of which satisfy `predicate`.
    pub(super) fn test_all(&self, column: usize, mut predicate: impl FnMut(&str) -> bool) -> bool {
        self.has_values(column) && self.iter_values(column).all(|value| predicate(&value))
    }

    /// Returns the values of a source column that are not null.
    pub(super) fn iter_values(&self, column: usize) -> impl Iterator<Item = Cow<'a, str>> {
        let cell_index = self.find_cell_index(column);
        self.rows.iter().filter_map(move |row| format_value(row, cell_index?))
    }

    /// Returns the values of two source columns, in the rows in which neither is null.
    pub(super) fn iter_value_pairs(&self, columns: [usize; 2]) -> impl Iterator<Item = [Cow<'a, str>; 2]> {
        let [first, second] = columns.map(|column| self.find_cell_index(column));
        self.rows
            .iter()
            .filter_map(move |row| Some([format_value(row, first?)?, format_value(row, second?)?]))
    }

    fn find_cell_index(&self, column: usize) -> Option<usize> {
        self.emitted_columns.map_or(Some(column), |columns| columns.iter().position(|&other| other == column))
    }

    pub(super) fn count_values(&self, column: usize) -> usize {
        self.iter_values(column).count()
    }

    pub(super) fn count_distinct(&self, column: usize) -> usize {
        self.iter_values(column).collect::<BTreeSet<_>>().len()
    }

    /// Whether the column has at least `min_count` values, none of which repeats.
    pub(super) fn is_unique(&self, column: usize, min_count: usize) -> bool {
        self.count_distinct(column) >= self.count_values(column).max(min_count)
    }

    /// Whether the column has at least three values, each one more or each one less than the previous.
    pub(super) fn is_counter(&self, column: usize) -> bool {
        let numbers: Option<Vec<i64>> = self.iter_values(column).map(|value| value.parse().ok()).collect();
        numbers.is_some_and(|numbers| {
            let has_step = |step| numbers.array_windows().all(|&[a, b]| b.checked_sub(a) == Some(step));
            numbers.len() >= 3 && (has_step(1) || has_step(-1))
        })
    }

    /// Whether at least half of the column's values satisfy `predicate`. Returns `None` if it has no values.
    pub(super) fn test_majority(
        &self,
        column: usize,
        mut predicate: impl FnMut(&str) -> bool,
    ) -> Option<bool> {
        let (matching, total) = self
            .iter_values(column)
            .fold((0, 0), |(matching, total), value| (matching + usize::from(predicate(&value)), total + 1));
        (total > 0).then_some(2 * matching >= total)
    }

    /// Tests for timestamps, or for times of day if the table has a date column.
    pub(super) fn test_times(
        &self,
        column: usize,
        has_date: bool,
        probe: &mut DateOrderProbe,
    ) -> Option<bool> {
        self.test_majority(column, |value| {
            (has_date && is_time_of_day(value))
                || is_digits(value, 12)
                || probe.examine_cell(value.as_bytes()).is_some()
        })
    }

    /// Tests for WKT points, or for pairs of fractional degrees.
    pub(super) fn test_points(&self, column: usize) -> Option<bool> {
        self.test_majority(column, |value| {
            let has_fractions = || {
                value.matches('.').count() >= 2 || (value.contains(';') && value.matches(',').count() == 2)
            };
            let is_degrees = |[a, b]: [f64; 2]| validate_degrees(a, b).or(validate_degrees(b, a)).is_ok();
            parse_point(value.as_bytes()).is_ok_and(|point| {
                (point.is_lat_first.is_some() && value.contains('('))
                    || (has_fractions() && is_degrees(point.coordinates))
            })
        })
    }
}

fn format_value<'a>(row: &Row<'a>, cell_index: usize) -> Option<Cow<'a, str>> {
    Some(row.format_cell(cell_index)).filter(|cell| !is_null_cell(cell.as_bytes()))
}

pub(super) fn is_digits(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| byte.is_ascii_digit())
}
