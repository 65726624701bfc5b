//! The folder of one token series: its shards' tokens concatenated, in each file format that
//! applies.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::json;
use tokio::sync::OnceCell;

use crate::catalog::{Catalog, Series};
use crate::error::Result;
use crate::fetch::{Content, Extent};
use crate::format::npy::{self, Dtype};
use crate::format::{
    Entry, Kind, Listing, Ordinal, ROOT, Stat, StaticTree, megatron_index, offsets_npy,
};
use crate::view::TokenSeries;

pub(crate) struct TokenArray {
    catalog: Arc<Catalog>,
    series: Arc<Series>,
    /// Kept here, since every read needs it and reopening a thousand shards would be slow.
    opened: OnceCell<Opened>,
}

struct Opened {
    shards: TokenSeries,
    /// A file's ordinal is its position here plus one. Each file is built separately, so one file's
    /// error does not affect the others.
    files: Vec<(File, OnceCell<Content>)>,
}

#[derive(Clone, Copy)]
enum File {
    Info,
    Npy(Dtype),
    Bin(Option<Dtype>),
    MegatronIndex(Dtype),
    Offsets,
}

impl File {
    fn all_of(shards: &TokenSeries) -> Vec<Self> {
        let Some(dtype) = shards.dtype() else {
            return vec![Self::Info, Self::Bin(None)];
        };
        let narrow = (dtype != Dtype::U16 && shards.fit_uint16()).then_some(Dtype::U16);
        let dtypes = || [dtype].into_iter().chain(narrow);
        let mut files = vec![Self::Info, Self::Npy(dtype)];
        files.extend(dtypes().map(Some).map(Self::Bin));
        if shards.have_documents() {
            files.extend(dtypes().map(Self::MegatronIndex).chain([Self::Offsets]));
        }
        files
    }

    fn name(self) -> String {
        match self {
            Self::Info => "info.json".into(),
            Self::Npy(_) => "tokens.npy".into(),
            Self::Bin(None) => "tokens.bin".into(),
            Self::Bin(Some(dtype)) => format!("tokens.{}.bin", dtype.name),
            Self::MegatronIndex(dtype) => format!("tokens.{}.idx", dtype.name),
            Self::Offsets => "offsets.npy".into(),
        }
    }
}

impl TokenArray {
    pub(crate) fn new(catalog: Arc<Catalog>, series: Arc<Series>) -> Self {
        let opened = OnceCell::new();
        Self {
            catalog,
            series,
            opened,
        }
    }

    async fn opened(&self) -> Result<&Opened> {
        let open = || async {
            let shards = Box::pin(TokenSeries::open(&self.catalog, &self.series)).await?;
            let files = File::all_of(&shards)
                .into_iter()
                .map(|file| (file, OnceCell::new()))
                .collect();
            Ok(Opened { shards, files })
        };
        self.opened.get_or_try_init(open).await
    }

    async fn make(&self, shards: &TokenSeries, file: File) -> Result<Content> {
        let extents = match file {
            File::Info => vec![Extent::Inline(self.info(shards).await?.into())],
            File::Npy(dtype) => {
                let header = npy::header(dtype, &[shards.bytes() / dtype.width]);
                [vec![Extent::Inline(header)], shards.tokens()].concat()
            }
            File::Bin(dtype) if dtype == shards.dtype() => shards.tokens(),
            File::Bin(_) => shards.narrowed(),
            File::MegatronIndex(dtype) => megatron_index(&shards.spans().await?, dtype),
            File::Offsets => offsets_npy(&shards.spans().await?),
        };
        Ok(Content::joined(
            self.series.id().child(file.name()),
            extents,
        ))
    }

    async fn info(&self, shards: &TokenSeries) -> Result<String> {
        let tokens = |bytes: u64| shards.dtype().map(|dtype| bytes / dtype.width);
        let spans = match shards.have_documents() {
            true => Some(shards.spans().await?),
            false => None,
        };
        let counts: Option<Vec<_>> =
            spans.map(|all| all.iter().map(|one| one.documents.count()).collect());
        // Shards that share an index file may be split mid-document, so they have no document
        // count.
        let own_counts = counts
            .as_ref()
            .filter(|counts| counts.len() == shards.all.len());
        let described = self.series.shards.iter().zip(&shards.all).enumerate().map(
            |(position, ((object, _), shard))| {
                json!({
                    "name": self.series.relative_name(object),
                    "tokens": tokens(shard.bytes()),
                    "documents": own_counts.map(|counts| counts[position]),
                })
            },
        );
        let info = json!({
            "dtype": shards.dtype().map(|dtype| dtype.name),
            "tokens": tokens(shards.bytes()),
            "documents": counts.as_ref().map(|counts| counts.iter().sum::<u64>()),
            "fingerprint": self.series.fingerprint,
            "missing_shards": shards.missing,
            "shards": described.collect::<Vec<_>>(),
        });
        Ok(format!("{info:#}\n"))
    }
}

#[async_trait]
impl StaticTree for TokenArray {
    async fn lookup(&self, _: Ordinal, name: &[u8]) -> Result<Option<Ordinal>> {
        let mut files = self.opened().await?.files.iter();
        let position = files.position(|(file, _)| file.name().as_bytes() == name);
        Ok(position.map(|position| position as Ordinal + 1))
    }

    async fn stat(&self, node: Ordinal) -> Result<Stat> {
        if node == ROOT {
            return Ok(Stat::FOLDER);
        }
        Ok(Stat::file(self.content(node).await?.len()))
    }

    async fn list(&self, _: Ordinal) -> Result<Listing> {
        let entry = |((file, _), node): (&(File, _), _)| Entry {
            name: file.name().into_bytes(),
            kind: Kind::File,
            node,
        };
        Ok(Listing::of(
            self.opened()
                .await?
                .files
                .iter()
                .zip(1..)
                .map(entry)
                .collect(),
        ))
    }

    async fn content(&self, file: Ordinal) -> Result<Content> {
        let Opened { shards, files } = self.opened().await?;
        let (file, content) = &files[file as usize - 1];
        content
            .get_or_try_init(|| Box::pin(self.make(shards, *file)))
            .await
            .cloned()
    }
}
