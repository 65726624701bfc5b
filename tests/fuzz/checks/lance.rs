#[path = "../../../src/format/lance/pages/mod.rs"]
mod pages;
#[path = "../../../src/format/lance/schema.rs"]
mod schema;

use std::sync::Arc;

use arrow_schema::{DataType, Field};
use bytes::{Buf, Bytes};
use prost::Message;

use self::pages::{Around, Input, LancePage, PageFault, PagedColumn, assemble};
use crate::range::{MIB, ObjectRange};

const FOOTER: usize = 40;

#[derive(Message)]
struct Manifest {
    #[prost(message, repeated, tag = "1")]
    fields: Vec<schema::ListedField>,
}

/// Takes `bytes` for a manifest, and for a data file whose last column has any of several types.
pub fn lance_file(bytes: &[u8]) {
    if let Ok(manifest) = Manifest::decode(bytes) {
        let _ = schema::fields(&manifest.fields);
    }
    let Some(mut footer) = bytes.last_chunk::<FOOTER>().map(|footer| &footer[8..]) else {
        return;
    };
    let [table, _] = [(); 2].map(|()| footer.get_u64_le());
    let [_, count, version] = [(); 3].map(|()| footer.get_u32_le());
    let file = ObjectRange::at(0, bytes.len() as u64);
    let has_levels = version as u16 == 2;
    let columns = pages::parse_columns(bytes, 0, table, count, file, has_levels);
    let Some([outer @ .., pages]) = columns.as_deref() else {
        return;
    };
    let bytes = Bytes::copy_from_slice(bytes);
    let vector = DataType::new_fixed_size_list(DataType::Float32, 4, true);
    use DataType::*;
    for leaf in [Boolean, Int32, Float64, Utf8View, BinaryView, vector] {
        decode(&bytes, pages, None, &leaf);
        let list = Around::List(outer.last().cloned());
        decode(&bytes, pages, Some(list), &leaf);
    }
}

/// What decodes is a valid array of the rows that were asked for.
fn decode(file: &Bytes, pages: &Arc<[LancePage]>, list: Option<Around>, leaf: &DataType) {
    let to = match list {
        Some(_) => DataType::new_list(leaf.clone(), true),
        None => leaf.clone(),
    };
    let column = PagedColumn {
        pages: pages.clone(),
        around: Vec::from_iter(list),
        has_own_keys: false,
    };
    let mut read = |range: ObjectRange| Some(file.slice(range.start as usize..range.end as usize));
    let mut input = Input::new(&mut read, 16 * MIB);
    let rows = 1..7;
    for page in &pages[pages::holding(pages, &rows)] {
        let _ = (page.index(&rows), page.locate(&mut input, &rows));
    }
    let decoded = match column.decode(&mut input, rows, leaf) {
        Ok(decoded) => decoded,
        Err(PageFault::Unread) => panic!("every read has succeeded"),
        Err(_) => return,
    };
    let leaves = [decoded];
    if let Ok(array) = assemble(&Field::new("a", to, true), &mut &leaves[..]) {
        array.to_data().validate_full().unwrap();
    }
    if let ([decoded], DataType::BinaryView) = (leaves, leaf) {
        let _ = decoded.with_json_as_text(&DataType::Utf8View);
    }
}
