//! A minimal reader of Thrift's compact protocol. It validates footers and page headers before the
//! `parquet` crate decodes them, and parses page headers, which that crate keeps private. Does no
//! I/O.

use std::borrow::Cow;

/// Far beyond any schema in use, and far short of what would overflow the decoder's stack.
pub(super) const DEEPEST_SCHEMA: usize = 100;
/// Parquet's own structs nest less than ten deep.
const DEEPEST_STRUCT: u32 = 32;

const I32: u8 = 5;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Stop {
    Truncated,
    Malformed,
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn take(&mut self, len: u64) -> Result<&[u8], Stop> {
        self.0
            .split_off(..usize::try_from(len).unwrap_or(usize::MAX))
            .ok_or(Stop::Truncated)
    }

    fn byte(&mut self) -> Result<u8, Stop> {
        self.0.split_off_first().copied().ok_or(Stop::Truncated)
    }

    fn varint(&mut self) -> Result<u64, Stop> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Stop::Malformed)
    }

    /// An `i32` that must not be negative.
    fn count(&mut self) -> Result<u64, Stop> {
        let zigzag = self.varint()?;
        (zigzag % 2 == 0 && zigzag <= u32::MAX.into())
            .then_some(zigzag / 2)
            .ok_or(Stop::Malformed)
    }

    /// The number of elements, and their type.
    fn list(&mut self) -> Result<(u64, u8), Stop> {
        let header = self.byte()?;
        let len = match header >> 4 {
            15 => self.varint()?,
            len => len.into(),
        };
        Ok((len, header & 0xF))
    }

    /// Reads a struct. `read` gets each field's id and type, and returns whether it consumed the
    /// value.
    fn fields(
        &mut self,
        depth: u32,
        mut read: impl FnMut(&mut Self, (u64, u8)) -> Result<bool, Stop>,
    ) -> Result<(), Stop> {
        let mut number = 0;
        loop {
            let header = self.byte()?;
            number = match (header >> 4, header & 0xF) {
                (_, 0) => return Ok(()),
                (0, _) => self.count()?,
                (step, _) => number + u64::from(step),
            };
            // A boolean field (type 1 or 2) has no value bytes to skip.
            if !read(self, (number, header & 0xF))? && header & 0xF > 2 {
                self.skip(header & 0xF, depth)?;
            }
        }
    }

    fn skip(&mut self, kind: u8, depth: u32) -> Result<(), Stop> {
        match kind {
            _ if depth > DEEPEST_STRUCT => Err(Stop::Malformed),
            1..=3 => self.byte().map(drop),
            4..=6 => self.varint().map(drop),
            7 => self.take(8).map(drop),
            8 => self.varint().and_then(|len| self.take(len)).map(drop),
            LIST | 10 => {
                let (len, kind) = self.list()?;
                (0..len).try_for_each(|_| self.skip(kind, depth + 1))
            }
            11 => {
                let len = self.varint()?;
                let kinds = if len > 0 { self.byte()? } else { 0 };
                let mut entries = (0..len).flat_map(|_| [kinds >> 4, kinds & 0xF]);
                entries.try_for_each(|kind| self.skip(kind, depth + 1))
            }
            STRUCT => self.fields(depth + 1, |_, _| Ok(false)),
            13 => self.take(16).map(drop),
            _ => Err(Stop::Malformed),
        }
    }

    /// As [`Self::fields`], for each struct of a list.
    fn each_struct(
        &mut self,
        mut read: impl FnMut(&mut Self, (u64, u8)) -> Result<bool, Stop>,
    ) -> Result<(), Stop> {
        let (len, _) = self.list()?;
        (0..len).try_for_each(|_| self.fields(1, &mut read))
    }

    /// Reads a struct for its `i32` field `wanted`, which is 0 if absent.
    fn count_in_struct(&mut self, wanted: u64) -> Result<u64, Stop> {
        let mut count = 0;
        self.fields(1, |reader, field| {
            if field == (wanted, I32) {
                count = reader.count()?;
            }
            Ok(field == (wanted, I32))
        })?;
        Ok(count)
    }
}

