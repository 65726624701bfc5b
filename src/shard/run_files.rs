//! The names and extents of all files in a run of consecutive samples.
//!
//! An epoch keeps these in memory for every sample of a window, so a file takes only a few words.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;

use crate::error::{Error, ErrorKind, Result};
use crate::fetch::{Extent, Source, Weigh};
use crate::id::ContentId;
use crate::range::{KIB, ObjectRange};

/// Files this close are fetched in one request. The gap allows for the headers between them.
pub(crate) const REQUEST_GAP: u64 = 16 * KIB;
/// An estimate of the memory that a name, a derived source or an error holds.
const ENTRY_WEIGHT: usize = 256;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct FileName {
    /// The name in a sample's folder.
    pub(crate) listed: Vec<u8>,
    /// Other names that open the file.
    pub(crate) aliases: Vec<Vec<u8>>,
    /// What follows the sample's key and a dot in a WebDataset shard. `None` for a file that is left
    /// out of one.
    pub(crate) extension: Option<Vec<u8>>,
    /// Whether the file is a record as it is stored, without its line ending.
    pub(crate) is_bare_record: bool,
}

impl FileName {
    /// The name of a row's file.
    pub(crate) fn of_row(listed: Vec<u8>, aliases: Vec<Vec<u8>>) -> Self {
        Self {
            extension: Some(listed.clone()),
            listed,
            aliases,
            is_bare_record: false,
        }
    }

    /// The name of a record as it is stored.
    pub(crate) fn of_record(name: &str) -> Self {
        Self {
            is_bare_record: true,
            ..Self::of_row(name.into(), Vec::new())
        }
    }
}

#[derive(Clone, Copy)]
enum Origin {
    Inline,
    Zeros,
    Source(u32),
}

struct PackedExtent {
    origin: Origin,
    range: ObjectRange,
}

struct PackedFile {
    name: u32,
    /// Where the file's extents end. They start where the previous file's end.
    extents_end: u32,
}

#[derive(Default)]
pub(crate) struct RunFiles {
    names: Vec<FileName>,
    sources: Vec<Source>,
    inline: Bytes,
    /// The source to which the inline bytes were moved, if any.
    inline_source: Option<Source>,
    extents: Vec<PackedExtent>,
    files: Vec<PackedFile>,
    /// Where each sample's files end.
    files_ends: Vec<u32>,
    /// In ascending order. Damage is kept so that it is not decoded again for each sample.
    damaged_samples: Vec<(Range<usize>, Error)>,
    /// Whether the files were decoded with those of samples that other windows may need.
    pub(crate) stays_cached: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct RunFile<'a> {
    run: &'a RunFiles,
    number: usize,
}

impl<'a> RunFile<'a> {
    pub(crate) fn name(self) -> &'a FileName {
        &self.run.names[self.run.files[self.number].name as usize]
    }

    fn packed(self) -> &'a [PackedExtent] {
        self.run.extents_of(self.number..self.number + 1)
    }

    pub(crate) fn len(self) -> u64 {
        self.packed().iter().map(|extent| extent.range.len()).sum()
    }

    /// What must follow a `row.json` to end its line.
    pub(crate) fn line_end(self) -> &'static [u8] {
        if self.name().is_bare_record {
            b"\n"
        } else {
            b""
        }
    }

    pub(crate) fn extents(self) -> impl Iterator<Item = Extent> + use<'a> {
        let unpack = |extent: &PackedExtent| match (self.run.source_of(extent), extent.origin) {
            (Some(source), _) => Extent::Stored(source.clone(), extent.range),
            (None, Origin::Zeros) => Extent::Zeros(extent.range.len()),
            (None, _) => Extent::Inline(self.run.inline_bytes(extent.range)),
        };
        self.packed().iter().map(unpack)
    }
}

impl RunFiles {
    /// The files of the run's `sample`th sample.
    pub(crate) fn files(&self, sample: usize) -> Result<impl Iterator<Item = RunFile<'_>> + Clone> {
        let next = (self.damaged_samples).partition_point(|(samples, _)| samples.end <= sample);
        if let Some((samples, error)) = self.damaged_samples.get(next)
            && samples.contains(&sample)
        {
            return Err(error.clone());
        }
        let numbers = self.files_of(sample..sample + 1);
        Ok(numbers.map(|number| RunFile { run: self, number }))
    }

    /// Whether any sample has a file called `name`.
    pub(crate) fn has_file(&self, name: &[u8]) -> bool {
        self.names.iter().any(|own| own.listed == name)
    }

    /// The file of a sample that `name` opens, and its position among the sample's files.
    pub(crate) fn find(&self, sample: usize, name: &[u8]) -> Result<Option<(usize, RunFile<'_>)>> {
        let files = self.files(sample)?.enumerate();
        let is_alias = |file: RunFile| file.name().aliases.iter().any(|alias| alias == name);
        let listed = files.clone().find(|(_, file)| file.name().listed == name);
        Ok(listed.or_else(|| files.clone().find(|(_, file)| is_alias(*file))))
    }

    /// The ranges to fetch for all files of `samples`.
    pub(crate) fn stored(&self, samples: Range<usize>) -> Vec<(Source, ObjectRange)> {
        let extents = self.extents_of(self.files_of(samples));
        coalesced(
            (extents.iter()).filter_map(|extent| Some((self.source_of(extent)?, extent.range))),
        )
    }

    pub(crate) fn all_stored(&self) -> Vec<(Source, ObjectRange)> {
        self.stored(0..self.files_ends.len())
    }

    fn files_of(&self, samples: Range<usize>) -> Range<usize> {
        let start_of = |sample: usize| {
            sample
                .checked_sub(1)
                .map_or(0, |last| self.files_ends[last])
        };
        start_of(samples.start) as usize..start_of(samples.end) as usize
    }

    fn extents_of(&self, files: Range<usize>) -> &[PackedExtent] {
        let start_of = |file: usize| {
            file.checked_sub(1)
                .map_or(0, |last| self.files[last].extents_end)
        };
        &self.extents[start_of(files.start) as usize..start_of(files.end) as usize]
    }

    fn source_of(&self, extent: &PackedExtent) -> Option<&Source> {
        match extent.origin {
            Origin::Source(number) => Some(&self.sources[number as usize]),
            Origin::Inline => self.inline_source.as_ref(),
            Origin::Zeros => None,
        }
    }

    fn inline_bytes(&self, range: ObjectRange) -> Bytes {
        self.inline.slice(range.start as usize..range.end as usize)
    }
}

