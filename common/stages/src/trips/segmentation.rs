//! Splits a track into trips at sampling gaps, jumps and stays, then drops TPM's three kinds of noise.

use serde::{Deserialize, Serialize};

use super::TripOptions;
use super::stays::{self, StayPoint};
use myrmex_engine::{PrivacyLimits, Resolution, StageOutput, TableValue, TripRounding};
use myrmex_model::format::{format_count, format_thousands};
use myrmex_model::time::{Duration, Instant, LocalTime};
use myrmex_model::track::{CoordinateSystem, Track, TrackPoint};
use myrmex_model::vehicle::Pseudonym;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ZonedInstant {
    pub instant: Instant,
    pub utc_offset_minutes: i16,
}

impl ZonedInstant {
    pub fn from_track_point(point: &TrackPoint) -> Self {
        Self { instant: point.instant, utc_offset_minutes: point.utc_offset_minutes }
    }

    pub fn wall_clock(self) -> LocalTime {
        self.instant.saturating_to_local(self.utc_offset_minutes)
    }

    pub fn to_value(self, has_zone: bool) -> TableValue {
        let utc_offset_minutes = has_zone.then_some(self.utc_offset_minutes);
        TableValue::Time { wall_clock: self.wall_clock(), utc_offset_minutes }
    }

    /// Returns the rounded start, and that start plus the rounded duration.
    pub fn round_interval(self, end: Self, rounding: TripRounding) -> [Self; 2] {
        if rounding.minutes == 0 {
            return [self, end];
        }
        let start = rounding.round_start(self.wall_clock()).to_instant(self.utc_offset_minutes);
        let duration = rounding.round_duration(end.instant.saturating_duration_since(self.instant));
        [start, start.saturating_add(duration)].map(|instant| Self { instant, ..self })
    }

    pub fn seconds_until(self, later: Self) -> f64 {
        later.instant.saturating_duration_since(self.instant).as_seconds_f64()
    }
}

/// A trip without positions. The derived ordering defines the trip numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Trip {
    pub vehicle: Pseudonym,
    pub start: ZonedInstant,
    pub end: ZonedInstant,
    pub decimetres: u64,
    pub fix_count: u64,
}

impl Trip {
    pub fn apply_rounding(self, rounding: TripRounding) -> Self {
        let [start, end] = self.start.round_interval(self.end, rounding);
        let decimetres = rounding.round_decimetres(self.decimetres);
        Self { start, end, decimetres, fix_count: rounding.round_fix_count(self.fix_count), ..self }
    }

    pub fn length_metres(&self) -> f64 {
        self.decimetres as f64 / 10.0
    }

    pub fn duration_seconds(&self) -> f64 {
        self.start.seconds_until(self.end)
    }
}

/// Segmentation counters for the job summary. The field names are JSON keys.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct SegmentationStats {
    /// Number of trips that splitting at sampling gaps alone would give.
    pub trips_by_gap: u64,
    pub stays: u64,
    pub dropped_one_fix: u64,
    pub dropped_far_step: u64,
    pub dropped_short: u64,
    /// The coarsest rounding of any site.
    pub rounding: TripRounding,
    /// The largest θ to which a site raised the inferred one, or zero.
    pub raised_gap_seconds: u32,
}

impl SegmentationStats {
    pub fn add_counts(&mut self, other: &Self) {
        self.trips_by_gap = self.trips_by_gap.saturating_add(other.trips_by_gap);
        self.stays = self.stays.saturating_add(other.stays);
        self.dropped_one_fix = self.dropped_one_fix.saturating_add(other.dropped_one_fix);
        self.dropped_far_step = self.dropped_far_step.saturating_add(other.dropped_far_step);
        self.dropped_short = self.dropped_short.saturating_add(other.dropped_short);
        self.rounding = self.rounding.merge_steps(other.rounding);
        self.raised_gap_seconds = self.raised_gap_seconds.max(other.raised_gap_seconds);
    }

    /// Adds a summary line, the metrics under the key `cutting`, and a hint if more trips were dropped than
    /// retained.
    pub fn write_summary(&self, trip_count: usize, options: &TripOptions, output: &mut StageOutput) {
        let TripOptions { max_step, min_length, .. } = options;
        output.summary_lines.push(format!(
            "Silences alone make {}. Dropped as noise, after all cuts: {} of one fix, {} with a step over \
             {max_step}, and {} shorter than {min_length}.",
            format_count(self.trips_by_gap, "trip"),
            format_thousands(self.dropped_one_fix),
            format_thousands(self.dropped_far_step),
            format_thousands(self.dropped_short),
        ));
        let mut counters = serde_json::json!(self);
        if let Some(counters) = counters.as_object_mut() {
            counters.retain(|key, _| !matches!(key.as_str(), "rounding" | "raised_gap_seconds"));
        }
        output.metrics.insert("cutting".into(), counters);
        self.write_applied_limits(output);
        let hints = [
            (self.dropped_one_fix, "have one fix: raise --gap above the time between fixes"),
            (self.dropped_far_step, "have a very long step: raise --max-step, or lower --gap"),
            (self.dropped_short, "are too short: lower --min-length, or raise --gap"),
        ];
        match hints.into_iter().max().filter(|(dropped, _)| *dropped > trip_count as u64) {
            Some((_, hint)) => output.hints.push(format!("Most pieces of track {hint}.")),
            None if trip_count == 0 && self.stays > 0 => output.hints.push(format!(
                "No vehicle leaves its stay. If they do move, lower --stay-radius from {}.",
                options.stay_radius
            )),
            None => {}
        }
    }

