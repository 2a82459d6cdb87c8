//! A stage that claims to send aggregates, but lists each vehicle's time slots without a bound on their length.

use myrmex_engine::{Disclosure, Job, Partition, Partitioning, Phase, PhaseRegistry, Stage, StageOutput};
use myrmex_model::Result;
use myrmex_model::time::Duration;
use myrmex_model::units::{Milliseconds, Quantity};
use myrmex_model::vehicle::Pseudonym;
use serde::{Deserialize, Serialize};

pub struct SlotList;

#[derive(clap::Args, Serialize, Deserialize)]
pub struct Params {
    #[arg(long, default_value = "1h")]
    slot: Quantity<Milliseconds>,
}

impl Stage for SlotList {
    const NAME: &str = "slots";
    const ABOUT: &str = "List the slots of each vehicle";
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        phases.add_phase::<Self>();
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        job.run_round::<Self>(&params.slot.to_duration()).map(|_| StageOutput::default())
    }
}

impl Phase for SlotList {
    const NAME: &str = "list slots";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    type Broadcast = Duration;
    /// Each vehicle's checkpoints and slots.
    type Partial = Vec<(Pseudonym, Vec<(u32, i64)>)>;
    type State = ();

    fn get_partitioning(_: &Duration) -> Partitioning {
        Partitioning::ByVehicle { by_instant: true }
    }

    fn map(&slot: &Duration, partition: &Partition<'_>, (): &mut ()) -> Result<Self::Partial> {
        let mut vehicles = Vec::new();
        partition.scan_passes(|passes| {
            let slots = passes.iter().map(|pass| (pass.checkpoint, pass.instant.div_euclid(slot)));
            vehicles.push((partition.get_vehicle(&passes[0]), slots.collect()));
        })?;
        Ok(vehicles)
    }

    fn combine(into: &mut Self::Partial, other: Self::Partial) {
        into.extend(other);
    }
}
