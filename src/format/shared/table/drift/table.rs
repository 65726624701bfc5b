//! A table with its series' columns, whose values come from a table that has other ones.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, StructArray};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields, Schema};
use async_trait::async_trait;
use futures_util::FutureExt;

use super::convert;
use crate::error::{Error, Result};
use crate::fetch::{Fetcher, Weigh};
use crate::format::shared::shard::{SeriesFields, Shard};
use crate::format::shared::table::schema::{leaves, parts};
use crate::format::shared::table::{
    BatchSize, Batches, Bounds, ChunkStats, LARGEST_ROW, Opener, Projection, Scan, ScanError,
    Table, TableSchema, ZoneMap,
};
use crate::range::ObjectRange;
use crate::store::Object;

/// Opens what `own` opens, with the columns of `series`.
pub(in crate::format::shared::table) fn opener(own: Opener, series: SeriesFields) -> Opener {
    Arc::new(move |shard: Shard| {
        let (opening, series) = (own(shard.clone()), series.clone());
        let open = async move {
            let own = opening.await?;
            let id = shard.object.id.with(series.id).child("leaves");
            let map = || async { Ok(LeafMap::new(own.schema(), &series.fields)) };
            let map = shard.fetcher.memoize(id, map).await?;
            let object = shard.object;
            Ok(Arc::new(UnifiedTable { object, own, map }) as Arc<dyn Table>)
        };
        open.boxed()
    })
}

struct LeafMap {
    schema: TableSchema,
    /// For each of the series' leaves.
    origins: Vec<Origin>,
}

#[derive(Clone)]
struct Origin {
    /// The table's leaf that has the values, if any does.
    values: Option<usize>,
    /// Whether those have the same type, within lists of the same kind.
    is_same: bool,
    /// The table's leaves to decode. A field that a struct lacks takes one of its siblings, to show
    /// where the struct is null.
    decoded: Range<usize>,
}

impl Weigh for LeafMap {
    fn weight(&self) -> u64 {
        (self.origins.len() * 512 + self.schema.group_count() * 8) as u64
    }
}

impl LeafMap {
    fn new(own: &TableSchema, series: &Fields) -> Self {
        let schema =
            TableSchema::new(series).with_groups((0..own.group_count()).map(|it| own.rows_in(it)));
        let mut origins = Vec::new();
        add_fields(
            &schema.decoded_fields(),
            &own.decoded_fields(),
            (0, 0..0),
            true,
            &mut origins,
        );
        Self { schema, origins }
    }
}

/// Adds the origins of `wanted` among `own`, whose leaves start at `first`. `sibling` is what to
/// decode for a field that is not there.
fn add_fields(
    wanted: &[FieldRef],
    own: &[FieldRef],
    (first, sibling): (usize, Range<usize>),
    is_same: bool,
    origins: &mut Vec<Origin>,
) {
    let starts = own.iter().scan(first, |next, field| {
        Some(std::mem::replace(next, *next + leaves(field).len()))
    });
    let by_name: HashMap<_, _> = own
        .iter()
        .zip(starts)
        .map(|(it, start)| (it.name(), (it, start)))
        .collect();
    for field in wanted {
        match by_name.get(field.name()) {
            Some(&(own, first)) => add_field(field, own, first, is_same, origins),
            None => add_nulls(field, sibling.clone(), origins),
        }
    }
}

fn add_field(
    wanted: &FieldRef,
    own: &FieldRef,
    first: usize,
    is_same: bool,
    origins: &mut Vec<Origin>,
) {
    let (to, from, start) = (wanted.data_type(), own.data_type(), origins.len());
    let is_same = is_same && std::mem::discriminant(to) == std::mem::discriminant(from);
    match (parts(to), parts(from)) {
        (Some(wanted), Some(own)) if matches!(to, DataType::Struct(_)) => {
            add_fields(wanted, own, (first, first..first + 1), is_same, origins);
        }
        (Some([entries]), Some([own_entries])) if matches!(to, DataType::Map(..)) => {
            let pairs = [entries, own_entries].map(|it| parts(it.data_type()).unwrap_or_default());
            let mut next = first;
            for (wanted, own) in pairs[0].iter().zip(pairs[1]) {
                add_field(wanted, own, next, is_same, origins);
                next += leaves(own).len();
            }
            // A map is decoded whole.
            origins[start..]
                .iter_mut()
                .for_each(|origin| origin.decoded = first..next);
        }
        (Some([element]), Some([own])) => add_field(element, own, first, is_same, origins),
        (None, None) if !from.is_null() => origins.push(Origin {
            values: Some(first),
            is_same: is_same && to == from,
            decoded: first..first + 1,
        }),
        _ => add_nulls(wanted, first..first + 1, origins),
    }
}

