//! The tables and the map layer of the `groups` stage.

use std::sync::Arc;

use serde_json::json;

use super::group::Group;
use super::result::GroupResult;
use super::routine::{Itinerary, Stop};
use super::schedule::{DayTime, Visit, format_time_of_day};

use crate::shared::evidence::Evidence;
use crate::shared::presentation::format_iso_date;
use crate::shared::reveal::PassRow;
use myrmex_engine::{Feature, Layer, MarkType, StageOutput, Table, TableBuilder};
use myrmex_model::format::{compute_ratio, round_to_decimals};

/// Returns the itinerary of a table's item.
type ItineraryGetter<T> = for<'a> fn(&'a GroupResult, &T) -> &'a Itinerary;

fn add_period_columns<T: 'static>(
    table: TableBuilder<'static, T>,
    result: &Arc<GroupResult>,
    get_itinerary: ItineraryGetter<T>,
) -> TableBuilder<'static, T> {
    table
        .with_shared_column("first_date", result, move |result, item| {
            format_iso_date(get_itinerary(result, item).period.first_date)
        })
        .with_shared_column("last_date", result, move |result, item| {
            format_iso_date(get_itinerary(result, item).period.last_date)
        })
}

fn add_timing_columns<T: 'static>(
    table: TableBuilder<'static, T>,
    result: &Arc<GroupResult>,
    get_itinerary: for<'a> fn(&'a GroupResult, &T) -> Option<&'a Itinerary>,
) -> TableBuilder<'static, T> {
    table
        .with_shared_column("days", result, move |result, item| {
            get_itinerary(result, item).map(|itinerary| itinerary.schedule.weekdays.format_abbreviated())
        })
        .with_shared_column("time", result, move |result, item| {
            get_itinerary(result, item).map(|itinerary| format_time_of_day(itinerary.schedule.second))
        })
        .with_shared_column("minutes", result, move |result, item| {
            get_itinerary(result, item).map(|itinerary| (itinerary.duration_seconds() as u32 + 30) / 60)
        })
}

impl GroupResult {
    pub fn into_output(self) -> StageOutput {
        let result = Arc::new(self);
        let evidence_count = result.groups.len().min(result.params.evidence);
        let evidence = (0..evidence_count).map(|index| ((index + 1).into(), result.find_evidence(index)));
        let evidence =
            Evidence::from_passes("group", (&result.clustering.catalog, &result.revealed), evidence);
        let evidence_table = evidence.to_table();
        let descriptions = result.build_description_table().with_map_layer(MarkType::Lines, "unusualness", {
            let result = result.clone();
            move |index, _| result.draw_group(index, evidence.build_geometry(index))
        });
        StageOutput {
            summary_lines: result.build_summary_lines(),
            hints: result.build_hints(),
            inferred: result.inferred.clone(),
            findings: result.build_findings(),
            primary_table: "descriptions",
            layers: vec![result.build_route_layer()],
            metrics: result.build_metrics(),
            visualizations: result.build_visualization(),
            tables: vec![result.clone().build_member_table(), descriptions, evidence_table],
            private_tables: vec![result.build_routine_table()],
        }
    }

    /// Returns a group's route and time, unless the group is smaller than the sites' `min_vehicles`.
    pub(super) fn get_disclosable_itinerary(&self, index: usize) -> Option<&Itinerary> {
        let group = &self.groups[index];
        self.clustering.catalog.policy.may_locate(group.members.len()).then_some(&group.itinerary)
    }

    /// Returns each member's name and routine, sorted by name.
    pub(super) fn list_members(&self, group: &Group) -> Vec<(String, usize)> {
        let name_member =
            |&member: &usize| (self.revealed.get_display_name(self.routines[member].vehicle), member);
        let mut members: Vec<_> = group.members.iter().map(name_member).collect();
        members.sort_unstable();
        members
    }

    pub(super) fn list_member_names(&self, group: &Group) -> Vec<String> {
        self.list_members(group).into_iter().map(|(name, _)| name).collect()
    }

