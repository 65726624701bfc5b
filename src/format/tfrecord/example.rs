//! A `tf.train.Example`'s features as cells. Does no I/O.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{Message, Oneof};

use crate::encoding::npy::Dtype;
use crate::records::Cells;

#[derive(Message)]
struct Example {
    #[prost(message, tag = "1")]
    features: Option<Features>,
}

#[derive(Message)]
struct Features {
    #[prost(btree_map = "string, message", tag = "1")]
    by_name: BTreeMap<String, Feature>,
}

#[derive(PartialEq, Message)]
struct Feature {
    #[prost(oneof = "FeatureList", tags = "1, 2, 3")]
    list: Option<FeatureList>,
}

#[derive(PartialEq, Oneof)]
enum FeatureList {
    #[prost(message, tag = "1")]
    Blobs(BytesList),
    #[prost(message, tag = "2")]
    Floats(FloatList),
    #[prost(message, tag = "3")]
    Integers(Integers),
}

#[derive(PartialEq, Message)]
struct BytesList {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    values: Vec<Bytes>,
}

#[derive(PartialEq, Message)]
struct FloatList {
    #[prost(float, repeated, tag = "1")]
    values: Vec<f32>,
}

#[derive(PartialEq, Message)]
struct Integers {
    #[prost(int64, repeated, tag = "1")]
    values: Vec<i64>,
}

/// `None` for a record that is no `Example`, or one with no features.
pub(super) fn cells(record: Bytes, wants_json: bool) -> Option<Cells> {
    let features = Example::decode(record).ok()?.features?.by_name;
    // Require a typed feature: other protobuf messages parse too, as unknown fields are skipped.
    features
        .values()
        .any(|feature| feature.list.is_some())
        .then_some(())?;
    let mut cells = Cells::new(wants_json);
    for (name, feature) in features {
        match feature.list {
            None => cells.member(&name, |out| out.extend_from_slice(b"null")),
            Some(FeatureList::Blobs(BytesList { values })) => {
                let is_list = values.len() > 1;
                for (nth, blob) in values.into_iter().enumerate() {
                    cells.blob(&name, is_list.then_some(nth), None, blob);
                }
            }
            Some(FeatureList::Floats(FloatList { values })) => {
                cells.numbers(
                    &name,
                    Dtype::F32,
                    &[values.len() as u64],
                    values.into_iter().flat_map(f32::to_le_bytes).collect(),
                );
            }
            Some(FeatureList::Integers(Integers { values })) => {
                cells.numbers(
                    &name,
                    Dtype::I64,
                    &[values.len() as u64],
                    values.into_iter().flat_map(i64::to_le_bytes).collect(),
                );
            }
        }
    }
    Some(cells)
}
