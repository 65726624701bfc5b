//! The ways in which a member can be compressed.

use std::io::{self, Read};

use deflate64::Deflate64Decoder;
use flate2::read::DeflateDecoder;
use lzma_rust2::LzmaReader;
use rawzip::CompressionMethod;

use crate::codec::{Codec, LARGEST_WINDOW};
use crate::range::MIB;

/// The largest window that 7-Zip's and xz's presets use.
const USUAL_WINDOW: u64 = 64 * MIB;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    Stored,
    Deflate,
    Deflate64,
    Lzma,
    Stream(Codec),
}

impl Method {
    pub(super) fn of(method: CompressionMethod) -> Option<Self> {
        Some(match method {
            CompressionMethod::STORE => Self::Stored,
            CompressionMethod::DEFLATE => Self::Deflate,
            CompressionMethod::DEFLATE64 => Self::Deflate64,
            CompressionMethod::LZMA => Self::Lzma,
            CompressionMethod::BZIP2 => Self::Stream(Codec::Bzip2),
            CompressionMethod::XZ => Self::Stream(Codec::Xz),
            CompressionMethod::ZSTD | CompressionMethod::ZSTD_DEPRECATED => {
                Self::Stream(Codec::Zstd)
            }
            _ => return None,
        })
    }

    /// Estimates the decoder's memory for a member of `size` bytes.
    pub(super) fn memory(self, size: u64) -> u64 {
        match self {
            Self::Stored | Self::Deflate | Self::Deflate64 => MIB / 4,
            Self::Lzma | Self::Stream(_) => 4 * MIB + size.min(USUAL_WINDOW),
        }
    }

    pub(super) fn decoder(
        self,
        mut input: impl Read + 'static,
        size: u64,
    ) -> io::Result<Box<dyn Read>> {
        Ok(match self {
            Self::Stored => Box::new(input),
            Self::Deflate => Box::new(DeflateDecoder::new(input)),
            Self::Deflate64 => Box::new(Deflate64Decoder::new(input)),
            Self::Stream(codec) => codec.decoder(input)?,
            Self::Lzma => {
                // The SDK's version and the properties' length come first.
                let mut header = [0; 9];
                input.read_exact(&mut header)?;
                let [_, _, _, _, properties, window @ ..] = header;
                let window = u32::from_le_bytes(window).min(size.min(LARGEST_WINDOW) as u32);
                let input = io::BufReader::new(input);
                Box::new(LzmaReader::new_with_props(
                    input, size, properties, window, None,
                )?)
            }
        })
    }
}
