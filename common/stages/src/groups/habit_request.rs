//! The broadcast that asks the sites for their vehicles' habits.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Params;
use super::checkpoint_merging::merge_checkpoints;
use super::habit::Significance;
use super::null_model::NullModel;
use super::pass_key::MAX_DIRECTED_CHECKPOINTS_PER_SITE;
use super::routine::DirectedCheckpoint;
use super::schedule::Recurrence;
use super::time_profile::TimeStatistics;
use crate::classes::Clustering;
use crate::shared::calendar::ReportingCalendar;
use myrmex_engine::SiteCatalog;
use myrmex_model::format::compute_ratio;
use myrmex_model::time::{SECOND, SECONDS_PER_DAY};
use myrmex_model::{Error, Result};

/// Above this many records, the accuracy metric is computed on a sample of the vehicles.
pub const ACCURACY_SAMPLE_RECORDS: u64 = 250_000;

/// In a log of more cycles than this, a habit needs three visits instead of two.
const MAX_CYCLES_FOR_TWO_VISITS: usize = 7;

#[derive(Clone, Serialize, Deserialize)]
pub struct HabitRequest {
    pub recurrence: Recurrence,
    /// The clock resolution; no time window is narrower.
    pub resolution_seconds: i32,
    /// In seconds, including the rounding error of a coarse clock.
    pub trip_gap_seconds: i32,
    pub min_visits: u32,
    pub min_significance: Significance,
    pub regularity: f32,
    /// The dates on which any site has a record, sorted.
    pub dates: Vec<i32>,
    pub null_model: NullModel,
    /// A vehicle is in the accuracy sample if the low half of its pseudonym is at most this.
    pub accuracy_sample_bound: u32,
    /// By catalog checkpoint index, the checkpoint that identifies its place.
    pub place_by_checkpoint: Vec<u32>,
    /// By site name.
    index_maps: BTreeMap<String, DirectedCheckpointMapping>,
}

/// The catalog index of each checkpoint and direction of one site.
#[derive(Clone, Serialize, Deserialize)]
pub struct DirectedCheckpointMapping {
    pub checkpoints: Vec<u32>,
    /// `None` where direction does not separate classes.
    pub directions: Vec<Option<u16>>,
}

impl HabitRequest {
    pub fn new(
        params: &Params,
        clustering: &Clustering,
        calendar: &ReportingCalendar,
        statistics: TimeStatistics,
        resolution_minutes: u32,
    ) -> Result<Self> {
        let Clustering { catalog, metric, .. } = clustering;
        let max_directed_checkpoint_count = catalog
            .sites
            .iter()
            .map(|site| site.checkpoints.len() * site.directions.len())
            .max()
            .unwrap_or(0);
        if u16::try_from(catalog.directions.len()).is_err()
            || max_directed_checkpoint_count > MAX_DIRECTED_CHECKPOINTS_PER_SITE
        {
            return Err(Error::Invalid(format!(
                "the data has too many different directions ({}): check the direction column",
                catalog.directions.len()
            )));
        }
        let index_maps = catalog.sites.iter().map(|surveyed| {
            let map_direction = |&index: &u32| metric.requires_same_direction().then_some(index as u16);
            let index_map = DirectedCheckpointMapping {
                checkpoints: surveyed.checkpoints.clone(),
                directions: surveyed.directions.iter().map(map_direction).collect(),
            };
            (surveyed.site.name.clone(), index_map)
        });
        let radius_seconds = (metric.get_radius_ms() / SECOND.as_millis_f64())
            .clamp(1.0, f64::from(SECONDS_PER_DAY / 4)) as i32;
        let recurrence = Recurrence { cycle: metric.cycle, radius_seconds };
        let is_long =
            calendar.dates().len() > MAX_CYCLES_FOR_TWO_VISITS * recurrence.get_cycle_day_count() as usize;
        let dates: BTreeSet<i32> =
            catalog.sites.iter().flat_map(|surveyed| &surveyed.site.days).copied().collect();
        let accuracy_sample_fraction = compute_ratio(ACCURACY_SAMPLE_RECORDS, catalog.count_records());
        let clock_step = 60 * resolution_minutes as i32;
        Ok(Self {
            recurrence,
            resolution_seconds: clock_step.clamp(1, radius_seconds),
            trip_gap_seconds: (params.trip_gap.amount() / SECOND.as_millis_f64())
                .min(f64::from(SECONDS_PER_DAY / 2)) as i32
                + clock_step,
            min_visits: if is_long { 3 } else { 2 },
            // A significant routine keeps its weaker habits as stops.
            min_significance: Significance::from_max_expected_count(params.chance.unwrap_or(1.0).max(1.0)),
            regularity: params.regularity as f32,
            dates: dates.into_iter().collect(),
            null_model: NullModel::new(statistics.compute_effective_day(), catalog.count_records()),
            accuracy_sample_bound: (f64::from(u32::MAX) * accuracy_sample_fraction) as u32,
            place_by_checkpoint: merge_checkpoints(clustering),
            index_maps: index_maps.collect(),
        })
    }

    /// Returns the index map of `site`, after checking that the request is valid for that site.
    pub fn get_index_map(&self, site: &SiteCatalog) -> Result<&DirectedCheckpointMapping> {
        site.get_site_entry(&self.index_maps, |index_map| {
            index_map.checkpoints.len() == site.checkpoints.len()
                && index_map.directions.len() == site.directions.len()
                && index_map
                    .checkpoints
                    .iter()
                    .all(|&checkpoint| (checkpoint as usize) < self.place_by_checkpoint.len())
                && self.min_visits >= 2
                && self.null_model.is_valid()
        })
    }

    pub fn count_places(&self) -> usize {
        BTreeSet::from_iter(&self.place_by_checkpoint).len()
    }

    /// Takes the indexes of a site's own lists.
    pub fn find_directed_checkpoint(
        &self,
        site: &str,
        checkpoint: u32,
        direction: u16,
    ) -> Option<DirectedCheckpoint> {
        let index_map = self.index_maps.get(site)?;
        Some(DirectedCheckpoint {
            place: self.place_by_checkpoint[*index_map.checkpoints.get(checkpoint as usize)? as usize],
            direction: *index_map.directions.get(usize::from(direction))?,
        })
    }

    pub fn get_first_date(&self) -> i32 {
        self.dates.first().copied().unwrap_or_default()
    }

    /// The length of a date set in bytes.
    pub fn get_date_set_length(&self) -> usize {
        self.dates.len().div_ceil(8).max(1)
    }

    #[inline]
    pub fn find_date_index(&self, date: i32) -> Option<usize> {
        // Most logs have no gaps, so the offset from the first date is tried before the search.
        let offset = date.wrapping_sub(self.get_first_date()) as usize;
        if self.dates.get(offset) == Some(&date) {
            Some(offset)
        } else {
            self.dates.binary_search(&date).ok()
        }
    }
}
