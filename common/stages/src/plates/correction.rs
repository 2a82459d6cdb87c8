//! The phase in which a site corrects its misread plates for the rest of the job.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::busy_vehicle::{BusyVehicle, may_be_busy};
use super::confusables::{NormalizedPlate, RawPlate};
use super::consistency::{Consistency, ConsistencyCounts, ConsistencyRule, JOURNEY_GAP};
use super::params::CorrectionParams;
use crate::shared::by_plate::PlateMap;
use crate::shared::health::get_site_clock_resolutions;
use fixedbitset::FixedBitSet;
use myrmex_engine::{Disclosure, Job, Partition, Partitioning, Phase, RecordTransform, VehicleCounter};
use myrmex_model::Result;
use myrmex_model::format::format_count;
use myrmex_model::record::Pass;
use myrmex_model::time::Instant;
use myrmex_model::vehicle::{Pseudonym, VehicleSecret};

/// A slot of [`SlotFilter`] lasts 2^`SLOT_BITS` ms, which is longer than [`JOURNEY_GAP`].
const SLOT_BITS: u32 = 21;

/// A large prime for multiplicative hashing.
const HASH_MULTIPLIER: usize = 2_654_435_761;

/// A rare id (`read`) that is confusable with a frequent one (`vehicle`).
pub struct MisreadCandidate {
    pub read: Pseudonym,
    pub vehicle: Pseudonym,
    pub vehicle_secret: VehicleSecret,
    pub vehicle_pass_count: u32,
    /// A range of [`CorrectionState::passes`].
    pub pass_range: Range<usize>,
    pub is_corrected: bool,
    /// For a [`BusyVehicle`], the probability that an independent vehicle's pass is consistent with it.
    pub chance: Option<f64>,
}

/// The state that the site retains for later phases.
#[derive(Default)]
pub struct CorrectionState {
    pub candidates: Vec<MisreadCandidate>,
    /// The passes of all candidates, sorted by candidate and then by instant.
    pub passes: Vec<(Pass, Consistency)>,
    /// Sorted. Vehicles to which another vehicle's misreads may be attributed.
    pub ambiguous_vehicles: Vec<Pseudonym>,
    /// Pairs of a misread plate's index and the index of its correction.
    corrections: Vec<[u32; 2]>,
}

/// A one-hash Bloom filter over plate and time slot, which rejects most passes quickly. It has false
/// positives.
struct SlotFilter(FixedBitSet);

impl SlotFilter {
    fn new(rare_pass_count: usize) -> Self {
        Self(FixedBitSet::with_capacity(64 * rare_pass_count.next_power_of_two()))
    }

    /// Returns the bit index. The bits of one slot are contiguous, so passes in time order
    /// touch few cache lines.
    #[inline]
    fn locate_bit(&self, plate: u32, instant: Instant) -> usize {
        let index = ((instant.as_millis() >> SLOT_BITS) as usize)
            .wrapping_mul(HASH_MULTIPLIER)
            .wrapping_add(plate as usize);
        index & (self.0.len() - 1)
    }

    fn insert(&mut self, plate: u32, instant: Instant) {
        self.0.insert(self.locate_bit(plate, instant));
    }

    #[inline]
    fn may_contain(&self, pass: &Pass) -> bool {
        self.0.contains(self.locate_bit(pass.plate, pass.instant))
    }
}

fn count_raw_plates<'a>(partition: &Partition<'a>) -> Result<Vec<RawPlate<'a>>> {
    let mut counts = PlateMap::<u32>::default();
    let mut plates = Vec::new();
    partition.scan_unordered(|passes: &[Pass]| {
        for pass in passes {
            let count = counts.entry(pass.plate);
            if *count == 0 {
                plates.push((pass.plate, partition.get_plate(pass)));
            }
            *count = count.saturating_add(1);
        }
    })?;
    Ok(plates
        .into_iter()
        .map(|(index, plate)| RawPlate { index, plate, pass_count: *counts.entry(index) })
        .collect())
}

/// A rare id and its known vehicle.
type CandidatePair<'a> = [NormalizedPlate<'a>; 2];

fn have_same_vehicle(a: &CandidatePair<'_>, b: &CandidatePair<'_>) -> bool {
    a[1].get_vehicle() == b[1].get_vehicle()
}

