//! Counts an aggregate's records and vehicles, and the records of its largest contributor.

use super::limits::PrivacyLimits;
use super::vehicle_counter::VehicleCounter;

/// The records of each vehicle, identified by any key `V`, must be added consecutively.
#[derive(Clone, Copy, Default)]
pub struct ContributionCounter<V> {
    vehicles: VehicleCounter<V>,
    record_count: u64,
    current_vehicle_records: u32,
    max_vehicle_records: u32,
}

impl<V: Copy + Ord> ContributionCounter<V> {
    #[inline]
    pub fn add_record(&mut self, vehicle: V) {
        let previous_count = self.vehicles.get_count();
        self.vehicles.add_vehicle(vehicle);
        let is_same_vehicle = self.vehicles.get_count() == previous_count;
        self.current_vehicle_records =
            if is_same_vehicle { self.current_vehicle_records.saturating_add(1) } else { 1 };
        self.max_vehicle_records = self.max_vehicle_records.max(self.current_vehicle_records);
        self.record_count += 1;
    }

    /// Adds the counts of `other`, which must have no vehicle in common with `self`.
    pub fn merge_disjoint(&mut self, other: Self) {
        self.vehicles.merge_disjoint(other.vehicles);
        self.record_count += other.record_count;
        self.max_vehicle_records = self.max_vehicle_records.max(other.max_vehicle_records);
    }

    pub fn get_record_count(&self) -> u64 {
        self.record_count
    }

    pub fn get_vehicle_count(&self) -> u32 {
        self.vehicles.get_count()
    }

    /// Whether the aggregate has `min_vehicles` vehicles, of which none dominates it. A site whose
    /// `min_vehicles` is 1 releases aggregates of single vehicles, so dominance does not apply there.
    pub fn is_disclosable(&self, min_vehicles: u32, limits: &PrivacyLimits) -> bool {
        let is_dominated = 100 * u64::from(self.max_vehicle_records)
            > self.record_count.saturating_mul(limits.max_vehicle_percent.into());
        self.vehicles.has_at_least(min_vehicles) && (min_vehicles <= 1 || !is_dominated)
    }
}
