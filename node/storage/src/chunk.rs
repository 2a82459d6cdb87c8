//! Reads and writes chunks: Parquet files of records. A chunk stores texts rather than indexes into the
//! catalogue, so that other tools can read it on its own.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::{Int16Type, TimestampMillisecondType};
use arrow_array::{Array, ArrayRef, Int16Array, Int32Array, RecordBatch, TimestampMillisecondArray};
use arrow_schema::DataType;
use bytes::Bytes;
use myrmex_model::record::{Fix, Pass};
use myrmex_model::time::Instant;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::statistics::Statistics;

use crate::checksum::{Checksum, Damage, DamagedChunkError};
use crate::column_codec::{
    BatchDecoder, DictionaryCache, TextDictionaries, TextIndexer, build_column, build_dictionary_array,
    fill_from_column,
};
use crate::column_predicate::{ColumnPredicate, compact_dictionaries};
use crate::dictionary_merger::DictionaryMerger;
use crate::label_kind::LabelKind;
use crate::manifest::{ChunkEntry, Manifest};
use crate::record_codec::StoredRecord;
use crate::shard_header::ShardHeader;

/// A chunk with fewer records is undersized: an ingest appends further dates to it, and compaction merges it.
pub const MIN_CHUNK_RECORDS: usize = 200_000;

/// The same number on Linux, macOS and the BSDs.
const EIO: i32 = 5;

pub fn write_records<R: StoredRecord>(
    path: &Path,
    records: &[R],
    texts: &TextDictionaries,
    header: &ShardHeader,
) -> Result<Checksum> {
    let content = encode_parquet(&encode_batch(records, texts, header)?)?;
    fs::write(path, &content).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(Checksum::from_content(&content))
}

fn encode_parquet(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(None)
        .set_write_batch_size(32_768)
        .set_data_page_row_count_limit(131_072)
        .set_dictionary_page_size_limit(64 << 20)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_column_dictionary_enabled("time".into(), false)
        .set_column_encoding("time".into(), Encoding::DELTA_BINARY_PACKED);
    for (field, column) in batch.schema().fields().iter().zip(batch.columns()) {
        if field.data_type() == &DataType::Float64 {
            // Nearby coordinates share their high bytes, and their low bytes do not compress.
            properties = properties
                .set_column_dictionary_enabled(field.name().as_str().into(), false)
                .set_column_encoding(field.name().as_str().into(), Encoding::BYTE_STREAM_SPLIT);
        }
        // Other tools skip chunks by the time statistics, and `read_records` skips columns that are all null.
        if field.name() == "time" || column.null_count() == batch.num_rows() {
            properties = properties
                .set_column_statistics_enabled(field.name().as_str().into(), EnabledStatistics::Chunk);
        }
    }
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build()))?;
    writer.write(batch)?;
    Ok(writer.into_inner()?)
}

fn encode_batch<R: StoredRecord>(
    records: &[R],
    texts: &TextDictionaries,
    header: &ShardHeader,
) -> Result<RecordBatch> {
    let has_zone = header.zone.is_some();
    let times: TimestampMillisecondArray =
        build_column(records, |record| record.instant().as_millis(), |_| true);
    let plate = |record: &R| record.plate() as i32;
    let raw_plate_keys = if texts.is_normalised.iter().all(|&is_normalised| is_normalised) {
        Int32Array::new_null(records.len())
    } else {
        build_column(records, plate, |record| !texts.is_normalised[record.plate() as usize])
    };
    let offsets = if has_zone {
        build_column(records, R::utc_offset_minutes, |_| true)
    } else {
        Int16Array::new_null(records.len())
    };
    let mut columns = vec![
        ("vehicle", build_dictionary_array(&texts.vehicles, build_column(records, plate, |_| true))?, false),
        ("time", Arc::new(times.with_timezone_opt(has_zone.then_some("UTC"))), false),
    ];
    columns.extend(R::encode_columns(records, texts, header.kind)?);
    columns.push(("class", encode_classes(records, texts)?, true));
    columns.push(("utc_offset_minutes", Arc::new(offsets), true));
    columns.push(("vehicle_as_read", build_dictionary_array(&texts.plates, raw_plate_keys)?, true));
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

fn encode_classes<R: StoredRecord>(records: &[R], texts: &TextDictionaries) -> Result<ArrayRef> {
    let get_class = |record: &R| i32::from(texts.appearance_codec.get_class(record.appearance()));
    let keys = if texts.appearance_codec.has_classes() {
        build_column(records, get_class, |record| get_class(record) > 0)
    } else {
        Int32Array::new_null(records.len())
    };
    build_dictionary_array(&texts.labels[LabelKind::Class as usize], keys)
}

/// Small enough for a batch to stay in the CPU cache while it is decoded column by column.
const ROWS_PER_BATCH: usize = 8192;

/// Reads `rows` of the chunk `entry` in `directory`. The bytes that are verified are those that are decoded.
pub fn read_records<R: StoredRecord>(
    directory: &Path,
    entry: &ChunkEntry,
    rows: Range<u64>,
    indexer: &dyn TextIndexer,
) -> Result<Vec<R>> {
    let path = directory.join(&entry.file);
    decode_records(&path, read_content(&path, entry)?, rows, None, indexer)
}

/// Like [`read_records`], for those of the first `row_count` rows that satisfy `predicate`.
pub(crate) fn read_matching_records<R: StoredRecord>(
    directory: &Path,
    entry: &ChunkEntry,
    row_count: u64,
    predicate: ColumnPredicate<'_>,
    indexer: &dyn TextIndexer,
) -> Result<Vec<R>> {
    let path = directory.join(&entry.file);
    decode_records(&path, read_content(&path, entry)?, 0..row_count, Some(predicate), indexer)
}

/// Verifies the chunk `entry` in `directory`, and returns its checksum. A chunk that has none yet is decoded.
pub(crate) fn verify_file(directory: &Path, entry: &ChunkEntry, manifest: &Manifest) -> Result<Checksum> {
    let path = directory.join(&entry.file);
    let content = read_content(&path, entry)?;
    if let Some(checksum) = &entry.checksum {
        return Ok(checksum.clone());
    }
    let checksum = Checksum::from_content(&content);
    let site = manifest.build_site_catalog();
    let merger = DictionaryMerger::new(&site, &|_| false);
    let rows = 0..entry.count_records();
    let record_count = if site.kind.is_fixes() {
        decode_records::<Fix>(&path, content, rows, None, &merger)?.len()
    } else {
        decode_records::<Pass>(&path, content, rows, None, &merger)?.len()
    };
    ensure!(
        record_count as u64 == entry.count_records(),
        DamagedChunkError { path, damage: Damage::Unreadable }
    );
    Ok(checksum)
}

/// Whether the file ends with Parquet's magic number, which a truncated file does not.
pub(crate) fn has_parquet_footer(path: &Path) -> Result<bool> {
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    let mut magic = [0; 4];
    let offset = file.metadata()?.len().saturating_sub(magic.len() as u64);
    Ok(file.read_exact_at(&mut magic, offset).is_ok() && magic == *b"PAR1")
}

fn read_content(path: &Path, entry: &ChunkEntry) -> Result<Bytes> {
    let create_error = |damage| DamagedChunkError { path: path.to_owned(), damage };
    let content = fs::read(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => create_error(Damage::Missing).into(),
        _ if error.raw_os_error() == Some(EIO) => anyhow!(error).context(create_error(Damage::Unreadable)),
        // A missing permission, for example, is not damage.
        _ => anyhow!(error).context(format!("cannot read the chunk {}", path.display())),
    })?;
    if let Some(checksum) = &entry.checksum {
        checksum.verify_content(&content).map_err(create_error)?;
    }
    Ok(content.into())
}

