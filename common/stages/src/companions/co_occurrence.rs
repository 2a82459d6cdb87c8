//! The phase in which a site finds and retains each day's joint trips, observed and decoy.

use std::cmp::Reverse;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::null_model::ClosenessHistogram;
use super::pair::Pair;
use super::params::CoOccurrenceRules;
use super::pass_index::{CoOccurrence, PassIndex, QueryBuffer, TripQuery};
use super::plate_lookup::get_disclosure;
use super::site_profile::SiteProfile;
use myrmex_engine::{Disclosure, Partition, Partitioning, Phase, merge_sorted};
use myrmex_model::Result;
use myrmex_model::random::SplitMix64;
use myrmex_model::record::Pass;
use myrmex_model::time::{Duration, Instant};
use myrmex_model::vehicle::Pseudonym;

/// A trip retains this many partners, by closeness. The last verification round completes larger convoys.
const MAX_PARTNERS_PER_TRIP: usize = 24;

/// A trip with this many passes at the site ignores the partners that it meets only once.
const LONG_TRIP_PASS_COUNT: usize = 4;

/// A site retains one observed joint trip for each pass, within these bounds. An entry takes 12 bytes.
const RETAINED_TRIP_COUNTS: Range<u64> = 2_000_000..8_000_000;

/// A partition may retain this many joint trips, however few passes it has.
const MIN_TRIPS_PER_PARTITION: usize = 4096;

/// The number of pairs in the reference sample.
const REFERENCE_PAIR_COUNT: usize = 1000;

const DECOY_SEED: u64 = 1;
const REFERENCE_SEED: u64 = 2;

/// The broadcast of this phase.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SearchRequest {
    pub rules: CoOccurrenceRules,
    /// The vehicle that `--vehicle` names.
    pub target_vehicle: Option<Pseudonym>,
    /// The fraction of vehicles that are also searched with shifted times.
    pub decoy_fraction: f64,
    /// The fraction of vehicles whose partners may enter the reference sample.
    pub reference_fraction: f64,
}

/// Samples by pseudonym, so that all sites select the same vehicles.
fn is_sampled(vehicle: Pseudonym, seed: u64, fraction: f64) -> bool {
    SplitMix64::new(seed, &[vehicle.0]).sample_uniform() < fraction
}

/// A bottom-k sample of the pairs that meet, sorted by hash. It shows how close typical joint trips are.
pub type ReferenceSample = Vec<(u32, Pair)>;

fn truncate_sample(sample: &mut ReferenceSample) {
    sample.sort_unstable();
    sample.dedup();
    sample.truncate(REFERENCE_PAIR_COUNT);
}

#[derive(Clone, Copy)]
pub struct RetainedTrip {
    /// An index into [`DayState::vehicles`].
    pub partner_index: u32,
    /// Milliseconds from [`DayState::origin`] to the first co-occurrence.
    pub start_ms: i32,
    pub closeness: u32,
}

impl RetainedTrip {
    /// Returns the time from [`DayState::origin`] to the first co-occurrence.
    #[inline]
    pub fn start_offset(&self) -> Duration {
        Duration::from_millis(self.start_ms.into())
    }
}

/// Joint trips by vehicle index, each listed under its lower pseudonym or under the subject.
#[derive(Default)]
pub struct TripTable {
    trips: Vec<RetainedTrip>,
    /// By vehicle index, the end of its range of `trips`.
    ends: Vec<u32>,
    capacity: usize,
    /// Trips up to this closeness can no longer be among the closest `capacity`.
    closeness_cutoff: u32,
}

impl TripTable {
    fn new(capacity: usize) -> Self {
        Self { capacity: capacity.max(MIN_TRIPS_PER_PARTITION), ..Self::default() }
    }

    pub fn get_trips(&self, vehicle_index: usize) -> &[RetainedTrip] {
        let start = vehicle_index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.trips[start as usize..self.ends[vehicle_index] as usize]
    }

