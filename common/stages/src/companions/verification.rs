//! The phase in which every site reports the joint trips of the requested pairs.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::joint_trips::{JointTrip, PairComparator, VehicleHistory};
use super::pair::Pair;
use super::params::CoOccurrenceRules;
use super::site_profile::SiteProfile;
use crate::shared::by_plate::PlateMap;
use myrmex_engine::{Disclosure, Job, Partition, Partitioning, Phase, TripRounding};
use myrmex_model::collections::Interner;
use myrmex_model::record::Pass;
use myrmex_model::time::Duration;
use myrmex_model::vehicle::Pseudonym;
use myrmex_model::{Error, Result};

/// Pairs are compared in batches whose vehicles have about this many passes in total: 48 MB.
const PASSES_PER_BATCH: usize = 1 << 21;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Shift {
    None,
    /// A decoy: the first vehicle's times are shifted forward.
    Forward,
    /// A decoy: the first vehicle's times are shifted backward.
    Backward,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PairQuery {
    pub pair: Pair,
    pub shift: Shift,
}

#[derive(Serialize, Deserialize)]
pub struct VerificationRequest {
    pub rules: CoOccurrenceRules,
    pub queries: Vec<PairQuery>,
}

/// One site's response to one query.
#[derive(Serialize, Deserialize)]
pub struct PairEvidence {
    pub pass_counts: [u32; 2],
    pub trips: Vec<JointTrip>,
}

/// Reads the passes of the vehicles in `indexes`, and returns their histories by index.
fn load_histories(
    partition: &Partition<'_>,
    indexes: &Interner<Pseudonym>,
    rules: CoOccurrenceRules,
) -> Result<Vec<VehicleHistory>> {
    let mut passes_by_index = vec![Vec::new(); indexes.len()];
    if !indexes.is_empty() {
        let mut cached_indexes = PlateMap::<Option<Option<u32>>>::default();
        partition.scan_unordered(|passes: &[Pass]| {
            for pass in passes {
                let find_index = || indexes.get_index(&partition.get_vehicle(pass));
                if let Some(index) = *cached_indexes.entry(pass.plate).get_or_insert_with(find_index) {
                    passes_by_index[index as usize].push(*pass);
                }
            }
        })?;
    }
    Ok(passes_by_index.into_par_iter().map(|passes| VehicleHistory::new(passes, rules)).collect())
}

fn verify_pairs(request: &VerificationRequest, partition: &Partition<'_>) -> Result<Vec<PairEvidence>> {
    let profile = SiteProfile::from_partition(partition)?;
    let count_passes =
        |query: &PairQuery| query.pair.0.map(|vehicle| profile.get_activity(vehicle).pass_count);
    let comparator = PairComparator {
        rules: request.rules,
        site_dates: &partition.site.days,
        directed_checkpoints: &profile.directed_checkpoints,
    };
    let rounding = TripRounding::from_limits(partition.limits);
    let mut evidence = Vec::with_capacity(request.queries.len());
    while evidence.len() < request.queries.len() {
        let remaining = &request.queries[evidence.len()..];
        let mut indexes = Interner::default();
        let mut batch_pass_count = 0;
        let mut batch_size = 0;
        while batch_size < remaining.len() && batch_pass_count < PASSES_PER_BATCH {
            let query = &remaining[batch_size];
            let pass_counts = count_passes(query);
            if !pass_counts.contains(&0) {
                for (vehicle, pass_count) in query.pair.0.into_iter().zip(pass_counts) {
                    indexes.intern_with(vehicle, || batch_pass_count += pass_count as usize);
                }
            }
            batch_size += 1;
        }
        let histories = load_histories(partition, &indexes, request.rules)?;
        evidence.par_extend(remaining[..batch_size].par_iter().map(|query| {
            let shift = match query.shift {
                Shift::None => Duration::ZERO,
                Shift::Forward => request.rules.get_decoy_shift(),
                Shift::Backward => -request.rules.get_decoy_shift(),
            };
            let mut trips = match query.pair.0.map(|vehicle| indexes.get_index(&vehicle)) {
                [Some(a), Some(b)] => {
                    comparator.find_joint_trips(&histories[a as usize], &histories[b as usize], shift)
                }
                _ => Vec::new(),
            };
            trips.iter_mut().for_each(|trip| trip.round_times(rounding));
            PairEvidence { pass_counts: count_passes(query), trips }
        }));
    }
    Ok(evidence)
}

pub struct VerificationPhase;

impl Phase for VerificationPhase {
    const NAME: &str = "recount";
    const DISCLOSURE: Disclosure = Disclosure::VehicleSummaries;
    type Broadcast = VerificationRequest;
    /// By site name, then in the order of the queries.
    type Partial = BTreeMap<String, Vec<PairEvidence>>;
    type State = ();

    fn get_partitioning(_: &VerificationRequest) -> Partitioning {
        Partitioning::Unpartitioned
    }

    fn map(request: &VerificationRequest, partition: &Partition<'_>, (): &mut ()) -> Result<Self::Partial> {
        request.rules.validate_options()?;
        Ok([(partition.site.name.clone(), verify_pairs(request, partition)?)].into())
    }

    fn combine(into: &mut Self::Partial, other: Self::Partial) {
        into.extend(other);
    }
}

impl VerificationPhase {
    /// Returns each site's validated evidence, in the order of the queries.
    pub fn collect_evidence(
        job: &mut Job<'_>,
        request: &VerificationRequest,
    ) -> Result<Vec<Vec<PairEvidence>>> {
        let partial = job.run_round::<Self>(request)?;
        for (site, evidence) in &partial {
            if evidence.len() != request.queries.len() {
                return Err(Error::Malformed(format!(
                    "site {site} sent evidence for {} pairs, but {} were requested",
                    evidence.len(),
                    request.queries.len()
                )));
            }
            let mut totals = evidence.iter().flat_map(|pair| &pair.trips).map(|trip| trip.totals);
            if let Some(totals) = totals.find(|totals| {
                [totals.co_occurrence_count, totals.stratum_fraction, totals.route_use_count].contains(&0)
            }) {
                return Err(Error::Malformed(format!(
                    "site {site} sent a joint trip with a zero count: {totals:?}"
                )));
            }
        }
        Ok(partial.into_values().collect())
    }
}
