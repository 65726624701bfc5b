//! The headers and padding of a resharded tar's members. Does no I/O.

use tar::{Builder, EntryType, Header};

const BLOCK: u64 = 512;
/// Two blocks of zeros end an archive.
pub(super) const END_OF_ARCHIVE: u64 = 2 * BLOCK;
const NAME_LEN: usize = 100;
const PREFIX_LEN: usize = 155;
/// A ustar header has eleven octal digits for the size.
const LARGEST_SIZE: u64 = (1 << 33) - 1;

/// `path` as the prefix and the name of a ustar header, if it fits those.
fn split(path: &[u8]) -> Option<(&[u8], &[u8])> {
    if path.len() <= NAME_LEN {
        return Some((b"", path));
    }
    let slash = (path.iter().take(PREFIX_LEN + 1)).rposition(|&byte| byte == b'/')?;
    let prefix = &path[..slash];
    let name = &path[slash + 1..];
    (name.len() <= NAME_LEN).then_some((prefix, name))
}

/// A pax header for whatever does not fit a ustar header, or nothing.
fn extended_header(path: &[u8], size: u64) -> Vec<u8> {
    let path = split(path).is_none().then_some(("path", path));
    let size = (size > LARGEST_SIZE).then(|| size.to_string());
    if path.is_none() && size.is_none() {
        return Vec::new();
    }
    let records = path
        .into_iter()
        .chain(size.as_ref().map(|size| ("size", size.as_bytes())));
    let mut builder = Builder::new(Vec::new());
    builder
        .append_pax_extensions(records)
        .expect("a vector takes every write");
    std::mem::take(builder.get_mut())
}

/// Everything that precedes a member's data. The owner and the time are 0, so that the bytes are the
/// same on every machine.
pub(super) fn headers(path: &[u8], size: u64) -> Vec<u8> {
    let mut header = Header::new_ustar();
    // `set_path` would refuse or rewrite some names, and these must be kept as they are.
    let (prefix, name) = split(path).unwrap_or_else(|| (b"", &path[..NAME_LEN]));
    let fields = header.as_ustar_mut().expect("it is a ustar header");
    fields.prefix[..prefix.len()].copy_from_slice(prefix);
    fields.name[..name.len()].copy_from_slice(name);
    header.set_entry_type(EntryType::Regular);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(size);
    header.set_cksum();
    let mut bytes = extended_header(path, size);
    bytes.extend_from_slice(header.as_bytes());
    bytes
}

/// The zeros that follow a member's data.
pub(super) fn padding(size: u64) -> u64 {
    size.next_multiple_of(BLOCK) - size
}

/// The length of a member with its headers and padding.
pub(super) fn member_len(path: &[u8], size: u64) -> u64 {
    extended_header(path, size).len() as u64 + BLOCK + size + padding(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_past_eleven_octal_digits_gets_a_pax_record() {
        assert_eq!(headers(b"a.mp4", LARGEST_SIZE).len(), 512);
        let bytes = headers(b"a.mp4", LARGEST_SIZE + 1);
        assert!(bytes[512..].starts_with(b"19 size=8589934592\n"));
        assert_eq!(member_len(b"a.mp4", LARGEST_SIZE + 1), 3 * 512 + (1 << 33));
        assert_eq!(bytes.len(), 3 * 512);
    }
}
