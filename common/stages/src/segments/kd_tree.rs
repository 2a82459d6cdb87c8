//! APDS algorithm 2 on a k-d tree over all four features. Clustered segments are removed from the tree.
//!
//! The tree is written by hand because its metric is a weighted sum of four norms over twelve dimensions,
//! and because one traversal serves many query points. `PointIndex` does neither.

use super::features::{DistanceMetric, SegmentFeatures};

const LEAF_SIZE: usize = 16;

/// Smaller trees are built on one thread.
const MIN_PARALLEL_ITEMS: usize = 1 << 14;

/// Runs algorithm 2 on `segments` in the order given: the first unassigned segment takes its neighbours, and
/// their neighbours. Returns the indexes of each cluster, with the core segment first.
pub fn cluster_segments(segments: &[&SegmentFeatures], metric: &DistanceMetric, eps: f64) -> Vec<Vec<u32>> {
    let mut items: Vec<IndexedSegment> =
        segments.iter().zip(0..).map(|(&&features, index)| IndexedSegment { features, index }).collect();
    let mut root = KdNode::new(&mut items, metric);
    let mut query = RangeQuery { metric: *metric, eps: eps as f32, seeds: Vec::new(), matches: Vec::new() };
    let mut is_assigned = vec![false; segments.len()];
    let mut clusters = Vec::new();
    for (&&features, core) in segments.iter().zip(0..) {
        if is_assigned[core as usize] {
            continue;
        }
        query.seeds.clear();
        query.seeds.push(features);
        root.remove_matches(&mut query, 0);
        query.seeds.clear();
        query.seeds.extend(query.matches.iter().filter(|item| item.index != core).map(|item| item.features));
        root.remove_matches(&mut query, 0);
        let others = query.matches.drain(..).map(|item| item.index).filter(|&index| index != core);
        let members: Vec<u32> = std::iter::once(core).chain(others).collect();
        members.iter().for_each(|&index| is_assigned[index as usize] = true);
        clusters.push(members);
    }
    clusters
}

#[derive(Clone, Copy)]
struct IndexedSegment {
    features: SegmentFeatures,
    index: u32,
}

struct RangeQuery {
    metric: DistanceMetric,
    eps: f32,
    /// A stack: each node on the way down pushes those of its parent's seeds that can reach it.
    seeds: Vec<SegmentFeatures>,
    matches: Vec<IndexedSegment>,
}

struct KdNode<'a> {
    /// Bounding box of the remaining items, or `None` if there are none.
    bounds: Option<[SegmentFeatures; 2]>,
    content: NodeContent<'a>,
}