    /// Returns the checkpoints that were used at a stop, the most used first.
    fn list_checkpoints(&self, itinerary: &Itinerary, stop: &Stop) -> impl Iterator<Item = u32> + Clone {
        let is_at_stop = |checkpoint: &u32| {
            self.request.place_by_checkpoint[*checkpoint as usize] == stop.directed_checkpoint.place
        };
        [stop.checkpoint].into_iter().chain(itinerary.other_checkpoints.iter().copied().filter(is_at_stop))
    }

    /// Appends the different names of a stop's checkpoints to `text`, joined by ` | `.
    fn write_stop(&self, text: &mut String, itinerary: &Itinerary, stop: &Stop) {
        let checkpoints = &self.clustering.catalog.checkpoints;
        let names =
            self.list_checkpoints(itinerary, stop).map(|checkpoint| &checkpoints[checkpoint as usize].name);
        for (index, name) in names.clone().enumerate() {
            if !names.clone().take(index).any(|earlier| earlier == name) {
                text.extend([if index > 0 { " | " } else { "" }, name]);
            }
        }
    }

    pub(super) fn format_stop(&self, itinerary: &Itinerary, stop: &Stop) -> String {
        let mut text = String::new();
        self.write_stop(&mut text, itinerary, stop);
        text
    }

    /// Joins the stops with ` > `, or with ` & ` where the times do not show their order.
    pub(super) fn format_route(&self, itinerary: &Itinerary) -> String {
        let mut text = String::with_capacity(48 * itinerary.stops.len());
        for (index, stop) in itinerary.stops.iter().enumerate() {
            if let Some(previous) = itinerary.stops[..index].last() {
                text += if itinerary.is_ordered && previous.offset_seconds < stop.offset_seconds {
                    " > "
                } else {
                    " & "
                };
            }
            self.write_stop(&mut text, itinerary, stop);
        }
        text
    }

    pub(super) fn format_schedule(&self, itinerary: &Itinerary) -> String {
        self.request.recurrence.format_schedule(itinerary.schedule)
    }

    fn build_member_table(self: Arc<Self>) -> Table {
        struct MemberRow {
            group: usize,
            name: String,
            routine: usize,
        }
        let rows = self.groups.iter().enumerate().flat_map(|(index, group)| {
            self.list_members(group).into_iter().map(move |(name, routine)| MemberRow {
                group: index,
                name,
                routine,
            })
        });
        let table = Table::from_items("groups", rows)
            .with_column("group", |row| row.group + 1)
            .with_column("vehicle", |row| row.name.clone())
            .with_shared_column("when", &self, |result, row| {
                result.get_disclosable_itinerary(row.group).map(|itinerary| result.format_schedule(itinerary))
            })
            .with_shared_column("trips", &self, |result, row| {
                result.routines[row.routine].itinerary.trip_count
            })
            .with_shared_column("chances", &self, |result, row| {
                result.routines[row.routine].itinerary.possible_trip_count
            });
        add_period_columns(table, &self, |result, row| &result.routines[row.routine].itinerary)
            .build_lazy()
            .with_row_geometry(move |_, row| self.draw_route(row.get_index("group")))
    }

    fn build_description_table(self: &Arc<Self>) -> Table {
        let get_itinerary: ItineraryGetter<usize> = |result, &index| &result.groups[index].itinerary;
        let table = Table::from_items("descriptions", 0..self.groups.len())
            .with_row_number("group")
            .with_shared_column("vehicles", self, |result, &index| result.groups[index].members.len())
            .with_shared_column("when", self, |result, &index| {
                result.get_disclosable_itinerary(index).map(|itinerary| result.format_schedule(itinerary))
            });
        let table = add_timing_columns(table, self, |result, &index| result.get_disclosable_itinerary(index))
            .with_shared_column("regularity", self, |result, &index| {
                let itinerary = &result.groups[index].itinerary;
                round_to_decimals(
                    compute_ratio(itinerary.trip_count.into(), itinerary.possible_trip_count.into()),
                    2,
                )
            })
            .with_shared_column("unusualness", self, |result, &index| result.groups[index].unusualness)
            .with_shared_column("route", self, |result, &index| {
                result.get_disclosable_itinerary(index).map(|itinerary| result.format_route(itinerary))
            })
            .with_shared_column("members", self, |result, &index| {
                result.list_member_names(&result.groups[index]).join(" ")
            });
        add_period_columns(table, self, get_itinerary).build_lazy()
    }

