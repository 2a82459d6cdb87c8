//! The status that a node or relay reports upstream.

use std::path::Path;

use anyhow::ensure;
use myrmex_engine::Registry;
use myrmex_model::codec::PROTOCOL_VERSION;
use myrmex_model::coverage::Coverage;
use myrmex_proto::MemberStatus;
use myrmex_storage::{Snapshot, is_shard};

use crate::policy::Policy;

/// `data_directory` is `None` for a relay.
pub fn read_member_status(name: &str, data_directory: Option<&Path>, registry: &Registry) -> MemberStatus {
    let base_status =
        MemberStatus { name: name.into(), protocol_version: PROTOCOL_VERSION, ..MemberStatus::default() };
    let Some(data_directory) = data_directory else { return base_status };
    let coverage = || {
        ensure!(is_shard(data_directory), "nothing has been ingested");
        Ok(Snapshot::open(data_directory)?.coverage)
    };
    let coverage = coverage();
    let policy = Policy::read_from_directory(data_directory, registry);
    let error_message = policy.as_ref().err().or(coverage.as_ref().err()).map(|error| format!("{error:#}"));
    let Coverage { records, last, .. } = coverage.unwrap_or_default();
    MemberStatus {
        records,
        last_record: last,
        error_message: error_message.unwrap_or_default(),
        ..base_status
    }
}
