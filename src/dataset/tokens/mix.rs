//! Parts of several lists of tokens, one after another. The shuffles then interleave them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::offsets::{self, DocumentOffsets};
use super::runs::{TokenRun, spread};
use super::{RowGroup, TokenList, can_be_uint16};
use crate::dataset::number_table::{NumberTable, TableWriter};
use crate::dataset::source_map::{Indexes, MapsSources, Pick, SourceMap};
use crate::encoding::npy::Dtype;
use crate::error::Result;
use crate::fetch::Content;
use crate::range::FileRange;
use crate::shard::{BLOCK_TARGET, Shard};
use crate::tokens::TokenSpan;

/// Beside tables, a raw source is cut into groups of this many tokens.
const TOKENS_PER_RAW_GROUP: u64 = BLOCK_TARGET / 2;

pub(crate) struct TokenMix {
    whole: Shard,
    /// Each has a type.
    sources: Vec<Arc<dyn TokenList>>,
    /// Each with its source's number.
    runs: Vec<(usize, TokenRun)>,
    /// Has a pick for each run.
    source_map: SourceMap,
    /// This and what follows are remembered, since sources that are mixes themselves may share theirs.
    dtype: Option<Dtype>,
    fits_uint16: bool,
    has_documents: bool,
    /// By the name of their type.
    contents: Mutex<HashMap<&'static str, Content>>,
    row_groups: OnceLock<Option<Vec<RowGroup>>>,
    spans: OnceCell<Vec<TokenSpan>>,
}

impl TokenMix {
    /// A row for each run: its source, and the start and end of its documents and of its tokens.
    pub(crate) async fn write_table(
        view: &Shard,
        sources: &[Arc<dyn TokenList>],
        amounts: &[u64],
    ) -> Result<TableWriter> {
        let task = &view
            .stats()
            .start(&view.object, "mix", sources.len() as u64);
        let runs_of = |number: usize| async move {
            let source = &*sources[number];
            let amount = amounts[number];
            let documents = if source.has_documents() {
                source.count().await?
            } else {
                0
            };
            let whole = TokenRun {
                documents: 0..documents,
                tokens: 0..source.len(),
            };
            let mut runs = vec![whole; (amount / source.len()) as usize];
            if let rest @ 1.. = amount % source.len() {
                runs.extend(spread(source, rest).await?);
            }
            task.done.add(1);
            Ok::<_, crate::Error>(runs)
        };
        let mut table = TableWriter::new(view.scheduler(), 5);
        for (source, runs) in (0..).zip(try_join_all((0..sources.len()).map(runs_of)).await?) {
            for TokenRun { documents, tokens } in runs {
                table.push(&[
                    source,
                    documents.start,
                    documents.end,
                    tokens.start,
                    tokens.end,
                ])?;
            }
        }
        Ok(table)
    }

    pub(crate) async fn new(
        whole: Shard,
        sources: Vec<Arc<dyn TokenList>>,
        table: &NumberTable,
    ) -> Result<Self> {
        let runs = read_runs(table).await?;
        let pick = |(source, run): &(usize, TokenRun)| Pick {
            source: *source,
            indexes: Indexes::Range(run.documents.clone()),
        };
        let lineages = sources.iter().map(|source| source.clone() as _).collect();
        Ok(Self {
            source_map: SourceMap::new(lineages, runs.iter().map(pick).collect()),
            dtype: (sources.iter().filter_map(|source| source.dtype())).reduce(Dtype::widened_for),
            fits_uint16: sources.iter().all(|source| can_be_uint16(&**source)),
            has_documents: sources.iter().all(|source| source.has_documents()),
            contents: Mutex::default(),
            row_groups: OnceLock::new(),
            spans: OnceCell::new(),
            whole,
            sources,
            runs,
        })
    }

    /// The tokens that are taken of each source.
    pub(crate) fn amounts(&self) -> Vec<u64> {
        let mut amounts = vec![0; self.sources.len()];
        for (source, TokenRun { tokens, .. }) in &self.runs {
            amounts[*source] += tokens.end - tokens.start;
        }
        amounts
    }

    fn concatenate(&self, dtype: Dtype) -> Result<Content> {
        let Dtype { name, width, .. } = dtype;
        let all = self.sources.iter().map(|source| source.tokens(Some(dtype)));
        let all = all.collect::<Result<Vec<_>>>()?;
        let part = |(source, TokenRun { tokens, .. }): &(usize, TokenRun)| {
            all[*source].part(FileRange::new(tokens.start * width, tokens.end * width))
        };
        Ok(Content::concatenation(
            self.whole.object.id.child(name),
            self.runs.iter().map(part).collect(),
        ))
    }

