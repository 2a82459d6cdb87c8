//! Reads from an SQLite file.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::hash::Hasher;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, anyhow, ensure};
use encoding_rs::Encoding;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags, Row};
use siphasher::sip::SipHasher13;
use tempfile::TempDir;
use url::Url;

use super::driver::{
    CellFormat, Column, Database, Digest, RowVisitor, SqlDialect, format_select_list, push_decoded,
};
use crate::row::TypedValue;

/// File name suffixes of a database and of the logs that may hold part of its state.
const FILE_SUFFIXES: [&str; 3] = ["", "-wal", "-journal"];

/// The size and modification time of each non-empty file of [`FILE_SUFFIXES`].
type FileVersions = [Option<(u64, SystemTime)>; 3];

pub struct Sqlite {
    connection: Connection,
    encoding: Option<&'static Encoding>,
    /// Set if the file is read without locks.
    unlocked_file: Option<(PathBuf, FileVersions)>,
    _copy_directory: Option<TempDir>,
}

/// `path` must be absolute.
pub fn open_read_only(
    path: &Path,
    scratch_directory: &Path,
    encoding: Option<&'static Encoding>,
) -> Result<Sqlite> {
    let mut unlocked_file = None;
    let mut copy_directory = None;
    let connection = match begin_transaction(path, OpenFlags::SQLITE_OPEN_READ_ONLY) {
        // Even a reader must create the index of a write-ahead log, or roll back a journal.
        Err(error)
            if matches!(error.sqlite_error_code(), Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen)) =>
        {
            let versions = read_file_versions(path);
            if let [_, None, None] = versions {
                unlocked_file = Some((path.to_owned(), versions));
                let url = Url::from_file_path(path).map_err(|()| anyhow!("the path is not absolute"))?;
                let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
                begin_transaction(Path::new(&format!("{url}?immutable=1")), flags)
            } else {
                let copy = copy_directory.insert(TempDir::new_in(scratch_directory)?).path().join("copy");
                for (suffix, _) in FILE_SUFFIXES.iter().zip(versions).filter(|(_, version)| version.is_some())
                {
                    let mut original = File::open(append_suffix(path, suffix))?;
                    io::copy(&mut original, &mut File::create(append_suffix(&copy, suffix))?)?;
                }
                validate_file_versions(path, &versions)?;
                begin_transaction(&copy, OpenFlags::SQLITE_OPEN_READ_WRITE)
            }
        }
        result => result,
    };
    Ok(Sqlite {
        connection: connection.map_err(flatten_error)?,
        encoding,
        unlocked_file,
        _copy_directory: copy_directory,
    })
}

fn begin_transaction(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.execute_batch("PRAGMA trusted_schema = OFF; BEGIN")?;
    // The snapshot begins with the first read.
    connection.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
    Ok(connection)
}

fn append_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.to_owned();
    path.as_mut_os_string().push(suffix);
    path
}

fn read_file_versions(path: &Path) -> FileVersions {
    FILE_SUFFIXES.map(|suffix| {
        let metadata =
            fs::metadata(append_suffix(path, suffix)).ok().filter(|metadata| metadata.len() > 0)?;
        Some((metadata.len(), metadata.modified().ok()?))
    })
}

fn validate_file_versions(path: &Path, expected_versions: &FileVersions) -> Result<()> {
    ensure!(
        read_file_versions(path) == *expected_versions,
        "the database changed while it was read without locks, as its directory is read-only: ingest it again"
    );
    Ok(())
}

impl Sqlite {
    /// Fails if the rows that were read may not come from one state of the database.
    pub fn validate_snapshot(&self) -> Result<()> {
        self.unlocked_file.as_ref().map_or(Ok(()), |(path, versions)| validate_file_versions(path, versions))
    }

