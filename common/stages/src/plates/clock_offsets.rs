//! The phase that measures a blamed checkpoint's clock against the other checkpoints of its site.
//!
//! A vehicle's time there minus its time at a neighbour peaks at the offset plus the travel time, and at the offset
//! minus it. A single peak cannot be told from a travel time, and gives no offset.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::clock_skew::{ClockScope, ClockSkew, merge_dates};
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::neighbour_check::ContradictionKind;
use myrmex_engine::{Disclosure, Job, Partition, Partitioning, Phase, meets_min_vehicles};
use myrmex_model::Result;
use myrmex_model::time::{Duration, MINUTE};

/// Beyond half a day, a daily routine would be mistaken for an offset.
const MAX_OFFSET: Duration = Duration::from_hours(12);

/// A pass is compared with at most this many of the vehicle's passes on each side.
const MAX_COMPARED_PASSES: usize = 256;

const BIN_LENGTH: Duration = Duration::from_seconds(30);

/// The peaks of one neighbour are at most this many bins apart.
const MAX_PEAK_DISTANCE: i32 = 80;

/// The lower peak has at least this many reads, and [`MIN_VALLEY_RATIO`] times those halfway between the peaks.
const MIN_PEAK_READS: u64 = 3;
const MIN_VALLEY_RATIO: u64 = 4;

/// The higher peak has at most this many times the reads of the lower. Delayed reads make smaller peaks.
const MAX_PEAK_RATIO: u64 = 10;

/// Two neighbours agree on an offset within this time. The clock is right if its offset is no greater.
const TOLERANCE: Duration = MINUTE;

/// A checkpoint, identified by site name and site-local index.
pub type CameraId = (String, u32);

#[derive(Default, Serialize, Deserialize)]
struct DifferenceHistogram {
    vehicle_count: u64,
    /// The number of reads, by bins since the same vehicle's read at the neighbour.
    bins: BTreeMap<i16, u32>,
}

