//! Builds a table of numbers, one row after another.

use twox_hash::XxHash3_64;

use super::held::HeldVolumes;
use super::layout::{Head, PAGE_ROWS, PAGES_PER_VOLUME, encode_page};
use crate::error::Result;
use crate::scheduler::Scheduler;

pub(crate) struct TableWriter {
    head: Head,
    /// The rows of the unfinished page, one after another.
    page: Vec<u64>,
    last_index: u64,
    volume: Vec<u8>,
    volumes: HeldVolumes,
}

impl TableWriter {
    pub(crate) fn new(scheduler: &Scheduler, columns: u32) -> Self {
        Self {
            head: Head {
                columns,
                ..Head::default()
            },
            page: Vec::new(),
            last_index: 0,
            volume: Vec::new(),
            volumes: HeldVolumes::new(scheduler),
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
            volume => self.volumes.push(&volume),
        }
    }

    pub(super) fn finish(mut self) -> Result<(Head, HeldVolumes)> {
        self.end_page()?;
        self.end_volume()?;
        Ok((self.head, self.volumes))
    }
}
