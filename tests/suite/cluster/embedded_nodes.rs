//! Nodes that run in this process under their data directories' policies, and whose rounds a test can forge
//! and inspect.

use std::sync::Arc;

use myrmex_engine::{AnyPartial, Disclosure, Job, PhaseEntry, Registry, Round, RoundExecutor, StageOutput};
use myrmex_model::record_filter::RecordFilter;
use myrmex_model::{Error, Result};
use myrmex_net::framing::Assignment;
use myrmex_net::uplink::Responder;
use myrmex_node::server::TaskHandler;
use myrmex_proto::JobSpec;

use super::harness::{block_on, create_task_handler, get_current_epoch};
use crate::fixtures::TestDirectory;

/// A job fails after this many rounds, which bounds the time of extreme options.
const MAX_ROUND_COUNT: usize = 120;

/// One round, with each site's encoded partial.
pub struct RecordedRound {
    pub round: Round,
    pub phase: PhaseEntry,
    pub partials: Vec<Vec<u8>>,
}

pub struct EmbeddedNodes {
    pub registry: Arc<Registry>,
    nodes: Vec<Arc<TaskHandler>>,
    assignment: Assignment,
    pub forge_round: fn(&mut Round),
    /// The rounds of the latest job that all sites answered.
    pub rounds: Vec<RecordedRound>,
}

impl EmbeddedNodes {
    /// Each of `sites` is a shard in `directory`.
    pub fn new(registry: Registry, directory: &TestDirectory, sites: &[&str]) -> Self {
        let registry = Arc::new(registry);
        let nodes = sites.iter().map(|site| create_task_handler(registry.clone(), directory, site)).collect();
        let job = JobSpec {
            params: "{}".into(),
            reason: "test".into(),
            pseudonym_epoch: get_current_epoch().0,
            ..JobSpec::default()
        };
        let assignment =
            Assignment { job, sites: sites.iter().map(|&site| site.into()).collect(), steps: Vec::new() };
        Self { registry, nodes, assignment, forge_round: |_| {}, rounds: Vec::new() }
    }

    /// Runs a stage under `job_id`. The nodes are not told its options.
    pub fn run_job(
        &mut self,
        job_id: &str,
        stage: &str,
        options: &[&str],
        filter: &RecordFilter,
    ) -> Result<StageOutput> {
        let job = &mut self.assignment.job;
        job.id = job_id.into();
        job.stage = stage.into();
        job.filter = serde_json::to_string(filter).unwrap();
        self.assignment.steps.clear();
        self.rounds.clear();
        let stage = self.registry.get_stage(stage)?;
        (stage.run_job)(&stage.parse(options)?, &mut Job::new(self))
    }
}

impl RoundExecutor for EmbeddedNodes {
    fn execute_round(&mut self, mut round: Round) -> Result<Vec<AnyPartial>> {
        if self.rounds.len() == MAX_ROUND_COUNT {
            return Err(Error::Unavailable(format!("the job has over {MAX_ROUND_COUNT} rounds")));
        }
        (self.forge_round)(&mut round);
        let phase = self.registry.get_phase(&self.assignment.job.stage, round.phase)?;
        self.assignment.steps.push((round.phase.into(), round.broadcast.clone().into()));
        let mut partials = Vec::new();
        for node in &self.nodes {
            let (response, partial) =
                block_on(node.clone().handle_task(self.assignment.clone(), Arc::new(|_, _| {})));
            if let Some(failure) = response.failures.first() {
                return Err(Error::Unavailable(failure.reason.clone()));
            }
            partials.push(partial.to_vec());
        }
        self.assignment.steps.pop_if(|_| !phase.is_stateful);
        let decoded = partials.iter().map(|partial| (phase.decode)(partial)).collect();
        self.rounds.push(RecordedRound { round, phase, partials });
        decoded
    }

    fn allows_disclosure(&self, disclosure: Disclosure) -> bool {
        disclosure <= Disclosure::VehicleSummaries
    }
}
