//! One version of a Delta, Iceberg or Lance table: its files, their deleted rows, their constant
//! columns and a column mapping. A format reads these from its log, and `table` does the rest.

mod bitmaps;
mod committed;
mod constant;
mod deletes;
mod mapping;

use std::sync::Arc;
use std::sync::OnceLock;

use arrow_ipc::convert::{IpcSchemaEncoder, try_fb_to_schema};
use arrow_schema::Schema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub(crate) use self::constant::Constant;
pub(crate) use self::deletes::Deletes;

pub(crate) use self::committed::committed_file;
pub(crate) use self::mapping::Mapping;
use crate::id::ContentId;

#[derive(Serialize, Deserialize)]
pub(crate) struct TableSnapshot {
    /// The name of the table's format.
    pub(crate) format: String,
    pub(crate) version: u64,
    /// The key of the table's folder.
    pub(crate) folder: String,
    /// Each field carries its [`Mapping`].
    #[serde(serialize_with = "encode_schema", deserialize_with = "decode_schema")]
    pub(crate) schema: Schema,
    pub(crate) schema_id: ContentId,
    pub(crate) files: Vec<DataFile>,
}

/// What a log says of a file, besides its name and size.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct DataFile {
    /// Including those that are deleted.
    pub(crate) stored_rows: Option<u64>,
    pub(crate) deletes: Option<Deletes>,
    /// Values for the top-level columns at these positions, where the file lacks them.
    pub(crate) constants: Vec<(usize, Constant)>,
    /// For each object that the file consists of: a field's id and its column's number there. Only
    /// for a format whose log says this.
    pub(crate) columns: Vec<Vec<(i32, u32)>>,
    /// [`SnapshotFile::id`], which every read asks for and which takes a hash for each column.
    #[serde(skip)]
    pub(crate) id: OnceLock<ContentId>,
}

impl DataFile {
    pub(crate) fn live_rows(&self) -> Option<u64> {
        let deleted = self.deletes.as_ref().map_or(Some(0), Deletes::count)?;
        self.stored_rows?.checked_sub(deleted)
    }
}

impl TableSnapshot {
    pub(crate) fn file(self: &Arc<Self>, position: usize) -> SnapshotFile {
        SnapshotFile {
            snapshot: self.clone(),
            position,
        }
    }

    /// Each file's number of rows that are not deleted, where the log tells.
    pub(crate) fn live_rows(&self) -> impl Iterator<Item = Option<u64>> {
        self.files.iter().map(DataFile::live_rows)
    }

    /// Whether a column's name may have other letter case in a file, as Spark allows in Delta.
    pub(crate) fn ignores_case(&self) -> bool {
        self.format == "delta"
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.files[0].stored_rows == Some(0)
    }
}

/// One of a snapshot's files.
#[derive(Clone)]
pub(crate) struct SnapshotFile {
    pub(crate) snapshot: Arc<TableSnapshot>,
    position: usize,
}

impl SnapshotFile {
    pub(crate) fn data(&self) -> &DataFile {
        &self.snapshot.files[self.position]
    }

    /// A hash of all that the snapshot does to the file's rows. Fingerprints cover it, so it never
    /// changes.
    pub(crate) fn id(&self) -> ContentId {
        *self.data().id.get_or_init(|| self.hash())
    }

    fn hash(&self) -> ContentId {
        let file = self.data();
        let mut id = self.snapshot.schema_id.child("snapshot file 1");
        if let Some(deletes) = &file.deletes {
            id = id.with(deletes.id(&self.snapshot.folder));
        }
        for (column, value) in &file.constants {
            id = id.nth(*column as u64).with(value.id());
        }
        for (part, columns) in (0..).zip(&file.columns) {
            for &(field, column) in columns {
                id = id.nth(part).child(field.to_le_bytes()).nth(column.into());
            }
        }
        id
    }
}

fn encode_schema<S: Serializer>(schema: &Schema, to: S) -> Result<S::Ok, S::Error> {
    (IpcSchemaEncoder::new().schema_to_fb(schema).finished_data()).serialize(to)
}

fn decode_schema<'a, D: Deserializer<'a>>(from: D) -> Result<Schema, D::Error> {
    let bytes = Vec::deserialize(from)?;
    let schema = arrow_ipc::root_as_schema(&bytes).map_err(de::Error::custom)?;
    try_fb_to_schema(schema).map_err(de::Error::custom)
}
