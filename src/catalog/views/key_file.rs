//! The file that a view's `keys` names: one key a line, or a CSV or Parquet table of one column.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, StringViewArray};
use arrow_schema::{DataType, Field, Schema};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};

use super::definition::Located;
use super::files::read_up_to;
use crate::error::{Error, Result};
use crate::fetch::Fetcher;
use crate::format::Format;
use crate::id::ContentId;
use crate::range::GIB;
use crate::scheduler::Priority;
use crate::shard::Keys;
use crate::text::{as_utf8, size};

/// Of a file as it is stored, and of its keys as lines of text.
const LARGEST_FILE: u64 = GIB;
const MAX_BATCH_ROWS: u64 = 8192;
/// The column in which pandas saves a frame's index.
const PANDAS_INDEX: &str = "__index_level_0__";

/// Headers that are taken for such whatever the keys look like. pandas writes `0` for no name.
const USUAL_HEADERS: [&str; 9] = [
    "key", "keys", "__key__", "id", "ids", "name", "md5", "sha256", "0",
];

pub(crate) struct KeyFile {
    path: PathBuf,
    /// One for each line or row. That of a blank line is empty.
    pub(crate) keys: Keys,
    /// Whether it is a CSV whose first row is still among the keys.
    may_have_header: bool,
}

/// A first row that is a header unless a sample has it, or nearly has it, as its key.
pub(crate) struct Header<'a> {
    pub(crate) number: u64,
    /// Unless it is a name that headers are known to have.
    word: Option<&'a [u8]>,
}

impl Header<'_> {
    /// Whether it is one slip away from `key`.
    pub(crate) fn may_be_typo_of(&self, key: &[u8]) -> bool {
        self.word.is_some_and(|word| {
            word.len().abs_diff(key.len()) <= 1
                && key.iter().filter(|byte| byte.is_ascii_digit()).count() <= 1
                && strsim::generic_damerau_levenshtein(word, key) <= 1
        })
    }
}

impl KeyFile {
    pub(crate) async fn read(fetcher: &Fetcher, named: &Located<PathBuf>) -> Result<Self> {
        let Located {
            value: path,
            location,
        } = named.clone();
        let read = move || {
            let has = |extension: &str| {
                path.extension()
                    .is_some_and(|own| own.eq_ignore_ascii_case(extension))
            };
            let mut may_have_header = has("csv") || has("tsv");
            let keys = match read_up_to(&path, LARGEST_FILE) {
                Err(error) => Err(format!("cannot be read ({error})")),
                Ok(bytes) if is_parquet(&path) => {
                    of_parquet(bytes.into()).map_err(|it| it.to_string())
                }
                Ok(bytes) if has("csv") => of_csv(&as_utf8(&bytes), b',', &mut may_have_header),
                Ok(bytes) if has("tsv") => of_csv(&as_utf8(&bytes), b'\t', &mut may_have_header),
                Ok(bytes) => Ok(of_lines(&as_utf8(&bytes))),
            };
            let keys =
                keys.map_err(|cause| location.mistake(format!("{} {cause}", path.display())))?;
            Ok(Self {
                path,
                keys,
                may_have_header,
            })
        };
        fetcher
            .scheduler
            .decode(named.value.display(), Priority::Foreground, 0, read)
            .await
    }

    /// A hash of the keys, whatever the file's encoding and line endings.
    pub(crate) fn id(&self) -> ContentId {
        (self.keys.iter()).fold(ContentId::of("keys 1"), |id, (_, key)| id.child(key))
    }

    /// The first key, if that may be a header. Any other first key that no sample has is mistyped.
    /// `columns` are the names that the samples have.
    pub(crate) fn possible_header(&self, columns: &[&str]) -> Option<Header<'_>> {
        let mut keys = self.keys.iter();
        let (number, first) = keys.next().filter(|_| self.may_have_header)?;
        let mut names = USUAL_HEADERS.iter().chain(columns);
        let is_name = names.any(|name| name.as_bytes().eq_ignore_ascii_case(first));
        let has_digit = |key: &[u8]| key.iter().any(u8::is_ascii_digit);
        let is_unlike_first = |(_, key): (_, &[u8])| {
            has_digit(key) && key.iter().filter(|it| !it.is_ascii_digit()).ne(first)
        };
        let is_word_among_ids =
            !has_digit(first) && self.keys.iter().nth(1).is_some() && keys.all(is_unlike_first);
        (is_name || is_word_among_ids).then_some(Header {
            number,
            word: (!is_name).then_some(first),
        })
    }

    /// Whether an earlier release, for which any first row could be a header, may have lost a key.
    pub(crate) fn may_have_lost_key(&self) -> bool {
        self.may_have_header && self.possible_header(&[]).is_none()
    }

    /// An error about the key that has this number.
    pub(crate) fn mistake(&self, number: u64, cause: impl std::fmt::Display) -> Error {
        Error::usage(format!("{}:{}", self.path.display(), number + 1), cause)
    }
}

