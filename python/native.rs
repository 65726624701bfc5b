//! `shardfs._native`: the library's `Entry` for Python. `_native.pyi` has the signatures.

use std::ffi::OsString;
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, SystemTime};

use pyo3::exceptions::{PyOSError, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use shardfs::{Error, ErrorKind, Reader, Sample};

const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

#[pyclass(frozen)]
struct Entry {
    inner: ManuallyDrop<shardfs::Entry>,
    process: u32,
}

impl From<shardfs::Entry> for Entry {
    fn from(inner: shardfs::Entry) -> Self {
        Self {
            inner: ManuallyDrop::new(inner),
            process: std::process::id(),
        }
    }
}

impl Drop for Entry {
    /// A forked child has none of the entry's threads, which may have held its locks.
    fn drop(&mut self) {
        if !self.is_inherited() {
            // SAFETY: nothing uses it after this.
            unsafe { ManuallyDrop::drop(&mut self.inner) }
        }
    }
}

/// Runs Python's signal handlers, and leaves their exception for [`wait`] to take.
fn is_interrupted() -> bool {
    let check = |py: Python| py.check_signals().map_err(|error| error.restore(py));
    Python::try_attach(check).is_some_and(|outcome| outcome.is_err())
}

/// Releases the GIL meanwhile.
fn wait<T: Send>(py: Python, work: impl FnOnce() -> shardfs::Result<T> + Send) -> PyResult<T> {
    (py.detach(work)).map_err(|error| PyErr::take(py).unwrap_or_else(|| os_error(&error)))
}

/// Python chooses the subclass by the number.
fn os_error(error: &Error) -> PyErr {
    let number = match error.kind() {
        ErrorKind::NotFound => libc::ENOENT,
        ErrorKind::Denied => libc::EACCES,
        ErrorKind::Stale => libc::ESTALE,
        ErrorKind::Usage => libc::EINVAL,
        _ => libc::EIO,
    };
    PyOSError::new_err((number, error.cause().to_owned(), error.subject().to_owned()))
}

fn as_dict(py: Python<'_>, sample: Sample) -> PyResult<Bound<'_, PyDict>> {
    let files = PyDict::new(py);
    for (name, content) in sample {
        files.set_item(name, PyBytes::new(py, &content))?;
    }
    Ok(files)
}

#[pymethods]
impl Entry {
    #[getter]
    fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    #[getter]
    fn is_folder(&self) -> bool {
        self.inner.is_folder()
    }

    #[getter]
    fn size(&self) -> u64 {
        self.inner.size()
    }

    #[getter]
    fn modified(&self) -> SystemTime {
        self.inner.modified()
    }

    #[getter]
    fn version(&self) -> String {
        self.inner.version()
    }

    fn pins<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.inner.pins())
    }

    fn find(&self, py: Python, path: PathBuf) -> PyResult<Self> {
        wait(py, || self.inner.find(path)).map(Self::from)
    }

    fn names(&self, py: Python) -> PyResult<Vec<OsString>> {
        wait(py, || self.inner.list())
    }

    fn read_at<'py>(
        &self,
        py: Python<'py>,
        offset: u64,
        len: usize,
    ) -> PyResult<Bound<'py, PyBytes>> {
        wait(py, || self.inner.read_at(offset, len)).map(|bytes| PyBytes::new(py, &bytes))
    }

    fn read_samples<'py>(
        &self,
        py: Python<'py>,
        names: Vec<OsString>,
        files: Option<Vec<OsString>>,
    ) -> PyResult<Vec<Option<Bound<'py, PyDict>>>> {
        let samples = wait(py, || self.inner.read_samples(names, files.map(Into::into)))?;
        let convert = |sample: Option<_>| sample.map(|it| as_dict(py, it)).transpose();
        samples.into_iter().map(convert).collect()
    }

    fn resolve_files(
        &self,
        py: Python,
        count: u64,
        names: Vec<OsString>,
    ) -> PyResult<Vec<OsString>> {
        wait(py, || self.inner.resolve_files(count, names))
    }

    fn share_cache_among(&self, processes: u64) {
        self.inner.share_cache_among(processes);
    }

    fn prefetch_samples(&self, names: Vec<OsString>, files: Option<Vec<OsString>>) {
        self.inner.prefetch_samples(names, files.map(Into::into));
    }
}

/// Connects on another thread, so that Ctrl-C ends the wait for a store that does not answer.
#[pyfunction]
fn open_root(py: Python, source: String, options: Vec<OsString>, pins: &[u8]) -> PyResult<Entry> {
    shardfs::log_to_stderr();
    let (sender, receiver) = mpsc::channel();
    let pins = pins.to_vec();
    std::thread::spawn(move || drop(sender.send(Reader::open_pinned(&source, options, &pins))));
    py.detach(move || {
        loop {
            match receiver.recv_timeout(SIGNAL_INTERVAL) {
                Ok(Ok(reader)) => return Ok(reader.root().interruptible(is_interrupted).into()),
                Ok(Err(error)) => return Err(os_error(&error)),
                Err(RecvTimeoutError::Timeout) => Python::attach(|py| py.check_signals())?,
                Err(panicked) => return Err(PyRuntimeError::new_err(panicked.to_string())),
            }
        }
    })
}

#[pyfunction]
fn name_of_key(key: OsString) -> OsString {
    shardfs::name_of_key(&key)
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Entry, name_of_key, open_root};
}
