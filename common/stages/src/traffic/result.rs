//! All that `traffic` has found, from which its tables, summary and charts are built.

use std::cmp::Reverse;

use super::delays::Delay;
use super::distances::Distances;
use super::params::Params;
use super::trip_times::TripTimes;
use super::volume_table::VolumeTable;
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::health::CheckpointHealth;
use crate::shared::links::Link;
use crate::shared::neighbour_check::Contradiction;
use myrmex_model::format::round_to_decimals;
use myrmex_model::time::Duration;

pub struct TrafficResult {
    pub params: Params,
    pub catalog: GlobalCatalog,
    /// By checkpoint index: the name of its site.
    pub checkpoint_sites: Vec<String>,
    pub health: CheckpointHealth,
    pub contradictions: Vec<Contradiction>,
    pub distances: Distances,
    /// The checkpoints of `--route`.
    pub chosen_route: Vec<u32>,
    pub volumes: VolumeTable,
    pub times: TripTimes,
    /// Both lists have the most trips first. The source and target of a flow are its origin and destination.
    pub links: Vec<Link>,
    pub flows: Vec<Link>,
    pub delays: Vec<Delay>,
    pub joined_pass_count: usize,
    pub is_join_refused: bool,
}

pub fn sort_by_trips(mut links: Vec<Link>) -> Vec<Link> {
    links.sort_by_key(|link| Reverse(link.travel_times.count_trips()));
    links
}

impl TrafficResult {
    pub fn get_name(&self, checkpoint: u32) -> &str {
        &self.catalog.checkpoints[checkpoint as usize].name
    }

    pub fn get_site_name(&self, checkpoint: u32) -> &str {
        &self.checkpoint_sites[checkpoint as usize]
    }

    pub fn format_pair(&self, source: u32, target: u32) -> String {
        format!("{} > {}", self.get_name(source), self.get_name(target))
    }

    /// Whether a slot without a count may have had a few vehicles.
    pub fn is_suppressing(&self) -> bool {
        self.catalog.policy.min_vehicles > 1
    }

    /// Returns `None` if the distance is unknown or `travel_time` is zero.
    pub fn compute_kmh(&self, source: u32, target: u32, travel_time: Duration) -> Option<f64> {
        let metres = self.distances.get_metres(source, target).filter(|_| travel_time > Duration::ZERO)?;
        Some(round_to_decimals(3.6 * metres / travel_time.as_seconds_f64(), 1))
    }
}
