//! The visualization of the `plates` stage: conflicts as arcs between checkpoints, and plots of conflicts
//! and misreads by date.

use std::sync::Arc;

use super::clock_skew::ClockScope;
use super::conflicts::Conflict;
use super::output::PlateResult;
use crate::shared::evidence::Evidence;
use crate::shared::presentation::format_iso_date;
use myrmex_engine::{MarkType, Plot, PlotType, RowGeometry, Scale, Series, Table, Visualizations};

impl PlateResult {
    pub(super) fn build_visualization(&self) -> Visualizations {
        let plot_by_date = |title, unit, dates| {
            Plot::new(title, PlotType::Bars, [Scale::Time.to_axis(""), Scale::Linear.to_axis(unit)], [dates])
        };
        let conflicts = Series::from_frequencies(
            self.iter_conflicts().map(|conflict| format_iso_date(conflict.reads[0].get_date())),
        );
        let misreads =
            Series::from_frequencies(self.misreads.iter().map(|misread| format_iso_date(misread.dates[0])));
        let plots = vec![
            plot_by_date("Plates in two places at once", "occasions", conflicts),
            plot_by_date("Misreads, by the date of their first pass", "misreads", misreads),
        ];
        Visualizations { base_layer: self.catalog.build_base_layer(), plots, ..Visualizations::default() }
    }

    fn iter_conflicts(&self) -> impl Iterator<Item = &Conflict> {
        self.clones.iter().flat_map(|clone| &clone.occasions)
    }

    fn build_conflict_geometry(&self, conflict: &Conflict) -> RowGeometry {
        RowGeometry::from_stops(
            conflict.reads.map(|read| self.catalog.build_route_stop(read.checkpoint)).into(),
        )
    }

    /// Returns the number of clones with evidence, which is also the evidence index of the first misread.
    fn count_clones_with_evidence(&self) -> usize {
        self.clones.len().min(self.params.evidence)
    }

    pub(super) fn attach_misread_geometry(&self, table: Table, evidence: Arc<Evidence>) -> Table {
        let first = self.count_clones_with_evidence();
        table.with_map_layer(MarkType::Lines, "odds", move |row, _| evidence.build_geometry(first + row))
    }

    pub(super) fn attach_clone_geometry(self: &Arc<Self>, table: Table, evidence: Arc<Evidence>) -> Table {
        let result = self.clone();
        table.with_map_layer(MarkType::Arcs, "occasions", move |row, _| {
            let evidence_geometry = if row < result.count_clones_with_evidence() {
                evidence.build_geometry(row)
            } else {
                RowGeometry::default()
            };
            let paths = result.clones[row]
                .occasions
                .iter()
                .flat_map(|conflict| result.build_conflict_geometry(conflict).paths);
            RowGeometry { paths: paths.collect(), traces: Vec::new(), ..evidence_geometry }
        })
    }

    pub(super) fn attach_conflict_geometry(&self, table: Table) -> Table {
        let geometries: Vec<RowGeometry> =
            self.iter_conflicts().map(|conflict| self.build_conflict_geometry(conflict)).collect();
        table.with_map_layer(MarkType::Arcs, "km", move |row, _| geometries[row].clone())
    }

    pub(super) fn attach_clock_geometry(self: &Arc<Self>, table: Table) -> Table {
        let result = self.clone();
        table.with_map_layer(MarkType::Lines, "vehicles", move |row, _| match result.clock_skews[row].clock {
            ClockScope::Checkpoint(index) => {
                RowGeometry::from_stops(vec![result.catalog.build_route_stop(index)])
            }
            ClockScope::Site(site) => {
                let points = result.catalog.sites[site]
                    .checkpoints
                    .iter()
                    .filter_map(|&checkpoint| result.catalog.get_point(checkpoint));
                RowGeometry { paths: points.map(|point| vec![point]).collect(), ..RowGeometry::default() }
            }
        })
    }
}
