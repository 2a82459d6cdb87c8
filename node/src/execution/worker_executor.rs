//! Runs a whole stage on one worker, in the calling thread and without a coordinator.

use myrmex_engine::{
    AnyPartial, Disclosure, Job, PhaseEntry, Registry, Round, RoundExecutor, StageEntry, StageOutput,
};
use myrmex_model::{Error, Result};
use serde_json::Value;

use super::worker::Worker;

/// Receives each round with its phase and its encoded partial.
type RoundObserver<'a> = &'a mut dyn FnMut(&Round, PhaseEntry, &[u8]) -> anyhow::Result<()>;

pub struct WorkerExecutor<'a> {
    pub worker: Worker,
    pub registry: &'a Registry,
    pub max_disclosure: Disclosure,
    pub on_round: RoundObserver<'a>,
}

impl WorkerExecutor<'_> {
    pub fn run_stage(self, stage: StageEntry, params: &Value) -> Result<StageOutput> {
        (stage.run_job)(params, &mut Job::new(&mut StageRun { executor: self, stage: stage.name }))
    }
}

struct StageRun<'a> {
    executor: WorkerExecutor<'a>,
    stage: &'static str,
}

impl RoundExecutor for StageRun<'_> {
    fn execute_round(&mut self, round: Round) -> Result<Vec<AnyPartial>> {
        let WorkerExecutor { worker, registry, on_round, .. } = &mut self.executor;
        let phase = registry.get_phase(self.stage, round.phase)?;
        let partial = worker
            .run_round(phase, &round.broadcast, &|_| Ok(()))
            .and_then(|partial| on_round(&round, phase, &partial).map(|()| partial))
            .map_err(|error| Error::Unavailable(format!("{error:#}")))?;
        Ok(vec![(phase.decode)(&partial)?])
    }

    fn allows_disclosure(&self, disclosure: Disclosure) -> bool {
        disclosure <= self.executor.max_disclosure
    }
}
