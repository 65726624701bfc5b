//! Reads gzip and bzip2 as their own tools do: concatenated members, then optional zero padding,
//! which bsdtar writes.

use std::io::{self, BufRead, BufReader, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;

const BUFFER: usize = 32 * 1024;

struct GzipMembers<Decoder, Input> {
    /// `None` after the last member.
    current: Option<Decoder>,
    start: fn(Input) -> Decoder,
    finish: fn(Decoder) -> Input,
}

pub(crate) fn gzip(input: impl Read) -> impl Read {
    members(input, GzDecoder::new, GzDecoder::into_inner)
}

pub(super) fn bzip2(input: impl Read) -> impl Read {
    members(input, BzDecoder::new, BzDecoder::into_inner)
}

fn members<Decoder: Read, R: Read>(
    input: R,
    start: fn(BufReader<R>) -> Decoder,
    finish: fn(Decoder) -> BufReader<R>,
) -> impl Read {
    GzipMembers {
        current: Some(start(BufReader::with_capacity(BUFFER, input))),
        start,
        finish,
    }
}

impl<Decoder: Read, Input: BufRead> Read for GzipMembers<Decoder, Input> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = self.current.as_mut().filter(|_| !out.is_empty()) {
            if let len @ 1.. = member.read(out)? {
                return Ok(len);
            }
            if let Some(mut input) = self.current.take().map(self.finish) {
                self.current = skip_zeros(&mut input)?.then(|| (self.start)(input));
            }
        }
        Ok(0)
    }
}

/// Skips zero bytes, and returns whether any input remains.
pub(super) fn skip_zeros(input: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let bytes = input.fill_buf()?;
        match bytes.iter().take_while(|&&byte| byte == 0).count() {
            0 => return Ok(!bytes.is_empty()),
            zeros => input.consume(zeros),
        }
    }
}
