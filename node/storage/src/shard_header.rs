//! The properties of a whole shard, and the file names and hashes that derive from them.

use myrmex_model::part::Part;
use myrmex_model::record::{RecordKind, normalise_label};
use myrmex_model::spelling::{fold_label, fold_plate};
use myrmex_model::time::LocalTime;
use myrmex_model::vehicle::normalise_plate;

/// The row of the table `shard`; the `schema*.sql` files explain its fields.
#[derive(Clone, Debug, Default)]
pub struct ShardHeader {
    pub kind: RecordKind,
    pub zone: Option<String>,
    pub part: Option<Part>,
    /// Zero before the first commit.
    pub revision: u64,
    pub deletion_epoch: String,
    pub salt: String,
    pub pruned_before: Option<LocalTime>,
    pub has_legacy_ids: bool,
}

impl ShardHeader {
    /// Returns a copy with the revision incremented.
    pub fn with_next_revision(&self) -> Self {
        Self { revision: self.revision + 1, ..self.clone() }
    }

    /// Returns the name of a file that this revision adds.
    pub fn format_file_name(&self, stem: &str, extension: &str) -> String {
        format!("{stem}_r{}.{extension}", self.revision)
    }

    /// `part` is the 0-based index among this revision's chunks that begin on the date of `first_time`.
    pub fn format_chunk_name(&self, first_time: LocalTime, part: usize) -> String {
        self.format_file_name(&format!("{}_{}", first_time.to_civil_time().date(), part + 1), "parquet")
    }

    /// Returns the key that assigns a vehicle's fixes to a part. It is constant for the life of a shard, or
    /// a file that is ingested again would be stored at two parts.
    pub fn get_vehicle_part_key(&self, raw_plate: &str) -> String {
        if self.has_legacy_ids { fold_plate(raw_plate) } else { normalise_plate(raw_plate) }
    }

    /// Like `get_vehicle_part_key`, for the passes of a checkpoint.
    pub fn get_checkpoint_part_key(&self, name: &str) -> String {
        if self.has_legacy_ids { fold_label(name) } else { normalise_label(name) }
    }

    /// Returns a salted hash, for a text that the catalogue must recognize but not store.
    pub fn hash_text(&self, text: &str) -> String {
        blake3::keyed_hash(blake3::hash(self.salt.as_bytes()).as_bytes(), text.as_bytes()).to_hex()[..32]
            .into()
    }
}

/// The stored zone of times that have a UTC offset and were read without `--timezone`.
pub const OFFSETS_AS_WRITTEN: &str = "offsets as written";
