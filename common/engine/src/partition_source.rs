//! The interface through which a node serves a site's records to Map.

use std::ops::Range;

use crate::RecordSelection;
use myrmex_model::grid::TimeSlots;
use myrmex_model::time::{Duration, Instant};
use myrmex_model::vehicle::Plate;
use myrmex_model::{Error, Result};

/// How a node divides its records into partitions, and into the batches of `Partition::scan_passes`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Partitioning {
    /// One partition without records, for a phase that needs only `SiteCatalog`, `Partition::compute_aggregate`
    /// and `Partition::scan_selection`.
    CatalogOnly,
    /// One partition with all records in storage order. Its batches are unordered, and need not fit in
    /// memory together.
    Unpartitioned,
    /// Checkpoints that are transitively within `margin_metres` of each other share a partition. Its batches
    /// are unordered. For passes only.
    ByLocation { margin_metres: f64 },
    /// A batch holds all records of one vehicle, sorted by instant or unordered. Batches and partitions are
    /// ordered by pseudonym.
    ByVehicle { by_instant: bool },
    /// A partition is one batch, sorted by instant: a UTC day, or some hours of a very large day, plus
    /// `overlap` before and after.
    ByTime { overlap: Duration },
}

/// One site's records under one partitioning, as a node serves them. A batch is the bytes of a slice of the
/// site's record type.
pub trait PartitionSource: Sync {
    fn partition_count(&self) -> usize;

    /// Indexed by `Record::plate`. The order differs from run to run, so no result may depend on it.
    fn plates(&self) -> &[Plate];

    fn scan_ordered(&self, index: usize, visit: &mut dyn FnMut(&[u8])) -> Result<()>;

    /// Like `scan_ordered`, but without sorting the records.
    fn scan_unordered(&self, index: usize, visit: &mut dyn FnMut(&[u8])) -> Result<()>;

    /// Returns the indexes of a partition's plates, ordered by pseudonym. Empty unless the partitioning is
    /// by vehicle.
    fn get_owned_plates(&self, index: usize) -> &[u32];

    /// Returns the instants that a partition owns; its other records are overlap.
    fn get_owned_instants(&self, index: usize) -> Range<Instant>;

    /// Updates the aggregate with all of the site's records, or with those that an earlier job's cached
    /// value lacks.
    fn compute_aggregate(&self, _: &mut dyn ErasedAggregate) -> Result<()> {
        Err(build_partitioning_error("compute_aggregate"))
    }

    /// Calls `read` with one unordered partition, which has the selected records and possibly others.
    fn load_selection(
        &self,
        _: &RecordSelection<'_>,
        _read: &mut dyn FnMut(&dyn PartitionSource) -> Result<()>,
    ) -> Result<()> {
        Err(build_partitioning_error("scan_selection"))
    }

    fn count_unfiltered_records(&self) -> Result<u64> {
        Err(build_partitioning_error("count_unfiltered_records"))
    }

    fn open_sealed_ids(&self, _sealed: &[u8]) -> Result<Vec<String>> {
        Err(build_partitioning_error("open_sealed_ids"))
    }
}

fn build_partitioning_error(method: &str) -> Error {
    Error::Malformed(format!("{method} requires a phase with Partitioning::CatalogOnly"))
}

/// A type-erased `IncrementalAggregate` in progress, as a node runs it.
pub trait ErasedAggregate {
    /// Returns a key that is equal for aggregates that give equal values for equal records.
    fn build_cache_key(&self) -> Result<Vec<u8>>;

    fn get_partitioning(&self) -> Partitioning;

    fn get_time_slots(&self) -> Option<TimeSlots>;

    /// Resumes from the bytes that [`Self::save_state`] returned in an earlier job.
    fn restore_state(&mut self, saved: &[u8]) -> Result<()>;

    /// Adds the records of `partitions`. An error from `on_partition_done` aborts it.
    fn add_partitions(
        &mut self,
        partitions: &dyn PartitionSource,
        on_partition_done: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<()>;

    fn save_state(&self) -> Result<Vec<u8>>;
}
