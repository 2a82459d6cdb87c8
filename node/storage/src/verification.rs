//! Finds damaged chunks, and removes them from the catalogue.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use myrmex_model::time::LocalTime;
use myrmex_support::{generate_random_hex, secure_fs};
use rayon::prelude::*;
use serde::Serialize;

use crate::checksum::{Damage, DamagedChunkError};
use crate::derived_files::remove_derived_files;
use crate::layout::{CHUNKS_DIRECTORY, QUARANTINE_DIRECTORY, ensure_shard};
use crate::manifest::{ChunkEntry, Manifest, list_dates};
use crate::recount::recount_chunks;
use crate::writer::ShardWriter;
use crate::{catalogue, chunk};

#[derive(Debug, Default, Serialize)]
pub struct VerificationReport {
    pub chunk_count: usize,
    /// Intact chunks that could only be decoded, because the catalogue has no checksum for them.
    pub without_checksum_count: usize,
    pub damaged: Vec<DamagedChunk>,
    /// The dates that lost records to the quarantine.
    pub missing_dates: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct DamagedChunk {
    pub file: String,
    pub damage: Damage,
    pub record_count: u64,
    /// The first and last wall-clock time.
    pub first: String,
    pub last: String,
}

/// Reads every chunk. If the shard is writable, stores the checksums that chunks of format 1 lack.
pub fn verify_shard(directory: &Path) -> Result<VerificationReport> {
    ensure_shard(directory)?;
    let chunks_lock = lock_chunks(directory)?;
    let report = verify_chunks(directory, &catalogue::read_manifest(directory)?)?;
    drop(chunks_lock);
    if report.without_checksum_count > 0
        && let Err(error) = store_missing_checksums(directory)
    {
        tracing::warn!(error = format!("{error:#}"), "cannot store the missing checksums");
    }
    Ok(report)
}

fn store_missing_checksums(directory: &Path) -> Result<()> {
    let shard = ShardWriter::open(directory)?;
    let change = shard.create_change();
    shard.commit(&change)
}

/// Fails if a chunk is missing or has the wrong size. Reads only the catalogue and file metadata.
pub fn check_chunk_sizes(directory: &Path) -> Result<()> {
    let _chunks_lock = lock_chunks(directory)?;
    for entry in catalogue::read_manifest(directory)?.chunks {
        let path = directory.join(CHUNKS_DIRECTORY).join(&entry.file);
        let outcome = match (path.metadata(), &entry.checksum) {
            (Ok(metadata), Some(checksum)) => checksum.verify_size(metadata.len()),
            (Ok(_), None) if chunk::has_parquet_footer(&path)? => Ok(()),
            (Ok(_), None) => Err(Damage::WrongSize),
            (Err(error), _) if error.kind() == ErrorKind::NotFound => Err(Damage::Missing),
            (Err(error), _) => return Err(error).with_context(|| format!("cannot read {}", path.display())),
        };
        outcome.map_err(|damage| DamagedChunkError { path, damage })?;
    }
    Ok(())
}

/// Moves the damaged chunks to the quarantine directory, and resets the watermarks so that every source is
/// read again.
pub fn quarantine_chunks(directory: &Path) -> Result<VerificationReport> {
    ensure_shard(directory)?;
    let shard = ShardWriter::open(directory)?;
    let mut report = verify_chunks(directory, &shard.base_manifest)?;
    let mut change = shard.create_change();
    if !report.damaged.is_empty() {
        change.added.header.deletion_epoch = generate_random_hex::<16>()?;
        change.removed_files = report.damaged.iter().map(|chunk| chunk.file.clone()).collect();
        let damaged =
            shard.base_manifest.chunks.iter().filter(|entry| change.removed_files.contains(&entry.file));
        change.lost_spans = damaged.map(|entry| entry.span).collect();
        change.resets_watermarks = true;
        recount_chunks(directory, &shard.base_manifest, &mut change)?;
        let format_date = |day| LocalTime::from_epoch_day(day).to_civil_time().date().to_string();
        report.missing_dates = list_dates(&change.added.hours).into_iter().map(format_date).collect();
        remove_derived_files(directory)?;
        // A crash before the commit leaves these chunks missing, which the next run repairs.
        let quarantine = directory.join(QUARANTINE_DIRECTORY);
        secure_fs::create_directory(&quarantine)?;
        for DamagedChunk { file, .. } in report.damaged.iter().filter(|chunk| chunk.damage != Damage::Missing)
        {
            fs::rename(directory.join(CHUNKS_DIRECTORY).join(file), quarantine.join(file))
                .with_context(|| format!("cannot move {file} to {}", quarantine.display()))?;
        }
    } else if report.without_checksum_count == 0 {
        return Ok(report);
    }
    shard.commit(&change)?;
    Ok(report)
}

/// While the returned lock is held, a writer deletes no chunk that the catalogue has listed.
fn lock_chunks(directory: &Path) -> Result<Option<File>> {
    let lock = File::open(directory.join(CHUNKS_DIRECTORY)).ok();
    lock.as_ref().map(File::lock_shared).transpose()?;
    Ok(lock)
}

fn verify_chunks(directory: &Path, manifest: &Manifest) -> Result<VerificationReport> {
    let directory = directory.join(CHUNKS_DIRECTORY);
    let find_damage = |entry: &ChunkEntry| match chunk::verify_file(&directory, entry, manifest) {
        Ok(_) => Ok(None),
        Err(error) => error.downcast::<DamagedChunkError>().map(|error| Some(error.damage)),
    };
    let damages: Vec<Option<Damage>> = manifest.chunks.par_iter().map(find_damage).collect::<Result<_>>()?;
    let mut report = VerificationReport { chunk_count: damages.len(), ..VerificationReport::default() };
    for (entry, damage) in manifest.chunks.iter().zip(damages) {
        match damage {
            None => report.without_checksum_count += usize::from(entry.checksum.is_none()),
            Some(damage) => report.damaged.push(DamagedChunk {
                file: entry.file.clone(),
                damage,
                record_count: entry.count_records(),
                first: entry.span.0.format_iso(None),
                last: entry.span.1.format_iso(None),
            }),
        }
    }
    Ok(report)
}
