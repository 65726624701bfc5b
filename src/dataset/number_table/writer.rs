//! Builds a table of numbers, one row after another.

use std::sync::Arc;

use bytes::Bytes;
use twox_hash::XxHash3_64;

use super::layout::{Head, PAGE_ROWS, PAGES_PER_VOLUME, encode_page};
use crate::dataset::scratch::Scratch;
use crate::error::Result;
use crate::fetch::Fetcher;

pub(crate) struct TableWriter {
    fetcher: Arc<Fetcher>,
    head: Head,
    /// The rows of the unfinished page, one after another.
    page: Vec<u64>,
    last_index: u64,
    volume: Vec<u8>,
    volumes: Vec<Bytes>,
}

impl TableWriter {
    pub(crate) fn new(fetcher: &Arc<Fetcher>, columns: u32) -> Self {
        Self {
            fetcher: fetcher.clone(),
            head: Head {
                columns,
                ..Head::default()
            },
            page: Vec::new(),
            last_index: 0,
            volume: Vec::new(),
            volumes: Vec::new(),
        }
    }

    pub(crate) fn push(&mut self, row: &[u64]) -> Result<()> {
        self.head.descends |= row[0] < std::mem::replace(&mut self.last_index, row[0]);
        self.head.rows += 1;
        self.page.extend(row);
        match self.head.rows % PAGE_ROWS {
            0 => self.end_page(),
            _ => Ok(()),
        }
    }

    pub(in crate::dataset) fn is_ascending(&self) -> bool {
        !self.head.descends
    }

    pub(crate) fn notes(&mut self) -> &mut Vec<u64> {
        &mut self.head.notes
    }

    fn end_page(&mut self) -> Result<()> {
        let columns = self.head.columns as usize;
        let page = std::mem::take(&mut self.page);
        let Some(&last) = page.last() else {
            return Ok(());
        };
        let bytes = encode_page(
            (0..columns).flat_map(|column| page[column..].iter().step_by(columns).copied()),
        );
        self.volume.extend(&bytes);
        self.head.page_ends.push(self.volume.len() as u32);
        self.head.page_checksums.push(XxHash3_64::oneshot(&bytes));
        self.head.last_numbers.push(last);
        match self.head.page_ends.len() % PAGES_PER_VOLUME {
            0 => self.end_volume(),
            _ => Ok(()),
        }
    }

    fn end_volume(&mut self) -> Result<()> {
        match std::mem::take(&mut self.volume) {
            volume if volume.is_empty() => Ok(()),
            volume => hold(&self.fetcher, &mut self.volumes, volume.into()),
        }
    }

    pub(super) fn finish(mut self) -> Result<(Head, Vec<Bytes>)> {
        self.end_page()?;
        self.end_volume()?;
        Ok((self.head, self.volumes))
    }
}

/// Adds `volume` to the `volumes` that a mount keeps for as long as it runs. The cache could evict
/// them, and a reader would then wait for the whole view to be computed again.
pub(super) fn hold(fetcher: &Fetcher, volumes: &mut Vec<Bytes>, volume: Bytes) -> Result<()> {
    let total: usize = volumes.iter().chain([&volume]).map(Bytes::len).sum();
    volumes.push(match total as u64 <= Scratch::memory(fetcher) / 8 {
        true => volume,
        false => Scratch::spilled(fetcher, &volume)?,
    });
    Ok(())
}
