//! Finds the checkpoints whose clock or position contradicts the travel times to their neighbours.
//!
//! Three tests run in turn on the `link_graph`. Each blames the checkpoint with the most evidence, removes its links,
//! and repeats, so that a fault does not also implicate the neighbours.
//!
//! 1. `asymmetry`: the two directions of several links differ by the same offset.
//! 2. `shortcuts`: trips through the checkpoint seem far faster than trips that skip it.
//! 3. `speeds`: its links imply speeds that no other link has. Only this test needs distances.
//!
//! The first and the last test also apply to whole `sites`.

mod asymmetry;
mod link_graph;
mod shortcuts;
mod sites;
mod speeds;
#[cfg(test)]
mod tests;

pub(crate) use link_graph::LinkGraph;

use super::global_catalog::GlobalCatalog;
use super::links::Link;
use super::presentation::format_name_list;
use myrmex_model::time::{Duration, MINUTE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContradictionKind {
    Position,
    Clock,
    /// On a one-way road, both faults lengthen one link and shorten the next.
    PositionOrClock,
}

impl ContradictionKind {
    pub fn get_label(self) -> &'static str {
        match self {
            Self::Position => "position",
            Self::Clock => "clock",
            Self::PositionOrClock => "position or clock",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Contradiction {
    pub checkpoint: u32,
    pub kind: ContradictionKind,
    /// How far the clock is ahead. For [`ContradictionKind::PositionOrClock`], if the clock is the cause.
    pub offset: Option<Duration>,
    /// Whether all checkpoints of its site have this fault. Each of them is listed.
    pub is_site_wide: bool,
    /// The evidence, as a clause whose subject is the checkpoint: "its clock is about 7 minutes ahead of A, B, C".
    pub description: String,
}

/// Returns the fewest checkpoints that explain the contradictions among `links`, in ascending order. `get_metres`
/// returns the distance from one checkpoint to another, and `get_resolution` the step of a checkpoint's timestamps.
pub fn find_contradictions(
    catalog: &GlobalCatalog,
    links: &[Link],
    get_metres: &dyn Fn(u32, u32) -> Option<f64>,
    get_resolution: &dyn Fn(u32) -> Duration,
) -> Vec<Contradiction> {
    remove_contradictions(
        catalog,
        &mut LinkGraph::new(links, catalog.checkpoints.len(), get_resolution),
        get_metres,
    )
}

/// Like [`find_contradictions`], and leaves in `graph` only the links whose travel times can be trusted.
pub(crate) fn remove_contradictions(
    catalog: &GlobalCatalog,
    graph: &mut LinkGraph<'_>,
    get_metres: &dyn Fn(u32, u32) -> Option<f64>,
) -> Vec<Contradiction> {
    let mut contradictions = asymmetry::find_site_offsets(catalog, graph);
    contradictions.extend(speeds::find_site_speeds(catalog, graph, get_metres));
    contradictions.extend(asymmetry::find_checkpoint_offsets(catalog, graph));
    contradictions.extend(shortcuts::find_shortcuts(catalog, graph));
    contradictions.extend(speeds::find_checkpoint_speeds(catalog, graph, get_metres));
    contradictions.sort_by_key(|contradiction| contradiction.checkpoint);
    contradictions
}

/// Returns "about 7 minutes ahead of" or "about 7 minutes behind".
pub(crate) fn format_offset(offset: Duration) -> String {
    let minutes = myrmex_model::format::format_count((offset.abs() + MINUTE / 2) / MINUTE, "minute");
    format!("about {minutes} {}", if offset > Duration::ZERO { "ahead of" } else { "behind" })
}

fn format_checkpoints(catalog: &GlobalCatalog, checkpoints: impl IntoIterator<Item = u32>) -> String {
    let names = checkpoints.into_iter().map(|index| catalog.checkpoints[index as usize].name.clone());
    format_name_list(names.collect())
}
