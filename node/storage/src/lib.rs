//! Stores a site's records on disk, and buffers them in memory for an ingest or a job.
//!
//! - A *shard* is the directory that holds one site's records. [`ShardWriter`] is its only writer.
//! - A *chunk* is an immutable Parquet file of records in a shard.
//! - The *catalogue* is the shard's SQLite database. A chunk is live only while the catalogue lists it.
//! - A [`Manifest`] is the catalogue's content in memory, and a [`ManifestChange`] is one commit to it.
//! - A *revision* is the number of a commit. A chunk records which revision added each of its rows.
//! - A [`DeletionEpoch`] lasts from one erasure of records to the next. A job fails if its epoch ends.
//! - A [`Snapshot`] is a site's records at one revision. Later ingests and compactions do not change it.
//! - A [*spill buffer*](spill_buffer) holds batches in memory up to a budget, and the rest in a temporary
//!   file. [`buckets`] partitions records on top of it.
//!
//! `docs/shards.md` describes the format.

mod aggregate_cache;
pub mod buckets;
mod catalogue;
mod catalogue_upgrade;
mod checksum;
pub mod chunk;
mod column_codec;
mod column_predicate;
mod compaction;
mod counting_sort;
mod coverage;
mod derived_files;
mod dictionary_merger;
mod erasure;
mod ingest_log;
mod label_kind;
mod layout;
mod loading;
mod manifest;
mod optional_column;
pub mod parse_cache;
mod record_codec;
mod recount;
pub mod rejected;
mod rewrite;
mod rollback;
mod selection;
mod shard_header;
mod site_table_buffer;
mod snapshot;
pub mod spill_buffer;
mod table_retention;
mod verification;
mod wall_clock;
mod writer;

pub use aggregate_cache::CachedAggregate;
pub use catalogue::{read_ingests, read_manifest};
pub use checksum::{Checksum, Damage, DamagedChunkError};
pub use column_codec::{TextDictionaries, TextIndexer};
pub use compaction::compact_shard;
pub use counting_sort::CountingSorter;
pub use coverage::{
    DETECTED_PLACEHOLDER_REASON, apply_filter_to_coverage, apply_timezone_to_coverage, compute_coverage,
};
pub use erasure::{
    ErasureCounts, forget_vehicles, match_vehicles, prune_records, select_forgotten_ids, unblock_pruned_dates,
};
pub use ingest_log::{IngestEntry, IngestedFile, RecordLoss};
pub use label_kind::LabelKind;
pub use layout::{
    CATALOGUE_FILE, CHUNKS_DIRECTORY, REJECTED_DIRECTORY, TABLES_DIRECTORY, ensure_shard, is_shard,
};
pub use loading::{ProgressCallback, RevisionDelta};
pub use manifest::{
    ChunkEntry, Manifest, ManifestChange, RejectedFile, count_hours, find_bounds, list_dates,
};
pub use record_codec::StoredRecord;
pub use rollback::{roll_back_ingest, stage_rollback};
pub use shard_header::{OFFSETS_AS_WRITTEN, ShardHeader};
pub use site_table_buffer::SiteTableBuffer;
pub use snapshot::{BufferedRecords, DeletionEpoch, RecordSource, ShardRevision, Snapshot};
pub use table_retention::{expire_tables, start_table_retention};
pub use verification::{
    DamagedChunk, VerificationReport, check_chunk_sizes, quarantine_chunks, verify_shard,
};
pub use wall_clock::WallClockSummary;
pub use writer::ShardWriter;
