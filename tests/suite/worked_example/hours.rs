//! Passes for each hour of the day.

use std::collections::BTreeMap;

use myrmex_engine::{
    Disclosure, Job, Partition, Partitioning, Phase, PhaseRegistry, Stage, StageOutput, Table, VehicleCounter,
};
use myrmex_model::Result;
use serde::{Deserialize, Serialize};

pub struct Hours;

#[derive(clap::Args, Serialize, Deserialize)]
pub struct Params {
    /// Leave out vehicles with fewer passes at a site
    #[arg(long, value_name = "N", default_value = "1")]
    min_passes: usize,
}

impl Stage for Hours {
    const NAME: &str = "hours";
    const ABOUT: &str = "Count the passes in each hour of the day";
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        phases.add_phase::<HourCountPhase>();
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        let hours = job.run_round::<HourCountPhase>(&params.min_passes)?;
        let table = Table::from_items("hours", &hours)
            .with_column("hour", |&(&hour, _)| hour)
            .with_column("passes", |(_, traffic)| traffic.pass_count)
            .build();
        Ok(StageOutput {
            summary_lines: vec![format!("There is traffic in {} of the 24 hours.", hours.len())],
            tables: vec![table],
            primary_table: "hours",
            ..StageOutput::default()
        })
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Traffic {
    pass_count: u64,
    vehicles: VehicleCounter<u32>,
}

type ByHour = BTreeMap<usize, Traffic>;

struct HourCountPhase;

impl Phase for HourCountPhase {
    const NAME: &str = "count hours";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    type Broadcast = usize;
    type Partial = ByHour;
    type State = ();

    // Each batch is one whole vehicle, so that none counts twice.
    fn get_partitioning(_: &usize) -> Partitioning {
        Partitioning::ByVehicle { by_instant: false }
    }

    fn map(&min_passes: &usize, partition: &Partition<'_>, (): &mut ()) -> Result<ByHour> {
        let mut hours = ByHour::new();
        partition.scan_passes(|passes| {
            for pass in passes.iter().filter(|_| passes.len() >= min_passes) {
                let traffic = hours.entry(pass.wall_clock().hour_of_day()).or_default();
                traffic.pass_count += 1;
                traffic.vehicles.add_vehicle(passes[0].plate);
            }
        })?;
        Ok(hours)
    }

    fn combine(into: &mut ByHour, other: ByHour) {
        for (hour, traffic) in other {
            let sum = into.entry(hour).or_default();
            sum.pass_count = sum.pass_count.saturating_add(traffic.pass_count);
            sum.vehicles.merge_disjoint(traffic.vehicles);
        }
    }

    fn suppress_small_aggregates(hours: &mut ByHour, min_vehicles: u32) {
        hours.retain(|_, traffic| traffic.vehicles.has_at_least(min_vehicles));
    }
}
