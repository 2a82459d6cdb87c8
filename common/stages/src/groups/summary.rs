//! The summary lines, hints, findings and metrics of the `groups` stage.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::result::GroupResult;
use super::routine::{Itinerary, Routine};
use crate::shared::presentation::{
    MAX_FINDINGS, build_metrics, format_iso_date, format_name_list, format_p_value,
};
use myrmex_engine::Finding;
use myrmex_model::format::{compute_ratio, format_count, format_thousands, round_to_decimals};
use myrmex_model::time::{Cycle, count_days_spanned};

/// Below this fraction of returning ids, the ids are probably tickets.
const MIN_RETURNING_FRACTION: f64 = 0.2;

fn format_attendance(itinerary: &Itinerary) -> String {
    format!("on {} of {}", itinerary.trip_count, format_count(itinerary.possible_trip_count, "possible trip"))
}

fn format_dates(itinerary: &Itinerary) -> String {
    format!(
        "{} to {}",
        format_iso_date(itinerary.period.first_date),
        format_iso_date(itinerary.period.last_date)
    )
}

impl GroupResult {
    fn count_memberships(&self) -> usize {
        self.groups.iter().map(|group| group.members.len()).sum()
    }

    fn count_grouped_vehicles(&self) -> usize {
        let members = self.groups.iter().flat_map(|group| &group.members);
        BTreeSet::from_iter(members.map(|&member| self.routines[member].vehicle)).len()
    }

    pub(super) fn build_metrics(&self) -> Map<String, Value> {
        let mut metrics = self.clustering.build_metrics();
        metrics.extend(build_metrics([
            ("groups", json!(self.groups.len())),
            ("vehicles_in_groups", json!(self.count_grouped_vehicles())),
            ("memberships", json!(self.count_memberships())),
            ("null_memberships", json!(round_to_decimals(self.null_membership_count, 1))),
            ("false_discovery_rate", json!(round_to_decimals(self.false_discovery_rate, 4))),
            ("significance_threshold", json!(self.significance_threshold.to_power_of_ten())),
            ("vehicles_with_habits", json!(self.habitual_vehicle_count)),
            ("routines", json!(self.routines.len())),
            ("passes_mended", json!(self.corrections.pass_count)),
            ("accuracy", json!(round_to_decimals(self.accuracy, 4))),
        ]));
        metrics
    }

