//! Tests whether unordered records have at least `min_vehicles` distinct vehicles.
//!
//! A sample stores only the first `min_vehicles` distinct vehicles. Which ones are stored depends on the
//! order of the records, but the result of the test does not.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use myrmex_model::vehicle::Pseudonym;

/// Up to `min_vehicles` distinct vehicles. Every call on one sample must pass the same `min_vehicles`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VehicleSample<V = Pseudonym>(Vec<V>);

impl<V> Default for VehicleSample<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<V: PartialEq> VehicleSample<V> {
    /// Adds `vehicle` unless the sample has it or is full. Returns whether the sample is now full.
    #[inline]
    pub fn add_vehicle(&mut self, vehicle: V, min_vehicles: u32) -> bool {
        if !self.has_at_least(min_vehicles) && !self.0.contains(&vehicle) {
            self.0.push(vehicle);
        }
        self.has_at_least(min_vehicles)
    }

    pub fn merge_sample(&mut self, other: Self, min_vehicles: u32) {
        for vehicle in other.0 {
            self.add_vehicle(vehicle, min_vehicles);
        }
    }

    #[inline]
    pub fn has_at_least(&self, min_vehicles: u32) -> bool {
        self.0.len() >= min_vehicles as usize
    }
}

/// The handle of a list in a [`VehicleSamplePool`]. The default is the empty list.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct VehicleListId(u32);

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct ListNode {
    /// The low 32 bits of a pseudonym. A collision undercounts vehicles, which can only cause more
    /// suppression.
    vehicle: u32,
    previous: VehicleListId,
    length: u32,
}

/// Many samples, as linked lists in one allocation.
#[derive(Serialize, Deserialize)]
pub struct VehicleSamplePool {
    min_vehicles: u32,
    /// The nodes of all linked lists. Index 0 represents the empty list.
    #[serde(with = "myrmex_model::codec::verbatim")]
    nodes: Vec<ListNode>,
}

impl VehicleSamplePool {
    pub fn new(min_vehicles: u32) -> Self {
        Self { min_vehicles, nodes: vec![ListNode::default()] }
    }

    pub fn is_enabled(&self) -> bool {
        self.min_vehicles > 1
    }

    #[inline]
    pub fn add_vehicle(&mut self, list: &mut VehicleListId, vehicle: impl FnOnce() -> Pseudonym) {
        let length = self.nodes[list.0 as usize].length;
        if length < self.min_vehicles {
            let vehicle = vehicle().0 as u32;
            if self.list_vehicles(*list).all(|stored| stored != vehicle) {
                self.nodes.push(ListNode { vehicle, previous: *list, length: length + 1 });
                *list = VehicleListId(self.nodes.len() as u32 - 1);
            }
        }
    }

    /// Adds the vehicles of `source_list`, which belongs to `source`, to `list`.
    pub fn merge_list(&mut self, list: &mut VehicleListId, source: &Self, source_list: VehicleListId) {
        source
            .list_vehicles(source_list)
            .for_each(|vehicle| self.add_vehicle(list, || Pseudonym(vehicle.into())));
    }

    fn list_vehicles(&self, list: VehicleListId) -> impl Iterator<Item = u32> {
        let node = |list: VehicleListId| (list.0 > 0).then(|| self.nodes[list.0 as usize]);
        std::iter::successors(node(list), move |current| node(current.previous)).map(|node| node.vehicle)
    }

    /// Returns whether the union of `lists` has at least `min_vehicles` distinct vehicles.
    pub fn is_met_by(&self, lists: impl Iterator<Item = VehicleListId>) -> bool {
        let mut union = VehicleSample::default();
        lists
            .flat_map(|list| self.list_vehicles(list))
            .any(|vehicle| union.add_vehicle(vehicle, self.min_vehicles))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(myrmex_model::testing::make_seeded_config())]

        #[test]
        fn truncated_samples_match_exact_distinct_count(
            passes in prop::collection::vec((0..4usize, 0..7u64), 0..25),
            min_vehicles in 2..6u32,
        ) {
            let mut pool = VehicleSamplePool::new(min_vehicles);
            let mut lists = [VehicleListId::default(); 4];
            let mut samples: [VehicleSample; 4] = Default::default();
            for &(index, vehicle) in &passes {
                pool.add_vehicle(&mut lists[index], || Pseudonym(vehicle));
                samples[index].add_vehicle(Pseudonym(vehicle), min_vehicles);
            }
            let vehicles: BTreeSet<_> = passes.iter().filter(|pass| pass.0 < 2).map(|pass| pass.1).collect();
            let expected = vehicles.len() >= min_vehicles as usize;
            prop_assert_eq!(pool.is_met_by(lists[..2].iter().copied()), expected);
            let [mut union, second, ..] = samples;
            union.merge_sample(second, min_vehicles);
            prop_assert_eq!(union.has_at_least(min_vehicles), expected);
        }
    }
}
