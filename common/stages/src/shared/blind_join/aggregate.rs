//! An aggregate of whole trips, and the phase that computes it on the trips that stay at a site.

use std::marker::PhantomData;

use super::tokens::SiteJoin;
use super::trips::TripBatch;
use myrmex_engine::{Disclosure, Partition, Partitioning, Phase};
use myrmex_model::Result;
use myrmex_model::codec::WireValue;

/// Counts or sums over trips. [`BlindJoin::aggregate_trips`](super::BlindJoin::aggregate_trips) computes it.
pub trait TripAggregate: WireValue + Default {
    /// The name of its phase.
    const NAME: &str;

    type Request: WireValue;

    /// The indexes in `trips` come from a broadcast, so they must not be used unchecked.
    fn from_trips(request: &Self::Request, trips: &TripBatch, min_vehicles: u32) -> Self;

    /// Adds the aggregate of other vehicles. It must be exactly associative and commutative.
    fn merge_disjoint(&mut self, other: Self);

    fn suppress_small_aggregates(&mut self, min_vehicles: u32);
}

pub struct TripPhase<A>(PhantomData<A>);

impl<A: TripAggregate> Phase for TripPhase<A> {
    const NAME: &str = A::NAME;
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    type Broadcast = A::Request;
    type Partial = A;
    type State = ();

    fn get_partitioning(_: &A::Request) -> Partitioning {
        Partitioning::ByVehicle { by_instant: true }
    }

    fn map(request: &A::Request, partition: &Partition<'_>, (): &mut ()) -> Result<A> {
        Ok(A::from_trips(request, &collect_local_trips(partition)?, partition.min_vehicles))
    }

    fn combine(into: &mut A, other: A) {
        into.merge_disjoint(other);
    }

    fn suppress_small_aggregates(aggregate: &mut A, min_vehicles: u32) {
        aggregate.suppress_small_aggregates(min_vehicles);
    }
}

fn collect_local_trips(partition: &Partition<'_>) -> Result<TripBatch> {
    let join = SiteJoin::get(partition)?;
    let mut batch = TripBatch::default();
    let mut previous_vehicle = None;
    join.scan_spans(partition, |_, span, shared_tokens| {
        if shared_tokens.is_empty() {
            let vehicle = partition.get_vehicle(&span[0]);
            if previous_vehicle.replace(vehicle) != Some(vehicle) {
                batch.finish_vehicle();
            }
            batch.add_passes(
                span.iter().map(|pass| join.to_trip_pass(partition.site, pass)),
                &join.trip_rules,
            );
        }
    })?;
    batch.finish_vehicle();
    Ok(batch)
}
