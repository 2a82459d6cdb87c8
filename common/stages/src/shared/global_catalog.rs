//! The first phase of most stages: it merges the sites' catalogs, and assigns global indexes to checkpoints
//! and labels.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use myrmex_engine::{Disclosure, Job, Partition, Partitioning, Phase, SiteCatalog, meets_min_vehicles};
use myrmex_model::collections::Interner;
use myrmex_model::geometry::Cartesian;
use myrmex_model::record::{Checkpoint, Record, RecordKind, normalise_label};
use myrmex_model::time::{LocalTime, count_days_spanned};
use myrmex_model::{Error, Result};

/// The strictest of the sites' rules, where a job must apply one rule to all sites.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct SharedPolicy {
    pub min_vehicles: u32,
    /// Whether the times of single passes must be masked.
    pub masks_times: bool,
}

impl SharedPolicy {
    /// Whether a result may say where and when a group of `vehicle_count` vehicles travels.
    pub fn may_locate(self, vehicle_count: usize) -> bool {
        meets_min_vehicles(vehicle_count as u64, self.min_vehicles)
    }
}

pub struct CatalogPhase;

impl Phase for CatalogPhase {
    const NAME: &str = "survey";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    type Broadcast = ();
    type Partial = (BTreeMap<String, SiteCatalog>, SharedPolicy);
    type State = ();

    fn get_partitioning((): &()) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn map((): &(), partition: &Partition<'_>, (): &mut ()) -> Result<Self::Partial> {
        let masks_times = partition.limits.trip_step_minutes > 0;
        let policy = SharedPolicy { min_vehicles: partition.min_vehicles, masks_times };
        Ok(([(partition.site.name.clone(), partition.site.clone())].into(), policy))
    }

    fn combine((sites, policy): &mut Self::Partial, (other_sites, other_policy): Self::Partial) {
        sites.extend(other_sites);
        policy.min_vehicles = policy.min_vehicles.max(other_policy.min_vehicles);
        policy.masks_times |= other_policy.masks_times;
    }
}

/// The catalogs of all sites of a job, and their merged lists.
pub struct GlobalCatalog {
    /// Sorted by name.
    pub sites: Vec<CatalogSite>,
    pub checkpoints: Vec<Checkpoint>,
    /// The checkpoints' positions in Cartesian coordinates.
    pub positions: Vec<Option<Cartesian>>,
    pub directions: Vec<String>,
    pub colours: Vec<String>,
    pub classes: Vec<String>,
    pub policy: SharedPolicy,
}

/// A site's catalog, and the global index of each entry of its lists.
pub struct CatalogSite {
    pub site: SiteCatalog,
    pub checkpoints: Vec<u32>,
    pub directions: Vec<u32>,
    pub colours: Vec<u32>,
    pub classes: Vec<u32>,
}

impl GlobalCatalog {
    /// Runs [`CatalogPhase`]. With `shared_checkpoints`, equal checkpoint names at different sites denote the
    /// same checkpoint.
    pub fn collect_from_sites(job: &mut Job<'_>, shared_checkpoints: bool) -> Result<Self> {
        let (sites, policy) = job.run_round::<CatalogPhase>(&())?;
        Ok(Self::new(sites.into_values().collect(), policy, shared_checkpoints))
    }

