//! Stores the job queue, the job history and result files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use myrmex_proto::{JobDetail, JobEntry, JobState, RoundEntry, SubmitRequest};
use prost::Message;
use rusqlite::Row;

use super::reveal_request::decode_request;
use super::{Store, format_current_time};
use crate::result::{REPORT_DATA_FILE, REPORT_FILE, StagedResult, page};

/// Uncompressed size of a file part. Compressed, a part crosses a slow link well within the idle timeout.
const PART_BYTES: u64 = 1 << 19;

/// Name prefix of stored files that are not part of a result. They are never listed or served.
const PRIVATE_PREFIX: &str = "private/";

/// The final state of a job, and the data to store with it.
pub struct JobCompletion<'a> {
    pub state: JobState,
    pub message: String,
    /// The result, and the directory that holds its files.
    pub result: Option<(&'a StagedResult, &'a Path)>,
    /// All rounds. The journal lacks their convergence values and any unfinished round.
    pub rounds: Vec<RoundEntry>,
}

fn parse_job_state(row: &Row<'_>) -> Result<JobState> {
    let name = row.get_ref("state")?.as_str()?;
    JobState::from_name(name).with_context(|| format!("a stored job has the invalid state {name}"))
}

fn parse_job_entry(row: &Row<'_>) -> Result<JobEntry> {
    Ok(JobEntry {
        job: row.get("number")?,
        stage: row.get("stage")?,
        state: parse_job_state(row)?.into(),
        operator: row.get("operator")?,
        submitted: row.get("submitted")?,
        started: row.get("started")?,
        ended: row.get("ended")?,
        message: row.get("message")?,
    })
}

