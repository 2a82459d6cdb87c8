//! Parses timestamps in the supported formats.

use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use myrmex_model::time::{DAY, Duration, HOUR, Instant, LocalTime, MILLISECOND, MINUTE, SECOND};
use myrmex_storage::parse_cache::{ParseCache, pack_key};

use super::positions::parse_number;
use super::time_text::{
    ZoneSuffix, is_time_of_day, normalize_text, parse_date, parse_time_of_day, parse_zone_suffix, split_date,
    standardize_clock, strip_midnight,
};
use super::zone_resolver::ZoneResolver;
use crate::options::{DateOrder, IngestOptions};
use crate::row::RawTimestamp;
use crate::schema::column_mapping::TwelveDigitFormat;

/// How the user says that times are written.
enum TimeNotation {
    Detected,
    /// Plain numbers, with the milliseconds per unit.
    Unit(f64),
    /// A strptime format.
    Format(String),
}

pub struct TimestampParser {
    notation: TimeNotation,
    pub twelve_digit_format: TwelveDigitFormat,
    pub zones: ZoneResolver,
    /// Set when a time has an hour of 24 or more. The caller clears it.
    pub has_next_day_hour: bool,
    /// Whether any zone abbreviation is accepted and ignored, to test only whether a cell is a time.
    ignores_abbreviations: bool,
    /// Caches the parsed UTC offset for each suffix that follows the seconds.
    offsets: ParseCache<Option<Option<i16>>>,
    order: Option<DateOrder>,
    /// Caches the midnight of each date.
    dates: ParseCache<Option<LocalTime>>,
    /// The previous row's packed date and its midnight. Most rows repeat it.
    last_date: (Option<(u64, u64)>, Option<LocalTime>),
}

impl TimestampParser {
    pub fn new(options: &IngestOptions, order: Option<DateOrder>, zones: ZoneResolver) -> Self {
        let notation = match (&options.time_format, options.time_unit) {
            (Some(format), _) => TimeNotation::Format(format.clone()),
            (None, Some(unit)) => TimeNotation::Unit(unit.amount()),
            (None, None) => TimeNotation::Detected,
        };
        Self {
            notation,
            twelve_digit_format: TwelveDigitFormat::default(),
            zones,
            has_next_day_hour: false,
            ignores_abbreviations: false,
            offsets: ParseCache::default(),
            order,
            dates: ParseCache::default(),
            last_date: (None, None),
        }
    }

    #[inline(always)]
    pub fn parse_text(&mut self, cell: &[u8]) -> Option<RawTimestamp> {
        match self.notation {
            TimeNotation::Detected => self
                .parse_fixed_format(cell)
                .map(RawTimestamp::WallClock)
                .or_else(|| self.parse_epoch_or_iso(cell)),
            TimeNotation::Unit(unit) => self.convert_numeric_time(parse_number(cell).ok()? * unit),
            TimeNotation::Format(_) => self.parse_given_format(cell),
        }
    }

    /// Converts a numeric time. It is UTC since 1970 if the site has a zone, and otherwise zoneless, e.g.
    /// frames.
    fn convert_numeric_time(&self, milliseconds: f64) -> Option<RawTimestamp> {
        let since_epoch =
            milliseconds.is_finite().then(|| Duration::from_millis(milliseconds.round() as i64))?;
        Some(if self.zones.has_zone() {
            to_utc_timestamp(since_epoch)
        } else {
            RawTimestamp::WallClock(LocalTime::EPOCH + since_epoch)
        })
    }

