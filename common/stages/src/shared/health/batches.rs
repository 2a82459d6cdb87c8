//! Attributes suspect bursts to checkpoints. A *batch* is the passes that a checkpoint stamped with the time of an
//! upload instead of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::bursts::{Burst, MIN_BATCH_PASSES, Series, sum_burst_passes};
use super::clock::is_aligned;
use super::timestamp_scan::{CrowdedSecond, TimestampSummary};
use crate::shared::calendar::{HourlyCounts, merge_intervals};
use myrmex_engine::{IncrementalAggregate, Partition, Partitioning, VehicleSample};
use myrmex_model::Result;
use myrmex_model::collections::find_containing_interval;
use myrmex_model::record::Pass;
use myrmex_model::statistics::compute_poisson_significance;
use myrmex_model::time::{Duration, LocalTime, SECOND};

/// Bursts that hold more of a site's passes leave too few others to give a usual rate.
const MAX_BATCH_PERCENT: u64 = 90;

/// A burst of the whole site needs this many checkpoints, unless they are suspect themselves.
const MIN_SITE_BATCH_CHECKPOINTS: usize = 3;

/// The −log₁₀ p at which the passes of the other checkpoints during a site's burst belong to it.
const MIN_REMAINDER_SIGNIFICANCE: f64 = 6.0;

pub struct Batch {
    pub checkpoint: u32,
    pub times: Range<LocalTime>,
    pub pass_count: u64,
    pub has_min_vehicles: bool,
}

/// Returns the site's batches, sorted by time. It reads records only if a burst is suspect.
pub fn find_batches(
    partition: &Partition<'_>,
    summary: &TimestampSummary,
    counts: &HourlyCounts,
    resolutions: &[Duration],
) -> Result<Vec<Batch>> {
    let mut crowded_seconds: Vec<CrowdedSecond> =
        summary.values().flat_map(|day| &day.crowded_seconds).copied().collect();
    if crowded_seconds.is_empty() {
        return Ok(Vec::new());
    }
    crowded_seconds.sort_unstable();
    let site_counts = counts.sum_checkpoints();
    let site_series = Series::new(&site_counts);
    let site_resolutions = Vec::from_iter(BTreeSet::from_iter(resolutions.iter().copied()));
    let mut site_bursts = Vec::new();
    let mut checkpoint_bursts = Vec::<(u32, Burst)>::new();
    for seconds in crowded_seconds.chunk_by(|a, b| a.checkpoint == b.checkpoint) {
        let Some(checkpoint) = seconds[0].checkpoint else {
            site_bursts = site_series.find_suspect_bursts(seconds, |time| find_tick(time, &site_resolutions));
            continue;
        };
        let bursts = Series::new(&counts.by_checkpoint[checkpoint as usize])
            .find_suspect_bursts(seconds, |time| find_tick(time, &[resolutions[checkpoint as usize]]));
        checkpoint_bursts.extend(bursts.into_iter().map(|burst| (checkpoint, burst)));
    }
    let iter_checkpoint_bursts = || checkpoint_bursts.iter().map(|(_, burst)| burst);
    let suspect_pass_count = sum_burst_passes(&site_bursts).max(sum_burst_passes(iter_checkpoint_bursts()));
    if suspect_pass_count == 0 || 100 * suspect_pass_count > MAX_BATCH_PERCENT * site_series.pass_count {
        return Ok(Vec::new());
    }

    let all_bursts = site_bursts.iter().chain(iter_checkpoint_bursts());
    let scan = IntervalScan {
        intervals: merge_intervals(all_bursts.map(|burst| burst.times.clone()).collect()),
        sample_size: partition.min_vehicles.max(MIN_BATCH_PASSES),
    };
    let get_index = |burst: &Burst| find_containing_interval(&scan.intervals, burst.times.start);
    let suspects: BTreeSet<_> =
        checkpoint_bursts.iter().map(|(checkpoint, burst)| (get_index(burst), *checkpoint)).collect();
    let site_suspects: BTreeSet<_> = site_bursts.iter().map(get_index).collect();
    let mut batches = Vec::new();
    for (index, mut by_checkpoint) in partition.compute_aggregate(&scan)? {
        let times = &scan.intervals[index];
        let is_suspect = |checkpoint: u32, passes: &IntervalPasses| {
            suspects.contains(&(Some(index), checkpoint)) && passes.vehicles.has_at_least(MIN_BATCH_PASSES)
        };
        let others = by_checkpoint.iter().filter(|&(&checkpoint, passes)| !is_suspect(checkpoint, passes));
        let remainder: u64 = others.map(|(_, passes)| passes.pass_count).sum();
        let pass_count = by_checkpoint.values().map(|passes| passes.pass_count).sum();
        let expected = site_series.estimate_passes(
            &Burst { times: times.clone(), pass_count },
            find_tick(times.start, &site_resolutions),
        );
        let is_site_batch = site_suspects.contains(&Some(index))
            && by_checkpoint.len() >= MIN_SITE_BATCH_CHECKPOINTS
            && compute_poisson_significance(remainder as u32, 2.0 * expected) >= MIN_REMAINDER_SIGNIFICANCE;
        by_checkpoint.retain(|&checkpoint, passes| is_site_batch || is_suspect(checkpoint, passes));
        batches.extend(by_checkpoint.into_iter().map(|(checkpoint, passes)| Batch {
            checkpoint,
            times: times.clone(),
            pass_count: passes.pass_count,
            has_min_vehicles: passes.vehicles.has_at_least(partition.min_vehicles),
        }));
    }
    Ok(batches)
}

/// Returns the coarsest of `resolutions` that has a tick at `time`, and at least a second.
fn find_tick(time: LocalTime, resolutions: &[Duration]) -> Duration {
    resolutions.iter().copied().filter(|&resolution| is_aligned(time, resolution)).fold(SECOND, Duration::max)
}

#[derive(Default, Serialize, Deserialize)]
struct IntervalPasses {
    pass_count: u64,
    vehicles: VehicleSample,
}

/// Counts the passes in sorted, disjoint `intervals`.
#[derive(Serialize)]
struct IntervalScan {
    intervals: Vec<Range<LocalTime>>,
    sample_size: u32,
}

impl IncrementalAggregate for IntervalScan {
    const NAME: &str = "passes in bursts";
    /// By interval index and checkpoint index.
    type Value = BTreeMap<usize, BTreeMap<u32, IntervalPasses>>;

    fn get_partitioning(&self) -> Partitioning {
        Partitioning::ByTime { overlap: Duration::ZERO }
    }

    fn map(&self, partition: &Partition<'_>) -> Result<Self::Value> {
        let mut value = Self::Value::new();
        partition.scan_unordered(|passes: &[Pass]| {
            for pass in passes {
                if let Some(index) = find_containing_interval(&self.intervals, pass.wall_clock()) {
                    let entry = value.entry(index).or_default().entry(pass.checkpoint).or_default();
                    entry.pass_count += 1;
                    entry.vehicles.add_vehicle(partition.get_vehicle(pass), self.sample_size);
                }
            }
        })?;
        Ok(value)
    }

    fn combine(&self, into: &mut Self::Value, other: Self::Value) {
        for (index, by_checkpoint) in other {
            for (checkpoint, passes) in by_checkpoint {
                let sum = into.entry(index).or_default().entry(checkpoint).or_default();
                sum.pass_count += passes.pass_count;
                sum.vehicles.merge_sample(passes.vehicles, self.sample_size);
            }
        }
    }

    fn merge_delta(&self, cached: &mut Self::Value, added: Self::Value) {
        self.combine(cached, added);
    }
}
