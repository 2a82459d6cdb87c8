//! What a site derives from a vehicle's secret: its spans, their tokens, its time offset and its bucket.

use std::ops::RangeInclusive;

use myrmex_engine::{MaskedClock, Partition, Resolution};
use myrmex_model::record::Pass;
use myrmex_model::time::{DAY, Duration, MINUTE, SECOND};
use myrmex_model::vehicle::VehicleSecret;
use myrmex_model::{Error, Result};

/// Short enough that a vehicle's morning and evening are not linked, and long enough that few trips span two.
const BLOCK_LENGTH: Duration = Duration::from_hours(6);

/// These separate the uses of a vehicle's secret.
const TOKEN_DOMAIN: i64 = i64::from_be_bytes(*b"jointokn");
const OFFSET_DOMAIN: i64 = i64::from_be_bytes(*b"joinoffs");

/// Returns the number of vehicle buckets that a site with the threshold `min_vehicles` discloses. With this many,
/// `min_vehicles` vehicles nearly always fall into nearly as many buckets.
pub fn count_buckets(min_vehicles: u32) -> u32 {
    (8 * min_vehicles.clamp(8, 1 << 12)).next_power_of_two()
}

pub fn get_gap_resolution(trip_gap: Duration) -> Resolution {
    Resolution::JoinGap { minutes: trip_gap.div_duration_f64(MINUTE) }
}

pub fn validate_gap(trip_gap: Duration) -> Result<()> {
    if (Duration::ZERO..=DAY).contains(&trip_gap) {
        return Ok(());
    }
    Err(Error::Malformed(format!("the trip gap {trip_gap:?} is not between 0 and a day")))
}

/// One vehicle's passes at a site.
pub struct BlindedVehicle<'a> {
    pub passes: &'a [Pass],
    /// Whole seconds, uniform over an hour. It is the same in every job, so that repeating one does not average it out.
    pub time_offset: Duration,
    /// Its lowest bits are the vehicle's bucket.
    pub bucket_bits: u16,
    secret: VehicleSecret,
    job_salt: i64,
}

impl<'a> BlindedVehicle<'a> {
    /// `passes` must be sorted by instant.
    pub fn new(partition: &Partition<'_>, passes: &'a [Pass]) -> Self {
        let secret = partition.get_plate(&passes[0]).secret;
        let random_bits = secret.derive_token(&[OFFSET_DOMAIN]);
        let offset_seconds = (random_bits >> 16) as i64 % (MaskedClock::MAX_OFFSET * 2 / SECOND);
        Self {
            passes,
            time_offset: offset_seconds * SECOND - MaskedClock::MAX_OFFSET,
            bucket_bits: random_bits as u16,
            secret,
            job_salt: partition.job_salt as i64,
        }
    }

    /// Iterates over the spans: their passes and their blocks. No two have a block in common.
    pub fn iter_spans(&self, trip_gap: Duration) -> impl Iterator<Item = (&'a [Pass], RangeInclusive<i64>)> {
        let time_offset = self.time_offset;
        let get_block =
            move |pass: &Pass, delay| (pass.instant + time_offset + delay).div_euclid(BLOCK_LENGTH);
        let spans = self
            .passes
            .chunk_by(move |left, right| get_block(right, Duration::ZERO) <= get_block(left, trip_gap));
        spans.map(move |span| {
            (span, get_block(&span[0], Duration::ZERO)..=get_block(&span[span.len() - 1], trip_gap))
        })
    }

    pub fn derive_token(&self, block: i64) -> u64 {
        self.secret.derive_token(&[TOKEN_DOMAIN, self.job_salt, block])
    }
}
