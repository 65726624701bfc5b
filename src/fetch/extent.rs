//! A file is a list of extents. Formats build them, and reading is written once for all.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::readahead::AccessPattern;
use super::{Source, Weigh};
use crate::error::Error;
use crate::id::ContentId;
use crate::range::{FileRange, MIB, ObjectRange};
use crate::store::Object;

/// A sample or column up to this size is nearly always read to its end, so its first read fetches
/// all of it. It is also the largest range that AWS advises for one request.
pub(crate) const WHOLE_READ_LIMIT: u64 = 16 * MIB;
/// The same for a plain object, of which tools often read just the head.
const WHOLE_OBJECT_LIMIT: u64 = MIB;

#[derive(Clone)]
pub(crate) enum Extent {
    /// A few bytes made up on the spot, such as a NumPy header.
    Inline(Bytes),
    /// A hole that the format itself declares, as in a sparse member.
    Zeros(u64),
    Stored(Source, ObjectRange),
}

impl Extent {
    pub(crate) fn all_of(source: Source) -> Self {
        let whole = source.whole();
        Self::Stored(source, whole)
    }

    pub(crate) fn len(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Zeros(len) => *len,
            Self::Stored(_, range) => range.len(),
        }
    }
}

/// The part of one extent that a read covers.
pub(super) enum Piece<'a> {
    Ready(Bytes),
    Stored(&'a Source, ObjectRange),
}

/// Extents end to end. Access patterns are tracked per layout.
pub(super) struct Layout {
    pub(super) id: ContentId,
    extents: Vec<(FileRange, Extent)>,
    /// Once an extent has proved damaged, its length and so the place of all that follows is in doubt.
    pub(super) damage: OnceLock<Error>,
}

impl Layout {
    fn new(id: ContentId, extents: impl IntoIterator<Item = Extent>) -> Arc<Self> {
        let mut end = 0;
        let place = |extent: Extent| {
            let place = FileRange::at(end, extent.len());
            end = place.end;
            (place, extent)
        };
        let extents = extents.into_iter().filter(|e| e.len() > 0).map(place);
        Arc::new(Self {
            id,
            extents: extents.collect(),
            damage: OnceLock::new(),
        })
    }

    pub(super) fn whole(&self) -> FileRange {
        FileRange::new(0, self.extents.last().map_or(0, |(place, _)| place.end))
    }

    /// Each extent under `range`, with the offsets within it that `range` covers.
    fn under(&self, range: FileRange) -> impl Iterator<Item = (&Extent, std::ops::Range<usize>)> {
        let first = (self.extents).partition_point(|(place, _)| place.end <= range.start);
        (self.extents[first..].iter())
            .take_while(move |(place, _)| place.start < range.end)
            .map(move |(place, extent)| (extent, range.intersection(*place).within(*place)))
    }

    pub(super) fn pieces(&self, range: FileRange) -> impl Iterator<Item = Piece<'_>> {
        self.under(range).map(|(extent, part)| match extent {
            Extent::Inline(bytes) => Piece::Ready(bytes.slice(part)),
            Extent::Zeros(_) => Piece::Ready(vec![0; part.len()].into()),
            Extent::Stored(source, stored) => Piece::Stored(source, part_of(*stored, part)),
        })
    }

    /// What has to be fetched or computed for `range`.
    pub(super) fn stored(&self, range: FileRange) -> impl Iterator<Item = (&Source, ObjectRange)> {
        self.under(range).filter_map(|(extent, part)| match extent {
            Extent::Stored(source, stored) => Some((source, part_of(*stored, part))),
            _ => None,
        })
    }
}

fn part_of(range: ObjectRange, part: std::ops::Range<usize>) -> ObjectRange {
    ObjectRange::at(range.start + part.start as u64, part.len() as u64)
}

