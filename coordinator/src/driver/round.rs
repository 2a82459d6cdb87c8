//! Executes one round: dispatches the task until every site has replied once or is declared unavailable.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::stream::{FuturesUnordered, StreamExt};
use myrmex_model::codec::PROTOCOL_VERSION;
use myrmex_net::framing::Assignment;
use myrmex_net::hub::{DispatchedTask, Hub};
use myrmex_net::reply::{Reply, SiteProgressCallback};
use myrmex_proto::{MemberStatus, RoundEntry, SiteRound, SiteState, TaskReport};
use tokio::sync::watch;
use tokio::time::Instant;

use super::config::JobConfig;
use super::errors::SitesUnavailable;

/// Bounds the retries of a site that keeps reconnecting and losing its task.
const MAX_ATTEMPTS: u32 = 20;
const MAX_PROTOCOL_VIOLATIONS: u32 = 3;

/// Delay before a lost task is retried, so that the hub can detect whether the site is still connected.
const RETRY_DELAY: Duration = Duration::from_millis(200);

/// Retry state of a site that has not replied yet.
struct PendingSite {
    is_dispatched: bool,
    not_before: Instant,
    attempt_count: u32,
    violation_count: u32,
}

/// Collects the replies of the last round in `rounds`, and publishes its progress there.
pub struct RoundDispatcher<'a> {
    pub hub: &'a Hub,
    pub config: &'a JobConfig,
    pub rounds: &'a watch::Sender<Vec<RoundEntry>>,
    /// When each offline site was first found offline. It outlives the round and any restart of the job.
    pub offline_since: &'a mut BTreeMap<String, Instant>,
}

