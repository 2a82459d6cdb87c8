//! Creates a store from a backup. The backup lacks the later revocations and jobs, so only confirmed members
//! stay, and job numbers continue from the clock.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use myrmex_support::secure_fs::{self, OverwritePolicy};
use rusqlite::Connection;

use super::backup::{cancel_unfinished_job, open_checked, open_copy, require_utf8};
use super::{DATABASE_FILE, FORMAT, LOCAL_OPERATOR, Store, format_current_time};

impl Store {
    /// Restores `file` into the empty directory `data`. Revokes all open invitations and all members except
    /// `kept_members`, and returns the names of those members and invitations.
    pub fn restore_backup(file: &Path, data: &Path, kept_members: &[String]) -> Result<Vec<String>> {
        ensure!(file.is_file(), "there is no file {}", file.display());
        // A new volume may come with a hidden file, or with lost+found.
        let is_used = |name: String| !name.starts_with('.') && name != "lost+found";
        let is_empty = !data
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .any(|entry| is_used(entry.file_name().display().to_string()));
        ensure!(is_empty, "{} is not empty; restore into a new directory", data.display());
        let restore = || {
            let backup = open_checked(file)?;
            validate_kept_members(&backup, kept_members)?;
            secure_fs::create_directory(data)?;
            let path = data.join(DATABASE_FILE);
            let temp_file = secure_fs::create_temp_file(&path)?;
            backup.execute("VACUUM INTO ?", [require_utf8(temp_file.path())?])?;

            let mut db = open_copy(temp_file.path())?;
            let transaction = FORMAT.migrate_schema(&mut db)?;
            let revoked = revoke_unconfirmed_members(&transaction, kept_members)?;
            advance_job_numbers(&transaction)?;
            transaction.commit()?;
            drop(db);
            secure_fs::persist_atomically(temp_file, &path, OverwritePolicy::Refuse)?;
            anyhow::Ok(revoked)
        };
        restore().with_context(|| format!("cannot restore {}", file.display()))
    }
}

/// Requires `kept_members` to be active members of `backup`, and to be given if there is any to confirm.
fn validate_kept_members(backup: &Connection, kept_members: &[String]) -> Result<()> {
    let active: BTreeSet<String> = backup
        .prepare("SELECT name FROM member WHERE key IS NOT NULL AND revoked IS NULL AND name != ?")?
        .query_map([LOCAL_OPERATOR], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    let active_list = active.iter().map(String::as_str).collect::<Vec<_>>().join(",");
    ensure!(
        active.is_empty() || !kept_members.is_empty(),
        "members may have been revoked since the backup, so confirm those that stay. Delete every name that has \
         been revoked since, even if it was invited again, from this option (`--keep {LOCAL_OPERATOR}` keeps none):\n  \
         --keep {active_list}"
    );
    for name in kept_members {
        ensure!(
            name == LOCAL_OPERATOR || active.contains(name),
            "--keep names {name:?}, which is not among the backup's members ({active_list})"
        );
    }
    Ok(())
}

/// Revokes the invitations and the members not in `kept_members`, and cancels their unfinished jobs.
fn revoke_unconfirmed_members(db: &Connection, kept_members: &[String]) -> Result<Vec<String>> {
    let sql = "UPDATE member SET revoked = ?, secret = NULL, invited_until = NULL
               WHERE revoked IS NULL AND name != ? AND name NOT IN (SELECT value FROM json_each(?))
               RETURNING name";
    let revoked: BTreeSet<String> = db
        .prepare(sql)?
        .query_map((format_current_time(), LOCAL_OPERATOR, serde_json::to_string(kept_members)?), |row| {
            row.get(0)
        })?
        .collect::<Result<_, _>>()?;
    let jobs: Vec<u64> = db
        .prepare("SELECT number FROM job JOIN member ON name = operator WHERE ended IS NULL AND revoked IS NOT NULL")?
        .query_map([], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    for job in jobs {
        cancel_unfinished_job(db, job, "cancelled by a restore that did not keep its operator")?;
    }
    Ok(revoked.into_iter().collect())
}

/// Makes the next job number exceed the Unix time in seconds. [`Store::insert_job`] issues no number above
/// that time, so the lost store and earlier restores of any backup have only used lower numbers.
fn advance_job_numbers(db: &Connection) -> Result<()> {
    let now = format_current_time();
    let last_submitted: String =
        db.query_row("SELECT coalesce(max(submitted), '') FROM job", [], |row| row.get(0))?;
    ensure!(
        last_submitted <= now,
        "this machine's clock ({now}) is behind the backup's last job ({last_submitted}): correct the clock"
    );
    db.execute("INSERT INTO restore VALUES (?, ?)", (now, Timestamp::now().as_second() + 1))?;
    Ok(())
}
