//! The steps of a dataset view. Each is a [`super::SampleList`] that wraps others.
//!
//! | Step | Keys of the definition |
//! |---|---|
//! | `picked` | `where`, `keys` and `split`; each side of a `join`; each source of a `mix` |
//! | `mixed` | `mix` |
//! | `joined` | `join` |
//! | `pointers` | `pointers` |
//! | `projected` | `columns` |

mod joined;
mod mixed;
mod picked;
mod picked_blocks;
mod pointers;
mod projected;
mod row_json;
mod targets;

pub(crate) use self::joined::Joined;
pub(crate) use self::mixed::Mixed;
pub(crate) use self::picked::Picked;
pub(crate) use self::pointers::WithPointers;
pub(crate) use self::projected::Projected;
pub(crate) use self::row_json::RowJson;
