//! Fixtures for the unit tests.

mod wire_schema;

pub use wire_schema::describe_wire_type;

use clap::{Args, Command, FromArgMatches};
use proptest::test_runner::{Config, RngSeed};

use crate::record::Fix;
use crate::time::{Duration, Instant};

pub fn make_seeded_config() -> Config {
    Config { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn parse_options<A: Args + FromArgMatches>(command_line: &str) -> A {
    let command = A::augment_args(Command::new("test").no_binary_name(true));
    A::from_arg_matches(&command.get_matches_from(command_line.split_whitespace())).unwrap()
}

/// Returns a fix at `since_epoch` after 1970 UTC.
pub fn make_fix(since_epoch: Duration, x: f64, y: f64) -> Fix {
    Fix { instant: Instant::EPOCH + since_epoch, x, y, plate: 0, utc_offset_minutes: 0, class: 0 }
}
