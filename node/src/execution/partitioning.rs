//! A job's records, split into the partitions that Map requires.
//!
//! The records are loaded once. A change of partitioning reassigns them to buckets in place.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};
use myrmex_engine::{PartitionSource, Partitioning, SiteCatalog, VehicleSample};
use myrmex_model::Error;
use myrmex_model::collections::find_containing_interval;
use myrmex_model::record::Pass;
use myrmex_model::time::{DAY, Duration, HOUR, Instant, LocalTime, MILLISECOND};
use myrmex_model::vehicle::{Plate, Pseudonym, PseudonymKey};
use myrmex_storage::BufferedRecords;
use rayon::prelude::*;

use myrmex_storage::CountingSorter;
use myrmex_storage::StoredRecord;
use myrmex_storage::buckets::Buckets;

/// A partition by vehicle of this size is sorted within the CPU cache.
const RECORDS_PER_PARTITION: u64 = 16_384;

/// With more partitions, each chunk's part of one would be too small to read efficiently from disk.
const MAX_VEHICLE_PARTITIONS: u64 = 4096;

/// A day with more records is split into ranges of hours, since a partition by time is held in memory in
/// full.
const MAX_TIME_PARTITION_RECORDS: usize = 2_000_000;

/// A site's loaded passes or fixes, which can be repartitioned.
pub trait PartitionedRecords: PartitionSource + Send {
    fn count_records(&self) -> u64;

    /// Recomputes the statistics of `site` from these records. With fewer than `min_vehicles` vehicles, they
    /// are reported as empty.
    fn recompute_statistics(&self, site: &mut SiteCatalog, min_vehicles: u32) -> Result<()>;

    fn apply_partitioning(&mut self, partitioning: Partitioning, site: &SiteCatalog) -> Result<()>;

    /// Assigns the first plate of each pair in `misreads` to the vehicle of the second.
    fn correct_misreads(&mut self, misreads: &[[u32; 2]]);

    /// Removes the passes in the sorted, disjoint wall-clock `intervals` of each checkpoint index.
    fn remove_passes(&mut self, intervals: &[Vec<Range<LocalTime>>]) -> Result<()>;
}

/// Derives the pseudonym of each plate of `records` under `key`.
pub fn pseudonymise_records(records: BufferedRecords, key: &PseudonymKey) -> Box<dyn PartitionedRecords> {
    let pseudonymise_plates = |raw_plates: Vec<String>| {
        raw_plates.par_iter().map(|raw_plate| key.pseudonymise_plate(raw_plate)).collect()
    };
    match records {
        BufferedRecords::Passes(buckets, raw_plates) => {
            Box::new(LoadedRecords::new(buckets, pseudonymise_plates(raw_plates)))
        }
        BufferedRecords::Fixes(buckets, raw_plates) => {
            Box::new(LoadedRecords::new(buckets, pseudonymise_plates(raw_plates)))
        }
    }
}

pub struct LoadedRecords<R> {
    buckets: Buckets<R>,
    plates: Vec<Plate>,
    /// A dense copy of each plate's pseudonym, for cache locality.
    pseudonyms: Vec<Pseudonym>,
    /// The current partitioning of `buckets`.
    partitioning: Option<Partitioning>,
    /// The bucket keys of each partition.
    keys: Vec<Range<i32>>,
    vehicles: VehicleOrder,
}

#[derive(Default)]
struct VehicleOrder {
    /// The plates that have a record, sorted by pseudonym.
    plates: Vec<u32>,
    /// The rank of each plate's vehicle in that order.
    ranks: Vec<i32>,
    /// The bucket key of each plate.
    buckets: Vec<i32>,
}

impl<R: StoredRecord> PartitionedRecords for LoadedRecords<R> {
    fn count_records(&self) -> u64 {
        self.buckets.list_sizes().map(|(_, records)| records as u64).sum()
    }

    fn recompute_statistics(&self, site: &mut SiteCatalog, min_vehicles: u32) -> Result<()> {
        let mut vehicles = VehicleSample::default();
        let mut days = BTreeSet::new();
        site.records = 0;
        site.span = (LocalTime::MAX, LocalTime::MIN);
        site.speeds = None;
        self.buckets.scan_batches(i32::MIN..=i32::MAX, |records| {
            site.records += records.len() as u64;
            for same_day in records.chunk_by(|a, b| a.wall_clock().epoch_day() == b.wall_clock().epoch_day())
            {
                days.insert(same_day[0].wall_clock().epoch_day());
            }
            for record in records {
                site.span = (site.span.0.min(record.wall_clock()), site.span.1.max(record.wall_clock()));
                if let Some(kmh) = record.as_pass().and_then(|pass| pass.speed.to_kmh()) {
                    site.speeds =
                        Some(site.speeds.map_or((kmh, kmh), |(low, high)| (low.min(kmh), high.max(kmh))));
                }
                if !vehicles.has_at_least(min_vehicles) {
                    vehicles.add_vehicle(self.plates[record.plate() as usize].vehicle, min_vehicles);
                }
            }
        })?;
        site.days = days.into_iter().collect();
        if !vehicles.has_at_least(min_vehicles) {
            site.records = 0;
            site.span = (LocalTime::EPOCH, LocalTime::EPOCH);
            site.speeds = None;
            site.days = Vec::new();
        }
        Ok(())
    }

