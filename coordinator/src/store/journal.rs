//! The journal of finished rounds. Their partials are retained while a job runs, so that it can resume.

use std::collections::BTreeMap;

use anyhow::Result;
use myrmex_engine::PhaseEntry;
use myrmex_net::reply::Reply;
use myrmex_proto::{JobState, RoundEntry, TaskResponse};
use prost::Message;

use super::Store;

impl Store {
    /// Stores a finished round. Later rounds are deleted, since they depend on the previous replies to this one.
    pub fn save_round(&self, job: u64, entry: &RoundEntry, digest: &str, replies: &[Reply]) -> Result<()> {
        let mut db = self.lock_connection();
        let db = db.transaction()?;
        if !db
            .prepare("SELECT 1 FROM job WHERE number = ? AND state = ?")?
            .exists((job, JobState::Running.name()))?
        {
            return Ok(());
        }
        db.execute("DELETE FROM round WHERE job = ? AND step >= ?", (job, entry.step))?;
        db.execute(
            "INSERT INTO round VALUES (?, ?, ?, ?)",
            (job, entry.step, entry.encode_to_vec(), digest),
        )?;
        for Reply { response, payload, .. } in replies {
            let mut insert = db.prepare_cached("INSERT INTO reply VALUES (?, ?, ?, ?)")?;
            insert.execute((job, entry.step, response.encode_to_vec(), &payload[..]))?;
        }
        Ok(db.commit()?)
    }

    /// Returns the stored round at `step`, if its request had the same `digest`.
    pub fn load_round(
        &self,
        job: u64,
        step: u32,
        digest: &str,
        phase: Option<PhaseEntry>,
    ) -> Result<Option<(RoundEntry, Vec<Reply>)>> {
        let sql = "SELECT entry FROM round WHERE job = ? AND step = ? AND digest = ?";
        let Some(entry) = self.query_all(sql, (job, step, digest), decode_round_entry)?.pop() else {
            return Ok(None);
        };
        let replies = self.query_all(
            "SELECT answer, partial FROM reply WHERE job = ? AND step = ?",
            (job, step),
            |row| {
                let response = TaskResponse::decode(row.get_ref("answer")?.as_blob()?)?;
                let payload = row.get::<_, Vec<u8>>("partial")?;
                let partial = phase.map(|phase| (phase.decode)(&payload)).transpose()?;
                Ok(Reply { response, payload: payload.into(), partial })
            },
        )?;
        Ok(Some((entry, replies)))
    }

    /// Deletes the rounds of `job`, and stores the `missing` sites that it continues without.
    pub fn restart_job(&self, job: u64, missing: &BTreeMap<String, String>) -> Result<()> {
        let mut db = self.lock_connection();
        let db = db.transaction()?;
        db.execute("DELETE FROM round WHERE job = ?", [job])?;
        db.execute("UPDATE job SET missing = ? WHERE number = ?", (serde_json::to_string(missing)?, job))?;
        Ok(db.commit()?)
    }

    pub fn get_missing_sites(&self, job: u64) -> Result<BTreeMap<String, String>> {
        let json: String =
            self.lock_connection()
                .query_row("SELECT missing FROM job WHERE number = ?", [job], |row| row.get("missing"))?;
        Ok(serde_json::from_str(&json)?)
    }

    pub fn list_rounds(&self, job: u64) -> Result<Vec<RoundEntry>> {
        self.query_all("SELECT entry FROM round WHERE job = ? ORDER BY step", [job], decode_round_entry)
    }
}

fn decode_round_entry(row: &rusqlite::Row<'_>) -> Result<RoundEntry> {
    Ok(RoundEntry::decode(row.get_ref("entry")?.as_blob()?)?)
}
