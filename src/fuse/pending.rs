//! Tracks requests in flight, so that a request can be aborted when its caller is killed.
//!
//! The kernel blocks even a killed caller in a lookup until there is a reply. It sends a single
//! FUSE interrupt for any signal, fatal or not, so we check the caller's pending signals to decide
//! whether to abort.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fuser::{Errno, RequestId};
use futures_util::future::{AbortHandle, abortable};
use parking_lot::Mutex;

use super::process::Process;

/// When to warn of a slow request. Far longer than any healthy request takes.
pub(super) const LONG_WAIT: Duration = Duration::from_secs(15);

/// The requests in flight, each with its caller's thread id and a handle to abort it.
#[derive(Clone, Default)]
pub(super) struct PendingRequests(Arc<Mutex<HashMap<RequestId, (u32, AbortHandle)>>>);

impl PendingRequests {
    /// Wraps `answer` so that it is aborted if `caller` is killed. Calls `on_long_wait` after
    /// [`LONG_WAIT`].
    pub(super) fn enter<A: Future<Output = ()> + Unpin, L: FnOnce()>(
        &self,
        request: RequestId,
        caller: u32,
        answer: A,
        on_long_wait: L,
    ) -> impl Future<Output = ()> + use<A, L> {
        let pending = self.clone();
        let (mut answer, handle) = abortable(answer);
        pending.0.lock().insert(request, (caller, handle));
        async move {
            if tokio::time::timeout(LONG_WAIT, &mut answer).await.is_err() {
                on_long_wait();
                let _ = answer.await;
            }
            pending.0.lock().remove(&request);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// Aborts `request` if its caller is being killed. Otherwise returns EAGAIN, which makes fuser
    /// call again, at least once a second, until the request is answered.
    pub(super) fn interrupt(&self, request: RequestId) -> Result<(), Errno> {
        let (caller, handle) = self.0.lock().get(&request).cloned().ok_or(Errno::EAGAIN)?;
        Process::of_thread(caller)
            .is_some_and(|process| process.is_being_killed)
            .then(|| handle.abort())
            .ok_or(Errno::EAGAIN)
    }
}
