//! Lets `delta_kernel` read a log through the cache, and nothing outside the source.
//!
//! The kernel's default engine has its own clients, and fetches any signed URL that a log names.

use std::io::Cursor;
use std::sync::Arc;

use bytes::Bytes;
use delta_kernel::engine::arrow_conversion::TryFromArrow;
use delta_kernel::engine::arrow_expression::ArrowEvaluationHandler;
use delta_kernel::engine::arrow_utils::{
    RowIndexBuilder, build_json_reorder_indices, fixup_json_read, fixup_parquet_read,
    json_arrow_schema, ordering_needs_row_indexes, parquet_read_plan,
};
use delta_kernel::engine::{parse_json, reader_options};
use delta_kernel::schema::{SchemaRef, StructType};
use delta_kernel::{
    Engine, EngineData, EvaluationHandler, FileDataReadResultIterator, FileMeta, FileSlice,
    FilteredEngineData, JsonHandler, KernelError, KernelResult, KernelResultIterator,
    KernelResultIteratorStatic, ParquetFooter, ParquetHandler, PredicateRef, StorageHandler,
};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use percent_encoding::percent_decode_str;
use tokio::runtime::Handle;
use url::Url;

use crate::error::Error;
use crate::format::TableFolder;
use crate::shard::committed_file;
use crate::store::Object;

pub(super) const LOG_FOLDER: &str = "_delta_log";
/// What the kernel is told is the table's place.
const ROOT: &str = "shardfs://table/";

/// Blocks, so it runs on a decoder's thread.
#[derive(Clone)]
pub(super) struct LogReader {
    folder: Arc<TableFolder>,
    root: Url,
    runtime: Handle,
}

/// The error of shardfs that the kernel has passed on, if this is one.
pub(super) fn own_error(error: &KernelError) -> Option<&Error> {
    match error.without_backtrace() {
        KernelError::GenericError { source } => source.downcast_ref(),
        _ => None,
    }
}

fn read_only<T>() -> KernelResult<T> {
    Err(KernelError::unsupported("shardfs never changes a table"))
}

impl LogReader {
    pub(super) fn new(folder: TableFolder) -> Self {
        Self {
            folder: Arc::new(folder),
            root: Url::parse(ROOT).expect("it is a URL"),
            runtime: Handle::current(),
        }
    }

    pub(super) fn folder(&self) -> &TableFolder {
        &self.folder
    }

    pub(super) fn root(&self) -> &Url {
        &self.root
    }

    fn decoded(url: &str) -> String {
        let path = url.strip_prefix(ROOT).unwrap_or(url);
        percent_decode_str(path).decode_utf8_lossy().into_owned()
    }

    /// The key of a URL, which may be relative to the table.
    pub(super) fn resolve(&self, url: &str) -> KernelResult<String> {
        (self.folder.resolve(&Self::decoded(url))).map_err(KernelError::generic_err)
    }

    fn wait<T>(&self, work: impl Future<Output = Result<T, Error>>) -> KernelResult<T> {
        self.runtime
            .block_on(work)
            .map_err(KernelError::generic_err)
    }

    fn find(&self, url: &Url) -> KernelResult<Arc<Object>> {
        match Self::decoded(url.as_str()).rsplit_once('/') {
            // `_last_checkpoint` only spares a listing that has been made, and may change at any time.
            Some((LOG_FOLDER, name)) => (self
                .folder
                .log_file(name)
                .filter(|_| !name.starts_with('_'))
                .cloned())
            .ok_or_else(|| KernelError::file_not_found(name)),
            _ => self.wait(committed_file(
                &self.folder.fetcher,
                &self.resolve(url.as_str())?,
            )),
        }
    }

    fn read(&self, url: &Url) -> KernelResult<Bytes> {
        self.wait(self.folder.read(&self.find(url)?))
    }

    /// The batches that `parse` finds in each of `files`, which are read as they are needed.
    fn batches(
        &self,
        files: &[FileMeta],
        parse: impl Fn(Bytes, String) -> KernelResult<FileDataReadResultIterator> + Send + 'static,
    ) -> KernelResult<FileDataReadResultIterator> {
        let reader = self.clone();
        let of_file = move |file: FileMeta| {
            let parsed = reader
                .read(&file.location)
                .and_then(|bytes| parse(bytes, file.location.to_string()));
            let folder = reader.folder.clone();
            let name = Self::decoded(file.location.as_str());
            let with_name = move |error: KernelError| match own_error(&error) {
                Some(_) => error,
                None => KernelError::generic_err(folder.damaged(format!(
                    "its {name} cannot be read: {}",
                    error.without_backtrace()
                ))),
            };
            let batches = parsed.unwrap_or_else(|error| Box::new([Err(error)].into_iter()));
            batches.map(move |batch| batch.map_err(&with_name))
        };
        Ok(Box::new(Vec::from(files).into_iter().flat_map(of_file)))
    }
}

