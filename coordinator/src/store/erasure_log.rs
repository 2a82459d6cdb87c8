//! The record of each erasure, and of the sites that have confirmed it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use myrmex_proto::{ErasureEntry, ErasureState, SealedErasure, SiteErasure, VehicleReport};

use super::{Store, format_current_time};

/// An erasure that some sites have yet to run.
pub struct PendingErasure {
    pub number: u64,
    pub erasure: SealedErasure,
    pub reason: String,
    pub sites: BTreeSet<String>,
}

impl Store {
    /// Stores `erasure` as pending at `sites`, and returns its number. Deletes the journals of unfinished jobs,
    /// which may hold the vehicles, so those jobs start again.
    pub fn insert_erasure(
        &self,
        erasure: &SealedErasure,
        reason: &str,
        sites: &BTreeSet<String>,
    ) -> Result<u64> {
        let mut db = self.lock_connection();
        let db = db.transaction()?;
        let SealedErasure { id, operator, vehicle_count, sealed_ids } = erasure;
        let unmatched = serde_json::to_string(&Vec::from_iter(1..=*vehicle_count))?;
        let number: u64 = db.query_row(
            "INSERT INTO erasure VALUES (NULL, ?, ?, ?, ?, ?, ?, ?) RETURNING number",
            (id, operator, reason, format_current_time(), vehicle_count, unmatched, &sealed_ids[..]),
            |row| row.get(0),
        )?;
        for site in sites {
            db.execute(
                "INSERT INTO erasure_site (erasure, name, state) VALUES (?, ?, ?)",
                (number, site, ErasureState::Pending.name()),
            )?;
        }
        db.execute_batch(
            "DELETE FROM reply; DELETE FROM round WHERE job IN (SELECT number FROM job WHERE ended IS NULL)",
        )?;
        db.commit()?;
        Ok(number)
    }

    /// Stores the report or the error message of `site`.
    pub fn complete_site_erasure(
        &self,
        number: u64,
        site: &str,
        outcome: &Result<VehicleReport, String>,
    ) -> Result<()> {
        let mut db = self.lock_connection();
        let db = db.transaction()?;
        let (state, record_count, matches) = match outcome {
            Ok(report) => (ErasureState::Confirmed, report.record_count, &report.matches[..]),
            Err(_) => (ErasureState::Failed, 0, &[][..]),
        };
        db.execute(
            "UPDATE erasure_site SET state = ?, ended = ?, record_count = ?, message = ? WHERE erasure = ? AND name = ?",
            (state.name(), format_current_time(), record_count.min(i64::MAX as u64), outcome.as_ref().err(), number, site),
        )?;
        let json: String =
            db.query_row("SELECT unmatched FROM erasure WHERE number = ?", [number], |row| row.get(0))?;
        let mut unmatched: Vec<usize> = serde_json::from_str(&json)?;
        unmatched.retain(|position| matches.get(position - 1) != Some(&true));
        db.execute(
            "UPDATE erasure SET unmatched = ? WHERE number = ?",
            (serde_json::to_string(&unmatched)?, number),
        )?;
        db.execute(
            "UPDATE erasure SET sealed_ids = x''
             WHERE number = ?1 AND NOT EXISTS (SELECT 1 FROM erasure_site WHERE erasure = ?1 AND state = ?2)",
            (number, ErasureState::Pending.name()),
        )?;
        Ok(db.commit()?)
    }

    /// Returns the oldest first.
    pub fn list_pending_erasures(&self) -> Result<Vec<PendingErasure>> {
        let sql = "SELECT erasure.*, json_group_array(name) AS sites FROM erasure JOIN erasure_site ON erasure = number
                   WHERE state = ? GROUP BY number ORDER BY number";
        self.query_all(sql, [ErasureState::Pending.name()], |row| {
            Ok(PendingErasure {
                number: row.get("number")?,
                erasure: SealedErasure {
                    id: row.get("id")?,
                    operator: row.get("operator")?,
                    vehicle_count: row.get("vehicle_count")?,
                    sealed_ids: row.get::<_, Vec<u8>>("sealed_ids")?.into(),
                },
                reason: row.get("reason")?,
                sites: serde_json::from_str(row.get_ref("sites")?.as_str()?)?,
            })
        })
    }

    pub fn find_erasure(&self, id: &str) -> Result<Option<ErasureEntry>> {
        Ok(self.query_erasures(Some(id))?.pop())
    }

    /// Returns the oldest first.
    pub fn list_erasures(&self) -> Result<Vec<ErasureEntry>> {
        self.query_erasures(None)
    }

    fn query_erasures(&self, id: Option<&str>) -> Result<Vec<ErasureEntry>> {
        let sql = "SELECT * FROM erasure WHERE id = coalesce(?, id) ORDER BY number";
        let mut entries = self.query_all(sql, [id], |row| {
            Ok(ErasureEntry {
                erasure: row.get("number")?,
                operator: row.get("operator")?,
                reason: row.get("reason")?,
                submitted: row.get("submitted")?,
                vehicles: row.get("vehicle_count")?,
                unmatched: serde_json::from_str(row.get_ref("unmatched")?.as_str()?)?,
                ..ErasureEntry::default()
            })
        })?;
        for entry in &mut entries {
            let sql = "SELECT job FROM erasure_job WHERE erasure = ? ORDER BY job";
            entry.jobs = self.query_all(sql, [entry.erasure], |row| Ok(row.get(0)?))?;
            let sql = "SELECT * FROM erasure_site WHERE erasure = ? ORDER BY name";
            entry.sites = self.query_all(sql, [entry.erasure], |row| {
                let state_name = row.get_ref("state")?.as_str()?;
                let state = ErasureState::from_name(state_name)
                    .with_context(|| format!("a stored erasure has the invalid state {state_name}"))?;
                Ok(SiteErasure {
                    name: row.get("name")?,
                    state: state.into(),
                    ended: row.get("ended")?,
                    records: row.get("record_count")?,
                    message: row.get("message")?,
                })
            })?;
        }
        Ok(entries)
    }

    /// Whether the store descends from a backup, and so may lack erasures.
    pub fn was_restored(&self) -> Result<bool> {
        Ok(self.lock_connection().prepare("SELECT 1 FROM restore")?.exists([])?)
    }
}
