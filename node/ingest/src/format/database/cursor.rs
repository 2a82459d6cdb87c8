//! Finds the rows of a table that earlier ingests have not read.
//!
//! A watermark partitions the rows by ranges of the cursor column, and holds a digest of each range. An ingest
//! has the database compute the current digests, and reads the ranges whose digests differ.
//!
//! No row is lost, barring a hash collision: a stored digest always describes rows that have been read, so a
//! range with an equal digest holds no other row. This assumes nothing about the order of commits or the
//! choice of boundaries, which affect only how many rows are read again.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::driver::{Column, Database, Digest};

/// Expected number of cursor values at which an ingest splits ranges, before small ranges are merged.
const SAMPLE_SIZE: f64 = 256.0;

/// A merged range holds at most the table's row count divided by this number.
const MIN_RANGE_COUNT: u64 = 64;

/// Index of the range of rows whose cursor is null.
const NULL_RANGE: usize = 0;

#[derive(Serialize, Deserialize)]
pub struct Watermark {
    /// Hash of the settings that the rows were read with.
    signature: String,
    /// [`NULL_RANGE`], then the others in ascending order.
    ranges: Vec<CursorRange>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct CursorRange {
    /// An SQL comparison such as `<= 7`. `None` for the first and the last range.
    upper_bound: Option<String>,
    digest: Digest,
}

pub struct CursorQuery<'a> {
    /// The table name or subquery.
    pub source: &'a str,
    /// The quoted name of the cursor column.
    pub cursor: &'a str,
    /// The columns that are read.
    pub columns: &'a [Column],
}

impl Watermark {
    /// Restores the `stored` watermark. One with another `signature`, or in the earlier format of only a
    /// maximum value, does not prove that any row has been read, and so is replaced with an empty one.
    pub fn restore(stored: Option<&String>, signature: String) -> Self {
        let stored = stored.and_then(|text| serde_json::from_str::<Self>(text).ok());
        stored
            .filter(|watermark| watermark.signature == signature && watermark.ranges.len() >= 2)
            .unwrap_or_else(|| Self { signature, ranges: vec![CursorRange::default(); 2] })
    }

    /// Returns the SQL condition for the rows to read, and records those rows as read.
    pub fn advance(&mut self, database: &mut dyn Database, query: &CursorQuery<'_>) -> Result<String> {
        let range_index = self.format_range_index(query.cursor);
        let mut current = vec![Digest::default(); self.ranges.len()];
        // If nothing has been read, the digests would be discarded.
        let is_empty = self.ranges.iter().all(|range| range.digest.row_count == 0);
        if is_empty {
            let count_query = format!("SELECT {range_index}, count(*) FROM {} GROUP BY 1", query.source);
            for row in database.query_rows(&count_query, 2)? {
                current[row[0].parse::<usize>()?].row_count = row[1].parse()?;
            }
        } else {
            for (index, digest) in database.query_digests(&range_index, query.columns, query.source)? {
                current[index] = digest;
            }
        }
        let mut changed_indices = Vec::new();
        let mut changed_row_count = 0;
        for (index, (range, digest)) in self.ranges.iter_mut().zip(current).enumerate() {
            if range.digest != digest {
                range.digest = Digest::default();
                changed_indices.push(index.to_string());
                changed_row_count += digest.row_count;
            }
        }
        let mut condition = "1 = 0".to_owned();
        if changed_row_count > 0 {
            condition = format!("{range_index} IN ({})", changed_indices.join(", "));
            let changed_source = format!("{} WHERE {condition}", query.source);
            self.split_ranges(database, query.cursor, &changed_source, changed_row_count)?;
            let range_index = self.format_range_index(query.cursor);
            for (index, digest) in database.query_digests(&range_index, query.columns, &changed_source)? {
                self.ranges[index].digest.merge(digest);
            }
        }
        self.merge_ranges();
        Ok(condition)
    }

    /// Returns the SQL expression for the index of a row's range.
    fn format_range_index(&self, cursor: &str) -> String {
        let bounds = Vec::from_iter(self.ranges.iter().filter_map(|range| range.upper_bound.as_deref()));
        let search = format_binary_search(cursor, &bounds, NULL_RANGE + 1);
        format!("CASE WHEN {cursor} IS NULL THEN {NULL_RANGE} ELSE {search} END")
    }

    /// Adds boundaries at a sample of the cursor values in `changed_source`, and at their maximum.
    fn split_ranges(
        &mut self,
        database: &mut dyn Database,
        cursor: &str,
        changed_source: &str,
        row_count: u64,
    ) -> Result<()> {
        let range_index = self.format_range_index(cursor);
        let value = database.format_literal_source(cursor);
        let select = format!(
            "SELECT {range_index} AS myrmex_range, {value} FROM {changed_source} AND {cursor} IS NOT NULL"
        );
        let random = database.get_sql_dialect().random_expression;
        let probability = SAMPLE_SIZE / row_count as f64;
        let mut sample =
            database.query_rows(&format!("{select} AND {random} < {probability} ORDER BY {cursor}"), 2)?;
        sample.extend(database.query_rows(&format!("{select} ORDER BY {cursor} DESC LIMIT 1"), 2)?);
        sample.dedup();
        for row in sample.iter().rev() {
            let index: usize = row[0].parse()?;
            let Some(literal) = database.format_literal(&row[1]) else { continue };
            // The second bound separates an outlier, such as a date in 2099, from the rows that arrive below it.
            for operator in ["<=", "<"] {
                let upper_bound = Some(format!("{operator} {literal}"));
                self.ranges.insert(index, CursorRange { upper_bound, digest: Digest::default() });
            }
        }
        Ok(())
    }

    /// Merges adjacent ranges to bound their number. The highest ranges stay the smallest, because most late
    /// rows fall into them.
    fn merge_ranges(&mut self) {
        let total_row_count: u64 = self.ranges.iter().map(|range| range.digest.row_count).sum();
        let mut merged: Vec<CursorRange> = Vec::new();
        // Number of rows above the last element of `merged`.
        let mut higher_row_count = 0;
        for range in self.ranges.drain(NULL_RANGE + 1..).rev() {
            let max_row_count = (higher_row_count / 2).min(total_row_count / MIN_RANGE_COUNT);
            match merged.last_mut() {
                Some(higher) if higher.digest.row_count + range.digest.row_count <= max_row_count => {
                    higher.digest.merge(range.digest);
                }
                higher => {
                    higher_row_count += higher.map_or(0, |higher| higher.digest.row_count);
                    merged.push(range);
                }
            }
        }
        self.ranges.extend(merged.into_iter().rev());
    }
}

/// Returns the SQL expression for `first_index` plus the number of `bounds` that `cursor` does not satisfy.
fn format_binary_search(cursor: &str, bounds: &[&str], first_index: usize) -> String {
    let middle = bounds.len() / 2;
    let Some(bound) = bounds.get(middle) else { return first_index.to_string() };
    let lower = format_binary_search(cursor, &bounds[..middle], first_index);
    let upper = format_binary_search(cursor, &bounds[middle + 1..], first_index + middle + 1);
    format!("CASE WHEN {cursor} {bound} THEN {lower} ELSE {upper} END")
}
