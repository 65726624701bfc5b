//! Reads the index files that other tools leave beside a tar. Parses bytes and does no I/O.

use crate::format::names::to_number;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// A member as a sidecar lists it. `offset` may be that of its data or of a header.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Listed {
    pub(super) path: Vec<u8>,
    pub(super) offset: u64,
    pub(super) size: u64,
}

/// A table of `name offset size` lines.
pub(super) fn parse(text: &[u8]) -> Result<Vec<Listed>, String> {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    let lines = text
        .split(|&byte| byte == b'\n')
        .map(<[u8]>::trim_ascii_end)
        .enumerate();
    let mut listed = Vec::new();
    for (count, (index, line)) in lines.filter(|(_, line)| !line.is_empty()).enumerate() {
        match parse_line(line) {
            Some(member) => listed.push(member),
            // A header row.
            None if count == 0 => {}
            None => return Err(format!("line {} is not `name offset size`", index + 1)),
        }
    }
    Ok(listed)
}

/// Splits from the right, since names hold spaces and commas.
fn parse_line(line: &[u8]) -> Option<Listed> {
    let (rest, size) = split_last_number(line)?;
    let (path, offset) = split_last_number(rest)?;
    let path = unquoted(path);
    Some(Listed { path, offset, size })
}

fn split_last_number(line: &[u8]) -> Option<(&[u8], u64)> {
    let separator = line.iter().rposition(|byte| b" \t,;|".contains(byte))?;
    let number = to_number(&unquoted(&line[separator + 1..])).filter(|&number| number < 1 << 62)?;
    // Spaces may pad a column, or follow a comma.
    let rest = match line[separator] {
        b' ' | b'\t' => line[..separator].trim_ascii_end(),
        _ => return Some((&line[..separator], number)),
    };
    Some((
        rest.strip_suffix(b",")
            .or(rest.strip_suffix(b";"))
            .unwrap_or(rest),
        number,
    ))
}

/// A field less the quotes that a CSV writer has put around it.
fn unquoted(field: &[u8]) -> Vec<u8> {
    match field {
        [b'"', inner @ .., b'"'] => {
            let runs = inner.chunk_by(|first, second| *first == b'"' && *second == b'"');
            runs.flat_map(|run| &run[..run.len().div_ceil(2)])
                .copied()
                .collect()
        }
        _ => field.to_vec(),
    }
}
