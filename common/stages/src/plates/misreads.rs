//! Evaluates the misread candidates of all sites together. A pass that one site cannot resolve may be
//! consistent with a journey at another site, and an id that one site corrected may be a real plate
//! elsewhere.

use foldhash::HashMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::consistency::{Consistency, ConsistencyCounts, JOURNEY_GAP, estimate_travel_probability};
use super::correction::{CorrectionPhase, MisreadCandidate};
use super::presence::{PresenceIndex, SLOT_LENGTH, SlotQuery, build_timeline, get_slot};
use super::regions::{Regions, ZONE_RADIUS_METRES};
use crate::shared::by_plate::PlateMap;
use crate::shared::zones::{ZoneAssignment, Zones};
use myrmex_engine::{Disclosure, Job, MaskedClock, Partition, Partitioning, Phase, Resolution, merge_sorted};
use myrmex_model::Result;
use myrmex_model::record::Pass;
use myrmex_model::statistics::compute_binomial_tail;
use myrmex_model::time::DAY;
use myrmex_model::vehicle::Pseudonym;

/// A pass is consistent with a habit if the vehicle passes there at that time of day on at least this many
/// other dates.
const MIN_HABIT_DATES: u32 = 2;

/// A read at another site belongs to the same journey only if its zone is within this distance.
const MAX_ZONE_GAP_METRES: f64 = 5000.0;

/// A read at another site is no evidence if the vehicle is on the road for at least this fraction of the time.
const MAX_TRAVEL_PROBABILITY: f64 = 0.5;

const JOURNEY_SLOTS: i64 = JOURNEY_GAP.div_euclid(SLOT_LENGTH);

/// One site's evidence about a rare id.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MisreadEvidence {
    read: Pseudonym,
    vehicle: Pseudonym,
    consistency: ConsistencyCounts,
    vehicle_pass_count: u32,
    is_corrected: bool,
    /// For a busy vehicle, the probability in percent that an independent vehicle's pass is consistent with it.
    chance_percent: Option<u8>,
    first_date: i32,
    days_to_last: u16,
    /// The slot and zone of each pass whose consistency the site could not determine.
    unresolved: Vec<(i32, u32)>,
}

pub struct Misread {
    pub read: Pseudonym,
    pub vehicle: Pseudonym,
    pub consistency: ConsistencyCounts,
    pub corrected_pass_count: u32,
    pub vehicle_pass_count: u32,
    pub dates: [i32; 2],
    /// The significance score (−log₁₀ p) of this many consistent passes, if they were an independent
    /// vehicle's.
    pub significance: f64,
}

/// The evidence of all sites, sorted by `read`.
pub struct MisreadEvidenceSet(Vec<MisreadEvidence>);

impl MisreadEvidenceSet {
    pub fn query_unresolved_passes(&self, query: &mut SlotQuery) {
        for evidence in &self.0 {
            for slot in evidence.unresolved.iter().map(|&(slot, _)| i64::from(slot)) {
                query.add_slots(evidence.vehicle, slot - JOURNEY_SLOTS..slot + JOURNEY_SLOTS + 1);
            }
        }
    }

    /// Returns the misreads in descending order of significance.
    pub fn find_misreads(
        &self,
        by_day: &PresenceIndex,
        by_slot: &PresenceIndex,
        regions: &Regions<'_>,
        day_count: usize,
    ) -> Vec<Misread> {
        let reads = self.0.par_chunk_by(|a, b| a.read == b.read);
        let mut misreads: Vec<Misread> = reads
            .filter_map(|read_evidence| evaluate_read(read_evidence, by_day, by_slot, regions, day_count))
            .collect();
        misreads.sort_by(|a, b| b.significance.total_cmp(&a.significance));
        misreads
    }
}

