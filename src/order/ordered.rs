//! The one way to read samples: these files, of the sample at this position of this order.
//!
//! The trees and the library's `Dataset` are its two clients. Names end at them.

use std::sync::Arc;

use super::epoch::Plan;
use super::epoch::{EpochOrder, Streamed};
use super::permutation::sample_at;
use crate::dataset::SampleList;
use crate::error::Result;
use crate::fetch::Content;
use crate::id::ContentId;
use crate::shard::{SampleFile, SampleFiles, Wanted};

#[derive(Clone, Copy)]
pub(crate) enum Order {
    ByIndex,
    /// The global shuffle, with its seed.
    Shuffled(u64),
    Streamed(EpochOrder),
}

pub(crate) struct OrderedSamples {
    pub(crate) list: Arc<dyn SampleList>,
    pub(crate) order: Order,
    pub(crate) id: ContentId,
    /// Set for [`Order::Streamed`].
    epoch: Option<Streamed>,
}

impl OrderedSamples {
    /// Reads nothing yet.
    pub(crate) fn new(list: Arc<dyn SampleList>, order: Order) -> Self {
        Self::with_plan(list, order, None)
    }

    /// For a reader that knows its positions. An epoch then fetches their windows at once, and no others.
    pub(crate) fn with_plan(list: Arc<dyn SampleList>, order: Order, plan: Option<Plan>) -> Self {
        let epoch = match order {
            Order::Streamed(order) => Some(Streamed::new(list.clone(), order, plan)),
            _ => None,
        };
        let whole = list.as_shard().object.id;
        let id = match order {
            Order::ByIndex => whole,
            Order::Shuffled(seed) => whole.child("shuffled").nth(seed),
            Order::Streamed(order) => whole.child(order.to_string()),
        };
        Self {
            list,
            order,
            id,
            epoch,
        }
    }

    /// `position` is below the list's count.
    pub(crate) async fn files(&self, position: u64, wanted: Wanted<'_>) -> Result<SampleFiles> {
        if let Some(epoch) = &self.epoch {
            return epoch.files(position, wanted).await;
        }
        let index = match self.order {
            Order::Shuffled(seed) => sample_at(position, self.list.count().await?, seed),
            _ => position,
        };
        self.list.files(index, wanted).await
    }

    /// The bytes of a `file` that [`Self::files`] gave for `position`.
    pub(crate) fn content(&self, position: u64, file: SampleFile) -> Content {
        let content = file.into_content(self.id.nth(position));
        match self.order {
            Order::Shuffled(_) => content.out_of_order(),
            _ => content,
        }
    }

    /// Whether something else already fetches ahead of a reader whose positions are `stride` apart: the
    /// epoch's windows, or the shard's read-ahead, which makes larger requests.
    pub(crate) fn is_fetched_ahead(&self, stride: u64) -> bool {
        match self.order {
            Order::ByIndex => stride == 1 && self.list.is_stored_in_order(),
            Order::Shuffled(_) => false,
            Order::Streamed(_) => true,
        }
    }
}
