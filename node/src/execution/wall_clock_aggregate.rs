//! The incremental aggregate that summarizes a shard's wall-clock times in a job's time zone.

use myrmex_engine::{ErasedAggregate, PartitionSource, Partitioning};
use myrmex_model::codec;
use myrmex_model::grid::TimeSlots;
use myrmex_model::record::{Fix, Pass, RecordKind};
use myrmex_storage::WallClockSummary;

/// Computes a [`WallClockSummary`] as an incremental aggregate, so that a nightly job reads only new records.
pub struct WallClockAggregate {
    pub kind: RecordKind,
    pub summary: WallClockSummary,
}

impl ErasedAggregate for WallClockAggregate {
    fn build_cache_key(&self) -> myrmex_model::Result<Vec<u8>> {
        codec::encode_uncompressed(&"wall-clock summary")
    }

    fn get_partitioning(&self) -> Partitioning {
        Partitioning::Unpartitioned
    }

    fn get_time_slots(&self) -> Option<TimeSlots> {
        None
    }

    fn restore_state(&mut self, saved: &[u8]) -> myrmex_model::Result<()> {
        self.summary = codec::decode_uncompressed(saved)?;
        Ok(())
    }

    fn add_partitions(
        &mut self,
        partitions: &dyn PartitionSource,
        on_partition_done: &(dyn Fn() -> myrmex_model::Result<()> + Sync),
    ) -> myrmex_model::Result<()> {
        for partition_index in 0..partitions.partition_count() {
            partitions.scan_unordered(partition_index, &mut |batch| {
                if self.kind.is_fixes() {
                    self.summary.add_records::<Fix>(bytemuck::cast_slice(batch));
                } else {
                    self.summary.add_records::<Pass>(bytemuck::cast_slice(batch));
                }
            })?;
            on_partition_done()?;
        }
        Ok(())
    }

    fn save_state(&self) -> myrmex_model::Result<Vec<u8>> {
        codec::encode_uncompressed(&self.summary)
    }
}
