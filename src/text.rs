//! Names and numbers as people read them in messages, and text as they save it.

use std::borrow::Cow;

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

/// Windows tools save text with a byte order mark, and some as UTF-16; old Mac ones end lines in CR.
pub(crate) fn as_utf8(bytes: &[u8]) -> Cow<'_, [u8]> {
    let from_utf16 = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = units.as_chunks().0.iter().copied().map(unit).collect();
        Cow::Owned(String::from_utf16_lossy(&units).into_bytes())
    };
    let mut text = match bytes {
        [0xFF, 0xFE, units @ ..] => from_utf16(units, u16::from_le_bytes),
        [0xFE, 0xFF, units @ ..] => from_utf16(units, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, text @ ..] | text => Cow::Borrowed(text),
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
