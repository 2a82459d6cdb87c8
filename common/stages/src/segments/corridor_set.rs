//! The corridors of a job.

use super::corridor::Corridor;
use super::join::CorridorAssignments;
use myrmex_model::format::compute_ratio;
use myrmex_model::grid::TimeSlots;
use myrmex_model::track::{CleaningStats, CoordinateSystem};

/// The corridors of a job, with the statistics of the search.
pub(crate) struct CorridorSet {
    pub corridors: Vec<Corridor>,
    pub assignments: CorridorAssignments,
    pub cleaning_stats: CleaningStats,
    pub(super) coordinate_system: CoordinateSystem,
    pub(super) slots: Option<TimeSlots>,
    /// Includes suppressed segments.
    pub(super) segment_count: u64,
    pub(super) local_cluster_count: usize,
}

impl CorridorSet {
    pub(super) fn count_clustered_segments(&self) -> u64 {
        self.corridors.iter().map(|corridor| corridor.segment_count).sum()
    }

    pub fn compute_suppressed_fraction(&self) -> f64 {
        compute_ratio(self.segment_count.saturating_sub(self.count_clustered_segments()), self.segment_count)
    }
}