fn add_nulls(wanted: &FieldRef, decoded: Range<usize>, origins: &mut Vec<Origin>) {
    let origin = Origin {
        values: None,
        is_same: false,
        decoded,
    };
    origins.extend(std::iter::repeat_n(origin, leaves(wanted).len()));
}

/// `fields` with only the leaves for which `keeps` holds. It is asked about each leaf in turn.
fn projected(fields: &[FieldRef], keeps: &mut impl FnMut() -> bool) -> Vec<FieldRef> {
    use DataType::*;
    let project = |field: &FieldRef| {
        let Some(parts) = parts(field.data_type()) else {
            return keeps().then(|| field.clone());
        };
        let kept = projected(parts, keeps);
        let data_type = match (field.data_type(), kept.first()?.clone()) {
            (Struct(_), _) => Struct(kept.into()),
            (List(_), element) => List(element),
            (FixedSizeList(_, len), element) => FixedSizeList(element, *len),
            (map, _) => map.clone(),
        };
        Some(Arc::new(Field::clone(field).with_data_type(data_type)))
    };
    fields.iter().filter_map(project).collect()
}

struct UnifiedTable {
    object: Arc<Object>,
    own: Arc<dyn Table>,
    map: Arc<LeafMap>,
}

impl UnifiedTable {
    fn own_leaves(&self, leaves: &[usize]) -> Vec<usize> {
        let own = leaves
            .iter()
            .flat_map(|&leaf| self.map.origins[leaf].decoded.clone());
        Vec::from_iter(BTreeSet::from_iter(own))
    }

    /// Statistics of `leaf` in the series' type. `None` if they do not convert.
    fn converted(&self, leaf: usize, bounds: [ArrayRef; 2]) -> Bounds {
        let [min, max] =
            bounds.map(|it| convert::array(&it, self.map.schema.leaves()[leaf].data_type()).ok());
        Some([min?, max?])
    }

    fn converted_zones(&self, leaf: usize, zones: ZoneMap) -> Option<ZoneMap> {
        let [min, max] = self.converted(leaf, [zones.min, zones.max])?;
        Some(ZoneMap { min, max, ..zones })
    }
}

#[async_trait]
impl Table for UnifiedTable {
    fn schema(&self) -> &TableSchema {
        &self.map.schema
    }

    fn chunk_stats(&self, group: usize, leaf: usize) -> ChunkStats {
        let (origin, rows) = (&self.map.origins[leaf], self.map.schema.rows_in(group));
        let Some(own) = origin.values.map(|own| self.own.chunk_stats(group, own)) else {
            return ChunkStats {
                entries: rows,
                nulls: Some(rows),
                ..ChunkStats::default()
            };
        };
        ChunkStats {
            plain: own.plain.filter(|_| origin.is_same),
            value_counts: (own.value_counts)
                .filter(|counts| origin.is_same || counts.null_lists == 0),
            is_read_by_page: false,
            ..own
        }
    }

    fn stored_ranges(&self, group: usize, leaf: usize) -> Vec<ObjectRange> {
        let own = self.map.origins[leaf].values;
        own.map_or(Vec::new(), |own| self.own.stored_ranges(group, own))
    }

    async fn bounds(&self, fetcher: &Arc<Fetcher>, leaves: Range<usize>) -> Result<Vec<Bounds>> {
        let own = self
            .own
            .bounds(fetcher, 0..self.own.schema().leaves().len())
            .await?;
        let of_leaf =
            |leaf: usize| self.converted(leaf, own[self.map.origins[leaf].values?].clone()?);
        Ok(leaves.map(of_leaf).collect())
    }

    async fn features(&self, fetcher: &Arc<Fetcher>) -> Result<Option<String>> {
        self.own.features(fetcher).await
    }

