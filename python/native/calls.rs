//! What every call into the library needs: signals, forks and exceptions.

use std::mem::ManuallyDrop;
use std::ops::Deref;

use pyo3::exceptions::PyOSError;
use pyo3::import_exception;
use pyo3::prelude::*;
use shardfs::{Error, ErrorKind, in_keywords};

import_exception!(shardfs._errors, UsageError);

/// A value that only the process which made it drops. A forked child has none of the library's
/// threads, which may have held its locks.
pub(crate) struct OfProcess<T> {
    value: ManuallyDrop<T>,
    process: u32,
}

impl<T> From<T> for OfProcess<T> {
    fn from(value: T) -> Self {
        Self {
            value: ManuallyDrop::new(value),
            process: std::process::id(),
        }
    }
}

impl<T> OfProcess<T> {
    pub(crate) fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }
}

impl<T> Deref for OfProcess<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for OfProcess<T> {
    fn drop(&mut self) {
        if !self.is_inherited() {
            // SAFETY: nothing uses it after this.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}

/// Runs Python's signal handlers, and leaves their exception for [`wait`] to take.
pub(crate) fn is_interrupted() -> bool {
    let check = |py: Python| py.check_signals().map_err(|error| error.restore(py));
    Python::try_attach(check).is_some_and(|outcome| outcome.is_err())
}

/// Releases the GIL meanwhile.
pub(crate) fn wait<T: Send>(
    py: Python,
    work: impl FnOnce() -> shardfs::Result<T> + Send,
) -> PyResult<T> {
    (py.detach(work)).map_err(|error| PyErr::take(py).unwrap_or_else(|| exception(error)))
}

pub(crate) fn exception(error: Error) -> PyErr {
    let with_number = |number: i32| {
        (
            number,
            in_keywords(error.cause()),
            in_keywords(error.subject()),
        )
    };
    // Python chooses the subclass by the number.
    PyOSError::new_err(with_number(match error.kind() {
        ErrorKind::Usage => return UsageError::new_err(with_number(libc::EINVAL)),
        ErrorKind::NotFound => libc::ENOENT,
        ErrorKind::Denied => libc::EACCES,
        ErrorKind::Stale => libc::ESTALE,
        _ => libc::EIO,
    }))
}
