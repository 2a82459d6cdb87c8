//! Interns the plates and labels of one ingest, and then renumbers them in sorted order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use anyhow::{Result, ensure};
use myrmex_model::appearance::{AppearanceCodec, MAX_APPEARANCES};
use myrmex_model::collections::Interner;
use myrmex_model::record::normalise_label;
use myrmex_model::spelling::strip_spreadsheet_syntax;
use myrmex_model::vehicle::normalise_plate;
use myrmex_storage::{LabelKind, StoredRecord, TextDictionaries, TextIndexer};
use myrmex_support::lock_mutex;
use rayon::prelude::*;

/// The shard's labels by key, indexed by [`LabelKind`].
type StoredNames = [BTreeMap<String, String>; LabelKind::COUNT];

/// Assigns ids in order of first occurrence. Shared by the parser threads.
#[derive(Default)]
pub struct Dictionary {
    plates: Mutex<Interner<String>>,
    labels: [Mutex<Interner<String>>; LabelKind::COUNT],
    /// Pairs of a colour id and a class id.
    appearances: Mutex<Interner<(u32, u32)>>,
}

fn intern_text(texts: &Mutex<Interner<String>>, text: &str) -> u32 {
    lock_mutex(texts).intern(text.to_owned())
}

impl Dictionary {
    pub fn intern_plate(&self, raw_plate: &str) -> u32 {
        intern_text(&self.plates, raw_plate)
    }

    pub fn intern_label(&self, label: LabelKind, name: &str) -> u32 {
        intern_text(&self.labels[label as usize], name)
    }

    /// Returns an id for the pair. The id 0 is reserved for a record with neither, which needs no lookup.
    pub fn intern_appearance(&self, colour: &str, class: &str) -> u16 {
        let ids = (self.intern_label(LabelKind::Colour, colour), self.intern_label(LabelKind::Class, class));
        (lock_mutex(&self.appearances).intern(ids) + 1) as u16
    }

    /// Fails if the colours and classes of this ingest and the shard do not fit in an appearance.
    pub fn validate_appearances(&self, stored_names: &StoredNames) -> Result<()> {
        let [colour_count, class_count] = [LabelKind::Colour, LabelKind::Class].map(|label| {
            let mut keys = BTreeSet::from_iter(stored_names[label as usize].keys().cloned());
            keys.extend(lock_mutex(&self.labels[label as usize]).keys().map(|name| normalise_label(name)));
            keys.remove("");
            keys.len()
        });
        ensure!(
            (colour_count + 1) * (class_count + 1) <= MAX_APPEARANCES
                && lock_mutex(&self.appearances).len() <= MAX_APPEARANCES,
            "{colour_count} colours and {class_count} vehicle classes make over 65,000 combinations: name the right \
             columns, or give --columns class=@none to ignore the class"
        );
        Ok(())
    }

    pub fn count_distinct(&self, label: LabelKind) -> usize {
        lock_mutex(&self.labels[label as usize]).len()
    }

    /// Sorts the entries. A label in `stored_names` keeps its spelling; a new one gets the first in sort order.
    pub fn build_sorted(&self, stored_names: &StoredNames) -> SortedDictionary {
        let texts = std::mem::take(&mut *lock_mutex(&self.plates));
        let mut plates: Vec<_> = texts
            .into_keys()
            .into_par_iter()
            .enumerate()
            .map(|(id, raw_plate)| ((normalise_plate(&raw_plate), raw_plate), id as u32))
            .collect();
        plates.par_sort_unstable();
        let mut plate_ranks = vec![0; plates.len()];
        let mut vehicles = Vec::<u32>::with_capacity(plates.len());
        for (rank, ((vehicle, _), id)) in plates.iter().enumerate() {
            plate_ranks[*id as usize] = rank as u32;
            let is_same_vehicle = rank > 0 && plates[rank - 1].0.0 == *vehicle;
            vehicles.push(if is_same_vehicle { vehicles[rank - 1] } else { rank as u32 });
        }
        let labels = LabelKind::ALL.map(|label| {
            SortedLabels::new(label, &lock_mutex(&self.labels[label as usize]), &stored_names[label as usize])
        });
        let plates: Vec<(String, String)> = plates.into_iter().map(|(texts, _)| texts).collect();
        let [.., colours, classes] = &labels;
        let appearance_codec = AppearanceCodec::new(classes.names.len());
        let pack_ranks = |&(colour, class): &(u32, u32)| {
            let [colour, class] = [colours.ranks[colour as usize], classes.ranks[class as usize]];
            u32::from(appearance_codec.pack_indexes(colour as u16, class as u16))
        };
        let appearances =
            std::iter::once(0).chain(lock_mutex(&self.appearances).keys().map(pack_ranks)).collect();
        SortedDictionary { plates, plate_ranks, vehicles, labels, appearances, appearance_codec }
    }
}

