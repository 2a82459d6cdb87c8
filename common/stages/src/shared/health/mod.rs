//! Checkpoint health: outages, falls in the read rate, batches of equal timestamps and coarse clocks.
//!
//! 1. The reporting calendar counts each checkpoint's passes by hour.
//! 2. In the `timestamp_phase`, a site runs the `timestamp_scan`, infers each `clock`'s resolution, and removes
//!    `batches` from the job's records. If it removes any, the passes are counted again.
//! 3. The reporting calendar is completed.
//! 4. In the `volume_phase`, a site compares each checkpoint with its `traffic_model`, to confirm `outages` and find
//!    `rate_drops`.

mod batches;
mod bursts;
mod clock;
mod outages;
mod problem;
mod rate_drops;
mod report;
mod timestamp_phase;
mod timestamp_scan;
mod traffic_model;
mod volume_phase;

use std::ops::Range;

pub use timestamp_phase::get_site_clock_resolutions;

use crate::shared::calendar::{CalendarPhase, ReportingCalendar, build_calendar, collect_hourly_totals};
use crate::shared::global_catalog::GlobalCatalog;
use myrmex_engine::{Job, PhaseRegistry};
use myrmex_model::Result;
use myrmex_model::statistics::find_lower_quantile;
use myrmex_model::time::{Duration, LocalTime, MILLISECOND};
use problem::{Problem, ProblemKind, merge_problems};
use timestamp_phase::TimestampPhase;
use volume_phase::VolumePhase;

/// Registers the phases of [`check_health`], including that of the calendar.
pub fn register_health_phases(phases: &mut PhaseRegistry) {
    phases.add_phase::<CalendarPhase>().add_phase::<TimestampPhase>().add_phase::<VolumePhase>();
}

/// Checks all checkpoints of `catalog`, and removes batches from the records that later phases read. Call it right
/// after the catalog is built, before plate correction. The sites must hold passes, or have converted their fixes.
pub fn check_health(catalog: &GlobalCatalog, job: &mut Job<'_>) -> Result<CheckpointHealth> {
    let mut totals = collect_hourly_totals(job)?;
    let timestamps = TimestampPhase::check_timestamps(catalog, job)?;
    if timestamps.has_batches {
        totals = collect_hourly_totals(job)?;
    }
    let calendar = build_calendar(catalog, &totals, job)?;
    let mut problems = timestamps.problems;
    // Virtual checkpoints are not devices, so they cannot fail.
    if catalog.sites.iter().all(|entry| entry.site.conversion.is_none()) {
        problems.extend(VolumePhase::find_problems(catalog, &calendar, totals, job)?);
    }
    let problems = merge_problems(problems);
    let mut outages = vec![Vec::new(); catalog.checkpoints.len()];
    for problem in problems.iter().filter(|problem| problem.kind == ProblemKind::Outage) {
        outages[problem.checkpoint as usize].push(problem.times.clone());
    }
    Ok(CheckpointHealth {
        calendar,
        clock_resolutions: timestamps.resolutions,
        has_batches: timestamps.has_batches,
        outages,
        problems,
    })
}

/// The health of a job's checkpoints, by global checkpoint index.
pub struct CheckpointHealth {
    pub calendar: ReportingCalendar,
    clock_resolutions: Vec<Duration>,
    /// Whether a site removed passes. Batches of fewer than `min_vehicles` vehicles are not in `problems`.
    has_batches: bool,
    outages: Vec<Vec<Range<LocalTime>>>,
    /// Sorted by checkpoint, kind and start.
    problems: Vec<Problem>,
}

impl CheckpointHealth {
    /// Returns the step of the checkpoint's timestamps, from a millisecond to a day. If the step changed during the
    /// log, it is the coarsest.
    pub fn get_clock_resolution(&self, checkpoint: u32) -> Duration {
        self.clock_resolutions.get(checkpoint as usize).copied().unwrap_or(MILLISECOND)
    }

    /// Returns the coarsest clock resolution that over one in `divisor` checkpoints have or exceed.
    pub(crate) fn find_common_resolution(&self, divisor: usize) -> Duration {
        let mut descending: Vec<_> = self.clock_resolutions.iter().copied().map(std::cmp::Reverse).collect();
        find_lower_quantile(&mut descending, divisor).map_or(MILLISECOND, |resolution| resolution.0)
    }

    /// Returns the checkpoint's outages: sorted, disjoint ranges of whole wall-clock hours.
    pub fn get_outages(&self, checkpoint: u32) -> &[Range<LocalTime>] {
        self.outages.get(checkpoint as usize).map_or(&[], Vec::as_slice)
    }
}
