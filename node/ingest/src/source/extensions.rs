//! Matches the extensions of file names, which may end with that of a compression format.

use std::path::Path;

const COMPRESSION_EXTENSIONS: &str = "gz zst zstd";

/// `extensions` are separated by spaces.
fn has_extension(path: &Path, extensions: &str) -> bool {
    let mut extensions = extensions.split_whitespace();
    path.extension().is_some_and(|extension| extensions.any(|listed| extension.eq_ignore_ascii_case(listed)))
}

pub fn is_compressed(path: &Path) -> bool {
    has_extension(path, COMPRESSION_EXTENSIONS)
}

/// Returns the file name without its compression extension.
pub fn strip_compression_extension(path: &Path) -> &Path {
    Path::new(if is_compressed(path) { path.file_stem() } else { path.file_name() }.unwrap_or_default())
}

/// Whether the extension before any compression extension is among the space-separated `extensions`.
pub fn has_format_extension(path: &Path, extensions: &str) -> bool {
    has_extension(strip_compression_extension(path), extensions)
}
