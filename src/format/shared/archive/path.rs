//! The parts of a member's path.

/// The names along `path`, with no leading slash and no `.`.
pub(in crate::format) fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/')
        .filter(|name| !matches!(*name, b"" | b"."))
}

/// A member's WebDataset key and extension, if the member belongs to a sample.
pub(crate) fn split_key(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let base = path
        .iter()
        .rposition(|&byte| byte == b'/')
        .map_or(0, |slash| slash + 1);
    let dot = base
        + path[base..]
            .iter()
            .position(|&byte| byte == b'.')
            .filter(|&dot| dot > 0)?;
    let top = path.split(|&byte| byte == b'/').next()?;
    let is_metadata = top.len() >= 4 && top.starts_with(b"__") && top.ends_with(b"__");
    (!is_metadata).then(|| (&path[..dot], &path[dot + 1..]))
}
