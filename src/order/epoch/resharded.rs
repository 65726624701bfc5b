//! Each window of the block shuffle as one file: a WebDataset tar, or JSON Lines.
//!
//! The files are never written anywhere. A read computes the headers and extents that it touches.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use tokio::sync::{OnceCell, Semaphore};

use super::plan::EpochPlan;
use super::prefetch::{EpochPrefetcher, Readers};
use super::shard_layout::ShardLayout;
use super::shuffle::{EpochOrder, WindowOrder};
use super::tar_header;
use super::window::Window;
use crate::dataset::{KeySource, SampleList};
use crate::error::{Error, Result};
use crate::fetch::{ComputedExtents, Content, Extent};
use crate::id::ContentId;
use crate::range::FileRange;
use crate::records::key_in_json;
use crate::shard::names::{self, ROW_JSON};
use crate::shard::{KEY_FILE, RunFile, RunFiles};
use crate::text::grouped;

/// A file's name has six digits, and `info.json` describes every file.
const MAX_SHARDS: u64 = 1_000_000;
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

#[derive(Serialize)]
struct Info {
    samples: u64,
    shards: Vec<ShardInfo>,
}

#[derive(Serialize)]
struct ShardInfo {
    name: String,
    samples: u64,
    first_position: u64,
}

/// The files of one order.
pub(crate) struct Resharded {
    samples: Arc<dyn SampleList>,
    order: EpochOrder,
    plan: OnceCell<Arc<EpochPlan>>,
    /// One for each [`ShardKind`].
    shards: [OnceCell<Arc<Shards>>; 2],
}

impl Resharded {
    /// Reads nothing yet.
    pub(crate) fn new(samples: Arc<dyn SampleList>, order: EpochOrder) -> Self {
        Self {
            samples,
            order,
            plan: OnceCell::new(),
            shards: Default::default(),
        }
    }

    pub(crate) fn kinds(&self) -> &'static [ShardKind] {
        match self.samples.has_row_json() {
            true => &[ShardKind::Tar, ShardKind::JsonLines],
            false => &[ShardKind::Tar],
        }
    }

    async fn plan(&self) -> Result<&Arc<EpochPlan>> {
        let plan = || Box::pin(EpochPlan::new(self.samples.clone(), self.order));
        let plan = self.plan.get_or_try_init(plan).await?;
        if plan.shuffle.windows() > MAX_SHARDS {
            let cause = format!(
                "order {} would have over the limit of {} shards; use a larger window",
                self.order,
                grouped(MAX_SHARDS)
            );
            return Err(Error::refused(&self.samples.as_shard().object, cause));
        }
        Ok(plan)
    }

    /// How many files there are of each kind.
    pub(crate) async fn count(&self) -> Result<u64> {
        Ok(self.plan().await?.shuffle.windows())
    }

    /// The content of `info.json`.
    pub(crate) async fn info(&self) -> Result<String> {
        let shuffle = &self.plan().await?.shuffle;
        let describe = |number| {
            let positions = shuffle.positions(number);
            ShardInfo {
                name: ShardKind::Tar.file_name(number),
                samples: positions.end - positions.start,
                first_position: positions.start,
            }
        };
        let info = Info {
            samples: shuffle.samples(),
            shards: (0..shuffle.windows()).map(describe).collect(),
        };
        Ok(serde_json::to_string_pretty(&info).expect("it is plain data") + "\n")
    }

    pub(crate) async fn content(&self, kind: ShardKind, number: u64) -> Result<Content> {
        // Fails if the series has turned out to be numbered wrongly.
        self.samples.count().await?;
        let open = || async { Shards::new(self.samples.clone(), self.plan().await?, kind).await };
        let shards = self.shards[kind as usize]
            .get_or_try_init(open)
            .await?
            .clone();
        let id = shards.id.nth(number);
        let len = shards.len(number).await?;
        Ok(Content::computed(
            id,
            len,
            Arc::new(ShardFile {
                shards,
                number,
                len,
            }),
        ))
    }
}

