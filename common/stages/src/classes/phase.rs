//! The rounds of MCR-ACA (Algorithm 4), as a phase.

use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Params;
use super::ant_colony::{AntRules, FIXED_POINT_SCALE};
use super::deltas::RoundPartial;
use super::local_state::NeighborhoodState;
use super::merge::{ClassAccumulator, Clustering, RoundReport};
use super::metric::DistanceMetric;
use super::micro_clusters::{Lattice, MicroClusterAggregate};
use crate::shared::global_catalog::GlobalCatalog;
use myrmex_engine::{
    Convergence, Disclosure, IterativePhase, LimitViolation, Partition, Partitioning, Phase, ReduceResult,
    Resolution,
};
use myrmex_model::format::{format_count, round_to_decimals};
use myrmex_model::time::{DAY, Duration, count_days_spanned};
use myrmex_model::{Error, Result};

/// The broadcast of one round.
#[derive(Clone, Serialize, Deserialize)]
pub struct RoundRequest {
    metric: DistanceMetric,
    rules: AntRules,
    /// The round number g, starting at 1.
    round: u32,
    /// The path budget d_g from the previous round, in 1/`FIXED_POINT_SCALE` of R.
    budget: u64,
}

pub struct AntColonyPhase {
    request: RoundRequest,
    max_rounds: u32,
    radius: f64,
    accumulator: ClassAccumulator,
    reports: Vec<RoundReport>,
    /// The displacement of the class centres in the latest round. `None` before the second round.
    last_movement: Option<f64>,
}

impl AntColonyPhase {
    /// Returns, by checkpoint index, the state that this phase stored at the partition's site.
    pub fn index_states_by_checkpoint<'a>(partition: &Partition<'a>) -> Vec<Option<&'a NeighborhoodState>> {
        let mut states = vec![None; partition.site.checkpoints.len()];
        for state in partition.get_phase_states::<Self>().iter().flatten() {
            state.list_checkpoints().for_each(|checkpoint| states[checkpoint as usize] = Some(state));
        }
        states
    }

    pub(super) fn new(params: &Params, catalog: GlobalCatalog) -> (Self, RoundRequest) {
        let metric = DistanceMetric::new(params, &catalog);
        let budget = params
            .ants
            .path_budget
            .map_or(u64::MAX, |budget| ((budget / params.radius).max(1.0) * FIXED_POINT_SCALE) as u64);
        let accumulator = ClassAccumulator::new(Lattice::new(&metric), Arc::new(catalog));
        let request = RoundRequest { metric, rules: AntRules::new(params), round: 1, budget };
        let phase = Self {
            request: request.clone(),
            max_rounds: params.max_rounds,
            radius: params.radius,
            accumulator,
            reports: Vec::new(),
            last_movement: None,
        };
        (phase, request)
    }
}

/// Fails if a peak would give a vehicle's time within a cycle that the selected records cover less than twice,
/// since that is a dated time. A time scale below the site's limit counts as a reveal, and is not checked here.
fn check_peaks_are_undated(metric: &DistanceMetric, partition: &Partition<'_>) -> Result<()> {
    let limit = Duration::from_minutes(partition.limits.min_vehicle_time_minutes.into());
    let is_limited =
        limit > Duration::ZERO && metric.plate > 0.0 && metric.get_radius_ms() >= limit.as_millis_f64();
    let min_day_count = metric.cycle.period().map_or(0, |period| 2 * (period / DAY));
    let day_count = count_days_spanned(&partition.site.days);
    if is_limited && i64::from(day_count) < min_day_count {
        let violation = LimitViolation {
            option: "the time range with --plate-weight",
            value: format_count(day_count, "day"),
            bound: format!("at least {min_day_count} days"),
            key: "min-vehicle-time-minutes",
        };
        return Err(Error::Invalid(violation.to_string()));
    }
    Ok(())
}

