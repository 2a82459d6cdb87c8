//! A value of `--visited`: a checkpoint and a range of wall-clock times.

use std::fmt;
use std::str::FromStr;

use jiff::civil::Time;
use serde::{Deserialize, Serialize};

use myrmex_engine::{CheckpointVisit, SiteCatalog};
use myrmex_model::record::normalise_label;
use myrmex_model::record_filter::parse_wall_clock_time;
use myrmex_model::time::LocalTime;

/// A set of visits is the bits of a `u64`.
pub const MAX_VISIT_COUNT: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Visit {
    pub checkpoint: String,
    pub from: LocalTime,
    /// Exclusive.
    pub to: LocalTime,
}

impl Visit {
    /// Returns `None` if `site` lacks the checkpoint.
    pub fn resolve_checkpoint(&self, site: &SiteCatalog) -> Option<CheckpointVisit> {
        let key = normalise_label(&self.checkpoint);
        let index =
            site.checkpoints.iter().position(|checkpoint| normalise_label(&checkpoint.name) == key)?;
        Some(CheckpointVisit { checkpoint: index as u32, times: self.from..self.to })
    }
}

impl FromStr for Visit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.rsplit_once('@').filter(|(checkpoint, _)| !checkpoint.trim().is_empty());
        let (checkpoint, (from, to)) = parts
            .and_then(|(checkpoint, times)| Some((checkpoint, times.split_once('/')?)))
            .ok_or("give CHECKPOINT@FROM/TO, such as G1@2024-03-04T08:00/2024-03-04T09:30")?;
        let (from, to) = (parse_wall_clock_time(from.trim())?, to.trim());
        // As in ISO 8601, an end without a date has that of the start.
        let is_time_of_day = to.contains(':') && !to.contains(['-', '+']);
        let to = match to.parse::<Time>().ok().filter(|_| is_time_of_day) {
            Some(time) => from.date().to_datetime(time),
            None => parse_wall_clock_time(to)?,
        };
        if from >= to {
            return Err(format!(
                "the time range is reversed or empty: FROM {from} is not before TO {to}, which is itself left out"
            ));
        }
        let [from, to] = [from, to].map(LocalTime::from_civil_time);
        Ok(Self { checkpoint: checkpoint.trim().into(), from, to })
    }
}

impl fmt::Display for Visit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}/{}", self.checkpoint, self.from.to_civil_time(), self.to.to_civil_time())
    }
}

impl TryFrom<String> for Visit {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Visit> for String {
    fn from(visit: Visit) -> Self {
        visit.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn visit_is_parsed_from_its_last_at_sign() {
        let visit: Visit = "A1/A2 @ km 7 @2024-03-04 08:00 / 09:30".parse().unwrap();
        assert_eq!(visit.to_string(), "A1/A2 @ km 7@2024-03-04T08:00:00/2024-03-04T09:30:00");
        assert_eq!(visit.to_string().parse(), Ok(visit));
    }

    #[test]
    fn invalid_visits_are_rejected_with_their_cause() {
        for (text, expected) in [
            ("G1", "CHECKPOINT@FROM/TO"),
            ("@2024-03-04/2024-03-05", "CHECKPOINT@FROM/TO"),
            ("G1@2024-03-04", "CHECKPOINT@FROM/TO"),
            ("G1@2024-03-05/2024-03-04", "reversed"),
            ("G1@2024-03-04T23:00/01:00", "reversed"),
            ("G1@2024-03-04/09:00+02:00", "without a UTC offset"),
        ] {
            assert!(text.parse::<Visit>().unwrap_err().contains(expected), "{text}");
        }
    }
}
