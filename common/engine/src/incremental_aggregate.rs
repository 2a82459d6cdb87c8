//! Aggregates that a node may cache between jobs, so that the next job reads only new records.

use rayon::prelude::*;
use serde::Serialize;

use super::{ErasedAggregate, Partition, PartitionSource, Partitioning};
use myrmex_model::codec::{self, WireValue};
use myrmex_model::grid::TimeSlots;
use myrmex_model::{Error, Result};

/// An aggregate over all of a site's records, which Map obtains from [`Partition::compute_aggregate`].
///
/// A value of this type must hold every input of the aggregate other than the records, the site's lists, the
/// pseudonym key and [`Partition::min_vehicles`]. The aggregate is not suppressed, since it stays at the site.
pub trait IncrementalAggregate: Serialize + Sync {
    /// Unique among all incremental aggregates.
    const NAME: &str;

    /// The default is the value for no records. The value must not depend on how the records are
    /// partitioned.
    type Value: WireValue + Default;

    fn get_partitioning(&self) -> Partitioning;

    /// Returns `Some` if the aggregate must see all records of a time slot together.
    fn get_time_slots(&self) -> Option<TimeSlots> {
        None
    }

    fn map(&self, partition: &Partition<'_>) -> Result<Self::Value>;

    fn combine(&self, into: &mut Self::Value, other: Self::Value);

    /// Updates `cached` with `added`: the aggregate of the records added since or, with
    /// [`Self::get_time_slots`], of some complete slots, which include all that gained a record.
    fn merge_delta(&self, cached: &mut Self::Value, added: Self::Value);
}

struct RunningAggregate<'a, S: IncrementalAggregate> {
    aggregate: &'a S,
    caller: &'a Partition<'a>,
    value: Option<S::Value>,
}

impl<S: IncrementalAggregate> ErasedAggregate for RunningAggregate<'_, S> {
    fn build_cache_key(&self) -> Result<Vec<u8>> {
        let Partition { site, min_vehicles, .. } = self.caller;
        let lists = (&site.name, &site.checkpoints, &site.directions, &site.colours);
        codec::encode_uncompressed(&(S::NAME, self.aggregate, lists, min_vehicles))
    }

    fn get_partitioning(&self) -> Partitioning {
        self.aggregate.get_partitioning()
    }

    fn get_time_slots(&self) -> Option<TimeSlots> {
        self.aggregate.get_time_slots()
    }

    fn restore_state(&mut self, saved: &[u8]) -> Result<()> {
        self.value = codec::decode_uncompressed(saved)?;
        Ok(())
    }

    fn add_partitions(
        &mut self,
        partitions: &dyn PartitionSource,
        on_partition_done: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<()> {
        let aggregate = self.aggregate;
        let caller = self.caller;
        let values = (0..partitions.partition_count()).into_par_iter().with_max_len(1).map(|index| {
            let value = aggregate.map(&Partition { partitions, index, ..*caller })?;
            on_partition_done().map(|()| value)
        });
        let added = values.try_reduce_with(|mut into, other| {
            aggregate.combine(&mut into, other);
            Ok::<_, Error>(into)
        });
        let added = added.transpose()?.unwrap_or_default();
        match &mut self.value {
            Some(cached) => aggregate.merge_delta(cached, added),
            none => *none = Some(added),
        }
        Ok(())
    }

    fn save_state(&self) -> Result<Vec<u8>> {
        codec::encode_uncompressed(&self.value)
    }
}

impl Partition<'_> {
    /// Computes `aggregate` over the whole site. Valid only under [`Partitioning::CatalogOnly`].
    pub fn compute_aggregate<S: IncrementalAggregate>(&self, aggregate: &S) -> Result<S::Value> {
        let mut running = RunningAggregate { aggregate, caller: self, value: None };
        self.partitions.compute_aggregate(&mut running)?;
        Ok(running.value.unwrap_or_default())
    }
}
