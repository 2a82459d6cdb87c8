//! The phase in which sites report the regions and approximate times at which they saw vehicles. It runs
//! twice: by day for all vehicles, then by slot for the queried ones.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::conflict_rule::SiteProfiles;
use super::correction::CorrectionPhase;
use super::params::CorrectionParams;
use super::regions::{Regions, ZONE_RADIUS_METRES};
use crate::shared::zones::ZoneAssignment;
use myrmex_engine::{
    Disclosure, Job, Partition, Partitioning, Phase, PrivacyLimits, ReadBudget, Resolution, SiteCatalog,
    merge_sorted,
};
use myrmex_model::Result;
use myrmex_model::record::Pass;
use myrmex_model::time::{DAY, Duration, Instant};
use myrmex_model::vehicle::Pseudonym;

pub const SLOT_LENGTH: Duration = Duration::from_minutes(10);
pub const SLOTS_PER_DAY: i64 = DAY.div_euclid(SLOT_LENGTH);

/// Transitions that only the learnt travel times rule out may use one part in this many of a site's cap on reads.
const LEARNT_TRANSITION_CAP_DIVISOR: u64 = 4;

pub fn get_slot(instant: Instant) -> i64 {
    instant.div_euclid(SLOT_LENGTH)
}

/// The queried vehicles, each with its ranges of slots.
#[derive(Default, Serialize, Deserialize)]
pub struct SlotQuery(BTreeMap<Pseudonym, Vec<Range<i64>>>);

impl SlotQuery {
    pub fn add_slots(&mut self, vehicle: Pseudonym, slots: Range<i64>) {
        let ranges = self.0.entry(vehicle).or_default();
        match ranges.last_mut() {
            Some(last) if (last.start..=last.end).contains(&slots.start) => {
                last.end = last.end.max(slots.end)
            }
            _ => ranges.push(slots),
        }
    }

    pub fn get_vehicle_count(&self) -> usize {
        self.0.len()
    }

    /// Sorts the ranges of `vehicle` by descending score. No slots may be added to it afterwards.
    pub fn sort_ranges(&mut self, vehicle: Pseudonym, compute_score: impl Fn(&Range<i64>) -> u64) {
        if let Some(ranges) = self.0.get_mut(&vehicle) {
            ranges.sort_by_cached_key(|slots| Reverse(compute_score(slots)));
        }
    }

    pub fn get_ranges(&self, vehicle: Pseudonym) -> &[Range<i64>] {
        self.0.get(&vehicle).map_or(&[], Vec::as_slice)
    }

