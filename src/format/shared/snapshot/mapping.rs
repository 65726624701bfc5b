//! How a table's field is found in its files, which may predate a renaming. Does no I/O.

use arrow_schema::Field;
use serde::{Deserialize, Serialize};

use super::Constant;

/// The key in a field's metadata.
const KEY: &str = "shardfs:mapping";

/// A list's element and a map's key and value need none, since they go by position.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::format) struct Mapping {
    /// Decides in a file whose fields have ids.
    pub(in crate::format) id: Option<i32>,
    /// The names to look for otherwise. `None` refuses such a file.
    pub(in crate::format) names: Option<Vec<String>>,
    /// For a file that lacks the field, in place of null.
    pub(in crate::format) default: Option<Constant>,
    /// The format's own note on how the values are stored.
    pub(in crate::format) stored_as: Option<String>,
}

impl Mapping {
    pub(in crate::format) fn attach_to(&self, mut field: Field) -> Field {
        let text = serde_json::to_string(self).expect("it is plain data");
        field.metadata_mut().insert(KEY.to_owned(), text);
        field
    }

    pub(in crate::format) fn is_attached_to(field: &Field) -> bool {
        field.metadata().contains_key(KEY)
    }

    pub(in crate::format) fn of(field: &Field) -> Self {
        let text = field.metadata().get(KEY);
        (text.and_then(|text| serde_json::from_str(text).ok())).unwrap_or_default()
    }

    pub(in crate::format) fn detach_from(mut field: Field) -> Field {
        field.metadata_mut().remove(KEY);
        field
    }
}
