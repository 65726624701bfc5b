//! One member's headers, in any dialect: v7, ustar, GNU or PAX. Parses bytes and does no I/O.

use tar::Header;

use super::fields::{Blocks, Stop, TAR_BLOCK, number, padded, until_nul};
use super::pax::Overrides;
use super::sparse::{self, Run, SparseMap};
use crate::range::ObjectRange;

/// The longest member name or link target accepted: four times `PATH_MAX`.
pub(super) const LONGEST_PATH: usize = 16 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Member {
    /// The offset of the member's first header, which may be a PAX or GNU extension header.
    pub(super) start: u64,
    /// The bytes that follow its headers.
    pub(super) data: ObjectRange,
    pub(super) path: Vec<u8>,
    pub(super) kind: MemberKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum MemberKind {
    File,
    Folder,
    HardLink(Vec<u8>),
    Symlink(Vec<u8>),
    Sparse {
        size: u64,
        runs: Vec<Run>,
    },
    /// A device or pipe, or a file continued from another volume.
    Special,
    /// A volume label.
    Label,
    /// PAX records for all the members that follow.
    Global(Box<Overrides>),
}

impl From<SparseMap> for MemberKind {
    fn from(SparseMap { size, runs }: SparseMap) -> Self {
        Self::Sparse { size, runs }
    }
}

impl Member {
    /// Where the next member starts.
    pub(super) fn end(&self) -> u64 {
        padded(self.data.end)
    }
}

/// Whether `block` has a valid header checksum.
pub(super) fn is_header(block: &[u8; TAR_BLOCK as usize]) -> bool {
    let field = &block[148..156];
    // Nearly all data fails here, before anything is summed.
    if !field
        .iter()
        .all(|byte| matches!(byte, b'0'..=b'7' | b' ' | 0))
    {
        return false;
    }
    let sum = |value: fn(u8) -> i64| {
        let total = |bytes: &[u8]| bytes.iter().map(|&byte| value(byte)).sum::<i64>();
        total(block) - total(field) + total(b"        ")
    };
    // Some old writers summed signed bytes.
    let is_sum = |stored| stored == sum(i64::from) || stored == sum(|byte| (byte as i8).into());
    number(field).is_ok_and(|stored| is_sum(stored as i64))
}

/// Parses the member at the start of `bytes`. `start` is the offset of `bytes` in the archive.
pub(super) fn parse(bytes: &[u8], start: u64, globals: &Overrides) -> Result<Member, Stop> {
    let mut blocks = Blocks { bytes, taken: 0 };
    let mut overrides = globals.clone();
    let (mut long_path, mut long_target) = (None, None);
    let (block, flag, stated_size) = loop {
        let block = blocks.take(TAR_BLOCK)?;
        if !block.first_chunk().is_some_and(is_header) {
            let is_padding = blocks.taken == TAR_BLOCK && block.iter().all(|&byte| byte == 0);
            return Err(if is_padding {
                Stop::Padding
            } else {
                "a header's checksum is wrong".into()
            });
        }
        let (flag, size) = (block[156], number(&block[124..136])?);
        match flag {
            b'L' => long_path = Some(until_nul(blocks.take(size)?).to_vec()),
            b'K' => long_target = Some(until_nul(blocks.take(size)?).to_vec()),
            b'x' | b'X' => overrides.read(blocks.take(size)?)?,
            b'g' => {
                overrides.read(blocks.take(size)?)?;
                return Ok(Member {
                    start,
                    data: ObjectRange::at(start + blocks.taken, 0),
                    path: Vec::new(),
                    kind: MemberKind::Global(Box::new(overrides)),
                });
            }
            _ => break (block, flag, size),
        }
    };

    let header = Header::from_byte_slice(block);
    let path = (overrides
        .sparse
        .path
        .take()
        .or(overrides.path)
        .or(long_path))
    .unwrap_or_else(|| header.path_bytes().into_owned());
    let target = (overrides.link_target.or(long_target))
        .unwrap_or_else(|| header.link_name_bytes().unwrap_or_default().into_owned());
    if path.len().max(target.len()) > LONGEST_PATH {
        return Err(Stop::Flaw(format!(
            "a member's name is over the limit of {LONGEST_PATH} bytes"
        )));
    }
    let mut size = overrides.size.unwrap_or(stated_size);
    let kind = match flag {
        b'1' => MemberKind::HardLink(target),
        b'2' => MemberKind::Symlink(target),
        b'3' | b'4' | b'6' | b'M' => MemberKind::Special,
        b'5' | b'D' => MemberKind::Folder,
        b'V' => MemberKind::Label,
        b'S' => sparse::from_gnu_header(block, &mut blocks, size)?.into(),
        _ if overrides.sparse.is_present() => {
            sparse::from_pax(overrides.sparse, &mut blocks, &mut size)?.into()
        }
        _ if path.ends_with(b"/") => MemberKind::Folder,
        // POSIX has unknown types extracted as plain files.
        _ => MemberKind::File,
    };
    // Some writers give links and folders a size, but none stores data for them.
    let stored = if (b'1'..=b'6').contains(&flag) {
        0
    } else {
        size
    };
    Ok(Member {
        start,
        data: ObjectRange::at(start + blocks.taken, stored),
        path,
        kind,
    })
}
