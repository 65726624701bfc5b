//! File names made from data. These rules are part of the paths that users rely on.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::Write;

use globset::GlobMatcher;
use twox_hash::XxHash3_64;

pub(crate) const ROW_JSON: &str = "row.json";
/// How many ordinals are reserved for each row's folder. A row can be named with any zero padding
/// (`42`, `000000042`), but the kernel allows a directory inode only one name. So the name's
/// length, modulo this, selects a separate inode.
pub(crate) const FOLDER_ALIASES: u64 = 32;

const LONGEST_NAME: usize = 255;
/// Anything longer after the last dot is not an extension.
const LONGEST_EXTENSION: usize = 16;
const FEW_NAMES: usize = 16;
/// The number of leading bytes that [`shorten`] always preserves.
pub(crate) const KEPT_PREFIX: usize = 200;

/// Percent-encodes a column or field name so that it is a valid path component.
pub(crate) fn encode(name: &str) -> String {
    if name == "." || name == ".." {
        return "%2E".repeat(name.len());
    }
    let mut encoded = String::with_capacity(name.len());
    for character in name.chars() {
        if matches!(character, '/' | '%') || character.is_ascii_control() {
            let _ = write!(encoded, "%{:02X}", character as u8);
        } else {
            encoded.push(character);
        }
    }
    encoded
}

/// Encodes a sample's key as a file name. Bytes that are not UTF-8 are kept unchanged.
pub(crate) fn of_key(key: &[u8]) -> Vec<u8> {
    let encoded = match str::from_utf8(key) {
        Ok(text) => encode(text).into_bytes(),
        Err(_) => (key.iter())
            .flat_map(|&byte| match byte {
                b'.' | 0x80.. => vec![byte],
                _ => encode(char::from(byte).encode_utf8(&mut [0])).into_bytes(),
            })
            .collect(),
    };
    shorten(&encoded).into_owned()
}

/// Fits `name` into the file name limit. A longer name becomes its prefix, a hash of the whole
/// name, and its extension.
pub(crate) fn shorten(name: &[u8]) -> Cow<'_, [u8]> {
    if name.len() <= LONGEST_NAME {
        return name.into();
    }
    let last_dot = name.iter().rposition(|&byte| byte == b'.');
    let extension = last_dot.map_or(&[][..], |dot| &name[dot..]);
    let extension = if extension.len() <= 1 + LONGEST_EXTENSION {
        extension
    } else {
        &[]
    };
    let hash = format!("~{:016x}", XxHash3_64::oneshot(name));
    let room = LONGEST_NAME - hash.len() - extension.len();
    let is_inside_character = |index: usize| name[index] & 0xC0 == 0x80;
    let cut = (room - 3..=room)
        .rev()
        .find(|&index| !is_inside_character(index));
    [&name[..cut.unwrap_or(room)], hash.as_bytes(), extension]
        .concat()
        .into()
}

/// Makes the names in `wanted` unique. The first occurrence keeps its name, and later duplicates
/// get the suffix `~1`, `~2` and so on.
pub(crate) fn distinct<Name: AsRef<[u8]>>(wanted: &[Name]) -> Vec<Vec<u8>> {
    // A sample's few names are needed at each of its reads, and hashing them costs more than this.
    let is_free = |(nth, name): (usize, &Name)| {
        (1..=LONGEST_NAME).contains(&name.as_ref().len())
            && wanted[..nth]
                .iter()
                .all(|earlier| earlier.as_ref() != name.as_ref())
    };
    if wanted.len() <= FEW_NAMES && wanted.iter().enumerate().all(is_free) {
        return wanted.iter().map(|name| name.as_ref().to_vec()).collect();
    }
    let mut taken = HashSet::from([Vec::new()]);
    let mut claim = |name: &[u8]| {
        let name = shorten(name).into_owned();
        taken.insert(name.clone()).then_some(name)
    };
    let first_choices: Vec<_> = wanted.iter().map(|name| claim(name.as_ref())).collect();
    let mut numbered = |name: &Name| {
        let mut candidates =
            (1..).map(|number| [name.as_ref(), format!("~{number}").as_bytes()].concat());
        candidates
            .find_map(|candidate| claim(&candidate))
            .unwrap_or_default()
    };
    (first_choices.into_iter().zip(wanted))
        .map(|(granted, name)| granted.unwrap_or_else(|| numbered(name)))
        .collect()
}

