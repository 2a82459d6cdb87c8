//! The default options of plate correction, for the stages that do not offer them.

use clap::{Args, Command, FromArgMatches};

use super::params::CorrectionParams;

impl Default for CorrectionParams {
    fn default() -> Self {
        let matches = Self::augment_args(Command::new("defaults")).get_matches_from(["defaults"]);
        Self::from_arg_matches(&matches).expect("no option of the correction is required")
    }
}