impl Store {
    /// Queues `request` and returns its job number. Idempotent for the same `request.id`.
    ///
    /// A restore continues from the Unix time in seconds, so this waits until the number is not above it.
    pub fn insert_job(&self, request: &SubmitRequest, operator: &str) -> Result<u64> {
        let (db, number) = loop {
            let db = self.lock_connection();
            let sql = "SELECT max((SELECT coalesce(max(number), 0) + 1 FROM job),
                                  (SELECT coalesce(max(first_job_number), 0) FROM restore))";
            let number: i64 = db.query_row(sql, [], |row| row.get(0))?;
            // A larger lead means that the clock was set back, and waiting for it would block all jobs.
            if number != jiff::Timestamp::now().as_second() + 1 {
                break (db, number);
            }
            drop(db);
            std::thread::sleep(Duration::from_millis(50));
        };
        let sql =
            "INSERT OR IGNORE INTO job (number, id, stage, request, operator, operator_key, state, submitted)
                   VALUES (?1, ?2, ?3, ?4, ?5, (SELECT key FROM member WHERE name = ?5), ?6, ?7)";
        db.execute(
            sql,
            (
                number,
                &request.id,
                &request.stage,
                request.encode_to_vec(),
                operator,
                JobState::Queued.name(),
                format_current_time(),
            ),
        )?;
        Ok(db.query_row("SELECT number FROM job WHERE id = ?", [&request.id], |row| row.get(0))?)
    }

    pub fn find_job_by_id(&self, id: &str) -> Result<Option<u64>> {
        Ok(self.query_all("SELECT number FROM job WHERE id = ?", [id], |row| Ok(row.get(0)?))?.pop())
    }

    pub fn list_unfinished_jobs(&self, operator: &str) -> Result<Vec<u64>> {
        self.query_all(
            "SELECT number FROM job WHERE operator = ? AND state IN (?, ?)",
            (operator, JobState::Queued.name(), JobState::Running.name()),
            |row| Ok(row.get(0)?),
        )
    }

    pub fn count_jobs_by_state(&self) -> Result<BTreeMap<JobState, u64>> {
        let sql = "SELECT state, count(*) AS job_count FROM job GROUP BY state";
        let counts = self.query_all(sql, [], |row| Ok((parse_job_state(row)?, row.get("job_count")?)))?;
        Ok(counts.into_iter().collect())
    }

    /// Returns the details of `job`, without its rounds.
    pub fn get_job(&self, job: u64) -> Result<JobDetail> {
        let number = i64::try_from(job).unwrap_or_default();
        let found = self.query_all("SELECT * FROM job WHERE number = ?", [number], |row| {
            let request = decode_request(row)?;
            Ok(JobDetail {
                entry: Some(parse_job_entry(row)?),
                request: Some(request),
                terminal_summary: row.get("closing")?,
                ..JobDetail::default()
            })
        });
        let detail = found?.pop().with_context(|| format!("there is no job {job}"))?;
        // Files are committed with the final state, so a job that was read as ended has all of them.
        let mut files: Vec<String> = self.query_all(
            "SELECT name FROM file WHERE job = ? AND part = 0 ORDER BY rowid",
            [number],
            |row| Ok(row.get(0)?),
        )?;
        files.retain(|name| !name.starts_with(PRIVATE_PREFIX));
        Ok(JobDetail { files, ..detail })
    }

    /// Returns the job that was running when the coordinator stopped, or else the oldest queued job.
    pub fn find_next_job(&self) -> Result<Option<u64>> {
        Ok(self.lock_connection().query_row(
            "SELECT min(number) FROM job WHERE state IN (?, ?)",
            (JobState::Running.name(), JobState::Queued.name()),
            |row| row.get(0),
        )?)
    }

    /// Marks `job` as running. Returns false if it has been cancelled.
    pub fn start_job(&self, job: u64) -> Result<bool> {
        let sql = "UPDATE job SET state = ?1, started = coalesce(started, ?2) WHERE number = ?3 AND state IN (?1, ?4)";
        Ok(self
            .lock_connection()
            .execute(sql, (JobState::Running.name(), format_current_time(), job, JobState::Queued.name()))?
            > 0)
    }

    /// Stores the completion of `job` in one transaction. Does nothing if the job has already ended.
    pub fn complete_job(
        &self,
        job: u64,
        JobCompletion { state, message, result, rounds }: JobCompletion<'_>,
    ) -> Result<()> {
        let mut db = self.lock_connection();
        let db = db.transaction()?;
        let sql = "UPDATE job SET state = ?, message = ?, closing = ?, ended = ? WHERE number = ? AND state IN (?, ?)";
        let terminal_summary = result.map_or("", |(staged, _)| &staged.terminal_summary);
        if db.execute(
            sql,
            (
                state.name(),
                message,
                terminal_summary,
                format_current_time(),
                job,
                JobState::Running.name(),
                JobState::Queued.name(),
            ),
        )? == 0
        {
            return Ok(());
        }
        db.execute("DELETE FROM reply WHERE job = ?", [job])?;
        for round in rounds {
            db.execute(
                "INSERT INTO round VALUES (?, ?, ?, '') ON CONFLICT DO UPDATE SET entry = excluded.entry",
                (job, round.step, round.encode_to_vec()),
            )?;
        }
        let files = result.iter().flat_map(|(staged, directory)| {
            let public = staged.files.iter().map(|name| (name.clone(), directory.join(name)));
            let private = staged
                .private_files
                .iter()
                .map(|name| (format!("{PRIVATE_PREFIX}{name}"), directory.join(name)));
            public.chain(private)
        });
        for (name, path) in files {
            let file = File::open(path)?;
            let mut uncompressed = Vec::new();
            for part in 0u32.. {
                uncompressed.clear();
                if (&file).take(PART_BYTES).read_to_end(&mut uncompressed)? == 0 && part > 0 {
                    break;
                }
                let mut insert = db.prepare_cached("INSERT INTO file VALUES (?, ?, ?, ?)")?;
                insert.execute((job, &name, part, zstd::bulk::compress(&uncompressed, 1)?))?;
            }
        }
        Ok(db.commit()?)
    }

    /// Returns one compressed part of a public file, or an empty vector past the end of the file.
    pub(super) fn read_public_part(&self, job: u64, name: &str, part: u32) -> Result<Vec<u8>> {
        ensure!(!name.starts_with(PRIVATE_PREFIX), "job {job} has no file {name}");
        self.read_part(job, name, part)
    }

    fn read_part(&self, job: u64, name: &str, part: u32) -> Result<Vec<u8>> {
        let sql = "SELECT part, packed FROM file WHERE job = ? AND name = ? AND part <= ? ORDER BY part DESC LIMIT 1";
        let found: Option<(u32, Vec<u8>)> =
            self.query_all(sql, (job, name, part), |row| Ok((row.get("part")?, row.get("packed")?)))?.pop();
        let (last, compressed) = found.with_context(|| format!("job {job} has no file {name}"))?;
        Ok(if last == part { compressed } else { Vec::new() })
    }

    /// Returns the name under which the private or public file `name` is stored, or `None` if it is absent.
    fn find_stored_name(&self, job: u64, name: &str) -> Result<Option<String>> {
        let sql = "SELECT name FROM file WHERE job = ?1 AND name IN (?2, ?3) AND part = 0 ORDER BY name = ?2";
        let private_name = format!("{PRIVATE_PREFIX}{name}");
        // The private file sorts last, so it takes precedence.
        Ok(self.query_all(sql, (job, &private_name, name), |row| Ok(row.get("name")?))?.pop())
    }

    /// Returns a whole decompressed file, which may be private, for the coordinator's own use.
    pub fn read_file(&self, job: u64, name: &str) -> Result<Vec<u8>> {
        let stored_name =
            self.find_stored_name(job, name)?.with_context(|| format!("job {job} has no file {name}"))?;
        let mut uncompressed = Vec::new();
        for part in 0.. {
            match &self.read_part(job, &stored_name, part)?[..] {
                [] => break,
                compressed => zstd::stream::copy_decode(compressed, &mut uncompressed)?,
            }
        }
        Ok(uncompressed)
    }

    /// Returns the JSON data of the report of `job`. A result without `REPORT_DATA_FILE` has it in the report.
    pub(super) fn read_report_data(&self, job: u64) -> Result<Vec<u8>> {
        if self.find_stored_name(job, REPORT_DATA_FILE)?.is_some() {
            return self.read_file(job, REPORT_DATA_FILE);
        }
        let html = String::from_utf8(self.read_file(job, REPORT_FILE)?)?;
        let data = page::extract_embedded_data(&html).with_context(|| {
            format!("{REPORT_FILE} of job {job} has no embedded data: download it, or run the job again")
        })?;
        Ok(data.into())
    }

    /// Returns the newest `last` jobs whose result has the file `name`, newest first.
    pub fn list_jobs_with_file(&self, name: &str, last: u32) -> Result<Vec<u64>> {
        let sql = "SELECT number FROM job WHERE EXISTS (SELECT 1 FROM file WHERE job = number AND name = ?)
                   ORDER BY number DESC LIMIT ?";
        self.query_all(sql, (name, last), |row| Ok(row.get(0)?))
    }
}
