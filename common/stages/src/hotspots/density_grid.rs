//! The combined counts of a job.

use std::collections::BTreeMap;

use super::cell_locator::CellLocator;
use super::counts::CellCount;
use super::exposure::Exposure;
use super::params::Resolution;
use myrmex_model::grid::TimeSlots;
use myrmex_model::track::CleaningStats;

/// The vehicle counts of all sites at one resolution.
pub(crate) struct DensityGrid {
    pub resolution: Resolution,
    pub slots: TimeSlots,
    pub locator: CellLocator,
    /// By slot, then sorted by cell. Empty cells and slots are omitted.
    pub counts: BTreeMap<i64, Vec<CellCount>>,
    pub exposure: Exposure,
    /// Fraction of all visits that were suppressed. A visit is one vehicle in one cell and slot at one site.
    pub suppressed_fraction: f64,
    /// Number of visits that another site also counted.
    pub duplicate_count: u64,
    pub cleaning_stats: CleaningStats,
}
