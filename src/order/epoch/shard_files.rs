//! The resharded files of one order and one kind: their lengths, and the extents of any range.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use super::plan::EpochPlan;
use super::prefetch::{EpochPrefetcher, Readers};
use super::sample_keys::TarKeys;
use super::shard_layout::ShardLayout;
use super::shuffle::WindowOrder;
use super::tar_header;
use super::visit::Visit;
use crate::dataset::SampleList;
use crate::error::{Error, Result};
use crate::fetch::{ComputedExtents, Content, Extent};
use crate::id::ContentId;
use crate::range::FileRange;
use crate::shard::names::ROW_JSON;
use crate::shard::{SampleFile, SampleFiles, Shard};

/// Finding a file's size holds its window's tables in memory, so only this many are found at once.
const SIZES_AT_ONCE: usize = 4;
/// The label of a cache record.
const DECODED_LENGTH: &str = "decoded length 2";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ShardKind {
    Tar,
    JsonLines,
}

impl ShardKind {
    pub(crate) fn file_name(self, number: u64) -> String {
        match self {
            Self::Tar => format!("shard-{number:06}.tar"),
            Self::JsonLines => format!("shard-{number:06}.jsonl"),
        }
    }

    /// The zeros after the last sample.
    fn trailer_len(self) -> u64 {
        match self {
            Self::Tar => tar_header::END_OF_ARCHIVE,
            Self::JsonLines => 0,
        }
    }
}

pub(super) struct ShardFiles {
    id: ContentId,
    kind: ShardKind,
    keys: TarKeys,
    /// The groups of files that this kind holds.
    groups: Vec<usize>,
    prefetcher: Arc<EpochPrefetcher>,
    sizing: Semaphore,
}

/// The files that go into a tar, each with its path there.
fn members(key: &[u8], files: Vec<SampleFile>) -> impl Iterator<Item = (Vec<u8>, SampleFile)> {
    let mut taken = HashSet::with_capacity(files.len());
    files.into_iter().filter_map(move |file| {
        let mut path = [key, b".", file.name.extension.as_ref()?].concat();
        // A view may give a sample a column and a member of one name, and no loader takes both.
        while !taken.insert(ContentId::of(&path)) {
            path.extend(b"~1");
        }
        Some((path, file))
    })
}

impl ShardFiles {
    pub(super) async fn new(
        samples: Arc<dyn SampleList>,
        plan: &Arc<EpochPlan>,
        kind: ShardKind,
    ) -> Result<Arc<Self>> {
        let (groups, keys) = match kind {
            ShardKind::Tar => (plan.all_groups(), TarKeys::of(samples.key_source().await?)),
            ShardKind::JsonLines => (
                Vec::from_iter(plan.group_of(ROW_JSON.as_bytes())),
                TarKeys::Index,
            ),
        };
        let mut id = plan.id.child(kind.file_name(0));
        if let TarKeys::Column(column) = &keys {
            id = id.child(&**column);
        }
        Ok(Arc::new(Self {
            id,
            kind,
            keys,
            prefetcher: EpochPrefetcher::new(plan.clone(), Readers::OnePerWindow)?,
            groups,
            sizing: Semaphore::new(SIZES_AT_ONCE),
        }))
    }

    pub(super) async fn content(self: Arc<Self>, number: u64) -> Result<Content> {
        let len = self.len(number).await?;
        Ok(Content::computed(
            self.id.nth(number),
            len,
            Arc::new(ReshardedFile {
                files: self,
                number,
                len,
            }),
        ))
    }

    fn plan(&self) -> &EpochPlan {
        self.prefetcher.plan()
    }

    fn list(&self) -> &Shard {
        self.plan().list.as_shard()
    }

    fn len_of(&self, layout: &ShardLayout) -> [u64; 1] {
        [layout.samples_end() + self.kind.trailer_len()]
    }

    async fn len(&self, number: u64) -> Result<u64> {
        let fetcher = &self.list().fetcher;
        let id = self.id.nth(number);
        let by_decoding = || async {
            let visit = self.prefetcher.fetch_now(number, &self.groups).await?;
            let layout = visit
                .window
                .layout
                .get_or_try_init(|| self.layout_from_files(&visit));
            Ok(self.len_of(layout.await?))
        };
        let measure = || async {
            let _permit = self.sizing.acquire().await;
            match self
                .layout_from_sizes(&self.plan().shuffle.window(number))
                .await?
            {
                Some(layout) => Ok(self.len_of(&layout)),
                None => Ok(*fetcher
                    .memoize_on_disk(id.child(DECODED_LENGTH), by_decoding)
                    .await?),
            }
        };
        Ok(fetcher.memoize(id.child("length"), measure).await?[0])
    }

    /// `None` unless the format's indexes give the sizes of its files.
    async fn layout_from_sizes(&self, order: &WindowOrder) -> Result<Option<ShardLayout>> {
        if matches!(self.keys, TarKeys::Column(_)) {
            return Ok(None);
        }
        let sizes = |run: usize| self.plan().list.sizes(order.runs[run].samples.clone());
        let Some(first) = sizes(0).await? else {
            return Ok(None);
        };
        let rest = stream::iter(1..order.runs.len())
            .map(sizes)
            .buffered(self.list().concurrency().small_requests);
        let rest: Vec<_> = rest.try_collect().await?;
        let Some(tables) = [Some(first)]
            .into_iter()
            .chain(rest)
            .collect::<Option<Vec<_>>>()
        else {
            return Ok(None);
        };
        let mut layout = ShardLayout::default();
        for position in order.positions.clone() {
            let (run, index) = order.sample_at(position);
            let files = tables[run].files((index - order.runs[run].samples.start) as usize);
            self.add_to(&mut layout, index, files.complete()?).await?;
        }
        Ok(Some(layout))
    }