impl DifferenceHistogram {
    /// Returns the middle between two peaks, and the number of reads at the lower one.
    fn find_middle(&self) -> Option<(Duration, u64)> {
        let count_near = |bin: i32| -> u64 {
            let counts = (bin - 1..=bin + 1).filter_map(|bin| self.bins.get(&i16::try_from(bin).ok()?));
            counts.map(|&count| u64::from(count)).sum()
        };
        let first = self.bins.keys().map(|&bin| i32::from(bin)).max_by_key(|&bin| count_near(bin))?;
        let separate_bins = (first - MAX_PEAK_DISTANCE..=first + MAX_PEAK_DISTANCE).filter(|&bin| {
            count_near(bin) >= MIN_PEAK_READS.max(MIN_VALLEY_RATIO * count_near(bin.midpoint(first)))
        });
        let second = separate_bins.max_by_key(|&bin| count_near(bin))?;
        (count_near(first) <= MAX_PEAK_RATIO * count_near(second))
            .then(|| (i64::from(first + second) * BIN_LENGTH / 2, count_near(second)))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct CameraReads {
    vehicle_count: u64,
    dates: Option<[i32; 2]>,
    /// By the site-local index of the other checkpoint.
    neighbours: BTreeMap<u32, DifferenceHistogram>,
}

impl CameraReads {
    /// Returns the offset that several neighbours, with most of the reads at a second peak, agree on.
    fn estimate_offset(&self) -> Option<Duration> {
        let middles = Vec::from_iter(self.neighbours.values().filter_map(DifferenceHistogram::find_middle));
        let list_agreeing =
            |offset: Duration| middles.iter().filter(move |(other, _)| (*other - offset).abs() <= TOLERANCE);
        let sum_reads = |offset| list_agreeing(offset).map(|(_, read_count)| read_count).sum::<u64>();
        let offset = middles.iter().map(|(offset, _)| *offset).max_by_key(|&offset| sum_reads(offset))?;
        let neighbour_count = list_agreeing(offset).count() as i64;
        (neighbour_count > 1
            && 2 * sum_reads(offset) > middles.iter().map(|(_, read_count)| read_count).sum())
        .then(|| list_agreeing(offset).map(|(offset, _)| *offset).sum::<Duration>() / neighbour_count)
    }
}

pub struct ClockOffsetPhase;

impl Phase for ClockOffsetPhase {
    const NAME: &str = "offsets";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    /// The first and last date to measure, or `None` for all.
    type Broadcast = BTreeMap<CameraId, Option<[i32; 2]>>;
    type Partial = BTreeMap<CameraId, CameraReads>;
    type State = ();

    fn get_partitioning(_: &Self::Broadcast) -> Partitioning {
        Partitioning::ByVehicle { by_instant: true }
    }

    fn map(cameras: &Self::Broadcast, partition: &Partition<'_>, (): &mut ()) -> Result<Self::Partial> {
        let own_cameras = cameras.iter().filter(|((site, _), _)| *site == partition.site.name);
        let date_ranges =
            BTreeMap::from_iter(own_cameras.map(|((_, checkpoint), dates)| (*checkpoint, *dates)));
        if date_ranges.is_empty() {
            return Ok(Self::Partial::new());
        }
        let mut by_checkpoint = BTreeMap::<u32, CameraReads>::new();
        partition.scan_passes(|passes| {
            // The checkpoints, and the pairs with a neighbour, for which the vehicle has been counted.
            let mut counted = BTreeSet::new();
            for (index, pass) in passes.iter().enumerate() {
                let Some(dates) = date_ranges.get(&pass.checkpoint) else { continue };
                let date = pass.wall_clock().epoch_day();
                if dates.is_some_and(|[first, last]| !(first..=last).contains(&date)) {
                    continue;
                }
                let reads = by_checkpoint.entry(pass.checkpoint).or_default();
                reads.vehicle_count += u64::from(counted.insert((pass.checkpoint, None)));
                reads.dates = merge_dates(reads.dates, Some([date; 2]));
                for other in &passes
                    [index.saturating_sub(MAX_COMPARED_PASSES)..passes.len().min(index + MAX_COMPARED_PASSES)]
                {
                    let difference = pass.instant - other.instant;
                    if difference.abs() <= MAX_OFFSET && !date_ranges.contains_key(&other.checkpoint) {
                        let histogram = reads.neighbours.entry(other.checkpoint).or_default();
                        histogram.vehicle_count +=
                            u64::from(counted.insert((pass.checkpoint, Some(other.checkpoint))));
                        *histogram
                            .bins
                            .entry((difference + BIN_LENGTH / 2).div_euclid(BIN_LENGTH) as i16)
                            .or_default() += 1;
                    }
                }
            }
        })?;
        Ok(by_checkpoint
            .into_iter()
            .map(|(checkpoint, reads)| ((partition.site.name.clone(), checkpoint), reads))
            .collect())
    }

    fn combine(into: &mut Self::Partial, other: Self::Partial) {
        for (camera, reads) in other {
            let sums = into.entry(camera).or_default();
            sums.vehicle_count = sums.vehicle_count.saturating_add(reads.vehicle_count);
            sums.dates = merge_dates(sums.dates, reads.dates);
            for (neighbour, histogram) in reads.neighbours {
                let sums = sums.neighbours.entry(neighbour).or_default();
                sums.vehicle_count = sums.vehicle_count.saturating_add(histogram.vehicle_count);
                for (bin, count) in histogram.bins {
                    let sum = sums.bins.entry(bin).or_default();
                    *sum = sum.saturating_add(count);
                }
            }
        }
    }

    fn suppress_small_aggregates(partial: &mut Self::Partial, min_vehicles: u32) {
        partial.retain(|_, reads| {
            reads.neighbours.retain(|_, histogram| meets_min_vehicles(histogram.vehicle_count, min_vehicles));
            meets_min_vehicles(reads.vehicle_count, min_vehicles)
        });
    }
}

impl ClockOffsetPhase {
    /// Fills in what the checkpoints of `skews` lack: the offset and the cause, or the vehicle count and the dates.
    pub fn complete_skews(catalog: &GlobalCatalog, skews: &mut [ClockSkew], job: &mut Job<'_>) -> Result<()> {
        let cameras = BTreeMap::from_iter(
            skews.iter().filter_map(|skew| Some((find_camera(catalog, skew.clock)?, skew.dates))),
        );
        if cameras.is_empty() {
            return Ok(());
        }
        let partial = job.run_round::<Self>(&cameras)?;
        for skew in skews {
            let Some(reads) = find_camera(catalog, skew.clock).and_then(|camera| partial.get(&camera)) else {
                continue;
            };
            if skew.dates.is_none() {
                (skew.vehicle_count, skew.dates) = (reads.vehicle_count as usize, reads.dates);
            }
            if skew.offset.is_none()
                && let Some(offset) = reads.estimate_offset().filter(|offset| offset.abs() > TOLERANCE)
            {
                (skew.kind, skew.offset) = (ContradictionKind::Clock, Some(offset));
            }
        }
        Ok(())
    }
}

/// Returns the site name and site-local index of a checkpoint's clock, or `None` for a site-wide clock.
pub fn find_camera(catalog: &GlobalCatalog, clock: ClockScope) -> Option<CameraId> {
    catalog.sites.iter().find_map(|entry| {
        let local_index =
            entry.checkpoints.iter().position(|&index| ClockScope::Checkpoint(index) == clock)?;
        Some((entry.site.name.clone(), local_index as u32))
    })
}
