//! The location of each file in a run of decoded rows, and the writer that lays the files out.

use std::collections::HashMap;
use std::ops::Range;

use arrow_array::{RecordBatch, StructArray};
use arrow_schema::ArrowError;
use bytes::{Buf, BufMut, Bytes};

use super::page_offsets::PageOffsets;
use super::tensor::Tensor;
use super::{bad_values, cells, json};
use crate::fetch::{Persist, Sink, Weigh};
use crate::range::ObjectRange;
use crate::text::grouped;

/// Each file of a cell has a name of its own, and takes about 150 bytes while they are listed.
const MAX_CELL_FILES: u64 = 1_000_000;

#[derive(Default)]
pub(super) struct FileTable {
    suffixes: Vec<String>,
    /// Each row's first file, and then the number of files.
    row_starts: Vec<u64>,
    files: Vec<FileEntry>,
}

struct FileEntry {
    /// The file's end offset in the decoded bytes. Each file starts where the previous file ends.
    end: u64,
    /// The offset of the same bytes in the object, or 0 if there is none. No format stores a cell
    /// at offset 0.
    object_offset: u64,
    suffix: u32,
}

impl FileTable {
    pub(super) fn rows(&self) -> u64 {
        self.row_starts.len() as u64 - 1
    }

    /// The memory that the entries of the rows and files take.
    pub(super) fn entry_bytes(&self) -> u64 {
        (size_of_val(&self.row_starts[..]) + size_of_val(&self.files[..])) as u64
    }

    pub(super) fn decoded_len(&self) -> u64 {
        self.files.last().map_or(0, |file| file.end)
    }

    pub(super) fn files_of(&self, row: usize) -> Range<usize> {
        self.row_starts[row] as usize..self.row_starts[row + 1] as usize
    }

    /// What follows the owner's name in a file's name.
    pub(super) fn suffix(&self, file: usize) -> &str {
        &self.suffixes[self.files[file].suffix as usize]
    }

    pub(super) fn in_decoded(&self, file: usize) -> ObjectRange {
        let start = file
            .checked_sub(1)
            .map_or(0, |before| self.files[before].end);
        ObjectRange::new(start, self.files[file].end)
    }

    pub(super) fn in_object(&self, file: usize) -> Option<ObjectRange> {
        let object_offset = self.files[file].object_offset;
        (object_offset > 0).then(|| ObjectRange::at(object_offset, self.in_decoded(file).len()))
    }
}

impl Weigh for FileTable {
    fn weight(&self) -> u64 {
        let suffixes: usize = self
            .suffixes
            .iter()
            .map(|suffix| suffix.len() + size_of::<String>())
            .sum();
        suffixes as u64 + self.entry_bytes()
    }
}

impl Persist for FileTable {
    fn encode(&self) -> Bytes {
        let mut bytes = Vec::new();
        let counts = [self.row_starts.len() as u64, self.files.len() as u64];
        for number in counts.iter().chain(&self.row_starts) {
            bytes.put_u64_le(*number);
        }
        for file in &self.files {
            bytes.put_u64_le(file.end);
            bytes.put_u64_le(file.object_offset);
            bytes.put_u32_le(file.suffix);
        }
        // A slash is a safe separator, since no file name contains one.
        bytes.put_slice(self.suffixes.join("/").as_bytes());
        bytes.into()
    }

    fn decode(mut bytes: Bytes) -> Option<Self> {
        let mut number = || bytes.try_get_u64_le().ok();
        let rows = number()?;
        let files = number()?;
        let row_starts = (0..rows).map(|_| number()).collect::<Option<_>>()?;
        let file = |_| {
            Some(FileEntry {
                end: bytes.try_get_u64_le().ok()?,
                object_offset: bytes.try_get_u64_le().ok()?,
                suffix: bytes.try_get_u32_le().ok()?,
            })
        };
        Some(Self {
            row_starts,
            files: (0..files).map(file).collect::<Option<_>>()?,
            suffixes: str::from_utf8(&bytes)
                .ok()?
                .split('/')
                .map(str::to_owned)
                .collect(),
        })
    }
}

pub(super) struct RowFileWriter {
    pub(super) sink: Sink,
    pub(super) table: FileTable,
    page_offsets: PageOffsets,
    suffix_numbers: HashMap<String, u32>,
}

impl RowFileWriter {
    pub(super) fn new(sink: Sink, page_offsets: PageOffsets) -> Self {
        let table = FileTable {
            row_starts: vec![0],
            ..FileTable::default()
        };
        Self {
            sink,
            table,
            page_offsets,
            suffix_numbers: HashMap::new(),
        }
    }

    fn file(&mut self, suffix: &str, parts: &[&[u8]]) {
        let suffix = self.suffix_numbers.get(suffix).copied().unwrap_or_else(|| {
            let number = self.table.suffixes.len() as u32;
            self.table.suffixes.push(suffix.to_owned());
            self.suffix_numbers.insert(suffix.to_owned(), number);
            number
        });
        parts.iter().for_each(|part| self.sink.push(part));
        let object_offset = match parts {
            [whole] => self.page_offsets.offset_of(whole).unwrap_or(0),
            _ => 0,
        };
        let end = self.sink.position();
        self.table.files.push(FileEntry {
            end,
            object_offset,
            suffix,
        });
    }

    fn end_row(&mut self) {
        self.table.row_starts.push(self.table.files.len() as u64);
    }

    pub(super) fn cells(
        &mut self,
        batch: &RecordBatch,
        tensor: Option<&Tensor>,
    ) -> Result<(), ArrowError> {
        for row in 0..batch.num_rows() {
            let mut files = 0;
            let emit = &mut |suffix: &str, parts: &[&[u8]]| {
                files += 1;
                if files <= MAX_CELL_FILES {
                    self.file(suffix, parts);
                }
            };
            match tensor {
                Some(tensor) => cells::emit_tensor(tensor, batch.column(0), row, emit)?,
                None => cells::emit(batch.column(0), row, emit)?,
            }
            if files > MAX_CELL_FILES {
                let limit = grouped(MAX_CELL_FILES);
                return Err(bad_values(format!(
                    "a cell has over the limit of {limit} files"
                )));
            }
            self.end_row();
        }
        Ok(())
    }

    /// Writes each row's `row.json`. `partitions` holds extra JSON members to add to every row.
    pub(super) fn rows_as_json(
        &mut self,
        batch: &RecordBatch,
        partitions: &[u8],
    ) -> Result<(), ArrowError> {
        json::for_each(&StructArray::from(batch.clone()), None, |object| {
            let members = &object[..object.len() - 1];
            let comma: &[u8] = if members.len() > 1 && !partitions.is_empty() {
                b","
            } else {
                b""
            };
            self.file("", &[members, comma, partitions, b"}\n"]);
            self.end_row();
        })
    }
}
