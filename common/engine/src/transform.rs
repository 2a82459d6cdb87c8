//! Changes that a phase makes to a site's records, for the rest of the job. The stored records stay as they are.

use std::ops::Range;

use myrmex_model::Result;
use myrmex_model::record::Pass;
use myrmex_model::time::LocalTime;

use crate::{PartitionSource, SiteCatalog};

pub enum RecordTransform {
    /// Attributes the first plate index of each pair to the vehicle of the second.
    MergePlates(Vec<[u32; 2]>),
    ConvertFixes(Box<dyn FixConverter>),
    /// Removes the passes in the sorted, disjoint wall-clock intervals of each checkpoint index.
    RemovePasses(Vec<Vec<Range<LocalTime>>>),
}

/// Receives the passes of the partition with the given index.
pub type PassSink<'a> = &'a (dyn Fn(usize, Vec<Pass>) -> Result<()> + Sync);

/// Derives passes from a site's fixes.
pub trait FixConverter {
    /// Reads `tracks`, which is partitioned by vehicle and sorted by instant, writes the passes to `sink`, and
    /// updates `site` to describe them.
    ///
    /// Returns, by the checkpoint index that the passes were written with, the index in `site.checkpoints`.
    /// `None` drops the passes of a checkpoint that has fewer than `min_vehicles` vehicles.
    fn convert_fixes(
        &self,
        tracks: &dyn PartitionSource,
        site: &mut SiteCatalog,
        min_vehicles: u32,
        sink: PassSink<'_>,
    ) -> Result<Vec<Option<u32>>>;
}
