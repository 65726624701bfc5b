//! Names and numbers as people read them in messages, and text as they save it.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

/// `bytes` as text that cannot steer a terminal or forge a line of a log.
pub(crate) fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// `number` with commas between its thousands.
pub(crate) fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `bytes` in the largest binary unit that fits.
pub(crate) fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

/// The encoding that `bytes` declare with a byte order mark, or else UTF-8, and the bytes after it.
pub(crate) fn split_bom(bytes: &[u8]) -> (&'static Encoding, &[u8]) {
    let (encoding, len) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    (encoding, &bytes[len..])
}

/// Text as Windows and old Mac tools save it, in UTF-8 with lines that end in LF.
///
/// Invalid UTF-8 is kept, since the text may hold file names.
pub(crate) fn as_utf8(bytes: &[u8]) -> Cow<'_, [u8]> {
    let mut text = match split_bom(bytes) {
        (encoding, text) if encoding == UTF_8 => Cow::Borrowed(text),
        (encoding, text) => Cow::Owned(
            encoding
                .decode_without_bom_handling(text)
                .0
                .into_owned()
                .into(),
        ),
    };
    if !text.contains(&b'\n') {
        text.to_mut()
            .iter_mut()
            .filter(|byte| **byte == b'\r')
            .for_each(|byte| *byte = b'\n');
    }
    text
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_and_invalid_bytes_are_escaped_and_the_rest_is_kept() {
        assert_eq!(printable("naïve 猫.jpg".as_bytes()), "naïve 猫.jpg");
        assert_eq!(printable(b"a\x1b[2J\n\xff"), r"a\u{1b}[2J\n\xff");
    }
}
