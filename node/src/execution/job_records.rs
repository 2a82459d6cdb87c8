//! A job's records at a node. They are loaded when a phase first reads them, which a cached aggregate can
//! avoid.

use std::ops::Range;
use std::sync::Mutex;

use anyhow::{Context, Result};
use myrmex_engine::{
    ErasedAggregate, FixConverter, PartitionSource, Partitioning, RecordTransform, SiteCatalog,
};
use myrmex_model::codec;
use myrmex_model::record::Pass;
use myrmex_model::record_filter::RecordFilter;
use myrmex_model::spelling::NORMAL_FORM_VERSION;
use myrmex_model::time::Instant;
use myrmex_model::vehicle::Plate;

use super::partitioning::{LoadedRecords, PartitionedRecords, pseudonymise_records, to_unavailable_error};
use super::settings::WorkerSettings;
use myrmex_storage::ProgressCallback;
use myrmex_storage::buckets::BucketWriter;
use myrmex_storage::{CachedAggregate, RecordSource, RevisionDelta, ShardRevision};
use myrmex_support::lock_mutex;

pub struct JobRecords {
    /// `Some` until the records are loaded into `loaded_records`.
    records: Option<RecordSource>,
    loaded_records: Option<Box<dyn PartitionedRecords>>,
    /// `Some` while the job's records equal the shard's: neither filtered nor transformed.
    shard_revision: Option<ShardRevision>,
}

/// Stores the passes that `converter` derives from `tracks`, and updates `site` to describe them.
fn convert_fixes(
    converter: &dyn FixConverter,
    tracks: &dyn PartitionSource,
    site: &mut SiteCatalog,
    settings: &WorkerSettings,
) -> Result<LoadedRecords<Pass>> {
    let writer = BucketWriter::new(&settings.spill);
    let write_passes = |partition_index: usize, passes| {
        writer.add_batch(partition_index as u64, passes, |_| 0).map_err(to_unavailable_error)
    };
    let indexes = converter.convert_fixes(tracks, site, settings.min_vehicles, &write_passes)?;
    let renumber =
        |pass: &mut Pass| indexes[pass.checkpoint as usize].map(|index| pass.checkpoint = index).is_some();
    let mut buckets = writer.finish();
    buckets.filter_and_repartition(|passes| passes.retain_mut(renumber), |_| 0)?;
    let passes = LoadedRecords::new(buckets, tracks.plates().to_vec());
    // Keeps the span of the fixes, which may have been coarsened for a filtered job.
    let span = site.span;
    passes.recompute_statistics(site, settings.min_vehicles)?;
    site.span = span;
    Ok(passes)
}

impl JobRecords {
    pub fn new(records: RecordSource) -> Self {
        Self { shard_revision: records.revision().cloned(), records: Some(records), loaded_records: None }
    }

    pub fn apply_filter(
        &mut self,
        site: &mut SiteCatalog,
        filter: &RecordFilter,
        settings: &WorkerSettings,
        report_progress: ProgressCallback<'_>,
    ) -> Result<()> {
        self.shard_revision = None;
        self.load_records(site, filter, settings, report_progress)?
            .recompute_statistics(site, settings.min_vehicles)
    }

    fn load_records(
        &mut self,
        site: &SiteCatalog,
        filter: &RecordFilter,
        settings: &WorkerSettings,
        report_progress: ProgressCallback<'_>,
    ) -> Result<&mut dyn PartitionedRecords> {
        if let Some(records) = self.records.take() {
            self.loaded_records = Some(pseudonymise_records(
                records.load_records(site, filter, &settings.spill, report_progress)?,
                &settings.key,
            ));
        }
        Ok(&mut **self.loaded_records.as_mut().context("the records could not be loaded")?)
    }

    /// Partitions the records as `partitioning` requires. Also returns the fraction of progress that remains for Map.
    pub fn load_partitions(
        &mut self,
        partitioning: Partitioning,
        site: &SiteCatalog,
        settings: &WorkerSettings,
        report_progress: ProgressCallback<'_>,
    ) -> Result<(&dyn PartitionedRecords, f64)> {
        let remaining_fraction = if self.records.is_some() { 0.5 } else { 1.0 };
        let loaded_records = self.load_records(site, &RecordFilter::default(), settings, &|fraction| {
            report_progress(fraction / 2.0)
        })?;
        loaded_records.apply_partitioning(partitioning, site)?;
        Ok((loaded_records, remaining_fraction))
    }

