mod array_record;
mod arrow;
#[path = "../../../src/format/json_text.rs"]
mod json_text;
mod jsonl;
#[path = "../../../src/format/magic.rs"]
mod magic;
mod mds;
#[path = "../../../src/format/names.rs"]
mod names;
#[path = "../../../src/format/npy.rs"]
mod npy;
mod parquet;
#[path = "../../../src/format/partitions.rs"]
mod partitions;
mod records;
mod tar;
mod tfrecord;
#[path = "../../../src/format/varint.rs"]
mod varint;

pub use self::array_record::riegeli_chunk;
pub use self::arrow::arrow_stream;
pub use self::jsonl::json_lines;
pub use self::mds::mds_sample;
pub use self::parquet::parquet_thrift;
pub use self::tar::{tar_header, tar_sidecar};
pub use self::tfrecord::tfrecord;
