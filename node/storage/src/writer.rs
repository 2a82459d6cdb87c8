//! Commits changes to a shard. New files are written to a staging directory, and become live once the
//! catalogue lists them.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use myrmex_support::generate_random_hex;
use rayon::prelude::*;
use rusqlite::Connection;

use crate::checksum::{Checksum, DamagedChunkError};
use crate::derived_files::remove_derived_files;
use crate::layout::{CATALOGUE_FILE, CHUNKS_DIRECTORY, REJECTED_DIRECTORY, STAGING_DIRECTORY, is_shard};
use crate::manifest::{ChunkEntry, Manifest, ManifestChange};
use crate::recount::recount_chunks;
use crate::{catalogue, chunk};

const MAX_CONCURRENT_SYNCS: usize = 64;

/// The exclusive writer of a shard. Dropping it without a commit leaves the shard unchanged.
pub struct ShardWriter {
    directory: PathBuf,
    connection: Connection,
    /// The state of the shard when the writer was opened, plus `staged_changes`.
    pub base_manifest: Manifest,
    staged_changes: Vec<ManifestChange>,
    /// Locked; the last field, so that it is released last.
    _directory_lock: File,
}

impl ShardWriter {
    /// Blocks until any other writer has finished.
    pub fn open(directory: &Path) -> Result<Self> {
        Self::try_open(directory).with_context(|| format!("cannot open the shard in {}", directory.display()))
    }