    pub(super) fn build_summary_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if self.groups.is_empty() {
            lines.push("No vehicles share a routine.".to_owned());
        } else {
            let vehicles = format_count(self.count_grouped_vehicles(), "vehicle");
            lines.push(format!(
                "{vehicles} share a routine, in {}.",
                format_count(self.groups.len(), "group")
            ));
            lines.push(format!(
                "{} of the {} are expected to be chance (the false discovery rate): with each vehicle's \
                 times of day shuffled, the same search finds {}. Members share a route and a time; they need not \
                 know each other.",
                match 100.0 * self.false_discovery_rate {
                    ..0.1 => "Under 0.1%".to_owned(),
                    percent => format!("About {percent:.1}%"),
                },
                format_count(self.count_memberships(), "group membership"),
                format_thousands(self.null_membership_count.round() as u64),
            ));
        }
        let small_group_count =
            (0..self.groups.len()).filter(|&index| self.get_disclosable_itinerary(index).is_none()).count();
        if small_group_count > 0 {
            lines.push(format!(
                "The sites' min-vehicles of {} leaves {} without route and time.",
                self.clustering.catalog.policy.min_vehicles,
                format_count(small_group_count, "smaller group"),
            ));
        }
        if !self.routines.is_empty() {
            let vehicle_count = self.routines.chunk_by(|left, right| left.vehicle == right.vehicle).count();
            lines.push(format!(
                "In all, {} of {} recur more punctually than chance explains, shared or not.",
                format_count(self.routines.len(), "routine"),
                format_count(vehicle_count, "vehicle"),
            ));
        }
        let coverage =
            self.clustering.catalog.describe_fix_conversion() + &self.clustering.format_suppression();
        lines.extend((!coverage.is_empty()).then(|| coverage.trim().to_owned()));
        lines.extend(self.corrections.format_summary_line());
        lines.extend_from_slice(&self.health_lines);
        lines
    }

    /// The top groups or, where there is none, the routines with the most trips.
    pub(super) fn build_findings(&self) -> Vec<Finding> {
        if !self.groups.is_empty() || !self.clustering.catalog.policy.may_locate(1) {
            return (0..self.groups.len().min(MAX_FINDINGS))
                .map(|index| self.describe_group(index))
                .collect();
        }
        let mut routines: Vec<&Routine> = self.routines.iter().collect();
        routines.sort_by_key(|routine| (Reverse(routine.itinerary.trip_count), &routine.itinerary));
        routines.into_iter().take(MAX_FINDINGS).map(|routine| self.describe_routine(routine)).collect()
    }

    fn describe_group(&self, index: usize) -> Finding {
        let group = &self.groups[index];
        let itinerary = &group.itinerary;
        let vehicles = format_count(group.members.len(), "vehicle");
        let disclosable = self.get_disclosable_itinerary(index);
        let schedule =
            disclosable.map_or_default(|itinerary| format!(", {}", self.format_schedule(itinerary)));
        let mut details = vec![("Vehicles", format_name_list(self.list_member_names(group)))];
        details.extend(disclosable.map(|itinerary| ("Route", self.format_route(itinerary))));
        details.extend([
            ("Active", format_dates(itinerary)),
            ("Seen", format!("{}; {}", format_attendance(itinerary), format_p_value(group.unusualness))),
        ]);
        Finding {
            title: format!("Group {}: {vehicles}{schedule}", index + 1),
            details,
            row: Some(("descriptions", index)),
        }
    }

    fn describe_routine(&self, Routine { vehicle, itinerary, .. }: &Routine) -> Finding {
        Finding {
            title: format!(
                "On its own: {}, {}",
                self.revealed.get_display_name(*vehicle),
                self.format_schedule(itinerary)
            ),
            details: vec![
                ("Route", self.format_route(itinerary)),
                ("Active", format_dates(itinerary)),
                ("Seen", format_attendance(itinerary)),
            ],
            row: None,
        }
    }

    pub(super) fn build_hints(&self) -> Vec<String> {
        let missing_times = self.has_only_dates.then(|| {
            "Every record is at 00:00, so the data has dates but no times of day, which a routine needs. Check the \
             time column."
                .to_owned()
        });
        missing_times.into_iter().chain(self.explain_insufficient_data()).collect()
    }

    /// Names the first step at which the data was insufficient.
    fn explain_insufficient_data(&self) -> Option<String> {
        let is_weekly = self.request.recurrence.cycle == Cycle::Week;
        let cycle = if is_weekly { "week" } else { "day" };
        let daily_option = if is_weekly { "--cycle day, or " } else { "" };

        let day_count = count_days_spanned(&self.calendar.dates());
        if day_count < 2 * self.request.recurrence.get_cycle_day_count() {
            let consequence = if day_count > 7 { ", so those of some weekdays cannot show" } else { "" };
            return Some(format!(
                "The data covers {}, and a routine needs the same time in at least two {cycle}s{consequence}. \
                 Try {daily_option}more data.",
                format_count(day_count, "day"),
            ));
        }
        if !self.groups.is_empty() {
            return None;
        }
        let place_count = self.request.count_places();
        let checkpoint_count = self.clustering.catalog.checkpoints.len();
        let returning_fraction = compute_ratio(self.vehicle_counts.returning, self.vehicle_counts.total);
        let hint = if returning_fraction < MIN_RETURNING_FRACTION && self.routines.is_empty() {
            format!(
                "Only {:.1}% of the ids were seen again a {cycle} or more later, so few can have a routine. If an id \
                 lasts for one visit, as a ticket does, the classes stage shows when and where traffic recurs.{}",
                100.0 * returning_fraction,
                if is_weekly { " For visits of many days, try --cycle day." } else { "" },
            )
        } else if let Some(hint) = self.clustering.build_hint() {
            hint
        } else if place_count < checkpoint_count && place_count < (self.min_places as usize).max(2) {
            format!(
                "The classes join {} into {}, and a route needs {}. Try a smaller --place-scale or --radius, or a \
                 lower --min-places.",
                format_count(checkpoint_count, "checkpoint"),
                format_count(place_count, "place"),
                self.min_places.max(2),
            )
        } else if self.habitual_vehicle_count == 0 {
            format!(
                "No id returns to a checkpoint at the same time of the {cycle} more often than chance explains. \
                 Try {daily_option}a looser --time-scale, such as 1h."
            )
        } else if self.candidate_count < 2 && self.min_places > 1 {
            format!(
                "Ids return to checkpoints, but hardly any to {} on one trip. Where checkpoints are few or far \
                 apart, try a lower --min-places or a longer --trip-gap.",
                format_count(self.min_places, "place"),
            )
        } else if self.routines.len() < self.candidate_count / 2 {
            format!(
                "{} recur, but shuffled times give about as many, so the data has too few repetitions to tell a \
                 routine from chance. Try more days of data, or a higher --false-discovery-rate.",
                format_count(self.candidate_count, "trip"),
            )
        } else {
            "No two vehicles have similar routines in the same period. Try a lower --eta or --min-places, or a \
             looser --time-scale."
                .to_owned()
        };
        Some(if day_count < 14 {
            format!("{hint} The data covers {}, and weekly routines need 14.", format_count(day_count, "day"))
        } else {
            hint
        })
    }
}
