//! Tokens as they are stored, and as shuffled sequences.

use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::calls::{OfProcess, exception, wait};
use crate::dataset::{Shuffle, ranges};

#[pyclass(frozen)]
pub(crate) struct Tokens(pub(crate) OfProcess<shardfs::Tokens>);

#[pymethods]
impl Tokens {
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

    fn flat(&self) -> PyResult<TokenReader> {
        Ok(TokenReader(self.0.flat().map_err(exception)?.into()))
    }

    fn sequences(
        &self,
        shuffle: &Shuffle,
        length: u64,
        plan: Vec<[u64; 2]>,
    ) -> PyResult<TokenReader> {
        let reader = self.0.sequences(shuffle.0, length, ranges(plan));
        Ok(TokenReader(reader.map_err(exception)?.into()))
    }
}

#[pyclass(frozen)]
pub(crate) struct TokenReader(OfProcess<shardfs::TokenReader>);

#[pymethods]
impl TokenReader {
    #[getter]
    fn is_inherited(&self) -> bool {
        self.0.is_inherited()
    }

    fn read<'py>(
        &self,
        py: Python<'py>,
        first: u64,
        size: usize,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        PyByteArray::new_with(py, size, |out| wait(py, || self.0.read_into(first, out)))
    }
}
