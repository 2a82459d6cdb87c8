//! Parses the parts of a timestamp that is written as text: its date, its time of day and its zone.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use jiff::civil::{Date, Time};
use jiff::fmt::strtime::BrokenDownTime;
use memchr::memmem;
use myrmex_model::time::{DAY, Duration};
use myrmex_support::timezone::parse_utc_offset;

use crate::options::DateOrder;

const YEARS: RangeInclusive<i16> = 1900..=2200;

/// Matched after `/` and `.` are replaced with `-`.
const DATE_FORMATS: [&str; 9] = [
    "%Y-%m-%d",
    "%d-%b-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%d-%b-%y",
    "%a %d %b %Y",
    "%a %b %d %Y",
];
const TIME_FORMATS: [&str; 5] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M", "%H%M%S%.f"];

/// The hours of a service day that lie after midnight.
const NEXT_DAY_HOURS: RangeInclusive<u8> = 24..=47;

/// What follows the time of day.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ZoneSuffix<'a> {
    Absent,
    OffsetMinutes(i16),
    /// Such as `PDT`. Its meaning depends on the zone.
    Abbreviation(&'a str),
}

/// Spellings of AM and PM that stand before or after the time of day. Those of ASCII letters follow it.
const MERIDIEMS: [(&str, &[&str]); 2] = [
    ("AM", &["上午", "凌晨", "早上", "午前", "오전", "A.M.", "A. M."]),
    ("PM", &["下午", "晚上", "午後", "오후", "P.M.", "P. M."]),
];

/// Converts full-width digits and Unicode spaces to ASCII.
pub fn normalize_text(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { myrmex_model::record::normalise_label(text).into() }
}

/// Splits `text` into date and time of day. The latter starts with the digits before the first colon, or is
/// the compact time after the last space.
pub fn split_date(text: &str) -> Option<(&str, &str)> {
    let Some(colon) = text.find(':') else { return text.rsplit_once(' ') };
    let before_hour = text[..colon].trim_end_matches(|c: char| c.is_ascii_digit());
    Some((before_hour.trim_end_matches([' ', 'T', 't', ',', '_']), &text[before_hour.len()..]))
}

/// Rewrites a rarer spelling of the time of day in `text` with colons and a final AM or PM: `下午 8:05`, `8时05分`,
/// `08:05:00:123`, Oracle's `08.05.00.000000 PM` or Db2's `-08.05.00`. Returns `None` if there is none.
pub fn standardize_clock(text: &str) -> Option<String> {
    let mut result = text.to_ascii_uppercase();
    let spellings =
        MERIDIEMS.iter().flat_map(|(meridiem, words)| words.iter().map(move |word| (meridiem, word)));
    let found = spellings.into_iter().find(|(_, word)| result.contains(**word));
    if let Some((meridiem, word)) = found {
        // In Chinese, "12 in the evening" is midnight.
        if *word == "晚上" && result.split(word).nth(1)?.trim_start().starts_with("12") {
            return None;
        }
        let is_prefix = !result.split(word).nth(1)?.trim_start().starts_with(|c: char| !c.is_ascii_digit());
        result = match is_prefix {
            true => format!("{} {meridiem}", result.replace(word, " ").trim()),
            false => result.replace(word, meridiem),
        };
    }
    if result.contains(['时', '時', '点', '시']) {
        let (date, clock) = result.split_once(['时', '時', '点', '시'])?;
        let (minutes, rest) = clock.split_once(['分', '분'])?;
        let seconds =
            rest.split_once(['秒', '초']).map(|(seconds, rest)| format!(":{:0>2}{rest}", seconds.trim()));
        result = format!("{date}:{:0>2}{}", minutes.trim(), seconds.as_deref().unwrap_or(rest));
    }
    let mut bytes = result.into_bytes();
    // Digits are compared as 0.
    let shape: Vec<u8> = bytes.iter().map(|&byte| if byte.is_ascii_digit() { b'0' } else { byte }).collect();
    if let Some(start) = memmem::find(&shape, b"0:00:00:000") {
        bytes[start + 7] = b'.';
    } else if let Some(start) = memmem::rfind(&shape, b"0.00.00")
        && let Some(start) = [start.saturating_sub(3), start].into_iter().find(|&start| shape[start..].starts_with(b"0.00.00"))
        && let Some(separator) = shape[..start].iter().rposition(|&byte| byte != b'0')
        && matches!(shape[separator], b' ' | b'-' | b'T')
        // With a date such as 14.03.24 before it, either could be the time.
        && !shape[..start].contains(&b':')
        && shape[..separator].trim_ascii() != b"00.00.00"
    {
        (bytes[separator], bytes[start + 1], bytes[start + 4]) = (b' ', b':', b':');
    }
    String::from_utf8(bytes).ok().filter(|result| !result.eq_ignore_ascii_case(text))
}

