//! The phase in which sites translate the date tokens of the top outliers' anomalous travel.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::date_permutation::TokenKind;
use super::habits::MAX_HABIT_DAY_COUNT;
use super::profiles::{ProfileRequest, split_by_date};
use super::scoring::{Anomaly, Outlier};
use myrmex_engine::{Disclosure, Partition, Partitioning, Phase, meets_min_vehicles};
use myrmex_model::record::Pass;
use myrmex_model::vehicle::Pseudonym;
use myrmex_model::{Error, Result};

/// A site reports dates for at most this many vehicles.
const MAX_VEHICLE_COUNT: usize = 10_000;

/// Each of a vehicle's three reasons has fewer dates than a habit.
const MAX_DATE_COUNT: usize = 3 * (MAX_HABIT_DAY_COUNT as usize - 1);

/// Selects the passes behind one vehicle's reasons.
#[derive(Default, Serialize, Deserialize)]
struct PassSelection {
    /// By date token, a bitmask of hours.
    hours: BTreeMap<u32, u32>,
    /// By date token, zone indexes.
    zones: BTreeMap<u32, Vec<u32>>,
    furthest_zone: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct AnomalyDateRequest {
    profile_request: ProfileRequest,
    selections: BTreeMap<Pseudonym, PassSelection>,
}

impl AnomalyDateRequest {
    /// `outliers` must be in descending order of score.
    pub fn new<'a>(profile_request: ProfileRequest, outliers: impl Iterator<Item = &'a Outlier>) -> Self {
        let select_passes = |outlier: &Outlier| {
            let furthest_zone = outlier.find_furthest_excursion().map(|excursion| excursion.zone);
            let mut selection = PassSelection { furthest_zone, ..PassSelection::default() };
            for reason in &outlier.reasons {
                match &reason.anomaly {
                    Anomaly::Hours { trips, .. } | Anomaly::Abandoned(trips) => {
                        trips
                            .iter()
                            .for_each(|trip| *selection.hours.entry(trip.token).or_default() |= trip.hours);
                    }
                    Anomaly::Excursions(visits) => {
                        visits.iter().for_each(|visit| {
                            selection.zones.entry(visit.token).or_default().push(visit.zone)
                        });
                    }
                }
            }
            (outlier.vehicle, selection)
        };
        Self { profile_request, selections: outliers.take(MAX_VEHICLE_COUNT).map(select_passes).collect() }
    }

    fn validate_size(&self) -> Result<()> {
        let vehicle_count = self.selections.len();
        let date_counts =
            self.selections.values().map(|selection| selection.hours.len() + selection.zones.len());
        match date_counts.max().unwrap_or(0) {
            date_count if vehicle_count > MAX_VEHICLE_COUNT || date_count > MAX_DATE_COUNT => {
                Err(Error::Malformed(format!(
                    "the request is for {vehicle_count} vehicles and up to {date_count} dates of each, but the limits are \
                 {MAX_VEHICLE_COUNT} and {MAX_DATE_COUNT}"
                )))
            }
            _ => Ok(()),
        }
    }
}

/// Ordered by name first, so that the minimum does not depend on the site.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct VisitedCheckpoint {
    pub name: String,
    pub site: String,
    /// In the site's catalog.
    pub index: u32,
}

/// The passes behind a vehicle's reasons.
#[derive(Default, Serialize, Deserialize)]
pub struct AnomalousTravel {
    pub pass_count: u32,
    pub dates: BTreeSet<i32>,
    /// A checkpoint that it passed in its furthest zone, if the site's policy allows locating one vehicle.
    pub checkpoint: Option<VisitedCheckpoint>,
}

impl AnomalousTravel {
    fn add_checkpoint(&mut self, checkpoint: Option<VisitedCheckpoint>) {
        self.checkpoint = self.checkpoint.take().into_iter().chain(checkpoint).min();
    }
}

pub struct AnomalyDatePhase;

impl Phase for AnomalyDatePhase {
    const NAME: &str = "dates";
    const DISCLOSURE: Disclosure = Disclosure::VehicleSummaries;
    type Broadcast = AnomalyDateRequest;
    type Partial = BTreeMap<Pseudonym, AnomalousTravel>;
    type State = ();

    fn get_partitioning(_: &AnomalyDateRequest) -> Partitioning {
        Partitioning::ByVehicle { by_instant: true }
    }

    fn map(request: &AnomalyDateRequest, partition: &Partition<'_>, (): &mut ()) -> Result<Self::Partial> {
        request.validate_size()?;
        let site = partition.site;
        let zones = request.profile_request.zones.get_site_zones(site)?;
        let may_locate = meets_min_vehicles(1, partition.min_vehicles);
        let describe_checkpoint = |pass: &Pass| VisitedCheckpoint {
            name: site.checkpoints[pass.checkpoint as usize].name.clone(),
            site: site.name.clone(),
            index: pass.checkpoint,
        };
        let mut travel_by_vehicle = Self::Partial::new();
        partition.scan_passes(|passes| {
            let vehicle = partition.get_vehicle(&passes[0]);
            let Some(selection) = request.selections.get(&vehicle) else { return };
            let [hour_permutation, zone_permutation] = [TokenKind::Hours, TokenKind::Zones]
                .map(|kind| request.profile_request.create_permutation(partition, &passes[0], kind));
            for (date, passes) in split_by_date(passes) {
                let selected_hours = selection.hours.get(&hour_permutation.compute_token(date)).unwrap_or(&0);
                let selected_zones = selection.zones.get(&zone_permutation.compute_token(date));
                for pass in passes {
                    let zone = zones[pass.checkpoint as usize];
                    let is_in_zones = selected_zones.is_some_and(|zones| zones.contains(&zone));
                    if is_in_zones || selected_hours >> pass.wall_clock().hour_of_day() & 1 == 1 {
                        let travel = travel_by_vehicle.entry(vehicle).or_default();
                        travel.pass_count += 1;
                        travel.dates.insert(date);
                        let is_named = may_locate && is_in_zones && selection.furthest_zone == Some(zone);
                        travel.add_checkpoint(is_named.then(|| describe_checkpoint(pass)));
                    }
                }
            }
        })?;
        Ok(travel_by_vehicle)
    }

    fn combine(into: &mut Self::Partial, other: Self::Partial) {
        for (vehicle, AnomalousTravel { pass_count, dates, checkpoint }) in other {
            let travel = into.entry(vehicle).or_default();
            travel.pass_count = travel.pass_count.saturating_add(pass_count);
            travel.dates.extend(dates);
            travel.add_checkpoint(checkpoint);
        }
    }
}
