//! Groups neighbouring checkpoints of all sites into zones, so that a site can disclose only an approximate
//! location.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::global_catalog::GlobalCatalog;
use myrmex_engine::SiteCatalog;
use myrmex_model::geometry::Cartesian;
use myrmex_model::point_index::PointIndex;
use myrmex_model::{Error, Result};

/// Covers the rounding error of a distance.
const TOLERANCE_METRES: f64 = 1.0;

struct Zone {
    centre: Option<Cartesian>,
    radius: f64,
}

pub struct Zones {
    zones: Vec<Zone>,
    /// By global checkpoint index.
    zone_indexes: Vec<u32>,
    pub plan: ZoneAssignment,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ZoneAssignment {
    /// For each site, the zone index of each of its checkpoints.
    sites: BTreeMap<String, Vec<u32>>,
    /// The Cartesian centre of each zone, by which a site verifies the zones' size.
    centres: Vec<Option<[f64; 3]>>,
}

impl ZoneAssignment {
    pub fn get_site_zones(&self, site: &SiteCatalog) -> Result<&[u32]> {
        site.get_site_entry(&self.sites, |zones| zones.len() == site.checkpoints.len()).map(Vec::as_slice)
    }

    /// Like [`Self::get_site_zones`], but fails if the zones locate a vehicle more precisely than those of
    /// `radius` metres under [`UnlocatedPolicy::SharedZone`]: each checkpoint must be within `radius` of its
    /// zone's centre, and the centres must be at least `radius` apart.
    pub fn get_verified_site_zones(&self, site: &SiteCatalog, radius: f64) -> Result<&[u32]> {
        let zones = self.get_site_zones(site)?;
        let get_centre = |zone: u32| self.centres.get(zone as usize).copied().flatten().map(Cartesian);
        let are_within_radius = zones.iter().zip(site.compute_positions()).all(|(&zone, position)| {
            match (get_centre(zone), position) {
                (Some(centre), Some(position)) => {
                    centre.compute_distance(position) <= radius + TOLERANCE_METRES
                }
                (centre, position) => centre == position,
            }
        });
        let centres: Vec<_> = BTreeSet::from_iter(zones).into_iter().map(|&zone| get_centre(zone)).collect();
        let are_separated = centres.iter().enumerate().all(|(index, centre)| {
            centres[..index].iter().all(|other| match centre.zip(*other) {
                Some((centre, other)) => centre.compute_distance(other) >= radius - TOLERANCE_METRES,
                None => centre != other,
            })
        });
        if are_within_radius && are_separated {
            return Ok(zones);
        }
        Err(Error::Malformed(format!("the zone assignment is finer than zones of radius {radius} m")))
    }
}

/// How checkpoints without a position are assigned to zones.
#[derive(Clone, Copy, PartialEq)]
pub enum UnlocatedPolicy {
    SharedZone,
    SeparateZones,
}

/// Returns the zones, and the zone index of each of `positions`.
fn assign_zones(
    positions: &[Option<Cartesian>],
    radius: f64,
    unlocated_policy: UnlocatedPolicy,
) -> (Vec<Zone>, Vec<u32>) {
    let mut unassigned = PointIndex::new(positions);
    let mut zones = Vec::new();
    let mut zone_indexes = vec![u32::MAX; positions.len()];
    for (checkpoint, &centre) in positions.iter().enumerate() {
        if zone_indexes[checkpoint] != u32::MAX {
            continue;
        }
        let zone_index = zones.len() as u32;
        let mut zone = Zone { centre, radius: 0.0 };
        zone_indexes[checkpoint] = zone_index;
        if let Some(centre) = centre {
            for (member, position) in unassigned.drain_within(centre, radius) {
                zone_indexes[member] = zone_index;
                zone.radius = zone.radius.max(centre.compute_distance(position));
            }
        } else if unlocated_policy == UnlocatedPolicy::SharedZone {
            let unlocated = (0..positions.len()).filter(|&member| positions[member].is_none());
            unlocated.for_each(|member| zone_indexes[member] = zone_index);
        }
        zones.push(zone);
    }
    (zones, zone_indexes)
}

impl Zones {
    /// Assigns each checkpoint to the first zone whose centre is within `radius` metres, or else makes it
    /// the centre of a new zone. They are taken in order of name, so that their sites do not affect the zones.
    pub fn new(catalog: &GlobalCatalog, radius: f64, unlocated_policy: UnlocatedPolicy) -> Self {
        let mut order = Vec::from_iter(0..catalog.checkpoints.len());
        order.sort_by_key(|&index| {
            (
                &catalog.checkpoints[index].name,
                catalog.positions[index].map(|position| position.0.map(f64::to_bits)),
            )
        });
        let positions = Vec::from_iter(order.iter().map(|&index| catalog.positions[index]));
        let (zones, ordered_indexes) = assign_zones(&positions, radius, unlocated_policy);
        let mut zone_indexes = vec![0; order.len()];
        order.iter().zip(ordered_indexes).for_each(|(&checkpoint, zone)| zone_indexes[checkpoint] = zone);
        let sites = catalog.sites.iter().map(|entry| {
            (
                entry.site.name.clone(),
                entry.checkpoints.iter().map(|&index| zone_indexes[index as usize]).collect(),
            )
        });
        let centres = zones.iter().map(|zone| zone.centre.map(|centre| centre.0)).collect();
        Self { zones, plan: ZoneAssignment { sites: sites.collect(), centres }, zone_indexes }
    }

