//! Completes the counted volumes with the slots in which a checkpoint reported and no vehicle passed.

use std::ops::Range;

use super::slots::Slots;
use super::volumes::{VolumeCell, VolumeCounts, VolumeRequest};
use crate::shared::calendar::ReportingCalendar;
use crate::shared::global_catalog::GlobalCatalog;
use myrmex_model::collections::merge_sorted_combining;
use myrmex_model::format::format_thousands;
use myrmex_model::time::{HOUR, LocalTime, MILLISECOND};
use myrmex_model::{Error, Result};

const MAX_ROW_COUNT: u64 = 100_000_000;

/// A slot in which a checkpoint reported or has passes.
#[derive(Clone, Copy)]
pub struct VolumeRow {
    pub checkpoint: u32,
    /// Counts from the first slot of the job.
    pub slot: u32,
    /// Zero also if the cell is suppressed.
    pub pass_count: u32,
    /// The fraction of the slot in which the checkpoint reported.
    pub reporting_fraction: f32,
}

pub struct VolumeTable {
    /// Sorted by checkpoint and slot.
    pub rows: Vec<VolumeRow>,
    /// The cells that have a class, with their passes.
    pub class_rows: Vec<(VolumeCell, u32)>,
    /// Includes the passes of suppressed cells.
    pub pass_count: u64,
    slots: Slots,
    first_slot: i64,
}

impl VolumeTable {
    pub fn new(
        request: &VolumeRequest,
        counts: VolumeCounts,
        catalog: &GlobalCatalog,
        calendar: &ReportingCalendar,
    ) -> Result<Self> {
        let mut table = Self {
            rows: Vec::new(),
            class_rows: Vec::new(),
            pass_count: counts.pass_count,
            slots: request.slots,
            first_slot: request.first_slot,
        };
        for entry in counts.cells.get_entries() {
            let cell @ VolumeCell { checkpoint, slot, class } = VolumeCell::from_key(entry.key);
            if checkpoint as usize >= catalog.checkpoints.len()
                || slot >= request.slot_count
                || class.is_some_and(|class| usize::from(class) >= catalog.classes.len())
            {
                return Err(Error::Malformed(format!("the volume cell {} is out of range", entry.key)));
            }
            match class {
                Some(_) => table.class_rows.push((cell, entry.count)),
                None => table.rows.push(VolumeRow {
                    checkpoint,
                    slot,
                    pass_count: entry.count,
                    reporting_fraction: 0.0,
                }),
            }
        }
        let reporting_rows = table.list_reporting_slots(request.slot_count, catalog, calendar)?;
        merge_sorted_combining(
            &mut table.rows,
            reporting_rows,
            |row| (row.checkpoint, row.slot),
            |counted, reporting| VolumeRow { pass_count: counted.pass_count, ..reporting },
        );
        Ok(table)
    }

    fn list_reporting_slots(
        &self,
        slot_count: u32,
        catalog: &GlobalCatalog,
        calendar: &ReportingCalendar,
    ) -> Result<Vec<VolumeRow>> {
        let get_slots = |interval: &Range<LocalTime>| {
            let clamp = |slot: i64| (slot - self.first_slot).clamp(0, slot_count.into()) as u32;
            clamp(self.slots.get_index(interval.start))
                ..clamp(self.slots.get_index(interval.end - MILLISECOND) + 1)
        };
        // The calendar covers whole dates and all checkpoints, also where a filter has left no record.
        let (first, last) = catalog.get_time_span();
        let job_times = &(first.floor_to(HOUR)..last.floor_to(HOUR) + HOUR);
        let checkpoints = Vec::from_iter(self.iter_checkpoints().map(|rows| rows[0].checkpoint));
        let intervals = checkpoints.iter().flat_map(|&checkpoint| {
            let intervals = calendar.intervals(checkpoint).iter();
            let clipped =
                intervals.map(|times| times.start.max(job_times.start)..times.end.min(job_times.end));
            clipped.filter(|times| !times.is_empty()).map(move |times| (checkpoint, times))
        });
        let row_count: u64 = intervals.clone().map(|(_, interval)| get_slots(&interval).len() as u64).sum();
        if row_count > MAX_ROW_COUNT {
            return Err(Error::Invalid(format!(
                "volumes.csv would have {} rows, and the limit is {}: give a longer --slot, or --from and --to",
                format_thousands(row_count),
                format_thousands(MAX_ROW_COUNT)
            )));
        }
        let mut rows = Vec::<VolumeRow>::new();
        for (checkpoint, interval) in intervals {
            for slot in get_slots(&interval) {
                let Range { start, end } = self.get_interval(slot);
                let overlap = end.min(interval.end) - start.max(interval.start);
                let reporting_fraction = overlap.div_duration_f64(end - start) as f32;
                match rows.last_mut().filter(|row| (row.checkpoint, row.slot) == (checkpoint, slot)) {
                    Some(row) => row.reporting_fraction += reporting_fraction,
                    None => rows.push(VolumeRow { checkpoint, slot, pass_count: 0, reporting_fraction }),
                }
            }
        }
        Ok(rows)
    }

    pub fn get_interval(&self, slot: u32) -> Range<LocalTime> {
        self.slots.get_interval(self.first_slot + i64::from(slot))
    }

    /// Iterates over the rows of each checkpoint that has any.
    pub fn iter_checkpoints(&self) -> impl Iterator<Item = &[VolumeRow]> {
        self.rows.chunk_by(|left, right| left.checkpoint == right.checkpoint)
    }

    pub fn get_rows(&self, checkpoint: u32) -> &[VolumeRow] {
        let count_rows_before = |checkpoint| self.rows.partition_point(|row| row.checkpoint < checkpoint);
        &self.rows[count_rows_before(checkpoint)..count_rows_before(checkpoint + 1)]
    }
}

pub fn count_passes(rows: &[VolumeRow]) -> u64 {
    rows.iter().map(|row| u64::from(row.pass_count)).sum()
}
