//! shardfs shows the samples, columns and tokens of ML datasets in object storage as ordinary
//! files.
//!
//! Most people use the `shardfs` command, which mounts them. [`Reader`] reads the same paths from
//! Rust, with no mount:
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let (data, cache) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! # std::fs::write(data.path().join("train_000.bin"), [1, 0, 2, 0])?;
//! # std::fs::write(data.path().join("train_001.bin"), [3, 0])?;
//! # let (source, cache) = (data.path().to_str().unwrap(), cache.path().to_str().unwrap());
//! let reader = shardfs::Reader::open(source, ["--token-dtype", "uint16", "--cache-dir", cache])?;
//! assert_eq!(reader.list("tokens")?, ["train.bin"]);
//!
//! let tokens = reader.file("tokens/train.bin/tokens.uint16.bin")?;
//! assert_eq!(tokens.size(), 6);
//! assert_eq!(tokens.read_at(2, 4)?, [2, 0, 3, 0]);
//! # Ok(())
//! # }
//! ```

mod api;
mod archive;
mod braces;
mod cache;
mod catalog;
mod cli;
mod codec;
mod dataset;
mod encoding;
mod error;
mod fetch;
mod format;
mod fuse;
mod id;
mod index;
mod inspect;
mod journal;
mod mount;
mod order;
mod part;
mod range;
mod records;
mod scheduler;
mod shard;
mod spelling;
mod stats;
mod store;
mod table;
#[cfg(test)]
mod testing;
mod text;
mod tokens;
mod tree;
mod verify;
mod view;
mod weighted_lru;

pub use crate::api::{
    Dataset, Entry, File, FileChoice, Keyword, LoadedFile, Reader, Sample, SampleReader, Shuffle,
    TokenReader, Tokens, in_keywords,
};
pub use crate::cli::{log_to_stderr, run};
pub use crate::error::{Error, ErrorKind, Result};
