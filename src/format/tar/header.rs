//! One member's headers, in any dialect: v7, ustar, GNU or PAX. Parses bytes and does no I/O.

use tar::Header;

use super::fields::{HeaderBlocks, Stop, TAR_BLOCK, number, padded, until_nul};
use super::pax::Overrides;
use super::sparse::{self, SparseMap, SparseRun};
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
        runs: Vec<SparseRun>,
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
    let mut blocks = HeaderBlocks { bytes, taken: 0 };
    let mut overrides = globals.clone();
    let mut long_path = None;
    let mut long_target = None;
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
        let flag = block[156];
        let size = number(&block[124..136])?;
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

#[cfg(test)]
mod tests {
    use tar::EntryType;

    use super::*;

    /// A header as the `tar` crate writes it.
    fn block(flag: u8, path: &str, size: u64) -> Vec<u8> {
        let mut header = Header::new_gnu();
        header.set_entry_type(EntryType::new(flag));
        header.set_path(path).unwrap();
        header.set_link_name("target").unwrap();
        header.set_size(size);
        header.set_cksum();
        header.as_bytes().to_vec()
    }

    fn extension(flag: u8, text: &str) -> Vec<u8> {
        let mut bytes = [block(flag, "extension", text.len() as u64), text.into()].concat();
        bytes.resize(bytes.len().next_multiple_of(512), 0);
        bytes
    }

    fn parsed(blocks: &[Vec<u8>]) -> Result<Member, Stop> {
        parse(&blocks.concat(), 5120, &Overrides::default())
    }

    #[test]
    fn the_type_flag_gives_the_kind_and_says_whether_data_follows() {
        for (flag, path, kind, end) in [
            (b'0', "a", MemberKind::File, 6656),
            (b'Z', "a", MemberKind::File, 6656),
            (b'0', "a/", MemberKind::Folder, 6656),
            (b'1', "a", MemberKind::HardLink("target".into()), 5632),
            (b'2', "a", MemberKind::Symlink("target".into()), 5632),
            (b'5', "a", MemberKind::Folder, 5632),
            (b'6', "a", MemberKind::Special, 5632),
            (b'V', "a", MemberKind::Label, 6656),
        ] {
            let member = parsed(&[block(flag, path, 600)]).unwrap();
            assert_eq!((member.data.start, member.end()), (5632, end));
            assert_eq!((member.path, member.kind), (path.into(), kind));
        }
    }

    #[test]
    fn gnu_and_pax_extensions_replace_the_names_in_the_header() {
        let path = extension(b'L', "long\0");
        let target = extension(b'K', "far\0");
        let link = parsed(&[path, target, block(b'2', "a", 0)]).unwrap();
        assert_eq!(link.path, b"long");
        assert_eq!(link.kind, MemberKind::Symlink("far".into()));

        let records = extension(b'x', "12 path=pax\n10 size=7\n");
        let file = parsed(&[records, block(b'0', "a", 0)]).unwrap();
        assert_eq!(file.path, b"pax");
        assert_eq!(file.data, ObjectRange::at(6656, 7));
    }

    #[test]
    fn global_records_hold_for_later_members() {
        let global = parsed(&[extension(b'g', "10 size=7\n")]).unwrap();
        assert_eq!(global.end(), 6144);
        let MemberKind::Global(globals) = global.kind else {
            panic!("{global:?}");
        };
        let member = parse(&block(b'0', "a", 0), 0, &globals).unwrap();
        assert_eq!(member.data.len(), 7);
    }

    #[test]
    fn a_member_is_sparse_by_its_flag_or_by_its_records() {
        let hole = |size| MemberKind::Sparse {
            size,
            runs: Vec::new(),
        };
        assert_eq!(parsed(&[block(b'S', "a", 0)]).unwrap().kind, hole(0));
        let records = extension(b'x', "21 GNU.sparse.size=9\n");
        let member = parsed(&[records, block(b'0', "a", 0)]).unwrap();
        assert_eq!(member.kind, hole(9));
    }

    #[test]
    fn a_name_may_have_16_kib() {
        let named = |len| parsed(&[extension(b'L', &"n".repeat(len)), block(b'0', "a", 0)]);
        assert!(named(16_384).is_ok() && named(16_385).is_err());
    }

    #[test]
    fn zeros_are_padding_only_between_members() {
        let wrong = Err(Stop::Flaw("a header's checksum is wrong".to_owned()));
        assert_eq!(parsed(&[vec![0; 512]]), Err(Stop::Padding));
        assert_eq!(parsed(&[extension(b'L', "a"), vec![0; 512]]), wrong);
        assert_eq!(parsed(&[vec![b'1'; 512]]), wrong);
    }

    #[test]
    fn the_checksum_may_be_of_signed_or_unsigned_bytes() {
        // The field itself counts as eight spaces, or 256.
        let is_right = |sum: u32| {
            let mut block = [0; 512];
            block[0] = 0xFF;
            block[148..156].copy_from_slice(format!("{sum:06o}\0 ").as_bytes());
            is_header(&block)
        };
        assert_eq!([255, 256, 511].map(is_right), [true, false, true]);
    }
}