/// Where the keys in a tar come from.
enum KeyRule {
    /// An archive's own.
    Members,
    Column(String),
    Index,
}

/// A WebDataset key ends at the first dot.
fn without_dots(name: &[u8]) -> Vec<u8> {
    Vec::from_iter(name.split(|&byte| byte == b'.')).join(&b"%2E"[..])
}

/// The files of one order and one kind.
struct Shards {
    id: ContentId,
    kind: ShardKind,
    key_rule: KeyRule,
    /// The groups of files that this kind holds.
    groups: Vec<usize>,
    prefetcher: Arc<EpochPrefetcher>,
    sizing: Semaphore,
}

/// One sample: its index, and its files.
struct Sample<'a> {
    index: u64,
    /// A table for each group, with the sample's position in it.
    tables: Vec<(&'a RunFiles, usize)>,
}

impl<'a> Sample<'a> {
    fn find(&self, name: &[u8]) -> Result<Option<RunFile<'a>>> {
        for &(table, row) in &self.tables {
            if let Some((_, file)) = table.find(row, name)? {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    /// The files that go into a tar, each with its path there.
    fn members(&self, key: &[u8]) -> Result<Vec<(Vec<u8>, RunFile<'a>)>> {
        let mut members = Vec::new();
        for &(table, row) in &self.tables {
            members.extend(table.files(row)?.filter_map(|file| {
                Some(([key, b".", file.name().extension.as_ref()?].concat(), file))
            }));
        }
        // A view may give a sample a column and a member of one name, and no loader takes both.
        let mut taken = HashSet::with_capacity(members.len());
        for (path, _) in &mut members {
            while !taken.insert(ContentId::of(&*path)) {
                path.extend(b"~1");
            }
        }
        Ok(members)
    }
}

impl Shards {
    async fn new(
        samples: Arc<dyn SampleList>,
        plan: &Arc<EpochPlan>,
        kind: ShardKind,
    ) -> Result<Arc<Self>> {
        let (groups, keys) = match kind {
            ShardKind::Tar => (plan.all_groups(), samples.key_source().await?),
            ShardKind::JsonLines => (Vec::from_iter(plan.group_of(ROW_JSON.as_bytes())), None),
        };
        let id = plan.id.child(kind.file_name(0));
        let (id, key_rule) = match keys {
            Some(KeySource::Column(column)) => {
                (id.child(column), KeyRule::Column(column.to_owned()))
            }
            Some(KeySource::Members) => (id, KeyRule::Members),
            None => (id, KeyRule::Index),
        };
        Ok(Arc::new(Self {
            id,
            kind,
            key_rule,
            prefetcher: EpochPrefetcher::new(plan.clone(), Readers::OnePerWindow, groups.len())?,
            groups,
            sizing: Semaphore::new(SIZES_AT_ONCE),
        }))
    }

    fn plan(&self) -> &EpochPlan {
        self.prefetcher.plan()
    }

    fn damaged(&self, index: u64, cause: &str) -> Error {
        Error::damaged(
            &self.plan().list.as_shard().object,
            format!("sample {index} {cause}"),
        )
    }

    async fn len(&self, number: u64) -> Result<u64> {
        let fetcher = &self.plan().list.as_shard().fetcher;
        let id = self.id.nth(number);
        let len = |layout: &ShardLayout| [layout.samples_end() + self.kind.trailer_len()];
        let by_decoding = || async {
            let window = self.prefetcher.fetch_now(number, &self.groups).await?;
            let layout = window
                .layout
                .get_or_try_init(|| self.layout_from_files(&window));
            Ok(len(layout.await?))
        };
        let measure = || async {
            let _permit = self.sizing.acquire().await;

            match self
                .layout_from_sizes(&self.plan().shuffle.window(number))
                .await?
            {
                Some(layout) => Ok(len(&layout)),
                None => Ok(*fetcher
                    .memoize_on_disk(id.child(DECODED_LENGTH), by_decoding)
                    .await?),
            }
        };
        Ok(fetcher.memoize(id.child("length"), measure).await?[0])
    }

    /// `None` unless the format's indexes give the sizes of its files.
    async fn layout_from_sizes(&self, order: &WindowOrder) -> Result<Option<ShardLayout>> {
        if matches!(self.key_rule, KeyRule::Column(_)) {
            return Ok(None);
        }
        let sizes = |run: usize| self.plan().list.sizes(order.runs[run].samples.clone());
        let Some(first) = sizes(0).await? else {
            return Ok(None);
        };
        let rest = stream::iter(1..order.runs.len())
            .map(sizes)
            .buffered(self.plan().list.as_shard().concurrency().small_requests);
        let rest: Vec<_> = rest.try_collect().await?;
        let Some(tables) = [Some(first)]
            .into_iter()
            .chain(rest)
            .collect::<Option<Vec<_>>>()
        else {
            return Ok(None);
        };
        let sample = |run: usize, index| {
            let tables = vec![(
                &tables[run],
                (index - order.runs[run].samples.start) as usize,
            )];
            Sample { index, tables }
        };
        self.lay_out(order, sample).await.map(Some)
    }

    async fn layout_from_files(&self, window: &Window) -> Result<ShardLayout> {
        window.fetch_all(&self.groups, || true, || ()).await?;
        (self.lay_out(&window.order, |run, index| self.sample(window, run, index))).await
    }

    fn sample<'a>(&self, window: &'a Window, run: usize, index: u64) -> Sample<'a> {
        let tables = (self.groups.iter()).map(|&group| window.table(run, group, index));
        let tables = tables.collect();
        Sample { index, tables }
    }

