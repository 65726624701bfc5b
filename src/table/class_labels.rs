//! The names of a Hugging Face `ClassLabel`, from the features that `datasets` stores. Does no I/O.

use serde_json::Value;

/// The key in a table's metadata.
pub(crate) const FEATURES_KEY: &str = "huggingface";

/// The description of a column, or of a struct's fields.
#[derive(Clone, Copy)]
pub(super) struct HubFeature<'a>(&'a Value);

impl<'a> HubFeature<'a> {
    pub(super) fn of_table(metadata: &'a Value) -> Self {
        Self(&metadata["info"]["features"])
    }

    pub(super) fn field(self, name: &str) -> Self {
        Self(&self.element()[name])
    }

    /// A list is described as an array of one feature, or as a type with a `feature`.
    fn element(self) -> &'a Value {
        match self.0 {
            Value::Array(_) => Self(&self.0[0]).element(),
            list if list["_type"].is_string() && !list["feature"].is_null() => {
                Self(&list["feature"]).element()
            }
            other => other,
        }
    }

    /// For a label, or a list of labels.
    pub(super) fn names(self) -> Option<Value> {
        let label = self.element();
        (label["_type"] == "ClassLabel" && label["names"].is_array())
            .then(|| label["names"].clone())
    }
}
