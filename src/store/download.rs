//! Streams a range of an object, and after a failure resumes from the last byte received.

use bytes::Bytes;
use futures_util::StreamExt;
use tokio::time::Instant;

use super::retry::Backoff;
use super::{Object, RangeBody, Store};
use crate::error::{Error, ErrorKind, Result};
use crate::range::ObjectRange;

pub(crate) struct Download<'a> {
    store: &'a Store,
    object: &'a Object,
    remaining: ObjectRange,
    /// With the bytes that it has yet to give. An object in parts takes a request for each.
    body: Option<(RangeBody, u64)>,
}

impl<'a> Download<'a> {
    pub(super) fn new(store: &'a Store, object: &'a Object, range: ObjectRange) -> Self {
        Self {
            store,
            object,
            remaining: range,
            body: None,
        }
    }

    /// The next bytes, or `None` once the whole range has come.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>> {
        // Reading to the end hands the connection back for reuse.
        if let Some((mut body, _)) = self.body.take_if(|(_, left)| *left == 0) {
            body.next().await;
        }
        if self.remaining.is_empty() {
            return Ok(None);
        }
        let Store { outages, stats, .. } = self.store;
        let mut backoff = Backoff::new(outages.retry_budget(self.object.id, self.store.retry_for));
        loop {
            let error = match self.attempt().await {
                Ok(bytes) => return Ok(Some(bytes)),
                Err(error) => error,
            };
            if let Err(error) = backoff.wait(error, stats).await {
                outages.note(self.object.id, &error);
                return Err(error);
            }
        }
    }

    async fn attempt(&mut self) -> Result<Bytes> {
        let Store { backend, stats, .. } = self.store;
        let (mut body, left) = match self.body.take() {
            Some(body) => body,
            None => {
                let (stored, range) = self.object.locate(self.remaining)?;
                stats.get_requests.add(1);
                let sent = Instant::now();
                let body = match backend.get(stored, range).await {
                    Err(error) if stored.is_committed && error.kind() == ErrorKind::NotFound => {
                        return Err(stored.replaced());
                    }
                    body => body?,
                };
                stats.first_byte.note(sent.elapsed());
                (body, range.len())
            }
        };
        let broken = |cause| Error::unavailable(self.object, cause);
        let bytes = body
            .next()
            .await
            .ok_or_else(|| broken("the store sent fewer bytes than were asked for"))??;
        let len = bytes.len() as u64;
        if len > left {
            return Err(broken("the store sent more bytes than were asked for"));
        }
        stats.bytes_fetched.add(len);
        self.remaining.start += len;
        self.body = Some((body, left - len));
        Ok(bytes)
    }
}
