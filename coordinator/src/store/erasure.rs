//! Erases results from the database and its write-ahead log, on request or at the end of their retention.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use prost::Message;
use rusqlite::Connection;

use super::compaction::{BUSY_TIMEOUT, truncate_wal};
use super::reveal_request::{decode_request, is_reveal, remove_vehicles};
use super::{Store, format_current_time};

/// Replaces the message of an erased reveal, which may name the vehicle.
const ERASED_MESSAGE: &str = "the details of this reveal have been erased";

/// How long results and rounds are stored after their job has ended.
#[derive(Clone, Copy)]
pub struct RetentionPolicy {
    pub results: Duration,
    pub reveals: Duration,
    /// Whether the policy also applies to jobs that ended under format 1.
    pub includes_old_results: bool,
}

/// Deletes the result of `job` and, for a reveal, everything that identifies its vehicles. It uses only the
/// columns of format 1, since it also runs on backups.
pub(super) fn erase_result(db: &Connection, job: u64) -> Result<()> {
    db.execute("DELETE FROM file WHERE job = ?", [job])?;
    db.execute("UPDATE job SET closing = '' WHERE number = ?", [job])?;
    let mut request =
        db.query_row_and_then("SELECT request FROM job WHERE number = ?", [job], decode_request)?;
    if is_reveal(&request) {
        remove_vehicles(&mut request);
        db.execute(
            "UPDATE job SET request = ?, message = ?, missing = '{}' WHERE number = ?",
            (request.encode_to_vec(), ERASED_MESSAGE, job),
        )?;
        // A digest covers the parameters, so a plate could be recovered from it by enumeration.
        db.execute("UPDATE round SET digest = '' WHERE job = ?", [job])?;
    }
    Ok(())
}

impl Store {
    /// Securely deletes the result of `job`, and frees its space. The job's history remains.
    ///
    /// # Errors
    /// If a reader prevents the bytes from being overwritten. The result cannot be fetched in that case either.
    pub fn discard_result(&self, job: u64) -> Result<()> {
        let mut db = self.lock_connection();
        let transaction = db.transaction()?;
        erase_result(&transaction, job)?;
        transaction.commit()?;
        ensure!(
            truncate_wal(&db, BUSY_TIMEOUT)?,
            "the result of job {job} is still on disk, because another process, such as a backup, is reading the database: discard it again when that has ended"
        );
        Ok(())
    }

    /// Erases the results and rounds that are older than `policy` allows, and completes any erasure that a
    /// reader has delayed.
    pub fn expire_results(&self, policy: RetentionPolicy) -> Result<()> {
        for job in self.list_expired_jobs(policy)? {
            let mut db = self.lock_connection();
            let transaction = db.transaction()?;
            erase_result(&transaction, job)?;
            transaction.execute("DELETE FROM round WHERE job = ?", [job])?;
            transaction
                .execute("UPDATE job SET expired = ? WHERE number = ?", (format_current_time(), job))?;
            transaction.commit()?;
            // Truncating after each job bounds the size of the log.
            truncate_wal(&db, Duration::ZERO)?;
            tracing::info!(job, "result expired");
        }
        truncate_wal(&self.lock_connection(), Duration::ZERO).map(drop)
    }

    fn list_expired_jobs(&self, policy: RetentionPolicy) -> Result<Vec<u64>> {
        let now = Timestamp::now();
        let sql = "SELECT number, request, ended FROM job
                   WHERE ended IS NOT NULL AND expired IS NULL AND (? OR NOT predates_retention)";
        let jobs = self.query_all(sql, [policy.includes_old_results], |row| {
            let job: u64 = row.get("number")?;
            let ended = row.get_ref("ended")?.as_str()?.parse();
            let age =
                now.duration_since(ended.with_context(|| format!("job {job} has an invalid end time"))?);
            let retention = if is_reveal(&decode_request(row)?) { policy.reveals } else { policy.results };
            Ok(Duration::try_from(age).is_ok_and(|age| age >= retention).then_some(job))
        })?;
        Ok(jobs.into_iter().flatten().collect())
    }
}
