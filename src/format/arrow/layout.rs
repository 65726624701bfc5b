//! The layout of an Arrow file, from its messages: the fields, and the location of each field's buffers
//! in each batch. Does no I/O.

use std::collections::HashMap;
use std::ops::Range;

use arrow_data::layout;
use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::{Endianness, root_as_footer, root_as_message};
use arrow_schema::{DataType, FieldRef, Fields, Schema};
use bytes::Bytes;

use super::batches::{Batch, BatchTable, BatchTableWriter, MALFORMED};
use crate::encoding::Words;
use crate::range::ObjectRange;
use crate::table::FEATURES_KEY;

/// The start of a compact layout: whether the schema is in a file's footer, and that message's length.
/// The message follows, and then the [`BatchTable`].
const COMPACT_HEAD: Words<2> = Words([1, 8]);

/// A message's flatbuffer, and where the body that follows it is.
pub(super) struct IpcMessage<'a> {
    pub(super) metadata: &'a [u8],
    pub(super) body: ObjectRange,
}

pub(super) struct IpcLayout {
    pub(super) schema: IpcSchema,
    pub(super) batches: BatchTable,
}

pub(super) struct IpcSchema {
    pub(super) fields: Fields,
    pub(super) features: Option<String>,
    /// Every field, depth first.
    pub(super) nodes: Vec<FieldNode>,
    pub(super) top_level: Vec<usize>,
    /// The node of each leaf.
    pub(super) leaves: Vec<usize>,
}

pub(super) struct FieldNode {
    pub(super) field: FieldRef,
    pub(super) parent: Option<usize>,
    pub(super) children: Vec<usize>,
    pub(super) leaves: Range<usize>,
    pub(super) dictionary: Option<i64>,
}

impl IpcLayout {
    /// Checks a file's messages, and returns the compact form that [`Self::open`] takes. The first is a
    /// stream's schema, or a file's footer with its body at offset 0. The others are in the order in which
    /// they apply.
    pub(super) fn compact<'a>(
        mut messages: impl Iterator<Item = IpcMessage<'a>>,
    ) -> Result<Bytes, String> {
        let head = messages.next().ok_or("has no schema")?;
        let is_footer = head.body.start == 0;
        let batches = IpcSchema::parse(head.metadata, is_footer)?.read_batches(messages)?;
        let mut compact = Vec::new();
        COMPACT_HEAD.put(&mut compact, [is_footer.into(), head.metadata.len() as u64]);
        compact.extend_from_slice(head.metadata);
        batches.finish(&mut compact);
        Ok(compact.into_boxed_slice().into())
    }

    pub(super) fn open(mut compact: Bytes) -> Result<Self, String> {
        let [is_footer, len] = COMPACT_HEAD.take(&mut compact).ok_or(MALFORMED)?;
        let head = compact.get(..len as usize).ok_or(MALFORMED)?;
        Ok(Self {
            schema: IpcSchema::parse(head, is_footer != 0)?,
            batches: BatchTable::decode(compact.slice(head.len()..)).ok_or(MALFORMED)?,
        })
    }
}

impl IpcSchema {
    fn parse(head: &[u8], is_footer: bool) -> Result<Self, String> {
        let stated = match is_footer {
            true => root_as_footer(head).ok().and_then(|footer| footer.schema()),
            false => root_as_message(head)
                .ok()
                .and_then(|message| message.header_as_schema()),
        };
        let stated = stated.ok_or(MALFORMED)?;
        if stated.endianness() != Endianness::Little {
            return Err("is big-endian, which shardfs does not read".into());
        }
        let Schema { fields, metadata } = try_fb_to_schema(stated)
            .map_err(|error| format!("its schema cannot be used ({error})"))?;
        let mut schema = Self {
            fields: fields.clone(),
            features: metadata.get(FEATURES_KEY).cloned(),
            nodes: Vec::new(),
            top_level: Vec::new(),
            leaves: Vec::new(),
        };
        for (field, stated) in fields.iter().zip(stated.fields().into_iter().flatten()) {
            let node = schema.add_node(field, stated, None)?;
            schema.top_level.push(node);
        }
        Ok(schema)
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
        self.nodes.push(FieldNode {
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

    fn read_batches<'a>(
        &self,
        messages: impl Iterator<Item = IpcMessage<'a>>,
    ) -> Result<BatchTableWriter, &'static str> {
        let layouts =
            Vec::from_iter((self.nodes.iter()).map(|node| layout(node.field.data_type())));
        // Of the fields that share a dictionary, the first gives its type.
        let dictionary_types: HashMap<_, _> = (self.nodes.iter().rev())
            .filter_map(|node| Some((node.dictionary?, node.field.data_type())))
            .collect();
        let mut batches = BatchTableWriter::new();
        for IpcMessage { metadata, body } in messages {
            let message = root_as_message(metadata).map_err(|_| MALFORMED)?;
            if let Some(stated) = message.header_as_record_batch() {
                batches.add_record_batch(stated, body, &layouts, &self.top_level)?;
                continue;
            }
            let stated = (message.header_as_dictionary_batch())
                .ok_or("has a message that is no batch; is it two files in one?")?;
            let Some(DataType::Dictionary(_, values)) = dictionary_types.get(&stated.id()) else {
                return Err(MALFORMED);
            };
            batches.add_dictionary(stated, body, layout(values))?;
        }
        Ok(batches)
    }

    /// `node` and its ancestors, innermost first.
    pub(super) fn with_ancestors(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |&node| self.nodes[node].parent)
    }

    /// The top-level nodes that have any of `leaves`, which are ascending.
    pub(super) fn roots_of(&self, leaves: &[usize]) -> Vec<usize> {
        let root_of = |&leaf: &usize| self.with_ancestors(self.leaves[leaf]).last();
        let mut roots = Vec::from_iter(leaves.iter().filter_map(root_of));
        roots.dedup();
        roots
    }

    /// The batches of the dictionary that `node` uses in `batch`, newest first.
    pub(super) fn dictionary_of<'a>(
        &self,
        batch: Batch<'a>,
        node: usize,
    ) -> impl Iterator<Item = Batch<'a>> + use<'a> {
        let id = self.nodes[node].dictionary;
        id.into_iter().flat_map(move |id| batch.dictionary(id))
    }
}
