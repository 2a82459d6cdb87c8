//! Decompresses gzip as the `gzip` program does: all members, ignoring the zeros that pad a file to a block.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::GzDecoder;

pub struct GzipReader<R> {
    /// `None` after the last member.
    member: Option<GzDecoder<BufReader<R>>>,
}

impl<R: Read> GzipReader<R> {
    pub fn new(input: R) -> Self {
        Self { member: Some(GzDecoder::new(BufReader::with_capacity(1 << 15, input))) }
    }
}

impl<R: Read> Read for GzipReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = self.member.as_mut().filter(|_| !buffer.is_empty()) {
            if let bytes @ 1.. = member.read(buffer)? {
                return Ok(bytes);
            }
            let has_next_member = skip_zeros(member.get_mut())?;
            let finished = self.member.take().filter(|_| has_next_member);
            self.member = finished.map(|member| GzDecoder::new(member.into_inner()));
        }
        Ok(0)
    }
}

/// Returns whether any input remains.
fn skip_zeros(input: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let buffered = input.fill_buf()?;
        match buffered.iter().take_while(|&&byte| byte == 0).count() {
            0 => return Ok(!buffered.is_empty()),
            zero_count => input.consume(zero_count),
        }
    }
}