    fn apply_partitioning(&mut self, partitioning: Partitioning, site: &SiteCatalog) -> Result<()> {
        match (self.partitioning.take(), partitioning) {
            (Some(old), _) if old == partitioning => {}
            (_, Partitioning::Unpartitioned) => {}
            (Some(Partitioning::ByVehicle { .. }), Partitioning::ByVehicle { .. })
            | (Some(Partitioning::ByTime { .. }), Partitioning::ByTime { .. }) => {}
            (_, Partitioning::CatalogOnly) => bail!("records cannot be partitioned by the catalogue view"),
            (_, Partitioning::ByVehicle { .. }) => self.partition_by_vehicle()?,
            (_, Partitioning::ByTime { .. }) => {
                self.buckets.repartition_records(|record| to_epoch_hour(record.instant()))?
            }
            (_, Partitioning::ByLocation { margin_metres }) => {
                site.require_record_type::<Pass>()?;
                let neighbourhoods = site.compute_neighbourhoods(margin_metres);
                self.buckets.repartition_records(|record| {
                    record.as_pass().map_or(0, |pass| neighbourhoods[pass.checkpoint as usize] as i32)
                })?;
            }
        }
        self.keys = match partitioning {
            Partitioning::Unpartitioned => Vec::from_iter(Some(i32::MIN..i32::MAX)),
            Partitioning::ByTime { .. } => group_hours(self.buckets.list_sizes(), MAX_TIME_PARTITION_RECORDS),
            _ => self.buckets.list_sizes().map(|(key, _)| key..key + 1).collect(),
        };
        self.partitioning = Some(partitioning);
        Ok(())
    }

    fn correct_misreads(&mut self, misreads: &[[u32; 2]]) {
        for &[misread, correct] in misreads {
            let vehicle = self.plates[correct as usize].vehicle;
            let secret = self.plates[correct as usize].secret;
            let plate = &mut self.plates[misread as usize];
            plate.secret = secret;
            plate.vehicle = vehicle;
            plate.is_misread = true;
            self.pseudonyms[misread as usize] = vehicle;
            self.partitioning = None;
        }
    }

    fn remove_passes(&mut self, intervals: &[Vec<Range<LocalTime>>]) -> Result<()> {
        let is_retained = |record: &R| {
            record.as_pass().is_none_or(|pass| {
                find_containing_interval(&intervals[pass.checkpoint as usize], pass.wall_clock()).is_none()
            })
        };
        self.partitioning = None;
        self.buckets.filter_and_repartition(|records| records.retain(is_retained), |_| 0)
    }
}

fn to_epoch_hour(instant: Instant) -> i32 {
    instant.div_euclid(HOUR) as i32
}

fn from_epoch_hour(epoch_hour: i32) -> Instant {
    Instant::EPOCH + i64::from(epoch_hour) * HOUR
}

/// Groups hours into whole days, and splits the days that hold more than `max_records` records.
fn group_hours(sizes: impl Iterator<Item = (i32, usize)>, max_records: usize) -> Vec<Range<i32>> {
    let mut runs = Vec::<Range<i32>>::new();
    let mut total = 0;
    for (hour, records) in sizes {
        let midnight = hour - hour.rem_euclid(24);
        total += records;
        let start = match runs.last_mut().filter(|run| run.contains(&hour)) {
            Some(_) if total <= max_records => continue,
            Some(full) => {
                full.end = hour;
                hour
            }
            None => midnight,
        };
        runs.push(start..midnight + 24);
        total = records;
    }
    runs
}

impl<R: StoredRecord> LoadedRecords<R> {
    pub fn new(buckets: Buckets<R>, plates: Vec<Plate>) -> Self {
        let pseudonyms = plates.iter().map(|plate| plate.vehicle).collect();
        Self {
            buckets,
            plates,
            pseudonyms,
            partitioning: None,
            keys: Vec::new(),
            vehicles: VehicleOrder::default(),
        }
    }