impl Weigh for RunFiles {
    fn weight(&self) -> u64 {
        let entries = self.names.len() + self.sources.len() + self.damaged_samples.len();
        let tables = size_of_val(&self.extents[..])
            + size_of_val(&self.files[..])
            + size_of_val(&self.files_ends[..]);
        (entries * ENTRY_WEIGHT + tables + self.inline.len()) as u64
    }
}

/// Joins the ranges of each source that are close enough for one request. Sources keep their order.
pub(crate) fn coalesced<'a>(
    ranges: impl Iterator<Item = (&'a Source, ObjectRange)>,
) -> Vec<(Source, ObjectRange)> {
    let mut numbers = HashMap::new();
    let mut by_source: Vec<(&Source, Vec<ObjectRange>)> = Vec::new();
    for (source, range) in ranges {
        let number = *numbers.entry(source.id()).or_insert_with(|| {
            by_source.push((source, Vec::new()));
            by_source.len() - 1
        });
        by_source[number].1.push(range);
    }
    let merged = by_source.into_iter().flat_map(|(source, ranges)| {
        let merged = ObjectRange::merged(ranges, REQUEST_GAP);
        merged.into_iter().map(|range| (source.clone(), range))
    });
    merged.collect()
}

/// Builds a [`RunFiles`], one sample after another.
#[derive(Default)]
pub(crate) struct RunWriter {
    run: RunFiles,
    name_numbers: HashMap<FileName, u32>,
    source_numbers: HashMap<ContentId, u32>,
    /// The inline bytes that have not been taken, which end at `inline_len`.
    inline: Vec<u8>,
    inline_len: u64,
}

impl RunWriter {
    /// Sets [`RunFiles::stays_cached`].
    pub(crate) fn keep_cached(&mut self) {
        self.run.stays_cached = true;
    }

    pub(crate) fn file(&mut self, name: &FileName, extents: impl IntoIterator<Item = Extent>) {
        for extent in extents {
            let (origin, range) = match extent {
                Extent::Zeros(len) => (Origin::Zeros, ObjectRange::at(0, len)),
                Extent::Stored(source, range) => (Origin::Source(self.number_of(source)), range),
                Extent::Inline(bytes) => {
                    let range = ObjectRange::at(self.inline_len, bytes.len() as u64);
                    self.inline.extend_from_slice(&bytes);
                    self.inline_len = range.end;
                    (Origin::Inline, range)
                }
            };
            self.run.extents.push(PackedExtent { origin, range });
        }
        let name = self.name_numbers.get(name).copied().unwrap_or_else(|| {
            let number = self.run.names.len() as u32;
            self.run.names.push(name.clone());
            self.name_numbers.insert(name.clone(), number);
            number
        });
        let extents_end = self.run.extents.len() as u32;
        self.run.files.push(PackedFile { name, extents_end });
    }

    fn number_of(&mut self, source: Source) -> u32 {
        *self.source_numbers.entry(source.id()).or_insert_with(|| {
            self.run.sources.push(source);
            self.run.sources.len() as u32 - 1
        })
    }

    pub(crate) fn end_sample(&mut self) {
        self.run.files_ends.push(self.run.files.len() as u32);
    }

    /// Ends a sample that was written with `outcome`. Damage fails only that sample, and any other
    /// error is returned.
    pub(crate) fn end_sample_with(&mut self, outcome: Result<()>) -> Result<()> {
        match outcome {
            Ok(()) => self.end_sample(),
            Err(error) => self.fail_samples(1, error)?,
        }
        Ok(())
    }

    /// Ends `count` samples that `error` keeps from being read. Any error but damage may pass, and is
    /// returned.
    pub(crate) fn fail_samples(&mut self, count: usize, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Damaged {
            return Err(error);
        }
        let first = self.run.files_ends.len();
        self.run.damaged_samples.push((first..first + count, error));
        (0..count).for_each(|_| self.end_sample());
        Ok(())
    }

    /// Takes the inline bytes written since the last call, for a caller that moves them to the cache.
    pub(crate) fn take_inline(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.inline)
    }

    /// Finishes a run whose inline bytes have all been taken, and are now those of `source`.
    pub(crate) fn finish_with_inline_in(self, source: Source) -> RunFiles {
        RunFiles {
            inline_source: Some(source),
            ..self.finish()
        }
    }

    pub(crate) fn finish(mut self) -> RunFiles {
        self.run.extents.shrink_to_fit();
        self.run.files.shrink_to_fit();
        self.run.files_ends.shrink_to_fit();
        self.run.inline = self.inline.into_boxed_slice().into();
        self.run
    }
}
