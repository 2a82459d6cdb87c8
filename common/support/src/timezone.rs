//! Looks up time zones. The rules come from the bundled database and not from the host, so that all sites
//! give one time the same offset.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use jiff::fmt::temporal::{DateTimeParser, DateTimePrinter};
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};

static DATABASE: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

pub fn parse_zone(name: &str) -> Result<TimeZone> {
    // In a POSIX zone string, `UTC+8` would be eight hours behind UTC.
    let zone = match strip_utc_prefix(name).filter(|rest| rest.starts_with(['+', '-'])) {
        Some(_) => parse_utc_offset(name).map(TimeZone::fixed),
        None => DateTimeParser::new().parse_time_zone_with(&DATABASE, name).ok(),
    };
    zone.with_context(|| format!("{name} is not a time zone: give one like Asia/Shanghai, UTC or +08:00"))
}

/// Returns the canonical spelling of `zone`.
pub fn format_zone(zone: &TimeZone) -> String {
    DateTimePrinter::new().time_zone_to_string(zone).unwrap_or_default()
}

fn strip_utc_prefix(text: &str) -> Option<&str> {
    let (prefix, rest) = text.split_at_checked(3)?;
    ["UTC", "GMT"].iter().any(|name| prefix.eq_ignore_ascii_case(name)).then(|| rest.trim_start())
}

/// Parses `Z`, `UTC`, `+08`, `+0800`, `+08:00` or `GMT+8`. A positive offset is ahead of UTC.
pub fn parse_utc_offset(text: &str) -> Option<Offset> {
    let after_prefix = strip_utc_prefix(text);
    let offset = after_prefix.unwrap_or(text);
    if after_prefix == Some("") || offset.eq_ignore_ascii_case("Z") {
        return Some(Offset::UTC);
    }
    let (sign, digits) = offset.split_at_checked(1).filter(|(sign, _)| matches!(*sign, "+" | "-"))?;
    let has_short_hour = after_prefix.is_some() && digits.split(':').next()?.len() % 2 == 1;
    let padded = format!("{sign}{}{digits}", if has_short_hour { "0" } else { "" });
    DateTimeParser::new().parse_time_zone_with(&DATABASE, padded).ok()?.to_fixed_offset().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_after_utc_or_gmt_is_ahead_of_utc_if_positive() {
        for (name, expected_minutes) in [
            ("UTC+8", 480),
            ("gmt+8", 480),
            ("UTC+08:00", 480),
            ("UTC +5:30", 330),
            ("GMT-0330", -210),
            ("+08:00", 480),
            ("Etc/GMT+8", -480),
        ] {
            let offset = parse_zone(name).unwrap().to_offset(jiff::Timestamp::UNIX_EPOCH);
            assert_eq!(offset.seconds(), expected_minutes * 60, "{name}");
        }
        assert!(parse_zone("UTC+99").is_err());
    }
}
