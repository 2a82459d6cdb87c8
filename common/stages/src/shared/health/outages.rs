//! Decides which of the calendar's silences are outages.

use std::ops::Range;

use super::traffic_model::ModelHour;
use crate::shared::calendar::MIN_EXPECTED_PASSES;

/// The other checkpoints are silent too if they have at most this fraction of their usual passes.
const MAX_SILENT_FRACTION: f64 = 0.02;

/// The start of daylight saving time skips one hour at all checkpoints, up to this hour of the day.
const LAST_SKIPPED_HOUR: usize = 3;

pub struct Outage {
    pub hour_indexes: Range<usize>,
    pub missing_count: f64,
}

/// The outages of a whole site. They are outages of its quiet checkpoints too.
pub struct SiteOutages {
    /// The sorted hour indexes at which they start.
    starts: Vec<usize>,
    /// The hour index at which the site's data ends.
    data_end: usize,
}

impl SiteOutages {
    /// Takes the model of the site and its sorted `silences`.
    pub fn new(hours: &[ModelHour], silences: &[Range<usize>]) -> Self {
        let data_end = hours.iter().rposition(|hour| hour.observed > 0.0).map_or(0, |last| last + 1);
        let outages = Self { starts: Vec::new(), data_end }.confirm_outages(hours, silences);
        Self { starts: outages.iter().map(|outage| outage.hour_indexes.start).collect(), data_end }
    }

    /// Returns those of a checkpoint's `silences` that follow its opening, precede the end of the data, and are not
    /// explained by little traffic elsewhere.
    pub fn confirm_outages(&self, hours: &[ModelHour], silences: &[Range<usize>]) -> Vec<Outage> {
        let min_count = MIN_EXPECTED_PASSES as f64;
        // A few test passes are no opening.
        let mut pass_count = 0.0;
        let opening = hours.iter().position(|hour| {
            pass_count += hour.observed;
            pass_count >= min_count
        });
        let is_open = |silence: &&Range<usize>| {
            (opening.unwrap_or(hours.len()) + 1..self.data_end).contains(&silence.start)
        };
        let outages = silences.iter().filter(is_open).filter_map(|silence| {
            let hour_indexes = trim_partial_hours(hours, silence.start..silence.end.min(self.data_end));
            let silent_hours = &hours[hour_indexes.clone()];
            // Little traffic elsewhere explains a silence. None at all is a failure of the whole feed, or its end.
            let is_job_silent = are_others_silent(silent_hours);
            let estimate = |hour: &ModelHour| if is_job_silent { hour.usual } else { hour.estimate_passes() };
            let missing_count = silent_hours.iter().map(|hour| estimate(hour) - hour.observed).sum();
            let has_site_outage = self.starts.iter().any(|start| hour_indexes.contains(start));
            let is_end_of_data = is_job_silent && hour_indexes.end == self.data_end;
            let is_skipped_hour =
                is_job_silent && hour_indexes.len() == 1 && hour_indexes.start % 24 <= LAST_SKIPPED_HOUR;
            (!is_end_of_data
                && !is_skipped_hour
                && missing_count >= if has_site_outage { 1.0 } else { min_count })
            .then_some(Outage { hour_indexes, missing_count })
        });
        outages.collect()
    }
}

/// Removes the hour at either end of `silence` if its inner neighbour has passes too, but under half as many. The
/// silence then began or ended in that neighbour.
fn trim_partial_hours(hours: &[ModelHour], silence: Range<usize>) -> Range<usize> {
    let is_excess = |outer: usize, inner: usize| {
        usize::from(hours[inner].observed > 0.0 && hours[outer].observed > 2.0 * hours[inner].observed)
    };
    match silence.len() {
        ..3 => silence,
        _ => {
            silence.start + is_excess(silence.start, silence.start + 1)
                ..silence.end - is_excess(silence.end - 1, silence.end - 2)
        }
    }
}

fn are_others_silent(hours: &[ModelHour]) -> bool {
    let iter_empty_hours = || hours.iter().filter(|hour| hour.observed == 0.0);
    iter_empty_hours().map(|hour| hour.others_observed).sum::<f64>()
        <= MAX_SILENT_FRACTION * iter_empty_hours().map(|hour| hour.others_usual).sum::<f64>()
}
