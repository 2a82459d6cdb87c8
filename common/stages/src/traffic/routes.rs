//! The routes of space-time diagrams: the one that the user names, and the likeliest one of each flow.

use foldhash::HashMap;
use petgraph::algo::astar;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::links::Link;
use myrmex_model::record::normalise_label;
use myrmex_model::suggestions::suggest_checkpoints;
use myrmex_model::{Error, Result};

/// A name in `--route` has at most this many parts between commas.
const MAX_NAME_PARTS: usize = 8;

/// Looks up checkpoints by their names in any case.
pub struct CheckpointNames<'a> {
    catalog: &'a GlobalCatalog,
    indexes: HashMap<String, Vec<u32>>,
}

impl<'a> CheckpointNames<'a> {
    pub fn new(catalog: &'a GlobalCatalog) -> Self {
        let mut indexes = HashMap::<_, Vec<_>>::default();
        for (checkpoint, index) in catalog.checkpoints.iter().zip(0..) {
            indexes.entry(normalise_label(&checkpoint.name)).or_default().push(index);
        }
        Self { catalog, indexes }
    }

    /// `subject` is what has the name, for the error message.
    pub fn find_index(&self, name: &str, subject: &str) -> Result<u32> {
        let cause = match self.indexes.get(&normalise_label(name)).map(Vec::as_slice) {
            Some(&[index]) => return Ok(index),
            Some(_) => "several sites have: give --shared-checkpoints if it is one place".into(),
            None => {
                let known_names = self.catalog.checkpoints.iter().map(|checkpoint| checkpoint.name.as_str());
                format!("no site has: {}", suggest_checkpoints(name, known_names))
            }
        };
        Err(Error::Invalid(format!("a {subject} names the checkpoint \"{}\", which {cause}", name.trim())))
    }
}

pub fn resolve_route(route: &[String], catalog: &GlobalCatalog) -> Result<Vec<u32>> {
    let names = CheckpointNames::new(catalog);
    let mut checkpoints = Vec::new();
    let mut parts = route;
    while !parts.is_empty() {
        // The option is split at commas, which a name may contain.
        let is_name =
            |&count: &usize| names.indexes.contains_key(&normalise_label(&parts[..count].join(",")));
        let part_count = (2..=parts.len().min(MAX_NAME_PARTS)).rfind(is_name).unwrap_or(1);
        checkpoints.push(names.find_index(&parts[..part_count].join(","), "--route")?);
        parts = &parts[part_count..];
    }
    Ok(checkpoints)
}

/// The links as a graph. An edge costs −ln of its share of the legs from its source.
pub struct RouteFinder(DiGraph<(), f64>);

impl RouteFinder {
    pub fn new(links: &[Link], checkpoint_count: usize) -> Self {
        let mut graph = DiGraph::with_capacity(checkpoint_count, links.len());
        let nodes = Vec::from_iter((0..checkpoint_count).map(|_| graph.add_node(())));
        let mut leg_counts = vec![0; checkpoint_count];
        links.iter().for_each(|link| leg_counts[link.source as usize] += link.travel_times.count_trips());
        for link in links {
            let share =
                link.travel_times.count_trips() as f64 / leg_counts[link.source as usize].max(1) as f64;
            graph.add_edge(nodes[link.source as usize], nodes[link.target as usize], -share.ln());
        }
        Self(graph)
    }

    /// Returns the checkpoints from `origin` to `destination`, or none if no links connect them.
    pub fn find_likeliest_route(&self, origin: u32, destination: u32) -> Vec<u32> {
        let is_destination = |node: NodeIndex| node.index() == destination as usize;
        let path = astar(&self.0, origin.into(), is_destination, |edge| *edge.weight(), |_| 0.0);
        path.map_or_default(|(_, nodes)| nodes.iter().map(|node| node.index() as u32).collect())
    }
}
