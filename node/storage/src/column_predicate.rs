//! Finds the rows of a chunk by a predicate on a text column. The predicate runs once for each distinct text,
//! and a chunk whose dictionary has no match is not decoded.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{ArrayRef, DictionaryArray, RecordBatch, StringArray};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder, RowSelection};
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

pub(crate) struct ColumnPredicate<'a> {
    /// A dictionary column without nulls.
    pub column: &'static str,
    pub is_match: &'a mut dyn FnMut(&[u8]) -> bool,
}

impl ColumnPredicate<'_> {
    /// Returns the matches among the first `row_count` rows of `content`, which has one row group.
    pub fn select_rows(
        &mut self,
        content: &Bytes,
        metadata: &ArrowReaderMetadata,
        row_count: usize,
    ) -> Result<RowSelection> {
        let index = metadata.schema().index_of(self.column)?;
        let entry_matches = self.match_dictionary(content, metadata.metadata().row_group(0).column(index))?;
        if entry_matches.as_ref().is_some_and(|entry_matches| !entry_matches.contains(&true)) {
            return Ok(RowSelection::default());
        }
        let mut batches =
            ParquetRecordBatchReaderBuilder::new_with_metadata(content.clone(), metadata.clone())
                .with_projection(ProjectionMask::leaves(metadata.parquet_schema(), [index]))
                .with_limit(row_count)
                .with_batch_size(row_count)
                .build()?;
        let batch = batches.next().context("the file has no rows")??;
        let column = batch.column(0).as_dictionary_opt::<Int32Type>();
        let Some(column) = column.and_then(DictionaryArray::downcast_dict::<StringArray>) else {
            bail!("the column {} is not a dictionary of texts", self.column)
        };
        let entry_matches = entry_matches.unwrap_or_else(|| {
            column.values().iter().map(|text| (self.is_match)(text.unwrap_or_default().as_bytes())).collect()
        });
        let keys = column.keys().values().iter().enumerate();
        let ranges = keys.filter(|&(_, &key)| entry_matches[key as usize]).map(|(row, _)| row..row + 1);
        Ok(RowSelection::from_consecutive_ranges(ranges, row_count))
    }

    /// Returns whether each entry of the dictionary page matches, or `None` if the column has other texts too,
    /// as it does if its dictionary exceeded the writer's limit.
    fn match_dictionary(
        &mut self,
        content: &Bytes,
        column: &ColumnChunkMetaData,
    ) -> Result<Option<Vec<bool>>> {
        if !column.page_encoding_stats_mask().is_some_and(|mask| mask.is_only(Encoding::RLE_DICTIONARY)) {
            return Ok(None);
        }
        let mut pages =
            SerializedPageReader::new(Arc::new(content.clone()), column, column.num_values() as usize, None)?;
        let Some(Page::DictionaryPage { buf, num_values, .. }) = pages.get_next_page()? else {
            return Ok(None);
        };
        let mut entry_matches = Vec::with_capacity(buf.len().min(num_values as usize));
        // Each entry is a little-endian length and that many bytes.
        let mut remaining = &buf[..];
        while let Some((length, tail)) = remaining.split_first_chunk() {
            let entry = tail.split_at_checked(u32::from_le_bytes(*length) as usize);
            let (text, tail) = entry.context("a dictionary entry exceeds its page")?;
            entry_matches.push((self.is_match)(text));
            remaining = tail;
        }
        Ok(Some(entry_matches))
    }
}

/// Removes the dictionary entries that no row of `batch` uses, so that they need not be indexed.
pub(crate) fn compact_dictionaries(batch: &RecordBatch) -> Result<RecordBatch> {
    let compact_column = |column: &ArrayRef| -> ArrayRef {
        match column.as_dictionary_opt::<Int32Type>().and_then(DictionaryArray::downcast_dict::<StringArray>)
        {
            Some(texts) => Arc::new(DictionaryArray::<Int32Type>::from_iter(texts)),
            None => column.clone(),
        }
    };
    Ok(RecordBatch::try_new(batch.schema(), batch.columns().iter().map(compact_column).collect())?)
}

#[cfg(test)]
mod tests {
    use parquet::arrow::ArrowWriter;
    use parquet::file::properties::WriterProperties;

    use super::*;

    #[test]
    fn rows_are_found_with_and_without_a_complete_dictionary() {
        let ids = Vec::from_iter((0..5000).map(|row| format!("ID{}", row % 1500)));
        let column: ArrayRef =
            Arc::new(DictionaryArray::<Int32Type>::from_iter(ids.iter().map(String::as_str)));
        let batch = RecordBatch::try_from_iter([("vehicle", column)]).unwrap();
        for (dictionary_bytes, is_complete) in [(1 << 20, true), (100, false)] {
            let properties =
                WriterProperties::builder().set_dictionary_page_size_limit(dictionary_bytes).build();
            let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
            writer.write(&batch).unwrap();
            let content = Bytes::from(writer.into_inner().unwrap());
            let metadata = ArrowReaderMetadata::load(&content, Default::default()).unwrap();
            let mut predicate = ColumnPredicate { column: "vehicle", is_match: &mut |id| id == b"ID1400" };
            let column_metadata = metadata.metadata().row_group(0).column(0);
            assert_eq!(predicate.match_dictionary(&content, column_metadata).unwrap().is_some(), is_complete);
            let expected = RowSelection::from_consecutive_ranges([1400..1401, 2900..2901].into_iter(), 4000);
            assert_eq!(predicate.select_rows(&content, &metadata, 4000).unwrap(), expected);
        }
    }
}
