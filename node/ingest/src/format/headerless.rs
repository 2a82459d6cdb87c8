//! Infers the columns of a table without a header from their values, if those are unambiguous.

use anyhow::Result;

use super::origin::Origin;
use super::text_body::TextBody;
use super::text_head::{TextFormat, TextHead};
use crate::parse::positions::parse_number;
use crate::parse::time_text::is_time_of_day;
use crate::parse::timestamp_parser::DateOrderProbe;
use crate::schema::column_mapping::AxisOrder;
use crate::schema::header_row::{HeaderRow, POINT_ROLES};
use crate::schema::roles::{ColumnSelections, ColumnSelector, Role};

/// Enough rows for a majority to outweigh a few invalid ones.
const SAMPLE_ROW_COUNT: usize = 12;

const MIN_COLUMN_COUNT: usize = 3;

/// Returns `None` unless splitting the lines at `separator` gives a table with a time column.
pub fn infer_format(head: &TextHead<'_>, separator: u8, origin: &Origin<'_>) -> Result<Option<TextFormat>> {
    if !head.lines.iter().any(|line| line.contains(&separator)) {
        return Ok(None);
    }
    let mut split_line = head.create_line_splitter(separator);
    let mut selections = origin.get_selections().clone();
    let step = head.lines.len().div_ceil(SAMPLE_ROW_COUNT);
    let mut rows: Vec<Vec<String>> =
        head.lines.iter().rev().step_by(step).map(|line| split_line(line)).collect();
    rows.retain(|row| row.iter().any(|cell| cell.contains(|c: char| c.is_ascii_digit())));
    let count_with_width = |width: &usize| rows.iter().filter(|row| row.len() == *width).count();
    let width = rows.iter().map(Vec::len).max_by_key(count_with_width).unwrap_or(0);
    if width < MIN_COLUMN_COUNT
        || selections.values().filter_map(ColumnSelector::to_index).any(|column| column >= width)
    {
        return Ok(None);
    }
    rows.retain(|row| row.len() == width);
    let mut sample = LineSample { rows, width, probe: DateOrderProbe::new(origin.options) };
    let Some((date, time)) = sample.find_time_columns(&selections) else { return Ok(None) };
    if !matches!(selections.get(&Role::Time), Some(ColumnSelector::Repeated(_))) {
        selections.insert(Role::Time, ColumnSelector::from_index(time));
    }
    selections.extend(date.map(|date| (Role::Date, ColumnSelector::from_index(date))));
    let axes = sample.select_axes(&mut selections);
    let context = origin.create_header_context();
    if !context.partitions.iter().any(|(key, _)| matches!(Role::match_name(key), Some((Role::Vehicle, _)))) {
        sample.select_vehicle(&mut selections);
    }

    // A first row with an invalid time is still a data row and must be counted.
    let mut is_data = |row: &[String]| {
        row.len() == width
            && (row[time].bytes().filter(u8::is_ascii_digit).count() > 3
                || sample.probe.examine_cell(row[time].as_bytes()).is_some())
    };
    let Some(first) = head.lines.iter().position(|line| is_data(&split_line(line))) else { return Ok(None) };
    let is_row = |line: &&&[u8]| {
        line.iter().filter(|byte| byte.is_ascii_digit()).count() > 8 && split_line(line).len() == width
    };
    let preamble_line_count = first - head.lines[..first].iter().rev().take_while(is_row).count();
    let values: String = split_line(head.lines[first]).join(", ").chars().take(300).collect();
    let message_prefix =
        format!("there is no known header, and line {} has {values}, in the columns", first + 1);
    let names = (1..=width).map(|position| position.to_string()).collect();
    let header = HeaderRow::with_context(names, &selections, context)?;
    let line_above = preamble_line_count.checked_sub(1).map(|line| split_line(head.lines[line]));
    let labels = line_above.filter(|labels| labels.len() == width).unwrap_or_default();
    let body = TextBody { separator, joins_times: false, preamble_line_count };
    let mut text_format = body.infer_format(head, header, labels, origin, &message_prefix)?;
    text_format.mapping.axes = axes;
    Ok(Some(text_format))
}

struct LineSample {
    rows: Vec<Vec<String>>,
    width: usize,
    probe: DateOrderProbe,
}

impl LineSample {
    /// Whether at least half of the cells in `column` parse as times when wrapped in `prefix` and `suffix`.
    fn is_time(&mut self, prefix: &str, column: usize, suffix: &str) -> bool {
        let mut is_time =
            |cell: &String| self.probe.examine_cell(format!("{prefix}{cell}{suffix}").as_bytes()).is_some();
        2 * self.rows.iter().filter(|row| is_time(&row[column])).count() >= self.rows.len()
    }

    fn is_date_time_pair(&mut self, date: usize) -> bool {
        date + 1 < self.width
            && self.rows.iter().any(|row| row[date + 1].contains(':') && is_time_of_day(&row[date + 1]))
            && self.is_time("", date, " 00:00:00")
            && self.is_time("2000-01-01 ", date + 1, "")
    }

