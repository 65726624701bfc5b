//! `shardfs._native`: the library for Python. `_native.pyi` has the signatures.

mod calls;
mod dataset;
mod entry;
mod tokens;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::dataset::{Dataset, SampleReader, Shuffle};
    #[pymodule_export]
    use super::entry::{Entry, open_root};
    #[pymodule_export]
    use super::tokens::{TokenReader, Tokens};
}
