//! The tables, map layer and summary text of the `plates` stage.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use super::Params;
use super::clock_output::{build_clock_finding, build_clock_table};
use super::clock_skew::ClockSkew;
use super::clones::ClonedPlate;
use super::conflicts::Conflict;
use super::consistency::JOURNEY_GAP;
use super::correction::CorrectionStats;
use super::misreads::Misread;
use crate::shared::evidence::Evidence;
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::presentation::{
    MAX_FINDINGS, build_metrics, format_iso_date, format_name_list, format_p_value,
};
use crate::shared::reveal::{PassRow, RevealResponse};
use myrmex_engine::{Feature, Finding, Layer, MaskedClock, StageOutput, Table, TableValue};
use myrmex_model::format::{format_count, round_to_decimals};
use myrmex_model::time::{Duration, HOUR, LocalTime};
use myrmex_model::vehicle::{Pseudonym, normalise_plate};

/// The results of the stage, before formatting.
pub struct PlateResult {
    pub params: Params,
    pub catalog: GlobalCatalog,
    pub corrections: CorrectionStats,
    pub misreads: Vec<Misread>,
    /// The number of vehicles whose reads were requested.
    pub clone_candidate_count: usize,
    /// The number of requested reads that exceeded their site's cap.
    pub withheld_read_count: u64,
    pub clones: Vec<ClonedPlate>,
    pub clock_skews: Vec<ClockSkew>,
    /// The summary lines of the health check.
    pub health_lines: Vec<String>,
    pub raw_plates: BTreeMap<Pseudonym, String>,
    pub revealed: RevealResponse,
}

fn select_rows_near<'a>(
    rows: impl Iterator<Item = &'a PassRow>,
    times: &[LocalTime],
    max_gap: Duration,
) -> Vec<&'a PassRow> {
    let mut rows: Vec<&PassRow> =
        rows.filter(|row| times.iter().any(|&time| (row.wall_clock - time).abs() <= max_gap)).collect();
    rows.sort_by_key(|row| row.wall_clock);
    rows
}

impl PlateResult {
    pub fn into_output(self) -> StageOutput {
        let evidence_limit = self.params.evidence;
        let clone_evidence =
            self.clones.iter().take(evidence_limit).map(|clone| self.collect_clone_evidence(clone));
        let misread_evidence =
            self.misreads.iter().take(evidence_limit).map(|misread| self.collect_misread_evidence(misread));
        let evidence = Arc::new(Evidence::from_passes(
            "finding",
            (&self.catalog, &self.revealed),
            clone_evidence.chain(misread_evidence),
        ));
        let clones = self
            .clones
            .iter()
            .zip(0..MAX_FINDINGS)
            .map(|(clone, rank)| self.build_clone_finding(clone, rank));
        let misreads = self
            .misreads
            .iter()
            .zip(0..MAX_FINDINGS)
            .map(|(misread, rank)| self.build_misread_finding(misread, rank));
        let clocks = self
            .clock_skews
            .iter()
            .enumerate()
            .map(|(rank, skew)| build_clock_finding(&self.catalog, skew, rank));
        let findings = clocks.chain(clones).chain(misreads).collect();

        let mut output = StageOutput {
            summary_lines: self.build_summary_lines(),
            hints: self.build_hints(),
            findings,
            tables: Vec::new(),
            visualizations: self.build_visualization(),
            primary_table: if self.clones.is_empty() { "misreads" } else { "clones" },
            layers: vec![self.build_conflict_layer()],
            metrics: build_metrics([
                ("misreads", json!(self.misreads.len())),
                ("passes_mended", json!(self.corrections.pass_count)),
                ("clone_candidates", json!(self.clone_candidate_count)),
                ("clones", json!(self.clones.len())),
                ("wrong_clocks", json!(self.clock_skews.len())),
            ]),
            ..StageOutput::default()
        };

        if self.withheld_read_count > 0 {
            output.metrics.insert("reads_withheld".into(), self.withheld_read_count.into());
        }

        let result = Arc::new(self);

        output.tables = vec![
            result.attach_misread_geometry(result.build_misread_table(), evidence.clone()),
            result.attach_clone_geometry(result.build_clone_table(), evidence.clone()),
            result.attach_conflict_geometry(result.build_conflict_table()),
            result.attach_clock_geometry(build_clock_table(&result.catalog, &result.clock_skews)),
            evidence.to_table(),
        ];
        output
    }

    fn format_read(&self, misread: &Misread) -> String {
        self.raw_plates.get(&misread.read).cloned().unwrap_or_else(|| misread.read.to_string())
    }

