//! Reads the records of a few vehicles or checkpoints, without loading all records of the site.

use std::ops::Range;

use crate::{Partition, PartitionSource};
use myrmex_model::Result;
use myrmex_model::record::Record;
use myrmex_model::time::LocalTime;
use myrmex_model::vehicle::{Plate, normalise_plate};

#[derive(Clone, Copy)]
pub enum VehicleSelector<'a> {
    All,
    /// A fast predicate on the normal form of an id. A node may call it many times for one id.
    ById(&'a (dyn Fn(&str) -> bool + Sync)),
    /// A predicate that is slow or needs the pseudonym. A node caches its results.
    ByPlate(&'a (dyn Fn(&Plate) -> bool + Sync)),
}

/// The passes at one of the site's checkpoints within a range of wall-clock times.
pub struct CheckpointVisit {
    pub checkpoint: u32,
    pub times: Range<LocalTime>,
}

impl CheckpointVisit {
    pub fn contains_record(&self, record: &impl Record) -> bool {
        record.checkpoint() == Some(self.checkpoint) && self.times.contains(&record.wall_clock())
    }
}

/// Predicates that a node pushes down to its storage.
#[derive(Clone, Copy)]
pub struct RecordSelection<'a> {
    pub vehicles: VehicleSelector<'a>,
    /// If set, a record must belong to one of them.
    pub visits: Option<&'a [CheckpointVisit]>,
    /// A node may stop reading once it has selected more records than this.
    pub max_record_count: u64,
}

impl RecordSelection<'_> {
    /// Whether `record` satisfies `visits`.
    pub fn is_in_visits(&self, record: &impl Record) -> bool {
        self.visits.is_none_or(|visits| visits.iter().any(|visit| visit.contains_record(record)))
    }

    fn contains_plate(&self, plate: &Plate) -> bool {
        match self.vehicles {
            VehicleSelector::All => true,
            VehicleSelector::ById(is_selected) => is_selected(&normalise_plate(&plate.read)),
            VehicleSelector::ByPlate(is_selected) => is_selected(plate),
        }
    }
}

impl Partition<'_> {
    /// Visits the site's records that `selection` selects, unordered, each with its plate. Stops at the first
    /// record above `max_record_count`, and returns whether all were visited. Valid only under
    /// [`Partitioning::CatalogOnly`](crate::Partitioning::CatalogOnly).
    pub fn scan_selection<R: Record>(
        &self,
        selection: &RecordSelection<'_>,
        mut visit: impl FnMut(&R, &Plate),
    ) -> Result<bool> {
        self.site.require_record_type::<R>()?;
        let mut record_count = 0;
        self.partitions.load_selection(selection, &mut |candidates: &dyn PartitionSource| {
            let plates = candidates.plates();
            let is_selected = Vec::from_iter(plates.iter().map(|plate| selection.contains_plate(plate)));
            candidates.scan_unordered(0, &mut |batch| {
                for record in bytemuck::cast_slice::<_, R>(batch) {
                    let plate = record.plate() as usize;
                    if is_selected[plate] && selection.is_in_visits(record) {
                        record_count += 1;
                        if record_count > selection.max_record_count {
                            return;
                        }
                        visit(record, &plates[plate]);
                    }
                }
            })
        })?;
        Ok(record_count <= selection.max_record_count)
    }

    /// Returns the number of the site's records before the job's filter. Valid only under `CatalogOnly`.
    pub fn count_unfiltered_records(&self) -> Result<u64> {
        self.partitions.count_unfiltered_records()
    }

    /// Decrypts the ids that a site has sealed for this job. Valid only under `CatalogOnly`.
    pub fn open_sealed_ids(&self, sealed: &[u8]) -> Result<Vec<String>> {
        self.partitions.open_sealed_ids(sealed)
    }
}
