//! The zone that a cell or the name of a time column states.

use jiff::tz::{Offset, TimeZone};
use myrmex_support::timezone::parse_zone;

use super::names::{is_listed, list_suffixes, normalize_name};

/// The abbreviations that are recognised in a column name, where `(ISO)` and `(GPS)` also occur.
const ABBREVIATIONS: &str = "ET EST EDT CT CST CDT MT MST MDT PT PST PDT AKST AKDT HST AST ADT NST NDT BST IST IDT WET \
                             WEST CET CEST EET EEST MEZ MESZ MSK JST KST HKT SGT PHT PKT ICT MYT GST WIB WITA WIT AEST \
                             AEDT ACST ACDT AWST NZST NZDT SAST EAT WAT CAT BRT ART CLT COT EASTERN CENTRAL MOUNTAIN PACIFIC";

const MAX_OFFSET_HOURS: f64 = 14.0;

#[derive(Clone, Debug, PartialEq)]
pub enum StatedZone {
    /// The site's zone.
    Local,
    Zone(TimeZone),
    /// Such as `EST`, or `ET` for both standard and daylight time. The site's zone must use it.
    Abbreviation(String),
}

impl StatedZone {
    /// Parses a zone name, an abbreviation or a UTC offset. `accepts_minutes` is whether an offset in minutes is
    /// known to be positive in the east: that of JavaScript is not.
    pub fn parse(text: &str, accepts_minutes: bool) -> Option<Self> {
        // Windows writes "(UTC+01:00) Amsterdam" all year, so only its names such as "Eastern Standard Time" count.
        let first_word = text.split(' ').next().unwrap_or(text).to_ascii_uppercase();
        let abbreviation = match first_word.as_str() {
            "LOCAL" | "LT" => return Some(Self::Local),
            "EASTERN" | "CENTRAL" | "MOUNTAIN" | "PACIFIC" => format!("{}T", &first_word[..1]),
            "MEZ" => "CET".into(),
            "MESZ" => "CEST".into(),
            _ if is_listed(text, ABBREVIATIONS) => normalize_name(text),
            "Z" => return Some(Self::Zone(TimeZone::UTC)),
            _ => {
                let seconds = parse_offset_seconds(text, accepts_minutes);
                let fixed =
                    seconds.and_then(|seconds| Offset::from_seconds(seconds).ok()).map(TimeZone::fixed);
                let find_named = || parse_zone(text).ok().filter(|_| text.starts_with(char::is_alphabetic));
                return fixed.or_else(find_named).map(Self::Zone);
            }
        };
        Some(Self::Abbreviation(abbreviation))
    }

    /// Finds the zone in a name such as `timestamp_utc`, `Time (GMT+8)`, `Time [Europe/Paris]` or `Time (EST)`.
    pub fn from_column_name(name: &str) -> Option<Self> {
        let name = list_suffixes(name).last().unwrap_or(name).trim_end_matches([')', ']', '）', ' ']);
        let uppercase = name.to_ascii_uppercase();
        if let Some(start) = ["UTC", "GMT"].into_iter().find_map(|word| uppercase.rfind(word)) {
            let stated = uppercase[start..].replace('−', "-");
            let normalized = normalize_name(name);
            let is_utc = !stated.contains(|c: char| c.is_ascii_digit())
                && (normalized.starts_with(&stated[..3]) || normalized.ends_with(&stated[..3]));
            return parse_zone(&stated).ok().or(is_utc.then_some(TimeZone::UTC)).map(Self::Zone);
        }
        let (words, is_bracketed) = match name.split_once(['(', '[', '（']) {
            Some((_, unit)) => (unit.split([' ', ',']).collect(), true),
            None => (Vec::from_iter(name.rsplit_once([' ', '_']).map(|(_, word)| word)), false),
        };
        let is_zone = |word: &&str| match is_bracketed {
            true => is_listed(word, ABBREVIATIONS) || word.contains('/') || word.starts_with(['+', '-']),
            // `time_est` may be an estimate.
            false => word.len() > 2 && *word != "est" && is_listed(word, ABBREVIATIONS),
        };
        words.into_iter().filter(is_zone).find_map(|word| Self::parse(word, false))
    }
}

/// Parses `+02:00`, `2:00:00`, `+0200`, or a number of hours, minutes, seconds or milliseconds.
fn parse_offset_seconds(text: &str, accepts_minutes: bool) -> Option<i32> {
    let text = text.replace('−', "-").replace(',', ".");
    let unsigned = text.trim_start_matches(['+', '-']);
    let is_compact = unsigned.len() == 4
        && unsigned.bytes().all(|byte| byte.is_ascii_digit())
        && unsigned <= "1400"
        && ["00", "30", "45"].contains(&&unsigned[2..]);
    let hours_and_minutes = if is_compact { Some(unsigned.split_at(2)) } else { unsigned.split_once(':') };
    let hours = match hours_and_minutes {
        Some((hours, minutes)) => {
            let [hours, minutes] = [hours, minutes.trim_suffix(":00")].map(str::parse::<u8>);
            f64::from(hours.ok()?) + f64::from(minutes.ok()?) / 60.0
        }
        None => match unsigned.parse::<f64>().ok()? {
            hours @ ..=MAX_OFFSET_HOURS => hours,
            minutes @ ..=840.0 => accepts_minutes.then_some(minutes / 60.0)?,
            seconds @ ..=50_400.0 => seconds / 3600.0,
            milliseconds => milliseconds / 3_600_000.0,
        },
    };
    let seconds = (hours * 3600.0) as i32;
    (hours <= MAX_OFFSET_HOURS && (hours * 4.0).fract() == 0.0).then_some(if text.starts_with('-') {
        -seconds
    } else {
        seconds
    })
}