    fn new(sites: Vec<SiteCatalog>, policy: SharedPolicy, shared_checkpoints: bool) -> Self {
        // Of the entries with equal normalised names, the first represents all.
        let mut checkpoints = Interner::default();
        let mut directions = Interner::default();
        let mut colours = Interner::default();
        let mut classes = Interner::default();
        let intern_labels = |interner: &mut Interner<String, String>, labels: &[String]| {
            labels
                .iter()
                .map(|label| interner.intern_with(normalise_label(label), || label.clone()).0)
                .collect()
        };
        let mut mappings = Vec::new();
        for (index, site) in sites.into_iter().enumerate() {
            let namespace = if shared_checkpoints { 0 } else { index };
            let indexes = site.checkpoints.iter().map(|checkpoint| {
                let key = (namespace, normalise_label(&checkpoint.name));
                let (global_index, merged) = checkpoints.intern_with(key, || checkpoint.clone());
                merged.position = merged.position.or(checkpoint.position);
                global_index
            });
            mappings.push(CatalogSite {
                checkpoints: indexes.collect(),
                directions: intern_labels(&mut directions, &site.directions),
                colours: intern_labels(&mut colours, &site.colours),
                classes: intern_labels(&mut classes, &site.classes),
                site,
            });
        }
        let checkpoints = checkpoints.into_values();
        let positions =
            checkpoints.iter().map(|entry| entry.position.map(|position| position.to_cartesian())).collect();
        Self {
            sites: mappings,
            checkpoints,
            positions,
            directions: directions.into_values(),
            colours: colours.into_values(),
            classes: classes.into_values(),
            policy,
        }
    }

    /// Returns the record kind of all sites. Fails if they differ, or if it is not of type `R`.
    pub fn require_record_type<R: Record>(&self) -> Result<RecordKind> {
        self.sites.iter().try_for_each(|entry| entry.site.require_record_type::<R>())?;
        self.get_record_kind()
    }

    /// Returns the record kind of all sites. Fails if they differ.
    pub fn get_record_kind(&self) -> Result<RecordKind> {
        let mut sites = self.sites.iter().map(|entry| &entry.site);
        let Some(first) = sites.next() else { return Ok(RecordKind::default()) };
        sites.find(|site| site.kind != first.kind).map_or(Ok(first.kind), |other| {
            Err(Error::Invalid(format!(
                "site {} holds {} and site {} holds {}: one job cannot mix them",
                first.name, first.kind, other.name, other.kind
            )))
        })
    }

    /// Fails if a site does not know its local time. Stages that fold time on a cycle call it, since a
    /// routine on the local clock moves by an hour in UTC when daylight saving time starts or ends.
    pub fn require_local_time(&self) -> Result<()> {
        match self.sites.iter().find(|entry| entry.site.is_utc_without_timezone) {
            None => Ok(()),
            Some(entry) => Err(Error::Invalid(format!(
                "the times of site {} are in UTC, and this stage needs local time: give the time zone, \
                 such as --timezone Europe/Berlin, or --timezone UTC to use the UTC clock",
                entry.site.name
            ))),
        }
    }

    pub fn get_site_index(&self, name: &str) -> Result<usize> {
        let index = self.sites.binary_search_by(|entry| entry.site.name.as_str().cmp(name));
        index.map_err(|_| Error::Malformed(format!("site {name} is not in this job")))
    }

    /// Returns, by checkpoint index, the name of the first site that has the checkpoint.
    pub fn list_checkpoint_sites(&self) -> Vec<&str> {
        let mut names = vec![""; self.checkpoints.len()];
        for entry in self.sites.iter().rev() {
            entry.checkpoints.iter().for_each(|&checkpoint| names[checkpoint as usize] = &entry.site.name);
        }
        names
    }

    pub fn count_records(&self) -> u64 {
        self.sites.iter().map(|entry| entry.site.records).sum()
    }

    /// The first and last wall-clock time of all records.
    pub fn get_time_span(&self) -> (LocalTime, LocalTime) {
        let spans = self.sites.iter().map(|entry| entry.site.span);
        spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default()
    }

    pub fn count_days_with_records(&self) -> usize {
        BTreeSet::from_iter(self.sites.iter().flat_map(|entry| &entry.site.days)).len()
    }

    /// Returns the number of days from the first date with a record to the last, inclusive.
    pub fn count_days_spanned(&self) -> usize {
        count_days_spanned(self.sites.iter().flat_map(|entry| &entry.site.days)) as usize
    }
}

/// Returns `list[index]` for a received index, or an error that names `field` if it is out of bounds.
pub(crate) fn get_checked<T: Copy>(field: &str, list: &[T], index: impl Into<u32>) -> Result<T> {
    let index = index.into();
    list.get(index as usize).copied().ok_or_else(|| {
        Error::Malformed(format!("received {field} index {index}, but the list has {} entries", list.len()))
    })
}
