//! Finds the bursts of crowded seconds that neither the traffic nor the clock of one series explains. A *series* is
//! a checkpoint, or all checkpoints of a site together.

use std::ops::Range;

use super::timestamp_scan::CrowdedSecond;
use crate::shared::calendar::HourCount;
use myrmex_model::time::{DAY, Duration, HOUR, LocalTime, SECOND};

/// Crowded seconds at most this far apart are one burst.
const MAX_BURST_GAP: Duration = Duration::from_seconds(5);

/// A longer burst is a crowd, unless it has [`MIN_UPLOAD_PASSES_PER_SECOND`].
const MAX_BURST_SECONDS: f64 = 60.0;
const MIN_UPLOAD_PASSES_PER_SECOND: f64 = 20.0;

/// A batch has this many times the passes that the usual rate gives in its duration, or in one tick of its clock.
const MIN_RATE_RATIO: f64 = 10.0;

/// A smaller backlog is stamped so little late that its passes do more good than harm.
const MIN_BACKLOG: Duration = Duration::from_minutes(5);

/// The minimum size of a batch that follows a silence, and of the traffic that is missing in that silence.
pub const MIN_BATCH_PASSES: u32 = 10;

/// Any other batch has this many passes, plus one for each second of a tick: more than can physically pass.
const MIN_PASSES_WITHOUT_SILENCE: f64 = 20.0;

/// A silence explains a batch of up to this many times its missing passes.
const MAX_BACKLOG_RATIO: f64 = 3.0;
const MAX_SILENCE_HOURS: i32 = 7 * 24;

/// Under a coarser clock, a batch cannot be told from a rush hour.
const MAX_RESOLUTION: Duration = Duration::from_minutes(15);

/// A burst is similar to one that has at most this many times its passes.
const SIMILAR_SIZE_RATIO: u64 = 5;

/// This many similar bursts within half a day on either side are the ticks of a clock.
const MIN_TICK_COUNT: usize = 6;

/// Under a coarse clock, similar bursts at the same time on this many dates within a week are a timetable.
const MIN_TIMETABLE_DATE_COUNT: usize = 2;

/// If this many bursts hold most passes of a series, they are its normal timestamps.
const MIN_DOMINANT_BURST_COUNT: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Burst {
    pub times: Range<LocalTime>,
    pub pass_count: u64,
}

/// The hourly counts of one series.
pub struct Series<'a> {
    /// Sorted by hour.
    counts: &'a [HourCount],
    /// By hour of day, over the dates with a pass.
    mean_counts: [f64; 24],
    pub pass_count: u64,
}

impl<'a> Series<'a> {
    pub fn new(counts: &'a [HourCount]) -> Self {
        let date_count = counts.chunk_by(|a, b| a.hour.div_euclid(24) == b.hour.div_euclid(24)).count();
        let mut sums = [0; 24];
        for count in counts {
            sums[count.hour.rem_euclid(24) as usize] += u64::from(count.pass_count);
        }
        let mean_counts = sums.map(|sum| sum as f64 / date_count.max(1) as f64);
        Self { counts, mean_counts, pass_count: sums.iter().sum() }
    }

    fn get_count(&self, hour: i32) -> f64 {
        let index = self.counts.binary_search_by_key(&hour, |count| count.hour);
        index.map_or(0.0, |index| self.counts[index].pass_count.into())
    }

    fn get_mean_count(&self, hour: i32) -> f64 {
        self.mean_counts[hour.rem_euclid(24) as usize]
    }

    /// Returns the passes expected during `burst`, or in one tick of `resolution` if that is longer, at the highest
    /// of the usual rate and the rates of the surrounding hours.
    pub fn estimate_passes(&self, burst: &Burst, resolution: Duration) -> f64 {
        let hour = burst.times.start.div_euclid(HOUR) as i32;
        let hourly_rate = (self.get_count(hour) - burst.pass_count as f64)
            .max(self.get_count(hour - 1))
            .max(self.get_count(hour + 1))
            .max(self.get_mean_count(hour));
        hourly_rate * (burst.times.end - burst.times.start).max(resolution).div_duration_f64(HOUR)
    }