    fn build_misread_table(self: &Arc<Self>) -> Table {
        Table::from_items("misreads", 0..self.misreads.len())
            .with_shared_column("read", self, |result, &index| result.format_read(&result.misreads[index]))
            .with_shared_column("vehicle", self, |result, &index| {
                result.revealed.get_display_name(result.misreads[index].vehicle)
            })
            .with_shared_column("passes", self, |result, &index| {
                result.misreads[index].consistency.pass_count
            })
            .with_shared_column("fits", self, |result, &index| {
                result.misreads[index].consistency.consistent_count
            })
            .with_shared_column("mended", self, |result, &index| result.misreads[index].corrected_pass_count)
            .with_shared_column("vehicle_passes", self, |result, &index| {
                result.misreads[index].vehicle_pass_count
            })
            .with_shared_column("first", self, |result, &index| {
                format_iso_date(result.misreads[index].dates[0])
            })
            .with_shared_column("last", self, |result, &index| {
                format_iso_date(result.misreads[index].dates[1])
            })
            .with_shared_column("odds", self, |result, &index| {
                round_to_decimals(result.misreads[index].significance, 1).abs()
            })
            .build_lazy()
    }

    fn build_misread_finding(&self, misread: &Misread, rank: usize) -> Finding {
        let consistency = misread.consistency;
        let [first, last] = misread.dates.map(format_iso_date);
        let consistency_text = format!(
            "{} of its {} fit that vehicle's journeys",
            consistency.consistent_count,
            format_count(consistency.pass_count, "pass")
        );
        Finding {
            title: format!(
                "Misread: {} is {}",
                self.format_read(misread),
                self.revealed.get_display_name(misread.vehicle)
            ),
            details: vec![
                ("Seen", format!("{consistency_text}; {}", format_p_value(misread.significance))),
                ("Dates", format!("{first} to {last}")),
            ],
            row: Some(("misreads", rank)),
        }
    }

    /// Returns the misread passes, together with the vehicle's own passes around those times.
    fn collect_misread_evidence(&self, misread: &Misread) -> (TableValue, Vec<&PassRow>) {
        let read = self.format_read(misread);
        let rows = || {
            self.revealed
                .get_pass_rows(misread.vehicle)
                .iter()
                .chain(self.revealed.get_pass_rows(misread.read))
        };
        let times: Vec<LocalTime> =
            rows().filter(|row| normalise_plate(&row.read) == read).map(|row| row.wall_clock).collect();
        (format!("misread {read}").into(), select_rows_near(rows(), &times, JOURNEY_GAP))
    }

    fn collect_clone_evidence(&self, clone: &ClonedPlate) -> (TableValue, Vec<&PassRow>) {
        let reads = clone.occasions.iter().flat_map(|conflict| conflict.reads);
        let times: Vec<LocalTime> = reads.map(|read| read.get_local_time()).collect();
        let max_error =
            if self.catalog.policy.masks_times { MaskedClock::MAX_OFFSET } else { Duration::ZERO };
        let rows = select_rows_near(
            self.revealed.get_pass_rows(clone.vehicle).iter(),
            &times,
            JOURNEY_GAP + max_error,
        );
        (format!("clone {}", self.revealed.get_display_name(clone.vehicle)).into(), rows)
    }

    fn format_dates(clone: &ClonedPlate) -> Vec<String> {
        let mut dates: Vec<String> =
            clone.occasions.iter().map(|conflict| format_iso_date(conflict.reads[0].get_date())).collect();
        dates.dedup();
        dates
    }

    fn build_clone_table(&self) -> Table {
        Table::from_items("clones", &self.clones)
            .with_column("vehicle", |clone| self.revealed.get_display_name(clone.vehicle))
            .with_column("occasions", |clone| clone.occasions.len())
            .with_column("passes", |clone| clone.pass_count)
            .with_column("odds", |clone| round_to_decimals(clone.significance, 1))
            .with_column("dates", |clone| Self::format_dates(clone).join(" "))
            .build()
    }

    fn get_endpoint_names(&self, conflict: &Conflict) -> [(&str, &str); 2] {
        [0, 1].map(|end| {
            let checkpoint = &self.catalog.checkpoints[conflict.reads[end].checkpoint as usize];
            (checkpoint.name.as_str(), self.catalog.sites[conflict.sites[end]].site.name.as_str())
        })
    }

