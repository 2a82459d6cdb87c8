//! Caches the cleaned fixes as fixed-point coordinates at each node, for the later rounds.

use std::ops::Range;

use super::nearest::{MAX_COORDINATE, PointColumns, encode_fixed_point};
use crate::shared::track_scan::scan_tracks;
use myrmex_engine::{Disclosure, Partition, Partitioning, Phase};
use myrmex_model::track::{CleaningOptions, CleaningStats};
use myrmex_model::{Error, Result};

/// The points of one partition.
#[derive(Default)]
pub struct PointCache {
    pub points: PointColumns,
    /// The index range in `points` of each vehicle.
    pub vehicles: Vec<Range<usize>>,
}

pub struct PointCachePhase;

impl Phase for PointCachePhase {
    const NAME: &str = "points";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    const IS_STATEFUL: bool = true;
    type Broadcast = CleaningOptions;
    type Partial = CleaningStats;
    type State = PointCache;

    fn get_partitioning(_: &CleaningOptions) -> Partitioning {
        Partitioning::ByVehicle { by_instant: true }
    }

    fn map(
        cleaning: &CleaningOptions,
        partition: &Partition<'_>,
        cache: &mut PointCache,
    ) -> Result<CleaningStats> {
        *cache = PointCache::default();
        let cleaning_stats = scan_tracks(partition, cleaning, |track| {
            let start = cache.points.point_count();
            cache.points.extend(track.points.iter().map(|point| encode_fixed_point(point.position)));
            cache.vehicles.push(start..cache.points.point_count());
        })?;
        cache.points.0.iter_mut().for_each(Vec::shrink_to_fit);
        if partition.site.kind.is_planar()
            && cache.points.0.iter().flatten().any(|axis| axis.abs() == MAX_COORDINATE)
        {
            return Err(Error::Invalid(
                "a fix lies 40,000 km or more from the origin: x and y must be metres".into(),
            ));
        }
        Ok(cleaning_stats)
    }

    fn combine(into: &mut CleaningStats, other: CleaningStats) {
        into.add_counts(&other);
    }
}
