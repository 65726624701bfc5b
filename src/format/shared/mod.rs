//! What formats share. None of these folders is a file format.
//!
//! | Folder | Shared by |
//! |---|---|
//! | `archive` | Formats that store named members: tar, zip |
//! | `records` | Formats that store records in sequence: MDS, TFRecord, ArrayRecord, JSON Lines, Avro, RecordIO |
//! | `table` | Formats that store columns: Parquet, Arrow, Lance |
//! | `snapshot` | Formats that keep versions of a table in a folder: Delta, Iceberg, Lance |
//! | `tokens` | Formats that can be part of a token series |
//! | `codecs` | Formats whose shards may be compressed as a whole |
//! | `shard`, `files`, `encoding`, `check` | All of them |

pub(super) mod archive;
pub(super) mod check;
pub(super) mod codecs;
pub(super) mod encoding;
pub(super) mod files;
pub(super) mod records;
pub(super) mod shard;
pub(super) mod snapshot;
pub(super) mod table;
pub(super) mod tokens;
