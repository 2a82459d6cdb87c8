//! Blames whole sites, which takes precedence over blaming many of their checkpoints.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{Contradiction, ContradictionKind, LinkGraph};
use crate::shared::global_catalog::GlobalCatalog;
use myrmex_model::time::Duration;

/// The contradicting links have at least this many distinct ends within the site, and as many outside it.
const MIN_ENDPOINTS: usize = 3;

/// The links between a site and the other sites that contradict it.
pub struct SiteEvidence {
    /// The end within the site, and the other end.
    pub links: Vec<[u32; 2]>,
    pub kind: ContradictionKind,
    pub offset: Option<Duration>,
    pub description: String,
}

/// Blames sites in descending order of evidence, the smaller of two first, and removes their links to other sites.
/// `evaluate` takes a site's name and checkpoints.
pub fn blame_sites(
    catalog: &GlobalCatalog,
    graph: &mut LinkGraph<'_>,
    evaluate: impl Fn(&LinkGraph<'_>, &str, &BTreeSet<u32>) -> Option<SiteEvidence>,
) -> Vec<Contradiction> {
    let members =
        Vec::from_iter(catalog.sites.iter().map(|entry| BTreeSet::from_iter(entry.checkpoints.clone())));
    let evaluate_site = |graph: &LinkGraph<'_>, site: usize| {
        evaluate(graph, &catalog.sites[site].site.name, &members[site]).filter(|evidence| {
            (0..2).all(|end| {
                BTreeSet::from_iter(evidence.links.iter().map(|ends| ends[end])).len() >= MIN_ENDPOINTS
            })
        })
    };
    let mut suspects = Vec::from_iter((0..members.len()).filter_map(|site| {
        Some((Reverse(evaluate_site(graph, site)?.links.len()), members[site].len(), site))
    }));
    suspects.sort_unstable();
    let mut contradictions = Vec::new();
    for (_, _, site) in suspects {
        let Some(SiteEvidence { kind, offset, description, .. }) = evaluate_site(graph, site) else {
            continue;
        };
        for &checkpoint in &members[site] {
            graph.remove_links(checkpoint, |neighbour| !members[site].contains(&neighbour));
            let description = description.clone();
            contradictions.push(Contradiction { checkpoint, kind, offset, is_site_wide: true, description });
        }
    }
    contradictions
}
