//! Input limits, set far above the sizes of real files. `docs/input.md` lists them.

pub const MAX_LINE_BYTES: usize = 1 << 20;

pub const MAX_CELL_BYTES: usize = 1000;

pub const MAX_COLUMNS: usize = 4096;

/// Maximum depth of XML elements. The JSON library has the same limit.
pub const MAX_NESTING_DEPTH: usize = 128;

/// Maximum size of one JSON record, such as a whole track, and of one XML text node or tag.
pub const MAX_RECORD_BYTES: usize = 32 << 20;

/// Maximum number of nested archive and compression layers.
pub const MAX_ARCHIVE_DEPTH: usize = 4;

/// Maximum size of a workbook's shared strings, which are held in memory.
pub const MAX_WORKBOOK_TEXT_BYTES: u64 = 256 << 20;

/// Error message for a source that exceeds [`compute_decompression_limit`].
pub const DECOMPRESSION_LIMIT_ERROR: &str =
    "the file decompresses to more than the limit of 200 times its size";

/// Returns the maximum decompressed size of a source. Tables compress about tenfold; a far higher ratio
/// indicates a decompression bomb.
pub fn compute_decompression_limit(compressed_bytes: u64) -> u64 {
    (64 << 20) + compressed_bytes.saturating_mul(200)
}
