//! Companions in fixes: vehicles that move side by side. Each site searches its own fixes.

mod grouping;
mod output;
mod phase;
mod sweep;

pub use phase::ProximityPhase;

use super::Params;
use super::reveal_request::build_reveal_request;
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::reveal::RevealResponse;
use myrmex_engine::{Job, StageOutput};
use myrmex_model::time::HOUR;
use myrmex_model::vehicle::Pseudonym;
use myrmex_model::{Error, Result};
use phase::{Interval, ProximityRequest};
use sweep::{ProximityRules, TICKS_PER_DURATION};

pub fn run_job(
    params: &Params,
    target_vehicle: Option<Pseudonym>,
    catalog: &GlobalCatalog,
    job: &mut Job<'_>,
) -> Result<StageOutput> {
    let fixes = &params.fixes;
    let rules = ProximityRules {
        max_distance_metres: fixes.distance.amount(),
        tick_length: fixes.duration.to_duration() / TICKS_PER_DURATION,
        max_gap: fixes.max_gap.to_duration(),
        min_metres_per_ms: fixes.min_speed.amount() * 1000.0 / HOUR.as_millis_f64(),
    };
    let request = ProximityRequest { rules, min_near_fraction: fixes.min_near_fraction, target_vehicle };
    let intervals = job.run_round::<ProximityPhase>(&request)?;
    let is_valid = |interval: &Interval| {
        let [start, end] = interval.ticks;
        start < end
            && start.unsigned_abs().max(end.unsigned_abs()) < (1 << 60) / rules.tick_length.as_millis() as u64
            && (1..=end.abs_diff(start)).contains(&interval.moving_tick_count)
    };
    if let Some(list) = intervals.values().find(|list| list.is_empty() || !list.iter().all(is_valid)) {
        let ticks = list.iter().find(|interval| !is_valid(interval)).map(|interval| interval.ticks);
        return Err(Error::Malformed(match ticks {
            Some(ticks) => {
                format!("a site sent a pair whose interval of ticks {ticks:?} is empty or out of range")
            }
            None => "a site sent a pair without intervals".into(),
        }));
    }
    let groups = grouping::build_groups(&intervals);
    let members: Vec<_> = groups.iter().map(|group| group.members.clone()).collect();
    let pairs = Vec::from_iter(intervals.keys().copied());
    let revealed =
        RevealResponse::request_reveal(job, build_reveal_request(params, target_vehicle, &pairs, &members))?;
    let report = output::Report {
        params,
        catalog,
        target_vehicle,
        tick_length: rules.tick_length,
        intervals,
        groups,
        revealed,
    };
    Ok(report.build_output())
}
