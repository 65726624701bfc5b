//! What must hold of the parsers for any input.
//!
//! They do no I/O, so their files are compiled here alone, under the module names that they expect.

#![allow(dead_code, reason = "only the parsers of these files are used")]

#[path = "checks/mod.rs"]
mod format;
#[path = "../../src/id.rs"]
mod id;
#[path = "../../src/range.rs"]
mod range;
#[path = "../../src/text.rs"]
mod text;

pub use format::*;
