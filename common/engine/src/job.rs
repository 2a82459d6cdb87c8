//! The coordinator's loop over the rounds of a phase.

use super::erased_phase::combine_decoded;
use super::{AnyPartial, Convergence, Disclosure, IterativePhase, Phase, ReduceResult};
use myrmex_model::Result;
use myrmex_model::codec;

/// One request to every site.
pub struct Round {
    pub phase: &'static str,
    /// The 1-based number of the round within its phase.
    pub number: u32,
    pub disclosure: Disclosure,
    pub broadcast: Vec<u8>,
}

/// The coordinator's interface to the sites of a job.
pub trait RoundExecutor {
    /// Returns partials that together cover every site once.
    fn execute_round(&mut self, round: Round) -> Result<Vec<AnyPartial>>;

    fn allows_disclosure(&self, disclosure: Disclosure) -> bool;

    /// Receives the convergence after the Reduce of the latest round.
    fn report_convergence(&mut self, _: Convergence) {}
}

/// The handle through which a stage runs its phases.
pub struct Job<'a> {
    executor: &'a mut dyn RoundExecutor,
}

impl<'a> Job<'a> {
    pub fn new(executor: &'a mut dyn RoundExecutor) -> Self {
        Self { executor }
    }

    pub fn allows_disclosure(&self, disclosure: Disclosure) -> bool {
        self.executor.allows_disclosure(disclosure)
    }

    /// Runs the only round of the phase `P`, and returns the combined partial of all sites. The partial comes
    /// from other machines: validate it before indexing with it.
    pub fn run_round<P: Phase>(&mut self, broadcast: &P::Broadcast) -> Result<P::Partial> {
        self.run_numbered_round::<P>(1, broadcast)
    }

    fn run_numbered_round<P: Phase>(&mut self, number: u32, broadcast: &P::Broadcast) -> Result<P::Partial> {
        let round = Round {
            phase: P::NAME,
            number,
            disclosure: P::get_disclosure(broadcast),
            broadcast: codec::encode(broadcast)?,
        };
        combine_decoded::<P>(self.executor.execute_round(round)?)
    }

    /// Runs rounds of `phase` until its Reduce is done.
    pub fn run_phase<P: IterativePhase>(
        &mut self,
        mut phase: P,
        mut broadcast: P::Broadcast,
    ) -> Result<P::Output> {
        let mut number = 0;
        loop {
            number += 1;
            let next = phase.reduce(self.run_numbered_round::<P>(number, &broadcast)?)?;
            if let Some(convergence) = phase.get_convergence() {
                self.executor.report_convergence(convergence);
            }
            match next {
                ReduceResult::Round(next) => broadcast = next,
                ReduceResult::Done(output) => return Ok(output),
            }
        }
    }
}
