//! The phase in which a site counts its passes by vehicle and by directed checkpoint.

use foldhash::HashMap;

use super::directed_checkpoint_traffic::DirectedCheckpointTraffic;
use crate::shared::by_plate::PlateMap;
use myrmex_engine::{Disclosure, Partition, Partitioning, Phase};
use myrmex_model::Result;
use myrmex_model::record::Pass;
use myrmex_model::time::{Duration, Instant};
use myrmex_model::vehicle::Pseudonym;

/// A vehicle whose passes span more than this is assumed to have made several trips.
const MAX_SINGLE_TRIP: Duration = Duration::from_hours(2);

#[derive(Clone, Copy)]
pub struct VehicleActivity {
    pub pass_count: u32,
    first_instant: Instant,
    last_instant: Instant,
}

impl Default for VehicleActivity {
    fn default() -> Self {
        Self { pass_count: 0, first_instant: Instant::MAX, last_instant: Instant::MIN }
    }
}

impl VehicleActivity {
    fn add_activity(&mut self, other: Self) {
        self.pass_count = self.pass_count.saturating_add(other.pass_count);
        self.first_instant = self.first_instant.min(other.first_instant);
        self.last_instant = self.last_instant.max(other.last_instant);
    }

    pub fn is_recurring(self) -> bool {
        self.last_instant.saturating_duration_since(self.first_instant) > MAX_SINGLE_TRIP
    }
}

/// The state that a site retains for the later phases.
#[derive(Default)]
pub struct SiteProfile {
    vehicles: HashMap<Pseudonym, VehicleActivity>,
    /// Keyed by [`Pass::directed_checkpoint`].
    pub directed_checkpoints: HashMap<u64, DirectedCheckpointTraffic>,
}

impl SiteProfile {
    pub fn from_partition<'a>(partition: &Partition<'a>) -> Result<&'a Self> {
        partition.get_phase_states::<ProfilePhase>().first().ok_or_else(|| {
            myrmex_model::Error::Malformed(format!(
                "phase profile has not run at site {}",
                partition.site.name
            ))
        })
    }

    pub fn get_activity(&self, vehicle: Pseudonym) -> VehicleActivity {
        self.vehicles.get(&vehicle).copied().unwrap_or_default()
    }
}

pub struct ProfilePhase;

impl Phase for ProfilePhase {
    const NAME: &str = "profile";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    const IS_STATEFUL: bool = true;
    type Broadcast = ();
    type Partial = ();
    type State = SiteProfile;

    fn get_partitioning((): &()) -> Partitioning {
        Partitioning::Unpartitioned
    }

    fn map((): &(), partition: &Partition<'_>, profile: &mut SiteProfile) -> Result<()> {
        *profile = SiteProfile::default();
        let dates = &partition.site.days;
        let mut activities = PlateMap::<VehicleActivity>::default();
        let mut plate_owners = Vec::new();
        let mut date_index = 0;
        partition.scan_unordered(|passes: &[Pass]| {
            for pass in passes {
                let wall_clock = pass.wall_clock();
                let date = wall_clock.epoch_day();
                if dates.get(date_index) != Some(&date) {
                    date_index = dates.partition_point(|&other| other < date);
                }
                let directed_checkpoint = profile
                    .directed_checkpoints
                    .entry(pass.directed_checkpoint())
                    .or_insert_with(|| DirectedCheckpointTraffic::new(dates.len()));
                directed_checkpoint.add_pass(wall_clock, date_index);
                let activity = activities.entry(pass.plate);
                if activity.pass_count == 0 {
                    plate_owners.push((pass.plate, partition.get_vehicle(pass)));
                }
                activity.add_activity(VehicleActivity {
                    pass_count: 1,
                    first_instant: pass.instant,
                    last_instant: pass.instant,
                });
            }
        })?;
        for (plate, vehicle) in plate_owners {
            profile.vehicles.entry(vehicle).or_default().add_activity(*activities.entry(plate));
        }
        Ok(())
    }

    fn combine((): &mut (), (): ()) {}
}