    fn write_applied_limits(&self, output: &mut StageOutput) {
        let Self { rounding, raised_gap_seconds, .. } = *self;
        if rounding.minutes > 0 {
            output.summary_lines.push(format!(
                "The sites' policies round each trip's start down to {}min, and its duration to {}.",
                rounding.minutes,
                rounding.get_duration_step().to_quantity(),
            ));
        }
        if rounding.metres > 0 {
            output.summary_lines.push(format!("Lengths are rounded to {}m.", rounding.metres));
        }
        if !rounding.is_exact() {
            output.metrics.insert("trip_rounding".into(), serde_json::json!(rounding));
        }
        if raised_gap_seconds > 0 {
            output
                .summary_lines
                .push(format!("A site's policy raised the inferred gap to {raised_gap_seconds}s."));
            output.metrics.insert("raised_gap_seconds".into(), raised_gap_seconds.into());
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TripSegmenter {
    pub options: TripOptions,
    /// θ, either given or inferred.
    pub max_gap: Duration,
}

impl TripSegmenter {
    /// An inferred θ is not listed, because [`Self::apply_limits`] raises it.
    pub fn get_resolutions(&self) -> Vec<Resolution> {
        TripOptions { gap: self.options.gap.map(|_| self.max_gap.to_quantity()), ..self.options }
            .get_resolutions()
    }

    /// Returns the segmenter with θ raised to the site's minimum, and initial counters that record the limits.
    pub fn apply_limits(&self, limits: &PrivacyLimits) -> (Self, SegmentationStats) {
        let max_gap = self.max_gap.max(Duration::from_seconds(limits.min_gap_seconds.into()));
        let stats = SegmentationStats {
            rounding: TripRounding::from_limits(limits),
            raised_gap_seconds: if max_gap > self.max_gap { limits.min_gap_seconds } else { 0 },
            ..SegmentationStats::default()
        };
        (Self { options: self.options.clone(), max_gap }, stats)
    }

    /// Calls `visit` for each trip with its points, and returns the stays. A trip ends on the first fix of a
    /// stay, and the next begins on its last.
    pub fn split_track(
        &self,
        track: &Track<'_>,
        coordinate_system: CoordinateSystem,
        stats: &mut SegmentationStats,
        mut visit: impl FnMut(Trip, &[TrackPoint]),
    ) -> Vec<StayPoint> {
        let points = track.points;
        let stay_points = stays::find_stay_points(track.points, &self.options);
        let is_within_gap = |from: &TrackPoint, to: &TrackPoint| to.instant - from.instant <= self.max_gap;
        stats.trips_by_gap += points.chunk_by(is_within_gap).count() as u64;
        stats.stays += stay_points.len() as u64;

        let split_stays = if self.options.no_stay_split { &[] } else { &stay_points[..] };
        let starts = std::iter::once(0).chain(split_stays.iter().map(|stay_point| *stay_point.fixes.end()));
        let ends = split_stays.iter().map(|stay_point| *stay_point.fixes.start()).chain([points.len() - 1]);
        for (interval_index, (start, end)) in starts.zip(ends).enumerate() {
            let mut next = start;
            for part in points[start..=end].chunk_by(|from, to| is_within_gap(from, to) && !to.follows_jump) {
                let is_stay_boundary = (next == start && interval_index > 0)
                    || (next == end && interval_index < split_stays.len());
                next += part.len();
                if part.len() > 1 || !is_stay_boundary {
                    self.build_trip(track.vehicle, part, coordinate_system, stats)
                        .into_iter()
                        .for_each(|trip| visit(trip, part));
                }
            }
        }
        stay_points
    }

    /// Returns the trip over `part`, or `None` if it is noise, which is then counted in `stats`.
    fn build_trip(
        &self,
        vehicle: Pseudonym,
        part: &[TrackPoint],
        coordinate_system: CoordinateSystem,
        stats: &mut SegmentationStats,
    ) -> Option<Trip> {
        let steps = part
            .iter()
            .zip(&part[1..])
            .map(|(from, to)| coordinate_system.compute_ground_distance(from.position, to.position));
        let (metres, max_step_metres) =
            steps.fold((0.0, 0.0), |(sum, max_step_metres), step| (sum + step, step.max(max_step_metres)));
        let noise = [
            (part.len() == 1, &mut stats.dropped_one_fix),
            (max_step_metres > self.options.max_step.amount(), &mut stats.dropped_far_step),
            (metres < self.options.min_length.amount(), &mut stats.dropped_short),
        ];
        if let Some((_, dropped)) =
            noise.into_iter().find(|(applies, _)| *applies && !self.options.keep_noise)
        {
            *dropped += 1;
            return None;
        }
        Some(Trip {
            vehicle,
            start: ZonedInstant::from_track_point(&part[0]),
            end: ZonedInstant::from_track_point(&part[part.len() - 1]),
            decimetres: (metres * 10.0 + 0.5) as u64,
            fix_count: part.len() as u64,
        })
    }
}