enum NodeContent<'a> {
    Leaf(&'a mut [IndexedSegment]),
    Branch(Box<[KdNode<'a>; 2]>),
}

fn merge_bounds(boxes: impl Iterator<Item = [SegmentFeatures; 2]>) -> Option<[SegmentFeatures; 2]> {
    boxes.reduce(|[low, high], other| [low.zip_with(&other[0], i32::min), high.zip_with(&other[1], i32::max)])
}

fn compute_bounds(items: &[IndexedSegment]) -> Option<[SegmentFeatures; 2]> {
    merge_bounds(items.iter().map(|item| [item.features; 2]))
}

impl<'a> KdNode<'a> {
    fn new(items: &'a mut [IndexedSegment], metric: &DistanceMetric) -> Self {
        let bounds = compute_bounds(items);
        let count = items.len();
        if count <= LEAF_SIZE {
            return Self { bounds, content: NodeContent::Leaf(items) };
        }
        let (axis, feature) = select_split_dimension(items, metric);
        items.select_nth_unstable_by_key(count / 2, |item| item.features.0[axis][feature]);
        let (low, high) = items.split_at_mut(count / 2);
        let children = match count {
            ..MIN_PARALLEL_ITEMS => (Self::new(low, metric), Self::new(high, metric)),
            _ => rayon::join(|| Self::new(low, metric), || Self::new(high, metric)),
        };
        Self { bounds, content: NodeContent::Branch(Box::new(children.into())) }
    }

    /// Moves the items within ε of any seed from index `first_seed` on to `query.matches`. Returns whether
    /// there were any.
    fn remove_matches(&mut self, query: &mut RangeQuery, first_seed: usize) -> bool {
        let Some(bounds) = &self.bounds else { return false };
        let metric = query.metric;
        let eps = query.eps;
        let seed_count = query.seeds.len();
        for seed in first_seed..seed_count {
            if metric.compute_distance_to_box(&query.seeds[seed], bounds) < eps {
                query.seeds.push(query.seeds[seed]);
            }
        }
        if query.seeds.len() == seed_count {
            return false;
        }
        let initial_match_count = query.matches.len();
        match &mut self.content {
            NodeContent::Branch(children) => {
                if children[0].remove_matches(query, seed_count)
                    | children[1].remove_matches(query, seed_count)
                {
                    self.bounds = merge_bounds(children.iter().filter_map(|child| child.bounds));
                }
            }
            NodeContent::Leaf(items) => {
                let mut remaining_count = items.len();
                for index in (0..remaining_count).rev() {
                    let item = &items[index];
                    if query.seeds[seed_count..]
                        .iter()
                        .any(|seed| metric.compute_distance(seed, &item.features) < eps)
                    {
                        query.matches.push(*item);
                        remaining_count -= 1;
                        items.swap(index, remaining_count);
                    }
                }
                if remaining_count < items.len() {
                    *items = &mut std::mem::take(items)[..remaining_count];
                    self.bounds = compute_bounds(items);
                }
            }
        }
        query.seeds.truncate(seed_count);
        query.matches.len() > initial_match_count
    }
}

/// Returns the (axis, feature) with the largest weighted spread in a sample of `items`. Unlike the extent of
/// the bounding box, this is robust to a single outlier.
fn select_split_dimension(items: &[IndexedSegment], metric: &DistanceMetric) -> (usize, usize) {
    let sample = || items.iter().step_by(items.len() / LEAF_SIZE).take(LEAF_SIZE);
    let mut spreads = [[0f32; 4]; 3];
    for (a, b) in sample().zip(sample().skip(1)) {
        let differences = a.features.0.as_flattened().iter().zip(b.features.0.as_flattened());
        for (spread, (a, b)) in spreads.as_flattened_mut().iter_mut().zip(differences) {
            *spread += (a.wrapping_sub(*b) as f32).abs();
        }
    }
    let weighted =
        |&(axis, feature): &(usize, usize)| spreads[axis][feature] * metric.weights_per_unit[feature];
    let dimensions = (0..12).map(|dimension| (dimension / 4, dimension % 4));
    dimensions.max_by(|a, b| weighted(a).total_cmp(&weighted(b))).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::params::FeatureWeights;
    use super::*;
    use myrmex_model::geometry::Cartesian;
    use myrmex_model::testing::make_seeded_config;

    /// Reference implementation that follows the paper line by line, with a linear scan for each region
    /// query.
    fn cluster_reference(segments: &[SegmentFeatures], metric: &DistanceMetric, eps: f32) -> Vec<Vec<u32>> {
        let region_query = |line: u32, is_assigned: &mut [bool]| {
            let is_near =
                |other: usize| metric.compute_distance(&segments[line as usize], &segments[other]) < eps;
            let neighbours: Vec<usize> =
                (0..segments.len()).filter(|&other| !is_assigned[other] && is_near(other)).collect();
            neighbours.iter().for_each(|&other| is_assigned[other] = true);
            Vec::from_iter(neighbours.into_iter().map(|other| other as u32))
        };
        let mut is_assigned = vec![false; segments.len()];
        let mut clusters = Vec::new();
        for line in 0..segments.len() as u32 {
            if !is_assigned[line as usize] {
                let seeds = region_query(line, &mut is_assigned);
                let mut cluster = seeds.clone();
                seeds.iter().for_each(|&seed| cluster.extend(region_query(seed, &mut is_assigned)));
                cluster.sort_unstable();
                clusters.push(cluster);
            }
        }
        clusters
    }

    /// Uses a coarse lattice, so that equal features and distances of exactly ε occur.
    fn generate_features() -> impl Strategy<Value = SegmentFeatures> {
        (prop::array::uniform2(0..30i32), prop::array::uniform2(-3..4i32), 0..3i32, 0..2i32).prop_map(
            |([x, y], [east, north], speed, winding)| {
                let create_point =
                    |x: i32, y: i32| Cartesian([4e6 + f64::from(100 * x), f64::from(100 * y), 0.0]);
                SegmentFeatures::new(
                    create_point(x, y),
                    create_point(x + east, y + north),
                    [f64::from(10 * speed); 3],
                    f64::from(80 * winding),
                )
            },
        )
    }

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn kd_tree_clusters_match_reference(
            segments in prop::collection::vec(generate_features(), 0..400),
            [location_weight, direction_weight, speed_weight, angle_weight]
                in prop::array::uniform4(prop::sample::select(&[0.0, 0.25, 1.0, 1.0][..])),
            eps in prop::sample::select(&[1.0, 100.0, 200.0, 500.0, 800.0][..]),
        ) {
            let metric = DistanceMetric::new(&FeatureWeights { location_weight, direction_weight, speed_weight, angle_weight });
            let mut clusters = cluster_segments(&Vec::from_iter(&segments), &metric, eps);
            clusters.iter_mut().for_each(|members| members[1..].sort_unstable());
            prop_assert_eq!(clusters, cluster_reference(&segments, &metric, eps as f32));
        }
    }
}
