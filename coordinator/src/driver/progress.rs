//! Terminal progress of a job: a bar for the current round, and a line for each finished round.

use std::time::Duration;

use indicatif::ProgressBar;
use myrmex_proto::{RoundEntry, SiteState};
use myrmex_support::terminal::{self, ProgressUnit};

/// Offline sites are reported only after this delay, since a site also counts as offline before dispatch.
const OFFLINE_NOTICE_DELAY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct ProgressDisplay {
    /// The first step whose line has not been printed.
    pub step: u32,
    bar: Option<ProgressBar>,
    reported_offline: Vec<String>,
}

pub fn format_round_label(round: &RoundEntry) -> String {
    if round.round > 1 { format!("{}, round {}", round.phase, round.round) } else { round.phase.clone() }
}

impl ProgressDisplay {
    pub fn show_rounds(&mut self, rounds: &[RoundEntry]) {
        // The step index decreases when a job restarts.
        if let Some(last) = rounds.last().filter(|last| last.step + 1 < self.step) {
            self.step = last.step;
            self.bar = None;
        }
        let from = self.step;
        for round in rounds.iter().filter(|round| round.step >= from) {
            let records = round.sites.iter().map(|site| site.records).sum();
            let bar = self.bar.take().unwrap_or_else(|| {
                terminal::create_progress_bar(format_round_label(round), ProgressUnit::Records, records)
            });
            if round.sites.iter().all(|site| site.state() == SiteState::Done) {
                let slowest = round.sites.iter().map(|site| site.milliseconds).max().filter(|_| records > 0);
                terminal::finish_progress_bar(
                    &bar.with_elapsed(Duration::from_millis(slowest.unwrap_or(0))),
                    ProgressUnit::Records,
                );
                self.step = round.step + 1;
                continue;
            }
            bar.set_position(
                round
                    .sites
                    .iter()
                    .map(|site| (site.records as f64 * f64::from(site.completed_fraction)) as u64)
                    .sum(),
            );
            let offline_sites: Vec<String> = round
                .sites
                .iter()
                .filter(|site| site.state() == SiteState::Offline)
                .map(|site| site.name.clone())
                .collect();
            if bar.elapsed() > OFFLINE_NOTICE_DELAY
                && !offline_sites.is_empty()
                && offline_sites != self.reported_offline
            {
                bar.suspend(|| terminal::print_stderr(&format!("Waiting for {}.", offline_sites.join(", "))));
                self.reported_offline = offline_sites;
            }
            self.bar = Some(bar);
        }
    }
}