    fn is_numeric(&self, column: usize) -> bool {
        2 * self.rows.iter().filter(|row| parse_number(row[column].as_bytes()).is_ok()).count()
            > self.rows.len()
    }

    /// Returns the index of the date column, if it is separate, and that of the time column.
    fn find_time_columns(&mut self, selections: &ColumnSelections) -> Option<(Option<usize>, usize)> {
        let position = |role| selections.get(&role).map(|selector| selector.get_for_record(0).to_index());
        match (position(Role::Date), position(Role::Time)) {
            // The date comes from the path or from the option itself.
            (Some(None), Some(time)) => Some((None, time?)),
            (Some(date), Some(time)) => Some((Some(date?), time?)),
            (None, Some(time)) => {
                let time = time?;
                let date = (time.saturating_sub(1)..=time).find(|&date| self.is_date_time_pair(date));
                date.map(|date| (Some(date), date + 1))
                    .or_else(|| self.is_time("", time, "").then_some((None, time)))
            }
            (_, None) => {
                let mut candidates = Vec::new();
                for column in self.list_unused_columns(selections) {
                    if self.is_date_time_pair(column) {
                        candidates.push((Some(column), column + 1));
                    } else if self.is_time("", column, "") {
                        candidates.push((None, column));
                    }
                }
                // Next to a formatted date, a long number is an id and not a Unix timestamp.
                if candidates.len() > 1 {
                    candidates.retain(|&(_, time)| !self.is_numeric(time));
                }
                candidates.pop().filter(|_| candidates.is_empty())
            }
        }
    }

    fn list_unused_columns(&self, selections: &ColumnSelections) -> Vec<usize> {
        let selectors =
            selections.values().flat_map(|selector| [0, 1].map(|record| selector.get_for_record(record)));
        let selected: Vec<usize> = selectors
            .flat_map(|selector| selector.split_parts(&[]))
            .filter_map(|part| part.to_index())
            .collect();
        (0..self.width).filter(|column| !selected.contains(column)).collect()
    }

    /// Selects two columns of degrees as the position. Only a longitude can exceed 90 in magnitude.
    fn select_axes(&self, selections: &mut ColumnSelections) -> Option<AxisOrder> {
        if [Role::Checkpoint, Role::Lon, Role::Lat, Role::X, Role::Y]
            .iter()
            .chain(&POINT_ROLES)
            .any(|role| selections.contains_key(role))
        {
            return None;
        }
        let count = |column: usize, predicate: fn(f64) -> bool| {
            self.rows.iter().filter(|row| parse_number(row[column].as_bytes()).is_ok_and(predicate)).count()
        };
        let mut degrees = self.list_unused_columns(selections);
        degrees.retain(|&column| 2 * count(column, |value| value.abs() <= 180.0) > self.rows.len());
        // An id may be written as 7.0, and a GPS receiver without a position writes integer zeros.
        let has_fractions = |column: usize| count(column, |value| value.fract() != 0.0) > 0;
        let has_points = |column: usize| self.rows.iter().any(|row| row[column].contains(['.', ',']));
        let is_zeros = |column: usize| count(column, |value| value == 0.0) == self.rows.len();
        let is_conclusive = degrees.iter().filter(|&&column| has_fractions(column)).count() >= 2;
        degrees.retain(|&column| {
            has_fractions(column)
                || (!is_conclusive && column > 0 && (has_points(column) || is_zeros(column)))
        });
        let [first, second] = degrees[..] else { return None };
        let axes = match [first, second]
            .map(|column| 2 * count(column, |value| value.abs() > 90.0) > self.rows.len())
        {
            [lon_first, lon_second] if lon_first != lon_second => AxisOrder::Known { lon_first },
            _ => AxisOrder::Ambiguous,
        };
        let (lon, lat) =
            if axes == (AxisOrder::Known { lon_first: false }) { (second, first) } else { (first, second) };
        selections.extend([
            (Role::Lon, ColumnSelector::from_index(lon)),
            (Role::Lat, ColumnSelector::from_index(lat)),
        ]);
        Some(axes)
    }

    /// Selects the only remaining column as the vehicle, unless it could be a measurement.
    fn select_vehicle(&self, selections: &mut ColumnSelections) {
        let mut unused = self.list_unused_columns(selections);
        unused.retain(|&column| self.rows.iter().any(|row| !row[column].is_empty()));
        let has_location = [Role::Checkpoint, Role::Lon, Role::X]
            .iter()
            .chain(&POINT_ROLES)
            .any(|role| selections.contains_key(role));
        let selector = match unused[..] {
            [] => ColumnSelector::Name("@file".into()),
            [column] if column == 0 || !self.is_numeric(column) => ColumnSelector::from_index(column),
            _ => return,
        };
        if has_location {
            selections.entry(Role::Vehicle).or_insert(selector);
        }
    }
}
