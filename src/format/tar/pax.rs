//! PAX extended headers.
//!
//! The `tar` crate's parser splits records at newlines, which names and macOS's attributes can
//! hold.

use super::fields::{Stop, decimal, until_nul};
use super::sparse::PaxSparse;

/// Values from PAX records that override the fields of a member's own header.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Overrides {
    pub(super) path: Option<Vec<u8>>,
    pub(super) link_target: Option<Vec<u8>>,
    pub(super) size: Option<u64>,
    pub(super) sparse: PaxSparse,
}

impl Overrides {
    /// Applies records of the form `<length> <key>=<value>\n`. The length covers the whole record.
    pub(super) fn read(&mut self, mut records: &[u8]) -> Result<(), Stop> {
        while records.first().is_some_and(|&byte| byte != 0) {
            let (key, value, rest) = split_record(records).ok_or("a PAX record is malformed")?;
            records = rest;
            // An empty value clears an earlier override.
            let text = (!value.is_empty()).then(|| until_nul(value).to_vec());
            match key {
                b"path" => self.path = text,
                b"linkpath" => self.link_target = text,
                b"size" => self.size = text.map(|text| decimal(&text)).transpose()?,
                b"GNU.sparse.name" => self.sparse.path = text,
                b"GNU.sparse.size" | b"GNU.sparse.realsize" => {
                    self.sparse.size = Some(decimal(value)?)
                }
                b"GNU.sparse.major" => self.sparse.is_map_in_data = decimal(value)? >= 1,
                b"GNU.sparse.offset" | b"GNU.sparse.numbytes" | b"GNU.sparse.map" => {
                    for number in value.split(|&byte| byte == b',') {
                        self.sparse.map.push(decimal(number)?);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The first record's key and value, and the records after it.
fn split_record(records: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let space = records.iter().position(|&byte| byte == b' ')?;
    let (record, rest) = records.split_at_checked(decimal(&records[..space]).ok()? as usize)?;
    let body = record.get(space + 1..)?.strip_suffix(b"\n")?;
    let equals = body.iter().position(|&byte| byte == b'=')?;
    Some((&body[..equals], &body[equals + 1..], rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(records: &str) -> Result<Overrides, Stop> {
        let mut overrides = Overrides::default();
        overrides.read(records.as_bytes()).map(|()| overrides)
    }

    #[test]
    fn records_are_split_by_their_lengths_and_an_empty_value_clears_an_override() {
        let found = read("14 path=a\nb=c\n14 linkpath=d\n10 size=7\n8 size=\n\0\0").unwrap();
        assert_eq!(found.path.unwrap(), b"a\nb=c");
        assert_eq!(found.link_target.unwrap(), b"d");
        assert_eq!(found.size, None);
        for records in ["9 path=ab\n", "11 path=a\n", "7 path\n"] {
            assert!(read(records).is_err(), "{records}");
        }
    }

    #[test]
    fn sparse_records_of_all_versions_are_gathered() {
        let records = "21 GNU.sparse.name=a\n25 GNU.sparse.realsize=9\n22 GNU.sparse.major=1\n\
                       23 GNU.sparse.offset=1\n25 GNU.sparse.numbytes=2\n22 GNU.sparse.map=5,3\n";
        let expected = PaxSparse {
            path: Some("a".into()),
            size: Some(9),
            map: vec![1, 2, 5, 3],
            is_map_in_data: true,
        };
        assert_eq!(read(records).unwrap().sparse, expected);
    }
}
