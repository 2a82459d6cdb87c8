//! Generates three days of GPS fixes from delivery vans, which drive between depots in the first town.

use std::io::{self, Write};

use myrmex_model::random::SplitMix64;
use myrmex_model::time::{DAY, Duration, HOUR, LocalTime, MINUTE};
use myrmex_model::track::CoordinateSystem;

use super::roads::Junction;
use super::traffic::START_TIME;

/// Each owns a third of the vans.
pub const CARRIERS: [&str; 3] = ["arrow-couriers", "beacon-freight", "comet-parcels"];

const VANS_PER_CARRIER: u64 = 12;
const DAY_COUNT: i64 = 3;
const STOPS_PER_SHIFT: usize = 5;
const FIX_INTERVAL: Duration = Duration::from_seconds(15);
const METRES_PER_FIX: f64 = 140.0;

/// The ring and avenue index of each depot.
const DEPOTS: [(u8, u8); 7] = [(0, 0), (4, 1), (2, 3), (4, 5), (1, 6), (3, 8), (4, 10)];

struct VanSimulator<'a, W> {
    name: String,
    wall_clock: LocalTime,
    rng: SplitMix64,
    file: &'a mut W,
}

/// Writes one carrier's fixes.
pub fn write_fixes(file: &mut impl Write, carrier: usize, seed: u64) -> io::Result<()> {
    writeln!(file, "vehicle,time,lon,lat")?;
    for number in 0..VANS_PER_CARRIER {
        let name = format!("{}-{:02}", CARRIERS[carrier][..1].to_uppercase(), number + 1);
        let mut van = VanSimulator {
            name,
            wall_clock: START_TIME,
            rng: SplitMix64::new(seed, &[carrier as u64, number]),
            file,
        };
        (0..DAY_COUNT).try_for_each(|day| van.simulate_shift(day))?;
    }
    Ok(())
}

impl<W: Write> VanSimulator<'_, W> {
    fn sample_below(&mut self, limit: i64) -> i64 {
        (self.rng.sample_uniform() * limit as f64) as i64
    }

    fn simulate_shift(&mut self, day: i64) -> io::Result<()> {
        let junction = |depot: usize| Junction { town: 0, ring: DEPOTS[depot].0, avenue: DEPOTS[depot].1 };
        self.wall_clock = START_TIME + day * DAY + 6 * HOUR + self.sample_below(240) * MINUTE;
        let mut depot = 0;
        for _ in 0..STOPS_PER_SHIFT {
            let mut current = junction(depot);
            depot = (depot + 1 + self.sample_below(DEPOTS.len() as i64 - 1) as usize) % DEPOTS.len();
            for (next, _) in current.route_to(junction(depot)) {
                let fixes = current
                    .get_position()
                    .to_cartesian()
                    .compute_distance(next.get_position().to_cartesian())
                    / METRES_PER_FIX;
                (0..fixes as u32)
                    .try_for_each(|fix| self.write_fix(current, next, f64::from(fix) / fixes.floor()))?;
                current = next;
            }
            let stop_duration = 12 * MINUTE + (20 * MINUTE).mul_f64(self.rng.sample_uniform());
            (0..stop_duration / FIX_INTERVAL).try_for_each(|_| self.write_fix(current, current, 0.0))?;
        }
        Ok(())
    }

    /// Writes the fix at `fraction` of the way from `from` to `to`. 2% are dropped, and 0.2% are outliers.
    fn write_fix(&mut self, from: Junction, to: Junction, fraction: f64) -> io::Result<()> {
        self.wall_clock += FIX_INTERVAL;
        let error_metres = match self.sample_below(1000) {
            0..20 => return Ok(()),
            20..22 => 20_000.0,
            _ => 4.0,
        };
        let mut point = CoordinateSystem::Geographic.interpolate_point(
            from.get_position().to_cartesian(),
            to.get_position().to_cartesian(),
            fraction,
        );
        point.0.iter_mut().for_each(|axis| *axis += error_metres * self.rng.sample_normal());
        let [lon, lat] = CoordinateSystem::Geographic.to_coordinates(point);
        writeln!(self.file, "{},{},{lon:.6},{lat:.6}", self.name, self.wall_clock.to_civil_time())
    }
}