impl Engine for LogReader {
    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        Arc::new(ArrowEvaluationHandler)
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        Arc::new(self.clone())
    }

    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        Arc::new(self.clone())
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        Arc::new(self.clone())
    }
}

impl StorageHandler for LogReader {
    /// The kernel lists nothing but the log.
    fn list_from(&self, after: &Url) -> KernelResult<KernelResultIteratorStatic<FileMeta>> {
        let mut files = Vec::new();
        for (name, file) in &self.folder.log {
            let url = self.root.join(&format!("{LOG_FOLDER}/{name}"))?;
            files.extend((url > *after).then(|| FileMeta::new(url, 0, file.size())));
        }
        files.sort();
        Ok(Box::new(files.into_iter().map(Ok)))
    }

    fn read_files(&self, files: Vec<FileSlice>) -> KernelResult<KernelResultIteratorStatic<Bytes>> {
        let reader = self.clone();
        Ok(Box::new(files.into_iter().map(move |(url, range)| {
            let bytes = reader.read(&url)?;
            let clamped = |offset: u64| (offset as usize).min(bytes.len());
            Ok(range.map_or(bytes.clone(), |range| {
                bytes.slice(clamped(range.start)..clamped(range.end))
            }))
        })))
    }

    fn head(&self, url: &Url) -> KernelResult<FileMeta> {
        Ok(FileMeta::new(url.clone(), 0, self.find(url)?.size()))
    }

    fn copy_atomic(&self, _: &Url, _: &Url) -> KernelResult<()> {
        read_only()
    }

    fn put(&self, _: &Url, _: Bytes, _: bool) -> KernelResult<()> {
        read_only()
    }

    fn delete(&self, _: &Url) -> KernelResult<()> {
        read_only()
    }
}

impl JsonHandler for LogReader {
    fn parse_json(
        &self,
        texts: Box<dyn EngineData>,
        schema: SchemaRef,
    ) -> KernelResult<Box<dyn EngineData>> {
        parse_json(texts, schema)
    }

    fn read_json_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        _: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        let stored = Arc::new(json_arrow_schema(&schema)?);
        self.batches(files, move |bytes, location| {
            let order = build_json_reorder_indices(&schema)?;
            let reader = arrow_json::ReaderBuilder::new(stored.clone()).with_coerce_primitive(true);
            Ok(Box::new(reader.build(Cursor::new(bytes))?.map(
                move |batch| Ok(Box::new(fixup_json_read(batch?, &order, &location)?) as _),
            )))
        })
    }

    fn write_json_file(
        &self,
        _: &Url,
        _: KernelResultIterator<'_, FilteredEngineData>,
        _: bool,
    ) -> KernelResult<u64> {
        read_only()
    }
}

impl ParquetHandler for LogReader {
    fn read_parquet_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        _: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        self.batches(files, move |bytes, location| {
            let metadata = ArrowReaderMetadata::load(&bytes, reader_options())?;
            let schema = schema.clone();
            let (order, mask) = parquet_read_plan(&schema, &metadata)?;
            let numbers = RowIndexBuilder::new(metadata.metadata().row_groups());
            let mut numbers = ordering_needs_row_indexes(&order)
                .then(|| numbers.build())
                .transpose()?;
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, metadata);
            let reader =
                reader.with_projection(mask.unwrap_or(parquet::arrow::ProjectionMask::all()));
            Ok(Box::new(reader.build()?.map(move |batch| {
                let place = Some(&*location);
                let schema = Some(&schema);
                Ok(Box::new(fixup_parquet_read(
                    batch?,
                    &order,
                    numbers.as_mut(),
                    place,
                    schema,
                )?) as _)
            })))
        })
    }

    fn read_parquet_footer(&self, file: &FileMeta) -> KernelResult<ParquetFooter> {
        let metadata = ArrowReaderMetadata::load(&self.read(&file.location)?, reader_options())?;
        let schema = Arc::new(StructType::try_from_arrow(metadata.schema().as_ref())?);
        Ok(ParquetFooter { schema })
    }

    fn write_parquet_file(
        &self,
        _: Url,
        _: KernelResultIteratorStatic<Box<dyn EngineData>>,
    ) -> KernelResult<u64> {
        read_only()
    }
}
