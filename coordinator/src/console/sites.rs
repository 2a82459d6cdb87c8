//! The API handler that lists sites with their status and record coverage.

use std::collections::BTreeMap;

use anyhow::Result;
use axum::Json;
use axum::extract::State;
use myrmex_model::coverage::Coverage;
use myrmex_model::record_filter::RecordFilter;
use myrmex_net::format_error_chain;
use myrmex_net::hub::Hub;
use myrmex_proto::{MemberEntry, MemberState, Role};
use myrmex_storage::Snapshot;
use serde::{Deserialize, Serialize};

use super::api_error::ApiResult;
use super::state::ConsoleState;
use crate::jobs::JobBackend;
use crate::local::sites::ShardSite;
use crate::result::SUMMARY_FILE;
use crate::store::{Store, list_member_entries};

/// Number of recent results that are searched for a site's coverage.
const MAX_JOBS_SEARCHED: u32 = 50;

#[derive(Serialize)]
pub struct SiteStatus {
    #[serde(flatten)]
    member: MemberEntry,
    coverage: Option<Coverage>,
    /// The source of `coverage`. A cluster's site reports it only to a job, subject to its policy and audit log.
    coverage_from_job: Option<u64>,
    notes: Vec<String>,
}

pub async fn list_sites(State(console): ConsoleState) -> ApiResult<Json<Vec<SiteStatus>>> {
    let sites = console.queue.run_blocking(|queue| match &queue.backend {
        JobBackend::Cluster(hub) => describe_cluster_sites(&queue.store, hub),
        JobBackend::Local(_, sites) => Ok(sites.iter().map(describe_local_site).collect()),
    });
    Ok(Json(sites.await?))
}

fn describe_local_site(site: &ShardSite) -> SiteStatus {
    let opened = Snapshot::open(&site.records);
    let error_message = opened.as_ref().err().map(format_error_chain);
    let coverage = opened.ok().map(|snapshot| snapshot.coverage);
    let member = MemberEntry {
        name: site.name.clone(),
        role: Role::Node.into(),
        online: true,
        state: MemberState::Online.into(),
        records: coverage.as_ref().map(|coverage| coverage.records),
        last_record: coverage.as_ref().map(|coverage| coverage.last.clone()),
        error_message,
        ..MemberEntry::default()
    };
    SiteStatus { member, coverage, coverage_from_job: None, notes: site.notes.clone() }
}

#[derive(Deserialize)]
struct StoredSummary {
    #[serde(rename = "scope")]
    filter: RecordFilter,
    sites: Vec<StoredSite>,
}

#[derive(Deserialize)]
struct StoredSite {
    name: String,
    #[serde(flatten)]
    coverage: Coverage,
}

fn describe_cluster_sites(store: &Store, hub: &Hub) -> Result<Vec<SiteStatus>> {
    let mut members = list_member_entries(store, hub)?;
    members.retain(|member| member.role() != Role::Operator);
    let mut latest_coverage = BTreeMap::new();
    for job in store.list_jobs_with_file(SUMMARY_FILE, MAX_JOBS_SEARCHED)? {
        if members.iter().all(|member| member.records.is_none() || latest_coverage.contains_key(&member.name))
        {
            break;
        }
        // The result may be discarded concurrently.
        let summary =
            store.read_file(job, SUMMARY_FILE).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let unfiltered = summary.filter(|summary: &StoredSummary| summary.filter.selects_all_records());
        for StoredSite { name, coverage } in unfiltered.into_iter().flat_map(|summary| summary.sites) {
            latest_coverage.entry(name).or_insert((coverage, job));
        }
    }
    let site = |member: MemberEntry| {
        let latest_coverage = latest_coverage
            .remove(&member.name)
            .filter(|(coverage, _)| coverage.records > 0 && member.records.is_some());
        let (coverage, coverage_from_job) = latest_coverage.unzip();
        SiteStatus { member, coverage, coverage_from_job, notes: Vec::new() }
    };
    Ok(members.into_iter().map(site).collect())
}
