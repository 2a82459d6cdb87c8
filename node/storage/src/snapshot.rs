//! An immutable snapshot of a site's records, on which a job runs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use myrmex_engine::SiteCatalog;
use myrmex_model::coverage::{Coverage, Gap};
use myrmex_model::record::{Fix, Pass};
use serde::{Deserialize, Serialize};

use crate::buckets::Buckets;
use crate::layout::REJECTED_DIRECTORY;
use crate::manifest::Manifest;
use crate::shard_header::ShardHeader;
use crate::{catalogue, coverage};

/// A site at one revision. Later ingests and compactions do not change it. A node persists it when a job
/// opens, to resume with the same records after a restart.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub records: RecordSource,
    /// Its name is empty, because the shard does not store it.
    pub site: SiteCatalog,
    pub coverage: Coverage,
    /// All gaps, since those within a time range need not be among the longest.
    pub gaps: Vec<Gap>,
    /// CSV files of the rejected rows.
    pub rejected_files: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub enum RecordSource {
    Chunks(ShardRevision),
    /// The records of an ingest that serves a single job.
    #[serde(skip)]
    Buffered(BufferedRecords),
}

/// Decoded records, with the raw plates by index.
pub enum BufferedRecords {
    Passes(Buckets<Pass>, Vec<String>),
    Fixes(Buckets<Fix>, Vec<String>),
}

/// The state of a shard after one commit.
#[derive(Clone, Serialize, Deserialize)]
pub struct ShardRevision {
    #[serde(rename = "edition")]
    pub deletion_epoch: DeletionEpoch,
    /// Records that later revisions added are excluded.
    pub number: u64,
    /// Hashes of the ids whose passes are hidden from all stages.
    pub(crate) placeholders: BTreeSet<String>,
    /// The job's time zone, which replaces the stored UTC offsets as records are loaded.
    pub(crate) timezone: Option<String>,
}

/// Identifies a shard between two erasures: `token` changes whenever records are removed.
#[derive(Clone, Serialize, Deserialize)]
pub struct DeletionEpoch {
    pub(crate) directory: PathBuf,
    pub(crate) token: String,
}

impl DeletionEpoch {
    pub fn ensure_current(&self) -> Result<()> {
        self.ensure_header_matches(&catalogue::read_header(&self.directory)?)
    }

    /// Reads the current state of the catalogue. Fails if records have been erased since this epoch began.
    pub(crate) fn read_manifest(&self) -> Result<Manifest> {
        let manifest = catalogue::read_manifest(&self.directory)?;
        self.ensure_header_matches(&manifest.header).map(|()| manifest)
    }

    fn ensure_header_matches(&self, header: &ShardHeader) -> Result<()> {
        ensure!(
            header.deletion_epoch == self.token,
            "records were quarantined, rolled back, pruned or forgotten at the site after this job began: start the job again"
        );
        Ok(())
    }
}

impl Snapshot {
    pub fn open(directory: &Path) -> Result<Self> {
        let manifest = catalogue::read_manifest(directory)?;
        ensure!(!manifest.chunks.is_empty(), "the shard in {} holds no records", directory.display());
        let records = RecordSource::Chunks(ShardRevision {
            deletion_epoch: DeletionEpoch {
                directory: directory.to_owned(),
                token: manifest.header.deletion_epoch.clone(),
            },
            number: manifest.header.revision,
            placeholders: manifest.placeholders.keys().map(|id| manifest.header.hash_text(id)).collect(),
            timezone: None,
        });
        Ok(Self::new(&manifest, records, &directory.join(REJECTED_DIRECTORY)))
    }

    pub fn new(manifest: &Manifest, records: RecordSource, rejected_directory: &Path) -> Self {
        let rejected_files =
            manifest.rejected_files.iter().map(|rejected| rejected_directory.join(&rejected.file)).collect();
        Self {
            records,
            site: manifest.build_site_catalog(),
            coverage: coverage::compute_coverage(manifest),
            gaps: coverage::find_gaps(&manifest.hours),
            rejected_files,
        }
    }
}

impl RecordSource {
    /// Makes stored records load with the offsets of `timezone`, and returns their revision. Returns
    /// `None` for records straight from an ingest, which has applied the job's time zone itself.
    pub fn set_timezone(&mut self, timezone: &str) -> Option<ShardRevision> {
        let Self::Chunks(revision) = self else { return None };
        revision.timezone = Some(timezone.into());
        Some(revision.clone())
    }

    pub fn revision(&self) -> Option<&ShardRevision> {
        if let Self::Chunks(revision) = self { Some(revision) } else { None }
    }
}
