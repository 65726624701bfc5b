//! The part of a file's schema that one scan needs. The decoder walks all of the schema that it is
//! given, which for each column of a wide table would cost more than decoding it.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::Fields;
use parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::ConvertedType;
use parquet::errors::ParquetError;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::file_schema::FileSchema;
use crate::table::text_as_binary;

pub(super) struct ScanSchema {
    pub(super) levels: FieldLevels,
    /// The file's number for each leaf that `levels` numbers.
    pub(super) file_leaves: Vec<usize>,
}

impl ScanSchema {
    pub(super) fn new(
        file: &FileSchema,
        leaves: &[usize],
        is_text_unchecked: bool,
    ) -> Result<Self, ParquetError> {
        let descriptor = file.descriptor();
        let columns = file.table.columns_of(leaves);
        let nodes =
            (columns.iter()).map(|column| descriptor.get_column_root_ptr(column.leaves.start));
        let mut root = Arc::new(Type::GroupType {
            basic_info: descriptor.root_schema().get_basic_info().clone(),
            fields: nodes.collect(),
        });
        let mut fields = Fields::from_iter(columns.iter().map(|column| column.field.clone()));
        if is_text_unchecked {
            root = without_text(&root)?;
            fields = fields.iter().map(text_as_binary).collect();
        }
        let file_leaves = Vec::from_iter(columns.iter().flat_map(|column| column.leaves.clone()));
        let wanted = HashSet::<_>::from_iter(leaves);
        let is_wanted = |&leaf: &usize| wanted.contains(&file_leaves[leaf]);
        let schema = SchemaDescriptor::new(root);
        let mask = ProjectionMask::leaves(&schema, (0..file_leaves.len()).filter(is_wanted));
        let levels = parquet_to_arrow_field_levels(&schema, mask, Some(&fields))?;
        Ok(Self {
            levels,
            file_leaves,
        })
    }
}

/// `node` without its text annotations, so that the decoder skips UTF-8 validation.
fn without_text(node: &TypePtr) -> Result<TypePtr, ParquetError> {
    let info = node.get_basic_info();
    let is_text = matches!(
        info.converted_type(),
        ConvertedType::UTF8 | ConvertedType::JSON
    );
    Ok(match &**node {
        Type::GroupType { fields, .. } => Arc::new(Type::GroupType {
            basic_info: info.clone(),
            fields: fields.iter().map(without_text).collect::<Result<_, _>>()?,
        }),
        _ if is_text => {
            let bytes = Type::primitive_type_builder(info.name(), node.get_physical_type());
            Arc::new(bytes.with_repetition(info.repetition()).build()?)
        }
        _ => node.clone(),
    })
}
