//! The entry points of an ingest: into a shard, into a snapshot for one job, or as a dry run.

use std::path::Path;

use anyhow::Result;
use indicatif::ProgressBar;
use myrmex_model::format::format_count;
use myrmex_model::part::Part;
use myrmex_storage::{Manifest, RecordSource, ShardWriter, Snapshot};
use myrmex_support::secure_fs::create_temp_directory;

use crate::pipeline::chunking::ChunkSink;
use crate::pipeline::existing_shard::ExistingShard;
use crate::pipeline::known_files::KnownFiles;
use crate::pipeline::report::{IngestReport, format_mappings};
use crate::pipeline::runner::{IngestPipeline, PipelineOutput};
use crate::source::discovery::Sources;

/// The inputs and resources of one ingest.
pub struct Ingest<'a> {
    pub sources: &'a Sources,
    /// Memory budget for parsed records; the excess spills to disk.
    pub memory_bytes: usize,
    /// If set, rows of other parts are skipped and not counted.
    pub part: Option<Part>,
    /// Advanced by the number of file bytes read.
    pub progress: &'a ProgressBar,
}

impl Ingest<'_> {
    /// Atomically adds the records to the shard in `directory`.
    pub fn into_shard(self, directory: &Path) -> Result<IngestReport> {
        let shard = ShardWriter::open(directory)?;
        let known_files = KnownFiles::new(self.sources, myrmex_storage::read_ingests(directory)?)?;
        self.commit_records(shard, directory, &known_files)
    }

    /// Like `into_shard`, but in the same commit rolls back the earlier ingests of the same files.
    pub fn replace_in_shard(self, directory: &Path) -> Result<IngestReport> {
        myrmex_storage::ensure_shard(directory)?;
        let mut shard = ShardWriter::open(directory)?;
        let mut known_files = KnownFiles::new(self.sources, myrmex_storage::read_ingests(directory)?)?;
        let revisions = known_files.find_replaced_revisions()?;
        let record_count = myrmex_storage::stage_rollback(&mut shard, &revisions, false)?;
        known_files.ingests.retain(|ingest| !revisions.contains(&ingest.revision));
        let mut report = self.commit_records(shard, directory, &known_files)?;
        report.notes.push(format!(
            "Replaced {} of {}.",
            format_count(record_count, "record"),
            format_count(revisions.len(), "earlier ingest")
        ));
        Ok(report)
    }

    fn commit_records(
        &self,
        shard: ShardWriter,
        directory: &Path,
        known_files: &KnownFiles<'_>,
    ) -> Result<IngestReport> {
        let existing = ExistingShard { manifest: &shard.base_manifest, directory };
        let PipelineOutput { change, report, .. } = self.run_pipeline(
            &existing,
            Some(known_files),
            ChunkSink::Parquet,
            &shard.get_staging_directory(),
        )?;
        shard.commit(&change)?;
        if let Err(error) = myrmex_storage::compact_shard(directory) {
            tracing::warn!(
                error = format!("{error:#}"),
                "the records are stored, but small chunks were not merged"
            );
        }
        Ok(report)
    }

    /// Loads the records for a single job. Rejected rows are written to `scratch_directory`.
    pub fn into_snapshot(self, scratch_directory: &Path) -> Result<(Snapshot, IngestReport)> {
        let existing = ExistingShard { manifest: &Manifest::default(), directory: scratch_directory };
        let PipelineOutput { change, records, report, .. } =
            self.run_pipeline(&existing, None, ChunkSink::Job, scratch_directory)?;
        let snapshot = Snapshot::new(&change.added, RecordSource::Buffered(records), scratch_directory);
        Ok((snapshot, IngestReport { rejected_file: None, ..report }))
    }

    /// Parses all sources without adding to the shard in `directory`, if there is one. Returns a description
    /// of the column mappings and the report that an ingest would produce.
    pub fn dry_run(self, directory: Option<&Path>) -> Result<(String, IngestReport)> {
        let directory = directory.filter(|directory| myrmex_storage::is_shard(directory));
        let scratch_directory = create_temp_directory()?;
        let manifest = directory.map(myrmex_storage::read_manifest).transpose()?.unwrap_or_default();
        let existing =
            ExistingShard { manifest: &manifest, directory: directory.unwrap_or(scratch_directory.path()) };
        let known_files = directory
            .map(|directory| KnownFiles::new(self.sources, myrmex_storage::read_ingests(directory)?))
            .transpose()?;
        let PipelineOutput { tables, report, .. } =
            self.run_pipeline(&existing, known_files.as_ref(), ChunkSink::Discard, scratch_directory.path())?;
        Ok((format_mappings(&tables), IngestReport { rejected_file: None, ..report }))
    }

    fn run_pipeline(
        &self,
        existing: &ExistingShard<'_>,
        known_files: Option<&KnownFiles<'_>>,
        sink: ChunkSink,
        scratch_directory: &Path,
    ) -> Result<PipelineOutput> {
        let &Self { sources, memory_bytes, part, progress } = self;
        IngestPipeline {
            sources,
            memory_bytes,
            part,
            progress,
            existing,
            known_files,
            sink,
            scratch_directory,
        }
        .run_ingest()
    }
}
