//! Runs jobs on this machine's files, with one embedded node per site.

pub(crate) mod embedded;
pub mod run;
pub(crate) mod sites;
