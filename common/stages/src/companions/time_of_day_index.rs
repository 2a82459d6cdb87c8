//! One vehicle's passes by directed checkpoint and time of day, to estimate how routine each of them is.

use super::null_model::DensityEstimator;
use myrmex_model::record::Pass;
use myrmex_model::time::{DAY, Duration};

/// The bits of a key that hold the time of day in milliseconds.
const TIME_BITS: u32 = DAY.as_millis().ilog2() + 1;

#[derive(Default)]
pub struct TimeOfDayIndex {
    /// Sorted; built by the first query after [`Self::reset`].
    keys: Vec<u64>,
    /// By pass index.
    cached_densities: Vec<Option<f64>>,
}

/// Returns a key that sorts by directed checkpoint, then by time of day. Directed checkpoints collide beyond
/// two million checkpoints.
fn encode_key(pass: &Pass, time_of_day: Duration) -> u64 {
    pass.directed_checkpoint() << TIME_BITS | time_of_day.clamp(Duration::ZERO, DAY).as_millis() as u64
}

fn decode_time_of_day(key: u64) -> Duration {
    Duration::from_millis((key % (1 << TIME_BITS)) as i64)
}

impl TimeOfDayIndex {
    /// Must be called before the first query for another vehicle.
    pub fn reset(&mut self) {
        self.keys.clear();
        self.cached_densities.clear();
    }

    /// Estimates how often, over all dates, a vehicle with the same routine would meet this one on the
    /// directed checkpoint and at the time of day of `passes[pass_index]`.
    pub fn estimate_co_occurrence_count(
        &mut self,
        passes: &[Pass],
        pass_index: usize,
        window: Duration,
    ) -> f64 {
        if self.keys.is_empty() {
            self.keys.extend(passes.iter().map(|pass| encode_key(pass, pass.wall_clock().time_of_day())));
            self.keys.sort_unstable();
            self.cached_densities.resize(passes.len(), None);
        }
        *self.cached_densities[pass_index].get_or_insert_with(|| {
            let pass = &passes[pass_index];
            let radius = DensityEstimator::get_max_bandwidth(window).min(DAY / 2);
            let time_of_day = pass.wall_clock().time_of_day();
            let mut estimator = DensityEstimator::default();
            // The pass itself is among the keys, and must not count.
            estimator.add_pass(Duration::ZERO, window, -1.0);
            let centres = [time_of_day - DAY, time_of_day, time_of_day + DAY];
            for centre in centres.into_iter().filter(|centre| (-radius..DAY + radius).contains(centre)) {
                let start_key = encode_key(pass, centre - radius);
                let end_key = encode_key(pass, centre + radius);
                let start = self.keys.partition_point(|&key| key < start_key);
                for &key in self.keys[start..].iter().take_while(|&&key| key < end_key) {
                    estimator.add_pass((decode_time_of_day(key) - centre).abs(), window, 1.0);
                }
            }
            estimator.get_density()
        })
    }
}
