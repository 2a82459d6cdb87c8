//! The states that phases retain at a node between rounds.

use std::any::Any;
use std::collections::HashMap;

/// The per-partition states of one job's phases at one node, by phase name.
#[derive(Default)]
pub struct PhaseStateStore(HashMap<&'static str, Box<dyn Any + Send + Sync>>);

impl PhaseStateStore {
    pub(crate) fn get_states<S: 'static>(&self, phase: &str) -> &[S] {
        self.0.get(phase).and_then(|states| states.downcast_ref::<Vec<S>>()).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn take_states<S: 'static>(&mut self, phase: &str) -> Option<Vec<S>> {
        self.0.remove(phase).and_then(|states| states.downcast().ok()).map(|states| *states)
    }

    pub(crate) fn insert_states<S: Send + Sync + 'static>(&mut self, phase: &'static str, states: Vec<S>) {
        self.0.insert(phase, Box::new(states));
    }
}
