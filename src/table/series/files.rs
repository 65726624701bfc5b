//! The files of one column of a series: measures each shard's part, and lays the parts out.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, SchemaRef};
use tokio::sync::OnceCell;

use super::concatenation::{Section, SectionedFile};
use super::part::{PartEncoding, SeriesColumn};
use super::tables::{SeriesTables, StoredColumn};
use crate::encoding::npy::{self, Dtype};
use crate::error::{Error, Result};
use crate::fetch::Content;
use crate::id::ContentId;
use crate::range::GIB;
use crate::table::columns::arrow_file::{self, BLOCK_LEN};
use crate::table::columns::column_tree::{ColumnFile, SLOTS};
use crate::table::columns::tensor_file::TensorColumn;
use crate::table::schema::nullable_throughout;
use crate::table::values::numbers::Shape;
use crate::text::size;

/// The most stored bytes to decode for a file's size. `ls -l` asks for sizes, and must not start to
/// download a whole corpus.
const MAX_DECODED: u64 = 8 * GIB;

pub(super) struct SeriesFiles {
    id: ContentId,
    tables: Arc<SeriesTables>,
    column: Arc<SeriesColumn>,
    footers: OnceCell<FooterTotals>,
    /// The size of each shard's part of `values.npy`, or `None` if nulls rule an array out.
    array_sizes: OnceCell<Option<Vec<PartSize>>>,
    /// Indexed by [`ColumnFile`].
    contents: [OnceCell<Option<Content>>; SLOTS as usize],
}

/// What the shards' footers say of the column.
#[derive(Default)]
struct FooterTotals {
    stored_bytes: u64,
    /// The stored bytes of the chunks whose values have to be decoded to be counted.
    uncounted_bytes: u64,
    bytes_without_null_counts: u64,
    /// The most stored bytes in one shard.
    largest_shard: u64,
    /// Whether shards declare the one type in different ways, such as with and without nulls.
    is_declared_differently: bool,
}

#[derive(Clone, Copy)]
struct PartSize {
    bytes: u64,
    batches: u64,
}

impl SeriesFiles {
    pub(super) fn new(id: ContentId, tables: Arc<SeriesTables>, column: SeriesColumn) -> Self {
        Self {
            id,
            tables,
            column: Arc::new(column),
            footers: OnceCell::new(),
            array_sizes: OnceCell::new(),
            contents: Default::default(),
        }
    }

    /// `None` if the column has no such file.
    pub(super) async fn content(&self, file: ColumnFile) -> Result<Option<Content>> {
        let build = || async {
            let id = self.id.nth(file as u64);
            let empty = SectionedFile::new(id, self.tables.clone(), self.column.clone());
            let shape = match &*self.column {
                SeriesColumn::Stored(column) => column.shape.as_ref(),
                SeriesColumn::Partition(_) => None,
            };
            let filled = match (file, shape) {
                (ColumnFile::ValuesNpy, Some(shape)) => self.values_npy(empty, shape).await?,
                (ColumnFile::OffsetsNpy, Some(shape)) if shape.is_ragged => {
                    self.offsets_npy(empty, shape).await?
                }
                (ColumnFile::TensorNpy, _) => self.tensor_npy(empty).await?,
                (ColumnFile::ValuesJsonl, _) => self.values_jsonl(empty).await?,
                (ColumnFile::ValuesArrow, _) => self.values_arrow(empty).await?,
                _ => None,
            };
            Ok(filled.map(SectionedFile::finish))
        };
        let content = self.contents[file as usize].get_or_try_init(|| Box::pin(build()));
        content.await.cloned()
    }

    async fn values_npy(
        &self,
        mut file: SectionedFile,
        shape: &Shape,
    ) -> Result<Option<SectionedFile>> {
        Ok(self.array_sizes(shape).await?.map(|sizes| {
            let numbers = sum(sizes.iter().map(|size| size.bytes)) / shape.dtype.width;
            file.push_inline(npy::header(shape.dtype, &shape.dimensions(numbers)));
            push_parts(&mut file, sizes, &PartEncoding::Numbers(shape.clone()));
            file
        }))
    }

