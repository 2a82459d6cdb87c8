//! Copies the store to a backup file, without its reveals.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use myrmex_proto::JobState;
use myrmex_support::secure_fs::{self, OverwritePolicy};
use myrmex_support::sqlite_format::SqliteFormat;
use rusqlite::{Connection, OpenFlags};

use super::erasure::erase_result;
use super::reveal_request::{decode_request, is_reveal};
use super::{DATABASE_FILE, FORMAT, Store, format_current_time};

/// The tables whose rows of reveals are never written to a backup.
const RESULT_TABLES: [&str; 2] = ["file", "reply"];

/// Opens an existing store or backup, and checks its integrity.
pub(super) fn open_checked(path: &Path) -> Result<Connection> {
    let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // Otherwise `VACUUM INTO` leaves stale copies of rows in split pages, where no later erasure reaches them.
    db.pragma_update(None, "secure_delete", true)?;
    ensure!(FORMAT.is_initialized(&db)?, "the database {} has no tables", path.display());
    let check_result: String = db.pragma_query_value(None, "quick_check", |row| row.get(0))?;
    ensure!(check_result == "ok", "the database is corrupt: {check_result}");
    Ok(db)
}

pub(super) fn require_utf8(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("the path {} is not UTF-8", path.display()))
}

/// Opens the temporary file of a copy. Its rollback journal stays in memory, since the file is deleted on
/// failure.
pub(super) fn open_copy(path: &Path) -> Result<Connection> {
    let db = Connection::open(path)?;
    db.execute_batch(
        "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = MEMORY; PRAGMA secure_delete = ON;
         PRAGMA temp_store = MEMORY; PRAGMA foreign_keys = OFF",
    )?;
    Ok(db)
}

/// Cancels `job` and deletes its journal, unless it has ended.
pub(super) fn cancel_unfinished_job(db: &Connection, job: u64, message: &str) -> Result<()> {
    db.execute(
        "UPDATE job SET state = ?, message = ?, ended = ? WHERE number = ? AND ended IS NULL",
        (JobState::Cancelled.name(), message, format_current_time(), job),
    )?;
    db.execute("DELETE FROM reply WHERE job = ?", [job])?;
    Ok(())
}

impl Store {
    /// Writes a consistent copy of the store to `file`, with its reveals as if they had been cancelled and
    /// discarded. The coordinator may be running.
    pub fn back_up(data: &Path, file: &Path) -> Result<()> {
        ensure!(
            Self::has_database(data),
            "{} is not a coordinator's directory; a backup is made on its machine",
            data.display()
        );
        ensure!(!file.exists(), "{} exists already", file.display());
        let source = data.join(DATABASE_FILE);
        let temp_file = secure_fs::create_temp_file(file)?;
        copy_without_reveals(&source, temp_file.path())
            .with_context(|| format!("cannot copy {}", source.display()))?;
        secure_fs::persist_atomically(temp_file, file, OverwritePolicy::Refuse)
    }
}

/// The copy has the format of `source`, so that a backup taken before an upgrade can undo it.
fn copy_without_reveals(source: &Path, destination: &Path) -> Result<()> {
    let format_number: u32 =
        open_checked(source)?.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let format = SqliteFormat { migrations: &FORMAT.migrations[..format_number as usize], ..FORMAT };
    let mut db = open_copy(destination)?;
    format.migrate_schema(&mut db)?.commit()?;
    // An absolute path cannot be mistaken for a `file:` URI.
    db.execute("ATTACH ? AS source", [require_utf8(&std::path::absolute(source)?)?])?;

    // One transaction reads one snapshot of the source. Unqualified table names refer to the copy.
    let transaction = db.transaction()?;
    let mut reveals = Vec::new();
    for job in transaction.prepare("SELECT number, request FROM source.job")?.query_and_then([], |row| {
        anyhow::Ok(is_reveal(&decode_request(row)?).then_some(row.get::<_, u64>("number")?))
    })? {
        reveals.extend(job?);
    }
    let reveal_list = reveals.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
    let tables: Vec<String> = transaction
        .prepare("SELECT name FROM main.sqlite_schema WHERE type = 'table'")?
        .query_map([], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    for table in tables {
        let filter =
            RESULT_TABLES.contains(&table.as_str()).then(|| format!("WHERE job NOT IN ({reveal_list})"));
        let filter = filter.unwrap_or_default();
        transaction.execute(
            &format!("INSERT INTO main.{table} SELECT * FROM source.{table} {filter} ORDER BY rowid"),
            [],
        )?;
    }
    for job in reveals {
        cancel_unfinished_job(&transaction, job, "")?;
        erase_result(&transaction, job)?;
    }
    Ok(transaction.commit()?)
}