/// A file's bytes: a window on a layout.
///
/// Most files are all of their layout. A tar member is a window on the layout of its whole shard,
/// which makes reading members in order one sequential read of the shard.
#[derive(Clone)]
pub(crate) struct Content {
    pub(super) layout: Arc<Layout>,
    pub(super) window: FileRange,
    /// Fetched along with any read of the window that misses.
    fetched_together: Option<FileRange>,
    pub(super) access_pattern: AccessPattern,
}

impl Content {
    /// A file made of `extents`. `id` must differ wherever the bytes do.
    pub(crate) fn joined(id: ContentId, extents: impl IntoIterator<Item = Extent>) -> Self {
        Self::all_of(Layout::new(id, extents), WHOLE_READ_LIMIT)
    }

    pub(crate) fn inline(bytes: impl Into<Bytes>) -> Self {
        Self::joined(ContentId::of("inline"), [Extent::Inline(bytes.into())])
    }

    /// An object, byte for byte.
    pub(crate) fn object(object: Arc<Object>) -> Self {
        let layout = Layout::new(object.id, [Extent::all_of(Source::Object(object))]);
        Self::all_of(layout, WHOLE_OBJECT_LIMIT)
    }

    fn all_of(layout: Arc<Layout>, whole_read_limit: u64) -> Self {
        let window = layout.whole();
        Self {
            layout,
            window,
            fetched_together: (window.len() <= whole_read_limit).then_some(window),
            access_pattern: AccessPattern::Stream,
        }
    }

    /// `range` of a shard, as one of the files of the sample that spans `sample`.
    pub(crate) fn member(
        shard: Source,
        range: ObjectRange,
        sample: ObjectRange,
        fetched_together: ObjectRange,
    ) -> Self {
        // The layout is the shard from its first byte, so here the two kinds of offset agree.
        let in_layout = |range: ObjectRange| FileRange::new(range.start, range.end);
        Self {
            layout: Layout::new(shard.id(), [Extent::all_of(shard)]),
            window: in_layout(range),
            fetched_together: (fetched_together.contains(range))
                .then(|| in_layout(fetched_together)),
            access_pattern: AccessPattern::Sample(in_layout(sample)),
        }
    }

    /// As [`Self::member`], for a file that brings no other along.
    pub(crate) fn stored(shard: Source, range: ObjectRange, sample: ObjectRange) -> Self {
        let together = ObjectRange::at(range.start, range.len().min(WHOLE_READ_LIMIT));
        Self::member(shard, range, sample, together)
    }

    /// Marks a file as made of column chunks that start at `starts`, in ascending order.
    pub(crate) fn with_columns(self, starts: Arc<[u64]>) -> Self {
        Self {
            access_pattern: AccessPattern::Columns(starts),
            ..self
        }
    }

    /// Keeps read-ahead within the file, for a reader whose next file is known to lie elsewhere.
    pub(crate) fn out_of_order(self) -> Self {
        Self {
            access_pattern: AccessPattern::Stream,
            ..self
        }
    }

    pub(crate) fn len(&self) -> u64 {
        self.window.len()
    }

    /// Whether it is small enough that its first read fetches all of it.
    pub(crate) fn is_fetched_whole(&self) -> bool {
        self.fetched_together.is_some()
    }

    /// Whether any miss brings all of its layout, which leaves nothing to read ahead or fill.
    pub(super) fn is_fetched_at_once(&self) -> bool {
        self.fetched_together == Some(self.layout.whole())
    }

    /// Where `range` of the file lies in the layout.
    pub(super) fn place(&self, range: FileRange) -> FileRange {
        FileRange::at(self.window.start.saturating_add(range.start), range.len())
            .intersection(self.window)
    }

    /// What to fetch when a read of `placed` misses.
    pub(super) fn first_fetch(&self, placed: FileRange) -> FileRange {
        self.fetched_together.unwrap_or(placed)
    }
}

impl Weigh for Content {
    fn weight(&self) -> u64 {
        // The extent itself, and a small recipe behind it.
        self.layout.extents.len() as u64 * 256
    }
}