    async fn layout_from_files(&self, visit: &Visit) -> Result<ShardLayout> {
        visit.fetch_all().await?;
        let mut layout = ShardLayout::default();
        for position in visit.window.order.positions.clone() {
            let (index, files) = self.sample(visit, position).await?;
            self.add_to(&mut layout, index, files).await?;
        }
        Ok(layout)
    }

    /// The index and the files of the sample at `position`.
    async fn sample(&self, visit: &Visit, position: u64) -> Result<(u64, Vec<SampleFile>)> {
        let mut all = SampleFiles::default();
        visit
            .files(position, &self.groups)
            .await?
            .into_iter()
            .for_each(|files| all.append(files));
        Ok((visit.window.order.sample_at(position).1, all.complete()?))
    }

    async fn add_to(
        &self,
        layout: &mut ShardLayout,
        index: u64,
        files: Vec<SampleFile>,
    ) -> Result<()> {
        let len = match self.kind {
            ShardKind::JsonLines => {
                let row = self.row_json(index, files)?;
                row.len() + row.line_end().len() as u64
            }
            ShardKind::Tar => {
                let key = layout.add_key(self.keys.key(self.list(), index, &files).await?);
                members(key, files)
                    .map(|(path, file)| tar_header::member_len(&path, file.len()))
                    .sum()
            }
        };
        layout.add_sample(len);
        tokio::task::coop::consume_budget().await;
        Ok(())
    }

    fn row_json(&self, index: u64, files: Vec<SampleFile>) -> Result<SampleFile> {
        let file = files
            .into_iter()
            .find(|file| file.name.listed == ROW_JSON.as_bytes());
        let cause = || format!("sample {index} has no row.json; read the .tar shards");
        file.ok_or_else(|| Error::damaged(&self.list().object, cause()))
    }

    /// Appends the extents of the file's `nth` sample.
    async fn write(
        &self,
        visit: &Visit,
        layout: &ShardLayout,
        nth: usize,
        out: &mut Vec<Extent>,
    ) -> Result<()> {
        let (index, files) = self
            .sample(visit, visit.window.order.positions.start + nth as u64)
            .await?;
        if self.kind == ShardKind::JsonLines {
            let row = self.row_json(index, files)?;
            let line_end = Extent::Inline(Bytes::from_static(row.line_end()));
            out.extend(row.into_extents().into_iter().chain([line_end]));
            return Ok(());
        }
        let key = layout.key(nth, self.keys.key(self.list(), index, &files).await?);
        for (path, file) in members(&key, files) {
            let len = file.len();
            out.push(Extent::Inline(tar_header::headers(&path, len).into()));
            out.extend(file.into_extents());
            out.push(Extent::Zeros(tar_header::padding(len)));
        }
        Ok(())
    }

    /// Records the length that file `number` really has. An object that a view points to may have been
    /// replaced since an index or an earlier mount gave the sizes.
    fn wrong_length(&self, number: u64, layout: &ShardLayout) -> Error {
        let record = self.id.nth(number).child(DECODED_LENGTH);
        self.list()
            .fetcher
            .replace(record, &Arc::new(self.len_of(layout)));
        let cause = format!(
            "the samples of {} are not as long as was recorded; mount again",
            self.kind.file_name(number)
        );
        Error::damaged(&self.list().object, cause)
    }
}

struct ReshardedFile {
    files: Arc<ShardFiles>,
    number: u64,
    len: u64,
}

#[async_trait]
impl ComputedExtents for ReshardedFile {
    async fn extents(&self, range: FileRange) -> Result<(u64, Vec<Extent>)> {
        let files = &self.files;
        let visit = files.prefetcher.visit(self.number, 0..0, &files.groups);
        let order = &visit.window.order;
        let lay_out = || async {
            match files.layout_from_sizes(order).await? {
                Some(layout) => Ok(layout),
                None => files.layout_from_files(&visit).await,
            }
        };
        let layout = visit
            .window
            .layout
            .get_or_try_init(|| Box::pin(lay_out()))
            .await?;
        let samples = layout.overlapping(range);
        let mut extents = Vec::new();
        for nth in samples.clone() {
            files.write(&visit, layout, nth, &mut extents).await?;
        }

        let start = layout.start_of(samples.start);
        let end = layout.start_of(samples.end);
        if start + extents.iter().map(Extent::len).sum::<u64>() != end
            || files.len_of(layout) != [self.len]
        {
            return Err(files.wrong_length(self.number, layout));
        }
        if end == layout.samples_end() {
            extents.push(Extent::Zeros(files.kind.trailer_len()));
        }
        let [first, after] = [samples.start, layout.ended_by(range.end)]
            .map(|nth| order.positions.start + nth as u64);
        files
            .prefetcher
            .visit(self.number, first..after, &files.groups);
        Ok((start, extents))
    }
}