    fn scan_rows(&self, query: &str, mut visit: impl FnMut(&Row<'_>) -> Result<()>) -> Result<()> {
        let mut statement = self.connection.prepare(query).map_err(flatten_error)?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next().map_err(flatten_error)? {
            visit(row)?;
        }
        Ok(())
    }
}

impl Database for Sqlite {
    fn get_sql_dialect(&self) -> &'static SqlDialect {
        &SqlDialect {
            product: "SQLite",
            identifier_quote: "`",
            random_expression: "random() / 18446744073709551616.0 + 0.5",
            list_tables_query: "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite_%'",
        }
    }

    fn query_columns(&mut self, source: &str) -> Result<Vec<Column>> {
        let query = &format!("SELECT * FROM {source}");
        let statement = self.connection.prepare(query).map_err(flatten_error)?;
        let build_column = |name: &str| Column {
            name: name.into(),
            type_name: String::new(),
            expression: self.get_sql_dialect().quote_identifier(name),
            cell_format: CellFormat::Text,
        };
        let mut columns: Vec<Column> = statement.column_names().map(build_column).collect();
        // SQLite declares its text to be UTF-8, but stores any bytes. One cell does not tell them apart.
        if self.encoding.is_some() {
            self.scan_rows(query, |row| {
                for (index, column) in columns.iter_mut().enumerate() {
                    if matches!(row.get_ref(index)?, ValueRef::Text(text) if str::from_utf8(text).is_err()) {
                        column.cell_format = CellFormat::Bytes(self.encoding);
                    }
                }
                Ok(())
            })?;
        }
        Ok(columns)
    }

    fn for_each_row(&mut self, query: &str, formats: &[CellFormat], visit: RowVisitor<'_>) -> Result<()> {
        self.scan_rows(query, |row| {
            visit(&|column, role, batch| match row.get_ref(column) {
                Ok(ValueRef::Integer(integer)) => batch.push_integer(integer),
                Ok(ValueRef::Real(real)) if role.is_axis() => batch.push_typed(TypedValue::Number(real)),
                Ok(ValueRef::Real(real)) => batch.push_display(real),
                Ok(ValueRef::Text(text)) if !matches!(formats.get(column), Some(CellFormat::Bytes(_))) => {
                    batch.push_text(text)
                }
                Ok(ValueRef::Text(bytes) | ValueRef::Blob(bytes)) => {
                    push_decoded(batch, bytes, self.encoding)
                }
                Ok(ValueRef::Null) | Err(_) => batch.push_text(b""),
            })
        })
    }

    /// Any value may have any type, so only SQLite can write its literal.
    fn format_literal_source(&self, expression: &str) -> String {
        format!("quote({expression})")
    }

    fn format_literal(&self, text: &str) -> Option<String> {
        Some(text.into())
    }

    fn query_digests(
        &mut self,
        group: &str,
        columns: &[Column],
        source: &str,
    ) -> Result<Vec<(usize, Digest)>> {
        let mut digests = BTreeMap::<usize, Digest>::new();
        self.scan_rows(&format!("SELECT {group}, {} FROM {source}", format_select_list(columns)), |row| {
            let mut hasher = SipHasher13::new();
            for index in 1..=columns.len() {
                let (tag, number, bytes) = match row.get_ref(index)? {
                    ValueRef::Null => (0, 0, &[][..]),
                    ValueRef::Integer(integer) => (1, integer as u64, &[][..]),
                    ValueRef::Real(real) => (2, real.to_bits(), &[][..]),
                    ValueRef::Text(bytes) => (3, bytes.len() as u64, bytes),
                    ValueRef::Blob(bytes) => (4, bytes.len() as u64, bytes),
                };
                hasher.write_u8(tag);
                hasher.write(&number.to_le_bytes());
                hasher.write(bytes);
            }
            digests.entry(row.get(0)?).or_default().merge(Digest { row_count: 1, hash_sum: hasher.finish() });
            Ok(())
        })?;
        Ok(digests.into_iter().collect())
    }
}

/// Drops the error's source, which is only a numeric code.
fn flatten_error(error: rusqlite::Error) -> anyhow::Error {
    anyhow!("{error}")
}