/// A row's or position's name in a listing.
pub(crate) fn of_number(number: u64) -> Vec<u8> {
    format!("{number:09}").into_bytes()
}

/// Parses `name` as a decimal number with any zero padding.
pub(crate) fn to_number(name: &[u8]) -> Option<u64> {
    name.iter().all(u8::is_ascii_digit).then_some(())?;
    str::from_utf8(name).ok()?.parse().ok()
}

/// The extension of the file that `path` names, if it looks like one.
pub(crate) fn extension(path: &str) -> Option<&str> {
    let (_, extension) = path.rsplit_once('.')?;
    let is_plausible = (1..=LONGEST_EXTENSION).contains(&extension.len())
        && extension.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_plausible.then_some(extension)
}

/// `name` without a trailing `-N-of-M`.
pub(crate) fn without_shard_number(name: &str) -> &str {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    match name.rsplitn(4, '-').collect::<Vec<_>>()[..] {
        [count, "of", number, rest] if is_number(count) && is_number(number) => rest,
        _ => name,
    }
}

pub(crate) fn strip_suffix_in_any_case<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    let (stem, end) = name.split_at_checked(name.len().checked_sub(suffix.len())?)?;
    end.eq_ignore_ascii_case(suffix).then_some(stem)
}

/// Whether an option's glob matches the object's whole `key` or its file name.
pub(crate) fn matches(glob: &GlobMatcher, key: &str) -> bool {
    glob.is_match(key)
        || key
            .rsplit_once('/')
            .is_some_and(|(_, name)| glob.is_match(name))
}

/// The value of a repeated `[GLOB=]VALUE` option for the object at `key`: the first value whose
/// glob matches, or else the first value with no glob.
pub(crate) fn chosen<'a, T>(choices: &'a [(Option<GlobMatcher>, T)], key: &str) -> Option<&'a T> {
    let by_pattern = choices
        .iter()
        .find(|(glob, _)| glob.as_ref().is_some_and(|glob| matches(glob, key)));
    let for_all = || choices.iter().find(|(glob, _)| glob.is_none());
    by_pattern.or_else(for_all).map(|(_, value)| value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_path_cannot_hold_is_encoded() {
        assert_eq!(encode("a/b 100%\n猫"), "a%2Fb 100%25%0A猫");
        assert_eq!([".", "..", "..."].map(encode), ["%2E", "%2E%2E", "..."]);
    }

    #[test]
    fn a_long_name_keeps_its_extension_its_characters_and_its_identity() {
        let [first, second] = ["a", "b"].map(|end| format!("{}{end}.jpg", "猫".repeat(100)));
        let short = String::from_utf8(shorten(first.as_bytes()).into_owned()).unwrap();
        assert!(short.len() <= 255 && short.ends_with(".jpg"));
        assert_eq!(
            short.as_bytes()[..KEPT_PREFIX],
            first.as_bytes()[..KEPT_PREFIX]
        );
        assert_ne!(short.as_bytes(), &*shorten(second.as_bytes()));
        assert_eq!(*shorten(&[b'x'; 255]), [b'x'; 255]);
    }

    #[test]
    fn a_numbered_name_never_takes_a_real_one() {
        let names = distinct(&["a", "a", "a~1", "a", ""]);
        assert_eq!(names, ["a", "a~2", "a~1", "a~3", "~1"].map(Vec::from));
    }

    #[test]
    fn numbers_take_any_padding_and_nothing_else() {
        assert_eq!(of_number(42), b"000000042");
        assert_eq!(to_number(b"42"), Some(42));
        assert_eq!(to_number(b"000000000000000000000000042"), Some(42));
        assert_eq!([&b"+42"[..], b"", b"4 2"].map(to_number), [None; 3]);
    }
}
