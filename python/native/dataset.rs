//! Samples by index, by key, and by position in an order.

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use shardfs::{FileChoice, Sample};

use crate::calls::{OfProcess, exception, wait};

/// A [`FileChoice`], in a form that can be pickled.
type Choice = (Vec<u8>, Option<Vec<u8>>);

#[pyclass(frozen)]
pub(crate) struct Shuffle(pub(crate) shardfs::Shuffle);

#[pymethods]
impl Shuffle {
    #[new]
    fn new(seed: u64, window: Option<&str>) -> PyResult<Self> {
        shardfs::Shuffle::new(seed, window)
            .map(Self)
            .map_err(exception)
    }
}

/// From the start and the stop of each run.
pub(crate) fn ranges(runs: Vec<[u64; 2]>) -> Vec<Range<u64>> {
    runs.into_iter().map(|[start, stop]| start..stop).collect()
}

#[pyclass(frozen)]
pub(crate) struct Dataset(pub(crate) OfProcess<shardfs::Dataset>);

#[pymethods]
impl Dataset {
    #[getter]
    fn is_inherited(&self) -> bool {
        self.0.is_inherited()
    }

    #[getter]
    fn info(&self) -> String {
        self.0.info()
    }

    #[getter]
    fn pinned_name(&self) -> &str {
        self.0.pinned_name()
    }

    #[getter]
    fn has_keys(&self) -> bool {
        self.0.has_keys()
    }

    fn resolve(&self, py: Python, names: Vec<OsString>) -> PyResult<Vec<Choice>> {
        let choices = wait(py, || {
            self.0
                .resolve(names.into_iter().map(OsString::into_vec).collect())
        })?;
        Ok(choices
            .into_iter()
            .map(|choice| (choice.name, choice.holder))
            .collect())
    }

    fn select(&self, choices: Vec<Choice>) -> Self {
        let choices = choices
            .into_iter()
            .map(|(name, holder)| FileChoice { name, holder });
        Self(self.0.clone().select(choices.collect()).into())
    }

    fn read<'py>(&self, py: Python<'py>, indices: Vec<u64>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        as_dicts(py, wait(py, || self.0.read(indices))?)
    }

    fn index_of(&self, py: Python, key: OsString) -> PyResult<Option<u64>> {
        wait(py, || self.0.index_of(&key.into_vec()))
    }

    fn prefetch(&self, indices: Vec<u64>) -> PyResult<()> {
        self.0.prefetch(indices).map_err(exception)
    }

    fn reader(&self, shuffle: Option<&Shuffle>, plan: Vec<[u64; 2]>) -> SampleReader {
        SampleReader(
            self.0
                .reader(shuffle.map(|shuffle| shuffle.0), ranges(plan))
                .into(),
        )
    }
}

#[pyclass(frozen)]
pub(crate) struct SampleReader(OfProcess<shardfs::SampleReader>);

#[pymethods]
impl SampleReader {
    #[getter]
    fn is_inherited(&self) -> bool {
        self.0.is_inherited()
    }

    fn read_next<'py>(
        &self,
        py: Python<'py>,
        start: u64,
        stop: u64,
    ) -> PyResult<Vec<Bound<'py, PyDict>>> {
        as_dicts(py, wait(py, || self.0.read_next(start..stop))?)
    }
}

fn as_dicts(py: Python<'_>, samples: Vec<Sample>) -> PyResult<Vec<Bound<'_, PyDict>>> {
    let as_dict = |sample: Sample| {
        let files = PyDict::new(py);
        for file in sample {
            let bytes = match file.buffered() {
                Some(bytes) => PyBytes::new(py, bytes),
                None => PyBytes::new_with(py, file.size() as usize, |out| {
                    wait(py, || file.read_into(out))
                })?,
            };
            files.set_item(file.name, bytes)?;
        }
        Ok(files)
    };
    samples.into_iter().map(as_dict).collect()
}
