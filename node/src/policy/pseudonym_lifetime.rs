//! Decides which pseudonym epochs a site serves. The coordinator names a job's epoch, so that all sites agree
//! on it, and each site checks it against its own clock.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use myrmex_model::pseudonym_epoch::PseudonymEpoch;
use myrmex_proto::JobSpec;
use myrmex_support::secure_fs::{self, OverwritePolicy};
use serde::{Deserialize, Serialize};

use super::Policy;

/// An epoch's lifetime begins this long before its start, since the coordinator's clock may be ahead.
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(24);

/// Covers one epoch and the clock skew at both of its ends.
pub(super) const MIN_PSEUDONYM_DAYS: u32 = PseudonymEpoch::LENGTH_DAYS + 2;

const UPGRADE_FILE: &str = "upgrade.json";

#[derive(Serialize, Deserialize)]
struct UpgradeRecord {
    /// When a node that had issued permanent pseudonyms first ran with epochs. `None` for a newer node.
    epochs_since: Option<Timestamp>,
}

/// Starts the lifetime of the permanent pseudonyms if the node `has_joined`. Only the first call has an effect.
pub fn record_upgrade(data_directory: &Path, has_joined: bool) -> Result<()> {
    let path = data_directory.join(UPGRADE_FILE);
    if path.exists() {
        return Ok(());
    }
    let record = UpgradeRecord { epochs_since: has_joined.then(Timestamp::now) };
    secure_fs::write_atomically(&path, &serde_json::to_vec(&record)?, OverwritePolicy::Refuse)
}

fn read_upgrade_time(data_directory: &Path) -> Option<Timestamp> {
    let json = std::fs::read(data_directory.join(UPGRADE_FILE)).ok()?;
    serde_json::from_slice::<UpgradeRecord>(&json).ok()?.epochs_since
}

/// Returns the epoch of `job`. Fails if `policy` does not allow it at this time.
pub fn authorize_epoch(
    job: &JobSpec,
    policy: &Policy,
    data_directory: Option<&Path>,
) -> Result<PseudonymEpoch> {
    let epoch = PseudonymEpoch(job.pseudonym_epoch);
    let read_upgrade_time = || data_directory.and_then(read_upgrade_time);
    check_epoch(epoch, policy.pseudonym_days, Timestamp::now(), read_upgrade_time).map(|()| epoch)
}

fn check_epoch(
    epoch: PseudonymEpoch,
    lifetime_days: u32,
    now: Timestamp,
    read_upgrade_time: impl FnOnce() -> Option<Timestamp>,
) -> Result<()> {
    let advice = format!(
        "under its policy (pseudonym-days = {lifetime_days}): run the job again without --since or \
         --pseudonyms-of, and use the pseudonyms of that result"
    );
    let (name, start) = match epoch {
        PseudonymEpoch::PERMANENT if lifetime_days == 0 => return Ok(()),
        PseudonymEpoch::PERMANENT => {
            let name = "the pseudonyms of results from before the upgrade";
            (name.to_owned(), read_upgrade_time().with_context(|| format!("{name} have expired {advice}"))?)
        }
        _ => {
            let start = epoch.get_start().checked_sub(MAX_CLOCK_SKEW)?;
            ensure!(
                epoch.0 >= PseudonymEpoch::FIRST.0 && start <= now,
                "pseudonym {epoch} is not valid at its time, {now:.0}: correct its clock or the coordinator's"
            );
            (format!("the pseudonyms of {epoch}"), start)
        }
    };
    let expiry = start
        .checked_add(SignedDuration::from_hours(24 * i64::from(lifetime_days)))
        .unwrap_or(Timestamp::MAX);
    ensure!(lifetime_days == 0 || now < expiry, "{name} expired on {} {advice}", expiry.strftime("%F"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const EPOCH: PseudonymEpoch = PseudonymEpoch(700);

    fn add_hours(hours: i64) -> Timestamp {
        EPOCH.get_start() + SignedDuration::from_hours(hours)
    }

    #[test]
    fn an_epoch_is_served_for_90_days_from_a_day_before_its_start() {
        let is_served =
            |hours, lifetime_days| check_epoch(EPOCH, lifetime_days, add_hours(hours), || None).is_ok();
        assert_eq!(
            [-25, -24, 89 * 24 - 1, 89 * 24].map(|hours| is_served(hours, 90)),
            [false, true, true, false]
        );
        assert_eq!([-25, 9000 * 24].map(|hours| is_served(hours, 0)), [false, true]);
        assert!(is_served(31 * 24 - 1, MIN_PSEUDONYM_DAYS));
        assert!(check_epoch(PseudonymEpoch(u32::MAX), 0, add_hours(0), || None).is_err());
    }

    #[test]
    fn permanent_pseudonyms_are_served_only_for_90_days_after_an_upgrade() {
        let is_served = |days: i64, upgrade_time| {
            check_epoch(PseudonymEpoch::PERMANENT, 90, add_hours(24 * days), || upgrade_time).is_ok()
        };
        assert_eq!([89, 90].map(|days| is_served(days, Some(add_hours(0)))), [true, false]);
        assert!(!is_served(0, None));
    }
}
