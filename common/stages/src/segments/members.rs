//! Samples segments of the largest clusters (APDS, figures 17 and 18), for jobs that may read records.

use std::collections::{BTreeMap, BTreeSet};

use super::CorridorAssignments;
use super::features::SegmentFeatures;
use super::segmentation::SegmentationPhase;
use myrmex_engine::{Disclosure, Partition, Partitioning, Phase, merge_sorted};
use myrmex_model::Result;
use myrmex_model::random::SplitMix64;

pub const MAX_SAMPLED_CLUSTERS: usize = 200;
pub const MAX_SAMPLED_MEMBERS: usize = 60;

/// By corridor index, the members with the lowest hashes: an unbiased sample, independent of their sites.
pub type MemberSample = BTreeMap<u32, Vec<(u64, SegmentFeatures)>>;

pub struct MemberSamplePhase;

impl Phase for MemberSamplePhase {
    const NAME: &str = "members";
    const DISCLOSURE: Disclosure = Disclosure::Records;
    /// The assignments and the indexes of the requested corridors.
    type Broadcast = (CorridorAssignments, BTreeSet<u32>);
    type Partial = MemberSample;
    type State = ();

    fn get_partitioning(_: &Self::Broadcast) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn map(
        (assignments, requested): &Self::Broadcast,
        partition: &Partition<'_>,
        (): &mut (),
    ) -> Result<MemberSample> {
        let mut sample = MemberSample::new();
        // The audit log cannot name the vehicles of these segments, so only a site without suppression sends
        // any.
        if partition.min_vehicles > 1 {
            return Ok(sample);
        }
        let segment_cache = partition.get_phase_states::<SegmentationPhase>();
        for (corridor, members) in assignments
            .get_site_clusters(partition)?
            .into_iter()
            .filter(|(corridor, _)| requested.contains(corridor))
        {
            let segments = members.iter().map(|id| id.get_segment(segment_cache));
            let hashed = segments.map(|segment| {
                (
                    SplitMix64::new(segment.start.as_millis() as u64, &[segment.features.0[0][0] as u64])
                        .next_u64(),
                    segment.features,
                )
            });
            sample.entry(corridor).or_default().extend(hashed);
        }
        for members in sample.values_mut() {
            members.sort_unstable();
            members.truncate(MAX_SAMPLED_MEMBERS);
        }
        Ok(sample)
    }

    fn combine(into: &mut MemberSample, other: MemberSample) {
        for (corridor, other_members) in other {
            let members = into.entry(corridor).or_default();
            merge_sorted(members, other_members);
            members.truncate(MAX_SAMPLED_MEMBERS);
        }
    }
}
