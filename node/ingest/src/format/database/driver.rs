//! The interface that each database product implements.

use anyhow::Result;
use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

use crate::row::Row;
use crate::row_batch::RowBatch;
use crate::schema::roles::Role;

/// Pushes the current row's cell for the given column index and role.
pub type CellReader<'a> = &'a dyn Fn(usize, Role, &mut RowBatch);

pub type RowVisitor<'a> = &'a mut dyn FnMut(CellReader<'_>) -> Result<()>;

/// The SQL syntax of one database product.
pub struct SqlDialect {
    pub product: &'static str,
    pub identifier_quote: &'static str,
    /// An expression that is uniformly distributed between 0 and 1.
    pub random_expression: &'static str,
    pub list_tables_query: &'static str,
}

impl SqlDialect {
    pub fn quote_identifier(&self, name: &str) -> String {
        let quote = self.identifier_quote;
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub type_name: String,
    /// The SQL expression that selects the value without loss, whatever the session's time zone.
    pub expression: String,
    pub cell_format: CellFormat,
}

/// How the result of a [`Column::expression`] is converted to text.
#[derive(Clone, Copy)]
pub enum CellFormat {
    Text,
    /// Text in the given encoding, or in UTF-8 if there is none.
    Bytes(Option<&'static Encoding>),
    /// A 32-bit float that is widened to 64 bits.
    WidenedFloat,
}

/// Pushes `bytes` as UTF-8. If they are invalid in `encoding`, the cell is invalid UTF-8, and so is rejected.
pub fn push_decoded(batch: &mut RowBatch, bytes: &[u8], encoding: Option<&'static Encoding>) {
    match encoding.map(|encoding| encoding.decode_without_bom_handling_and_without_replacement(bytes)) {
        None => batch.push_text(bytes),
        Some(Some(text)) => batch.push_text(text.as_bytes()),
        Some(None) => batch.push_text(&[bytes, b"\xff"].concat()),
    }
}

/// An order-independent checksum of a multiset of rows.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    pub row_count: u64,
    /// The wrapping sum of the rows' hashes.
    pub hash_sum: u64,
}

impl Digest {
    pub fn merge(&mut self, other: Self) {
        self.row_count += other.row_count;
        self.hash_sum = self.hash_sum.wrapping_add(other.hash_sum);
    }
}

pub trait Database {
    fn get_sql_dialect(&self) -> &'static SqlDialect;

    /// Describes the columns of a table name or subquery.
    fn query_columns(&mut self, source: &str) -> Result<Vec<Column>>;

    /// Called once before `columns` are read from `source`.
    fn prepare_session(&mut self, _source: &str, _columns: &[Column]) -> Result<()> {
        Ok(())
    }

    /// Columns beyond the end of `formats` are text.
    fn for_each_row(&mut self, query: &str, formats: &[CellFormat], visit: RowVisitor<'_>) -> Result<()>;

    /// Returns the SQL expression whose text [`Self::format_literal`] converts to a literal of `expression`.
    fn format_literal_source(&self, expression: &str) -> String {
        expression.into()
    }

    /// Returns `None` if the database cannot compare a column with the value.
    fn format_literal(&self, text: &str) -> Option<String>;

    /// Returns the digest of `columns` for each value of the integer expression `group` in `FROM {source}`.
    fn query_digests(
        &mut self,
        group: &str,
        columns: &[Column],
        source: &str,
    ) -> Result<Vec<(usize, Digest)>>;

    /// Returns the first `column_count` columns of each row as text.
    fn query_rows(&mut self, query: &str, column_count: usize) -> Result<Vec<Vec<String>>> {
        let mut batch = RowBatch::new();
        self.for_each_row(query, &[], &mut |push_cell| {
            (0..column_count).for_each(|column| push_cell(column, Role::Vehicle, &mut batch));
            batch.end_row(0);
            Ok(())
        })?;
        // `Row::get_cell` would trim the whitespace of a cursor value.
        let format_cells = |row: Row<'_>| {
            let cells =
                row.starts.array_windows().map(|&[start, end]| &row.text[start as usize..end as usize - 1]);
            cells.map(|cell| String::from_utf8_lossy(cell).into_owned()).collect()
        };
        Ok(batch.iter_rows().map(format_cells).collect())
    }
}

/// Implements [`Database::query_digests`] for a server, where `row_hash` is an integer SQL expression.
pub fn query_server_digests(
    database: &mut dyn Database,
    group: &str,
    row_hash: &str,
    source: &str,
) -> Result<Vec<(usize, Digest)>> {
    let rows = database
        .query_rows(&format!("SELECT {group}, count(*), sum({row_hash}) FROM {source} GROUP BY 1"), 3)?;
    let parse_row = |row: &Vec<String>| {
        Ok((row[0].parse()?, Digest { row_count: row[1].parse()?, hash_sum: row[2].parse::<i128>()? as u64 }))
    };
    rows.iter().map(parse_row).collect()
}

/// Returns the comma-separated expressions of `columns`.
pub fn format_select_list(columns: &[Column]) -> String {
    Vec::from_iter(columns.iter().map(|column| column.expression.as_str())).join(", ")
}
