mod array_record;
mod arrow;
mod jsonl;
mod mds;
mod parquet;
mod records;
mod tar;
mod tfrecord;

/// The parts of `format::shared` that do no I/O.
#[path = "../../../src/format/shared"]
mod shared {
    pub(super) mod encoding;
    pub(super) mod files {
        pub(crate) mod magic;
        pub(crate) mod names;
    }
    pub(super) mod records {
        mod cells;
        mod split;

        pub(in crate::format) use self::cells::Cells;
        pub(in crate::format) use self::split::{LARGEST_RECORD, Piece, Split};
    }
    pub(super) mod table {
        mod class_labels;

        pub(in crate::format) use self::class_labels::FEATURES_KEY;
    }
}

use self::shared::encoding::npy;
use self::shared::files::names;

pub use self::array_record::riegeli_chunk;
pub use self::arrow::arrow_stream;
pub use self::jsonl::json_lines;
pub use self::mds::mds_sample;
pub use self::parquet::parquet_thrift;
pub use self::tar::{tar_header, tar_sidecar};
pub use self::tfrecord::tfrecord;