    fn cut_row_groups(&self) -> Option<Vec<RowGroup>> {
        let of_sources: Vec<_> = self
            .sources
            .iter()
            .map(|source| source.row_groups().map(placed))
            .collect();
        of_sources.iter().any(Option::is_some).then_some(())?;
        let mut groups = Vec::new();
        for (source, TokenRun { tokens, .. }) in &self.runs {
            let Some(of_source) = &of_sources[*source] else {
                let starts = tokens.clone().step_by(TOKENS_PER_RAW_GROUP as usize);
                let lens = starts.map(|start| TOKENS_PER_RAW_GROUP.min(tokens.end - start));
                groups.extend(lens.map(|len| part_of(len, len)));
                continue;
            };
            let first = of_source.partition_point(|(place, _)| place.end <= tokens.start);
            for (place, group) in of_source[first..]
                .iter()
                .take_while(|(place, _)| place.start < tokens.end)
            {
                let len = place.end.min(tokens.end) - place.start.max(tokens.start);
                groups.push(part_of(len, group.decoded_tokens));
            }
        }
        Some(groups)
    }

    async fn find_spans(&self) -> Result<Vec<TokenSpan>> {
        let of_source = |number: usize| async move {
            let source = &*self.sources[number];
            Ok::<_, crate::Error>((source.spans().await?, DocumentOffsets::of(source).await?))
        };
        let of_sources = try_join_all((0..self.sources.len()).map(of_source)).await?;
        let mut spans = Vec::new();
        for (number, (source, TokenRun { documents, tokens })) in (0..).zip(&self.runs) {
            let (all, offsets) = &of_sources[*source];
            let count = documents.end - documents.start;
            let len = tokens.end - tokens.start;
            if len == self.sources[*source].len()
                && !all.iter().any(|span| span.documents.are_grouped())
            {
                spans.extend_from_slice(all);
                continue;
            }
            let offsets = offsets.clone();
            let first = documents.start + 1;
            let start = tokens.start;
            let find = move |wanted: Range<u64>| {
                let offsets = offsets.clone();
                async move {
                    let ends = offsets
                        .starts(first + wanted.start..first + wanted.end)
                        .await?;
                    Ok(ends.iter().map(|end| end - start).collect())
                }
                .boxed()
            };
            spans.push(offsets::span(
                &self.whole,
                number,
                count,
                len,
                Box::new(find),
            )?);
        }
        Ok(spans)
    }
}

/// The rows of [`TokenMix::write_table`].
async fn read_runs(table: &NumberTable) -> Result<Vec<(usize, TokenRun)>> {
    let rows = Vec::from_iter(0..table.len());
    let columns = try_join_all((0..5).map(|column| table.values(column, &rows))).await?;
    let run = |row: usize| {
        let [source, first, after, start, end] = std::array::from_fn(|column| columns[column][row]);
        let run = TokenRun {
            documents: first..after,
            tokens: start..end,
        };
        (source as usize, run)
    };
    Ok((0..rows.len()).map(run).collect())
}

/// Each of a source's row groups, with the tokens that it holds.
fn placed(groups: Vec<RowGroup>) -> Vec<(Range<u64>, RowGroup)> {
    let mut end = 0;
    let place = |group: RowGroup| {
        end += group.tokens;
        (end - group.tokens..end, group)
    };
    groups.into_iter().map(place).collect()
}

fn part_of(tokens: u64, decoded_tokens: u64) -> RowGroup {
    RowGroup {
        documents: None,
        tokens,
        decoded_tokens,
    }
}

impl MapsSources for TokenMix {
    fn source_map(&self) -> &SourceMap {
        &self.source_map
    }
}

#[async_trait]
impl TokenList for TokenMix {
    fn as_shard(&self) -> &Shard {
        &self.whole
    }

    fn dtype(&self) -> Option<Dtype> {
        self.dtype
    }

    fn fits_uint16(&self) -> bool {
        self.fits_uint16
    }

    fn len(&self) -> u64 {
        self.amounts().iter().sum()
    }

    fn tokens(&self, dtype: Option<Dtype>) -> Result<Content> {
        let dtype = dtype.expect("a mix has a type");
        let mut contents = self.contents.lock();
        if !contents.contains_key(dtype.name) {
            contents.insert(dtype.name, self.concatenate(dtype)?);
        }
        Ok(contents[dtype.name].clone())
    }

    fn row_groups(&self) -> Option<Vec<RowGroup>> {
        self.row_groups
            .get_or_init(|| self.cut_row_groups())
            .clone()
    }

    fn has_documents(&self) -> bool {
        self.has_documents
    }

    async fn spans(&self) -> Result<Vec<TokenSpan>> {
        self.spans
            .get_or_try_init(|| self.find_spans())
            .await
            .cloned()
    }
}
