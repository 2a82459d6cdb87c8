//! Lookup of stages and phases by name.

use clap::{ArgMatches, Args, Command, FromArgMatches};
use serde::Deserialize;
use serde_json::Value;

use super::{BaselineLoader, Job, MisreadSource, PhaseEntry, PhaseRegistry, Resolution, Stage, StageOutput};
use myrmex_model::record::RecordKind;
use myrmex_model::{Error, Result};

/// The stages that a program can run.
#[derive(Default)]
pub struct Registry {
    stages: Vec<(StageEntry, PhaseRegistry)>,
    misread_source: Option<MisreadSource>,
}

impl Registry {
    pub fn with_stage<S: Stage>(mut self) -> Self {
        let mut phases = PhaseRegistry::default();
        S::register_phases(&mut phases);
        self.stages.push((StageEntry::new::<S>(), phases));
        self
    }

    pub fn with_misread_source(self, source: MisreadSource) -> Self {
        Self { misread_source: Some(source), ..self }
    }

    pub fn get_misread_source(&self) -> Option<MisreadSource> {
        self.misread_source
    }

    /// Iterates over the stages that users can choose from.
    pub fn iter_stages(&self) -> impl Iterator<Item = StageEntry> {
        self.stages.iter().map(|(stage, _)| *stage).filter(|stage| stage.is_listed)
    }

    /// Iterates over the phases of all stages, in no particular order. A shared phase occurs once for each stage.
    pub fn iter_phases(&self) -> impl Iterator<Item = (&'static str, PhaseEntry)> {
        self.stages.iter().flat_map(|(_, phases)| phases.iter())
    }

    fn find_entry(&self, name: &str) -> Result<&(StageEntry, PhaseRegistry)> {
        let entry = self.stages.iter().find(|(stage, _)| stage.name == name);
        entry.ok_or_else(|| Error::Invalid(format!("there is no stage named {name}")))
    }

    pub fn get_stage(&self, name: &str) -> Result<StageEntry> {
        Ok(self.find_entry(name)?.0)
    }

    /// Looks up a phase within `stage`. Sites grant permission by stage, so a phase runs only under a stage
    /// that registers it.
    pub fn get_phase(&self, stage: &str, name: &str) -> Result<PhaseEntry> {
        let entry = self.find_entry(stage)?.1.get_entry(name);
        entry.ok_or_else(|| Error::Malformed(format!("{stage} has no phase named {name}")))
    }
}

/// A type-erased [`Stage`], whose parameters are JSON.
#[derive(Clone, Copy)]
pub struct StageEntry {
    pub name: &'static str,
    pub about: &'static str,
    is_listed: bool,
    pub is_reveal: bool,
    pub example_options: &'static [&'static str],
    pub comparison: Option<BaselineLoader>,
    /// Builds the stage's subcommand, with its options.
    pub build_command: fn() -> Command,
    /// Converts the matches of that subcommand to parameters, without validating them.
    pub read_params: fn(&ArgMatches) -> Result<Value>,
    /// Converts the matches of that subcommand to validated parameters.
    pub parse_params: fn(&ArgMatches) -> Result<Value>,
    /// Validates parameters that did not come from `parse_params`.
    pub validate_params: fn(&Value) -> Result<()>,
    pub get_resolutions: fn(&Value, RecordKind) -> Result<Vec<Resolution>>,
    pub run_job: fn(&Value, &mut Job<'_>) -> Result<StageOutput>,
}

impl StageEntry {
    fn new<S: Stage>() -> Self {
        Self {
            name: S::NAME,
            about: S::ABOUT,
            is_listed: S::LISTED,
            is_reveal: S::IS_REVEAL,
            example_options: S::EXAMPLE_OPTIONS,
            comparison: S::COMPARISON,
            build_command: || S::Params::augment_args(Command::new(S::NAME)),
            read_params: |matches| {
                let params = S::Params::from_arg_matches(matches).map_err(make_invalid_error)?;
                serde_json::to_value(params).map_err(make_invalid_error)
            },
            parse_params: |matches| {
                let params = S::Params::from_arg_matches(matches).map_err(make_invalid_error)?;
                S::validate_params(&params)?;
                serde_json::to_value(params).map_err(make_invalid_error)
            },
            validate_params: |params| {
                S::validate_params(&S::Params::deserialize(params).map_err(make_invalid_error)?)
            },
            get_resolutions: |params, kind| {
                Ok(S::get_resolutions(&S::Params::deserialize(params).map_err(make_invalid_error)?, kind))
            },
            run_job: |params, job| {
                S::run_job(&S::Params::deserialize(params).map_err(make_invalid_error)?, job)
            },
        }
    }

    /// Returns `example_options`, each after a space.
    pub fn format_example_options(&self) -> String {
        self.example_options.iter().flat_map(|option| [" ", option]).collect()
    }

    /// Parses parameters from command-line arguments, such as `["--radius", "2"]`.
    pub fn parse(&self, options: &[&str]) -> Result<Value> {
        let matches = (self.build_command)()
            .no_binary_name(true)
            .try_get_matches_from(options)
            .map_err(make_invalid_error)?;
        (self.parse_params)(&matches)
    }
}

fn make_invalid_error(cause: impl ToString) -> Error {
    Error::Invalid(cause.to_string())
}
