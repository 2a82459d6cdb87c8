//! Classifies files by name, and derives vehicle ids from paths.

use std::path::Path;

use encoding_rs::Encoding;

use super::extensions::{has_format_extension, is_compressed, strip_compression_extension};
use super::unsupported_formats::UnsupportedFormat;
use crate::schema::roles::PathPart;

const RECORD_EXTENSIONS: &str = "csv tsv parquet geoparquet gpx kml kmz tcx nmea nma geojson geojsonl geojsons jsonl \
                                 ndjson mfjson plt xlsx xlsm xls zip tar tgz sqlite sqlite3";

/// Extensions that non-tabular files, such as licences and notes, also use.
const GENERIC_EXTENSIONS: &str = "txt dat tab json xml db";

/// The cause that is reported for a file for which [`classify_file`] returns `None`.
pub const UNKNOWN_EXTENSION_NOTICE: &str = "the extension is unknown; give such a file by name to read it";

/// Returns the file name without its compression and format extensions.
pub fn get_stem(path: &Path) -> String {
    strip_compression_extension(path).file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// Classifies a file in a directory or archive: `None` if it is skipped, `Some(true)` if it may not be a
/// table, `Some(false)` if it must be one.
pub fn classify_file(path: &Path) -> Option<bool> {
    if has_format_extension(path, RECORD_EXTENSIONS) {
        return Some(false);
    }
    let is_possible_table = has_format_extension(path, GENERIC_EXTENSIONS) || is_compressed(path);
    (is_possible_table || UnsupportedFormat::from_extension(path).is_some()).then_some(true)
}

/// Decodes the bytes of a path whose names may be in the `encoding` of the files' content. Invalid bytes are
/// escaped, so that distinct names stay distinct.
pub fn decode_path(path: &[u8], encoding: Option<&'static Encoding>) -> String {
    let decode_name = |name: &[u8]| {
        // Some GBK and Shift JIS names are also valid UTF-8, of characters that those encodings lack.
        let is_plausible = |text: &str| {
            encoding.is_none_or(|encoding| encoding.is_single_byte() || !encoding.encode(text).2)
        };
        let decoded =
            encoding.filter(|_| !str::from_utf8(name).is_ok_and(is_plausible)).and_then(|encoding| {
                encoding.output_encoding().decode_without_bom_handling_and_without_replacement(name)
            });
        decoded.map_or_else(
            || {
                name.utf8_chunks()
                    .flat_map(|chunk| [chunk.valid().to_owned(), chunk.invalid().escape_ascii().to_string()])
                    .collect()
            },
            String::from,
        )
    };
    path.split(|&byte| byte == b'/').map(decode_name).collect::<Vec<String>>().join("/")
}

pub fn is_checkpoint_file(path: &Path) -> bool {
    get_stem(path).eq_ignore_ascii_case("checkpoints")
}

/// Matches hidden files, lock files of office programs, macOS metadata in archives, the uncommitted output
/// and markers of Spark and Hadoop, and the files that SQLite reads together with their database.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '~'])
        || ["__MACOSX", "_temporary", "_spark_metadata", "_SUCCESS"].contains(&name)
        || (name.rsplit_once('-')).is_some_and(|(database, suffix)| {
            ["wal", "shm", "journal"].contains(&suffix)
                && has_format_extension(Path::new(database), "db sqlite sqlite3")
        })
}

/// Returns the vehicle id that the component `part` of `path` gives.
pub fn derive_vehicle_id(path: &Path, part: PathPart) -> String {
    match part {
        PathPart::File => get_stem(path),
        PathPart::Directory => {
            let absolute = std::path::absolute(path).unwrap_or_default();
            // GeoLife stores a person's tracks in 000/Trajectory/.
            let mut directories =
                absolute.iter().rev().skip(1).filter(|directory| *directory != "Trajectory");
            directories.next().unwrap_or_default().to_string_lossy().into_owned()
        }
    }
}