    async fn group_zones(&self, fetcher: &Arc<Fetcher>, leaf: usize) -> Result<Option<ZoneMap>> {
        let Some(own) = self.map.origins[leaf].values else {
            return Ok(None);
        };
        let zones = self.own.group_zones(fetcher, own).await?;
        Ok(zones.and_then(|zones| self.converted_zones(leaf, zones)))
    }

    async fn page_zones(
        &self,
        fetcher: &Arc<Fetcher>,
        (group, leaf): (usize, usize),
    ) -> Result<Option<(Vec<u64>, ZoneMap)>> {
        let Some(own) = self.map.origins[leaf].values else {
            return Ok(None);
        };
        let pages = self.own.page_zones(fetcher, (group, own)).await?;
        Ok(pages.and_then(|(starts, zones)| Some((starts, self.converted_zones(leaf, zones)?))))
    }

    async fn run_starts(
        &self,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaves: &[usize],
        from: u64,
    ) -> Result<Vec<u64>> {
        match &self.own_leaves(leaves)[..] {
            [] => Ok(vec![from, self.map.schema.rows_in(group)]),
            own => self.own.run_starts(fetcher, group, own, from).await,
        }
    }

    async fn scan(self: Arc<Self>, fetcher: &Arc<Fetcher>, part: &Projection) -> Result<Scan> {
        let (schema, mut numbers) = (&self.map.schema, 0..);
        let wanted = HashSet::<_>::from_iter(&part.leaves);
        let mut keeps = || {
            numbers
                .next()
                .is_some_and(|leaf: usize| wanted.contains(&leaf))
        };
        let fields = Fields::from(projected(&schema.decoded_fields(), &mut keeps));
        // Nulls of a fixed size take memory too, which the table's own scan knows nothing of.
        let row_bytes = schema.fixed_row_bytes(&part.leaves).max(1);
        let slices = BatchSize::for_rows_of(row_bytes);
        let streamed = part.streamed_leaves.iter();
        let own = Projection {
            rows: part.rows.clone(),
            leaves: self.own_leaves(&part.leaves),
            streamed_leaves: streamed
                .filter_map(|&leaf| self.map.origins[leaf].values)
                .collect(),
            page_offsets: part.page_offsets.clone(),
            ..*part
        };
        let own = match own.leaves.is_empty() {
            true => no_columns(
                own.rows.end - own.rows.start,
                part.batch_size.unwrap_or(slices),
            ),
            false => self.own.clone().scan(fetcher, &own).await?,
        };
        let (object, start) = (self.object.clone(), own.start);
        let convert = move |rows: StructArray| match convert::fields(&rows, &fields) {
            Ok(rows) => Ok(RecordBatch::from(rows)),
            Err(ArrowError::InvalidArgumentError(cause)) => {
                Err(Error::damaged(&object, cause).into())
            }
            Err(error) => Err(Error::damaged(&object, error).into()),
        };
        let start = move || {
            let cut = move |batch: Result<RecordBatch, ScanError>| match batch {
                Ok(_) if row_bytes > LARGEST_ROW => vec![Err(ScanError::Overflow(row_bytes))],
                Ok(batch) => {
                    let rows = ObjectRange::at(0, batch.num_rows() as u64).pieces(slices.rows);
                    rows.map(|it| Ok(batch.slice(it.start as usize, it.len() as usize)))
                        .collect()
                }
                Err(error) => vec![Err(error)],
            };
            Ok(Box::new(
                start()?
                    .flat_map(cut)
                    .map(move |slice| convert(slice?.into())),
            ) as Batches)
        };
        Ok(Scan {
            memory: own.memory + slices.memory(),
            start: Box::new(start),
            ..own
        })
    }
}

fn no_columns(rows: u64, batch_size: BatchSize) -> Scan {
    let batch = move |first: u64| {
        let len = Some(batch_size.rows.min(rows - first) as usize);
        let options = RecordBatchOptions::new().with_row_count(len);
        let batch =
            RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options);
        Ok(batch.expect("it has no column to be wrong"))
    };
    let batches = (0..rows).step_by(batch_size.rows as usize).map(batch);
    Scan {
        memory: 0,
        input_bytes: 0,
        batch_size,
        start: Box::new(|| Ok(Box::new(batches) as Batches)),
    }
}
