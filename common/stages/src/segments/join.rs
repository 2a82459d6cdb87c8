//! Joins the sites' clusters into corridors, by Algorithm 2 on their mean segments.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::CorridorOptions;
use super::corridor::Corridor;
use super::features::{DistanceMetric, SegmentFeatures};
use super::kd_tree::cluster_segments;
use super::local_clustering::{ClusterSummary, LocalClusteringPhase, SegmentId, SummariesBySite};
use super::segmentation::SegmentationPhase;
use myrmex_engine::Partition;
use myrmex_model::vehicle::VehicleSecret;
use myrmex_model::{Error, Result};

/// By site name, the corridor index of each of the site's clusters.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CorridorAssignments(BTreeMap<String, Vec<u32>>);

impl CorridorAssignments {
    /// Returns the corridor index and members of each cluster of this site.
    pub(super) fn get_site_clusters<'a>(
        &self,
        partition: &Partition<'a>,
    ) -> Result<Vec<(u32, &'a [SegmentId])>> {
        let entry = self
            .0
            .get(&partition.site.name)
            .zip(partition.get_phase_states::<LocalClusteringPhase>().first());
        let (corridors, clusters) =
            entry.filter(|(corridors, clusters)| corridors.len() == clusters.len()).ok_or_else(|| {
                Error::Malformed(format!(
                    "the corridor assignments do not match the clusters of site {}",
                    partition.site.name
                ))
            })?;
        let segment_cache = partition.get_phase_states::<SegmentationPhase>();
        if !clusters.iter().flatten().all(|id| id.is_in_bounds(segment_cache)) {
            return Err(Error::Malformed(format!(
                "site {} has a cluster with a segment id outside its segment cache",
                partition.site.name
            )));
        }
        Ok(corridors.iter().copied().zip(clusters.iter().map(Vec::as_slice)).collect())
    }

    /// Returns the distinct (vehicle, corridor index) pairs of this site, sorted.
    pub fn list_vehicle_corridors(&self, partition: &Partition<'_>) -> Result<Vec<(VehicleSecret, u32)>> {
        let segment_cache = partition.get_phase_states::<SegmentationPhase>();
        let mut pairs = Vec::new();
        for (corridor, members) in self.get_site_clusters(partition)? {
            pairs.extend(members.iter().map(|id| (id.get_segment(segment_cache).vehicle, corridor)));
        }
        pairs.par_sort_unstable();
        pairs.dedup();
        Ok(pairs)
    }
}

/// Returns the corridors with only `slot`, `segment_count` and `mean` set. The sweep fills in the rest.
pub fn join_clusters(
    summaries: &SummariesBySite,
    options: &CorridorOptions,
    site_count: usize,
) -> (Vec<Corridor>, CorridorAssignments) {
    let mut sorted: Vec<(&ClusterSummary, usize)> = summaries.values().flatten().zip(0..).collect();
    sorted.par_sort_unstable();
    let metric = DistanceMetric::new(&options.weights);
    let joined = sorted.par_chunk_by(|a, b| a.0.slot == b.0.slot).flat_map_iter(|slot| {
        let means: Vec<&SegmentFeatures> = slot.iter().map(|(summary, _)| &summary.mean).collect();
        let clusters = match site_count {
            1 => (0..slot.len() as u32).map(|index| vec![index]).collect(),
            _ => cluster_segments(&means, &metric, options.eps.amount()),
        };
        clusters.into_iter().map(|members| Vec::from_iter(members.iter().map(|&index| slot[index as usize])))
    });
    let mut corridors = Vec::new();
    let mut corridor_indexes = vec![0; sorted.len()];
    for members in joined.collect::<Vec<_>>() {
        members
            .iter()
            .for_each(|&(_, summary_index)| corridor_indexes[summary_index] = corridors.len() as u32);
        corridors.push(Corridor {
            slot: members[0].0.slot,
            segment_count: members.iter().map(|(summary, _)| u64::from(summary.segment_count)).sum(),
            mean: SegmentFeatures::compute_mean(
                members.iter().map(|(summary, _)| (&summary.mean, summary.segment_count)),
            ),
            vehicle_count: 0,
            similarity: 0.0,
            line: Vec::new(),
        });
    }
    let mut corridor_indexes = corridor_indexes.into_iter();
    let by_site = summaries.iter().map(|(site, site_summaries)| {
        (site.clone(), corridor_indexes.by_ref().take(site_summaries.len()).collect())
    });
    (corridors, CorridorAssignments(by_site.collect()))
}
