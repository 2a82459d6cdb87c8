//! Passes cut into trips, in the same way at a site and at the coordinator.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use myrmex_model::time::{Duration, Instant, LocalTime};

/// A pass of a trip. Its indexes are those of the global catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TripPass {
    /// In a joined trip, all instants are shifted alike by up to half an hour if a site masks times.
    pub instant: Instant,
    pub checkpoint: u32,
    pub utc_offset_minutes: i16,
    /// 0 if unknown.
    pub class: u16,
}

impl TripPass {
    #[inline]
    pub fn wall_clock(&self) -> LocalTime {
        self.instant.to_local(self.utc_offset_minutes)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TripRules {
    /// The longest time between two consecutive passes of a trip.
    pub gap: Duration,
    /// By checkpoint index: its rank by name, which orders the passes of one instant.
    pub name_ranks: Vec<u32>,
}

/// The trips of some vehicles, of which no other batch has any.
#[derive(Default)]
pub struct TripBatch {
    passes: Vec<TripPass>,
    /// Ranges of `passes`.
    trips: Vec<Range<usize>>,
    /// Ranges of `trips`.
    vehicles: Vec<Range<usize>>,
}

impl TripBatch {
    pub(super) fn with_capacity(pass_count: usize) -> Self {
        Self { passes: Vec::with_capacity(pass_count), ..Self::default() }
    }

    /// Adds passes of the current vehicle, in any order. No other pass of it may be within `rules.gap` of them.
    pub(super) fn add_passes(&mut self, passes: impl Iterator<Item = TripPass>, rules: &TripRules) {
        let mut start = self.passes.len();
        self.passes.extend(passes);
        let added = &mut self.passes[start..];
        added.sort_unstable_by(|left, right| {
            let get_tie_key = |pass: &TripPass| (rules.name_ranks[pass.checkpoint as usize], *pass);
            left.instant.cmp(&right.instant).then_with(|| get_tie_key(left).cmp(&get_tie_key(right)))
        });
        for trip in added.chunk_by(|left, right| right.instant - left.instant <= rules.gap) {
            // Reads of one checkpoint at one instant are one pass, even if they differ in speed or colour.
            let (first, last) = (trip[0], trip[trip.len() - 1]);
            let is_single_pass = (first.instant, first.checkpoint) == (last.instant, last.checkpoint);
            self.trips.push(start..start + if is_single_pass { 1 } else { trip.len() });
            start += trip.len();
        }
    }

    pub(super) fn finish_vehicle(&mut self) {
        self.vehicles.push(self.vehicles.last().map_or(0, |trips| trips.end)..self.trips.len());
    }

    pub(super) fn count_passes(&self) -> usize {
        self.passes.len()
    }

    /// Iterates over the vehicles, and over the trips of each. A trip has at least one pass, and is in time order.
    ///
    /// At the coordinator, a "vehicle" is a bucket of vehicles, so a count of them is a lower bound.
    pub fn iter_vehicles(&self) -> impl Iterator<Item = impl Iterator<Item = &[TripPass]>> {
        let vehicles = self.vehicles.iter();
        vehicles.map(|trips| self.trips[trips.clone()].iter().map(|trip| &self.passes[trip.clone()]))
    }
}