    fn add_trip(&mut self, query: TripQuery<'_>, co_occurrences: &mut Vec<CoOccurrence>) {
        let is_long = query.trip.len() >= LONG_TRIP_PASS_COUNT;
        co_occurrences.retain(|entry| {
            entry.closeness > self.closeness_cutoff && (entry.co_occurrence_count > 1 || !is_long)
        });
        if query.is_bounded && co_occurrences.len() > MAX_PARTNERS_PER_TRIP {
            co_occurrences.sort_unstable_by_key(|entry| {
                (Reverse(entry.closeness), entry.partner_index, entry.start_ms)
            });
            co_occurrences.truncate(MAX_PARTNERS_PER_TRIP);
        }
        self.trips.extend(co_occurrences.iter().map(|entry| RetainedTrip {
            partner_index: entry.partner_index,
            start_ms: entry.start_ms,
            closeness: entry.closeness,
        }));
    }

    fn finish_vehicle(&mut self) {
        self.ends.push(self.trips.len() as u32);
        if self.trips.len() > 2 * self.capacity {
            self.evict_excess();
        }
    }

    /// Retains at most `capacity` trips: the closest, and among equals those of the lower vehicles.
    fn evict_excess(&mut self) {
        if self.trips.len() <= self.capacity {
            return;
        }
        let mut values: Vec<Reverse<u32>> = self.trips.iter().map(|trip| Reverse(trip.closeness)).collect();
        let cutoff = values.select_nth_unstable(self.capacity).1.0;
        let mut tie_quota = self.capacity - values.iter().filter(|value| value.0 > cutoff).count();
        let mut start = 0;
        let mut retained_count = 0;
        for end in &mut self.ends {
            let range = std::mem::replace(&mut start, *end as usize)..*end as usize;
            // A vehicle's ties are retained or evicted together, so that their order has no effect.
            let tie_count = self.trips[range.clone()].iter().filter(|trip| trip.closeness == cutoff).count();
            let retains_ties = tie_count <= tie_quota;
            tie_quota = tie_quota.saturating_sub(tie_count);
            for index in range {
                let trip = self.trips[index];
                if trip.closeness > cutoff || trip.closeness == cutoff && retains_ties {
                    self.trips[retained_count] = trip;
                    retained_count += 1;
                }
            }
            *end = retained_count as u32;
        }
        self.trips.truncate(retained_count);
        self.closeness_cutoff = cutoff;
    }
}

/// The state that a site retains for one partition.
#[derive(Default)]
pub struct DayState {
    pub origin: Instant,
    /// Sorted.
    pub vehicles: Vec<Pseudonym>,
    pub observed: TripTable,
    pub decoys: TripTable,
    /// All decoy trips, including those that were not retained.
    pub decoy_closeness: ClosenessHistogram,
    /// The number of passes that were shifted to find them.
    pub shifted_pass_count: u64,
}