impl CorrectionState {
    /// Collects the passes of the rare ids, and returns, for each known vehicle, its passes if it may be busy.
    /// `candidates` must be sorted by known vehicle.
    fn collect_passes(
        &mut self,
        partition: &Partition<'_>,
        candidates: &[CandidatePair<'_>],
    ) -> Result<Vec<Vec<Pass>>> {
        let mut is_selected = PlateMap::<bool>::default();
        // The indexes of the candidates, and after them those of the known vehicles.
        let mut indexes = PlateMap::<u32>::default();
        let known_vehicles = Vec::from_iter(candidates.chunk_by(have_same_vehicle).map(|pairs| &pairs[0][1]));
        let ids = candidates.iter().map(|[read, _]| read).chain(known_vehicles.iter().copied());
        for (index, id) in ids.enumerate() {
            if index < candidates.len() || may_be_busy(id.pass_count, partition.site.days.len()) {
                for raw_plate in id.raw_plates {
                    *is_selected.entry(raw_plate.index) = true;
                    *indexes.entry(raw_plate.index) = index as u32;
                }
            }
        }
        let mut rare = Vec::new();
        let mut busy_passes = vec![Vec::new(); known_vehicles.len()];
        partition.scan_unordered(|passes: &[Pass]| {
            for pass in passes.iter().filter(|pass| *is_selected.entry(pass.plate)) {
                let index = *indexes.entry(pass.plate);
                match (index as usize).checked_sub(candidates.len()) {
                    Some(vehicle_index) => busy_passes[vehicle_index].push(*pass),
                    None => rare.push((index, *pass)),
                }
            }
        })?;
        rare.sort_unstable_by_key(|(index, pass)| (*index, pass.instant, pass.checkpoint, pass.direction));
        self.passes = rare.into_iter().map(|(_, pass)| (pass, Consistency::Unknown)).collect();
        Ok(busy_passes)
    }

    /// Checks each rare pass against the passes of its known vehicle, unless `busy_passes` holds those.
    fn check_rare_passes(
        &mut self,
        rule: &ConsistencyRule<'_>,
        partition: &Partition<'_>,
        candidates: &[CandidatePair<'_>],
        busy_passes: &[Vec<Pass>],
    ) -> Result<()> {
        // `times` holds the instant and index of each rare pass. `ranges` maps a known plate to its sorted
        // part of `times`.
        let mut times: Vec<(Instant, u32)> =
            self.passes.iter().map(|(pass, _)| pass.instant).zip(0..).collect();
        let mut ranges = PlateMap::<Range<u32>>::default();
        let mut end = 0;
        let mut filter = SlotFilter::new(times.len());
        for (vehicle_candidates, busy_passes) in candidates.chunk_by(have_same_vehicle).zip(busy_passes) {
            let start = end;
            end += vehicle_candidates.iter().map(|[read, _]| read.pass_count).sum::<u32>();
            if !busy_passes.is_empty() {
                continue;
            }
            let times = &mut times[start as usize..end as usize];
            times.sort_unstable();
            for raw_plate in vehicle_candidates[0][1].raw_plates {
                *ranges.entry(raw_plate.index) = start..end;
                let instants = times
                    .iter()
                    .flat_map(|&(instant, _)| [instant - JOURNEY_GAP, instant, instant + JOURNEY_GAP]);
                instants.for_each(|instant| filter.insert(raw_plate.index, instant));
            }
        }
        partition.scan_unordered(|passes: &[Pass]| {
            for known in passes.iter().filter(|pass| filter.may_contain(pass)) {
                let range = ranges.entry(known.plate);
                let times = &times[range.start as usize..range.end as usize];
                let later =
                    &times[times.partition_point(|&(instant, _)| instant < known.instant - JOURNEY_GAP)..];
                for &(_, index) in
                    later.iter().take_while(|&&(instant, _)| instant <= known.instant + JOURNEY_GAP)
                {
                    let (rare, result) = &mut self.passes[index as usize];
                    *result = rule.compare_passes(rare, known).max(*result);
                }
            }
        })
    }

    /// Decides whether the next candidate is a misread, and records its correction.
    fn classify_candidate(
        &mut self,
        [read, known]: &CandidatePair<'_>,
        busy_vehicle: Option<&BusyVehicle<'_>>,
    ) {
        let start = self.candidates.last().map_or(0, |previous| previous.pass_range.end);
        let pass_range = start..start + read.pass_count as usize;
        let passes = &mut self.passes[pass_range.clone()];
        if let Some(vehicle) = busy_vehicle {
            passes.iter_mut().for_each(|(rare, result)| *result = vehicle.check_pass(rare));
        }
        for later in 1..passes.len() {
            let a = passes[later - 1].0;
            let b = passes[later].0;
            if a.checkpoint != b.checkpoint && b.instant - a.instant <= JOURNEY_GAP {
                passes[later - 1].1 = Consistency::Conflicting;
                passes[later].1 = Consistency::Conflicting;
            }
        }
        let chance = busy_vehicle.and_then(|vehicle| vehicle.discount_chance(passes));
        let consistency = ConsistencyCounts::from_results(passes.iter().map(|(_, result)| *result));
        let is_corrected = consistency.is_misread();
        if is_corrected {
            self.corrections
                .extend(read.raw_plates.iter().map(|raw_plate| [raw_plate.index, known.raw_plates[0].index]));
        } else if consistency.conflict_count > consistency.pass_count / 2 {
            self.ambiguous_vehicles.extend([read.get_vehicle(), known.get_vehicle()]);
        }
        self.candidates.push(MisreadCandidate {
            read: read.get_vehicle(),
            vehicle: known.get_vehicle(),
            vehicle_secret: known.raw_plates[0].plate.secret,
            vehicle_pass_count: known.pass_count,
            pass_range,
            is_corrected,
            chance,
        });
    }

    /// `candidates` must be sorted by known vehicle.
    fn classify_candidates(
        &mut self,
        params: &CorrectionParams,
        partition: &Partition<'_>,
        candidates: &[CandidatePair<'_>],
    ) -> Result<()> {
        let resolutions = get_site_clock_resolutions(partition).unwrap_or_default();
        let rule = ConsistencyRule { params, positions: partition.site.compute_positions(), resolutions };
        let busy_passes = self.collect_passes(partition, candidates)?;
        self.check_rare_passes(&rule, partition, candidates, &busy_passes)?;
        for (pairs, mut passes) in candidates.chunk_by(have_same_vehicle).zip(busy_passes) {
            let busy_vehicle =
                (!passes.is_empty()).then(|| BusyVehicle::new(&rule, &mut passes, partition.site.days.len()));
            pairs.iter().for_each(|pair| self.classify_candidate(pair, busy_vehicle.as_ref()));
        }
        Ok(())
    }
}

/// The statistics of the correction, summed over all sites.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct CorrectionStats {
    pub pass_count: u64,
    /// The number of sites whose ids are so similar that a misread cannot be distinguished from another real
    /// id.
    pub sequential_id_site_count: u32,
}

impl CorrectionStats {
    pub fn format_summary_line(&self) -> Option<String> {
        (self.pass_count > 0).then(|| {
            format!("The sites mended the plates of {}.", format_count(self.pass_count, "misread pass"))
        })
    }
}

pub struct CorrectionPhase;

/// Corrects misread plates. All later phases of the job attribute a misread to the correct vehicle.
pub fn correct_plates(params: &CorrectionParams, job: &mut Job<'_>) -> Result<CorrectionStats> {
    if params.look_alikes.is_empty() {
        Ok(CorrectionStats::default())
    } else {
        job.run_round::<CorrectionPhase>(params)
    }
}

impl Phase for CorrectionPhase {
    const NAME: &str = "mend";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    const IS_STATEFUL: bool = true;
    type Broadcast = CorrectionParams;
    type Partial = CorrectionStats;
    type State = CorrectionState;

    fn get_partitioning(_: &CorrectionParams) -> Partitioning {
        Partitioning::Unpartitioned
    }

    fn map(
        params: &CorrectionParams,
        partition: &Partition<'_>,
        state: &mut CorrectionState,
    ) -> Result<CorrectionStats> {
        if partition.site.conversion.is_some() {
            // Passes at virtual checkpoints come from fixes, so their ids cannot be misreads.
            return Ok(CorrectionStats::default());
        }
        let mut raw_plates = count_raw_plates(partition)?;
        let mut pairs = params.look_alikes.find_pairs(&mut raw_plates);
        // Skip pairs whose known id is itself rare: the read would differ from the real vehicle in two
        // characters.
        let mut rare: Vec<Pseudonym> = pairs.candidates.iter().map(|[read, _]| read.get_vehicle()).collect();
        rare.sort_unstable();
        pairs.candidates.retain(|[_, known]| rare.binary_search(&known.get_vehicle()).is_err());
        pairs.candidates.sort_by_cached_key(|[read, known]| (known.get_vehicle(), read.get_vehicle()));

        *state =
            CorrectionState { ambiguous_vehicles: pairs.ambiguous_vehicles, ..CorrectionState::default() };
        if !pairs.candidates.is_empty() {
            state.classify_candidates(params, partition, &pairs.candidates)?;
        }
        state.ambiguous_vehicles.sort_unstable();
        let corrected: Vec<&MisreadCandidate> =
            state.candidates.iter().filter(|candidate| candidate.is_corrected).collect();
        let meets_threshold = VehicleCounter::from_iter(corrected.iter().map(|candidate| candidate.vehicle))
            .has_at_least(partition.min_vehicles);
        let pass_count = corrected
            .iter()
            .filter(|_| meets_threshold)
            .map(|candidate| candidate.pass_range.len() as u64)
            .sum();
        Ok(CorrectionStats { pass_count, sequential_id_site_count: pairs.has_sequential_ids.into() })
    }

    fn get_transform(states: &[CorrectionState]) -> Option<RecordTransform> {
        let corrections: Vec<_> = states.iter().flat_map(|state| &state.corrections).copied().collect();
        (!corrections.is_empty()).then_some(RecordTransform::MergePlates(corrections))
    }

    fn combine(into: &mut CorrectionStats, other: CorrectionStats) {
        into.pass_count = into.pass_count.saturating_add(other.pass_count);
        into.sequential_id_site_count =
            into.sequential_id_site_count.saturating_add(other.sequential_id_site_count);
    }
}