    #[inline(never)]
    fn parse_given_format(&mut self, cell: &[u8]) -> Option<RawTimestamp> {
        let TimeNotation::Format(format) = &self.notation else { return None };
        let text = str::from_utf8(cell).ok()?;
        // The library cannot parse %Z, so the zone is cut out of both texts. A zone may also follow any format.
        let (parsed, zone) = match format.split_once("%Z") {
            Some((format_start, format_end)) => {
                let (start, rest) =
                    text.split_at_checked(BrokenDownTime::parse_prefix(format_start, text).ok()?.1)?;
                let (zone, end) = rest.split_at(rest.find(' ').unwrap_or(rest.len()));
                let format = [format_start, format_end].concat();
                (BrokenDownTime::parse(format.trim(), [start, end].concat().trim()).ok()?, zone)
            }
            None => {
                let (parsed, used) = BrokenDownTime::parse_prefix(format, text).ok()?;
                (parsed, text.get(used..)?)
            }
        };
        let suffix = parse_zone_suffix(zone)?;
        if let Some(timestamp) = parsed.timestamp() {
            return Some(to_utc_timestamp(Duration::from_millis(timestamp.as_millisecond())));
        }
        let offset = parsed.offset().map(|offset| ZoneSuffix::OffsetMinutes((offset.seconds() / 60) as i16));
        self.apply_suffix(LocalTime::from_civil_time(parsed.to_datetime().ok()?), offset.unwrap_or(suffix))
    }

    fn apply_suffix(&mut self, wall_clock: LocalTime, suffix: ZoneSuffix<'_>) -> Option<RawTimestamp> {
        let offset = match suffix {
            ZoneSuffix::OffsetMinutes(offset) => Some(offset),
            ZoneSuffix::Abbreviation(name) if !self.ignores_abbreviations => {
                Some(self.zones.resolve_abbreviation(wall_clock, name)?)
            }
            _ => None,
        };
        Some(apply_offset(wall_clock, offset))
    }

    /// Parses Unix timestamps and ISO 8601 with a fraction or an offset, then tries the flexible formats.
    fn parse_epoch_or_iso(&mut self, cell: &[u8]) -> Option<RawTimestamp> {
        if let 9 | 10 | 13 | 15 | 16 | 18 | 19 = cell.len()
            && cell.iter().all(u8::is_ascii_digit)
        {
            // Before September 2001, a timestamp has one digit less.
            let digits = cell.iter().take(if cell.len().is_multiple_of(3) { 12 } else { 13 });
            let count = digits.fold(0, |count, digit| count * 10 + i64::from(digit - b'0'));
            return Some(to_utc_timestamp(count * if cell.len() < 13 { SECOND } else { MILLISECOND }));
        }
        self.parse_iso(cell).or_else(|| self.parse_flexible_format(cell))
    }

    fn parse_iso(&mut self, cell: &[u8]) -> Option<RawTimestamp> {
        let (whole, mut rest) = cell.split_at_checked(19)?;
        let mut wall_clock = self.parse_fixed_format(whole)?;
        if let [b'.', fraction @ ..] = rest {
            let digits = fraction.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let weighted_digits = fraction[..digits].iter().zip([100, 10, 1]);
            wall_clock +=
                weighted_digits.map(|(digit, weight)| i64::from(digit - b'0') * weight).sum::<i64>()
                    * MILLISECOND;
            rest = &fraction[digits..];
        }
        let parse_offset = || match parse_zone_suffix(str::from_utf8(rest).ok()?)? {
            ZoneSuffix::Absent => Some(None),
            ZoneSuffix::OffsetMinutes(offset) => Some(Some(offset)),
            ZoneSuffix::Abbreviation(_) => None,
        };
        Some(apply_offset(wall_clock, self.offsets.get_or_parse(rest, parse_offset)?))
    }

    /// Fast path for `20131227200308` and `2013-12-27 20:03:08`, which nearly all large feeds use.
    #[inline(always)]
    fn parse_fixed_format(&mut self, cell: &[u8]) -> Option<LocalTime> {
        let (date, digits) = match *cell {
            [_, _, _, _, _, _, _, _, a, b, c, d, e, f] => (&cell[..8], [a, b, c, d, e, f]),
            [.., b' ' | b'T', a, b, b':', c, d, b':', e, f] => (&cell[..cell.len() - 9], [a, b, c, d, e, f]),
            _ => return None,
        };
        let [a, b, c, d, e, f] = digits.map(|digit| i64::from(digit.wrapping_sub(b'0')));
        let is_clock = a * 10 + b < 24 && b < 10 && c < 6 && d < 10 && e < 6 && f < 10;
        let midnight = is_clock.then(|| self.parse_midnight(date))??;
        Some(midnight + (a * 10 + b) * HOUR + (c * 10 + d) * MINUTE + (e * 10 + f) * SECOND)
    }

