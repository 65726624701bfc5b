//! Sparse members, in GNU's own form and its three PAX forms: a map of runs, then the runs' bytes.

use super::fields::{HeaderBlocks, Stop, TAR_BLOCK, decimal, number};

/// The offset in the file and the length of one run of stored bytes.
pub(super) type SparseRun = [u64; 2];

const FIELD: usize = 12;

pub(super) struct SparseMap {
    /// The file's size, holes included.
    pub(super) size: u64,
    pub(super) runs: Vec<SparseRun>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct PaxSparse {
    pub(super) path: Option<Vec<u8>>,
    pub(super) size: Option<u64>,
    /// Alternating offsets and lengths.
    pub(super) map: Vec<u64>,
    /// Whether the map is stored at the start of the member's data, as in sparse format 1.0.
    pub(super) is_map_in_data: bool,
}

impl PaxSparse {
    pub(super) fn is_present(&self) -> bool {
        self.size.is_some()
    }
}

/// Reads an old GNU sparse map: four runs in the header, and 21 in each extension block.
pub(super) fn from_gnu_header(
    header: &[u8],
    blocks: &mut HeaderBlocks<'_>,
    stored: u64,
) -> Result<SparseMap, Stop> {
    let mut map = Vec::new();
    let mut fields = &header[386..482];
    let mut has_more = header[482] != 0;
    loop {
        for run in fields.chunks(2 * FIELD).take_while(|run| run[FIELD] != 0) {
            map.extend([number(&run[..FIELD])?, number(&run[FIELD..])?]);
        }
        if !has_more {
            return checked(number(&header[483..495])?, &map, stored);
        }
        let block = blocks.take(TAR_BLOCK)?;
        fields = &block[..504];
        has_more = block[504] != 0;
    }
}

/// Reads a PAX sparse map. If the map precedes the data, its size is subtracted from `stored`.
pub(super) fn from_pax(
    sparse: PaxSparse,
    blocks: &mut HeaderBlocks<'_>,
    stored: &mut u64,
) -> Result<SparseMap, Stop> {
    let size = sparse.size.unwrap_or(0);
    if !sparse.is_map_in_data {
        return checked(size, &sparse.map, *stored);
    }
    // Lines of decimals: the count of runs, and then the map.
    let mut numbers = Vec::<u64>::new();
    let mut line = Vec::new();
    loop {
        *stored = stored
            .checked_sub(TAR_BLOCK)
            .ok_or("a sparse member's map is cut short")?;
        for &byte in blocks.take(TAR_BLOCK)? {
            if byte != b'\n' {
                line.push(byte);
                continue;
            }
            numbers.push(decimal(&std::mem::take(&mut line))?);
            if numbers.len() as u64 == 1 + 2 * numbers[0] {
                return checked(size, &numbers[1..], *stored);
            }
        }
    }
}

fn checked(size: u64, map: &[u64], stored: u64) -> Result<SparseMap, Stop> {
    let (runs, odd) = map.as_chunks::<2>();
    let end = (runs.iter()).try_fold(0, |end, &[offset, len]| {
        (offset >= end).then_some(offset + len)
    });
    if !odd.is_empty()
        || end.is_none_or(|end| end > size)
        || runs.iter().map(|run| run[1]).sum::<u64>() != stored
    {
        return Err("a sparse member's map does not fit its data".into());
    }
    let runs = runs.to_vec();
    Ok(SparseMap { size, runs })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_in_order_inside_the_file_and_add_up_to_what_is_stored() {
        assert!(checked(10, &[0, 4, 4, 6], 10).is_ok());
        for (map, stored) in [
            (&[0, 4, 3, 6][..], 10),
            (&[5, 6], 6),
            (&[0, 4], 5),
            (&[0, 4, 6], 4),
        ] {
            assert!(checked(10, map, stored).is_err(), "{map:?}");
        }
    }

    #[test]
    fn a_gnu_map_goes_on_in_the_blocks_after_the_header() {
        let mut header = tar::Header::new_gnu();
        let mut extension = tar::GnuExtSparseHeader::new();
        let gnu = header.as_gnu_mut().unwrap();
        gnu.set_real_size(1000);
        gnu.set_is_extended(true);
        for (run, offset) in gnu
            .sparse
            .iter_mut()
            .chain(&mut extension.sparse)
            .zip([0, 100, 200, 300, 400])
        {
            run.set_offset(offset);
            run.set_length(10);
        }
        let mut blocks = HeaderBlocks {
            bytes: extension.as_bytes(),
            taken: 0,
        };
        let map = from_gnu_header(header.as_bytes(), &mut blocks, 50).unwrap();
        assert_eq!(map.size, 1000);
        assert_eq!(map.runs, [0, 100, 200, 300, 400].map(|offset| [offset, 10]));
    }

    #[test]
    fn a_map_in_the_data_is_not_counted_as_data() {
        let sparse = PaxSparse {
            size: Some(99),
            is_map_in_data: true,
            ..PaxSparse::default()
        };
        let block = format!("{:\0<512}", "3\n0\n1\n20\n2\n40\n3\n");
        let bytes = block.as_bytes();
        let mut stored = 518;
        let map = from_pax(sparse, &mut HeaderBlocks { bytes, taken: 0 }, &mut stored).unwrap();
        assert_eq!(map.runs, [[0, 1], [20, 2], [40, 3]]);
        assert_eq!((map.size, stored), (99, 6));
    }
}