/// With a `predicate`, `rows` must start at 0.
fn decode_records<R: StoredRecord>(
    path: &Path,
    content: Bytes,
    rows: Range<u64>,
    predicate: Option<ColumnPredicate<'_>>,
    indexer: &dyn TextIndexer,
) -> Result<Vec<R>> {
    let decode = || {
        let metadata = ArrowReaderMetadata::load(&content, Default::default())?;
        let [group] = metadata.metadata().row_groups() else {
            bail!("the file has {} row groups, not one", metadata.metadata().num_row_groups())
        };
        let row_count = group.num_rows() as u64;
        ensure!(
            row_count >= rows.end,
            "the file has {row_count} rows, but the catalogue lists at least {}",
            rows.end
        );
        let has_values = |column: &usize| {
            group.column(*column).statistics().and_then(Statistics::null_count_opt) != Some(row_count)
        };
        let columns =
            ProjectionMask::leaves(metadata.parquet_schema(), (0..group.num_columns()).filter(has_values));
        let mut count = (rows.end - rows.start) as usize;
        let mut builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(content.clone(), metadata.clone());
        let has_predicate = predicate.is_some();
        if let Some(mut predicate) = predicate {
            let selection = predicate.select_rows(&content, &metadata, count)?;
            count = selection.row_count();
            tracing::debug!(chunk = %path.display(), rows = row_count, matches = count, "chunk searched");
            if count == 0 {
                return Ok(Vec::new());
            }
            builder = builder.with_row_selection(selection);
        }
        let mut records = Vec::with_capacity(count);
        let mut dictionaries = Vec::new();
        let batches = builder.with_projection(columns).with_offset(rows.start as usize).with_limit(count);
        for batch in batches.with_batch_size(ROWS_PER_BATCH).build()? {
            let batch = if has_predicate { compact_dictionaries(&batch?)? } else { batch? };
            decode_batch(&batch, indexer, &mut dictionaries, &mut records)
                .context("its columns do not match the chunk schema")?;
        }
        Ok(records)
    };
    // The Parquet decoder can panic on a damaged chunk that has no checksum yet.
    catch_unwind(AssertUnwindSafe(decode))
        .unwrap_or_else(|_| Err(anyhow!("the Parquet decoder panicked")))
        .with_context(|| DamagedChunkError { path: path.to_owned(), damage: Damage::Unreadable })
}

fn decode_batch<R: StoredRecord>(
    batch: &RecordBatch,
    indexer: &dyn TextIndexer,
    dictionaries: &mut DictionaryCache,
    output: &mut Vec<R>,
) -> Option<()> {
    let first = output.len();
    let times = batch.column_by_name("time")?.as_primitive_opt::<TimestampMillisecondType>()?;
    output.extend(
        times.values().iter().map(|&milliseconds| R::from_instant(Instant::from_millis(milliseconds))),
    );
    let records = &mut output[first..];
    if let Some(offsets) = batch.column_by_name("utc_offset_minutes") {
        fill_from_column(records, offsets.as_primitive_opt::<Int16Type>()?, R::set_utc_offset);
    }
    let mut decoder = BatchDecoder { batch, records, indexer, dictionaries, has_skipped: false };
    batch.column_by_name("vehicle")?;
    decoder.decode_text_column("vehicle", None, R::set_plate)?;
    decoder.decode_text_column("vehicle_as_read", None, R::set_plate)?;
    R::decode_columns(&mut decoder)?;
    if decoder.has_skipped {
        output.extract_if(first.., |record| record.is_skipped()).for_each(drop);
    }
    Some(())
}
