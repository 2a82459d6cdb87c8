//! The state of a node's uplink. A source node opens no port, so it reports that state through a file.

use std::path::Path;

use myrmex_model::vehicle::PseudonymKey;
use myrmex_support::secure_fs::{self, OverwritePolicy};
use serde::{Deserialize, Serialize};

const STATUS_FILE: &str = "status.json";

/// The state that only the running process knows.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LinkStatus {
    pub connected: bool,
    /// The reason why the node is not connected.
    pub error: Option<String>,
    pub key_fingerprint: Option<String>,
    /// The reason why part of the watched directory cannot be listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch_error: Option<String>,
}

impl LinkStatus {
    pub fn new(key: Option<&PseudonymKey>) -> Self {
        Self { key_fingerprint: key.map(PseudonymKey::fingerprint), ..Self::default() }
    }

    /// Returns the default status if the node has not written one.
    pub fn read_from_directory(data_directory: &Path) -> Self {
        let json = std::fs::read(data_directory.join(STATUS_FILE)).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    pub fn write_to_directory(&self, data_directory: &Path) {
        let write = || {
            secure_fs::write_atomically(
                &data_directory.join(STATUS_FILE),
                &serde_json::to_vec(self)?,
                OverwritePolicy::Replace,
            )
        };
        if let Err(error) = write() {
            tracing::warn!(error = format!("{error:#}"), "cannot write status.json");
        }
    }
}