    #[inline(always)]
    fn parse_midnight(&mut self, date: &[u8]) -> Option<LocalTime> {
        let key = pack_key(date);
        if key.is_none() || key != self.last_date.0 {
            let parse = || {
                Some(LocalTime::from_civil_time(DateTime::from(parse_date(
                    str::from_utf8(date).ok()?,
                    self.order,
                )?)))
            };
            self.last_date = (key, self.dates.get_or_parse(date, parse));
        }
        self.last_date.1
    }

    #[inline(never)]
    fn parse_flexible_format(&mut self, cell: &[u8]) -> Option<RawTimestamp> {
        let text = normalize_text(str::from_utf8(cell).ok()?);
        let digits = text.bytes().take_while(u8::is_ascii_digit).count();
        let (date, clock) = match (digits, &text[digits..]) {
            (9 | 10, fraction) if fraction.is_empty() || fraction.starts_with(['.', ',']) => {
                let seconds: f64 = text.replace(',', ".").parse().ok()?;
                return Some(to_utc_timestamp(Duration::from_millis((seconds * 1000.0).round() as i64)));
            }
            (13, "" | ".0") => {
                return Some(to_utc_timestamp(Duration::from_millis(text[..13].parse().ok()?)));
            }
            (12, "" | ".0") => return self.parse_twelve_digits(&text[..12], self.twelve_digit_format),
            (17, "") => {
                return Some(RawTimestamp::WallClock(
                    self.parse_fixed_format(&text.as_bytes()[..14])?
                        + Duration::from_millis(text[14..].parse().ok()?),
                ));
            }
            (14, _) => text.split_at(8),
            (8, rest) => (&text[..8], rest.trim_start_matches(['T', ' '])),
            _ => split_date(&text).unwrap_or_default(),
        };
        self.parse_date_and_clock(date, clock).or_else(|| {
            let standardized = standardize_clock(&text)?;
            let (date, clock) = split_date(&standardized)?;
            self.parse_date_and_clock(date, clock)
        })
    }

    fn parse_date_and_clock(&mut self, date: &str, clock: &str) -> Option<RawTimestamp> {
        let (since_midnight, suffix) = parse_time_of_day((!date.is_empty()).then_some(clock)?)?;
        let midnight = self.parse_midnight(date.as_bytes())?;
        self.has_next_day_hour |= since_midnight >= DAY;
        let wall_clock = midnight + since_midnight;
        self.apply_suffix(wall_clock, suffix)
    }

    pub fn parse_twelve_digits(&mut self, digits: &str, format: TwelveDigitFormat) -> Option<RawTimestamp> {
        let compact = match format {
            TwelveDigitFormat::FullYear => format!("{digits}00"),
            // The century is that of strptime's %y.
            TwelveDigitFormat::ShortYear => format!("{}{digits}", if digits < "69" { 20 } else { 19 }),
            TwelveDigitFormat::EpochMilliseconds => {
                return Some(to_utc_timestamp(Duration::from_millis(digits.parse().ok()?)));
            }
        };
        self.parse_fixed_format(compact.as_bytes()).map(RawTimestamp::WallClock)
    }
}

