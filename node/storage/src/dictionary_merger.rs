//! Merges the dictionaries of several chunks, so that a text has the same index in all of them.

use std::sync::Mutex;

use foldhash::HashMap;
use myrmex_engine::SiteCatalog;
use myrmex_model::appearance::AppearanceCodec;
use myrmex_model::record::normalise_label;
use myrmex_support::lock_mutex;

use crate::column_codec::TextIndexer;
use crate::label_kind::LabelKind;
use crate::parse_cache::ParseCache;

pub(crate) struct DictionaryMerger<'a> {
    /// Whether to skip the records of a raw plate.
    is_skipped: &'a (dyn Fn(&str) -> bool + Sync),
    /// By key, since an older chunk may spell a label otherwise than the catalogue.
    labels: [HashMap<String, u32>; LabelKind::COUNT],
    appearance_codec: AppearanceCodec,
    /// The index of each raw plate (`None` if it is skipped), and the raw plates by index.
    plates: Mutex<(ParseCache<Option<u32>>, Vec<String>)>,
}

impl<'a> DictionaryMerger<'a> {
    pub(crate) fn new(site: &SiteCatalog, is_skipped: &'a (dyn Fn(&str) -> bool + Sync)) -> Self {
        let checkpoints =
            site.checkpoints.iter().map(|checkpoint| normalise_label(&checkpoint.name)).zip(0..).collect();
        let index_names =
            |names: &[String]| names.iter().map(|name| normalise_label(name)).zip(0..).collect();
        Self {
            is_skipped,
            labels: [
                checkpoints,
                index_names(&site.directions),
                index_names(&site.colours),
                index_names(&site.classes),
            ],
            appearance_codec: site.get_appearance_codec(),
            plates: Mutex::default(),
        }
    }

    /// Returns the raw plates by index.
    pub(crate) fn into_raw_plates(self) -> Vec<String> {
        std::mem::take(&mut lock_mutex(&self.plates).1)
    }
}

impl TextIndexer for DictionaryMerger<'_> {
    fn index_plates(&self, raw_plates: &[&str]) -> Vec<Option<u32>> {
        let (indexes, known_plates) = &mut *lock_mutex(&self.plates);
        indexes.get_or_parse_all(raw_plates, |&raw_plate| {
            (!(self.is_skipped)(raw_plate)).then(|| {
                known_plates.push(raw_plate.to_owned());
                known_plates.len() as u32 - 1
            })
        })
    }

    fn get_appearance_codec(&self) -> AppearanceCodec {
        self.appearance_codec
    }

    fn index_label(&self, label: LabelKind, name: &str) -> Option<u32> {
        self.labels[label as usize].get(&normalise_label(name)).copied()
    }
}
