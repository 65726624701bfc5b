//! The signals that ask a command to stop.

use tokio::signal::unix::{SignalKind, signal};

use crate::error::{Error, Result};

/// Installs the handlers now, and returns a future that completes on SIGTERM or SIGINT. Must be
/// called inside the runtime.
pub(crate) fn stop_requested() -> Result<impl Future<Output = ()>> {
    let listen =
        |kind| signal(kind).map_err(|error| Error::unavailable("listening for signals", error));
    let (mut terminate, mut interrupt) = (
        listen(SignalKind::terminate())?,
        listen(SignalKind::interrupt())?,
    );
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
