//! The phase in which sites send the times and checkpoints of the clone candidates' passes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::read_request::{CandidateRead, CandidateReadRequest};
use super::read_selection::rank_reads;
use myrmex_engine::{
    Disclosure, Partition, Partitioning, Phase, PrivacyLimits, ReadBudget, Resolution, SiteCatalog,
    merge_sorted,
};
use myrmex_model::Result;
use myrmex_model::vehicle::Pseudonym;

/// Keyed by site name; each list is sorted.
pub type ReadsBySite = BTreeMap<String, Vec<(Pseudonym, Vec<CandidateRead>)>>;

#[derive(Default, Serialize, Deserialize)]
pub struct CandidateReadPartial {
    pub reads: ReadsBySite,
    /// The number of requested reads that exceeded their site's cap.
    pub withheld_count: u64,
}

pub struct CandidateReadPhase;

impl Phase for CandidateReadPhase {
    const NAME: &str = "sightings";
    const DISCLOSURE: Disclosure = Disclosure::VehicleSummaries;
    type Broadcast = CandidateReadRequest;
    type Partial = CandidateReadPartial;
    type State = ();

    fn get_partitioning(_: &CandidateReadRequest) -> Partitioning {
        Partitioning::ByVehicle { by_instant: false }
    }

    fn get_resolutions(request: &CandidateReadRequest) -> Vec<Resolution> {
        request.correction_params.get_conflict_resolutions(request.is_masked)
    }

    fn map(request: &CandidateReadRequest, partition: &Partition<'_>, (): &mut ()) -> Result<Self::Partial> {
        // `apply_limits` needs the rule, and cannot fail.
        request.profiles.build_rule(&request.correction_params, partition.site)?;
        let mut vehicle_reads = Vec::new();
        partition.scan_masked_passes(request.is_masked, |passes| {
            let vehicle = partition.get_vehicle(&passes[0]);
            let requested = request.candidates.filter_passes(vehicle, passes).map(|pass| CandidateRead {
                instant: pass.instant,
                utc_offset_minutes: pass.utc_offset_minutes,
                checkpoint: pass.checkpoint,
            });
            let reads: BTreeSet<CandidateRead> = requested.collect();
            vehicle_reads.extend((!reads.is_empty()).then(|| (vehicle, Vec::from_iter(reads))));
        })?;
        Ok(CandidateReadPartial {
            reads: [(partition.site.name.clone(), vehicle_reads)].into(),
            withheld_count: 0,
        })
    }

    fn combine(into: &mut Self::Partial, other: Self::Partial) {
        into.withheld_count = into.withheld_count.saturating_add(other.withheld_count);
        other.reads.into_iter().for_each(|(site, vehicle_reads)| {
            merge_sorted(into.reads.entry(site).or_default(), vehicle_reads)
        });
    }

    fn apply_limits(
        request: &CandidateReadRequest,
        partial: &mut CandidateReadPartial,
        site: &SiteCatalog,
        limits: &PrivacyLimits,
        budget: &ReadBudget,
    ) {
        let Some(max_reads) = limits.get_clone_read_cap(site.records) else { return };
        let Some(vehicle_reads) = partial.reads.get_mut(&site.name) else { return };
        let mut released = BTreeMap::<Pseudonym, BTreeSet<CandidateRead>>::new();
        let rule = request.profiles.build_rule(&request.correction_params, site);
        for (vehicle, read) in rule.iter().flat_map(|rule| rank_reads(request, vehicle_reads, rule)) {
            if budget.try_release(vehicle, read.instant, read.checkpoint, max_reads) {
                released.entry(vehicle).or_default().insert(read);
            } else {
                partial.withheld_count += 1;
            }
        }
        *vehicle_reads =
            released.into_iter().map(|(vehicle, reads)| (vehicle, Vec::from_iter(reads))).collect();
    }
}
