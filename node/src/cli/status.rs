//! `myrmex-node status`: the identity, link, shard and policy of a node.

use std::fmt;
use std::path::Path;

use anyhow::{Result, ensure};
use myrmex_engine::Registry;
use myrmex_model::format::format_count;
use myrmex_net::identity::Identity;
use myrmex_proto::Role;
use myrmex_support::secure_fs;
use serde::Serialize;

use crate::policy::Policy;
use crate::server::{LinkStatus, read_member_status};

#[derive(Serialize)]
pub struct NodeStatus {
    name: Option<String>,
    role: Option<Role>,
    upstream: Option<String>,
    certificate_expires: Option<String>,
    running: bool,
    #[serde(flatten)]
    pub link: LinkStatus,
    records: u64,
    last_record: Option<String>,
    #[serde(rename = "trouble")]
    error_message: Option<String>,
    policy: String,
}

impl NodeStatus {
    pub fn read_from_directory(data_directory: &Path, registry: &Registry) -> Result<Self> {
        ensure!(data_directory.is_dir(), "{} is not a node's data directory", data_directory.display());
        let identity = Identity::read_from_directory(data_directory)?;
        let running = secure_fs::is_directory_locked(data_directory);
        let link = LinkStatus::read_from_directory(data_directory);
        let role = identity.as_ref().map(|identity| identity.role);
        let shard = read_member_status("", (role != Some(Role::Relay)).then_some(data_directory), registry);
        let non_empty = |text: String| Some(text).filter(|text| !text.is_empty());
        Ok(Self {
            name: identity.as_ref().map(|identity| identity.name.clone()),
            role,
            certificate_expires: identity.as_ref().map(|identity| format!("{:.0}", identity.expires)),
            upstream: identity.map(|identity| identity.address),
            running,
            link: LinkStatus { connected: link.connected && running, ..link },
            records: shard.records,
            last_record: non_empty(shard.last_record),
            error_message: non_empty(shard.error_message),
            policy: Policy::read_from_directory(data_directory, registry)
                .map_or_else(|error| format!("{error:#}"), |policy| describe_policy(&policy)),
        })
    }
}

fn describe_policy(policy: &Policy) -> String {
    let allowed = |is_allowed| if is_allowed { "allowed" } else { "refused" };
    format!(
        "stages: {}; smallest aggregate: {}; vehicle summaries {}; places {}; reveal {}; forget {}",
        policy.stages.as_ref().map_or("all".into(), |stages| stages.join(", ")),
        format_count(policy.min_vehicles, "vehicle"),
        allowed(policy.vehicle_summaries),
        allowed(policy.places),
        allowed(policy.reveal),
        allowed(policy.forget),
    )
}

impl fmt::Display for NodeStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |label: &str, text: &str| writeln!(f, "{label:12} {text}");
        match (&self.name, self.role, &self.upstream, &self.certificate_expires) {
            (Some(name), Some(role), Some(upstream), Some(expires)) => {
                line("Member", &format!("{} {name}, which dials {upstream}", role.name()))?;
                line("Certificate", &format!("until {expires}; it renews by itself"))?;
            }
            _ => line("Member", "of no cluster yet: serve it with --join TOKEN")?,
        }
        let state = match (self.running, self.link.connected) {
            (false, _) => "not running",
            (true, false) => "running, not connected",
            (true, true) => "running and connected",
        };
        line("State", &self.link.error.as_ref().map_or(state.into(), |error| format!("{state}: {error}")))?;
        if self.role == Some(Role::Relay) {
            return Ok(());
        }
        let records = self
            .last_record
            .as_ref()
            .map(|last| format!("{}, the last at {last}", format_count(self.records, "record")));
        line("Shard", records.as_ref().or(self.error_message.as_ref()).map_or("", String::as_str))?;
        line(
            "Key",
            self.link.key_fingerprint.as_deref().unwrap_or("none, so stages that name vehicles are refused"),
        )?;
        self.link.watch_error.as_ref().map_or(Ok(()), |error| line("Watch", error))?;
        line("Policy", &self.policy)
    }
}
