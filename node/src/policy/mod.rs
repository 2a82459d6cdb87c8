//! The site's policy on which stages may run and what they may send. `policy.toml` is reread for every task.

pub(crate) mod audit;
pub(crate) mod explanation;
pub(crate) mod pseudonym_lifetime;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use myrmex_engine::{Disclosure, PhaseRequirements, PrivacyLimits, Registry, Resolution, StageEntry};
use myrmex_model::record::RecordKind;
use myrmex_model::record_filter::RecordFilter;
use myrmex_proto::JobSpec;
use myrmex_support::secure_fs::{self, OverwritePolicy};
use serde::Deserialize;

use self::pseudonym_lifetime::MIN_PSEUDONYM_DAYS;

const FILE: &str = "policy.toml";

/// Above this threshold a site would send almost nothing, and counting distinct vehicles would be slow.
pub const MAX_MIN_VEHICLES: u32 = 1000;

const TEMPLATE: &str = r#"# What this site lets jobs do. A change applies from the next round on. These are the defaults.

# The stages that may run here; without this line, all may.
# stages = ["classes", "groups"]

# Counts and sums over fewer vehicles than this stay here.
min-vehicles = 3

# Whether a summary of each vehicle, such as its habits, may leave under its pseudonym.
vehicle-summaries = true

# Whether stays and the ends of single trips may leave too. They are often home addresses.
places = false

# Whether an operator who gives a reason may have real ids and raw records.
reveal = false

# Whether an operator who gives a reason may erase vehicles here, with `myrmex forget`.
forget = true

# For how many days jobs may use the same pseudonyms: at least 32, or 0 for no limit.
pseudonym-days = 90

# After how many days the tables that a job leaves in tables/ are deleted, or 0 to keep them.
table-days = 90

# Whether that also applies to the tables of a release without retention.
expire-old-tables = false

# The limits below apply to every job but a reveal. 0 turns off a minimum, a grid or a step.

# --from, --to and --area must lie on these grids, so that two jobs cannot differ by one record.
# limits.time-grid-minutes = 60
# limits.area-grid-degrees = 0.01

# The smallest --cell of counts, and the smallest --place-scale (times --radius, over the root of its weight).
# limits.min-cell-metres = 150

# The smallest --cell that turns fixes into passes, and so locates single vehicles.
# limits.min-vehicle-cell-metres = 500

# --slot and --slot-origin must be multiples of this. It is also the smallest --time-scale, and a quarter of
# the smallest --window of `forecast`.
# limits.min-slot-minutes = 5

# --plate-weight with a smaller --time-scale, or with --cycle none, counts as a reveal.
# limits.min-vehicle-time-minutes = 15

# The largest --k. Without --k, a job may choose up to 100.
# limits.max-areas = 100

# An area or cell of `areas` stays here if one vehicle has more than this percentage of its fixes.
# limits.max-vehicle-percent = 50

# The lowest --max-speed of `plates`, and the percentage of passes (but at least 500) that one job may send,
# with masked times, as reads of clone candidates.
# limits.min-clone-speed-kmh = 150
# limits.max-clone-read-percent = 1

# The largest --chance of `groups`.
# limits.max-habit-chance = 1

# The largest --trip-gap with which trips are joined across sites. A longer one links more of a vehicle's trips.
# limits.max-join-gap-minutes = 120

# The smallest --gap, --stay-time and --min-length. --keep-noise counts as a length of 0.
# limits.min-gap-seconds = 60
# limits.min-stay-seconds = 300
# limits.min-trip-metres = 100