    /// Pseudonyms are uniformly distributed, so equal ranges of them give partitions of about equal size.
    fn partition_by_vehicle(&mut self) -> Result<()> {
        let partitions =
            self.count_records().div_ceil(RECORDS_PER_PARTITION).clamp(1, MAX_VEHICLE_PARTITIONS);
        let buckets: Vec<i32> =
            self.plates.iter().map(|plate| (((plate.vehicle.0 >> 32) * partitions) >> 32) as i32).collect();
        let used: Vec<AtomicBool> = self.plates.iter().map(|_| AtomicBool::new(false)).collect();
        self.buckets.repartition_records(|record| {
            let plate = record.plate() as usize;
            // Loads first, because unconditional stores would make the threads contend for the cache line.
            if !used[plate].load(Ordering::Relaxed) {
                used[plate].store(true, Ordering::Relaxed);
            }
            buckets[plate]
        })?;
        let plates = self.plates.iter().zip(0..).zip(used).filter(|(_, used)| used.load(Ordering::Relaxed));
        let mut plates: Vec<(_, u32)> = plates.map(|((plate, index), _)| (plate.vehicle, index)).collect();
        plates.sort_unstable();
        let mut ranks = vec![0; self.plates.len()];
        for (raw_plates, rank) in plates.chunk_by(|a, b| a.0 == b.0).zip(0..) {
            raw_plates.iter().for_each(|&(_, plate)| ranks[plate as usize] = rank);
        }
        self.vehicles =
            VehicleOrder { plates: plates.into_iter().map(|(_, plate)| plate).collect(), ranks, buckets };
        Ok(())
    }

    fn scan_vehicles(&self, key: i32, by_instant: bool, visit: &mut dyn FnMut(&[u8])) -> Result<()> {
        let mut sorted = self.buckets.read_records(key..=key)?;
        let rank = |record: &R| self.vehicles.ranks[record.plate() as usize];
        for (_, range) in CountingSorter::default().sort_records(&mut sorted, rank) {
            if by_instant {
                self.sort_by_instant(&mut sorted[range.clone()]);
            }
            visit(bytemuck::cast_slice(&sorted[range]));
        }
        Ok(())
    }

    fn scan_times(
        &self,
        owned_range: Range<Instant>,
        overlap: Duration,
        visit: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        let overlap = overlap.clamp(Duration::ZERO, 100_000 * DAY);
        let instants = owned_range.start - overlap..owned_range.end + overlap;
        let mut records = self
            .buckets
            .read_records(to_epoch_hour(instants.start)..=to_epoch_hour(instants.end - MILLISECOND))?;
        records.retain(|record| instants.contains(&record.instant()));
        self.sort_by_instant(&mut records);
        visit(bytemuck::cast_slice(&records));
        Ok(())
    }

    /// Breaks ties deterministically, so that the order does not depend on the order of ingest.
    fn sort_by_instant(&self, records: &mut [R]) {
        records.sort_unstable_by_key(R::instant);
        let vehicle = |record: &R| self.pseudonyms[record.plate() as usize];
        for ties in records.chunk_by_mut(|a, b| a.instant() == b.instant()).filter(|ties| ties.len() > 1) {
            ties.sort_unstable_by(|a, b| vehicle(a).cmp(&vehicle(b)).then_with(|| a.cmp_details(b)));
        }
    }
}

pub fn to_unavailable_error(error: anyhow::Error) -> Error {
    Error::Unavailable(format!("{error:#}"))
}

impl<R: StoredRecord> PartitionSource for LoadedRecords<R> {
    fn partition_count(&self) -> usize {
        self.keys.len()
    }

    fn plates(&self) -> &[Plate] {
        &self.plates
    }

    fn scan_ordered(&self, partition_index: usize, visit: &mut dyn FnMut(&[u8])) -> myrmex_model::Result<()> {
        match self.partitioning {
            Some(Partitioning::ByVehicle { by_instant }) => self
                .scan_vehicles(self.keys[partition_index].start, by_instant, visit)
                .map_err(to_unavailable_error),
            Some(Partitioning::ByTime { overlap }) => self
                .scan_times(self.get_owned_instants(partition_index), overlap, visit)
                .map_err(to_unavailable_error),
            _ => self.scan_unordered(partition_index, visit),
        }
    }

    fn scan_unordered(
        &self,
        partition_index: usize,
        visit: &mut dyn FnMut(&[u8]),
    ) -> myrmex_model::Result<()> {
        let Range { start, end } = self.keys[partition_index];
        self.buckets
            .scan_batches(start..=end - 1, |batch| visit(bytemuck::cast_slice(batch)))
            .map_err(to_unavailable_error)
    }

    fn get_owned_plates(&self, partition_index: usize) -> &[u32] {
        let VehicleOrder { plates, buckets, .. } = &self.vehicles;
        let count_before = |key: i32| plates.partition_point(|&plate| buckets[plate as usize] < key);
        match self.partitioning {
            Some(Partitioning::ByVehicle { .. }) => {
                &plates[count_before(self.keys[partition_index].start)
                    ..count_before(self.keys[partition_index].end)]
            }
            _ => &[],
        }
    }

    fn get_owned_instants(&self, partition_index: usize) -> Range<Instant> {
        let Range { start, end } = self.keys[partition_index];
        match self.partitioning {
            Some(Partitioning::ByTime { .. }) => from_epoch_hour(start)..from_epoch_hour(end),
            _ => Instant::MIN..Instant::MAX,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn day_is_split_only_above_max_records() {
        let sizes = [(-3, 9), (5, 4), (6, 4), (30, 6), (33, 6), (40, 4), (41, 20)];
        assert_eq!(group_hours(sizes.into_iter(), 10), [-24..0, 0..24, 24..33, 33..41, 41..48]);
    }
}
