//! The files of one token series: its shards' tokens concatenated, in each file format that
//! applies.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::json;
use tokio::sync::OnceCell;

use crate::catalog::{Catalog, Series};
use crate::error::Result;
use crate::fetch::{Content, Extent};
use crate::format::npy::{self, Dtype};
use crate::format::{megatron_index, offsets_npy};
use crate::id::ContentId;
use crate::view::{SequenceOrder, Sequences, TokenSeries};

pub(crate) struct TokenArray {
    catalog: Arc<Catalog>,
    series: Arc<Series>,
    /// Kept here, since every read needs it and reopening a thousand shards would be slow.
    shards: OnceCell<TokenSeries>,
}

#[derive(Clone, Copy)]
pub(super) enum File {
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

    /// The type of the tokens, for a file that holds tokens of a known type.
    pub(super) fn token_type(self) -> Option<Dtype> {
        match self {
            Self::Npy(dtype) | Self::Bin(Some(dtype)) => Some(dtype),
            _ => None,
        }
    }

    pub(super) fn name(self) -> String {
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
        let shards = OnceCell::new();
        Self {
            catalog,
            series,
            shards,
        }
    }

    async fn shards(&self) -> Result<&TokenSeries> {
        let open = || Box::pin(TokenSeries::open(&self.catalog, &self.series));
        self.shards.get_or_try_init(open).await
    }

    pub(super) async fn files(&self) -> Result<Vec<File>> {
        Ok(File::all_of(self.shards().await?))
    }

    /// `file`, which has a token type, as sequences of `length` in `order`. `folder` is the id of its
    /// folder.
    pub(super) async fn sequences(
        &self,
        file: File,
        folder: ContentId,
        order: SequenceOrder,
        length: u64,
    ) -> Result<Content> {
        let shards = self.shards().await?;
        let (dtype, series_dtype) =
            (file.token_type().zip(shards.dtype())).expect("only such files have sequences");
        let sequences = Sequences {
            series: self
                .catalog
                .shard(Arc::new(self.series.as_object(&self.catalog))),
            tokens: self.whole(File::Bin(Some(dtype))).await?,
            token_width: dtype.width,
            series_width: series_dtype.width,
            row_groups: shards.row_groups(),
            length,
        };
        let header = match file {
            File::Npy(_) => npy::header(dtype, &[sequences.count(), length]),
            _ => Bytes::new(),
        };
        Ok(sequences.into_file(folder.child(file.name()), header, order))
    }

    pub(super) async fn whole(&self, file: File) -> Result<Content> {
        let shards = self.shards().await?;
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