# The steps to which a trip's start and length are rounded. Its duration has a twelfth of the first.
# Unless the first is 0, `plates` also masks its times.
# limits.trip-step-minutes = 60
# limits.trip-step-metres = 100
"#;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Policy {
    pub stages: Option<Vec<String>>,
    pub min_vehicles: u32,
    pub vehicle_summaries: bool,
    pub places: bool,
    pub reveal: bool,
    pub forget: bool,
    pub pseudonym_days: u32,
    pub table_days: u32,
    pub expire_old_tables: bool,
    pub limits: PrivacyLimits,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            stages: None,
            min_vehicles: 3,
            vehicle_summaries: true,
            places: false,
            reveal: false,
            forget: true,
            pseudonym_days: 90,
            table_days: 90,
            expire_old_tables: false,
            limits: PrivacyLimits::default(),
        }
    }
}

impl Policy {
    /// Reads the policy in `data_directory`, or the defaults if there is no file. Each entry of `stages` must
    /// be a listed stage of `registry`. On an error, the caller must refuse every task.
    pub fn read_from_directory(data_directory: &Path, registry: &Registry) -> Result<Self> {
        let path = data_directory.join(FILE);
        let read = || {
            let text = if path.try_exists()? { std::fs::read_to_string(&path)? } else { String::new() };
            let policy: Self = toml::from_str(&text)?;
            ensure!(
                (1..=MAX_MIN_VEHICLES).contains(&policy.min_vehicles),
                "min-vehicles goes from 1 to {MAX_MIN_VEHICLES}"
            );
            let days = policy.pseudonym_days;
            ensure!(
                days == 0 || days >= MIN_PSEUDONYM_DAYS,
                "pseudonym-days must be 0 or at least {MIN_PSEUDONYM_DAYS}, but is {days}"
            );
            let degrees = policy.limits.area_grid_degrees;
            ensure!(
                degrees == 0.0 || (1e-6..=90.0).contains(&degrees),
                "limits.area-grid-degrees must be 0 or from 0.000001 to 90, but is {degrees}"
            );
            let percent = policy.limits.max_vehicle_percent;
            ensure!(
                (1..=100).contains(&percent),
                "limits.max-vehicle-percent must be from 1 to 100, but is {percent}"
            );
            let known_stages: Vec<&str> = registry.iter_stages().map(|stage| stage.name).collect();
            let mut listed = policy.stages.iter().flatten();
            if let Some(unknown) =
                listed.find(|name| !known_stages.iter().any(|stage| stage.eq_ignore_ascii_case(name)))
            {
                bail!("there is no stage named {unknown}; there are {}", known_stages.join(", "));
            }
            Ok(policy)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Writes a commented template for the site's owner to edit, unless the file exists.
    pub fn write_if_missing(data_directory: &Path) -> Result<()> {
        let path = data_directory.join(FILE);
        if path.exists() {
            Ok(())
        } else {
            secure_fs::write_atomically(&path, TEMPLATE.as_bytes(), OverwritePolicy::Refuse)
        }
    }

    /// Fails unless the policy allows `stage`. A stage that `registry` does not list, such as `reveal`, cannot
    /// appear in `stages`, and requires permission for [`Disclosure::Records`] instead.
    pub fn check_stage(&self, stage: &str, registry: &Registry) -> Result<()> {
        if !registry.iter_stages().any(|entry| entry.name == stage) {
            return self.check_disclosure(Disclosure::Records);
        }
        let is_listed = self
            .stages
            .as_ref()
            .is_none_or(|stages| stages.iter().any(|name| name.eq_ignore_ascii_case(stage)));
        ensure!(is_listed, "its policy does not allow the stage {stage}");
        if registry.get_stage(stage)?.is_reveal {
            self.check_disclosure(Disclosure::Records)?;
        }
        Ok(())
    }

    /// Returns the policy for a job of `stage`. A reveal that is suppressed would silently miss records.
    pub fn adapt_to_stage(self, stage: StageEntry) -> Self {
        if stage.is_reveal && self.reveal { Self { min_vehicles: 1, ..self } } else { self }
    }

    /// Fails if `filter` is off the grid. An unlisted stage and a reveal are exempt, since they require
    /// permission for records.
    pub fn check_filter(&self, stage: &str, filter: &RecordFilter, registry: &Registry) -> Result<()> {
        if registry.iter_stages().any(|entry| entry.name == stage && !entry.is_reveal) {
            self.limits.check_filter(filter)?;
        }
        Ok(())
    }

    /// Fails if the policy forbids a job by its options alone, at a site with records of `kind`.
    pub fn check_options(&self, job: &JobSpec, kind: Option<RecordKind>, registry: &Registry) -> Result<()> {
        let stage = registry.get_stage(&job.stage)?;
        self.check_stage(&job.stage, registry)?;
        ensure!(!stage.is_reveal || !job.reason.trim().is_empty(), "a reveal needs a reason: give --reason");
        self.check_filter(&job.stage, &serde_json::from_str(&job.filter)?, registry)?;
        if let Some(kind) = kind {
            self.authorize_resolutions(
                &(stage.get_resolutions)(&serde_json::from_str(&job.params)?, kind)?,
                Disclosure::Aggregates,
            )?;
        }
        Ok(())
    }

    /// Fails unless the policy allows a round, and returns the disclosure level that the round has at this
    /// site. The limits do not apply to a round that discloses records.
    pub fn authorize_round(&self, requirements: &PhaseRequirements) -> Result<Disclosure> {
        self.authorize_resolutions(&requirements.resolutions, requirements.disclosure)
    }

    fn authorize_resolutions(
        &self,
        resolutions: &[Resolution],
        disclosure: Disclosure,
    ) -> Result<Disclosure> {
        self.check_disclosure(disclosure)?;
        if disclosure == Disclosure::Records {
            return Ok(Disclosure::Records);
        }
        let (vehicle_times, others): (Vec<_>, Vec<_>) = resolutions
            .iter()
            .copied()
            .partition(|resolution| matches!(resolution, Resolution::VehicleTime { .. }));
        let check_all = |resolutions: Vec<Resolution>| {
            resolutions.into_iter().try_for_each(|resolution| self.limits.check_resolution(resolution))
        };
        if let Err(violation) = check_all(vehicle_times) {
            self.check_disclosure(Disclosure::Records).context(violation)?;
            return Ok(Disclosure::Records);
        }
        check_all(others)?;
        Ok(disclosure)
    }

    pub fn check_disclosure(&self, disclosure: Disclosure) -> Result<()> {
        match disclosure {
            Disclosure::Aggregates => {}
            Disclosure::VehicleSummaries => {
                ensure!(self.vehicle_summaries, "its policy does not let summaries of single vehicles leave")
            }
            Disclosure::Places => {
                self.check_disclosure(Disclosure::VehicleSummaries)?;
                ensure!(self.places, "its policy does not let stays and the ends of trips leave")
            }
            Disclosure::Records => ensure!(
                self.reveal,
                "its policy does not allow a reveal; the site can set reveal = true in its {FILE}"
            ),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn template_matches_defaults() {
        assert_eq!(toml::from_str::<Policy>(TEMPLATE).unwrap(), Policy::default());
        let uncommented = TEMPLATE.replace("# limits.", "limits.");
        assert_eq!(toml::from_str::<Policy>(&uncommented).unwrap(), Policy::default());
        let limits = serde_json::json!(PrivacyLimits::default());
        assert!(limits.as_object().unwrap().keys().all(|key| TEMPLATE.contains(&format!("limits.{key} ="))));
    }

    #[test]
    fn stage_names_are_checked_against_the_given_registry() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join(FILE), r#"stages = ["groups"]"#).unwrap();
        assert!(Policy::read_from_directory(directory.path(), &Registry::default()).is_err());
    }

    #[test]
    fn unlisted_stage_requires_reveal_permission() {
        let registry = Registry::default();
        assert!(Policy::default().check_stage("reveal", &registry).is_err());
        let policy = Policy { stages: Some(Vec::new()), reveal: true, ..Policy::default() };
        assert!(policy.check_stage("reveal", &registry).is_ok());
    }
}