    async fn offsets_npy(
        &self,
        mut file: SectionedFile,
        shape: &Shape,
    ) -> Result<Option<SectionedFile>> {
        Ok(self.array_sizes(shape).await?.map(|sizes| {
            let rows = sum((0..self.tables.len()).map(|shard| self.tables.rows(shard)));
            file.push_inline(npy::header(Dtype::U64, &[rows.saturating_add(1)]));
            file.push_inline(0_u64.to_le_bytes().to_vec().into());
            let mut first_item = 0_u64;
            for (shard, size) in sizes.iter().enumerate() {
                let items = size.bytes / shape.dtype.width / shape.values_per_item();
                let shape = shape.clone();
                file.push(
                    self.tables.rows(shard).saturating_mul(Dtype::U64.width),
                    Section::Part(shard, PartEncoding::ListEnds { shape, first_item }),
                );
                first_item = first_item.saturating_add(items);
            }
            file
        }))
    }

    async fn tensor_npy(&self, mut file: SectionedFile) -> Result<Option<SectionedFile>> {
        let (SeriesColumn::Stored(column), first) = (&*self.column, self.tables.open(0).await?)
        else {
            return Ok(None);
        };
        let Some(tensors) = TensorColumn::of(&self.tables.files(column, 0, &*first)?).await? else {
            return Ok(None);
        };
        let rows = sum((0..self.tables.len()).map(|shard| self.tables.rows(shard)));
        file.push_inline(tensors.header(rows));
        let encoding = PartEncoding::Tensors(tensors);
        Ok(self.measure(&encoding).await?.map(|sizes| {
            push_parts(&mut file, &sizes, &encoding);
            file
        }))
    }

    async fn values_jsonl(&self, mut file: SectionedFile) -> Result<Option<SectionedFile>> {
        Ok(self.measure(&PartEncoding::JsonLines).await?.map(|sizes| {
            push_parts(&mut file, &sizes, &PartEncoding::JsonLines);
            file
        }))
    }

    async fn values_arrow(&self, mut file: SectionedFile) -> Result<Option<SectionedFile>> {
        let schema = self.arrow_schema().await?;
        let encoding = PartEncoding::Arrow(schema.clone());
        let Some(sizes) = self.measure(&encoding).await? else {
            return Ok(None);
        };
        let whole = &self.tables.whole;
        let header = arrow_file::header(&schema).map_err(|error| Error::damaged(whole, error))?;
        let batches = sum(sizes.iter().map(|size| size.batches));
        let [before, after] = arrow_file::around_blocks(&schema, batches).ok_or_else(|| {
            let cause = format!("has {batches} batches, more than an Arrow file can list");
            Error::damaged(whole, cause)
        })?;
        file.push_inline(header);
        let parts = push_parts(&mut file, &sizes, &encoding);
        file.push_inline(before);
        for (part, size) in parts.into_iter().zip(sizes) {
            file.push(size.batches * BLOCK_LEN, Section::Blocks(part));
        }
        file.push_inline(after);
        Ok(Some(file))
    }

    /// A schema to which every shard's values can be cast.
    async fn arrow_schema(&self) -> Result<SchemaRef> {
        let field = match &*self.column {
            SeriesColumn::Partition(key) => Arc::new(Field::new(key, DataType::Utf8, true)),
            SeriesColumn::Stored(column) if self.footers().await?.is_declared_differently => {
                nullable_throughout(&column.arrow_schema.fields[0])
            }
            SeriesColumn::Stored(column) => column.arrow_schema.fields[0].clone(),
        };
        Ok(Arc::new(Schema::new([field])))
    }

    async fn array_sizes(&self, shape: &Shape) -> Result<Option<&[PartSize]>> {
        let measure = || async {
            if shape.is_list() || !shape.has_nan() {
                return self.measure(&PartEncoding::Numbers(shape.clone())).await;
            }
            // Each row is one float, null or not, so no footer is needed.
            let size = |shard| PartSize {
                bytes: self.tables.rows(shard).saturating_mul(shape.dtype.width),
                batches: 0,
            };
            Ok(Some((0..self.tables.len()).map(size).collect()))
        };
        Ok(self.array_sizes.get_or_try_init(measure).await?.as_deref())
    }

    /// The size of each shard's part, or `None` if any shard has none.
    async fn measure(&self, encoding: &PartEncoding) -> Result<Option<Vec<PartSize>>> {
        let at_once = self.shards_to_measure_at_once(encoding).await?;
        let measure = |shard| async move {
            let part = self.column.part(&self.tables, shard, encoding).await?;
            Ok(part.map(|part| PartSize {
                bytes: part.content.len(),
                batches: part.batches.0.len() as u64,
            }))
        };
        let mut sizes = Vec::new();
        (self
            .tables
            .for_each(at_once, measure, |size| sizes.push(size)))
        .await?;
        Ok(sizes.into_iter().collect())
    }