impl Phase for AntColonyPhase {
    const NAME: &str = "ants";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    const IS_STATEFUL: bool = true;
    type Broadcast = RoundRequest;
    type Partial = RoundPartial;
    type State = Vec<NeighborhoodState>;

    fn get_partitioning(_: &RoundRequest) -> Partitioning {
        Partitioning::CatalogOnly
    }

    /// If plates have a weight, a class identifies the vehicle at its peak.
    fn get_disclosure(request: &RoundRequest) -> Disclosure {
        if request.metric.plate > 0.0 { Disclosure::VehicleSummaries } else { Self::DISCLOSURE }
    }

    fn get_resolutions(RoundRequest { metric, .. }: &RoundRequest) -> Vec<Resolution> {
        metric.get_resolutions()
    }

    fn map(
        request: &RoundRequest,
        partition: &Partition<'_>,
        states: &mut Vec<NeighborhoodState>,
    ) -> Result<RoundPartial> {
        let RoundRequest { metric, rules, round, budget } = request;
        let site = partition.site;
        if states.is_empty() {
            check_peaks_are_undated(metric, partition)?;
            let lattice = Lattice::new(metric);
            let cluster_sets = Vec::from_iter(
                partition.compute_aggregate(&MicroClusterAggregate::new(&lattice, site))?.into_values(),
            );
            let cluster_sets = cluster_sets.into_par_iter().with_max_len(1);
            states.par_extend(
                cluster_sets.map(|set| NeighborhoodState::new(lattice.clone(), rules, site, set)),
            );
        }
        let partials = states.par_iter_mut().map(|state| {
            let (deltas, stats) = state.run_round(rules, *budget);
            RoundPartial { deltas: [((site.name.clone(), round - 1), deltas)].into(), stats }
        });
        Ok(partials.reduce(RoundPartial::default, |mut into, other| {
            into.merge_partial(other);
            into
        }))
    }

    fn combine(into: &mut RoundPartial, other: RoundPartial) {
        into.merge_partial(other);
    }
}

impl IterativePhase for AntColonyPhase {
    type Output = Clustering;

    fn reduce(
        &mut self,
        RoundPartial { deltas, stats }: RoundPartial,
    ) -> Result<ReduceResult<RoundRequest, Clustering>> {
        let RoundRequest { round, budget, .. } = self.request;
        for ((site, base_round), deltas) in deltas {
            if base_round + 1 != round {
                return Err(Error::Malformed(format!(
                    "{site} sent changes to round {base_round} in round {round}"
                )));
            }
            self.accumulator.apply_deltas(&site, deltas)?;
        }
        let movement = self.accumulator.merge_classes()?;
        self.reports.push(RoundReport {
            round,
            path_budget: (budget < u64::MAX).then(|| budget as f64 / FIXED_POINT_SCALE * self.radius),
            classes: self.accumulator.get_class_count(),
            put_down: stats.assigned,
            put_down_at_once: stats.assigned_without_step,
            abandoned: stats.abandoned,
            withheld: stats.suppressed,
            centres_moved: (round > 1).then(|| round_to_decimals(movement * self.radius, 9)),
        });

        // The paper's convergence test compares two displacements; a displacement of zero passes it
        // regardless of the previous one.
        let converged = round > 1 && movement <= self.last_movement.replace(movement).unwrap_or(0.0);
        if converged || round == self.max_rounds {
            return Ok(ReduceResult::Done(
                self.accumulator.build_clustering(std::mem::take(&mut self.reports), converged),
            ));
        }
        self.request.round += 1;
        self.request.budget =
            stats.min_abandoned_path_length.map_or(budget, |length| length.max(FIXED_POINT_SCALE as u64));
        Ok(ReduceResult::Round(self.request.clone()))
    }

    fn get_convergence(&self) -> Option<Convergence> {
        let value = self.last_movement? * self.radius;
        Some(Convergence { measure: "Movement of the class centres", value, goal: None })
    }
}