    /// Applies `transform` for the rest of the job.
    pub fn apply_transform(
        &mut self,
        transform: RecordTransform,
        site: &mut SiteCatalog,
        settings: &WorkerSettings,
        report_progress: ProgressCallback<'_>,
    ) -> Result<()> {
        match transform {
            RecordTransform::MergePlates(pairs) => {
                self.loaded_records
                    .as_mut()
                    .context("plates were merged before any record was read")?
                    .correct_misreads(&pairs);
            }
            RecordTransform::RemovePasses(intervals) => {
                self.load_records(site, &RecordFilter::default(), settings, &|_| report_progress(0.0))?
                    .remove_passes(&intervals)?;
            }
            RecordTransform::ConvertFixes(converter) => {
                let partitioning = Partitioning::ByVehicle { by_instant: true };
                let (tracks, _) = self.load_partitions(partitioning, site, settings, report_progress)?;
                self.loaded_records = Some(Box::new(convert_fixes(&*converter, tracks, site, settings)?));
            }
        }
        self.shard_revision = None;
        Ok(())
    }

    pub fn update_aggregate(
        &mut self,
        aggregate: &mut dyn ErasedAggregate,
        site: &SiteCatalog,
        settings: &WorkerSettings,
        report_progress: ProgressCallback<'_>,
    ) -> Result<()> {
        let Some(revision) = self.shard_revision.clone() else {
            return self.aggregate_all_records(aggregate, site, settings, report_progress);
        };
        let mut cache_key = aggregate.build_cache_key()?;
        cache_key.extend(codec::encode_uncompressed(&(NORMAL_FORM_VERSION, &site.classes))?);
        let cache_entry = CachedAggregate::new(&revision, &settings.key, &cache_key)?;
        match cache_entry.load_aggregate(|saved| Ok(aggregate.restore_state(saved)?)) {
            Ok(since) if since == revision.number => {
                tracing::info!(records = 0, "aggregate updated");
                return Ok(());
            }
            Ok(since) => {
                let delta = RevisionDelta { since, slots: aggregate.get_time_slots() };
                let records = revision
                    .load_delta(delta, site, &settings.spill, &|fraction| report_progress(fraction / 2.0))?;
                let mut loaded_records = pseudonymise_records(records, &settings.key);
                loaded_records.apply_partitioning(aggregate.get_partitioning(), site)?;
                add_partitions(aggregate, &*loaded_records, 0.5, report_progress)?;
                tracing::info!(records = loaded_records.count_records(), "aggregate updated");
            }
            Err(cause) => {
                tracing::debug!(%cause, "aggregate cache miss");
                self.aggregate_all_records(aggregate, site, settings, report_progress)?;
            }
        }
        if let Err(cause) = cache_entry.store_aggregate(|| Ok(aggregate.save_state()?)) {
            tracing::info!(%cause, "cannot cache the aggregate");
        }
        Ok(())
    }

    fn aggregate_all_records(
        &mut self,
        aggregate: &mut dyn ErasedAggregate,
        site: &SiteCatalog,
        settings: &WorkerSettings,
        report_progress: ProgressCallback<'_>,
    ) -> Result<()> {
        let (partitions, remaining_fraction) =
            self.load_partitions(aggregate.get_partitioning(), site, settings, report_progress)?;
        add_partitions(aggregate, partitions, remaining_fraction, report_progress)
    }
}

fn add_partitions(
    aggregate: &mut dyn ErasedAggregate,
    partitions: &dyn PartitionSource,
    fraction: f64,
    report_progress: ProgressCallback<'_>,
) -> Result<()> {
    Ok(aggregate
        .add_partitions(partitions, &|| report_progress(fraction / partitions.partition_count() as f64))?)
}

/// The input of a phase that reads no records itself: one empty partition, which can compute aggregates.
pub struct AggregateOnlyInput<'a> {
    pub job_records: Mutex<&'a mut JobRecords>,
    pub site: &'a SiteCatalog,
    pub settings: &'a WorkerSettings,
    pub report_progress: ProgressCallback<'a>,
}

impl PartitionSource for AggregateOnlyInput<'_> {
    fn partition_count(&self) -> usize {
        1
    }

    fn plates(&self) -> &[Plate] {
        &[]
    }

    fn scan_ordered(&self, _: usize, _: &mut dyn FnMut(&[u8])) -> myrmex_model::Result<()> {
        Ok(())
    }

    fn scan_unordered(
        &self,
        partition_index: usize,
        visit: &mut dyn FnMut(&[u8]),
    ) -> myrmex_model::Result<()> {
        self.scan_ordered(partition_index, visit)
    }

    fn get_owned_plates(&self, _: usize) -> &[u32] {
        &[]
    }

    fn get_owned_instants(&self, _: usize) -> Range<Instant> {
        Instant::MIN..Instant::MAX
    }

    fn compute_aggregate(&self, aggregate: &mut dyn ErasedAggregate) -> myrmex_model::Result<()> {
        lock_mutex(&self.job_records)
            .update_aggregate(aggregate, self.site, self.settings, self.report_progress)
            .map_err(to_unavailable_error)
    }
}
