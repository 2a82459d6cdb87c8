//! The sites and timeouts with which a job runs.

use std::collections::BTreeSet;
use std::time::Duration;

use myrmex_proto::JobSpec;

pub struct JobConfig {
    pub job: JobSpec,
    pub sites: BTreeSet<String>,
    pub allow_partial: bool,
    /// How long a site may be offline before it is declared unavailable.
    pub offline_timeout: Duration,
    pub round_timeout: Duration,
    /// True for embedded nodes, whose user owns the input files and sees real vehicle ids.
    pub owns_records: bool,
}
