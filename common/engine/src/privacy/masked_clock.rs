//! A secret clock for each vehicle, which preserves the gaps between its records but not their times.

use myrmex_model::time::{Duration, Instant};
use myrmex_model::vehicle::VehicleSecret;

/// Separates this use of a vehicle's secret from the others.
const SECRET_DOMAIN: i64 = i64::from_be_bytes(*b"maskclck");

/// The phase of the offset is interpolated between independent values at this interval. The offset travels at
/// most four times [`MaskedClock::MAX_OFFSET`] in it, so a gap changes by under 4.2%.
const KNOT_INTERVAL: Duration = Duration::from_days(2);

/// Adds a slowly drifting offset to one vehicle's times. The offset is the same at all sites that share a key,
/// and is uniformly distributed over an hour.
pub struct MaskedClock {
    secret: VehicleSecret,
    /// The index of the latest interval, and the phase at both of its ends, in cycles.
    cached_interval: Option<(i64, [f64; 2])>,
}

impl MaskedClock {
    pub const MAX_OFFSET: Duration = Duration::from_minutes(30);

    pub fn new(secret: VehicleSecret) -> Self {
        Self { secret, cached_interval: None }
    }

    /// Preserves the order of instants.
    pub fn mask_instant(&mut self, instant: Instant) -> Instant {
        let interval = instant.div_euclid(KNOT_INTERVAL);
        let secret = self.secret;
        self.cached_interval.take_if(|(cached, _)| *cached != interval);
        let (_, [start, end]) = *self.cached_interval.get_or_insert_with(|| {
            let sample_uniform = |context: &[i64]| secret.derive_token(context) as f64 / u64::MAX as f64;
            // The common term keeps the interpolated phase uniform.
            let origin = sample_uniform(&[SECRET_DOMAIN]);
            (interval, [interval, interval + 1].map(|knot| origin + sample_uniform(&[SECRET_DOMAIN, knot])))
        });
        let phase = start + (end - start) * instant.rem_euclid(KNOT_INTERVAL).div_duration_f64(KNOT_INTERVAL);
        let triangle_wave = 4.0 * (phase.fract() - 0.5).abs() - 1.0;
        instant + Self::MAX_OFFSET.mul_f64(triangle_wave)
    }
}

#[cfg(test)]
mod tests {
    use myrmex_model::testing::make_seeded_config;
    use myrmex_model::time::MINUTE;
    use myrmex_model::vehicle::PseudonymKey;
    use proptest::prelude::*;

    use super::*;

    fn create_clock(vehicle: u32) -> MaskedClock {
        MaskedClock::new(PseudonymKey::new([7; 32]).pseudonymise_plate(&vehicle.to_string()).secret)
    }

    #[test]
    fn offsets_are_uniform_over_an_hour_at_and_between_knots() {
        for instant in [Instant::EPOCH, Instant::EPOCH + KNOT_INTERVAL / 2] {
            let mut counts = [0; 6];
            for vehicle in 0..6000 {
                let offset = create_clock(vehicle).mask_instant(instant) - instant;
                counts[((offset + MaskedClock::MAX_OFFSET) / (10 * MINUTE)) as usize] += 1;
            }
            assert!(counts.iter().all(|count| (880..1120).contains(count)), "{counts:?}");
        }
    }

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn gaps_survive_and_the_cache_changes_nothing(
            vehicle: u32,
            start in -1i64 << 41..1 << 41,
            gap in 0..1i64 << 29,
        ) {
            let instants = [start, start + gap].map(Instant::from_millis);
            let mut clock = create_clock(vehicle);
            let masked = instants.map(|instant| clock.mask_instant(instant));
            prop_assert_eq!(masked, instants.map(|instant| create_clock(vehicle).mask_instant(instant)));
            prop_assert!(((masked[1] - masked[0]).as_millis() - gap).abs() <= gap / 24 + 2);
        }
    }
}
