//! Finds clocks that put a checkpoint's reads out of order.
//!
//! A displaced read at C falls at a random point of some other link from A to B. C then seems next to A for some
//! trips and next to B for others, although A and B are far apart.

use std::collections::BTreeSet;

use super::{Contradiction, ContradictionKind, LinkGraph, format_checkpoints};
use crate::shared::global_catalog::GlobalCatalog;
use myrmex_model::time::Duration;

/// Links are compared at this quantile of their travel times, which congestion and stops do not change.
const FREE_FLOW_QUANTILE: f64 = 0.1;

/// A route through a checkpoint is a shortcut if the link that skips it takes over this many times as long, plus
/// [`MARGIN`].
const MIN_TIME_RATIO: i64 = 2;
const MARGIN: Duration = Duration::from_seconds(30);

/// A checkpoint is blamed if its shortcuts have at least this many distinct sources and targets, and are one in
/// [`MAX_ROUTES_PER_SHORTCUT`] of the compared routes.
const MIN_ENDPOINTS: usize = 3;
const MAX_ROUTES_PER_SHORTCUT: usize = 20;

pub fn find_shortcuts(catalog: &GlobalCatalog, graph: &mut LinkGraph<'_>) -> Vec<Contradiction> {
    graph.blame_greedily(|graph, checkpoint| {
        let mut route_count = 0;
        let mut shortcuts = Vec::new();
        for (source, arriving) in graph.iter_incoming(checkpoint) {
            let arriving_time =
                arriving.get_quantile(FREE_FLOW_QUANTILE) + graph.get_resolution(source, checkpoint);
            for (target, leaving) in graph.iter_outgoing(checkpoint) {
                let Some(skipping) = graph.get_regular_link(source, target) else { continue };
                let route_time = arriving_time
                    + leaving.get_quantile(FREE_FLOW_QUANTILE)
                    + graph.get_resolution(checkpoint, target);
                route_count += 1;
                if skipping.get_quantile(FREE_FLOW_QUANTILE) > MIN_TIME_RATIO * route_time + MARGIN {
                    shortcuts.push([source, target]);
                }
            }
        }
        let [sources, targets] =
            [0, 1].map(|end| BTreeSet::from_iter(shortcuts.iter().map(|ends| ends[end])));
        if sources.len().min(targets.len()) < MIN_ENDPOINTS
            || shortcuts.len() * MAX_ROUTES_PER_SHORTCUT < route_count
        {
            return None;
        }
        let description = format!(
            "its reads are out of order with those of {}",
            format_checkpoints(catalog, sources.union(&targets).copied())
        );
        let kind = ContradictionKind::Clock;
        Some((
            shortcuts.len() as f64,
            Contradiction { checkpoint, kind, offset: None, is_site_wide: false, description },
        ))
    })
}
