//! Opens a source from command-line options, for the commands and for users of the library.

mod corpus;
mod dataset;
mod entry;
mod file_choice;
mod folders;
mod keywords;
mod layers;
mod options;
mod reader;
mod sample;
mod tokens;
pub(crate) mod values;

pub use self::corpus::Shuffle;
pub use self::dataset::{Dataset, SampleReader};
pub use self::entry::Entry;
pub use self::file_choice::FileChoice;
pub(crate) use self::folders::{cache_folder, user_folder};
pub use self::keywords::{Keyword, in_keywords};
pub(crate) use self::layers::Layers;
pub(crate) use self::options::Options;
pub use self::reader::{File, Reader};
pub use self::sample::{LoadedFile, Sample};
pub use self::tokens::{TokenReader, Tokens};
