//! Finds the most extreme values of a stage's options that the sites accept, from its command alone.

use myrmex_engine::StageEntry;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

const COMBINATION_COUNT: usize = 10;

/// The mean number of options in a combination. With many more, one of them usually empties the result.
const COMBINATION_SIZE: f64 = 4.0;

/// Ascending values of each type of option. An option takes those that it can parse.
const VALUE_LADDERS: [&[&str]; 6] = [
    &["1ms", "1s", "1min", "5min", "15min", "20min", "1h", "12h", "1d", "365d"],
    &["0.01m", "1m", "100m", "150m", "500m", "10km", "1000km"],
    &["0.001km/h", "1km/h", "150km/h", "100000km/h"],
    &["0", "0.000001", "0.01", "1", "2", "3", "8", "100", "1000000"],
    &["none", "range", "match", "2024-03-04T00:00:01", "2024-03-04T00:05", "1200m/2h"],
    &["Gate\u{a0}0-0,Gate\u{a0}1-0", "Gate\u{a0}0-0>Gate\u{a0}1-0=1km"],
];

/// Returns, for each option of `stage`, its valid spellings in ascending order.
fn list_option_values(stage: StageEntry) -> Vec<Vec<String>> {
    let command = (stage.build_command)();
    let is_in_example = |name| stage.example_options.contains(&format!("--{name}").as_str());
    let options =
        command.get_arguments().filter(|option| !is_in_example(option.get_long().unwrap())).map(|option| {
            let name = option.get_long().unwrap();
            if !option.get_action().takes_values() {
                return vec![format!("--{name}")];
            }
            let choices = option.get_possible_values();
            let values = choices.iter().map(|choice| choice.get_name()).chain(VALUE_LADDERS.concat());
            let spellings = values.map(|value| format!("--{name}={value}"));
            let valid = Vec::from_iter(
                spellings
                    .filter(|spelling| stage.parse(&[stage.example_options, &[spelling]].concat()).is_ok()),
            );
            assert!(!valid.is_empty(), "add a value for {} --{name} to VALUE_LADDERS", stage.name);
            valid
        });
    options.collect()
}

/// Calls `run_job` with each option alone, from both ends of its values inward until a job succeeds, and then
/// with seeded combinations of those extremes. Returns the combinations that succeeded.
pub fn sweep_options(stage: StageEntry, mut run_job: impl FnMut(&[String]) -> bool) -> Vec<Vec<String>> {
    let mut extremes = Vec::new();
    for spellings in list_option_values(stage) {
        let mut succeeds = |spelling: &String| run_job(std::slice::from_ref(spelling));
        let mut spellings = spellings.into_iter();
        if let Some(lowest) = spellings.find(&mut succeeds) {
            let highest = spellings.rfind(&mut succeeds).unwrap_or_else(|| lowest.clone());
            extremes.push([lowest, highest]);
        }
    }
    let mut rng = Pcg64::seed_from_u64(1);
    let probability = (COMBINATION_SIZE / extremes.len() as f64).min(0.7);
    let sample_combination = |_| {
        let sample_option =
            |ends: &[String; 2]| rng.random_bool(probability).then(|| ends[rng.random_range(0..2)].clone());
        extremes.iter().filter_map(sample_option).collect::<Vec<_>>()
    };
    (0..COMBINATION_COUNT).map(sample_combination).filter(|options| run_job(options)).collect()
}
