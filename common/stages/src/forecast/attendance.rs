//! The phase in which sites count, for each group and date, the members that passed on schedule.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::groups::{DayTime, GroupResult, Schedule};
use myrmex_engine::{Disclosure, Partition, Partitioning, Phase, Resolution, VehicleCounter};
use myrmex_model::Result;
use myrmex_model::vehicle::Pseudonym;

/// The number of candidate windows: 1/4, 1/2, 3/4 and all of the maximum width.
pub const WINDOW_COUNT: usize = 4;

/// The number of members that passed within each window.
pub type WindowCounts = [u32; WINDOW_COUNT];

/// The checkpoint and schedule at which a group is observed. Indexes refer to the global catalog.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ObservationPoint {
    pub group_index: u32,
    pub checkpoint: u32,
    pub direction: Option<u16>,
    pub schedule: Schedule,
}

#[derive(Serialize, Deserialize)]
pub struct AttendanceRequest {
    /// The half-width of each window, in seconds.
    pub margins_seconds: [i32; WINDOW_COUNT],
    /// Sorted by group.
    pub points: Vec<ObservationPoint>,
    /// Sorted pairs of vehicle and index in `points`.
    members: Vec<(Pseudonym, u32)>,
    /// By site name, the global index of each of the site's checkpoints and directions.
    sites: BTreeMap<String, [Vec<u32>; 2]>,
}

impl AttendanceRequest {
    /// A group is observed at the first of its stops with the highest member count, at each checkpoint of that
    /// place that a member used.
    pub fn new(result: &GroupResult, max_margin_seconds: i32) -> Self {
        let routines = &result.routines;
        let mut points = Vec::new();
        let mut members = Vec::new();
        for (group, group_index) in result.groups.iter().zip(0..) {
            let count_members = |directed_checkpoint| {
                group
                    .members
                    .iter()
                    .filter(|&&member| routines[member].itinerary.find_stop(directed_checkpoint).is_some())
                    .count()
            };
            let stop = group
                .itinerary
                .stops
                .iter()
                .min_by_key(|stop| Reverse(count_members(stop.directed_checkpoint)))
                .unwrap_or(&group.itinerary.stops[0]);
            let schedule = group.itinerary.get_stop_schedule(stop);
            let other_checkpoints = group.itinerary.other_checkpoints.iter().copied();
            let is_same_place =
                |&checkpoint: &u32| result.get_place(checkpoint) == stop.directed_checkpoint.place;
            for checkpoint in std::iter::once(stop.checkpoint).chain(other_checkpoints.filter(is_same_place))
            {
                members.extend(
                    group.members.iter().map(|&member| (routines[member].vehicle, points.len() as u32)),
                );
                let direction = stop.directed_checkpoint.direction;
                points.push(ObservationPoint { group_index, checkpoint, direction, schedule });
            }
        }
        members.sort_unstable();
        let sites = result.clustering.catalog.sites.iter();
        Self {
            margins_seconds: std::array::from_fn(|window| {
                max_margin_seconds * (window as i32 + 1) / WINDOW_COUNT as i32
            }),
            points,
            members,
            sites: sites
                .map(|entry| (entry.site.name.clone(), [entry.checkpoints.clone(), entry.directions.clone()]))
                .collect(),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Attendance {
    /// The members that passed on any date.
    vehicles: VehicleCounter<Pseudonym>,
    pub counts_by_date: BTreeMap<i32, WindowCounts>,
}

/// `margin_seconds` is the half-width of a window.
pub fn get_window_resolution(margin_seconds: i32) -> Resolution {
    Resolution::TimeScale { option: "a quarter of --window", minutes: f64::from(margin_seconds) / 30.0 }
}

pub struct AttendancePhase;

impl Phase for AttendancePhase {
    const NAME: &str = "attendance";
    const DISCLOSURE: Disclosure = Disclosure::VehicleSummaries;
    type Broadcast = AttendanceRequest;
    /// Keyed by index in [`AttendanceRequest::points`].
    type Partial = BTreeMap<u32, Attendance>;
    type State = ();

    fn get_partitioning(_: &AttendanceRequest) -> Partitioning {
        Partitioning::ByVehicle { by_instant: false }
    }

    fn get_resolutions(request: &AttendanceRequest) -> Vec<Resolution> {
        request.margins_seconds.map(get_window_resolution).into()
    }

    fn map(request: &AttendanceRequest, partition: &Partition<'_>, (): &mut ()) -> Result<Self::Partial> {
        let site = partition.site;
        let has_matching_lengths = |lists: &[Vec<u32>; 2]| {
            [lists[0].len(), lists[1].len()] == [site.checkpoints.len(), site.directions.len()]
        };
        let [checkpoints, directions] = site.get_site_entry(&request.sites, has_matching_lengths)?;
        let mut partial = Self::Partial::new();
        let mut visits = Vec::new();
        partition.scan_passes(|passes| {
            let vehicle = partition.get_vehicle(&passes[0]);
            let memberships =
                &request.members[request.members.partition_point(|(other, _)| *other < vehicle)..];
            for &(_, point_index) in memberships.iter().take_while(|(other, _)| *other == vehicle) {
                let Some(point) = request.points.get(point_index as usize) else { continue };
                let matching_passes = passes.iter().filter(|pass| {
                    checkpoints[pass.checkpoint as usize] == point.checkpoint
                        && point.direction.is_none_or(|direction| {
                            directions[usize::from(pass.direction)] == u32::from(direction)
                        })
                });
                let aligned_visits = matching_passes
                    .map(|pass| DayTime::from_wall_clock(pass.wall_clock()).align_to(point.schedule.second));
                visits.clear();
                visits.extend(aligned_visits.map(|visit| (visit.date, visit.delay_seconds.abs())));
                visits.retain(|&(date, deviation)| {
                    deviation <= request.margins_seconds[WINDOW_COUNT - 1]
                        && point.schedule.weekdays.contains_date(date)
                });
                visits.sort_unstable();
                visits.dedup_by_key(|(date, _)| *date);
                for &(date, deviation) in &visits {
                    let attendance = partial.entry(point_index).or_default();
                    attendance.vehicles.add_vehicle(vehicle);
                    add_counts(
                        attendance.counts_by_date.entry(date).or_default(),
                        request.margins_seconds.map(|margin_seconds| (deviation <= margin_seconds).into()),
                    );
                }
            }
        })?;
        Ok(partial)
    }

    fn combine(into: &mut Self::Partial, other: Self::Partial) {
        for (point_index, Attendance { vehicles, counts_by_date }) in other {
            let sums = into.entry(point_index).or_default();
            sums.vehicles.merge_disjoint(vehicles);
            for (date, counts) in counts_by_date {
                add_counts(sums.counts_by_date.entry(date).or_default(), counts);
            }
        }
    }

    fn suppress_small_aggregates(partial: &mut Self::Partial, min_vehicles: u32) {
        partial.retain(|_, attendance| attendance.vehicles.has_at_least(min_vehicles));
    }
}

fn add_counts(sums: &mut WindowCounts, counts: WindowCounts) {
    sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum = sum.saturating_add(count));
}
