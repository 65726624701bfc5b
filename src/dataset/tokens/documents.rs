//! Some documents of a list of tokens, each perhaps followed by a separator.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};

use super::offsets::{self, DocumentOffsets};
use super::{RowGroup, TokenList, can_be_uint16};
use crate::dataset::lineage::chunks;
use crate::dataset::number_table::{NumberTable, TableWriter};
use crate::dataset::selection::Selection;
use crate::dataset::source_map::{Indexes, MapsSources, SourceMap};
use crate::encoding::npy::Dtype;
use crate::error::{Error, Result};
use crate::fetch::{ComputedExtents, Content, Extent, may_block};
use crate::range::FileRange;
use crate::shard::Shard;
use crate::tokens::TokenSpan;

/// The columns of the table, which has a row for each document. Its notes are three numbers for each
/// row group: its documents, its tokens and its decoded tokens.
const INDEX: usize = 0;
const START_IN_SOURCE: usize = 1;
const START: usize = 2;
/// After the separator.
const END: usize = 3;

/// The boundaries of this many documents are made together. It is a whole number of pages.
const DOCUMENTS_PER_SPAN: u64 = 1 << 20;

pub(crate) struct SelectedDocuments {
    whole: Shard,
    /// Has documents, and so a type.
    source: Arc<dyn TokenList>,
    source_map: SourceMap,
    table: Arc<NumberTable>,
    separator: Option<u32>,
}

impl SelectedDocuments {
    /// `table` is what [`Self::write_table`] has written.
    pub(crate) fn new(
        whole: Shard,
        source: Arc<dyn TokenList>,
        table: Arc<NumberTable>,
        separator: Option<u32>,
    ) -> Self {
        Self {
            source_map: SourceMap::of_one(source.clone(), Indexes::Listed(table.clone(), INDEX)),
            whole,
            source,
            table,
            separator,
        }
    }

    pub(crate) async fn write_table(
        view: &Shard,
        source: &dyn TokenList,
        selection: &Selection,
        has_separator: bool,
    ) -> Result<TableWriter> {
        let task = view
            .stats()
            .start(&view.object, "documents", selection.candidates());
        let offsets = &DocumentOffsets::of(source).await?;
        let task = &task;
        let locate = |candidates: Range<u64>| async move {
            let documents = selection.among(candidates.clone())?;
            let ranges = offsets.ranges(&documents).await?;
            task.done.add(candidates.end - candidates.start);
            Ok::<_, Error>(documents.into_iter().zip(ranges))
        };
        let at_once = view.concurrency().scans();
        let mut located = stream::iter(chunks(selection.candidates()))
            .map(locate)
            .buffered(at_once);
        let mut table = TableWriter::new(view.scheduler(), 4);
        let mut end = 0_u64;
        let mut groups = GroupCounter::new(source.row_groups().unwrap_or_default());
        while let Some(mut documents) = located.try_next().await? {
            let write = |(index, tokens): (u64, Range<u64>)| {
                let start = end;
                let len = tokens.end - tokens.start + u64::from(has_separator);
                end += len;
                groups.add(tokens.start, len);
                table.push(&[index, tokens.start, start, end])
            };
            may_block(|| documents.try_for_each(write))?;
        }
        if table.is_ascending() {
            table.notes().extend(groups.kept.as_flattened());
        }
        Ok(table)
    }
}

/// Adds up the selected documents by the source's row group in which they start.
struct GroupCounter {
    source: std::vec::IntoIter<RowGroup>,
    /// The source's tokens up to the end of the latest group.
    end: u64,
    kept: Vec<[u64; 3]>,
}

impl GroupCounter {
    fn new(source: Vec<RowGroup>) -> Self {
        Self {
            source: source.into_iter(),
            end: 0,
            kept: Vec::new(),
        }
    }

    fn add(&mut self, start_in_source: u64, len: u64) {
        let mut entered = None;
        while start_in_source >= self.end
            && let Some(group) = self.source.next()
        {
            self.end += group.tokens;
            entered = Some([0, 0, group.decoded_tokens]);
        }
        self.kept.extend(entered);
        if let Some([documents, tokens, _]) = self.kept.last_mut() {
            *documents += 1;
            *tokens += len;
        }
    }
}

impl MapsSources for SelectedDocuments {
    fn source_map(&self) -> &SourceMap {
        &self.source_map
    }
}

#[async_trait]
impl TokenList for SelectedDocuments {
    fn as_shard(&self) -> &Shard {
        &self.whole
    }

    fn dtype(&self) -> Option<Dtype> {
        Some(self.source.dtype()?.holding(self.separator.unwrap_or(0)))
    }