    async fn lay_out<'a>(
        &self,
        order: &WindowOrder,
        sample_in: impl Fn(usize, u64) -> Sample<'a>,
    ) -> Result<ShardLayout> {
        let mut layout = ShardLayout::default();
        for position in order.positions.clone() {
            let (run, index) = order.sample_at(position);
            let sample = sample_in(run, index);
            let len = match self.kind {
                ShardKind::JsonLines => {
                    let row = self.row_json(&sample)?;
                    row.len() + row.line_end().len() as u64
                }
                ShardKind::Tar => {
                    let members = sample.members(layout.add_key(self.key(&sample).await?))?;
                    let len = |(path, file): &(Vec<u8>, RunFile)| {
                        tar_header::member_len(path, file.len())
                    };
                    members.iter().map(len).sum()
                }
            };
            layout.add_sample(len);
            tokio::task::coop::consume_budget().await;
        }
        Ok(layout)
    }

    fn row_json<'a>(&self, sample: &Sample<'a>) -> Result<RunFile<'a>> {
        let file = sample.find(ROW_JSON.as_bytes())?;
        file.ok_or_else(|| self.damaged(sample.index, "has no row.json; read the .tar shards"))
    }

    async fn key(&self, sample: &Sample<'_>) -> Result<Vec<u8>> {
        let key = match &self.key_rule {
            KeyRule::Members => {
                let key = self.read(sample, KEY_FILE).await?.unwrap_or_default();
                let name = key.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
                return Ok([&key[..key.len() - name.len()], &without_dots(name)].concat());
            }
            KeyRule::Column(column) => self.key_in(sample, column).await?,
            KeyRule::Index => None,
        };
        Ok(match key.filter(|key| !key.is_empty()) {
            Some(key) => without_dots(&names::of_key(&key)),
            None => names::of_number(sample.index),
        })
    }

    /// Takes the key from the column's own file, or else from `row.json`.
    async fn key_in(&self, sample: &Sample<'_>, column: &str) -> Result<Option<Bytes>> {
        let bare = names::encode(column);
        for name in [format!("{bare}.txt"), bare] {
            if let Some(key) = self.read(sample, name.as_bytes()).await? {
                return Ok(Some(key));
            }
        }
        let Some(row) = self.read(sample, ROW_JSON.as_bytes()).await? else {
            return Ok(None);
        };
        key_in_json(&row, column)
            .map_err(|why| self.damaged(sample.index, &format!("has no key: {why}")))
    }

    async fn read(&self, sample: &Sample<'_>, name: &[u8]) -> Result<Option<Bytes>> {
        let Some(file) = sample.find(name)? else {
            return Ok(None);
        };
        let extents: Vec<_> = file.extents().collect();
        let fetcher = &self.plan().list.as_shard().fetcher;
        fetcher.concatenated(extents).await.map(Some)
    }

    /// Appends the extents of the file's `nth` sample.
    fn write(
        &self,
        sample: &Sample,
        layout: &ShardLayout,
        nth: usize,
        out: &mut Vec<Extent>,
    ) -> Result<()> {
        if self.kind == ShardKind::JsonLines {
            let row = self.row_json(sample)?;
            out.extend(row.extents());
            out.push(Extent::Inline(Bytes::from_static(row.line_end())));
            return Ok(());
        }
        for (path, file) in sample.members(layout.key(nth))? {
            out.push(Extent::Inline(
                tar_header::headers(&path, file.len()).into(),
            ));
            out.extend(file.extents());
            out.push(Extent::Zeros(tar_header::padding(file.len())));
        }
        Ok(())
    }
}

