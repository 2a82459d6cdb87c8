//! The coarse locations by which sites report presence. A region is a zone, or all checkpoints of one site that have
//! no position.

use std::collections::BTreeMap;

use super::conflict_rule::{CheckpointProfile, MAX_SPEEDUP};
use super::params::CorrectionParams;
use super::travel_coordinates::TravelCoordinates;
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::zones::Zones;
use myrmex_model::Result;
use myrmex_model::time::Duration;

pub const ZONE_RADIUS_METRES: f64 = 10_000.0;

pub struct Regions<'a> {
    pub zones: &'a Zones,
    /// By site name, the region of the checkpoints without a position.
    pub site_regions: BTreeMap<String, u32>,
    /// The regions below this index are zones.
    first_site_region: u32,
    /// For each region, a bounding box in each component of the links.
    boxes: BTreeMap<u32, BTreeMap<u32, TravelCoordinates>>,
}

impl<'a> Regions<'a> {
    pub fn new(catalog: &GlobalCatalog, zones: &'a Zones, profiles: &[CheckpointProfile]) -> Result<Self> {
        let first_site_region = catalog.checkpoints.len() as u32;
        let mut regions =
            Self { zones, site_regions: BTreeMap::new(), first_site_region, boxes: BTreeMap::new() };
        for (entry, site_region) in catalog.sites.iter().zip(first_site_region..) {
            regions.site_regions.insert(entry.site.name.clone(), site_region);
            for (&checkpoint, &zone) in entry.checkpoints.iter().zip(zones.plan.get_site_zones(&entry.site)?)
            {
                let Some(coordinates) = &profiles[checkpoint as usize].coordinates else { continue };
                let region =
                    if catalog.positions[checkpoint as usize].is_some() { zone } else { site_region };
                let boxes = regions.boxes.entry(region).or_default();
                boxes.entry(coordinates.component).or_insert(*coordinates).extend_to(coordinates);
            }
        }
        Ok(regions)
    }

    /// Validates region indexes received from a site. The other methods require validated indexes.
    pub fn validate_indexes(&self, regions: impl Iterator<Item = u32>) -> Result<()> {
        let site_regions = self.first_site_region..self.first_site_region + self.site_regions.len() as u32;
        self.zones.validate_indexes(regions.filter(|region| !site_regions.contains(region)))
    }

    fn are_zones(&self, a: u32, b: u32) -> bool {
        a.max(b) < self.first_site_region
    }

    /// Returns a lower bound in metres on the distance between a checkpoint of `a` and one of `b`.
    pub fn compute_min_distance(&self, a: u32, b: u32) -> f64 {
        if self.are_zones(a, b) { self.zones.compute_min_distance(a, b) } else { 0.0 }
    }

    /// Returns the least possible travel time from a checkpoint of `a` to one of `b`.
    pub fn compute_min_time(&self, params: &CorrectionParams, a: u32, b: u32) -> Duration {
        if self.are_zones(a, b) {
            return params.get_min_travel_time(self.zones.compute_min_distance(a, b));
        }
        let box_pairs =
            self.boxes.get(&a).zip(self.boxes.get(&b)).into_iter().flat_map(|(a_boxes, b_boxes)| {
                a_boxes.iter().filter_map(|(component, a_box)| Some((a_box, b_boxes.get(component)?)))
            });
        box_pairs.map(|(a_box, b_box)| a_box.compute_min_time(b_box) / MAX_SPEEDUP).max().unwrap_or_default()
    }
}
