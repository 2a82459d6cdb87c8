//! Recognises common formats that are not read, so that a message can name them.

use std::path::Path;

use super::extensions::has_format_extension;

pub struct UnsupportedFormat {
    description: &'static str,
    /// Separated by spaces.
    extensions: &'static str,
    /// Offsets with the bytes that are found there. Any one identifies the format.
    signatures: &'static [(usize, &'static [u8])],
    advice: &'static str,
    /// Whether such a file beside other input probably holds records, so that skipping it would lose them.
    /// Documents and maps usually only accompany the records.
    pub holds_records: bool,
}

const UNPACK: &str = "unpack it or repack it with gzip, zstd or zip";
const EXPORT: &str = "convert it to CSV or Parquet";

const fn define_records(
    description: &'static str,
    extensions: &'static str,
    signatures: &'static [(usize, &'static [u8])],
    advice: &'static str,
) -> UnsupportedFormat {
    UnsupportedFormat { description, extensions, signatures, advice, holds_records: true }
}

const fn define_document(
    description: &'static str,
    extensions: &'static str,
    signatures: &'static [(usize, &'static [u8])],
) -> UnsupportedFormat {
    UnsupportedFormat {
        description,
        extensions,
        signatures,
        advice: "convert any records in it to CSV",
        holds_records: false,
    }
}

static FORMATS: [UnsupportedFormat; 22] = [
    define_records("compressed with xz", "xz txz", &[(0, b"\xfd7zXZ")], UNPACK),
    define_records("compressed with bzip2", "bz2 tbz2", &[(4, b"1AY&SY")], UNPACK),
    define_records("compressed with LZ4", "lz4", &[(0, b"\x04\x22\x4d\x18")], UNPACK),
    define_records("a 7-Zip archive", "7z", &[(0, b"7z\xbc\xaf")], UNPACK),
    define_records("a RAR archive", "rar", &[(0, b"Rar!")], UNPACK),
    define_records("a Garmin FIT file", "fit", &[(8, b".FIT")], "convert it to GPX"),
    define_records("an IGC flight log", "igc", &[], "convert it to GPX"),
    define_records("an ORC file", "orc", &[], EXPORT),
    define_records("an Avro file", "avro", &[(0, b"Obj\x01")], EXPORT),
    define_records("an Arrow IPC (Feather) file", "arrow arrows feather", &[(0, b"ARROW1\0")], EXPORT),
    define_records(
        "a protobuf message, such as a GTFS-realtime feed",
        "pb protobuf",
        &[],
        "convert it to JSON",
    ),
    define_records(
        "an OpenDocument spreadsheet",
        "ods",
        &[(38, b"application/vnd.oasis.opendocument.spreadsheet")],
        "save it as .xlsx or CSV",
    ),
    define_records("an Excel binary workbook", "xlsb", &[], "save it as .xlsx or CSV"),
    define_document("part of a Shapefile", "shp shx prj cpg", &[(0, b"\0\0\x27\x0a")]),
    define_document("a dBASE table", "dbf", &[]),
    define_document("a GeoPackage", "gpkg", &[(68, b"GPKG")]),
    define_document("a FlatGeobuf file", "fgb", &[(0, b"fgb\x03")]),
    define_document(
        "an HDF5 or NetCDF file",
        "h5 hdf5 nc",
        &[(0, b"\x89HDF"), (0, b"CDF\x01"), (0, b"CDF\x02")],
    ),
    define_document("an Access database", "mdb accdb", &[(4, b"Standard Jet DB"), (4, b"Standard ACE DB")]),
    define_document("a DuckDB database", "duckdb", &[(8, b"DUCK")]),
    define_document("a PDF document", "pdf", &[(0, b"%PDF-")]),
    define_document("a Word or PowerPoint document", "doc docx ppt pptx", &[]),
];

impl UnsupportedFormat {
    pub fn from_extension(path: &Path) -> Option<&'static Self> {
        FORMATS.iter().find(|format| has_format_extension(path, format.extensions))
    }

    /// `magic` is the first bytes of the file at `path`.
    pub fn detect(path: &Path, magic: &[u8]) -> Option<&'static Self> {
        let is_present = |&(offset, bytes): &(usize, &[u8])| {
            magic.get(offset..).is_some_and(|rest| rest.starts_with(bytes))
        };
        // A signature after the start could be a word in a table, or in the name of a tar archive's member.
        let is_binary = (magic.contains(&0)
            || str::from_utf8(magic).is_err_and(|error| error.error_len().is_some()))
            && magic.get(257..) != Some(b"ustar");
        let by_signature = FORMATS.iter().find(|format| {
            format.signatures.iter().any(|signature| (signature.0 == 0 || is_binary) && is_present(signature))
        });
        by_signature.or_else(|| Self::from_extension(path))
    }

    pub fn format_message(&self) -> String {
        format!("this is {}, which Myrmex does not read: {}", self.description, self.advice)
    }
}
