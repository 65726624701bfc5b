//! The files and the `row.json` of one record, as a format's parser finds them. Does no I/O.

use bytes::{Buf, Bytes};

use crate::encoding::npy::{self, Dtype, Floats};
use crate::encoding::{json_text, partitions};
use crate::shard::{magic, names};

#[derive(Default)]
pub(crate) struct Cells {
    pub(crate) files: Vec<CellFile>,
    /// Each column's encoded member of `row.json`. `None` unless requested, since an array's JSON
    /// is many times the array's size.
    members: Option<Vec<(String, Vec<u8>)>>,
    /// The scalar columns that hold a NaN or an infinity. They have no file for `verify` to check.
    pub(crate) not_finite: Vec<String>,
}

pub(crate) struct CellFile {
    pub(crate) column: String,
    pub(crate) name: String,
    /// Whether the file can also be opened by the column's name with no extension.
    pub(crate) is_blob: bool,
    /// The file's bytes, in order. Parts that are slices of the record are served from the shard.
    pub(crate) parts: Vec<Bytes>,
}

impl Cells {
    pub(crate) fn new(wants_json: bool) -> Self {
        Self {
            members: wants_json.then(Vec::new),
            ..Self::default()
        }
    }

    /// Adds a file for `column`. `nth` is the value's index if the column is a list.
    pub(crate) fn file(
        &mut self,
        column: &str,
        nth: Option<usize>,
        extension: &str,
        parts: Vec<Bytes>,
    ) -> &mut CellFile {
        let nth = nth.map(|nth| format!(".{nth}")).unwrap_or_default();
        let name = format!("{}{nth}.{extension}", names::encode(column));
        self.files.push_mut(CellFile {
            column: column.to_owned(),
            name,
            is_blob: false,
            parts,
        })
    }

    /// Adds a binary file. With no `extension`, the magic bytes choose one.
    pub(crate) fn blob(
        &mut self,
        column: &str,
        nth: Option<usize>,
        extension: Option<&str>,
        bytes: Bytes,
    ) {
        let extension = extension.unwrap_or_else(|| magic::extension(&bytes));
        self.file(column, nth, extension, vec![bytes]).is_blob = nth.is_none();
    }

    pub(crate) fn member(&mut self, column: &str, write: impl FnOnce(&mut Vec<u8>)) {
        if let Some(members) = &mut self.members {
            let (_, member) = members.push_mut((column.to_owned(), Vec::new()));
            json_text::write(column, member);
            member.push(b':');
            write(member);
        }
    }

    /// Adds a scalar if `shape` is empty, or else an array, which also gets a `.npy` file. The
    /// length of `bytes` must match the shape.
    pub(crate) fn numbers(&mut self, column: &str, dtype: Dtype, shape: &[u64], bytes: Bytes) {
        self.member(column, |out| {
            write_numbers(dtype, shape, &mut &bytes[..], out)
        });
        if !shape.is_empty() {
            self.file(column, None, "npy", vec![npy::header(dtype, shape), bytes]);
        } else if dtype.name.starts_with("float")
            && !Floats::little_endian(bytes.len()).are_finite(&bytes)
        {
            self.not_finite.push(column.to_owned());
        }
    }

    /// Builds `row.json`, including the fields from the `key=value` folders in the shard's `url`.
    pub(crate) fn json(&self, url: &str) -> Option<Vec<u8>> {
        let members = self.members.as_ref()?;
        let is_column = |name: &str| {
            members.iter().any(|(column, _)| column == name)
                || self.files.iter().any(|file| file.column == name)
        };
        let partitions =
            Some(partitions::json_members(url, is_column)).filter(|members| !members.is_empty());
        let all: Vec<_> = members
            .iter()
            .map(|(_, member)| member)
            .chain(&partitions)
            .map(Vec::as_slice)
            .collect();
        Some([b"{", &all.join(&b',')[..], b"}\n"].concat())
    }
}

fn write_numbers(dtype: Dtype, shape: &[u64], bytes: &mut &[u8], out: &mut Vec<u8>) {
    let Some((&len, inner)) = shape.split_first() else {
        return match dtype {
            Dtype::F16 => {
                json_text::write_float(half::f16::from_bits(bytes.get_u16_le()).into(), out)
            }
            Dtype::F32 => json_text::write_float(bytes.get_f32_le().into(), out),
            Dtype::F64 => json_text::write_float(bytes.get_f64_le(), out),
            _ if dtype.name.starts_with('u') => {
                json_text::write(bytes.get_uint_le(dtype.width as usize), out)
            }
            _ => json_text::write(bytes.get_int_le(dtype.width as usize), out),
        };
    };
    out.push(b'[');
    for position in 0..len {
        out.extend((position > 0).then_some(b','));
        write_numbers(dtype, inner, bytes, out);
    }
    out.push(b']');
}
