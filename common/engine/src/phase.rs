//! The traits of a phase: [`Phase`] runs at the nodes and relays, and [`IterativePhase`] at the coordinator.

use crate::{
    Disclosure, Partition, Partitioning, PrivacyLimits, ReadBudget, RecordTransform, Resolution, SiteCatalog,
};
use myrmex_model::Result;
use myrmex_model::codec::WireValue;
use myrmex_model::vehicle::Pseudonym;

/// The Map and Combine of a round. [`Job::run_round`](crate::Job::run_round) runs one round and returns the
/// combined partial.
pub trait Phase: 'static {
    /// Unique among the phases of each stage that lists it.
    const NAME: &str;
    const DISCLOSURE: Disclosure;
    /// Whether Map leaves a [`Self::State`], so that a restarted node must replay the phase's rounds.
    const IS_STATEFUL: bool = false;

    /// The input that every node receives at the start of a round.
    type Broadcast: WireValue;
    /// The result of Map for one partition. The default is the result for no records.
    type Partial: WireValue + Default;
    /// The state that a node retains for one partition between rounds, and that later phases can read. It is
    /// only a cache: the same snapshot and broadcasts must rebuild it.
    type State: Default + Send + Sync + 'static;

    /// Returns how the records are partitioned. It must not change between the rounds of a stateful phase.
    fn get_partitioning(broadcast: &Self::Broadcast) -> Partitioning;

    /// Returns the disclosure level of a round. Override it if some broadcasts disclose more than
    /// [`Self::DISCLOSURE`].
    fn get_disclosure(_: &Self::Broadcast) -> Disclosure {
        Self::DISCLOSURE
    }

    /// Returns the resolutions that a broadcast requests. The node checks them against its [`PrivacyLimits`].
    fn get_resolutions(_: &Self::Broadcast) -> Vec<Resolution> {
        Vec::new()
    }

    /// Returns the vehicles that a broadcast asks about, for the site's audit log.
    fn get_audited_vehicles(_: &Self::Broadcast) -> Vec<Pseudonym> {
        Vec::new()
    }

    /// Maps one partition. It must suppress each aggregate that is complete within the partition and has
    /// fewer than [`Partition::min_vehicles`] vehicles.
    fn map(
        broadcast: &Self::Broadcast,
        partition: &Partition<'_>,
        state: &mut Self::State,
    ) -> Result<Self::Partial>;

    /// Returns a change that the node applies to the job's records after Map, given the states of all
    /// partitions. It derives from the states, so that a restarted node applies it again.
    fn get_transform(_: &[Self::State]) -> Option<RecordTransform> {
        None
    }

    /// Must be exactly associative and commutative: add integers, and keep lists in key order.
    fn combine(into: &mut Self::Partial, other: Self::Partial);

    /// Completes a site's partial: for example, replaces helper data by its count. The source node calls it
    /// once, after Combine and before [`Self::suppress_small_aggregates`]; relays never do.
    fn finalize_partial(_: &mut Self::Partial) {}

    /// Removes or coarsens the aggregates that span partitions and would disclose fewer than `min_vehicles`
    /// vehicles. The source node calls it once, just before it sends the partial; relays never do.
    fn suppress_small_aggregates(_: &mut Self::Partial, _min_vehicles: u32) {}

    /// Rounds or caps what Map could not, because it spans partitions. The source node calls it last.
    fn apply_limits(
        _: &Self::Broadcast,
        _: &mut Self::Partial,
        _: &SiteCatalog,
        _: &PrivacyLimits,
        _budget: &ReadBudget,
    ) {
    }
}

/// A phase whose Reduce decides whether another round follows. A value of this type is the state of Reduce
/// between rounds. [`Job::run_phase`](crate::Job::run_phase) runs it.
pub trait IterativePhase: Phase {
    type Output;

    fn reduce(&mut self, partial: Self::Partial) -> Result<ReduceResult<Self::Broadcast, Self::Output>>;

    /// Returns the progress to report to the job's observers. Called after each Reduce.
    fn get_convergence(&self) -> Option<Convergence> {
        None
    }
}

/// The result of Reduce: the broadcast of another round, or the phase's output.
pub enum ReduceResult<Broadcast, Output> {
    Round(Broadcast),
    Done(Output),
}

/// The progress of an iterative phase towards its stopping criterion.
#[derive(Clone, Copy, Debug)]
pub struct Convergence {
    /// What `value` measures, as the title of an axis.
    pub measure: &'static str,
    pub value: f64,
    /// The value at which the rounds stop, if it is fixed.
    pub goal: Option<f64>,
}

impl<'a> Partition<'a> {
    /// Returns the per-partition states that an earlier phase of this job left at this site.
    pub fn get_phase_states<P: Phase>(&self) -> &'a [P::State] {
        self.state_store.get_states(P::NAME)
    }
}
