//! Opens a source from command-line options, for the commands and for users of the library.

mod entry;
mod folders;
mod layers;
mod options;
mod reader;
mod samples;
pub(crate) mod values;
mod wanted;

pub use self::entry::Entry;
pub(crate) use self::folders::{cache_folder, user_folder};
pub(crate) use self::layers::Layers;
pub(crate) use self::options::Options;
pub use self::reader::{File, Reader};
pub use self::samples::{Sample, name_of_key};
