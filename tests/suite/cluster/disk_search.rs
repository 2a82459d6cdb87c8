//! Searches data directories for a vehicle, in raw bytes and in every encoding that Myrmex stores.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use myrmex_model::pseudonym_epoch::PseudonymEpoch;
use myrmex_support::keyfile;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use rusqlite::Connection;

use crate::fixtures::TestDirectory;

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// The byte patterns that identify vehicles.
pub struct DiskSearch(Vec<Vec<u8>>);

impl DiskSearch {
    /// Searches for `plates` in upper and lower case.
    pub fn for_plates(plates: &[&str]) -> Self {
        Self(
            plates
                .iter()
                .flat_map(|plate| [plate.to_uppercase().into(), plate.to_lowercase().into()])
                .collect(),
        )
    }

    /// Also searches for their pseudonyms in every epoch: as text, and as 8 bytes in both orders.
    pub fn for_vehicles(directory: &TestDirectory, plates: &[&str]) -> Self {
        let key = keyfile::read_key(&directory.get_path("key")).unwrap();
        let mut search = Self::for_plates(plates);
        for epoch in PseudonymEpoch::iter_usable(jiff::Timestamp::now()) {
            for plate in plates {
                let pseudonym = key.derive_epoch_key(epoch).pseudonymise_plate(plate).vehicle;
                let number = pseudonym.0;
                search.0.extend([
                    pseudonym.to_string().into(),
                    number.to_le_bytes().into(),
                    number.to_be_bytes().into(),
                ]);
            }
        }
        search
    }

    pub fn has_match(&self, bytes: &[u8]) -> bool {
        self.0.iter().any(|pattern| memchr::memmem::find(bytes, pattern).is_some())
    }

    /// Returns the files under `subdirectories` that have a match. A match in a compressed column of the
    /// coordinator's store is listed as `centre/coordinator.sqlite:TABLE`.
    pub fn find_locations(&self, directory: &TestDirectory, subdirectories: &[&str]) -> BTreeSet<String> {
        let mut locations = BTreeSet::new();
        for subdirectory in subdirectories {
            for file_name in directory.list_files(subdirectory) {
                let name = format!("{subdirectory}/{file_name}");
                let path = directory.get_path(&name);
                if path.is_dir() {
                    locations.extend(self.find_locations(directory, &[&name]));
                    continue;
                }
                // A server may have deleted a temporary file since the listing.
                let bytes = fs::read(&path).unwrap_or_default();
                let is_in_parquet =
                    || name.ends_with(".parquet") && self.has_match(&read_parquet_texts(&path));
                if self.has_match(&bytes) || self.has_match(&decompress_frames(&bytes)) || is_in_parquet() {
                    locations.insert(name.clone());
                }
                for (table, column) in [("file", "packed"), ("reply", "partial")] {
                    if file_name == "coordinator.sqlite"
                        && self.has_match(&read_compressed_column(&path, table, column))
                    {
                        locations.insert(format!("{name}:{table}"));
                    }
                }
            }
        }
        locations
    }
}

/// Decompresses a zstd frame at every offset that begins one, as far as it is intact.
fn decompress_frames(bytes: &[u8]) -> Vec<u8> {
    let mut decompressed = Vec::new();
    for offset in memchr::memmem::find_iter(bytes, &ZSTD_MAGIC) {
        let _ = zstd::Decoder::new(&bytes[offset..]).unwrap().single_frame().read_to_end(&mut decompressed);
    }
    decompressed
}

fn read_compressed_column(path: &Path, table: &str, column: &str) -> Vec<u8> {
    let db = Connection::open(path).unwrap();
    let mut statement = db.prepare(&format!("SELECT {column} FROM {table} ORDER BY rowid")).unwrap();
    let blobs = statement.query_map([], |row| row.get::<_, Vec<u8>>(0)).unwrap().map(Result::unwrap);
    blobs.filter(|blob| !blob.is_empty()).flat_map(|blob| zstd::decode_all(&blob[..]).unwrap()).collect()
}

fn read_parquet_texts(path: &Path) -> Vec<u8> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(File::open(path).unwrap(), options);
    let batches: Vec<RecordBatch> = reader.unwrap().build().unwrap().map(Result::unwrap).collect();
    let columns =
        batches.iter().flat_map(RecordBatch::columns).filter_map(|column| column.as_string_opt::<i32>());
    let texts = columns.flat_map(|column| (0..column.len()).map(|index| column.value(index)));
    texts.collect::<Vec<_>>().join("\n").into()
}
