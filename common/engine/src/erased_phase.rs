//! A type-erased phase, as nodes and relays run it.

use std::any::Any;
use std::collections::HashMap;

use rayon::prelude::*;

use super::{
    Disclosure, Partition, PartitionSource, Partitioning, Phase, PhaseStateStore, PrivacyLimits, ReadBudget,
    RecordTransform, Resolution, SiteCatalog, SiteTables,
};
use myrmex_model::codec;
use myrmex_model::vehicle::Pseudonym;
use myrmex_model::{Error, Result};

/// A decoded partial of some phase.
pub struct AnyPartial(Box<dyn Any + Send + Sync>);

/// What a broadcast requires of a site.
pub struct PhaseRequirements {
    pub partitioning: Partitioning,
    pub disclosure: Disclosure,
    pub resolutions: Vec<Resolution>,
    pub audited_vehicles: Vec<Pseudonym>,
}

/// The inputs that a node provides to Map.
pub struct MapContext<'a> {
    pub site: &'a SiteCatalog,
    pub partitions: &'a dyn PartitionSource,
    pub min_vehicles: u32,
    pub limits: &'a PrivacyLimits,
    pub read_budget: &'a ReadBudget,
    pub job_salt: u64,
    pub tables: &'a dyn SiteTables,
    /// Called after each partition. An error aborts the round.
    pub on_partition_done: &'a (dyn Fn() -> Result<()> + Sync),
}

/// A type-erased [`Phase`]. Broadcasts and partials are encoded, unless their type says otherwise.
#[derive(Clone, Copy)]
pub struct PhaseEntry {
    /// Whether a round leaves state, so that a restarted node must replay it.
    pub is_stateful: bool,
    pub get_requirements: fn(&[u8]) -> Result<PhaseRequirements>,
    pub map_and_combine: fn(&[u8], &MapContext<'_>, &mut PhaseStateStore) -> Result<Vec<u8>>,
    pub get_transform: fn(&PhaseStateStore) -> Option<RecordTransform>,
    pub decode: fn(&[u8]) -> Result<AnyPartial>,
    pub combine: fn(Vec<AnyPartial>) -> Result<Vec<u8>>,
    /// Decodes a partial to JSON, which shows a site's owner all that it holds.
    pub inspect_partial: fn(&[u8]) -> Result<serde_json::Value>,
    #[cfg(feature = "testing")]
    pub inspect_broadcast: fn(&[u8]) -> Result<serde_json::Value>,
    /// Returns the schema of the broadcast and the partial.
    #[cfg(feature = "testing")]
    pub describe_wire_types: fn() -> String,
}

impl PhaseEntry {
    fn new<P: Phase>() -> Self {
        const {
            assert!(P::IS_STATEFUL || size_of::<P::State>() == 0, "a phase with a State must set IS_STATEFUL")
        };
        Self {
            is_stateful: P::IS_STATEFUL,
            get_requirements: |broadcast| {
                let broadcast = &codec::decode(broadcast)?;
                Ok(PhaseRequirements {
                    partitioning: P::get_partitioning(broadcast),
                    disclosure: P::get_disclosure(broadcast),
                    resolutions: P::get_resolutions(broadcast),
                    audited_vehicles: P::get_audited_vehicles(broadcast),
                })
            },
            map_and_combine: map_and_combine::<P>,
            get_transform: |state_store| P::get_transform(state_store.get_states(P::NAME)),
            decode: |partial| Ok(AnyPartial(Box::new(codec::decode::<P::Partial>(partial)?))),
            combine: |partials| codec::encode(&combine_decoded::<P>(partials)?),
            inspect_partial: codec::decode_to_json::<P::Partial>,
            #[cfg(feature = "testing")]
            inspect_broadcast: codec::decode_to_json::<P::Broadcast>,
            #[cfg(feature = "testing")]
            describe_wire_types: myrmex_model::testing::describe_wire_type::<(P::Broadcast, P::Partial)>,
        }
    }
}

fn map_and_combine<P: Phase>(
    broadcast: &[u8],
    context: &MapContext<'_>,
    state_store: &mut PhaseStateStore,
) -> Result<Vec<u8>> {
    let &MapContext {
        site,
        partitions,
        min_vehicles,
        limits,
        read_budget,
        job_salt,
        tables,
        on_partition_done,
    } = context;
    let broadcast: P::Broadcast = codec::decode(broadcast)?;
    let create_states = || (0..partitions.partition_count()).map(|_| P::State::default()).collect();
    let mut states =
        state_store.take_states::<P::State>(P::NAME).filter(|_| P::IS_STATEFUL).unwrap_or_else(create_states);
    if states.len() != partitions.partition_count() {
        return Err(Error::Malformed(format!("phase {} changed its partitioning between rounds", P::NAME)));
    }
    let broadcast = &broadcast;
    let shared_states = &*state_store;
    let tasks = states.iter_mut().enumerate().map(|(index, state)| -> PartialTask<'_> {
        Box::new(move || {
            let partition = Partition {
                site,
                min_vehicles,
                limits,
                job_salt,
                tables,
                partitions,
                index,
                state_store: shared_states,
            };
            let partial = P::map(broadcast, &partition, state)?;
            on_partition_done().map(|()| AnyPartial(Box::new(partial)))
        })
    });
    let mut partial = run_and_combine::<P>(tasks.collect())?;
    P::finalize_partial(&mut partial);
    P::suppress_small_aggregates(&mut partial, min_vehicles);
    P::apply_limits(broadcast, &mut partial, site, limits, read_budget);
    state_store.insert_states(P::NAME, states);
    codec::encode(&partial)
}

