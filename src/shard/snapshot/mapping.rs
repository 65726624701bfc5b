//! How a table's field is found in its files, which may predate a renaming. Does no I/O.

use arrow_schema::Field;
use serde::{Deserialize, Serialize};

use super::constant::Constant;

/// The key in a field's metadata.
const KEY: &str = "shardfs:mapping";

/// A list's element and a map's key and value need none, since they go by position.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Mapping {
    /// Decides in a file whose fields have ids.
    pub(crate) id: Option<i32>,
    /// The names to look for otherwise. `None` refuses such a file.
    pub(crate) names: Option<Vec<String>>,
    /// For a file that lacks the field, in place of null.
    pub(crate) default: Option<Constant>,
    /// The format's own note on how the values are stored.
    pub(crate) stored_as: Option<String>,
}

impl Mapping {
    pub(crate) fn attach_to(&self, mut field: Field) -> Field {
        let text = serde_json::to_string(self).expect("it is plain data");
        field.metadata_mut().insert(KEY.to_owned(), text);
        field
    }

    pub(crate) fn is_attached_to(field: &Field) -> bool {
        field.metadata().contains_key(KEY)
    }

    pub(crate) fn of(field: &Field) -> Self {
        let text = field.metadata().get(KEY);
        (text.and_then(|text| serde_json::from_str(text).ok())).unwrap_or_default()
    }

    pub(crate) fn detach_from(mut field: Field) -> Field {
        field.metadata_mut().remove(KEY);
        field
    }
}