    /// As many shards as the cache can hold until they are decoded. Fails if measuring all of them
    /// would decode too much.
    async fn shards_to_measure_at_once(&self, encoding: &PartEncoding) -> Result<usize> {
        let (SeriesColumn::Stored(column), footers) = (&*self.column, self.footers().await?) else {
            return Ok(self.tables.at_once());
        };
        let (decoded, file) = match encoding {
            PartEncoding::JsonLines => (footers.stored_bytes, ColumnFile::ValuesJsonl),
            PartEncoding::Arrow(_) => (footers.stored_bytes, ColumnFile::ValuesArrow),
            PartEncoding::Tensors(_) => (footers.bytes_without_null_counts, ColumnFile::TensorNpy),
            _ => (footers.uncounted_bytes, ColumnFile::ValuesNpy),
        };
        if decoded > MAX_DECODED {
            let cause = format!(
                "the size of {}/{} would take decoding {}, over the limit of {}; read that file \
                 of each shard in the columns/ tree",
                column.folder(),
                file.name(),
                size(decoded),
                size(MAX_DECODED)
            );
            return Err(Error::refused(&self.tables.whole, cause));
        }
        let fit = self.tables.fetcher.scheduler.working_room()
            / footers.largest_shard.min(decoded).max(1);
        Ok(fit.clamp(1, self.tables.at_once() as u64) as usize)
    }

    /// Reads every footer, and so checks the column's type in every shard.
    async fn footers(&self) -> Result<&FooterTotals> {
        let add_up = || async {
            let mut totals = FooterTotals::default();
            if let SeriesColumn::Stored(column) = &*self.column {
                let read = |shard| FooterTotals::of(&self.tables, column, shard);
                (self
                    .tables
                    .for_each(self.tables.at_once(), read, |one| totals.add(&one)))
                .await?;
            }
            Ok(totals)
        };
        self.footers.get_or_try_init(add_up).await
    }
}

impl FooterTotals {
    async fn of(tables: &SeriesTables, column: &StoredColumn, shard: usize) -> Result<Self> {
        let table = tables.open(shard).await?;
        let schema = table.schema();
        let in_shard = &schema.columns[tables.find(column, shard, schema)?];
        let chunks: Vec<_> = (schema.groups())
            .flat_map(|group| in_shard.leaves.clone().map(move |leaf| (group, leaf)))
            .map(|(group, leaf)| table.chunk_stats(group, leaf))
            .collect();
        let uncounted = chunks.iter().filter(|chunk| chunk.value_counts.is_none());
        let stored_bytes = sum(chunks.iter().map(|chunk| chunk.stored_bytes));
        Ok(Self {
            stored_bytes,
            uncounted_bytes: sum(uncounted.map(|chunk| chunk.stored_bytes)),
            bytes_without_null_counts: sum((chunks.iter().filter(|chunk| chunk.nulls.is_none()))
                .map(|chunk| chunk.stored_bytes)),
            largest_shard: stored_bytes,
            is_declared_differently: arrow_file::schema(in_shard) != column.arrow_schema,
        })
    }

    fn add(&mut self, other: &Self) {
        self.stored_bytes = self.stored_bytes.saturating_add(other.stored_bytes);
        self.uncounted_bytes = self.uncounted_bytes.saturating_add(other.uncounted_bytes);
        self.bytes_without_null_counts =
            (self.bytes_without_null_counts).saturating_add(other.bytes_without_null_counts);
        self.largest_shard = self.largest_shard.max(other.largest_shard);
        self.is_declared_differently |= other.is_declared_differently;
    }
}

/// Appends each shard's part, and returns the numbers of those sections.
fn push_parts(file: &mut SectionedFile, sizes: &[PartSize], encoding: &PartEncoding) -> Vec<usize> {
    (sizes.iter().enumerate())
        .map(|(shard, size)| file.push(size.bytes, Section::Part(shard, encoding.clone())))
        .collect()
}

fn sum(numbers: impl Iterator<Item = u64>) -> u64 {
    numbers.fold(0, u64::saturating_add)
}
