//! A descriptor's record sets: where their fields come from, and how they refer to each other.

use serde_json::Value;

use super::json_ld::{all, id, text, texts};

pub(super) struct RecordSet {
    pub(super) name: String,
    /// The id or name of the key, unless that is composite.
    key: Option<String>,
    pub(super) fields: Vec<Field>,
}

pub(super) struct Field {
    pub(super) id: String,
    pub(super) name: String,
    /// The id of the file or file set that the values come from.
    pub(super) file: Option<String>,
    /// The table's column that has the values.
    pub(super) column: Option<String>,
    /// What is taken of each file instead, such as `content` or `filename`.
    pub(super) property: Option<String>,
    pub(super) regex: Option<String>,
    /// The id of a field that has the same values.
    pub(super) references: Option<String>,
    /// Its data types and equivalent properties.
    pub(super) meanings: Vec<String>,
}

impl RecordSet {
    pub(super) fn parse(node: &Value) -> Self {
        Self {
            name: text(node, "name").unwrap_or(id(node)),
            key: <[_; 1]>::try_from(texts(node, "key")).ok().map(|[key]| key),
            fields: all(node, "field").iter().map(Field::parse).collect(),
        }
    }

    pub(super) fn key_field(&self) -> Option<&Field> {
        let key = self.key.as_ref()?;
        (self.fields.iter()).find(|field| field.id == *key || field.name == *key)
    }
}

impl Field {
    fn parse(node: &Value) -> Self {
        let source = all(node, "source").first().unwrap_or(&Value::Null);
        let within = |outer, term| all(source, outer).iter().find_map(|node| text(node, term));
        let reference = all(node, "references").first();
        let files = ["fileSet", "fileObject", "distribution"];
        Self {
            id: id(node),
            name: text(node, "name").unwrap_or(id(node)),
            file: files.into_iter().find_map(|term| text(source, term)),
            column: within("extract", "column"),
            property: within("extract", "fileProperty").map(|name| name.to_ascii_lowercase()),
            regex: within("transform", "regex"),
            references: (reference.and_then(|target| text(target, "field")))
                .or(text(node, "references")),
            meanings: [texts(node, "dataType"), texts(node, "equivalentProperty")].concat(),
        }
    }

    /// The id of a file or file set, and its column.
    pub(super) fn table_column(&self) -> Option<(&str, &str)> {
        self.file.as_deref().zip(self.column.as_deref())
    }

    /// The name without its record set's.
    pub(super) fn own_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }
}