    /// Returns the passes expected in the empty hours that directly precede `burst`.
    fn estimate_missing_passes(&self, burst: &Burst) -> f64 {
        let hour = burst.times.start.div_euclid(HOUR) as i32;
        let earlier = &self.counts[..self.counts.partition_point(|count| count.hour < hour)];
        let silence_start = earlier.last().map_or(hour, |count| count.hour + 1).max(hour - MAX_SILENCE_HOURS);
        (silence_start..hour).map(|silent_hour| self.get_mean_count(silent_hour)).sum()
    }

    fn is_implausible(&self, burst: &Burst, resolution: Duration) -> bool {
        let pass_count = burst.pass_count as f64;
        let seconds = (burst.times.end - burst.times.start).as_seconds_f64();
        let min_missing_passes = (pass_count / MAX_BACKLOG_RATIO).max(MIN_BATCH_PASSES.into());
        burst.pass_count >= MIN_BATCH_PASSES.into()
            && resolution <= MAX_RESOLUTION
            && (seconds <= MAX_BURST_SECONDS || pass_count >= MIN_UPLOAD_PASSES_PER_SECOND * seconds)
            && pass_count >= MIN_RATE_RATIO * self.estimate_passes(burst, resolution)
            && pass_count >= self.estimate_passes(burst, MIN_BACKLOG)
            && (pass_count >= MIN_PASSES_WITHOUT_SILENCE + resolution.as_seconds_f64()
                || self.estimate_missing_passes(burst) >= min_missing_passes)
    }

    /// Returns the bursts that look like batches, given the series' sorted `crowded_seconds`. `get_resolution`
    /// returns the length of the tick that a timestamp may stand for.
    pub fn find_suspect_bursts(
        &self,
        crowded_seconds: &[CrowdedSecond],
        get_resolution: impl Fn(LocalTime) -> Duration,
    ) -> Vec<Burst> {
        let runs = crowded_seconds.chunk_by(|previous, next| next.start - previous.start <= MAX_BURST_GAP);
        let bursts: Vec<Burst> = runs
            .map(|run| Burst {
                times: run[0].start..run[run.len() - 1].start + SECOND,
                pass_count: run.iter().map(|second| u64::from(second.pass_count)).sum(),
            })
            .collect();
        let is_suspect = |burst: &&Burst| {
            let resolution = get_resolution(burst.times.start);
            self.is_implausible(burst, resolution) && !is_recurring(burst, &bursts, resolution)
        };
        let suspects: Vec<Burst> = bursts.iter().filter(is_suspect).cloned().collect();
        let is_dominant =
            suspects.len() >= MIN_DOMINANT_BURST_COUNT && 2 * sum_burst_passes(&suspects) > self.pass_count;
        if is_dominant { Vec::new() } else { suspects }
    }
}

pub fn sum_burst_passes<'a>(bursts: impl IntoIterator<Item = &'a Burst>) -> u64 {
    bursts.into_iter().map(|burst| burst.pass_count).sum()
}

/// Whether `burst`, one of the sorted `bursts`, is a tick of an undetected clock or part of a timetable.
fn is_recurring(burst: &Burst, bursts: &[Burst], resolution: Duration) -> bool {
    let list_similar = |centre: LocalTime, radius: Duration| {
        let first_index = bursts.partition_point(|other| other.times.start < centre - radius);
        bursts[first_index..]
            .iter()
            .take_while(move |other| other.times.start <= centre + radius)
            .filter(|other| *other != burst && SIMILAR_SIZE_RATIO * other.pass_count >= burst.pass_count)
    };
    let start = burst.times.start;
    let has_similar =
        |&days: &i64| days != 0 && list_similar(start + days * DAY, MAX_RESOLUTION).next().is_some();
    list_similar(start, 12 * HOUR).nth(MIN_TICK_COUNT - 1).is_some()
        || (resolution > SECOND && (-7..=7).filter(has_similar).count() >= MIN_TIMETABLE_DATE_COUNT)
}
