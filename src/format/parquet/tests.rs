//! Token reads in ways that a mount cannot be made to choose.

use arrow_array::types::Int32Type;
use arrow_array::{ArrayRef, ListArray, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use super::*;
use crate::fetch::Source;
use crate::id::ContentId;
use crate::range::{GIB, KIB, ObjectRange};
use crate::shard::{Numbering, Sidecars, StoredIndex};
use crate::store::Object;
use crate::testing::{Fixture, noise};

const PAGE_ROWS: usize = 100;
const ROW_BYTES: usize = 2000;
/// A page's tokens, levels and header, in whole blocks.
const PAGE: u64 = (PAGE_ROWS * ROW_BYTES) as u64 + 10 * KIB;

#[derive(Default)]
struct NoSidecars(Numbering);

#[async_trait]
impl Sidecars for NoSidecars {
    fn numbering(&self) -> &Numbering {
        &self.0
    }

    async fn find(&self, _: &str) -> Result<Option<Arc<Object>>> {
        Ok(None)
    }

    async fn stored_index(&self, _: &Object, _: &str) -> Result<Option<Arc<dyn StoredIndex>>> {
        Ok(None)
    }
}

/// The tokens of one row group of plain pages with a page index, and the bytes that they should be.
async fn tokens(fixture: &Fixture) -> (Source, Vec<u8>) {
    let bytes = noise(0, 4000 * ROW_BYTES);
    let rows = bytes.chunks(ROW_BYTES).map(|row| {
        let tokens = row.as_chunks().0.iter();
        Some(tokens.map(|token| Some(i32::from_le_bytes(*token))))
    });
    let column = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(rows));
    let batch = RecordBatch::try_from_iter([("tokens", column as ArrayRef)]).unwrap();
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_data_page_row_count_limit(PAGE_ROWS);
    let mut writer =
        ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    let shard = Shard {
        series_fields: None,
        snapshot_file: None,
        key_rule: None,
        object: fixture.store.put("t.parquet", writer.into_inner().unwrap()),
        fetcher: fixture.fetcher.clone(),
        journal: Arc::default(),
        stats: fixture.stats.clone(),
        sidecars: Arc::new(NoSidecars::default()),
    };
    let opened = (FORMAT.tokens.as_ref().unwrap().open)(shard, Arc::default()).await;
    let [Extent::Stored(source, _)] = &opened.unwrap().unwrap().tokens[..] else {
        panic!("a row group is one extent");
    };
    fixture.store.take_gets();
    (source.clone(), bytes)
}

fn fetched(fixture: &Fixture) -> u64 {
    let gets = fixture.store.take_gets();
    gets.iter().map(|range| range.len()).sum()
}

#[tokio::test]
async fn a_planned_part_of_a_row_group_costs_its_pages_and_releases_them() {
    let fixture = Fixture::with_cache(16 * MIB, MIB);
    let fetcher = &fixture.fetcher;
    let (source, bytes) = tokens(&fixture).await;
    let older = ContentId::of("older");
    let newer = ContentId::of("newer");
    fetcher.cache().write(older, 0, &noise(1, 4 << 20));

    let part = ObjectRange::at(2 * MIB + 4, 4 * MIB);
    let plan = [(source.clone(), part)];
    fetcher.fetch_planned(&plan).await.unwrap();
    assert!(fetched(&fixture) < part.len() + 3 * PAGE);

    // This overfills the cache by less than the stored pages take.
    fetcher.cache().write(newer, 0, &noise(2, 4 << 20));
    let missing = fetcher.cache().missing(older, ObjectRange::at(0, 4 * MIB));
    assert_eq!(missing, []);
    assert!(fetcher.cached(&source, part).unwrap() == bytes[part.within(source.whole())]);
}

#[tokio::test]
async fn a_read_that_bypasses_the_cache_may_start_and_end_inside_a_token() {
    let fixture = Fixture::with_cache(GIB, MIB);
    let (source, bytes) = tokens(&fixture).await;
    let range = ObjectRange::at(1_000_000 - 3, 10);
    let read = fixture.fetcher.capture(&source, range).await.unwrap();
    assert_eq!(read, bytes[range.within(source.whole())]);
    assert!(fetched(&fixture) < 2 * PAGE);
}