/// Problems in a footer that must be found before the decoder sees it.
#[derive(Default)]
pub(super) struct Inspection {
    pub(super) is_too_deep: bool,
    /// Whether the file is encrypted but has a plaintext footer.
    pub(super) is_encrypted: bool,
    /// The header offsets of fields that Dremio wrote under an id that Parquet later assigned.
    foreign_fields: Vec<usize>,
}

impl Inspection {
    pub(super) fn of(footer: &[u8]) -> Result<Self, Stop> {
        let mut found = Self::default();
        Reader(footer).fields(0, |reader, field| {
            match field {
                (2, LIST) => found.is_too_deep |= is_too_deep(reader)?,
                (4, LIST) => reader.each_struct(|group, field| match field {
                    (1, LIST) => group
                        .each_struct(|chunk, field| match field {
                            (3, STRUCT) => chunk
                                .fields(4, |metadata, field| {
                                    if field == (15, LIST) {
                                        found
                                            .foreign_fields
                                            .push(footer.len() - metadata.0.len() - 1);
                                    }
                                    Ok(false)
                                })
                                .map(|()| true),
                            _ => Ok(false),
                        })
                        .map(|()| true),
                    _ => Ok(false),
                })?,
                _ => {
                    found.is_encrypted |= field == (8, STRUCT);
                    return Ok(false);
                }
            }
            Ok(true)
        })?;
        Ok(found)
    }

    /// `footer` with its foreign fields renumbered, so that the decoder skips them as unknown.
    pub(super) fn mend<'a>(&self, footer: &'a [u8]) -> Cow<'a, [u8]> {
        let mut footer = Cow::from(footer);
        for &header in &self.foreign_fields {
            // Set the field id delta to its maximum, 15.
            footer.to_mut()[header] |= 0xF0;
        }
        footer
    }
}

/// Whether the schema nests too deeply. It is stored as a depth-first list of nodes, each with its
/// number of children.
fn is_too_deep(reader: &mut Reader<'_>) -> Result<bool, Stop> {
    let (nodes, _) = reader.list()?;
    let (mut children_left, mut is_too_deep) = (Vec::new(), false);
    for node in 0..nodes {
        let children = reader.count_in_struct(5)?;
        if children >= nodes - node {
            return Err(Stop::Malformed);
        }
        while children_left.pop_if(|left| *left == 0).is_some() {}
        if let Some(left) = children_left.last_mut() {
            *left -= 1;
        }
        is_too_deep |= children_left.len() > DEEPEST_SCHEMA;
        if !is_too_deep {
            children_left.push(children);
        }
    }
    Ok(is_too_deep)
}

/// The fields of a page header that have been parsed so far.
#[derive(Default)]
pub(super) struct PageHeader {
    pub(super) decoded_size: u64,
    /// The size of the header plus the body.
    pub(super) stored_size: u64,
    pub(super) content: PageContent,
}

#[derive(Default)]
pub(super) enum PageContent {
    /// A dictionary, or an index.
    #[default]
    Other,
    /// A data page of version 1, which may begin or end inside a list.
    Values(u64),
    Rows(u64),
}

impl PageHeader {
    pub(super) fn read(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        let mut reader = Reader(bytes);
        reader.fields(0, |reader, field| {
            match field {
                (2, I32) => self.decoded_size = reader.count()?,
                (3, I32) => self.stored_size = reader.count()?,
                (5, STRUCT) => self.content = PageContent::Values(reader.count_in_struct(1)?),
                (8, STRUCT) => self.content = PageContent::Rows(reader.count_in_struct(3)?),
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        self.stored_size += (bytes.len() - reader.0.len()) as u64;
        Ok(())
    }
}
