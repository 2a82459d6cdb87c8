//! The inputs of a reader, apart from the bytes that it reads.

use std::path::Path;

use anyhow::Result;
use indicatif::ProgressBar;
use myrmex_storage::Manifest;

use crate::options::IngestOptions;
use crate::schema::header_row::{HeaderContext, HeaderRow};
use crate::schema::names::parse_partitions;
use crate::schema::roles::ColumnSelections;
use crate::source::file_names::is_checkpoint_file;

/// State that readers need in addition to the source.
#[derive(Clone, Copy)]
pub struct ReadContext<'a> {
    /// Advanced by the number of file bytes read.
    pub progress: &'a ProgressBar,
    /// Directory for temporary copies of archive members that require random access.
    pub scratch_directory: &'a Path,
    /// The shard's manifest, which holds the watermark of each database.
    pub manifest: &'a Manifest,
}

/// A file, a member of an archive, a sheet or a database.
#[derive(Clone)]
pub struct Origin<'a> {
    /// Display name. An archive member is named `archive/member`.
    pub name: String,
    pub options: &'a IngestOptions,
    /// Whether the origin is skipped if it is not a table, e.g. a `.txt` file in a directory.
    pub is_optional: bool,
    /// Whether the last line may be partially written.
    pub is_growing: bool,
}

impl Origin<'_> {
    pub(super) fn create_member_origin(&self, name: &str, is_optional: bool) -> Self {
        Self { name: format!("{}/{name}", self.name), is_optional, is_growing: false, ..*self }
    }

    pub(super) fn is_checkpoint_file(&self) -> bool {
        is_checkpoint_file(Path::new(&self.name))
    }

    pub(super) fn get_selections(&self) -> &ColumnSelections {
        static NONE: ColumnSelections = ColumnSelections::new();
        self.options.columns.as_ref().filter(|_| !self.is_checkpoint_file()).unwrap_or(&NONE)
    }

    pub(super) fn parse_header(&self, names: Vec<String>) -> Result<HeaderRow<'_>> {
        HeaderRow::with_context(names, self.get_selections(), self.create_header_context())
    }

    pub(super) fn create_header_context(&self) -> HeaderContext {
        HeaderContext {
            is_checkpoints: self.is_checkpoint_file(),
            has_crs: self.options.crs.is_some(),
            partitions: parse_partitions(&self.name),
        }
    }
}

/// A copy of an [`Origin`] that outlives the call that received it.
pub(super) struct OwnedOrigin {
    name: String,
    options: IngestOptions,
    is_optional: bool,
    is_growing: bool,
}

impl From<&Origin<'_>> for OwnedOrigin {
    fn from(origin: &Origin<'_>) -> Self {
        let Origin { name, options, is_optional, is_growing } = origin.clone();
        Self { name, options: options.clone(), is_optional, is_growing }
    }
}

impl OwnedOrigin {
    pub(super) fn to_origin(&self) -> Origin<'_> {
        let Self { ref name, ref options, is_optional, is_growing } = *self;
        Origin { name: name.clone(), options, is_optional, is_growing }
    }
}
