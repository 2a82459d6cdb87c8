//! A group's route and weekly timetable (figure 5 of the paper), and the charts over all groups.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::result::GroupResult;
use super::routine::Itinerary;
use super::schedule::{DayTime, format_time_of_day};
use crate::shared::presentation::{WEEKDAY_ABBREVIATIONS, plot_by_day_and_hour, plot_size_distribution};
use myrmex_engine::{
    Axis, BaseLayer, Plot, PlotType, RouteStop, RowGeometry, Scale, Series, TableValue, Visualizations,
};
use myrmex_model::format::round_to_decimals;
use myrmex_model::time::{Cycle, SECONDS_PER_DAY};

/// A link with less than this fraction of the busiest link at one of its ends has skipped a camera.
const MIN_ROAD_FRACTION: f64 = 0.25;

/// Returns the months since January of year 0.
fn get_month_index(date: i32) -> i32 {
    let date = DayTime { date, second: 0 }.to_wall_clock().to_civil_time();
    12 * i32::from(date.year()) + i32::from(date.month()) - 1
}

impl GroupResult {
    pub(super) fn build_visualization(&self) -> Visualizations {
        let cycle_day_count = self.request.recurrence.get_cycle_day_count() as usize;
        let departures = self.groups.iter().flat_map(|group| {
            let schedule = group.itinerary.schedule;
            schedule
                .weekdays
                .iter()
                .take(cycle_day_count)
                .map(move |weekday| (weekday, schedule.second as usize / 3600, 1))
        });
        let group_sizes = self.groups.iter().map(|group| group.members.len() as u64);
        let mut plots = Vec::from_iter(plot_by_day_and_hour(
            "When groups set out",
            "groups",
            cycle_day_count,
            departures,
        ));
        plots.push(self.plot_active_groups());
        plots.push(plot_size_distribution("Groups by size", ["vehicles", "groups"], group_sizes));
        plots.extend(self.clustering.plot_convergence());
        Visualizations {
            base_layer: BaseLayer { links: self.infer_roads(), ..self.clustering.catalog.build_base_layer() },
            plots,
            // Without groups, the report would open on this table.
            tables: Vec::from_iter((!self.groups.is_empty()).then(|| self.clustering.build_round_table())),
            ..Visualizations::default()
        }
    }

    fn plot_active_groups(&self) -> Plot {
        let months = self.calendar.dates().into_iter().map(get_month_index);
        let mut counts: BTreeMap<i32, u64> = months.map(|month| (month, 0)).collect();
        for period in self.groups.iter().map(|group| group.itinerary.period) {
            for month in get_month_index(period.first_date)..=get_month_index(period.last_date) {
                *counts.entry(month).or_default() += 1;
            }
        }
        let bars =
            counts.into_iter().map(|(month, count)| (format!("{}-{:02}", month / 12, month % 12 + 1), count));
        let axes = [Scale::Names.to_axis("month"), Scale::Linear.to_axis("groups")];
        Plot::new("Active groups by month", PlotType::Bars, axes, [Series::from_points(bars)])
    }

    /// Returns the pairs of places that follow each other in many routines.
    fn infer_roads(&self) -> Vec<[[f64; 2]; 2]> {
        let catalog = &self.clustering.catalog;
        let mut link_counts = HashMap::<_, u32>::default();
        let mut max_counts = vec![0; catalog.checkpoints.len()];
        for leg in
            BaseLayer::downsample(&self.routines).flat_map(|routine| routine.itinerary.stops.windows(2))
        {
            let mut ends = [leg[0].directed_checkpoint.place, leg[1].directed_checkpoint.place];
            ends.sort_unstable();
            let count = link_counts.entry(ends).or_default();
            *count += 1;
            ends.into_iter().for_each(|end| max_counts[end as usize] = max_counts[end as usize].max(*count));
        }
        let is_road = |(ends, count): &([u32; 2], u32)| {
            ends.iter()
                .all(|&end| f64::from(*count) >= MIN_ROAD_FRACTION * f64::from(max_counts[end as usize]))
        };
        let mut roads: Vec<[u32; 2]> =
            link_counts.into_iter().filter(is_road).map(|(ends, _)| ends).collect();
        roads.sort_unstable();
        BaseLayer::downsample(&roads)
            .filter_map(|&[from, to]| Some([catalog.get_point(from)?, catalog.get_point(to)?]))
            .collect()
    }

    pub(super) fn draw_route(&self, index: usize) -> RowGeometry {
        let stops = self.get_disclosable_itinerary(index).into_iter().flat_map(|itinerary| &itinerary.stops);
        RowGeometry::from_points(stops.filter_map(|stop| self.clustering.catalog.get_point(stop.checkpoint)))
    }

    /// Adds the route and timetable of a group to the drawing of its evidence.
    pub(super) fn draw_group(
        &self,
        index: usize,
        RowGeometry { plots, evidence, .. }: RowGeometry,
    ) -> RowGeometry {
        let Some(itinerary) = self.get_disclosable_itinerary(index) else {
            return RowGeometry { plots, evidence, ..RowGeometry::default() };
        };
        let stops = itinerary.stops.iter().map(|stop| RouteStop {
            name: self.format_stop(itinerary, stop),
            time: format_time_of_day(itinerary.schedule.second + stop.offset_seconds),
            position: self.clustering.catalog.get_point(stop.checkpoint),
        });
        let plots = [self.plot_timetable(itinerary)].into_iter().chain(plots).collect();
        RowGeometry { plots, evidence, ..RowGeometry::from_stops(stops.collect()) }
    }

    fn plot_timetable(&self, itinerary: &Itinerary) -> Plot {
        let names =
            if self.request.recurrence.cycle == Cycle::Week { WEEKDAY_ABBREVIATIONS } else { &["Daily"] };
        let start = itinerary.schedule.second;
        let end = start + itinerary.duration_seconds();
        let mut points = Vec::new();
        for weekday in itinerary.schedule.weekdays.iter().take(names.len()) {
            // A trip past midnight continues on the next day's line.
            let spans = [
                (weekday, start, end.min(SECONDS_PER_DAY)),
                ((weekday + 1) % names.len(), 0, end - SECONDS_PER_DAY),
            ];
            for (weekday, from, to) in spans.into_iter().filter(|(_, from, to)| from <= to) {
                let hours = [from, to].map(|second| Some(round_to_decimals(f64::from(second) / 3600.0, 2)));
                points.extend(hours.map(|hour| (hour, TableValue::from(names[weekday]))));
                points.push((None, TableValue::Empty));
            }
        }
        Plot::new(
            "Timetable",
            PlotType::Spans,
            [Scale::Hours.to_axis(""), Axis::from_names(names)],
            [Series::from_points(points)],
        )
    }
}