/// Removes the midnight that spreadsheets and data frames append to a date.
#[inline(never)]
pub fn strip_midnight(cell: &[u8]) -> &[u8] {
    let is_midnight = |clock: &str| {
        let digits = clock.strip_circumfix("12", "AM").unwrap_or(clock);
        digits.bytes().all(|byte| b"0:. Z+".contains(&byte))
    };
    match str::from_utf8(cell).ok().filter(|text| text.contains(':')).and_then(split_date) {
        Some((date, clock)) if is_midnight(clock) => date.as_bytes(),
        _ => cell,
    }
}

pub fn parse_date(text: &str, order: Option<DateOrder>) -> Option<Date> {
    let text =
        normalize_text(text).replace(['/', '.', '年', '月', '년', '월'], "-").replace([',', '日', '일'], "");
    let text = text.trim_end().trim_suffix('-');
    let ordered = match order {
        Some(DateOrder::DayFirst) => &["%d-%m-%Y", "%d-%m-%y"][..],
        Some(DateOrder::MonthFirst) => &["%m-%d-%Y", "%m-%d-%y"],
        Some(DateOrder::YearFirst) => &["%y-%m-%d"],
        None => &[],
    };
    let compact = (text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_digit())).then_some(&"%Y%m%d");
    // Header detection tries many plain numbers, and each failing format allocates an error.
    if compact.is_none() && text.matches('-').count() < 2 && !text.contains(char::is_alphabetic) {
        return None;
    }
    let mut dates = compact
        .into_iter()
        .chain(&DATE_FORMATS)
        .chain(ordered)
        .filter_map(|format| Date::strptime(format, text.trim()).ok());
    dates.find(|date| YEARS.contains(&date.year()))
}

/// Returns the first year-first date in a file or directory name, such as `taxi_2024-03-14`.
pub fn find_date(name: &str) -> Option<&str> {
    let is_digit_at = |index: usize| name.as_bytes().get(index).is_some_and(u8::is_ascii_digit);
    let starts =
        (0..name.len()).filter(|&index| is_digit_at(index) && (index == 0 || !is_digit_at(index - 1)));
    let mut texts = starts.flat_map(|start| [10, 8].map(|length| name.get(start..start + length))).flatten();
    texts.find(|text| parse_date(text, None).is_some())
}

/// Returns the duration since midnight, which exceeds a day for an hour in `NEXT_DAY_HOURS`.
pub fn parse_time_of_day(text: &str) -> Option<(Duration, ZoneSuffix<'_>)> {
    let mut clock = if text.contains(',') { Cow::Owned(text.replace(',', ".")) } else { text.into() };
    let hour = text.get(..2).and_then(|hour| hour.parse().ok());
    let next_day_hour = hour.filter(|hour| NEXT_DAY_HOURS.contains(hour) && text[2..].starts_with(':'));
    if let Some(hour) = next_day_hour {
        clock = format!("{:02}{}", hour - 24, &clock[2..]).into();
    }
    let may_have_meridiem = next_day_hour.is_none() && text.contains(['M', 'm']);
    let formats = if may_have_meridiem { &TIME_FORMATS[..] } else { &TIME_FORMATS[2..] };
    let (parsed, used) =
        formats.iter().find_map(|format| BrokenDownTime::parse_prefix(format, &*clock).ok())?;
    // The library would read 10500 as 10:50:0.
    let digit_count = text.bytes().take_while(u8::is_ascii_digit).count();
    if (3..6).contains(&digit_count) {
        return None;
    }
    let since_midnight = parsed.to_time().ok()?.duration_since(Time::midnight()).as_millis() as i64;
    let days = i64::from(next_day_hour.is_some()) * DAY;
    Some((days + Duration::from_millis(since_midnight), parse_zone_suffix(text.get(used..)?)?))
}

/// Returns `None` if `text` is neither blank nor a zone.
pub fn parse_zone_suffix(text: &str) -> Option<ZoneSuffix<'_>> {
    let zone = text.trim();
    if zone.is_empty() {
        return Some(ZoneSuffix::Absent);
    }
    let is_abbreviation = (3..=5).contains(&zone.len()) && zone.bytes().all(|byte| byte.is_ascii_uppercase());
    parse_utc_offset(zone)
        .map(|offset| ZoneSuffix::OffsetMinutes((offset.seconds() / 60) as i16))
        .or(is_abbreviation.then_some(ZoneSuffix::Abbreviation(zone)))
}

/// Whether `text` is a time of day without a date.
pub fn is_time_of_day(text: &str) -> bool {
    let integer_part = text.split('.').next().unwrap_or(text);
    let is_compact =
        (1..=6).contains(&integer_part.len()) && integer_part.bytes().all(|byte| byte.is_ascii_digit());
    let is_clock =
        |text: &str| text.bytes().take(3).any(|byte| byte == b':') && parse_time_of_day(text).is_some();
    let may_be_rare_clock = !text.is_ascii() || text.bytes().take(3).any(|byte| byte == b':');
    is_compact
        || is_clock(text)
        || (may_be_rare_clock && standardize_clock(text).is_some_and(|text| is_clock(&text)))
}
