//! A file made of other files, any of which may compute its extents.

use std::sync::Arc;

use async_trait::async_trait;

use super::extent::{ComputedExtents, Content, Extent};
use crate::error::Result;
use crate::id::ContentId;
use crate::range::FileRange;

struct Concatenation(Vec<(FileRange, Content)>);

impl Content {
    /// `id` must differ wherever the bytes do.
    pub(crate) fn concatenation(id: ContentId, parts: Vec<Self>) -> Self {
        let mut end = 0;
        let place = |part: Self| {
            let place = FileRange::at(end, part.len());
            end = place.end;
            (place, part)
        };
        let parts = parts.into_iter().map(place).collect();
        Self::computed(id, end, Arc::new(Concatenation(parts)))
    }

    /// This file after `header`.
    pub(crate) fn after(self, id: ContentId, header: Extent) -> Self {
        match self.layout.is_computed() {
            true => Self::concatenation(id, vec![Self::joined(id, [header]), self]),
            false => Self::joined(id, [header].into_iter().chain(self.all_extents())),
        }
    }
}

#[async_trait]
impl ComputedExtents for Concatenation {
    async fn extents(&self, range: FileRange) -> Result<(u64, Vec<Extent>)> {
        let first = self
            .0
            .partition_point(|(place, _)| place.end <= range.start);
        let mut extents = Vec::new();
        for (place, part) in self.0[first..]
            .iter()
            .take_while(|(place, _)| place.start < range.end)
        {
            let within = range.intersection(*place).within(*place);
            let within = FileRange::new(within.start as u64, within.end as u64);
            extents.extend(part.find_extents(within).await?);
        }
        Ok((range.start, extents))
    }

    fn max_read_ahead(&self) -> u64 {
        u64::MAX
    }
}
