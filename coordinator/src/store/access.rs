//! What an operator may read of a job. A reveal belongs to the operator who submitted it, and its fetches
//! are logged. The gRPC service and the console serve jobs and files only through this module.

use anyhow::{Result, ensure};
use myrmex_proto::{FetchLogEntry, JobDetail, JobEntry, SubmitRequest};

use super::reveal_request::{decode_request, is_reveal};
use super::{Store, format_current_time};
use crate::result::REPORT_FILE;

/// The error for the result of another operator's reveal, with the job number.
#[derive(Debug, thiserror::Error)]
#[error("job {0} is a reveal: only the operator who submitted it can read its result")]
pub struct WithheldError(pub u64);

#[derive(Clone, Copy, PartialEq)]
enum JobAccess {
    /// The job is not a reveal, or does not exist.
    Shared,
    OwnReveal,
    Withheld,
}

impl Store {
    fn get_access(&self, job: u64, operator: &str) -> Result<JobAccess> {
        let sql = "SELECT request, operator = ?2 AND operator_key IS (SELECT key FROM member WHERE name = ?2) AS is_owner
                   FROM job WHERE number = ?1";
        let mut found = self.query_all(sql, (i64::try_from(job).unwrap_or_default(), operator), |row| {
            Ok(match (is_reveal(&decode_request(row)?), row.get("is_owner")?) {
                (false, _) => JobAccess::Shared,
                (true, true) => JobAccess::OwnReveal,
                (true, false) => JobAccess::Withheld,
            })
        })?;
        Ok(found.pop().unwrap_or(JobAccess::Shared))
    }

    /// Returns `job` without its rounds. Of another operator's reveal, it omits the result, the message, the
    /// parameters and the reason.
    pub fn get_visible_job(&self, job: u64, operator: &str) -> Result<JobDetail> {
        // Access is read first: a concurrent discard can make a job shared, but only by erasing its details.
        let access = self.get_access(job, operator)?;
        let detail = self.get_job(job)?;
        let was_inserted_since =
            access == JobAccess::Shared && detail.request.as_ref().is_some_and(is_reveal);
        let access = if was_inserted_since { self.get_access(job, operator)? } else { access };
        if access != JobAccess::Withheld {
            return Ok(detail);
        }
        let request = detail.request.map(|request| SubmitRequest {
            params: "{}".into(),
            options: None,
            reason: String::new(),
            ..request
        });
        let entry = detail.entry.map(|entry| JobEntry { message: None, ..entry });
        Ok(JobDetail { entry, request, withheld: true, ..JobDetail::default() })
    }

    /// Returns the newest `last` jobs as [`Self::get_visible_job`] does, oldest first.
    pub fn list_visible_jobs(&self, last: u32, operator: &str) -> Result<Vec<JobDetail>> {
        let sql = "SELECT number FROM job ORDER BY number DESC LIMIT ?";
        let jobs: Vec<u64> = self.query_all(sql, [last], |row| Ok(row.get(0)?))?;
        jobs.into_iter().rev().map(|job| self.get_visible_job(job, operator)).collect()
    }

    /// Returns one compressed part of a result file, or an empty vector past the end of the file.
    pub fn fetch_part(&self, job: u64, name: &str, part: u32, operator: &str) -> Result<Vec<u8>> {
        self.fetch_logged(job, name, part, operator, || self.read_public_part(job, name, part))
    }

    /// Returns the JSON data of the report of `job`.
    pub fn fetch_report_data(&self, job: u64, operator: &str) -> Result<Vec<u8>> {
        self.fetch_logged(job, REPORT_FILE, 0, operator, || self.read_report_data(job))
    }

    /// Returns the bytes from `read`. For a reveal, the row of `fetch_log` is committed first.
    fn fetch_logged(
        &self,
        job: u64,
        file: &str,
        part: u32,
        operator: &str,
        read: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let access = self.get_access(job, operator)?;
        ensure!(access != JobAccess::Withheld, WithheldError(job));
        let bytes = read()?;
        if access == JobAccess::OwnReveal && !bytes.is_empty() {
            self.lock_connection().execute(
                "INSERT INTO fetch_log VALUES (?, ?, ?, ?, ?)",
                (job, format_current_time(), operator, file, part),
            )?;
            tracing::info!(job, operator, file, part, "reveal fetched");
        }
        Ok(bytes)
    }

    /// Returns the logged fetches of `job`, oldest first.
    pub fn list_fetches(&self, job: u64) -> Result<Vec<FetchLogEntry>> {
        self.query_all("SELECT * FROM fetch_log WHERE job = ? ORDER BY rowid", [job], |row| {
            Ok(FetchLogEntry {
                time: row.get("time")?,
                operator: row.get("operator")?,
                file: row.get("file")?,
                part: row.get("part")?,
            })
        })
    }
}
