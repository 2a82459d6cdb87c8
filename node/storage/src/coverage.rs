//! Computes the [`Coverage`] of a shard, and adapts it to a job's time zone and filter.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use myrmex_engine::SiteCatalog;
use myrmex_model::coverage::{Coverage, Gap};
use myrmex_model::record_filter::RecordFilter;
use myrmex_model::time::LocalTime;

use crate::label_kind::LabelKind;
use crate::manifest::Manifest;
use crate::wall_clock::WallClockSummary;

/// An interval without records that is shorter than a day is a gap only if at least this many records are
/// expected in it.
const MIN_MISSING_RECORDS: f64 = 50.0;

const MAX_LISTED_GAPS: usize = 20;

/// The reason under which the passes of a placeholder id count as rejected, if only its behaviour reveals it.
pub const DETECTED_PLACEHOLDER_REASON: &str = "placeholder plate (at many places at once)";

pub fn compute_coverage(manifest: &Manifest) -> Coverage {
    let (first, last) = manifest.compute_span().unwrap_or_default();
    let (gap_count, gaps) = count_and_truncate(find_gaps(&manifest.hours));
    let mut rejected_by_reason = manifest.rejections.clone();
    let skipped: u64 = manifest.placeholders.values().sum();
    if skipped > 0 {
        *rejected_by_reason.entry(DETECTED_PLACEHOLDER_REASON.into()).or_default() += skipped;
    }
    let checkpoints = &manifest.labels[LabelKind::Checkpoint as usize];
    Coverage {
        kind: manifest.header.kind,
        part: manifest.header.part,
        records: manifest.count_records(),
        duplicates: manifest.duplicate_count,
        rejected: rejected_by_reason.values().sum(),
        rejected_by_reason,
        first: first.format_iso(None),
        last: last.format_iso(None),
        zone: manifest.header.zone.clone(),
        checkpoints: checkpoints.len(),
        checkpoints_with_position: checkpoints
            .keys()
            .filter(|key| manifest.positions.contains_key(*key))
            .count(),
        classes: manifest.labels[LabelKind::Class as usize].values().cloned().collect(),
        gap_count,
        gaps,
    }
}

/// For a job that gives a time zone, in which `summary` was computed. Returns all gaps.
pub fn apply_timezone_to_coverage(
    coverage: &mut Coverage,
    timezone: &str,
    summary: &WallClockSummary,
) -> Vec<Gap> {
    let (first, last) = summary.span.unwrap_or_default();
    let all_gaps = find_gaps(&summary.hours);
    coverage.zone = Some(timezone.into());
    coverage.first = first.format_iso(None);
    coverage.last = last.format_iso(None);
    (coverage.gap_count, coverage.gaps) = count_and_truncate(all_gaps.clone());
    all_gaps
}

/// Restricts the coverage to `filter`, whose records `site` describes. `gaps` are all of the shard's. The
/// counts of rejected rows remain those of the whole shard.
pub fn apply_filter_to_coverage(
    coverage: &mut Coverage,
    site: &SiteCatalog,
    filter: &RecordFilter,
    mut gaps: Vec<Gap>,
) {
    coverage.records = site.records;
    let time = |time: LocalTime| if site.records > 0 { time.format_iso(None) } else { String::new() };
    coverage.first = time(site.span.0);
    coverage.last = time(site.span.1);
    if !filter.selects_all_locations() {
        let checkpoints = site.checkpoints.iter().zip(filter.select_checkpoints(&site.checkpoints));
        let selected = checkpoints.filter_map(|(checkpoint, is_selected)| is_selected.then_some(checkpoint));
        coverage.checkpoints = selected.clone().count();
        coverage.checkpoints_with_position = selected.filter_map(|checkpoint| checkpoint.position).count();
    }
    if (filter.from, filter.to) != (None, None) {
        gaps.retain(|gap| gap.to > coverage.first && gap.from < coverage.last);
        (coverage.gap_count, coverage.gaps) = count_and_truncate(gaps);
    }
}

fn count_and_truncate(mut gaps: Vec<Gap>) -> (usize, Vec<Gap>) {
    let count = gaps.len();
    gaps.truncate(MAX_LISTED_GAPS);
    (count, gaps)
}

/// Returns the gaps in `hours`, longest first.
pub(crate) fn find_gaps(hours: &BTreeMap<i64, i64>) -> Vec<Gap> {
    // Traffic is seasonal, so the expected count is the mean of this hour over the six nearest days.
    let estimate_count = |hour: i64| {
        let nearby = [-3, -2, -1, 1, 2, 3].map(|days| hours.get(&(hour + 24 * days)).copied().unwrap_or(0));
        nearby.iter().sum::<i64>() as f64 / nearby.len() as f64
    };
    let empty_intervals = hours.keys().zip(hours.keys().skip(1)).map(|(previous, next)| previous + 1..*next);
    let gaps = empty_intervals.filter(|interval| {
        let estimate_missing = || interval.clone().map(estimate_count).sum::<f64>();
        interval.end - interval.start >= 24 || estimate_missing() >= MIN_MISSING_RECORDS
    });
    let mut gaps: Vec<Gap> = gaps
        .map(|gap| Gap {
            from: LocalTime::from_epoch_hour(gap.start).format_iso(None),
            to: LocalTime::from_epoch_hour(gap.end).format_iso(None),
            hours: gap.end - gap.start,
        })
        .collect();
    gaps.sort_by_key(|gap| Reverse(gap.hours));
    gaps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_exclude_regular_nights_and_include_outages() {
        let has_records = |hour: &i64| {
            (6..22).contains(&(hour % 24)) && !(32..35).contains(hour) && !(72..120).contains(hour)
        };
        let actual = find_gaps(&(0..24 * 7).filter(has_records).map(|hour| (hour, 100)).collect());
        let actual: Vec<String> = actual.iter().map(Gap::to_string).collect();
        assert_eq!(actual, ["2 days from 1970-01-03T22:00", "3 hours from 1970-01-02T08:00"]);
    }
}
