//! Combines stored members with the hub's live member statuses, for `myrmex nodes` and the console.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use myrmex_model::codec::PROTOCOL_VERSION;
use myrmex_net::hub::Hub;
use myrmex_proto::{MemberEntry, MemberState, MemberStatus, Role};

use super::{Store, StoredMember, format_current_time};

pub fn list_member_entries(store: &Store, hub: &Hub) -> Result<Vec<MemberEntry>> {
    let online_members = hub.get_online_members();
    Ok(store.list_members()?.into_iter().map(|stored| build_member_entry(stored, &online_members)).collect())
}

fn build_member_entry(stored: StoredMember, online_members: &BTreeMap<String, MemberStatus>) -> MemberEntry {
    let live_status = online_members.get(&stored.member.name);
    let role = stored.member.role();
    let state = match &stored.invitation {
        _ if stored.is_revoked => MemberState::Revoked,
        Some((_, expires_at)) if Timestamp::now() > *expires_at => MemberState::Expired,
        Some(_) => MemberState::Invited,
        None if role == Role::Operator => MemberState::Enrolled,
        None if live_status.is_some() => MemberState::Online,
        None => MemberState::Offline,
    };
    let status = live_status.cloned().or(stored.status);
    let non_empty = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
    let error_message = status.as_ref().and_then(|status| match status.protocol_version {
        PROTOCOL_VERSION => non_empty(&status.error_message),
        other => Some(format!("protocol {other}, not {PROTOCOL_VERSION}")),
    });
    let shard = status.filter(|_| role == Role::Node);
    MemberEntry {
        role: role.into(),
        online: live_status.is_some(),
        state: state.into(),
        via: non_empty(&stored.member.via),
        records: shard.as_ref().map(|shard| shard.records),
        last_record: shard.and_then(|shard| non_empty(&shard.last_record)),
        last_seen: if live_status.is_some() { Some(format_current_time()) } else { stored.last_seen },
        error_message,
        name: stored.member.name,
    }
}
