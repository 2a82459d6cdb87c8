//! Decides whether two reads of one plate are too close in time. Sites and the coordinator apply the same rule.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::params::CorrectionParams;
use super::travel_coordinates::{TravelCoordinates, learn_coordinates};
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::links::Link;
use crate::shared::neighbour_check::{Contradiction, LinkGraph};
use myrmex_engine::SiteCatalog;
use myrmex_model::Result;
use myrmex_model::geometry::Cartesian;
use myrmex_model::time::{Duration, Instant, MILLISECOND};

/// No vehicle is over this many times as fast as the learnt travel time.
pub const MAX_SPEEDUP: i64 = 2;

/// A road without cameras may explain a violation of a learnt travel time below this ratio.
const MIN_SEVERE_RATIO: f64 = 3.0;

/// A checkpoint with this many trips has a regular link for each of its roads.
const MIN_WELL_MEASURED_TRIPS: u64 = 1000;

/// Reads that are stamped on arrival at a server, and arrive together, are within this time.
const UPLOAD_GAP: Duration = Duration::from_seconds(10);

/// A checkpoint has delayed reads if at least this many of its trips, and one in [`MAX_TRIPS_PER_DELAY`], are
/// within [`UPLOAD_GAP`] of a read at a checkpoint that cannot be reached in that time.
const MIN_DELAYED_TRIPS: u64 = 20;
const MAX_TRIPS_PER_DELAY: u64 = 1000;

/// What the job has learnt about one checkpoint.
#[derive(Clone, Serialize, Deserialize)]
pub struct CheckpointProfile {
    pub coordinates: Option<TravelCoordinates>,
    resolution: Duration,
    is_well_measured: bool,
    /// Whether some of its reads are stamped with the time of their upload.
    has_delayed_reads: bool,
    /// Whether its clock or position is wrong, so that its reads prove nothing.
    is_excluded: bool,
}

/// The profiles of each site's checkpoints, by site name and site-local index.
#[derive(Clone, Serialize, Deserialize)]
pub struct SiteProfiles(BTreeMap<String, Vec<CheckpointProfile>>);

impl SiteProfiles {
    pub fn new(catalog: &GlobalCatalog, profiles: &[CheckpointProfile]) -> Self {
        let sites = catalog.sites.iter().map(|entry| {
            let site_profiles = entry.checkpoints.iter().map(|&index| profiles[index as usize].clone());
            (entry.site.name.clone(), site_profiles.collect())
        });
        Self(sites.collect())
    }

    /// Returns the rule for the checkpoint indexes of `site`.
    pub fn build_rule<'a>(
        &'a self,
        params: &'a CorrectionParams,
        site: &SiteCatalog,
    ) -> Result<ConflictRule<'a>> {
        let profiles = site.get_site_entry(&self.0, |profiles| profiles.len() == site.checkpoints.len())?;
        Ok(ConflictRule { params, positions: site.compute_positions(), profiles })
    }
}

/// Returns the profile of each checkpoint. `graph` must hold no link that `contradictions` explain.
pub fn learn_profiles(
    params: &CorrectionParams,
    catalog: &GlobalCatalog,
    links: &[Link],
    graph: &LinkGraph<'_>,
    contradictions: &[Contradiction],
) -> Vec<CheckpointProfile> {
    let build_profile = |(coordinates, checkpoint)| CheckpointProfile {
        coordinates,
        resolution: graph.get_resolution(checkpoint, checkpoint),
        is_well_measured: graph.count_trips(checkpoint) >= MIN_WELL_MEASURED_TRIPS,
        has_delayed_reads: false,
        is_excluded: false,
    };
    let mut profiles = Vec::from_iter(learn_coordinates(graph).into_iter().zip(0..).map(build_profile));
    for contradiction in contradictions {
        profiles[contradiction.checkpoint as usize].is_excluded |= !contradiction.is_site_wide;
    }

    let rule = ConflictRule { params, positions: catalog.positions.clone(), profiles: &profiles };
    let mut delayed_counts = vec![0; profiles.len()];
    for Link { source, target, travel_times } in links {
        let trip_count = travel_times.count_trips() - travel_times.count_slower_trips(UPLOAD_GAP);
        // Reads that arrive together belong to one journey, so others drive between them. A clone's do not.
        let directions = [Some(travel_times), graph.get_any_link(*target, *source)].into_iter().flatten();
        let driven_count: u64 = directions.map(|times| times.count_slower_trips(UPLOAD_GAP)).sum();
        if driven_count >= trip_count && rule.check_transition([*source, *target], Duration::ZERO).is_some() {
            [source, target].into_iter().for_each(|&end| delayed_counts[end as usize] += trip_count);
        }
    }
    for ((profile, delayed_count), checkpoint) in profiles.iter_mut().zip(delayed_counts).zip(0..) {
        profile.has_delayed_reads = delayed_count >= MIN_DELAYED_TRIPS
            && delayed_count * MAX_TRIPS_PER_DELAY >= graph.count_trips(checkpoint);
    }
    profiles
}

