//! The phase in which each site clusters its own segments and sends a summary of each cluster.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::CorridorOptions;
use super::features::{DistanceMetric, SegmentFeatures};
use super::kd_tree::cluster_segments;
use super::segmentation::{Segment, SegmentationPhase};
use myrmex_engine::{Disclosure, Job, Partition, Partitioning, Phase, Resolution, VehicleCounter};
use myrmex_model::grid::TimeSlots;
use myrmex_model::time::{LocalTime, MINUTE};
use myrmex_model::{Error, Result};

#[derive(Serialize, Deserialize)]
pub struct ClusteringRequest {
    metric: DistanceMetric,
    slots: Option<TimeSlots>,
    /// Ascending values of ε in metres. Segments in a cluster of too few vehicles are clustered again at the
    /// next value.
    eps: Vec<f64>,
}

impl ClusteringRequest {
    /// With one site, its clusters are the result, so it uses the full ε. With several, it starts at a
    /// fraction of ε, so that the coordinator can cluster the summaries again.
    pub fn new(options: &CorridorOptions, slots: Option<TimeSlots>, site_count: usize) -> Self {
        let first = if site_count > 1 { options.local_eps } else { 1.0 };
        let fractions = std::iter::successors(Some(first), |&fraction| {
            (fraction < 1.0).then(|| (2.0 * fraction).min(1.0))
        });
        Self {
            metric: DistanceMetric::new(&options.weights),
            slots,
            eps: fractions.map(|fraction| fraction * options.eps.amount()).collect(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClusterSummary {
    pub slot: i64,
    /// The minute in which the first segment starts.
    pub minute: i64,
    pub mean: SegmentFeatures,
    pub segment_count: u32,
}

/// Keyed by site name.
pub type SummariesBySite = BTreeMap<String, Vec<ClusterSummary>>;

/// Locates a segment in the state of [`SegmentationPhase`]: partition index, then index within the partition.
#[derive(Clone, Copy)]
pub struct SegmentId(u32, u32);

impl SegmentId {
    pub fn is_in_bounds(self, segment_cache: &[Vec<Segment>]) -> bool {
        segment_cache.get(self.0 as usize).is_some_and(|segments| (self.1 as usize) < segments.len())
    }

    pub fn get_segment(self, segment_cache: &[Vec<Segment>]) -> &Segment {
        &segment_cache[self.0 as usize][self.1 as usize]
    }
}

pub struct LocalClusteringPhase;

impl Phase for LocalClusteringPhase {
    const NAME: &str = "local clusters";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    const IS_STATEFUL: bool = true;
    type Broadcast = ClusteringRequest;
    type Partial = SummariesBySite;
    /// The members of each cluster that was sent.
    type State = Vec<Vec<SegmentId>>;

    fn get_partitioning(_: &ClusteringRequest) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn get_resolutions(request: &ClusteringRequest) -> Vec<Resolution> {
        Vec::from_iter(request.slots.map(Resolution::Slots))
    }

    fn map(
        request: &ClusteringRequest,
        partition: &Partition<'_>,
        clusters: &mut Self::State,
    ) -> Result<SummariesBySite> {
        let segment_cache = partition.get_phase_states::<SegmentationPhase>();
        let get_slot = |start: LocalTime| request.slots.map_or(0, |slots| slots.get_index(start));
        let partitions = segment_cache.iter().zip(0..);
        let ids = partitions.flat_map(|(segments, partition_index)| {
            (0..segments.len() as u32).map(move |index| SegmentId(partition_index, index))
        });
        let mut sorted: Vec<(LocalTime, SegmentId)> =
            ids.map(|id| (id.get_segment(segment_cache).start, id)).collect();
        let get_features = |id: SegmentId| &id.get_segment(segment_cache).features;
        sorted.par_sort_unstable_by(|a, b| {
            a.0.cmp(&b.0).then_with(|| get_features(a.1).cmp(get_features(b.1)))
        });
        let slots = sorted.par_chunk_by(|a, b| get_slot(a.0) == get_slot(b.0));
        let clustered = slots.flat_map_iter(|slot| {
            cluster_slot(
                request,
                segment_cache,
                slot.iter().map(|&(_, id)| id).collect(),
                partition.min_vehicles,
            )
        });
        *clusters = clustered.collect();
        let summaries = clusters.par_iter().map(|members| {
            let start = members[0].get_segment(segment_cache).start;
            let mean = SegmentFeatures::compute_mean(members.iter().map(|&id| (get_features(id), 1)));
            ClusterSummary {
                slot: get_slot(start),
                minute: start.div_euclid(MINUTE),
                mean,
                segment_count: members.len() as u32,
            }
        });
        Ok([(partition.site.name.clone(), summaries.collect())].into())
    }

    fn combine(into: &mut SummariesBySite, other: SummariesBySite) {
        into.extend(other);
    }
}

/// Returns the clusters with at least `min_vehicles` vehicles. Segments in none of them are suppressed.
fn cluster_slot(
    request: &ClusteringRequest,
    segment_cache: &[Vec<Segment>],
    mut remaining: Vec<SegmentId>,
    min_vehicles: u32,
) -> Vec<Vec<SegmentId>> {
    let mut clusters = Vec::new();
    for &eps in &request.eps {
        let segments: Vec<&SegmentFeatures> =
            remaining.iter().map(|id| &id.get_segment(segment_cache).features).collect();
        let mut undersized = Vec::new();
        for members in cluster_segments(&segments, &request.metric, eps) {
            let ids = || members.iter().map(|&index| remaining[index as usize]);
            let vehicles = ids().map(|id| id.get_segment(segment_cache).vehicle);
            if min_vehicles <= 1 || VehicleCounter::from_unordered(vehicles).has_at_least(min_vehicles) {
                clusters.push(ids().collect());
            } else {
                undersized.extend(members);
            }
        }
        undersized.sort_unstable();
        remaining = undersized.into_iter().map(|index| remaining[index as usize]).collect();
    }
    clusters
}

impl LocalClusteringPhase {
    /// Returns the validated cluster summaries of all sites.
    pub fn collect_summaries(job: &mut Job<'_>, request: &ClusteringRequest) -> Result<SummariesBySite> {
        let summaries = job.run_round::<Self>(request)?;
        TimeSlots::validate_indexes(summaries.values().flatten().map(|summary| summary.slot))?;
        if let Some(summary) = summaries
            .values()
            .flatten()
            .find(|summary| summary.segment_count == 0 || !summary.mean.is_valid())
        {
            return Err(Error::Malformed(format!(
                "a cluster summary of slot {} has segment_count {}; it must be positive, and each mean feature in range",
                summary.slot, summary.segment_count
            )));
        }
        Ok(summaries)
    }
}
