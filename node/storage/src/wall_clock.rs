//! Derives the wall clock of stored records from the time zone that a job gives.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use myrmex_model::time::{Duration, Instant, LocalTime, MINUTE};
use serde::{Deserialize, Serialize};

use crate::manifest::{count_hours, find_bounds};
use crate::record_codec::StoredRecord;

/// No UTC offset exceeds this, in either direction.
pub(crate) const MAX_OFFSET: Duration = Duration::from_hours(26);

/// Sets the UTC offset of each record to that of `timezone` at its instant. Instants do not change.
pub(crate) fn apply_timezone<R: StoredRecord>(records: &mut [R], timezone: &TimeZone) -> Result<()> {
    let mut cached_instants = Instant::EPOCH..Instant::EPOCH;
    let mut offset_minutes = 0;
    for record in records {
        let instant = record.instant();
        if !cached_instants.contains(&instant) {
            // As at ingest, the offset is that at the start of the minute.
            let minute_start = instant.floor_to(MINUTE);
            offset_minutes =
                timezone.to_offset(Timestamp::from_millisecond(minute_start.as_millis())?).seconds() / 60;
            cached_instants = minute_start..minute_start + MINUTE;
        }
        record.set_utc_offset(offset_minutes as i16);
    }
    Ok(())
}

/// What a catalogue stores about the wall clock of its records, recomputed for a job's time zone.
#[derive(Default, Serialize, Deserialize)]
pub struct WallClockSummary {
    /// Record counts by wall-clock hour since 1970.
    pub hours: BTreeMap<i64, i64>,
    /// The first and last wall-clock time.
    pub span: Option<(LocalTime, LocalTime)>,
}

impl WallClockSummary {
    pub fn add_records<R: StoredRecord>(&mut self, records: &[R]) {
        count_hours(records, 1, &mut self.hours);
        let known_bounds = self.span.into_iter().flat_map(|(first, last)| [first, last]);
        self.span = find_bounds(records.iter().map(R::wall_clock).chain(known_bounds));
    }
}
