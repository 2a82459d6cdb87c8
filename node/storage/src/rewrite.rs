//! Reads stored records and writes them to new chunks, for compaction, erasure and rollback.

use std::path::Path;

use anyhow::{Result, ensure};
use myrmex_engine::SiteCatalog;
use myrmex_model::vehicle::normalise_plate;

use crate::chunk;
use crate::column_codec::TextDictionaries;
use crate::dictionary_merger::DictionaryMerger;
use crate::layout::CHUNKS_DIRECTORY;
use crate::manifest::ChunkEntry;
use crate::record_codec::StoredRecord;
use crate::shard_header::ShardHeader;

pub(crate) struct ChunkRewriter<'a> {
    pub(crate) directory: &'a Path,
    pub(crate) staging: &'a Path,
    pub(crate) site: SiteCatalog,
    /// The header of the revision that is being written.
    pub(crate) header: &'a ShardHeader,
}

/// The normalised and the raw id, by plate index.
pub(crate) type PlateTable = Vec<(String, String)>;

impl ChunkRewriter<'_> {
    /// Returns all rows of each of `chunks`, in stored order.
    pub(crate) fn read_chunks<R: StoredRecord>(
        &self,
        chunks: &[ChunkEntry],
    ) -> Result<(Vec<Vec<R>>, PlateTable)> {
        let merger = DictionaryMerger::new(&self.site, &|_| false);
        let read = |entry: &ChunkEntry| {
            let records = chunk::read_records(
                &self.directory.join(CHUNKS_DIRECTORY),
                entry,
                0..entry.count_records(),
                &merger,
            )?;
            ensure!(
                records.len() as u64 == entry.count_records(),
                "the chunk {} does not match the catalogue",
                entry.file
            );
            Ok(records)
        };
        let records = chunks.iter().map(read).collect::<Result<_>>()?;
        Ok((
            records,
            merger
                .into_raw_plates()
                .into_iter()
                .map(|raw_plate| (normalise_plate(&raw_plate), raw_plate))
                .collect(),
        ))
    }

    /// `index` distinguishes the chunks of this revision.
    pub(crate) fn write_chunk<R: StoredRecord>(
        &self,
        index: usize,
        records: &[R],
        plates: &PlateTable,
        layers: Vec<(u64, u64)>,
    ) -> Result<ChunkEntry> {
        let SiteCatalog { checkpoints, directions, colours, classes, .. } = &self.site;
        let checkpoints = checkpoints.iter().map(|checkpoint| checkpoint.name.as_str()).collect();
        let [directions, colours, classes] =
            [directions, colours, classes].map(|names| names.iter().map(String::as_str).collect());
        let mut entry = ChunkEntry { layers, ..ChunkEntry::from_records(records, 0) };
        entry.file = self.header.format_chunk_name(entry.span.0, index);
        let texts = TextDictionaries::new(plates, [checkpoints, directions, colours, classes]);
        entry.checksum =
            Some(chunk::write_records(&self.staging.join(&entry.file), records, &texts, self.header)?);
        Ok(entry)
    }
}
