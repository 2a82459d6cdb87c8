//! The round in which each site infers its clock resolutions and removes its batches.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::batches::{Batch, find_batches};
use super::clock::{ClockAlignment, is_coarse};
use super::problem::{Problem, ProblemKind};
use super::timestamp_scan::{TimestampScan, TimestampSummary};
use crate::shared::calendar::get_site_counts;
use crate::shared::global_catalog::GlobalCatalog;
use myrmex_engine::{Disclosure, Job, Partition, Partitioning, Phase, RecordTransform};
use myrmex_model::time::{DAY, Duration, HOUR, LocalTime, MILLISECOND};
use myrmex_model::{Error, Result};

/// The −log₁₀ p that proves a resolution over the whole log.
const MIN_LOG_SIGNIFICANCE: f64 = 4.0;

/// The same for one date. It is higher, since each date of each checkpoint is a test.
const MIN_DATE_SIGNIFICANCE: f64 = 12.0;

/// Returns the clock resolutions by the site's checkpoint index, in a phase that runs after
/// [`check_health`](super::check_health).
pub fn get_site_clock_resolutions<'a>(partition: &Partition<'a>) -> Result<&'a [Duration]> {
    let state = partition.get_phase_states::<TimestampPhase>().first();
    state.map(|state| &state.resolutions[..]).ok_or_else(|| {
        Error::Malformed(format!("site {} has not run the timestamp phase", partition.site.name))
    })
}

/// The findings of one site by its checkpoint index, or of all sites by the global index.
#[derive(Default, Serialize, Deserialize)]
pub struct TimestampFindings {
    pub resolutions: Vec<Duration>,
    pub problems: Vec<Problem>,
    pub has_batches: bool,
}

#[derive(Default)]
pub struct TimestampState {
    resolutions: Vec<Duration>,
    batches: Vec<Batch>,
}

pub struct TimestampPhase;

impl TimestampPhase {
    pub fn check_timestamps(catalog: &GlobalCatalog, job: &mut Job<'_>) -> Result<TimestampFindings> {
        let resolutions = vec![MILLISECOND; catalog.checkpoints.len()];
        let mut merged = TimestampFindings { resolutions, ..TimestampFindings::default() };
        for (site_name, findings) in job.run_round::<Self>(&())? {
            let site = &catalog.sites[catalog.get_site_index(&site_name)?];
            if findings.resolutions.len() != site.checkpoints.len()
                || findings.resolutions.iter().any(|resolution| !(MILLISECOND..=DAY).contains(resolution))
            {
                return Err(Error::Malformed(format!(
                    "site {site_name} did not send one clock resolution of 1ms to 1d for each of its {} checkpoints",
                    site.checkpoints.len()
                )));
            }
            for (&checkpoint, resolution) in site.checkpoints.iter().zip(findings.resolutions) {
                let coarsest = &mut merged.resolutions[checkpoint as usize];
                *coarsest = resolution.max(*coarsest);
            }
            for problem in findings.problems {
                merged.problems.push(problem.into_global(site)?);
            }
            merged.has_batches |= findings.has_batches;
        }
        Ok(merged)
    }
}

impl Phase for TimestampPhase {
    const NAME: &str = "timestamps";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    const IS_STATEFUL: bool = true;
    type Broadcast = ();
    /// By site name.
    type Partial = BTreeMap<String, TimestampFindings>;
    type State = TimestampState;

    fn get_partitioning((): &()) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn map((): &(), partition: &Partition<'_>, state: &mut TimestampState) -> Result<Self::Partial> {
        let summary = partition.compute_aggregate(&TimestampScan)?;
        let (resolutions, mut problems) = infer_resolutions(&summary, partition.site.checkpoints.len());
        let mut batches = Vec::new();
        if partition.site.conversion.is_some() {
            problems.clear();
        } else {
            batches = find_batches(partition, &summary, get_site_counts(partition)?, &resolutions)?;
        }
        if partition.min_vehicles > 1 {
            // The dates of one checkpoint may be those of a single vehicle.
            let (first, last) = partition.site.span;
            let times = first.start_of_day()..last.start_of_day() + DAY;
            problems.iter_mut().for_each(|problem| problem.times = times.clone());
        }
        let is_time_restricted = partition.limits.trip_step_minutes > 0 || partition.min_vehicles > 1;
        for batch in batches.iter().filter(|batch| batch.has_min_vehicles) {
            let times = if is_time_restricted { expand_to_hours(&batch.times) } else { batch.times.clone() };
            problems.push(Problem::new(batch.checkpoint, ProblemKind::Batch, times, batch.pass_count));
        }
        let findings = TimestampFindings {
            resolutions: resolutions.clone(),
            problems,
            has_batches: !batches.is_empty(),
        };
        *state = TimestampState { resolutions, batches };
        Ok([(partition.site.name.clone(), findings)].into())
    }

    fn get_transform(states: &[TimestampState]) -> Option<RecordTransform> {
        let state = states.first().filter(|state| !state.batches.is_empty())?;
        let mut intervals = vec![Vec::new(); state.resolutions.len()];
        for batch in &state.batches {
            intervals[batch.checkpoint as usize].push(batch.times.clone());
        }
        Some(RecordTransform::RemovePasses(intervals))
    }

    fn combine(into: &mut Self::Partial, other: Self::Partial) {
        into.extend(other);
    }
}

fn expand_to_hours(times: &Range<LocalTime>) -> Range<LocalTime> {
    times.start.floor_to(HOUR)..(times.end - MILLISECOND).floor_to(HOUR) + HOUR
}

/// Returns the resolution of each checkpoint, and a problem for each coarse one that has passes.
pub(super) fn infer_resolutions(
    summary: &TimestampSummary,
    checkpoint_count: usize,
) -> (Vec<Duration>, Vec<Problem>) {
    let mut by_checkpoint = vec![Vec::<(i32, &ClockAlignment)>::new(); checkpoint_count];
    let mut site_alignment = ClockAlignment::default();
    for (&date, day) in summary {
        for (&checkpoint, alignment) in &day.alignments {
            by_checkpoint[checkpoint as usize].push((date, alignment));
            site_alignment.add_alignment(alignment);
        }
    }
    let site_resolution = site_alignment.infer_resolution(MILLISECOND, MIN_LOG_SIGNIFICANCE);
    let mut resolutions = Vec::new();
    let mut problems = Vec::new();
    for (mut days, checkpoint) in by_checkpoint.into_iter().zip(0..) {
        let mut total = ClockAlignment::default();
        days.iter().for_each(|(_, alignment)| total.add_alignment(alignment));
        let mut resolution = total.infer_resolution(site_resolution, MIN_LOG_SIGNIFICANCE);
        if !is_coarse(resolution) {
            // The clock may be coarse on some dates only.
            days.retain(|(_, alignment)| {
                let date_resolution = alignment.infer_resolution(MILLISECOND, MIN_DATE_SIGNIFICANCE);
                is_coarse(date_resolution).then(|| resolution = resolution.max(date_resolution)).is_some()
            });
        }
        if let Some(((first_date, _), (last_date, _))) = days.first().zip(days.last()) {
            let times = LocalTime::from_epoch_day(*first_date)..LocalTime::from_epoch_day(last_date + 1);
            problems.push(Problem::new(checkpoint, ProblemKind::CoarseClock, times, 0));
        }
        resolutions.push(resolution);
    }
    (resolutions, problems)
}
