//! Splits text into lines that end in LF, CR or CRLF. Does no I/O.

use crate::format::shared::encoding::json_text::syntax_error;
use crate::format::shared::records::Piece;
use crate::range::ObjectRange;
use crate::text::split_bom;

/// Emits the range of each non-blank line. Only the first line and an unterminated last line are
/// parsed, which is enough to detect a wrong format or a truncated file.
pub(super) fn split(piece: &Piece<'_>, emit: &mut dyn FnMut(ObjectRange)) -> Result<u64, String> {
    let (len, mut start, mut is_first) = (piece.bytes.len(), 0, piece.offset == 0);
    for end in memchr::memchr2_iter(b'\n', b'\r', piece.bytes).chain(piece.is_last().then_some(len))
    {
        let line = &piece.bytes[start..end];
        // `cat` leaves byte order marks at the starts of later lines too.
        let (_, line) = split_bom(line);
        start = end + 1;
        if line.trim_ascii().is_empty() {
            continue;
        }
        let error = (is_first || end == len)
            .then(|| syntax_error(line))
            .flatten();
        if end == len
            && (piece.is_truncated || error.as_ref().is_some_and(serde_json::Error::is_eof))
        {
            return Err("is cut short; upload it again".to_owned());
        }
        match error {
            Some(error) if is_first => {
                return Err(format!(
                    "is not a JSON value on one line ({error}), so this is not JSON Lines"
                ));
            }
            Some(_) => return Err("is neither whole nor JSON; upload it again".to_owned()),
            None if is_first
                && line.starts_with(b"[{")
                && piece.is_last()
                && piece.bytes[end..].trim_ascii().is_empty() =>
            {
                return Err("is a whole JSON array, so this is not JSON Lines".to_owned());
            }
            None => {}
        }
        emit(ObjectRange::at(
            piece.offset + (end - line.len()) as u64,
            line.len() as u64,
        ));
        is_first = false;
    }
    Ok(piece.offset + start.min(len) as u64)
}
