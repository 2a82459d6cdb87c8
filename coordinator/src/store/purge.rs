//! Finds the jobs that hold given vehicles, and erases those vehicles from the store.

use std::time::Duration;

use anyhow::Result;
use myrmex_model::redaction::{PSEUDONYM_BYTES, Redactor};
use myrmex_proto::SubmitRequest;
use prost::Message;
use serde_json::Value;

use super::Store;
use super::compaction::truncate_wal;
use super::erasure::erase_result;
use super::reveal_request::{decode_request, list_vehicles};
use crate::result::SUMMARY_FILE;

/// Masks the vehicles of `redactor` in the reason of `request`, and returns whether it had any.
pub fn mask_reason(request: &mut SubmitRequest, redactor: &Redactor) -> Result<bool> {
    if !redactor.has_match(&request.reason) {
        return Ok(false);
    }
    request.reason = redactor.mask_text(&request.reason);
    replace_option(request, "reason", &request.reason.clone())?;
    Ok(true)
}

/// Replaces the recorded text of the option `name`, if it was given.
pub fn replace_option(request: &mut SubmitRequest, name: &str, text: &str) -> Result<()> {
    if let Some(json) = &mut request.options {
        let mut options: Value = serde_json::from_str(json)?;
        if let Some(value) = options.get_mut(name) {
            *value = text.into();
        }
        *json = options.to_string();
    }
    Ok(())
}

impl Store {
    /// Returns the jobs that name a vehicle of `redactor`, or whose result or message has its pseudonym.
    pub fn list_jobs_with_vehicles(&self, redactor: &Redactor) -> Result<Vec<u64>> {
        let jobs = self.query_all("SELECT * FROM job ORDER BY number", [], |row| {
            let mut is_named = list_vehicles(&decode_request(row)?).iter().any(|id| redactor.has_match(id));
            for column in ["message", "closing", "missing"] {
                is_named |=
                    redactor.has_pseudonym(row.get_ref(column)?.as_bytes_or_null()?.unwrap_or_default());
            }
            Ok((row.get::<_, u64>("number")?, is_named))
        })?;
        let select_job = move |(job, is_named): (u64, bool)| {
            anyhow::Ok((is_named || self.has_pseudonym_in_files(job, redactor)?).then_some(job))
        };
        jobs.into_iter().map(select_job).filter_map(Result::transpose).collect()
    }

    /// Returns the newest job whose result has a pseudonym of `redactor`.
    pub fn find_newest_result(&self, redactor: &Redactor) -> Result<Option<u64>> {
        for job in self.list_jobs_with_file(SUMMARY_FILE, u32::MAX)? {
            if self.has_pseudonym_in_files(job, redactor)? {
                return Ok(Some(job));
            }
        }
        Ok(None)
    }

    fn has_pseudonym_in_files(&self, job: u64, redactor: &Redactor) -> Result<bool> {
        let sql = "SELECT rowid FROM file WHERE job = ? ORDER BY name, part";
        let mut text = Vec::new();
        for row_id in self.query_all(sql, [job], |row| Ok(row.get::<_, i64>(0)?))? {
            // A pseudonym may span two parts.
            text.drain(..text.len().saturating_sub(PSEUDONYM_BYTES - 1));
            let sql = "SELECT packed FROM file WHERE rowid = ?";
            for compressed in self.query_all(sql, [row_id], |row| Ok(row.get::<_, Vec<u8>>(0)?))? {
                zstd::stream::copy_decode(&compressed[..], &mut text)?;
            }
            if redactor.has_pseudonym(&text) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Erases the results of `jobs`, which must have ended, for the erasure `number`. Masks the vehicles of
    /// `redactor` in all reasons.
    pub fn purge_jobs(&self, number: u64, jobs: &[u64], redactor: &Redactor) -> Result<()> {
        let mut db = self.lock_connection();
        let db = db.transaction()?;
        for &job in jobs {
            erase_result(&db, job)?;
            let message = format!("erased by erasure {number}");
            db.execute("UPDATE job SET message = ?, missing = '{}' WHERE number = ?", (message, job))?;
            db.execute("UPDATE round SET digest = '' WHERE job = ?", [job])?;
            db.execute("INSERT OR IGNORE INTO erasure_job VALUES (?, ?)", (number, job))?;
        }
        let requests: Vec<(u64, SubmitRequest)> = db
            .prepare("SELECT number, request FROM job")?
            .query_and_then([], |row| anyhow::Ok((row.get("number")?, decode_request(row)?)))?
            .collect::<Result<_>>()?;
        for (job, mut request) in requests {
            if mask_reason(&mut request, redactor)? {
                db.execute("UPDATE job SET request = ? WHERE number = ?", (request.encode_to_vec(), job))?;
            }
        }
        let reasons: Vec<(u64, String)> = db
            .prepare("SELECT number, reason FROM erasure WHERE number < ?")?
            .query_map([number], |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        for (erasure, reason) in reasons.iter().filter(|(_, reason)| redactor.has_match(reason)) {
            db.execute(
                "UPDATE erasure SET reason = ? WHERE number = ?",
                (redactor.mask_text(reason), erasure),
            )?;
        }
        Ok(db.commit()?)
    }

    /// Overwrites the deleted pages on disk. Returns false while a reader, such as a backup, needs them.
    pub fn try_flush_deletions(&self) -> Result<bool> {
        truncate_wal(&self.lock_connection(), Duration::ZERO)
    }
}
