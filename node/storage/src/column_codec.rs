//! Converts between record fields and the Arrow columns of a chunk.

use std::sync::Arc;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, DictionaryArray, Int32Array, PrimitiveArray, RecordBatch,
    StringArray,
};
use myrmex_model::appearance::AppearanceCodec;

use crate::label_kind::LabelKind;

/// The index of a text whose records are skipped.
pub(crate) const SKIPPED_INDEX: u32 = u32::MAX;

/// The dictionaries that the plate and label indexes of records refer to.
pub struct TextDictionaries {
    /// Normalised ids, by plate index.
    pub(crate) vehicles: ArrayRef,
    /// Raw ids, by plate index.
    pub(crate) plates: ArrayRef,
    pub(crate) is_normalised: Vec<bool>,
    pub(crate) labels: [ArrayRef; LabelKind::COUNT],
    pub(crate) appearance_codec: AppearanceCodec,
}

impl TextDictionaries {
    /// Each of `plates` is a normalised and a raw id. `labels` is indexed by [`LabelKind`].
    pub fn new(plates: &[(String, String)], labels: [Vec<&str>; LabelKind::COUNT]) -> Self {
        Self {
            vehicles: Arc::new(StringArray::from_iter_values(plates.iter().map(|(vehicle, _)| vehicle))),
            plates: Arc::new(StringArray::from_iter_values(plates.iter().map(|(_, raw_plate)| raw_plate))),
            is_normalised: plates.iter().map(|(vehicle, raw_plate)| vehicle == raw_plate).collect(),
            appearance_codec: AppearanceCodec::new(labels[LabelKind::Class as usize].len()),
            labels: labels.map(|names| Arc::new(StringArray::from(names)) as ArrayRef),
        }
    }
}

pub(crate) fn build_dictionary_array(values: &ArrayRef, keys: Int32Array) -> Result<ArrayRef> {
    Ok(Arc::new(DictionaryArray::try_new(keys, values.clone())?))
}

pub(crate) fn build_column<R, T: ArrowPrimitiveType>(
    records: &[R],
    value: impl Fn(&R) -> T::Native,
    is_known: impl Fn(&R) -> bool,
) -> PrimitiveArray<T> {
    let nulls = (!records.iter().all(&is_known)).then(|| records.iter().map(is_known).collect());
    PrimitiveArray::new(records.iter().map(value).collect::<Vec<_>>().into(), nulls)
}

/// Maps the texts of a chunk to indexes. A record with a text that maps to `None` is skipped.
pub trait TextIndexer {
    fn index_plates(&self, raw_plates: &[&str]) -> Vec<Option<u32>>;

    fn index_label(&self, label: LabelKind, name: &str) -> Option<u32>;

    /// Packs the indexes of a colour and a class. The default suits an indexer that maps every class to 0.
    fn get_appearance_codec(&self) -> AppearanceCodec {
        AppearanceCodec::new(1)
    }
}

/// Each column's name, dictionary and mapped indexes. All batches of a chunk usually share a dictionary.
pub(crate) type DictionaryCache = Vec<(&'static str, ArrayRef, Vec<u32>)>;

/// Decodes the columns of one batch into `records`.
pub struct BatchDecoder<'a, R> {
    pub(crate) batch: &'a RecordBatch,
    pub(crate) records: &'a mut [R],
    pub(crate) indexer: &'a dyn TextIndexer,
    pub(crate) dictionaries: &'a mut DictionaryCache,
    pub(crate) has_skipped: bool,
}

impl<R> BatchDecoder<'_, R> {
    /// Decodes the dictionary column `name`, which holds labels of kind `label`, or plates if that is `None`.
    pub(crate) fn decode_text_column(
        &mut self,
        name: &'static str,
        label: Option<LabelKind>,
        set: impl Fn(&mut R, u32),
    ) -> Option<()> {
        let Some(column) = self.batch.column_by_name(name) else { return Some(()) };
        let column = column.as_dictionary_opt::<Int32Type>()?;
        let is_same = |(cached_name, texts, _): &(&str, ArrayRef, _)| {
            *cached_name == name && texts.to_data().ptr_eq(&column.values().to_data())
        };
        if !self.dictionaries.iter().any(is_same) {
            let texts: Vec<&str> =
                column.values().as_string_opt::<i32>()?.iter().map(Option::unwrap_or_default).collect();
            let indexes = match label {
                Some(label) => texts.iter().map(|text| self.indexer.index_label(label, text)).collect(),
                None => self.indexer.index_plates(&texts),
            };
            self.dictionaries.retain(|(cached_name, ..)| *cached_name != name);
            self.dictionaries.push((
                name,
                column.values().clone(),
                indexes.into_iter().map(|index| index.unwrap_or(SKIPPED_INDEX)).collect(),
            ));
        }
        let (.., indexes) = self.dictionaries.iter().find(|(cached_name, ..)| *cached_name == name)?;
        let mut has_skipped = false;
        fill_from_column(self.records, column.keys(), |record, key| {
            has_skipped |= indexes[key as usize] == SKIPPED_INDEX;
            set(record, indexes[key as usize]);
        });
        self.has_skipped |= has_skipped;
        Some(())
    }
}

/// Calls `set` with each record and its value in `column`, except where that is null.
pub(crate) fn fill_from_column<R, T: ArrowPrimitiveType>(
    records: &mut [R],
    column: &PrimitiveArray<T>,
    mut set: impl FnMut(&mut R, T::Native),
) {
    match column.nulls() {
        None => records.iter_mut().zip(column.values()).for_each(|(record, &value)| set(record, value)),
        Some(nulls) => nulls.valid_indices().for_each(|row| set(&mut records[row], column.value(row))),
    }
}
