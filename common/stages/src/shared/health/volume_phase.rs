//! The round in which each site confirms the calendar's silences as outages, and finds rate drops.

use std::collections::BTreeMap;
use std::ops::Range;

use rayon::prelude::*;

use super::outages::SiteOutages;
use super::problem::{Problem, ProblemKind};
use super::rate_drops::find_rate_drops;
use super::traffic_model::JobTraffic;
use crate::shared::calendar::{
    HourlyCounts, HourlyTotals, ReportingCalendar, SiteCalendar, get_site_calendar_details, get_site_counts,
    merge_intervals,
};
use crate::shared::global_catalog::GlobalCatalog;
use myrmex_engine::{Disclosure, Job, Partition, Partitioning, Phase};
use myrmex_model::Result;

pub struct VolumePhase;

impl VolumePhase {
    /// Returns the outages and rate drops of all sites, by global checkpoint index.
    pub fn find_problems(
        catalog: &GlobalCatalog,
        calendar: &ReportingCalendar,
        totals: HourlyTotals,
        job: &mut Job<'_>,
    ) -> Result<Vec<Problem>> {
        let mut problems = Vec::new();
        for (site_name, site_problems) in job.run_round::<Self>(&totals)? {
            let site = &catalog.sites[catalog.get_site_index(&site_name)?];
            for problem in site_problems {
                let problem = problem.into_global(site)?;
                if problem.kind != ProblemKind::Outage {
                    problems.push(problem);
                    continue;
                }
                // Another site may have received the passes of a shared checkpoint.
                let duration = problem.times.end - problem.times.start;
                for times in calendar.find_gaps(problem.checkpoint, problem.times.clone()) {
                    let fraction = (times.end - times.start).div_duration_f64(duration);
                    let pass_count = round_estimate(problem.pass_count as f64 * fraction);
                    problems.push(Problem { times, pass_count, ..problem });
                }
            }
        }
        Ok(problems)
    }
}

impl Phase for VolumePhase {
    const NAME: &str = "checkpoint volumes";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    /// The totals of all sites.
    type Broadcast = HourlyTotals;
    /// By site name.
    type Partial = BTreeMap<String, Vec<Problem>>;
    type State = ();

    fn get_partitioning(_: &HourlyTotals) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn map(totals: &HourlyTotals, partition: &Partition<'_>, (): &mut ()) -> Result<Self::Partial> {
        let problems =
            find_site_problems(get_site_counts(partition)?, get_site_calendar_details(partition)?, totals);
        Ok([(partition.site.name.clone(), problems)].into())
    }

    fn combine(into: &mut Self::Partial, other: Self::Partial) {
        into.extend(other);
    }
}

pub(super) fn find_site_problems(
    counts: &HourlyCounts,
    site: &SiteCalendar,
    totals: &HourlyTotals,
) -> Vec<Problem> {
    let traffic = JobTraffic::new(&site.job_dates, totals);
    let site_counts = counts.sum_checkpoints();
    let site_silences = merge_intervals([&site.site_silences[..], &traffic.find_missing_dates()].concat());
    let site_outages = SiteOutages::new(&traffic.fit_model(&site_counts, &site_silences), &site_silences);
    let by_checkpoint = counts.by_checkpoint.par_iter().zip(&site.silences).enumerate();
    let problems = by_checkpoint.flat_map_iter(|(index, (checkpoint_counts, silences))| {
        let silences = merge_intervals([&silences[..], &site_silences].concat());
        let hours = traffic.fit_model(checkpoint_counts, &silences);
        let build_problem = |kind, hour_indexes: &Range<usize>, missing_count| {
            Problem::new(index as u32, kind, traffic.get_times(hour_indexes), round_estimate(missing_count))
        };
        let outages = site_outages.confirm_outages(&hours, &silences).into_iter();
        let drops = find_rate_drops(&hours).into_iter().map(|drop| Problem {
            read_percent: (100.0 * drop.observed / drop.expected).round() as u8,
            ..build_problem(ProblemKind::RateDrop, &drop.hour_indexes, drop.expected - drop.observed)
        });
        let outages = outages
            .map(|outage| build_problem(ProblemKind::Outage, &outage.hour_indexes, outage.missing_count));
        Vec::from_iter(outages.chain(drops))
    });
    problems.collect()
}

/// Rounds to two significant digits: an estimate is no more exact, and must not disclose an exact count.
fn round_estimate(pass_count: f64) -> u64 {
    let unit = 10u64.pow((pass_count as u64).checked_ilog10().unwrap_or(0).saturating_sub(1));
    ((pass_count / unit as f64).round() as u64).saturating_mul(unit)
}