    fn try_open(directory: &Path) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let directory_lock = File::open(directory)?;
        directory_lock.lock()?;
        // Files that the catalogue does not list get deleted, so these directories must belong to a shard.
        for name in [CHUNKS_DIRECTORY, REJECTED_DIRECTORY, STAGING_DIRECTORY] {
            ensure!(
                is_shard(directory) || !directory.join(name).exists(),
                "the directory contains {name}/ but no {CATALOGUE_FILE}"
            );
        }
        let mut connection = Connection::open(directory.join(CATALOGUE_FILE))?;
        connection.pragma_update(None, "synchronous", "EXTRA")?;
        connection.pragma_update(None, "secure_delete", true)?;
        let mut base_manifest = catalogue::load_manifest(&mut connection)?;
        if base_manifest.header.revision == 0 {
            base_manifest.header.deletion_epoch = generate_random_hex::<16>()?;
            base_manifest.header.salt = generate_random_hex::<16>()?;
        }
        let mut writer = Self {
            directory: directory.to_owned(),
            connection,
            base_manifest,
            staged_changes: Vec::new(),
            _directory_lock: directory_lock,
        };
        writer.remove_unlisted_files(&writer.base_manifest)?;
        for name in [CHUNKS_DIRECTORY, REJECTED_DIRECTORY, STAGING_DIRECTORY] {
            DirBuilder::new().recursive(true).mode(0o700).create(directory.join(name))?;
        }
        writer.recount_legacy_placeholders()?;
        Ok(writer)
    }

    /// In the current normal form, a placeholder of an older catalogue may match more passes than it counts.
    fn recount_legacy_placeholders(&mut self) -> Result<()> {
        if self.base_manifest.placeholders.is_empty() || !catalogue::has_legacy_keys(&self.connection)? {
            return Ok(());
        }
        let mut change = ManifestChange::default();
        change.added.header = self.base_manifest.header.clone();
        match recount_chunks(&self.directory, &self.base_manifest, &mut change) {
            // The quarantine of that chunk needs a writer, and recounts too.
            Err(error) if error.is::<DamagedChunkError>() => Ok(()),
            outcome => outcome.and_then(|()| self.stage_change(change)),
        }
    }

    /// Deletes the files that a commit replaced, and those of one that failed or was killed.
    fn remove_unlisted_files(&self, manifest: &Manifest) -> Result<()> {
        let chunks = manifest.chunks.iter().map(|chunk| chunk.file.as_str());
        let listed: HashSet<&str> =
            chunks.chain(manifest.rejected_files.iter().map(|rejected| rejected.file.as_str())).collect();
        let parse_revision = |file: &str| file.rsplit_once("_r")?.1.split_once('.')?.0.parse::<u64>().ok();
        for directory in [CHUNKS_DIRECTORY, REJECTED_DIRECTORY].map(|name| self.directory.join(name)) {
            let mut unused = Vec::new();
            for entry in fs::read_dir(&directory).into_iter().flatten() {
                let file = entry?.file_name().to_string_lossy().into_owned();
                let is_shard_file =
                    parse_revision(&file).is_some_and(|revision| revision <= manifest.header.revision + 1);
                unused.extend((is_shard_file && !listed.contains(&*file)).then(|| directory.join(file)));
            }
            if !unused.is_empty() {
                // Waits for the jobs that are loading their records.
                let directory_lock = File::open(&directory)?;
                directory_lock.lock()?;
                unused.iter().try_for_each(fs::remove_file)?;
                directory_lock.sync_all()?;
            }
        }
        if self.get_staging_directory().exists() {
            fs::remove_dir_all(self.get_staging_directory())?;
        }
        Ok(())
    }

    pub fn get_staging_directory(&self) -> PathBuf {
        self.directory.join(STAGING_DIRECTORY)
    }

    pub(crate) fn get_directory(&self) -> &Path {
        &self.directory
    }

    /// Returns an empty change with the next revision.
    pub(crate) fn create_change(&self) -> ManifestChange {
        let mut change = ManifestChange::default();
        change.added.header = self.base_manifest.header.with_next_revision();
        change
    }

    /// Applies `change` to `base_manifest`. It reaches the catalogue with the next commit, or not at all.
    pub(crate) fn stage_change(&mut self, change: ManifestChange) -> Result<()> {
        self.move_staged_files(&change)?;
        self.staged_changes.push(change);
        self.base_manifest = catalogue::preview_changes(&mut self.connection, &self.staged_changes)?;
        Ok(())
    }

    /// Commits `change` atomically with the staged changes, and deletes the files that they replace.
    pub fn commit(self, change: &ManifestChange) -> Result<()> {
        self.move_staged_files(change)?;
        self.commit_changes(Some(change))
    }

    pub(crate) fn commit_staged(self) -> Result<()> {
        self.commit_changes(None)
    }

    fn commit_changes(mut self, last_change: Option<&ManifestChange>) -> Result<()> {
        let staged_changes = std::mem::take(&mut self.staged_changes);
        if staged_changes.iter().any(|change| !change.removed_files.is_empty()) {
            remove_derived_files(&self.directory)?;
        }
        let changes: Vec<_> = staged_changes.iter().chain(last_change).collect();
        let checksums = self.compute_missing_checksums();
        catalogue::commit_changes(&mut self.connection, &changes, &checksums)?;
        if changes.iter().all(|change| change.removed_files.is_empty()) {
            Ok(())
        } else {
            self.remove_unused_files()
        }
    }

    /// Returns the checksums of the chunks of format 1, by file. A damaged chunk gets none, and so stays
    /// detectable.
    fn compute_missing_checksums(&self) -> Vec<(String, Checksum)> {
        let directory = self.directory.join(CHUNKS_DIRECTORY);
        let manifest = &self.base_manifest;
        let compute_checksum = |entry: &ChunkEntry| {
            Some((entry.file.clone(), chunk::verify_file(&directory, entry, manifest).ok()?))
        };
        manifest
            .chunks
            .par_iter()
            .filter(|entry| entry.checksum.is_none())
            .filter_map(compute_checksum)
            .collect()
    }

    /// Moves the files that `change` adds out of the staging directory, and syncs them.
    fn move_staged_files(&self, change: &ManifestChange) -> Result<()> {
        let chunks = change.added.chunks.iter().map(|chunk| (CHUNKS_DIRECTORY, &chunk.file));
        let rejected =
            change.added.rejected_files.iter().map(|rejected| (REJECTED_DIRECTORY, &rejected.file));
        let files: Vec<(&str, &String)> = chunks.chain(rejected).collect();
        for (subdirectory, file) in &files {
            fs::rename(
                self.get_staging_directory().join(file),
                self.directory.join(subdirectory).join(file),
            )?;
        }
        let moved = files.iter().map(|(subdirectory, file)| self.directory.join(subdirectory).join(file));
        let directories = [
            self.directory.join(CHUNKS_DIRECTORY),
            self.directory.join(REJECTED_DIRECTORY),
            self.directory.clone(),
        ];
        Ok(sync_concurrently(&moved.chain(directories).collect::<Vec<_>>())?)
    }

    fn remove_unused_files(&mut self) -> Result<()> {
        let manifest = catalogue::load_manifest(&mut self.connection)?;
        self.remove_unlisted_files(&manifest)?;
        if manifest.header.revision == 0 {
            fs::remove_dir(self.directory.join(CHUNKS_DIRECTORY))?;
            fs::remove_dir(self.directory.join(REJECTED_DIRECTORY))?;
            fs::remove_file(self.directory.join(CATALOGUE_FILE))?;
        }
        Ok(())
    }
}

/// Syncs `paths` concurrently. In sequence, each would wait for its own commit of the file system's journal.
fn sync_concurrently(paths: &[PathBuf]) -> io::Result<()> {
    std::thread::scope(|scope| {
        let sync = |paths: &[PathBuf]| paths.iter().try_for_each(|path| File::open(path)?.sync_all());
        let batches = paths.chunks(paths.len().div_ceil(MAX_CONCURRENT_SYNCS));
        let threads: Vec<_> = batches.map(|batch| scope.spawn(move || sync(batch))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

impl Drop for ShardWriter {
    fn drop(&mut self) {
        if let Err(error) = self.remove_unused_files() {
            tracing::warn!(%error, "cannot delete unused files in the shard; the next ingest removes them");
        }
    }
}
