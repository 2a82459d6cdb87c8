//! Runs a stage on a dedicated thread, so that stages can be synchronous while the driver is async.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use myrmex_engine::{
    AnyPartial, Convergence, Disclosure, Job, Round, RoundExecutor, StageEntry, StageOutput,
};
use myrmex_model::Error;
use myrmex_net::run_blocking;
use myrmex_support::lock_mutex;
use serde_json::Value;

pub enum StageEvent {
    RoundRequested(Round),
    Converging(Convergence),
    Done(myrmex_model::Result<Box<StageOutput>>),
}

/// Dropping this handle stops the stage at its next round.
pub struct StageThread {
    events: Arc<Mutex<Receiver<StageEvent>>>,
    partials: Sender<Vec<AnyPartial>>,
}

struct ChannelExecutor {
    events: Sender<StageEvent>,
    partials: Receiver<Vec<AnyPartial>>,
    /// The highest disclosure level that all sites allow.
    allowed: Disclosure,
}

impl StageThread {
    pub fn spawn(stage: StageEntry, params: Value, allowed: Disclosure) -> Result<Self> {
        let (event_sender, events) = channel();
        let (partials, partial_receiver) = channel();
        let mut channels = ChannelExecutor { events: event_sender, partials: partial_receiver, allowed };
        std::thread::Builder::new().name(stage.name.into()).spawn(move || {
            let output = (stage.run_job)(&params, &mut Job::new(&mut channels));
            // The receiver is gone if the job was cancelled.
            let _ = channels.events.send(StageEvent::Done(output.map(Box::new)));
        })?;
        Ok(Self { events: Arc::new(Mutex::new(events)), partials })
    }

    pub async fn next_event(&self) -> Result<StageEvent> {
        let events = self.events.clone();
        run_blocking(move || {
            lock_mutex(&events).recv().ok().context("the stage thread terminated unexpectedly")
        })
        .await
    }

    pub fn send_partials(&self, partials: Vec<AnyPartial>) -> Result<()> {
        self.partials.send(partials).ok().context("the stage thread terminated unexpectedly")
    }
}

impl RoundExecutor for ChannelExecutor {
    fn execute_round(&mut self, round: Round) -> myrmex_model::Result<Vec<AnyPartial>> {
        let partials =
            self.events.send(StageEvent::RoundRequested(round)).ok().and_then(|()| self.partials.recv().ok());
        partials.ok_or_else(|| Error::Unavailable("the job was stopped".into()))
    }

    fn allows_disclosure(&self, disclosure: Disclosure) -> bool {
        disclosure <= self.allowed
    }

    fn report_convergence(&mut self, convergence: Convergence) {
        // A stopped job is detected at the next round.
        let _ = self.events.send(StageEvent::Converging(convergence));
    }
}
