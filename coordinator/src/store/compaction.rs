//! Removes deleted pages from the database file and its write-ahead log.

use std::time::Duration;

use anyhow::Result;
use rusqlite::Connection;

/// How long a statement waits for another process to release the database.
pub const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// Applies the write-ahead log to the database and empties it. Returns false if a reader still needs the old
/// pages after `timeout`.
pub fn truncate_wal(db: &Connection, timeout: Duration) -> Result<bool> {
    db.busy_timeout(timeout)?;
    let is_busy = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
    db.busy_timeout(BUSY_TIMEOUT)?;
    Ok(!is_busy?)
}

/// Makes deletions shrink the file. A store that was created without `auto_vacuum` is rebuilt once.
pub fn enable_auto_vacuum(db: &Connection) -> Result<()> {
    if db.pragma_query_value(None, "auto_vacuum", |row| row.get::<_, u32>(0))? == 0 {
        db.execute_batch("PRAGMA auto_vacuum = FULL; VACUUM")?;
        truncate_wal(db, Duration::ZERO)?;
    }
    Ok(())
}
