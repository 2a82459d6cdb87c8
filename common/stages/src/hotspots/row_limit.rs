//! The limit on the number of rows of a result.

use myrmex_model::Error;
use myrmex_model::format::format_thousands;

/// A row takes 16 bytes, and twice that while two partials are combined.
pub const MAX_ROWS: usize = 20_000_000;

pub fn build_row_limit_error() -> Error {
    let max_rows = format_thousands(MAX_ROWS as u64);
    Error::Invalid(format!(
        "the result would have more than {max_rows} rows: raise --cell or --slot, or narrow --from, --to or --area"
    ))
}
