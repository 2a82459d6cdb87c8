//! The summary lines, hints, findings and metrics of `traffic`.

use serde_json::{Map, Value, json};

use super::result::TrafficResult;
use super::volume_table::count_passes;
use crate::shared::links::Link;
use crate::shared::presentation::{MAX_FINDINGS, build_metrics, format_wall_clock};
use myrmex_engine::Finding;
use myrmex_model::format::{compute_ratio, format_count, format_thousands, round_to_decimals};
use myrmex_model::time::{Duration, HOUR, MINUTE, SECOND};

const MAX_NAMED_CONTRADICTIONS: usize = 3;
const MAX_DELAY_FINDINGS: usize = MAX_FINDINGS / 2;

fn count_trips(links: &[Link]) -> u64 {
    links.iter().map(|link| link.travel_times.count_trips()).sum()
}

fn format_travel_time(travel_time: Duration) -> String {
    if travel_time < 2 * MINUTE {
        format!("{} s", travel_time / SECOND)
    } else {
        format!("{} min", round_to_decimals(travel_time.div_duration_f64(MINUTE), 1))
    }
}

impl TrafficResult {
    pub fn build_summary_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let totals = self.volumes.iter_checkpoints().map(|rows| (count_passes(rows), rows[0].checkpoint));
        if let Some((pass_count, checkpoint)) = totals.max() {
            lines.push(format!(
                "{} at {}. The busiest is {}, with {}.",
                format_count(self.volumes.pass_count, "pass"),
                format_count(self.volumes.iter_checkpoints().count(), "checkpoint"),
                self.get_name(checkpoint),
                format_thousands(pass_count)
            ));
        }
        if let Some(link) = self.links.first() {
            let link_count = format_count(self.links.len(), "link");
            lines.push(format!("The busiest of {link_count} is {}.", self.describe_link(link)));
        }
        if let Some(flow) = self.flows.first() {
            lines.push(format!(
                "The largest of {} from origin to destination is {}, with {} of {}.",
                format_count(self.flows.len(), "flow"),
                self.format_pair(flow.source, flow.target),
                format_thousands(flow.travel_times.count_trips()),
                format_count(self.times.trip_count, "trip")
            ));
        }
        lines.extend(self.describe_delays());
        lines.extend(self.health.describe_problems(&self.catalog));
        lines.extend(self.describe_contradictions());
        lines.extend(self.describe_suppression());
        lines
    }

    fn describe_link(&self, link: &Link) -> String {
        let median = link.travel_times.get_median();
        let speed = self.compute_kmh(link.source, link.target, median).map_or_default(|kmh| {
            let is_by_road = self.distances.get_road_metres(link.source, link.target).is_some();
            format!(" ({kmh:.0} km/h{})", if is_by_road { "" } else { " in a straight line" })
        });
        format!(
            "{}: {} in a median of {}{speed}",
            self.format_pair(link.source, link.target),
            format_count(link.travel_times.count_trips(), "trip"),
            format_travel_time(median)
        )
    }

    fn describe_delays(&self) -> Option<String> {
        let Some(delay) = self.delays.first() else {
            return (!self.links.is_empty()).then(|| "No link had an unusual delay.".into());
        };
        Some(format!(
            "The worst of {} was on {} from {}: {} instead of {}, for {}.",
            format_count(self.delays.len(), "unusual delay"),
            self.format_pair(delay.source, delay.target),
            format_wall_clock(delay.times.start),
            format_travel_time(delay.travel_times.get_median()),
            format_travel_time(delay.usual_time),
            format_count((delay.times.end - delay.times.start) / HOUR, "hour")
        ))
    }

    fn describe_contradictions(&self) -> Option<String> {
        let named = self.contradictions.iter().take(MAX_NAMED_CONTRADICTIONS);
        let descriptions = Vec::from_iter(
            named.map(|entry| format!("{} ({})", self.get_name(entry.checkpoint), entry.description)),
        );
        (!descriptions.is_empty()).then(|| {
            format!(
                "The travel times contradict the clock or position of {}: {}.",
                format_count(self.contradictions.len(), "checkpoint"),
                descriptions.join("; ")
            )
        })
    }

    /// Returns the fractions of the passes, legs and trips that the volumes, links and flows lack.
    fn compute_suppressed_fractions(&self) -> [f64; 3] {
        [
            (count_passes(&self.volumes.rows), self.volumes.pass_count),
            (count_trips(&self.links), self.times.leg_count),
            (count_trips(&self.flows), self.times.trip_count),
        ]
        .map(|(released, total)| compute_ratio(total.saturating_sub(released), total))
    }

    fn describe_suppression(&self) -> Option<String> {
        let fractions = self.compute_suppressed_fractions();
        let [volumes, links, flows] = fractions.map(|fraction| format!("{:.1}%", 100.0 * fraction));
        (fractions != [0.0; 3]).then(|| {
            format!(
                "Counts of too few vehicles are suppressed: {volumes} of the volumes, {links} of the links' trips \
                 and {flows} of the flows' trips."
            )
        })
    }

    pub fn build_hints(&self) -> Vec<String> {
        let [suppressed_volume_fraction, ..] = self.compute_suppressed_fractions();
        let has_speeds =
            self.links.iter().any(|link| self.distances.get_metres(link.source, link.target).is_some());
        let hints = [
            self.is_join_refused.then(|| {
                "A site's policy has vehicle-summaries = false, so trips end at the sites' borders, and links \
                 between sites are missing."
                    .to_owned()
            }),
            (self.times.leg_count == 0).then(|| {
                format!("No vehicle passed two checkpoints within {}: try a longer --trip-gap.", self.params.trip_gap)
            }),
            (!self.links.is_empty() && !has_speeds)
                .then(|| "For speeds, give --distances, or the positions in checkpoints.csv.".to_owned()),
            (self.health.calendar.dates().len() < 3).then(|| {
                "With under three dates, an outage cannot be told from an empty road, and counts as 0 passes.".to_owned()
            }),
            (suppressed_volume_fraction > 0.1).then(|| "A longer --slot suppresses fewer volumes.".to_owned()),
        ];
        hints.into_iter().flatten().collect()
    }

    pub fn build_findings(&self) -> Vec<Finding> {
        let delays = self.delays.iter().take(MAX_DELAY_FINDINGS).enumerate().map(|(index, delay)| Finding {
            title: format!("Delay on {}", self.format_pair(delay.source, delay.target)),
            details: vec![
                (
                    "when",
                    format!(
                        "{} to {}",
                        format_wall_clock(delay.times.start),
                        format_wall_clock(delay.times.end)
                    ),
                ),
                ("trips", format_thousands(delay.travel_times.count_trips())),
                ("median", format_travel_time(delay.travel_times.get_median())),
                ("usually", format_travel_time(delay.usual_time)),
            ],
            row: Some(("delays", index)),
        });
        let links = self.links.iter().enumerate().map(|(index, link)| Finding {
            title: self.describe_link(link),
            details: vec![("85% within", format_travel_time(link.travel_times.get_quantile(0.85)))],
            row: Some(("links", index)),
        });
        delays.chain(links).take(MAX_FINDINGS).collect()
    }

    pub fn build_metrics(&self) -> Map<String, Value> {
        let [volumes, links, flows] =
            self.compute_suppressed_fractions().map(|fraction| round_to_decimals(fraction, 4));
        build_metrics([
            ("passes", json!(self.volumes.pass_count)),
            ("trips", json!(self.times.trip_count)),
            ("links", json!(self.links.len())),
            ("flows", json!(self.flows.len())),
            ("delays", json!(self.delays.len())),
            ("joined_passes", json!(self.joined_pass_count)),
            ("suppressed_volumes", json!(volumes)),
            ("suppressed_links", json!(links)),
            ("suppressed_flows", json!(flows)),
        ])
    }
}
