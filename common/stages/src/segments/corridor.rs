//! One corridor: a cluster of segments, with its representative line.

use super::features::SegmentFeatures;
use myrmex_model::geometry::Cartesian;

/// A cluster of segments, from one site or several.
pub(crate) struct Corridor {
    /// Zero without `--slot`.
    pub slot: i64,
    pub(super) segment_count: u64,
    pub(super) mean: SegmentFeatures,
    /// Summed over the sites.
    pub(super) vehicle_count: u64,
    /// The sum of its segments' SSIM to the mean.
    pub(super) similarity: f64,
    /// The representative line: two points or more.
    pub line: Vec<Cartesian>,
}

impl Corridor {
    pub fn compute_length_metres(&self) -> f64 {
        self.line.windows(2).map(|pair| pair[0].compute_distance(pair[1])).sum()
    }
}