    fn fits_uint16(&self) -> bool {
        can_be_uint16(&*self.source) && self.separator.is_none_or(|token| token <= u16::MAX.into())
    }

    fn len(&self) -> u64 {
        self.table.last_numbers().last().copied().unwrap_or(0)
    }

    fn tokens(&self, dtype: Option<Dtype>) -> Result<Content> {
        let wanted = dtype.expect("tokens with documents have a type");
        let Dtype { name, width, .. } = wanted;
        if self
            .separator
            .is_some_and(|token| wanted.holding(token) != wanted)
        {
            let cause = format!("has a separator that does not fit {name}");
            return Err(Error::usage(&self.whole.object, cause));
        }
        let bytes =
            |token: u32| Bytes::copy_from_slice(&u64::from(token).to_le_bytes()[..width as usize]);
        let file = DocumentFile {
            source: self.source.tokens(dtype)?,
            table: self.table.clone(),
            separator: self.separator.map(bytes),
            width,
        };
        Ok(Content::computed(
            self.whole.object.id.child(name),
            self.len() * width,
            Arc::new(file),
        ))
    }

    fn row_groups(&self) -> Option<Vec<RowGroup>> {
        let group = |&[documents, tokens, decoded]: &[u64; 3]| RowGroup {
            documents: Some(documents),
            decoded_tokens: decoded.max(tokens),
            tokens,
        };
        let groups = self.table.notes().as_chunks().0;
        (!groups.is_empty()).then(|| groups.iter().map(group).collect())
    }

    fn has_documents(&self) -> bool {
        true
    }

    async fn spans(&self) -> Result<Vec<TokenSpan>> {
        let count = self.table.len();
        let mut spans = Vec::new();
        let mut start = 0;
        for (number, first) in (0..).zip((0..count).step_by(DOCUMENTS_PER_SPAN as usize)) {
            let documents = DOCUMENTS_PER_SPAN.min(count - first);
            let table = self.table.clone();
            let end = self.table.last_number_before(first + documents);
            let find = move |documents: Range<u64>| {
                let table = table.clone();
                let rows = Vec::from_iter(documents.map(|nth| first + nth));
                async move {
                    Ok(table
                        .values(END, &rows)
                        .await?
                        .iter()
                        .map(|end| end - start)
                        .collect())
                }
                .boxed()
            };
            spans.push(offsets::span(
                &self.whole,
                number,
                documents,
                end - start,
                Box::new(find),
            )?);
            start = end;
        }
        Ok(spans)
    }
}

struct DocumentFile {
    source: Content,
    table: Arc<NumberTable>,
    separator: Option<Bytes>,
    width: u64,
}

impl DocumentFile {
    /// The source's tokens for each document that has any of `tokens`, and where the first starts.
    async fn documents(&self, tokens: Range<u64>) -> Result<(u64, Vec<Range<u64>>)> {
        let page_ends = self.table.last_numbers();
        let [first, last] = [tokens.start, tokens.end - 1]
            .map(|token| page_ends.partition_point(|&end| end <= token));
        let mut start = None;
        let mut ranges = Vec::new();
        for number in first..=last {
            let page = self.table.page(number).await?;
            let [in_source, starts, ends] =
                [START_IN_SOURCE, START, END].map(|column| page.column(column));
            for row in ends.partition_point(|&end| end <= tokens.start)
                ..starts.partition_point(|&start| start < tokens.end)
            {
                start.get_or_insert(starts[row]);
                let len = ends[row] - starts[row] - u64::from(self.separator.is_some());
                ranges.push(in_source[row]..in_source[row] + len);
            }
        }
        Ok((start.unwrap_or(0), ranges))
    }
}

#[async_trait]
impl ComputedExtents for DocumentFile {
    async fn extents(&self, range: FileRange) -> Result<(u64, Vec<Extent>)> {
        let (start, documents) = self
            .documents(range.start / self.width..range.end.div_ceil(self.width))
            .await?;
        let mut extents = Vec::new();
        for run in documents
            .chunk_by(|first, second| self.separator.is_none() && first.end == second.start)
        {
            let bytes = FileRange::new(
                run[0].start * self.width,
                run[run.len() - 1].end * self.width,
            );
            extents.extend(self.source.find_extents(bytes).await?);
            extents.extend(self.separator.clone().map(Extent::Inline));
            tokio::task::coop::consume_budget().await;
        }
        Ok((start * self.width, extents))
    }

    fn max_read_ahead(&self) -> u64 {
        u64::MAX
    }
}
