//! The phase in which sites summarize each vehicle's hours and zones. It discloses tokens instead of dates.
//!
//! Every field merges over sites by sum or union, so the merged profile is that of the pooled passes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::date_permutation::{DateDomain, DatePermutation, TokenKind};
use super::habits::MAX_HABIT_DAY_COUNT;
use crate::classes::{AntColonyPhase, Clustering};
use crate::shared::zones::{ZoneAssignment, Zones};
use myrmex_engine::{Disclosure, Partition, Partitioning, Phase, merge_sorted};
use myrmex_model::point_index::label_connected_components;
use myrmex_model::record::Pass;
use myrmex_model::time::{Duration, HOUR};
use myrmex_model::vehicle::Pseudonym;
use myrmex_model::{Error, Result};

#[derive(Clone, Serialize, Deserialize)]
pub struct ProfileRequest {
    pub zones: ZoneAssignment,
    pub domain: DateDomain,
    /// Hours with passes belong to one trip if they are at most this many apart.
    pub trip_gap_hours: u32,
    /// By site name, whether abandoned passes count at each of its checkpoints.
    isolated_checkpoints: BTreeMap<String, Vec<bool>>,
}

impl ProfileRequest {
    pub fn new(clustering: &Clustering, zones: &Zones, trip_gap: Duration) -> Self {
        let sites = &clustering.catalog.sites;
        // Ants see only their own site's passes. Whether they abandon a pass is thus independent of placement
        // only at a checkpoint that is alone within the class radius.
        let radius = clustering.metric.get_radius_metres();
        let components = label_connected_components(&clustering.catalog.positions, radius);
        let get_component = |&checkpoint: &u32| components[checkpoint as usize] as usize;
        let mut sizes = vec![0; components.len()];
        sites.iter().flat_map(|entry| &entry.checkpoints).for_each(|index| sizes[get_component(index)] += 1);
        let isolated_checkpoints = sites.iter().map(|entry| {
            // Any site's fixes can enter any cell.
            let is_isolated = |index| sizes[get_component(index)] == 1 && !entry.site.kind.is_fixes();
            (entry.site.name.clone(), entry.checkpoints.iter().map(is_isolated).collect())
        });
        Self {
            zones: zones.plan.clone(),
            domain: DateDomain::from_dates(sites.iter().flat_map(|entry| &entry.site.days).copied()),
            trip_gap_hours: trip_gap.div_duration_f64(HOUR).ceil().clamp(1.0, 24.0) as u32,
            isolated_checkpoints: isolated_checkpoints.collect(),
        }
    }

    pub fn create_permutation(
        &self,
        partition: &Partition<'_>,
        pass: &Pass,
        kind: TokenKind,
    ) -> DatePermutation {
        DatePermutation::new(self.domain, partition.get_plate(pass).secret, kind)
    }
}

/// The hours of one date in which a vehicle was seen, as bitmasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ActiveDay {
    pub token: u32,
    pub hours: u32,
    /// The hours in which a pass would continue a trip of the date before.
    pub continued_hours: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TravelProfile {
    pub vehicle: Pseudonym,
    pub pass_count: u32,
    /// Sorted by token.
    pub days: Vec<ActiveDay>,
    /// Sorted. The zones that it visited on at least [`MAX_HABIT_DAY_COUNT`] dates, which need no tokens.
    pub frequent_zones: Vec<u32>,
    /// Sorted pairs of zone and date token, for the other zones.
    pub zone_visits: Vec<(u32, u32)>,
    /// Sorted. The token of [`Self::days`] and the hour of each abandoned pass.
    pub abandoned_passes: Vec<(u32, u8)>,
}

impl TravelProfile {
    /// Merges the profiles of one vehicle, of which there must be at least one.
    pub fn from_site_profiles(profiles: &[Self]) -> Self {
        let mut merged = profiles[0].clone();
        for profile in &profiles[1..] {
            merged.pass_count = merged.pass_count.saturating_add(profile.pass_count);
            merged.days.extend(&profile.days);
            merged.frequent_zones.extend(&profile.frequent_zones);
            merged.zone_visits.extend(&profile.zone_visits);
            merged.abandoned_passes.extend(&profile.abandoned_passes);
        }
        merged.normalise_lists();
        merged
    }

