//! The ant colony of one block of micro-clusters: equations 1, 3 and 4, and Algorithm 1.
//!
//! All records of a micro-cluster have the same neighbours, so one ant represents them all. An ant only
//! follows the edge to the densest neighbour. Pheromone is therefore stored for that edge alone; every other
//! edge has the initial value of 1, reduced by evaporation.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::metric::DistanceMetric;
use super::params::Params;

/// Distances and densities are integer multiples of 1/`FIXED_POINT_SCALE`, so that their sums do not depend
/// on the order of addition.
pub const FIXED_POINT_SCALE: f64 = 65536.0;

/// The minimum number of micro-clusters that justifies a parallel task.
const MIN_CLUSTERS_PER_TASK: usize = 16_384;

/// The ants' parameters, with λ in units of R.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AntRules {
    pub lambda: f64,
    alpha: f64,
    beta: f64,
    p0: f64,
    rho: f64,
    deposit: f64,
    min_density: f64,
    ant_count: u32,
}

impl AntRules {
    pub fn new(params: &Params) -> Self {
        let ants = &params.ants;
        Self {
            lambda: ants.lambda.map_or(1.0, |lambda| lambda / params.radius),
            alpha: ants.alpha,
            beta: ants.beta,
            p0: ants.p0,
            rho: ants.rho,
            deposit: ants.deposit,
            min_density: ants.min_density,
            ant_count: ants.ants,
        }
    }
}

/// One micro-cluster in the pheromone graph.
#[derive(Clone, Copy)]
pub struct GraphNode {
    /// The index of the densest neighbour, or of this node if it is a density peak.
    next: u32,
    /// The index of the peak that the `next` edges lead to. It identifies the class.
    pub peak: u32,
    /// The length of the edge to `next`, in 1/`FIXED_POINT_SCALE` of R.
    edge_length: u32,
    pub density: f32,
    /// The sum of f^β over all other neighbours, divided by f^β of `next`.
    competitor_ratio: f32,
    /// τ on the edge to `next`.
    pheromone: f32,
    /// Whether the latest round assigned this node's records to their class.
    pub is_assigned: bool,
}

/// The result of one round for the records of a micro-cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WalkResult {
    pub is_assigned: bool,
    /// The distance that the ant walked, in 1/`FIXED_POINT_SCALE` of R.
    pub path_length: u64,
}

pub struct PheromoneGraph {
    pub nodes: Vec<GraphNode>,
    /// τ on the edges that no ant follows.
    unused_edge_pheromone: f64,
}

impl PheromoneGraph {
    /// Computes the densities, edges and peaks. `times` must be ascending. Of two micro-clusters of equal
    /// density, the earlier counts as denser.
    pub fn new(
        metric: &DistanceMetric,
        rules: &AntRules,
        times: &[f64],
        record_counts: &[u32],
        attribute_distance_squared: impl Fn(usize, usize) -> f64 + Copy,
    ) -> Self {
        let mut density: Vec<u64> =
            record_counts.iter().map(|&count| u64::from(count) * FIXED_POINT_SCALE as u64).collect();
        let similarity_slope = FIXED_POINT_SCALE / rules.lambda;
        metric.for_each_pair(times, attribute_distance_squared, |a, b, distance| {
            let similarity = u64::from((FIXED_POINT_SCALE - distance * similarity_slope + 0.5) as u32);
            density[a] += similarity * u64::from(record_counts[b]);
            density[b] += similarity * u64::from(record_counts[a]);
        });

        let scores: Vec<f64> = density
            .iter()
            .map(|&density| compute_power(density as f64 / FIXED_POINT_SCALE, rules.beta))
            .collect();
        let mut totals = vec![0.0; times.len()];
        let mut best: Vec<(u32, u32)> = (0..times.len() as u32).map(|index| (index, 0)).collect();
        let rank = |index: usize| u128::from(density[index]) << 32 | u128::from(!(index as u32));
        metric.for_each_pair(times, attribute_distance_squared, |a, b, distance| {
            for (from, to) in [(a, b), (b, a)] {
                totals[from] += scores[to];
                let denser = rank(to) > rank(best[from].0 as usize);
                let path = (to as u32, ((distance * FIXED_POINT_SCALE + 0.5) as u32).max(1));
                best[from] = std::hint::select_unpredictable(denser, path, best[from]);
            }
        });

        let nodes = best.iter().enumerate().map(|(index, &(next, edge_length))| GraphNode {
            next,
            peak: next,
            edge_length,
            density: (density[index] as f64 / FIXED_POINT_SCALE) as f32,
            competitor_ratio: (totals[index] / scores[next as usize] - 1.0).max(0.0) as f32,
            pheromone: 1.0,
            is_assigned: false,
        });
        let mut nodes: Vec<GraphNode> = nodes.collect();
        for index in 0..nodes.len() {
            while nodes[nodes[index].peak as usize].peak != nodes[index].peak {
                nodes[index].peak = nodes[nodes[index].peak as usize].peak;
            }
        }
        Self { nodes, unused_edge_pheromone: 1.0 }
    }

    /// Runs one round: walks the ant of every node until it stops or has covered `budget`, then updates the
    /// pheromone.
    pub fn run_round(&mut self, rules: &AntRules, budget: u64) -> Vec<WalkResult> {
        let stops: Vec<bool> = (0..self.nodes.len()).map(|index| self.should_stop_at(index, rules)).collect();
        let min_task_size = self.nodes.len().div_ceil(rules.ant_count as usize).max(MIN_CLUSTERS_PER_TASK);
        let ants = (0..self.nodes.len()).into_par_iter().with_min_len(min_task_size);
        let walk_results = ants.map(|index| self.walk_ant(index, &stops, rules, budget)).collect();

        let retention = 1.0 - rules.rho;
        self.unused_edge_pheromone *= retention;
        for (node, stops) in self.nodes.iter_mut().zip(stops) {
            // An edge is followed exactly when the ant of its source node does not stop there.
            node.pheromone =
                (retention * f64::from(node.pheromone) + if stops { 0.0 } else { rules.deposit }) as f32;
        }
        walk_results
    }

    /// Returns whether an ant stops at this node: it is a peak, or the probability of the best neighbour
    /// (equation 3) is at least p₀.
    fn should_stop_at(&self, index: usize, rules: &AntRules) -> bool {
        let node = &self.nodes[index];
        // If all pheromone has evaporated, the edges have equal weight again.
        let pheromone_ratio =
            if node.pheromone > 0.0 { self.unused_edge_pheromone / f64::from(node.pheromone) } else { 1.0 };
        let odds_against = f64::from(node.competitor_ratio) * compute_power(pheromone_ratio, rules.alpha);
        node.next as usize == index || 1.0 >= rules.p0 * (1.0 + odds_against)
    }

    fn walk_ant(&self, from: usize, stops: &[bool], rules: &AntRules, budget: u64) -> WalkResult {
        let mut current = from;
        let mut path_length = 0;
        while !stops[current] && path_length < budget {
            path_length += u64::from(self.nodes[current].edge_length);
            current = self.nodes[current].next as usize;
        }
        let peak = &self.nodes[self.nodes[from].peak as usize];
        WalkResult {
            is_assigned: stops[current] && f64::from(peak.density) >= rules.min_density,
            path_length,
        }
    }
}

/// `powf` with fast paths for the exponents 1 and 2.
fn compute_power(base: f64, exponent: f64) -> f64 {
    match exponent {
        1.0 => base,
        2.0 => base * base,
        _ => base.powf(exponent),
    }
}
