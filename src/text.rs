//! Names and numbers as people read them in messages.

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_and_invalid_bytes_are_escaped_and_the_rest_is_kept() {
        assert_eq!(printable("naïve 猫.jpg".as_bytes()), "naïve 猫.jpg");
        assert_eq!(printable(b"a\x1b[2J\n\xff"), r"a\u{1b}[2J\n\xff");
    }
}