    /// Returns those of `passes`, all of `vehicle`, that lie in a queried slot.
    pub fn filter_passes<'a>(
        &'a self,
        vehicle: Pseudonym,
        passes: &'a [Pass],
    ) -> impl Iterator<Item = &'a Pass> {
        let ranges = self.0.get(&vehicle).into_iter();
        ranges.flat_map(|ranges| {
            passes.iter().filter(|pass| ranges.iter().any(|slots| slots.contains(&get_slot(pass.instant))))
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct PresenceRequest {
    pub correction_params: CorrectionParams,
    pub plan: ZoneAssignment,
    /// See [`Regions::site_regions`].
    pub site_regions: BTreeMap<String, u32>,
    pub profiles: SiteProfiles,
    /// `None` requests all vehicles, at the resolution of a day.
    pub query: Option<SlotQuery>,
    /// Whether all times, in the request too, are on each vehicle's masked clock.
    pub is_masked: bool,
}

/// The presence of one vehicle at one site.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ZonePresence {
    pub vehicle: Pseudonym,
    pub pass_count: u32,
    /// Whether misreads of a real, confusable plate may be attributed to this vehicle.
    is_ambiguous: bool,
    /// By region, the delta-encoded days or slots.
    zones: Vec<(u32, Vec<i64>)>,
    pub impossible_transitions: Vec<ImpossibleTransition>,
}

/// Two consecutive passes that conflict.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ImpossibleTransition {
    pub slots: [i32; 2],
    is_by_distance: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct PresencePartial {
    /// Sorted.
    presences: Vec<ZonePresence>,
    withheld_count: u64,
}

impl PresencePartial {
    /// A site cannot verify the learnt travel times, and forged ones would select the vehicles of one link. The
    /// transitions that rest on them therefore count as reads.
    fn cap_learnt_transitions(&mut self, budget: &ReadBudget, max_reads: u64) {
        let mut suspects = Vec::from_iter(
            self.presences.iter_mut().filter(|presence| !presence.impossible_transitions.is_empty()),
        );
        suspects.sort_by_key(|presence| Reverse(presence.impossible_transitions.len()));
        for ZonePresence { vehicle, impossible_transitions, .. } in suspects {
            impossible_transitions.retain(|transition| {
                let start = Instant::EPOCH + i64::from(transition.slots[0]) * SLOT_LENGTH;
                let is_released = transition.is_by_distance
                    || budget.try_release(
                        *vehicle,
                        start,
                        u32::MAX,
                        max_reads / LEARNT_TRANSITION_CAP_DIVISOR,
                    );
                self.withheld_count += u64::from(!is_released);
                is_released
            });
        }
    }
}

/// Returns the sorted, distinct pairs of time (day or slot) and region at which any site saw one vehicle.
pub fn build_timeline(presences: &[ZonePresence]) -> Vec<(i64, u32)> {
    let mut timeline = Vec::new();
    for (zone, deltas) in presences.iter().flat_map(|presence| &presence.zones) {
        let mut time = 0i32;
        timeline.extend(deltas.iter().map(|&delta| {
            time = time.wrapping_add(delta as i32);
            (i64::from(time), *zone)
        }));
    }
    timeline.sort_unstable();
    timeline.dedup();
    timeline
}

/// The validated presences from all sites.
pub struct PresenceIndex(PresencePartial);

impl PresenceIndex {
    /// Returns the number of impossible transitions that exceeded their site's cap.
    pub fn get_withheld_count(&self) -> u64 {
        self.0.withheld_count
    }

    /// Returns whether misreads of a real, confusable plate may be attributed to `vehicle`.
    pub fn is_ambiguous(&self, vehicle: Pseudonym) -> bool {
        self.get_presences(vehicle).iter().any(|presence| presence.is_ambiguous)
    }

    pub fn iter_vehicles(&self) -> impl Iterator<Item = &[ZonePresence]> {
        self.0.presences.chunk_by(|a, b| a.vehicle == b.vehicle)
    }

    pub fn get_presences(&self, vehicle: Pseudonym) -> &[ZonePresence] {
        let presences = &self.0.presences;
        let tail = &presences[presences.partition_point(|other| other.vehicle < vehicle)..];
        &tail[..tail.iter().take_while(|other| other.vehicle == vehicle).count()]
    }
}

pub struct PresencePhase;

impl Phase for PresencePhase {
    const NAME: &str = "presence";
    const DISCLOSURE: Disclosure = Disclosure::VehicleSummaries;
    type Broadcast = PresenceRequest;
    type Partial = PresencePartial;
    type State = ();

    fn get_partitioning(_: &PresenceRequest) -> Partitioning {
        Partitioning::ByVehicle { by_instant: true }
    }

    fn get_resolutions(request: &PresenceRequest) -> Vec<Resolution> {
        request.correction_params.get_conflict_resolutions(request.is_masked)
    }

    fn map(request: &PresenceRequest, partition: &Partition<'_>, (): &mut ()) -> Result<Self::Partial> {
        let zones = request.plan.get_verified_site_zones(partition.site, ZONE_RADIUS_METRES)?;
        let site_region = *partition.site.get_site_entry(&request.site_regions, |_| true)?;
        let rule = request.profiles.build_rule(&request.correction_params, partition.site)?;
        let regions = Vec::from_iter(
            zones.iter().zip(&rule.positions).map(|(&zone, position)| position.map_or(site_region, |_| zone)),
        );
        let ambiguous_vehicles = partition
            .get_phase_states::<CorrectionPhase>()
            .first()
            .map_or(&[][..], |state| &state.ambiguous_vehicles);
        let check_transition = |[from, to]: [&Pass; 2]| {
            let checkpoints = [from.checkpoint, to.checkpoint];
            let is_by_distance =
                rule.check_transition(checkpoints, to.instant - from.instant)?.is_by_distance;
            let slots = [from, to].map(|pass| get_slot(pass.instant) as i32);
            // Positions are a better test than the links of few trips.
            (is_by_distance || rule.are_well_measured(checkpoints) || rule.get_metres(checkpoints).is_none())
                .then_some(ImpossibleTransition { slots, is_by_distance })
        };
        let mut presences = Vec::new();
        let mut visits = Vec::new();
        partition.scan_masked_passes(request.is_masked, |passes| {
            let vehicle = partition.get_vehicle(&passes[0]);
            let mut impossible_transitions = Vec::new();
            let locate = |pass: &Pass, resolution: Duration| {
                (regions[pass.checkpoint as usize], pass.instant.div_euclid(resolution))
            };
            visits.clear();
            if let Some(query) = &request.query {
                visits.extend(query.filter_passes(vehicle, passes).map(|pass| locate(pass, SLOT_LENGTH)));
            } else {
                visits.extend(passes.iter().map(|pass| locate(pass, DAY)));
                let mut previous = None;
                for pass in rule.filter_reliable_reads(passes, |pass| (pass.checkpoint, pass.instant)) {
                    impossible_transitions
                        .extend(previous.replace(pass).and_then(|from| check_transition([from, pass])));
                }
                impossible_transitions.dedup();
            }
            visits.dedup();
            visits.sort_unstable();
            visits.dedup();
            let encode_deltas = |in_zone: &[(u32, i64)]| {
                let later = in_zone.windows(2).map(|pair| pair[1].1 - pair[0].1);
                (in_zone[0].0, [in_zone[0].1].into_iter().chain(later).collect())
            };
            presences.extend((!visits.is_empty()).then(|| ZonePresence {
                vehicle,
                pass_count: passes.len() as u32,
                is_ambiguous: ambiguous_vehicles.binary_search(&vehicle).is_ok(),
                zones: visits.chunk_by(|a, b| a.0 == b.0).map(encode_deltas).collect(),
                impossible_transitions,
            }));
        })?;
        Ok(PresencePartial { presences, withheld_count: 0 })
    }

    fn combine(into: &mut Self::Partial, other: Self::Partial) {
        merge_sorted(&mut into.presences, other.presences);
        into.withheld_count = into.withheld_count.saturating_add(other.withheld_count);
    }

    fn apply_limits(
        _: &PresenceRequest,
        partial: &mut PresencePartial,
        site: &SiteCatalog,
        limits: &PrivacyLimits,
        budget: &ReadBudget,
    ) {
        if let Some(max_reads) = limits.get_clone_read_cap(site.records) {
            partial.cap_learnt_transitions(budget, max_reads);
        }
    }
}

impl PresencePhase {
    pub fn collect_presences(
        job: &mut Job<'_>,
        request: &PresenceRequest,
        regions: &Regions<'_>,
    ) -> Result<PresenceIndex> {
        let partial = job.run_round::<Self>(request)?;
        let visits = partial.presences.iter().flat_map(|presence| &presence.zones);
        regions.validate_indexes(visits.map(|(region, _)| *region))?;
        Ok(PresenceIndex(partial))
    }
}

#[cfg(test)]
mod tests {
    use myrmex_model::vehicle::PseudonymKey;

    use super::*;

    #[test]
    fn only_learnt_transitions_are_capped_and_a_later_round_gets_no_others() {
        let vehicle = PseudonymKey::new([0; 32]).pseudonymise_plate("AB80").vehicle;
        let budget = ReadBudget::default();
        let release_transitions = |slots: Range<i32>, is_by_distance| {
            let transitions = slots.map(|slot| ImpossibleTransition { slots: [slot; 2], is_by_distance });
            let presence = ZonePresence {
                vehicle,
                pass_count: 0,
                is_ambiguous: false,
                zones: Vec::new(),
                impossible_transitions: transitions.collect(),
            };
            let mut partial = PresencePartial { presences: vec![presence], withheld_count: 0 };
            partial.cap_learnt_transitions(&budget, 400);
            (partial.presences[0].impossible_transitions.len(), partial.withheld_count)
        };
        assert_eq!(release_transitions(0..150, false), (100, 50));
        assert_eq!(release_transitions(90..150, false), (10, 50));
        assert_eq!(release_transitions(0..150, true), (150, 0));
    }
}