fn evaluate_read(
    read_evidence: &[MisreadEvidence],
    by_day: &PresenceIndex,
    by_slot: &PresenceIndex,
    regions: &Regions<'_>,
    day_count: usize,
) -> Option<Misread> {
    let sum = |vehicle_evidence: &[MisreadEvidence], count: &dyn Fn(&MisreadEvidence) -> u32| {
        vehicle_evidence.iter().map(count).fold(0, u32::saturating_add)
    };
    let count_corrected =
        |evidence: &MisreadEvidence| if evidence.is_corrected { evidence.consistency.pass_count } else { 0 };
    let count_passes = |vehicle| {
        by_day.get_presences(vehicle).iter().map(|presence| presence.pass_count).fold(0, u32::saturating_add)
    };
    let count_consistent = |evidence: &MisreadEvidence| {
        let timeline = if evidence.unresolved.is_empty()
            || estimate_travel_probability(count_passes(evidence.vehicle), 0, day_count)
                >= MAX_TRAVEL_PROBABILITY
        {
            Vec::new()
        } else {
            build_timeline(by_slot.get_presences(evidence.vehicle))
        };
        let is_resolved = |&&(slot, zone): &&(i32, u32)| {
            let concurrent =
                || timeline.iter().filter(move |(other, _)| (other - i64::from(slot)).abs() <= JOURNEY_SLOTS);
            concurrent().any(|&(_, other)| regions.compute_min_distance(zone, other) <= MAX_ZONE_GAP_METRES)
        };
        evidence
            .consistency
            .consistent_count
            .saturating_add(evidence.unresolved.iter().filter(is_resolved).count() as u32)
    };
    let by_vehicle = read_evidence
        .chunk_by(|a, b| a.vehicle == b.vehicle)
        .map(|vehicle_evidence| (sum(vehicle_evidence, &count_consistent), vehicle_evidence));
    let (consistent_count, vehicle_evidence) =
        by_vehicle.max_by_key(|(consistent_count, _)| *consistent_count)?;
    let MisreadEvidence { read, vehicle, .. } = vehicle_evidence[0];
    let pass_count = count_passes(read).saturating_add(sum(read_evidence, &count_corrected));
    let consistency = ConsistencyCounts {
        pass_count,
        consistent_count: consistent_count.min(pass_count),
        conflict_count: sum(vehicle_evidence, &|evidence| evidence.consistency.conflict_count),
    };
    // With the evidence of all sites and no conflict, half of the passes being consistent is sufficient.
    if !(consistency.is_misread()
        || consistency.conflict_count == 0 && consistency.consistent_count >= pass_count.div_ceil(2).max(1))
    {
        return None;
    }
    let active_day_count = build_timeline(by_day.get_presences(vehicle)).chunk_by(|a, b| a.0 == b.0).count();
    let chance = vehicle_evidence.iter().filter_map(|evidence| evidence.chance_percent).max().map_or_else(
        || estimate_travel_probability(count_passes(vehicle), active_day_count, day_count),
        |percent| f64::from(percent) / 100.0,
    );
    let last_date =
        |evidence: &MisreadEvidence| evidence.first_date.saturating_add(evidence.days_to_last.into());
    Some(Misread {
        read,
        vehicle,
        consistency,
        corrected_pass_count: sum(vehicle_evidence, &count_corrected),
        vehicle_pass_count: sum(vehicle_evidence, &|evidence| evidence.vehicle_pass_count),
        dates: [
            vehicle_evidence.iter().map(|evidence| evidence.first_date).min()?,
            vehicle_evidence.iter().map(last_date).max()?,
        ],
        significance: -compute_binomial_tail(
            consistency.consistent_count.min(1000),
            pass_count.min(1000),
            chance,
        )
        .max(1e-99)
        .log10(),
    })
}

/// Counts, by index of a rare pass, the other dates on which its vehicle passed the same checkpoint in the
/// same direction at that time of day. The count is `None` if the vehicle also passed on the same date,
/// which shows that the read was another vehicle.
fn count_habit_dates(
    partition: &Partition<'_>,
    unknown_passes: &HashMap<Pseudonym, Vec<(usize, Pass)>>,
) -> Result<HashMap<usize, Option<u32>>> {
    let mut dates = HashMap::default();
    let mut known = PlateMap::<Option<&[(usize, Pass)]>>::default();
    partition.scan_unordered(|passes: &[Pass]| {
        for pass in passes {
            let lookup_rare_passes = || match partition.get_plate(pass) {
                plate if plate.is_misread => &[][..],
                plate => unknown_passes.get(&plate.vehicle).map_or(&[][..], Vec::as_slice),
            };
            for (index, rare) in *known.entry(pass.plate).get_or_insert_with(lookup_rare_passes) {
                let [known_time, rare_time] = [pass, rare].map(|pass| pass.wall_clock());
                if (pass.checkpoint, pass.direction) == (rare.checkpoint, rare.direction)
                    && known_time.compute_time_of_day_distance(rare_time) <= JOURNEY_GAP
                {
                    let count: &mut Option<u32> = dates.entry(*index).or_insert(Some(0));
                    *count =
                        count.filter(|_| (known_time - rare_time).abs() > DAY / 2).map(|count| count + 1);
                }
            }
        }
    })?;
    Ok(dates)
}