impl RoundDispatcher<'_> {
    /// Returns replies that together cover each site of `assignment` exactly once.
    pub async fn collect_replies(mut self, assignment: &Assignment) -> Result<Vec<Reply>> {
        let started = Instant::now();
        let new_pending_site = || PendingSite {
            is_dispatched: false,
            not_before: started,
            attempt_count: 0,
            violation_count: 0,
        };
        let mut pending: BTreeMap<String, PendingSite> =
            assignment.sites.iter().map(|site| (site.clone(), new_pending_site())).collect();
        let mut changes = self.hub.subscribe_changes();
        let mut in_flight = FuturesUnordered::new();
        let mut replies = Vec::new();
        let on_progress = self.build_progress_callback();
        let mut unavailable = SitesUnavailable::default();
        while !pending.is_empty() {
            let ready = self.select_ready_sites(&pending, &self.hub.get_online_members(), &mut unavailable);
            if started.elapsed() > self.config.round_timeout {
                let reason = format!(
                    "no answer within the round limit of {:#}",
                    jiff::SignedDuration::try_from(self.config.round_timeout)?
                );
                unavailable
                    .0
                    .extend(self.find_stragglers(&pending).into_iter().map(|site| (site, reason.clone())));
            }
            if !unavailable.0.is_empty() {
                return Err(unavailable.into());
            }
            for DispatchedTask { sites, reply } in
                self.hub.dispatch_task(&Assignment { sites: ready, ..assignment.clone() }, &on_progress)?
            {
                for (name, site) in pending.iter_mut().filter(|(name, _)| sites.contains(name)) {
                    site.is_dispatched = true;
                    site.attempt_count += 1;
                    self.update_site_status(name, |status| {
                        status.set_state(SiteState::Working);
                        status.completed_fraction = 0.0;
                        status.attempt_count = site.attempt_count;
                    });
                }
                in_flight.push(async move { (sites, reply.await) });
            }
            tokio::select! {
                Some((sites, reply)) = in_flight.next() => {
                    self.handle_reply(&sites, &reply, &mut pending, &mut unavailable);
                    replies.extend(Some(reply).filter(|reply| !reply.response.covered.is_empty()));
                }
                _ = changes.changed() => {}
                () = tokio::time::sleep(RETRY_DELAY) => {}
            }
        }
        Ok(replies)
    }

    /// Returns the sites that are ready for dispatch, and adds those that never will be to `unavailable`.
    fn select_ready_sites(
        &mut self,
        pending: &BTreeMap<String, PendingSite>,
        online_members: &BTreeMap<String, MemberStatus>,
        unavailable: &mut SitesUnavailable,
    ) -> Vec<String> {
        let now = Instant::now();
        let mut ready = Vec::new();
        self.offline_since.retain(|site, _| !online_members.contains_key(site));
        for (name, site) in pending.iter().filter(|(_, site)| !site.is_dispatched) {
            let reason = match online_members.get(name).map(|status| status.protocol_version) {
                Some(PROTOCOL_VERSION) => {
                    ready.extend((now >= site.not_before).then(|| name.clone()));
                    continue;
                }
                Some(other) => format!(
                    "protocol {other} is spoken there, and {PROTOCOL_VERSION} here: run one release of Myrmex everywhere"
                ),
                None if self.hub.find_member(|member| member.name == *name).is_none() => "revoked".to_owned(),
                None if now - *self.offline_since.entry(name.clone()).or_insert(now)
                    >= self.config.offline_timeout =>
                {
                    format!(
                        "away for over {:#}",
                        jiff::SignedDuration::try_from(self.config.offline_timeout).unwrap_or_default()
                    )
                }
                None => continue,
            };
            unavailable.0.entry(name.clone()).or_insert(reason);
        }
        ready
    }

    /// Marks the sites that `reply` covers as done. Each other site of `dispatched` is scheduled for a retry
    /// or added to `unavailable`.
    fn handle_reply(
        &self,
        dispatched: &[String],
        reply: &Reply,
        pending: &mut BTreeMap<String, PendingSite>,
        unavailable: &mut SitesUnavailable,
    ) {
        for &TaskReport { ref name, milliseconds, bytes, .. } in &reply.response.covered {
            pending.remove(name);
            self.update_site_status(name, |status| {
                *status = SiteRound {
                    state_name: SiteState::Done.name().into(),
                    completed_fraction: 1.0,
                    milliseconds,
                    bytes,
                    ..status.clone()
                }
            });
        }
        self.record_relay_reports(&reply.response.relays);
        let dispatched_sites: BTreeSet<&String> = dispatched.iter().collect();
        for (name, site) in pending.iter_mut().filter(|(name, _)| dispatched_sites.contains(name)) {
            let failure = reply.response.failures.iter().find(|failure| failure.site == *name);
            site.violation_count += u32::from(failure.is_some_and(|failure| failure.is_protocol_violation));
            site.is_dispatched = false;
            site.not_before = Instant::now() + RETRY_DELAY;
            self.update_site_status(name, |status| {
                status.set_state(SiteState::Offline);
                status.completed_fraction = 0.0;
            });
            tracing::warn!(job = self.config.job.number, site = name, "task lost");
            if let Some(failure) = failure.filter(|failure| {
                !failure.is_protocol_violation || site.violation_count >= MAX_PROTOCOL_VIOLATIONS
            }) {
                unavailable.0.insert(name.clone(), failure.reason.clone());
            } else if site.attempt_count >= MAX_ATTEMPTS {
                unavailable.0.insert(name.clone(), format!("the same task was lost {MAX_ATTEMPTS} times"));
            }
        }
    }

    /// Returns the sites that caused a round timeout. Sites that have replied to their relay are excluded,
    /// although the relay holds their replies until its slowest site finishes.
    fn find_stragglers(&self, pending: &BTreeMap<String, PendingSite>) -> Vec<String> {
        let rounds = self.rounds.borrow();
        let statuses = rounds.last().into_iter().flat_map(|round| &round.sites);
        let unfinished: Vec<String> = statuses
            .filter(|status| status.completed_fraction < 1.0)
            .map(|status| status.name.clone())
            .collect();
        if unfinished.is_empty() { pending.keys().cloned().collect() } else { unfinished }
    }

    /// Updates the status of `site` in the current round, which `myrmex show` displays.
    fn update_site_status(&self, site: &str, change: impl FnOnce(&mut SiteRound)) {
        self.rounds.send_modify(|rounds| {
            rounds
                .last_mut()
                .and_then(|round| round.sites.iter_mut().find(|status| status.name == site))
                .map(change);
        });
    }

    fn record_relay_reports(&self, reports: &[TaskReport]) {
        self.rounds.send_modify(|rounds| {
            let Some(relays) = rounds.last_mut().map(|round| &mut round.relays) else { return };
            for report in reports {
                let index =
                    relays.binary_search_by(|relay| relay.name.cmp(&report.name)).unwrap_or_else(|index| {
                        relays.insert(
                            index,
                            SiteRound {
                                name: report.name.clone(),
                                state_name: SiteState::Done.name().into(),
                                completed_fraction: 1.0,
                                ..SiteRound::default()
                            },
                        );
                        index
                    });
                let relay = &mut relays[index];
                relay.milliseconds = relay.milliseconds.saturating_add(report.milliseconds);
                relay.bytes = relay.bytes.saturating_add(report.bytes);
                relay.attempt_count += 1;
            }
        });
    }

    fn build_progress_callback(&self) -> SiteProgressCallback {
        let rounds = self.rounds.clone();
        let count = self.rounds.borrow().len();
        Arc::new(move |site, completed_fraction| {
            rounds.send_modify(|rounds| {
                let statuses = rounds.iter_mut().skip(count - 1).take(1).flat_map(|round| &mut round.sites);
                statuses
                    .filter(|status| status.name == site && status.state() == SiteState::Working)
                    .for_each(|status| status.completed_fraction = completed_fraction);
            });
        })
    }
}
