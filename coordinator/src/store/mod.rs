//! The coordinator's persistent state in one SQLite file: authority keys, members, jobs and results.

mod access;
mod authority_keys;
mod backup;
mod compaction;
mod erasure;
mod erasure_log;
mod jobs;
mod journal;
mod member_status;
mod members;
mod purge;
mod restore;
mod reveal_request;

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result};
use myrmex_support::lock_mutex;
use myrmex_support::sqlite_format::SqliteFormat;
use rusqlite::{Connection, Params, Row};

pub use access::WithheldError;
pub use authority_keys::AuthorityKeys;
pub use erasure::RetentionPolicy;
pub use erasure_log::PendingErasure;
pub use jobs::JobCompletion;
pub use member_status::list_member_entries;
pub use members::{LOCAL_OPERATOR, StoredMember};
pub use purge::{mask_reason, replace_option};
pub use reveal_request::{VEHICLE_KEY, is_reveal};

const DATABASE_FILE: &str = "coordinator.sqlite";

/// The id spells "MYRC".
const FORMAT: SqliteFormat = SqliteFormat {
    application_id: 0x4d59_5243,
    migrations: &[include_str!("schema.sql"), include_str!("format_2.sql"), include_str!("format_3.sql")],
    foreign_file_error: "it was not written by a Myrmex coordinator",
};

/// The database connection. All methods block.
pub struct Store(Mutex<Connection>);

/// Returns the current time in the format of all stored and listed times: RFC 3339 with milliseconds.
pub fn format_current_time() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

impl Store {
    /// Opens or creates the store in the directory `data`. `generate_keys` is called only for a new store.
    pub fn open(data: &Path, generate_keys: impl FnOnce() -> Result<AuthorityKeys>) -> Result<Self> {
        let path = data.join(DATABASE_FILE);
        let open = || {
            // SQLite creates its WAL and shared-memory files with the mode of this file.
            OpenOptions::new().create(true).append(true).mode(0o600).open(&path)?;
            let mut db = Connection::open(&path)?;
            db.busy_timeout(compaction::BUSY_TIMEOUT)?;
            let is_new = !FORMAT.is_initialized(&db)?;
            if is_new {
                db.execute_batch("PRAGMA auto_vacuum = FULL")?;
            }
            db.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON",
            )?;
            let transaction = FORMAT.migrate_schema(&mut db)?;
            if is_new {
                let AuthorityKeys { key, certificate, local_key } = generate_keys()?;
                transaction
                    .execute("INSERT INTO authority VALUES (?, ?, ?)", (key, certificate, local_key))?;
            }
            transaction.commit()?;
            if let Err(error) = compaction::enable_auto_vacuum(&db) {
                tracing::warn!(
                    error = format!("{error:#}"),
                    "cannot rebuild the store: it reuses freed space, but does not shrink"
                );
            }
            anyhow::Ok(Self(Mutex::new(db)))
        };
        open().with_context(|| format!("cannot open {}", path.display()))
    }

    pub fn has_database(data: &Path) -> bool {
        data.join(DATABASE_FILE).exists()
    }

    fn lock_connection(&self) -> MutexGuard<'_, Connection> {
        lock_mutex(&self.0)
    }

    fn query_all<T>(
        &self,
        sql: &str,
        params: impl Params,
        row: impl Fn(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.lock_connection().prepare_cached(sql)?.query_and_then(params, row)?.collect()
    }
}