    fn build_conflict_table(&self) -> Table {
        let rows = self
            .clones
            .iter()
            .flat_map(|clone| clone.occasions.iter().map(|conflict| (clone.vehicle, conflict)));
        let get_checkpoint_name = |conflict: &Conflict, end: usize| self.get_endpoint_names(conflict)[end].0;
        let get_site_name = |conflict: &Conflict, end: usize| self.get_endpoint_names(conflict)[end].1;
        Table::from_items("conflicts", rows)
            .with_column("vehicle", |&(vehicle, _)| self.revealed.get_display_name(vehicle))
            .with_column("time", |(_, conflict)| {
                let read = conflict.reads[0];
                let has_zone = self.catalog.sites[conflict.sites[0]].site.has_zone;
                let mut time = read.get_local_time();
                if self.catalog.policy.masks_times {
                    time = (time + HOUR / 2).floor_to(HOUR);
                }
                time.format_iso(has_zone.then_some(read.utc_offset_minutes))
            })
            .with_column("checkpoint", |(_, conflict)| get_checkpoint_name(conflict, 0))
            .with_column("site", |(_, conflict)| get_site_name(conflict, 0))
            .with_column("other_checkpoint", |(_, conflict)| get_checkpoint_name(conflict, 1))
            .with_column("other_site", |(_, conflict)| get_site_name(conflict, 1))
            .with_column("seconds", |(_, conflict)| conflict.get_gap_seconds())
            .with_column("km", |(_, conflict)| {
                conflict.metres.map(|metres| round_to_decimals(metres / 1000.0, 1))
            })
            .build()
    }

    fn build_clone_finding(&self, clone: &ClonedPlate, rank: usize) -> Finding {
        let first = &clone.occasions[0];
        let [(first_checkpoint, _), (second_checkpoint, _)] = self.get_endpoint_names(first);
        let distance =
            first.metres.map_or_else(String::new, |metres| format!(", {:.1} km away", metres / 1000.0));
        let seconds = first.get_gap_seconds();
        Finding {
            title: format!("Clone: {}", self.revealed.get_display_name(clone.vehicle)),
            details: vec![
                (
                    "Seen",
                    format!(
                        "in two places on {}; {}",
                        format_count(clone.occasions.len(), "occasion"),
                        format_p_value(clone.significance)
                    ),
                ),
                ("First", format!("{first_checkpoint}, and {seconds} s later {second_checkpoint}{distance}")),
                ("Dates", format_name_list(Self::format_dates(clone))),
            ],
            row: Some(("clones", rank)),
        }
    }

    fn build_conflict_layer(&self) -> Layer {
        let features = self.clones.iter().flat_map(|clone| {
            clone.occasions.iter().filter(|conflict| conflict.metres.is_some()).map(|conflict| Feature {
                path: conflict
                    .reads
                    .iter()
                    .filter_map(|read| self.catalog.checkpoints[read.checkpoint as usize].position)
                    .collect(),
                properties: json!({
                    "vehicle": self.revealed.get_display_name(clone.vehicle),
                    "date": format_iso_date(conflict.reads[0].get_date()),
                    "seconds": conflict.get_gap_seconds(),
                }),
            })
        });
        Layer { name: "conflicts", features: features.collect() }
    }

    fn build_summary_lines(&self) -> Vec<String> {
        let summary = format!(
            "Found {}, {} and {}.",
            format_count(self.misreads.len(), "misread"),
            format_count(self.clones.len(), "cloned plate"),
            format_count(self.clock_skews.len(), "wrong clock"),
        );
        let masking = (self.catalog.policy.masks_times && !self.clones.is_empty()).then(|| {
            "The sites masked the times of single passes: a conflict's time is right to an hour, and its seconds \
             to about 4%."
                .to_owned()
        });
        [summary]
            .into_iter()
            .chain(masking)
            .chain(self.corrections.format_summary_line())
            .chain(self.health_lines.clone())
            .collect()
    }

    fn build_hints(&self) -> Vec<String> {
        let unpositioned_count = self.catalog.positions.iter().filter(|position| position.is_none()).count();
        let sequential_site_count = self.corrections.sequential_id_site_count;
        let hints = [
            (self.withheld_read_count > 0).then(|| {
                format!(
                    "The sites withheld {} of clone candidates, so occasions, clones and wrong clocks may be \
                     missing, and a wrong clock may look like clones. Narrow --from and --to, or ask the sites \
                     to raise limits.max-clone-read-percent in their policy.toml.",
                    format_count(self.withheld_read_count, "read"),
                )
            }),
            (unpositioned_count > 0).then(|| {
                format!(
                    "No position is known for {} of {}, so only the travel times of frequent trips show clones \
                     and wrong clocks there. To find more, put a checkpoints.csv with checkpoint, lon and lat \
                     beside the files.",
                    unpositioned_count,
                    format_count(self.catalog.positions.len(), "checkpoint"),
                )
            }),
            (sequential_site_count > 0).then(|| {
                format!(
                    "At {}, many real ids differ in one look-alike character, as serial numbers do, so none was \
                     taken for a misread. If cameras read them, name fewer --look-alikes.",
                    format_count(sequential_site_count, "site"),
                )
            }),
            (sequential_site_count == 0 && self.misreads.is_empty()).then(|| {
                "No rare id is one look-alike character from a known vehicle and fits into its journey. If these \
                 cameras confuse other characters, name them with --look-alikes."
                    .to_owned()
            }),
        ];
        hints.into_iter().flatten().collect()
    }
}
