//! The `I/N` of `--part`, which divides a command's work among tasks.

/// One of several equal shares of some work.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub(crate) index: usize,
    pub(crate) count: usize,
}
