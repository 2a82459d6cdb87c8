//! Algorithm 3's periodicity check: a period's unbroken runs, equations 9 to 12, and their merging.

/// All in cycles of the period.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RunStats {
    pub count: usize,
    /// μ₁ and δ₁, of the runs' lengths.
    pub length: (f64, f64),
    /// μ₂ and δ₂, of the breaks between them. Zero where there is one run.
    pub interval: (f64, f64),
    /// μ₁ + μ₂, if the runs themselves are periodic, as five working days are in a week.
    pub merged: Option<i64>,
}

pub fn compute_mean_and_deviation(values: impl Iterator<Item = i64> + Clone) -> (f64, f64) {
    let count = values.clone().count().max(1) as f64;
    let mean = values.clone().sum::<i64>() as f64 / count;
    (mean, (values.fold(0.0, |sum, value| sum + (value as f64 - mean).powi(2)) / count).sqrt())
}

impl RunStats {
    /// `visited_cycles` holds the indexes of the cycles with a visit, in ascending order.
    pub fn from_cycles(visited_cycles: &[i64], max_p_value: f64) -> Self {
        let runs: Vec<&[i64]> = visited_cycles.chunk_by(|a, b| b - a == 1).collect();
        let lengths = runs.iter().map(|run| run.len() as i64);
        let breaks = runs.windows(2).map(|pair| pair[1][0] - pair[0][0] - pair[0].len() as i64);
        let length = compute_mean_and_deviation(lengths.clone());
        let interval = compute_mean_and_deviation(breaks.clone());
        // Lines 18 to 23: one of the two deviations must be zero, and the other less than its minimum value.
        let get_minimum = |values: &mut dyn Iterator<Item = i64>| values.min().unwrap_or(0) as f64;
        let may_merge = runs.len() > 2
            && (interval.1 == 0.0 && length.1 < get_minimum(&mut lengths.clone())
                || length.1 == 0.0 && interval.1 < get_minimum(&mut breaks.clone()));
        // The data may start and end within a run, so the first and last run are excluded from the length.
        let inner_length = compute_mean_and_deviation(lengths.take(runs.len() - 1).skip(1)).0;
        let merged = Some((inner_length + interval.0).round() as i64);
        let merged = merged.filter(|&merged_period| {
            may_merge && compute_break_probability(visited_cycles, merged_period) <= max_p_value
        });
        Self { count: runs.len(), length, interval, merged }
    }

    /// Returns whether both deviations are zero.
    pub fn is_perfect(&self) -> bool {
        self.length.1 == 0.0 && self.interval.1 == 0.0
    }
}

/// Returns the probability that randomly missed visits leave this many offsets of `merged_period` empty in
/// every repetition.
fn compute_break_probability(visited_cycles: &[i64], merged_period: i64) -> f64 {
    let cycle_count = visited_cycles[visited_cycles.len() - 1] - visited_cycles[0] + 1;
    let mut is_empty = vec![true; merged_period as usize];
    visited_cycles
        .iter()
        .for_each(|cycle| is_empty[((cycle - visited_cycles[0]) % merged_period) as usize] = false);
    let miss_rate = 1.0 - visited_cycles.len() as f64 / cycle_count as f64;
    let offsets = (0..merged_period).filter(|&offset| is_empty[offset as usize]);
    offsets
        .map(|offset| {
            merged_period as f64
                * miss_rate.powi(((cycle_count - offset + merged_period - 1) / merged_period) as i32)
        })
        .product()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn working_days_merge_into_week_despite_truncated_run() {
        let working_days = |days: std::ops::Range<i64>| {
            RunStats::from_cycles(&Vec::from_iter(days.filter(|day| day % 7 < 5)), 0.01)
        };
        let whole = working_days(0..42);
        assert_eq!(whole, RunStats { count: 6, length: (5.0, 0.0), interval: (2.0, 0.0), merged: Some(7) });
        let truncated = working_days(2..42);
        assert_eq!((whole.is_perfect(), truncated.is_perfect(), truncated.merged), (true, false, Some(7)));
    }

    #[test]
    fn visits_missed_at_random_are_measured_and_not_merged() {
        let runs = RunStats::from_cycles(&[0, 1, 3, 4, 5, 6, 10, 11, 12], 0.01);
        assert_eq!(
            runs,
            RunStats { count: 3, length: (3.0, (2.0f64 / 3.0).sqrt()), interval: (2.0, 1.0), merged: None }
        );
        assert_eq!(RunStats::from_cycles(&[0, 1, 2, 4, 5, 6, 7, 9, 10, 11], 0.01).merged, None);
    }
}
