//! Reads document boundaries from the `x.csv.gz` beside a dolma or OLMo `x.npy`. It has one row per
//! document, starting with `start,end`.

use std::io::{self, Read};
use std::sync::Arc;

use async_trait::async_trait;

use crate::codec::{gunzip, plausible_size};
use crate::error::{Error, Result};
use crate::fetch::{BlockingReader, Derivation, Fetcher, Sink, Source};
use crate::range::MIB;
use crate::shard::Shard;
use crate::shard::names::to_number;
use crate::store::Object;
use crate::tokens::{Documents, FindDocuments};

pub(super) async fn find_sidecar(shard: &Shard) -> Result<Option<Arc<Object>>> {
    let key = &shard.object.key;
    let stem = super::NPY.stem(key).unwrap_or(key);
    shard.sidecars.find(&format!("{stem}.csv.gz")).await
}

pub(super) fn documents(shard: &Shard, table: Arc<Object>) -> FindDocuments {
    let fetcher = shard.fetcher.clone();
    Box::new(move || {
        let fetcher = fetcher.clone();
        let table = table.clone();
        Box::pin(async move {
            let ends = fetcher
                .derive_unsized(table.id.child("document ends 1"), Arc::new(CsvEnds(table)))
                .await?;
            Ok(Documents::ending_at(ends))
        })
    })
}

struct CsvEnds(Arc<Object>);

#[async_trait]
impl Derivation for CsvEnds {
    fn object(&self) -> &Object {
        &self.0
    }

    async fn make(&self, fetcher: &Arc<Fetcher>, mut sink: Sink) -> Result<Sink> {
        let table = self.0.clone();
        let priority = sink.priority();
        let input =
            BlockingReader::open(fetcher, Source::Object(table.clone()), table.whole()).await?;
        let read = move || {
            let text = gunzip(input).take(plausible_size(&table));
            match write_ends(text, &mut sink).map_err(io::Error::downcast::<Error>) {
                Ok(()) => Ok(sink),
                Err(Ok(fetch_error)) => Err(fetch_error),
                Err(Err(error)) => Err(Error::damaged(
                    table,
                    format!("cannot be read ({error}); write it again"),
                )),
            }
        };
        fetcher.scheduler.decode(&self.0, priority, MIB, read).await
    }
}

fn write_ends(text: impl Read, sink: &mut Sink) -> io::Result<()> {
    let rows = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .from_reader(text);
    let mut last = 0;
    for (index, row) in rows.into_byte_records().enumerate() {
        let row = row.map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })?;
        match [0, 1].map(|column| to_number(row.get(column)?.trim_ascii())) {
            [Some(start), Some(end)] if start == last => last = end,
            // A header row.
            [None, None] if index == 0 => continue,
            _ => {
                return Err(io::Error::other(format!(
                    "row {} does not start with `{last},END`",
                    index + 1
                )));
            }
        }
        sink.push(&last.to_le_bytes());
    }
    Ok(())
}
