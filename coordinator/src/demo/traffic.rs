//! Generates four weeks of passes: commutes, random trips, and planted groups that travel weekly.

use myrmex_model::time::{DAY, Duration, HOUR, LocalTime, MINUTE, SECOND};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::roads::{AVENUE_COUNT, Junction, RING_COUNT, TOWN_COUNT};

/// Midnight on Monday 4 March 2024.
pub const START_TIME: LocalTime = LocalTime::from_epoch_day(19_786);
const DAY_COUNT: i64 = 28;
const GROUP_COUNT: usize = 8;
const METRES_PER_SECOND: f64 = 11.0;
const COLOURS: [&str; 6] = ["white", "black", "grey", "silver", "red", "blue"];

pub struct SyntheticDataset {
    /// Sorted by time.
    pub passes: Vec<SyntheticPass>,
    pub planted_groups: Vec<PlantedGroup>,
}

#[derive(Clone)]
pub struct SyntheticPass {
    pub wall_clock: LocalTime,
    pub plate: String,
    pub junction: Junction,
    pub heading: &'static str,
    pub kmh: u8,
    pub colour: &'static str,
}

/// Vehicles that drive the same route on one day of the week.
pub struct PlantedGroup {
    pub plates: Vec<String>,
    /// Zero for Monday.
    pub weekday: i64,
    /// Departure time, since midnight.
    pub departure: Duration,
    pub from: Junction,
    pub to: Junction,
}

struct TrafficSimulator {
    rng: Pcg64,
    passes: Vec<SyntheticPass>,
}

impl SyntheticDataset {
    /// Generates `vehicle_count` background vehicles, plus the planted groups.
    pub fn simulate_traffic(seed: u64, vehicle_count: usize) -> Self {
        let mut simulator = TrafficSimulator { rng: Pcg64::seed_from_u64(seed), passes: Vec::new() };
        (0..vehicle_count).for_each(|vehicle| simulator.simulate_resident(vehicle));
        let planted_groups = (0..GROUP_COUNT)
            .map(|group_index| simulator.simulate_group(vehicle_count + 10 * group_index))
            .collect();
        simulator.passes.sort_by_key(|pass| pass.wall_clock);
        Self { passes: simulator.passes, planted_groups }
    }
}

/// Returns a unique plate for `vehicle`: the multiplier and the modulus are coprime.
fn generate_plate(vehicle: usize) -> String {
    let number = (vehicle as u64 + 1) * 3_819_661 % 6_760_000;
    let letter = |index: u64| char::from(b'A' + index as u8);
    format!("{}{}{:04}", letter(number / 260_000), letter(number / 10_000 % 26), number % 10_000)
}

impl TrafficSimulator {
    fn sample_junction(&mut self, town: u8, rings: std::ops::Range<u8>) -> Junction {
        Junction { town, ring: self.rng.random_range(rings), avenue: self.rng.random_range(0..AVENUE_COUNT) }
    }

    /// Samples a triangular distribution on `-limit..=limit`.
    fn sample_jitter(&mut self, limit: Duration) -> Duration {
        let limit_ms = limit.as_millis();
        let mut sample_uniform = || Duration::from_millis(self.rng.random_range(-limit_ms..=limit_ms));
        (sample_uniform() + sample_uniform()) / 2
    }

    /// Generates the trips of a background vehicle. Every third vehicle commutes, and all make random trips.
    fn simulate_resident(&mut self, vehicle: usize) {
        let town = self.rng.random_range(0..TOWN_COUNT);
        let home = self.sample_junction(town, 2..RING_COUNT);
        let work = self.sample_junction(town, 0..2);
        let outbound_time = 8 * HOUR + self.sample_jitter(2 * HOUR);
        let return_time = 17 * HOUR + self.sample_jitter(2 * HOUR);
        for day in 0..DAY_COUNT {
            let is_commuting = vehicle.is_multiple_of(3) && day % 7 < 5 && self.rng.random_bool(0.92);
            if is_commuting {
                self.simulate_trip(vehicle, day * DAY + outbound_time, 15 * MINUTE, home, work);
                self.simulate_trip(vehicle, day * DAY + return_time, 25 * MINUTE, work, home);
            } else if self.rng.random_bool(0.7) {
                let from = self.sample_junction(town, 0..RING_COUNT);
                let to = self.sample_junction(town, 0..RING_COUNT);
                self.simulate_trip(vehicle, day * DAY + 14 * HOUR, 9 * HOUR, from, to);
            }
        }
    }

    fn simulate_group(&mut self, first_vehicle: usize) -> PlantedGroup {
        let town = self.rng.random_range(0..TOWN_COUNT);
        let from = self.sample_junction(town, 3..RING_COUNT);
        let to =
            Junction { town, ring: 1, avenue: (from.avenue + self.rng.random_range(4..=8)) % AVENUE_COUNT };
        let weekday = self.rng.random_range(0..7);
        let departure =
            Duration::from_millis(self.rng.random_range((10 * HOUR).as_millis()..(23 * HOUR).as_millis()));
        let members = first_vehicle..first_vehicle + self.rng.random_range(3..=6);
        for day in (weekday..DAY_COUNT).step_by(7) {
            members
                .clone()
                .for_each(|vehicle| self.simulate_trip(vehicle, day * DAY + departure, 8 * MINUTE, from, to));
        }
        PlantedGroup { plates: members.map(generate_plate).collect(), weekday, departure, from, to }
    }

    /// Generates one trip, with some missed passes and a few unreadable plates.
    fn simulate_trip(
        &mut self,
        vehicle: usize,
        departure: Duration,
        max_jitter: Duration,
        from: Junction,
        to: Junction,
    ) {
        let mut wall_clock = START_TIME + departure + self.sample_jitter(max_jitter);
        let mut current = from;
        for (junction, heading) in from.route_to(to) {
            let metres = current
                .get_position()
                .to_cartesian()
                .compute_distance(junction.get_position().to_cartesian());
            wall_clock += (metres / METRES_PER_SECOND) as i64 * SECOND + self.sample_jitter(20 * SECOND);
            current = junction;
            if self.rng.random_bool(0.93) {
                let plate =
                    if self.rng.random_bool(0.004) { "UNKNOWN".into() } else { generate_plate(vehicle) };
                let kmh = self.rng.random_range(25..60);
                let colour = COLOURS[vehicle % COLOURS.len()];
                self.passes.push(SyntheticPass {
                    wall_clock: wall_clock.floor_to(SECOND),
                    plate,
                    junction,
                    heading,
                    kmh,
                    colour,
                });
            }
        }
    }
}
