//! The phase that counts passes by checkpoint, slot and class.

use serde::{Deserialize, Serialize};

use super::slots::{SlotLength, Slots};
use crate::shared::blind_join::SiteJoin;
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::key_counts::{KeyCountBuilder, KeyCounts};
use myrmex_engine::{Disclosure, Partition, Partitioning, Phase, Resolution};
use myrmex_model::{Error, Result};

const SLOT_BITS: u32 = 32;
const SUBSET_BITS: u32 = 11;

/// A subset is needed for each class and for their total.
const MAX_CLASS_COUNT: usize = (1 << SUBSET_BITS) - 1;

#[derive(Serialize, Deserialize)]
pub struct VolumeRequest {
    pub slots: Slots,
    /// The index of the slot of the earliest record.
    pub first_slot: i64,
    pub slot_count: u32,
    has_classes: bool,
}

impl VolumeRequest {
    pub fn new(length: SlotLength, catalog: &GlobalCatalog) -> Result<Self> {
        let class_count = catalog.classes.len();
        if class_count > MAX_CLASS_COUNT {
            return Err(Error::Invalid(format!(
                "the sites have {class_count} vehicle classes, and the limit is {MAX_CLASS_COUNT}: \
                 is the class column right?"
            )));
        }
        let slots = length.to_slots();
        let (first, last) = catalog.get_time_span();
        let first_slot = slots.get_index(first);
        let slot_count = u32::try_from(slots.get_index(last) - first_slot + 1).map_err(|_| {
            Error::Invalid(format!("the records span too many slots of {length}: give --from and --to"))
        })?;
        Ok(Self { slots, first_slot, slot_count, has_classes: class_count > 1 })
    }
}

/// `slot` counts from [`VolumeRequest::first_slot`]. Without a class, the cell has all passes.
#[derive(Clone, Copy)]
pub struct VolumeCell {
    pub checkpoint: u32,
    pub slot: u32,
    pub class: Option<u16>,
}

impl VolumeCell {
    #[inline]
    fn to_key(self) -> u64 {
        let subset = self.class.map_or(0, |class| u64::from(class) + 1);
        (u64::from(self.checkpoint) << SLOT_BITS | u64::from(self.slot)) << SUBSET_BITS | subset
    }

    pub fn from_key(key: u64) -> Self {
        Self {
            checkpoint: (key >> (SLOT_BITS + SUBSET_BITS)) as u32,
            slot: (key >> SUBSET_BITS) as u32,
            class: ((key % (1 << SUBSET_BITS)) as u16).checked_sub(1),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct VolumeCounts {
    /// By the key of a [`VolumeCell`].
    pub cells: KeyCounts<0>,
    /// Includes the passes of suppressed cells.
    pub pass_count: u64,
}

pub struct VolumePhase;

impl Phase for VolumePhase {
    const NAME: &str = "volumes";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    type Broadcast = VolumeRequest;
    type Partial = VolumeCounts;
    type State = ();

    fn get_partitioning(_: &VolumeRequest) -> Partitioning {
        Partitioning::ByVehicle { by_instant: true }
    }

    fn get_resolutions(request: &VolumeRequest) -> Vec<Resolution> {
        Vec::from_iter(request.slots.get_resolution())
    }

    fn map(request: &VolumeRequest, partition: &Partition<'_>, (): &mut ()) -> Result<VolumeCounts> {
        let join = SiteJoin::get(partition)?;
        let mut builder = KeyCountBuilder::new(partition.min_vehicles);
        let mut pass_count = 0;
        partition.scan_passes(|passes| {
            // Reads of one checkpoint at one instant are one pass, even if they differ in speed or colour.
            for reads in passes.chunk_by(|a, b| (a.instant, a.checkpoint) == (b.instant, b.checkpoint)) {
                pass_count += 1;
                let pass = join.to_trip_pass(partition.site, &reads[0]);
                let slot = request.slots.get_index(pass.wall_clock()).saturating_sub(request.first_slot);
                let Ok(slot) = u32::try_from(slot) else { continue };
                let cell = VolumeCell { checkpoint: pass.checkpoint, slot, class: None };
                builder.add_key(cell.to_key());
                if request.has_classes {
                    builder.add_key(VolumeCell { class: Some(pass.class), ..cell }.to_key());
                }
            }
            builder.finish_vehicle();
        })?;
        Ok(VolumeCounts { cells: builder.build(), pass_count })
    }

    fn combine(into: &mut VolumeCounts, other: VolumeCounts) {
        into.cells.merge_disjoint(other.cells);
        into.pass_count = into.pass_count.saturating_add(other.pass_count);
    }

    fn suppress_small_aggregates(counts: &mut VolumeCounts, min_vehicles: u32) {
        counts.cells.suppress_small_cells(min_vehicles);
    }
}
