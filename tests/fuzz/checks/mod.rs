mod array_record;
mod arrow;
mod avro;
mod iceberg;
mod jsonl;
mod lance;
mod mds;
mod parquet;
mod recordio;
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
        pub(in crate::format) use self::split::{LARGEST_RECORD, Piece, Split, numbers_by_line};
    }
    pub(super) mod snapshot {
        pub(in crate::format) mod bitmaps;
        mod constant;
        mod mapping;

        pub(in crate::format) use self::constant::Constant;
        pub(in crate::format) use self::mapping::Mapping;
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
pub use self::avro::avro;
pub use self::iceberg::iceberg;
pub use self::jsonl::json_lines;
pub use self::lance::lance_file;
pub use self::mds::mds_sample;
pub use self::parquet::parquet_thrift;
pub use self::recordio::recordio;
pub use self::tar::{tar_header, tar_sidecar};
pub use self::tfrecord::tfrecord;
