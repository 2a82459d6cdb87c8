//! Links and their travel times. A *leg* is two consecutive passes of a trip at different checkpoints, and a *link*
//! is the ordered pair of those checkpoints.

mod travel_times;

pub use travel_times::{BIN_BITS, TravelTimes};

use serde::{Deserialize, Serialize};

use super::blind_join::{BlindJoin, TripAggregate, TripBatch, TripPass, TripPhase, register_join_phases};
use super::key_counts::{KeyCountBuilder, KeyCounts};
use myrmex_engine::{Job, PhaseRegistry};
use myrmex_model::{Error, Result};

const CHECKPOINT_BITS: u32 = 20;
const SUBSET_BITS: u32 = 13;

/// Histograms of travel times, whose cells are [`PairCell`]s.
pub type PairTimes = KeyCounts<BIN_BITS>;

/// An ordered pair of checkpoints, and a subset of the trips between them. Subset 0 is all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PairCell {
    pub source: u32,
    pub target: u32,
    pub subset: u16,
}

impl PairCell {
    pub const SUBSET_COUNT: usize = 1 << SUBSET_BITS;

    #[inline]
    pub fn to_key(self) -> u64 {
        (u64::from(self.source) << CHECKPOINT_BITS | u64::from(self.target)) << SUBSET_BITS
            | u64::from(self.subset)
    }

    /// Fails unless both checkpoints of the received `key` are below `checkpoint_count`.
    pub fn from_key(key: u64, checkpoint_count: usize) -> Result<Self> {
        let pair = key >> SUBSET_BITS;
        let [source, target] = [pair >> CHECKPOINT_BITS, pair % (1 << CHECKPOINT_BITS)];
        if source.max(target) >= checkpoint_count as u64 {
            return Err(Error::Malformed(format!(
                "received the checkpoint indexes {source} and {target}, but there are {checkpoint_count}"
            )));
        }
        Ok(Self { source: source as u32, target: target as u32, subset: (key % (1 << SUBSET_BITS)) as u16 })
    }
}

/// Fails if a [`PairCell`] cannot hold the indexes of `checkpoint_count` checkpoints.
pub fn check_checkpoint_count(checkpoint_count: usize) -> Result<()> {
    const LIMIT: usize = 1 << CHECKPOINT_BITS;
    if checkpoint_count <= LIMIT {
        return Ok(());
    }
    Err(Error::Invalid(format!("the sites have {checkpoint_count} checkpoints, and the limit is {LIMIT}")))
}

/// Returns the key in [`PairTimes`] of the time from `from` to the later pass `to`, in the cell `cell_key`.
#[inline]
pub fn build_time_key(cell_key: u64, [from, to]: [&TripPass; 2]) -> u64 {
    cell_key << BIN_BITS | travel_times::get_bin(to.instant - from.instant)
}

/// Returns the key in [`PairTimes`] of the time between two passes, in `subset` of their pair of checkpoints.
#[inline]
pub fn build_pair_key(passes: [&TripPass; 2], subset: u16) -> u64 {
    build_time_key(
        PairCell { source: passes[0].checkpoint, target: passes[1].checkpoint, subset }.to_key(),
        passes,
    )
}

pub fn iter_legs(trip: &[TripPass]) -> impl Iterator<Item = [&TripPass; 2]> {
    trip.array_windows().map(|[from, to]| [from, to]).filter(|[from, to]| from.checkpoint != to.checkpoint)
}

/// Counts the keys that `add_keys` derives from each trip.
pub fn count_trip_keys(
    trips: &TripBatch,
    min_vehicles: u32,
    mut add_keys: impl FnMut(&[TripPass], &mut KeyCountBuilder<BIN_BITS>),
) -> PairTimes {
    let mut builder = KeyCountBuilder::new(min_vehicles);
    for vehicle_trips in trips.iter_vehicles() {
        vehicle_trips.for_each(|trip| add_keys(trip, &mut builder));
        builder.finish_vehicle();
    }
    builder.build()
}

/// The checkpoints are global indexes.
#[derive(Clone, Debug)]
pub struct Link {
    pub source: u32,
    pub target: u32,
    pub travel_times: TravelTimes,
}

impl Link {
    pub fn get_pair(&self) -> [u32; 2] {
        [self.source, self.target]
    }
}

/// Returns subset 0 of each pair of `times`, ordered by source and target.
pub fn list_links(times: &PairTimes, checkpoint_count: usize) -> Result<Vec<Link>> {
    let mut links = Vec::new();
    for (key, bins) in times.iter_cells() {
        if let PairCell { source, target, subset: 0 } = PairCell::from_key(key, checkpoint_count)? {
            links.push(Link { source, target, travel_times: TravelTimes::from_entries(bins) });
        }
    }
    Ok(links)
}

#[derive(Default, Serialize, Deserialize)]
struct LinkTimes(PairTimes);

impl TripAggregate for LinkTimes {
    const NAME: &str = "link times";
    type Request = ();

    fn from_trips((): &(), trips: &TripBatch, min_vehicles: u32) -> Self {
        Self(count_trip_keys(trips, min_vehicles, |trip, builder| {
            iter_legs(trip).for_each(|leg| builder.add_key(build_pair_key(leg, 0)));
        }))
    }

    fn merge_disjoint(&mut self, other: Self) {
        self.0.merge_disjoint(other.0);
    }

    fn suppress_small_aggregates(&mut self, min_vehicles: u32) {
        self.0.suppress_small_cells(min_vehicles);
    }
}

/// Registers the phases of [`BlindJoin::run`] and of [`measure_links`].
pub fn register_link_phases(phases: &mut PhaseRegistry) {
    register_join_phases(phases);
    phases.add_phase::<TripPhase<LinkTimes>>();
}

/// Returns the links of all trips, ordered by source and target.
pub fn measure_links(join: &BlindJoin, job: &mut Job<'_>) -> Result<Vec<Link>> {
    check_checkpoint_count(join.checkpoint_count)?;
    list_links(&join.aggregate_trips::<LinkTimes>(&(), job)?.0, join.checkpoint_count)
}
