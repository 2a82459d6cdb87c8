//! Exact counts of distinct vehicles.

use serde::{Deserialize, Serialize};

/// Whether an aggregate of `vehicle_count` distinct vehicles may leave a site with the threshold
/// `min_vehicles`.
#[inline]
pub fn meets_min_vehicles(vehicle_count: u64, min_vehicles: u32) -> bool {
    vehicle_count >= min_vehicles.into()
}

/// Counts distinct vehicles, identified by any key `V`. Equal keys must be added consecutively. Only the
/// count is serialized, so a counter in a partial discloses no key.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct VehicleCounter<V> {
    count: u32,
    #[serde(skip)]
    last_vehicle: Option<V>,
}

impl<V> Default for VehicleCounter<V> {
    fn default() -> Self {
        Self { count: 0, last_vehicle: None }
    }
}

impl<V: Copy + Ord> VehicleCounter<V> {
    /// Counts `vehicles`, which may be in any order.
    pub fn from_unordered(vehicles: impl Iterator<Item = V>) -> Self {
        let mut vehicles: Vec<V> = vehicles.collect();
        vehicles.sort_unstable();
        vehicles.into_iter().collect()
    }

    #[inline]
    pub fn add_vehicle(&mut self, vehicle: V) {
        self.count += u32::from(self.last_vehicle.replace(vehicle) != Some(vehicle));
    }

    /// Adds the count of `other`, which must have no vehicle in common with `self`.
    pub fn merge_disjoint(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
    }

    pub fn get_count(&self) -> u32 {
        self.count
    }

    pub fn has_at_least(&self, min_vehicles: u32) -> bool {
        meets_min_vehicles(self.count.into(), min_vehicles)
    }
}

/// Equal keys must be consecutive.
impl<V: Copy + Ord> FromIterator<V> for VehicleCounter<V> {
    fn from_iter<I: IntoIterator<Item = V>>(vehicles: I) -> Self {
        let mut counter = Self::default();
        vehicles.into_iter().for_each(|vehicle| counter.add_vehicle(vehicle));
        counter
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use myrmex_model::testing::make_seeded_config;

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn merged_count_matches_a_set(vehicles in prop::collection::vec(0..12u8, 0..30)) {
            let [mut counter, odd] = [0, 1].map(|parity| {
                VehicleCounter::from_unordered(vehicles.iter().filter(|&vehicle| vehicle % 2 == parity))
            });
            counter.merge_disjoint(odd);
            let expected = BTreeSet::from_iter(&vehicles).len() as u32;
            prop_assert_eq!(counter.get_count(), expected);
            prop_assert!(counter.has_at_least(expected) && !counter.has_at_least(expected + 1));
        }
    }
}
