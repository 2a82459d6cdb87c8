//! A site's coverage: its first and last record, its gaps and its rejected rows.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::format::{format_count, format_thousands};
use crate::part::Part;
use crate::record::RecordKind;

const MAX_PRINTED_GAPS: usize = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Coverage {
    pub kind: RecordKind,
    /// Set if the shard is one machine's partition of a site.
    pub part: Option<Part>,
    pub records: u64,
    pub duplicates: u64,
    pub rejected: u64,
    pub rejected_by_reason: BTreeMap<String, u64>,
    /// In the site's local time, as are the gaps.
    pub first: String,
    pub last: String,
    /// `None` if the times have no UTC offset.
    pub zone: Option<String>,
    pub checkpoints: usize,
    pub checkpoints_with_position: usize,
    /// The vehicle classes of the whole site, whatever a job's filter selects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<String>,
    pub gap_count: usize,
    /// The longest ones, longest first.
    pub gaps: Vec<Gap>,
}

/// Whole hours without a record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub from: String,
    pub to: String,
    pub hours: i64,
}

impl Coverage {
    /// Returns the gap count and the longest gaps on one line.
    pub fn summarize_gaps(&self) -> String {
        let longest: Vec<String> = self.gaps.iter().take(MAX_PRINTED_GAPS).map(Gap::to_string).collect();
        match self.gap_count {
            0 => "no gaps".to_owned(),
            count @ ..=MAX_PRINTED_GAPS => format!("{}: {}", format_count(count, "gap"), longest.join("; ")),
            count => format!("{}, the longest: {}", format_count(count, "gap"), longest.join("; ")),
        }
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.records == 0 {
            return f.write_str("no records");
        }
        f.write_str(&format_count(self.records, self.kind.record_noun()))?;
        match self.kind {
            RecordKind::Passes => write!(f, " at {}", format_count(self.checkpoints, "checkpoint"))?,
            RecordKind::PlanarFixes => f.write_str(" in planar metres")?,
            RecordKind::Fixes => {}
        }
        if (1..self.checkpoints).contains(&self.checkpoints_with_position) {
            write!(
                f,
                " ({} without a position)",
                format_thousands((self.checkpoints - self.checkpoints_with_position) as u64)
            )?;
        }
        write!(f, ", {} to {}", self.first, self.last)?;
        if let Some(zone) = &self.zone {
            write!(f, " ({zone})")?;
        }
        write!(f, ", {}", self.summarize_gaps())
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = if self.hours < 48 {
            format_count(self.hours, "hour")
        } else {
            format_count(self.hours / 24, "day")
        };
        write!(f, "{length} from {}", self.from.strip_suffix(":00").unwrap_or(&self.from))
    }
}

/// Formats row counts in descending order, e.g. `12 unreadable time, 3 missing vehicle`.
pub fn format_reasons(rejected: &BTreeMap<String, u64>) -> String {
    let mut by_count: Vec<_> = rejected.iter().collect();
    by_count.sort_by_key(|&(_, rows)| std::cmp::Reverse(rows));
    by_count
        .iter()
        .map(|(reason, rows)| format!("{} {reason}", format_thousands(**rows)))
        .collect::<Vec<_>>()
        .join(", ")
}
