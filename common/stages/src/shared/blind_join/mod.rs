//! The blind join: whole trips of vehicles that several sites saw, without their pseudonyms or clock times.
//!
//! Time is cut into *blocks*, and a vehicle has a *token* for each block, which is valid for one job. A *span* is a
//! run of one vehicle's passes at one site, with the blocks in which a next pass could continue their trips.
//!
//! 1. Sites send the `tokens` of their spans, and learn which of them another site has too.
//! 2. They `export` the spans with such a token, shifted by a secret offset for each vehicle.
//! 3. The coordinator's `assembly` joins the spans that share a token, and cuts them into trips.
//!
//! An `aggregate` then sees each trip once: at its site if it was not exported, and otherwise at the coordinator.

mod aggregate;
mod assembly;
mod export;
mod spans;
mod tokens;
mod trips;

pub use aggregate::{TripAggregate, TripPhase};
pub(crate) use spans::get_gap_resolution;
pub(crate) use tokens::SiteJoin;
pub use trips::{TripBatch, TripPass};

use rayon::prelude::*;

use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::health::CheckpointHealth;
use myrmex_engine::{Job, Phase, PhaseRegistry};
use myrmex_model::Result;
use myrmex_model::record::Pass;
use myrmex_model::time::Duration;

/// Registers the phases of [`BlindJoin::run`]. A stage also registers the [`TripPhase`] of each aggregate.
pub fn register_join_phases(phases: &mut PhaseRegistry) {
    phases
        .add_phase::<tokens::TokenPhase>()
        .add_phase::<tokens::SelectionPhase>()
        .add_phase::<export::ExportPhase>();
}

/// The trips that the coordinator has joined. They must reach a result only through [`Self::aggregate_trips`].
pub struct BlindJoin {
    /// One for each vehicle bucket, which counts as one vehicle.
    batches: Vec<TripBatch>,
    min_vehicles: u32,
    /// The length of the catalog's list of checkpoints.
    pub checkpoint_count: usize,
    /// Whether a site's policy forbids the join, so that trips end at the sites' borders.
    pub is_refused: bool,
}

impl BlindJoin {
    /// Joins the trips whose consecutive passes are at most `trip_gap` apart. A job runs it at most once, and
    /// does not change its records before the last aggregate.
    pub fn run(
        catalog: &GlobalCatalog,
        health: &CheckpointHealth,
        trip_gap: Duration,
        job: &mut Job<'_>,
    ) -> Result<Self> {
        catalog.require_record_type::<Pass>()?;
        let has_several_sites = catalog.sites.len() > 1;
        let is_allowed = job.allows_disclosure(export::ExportPhase::DISCLOSURE);
        let site_tokens = if has_several_sites && is_allowed {
            job.run_round::<tokens::TokenPhase>(&trip_gap)?
        } else {
            Default::default()
        };
        let shared_tokens = tokens::SharedTokens::find(catalog, &site_tokens)?;
        drop(site_tokens);
        let selection = shared_tokens.build_selection(catalog, trip_gap);
        job.run_round::<tokens::SelectionPhase>(&selection)?;
        let mut batches = Vec::new();
        if shared_tokens.count > 0 {
            let resolutions =
                (0..catalog.checkpoints.len() as u32).map(|index| health.get_clock_resolution(index));
            let offset_step = resolutions.min().unwrap_or_default();
            let request =
                export::ExportRequest { trip_gap, is_masked: catalog.policy.masks_times, offset_step };
            let exports = job.run_round::<export::ExportPhase>(&request)?;
            batches = assembly::assemble_trips(catalog, &shared_tokens, &exports, &selection.trip_rules)?;
        }
        Ok(Self {
            batches,
            min_vehicles: catalog.policy.min_vehicles,
            checkpoint_count: catalog.checkpoints.len(),
            is_refused: has_several_sites && !is_allowed,
        })
    }

    /// Returns the aggregate of all trips. Each site suppresses its own part, and the coordinator suppresses the
    /// joined part at the highest threshold of the sites.
    pub fn aggregate_trips<A: TripAggregate>(&self, request: &A::Request, job: &mut Job<'_>) -> Result<A> {
        let mut aggregate = job.run_round::<TripPhase<A>>(request)?;
        let parts = self.batches.par_iter().map(|batch| A::from_trips(request, batch, self.min_vehicles));
        let joined = parts.reduce_with(|mut left, right| {
            left.merge_disjoint(right);
            left
        });
        if let Some(mut joined) = joined {
            joined.suppress_small_aggregates(self.min_vehicles);
            aggregate.merge_disjoint(joined);
        }
        Ok(aggregate)
    }

    /// Returns the number of passes that the sites exported.
    pub fn count_joined_passes(&self) -> usize {
        self.batches.iter().map(TripBatch::count_passes).sum()
    }
}
