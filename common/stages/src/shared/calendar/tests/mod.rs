//! Generated logs for the calendar's tests.

mod oracle;
mod scenarios;

use std::ops::Range;

use bytemuck::Zeroable;

use super::ReportingCalendar;
use super::hourly_counts::{HourCount, HourlyCounts};
use super::job_dates::JobDates;
use super::outages::compute_site_calendar;
use super::phase::compute_hourly_totals;
use myrmex_model::random::SplitMix64;
use myrmex_model::record::Pass;
use myrmex_model::time::LocalTime;

/// 4 March 2024, in days since 1970. Test hours count from its midnight.
const MONDAY: i32 = 19_786;

/// The fraction of a day's traffic in an hour: none at night, and twice as much in the peaks.
fn get_hourly_fraction(hour: i32) -> f64 {
    match hour.rem_euclid(24) {
        0..=5 | 22.. => 0.0,
        7 | 8 | 16 | 17 => 0.1,
        _ => 0.05,
    }
}

fn sample_poisson(random: &mut SplitMix64, mean: f64) -> u32 {
    if mean > 50.0 {
        return (mean + mean.sqrt() * random.sample_normal()).round() as u32;
    }
    let mut count = 0;
    let mut product = random.sample_uniform();
    while product > (-mean).exp() {
        count += 1;
        product *= random.sample_uniform();
    }
    count
}

/// Returns one checkpoint's counts on `days`. `get_daily_rate` gives passes per day at each test hour.
fn generate_counts(seed: u64, days: Range<i32>, get_daily_rate: impl Fn(i32) -> f64) -> Vec<HourCount> {
    let mut random = SplitMix64::new(seed, &[]);
    let counts = (days.start * 24..days.end * 24).map(|hour| HourCount {
        hour: MONDAY * 24 + hour,
        pass_count: sample_poisson(&mut random, get_daily_rate(hour) * get_hourly_fraction(hour)),
    });
    counts.filter(|count| count.pass_count > 0).collect()
}

fn create_site(checkpoints: &[Vec<HourCount>]) -> HourlyCounts {
    let mut counts = HourlyCounts::default();
    counts.by_checkpoint = checkpoints.to_vec();
    counts
}

fn compute_job_dates(checkpoints: &[Vec<HourCount>]) -> JobDates {
    JobDates::from_totals(&compute_hourly_totals(&create_site(checkpoints), 1))
}

/// Returns the calendar of `checkpoints` when each run of `site_size` of them is a site.
fn compute_calendar(checkpoints: &[Vec<HourCount>], site_size: usize) -> ReportingCalendar {
    let job_dates = compute_job_dates(checkpoints);
    let sites = checkpoints
        .chunks(site_size)
        .map(|site| compute_site_calendar(&create_site(site), &job_dates).calendar);
    ReportingCalendar::from_intervals(sites.flat_map(|calendar| calendar.intervals).collect())
}

fn convert_to_wall_clock(hour: i32) -> LocalTime {
    LocalTime::from_epoch_hour((MONDAY * 24 + hour).into())
}

fn create_pass(wall_clock: LocalTime, checkpoint: u32, plate: u32) -> Pass {
    Pass { instant: wall_clock.to_instant(120), utc_offset_minutes: 120, checkpoint, plate, ..Pass::zeroed() }
}
