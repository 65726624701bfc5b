//! Marks work that no reader waits for yet.
//!
//! Loading a sample ahead runs the same code as a read of it, through every layer. So the mark
//! belongs to the task, and is not passed down.

tokio::task_local! {
    static IS_AHEAD: bool;
}

pub(crate) fn is_ahead() -> bool {
    IS_AHEAD.try_with(|is_ahead| *is_ahead).unwrap_or(false)
}

pub(super) fn marked<F: Future>(work: F) -> impl Future<Output = F::Output> {
    IS_AHEAD.scope(true, work)
}

/// Spawns a task with the mark of the current one.
pub(crate) fn spawn_alike(work: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(IS_AHEAD.scope(is_ahead(), work));
}
