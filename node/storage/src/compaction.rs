//! Merges the small chunks that a feed of small files leaves.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use myrmex_model::record::{Fix, Pass};

use crate::catalogue;
use crate::chunk::MIN_CHUNK_RECORDS;
use crate::manifest::{ChunkEntry, ManifestChange};
use crate::record_codec::StoredRecord;
use crate::rewrite::ChunkRewriter;
use crate::writer::ShardWriter;

/// Fewer chunks are merged only if they reach the minimum chunk size, so that not every ingest rewrites the
/// records of the previous one.
const MIN_CHUNKS_TO_MERGE: usize = 8;

pub fn compact_shard(directory: &Path) -> Result<()> {
    if find_merge_groups(&catalogue::read_manifest(directory)?.chunks).is_empty() {
        return Ok(());
    }
    let shard = ShardWriter::open(directory)?;
    let groups = find_merge_groups(&shard.base_manifest.chunks);
    let mut change = ManifestChange::default();
    let header = shard.base_manifest.header.with_next_revision();
    let rewriter = ChunkRewriter {
        directory,
        staging: &shard.get_staging_directory(),
        site: shard.base_manifest.build_site_catalog(),
        header: &header,
    };
    let merge_chunks = if header.kind.is_fixes() { merge_chunks::<Fix> } else { merge_chunks::<Pass> };
    for (index, group) in groups.into_iter().enumerate() {
        change.added.chunks.push(merge_chunks(&rewriter, index, &group)?);
        change.removed_files.extend(group.into_iter().map(|entry| entry.file));
    }
    change.added.header = header;
    shard.commit(&change)
}

/// Returns the groups of undersized chunks, consecutive in time, that should be merged.
fn find_merge_groups(chunks: &[ChunkEntry]) -> Vec<Vec<ChunkEntry>> {
    let is_full = |group: &[ChunkEntry]| {
        group.iter().map(ChunkEntry::count_records).sum::<u64>() >= MIN_CHUNK_RECORDS as u64
    };
    let mut groups: Vec<Vec<ChunkEntry>> = Vec::new();
    for entry in chunks.iter().filter(|entry| !is_full(std::slice::from_ref(entry))) {
        match groups.last_mut().filter(|group| !is_full(group)) {
            Some(group) => group.push(entry.clone()),
            None => groups.push(vec![entry.clone()]),
        }
    }
    groups.retain(|group| group.len() >= MIN_CHUNKS_TO_MERGE || is_full(group));
    groups
}

/// Keeps rows in order of revision, so that the rows of a running job's revision remain a prefix.
fn merge_chunks<R: StoredRecord>(
    rewriter: &ChunkRewriter<'_>,
    index: usize,
    group: &[ChunkEntry],
) -> Result<ChunkEntry> {
    let (chunks, plates) = rewriter.read_chunks::<R>(group)?;
    let mut layers = BTreeMap::<u64, Vec<R>>::new();
    for (entry, records) in group.iter().zip(chunks) {
        let mut records = records.into_iter();
        for &(revision, count) in &entry.layers {
            layers.entry(revision).or_default().extend(records.by_ref().take(count as usize));
        }
    }
    let counts = layers.iter().map(|(&revision, records)| (revision, records.len() as u64)).collect();
    rewriter.write_chunk(index, &layers.into_values().flatten().collect::<Vec<R>>(), &plates, counts)
}
