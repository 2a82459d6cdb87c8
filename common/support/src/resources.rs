//! The options `--threads` and `--memory`.

use anyhow::Result;
use myrmex_model::units::{Bytes, Quantity};

/// How much of the machine to use.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Resources")]
pub struct ResourceOptions {
    /// Number of worker threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,

    /// Each node's memory budget; records beyond half of it spill to disk
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    pub memory: Quantity<Bytes>,
}

impl ResourceOptions {
    pub fn init_thread_pool(&self) -> Result<()> {
        Ok(rayon::ThreadPoolBuilder::new()
            .num_threads(self.threads.map_or_default(usize::from))
            .build_global()?)
    }

    /// Returns half of `--memory`. The rest is for the partitions being processed and for phase state.
    pub fn get_record_budget_bytes(&self) -> usize {
        self.memory.amount() as usize / 2
    }
}
