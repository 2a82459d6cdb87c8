//! Agglomerative clustering of significant pairs into groups that may overlap.

use std::collections::{BTreeMap, BTreeSet};

use super::pair::Pair;
use myrmex_model::vehicle::Pseudonym;

/// Merges `links` in the order given. Two groups merge only if at least `min_density` of the pairs across
/// them satisfy `is_associated`; a `min_density` of 0 gives the connected components.
///
/// Groups are in the order of their first links, and their members are sorted.
pub fn build_groups(
    links: &[Pair],
    min_density: f64,
    is_associated: impl Fn(Pair) -> bool,
) -> Vec<Vec<Pseudonym>> {
    let mut groups: Vec<BTreeSet<Pseudonym>> = Vec::new();
    let mut memberships: BTreeMap<Pseudonym, BTreeSet<usize>> = BTreeMap::new();
    let can_merge = |a: &BTreeSet<Pseudonym>, b: &BTreeSet<Pseudonym>| {
        let cross_pairs = || {
            a.difference(b).flat_map(|&a_only| b.difference(a).map(move |&b_only| Pair::new(a_only, b_only)))
        };
        min_density == 0.0
            || cross_pairs().filter(|&pair| is_associated(pair)).count() as f64
                >= min_density * cross_pairs().count() as f64
    };
    for &Pair([a, b]) in links {
        let get_groups = |vehicle| memberships.get(&vehicle).into_iter().flatten();
        if get_groups(a).any(|&group| groups[group].contains(&b)) {
            continue;
        }
        let mut target = groups.len();
        let adjacent_groups: BTreeSet<usize> = get_groups(a).chain(get_groups(b)).copied().collect();
        groups.push([a, b].into());
        for vehicle in [a, b] {
            memberships.entry(vehicle).or_default().insert(target);
        }
        for adjacent in adjacent_groups {
            if can_merge(&groups[target], &groups[adjacent]) {
                let source = target.max(adjacent);
                target = target.min(adjacent);
                for vehicle in std::mem::take(&mut groups[source]) {
                    let membership = memberships.entry(vehicle).or_default();
                    membership.remove(&source);
                    membership.insert(target);
                    groups[target].insert(vehicle);
                }
            }
        }
    }
    groups.into_iter().filter(|group| !group.is_empty()).map(Vec::from_iter).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn build_pairs(ids: &[(u64, u64)]) -> Vec<Pair> {
        ids.iter().map(|&(a, b)| Pair::new(Pseudonym(a), Pseudonym(b))).collect()
    }

    #[test]
    fn a_vehicle_in_two_cliques_is_in_two_groups() {
        let links = build_pairs(&[(1, 2), (3, 4), (2, 3), (1, 3), (4, 5), (3, 5)]);
        let groups = build_groups(&links, 0.6, |pair| links.contains(&pair));
        assert_eq!(groups, [[1, 2, 3].map(Pseudonym), [3, 4, 5].map(Pseudonym)]);
    }

    proptest! {
        #![proptest_config(myrmex_model::testing::make_seeded_config())]

        #[test]
        fn every_link_lies_in_a_group_and_full_density_gives_cliques(
            link_ids in prop::collection::vec((0..5u64, 5..9u64), 0..12),
            other_ids in prop::collection::vec((0..9u64, 0..9u64), 0..30),
        ) {
            let links = build_pairs(&link_ids);
            let associated = build_pairs(&[link_ids, other_ids].concat());
            let groups = build_groups(&links, 1.0, |pair| associated.contains(&pair));
            let grouped: Vec<Pair> = groups.iter().flat_map(|group| Pair::enumerate_all(group)).collect();
            prop_assert!(links.iter().all(|link| grouped.contains(link)));
            prop_assert!(grouped.iter().all(|pair| associated.contains(pair)));
            let mut members = build_groups(&links, 0.0, |_| false).concat();
            members.sort();
            prop_assert!(members.array_windows().all(|[a, b]| a != b));
        }
    }
}
