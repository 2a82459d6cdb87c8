//! A partition of a site's records, as Map reads it.

use std::ops::Range;

use crate::{MaskedClock, PartitionSource, PhaseStateStore, PrivacyLimits, SiteCatalog, SiteTables};
use myrmex_model::Result;
use myrmex_model::record::{Fix, Pass, Record};
use myrmex_model::time::Instant;
use myrmex_model::vehicle::{Plate, Pseudonym};

/// One partition of a site's records. They are read only if Map scans them.
pub struct Partition<'a> {
    pub site: &'a SiteCatalog,
    /// The minimum number of vehicles in an aggregate that leaves the site.
    pub min_vehicles: u32,
    pub limits: &'a PrivacyLimits,
    /// Equal at all sites of a job, and different in each job. No result may depend on it.
    pub job_salt: u64,
    pub tables: &'a dyn SiteTables,
    pub(super) partitions: &'a dyn PartitionSource,
    pub(super) index: usize,
    pub(super) state_store: &'a PhaseStateStore,
}

impl<'a> Partition<'a> {
    pub fn scan_passes(&self, visit: impl FnMut(&[Pass])) -> Result<()> {
        self.scan_records(visit)
    }

    /// Like [`Self::scan_passes`] under a partitioning by vehicle. If `is_masked`, the instants are those of the
    /// vehicle's [`MaskedClock`].
    pub fn scan_masked_passes(&self, is_masked: bool, mut visit: impl FnMut(&[Pass])) -> Result<()> {
        if !is_masked {
            return self.scan_passes(visit);
        }
        let mut masked_passes = Vec::new();
        self.scan_passes(|passes| {
            let mut clock = MaskedClock::new(self.get_plate(&passes[0]).secret);
            masked_passes.clear();
            masked_passes.extend(
                passes.iter().map(|pass| Pass { instant: clock.mask_instant(pass.instant), ..*pass }),
            );
            visit(&masked_passes)
        })
    }

    pub fn scan_fixes(&self, visit: impl FnMut(&[Fix])) -> Result<()> {
        self.scan_records(visit)
    }

    /// Fails at a site that holds the other kind of record.
    fn scan_records<R: Record>(&self, mut visit: impl FnMut(&[R])) -> Result<()> {
        self.site.require_record_type::<R>()?;
        self.partitions.scan_ordered(self.index, &mut |batch| visit(bytemuck::cast_slice(batch)))
    }

    /// Visits the partition's owned records without sorting them, which is faster if few of them are needed.
    pub fn scan_unordered<R: Record>(&self, mut visit: impl FnMut(&[R])) -> Result<()> {
        self.site.require_record_type::<R>()?;
        self.partitions.scan_unordered(self.index, &mut |batch| visit(bytemuck::cast_slice(batch)))
    }

    pub fn get_plate<R: Record>(&self, record: &R) -> &'a Plate {
        &self.partitions.plates()[record.plate() as usize]
    }

    pub fn get_vehicle<R: Record>(&self, record: &R) -> Pseudonym {
        self.get_plate(record).vehicle
    }

    /// Iterates over the partition's plates and their indexes, ordered by pseudonym, without reading
    /// records. Empty unless the partitioning is by vehicle.
    pub fn iter_plates(&self) -> impl Iterator<Item = (u32, &'a Plate)> {
        let partitions = self.partitions;
        partitions
            .get_owned_plates(self.index)
            .iter()
            .map(|&plate| (plate, &partitions.plates()[plate as usize]))
    }

    /// Returns false for a record in the overlap, which another partition owns.
    pub fn owns_record<R: Record>(&self, record: &R) -> bool {
        self.partitions.get_owned_instants(self.index).contains(&record.instant())
    }

    /// Returns the instants that the partition owns.
    pub fn get_owned_instants(&self) -> Range<Instant> {
        self.partitions.get_owned_instants(self.index)
    }
}