pub(super) fn combine_decoded<P: Phase>(partials: Vec<AnyPartial>) -> Result<P::Partial> {
    run_and_combine::<P>(partials.into_iter().map(AnyPartial::into_task).collect())
}

type PartialTask<'a> = Box<dyn FnOnce() -> Result<AnyPartial> + Send + 'a>;

impl AnyPartial {
    fn into_task(self) -> PartialTask<'static> {
        Box::new(|| Ok(self))
    }

    fn downcast<P: Phase>(self) -> Result<Box<P::Partial>> {
        self.0.downcast().map_err(|_| {
            Error::Malformed(format!("a partial does not have the type that phase {} expects", P::NAME))
        })
    }
}

fn run_and_combine<P: Phase>(tasks: Vec<PartialTask<'_>>) -> Result<P::Partial> {
    let combined = reduce_in_parallel(tasks, |into, other| {
        let mut into = into.downcast::<P>()?;
        P::combine(&mut into, *other.downcast::<P>()?);
        Ok(AnyPartial(into))
    });
    combined.map_or_else(|| Ok(P::Partial::default()), |combined| Ok(*combined?.downcast::<P>()?))
}

/// Not generic, so that the parallel iterator is compiled once instead of for each phase.
fn reduce_in_parallel(
    tasks: Vec<PartialTask<'_>>,
    combine: fn(AnyPartial, AnyPartial) -> Result<AnyPartial>,
) -> Option<Result<AnyPartial>> {
    tasks.into_par_iter().with_max_len(1).map(|task| task()).try_reduce_with(combine)
}

/// The phases of one stage.
#[derive(Default)]
pub struct PhaseRegistry(HashMap<&'static str, PhaseEntry>);

impl PhaseRegistry {
    pub(super) fn iter(&self) -> impl Iterator<Item = (&'static str, PhaseEntry)> {
        self.0.iter().map(|(&name, &phase)| (name, phase))
    }

    pub fn add_phase<P: Phase>(&mut self) -> &mut Self {
        self.0.insert(P::NAME, PhaseEntry::new::<P>());
        self
    }

    pub(crate) fn get_entry(&self, name: &str) -> Option<PhaseEntry> {
        self.0.get(name).copied()
    }
}
