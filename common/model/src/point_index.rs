//! Radius search among points in three dimensions, on an R-tree.

use rstar::primitives::GeomWithData;
use rstar::{AABB, RTree, SelectionFunction};

use crate::geometry::Cartesian;

type IndexedPoint = GeomWithData<[f64; 3], usize>;

/// A set of points from which radius queries remove their matches, so that clustering visits each point once.
pub struct PointIndex(RTree<IndexedPoint>);

impl PointIndex {
    /// Indexes the points that are present and finite. No query matches the others.
    pub fn new(points: &[Option<Cartesian>]) -> Self {
        let entries = points.iter().enumerate().filter_map(|(index, point)| {
            let Cartesian(coordinates) = (*point)?;
            coordinates.iter().all(|axis| axis.is_finite()).then(|| IndexedPoint::new(coordinates, index))
        });
        Self(RTree::bulk_load(entries.collect()))
    }

    /// Removes the points at most `radius` metres from `centre`. Yields each with its index in the list that
    /// [`Self::new`] received, in an unspecified order.
    pub fn drain_within(
        &mut self,
        centre: Cartesian,
        radius: f64,
    ) -> impl Iterator<Item = (usize, Cartesian)> {
        let matches = self.0.drain_with_selection_function(RadiusQuery { centre, radius });
        matches.map(|entry| (entry.data, Cartesian(*entry.geom())))
    }
}

/// Compares distances, where rstar's own query compares their squares and rounds differently at the boundary.
struct RadiusQuery {
    centre: Cartesian,
    radius: f64,
}

impl SelectionFunction<IndexedPoint> for RadiusQuery {
    fn should_unpack_parent(&self, bounds: &AABB<[f64; 3]>) -> bool {
        let nearest = std::array::from_fn(|axis| {
            self.centre.0[axis].max(bounds.lower()[axis]).min(bounds.upper()[axis])
        });
        self.centre.compute_distance(Cartesian(nearest)) <= self.radius
    }

    fn should_unpack_leaf(&self, entry: &IndexedPoint) -> bool {
        self.centre.compute_distance(Cartesian(*entry.geom())) <= self.radius
    }
}

/// Labels the connected components of the graph that links points at most `margin` metres apart.
///
/// Labels count from zero in order of first appearance. A `None` point is a component of its own, unless
/// `margin` is infinite.
pub fn label_connected_components(points: &[Option<Cartesian>], margin: f64) -> Vec<u32> {
    if margin.is_infinite() {
        return vec![0; points.len()];
    }
    let mut unvisited = PointIndex::new(points);
    let mut labels = vec![u32::MAX; points.len()];
    let mut component_count = 0;
    for first in 0..points.len() {
        if labels[first] != u32::MAX {
            continue;
        }
        labels[first] = component_count;
        let mut frontier = Vec::from_iter(points[first]);
        while let Some(current) = frontier.pop() {
            for (index, point) in unvisited.drain_within(current, margin) {
                labels[index] = component_count;
                frontier.extend((index != first).then_some(point));
            }
        }
        component_count += 1;
    }
    labels
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::geometry::Position;
    use crate::testing::make_seeded_config;

    #[test]
    fn chain_of_close_points_is_one_component() {
        let points = [0.0, 0.5, 0.002, 0.001].map(|lat| Some(Position { lon: 0.0, lat }.to_cartesian()));
        let points = [&points[..], &[None, None]].concat();
        assert_eq!(label_connected_components(&points, 150.0), [0, 1, 0, 0, 2, 3]);
        assert_eq!(label_connected_components(&points, 100.0), [0, 1, 2, 3, 4, 5]);
        assert_eq!(label_connected_components(&points, f64::INFINITY), [0; 6]);
    }

    /// Uses a coarse lattice, so that equal points and distances of exactly the radius occur.
    fn generate_point() -> impl Strategy<Value = Cartesian> {
        prop::array::uniform3(0..7i32).prop_map(|coordinates| Cartesian(coordinates.map(f64::from)))
    }

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn drained_points_match_a_linear_scan(
            mut points in prop::collection::vec(prop::option::weighted(0.9, generate_point()), 0..150),
            queries in prop::collection::vec((generate_point(), 0..40i32), 0..20),
        ) {
            let mut index = PointIndex::new(&points);
            for (centre, squared_radius) in queries {
                let radius = f64::from(squared_radius).sqrt();
                let is_near = |point: &mut Cartesian| centre.compute_distance(*point) <= radius;
                let numbered = points.iter_mut().enumerate();
                let expected = numbered.filter_map(|(index, point)| Some((index, point.take_if(is_near)?)));
                let mut actual = Vec::from_iter(index.drain_within(centre, radius));
                actual.sort_by_key(|entry| entry.0);
                prop_assert_eq!(actual, Vec::from_iter(expected));
            }
        }
    }
}
