//! Converts timestamps as they are written to instants and to the site's UTC offset.

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use myrmex_model::time::{Instant, LocalTime, MINUTE};

use super::rejects::RejectReason;
use super::values::CellResult;
use crate::row::RawTimestamp;

/// The times from 1900 to 2200.
const VALID_TIMES: std::ops::Range<LocalTime> =
    LocalTime::from_epoch_day(-25_567)..LocalTime::from_epoch_day(84_371);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResolvedTime {
    pub instant: Instant,
    /// `None` for a wall clock without a zone.
    pub utc_offset_minutes: Option<i16>,
}

impl ResolvedTime {
    #[inline(always)]
    pub fn wall_clock(self) -> LocalTime {
        self.instant.to_local(self.utc_offset_minutes.unwrap_or(0))
    }
}

/// The UTC offsets in minutes of a wall-clock time, at its first and at its last occurrence. They differ in an
/// hour that a clock change repeats.
type Occurrences = [i16; 2];

#[derive(Default)]
pub struct ZoneResolver {
    /// The zone of times that are written without an offset.
    clock_zone: Option<TimeZone>,
    site_zone: Option<TimeZone>,
    is_clock_in_site_zone: bool,
    /// The last minute that was looked up in each zone, and the result.
    last_clock_lookup: Option<(LocalTime, Occurrences)>,
    last_site_lookup: Option<(Instant, i16)>,
    /// Set when a wall-clock time occurred twice and its first occurrence was returned: the second.
    pub second_occurrence: Option<ResolvedTime>,
}

impl ZoneResolver {
    /// `input_zone` defaults to `site_zone`.
    pub fn new(input_zone: Option<TimeZone>, site_zone: Option<TimeZone>) -> Self {
        Self {
            is_clock_in_site_zone: input_zone.is_none(),
            clock_zone: input_zone.or(site_zone.clone()),
            site_zone,
            ..Self::default()
        }
    }

    /// Whether times without an offset are read in `zone`.
    pub fn is_clock_zone(&self, zone: &TimeZone) -> bool {
        self.clock_zone.as_ref() == Some(zone)
    }

    pub fn has_zone(&self) -> bool {
        self.clock_zone.is_some()
    }

    #[inline(always)]
    pub fn resolve_timestamp(&mut self, raw_timestamp: RawTimestamp) -> CellResult<ResolvedTime> {
        self.second_occurrence = None;
        match raw_timestamp {
            RawTimestamp::Instant(instant, offset) if VALID_TIMES.contains(&instant.to_local(0)) => {
                self.convert_to_site_zone(instant, offset)
            }
            RawTimestamp::WallClock(wall_clock) if VALID_TIMES.contains(&wall_clock) => {
                if self.clock_zone.is_none() {
                    return Ok(ResolvedTime { instant: wall_clock.to_instant(0), utc_offset_minutes: None });
                }
                let minute = wall_clock.floor_to(MINUTE);
                let [first, last] = match self.last_clock_lookup {
                    Some((last_minute, occurrences)) if last_minute == minute => occurrences,
                    _ => self.look_up_occurrences(minute)?,
                };
                if first != last {
                    self.second_occurrence = Some(self.resolve_wall_clock(wall_clock, last)?);
                }
                self.resolve_wall_clock(wall_clock, first)
            }
            _ => Err(RejectReason::InvalidTime),
        }
    }

    #[inline(always)]
    fn resolve_wall_clock(&mut self, wall_clock: LocalTime, offset: i16) -> CellResult<ResolvedTime> {
        let instant = wall_clock.to_instant(offset);
        if self.is_clock_in_site_zone {
            return Ok(ResolvedTime { instant, utc_offset_minutes: Some(offset) });
        }
        self.convert_to_site_zone(instant, offset)
    }

    /// Without a site zone, `written_offset` is retained.
    #[inline(always)]
    fn convert_to_site_zone(&mut self, instant: Instant, written_offset: i16) -> CellResult<ResolvedTime> {
        let minute = instant.floor_to(MINUTE);
        let offset = match (&self.site_zone, self.last_site_lookup) {
            (None, _) => written_offset,
            (_, Some((last_minute, offset))) if last_minute == minute => offset,
            (Some(zone), _) => {
                let timestamp = to_timestamp(minute).ok_or(RejectReason::InvalidTime)?;
                self.last_site_lookup.insert((minute, to_minutes(zone.to_offset(timestamp)))).1
            }
        };
        Ok(ResolvedTime { instant, utc_offset_minutes: Some(offset) })
    }

    fn look_up_occurrences(&mut self, minute: LocalTime) -> CellResult<Occurrences> {
        let zone = self.clock_zone.as_ref().ok_or(RejectReason::InvalidTime)?;
        let occurrences = match zone.to_ambiguous_timestamp(minute.to_civil_time()).offset() {
            AmbiguousOffset::Unambiguous { offset } => [offset; 2],
            AmbiguousOffset::Fold { before, after } => [before, after],
            AmbiguousOffset::Gap { .. } => return Err(RejectReason::NonexistentTime),
        };
        Ok(self.last_clock_lookup.insert((minute, occurrences.map(to_minutes))).1)
    }

    /// Returns the UTC offset in minutes, if the zone uses `abbreviation` at `wall_clock`.
    pub fn resolve_abbreviation(&mut self, wall_clock: LocalTime, abbreviation: &str) -> Option<i16> {
        let occurrences = self.look_up_occurrences(wall_clock.floor_to(MINUTE)).ok()?;
        let zone = self.clock_zone.as_ref()?;
        occurrences.into_iter().find(|&offset| {
            to_timestamp(wall_clock.to_instant(offset))
                .is_some_and(|timestamp| zone.to_offset_info(timestamp).abbreviation() == abbreviation)
        })
    }
}

fn to_timestamp(instant: Instant) -> Option<Timestamp> {
    Timestamp::from_millisecond(instant.as_millis()).ok()
}

fn to_minutes(offset: Offset) -> i16 {
    (offset.seconds() / 60) as i16
}
