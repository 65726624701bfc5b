//! A gzip decoder that can stop between deflate blocks, and start again at such a point.
//!
//! `flate2` has no calls for that, so this uses zlib's own interface to the same library.

use std::ffi::{CStr, c_int};
use std::io::{self, BufRead};

use libz_rs_sys as zlib;

use super::members::skip_zeros;

/// How far back deflate can refer.
pub(super) const WINDOW: usize = 32 * 1024;
/// zlib's `windowBits` for deflate alone, and for deflate in a gzip member.
const RAW: c_int = -15;
const GZIP: c_int = 31;
/// A member's CRC and size.
const TRAILER: usize = 8;
/// The fields of `data_type` after a call with `Z_BLOCK`.
const UNUSED_BITS: c_int = 63;
const IS_LAST_BLOCK: c_int = 64;
const IS_BETWEEN_BLOCKS: c_int = 128;

pub(super) struct Inflater<Input> {
    /// Boxed, since zlib's state may refer to it.
    stream: Box<zlib::z_stream>,
    input: Input,
    /// Set in the member in which decoding was resumed. Its checksum cannot be verified.
    is_resumed: bool,
    has_ended: bool,
}

impl<Input: BufRead> Inflater<Input> {
    pub(super) fn new(input: Input) -> io::Result<Self> {
        Self::start(input, GZIP)
    }

    /// `input` starts with the byte that holds the bit at `position`, and `window` is the output
    /// before that.
    pub(super) fn resume(input: Input, position: u64, window: &[u8]) -> io::Result<Self> {
        let mut inflater = Self::start(input, RAW)?;
        if let used @ 1.. = (position % 8) as c_int {
            let mut byte = [0];
            inflater.input.read_exact(&mut byte)?;
            // SAFETY: the stream is initialised.
            let code = unsafe {
                zlib::inflatePrime(
                    &mut *inflater.stream,
                    8 - used,
                    c_int::from(byte[0]) >> used,
                )
            };
            inflater.check(code)?;
        }
        // SAFETY: the stream is initialised, and the pointer and the length are those of a slice.
        let code = unsafe {
            zlib::inflateSetDictionary(&mut *inflater.stream, window.as_ptr(), window.len() as _)
        };
        inflater.check(code).map(|()| inflater)
    }

    fn start(input: Input, window_bits: c_int) -> io::Result<Self> {
        let mut inflater = Self {
            stream: Box::default(),
            input,
            is_resumed: window_bits == RAW,
            has_ended: false,
        };
        let size = size_of::<zlib::z_stream>() as c_int;
        // SAFETY: the stream is a default one, and the version and the size are the library's own.
        let code = unsafe {
            zlib::inflateInit2_(
                &mut *inflater.stream,
                window_bits,
                zlib::zlibVersion(),
                size,
            )
        };
        inflater.check(code).map(|()| inflater)
    }

    fn check(&self, code: c_int) -> io::Result<()> {
        let message = match self.stream.msg {
            _ if matches!(code, zlib::Z_OK | zlib::Z_STREAM_END) => return Ok(()),
            _ if code == zlib::Z_BUF_ERROR => return Err(io::ErrorKind::UnexpectedEof.into()),
            message if message.is_null() => c"zlib has failed",
            // SAFETY: zlib's messages are static strings.
            message => unsafe { CStr::from_ptr(message) },
        };
        Err(io::Error::new(
            io::ErrorKind::InvalidData,
            message.to_string_lossy(),
        ))
    }

    pub(super) fn input(&self) -> &Input {
        &self.input
    }

    /// Decodes until `out` is full or a block ends, and returns how many bytes that gave. `None`
    /// after the last member.
    pub(super) fn step(&mut self, out: &mut [u8]) -> io::Result<Option<usize>> {
        if std::mem::take(&mut self.has_ended) {
            if std::mem::take(&mut self.is_resumed) {
                self.input.read_exact(&mut [0; TRAILER])?;
            }
            if !skip_zeros(&mut self.input)? {
                return Ok(None);
            }
            // SAFETY: the stream is initialised.
            let code = unsafe { zlib::inflateReset2(&mut *self.stream, GZIP) };
            self.check(code)?;
        }
        let stream = &mut *self.stream;
        let input = self.input.fill_buf()?;
        let [available, room] = [input.len(), out.len()].map(|len| len.min(u32::MAX as usize));
        stream.next_in = input.as_ptr();
        stream.avail_in = available as _;
        stream.next_out = out.as_mut_ptr();
        stream.avail_out = room as _;
        // SAFETY: the stream is initialised, and both buffers outlive the call.
        let code = unsafe { zlib::inflate(stream, zlib::Z_BLOCK) };
        let consumed = available - stream.avail_in as usize;
        let made = room - stream.avail_out as usize;
        self.input.consume(consumed);
        self.has_ended = code == zlib::Z_STREAM_END;
        match self.check(code) {
            // A block can end within the bits that were already taken in.
            Err(_) if code == zlib::Z_BUF_ERROR && available > 0 => Ok(Some(made)),
            outcome => outcome.map(|()| Some(made)),
        }
    }

    /// If decoding could resume here: how many bits of the consumed input are still unused.
    pub(super) fn unused_bits_at_boundary(&self) -> Option<u64> {
        let state = self.stream.data_type;
        (state & (IS_BETWEEN_BLOCKS | IS_LAST_BLOCK) == IS_BETWEEN_BLOCKS && !self.has_ended)
            .then_some((state & UNUSED_BITS) as u64)
    }

    /// The output that later blocks may refer to.
    pub(super) fn window(&self) -> Vec<u8> {
        let mut window = vec![0; WINDOW];
        let mut len = 0;
        // SAFETY: the stream is initialised, and the buffer has the largest size of a window.
        unsafe { zlib::inflateGetDictionary(&*self.stream, window.as_mut_ptr(), &mut len) };
        window.truncate(len as usize);
        window
    }
}

impl<Input> Drop for Inflater<Input> {
    fn drop(&mut self) {
        // SAFETY: nothing uses the stream after this. One that failed to start is only refused.
        unsafe { zlib::inflateEnd(&mut *self.stream) };
    }
}
