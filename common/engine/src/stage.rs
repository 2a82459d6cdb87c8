//! The trait of a kind of mining job.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{BaselineLoader, Job, PhaseRegistry, Resolution, StageOutput};
use myrmex_model::Result;
use myrmex_model::record::RecordKind;

/// A kind of mining job, such as `groups`.
pub trait Stage: 'static {
    const NAME: &str;
    /// One line for the help.
    const ABOUT: &str;
    /// Whether `run` and `submit` offer the stage.
    const LISTED: bool = true;
    /// Whether every job of the stage is a reveal. A site then requires its permission and a reason from the
    /// start, and applies neither its limits nor `min-vehicles`.
    const IS_REVEAL: bool = false;
    /// Options with which the stage runs, if its defaults do not suffice. The help's example has them.
    const EXAMPLE_OPTIONS: &[&str] = &[];
    /// Set by a stage that finds groups, and so accepts `--since`.
    const COMPARISON: Option<BaselineLoader> = None;

    /// Its fields are the stage's options. A coordinator replaces a plate in a field named `vehicle` by its
    /// pseudonym before it stores the job. If that field is a list, it also stores the list encrypted, in
    /// `sealed_vehicles`, and the command line offers `--vehicle-file`.
    type Params: clap::Args + Serialize + DeserializeOwned;

    /// Registers every phase that [`Self::run_job`] may run, so that nodes can look them up by name.
    fn register_phases(phases: &mut PhaseRegistry);

    /// Rejects inconsistent parameters, before any file is read.
    fn validate_params(_params: &Self::Params) -> Result<()> {
        Ok(())
    }

    /// Returns the resolutions that `params` request from a site with records of `kind`, as far as they do not
    /// depend on the data, so that the site can refuse a job at submission. It checks every round regardless.
    fn get_resolutions(_params: &Self::Params, _kind: RecordKind) -> Vec<Resolution> {
        Vec::new()
    }

    /// Runs the phases in order, at the coordinator. It must depend only on `params` and the phases'
    /// outputs, so that equal records give byte-identical results.
    fn run_job(params: &Self::Params, job: &mut Job<'_>) -> Result<StageOutput>;
}