/// Returns `time`, unless it is only a time of day: then `date` is prepended, using `joined`. A time of day
/// without colons regains the leading zeros that it lost as a number, up to `clock_digit_count` digits.
#[inline(always)]
pub fn join_date_and_time<'a>(
    date: &[u8],
    time: &'a [u8],
    clock_digit_count: usize,
    joined: &'a mut Vec<u8>,
) -> &'a [u8] {
    if date.is_empty() || time.is_empty() {
        return time;
    }
    // Access, Excel, JDBC and pandas prefix a time of day with the date on which their calendar starts.
    let time = match time.split_at_checked(10) {
        Some((
            b"1899-12-30" | b"1899-12-31" | b"1900-01-01" | b"1970-01-01" | b"0001-01-01" | b"12/30/1899"
            | b"30/12/1899" | b"30.12.1899",
            [b' ' | b'T', clock @ ..],
        )) => clock,
        _ => time,
    };
    let digit_count = time.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let padding = match &time[digit_count..] {
        [b':', ..] if digit_count <= 2 => 0,
        [] | b".0" if digit_count <= clock_digit_count.max(6) => {
            clock_digit_count.saturating_sub(digit_count)
        }
        // With fewer digits, a point may separate hours from minutes.
        [b'.', ..] if (3..=6).contains(&digit_count) => clock_digit_count.saturating_sub(digit_count),
        _ if digit_count < 8 && time.len() <= 12 && !time.contains(&b' ') => 0,
        // A time such as 08.05.00.000 PM. A date such as 14.03.24 is followed by digits after its space.
        [b'.', _, _, b'.', rest @ ..]
            if digit_count <= 2
                && rest.split(|&byte| byte == b' ').skip(1).all(|word| word.ends_with(b"M")) =>
        {
            0
        }
        [0x80..=0xff, ..] if digit_count <= 2 && str::from_utf8(time).is_ok_and(is_time_of_day) => 0,
        _ => return time,
    };
    let date = if date.len() > 10 { strip_midnight(date) } else { date };
    joined.clear();
    [date, b" ", &b"000000000"[..padding], time].into_iter().for_each(|part| joined.extend_from_slice(part));
    joined
}

fn to_utc_timestamp(since_epoch: Duration) -> RawTimestamp {
    RawTimestamp::Instant(Instant::EPOCH + since_epoch, 0)
}

fn apply_offset(wall_clock: LocalTime, offset: Option<i16>) -> RawTimestamp {
    offset.map_or(RawTimestamp::WallClock(wall_clock), |offset| {
        RawTimestamp::Instant(wall_clock.to_instant(offset), offset)
    })
}

/// The orders in which `CellOrderEvidence` lists its dates.
pub const DATE_ORDERS: [DateOrder; 3] = [DateOrder::DayFirst, DateOrder::MonthFirst, DateOrder::YearFirst];

/// What one cell implies about the order of day, month and year.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CellOrderEvidence {
    /// The cell parses without a date order.
    NotNeeded,
    /// The epoch day in each of `DATE_ORDERS` in which the cell is valid.
    Days([Option<i32>; 3]),
}

pub struct DateOrderProbe([TimestampParser; 4]);

impl DateOrderProbe {
    pub fn new(options: &IngestOptions) -> Self {
        let [first, second, third] = DATE_ORDERS.map(Some);
        Self([None, first, second, third].map(|order| TimestampParser {
            ignores_abbreviations: true,
            ..TimestampParser::new(options, order, ZoneResolver::default())
        }))
    }

    /// Returns `text` as a timestamp in the first order in which it is one.
    pub fn parse_cell(&mut self, text: &str) -> Option<RawTimestamp> {
        self.0.iter_mut().find_map(|parser| parser.parse_text(text.as_bytes()))
    }

    /// Returns `None` if `cell` is not a timestamp in any order.
    pub fn examine_cell(&mut self, cell: &[u8]) -> Option<CellOrderEvidence> {
        let parse_day = |parser: &mut TimestampParser| {
            let raw_timestamp = parser.parse_text(cell)?;
            Some(parser.zones.resolve_timestamp(raw_timestamp).ok()?.wall_clock().epoch_day())
        };
        let [unordered, ordered @ ..] = &mut self.0;
        if parse_day(unordered).is_some() {
            return Some(CellOrderEvidence::NotNeeded);
        }
        let days = ordered.each_mut().map(parse_day);
        days.iter().any(Option::is_some).then_some(CellOrderEvidence::Days(days))
    }
}

#[cfg(test)]
mod tests;
