//! Parquet files as tables. The `parquet` crate decodes; the reading of footers and pages is ours.

mod delta;
mod excerpt;
mod facts;
mod footer;
mod page_index;
mod page_walk;
mod pages;
mod scan;
mod thrift;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::FieldRef;
use async_trait::async_trait;
use futures_util::FutureExt;

use self::footer::{Footer, describe};
use super::table::{
    Columns, Facts, Outline, Part, Rows, Scan, Table, TableRef, index_tokens, open_tokens,
};
use super::{Dataset, Format, Shard, Tokens};
use crate::error::{Error, Result};
use crate::fetch::{Content, Extent, Fetcher};

pub(super) static FORMAT: Format = Format {
    name: "parquet",
    // Spark puts the codec before the extension, and pandas's manual after it.
    suffixes: &[
        ".snappy.parquet",
        ".gz.parquet",
        ".gzip.parquet",
        ".zstd.parquet",
        ".zst.parquet",
        ".lz4.parquet",
        ".lz4raw.parquet",
        ".lz4hadoop.parquet",
        ".br.parquet",
        ".brotli.parquet",
        ".parquet",
        ".parquet.snappy",
        ".parquet.gzip",
        ".parq",
        ".pq",
    ],
    whole: Some(|shard| whole(shard).boxed()),
    samples: Some(|shard| Box::new(rows(shard))),
    dataset: Some(Dataset {
        is_archive: false,
        open: |shard| Box::new(rows(shard)),
    }),
    columns: Some(|shard| {
        let source = table(&shard);
        let fetcher = shard.fetcher;
        Box::new(Columns { fetcher, source })
    }),
    index: Some(|shard, options| {
        async move { index_tokens(&shard, &table(&shard), &options).await }.boxed()
    }),
    tokens: Some(Tokens {
        needs_probe: true,
        open: |shard, options| {
            async move { open_tokens(&shard, &table(&shard), &options).await }.boxed()
        },
    }),
};

fn rows(shard: Shard) -> Rows {
    Rows {
        source: table(&shard),
        fetcher: shard.fetcher,
    }
}

fn table(shard: &Shard) -> TableRef {
    TableRef {
        object: shard.object.clone(),
        opener: |fetcher, object| {
            async move { Ok(Footer::open(&fetcher, &object).await? as Arc<dyn Table>) }.boxed()
        },
    }
}

/// The object itself, with its column chunks marked so that read-ahead keeps to those being read.
async fn whole(shard: Shard) -> Content {
    let content = Content::object(shard.object.clone());
    if content.is_fetched_whole() {
        return content;
    }
    // A file that is no valid Parquet still has to read back byte for byte.
    match Footer::open(&shard.fetcher, &shard.object).await {
        Ok(footer) => content.with_columns(footer.chunk_starts.clone()),
        Err(_) => content,
    }
}

#[async_trait]
impl Table for Footer {
    fn outline(&self) -> &Outline {
        &self.outline
    }

    fn facts(&self, group: usize, leaf: usize) -> Facts {
        facts::of_chunk(self.chunk(group, leaf), self.outline.rows_in(group))
    }

    fn bounds(&self, leaf: usize) -> Option<[ArrayRef; 2]> {
        facts::bounds(self, leaf)
    }

    async fn cuts(
        &self,
        fetcher: &Arc<Fetcher>,
        group: usize,
        leaves: &[usize],
        from: u64,
    ) -> Result<Vec<u64>> {
        page_index::cuts(self, fetcher, (group, leaves), from).await
    }

    fn as_parquet(&self, field: &FieldRef, leaves: Range<usize>) -> Result<Option<Vec<Extent>>> {
        let extents = excerpt::of_column(self, field, leaves);
        extents
            .map(Some)
            .map_err(|error| Error::damaged(&self.object, describe(error)))
    }

    async fn scan(self: Arc<Self>, fetcher: &Arc<Fetcher>, part: &Part) -> Result<Scan> {
        scan::start(self, fetcher, part).await
    }
}