fn is_parquet(path: &Path) -> bool {
    Format::of(&path.to_string_lossy()).is_some_and(|format| format.name == "parquet")
}

fn of_lines(text: &[u8]) -> Keys {
    let mut keys = Keys::default();
    for line in text.split(|&byte| byte == b'\n') {
        keys.push(line.trim_ascii());
    }
    keys
}

/// Unsets `may_have_header` if it has found the header and left it out.
fn of_csv(text: &[u8], delimiter: u8, may_have_header: &mut bool) -> Result<Keys, String> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter);
    let mut reader = reader.from_reader(text);
    let mut record = csv::ByteRecord::new();
    let mut keys = Keys::default();
    let mut first_column = 0;
    let mut line = 0;
    let mut counted = 0;
    while (reader.read_byte_record(&mut record)).map_err(|error| format!("is not CSV ({error})"))? {
        // The reader passes over blank lines, and a key's number has to be its line.
        let end = text[..reader.position().byte() as usize]
            .trim_ascii_end()
            .len()
            .max(counted);
        line +=
            memchr::memchr_iter(b'\n', &text[std::mem::replace(&mut counted, end)..end]).count();
        // pandas and R write the frame's index first, under an empty header.
        if keys.len() == 0
            && first_column == 0
            && record[0].is_empty()
            && record.get(1).is_some_and(|it| !it.is_empty())
        {
            first_column = 1;
            *may_have_header = false;
            continue;
        }
        let mut fields = record.iter().skip(first_column);
        let key = fields.next().unwrap_or_default().trim_ascii();
        if fields.any(|other| !other.trim_ascii().is_empty()) {
            return Err(format!("has more than one column in line {}", line + 1));
        }
        if !key.is_empty() {
            (keys.len()..line).for_each(|_| keys.push(b""));
            keys.push(key);
        }
    }
    Ok(keys)
}

type Failure = Box<dyn std::error::Error>;

fn of_parquet(bytes: Bytes) -> Result<Keys, Failure> {
    // A dictionary can repeat a key millions of times, so all are measured before any is kept.
    let mut decoded = 0;
    for batch in parquet_batches(bytes.clone())? {
        let batch = batch?;
        decoded += batch.len() as u64 + batch.lengths().map(u64::from).sum::<u64>();
        if decoded > LARGEST_FILE {
            return Err(over_the_limit());
        }
    }
    let mut keys = Keys::default();
    for batch in parquet_batches(bytes)? {
        for key in &batch? {
            keys.push(key.unwrap_or_default().as_bytes().trim_ascii());
        }
    }
    Ok(keys)
}

fn over_the_limit() -> Failure {
    format!("decodes to over the limit of {}", size(LARGEST_FILE)).into()
}

/// The file's one column as views of text, which share the bytes of repeated keys.
fn parquet_batches(
    bytes: Bytes,
) -> Result<impl Iterator<Item = Result<StringViewArray, Failure>>, Failure> {
    let stored = ArrowReaderMetadata::load(&bytes, ArrowReaderOptions::new())
        .map_err(|error| format!("is not Parquet ({error})"))?;
    let mut fields = stored.schema().fields().to_vec();
    let own = Vec::from_iter((0..fields.len()).filter(|&nth| fields[nth].name() != PANDAS_INDEX));
    let [column] = own[..] else {
        return Err(format!("has {} columns, and must have one", own.len()).into());
    };
    let name = fields[column].name();
    let data_type = match fields[column].data_type() {
        DataType::Dictionary(_, values) => values,
        other => other,
    };
    if data_type.is_string() {
        fields[column] = Arc::new(Field::clone(&fields[column]).with_data_type(DataType::Utf8View));
    } else if !data_type.is_integer() {
        return Err(format!("has a column {name} that is neither text nor integers").into());
    }

    let groups = stored.metadata().row_groups().iter();
    let largest_group = groups
        .map(|group| group.total_byte_size())
        .fold(1, i64::max) as u64;
    let rows = stored.metadata().file_metadata().num_rows();
    if largest_group.max(rows as u64) > LARGEST_FILE {
        return Err(over_the_limit());
    }
    // In a delta encoding, every key of a batch can be nearly as large as its row group.
    let batch_rows = (LARGEST_FILE / largest_group).min(MAX_BATCH_ROWS);
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(bytes, options)?;
    let mask = ProjectionMask::roots(reader.parquet_schema(), [column]);
    let reader = reader
        .with_projection(mask)
        .with_batch_size(batch_rows as usize);
    Ok(reader.build()?.map(|batch| {
        let batch = batch.map_err(|error| format!("is damaged ({error})"))?;
        let keys = arrow_cast::cast(batch.column(0), &DataType::Utf8View)?;
        Ok(keys.as_string_view().clone())
    }))
}
