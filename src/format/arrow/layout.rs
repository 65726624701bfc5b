//! The layout of an Arrow file, parsed from its messages: the fields, and the location of each
//! field's buffers in each batch. Does no I/O.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_data::{DataTypeLayout, layout};
use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::{CompressionType, Endianness, root_as_footer, root_as_message};
use arrow_schema::{DataType, FieldRef, Fields, Schema};
use smallvec::{SmallVec, smallvec};

use crate::range::ObjectRange;
use crate::table::FEATURES_KEY;

const MALFORMED: &str = "its metadata is malformed; write it again";
/// The most values in one array: what a list's 32-bit offsets can address.
const MAX_VALUES: u64 = i32::MAX as u64;

/// A message's flatbuffer, and where the body that follows it is.
pub(super) struct Message<'a> {
    pub(super) metadata: &'a [u8],
    pub(super) body: ObjectRange,
}

pub(super) struct Layout {
    pub(super) fields: Fields,
    pub(super) features: Option<String>,
    /// Every field, depth first.
    pub(super) nodes: Vec<Node>,
    pub(super) top_level: Vec<usize>,
    /// The node of each leaf.
    pub(super) leaves: Vec<usize>,
    pub(super) batches: Vec<Batch>,
    /// The dictionary batches, each with a single array. A delta batch comes with the position of
    /// the batch that it extends.
    pub(super) dictionaries: Vec<(Batch, Option<usize>)>,
}

pub(super) struct Node {
    pub(super) field: FieldRef,
    pub(super) parent: Option<usize>,
    pub(super) children: Vec<usize>,
    pub(super) leaves: Range<usize>,
    pub(super) dictionary: Option<i64>,
}

pub(super) struct Batch {
    pub(super) rows: u64,
    pub(super) codec: Option<CompressionType>,
    /// One array for each node.
    pub(super) arrays: Vec<StoredArray>,
    /// Maps each dictionary id to the position of its latest batch in `Layout::dictionaries`.
    pub(super) dictionaries: Arc<HashMap<i64, usize>>,
}

pub(super) struct StoredArray {
    pub(super) len: u64,
    pub(super) nulls: u64,
    /// The first buffer is the validity bitmap, if the type has one. Only views have over three.
    pub(super) buffers: SmallVec<[ObjectRange; 3]>,
}

impl Layout {
    /// Parses the schema, leaving the batches empty. `head` is a file's footer or a stream's first
    /// message.
    pub(super) fn new(head: &[u8], is_footer: bool) -> Result<Self, String> {
        let schema = match is_footer {
            true => root_as_footer(head).ok().and_then(|footer| footer.schema()),
            false => root_as_message(head)
                .ok()
                .and_then(|message| message.header_as_schema()),
        };
        let schema = schema.ok_or(MALFORMED)?;
        if schema.endianness() != Endianness::Little {
            return Err("is big-endian, which shardfs does not read".into());
        }
        let Schema { fields, metadata } = try_fb_to_schema(schema)
            .map_err(|error| format!("its schema cannot be used ({error})"))?;
        let mut layout = Self {
            fields: fields.clone(),
            features: metadata.get(FEATURES_KEY).cloned(),
            nodes: Vec::new(),
            top_level: Vec::new(),
            leaves: Vec::new(),
            batches: Vec::new(),
            dictionaries: Vec::new(),
        };
        for (field, stated) in fields.iter().zip(schema.fields().into_iter().flatten()) {
            let node = layout.add_node(field, stated, None)?;
            layout.top_level.push(node);
        }
        Ok(layout)
    }

    fn add_node(
        &mut self,
        field: &FieldRef,
        stated: arrow_ipc::Field<'_>,
        parent: Option<usize>,
    ) -> Result<usize, String> {
        use DataType::*;
        let number = self.nodes.len();
        let first_leaf = self.leaves.len();
        let dictionary = stated.dictionary().map(|encoding| encoding.id());
        self.nodes.push(Node {
            field: field.clone(),
            parent,
            children: Vec::new(),
            leaves: 0..0,
            dictionary,
        });
        let children = match field.data_type() {
            Struct(fields) => fields.to_vec(),
            FixedSizeBinary(..0) | FixedSizeList(_, ..0) => return Err(MALFORMED.into()),
            Dictionary(_, values) if matches!(**values, FixedSizeBinary(..0)) => {
                return Err(MALFORMED.into());
            }
            Dictionary(_, values)
                if values.is_nested() || matches!(**values, RunEndEncoded(..)) =>
            {
                return Err(format!(
                    "column {} is a dictionary of nested values, which shardfs does not read",
                    field.name()
                ));
            }
            List(child)
            | LargeList(child)
            | ListView(child)
            | LargeListView(child)
            | FixedSizeList(child, _)
            | Map(child, _) => vec![child.clone()],
            Union(fields, _) => fields.iter().map(|(_, field)| field.clone()).collect(),
            RunEndEncoded(ends, values) => vec![ends.clone(), values.clone()],
            _ => Vec::new(),
        };
        for (child, stated) in children.iter().zip(stated.children().into_iter().flatten()) {
            let child = self.add_node(child, stated, Some(number))?;
            self.nodes[number].children.push(child);
        }
        if children.is_empty() || matches!(field.data_type(), Union(..) | RunEndEncoded(..)) {
            self.leaves.truncate(first_leaf);
            self.leaves.push(number);
        }
        self.nodes[number].leaves = first_leaf..self.leaves.len();
        Ok(number)
    }

