//! Reads a sample's `row.json`, and makes a new one of the members of others.
//!
//! The new file's extents point into the old ones, so it takes no room in the cache or in memory.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;

use crate::dataset::SampleList;
use crate::encoding::json_object::{self, JsonMember};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::{Content, Extent};
use crate::id::ContentId;
use crate::range::FileRange;
use crate::shard::FileBytes;
use crate::shard::SampleFile;
use crate::shard::SampleFiles;
use crate::shard::names::ROW_JSON;
use crate::shard::{FileName, RunFiles, Shard};

pub(crate) struct RowJson {
    content: Content,
    text: Bytes,
    members: Vec<JsonMember>,
}

impl RowJson {
    pub(super) const NAME: &[u8] = ROW_JSON.as_bytes();

    /// `None` if the sample has no such file.
    pub(crate) async fn of_sample(list: &dyn SampleList, index: u64) -> Result<Option<Self>> {
        let Some(content) = list.open(index, Self::NAME).await? else {
            return Ok(None);
        };
        let whole = list.as_shard();
        let text = whole
            .fetcher
            .read(&content, FileRange::at(0, content.len()))
            .await?;
        Self::parse(whole, index, content, text).map(Some)
    }

    /// The one among `files`, which are those of sample `index`.
    pub(super) async fn among(
        whole: &Shard,
        index: u64,
        files: &SampleFiles,
    ) -> Result<Option<Self>> {
        let Some(position) = files.position(Self::NAME) else {
            return Ok(None);
        };
        let file = &files.found[position];
        let extents = file.clone().into_extents();
        let text = match &file.bytes {
            FileBytes::Content(content) => {
                whole
                    .fetcher
                    .read(content, FileRange::at(0, content.len()))
                    .await?
            }
            _ => whole.fetcher.concatenated(extents.clone()).await?,
        };
        Self::parse(
            whole,
            index,
            Content::joined(ContentId::of("untracked"), extents),
            text,
        )
        .map(Some)
    }

    fn parse(whole: &Shard, index: u64, content: Content, text: Bytes) -> Result<Self> {
        let cause = || format!("the {ROW_JSON} of sample {index} is not a JSON object");
        let members =
            json_object::members(&text).ok_or_else(|| Error::damaged(&whole.object, cause()))?;
        Ok(Self {
            content,
            text,
            members,
        })
    }

    /// Fetches what [`Self::among`] will read of `count` samples, in a few requests.
    pub(super) async fn fetch_all(whole: &Shard, tables: &[RunFiles], count: usize) -> Result<()> {
        let ranges: Vec<_> = tables
            .iter()
            .filter(|table| matches!(table, RunFiles::Packed(_)))
            .flat_map(|table| table.stored(0..count))
            .collect();
        match whole.fetcher.fetch_planned(&ranges).await {
            // Only the samples that it concerns fail, when they are read.
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(()),
            outcome => outcome,
        }
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.members
            .iter()
            .map(|member| member.name.clone())
            .collect()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.members.iter().any(|member| member.name == name)
    }

    /// Null if there is no such member, or if it is Python's `NaN`.
    pub(crate) fn value(&self, name: &str) -> Value {
        let member = self.members.iter().rfind(|member| member.name == name);
        let text = member.map(|member| &self.text[member.value.clone()]);
        text.and_then(|text| serde_json::from_slice(text).ok())
            .unwrap_or_default()
    }

    /// The members that `keeps`, in runs of neighbours.
    pub(super) fn kept(&self, keeps: impl Fn(&str) -> bool) -> Vec<Vec<Extent>> {
        let runs = self.members.split(|member| !keeps(&member.name));
        let span = |run: &[JsonMember]| Some(run.first()?.whole.start..run.last()?.whole.end);
        let extents = |span: Range<usize>| {
            self.content
                .extents(FileRange::new(span.start as u64, span.end as u64))
        };
        runs.filter_map(span).map(extents).collect()
    }

    /// A file of one line that has `runs` of members.
    pub(super) fn of_members(runs: &[Vec<Extent>]) -> SampleFile {
        let text = |text: &'static str| Extent::Inline(Bytes::from_static(text.as_bytes()));
        let extents = [vec![text("{")], runs.join(&text(",")), vec![text("}\n")]].concat();
        SampleFile::of_extents(
            Arc::new(FileName::of_row(Self::NAME.to_vec(), Vec::new())),
            extents,
        )
    }
}
