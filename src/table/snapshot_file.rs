//! Opens a file as a table's snapshot has it: with the table's columns, and without deleted rows.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::{DataType, Field, FieldRef, Fields};
use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{OptionFuture, try_join};

use super::live_rows::{Deleted, LiveRows};
use super::mapped::{LeafMap, MappedTable, OTHER_CASE_KEY};
use super::schema::{TableSchema, nullable_throughout, parts, with_parts};
use super::{ChunkStats, FIELD_ID_KEY, Opener, Projection, Scan, Table};
use crate::error::Result;
use crate::fetch::Fetcher;
use crate::range::ObjectRange;
use crate::shard::{Constant, Mapping, Shard, SnapshotFile};
use crate::text::grouped;

pub(super) fn opener(own: Opener, file: SnapshotFile) -> Opener {
    let file_id = file.id();
    Arc::new(move |shard: Shard| {
        let shard = Shard {
            snapshot_file: Some(file.clone()),
            ..shard
        };
        let own = own.clone();
        let file = file.clone();
        let id = shard.object.id.with(file_id);
        let open = async move {
            if file.snapshot.is_empty() {
                return Ok(Arc::new(NoRows(TableSchema::new(&shown_fields(&file)))) as _);
            }
            let fetcher = &shard.fetcher;
            let deletes = file.data().deletes.as_ref();
            let read = OptionFuture::from(deletes.map(|deletes| {
                let read = || async { deletes.read(fetcher).await.map(Deleted) };
                fetcher.memoize(id.child("deleted rows"), read)
            }));
            let (own, deleted) = try_join(own(shard.clone()), read.map(Option::transpose)).await?;
            let map = || async { leaf_map(&*own, &file).map_err(|cause| shard.damaged(cause)) };
            let map = fetcher.memoize(id.child("leaves"), map).await?;
            let object = shard.object.clone();
            let mapped = Arc::new(MappedTable { object, own, map });
            let Some(deleted) = deleted else {
                return Ok(mapped as Arc<dyn Table>);
            };
            let count = || async {
                LiveRows::count(mapped.schema(), deleted)
                    .ok_or_else(|| shard.damaged("lacks a row that its table's log has deleted"))
            };
            let live = fetcher.memoize(id.child("live rows"), count).await?;
            Ok(live.of(mapped))
        };
        open.boxed()
    })
}

/// A snapshot's field without its mappings. A file that predates a field has nulls for it, whatever
/// the schema says.
pub(crate) fn shown_field(field: &FieldRef) -> FieldRef {
    fn plain(field: &FieldRef) -> FieldRef {
        let parts = parts(field.data_type()).unwrap_or_default().iter();
        Arc::new(Mapping::detach_from(with_parts(
            field,
            parts.map(plain).collect(),
        )))
    }
    nullable_throughout(&plain(field))
}

fn shown_fields(file: &SnapshotFile) -> Fields {
    file.snapshot
        .schema
        .fields
        .iter()
        .map(shown_field)
        .collect()
}

fn leaf_map(own: &dyn Table, file: &SnapshotFile) -> Result<LeafMap, String> {
    let data = file.data();
    let rows = own.schema().rows();
    if let Some(listed) = data.stored_rows.filter(|&listed| listed != rows) {
        let [rows, listed] = [rows, listed].map(grouped);
        return Err(format!(
            "has {rows} rows where its table's log says {listed}"
        ));
    }
    let with_ids = (own.fields_with_ids()).filter(|all| all.iter().any(|it| id_of(it).is_some()));
    let matcher = Matcher {
        has_ids: with_ids.is_some(),
        ignores_case: file.snapshot.ignores_case(),
    };
    let own_fields = with_ids.unwrap_or_else(|| own.schema().decoded_fields());
    let wanted = &file.snapshot.schema.fields;
    let shown = shown_fields(file);
    let mut constants: Vec<(usize, ArrayRef)> = Vec::new();
    for (column, field) in wanted.iter().enumerate() {
        let given = data.constants.iter().find(|(own, _)| *own == column);
        let value = (given.map(|(_, value)| value.clone())).or(Mapping::of(field).default);
        if let Some(value) = value.filter(|value| !matches!(value, Constant::Null))
            && matcher.find(field, &own_fields)?.is_none()
        {
            let value = value.to_array(field.data_type()).map_err(|error| {
                let name = field.name();
                format!("its table's log gives it a value for {name} of another type ({error})")
            })?;
            constants.push((column, value));
        }
    }
    let stored = matcher.fields([wanted, &shown, &own_fields])?.into();
    Ok(LeafMap::new(own.schema(), [&shown, &stored], constants))
}

fn id_of(field: &Field) -> Option<i32> {
    field.metadata().get(FIELD_ID_KEY)?.parse().ok()
}