    /// Adds the record and dictionary batches that follow the schema, in the order in which they
    /// apply.
    pub(super) fn add<'a>(
        &mut self,
        messages: impl Iterator<Item = Message<'a>>,
    ) -> Result<(), String> {
        let mut in_force = Arc::new(HashMap::new());
        let types = self.nodes.iter().map(|node| node.field.data_type());
        let layouts: Vec<_> = types.map(layout).collect();
        for Message { metadata, body } in messages {
            let message = root_as_message(metadata).map_err(|_| MALFORMED)?;
            if let Some(stated) = message.header_as_record_batch() {
                let batch = Batch::read(stated, &layouts, body)?;
                self.top_level
                    .iter()
                    .all(|&node| batch.arrays[node].len == batch.rows)
                    .then_some(())
                    .ok_or(MALFORMED)?;
                self.batches.push(Batch {
                    dictionaries: in_force.clone(),
                    ..batch
                });
                continue;
            }
            let stated = message
                .header_as_dictionary_batch()
                .ok_or("has a message that is no batch; is it two files in one?")?;
            let user = self
                .nodes
                .iter()
                .find(|node| node.dictionary == Some(stated.id()));
            let (Some(DataType::Dictionary(_, values)), Some(data)) =
                (user.map(|node| node.field.data_type()), stated.data())
            else {
                return Err(MALFORMED.into());
            };
            let earlier = Arc::make_mut(&mut in_force).insert(stated.id(), self.dictionaries.len());
            let batch = Batch::read(data, &[layout(values)], body)?;
            self.dictionaries
                .push((batch, earlier.filter(|_| stated.isDelta())));
        }
        Ok(())
    }

    /// `node` and its ancestors, innermost first.
    pub(super) fn with_ancestors(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |&node| self.nodes[node].parent)
    }

    /// The batches of the dictionary that `node` uses in `batch`, newest first.
    pub(super) fn dictionary_of(
        &self,
        batch: &Batch,
        node: usize,
    ) -> impl Iterator<Item = &Batch> + use<'_> {
        let last = self.nodes[node]
            .dictionary
            .and_then(|id| batch.dictionaries.get(&id).copied());
        std::iter::successors(last, |&part| self.dictionaries[part].1)
            .map(|part| &self.dictionaries[part].0)
    }
}

impl Batch {
    /// One empty array, with enough buffers for any type that is not nested.
    pub(super) fn empty() -> Self {
        let arrays = vec![StoredArray {
            len: 0,
            nulls: 0,
            buffers: smallvec![ObjectRange::at(0, 0); 3],
        }];
        Self {
            rows: 0,
            codec: None,
            arrays,
            dictionaries: Arc::default(),
        }
    }

    fn read(
        stated: arrow_ipc::RecordBatch<'_>,
        layouts: &[DataTypeLayout],
        body: ObjectRange,
    ) -> Result<Self, String> {
        let count = |number: i64| match u64::try_from(number) {
            Ok(count @ ..=MAX_VALUES) => Ok(count),
            Ok(_) => {
                Err("a batch has over the limit of 2^31 values in one array; write smaller batches")
            }
            Err(_) => Err(MALFORMED),
        };
        let mut nodes = stated.nodes().into_iter().flatten();
        let mut buffers = stated.buffers().into_iter().flatten();
        let mut variadic_counts = stated.variadicBufferCounts().into_iter().flatten();
        let mut arrays = Vec::with_capacity(layouts.len());
        for layout in layouts {
            let node = nodes.next().ok_or(MALFORMED)?;
            let variadic = if layout.variadic {
                count(variadic_counts.next().ok_or(MALFORMED)?)?
            } else {
                0
            };
            let place = |_| {
                let buffer = buffers.next()?;
                let range = ObjectRange::at(
                    body.start.checked_add(buffer.offset().try_into().ok()?)?,
                    buffer.length().try_into().ok()?,
                );
                body.contains(range).then_some(range)
            };
            let own = 0..usize::from(layout.can_contain_null_mask)
                + layout.buffers.len()
                + variadic as usize;
            arrays.push(StoredArray {
                len: count(node.length())?,
                nulls: count(node.null_count())?,
                buffers: own.map(place).collect::<Option<_>>().ok_or(MALFORMED)?,
            });
        }
        if nodes.next().is_some() || buffers.next().is_some() {
            return Err(MALFORMED.into());
        }
        Ok(Self {
            rows: count(stated.length())?,
            codec: stated.compression().map(|compression| compression.codec()),
            arrays,
            dictionaries: Arc::default(),
        })
    }
}

impl StoredArray {
    /// The non-empty buffers, without the validity bitmap if there are no nulls.
    pub(super) fn needed_buffers(&self) -> impl Iterator<Item = ObjectRange> {
        self.buffers
            .iter()
            .copied()
            .skip(usize::from(self.nulls == 0))
            .filter(|buffer| !buffer.is_empty())
    }
}
