//! Opens a file as a table's snapshot has it: with the table's columns, and without deleted rows.

use std::collections::HashMap;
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

pub(super) fn opener(open_file: Opener, file: SnapshotFile) -> Opener {
    let file_id = file.id();
    Arc::new(move |shard: Shard| {
        let shard = Shard {
            snapshot_file: Some(file.clone()),
            ..shard
        };
        let open_file = open_file.clone();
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
            let (unmapped, deleted) =
                try_join(open_file(shard.clone()), read.map(Option::transpose)).await?;
            let map =
                || async { leaf_map(&*unmapped, &file).map_err(|cause| shard.damaged(cause)) };
            let map = fetcher.memoize(id.child("leaves"), map).await?;
            let object = shard.object.clone();
            let mapped = Arc::new(MappedTable {
                object,
                unmapped,
                map,
            });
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

fn leaf_map(unmapped: &dyn Table, file: &SnapshotFile) -> Result<LeafMap, String> {
    let data = file.data();
    let rows = unmapped.schema().rows();
    if let Some(listed) = data.stored_rows.filter(|&listed| listed != rows) {
        let [rows, listed] = [rows, listed].map(grouped);
        return Err(format!(
            "has {rows} rows where its table's log says {listed}"
        ));
    }
    let with_ids =
        (unmapped.fields_with_ids()).filter(|all| all.iter().any(|field| id_of(field).is_some()));
    let matcher = Matcher {
        has_ids: with_ids.is_some(),
        ignores_case: file.snapshot.ignores_case(),
    };
    let file_fields = with_ids.unwrap_or_else(|| unmapped.schema().decoded_fields());
    let file_fields = StoredFields::new(&file_fields);
    let wanted = &file.snapshot.schema.fields;
    let shown = shown_fields(file);
    let mut constants: Vec<(usize, ArrayRef)> = Vec::new();
    for (column, field) in wanted.iter().enumerate() {
        let given = data
            .constants
            .iter()
            .find(|(position, _)| *position == column);
        let value = (given.map(|(_, value)| value.clone())).or(Mapping::of(field).default);
        if let Some(value) = value.filter(|value| !matches!(value, Constant::Null))
            && matcher.find(field, &file_fields)?.is_none()
        {
            let value = value.to_array(field.data_type()).map_err(|error| {
                let name = field.name();
                format!("its table's log gives it a value for {name} of another type ({error})")
            })?;
            constants.push((column, value));
        }
    }
    let stored = matcher.fields(wanted, &shown, &file_fields)?.into();
    Ok(LeafMap::new(unmapped.schema(), &shown, &stored, constants))
}

fn id_of(field: &Field) -> Option<i32> {
    field.metadata().get(FIELD_ID_KEY)?.parse().ok()
}

/// A file's top-level fields, or those of one of its structs, for finding each in constant time.
struct StoredFields<'a> {
    fields: &'a [FieldRef],
    /// The position of the first field that has each id.
    by_id: HashMap<i32, usize>,
    by_name: HashMap<&'a str, usize>,
}

impl<'a> StoredFields<'a> {
    fn new(fields: &'a [FieldRef]) -> Self {
        let mut by_id = HashMap::new();
        let mut by_name = HashMap::new();
        for (position, field) in fields.iter().enumerate().rev() {
            by_id.extend(id_of(field).map(|id| (id, position)));
            by_name.insert(field.name().as_str(), position);
        }
        Self {
            fields,
            by_id,
            by_name,
        }
    }

    fn with_id(&self, id: i32) -> Option<&'a FieldRef> {
        Some(&self.fields[*self.by_id.get(&id)?])
    }

    fn with_any_name(&self, names: &[String]) -> Option<&'a FieldRef> {
        let positions = names
            .iter()
            .filter_map(|name| self.by_name.get(name.as_str()));
        Some(&self.fields[*positions.min()?])
    }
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
        in_file: &StoredFields<'a>,
    ) -> Result<Option<&'a FieldRef>, String> {
        let Mapping { id, names, .. } = Mapping::of(wanted);
        match (id.filter(|_| self.has_ids), names) {
            (Some(id), _) => Ok(in_file.with_id(id)),
            (None, Some(names)) => self.find_by_name(&names, in_file),
            (None, None) => Err("has no field ids, by which its table finds its columns".into()),
        }
    }

    fn find_by_name<'a>(
        &self,
        names: &[String],
        in_file: &StoredFields<'a>,
    ) -> Result<Option<&'a FieldRef>, String> {
        let exact = in_file.with_any_name(names);
        if exact.is_some() || !self.ignores_case {
            return Ok(exact);
        }
        let names = Vec::from_iter(names.iter().map(|name| name.to_lowercase()));
        let mut alike =
            (in_file.fields.iter()).filter(|field| names.contains(&field.name().to_lowercase()));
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
    fn is_in_other_case(&self, wanted: &Field, found: &Field) -> bool {
        let names = Mapping::of(wanted).names.filter(|_| self.ignores_case);
        names.is_some_and(|names| !names.contains(found.name()))
    }

    /// `shown` with the names that `own` has. `wanted` is `shown` with its mappings.
    fn fields(
        &self,
        wanted: &[FieldRef],
        shown: &[FieldRef],
        in_file: &StoredFields<'_>,
    ) -> Result<Vec<FieldRef>, String> {
        let of_field = |(number, (wanted, shown)): (usize, (&FieldRef, &FieldRef))| {
            Ok(Arc::new(match self.find(wanted, in_file)? {
                Some(found) => {
                    let mut field = self
                        .renamed_within(wanted, shown, found)?
                        .with_name(found.name());
                    if self.is_in_other_case(wanted, found) {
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

    /// `shown` with the names that `stored` has for its parts.
    fn renamed_within(
        &self,
        wanted: &Field,
        shown: &Field,
        stored: &Field,
    ) -> Result<Field, String> {
        let all_parts = [wanted, shown, stored].map(|field| parts(field.data_type()));
        let [Some(wanted_parts), Some(shown_parts), Some(stored_parts)] = all_parts else {
            return Ok(shown.clone());
        };
        // A map's key and value go by position, as a list's element does.
        let is_by_position = !matches!(wanted.data_type(), DataType::Struct(_))
            || !wanted_parts
                .iter()
                .any(|part| Mapping::is_attached_to(part));
        if !is_by_position {
            let stored_parts = StoredFields::new(stored_parts);
            self.refuse_defaults(wanted_parts, &stored_parts)?;
            return Ok(with_parts(
                shown,
                self.fields(wanted_parts, shown_parts, &stored_parts)?,
            ));
        }
        let part = |nth: usize| match stored_parts.get(nth) {
            Some(stored) => self
                .renamed_within(&wanted_parts[nth], &shown_parts[nth], stored)
                .map(Arc::new),
            None => Ok(shown_parts[nth].clone()),
        };
        let parts = (0..wanted_parts.len())
            .map(part)
            .collect::<Result<_, _>>()?;
        Ok(with_parts(shown, parts))
    }

    fn refuse_defaults(
        &self,
        nested: &[FieldRef],
        stored: &StoredFields<'_>,
    ) -> Result<(), String> {
        for field in nested {
            if Mapping::of(field).default.is_some() && self.find(field, stored)?.is_none() {
                let name = field.name();
                return Err(format!(
                    "needs the default of the nested field {name}, which shardfs does not read"
                ));
            }
        }
        Ok(())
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
