//! Runs the rounds of one job at one node, and holds its records and phase state.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use myrmex_engine::{
    MapContext, PartitionSource, Partitioning, PhaseEntry, PhaseRequirements, PhaseStateStore, SiteCatalog,
};
use myrmex_model::record_filter::RecordFilter;
use myrmex_model::time::{DAY, SECOND};
use myrmex_storage::ProgressCallback;

use super::settings::WorkerSettings;

use super::job_records::{AggregateOnlyInput, JobRecords};
use super::wall_clock_aggregate::WallClockAggregate;
use myrmex_model::coverage::Coverage;
use myrmex_storage::SiteTableBuffer;
use myrmex_storage::{
    DeletionEpoch, RecordSource, Snapshot, WallClockSummary, apply_filter_to_coverage,
    apply_timezone_to_coverage, list_dates,
};

pub struct Worker {
    settings: WorkerSettings,
    site: SiteCatalog,
    coverage: Coverage,
    unfiltered_record_count: u64,
    job_records: JobRecords,
    /// `Some` if the records come from a shard.
    deletion_epoch: Option<DeletionEpoch>,
    phase_states: PhaseStateStore,
    pub tables: Arc<SiteTableBuffer>,
}

impl Worker {
    pub fn open(
        name: &str,
        snapshot: Snapshot,
        filter: &RecordFilter,
        settings: WorkerSettings,
        report_progress: ProgressCallback<'_>,
    ) -> Result<Self> {
        let Snapshot { mut records, site, mut coverage, mut gaps, .. } = snapshot;
        // Times without a UTC offset have no instants to convert.
        let timezone = filter.timezone.as_deref().filter(|_| site.has_zone);
        let converted_revision = timezone.and_then(|timezone| records.set_timezone(timezone));
        let deletion_epoch = records.revision().map(|revision| revision.deletion_epoch.clone());
        let mut site = SiteCatalog { name: name.into(), ..site };
        let unfiltered_record_count = site.records;
        let mut job_records = JobRecords::new(records);
        if let Some((timezone, revision)) = timezone.zip(converted_revision) {
            let mut aggregate = WallClockAggregate { kind: site.kind, summary: WallClockSummary::default() };
            if filter.selects_all_records() {
                job_records.update_aggregate(&mut aggregate, &site, &settings, report_progress)?;
            } else {
                // The summary covers all records, whereas `job_records` must load only the selected ones.
                let report_no_progress = |_| report_progress(0.0);
                JobRecords::new(RecordSource::Chunks(revision)).update_aggregate(
                    &mut aggregate,
                    &site,
                    &settings,
                    &report_no_progress,
                )?;
            }
            site.is_utc_without_timezone = false;
            site.days = list_dates(&aggregate.summary.hours);
            site.span = aggregate.summary.span.unwrap_or_default();
            gaps = apply_timezone_to_coverage(&mut coverage, timezone, &aggregate.summary);
        }
        if !filter.selects_all_records() {
            job_records.apply_filter(&mut site, filter, &settings, report_progress)?;
            // The extremes of a filtered set disclose single records, which the filter's author can choose.
            if settings.min_vehicles > 1 {
                site.span = (site.span.0.start_of_day(), site.span.1.start_of_day() + DAY - SECOND);
                site.speeds =
                    site.speeds.map(|(low, high)| ((low / 10.0).floor() * 10.0, (high / 10.0).ceil() * 10.0));
            }
            apply_filter_to_coverage(&mut coverage, &site, filter, gaps);
        }
        let tables = Arc::new(SiteTableBuffer::new(&settings.spill));
        Ok(Self {
            tables,
            settings,
            site,
            coverage,
            unfiltered_record_count,
            job_records,
            deletion_epoch,
            phase_states: PhaseStateStore::default(),
        })
    }

    pub fn site(&self) -> &SiteCatalog {
        &self.site
    }

    /// Returns the coverage of the records that the job selects.
    pub fn coverage(&self) -> &Coverage {
        &self.coverage
    }

    /// Runs Map and Combine for one round. The worker must not be reused after an error.
    pub fn run_round(
        &mut self,
        phase: PhaseEntry,
        broadcast: &[u8],
        report_progress: ProgressCallback<'_>,
    ) -> Result<Vec<u8>> {
        self.deletion_epoch.iter().try_for_each(DeletionEpoch::ensure_current)?;
        let Self { settings, site, job_records, phase_states, tables, unfiltered_record_count, .. } = self;
        let PhaseRequirements { partitioning, .. } = (phase.get_requirements)(broadcast)?;
        let mut map = |partitions: &dyn PartitionSource, fraction: f64| {
            let on_partition_done = &|| report_progress(fraction / partitions.partition_count() as f64);
            let context = MapContext {
                site,
                partitions,
                min_vehicles: settings.min_vehicles,
                limits: &settings.limits,
                read_budget: &settings.read_budget,
                job_salt: settings.job_salt,
                tables: &**tables,
                on_partition_done,
            };
            (phase.map_and_combine)(broadcast, &context, phase_states)
        };
        let partial = if partitioning == Partitioning::CatalogOnly {
            let report_half_progress = &|fraction| report_progress(fraction / 2.0);
            map(
                &AggregateOnlyInput {
                    job_records: Mutex::new(job_records),
                    unfiltered_record_count: *unfiltered_record_count,
                    site,
                    settings,
                    report_progress: report_half_progress,
                },
                0.5,
            )?
        } else {
            let (partitions, fraction) =
                job_records.load_partitions(partitioning, site, settings, report_progress)?;
            map(partitions, fraction)?
        };
        if let Some(transform) = (phase.get_transform)(phase_states) {
            job_records.apply_transform(transform, site, settings, report_progress)?;
        }
        Ok(partial)
    }
}