    fn build_routine_table(self: Arc<Self>) -> Table {
        let mut group_numbers = vec![None; self.routines.len()];
        for (group, number) in self.groups.iter().zip(1u32..) {
            group.members.iter().for_each(|&member| group_numbers[member] = Some(number));
        }
        let names = self.routines.iter().map(|routine| self.revealed.get_display_name(routine.vehicle));
        let mut rows: Vec<(String, usize)> = names.zip(0..).collect();
        rows.sort_unstable_by(|left, right| {
            left.0
                .cmp(&right.0)
                .then_with(|| self.routines[left.1].itinerary.cmp(&self.routines[right.1].itinerary))
        });
        let get_itinerary: ItineraryGetter<(String, usize)> =
            |result, &(_, index)| &result.routines[index].itinerary;
        let table = Table::from_items("routines", rows).with_column("vehicle", |(name, _)| name.clone());
        let table = add_period_columns(table, &self, get_itinerary)
            .with_column("group", move |&(_, index)| group_numbers[index]);
        add_timing_columns(table, &self, |result, &(_, index)| Some(&result.routines[index].itinerary))
            .with_shared_column("trips", &self, |result, &(_, index)| {
                result.routines[index].itinerary.trip_count
            })
            .with_shared_column("chances", &self, |result, &(_, index)| {
                result.routines[index].itinerary.possible_trip_count
            })
            .with_shared_column("missed_before", &self, |result, &(_, index)| {
                result.routines[index].missed_trip_counts[0]
            })
            .with_shared_column("missed_since", &self, |result, &(_, index)| {
                result.routines[index].missed_trip_counts[1]
            })
            .with_shared_column("significance", &self, |result, &(_, index)| {
                result.routines[index].significance.to_power_of_ten()
            })
            .with_shared_column("route", &self, |result, &(_, index)| {
                result.format_route(&result.routines[index].itinerary)
            })
            .build_lazy()
    }

    /// Returns the members' passes on the group's route at their usual times, sorted by time, as in table 6
    /// of the paper.
    fn find_evidence(&self, index: usize) -> Vec<&PassRow> {
        let group = &self.groups[index];
        let mut rows: Vec<&PassRow> = Vec::new();
        for routine in group.members.iter().map(|&member| &self.routines[member]) {
            let vehicle_rows = self.revealed.get_pass_rows(routine.vehicle).iter();
            rows.extend(
                vehicle_rows.filter(|row| self.is_evidence(row, &routine.itinerary, &group.itinerary)),
            );
        }
        rows.sort_by_key(|row| (row.wall_clock, &row.read));
        rows
    }

    fn is_evidence(&self, row: &PassRow, member: &Itinerary, group: &Itinerary) -> bool {
        let Some(directed_checkpoint) =
            self.request.find_directed_checkpoint(&row.site, row.checkpoint, row.direction)
        else {
            return false;
        };
        let Some(group_stop) = group.find_stop(directed_checkpoint) else { return false };
        let (itinerary, stop) =
            member.find_stop(directed_checkpoint).map_or((group, group_stop), |stop| (member, stop));
        let Visit { date, delay_seconds } = DayTime::from_wall_clock(row.wall_clock)
            .align_to(itinerary.schedule.second + stop.offset_seconds);
        delay_seconds.abs() <= self.request.recurrence.max_delay_seconds()
            && itinerary.schedule.weekdays.contains_date(date)
            && member.period.dates().contains(&date)
    }

    fn build_route_layer(&self) -> Layer {
        let checkpoints = &self.clustering.catalog.checkpoints;
        let groups = self
            .groups
            .iter()
            .enumerate()
            .filter(|&(index, _)| self.get_disclosable_itinerary(index).is_some());
        let features = groups.map(|(index, group)| Feature {
            path: group
                .itinerary
                .stops
                .iter()
                .filter_map(|stop| checkpoints[stop.checkpoint as usize].position)
                .collect(),
            properties: json!({
                "group": index + 1,
                "vehicles": group.members.len(),
                "when": self.format_schedule(&group.itinerary),
                "unusualness": group.unusualness,
            }),
        });
        Layer { name: "routes", features: features.filter(|feature| !feature.path.is_empty()).collect() }
    }
}
