//! A job's output and summary, between the driver and the result directory.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use myrmex_engine::StageOutput;
use myrmex_storage::SiteTableBuffer;

use crate::result::{self, OutputOptions, StagedResult, Summary};

/// `tables` and `rejected` (each site's files of rejected rows) are set only by embedded nodes.
pub struct JobResult {
    pub output: StageOutput,
    pub summary: Summary,
    pub tables: Option<Arc<SiteTableBuffer>>,
    pub rejected: Vec<(String, Vec<PathBuf>)>,
}

impl JobResult {
    pub fn write_files(mut self, directory: &Path, options: &OutputOptions) -> Result<StagedResult> {
        if let Some(tables) = &self.tables {
            self.summary.files = tables.write_tables(directory)?;
        }
        result::write_result(directory, self.output, self.summary, &self.rejected, options)
    }
}