    pub fn count_zones(&self) -> usize {
        self.zones.len()
    }

    /// Returns the zone index of each checkpoint of the global catalog.
    pub fn get_checkpoint_zones(&self) -> &[u32] {
        &self.zone_indexes
    }

    /// Validates zone indexes received from a site. The other methods require validated indexes.
    pub fn validate_indexes(&self, mut zones: impl Iterator<Item = u32>) -> Result<()> {
        let zone_count = self.zones.len();
        match zones.find(|&zone| zone as usize >= zone_count) {
            None => Ok(()),
            Some(zone) => Err(Error::Malformed(format!(
                "a site sent zone index {zone}, but the job has {zone_count} zones"
            ))),
        }
    }

    /// Returns the distance in metres between the centres of two zones.
    pub fn compute_centre_distance(&self, a: u32, b: u32) -> Option<f64> {
        Some(self.zones[a as usize].centre?.compute_distance(self.zones[b as usize].centre?))
    }

    /// Returns a lower bound in metres on the distance between a checkpoint of `a` and one of `b`.
    pub fn compute_min_distance(&self, a: u32, b: u32) -> f64 {
        let radii = self.zones[a as usize].radius + self.zones[b as usize].radius;
        self.compute_centre_distance(a, b).map_or(0.0, |metres| (metres - radii).max(0.0))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use myrmex_model::testing::make_seeded_config;

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn each_checkpoint_joins_the_first_zone_within_the_radius(
            points in prop::collection::vec(prop::option::weighted(0.9, [0..9i32, 0..9i32, 0..2i32]), 0..60),
            radius in (0..6i32).prop_map(f64::from),
            is_shared in any::<bool>(),
        ) {
            let positions = Vec::from_iter(points.iter().map(|point| Some(Cartesian((*point)?.map(f64::from)))));
            let mut expected_zones: Vec<(usize, f64)> = Vec::new();
            let mut expected_indexes = Vec::new();
            for (checkpoint, &position) in positions.iter().enumerate() {
                let compute_distance = |centre: usize| match (positions[centre], position) {
                    (Some(centre), Some(position)) => centre.compute_distance(position),
                    (None, None) if is_shared => 0.0,
                    _ => f64::INFINITY,
                };
                let index = expected_zones.iter().position(|zone| compute_distance(zone.0) <= radius);
                expected_indexes.push(index.unwrap_or(expected_zones.len()) as u32);
                match index.map(|index| &mut expected_zones[index]) {
                    Some(zone) => zone.1 = zone.1.max(compute_distance(zone.0)),
                    None => expected_zones.push((checkpoint, 0.0)),
                }
            }
            let policy = if is_shared { UnlocatedPolicy::SharedZone } else { UnlocatedPolicy::SeparateZones };
            let (zones, indexes) = assign_zones(&positions, radius, policy);
            prop_assert_eq!(indexes, expected_indexes);
            let expected_zones = Vec::from_iter(expected_zones.iter().map(|&(centre, radius)| (positions[centre], radius)));
            prop_assert_eq!(Vec::from_iter(zones.iter().map(|zone| (zone.centre, zone.radius))), expected_zones);
        }
    }
}
