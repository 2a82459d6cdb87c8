//! Arguments that several subcommands share.

use std::path::PathBuf;

use clap::Args;
use myrmex_model::units::{Milliseconds, Quantity};
use myrmex_net::transport;

use crate::cluster::client::Client;

#[derive(Args)]
pub struct DataDirectoryArgs {
    /// The coordinator's directory, or your own after `myrmex join`
    #[arg(long, value_name = "DIR", env = "MYRMEX_DATA")]
    pub data: PathBuf,
}

impl DataDirectoryArgs {
    pub fn create_client(&self) -> Client {
        Client::new(&self.data, transport::create_tcp_dialer())
    }
}

/// Converts an `--expires` value to seconds, rounding up.
pub fn ceil_to_seconds(lifetime: Quantity<Milliseconds>) -> u64 {
    (lifetime.amount() / 1000.0).ceil() as u64
}
