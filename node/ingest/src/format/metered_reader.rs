//! Counts the bytes that are read, to report progress and to enforce limits.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Read};

use anyhow::Result;

use crate::limits::MAX_RECORD_BYTES;

/// A reader that passes the size of each read to a callback, which may fail the read.
pub(super) struct MeteredReader<R, F>(pub R, pub F);

impl<R: Read, F: FnMut(usize) -> Result<(), &'static str>> Read for MeteredReader<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.0.read(buffer)?;
        self.1(bytes).map(|()| bytes).map_err(io::Error::other)
    }
}

/// Limits the record size for a parser that buffers whole records. `record_bytes` counts the bytes read, and
/// the caller resets it to zero after each record.
pub(super) fn limit_record_size<'a>(
    input: impl Read + 'a,
    record_bytes: &'a Cell<usize>,
) -> impl BufRead + 'a {
    let count = move |bytes| {
        record_bytes.set(record_bytes.get() + bytes);
        if record_bytes.get() <= MAX_RECORD_BYTES {
            Ok(())
        } else {
            Err("one record is larger than the limit of 32 MiB")
        }
    };
    BufReader::with_capacity(1 << 16, MeteredReader(input, count))
}
