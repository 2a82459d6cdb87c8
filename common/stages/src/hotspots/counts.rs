//! The phase in which each site counts its own vehicles.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::CountRequest;
use super::row_limit::MAX_ROWS;
use myrmex_engine::{
    Disclosure, IncrementalAggregate, Job, Partition, Partitioning, Phase, Resolution, meets_min_vehicles,
};
use myrmex_model::Result;
use myrmex_model::collections::merge_sorted_combining;
use myrmex_model::format::compute_ratio;
use myrmex_model::grid::{CellId, TimeSlots};
use myrmex_model::track::CleaningStats;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CellCount {
    pub cell_id: CellId,
    pub vehicle_count: u32,
    /// Number of sites that sent a count for this cell and slot.
    pub(super) site_count: u32,
}

impl CellCount {
    pub fn from_single_vehicle(cell_id: CellId) -> Self {
        Self { cell_id, vehicle_count: 1, site_count: 1 }
    }

    #[inline]
    fn add_counts(self, other: Self) -> Self {
        Self {
            cell_id: self.cell_id,
            vehicle_count: self.vehicle_count.saturating_add(other.vehicle_count),
            site_count: self.site_count.saturating_add(other.site_count),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct CountPartial {
    pub counts: BTreeMap<i64, Vec<CellCount>>,
    /// Whether the row count exceeded `MAX_ROWS`. If so, `counts` has been cleared.
    pub is_too_large: bool,
    suppressed_count: u64,
    pub cleaning_stats: CleaningStats,
}

impl CountPartial {
    pub fn compute_suppressed_fraction(&self) -> f64 {
        let sent_count: u64 =
            self.counts.values().flatten().map(|count| u64::from(count.vehicle_count)).sum();
        compute_ratio(self.suppressed_count, self.suppressed_count.saturating_add(sent_count))
    }

    fn drop_if_too_large(&mut self) {
        self.is_too_large |= self.counts.values().map(Vec::len).sum::<usize>() > MAX_ROWS;
        if self.is_too_large {
            self.counts.clear();
        }
    }
}

#[derive(Serialize)]
struct CountAggregate<'a>(&'a CountRequest);

impl IncrementalAggregate for CountAggregate<'_> {
    const NAME: &'static str = "counts";
    type Value = CountPartial;

    fn get_partitioning(&self) -> Partitioning {
        self.0.get_scan_partitioning()
    }

    fn get_time_slots(&self) -> Option<TimeSlots> {
        Some(self.0.slots)
    }

    fn map(&self, partition: &Partition<'_>) -> Result<CountPartial> {
        let mut by_slot = HashMap::<i64, Vec<CellId>>::default();
        let cleaning_stats = self.0.scan_visits(partition, None, |_, visits| {
            for slot in visits.chunk_by(|a, b| a.0 == b.0) {
                by_slot.entry(slot[0].0).or_default().extend(slot.iter().map(|visit| visit.1));
            }
        })?;
        let counts = by_slot.into_iter().map(|(slot, mut cell_ids)| {
            cell_ids.sort_unstable();
            let mut counts = Vec::with_capacity(cell_ids.len());
            let runs = cell_ids.chunk_by(|a, b| a == b);
            counts.extend(runs.map(|run| CellCount {
                cell_id: run[0],
                vehicle_count: run.len() as u32,
                site_count: 0,
            }));
            (slot, counts)
        });
        let mut partial =
            CountPartial { counts: counts.collect(), cleaning_stats, ..CountPartial::default() };
        partial.drop_if_too_large();
        Ok(partial)
    }

    fn combine(&self, into: &mut CountPartial, other: CountPartial) {
        CountPhase::combine(into, other);
    }

    fn merge_delta(&self, cached: &mut CountPartial, delta: CountPartial) {
        cached.counts.extend(delta.counts);
        cached.is_too_large |= delta.is_too_large;
        cached.drop_if_too_large();
    }
}

pub struct CountPhase;

impl Phase for CountPhase {
    const NAME: &str = "counts";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    type Broadcast = CountRequest;
    type Partial = CountPartial;
    type State = ();

    fn get_partitioning(request: &CountRequest) -> Partitioning {
        request.get_phase_partitioning()
    }

    fn get_resolutions(request: &CountRequest) -> Vec<Resolution> {
        request.get_resolutions()
    }

    fn map(request: &CountRequest, partition: &Partition<'_>, (): &mut ()) -> Result<CountPartial> {
        let aggregate = CountAggregate(request);
        if request.has_pass_source() {
            partition.compute_aggregate(&aggregate)
        } else {
            aggregate.map(partition)
        }
    }

    fn combine(
        into: &mut CountPartial,
        CountPartial { counts, is_too_large, suppressed_count, cleaning_stats }: CountPartial,
    ) {
        for (slot, other_counts) in counts {
            let counts = into.counts.entry(slot).or_default();
            merge_sorted_combining(counts, other_counts, |count| count.cell_id, CellCount::add_counts);
        }
        into.is_too_large |= is_too_large;
        into.suppressed_count = into.suppressed_count.saturating_add(suppressed_count);
        into.cleaning_stats.add_counts(&cleaning_stats);
        into.drop_if_too_large();
    }

    /// Counts the site once in each cell, however many of its partitions contributed.
    fn finalize_partial(partial: &mut CountPartial) {
        partial.counts.values_mut().flatten().for_each(|count| count.site_count = 1);
    }

    fn suppress_small_aggregates(partial: &mut CountPartial, min_vehicles: u32) {
        partial.counts.retain(|_, counts| {
            counts.retain(|count| {
                let meets_threshold = meets_min_vehicles(count.vehicle_count.into(), min_vehicles);
                partial.suppressed_count += if meets_threshold { 0 } else { u64::from(count.vehicle_count) };
                meets_threshold
            });
            !counts.is_empty()
        });
    }
}

impl CountPhase {
    /// Returns the validated counts of all sites, without empty slots.
    pub fn collect_counts(job: &mut Job<'_>, request: &CountRequest) -> Result<CountPartial> {
        let mut partial = job.run_round::<Self>(request)?;
        TimeSlots::validate_indexes(partial.counts.keys().copied())?;
        partial.counts.retain(|_, counts| !counts.is_empty());
        Ok(partial)
    }
}