/// Why a transition is impossible.
#[derive(Clone, Copy)]
pub struct Violation {
    /// Whether the straight line needs more than `max_speed`. Otherwise only the learnt travel time rules it out.
    pub is_by_distance: bool,
    /// The least possible time over the time available. It exceeds 1.
    pub ratio: f64,
}

impl Violation {
    pub fn is_severe(&self) -> bool {
        self.is_by_distance || self.ratio >= MIN_SEVERE_RATIO
    }

    /// Orders violations by distance above the others, and then by ratio.
    pub fn compare_severity(&self, other: &Self) -> Ordering {
        self.is_by_distance.cmp(&other.is_by_distance).then(self.ratio.total_cmp(&other.ratio))
    }
}

/// The lists have an entry for each checkpoint.
pub struct ConflictRule<'a> {
    pub params: &'a CorrectionParams,
    pub positions: Vec<Option<Cartesian>>,
    pub profiles: &'a [CheckpointProfile],
}

impl ConflictRule<'_> {
    pub fn get_metres(&self, [a, b]: [u32; 2]) -> Option<f64> {
        Some(self.positions[a as usize]?.compute_distance(self.positions[b as usize]?))
    }

    pub fn are_well_measured(&self, checkpoints: [u32; 2]) -> bool {
        checkpoints.iter().all(|&checkpoint| self.profiles[checkpoint as usize].is_well_measured)
    }

    pub fn has_delayed_reads(&self, checkpoint: u32) -> bool {
        self.profiles[checkpoint as usize].has_delayed_reads
    }

    /// Returns the violation, if a vehicle cannot be at `checkpoints` at times that are `gap` apart.
    pub fn check_transition(&self, checkpoints: [u32; 2], gap: Duration) -> Option<Violation> {
        let [a, b] = checkpoints.map(|checkpoint| &self.profiles[checkpoint as usize]);
        if a.is_excluded || b.is_excluded {
            return None;
        }
        let tolerance = self.params.clock_slack.to_duration().saturating_add(a.resolution.max(b.resolution));
        // A forged negative resolution must not make ordinary transitions exceed `max_speed`.
        let available_time = gap.abs().saturating_add(tolerance.max(MILLISECOND));
        let compare = |min_time: Duration, is_by_distance| {
            (min_time > available_time)
                .then(|| Violation { is_by_distance, ratio: min_time.div_duration_f64(available_time) })
        };
        let by_distance = self
            .get_metres(checkpoints)
            .and_then(|metres| compare(self.params.get_min_travel_time(metres), true));
        by_distance.or_else(|| {
            compare(a.coordinates.as_ref()?.compute_min_time(b.coordinates.as_ref()?) / MAX_SPEEDUP, false)
        })
    }

    /// Returns those of one vehicle's `reads`, which are sorted by time, whose time can be trusted. `locate` returns
    /// a read's checkpoint and instant.
    pub fn filter_reliable_reads<'r, T>(
        &'r self,
        reads: &'r [T],
        locate: impl Fn(&T) -> (u32, Instant) + 'r,
    ) -> impl Iterator<Item = &'r T> {
        reads.iter().enumerate().filter_map(move |(index, read)| {
            let (checkpoint, instant) = locate(read);
            let is_uploaded_with = |other: &T| {
                let (other_checkpoint, other_instant) = locate(other);
                (other_instant - instant).abs() <= UPLOAD_GAP
                    && self.check_transition([checkpoint, other_checkpoint], Duration::ZERO).is_some()
            };
            let profile = &self.profiles[checkpoint as usize];
            // The adjacent read may be a duplicate, or at an excluded checkpoint.
            let adjacent_reads = &reads[index.saturating_sub(2)..reads.len().min(index + 3)];
            let is_delayed = profile.has_delayed_reads && adjacent_reads.iter().any(is_uploaded_with);
            (!profile.is_excluded && !is_delayed).then_some(read)
        })
    }
}