impl DayState {
    /// `times_ms` is the range that the partition owns, in milliseconds from `self.origin`.
    fn search_trips(
        &mut self,
        request: &SearchRequest,
        index: &PassIndex,
        times_ms: &Range<i32>,
    ) -> ReferenceSample {
        let mut buffer = QueryBuffer::default();
        let mut sample = ReferenceSample::new();
        for (&vehicle, vehicle_index) in index.vehicles.iter().zip(0..) {
            let is_searched = request.target_vehicle.is_none_or(|target_vehicle| target_vehicle == vehicle);
            let has_decoys = is_sampled(vehicle, DECOY_SEED, request.decoy_fraction);
            let is_reference = is_sampled(vehicle, REFERENCE_SEED, request.reference_fraction);
            for trip in index.get_trips(vehicle_index, times_ms).filter(|_| is_searched) {
                let exhaustive_query =
                    TripQuery { vehicle_index, trip, shift_ms: 0, min_partner_index: 0, is_bounded: false };
                let query = match request.target_vehicle {
                    Some(_) => exhaustive_query,
                    None => {
                        TripQuery { min_partner_index: vehicle_index, is_bounded: true, ..exhaustive_query }
                    }
                };
                index.find_co_occurrences(query, &mut buffer);
                self.observed.add_trip(query, &mut buffer.co_occurrences);
                if has_decoys {
                    let shift_ms = request.rules.get_decoy_shift().as_millis() as i32;
                    index.find_co_occurrences(TripQuery { shift_ms, ..query }, &mut buffer);
                    self.shifted_pass_count += trip.len() as u64;
                    buffer
                        .co_occurrences
                        .iter()
                        .for_each(|entry| self.decoy_closeness.add_trip(entry.closeness));
                    self.decoys.add_trip(query, &mut buffer.co_occurrences);
                }
                if is_reference {
                    index.find_co_occurrences(exhaustive_query, &mut buffer);
                    sample.extend(buffer.co_occurrences.iter().map(|entry| {
                        let pair = Pair::new(vehicle, index.vehicles[entry.partner_index as usize]);
                        (
                            SplitMix64::new(REFERENCE_SEED, &pair.0.map(|member| member.0)).next_u64() as u32,
                            pair,
                        )
                    }));
                    if sample.len() > 8 * REFERENCE_PAIR_COUNT {
                        truncate_sample(&mut sample);
                    }
                }
            }
            self.observed.finish_vehicle();
            self.decoys.finish_vehicle();
        }
        for table in [&mut self.observed, &mut self.decoys] {
            table.evict_excess();
            table.trips.shrink_to_fit();
        }
        truncate_sample(&mut sample);
        sample
    }
}

pub struct CoOccurrencePhase;

impl Phase for CoOccurrencePhase {
    const NAME: &str = "meetings";
    const DISCLOSURE: Disclosure = Disclosure::VehicleSummaries;
    const IS_STATEFUL: bool = true;
    type Broadcast = SearchRequest;
    type Partial = ReferenceSample;
    type State = DayState;

    fn get_partitioning(request: &SearchRequest) -> Partitioning {
        Partitioning::ByTime { overlap: request.rules.get_decoy_shift().saturating_add(request.rules.window) }
    }

    fn get_disclosure(request: &SearchRequest) -> Disclosure {
        get_disclosure(request.target_vehicle)
    }

    fn get_audited_vehicles(request: &SearchRequest) -> Vec<Pseudonym> {
        request.target_vehicle.into_iter().collect()
    }

    fn map(
        request: &SearchRequest,
        partition: &Partition<'_>,
        day: &mut DayState,
    ) -> Result<ReferenceSample> {
        request.rules.validate_options()?;
        let profile = SiteProfile::from_partition(partition)?;
        let record_count = partition.site.records.max(1);
        let site_capacity = record_count.clamp(RETAINED_TRIP_COUNTS.start, RETAINED_TRIP_COUNTS.end);
        let mut sample = ReferenceSample::new();
        partition.scan_passes(|passes| {
            let instants = partition.get_owned_instants();
            let count_before = |instant: Instant| passes.partition_point(|pass| pass.instant < instant);
            let owned = &passes[count_before(instants.start)..count_before(instants.end)];
            let Some((first, last)) = owned.first().zip(owned.last()) else { return };
            let origin = first.instant;
            let get_vehicle = |pass: &Pass| partition.get_vehicle(pass);
            let is_recurring = |vehicle| profile.get_activity(vehicle).is_recurring();
            let index = PassIndex::new(passes, origin, request.rules, get_vehicle, is_recurring);
            let capacity = owned.len() as f64 * site_capacity as f64 / record_count as f64;
            *day = DayState {
                origin,
                observed: TripTable::new(capacity as usize),
                decoys: TripTable::new((capacity * request.decoy_fraction.min(1.0)) as usize),
                ..DayState::default()
            };
            sample = day.search_trips(request, &index, &(0..(last.instant - origin).as_millis() as i32 + 1));
            day.vehicles = index.vehicles;
        })?;
        Ok(sample)
    }

    fn combine(into: &mut ReferenceSample, other: ReferenceSample) {
        merge_sorted(into, other);
        truncate_sample(into);
    }
}