/// Finds a table's fields among a file's.
struct Matcher {
    has_ids: bool,
    ignores_case: bool,
}

impl Matcher {
    fn find<'a>(
        &self,
        wanted: &Field,
        own: &'a [FieldRef],
    ) -> Result<Option<&'a FieldRef>, String> {
        let Mapping { id, names, .. } = Mapping::of(wanted);
        match (id.filter(|_| self.has_ids), names) {
            (Some(id), _) => Ok(own.iter().find(|field| id_of(field) == Some(id))),
            (None, Some(names)) => self.find_by_name(&names, own),
            (None, None) => Err("has no field ids, by which its table finds its columns".into()),
        }
    }

    fn find_by_name<'a>(
        &self,
        names: &[String],
        own: &'a [FieldRef],
    ) -> Result<Option<&'a FieldRef>, String> {
        let exact = own.iter().find(|field| names.contains(field.name()));
        if exact.is_some() || !self.ignores_case {
            return Ok(exact);
        }
        let names = Vec::from_iter(names.iter().map(|name| name.to_lowercase()));
        let mut alike = (own.iter()).filter(|field| names.contains(&field.name().to_lowercase()));
        match (alike.next(), alike.next()) {
            (Some(first), Some(second)) => Err(format!(
                "has both {} and {}, which its table cannot tell apart",
                first.name(),
                second.name()
            )),
            (found, _) => Ok(found),
        }
    }

    /// Whether `own`, which was found for `wanted`, has its name in other letter case.
    fn is_in_other_case(&self, wanted: &Field, own: &Field) -> bool {
        let names = Mapping::of(wanted).names.filter(|_| self.ignores_case);
        names.is_some_and(|names| !names.contains(own.name()))
    }

    /// `shown` with the names that `own` has. `wanted` is `shown` with its mappings.
    fn fields(&self, [wanted, shown, own]: [&[FieldRef]; 3]) -> Result<Vec<FieldRef>, String> {
        let of_field = |(number, (wanted, shown)): (usize, (&FieldRef, &FieldRef))| {
            Ok(Arc::new(match self.find(wanted, own)? {
                Some(own) => {
                    let mut field = self.parts([wanted, shown, own])?.with_name(own.name());
                    if self.is_in_other_case(wanted, own) {
                        (field.metadata_mut()).insert(OTHER_CASE_KEY.to_owned(), String::new());
                    }
                    field
                }
                // A dropped column may have had this one's name.
                None => Field::clone(shown).with_name(format!("\0{number}")),
            }))
        };
        (wanted.iter().zip(shown).enumerate().map(of_field)).collect()
    }

    fn parts(&self, all: [&FieldRef; 3]) -> Result<Field, String> {
        let [Some(wanted), Some(shown), Some(own)] = all.map(|it| parts(it.data_type())) else {
            return Ok(Field::clone(all[1]));
        };
        // A map's key and value go by position, as a list's element does.
        let is_by_position = !matches!(all[0].data_type(), DataType::Struct(_))
            || wanted.iter().all(|it| !Mapping::is_attached_to(it));
        if !is_by_position {
            let has_default = |field: &&FieldRef| Mapping::of(field).default.is_some();
            for field in wanted.iter().filter(has_default) {
                self.find(field, own)?.ok_or_else(|| {
                    let name = field.name();
                    format!(
                        "needs the default of the nested field {name}, which shardfs does not read"
                    )
                })?;
            }
            return Ok(with_parts(all[1], self.fields([wanted, shown, own])?));
        }
        let part = |nth: usize| match own.get(nth) {
            Some(own) => self.parts([&wanted[nth], &shown[nth], own]).map(Arc::new),
            None => Ok(shown[nth].clone()),
        };
        let parts = (0..wanted.len()).map(part).collect::<Result<_, _>>()?;
        Ok(with_parts(all[1], parts))
    }
}

/// Stands in for the files of a snapshot that has none.
struct NoRows(TableSchema);

#[async_trait]
impl Table for NoRows {
    fn schema(&self) -> &TableSchema {
        &self.0
    }

    fn chunk_stats(&self, _: usize, _: usize) -> ChunkStats {
        unreachable!("it has no row group")
    }

    fn stored_ranges(&self, _: usize, _: usize) -> Vec<ObjectRange> {
        unreachable!("it has no row group")
    }

    async fn run_starts(
        &self,
        _: &Arc<Fetcher>,
        _: usize,
        _: &[usize],
        _: u64,
    ) -> Result<Vec<u64>> {
        unreachable!("it has no row group")
    }

    async fn scan(self: Arc<Self>, _: &Arc<Fetcher>, _: &Projection) -> Result<Scan> {
        unreachable!("it has no row group")
    }
}
