//! Undoes ingests.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use myrmex_model::record::{Fix, Pass};
use myrmex_support::generate_random_hex;

use crate::catalogue;
use crate::ingest_log::ALL_TIMES;
use crate::layout::ensure_shard;
use crate::manifest::ChunkEntry;
use crate::record_codec::StoredRecord;
use crate::recount::recount_chunks;
use crate::rewrite::ChunkRewriter;
use crate::writer::ShardWriter;

/// Undoes the ingest `revision`, and returns the number of deleted records. Unless `is_forced`, fails if
/// another ingest may have read some of those records too.
pub fn roll_back_ingest(directory: &Path, revision: u64, is_forced: bool) -> Result<u64> {
    ensure_shard(directory)?;
    let mut shard = ShardWriter::open(directory)?;
    let record_count = stage_rollback(&mut shard, &BTreeSet::from([revision]), is_forced)?;
    shard.commit_staged()?;
    Ok(record_count)
}

/// Stages the rollback of `revisions`, so that it is atomic with the next commit of `shard`. See
/// [`roll_back_ingest`].
pub fn stage_rollback(shard: &mut ShardWriter, revisions: &BTreeSet<u64>, is_forced: bool) -> Result<u64> {
    let ingests = catalogue::read_ingests(shard.get_directory())?;
    let retained: Vec<_> = ingests.iter().filter(|ingest| !revisions.contains(&ingest.revision)).collect();
    let mut change = shard.create_change();
    for revision in revisions {
        let ingest = ingests.iter().find(|ingest| ingest.revision == *revision).with_context(|| {
            format!("the shard has no ingest with revision {revision}: `myrmex-node revisions` lists them")
        })?;
        ensure!(
            ingest.time.is_some(),
            "revision {revision} cannot be rolled back: shard format 1 did not track which records it stored"
        );
        if let Some(other) = retained.iter().rfind(|other| ingest.may_hold_records_of(other)) {
            ensure!(
                is_forced,
                "revision {revision} may hold the only copy of records that revision {0} read: roll back revision \
                 {0} first, or run `myrmex-node rollback --force {revision}` and ingest the files of revision {0} \
                 again",
                other.revision
            );
            change.lost_spans.push(ingest.span.unwrap_or(ALL_TIMES));
        }
    }

    let manifest = &shard.base_manifest;
    let header = change.added.header.clone();
    let rewriter = ChunkRewriter {
        directory: shard.get_directory(),
        staging: &shard.get_staging_directory(),
        site: manifest.build_site_catalog(),
        header: &header,
    };
    let remove_layers = if header.kind.is_fixes() { remove_layers::<Fix> } else { remove_layers::<Pass> };
    let mut record_count = 0;
    for (index, entry) in manifest.chunks.iter().enumerate() {
        let layers = entry.layers.iter().filter(|(revision, _)| revisions.contains(revision));
        let removed_count: u64 = layers.map(|(_, count)| count).sum();
        if removed_count > 0 {
            record_count += removed_count;
            change.removed_files.push(entry.file.clone());
            if removed_count < entry.count_records() {
                change.added.chunks.push(remove_layers(&rewriter, index, entry, revisions)?);
            }
        }
    }
    if record_count > 0 {
        change.added.header.deletion_epoch = generate_random_hex::<16>()?;
        recount_chunks(shard.get_directory(), manifest, &mut change)?;
    }
    if let Some(zone) = retained.iter().rev().find_map(|ingest| ingest.zone.clone())
        && header.zone.is_some()
    {
        change.added.header.zone = Some(zone);
    }
    let rejected_files = manifest.rejected_files.iter();
    change.removed_files.extend(
        rejected_files
            .filter(|rejected| rejected.ingest.is_some_and(|revision| revisions.contains(&revision)))
            .map(|rejected| rejected.file.clone()),
    );
    change.removed_ingests = revisions.clone();
    change.resets_watermarks = true;
    shard.stage_change(change)?;
    Ok(record_count)
}

/// Rewrites the chunk without the rows that `revisions` added.
fn remove_layers<R: StoredRecord>(
    rewriter: &ChunkRewriter<'_>,
    index: usize,
    entry: &ChunkEntry,
    revisions: &BTreeSet<u64>,
) -> Result<ChunkEntry> {
    let (chunks, plates) = rewriter.read_chunks::<R>(std::slice::from_ref(entry))?;
    let rows = chunks.into_iter().flatten().zip(entry.iter_row_revisions());
    let records: Vec<R> =
        rows.filter(|(_, revision)| !revisions.contains(revision)).map(|(record, _)| record).collect();
    let layers = entry.layers.iter().filter(|(revision, _)| !revisions.contains(revision)).copied().collect();
    rewriter.write_chunk(index, &records, &plates, layers)
}
