//! Reads a column that an older catalogue may lack.

use rusqlite::Row;
use rusqlite::types::FromSql;

/// Returns `None` if the value is NULL, or if the catalogue's format predates the column `name`.
pub(crate) fn get_optional_column<T: FromSql>(row: &Row<'_>, name: &str) -> rusqlite::Result<Option<T>> {
    match row.get(name) {
        Err(rusqlite::Error::InvalidColumnName(_)) => Ok(None),
        value => value,
    }
}
