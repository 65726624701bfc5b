//! Records: values such as indexes and sizes that are cached whole, and whose length the reader
//! does not know in advance.
//!
//! A record is stored as its length, its hash and its bytes, padded to whole blocks. The hash
//! detects a mix of blocks from two different writes to the same id.

use bytes::Bytes;
use memmap2::MmapMut;
use twox_hash::XxHash3_64;

use super::{BLOCK, Cache};
use crate::id::ContentId;

const HEADER: usize = 16;
/// A larger record gets an anonymous mapping, which unlike heap memory is surely returned to the OS.
/// A shuffle loads a smaller one for each sample, and mapping would cost more than reading it.
const LARGEST_ON_HEAP: usize = 4 << 20;

impl Cache {
    pub(crate) fn write_record(&self, id: ContentId, record: &[u8]) {
        let header = [record.len() as u64, XxHash3_64::oneshot(record)].map(u64::to_le_bytes);
        let (head, rest) = record.split_at(record.len().min(BLOCK as usize - HEADER));
        let (middle, tail) = rest.split_at(rest.len() - rest.len() % BLOCK as usize);
        self.write(id, BLOCK, middle);
        if !tail.is_empty() {
            self.write(id, BLOCK + middle.len() as u64, &padded(&[tail]));
        }
        self.write(id, 0, &padded(&[header.as_flattened(), head]));
    }

    /// Copies the record rather than mapping it: truncating a mapped cache file would kill the
    /// process.
    pub(crate) fn read_record(&self, id: ContentId) -> Option<Bytes> {
        let mut first = [0; BLOCK as usize];
        self.read(id, 0, &mut first).then_some(())?;
        let (words, _) = first.as_chunks();
        let len = u64::from_le_bytes(words[0]);
        let hash = u64::from_le_bytes(words[1]);
        let end = HEADER + len as usize;
        let padded = end.next_multiple_of(BLOCK as usize);
        let fill = |out: &mut [u8]| {
            let (head, rest) = out.split_at_mut(first.len());
            head.copy_from_slice(&first);
            self.read(id, BLOCK, rest).then_some(())
        };
        let record = if end <= first.len() {
            Bytes::copy_from_slice(&first[HEADER..end])
        } else if padded <= LARGEST_ON_HEAP {
            let mut buffer = vec![0; padded];
            fill(&mut buffer)?;
            Bytes::from(buffer).slice(HEADER..end)
        } else {
            let mut pages = MmapMut::map_anon(padded).ok()?;
            fill(&mut pages)?;
            Bytes::from_owner(pages).slice(HEADER..end)
        };
        (XxHash3_64::oneshot(&record) == hash).then_some(record)
    }
}

fn padded(parts: &[&[u8]]) -> Vec<u8> {
    let mut block = parts.concat();
    block.resize(BLOCK as usize, 0);
    block
}
