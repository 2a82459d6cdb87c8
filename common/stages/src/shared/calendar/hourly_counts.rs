//! The incremental scan behind the calendar: passes per checkpoint and wall-clock hour.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use myrmex_engine::{IncrementalAggregate, Partition, Partitioning, VehicleSample};
use myrmex_model::Result;
use myrmex_model::collections::merge_sorted_combining;
use myrmex_model::record::Pass;
use myrmex_model::time::{HOUR, LocalTime};
use myrmex_model::vehicle::Pseudonym;

/// Bounds the dense counter array to 32 MB. Passes outside it are counted in a hash map.
const MAX_DENSE_COUNTERS: usize = 8 << 20;
const MAX_DENSE_DAYS: usize = 1100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HourCount {
    /// Wall-clock hours since 1970.
    pub hour: i32,
    pub pass_count: u32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct HourlyCounts {
    /// By checkpoint index, sorted by hour. Hours without a pass are absent.
    pub by_checkpoint: Vec<Vec<HourCount>>,
    /// By hour, up to `min_vehicles` distinct vehicles of the site. Empty if `min_vehicles` is at most 1.
    vehicle_samples: BTreeMap<i32, VehicleSample>,
}

impl HourlyCounts {
    /// Whether the site saw at least `min_vehicles` vehicles in `hour`, given that it saw a pass.
    pub fn has_min_vehicles(&self, hour: i32, min_vehicles: u32) -> bool {
        self.vehicle_samples.get(&hour).map_or(min_vehicles <= 1, |sample| sample.has_at_least(min_vehicles))
    }

    /// The passes of all checkpoints, sorted by hour.
    pub fn sum_checkpoints(&self) -> Vec<HourCount> {
        let mut totals = HashMap::<i32, u32>::default();
        for count in self.by_checkpoint.iter().flatten() {
            let total = totals.entry(count.hour).or_default();
            *total = total.saturating_add(count.pass_count);
        }
        let mut totals: Vec<_> =
            totals.into_iter().map(|(hour, pass_count)| HourCount { hour, pass_count }).collect();
        totals.sort_unstable();
        totals
    }
}

#[derive(Serialize)]
pub struct HourlyCountScan {
    pub min_vehicles: u32,
}

impl IncrementalAggregate for HourlyCountScan {
    const NAME: &'static str = "hourly counts";
    type Value = HourlyCounts;

    fn get_partitioning(&self) -> Partitioning {
        Partitioning::Unpartitioned
    }

    fn map(&self, partition: &Partition<'_>) -> Result<HourlyCounts> {
        let checkpoint_count = partition.site.checkpoints.len();
        let dense_hours = select_dense_hours(&partition.site.days, checkpoint_count);
        let mut counter = HourlyCounter::new(dense_hours, checkpoint_count, self.min_vehicles);
        partition.scan_unordered(|passes: &[Pass]| {
            counter.add_passes(passes, |pass| partition.get_vehicle(pass))
        })?;
        Ok(counter.into_counts())
    }

    fn combine(&self, into: &mut HourlyCounts, other: HourlyCounts) {
        let checkpoint_count = into.by_checkpoint.len().max(other.by_checkpoint.len());
        into.by_checkpoint.resize(checkpoint_count, Vec::new());
        for (counts, other_counts) in into.by_checkpoint.iter_mut().zip(other.by_checkpoint) {
            merge_sorted_combining(
                counts,
                other_counts,
                |count| count.hour,
                |left, right| HourCount {
                    pass_count: left.pass_count.saturating_add(right.pass_count),
                    ..left
                },
            );
        }
        for (hour, sample) in other.vehicle_samples {
            into.vehicle_samples.entry(hour).or_default().merge_sample(sample, self.min_vehicles);
        }
    }

    fn merge_delta(&self, cached: &mut HourlyCounts, added: HourlyCounts) {
        self.combine(cached, added);
    }
}

/// Returns the hours of the date range that contains the most of the sorted `dates` and fits the dense array.
fn select_dense_hours(dates: &[i32], checkpoint_count: usize) -> Range<i32> {
    let max_day_count = (MAX_DENSE_COUNTERS / 24 / checkpoint_count.max(1)).min(MAX_DENSE_DAYS) as i32;
    let windows = (0..dates.len()).map(|start| {
        let end = dates.partition_point(|&date| date < dates[start] + max_day_count);
        &dates[start..end]
    });
    let largest = windows.max_by_key(|window| window.len()).unwrap_or_default();
    largest.first().zip(largest.last()).map_or(0..0, |(first, last)| first * 24..(last + 1) * 24)
}

pub struct HourlyCounter {
    dense_hours: Range<i32>,
    checkpoint_count: usize,
    min_vehicles: u32,
    /// One row of `checkpoint_count` counters for each of `dense_hours`.
    dense_counts: Vec<u32>,
    /// By checkpoint index and hour, for the hours outside `dense_hours`.
    sparse_counts: HashMap<(u32, i32), u32>,
    /// For each of `dense_hours`, whether its vehicle sample is full.
    is_sample_full: Vec<bool>,
    vehicle_samples: BTreeMap<i32, VehicleSample>,
}

impl HourlyCounter {
    pub fn new(dense_hours: Range<i32>, checkpoint_count: usize, min_vehicles: u32) -> Self {
        Self {
            dense_counts: vec![0; dense_hours.len() * checkpoint_count],
            is_sample_full: vec![min_vehicles <= 1; dense_hours.len()],
            sparse_counts: HashMap::default(),
            vehicle_samples: BTreeMap::new(),
            dense_hours,
            checkpoint_count,
            min_vehicles,
        }
    }

    pub fn add_passes(&mut self, passes: &[Pass], get_vehicle: impl Fn(&Pass) -> Pseudonym) {
        let origin = LocalTime::from_epoch_hour(self.dense_hours.start.into());
        for pass in passes {
            // A time before `origin` wraps to a row index beyond the array.
            let row = ((pass.wall_clock() - origin).as_millis() as u64 / HOUR.as_millis() as u64) as usize;
            match self.is_sample_full.get(row) {
                Some(&is_full) => {
                    self.dense_counts[row * self.checkpoint_count + pass.checkpoint as usize] += 1;
                    if !is_full {
                        let hour = self.dense_hours.start + row as i32;
                        self.is_sample_full[row] = self.sample_vehicle(hour, get_vehicle(pass));
                    }
                }
                None => self.add_sparse_pass(pass, &get_vehicle),
            }
        }
    }

    #[cold]
    fn add_sparse_pass(&mut self, pass: &Pass, get_vehicle: impl Fn(&Pass) -> Pseudonym) {
        let hour = pass.wall_clock().div_euclid(HOUR) as i32;
        *self.sparse_counts.entry((pass.checkpoint, hour)).or_default() += 1;
        if self.min_vehicles > 1 {
            self.sample_vehicle(hour, get_vehicle(pass));
        }
    }

    /// Returns whether the sample of `hour` is full.
    #[cold]
    fn sample_vehicle(&mut self, hour: i32, vehicle: Pseudonym) -> bool {
        self.vehicle_samples.entry(hour).or_default().add_vehicle(vehicle, self.min_vehicles)
    }

    pub fn into_counts(self) -> HourlyCounts {
        let mut by_checkpoint = vec![Vec::new(); self.checkpoint_count];
        let rows = self.dense_counts.chunks_exact(self.checkpoint_count.max(1));
        for (hour, row) in self.dense_hours.zip(rows) {
            for (counts, &pass_count) in by_checkpoint.iter_mut().zip(row) {
                if pass_count > 0 {
                    counts.push(HourCount { hour, pass_count });
                }
            }
        }
        for ((checkpoint, hour), pass_count) in self.sparse_counts {
            by_checkpoint[checkpoint as usize].push(HourCount { hour, pass_count });
        }
        for counts in &mut by_checkpoint {
            counts.sort_unstable();
        }
        HourlyCounts { by_checkpoint, vehicle_samples: self.vehicle_samples }
    }
}