    /// Sorts the lists, merges equal dates, and moves the zones with enough visits to `frequent_zones`.
    fn normalise_lists(&mut self) {
        self.days.sort_unstable_by_key(|day| day.token);
        self.days.dedup_by(|next, day| {
            let is_same_date = next.token == day.token;
            if is_same_date {
                day.hours |= next.hours;
                day.continued_hours |= next.continued_hours;
            }
            is_same_date
        });
        self.abandoned_passes.sort_unstable();
        self.zone_visits.sort_unstable();
        self.zone_visits.dedup();
        let by_zone = self.zone_visits.chunk_by(|left, right| left.0 == right.0);
        let frequent = by_zone.filter(|visits| visits.len() >= MAX_HABIT_DAY_COUNT as usize);
        self.frequent_zones.extend(frequent.map(|visits| visits[0].0));
        self.frequent_zones.sort_unstable();
        self.frequent_zones.dedup();
        self.zone_visits.retain(|(zone, _)| self.frequent_zones.binary_search(zone).is_err());
    }
}

pub struct ProfilePhase;

impl Phase for ProfilePhase {
    const NAME: &str = "profiles";
    const DISCLOSURE: Disclosure = Disclosure::VehicleSummaries;
    type Broadcast = ProfileRequest;
    /// Sorted.
    type Partial = Vec<TravelProfile>;
    type State = ();

    fn get_partitioning(_: &ProfileRequest) -> Partitioning {
        Partitioning::ByVehicle { by_instant: true }
    }

    fn map(request: &ProfileRequest, partition: &Partition<'_>, (): &mut ()) -> Result<Vec<TravelProfile>> {
        let site = partition.site;
        if !site.days.iter().all(|&date| request.domain.contains(date)) {
            return Err(Error::Malformed(format!("{:?} omits dates of site {}", request.domain, site.name)));
        }
        let zones = request.zones.get_site_zones(site)?;
        let is_isolated = site
            .get_site_entry(&request.isolated_checkpoints, |flags| flags.len() == site.checkpoints.len())?;
        let states = AntColonyPhase::index_states_by_checkpoint(partition);
        let is_abandoned = |pass: &&Pass| {
            let checkpoint = pass.checkpoint as usize;
            is_isolated[checkpoint]
                && states[checkpoint].and_then(|state| state.find_class(partition, pass)).is_none()
        };
        let mut profiles = Vec::new();
        let mut date_zones = Vec::new();
        partition.scan_passes(|passes| {
            let [hour_permutation, zone_permutation] = [TokenKind::Hours, TokenKind::Zones]
                .map(|kind| request.create_permutation(partition, &passes[0], kind));
            let mut profile = TravelProfile {
                vehicle: partition.get_vehicle(&passes[0]),
                pass_count: passes.len() as u32,
                ..TravelProfile::default()
            };
            for (date, passes) in split_by_date(passes) {
                let token = hour_permutation.compute_token(date);
                let hours =
                    passes.iter().fold(0u32, |hours, pass| hours | 1 << pass.wall_clock().hour_of_day());
                profile.days.push(ActiveDay { token, hours, continued_hours: 0 });
                let overhang = (hours.ilog2() + request.trip_gap_hours.min(24)).saturating_sub(23);
                if overhang > 0 {
                    let token = hour_permutation.compute_token(date + 1);
                    profile.days.push(ActiveDay { token, hours: 0, continued_hours: (1 << overhang) - 1 });
                }
                let abandoned = passes.iter().filter(is_abandoned);
                profile
                    .abandoned_passes
                    .extend(abandoned.map(|pass| (token, pass.wall_clock().hour_of_day() as u8)));

                date_zones.clear();
                date_zones.extend(passes.iter().map(|pass| zones[pass.checkpoint as usize]));
                date_zones.sort_unstable();
                date_zones.dedup();
                let token = zone_permutation.compute_token(date);
                profile.zone_visits.extend(date_zones.iter().map(|&zone| (zone, token)));
            }
            profile.normalise_lists();
            profile.zone_visits.shrink_to_fit();
            profiles.push(profile);
        })?;
        Ok(profiles)
    }

    fn combine(into: &mut Vec<TravelProfile>, other: Vec<TravelProfile>) {
        merge_sorted(into, other);
    }
}

/// Splits one vehicle's `passes` into runs with the same local date.
pub fn split_by_date(passes: &[Pass]) -> impl Iterator<Item = (i32, &[Pass])> {
    let get_date = |pass: &Pass| pass.wall_clock().epoch_day();
    let runs = passes.chunk_by(move |left, right| get_date(left) == get_date(right));
    runs.map(move |run| (get_date(&run[0]), run))
}
