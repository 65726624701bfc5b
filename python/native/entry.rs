//! A source, and its files and folders by path.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, SystemTime};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use shardfs::{Keyword, Reader};

use crate::calls::{OfProcess, exception, is_interrupted, wait};
use crate::dataset::Dataset;
use crate::tokens::Tokens;

const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

#[pyclass(frozen)]
pub(crate) struct Entry(OfProcess<shardfs::Entry>);

#[pymethods]
impl Entry {
    #[getter]
    fn is_inherited(&self) -> bool {
        self.0.is_inherited()
    }

    #[getter]
    fn is_folder(&self) -> bool {
        self.0.is_folder()
    }

    #[getter]
    fn size(&self) -> u64 {
        self.0.size()
    }

    #[getter]
    fn modified(&self) -> SystemTime {
        self.0.modified()
    }

    #[getter]
    fn version(&self) -> String {
        self.0.version()
    }

    fn pins<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.0.pins())
    }

    fn find(&self, py: Python, path: PathBuf) -> PyResult<Self> {
        wait(py, || self.0.find(path)).map(|entry| Self(entry.into()))
    }

    fn names(&self, py: Python) -> PyResult<Vec<OsString>> {
        wait(py, || self.0.list())
    }

    fn read_at<'py>(
        &self,
        py: Python<'py>,
        offset: u64,
        len: usize,
    ) -> PyResult<Bound<'py, PyBytes>> {
        wait(py, || self.0.read_at(offset, len)).map(|bytes| PyBytes::new(py, &bytes))
    }

    fn dataset(&self, py: Python, name: &str) -> PyResult<Dataset> {
        wait(py, || self.0.dataset(name)).map(|dataset| Dataset(dataset.into()))
    }

    fn tokens(&self, py: Python, name: &str) -> PyResult<Tokens> {
        wait(py, || self.0.tokens(name)).map(|tokens| Tokens(tokens.into()))
    }

    fn share_cache_among(&self, processes: u64) {
        self.0.share_cache_among(processes);
    }
}

/// Connects on another thread, so that Ctrl-C ends the wait for a store that does not answer.
#[pyfunction]
pub(crate) fn open_root(
    py: Python,
    source: String,
    options: BTreeMap<String, Option<Vec<OsString>>>,
    pins: &[u8],
) -> PyResult<Entry> {
    shardfs::log_to_stderr();
    let options = Vec::from_iter(
        options
            .into_iter()
            .map(|(name, values)| Keyword { name, values }),
    );
    let pins = pins.to_vec();
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || drop(sender.send(Reader::open_pinned(&source, &options, &pins))));
    py.detach(move || {
        loop {
            match receiver.recv_timeout(SIGNAL_INTERVAL) {
                Ok(Ok(reader)) => {
                    return Ok(Entry(reader.root().interruptible(is_interrupted).into()));
                }
                Ok(Err(error)) => return Err(exception(error)),
                Err(RecvTimeoutError::Timeout) => Python::attach(|py| py.check_signals())?,
                Err(panicked) => return Err(PyRuntimeError::new_err(panicked.to_string())),
            }
        }
    })
}