#[derive(Serialize, Deserialize)]
pub struct EvidenceRequest {
    plan: ZoneAssignment,
    /// Whether slots are on the masked clock of the known vehicle.
    is_masked: bool,
}

pub struct MisreadEvidencePhase;

impl Phase for MisreadEvidencePhase {
    const NAME: &str = "suspects";
    const DISCLOSURE: Disclosure = Disclosure::VehicleSummaries;
    type Broadcast = EvidenceRequest;
    /// Sorted.
    type Partial = Vec<MisreadEvidence>;
    type State = ();

    fn get_partitioning(_: &EvidenceRequest) -> Partitioning {
        Partitioning::Unpartitioned
    }

    fn get_resolutions(request: &EvidenceRequest) -> Vec<Resolution> {
        Vec::from_iter((!request.is_masked).then_some(Resolution::UnmaskedTimes))
    }

    fn map(request: &EvidenceRequest, partition: &Partition<'_>, (): &mut ()) -> Result<Self::Partial> {
        let Some(state) = partition.get_phase_states::<CorrectionPhase>().first() else {
            return Ok(Vec::new());
        };
        let zones = request.plan.get_verified_site_zones(partition.site, ZONE_RADIUS_METRES)?;
        let count_results = |passes: &std::ops::Range<usize>| {
            ConsistencyCounts::from_results(state.passes[passes.clone()].iter().map(|(_, result)| *result))
        };
        let candidates = || {
            state.candidates.iter().filter(|candidate| {
                count_results(&candidate.pass_range).conflict_count <= candidate.pass_range.len() as u32 / 2
            })
        };
        // A busy vehicle would have a habit, or a journey at another site, near most passes.
        let list_unknown_passes = |candidate: &MisreadCandidate| {
            let indexes = if candidate.chance.is_none() { candidate.pass_range.clone() } else { 0..0 };
            indexes.filter(|&index| state.passes[index].1 == Consistency::Unknown)
        };
        let mut unknown_passes = HashMap::<_, Vec<_>>::default();
        for candidate in candidates() {
            let unknown = list_unknown_passes(candidate).map(|index| (index, state.passes[index].0));
            unknown.for_each(|entry| unknown_passes.entry(candidate.vehicle).or_default().push(entry));
        }
        let habit_dates = count_habit_dates(partition, &unknown_passes)?;
        let evidence_list = candidates().map(|candidate| {
            let mut consistency = count_results(&candidate.pass_range);
            let mut unresolved = Vec::new();
            let mut clock = MaskedClock::new(candidate.vehicle_secret);
            for index in list_unknown_passes(candidate) {
                let pass = &state.passes[index].0;
                match habit_dates.get(&index) {
                    Some(None) => consistency.conflict_count += 1,
                    Some(Some(MIN_HABIT_DATES..)) => consistency.consistent_count += 1,
                    _ => {
                        let instant =
                            if request.is_masked { clock.mask_instant(pass.instant) } else { pass.instant };
                        unresolved.push((get_slot(instant) as i32, zones[pass.checkpoint as usize]))
                    }
                }
            }
            let date = |index: usize| state.passes[index].0.wall_clock().epoch_day();
            let first_date = date(candidate.pass_range.start);
            let last_date = date(candidate.pass_range.end - 1);
            MisreadEvidence {
                read: candidate.read,
                vehicle: candidate.vehicle,
                consistency,
                vehicle_pass_count: candidate.vehicle_pass_count,
                is_corrected: candidate.is_corrected,
                chance_percent: candidate.chance.map(|chance| (100.0 * chance).ceil() as u8),
                first_date,
                days_to_last: (last_date - first_date).max(0) as u16,
                unresolved,
            }
        });
        let mut evidence_list: Vec<MisreadEvidence> = evidence_list.collect();
        evidence_list.sort_unstable();
        Ok(evidence_list)
    }

    fn combine(into: &mut Self::Partial, other: Self::Partial) {
        merge_sorted(into, other);
    }
}

impl MisreadEvidencePhase {
    /// Returns the validated evidence of all sites.
    pub fn collect_evidence(job: &mut Job<'_>, zones: &Zones, is_masked: bool) -> Result<MisreadEvidenceSet> {
        let evidence_list =
            job.run_round::<Self>(&EvidenceRequest { plan: zones.plan.clone(), is_masked })?;
        let unresolved = evidence_list.iter().flat_map(|evidence| &evidence.unresolved);
        zones.validate_indexes(unresolved.map(|(_, zone)| *zone))?;
        Ok(MisreadEvidenceSet(evidence_list))
    }
}
