//! Reads gzip as `gzip -d` does: concatenated members, then optional zero padding, which bsdtar
//! writes.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::GzDecoder;

const BUFFER: usize = 32 * 1024;

/// Decodes concatenated gzip members. The decoder is `None` after the last member.
pub(in crate::format) struct Members<R>(Option<GzDecoder<BufReader<R>>>);

impl<R: Read> Members<R> {
    pub(in crate::format) fn new(input: R) -> Self {
        Self(Some(GzDecoder::new(BufReader::with_capacity(
            BUFFER, input,
        ))))
    }
}

impl<R: Read> Read for Members<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = self.0.as_mut().filter(|_| !out.is_empty()) {
            if let len @ 1.. = member.read(out)? {
                return Ok(len);
            }
            let has_more = skip_zeros(member.get_mut())?;
            self.0 = self
                .0
                .take()
                .filter(|_| has_more)
                .map(|ended| GzDecoder::new(ended.into_inner()));
        }
        Ok(0)
    }
}

/// Skips zero bytes, and returns whether any input remains.
fn skip_zeros(input: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let bytes = input.fill_buf()?;
        match bytes.iter().take_while(|&&byte| byte == 0).count() {
            0 => return Ok(!bytes.is_empty()),
            zeros => input.consume(zeros),
        }
    }
}
