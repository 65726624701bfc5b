//! The parts from which formats build their scans.

pub(super) mod batch_size;
pub(super) mod column_stream;
pub(super) mod page_map;
pub(super) mod page_offsets;
pub(super) mod stored_cells;
