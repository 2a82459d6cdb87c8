//! The number of co-occurrences that two vehicles' routines explain, estimated by shifting one by whole days.

use super::null_model::DensityEstimator;
use myrmex_model::record::Pass;
use myrmex_model::time::{DAY, Duration, get_weekday_index};

/// Routines change, so a shift is at most this many days.
pub const MAX_SHIFT_DAYS: i32 = 28;

const SHIFT_KIND_COUNT: usize = 3;

/// Returns whether `other` can replace `date` under each kind of shift: to any date, within workdays or
/// weekends, and by whole weeks.
fn match_shift_kinds(date: i32, other: i32) -> [bool; SHIFT_KIND_COUNT] {
    let weekday = get_weekday_index(date);
    let other_weekday = get_weekday_index(other);
    [true, (weekday < 5) == (other_weekday < 5), weekday == other_weekday]
}

/// Returns the mean number of co-occurrences of `own_passes` with `partner_passes` under the kind of shift
/// that gives the most.
///
/// All passes are on one directed checkpoint, and `partner_passes` are sorted by instant. `active_dates` are
/// the sorted dates on which the directed checkpoint has passes, from the partner's first pass to its last.
pub fn estimate_routine_co_occurrences<'a>(
    own_passes: impl Iterator<Item = &'a Pass>,
    partner_passes: &[Pass],
    active_dates: &[i32],
    window: Duration,
) -> f64 {
    let max_shift = i64::from(MAX_SHIFT_DAYS) * DAY + DAY / 2;
    let mut estimators = [DensityEstimator::default(); SHIFT_KIND_COUNT];
    for pass in own_passes {
        let date = pass.wall_clock().epoch_day();
        let mut shift_counts = None;
        let start = partner_passes.partition_point(|other| other.instant < pass.instant - max_shift);
        for other in
            partner_passes[start..].iter().take_while(|other| other.instant < pass.instant + max_shift)
        {
            let difference = other.wall_clock() - pass.wall_clock();
            let shift_days = (difference + DAY / 2).div_euclid(DAY);
            let gap = (difference - shift_days * DAY).abs();
            if shift_days == 0 || gap > DensityEstimator::get_max_bandwidth(window) {
                continue;
            }
            let shift_counts = shift_counts.get_or_insert_with(|| count_shifts(date, active_dates));
            let matches = match_shift_kinds(date, date + shift_days as i32);
            for kind in (0..SHIFT_KIND_COUNT).filter(|&kind| matches[kind]) {
                estimators[kind].add_pass(gap, window, 1.0 / f64::from(shift_counts[kind].max(1)));
            }
        }
    }
    estimators.into_iter().map(DensityEstimator::get_density).fold(0.0, f64::max)
}

/// Counts the dates that can replace `date`, for each kind of shift.
fn count_shifts(date: i32, active_dates: &[i32]) -> [u32; SHIFT_KIND_COUNT] {
    let mut counts = [0; SHIFT_KIND_COUNT];
    let start = active_dates.partition_point(|&other| other < date - MAX_SHIFT_DAYS);
    let nearby_dates = active_dates[start..].iter().take_while(|&&other| other <= date + MAX_SHIFT_DAYS);
    for &other in nearby_dates.filter(|&&other| other != date) {
        for (count, is_match) in counts.iter_mut().zip(match_shift_kinds(date, other)) {
            *count += u32::from(is_match);
        }
    }
    counts
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;

    use super::*;
    use myrmex_model::time::{HOUR, Instant, SECOND};

    fn build_daily_passes(delays: &[i64]) -> Vec<Pass> {
        let instants = delays
            .iter()
            .zip(0..)
            .map(|(&delay, date)| Instant::EPOCH + date * DAY + 8 * HOUR + delay * SECOND);
        instants.map(|instant| Pass { instant, ..Pass::zeroed() }).collect()
    }

    proptest! {
        #![proptest_config(myrmex_model::testing::make_seeded_config())]

        #[test]
        fn the_estimate_matches_shifting_the_dates_one_by_one(
            own_delays in prop::collection::vec(0..600i64, 14),
            partner_delays in prop::collection::vec(0..600i64, 14),
        ) {
            let mut expected: f64 = 0.0;
            for (kind, bandwidth) in (0..3).flat_map(|kind| [1, 4, 16].map(|bandwidth| (kind, bandwidth))) {
                let compute_fraction = |date: i32| {
                    let others: Vec<i32> =
                        (0..14).filter(|&other| other != date && match_shift_kinds(date, other)[kind]).collect();
                    let gaps = others.iter().map(|&other| own_delays[date as usize] - partner_delays[other as usize]);
                    gaps.filter(|gap| gap.abs() <= 90 * bandwidth).count() as f64 / others.len() as f64
                };
                expected = expected.max((0..14).map(compute_fraction).sum::<f64>() / bandwidth as f64);
            }
            let actual = estimate_routine_co_occurrences(
                build_daily_passes(&own_delays).iter(),
                &build_daily_passes(&partner_delays),
                &Vec::from_iter(0..14),
                90 * SECOND,
            );
            prop_assert!((actual - expected).abs() < 1e-9);
        }
    }
}