pub struct SortedDictionary {
    /// Sorted pairs of normalised and raw plate.
    pub plates: Vec<(String, String)>,
    plate_ranks: Vec<u32>,
    /// For each plate index, the index of the first plate of the same vehicle.
    pub vehicles: Vec<u32>,
    pub labels: [SortedLabels; LabelKind::COUNT],
    /// By the id that [`Dictionary::intern_appearance`] returned.
    appearances: Vec<u32>,
    pub appearance_codec: AppearanceCodec,
}

pub struct SortedLabels {
    /// Sorted pairs of key and name. For an optional label, the first entry is the empty string.
    pub names: Vec<(String, String)>,
    ranks: Vec<u32>,
}

impl SortedLabels {
    fn new(label: LabelKind, texts: &Interner<String>, stored_names: &BTreeMap<String, String>) -> Self {
        let raw_texts =
            texts.keys().map(|name| (normalise_label(name), strip_spreadsheet_syntax(name).to_owned()));
        let mut names: Vec<(String, String)> =
            raw_texts.chain((label != LabelKind::Checkpoint).then(Default::default)).collect();
        names.sort_unstable();
        names.dedup_by(|a, b| a.0 == b.0);
        for (key, name) in &mut names {
            *name = stored_names.get(key).unwrap_or(name).clone();
        }
        let mut sorted = Self { names, ranks: Vec::new() };
        sorted.ranks = texts.keys().map(|name| sorted.find_rank(name).unwrap_or(0)).collect();
        sorted
    }

    fn find_rank(&self, name: &str) -> Option<u32> {
        let key = normalise_label(name);
        self.names.binary_search_by(|(listed, _)| listed.cmp(&key)).ok().map(|rank| rank as u32)
    }
}

impl SortedDictionary {
    pub fn to_texts(&self) -> TextDictionaries {
        TextDictionaries::new(
            &self.plates,
            self.labels.each_ref().map(|labels| labels.names.iter().map(|(_, name)| name.as_str()).collect()),
        )
    }

    /// Appends `records` to `output`, with the ids of [`Dictionary`] replaced by sorted ranks.
    pub fn renumber_records<R: StoredRecord>(&self, records: &[R], output: &mut Vec<R>) {
        let [checkpoints, directions, ..] = &self.labels;
        let ranks = [&checkpoints.ranks[..], &directions.ranks, &self.appearances];
        output.extend(records.iter().map(|record| {
            let mut renumbered = record.remap_labels(ranks);
            renumbered.set_plate(self.plate_ranks[record.plate() as usize]);
            renumbered
        }));
    }
}

/// Selects the stored records whose plate and labels also occur in this ingest. No others can be duplicates.
impl TextIndexer for SortedDictionary {
    fn index_plates(&self, raw_texts: &[&str]) -> Vec<Option<u32>> {
        let find = |raw_plate: &&str| {
            let vehicle = normalise_plate(raw_plate);
            self.plates.binary_search_by(|(listed, _)| listed.cmp(&vehicle)).ok().map(|rank| rank as u32)
        };
        raw_texts.iter().map(find).collect()
    }

    fn index_label(&self, label: LabelKind, name: &str) -> Option<u32> {
        // A duplicate may differ in its class.
        self.labels[label as usize].find_rank(name).or((label == LabelKind::Class).then_some(0))
    }

    fn get_appearance_codec(&self) -> AppearanceCodec {
        self.appearance_codec
    }
}