struct ShardFile {
    shards: Arc<Shards>,
    number: u64,
    len: u64,
}

#[async_trait]
impl ComputedExtents for ShardFile {
    async fn extents(&self, range: FileRange) -> Result<(u64, Vec<Extent>)> {
        let Self {
            shards,
            number,
            len,
        } = self;
        let visit = shards.prefetcher.visit(*number, 0..0, &shards.groups);
        let window = &*visit.window;
        let order = &visit.window.order;
        let lay_out = || async {
            match shards.layout_from_sizes(order).await? {
                Some(layout) => Ok(layout),
                None => shards.layout_from_files(window).await,
            }
        };
        let layout = window
            .layout
            .get_or_try_init(|| Box::pin(lay_out()))
            .await?;
        let samples = layout.overlapping(range);
        let mut extents = Vec::new();
        for nth in samples.clone() {
            let (run, index) = order.sample_at(order.positions.start + nth as u64);
            visit.prepare(run, &shards.groups).await?;
            shards.write(
                &shards.sample(window, run, index),
                layout,
                nth,
                &mut extents,
            )?;
        }
        // The sizes may have come from an index, or from an earlier mount.
        let [start, end] = [samples.start, samples.end].map(|nth| layout.start_of(nth));
        let trailer = shards.kind.trailer_len();
        if start + extents.iter().map(Extent::len).sum::<u64>() != end
            || layout.samples_end() + trailer != *len
        {
            // An object that a view points to may have been replaced since.
            let fetcher = &shards.plan().list.as_shard().fetcher;
            let id = shards.id.nth(*number);
            fetcher.replace(
                id.child(DECODED_LENGTH),
                &Arc::new([layout.samples_end() + trailer]),
            );
            let cause = format!(
                "the samples of {} are not as long as was recorded; mount again",
                shards.kind.file_name(*number)
            );
            return Err(Error::damaged(&shards.plan().list.as_shard().object, cause));
        }
        if end == layout.samples_end() {
            extents.push(Extent::Zeros(trailer));
        }
        let [first, after] = [samples.start, layout.ended_by(range.end)]
            .map(|nth| order.positions.start + nth as u64);
        shards
            .prefetcher
            .visit(*number, first..after, &shards.groups);
        Ok((start, extents))
    }
}
