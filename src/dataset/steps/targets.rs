//! Finds the bytes that a row's pointer names.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::row_json::RowJson;
use crate::catalog::Catalog;
use crate::catalog::views::Pointer;
use crate::error::{Error, Result};
use crate::fetch::{Content, Source};
use crate::id::ContentId;
use crate::journal::Topic;
use crate::range::ObjectRange;
use crate::store::Object;
use crate::text::grouped;

/// A view's targets share this many records of the journal. A new process reads the head of every
/// record, so one for each of millions of targets would lengthen the readers' pause.
const GROUPS: u64 = 1 << 16;

pub(crate) struct Target {
    pub(crate) object: Arc<Object>,
    /// `None` for all of the object.
    pub(crate) range: Option<ObjectRange>,
}

impl Target {
    pub(crate) fn content(&self) -> Content {
        match self.range {
            Some(range) => Content::stored(Source::Object(self.object.clone()), range, range),
            None => Content::object(self.object.clone()),
        }
    }
}

pub(super) struct Targets {
    catalog: Arc<Catalog>,
    /// The id of the view's step.
    id: ContentId,
    /// A hash of each object's first version, by a hash of its key. A file's bytes never change, and
    /// the objects themselves would take twenty times the memory.
    versions: Mutex<HashMap<u64, u64>>,
}

impl Targets {
    pub(super) fn new(catalog: Arc<Catalog>, id: ContentId) -> Self {
        let versions = Mutex::default();
        Self {
            catalog,
            id,
            versions,
        }
    }

    fn is_first_version(&self, object: &Object) -> bool {
        let key = ContentId::of(&object.key).short();
        let version = object.id.short();
        let mut versions = self.versions.lock();
        let first = versions.entry(key);
        *first.or_insert_with(|| self.first_in_journal(key, version)) == version
    }

    /// The version that an earlier process has seen, or else `version`, which is then recorded.
    fn first_in_journal(&self, key: u64, version: u64) -> u64 {
        let journal = self.catalog.journal();
        let group = self.id.nth(key % GROUPS);
        let mut seen: Vec<_> = journal
            .get(Topic::PointerTargets, group)
            .unwrap_or_default();
        if let Some(&(_, first)) = seen.iter().find(|&&(known, _)| known == key) {
            return first;
        }
        seen.push((key, version));
        journal.put(Topic::PointerTargets, group, &seen);
        version
    }

    /// `None` if the path is null. `damaged` makes the error for a pointer that is wrong.
    pub(super) async fn find(
        &self,
        row: &RowJson,
        pointer: &Pointer,
        damaged: impl Fn(String) -> Error,
    ) -> Result<Option<Target>> {
        let path = match row.value(&pointer.path) {
            Value::Null if row.has(&pointer.path) => return Ok(None),
            Value::String(path) => path,
            _ => return Err(damaged(format!("has no text in {}", pointer.path))),
        };
        let key = (self.catalog.listings.store().key_of(&path))
            .ok_or_else(|| damaged(format!("points to {path}, which is outside the source")))?;
        let object = (self.catalog.find_object(&key).await?)
            .ok_or_else(|| damaged(format!("points to {path}, which does not exist")))?;
        if !self.is_first_version(&object) {
            return Err(Error::stale(
                object,
                "was replaced after a view had read it; mount again",
            ));
        }
        let Some(columns) = &pointer.range else {
            return Ok(Some(Target {
                object,
                range: None,
            }));
        };
        let [offset, length] = columns.each_ref().map(|column| {
            whole_number(&row.value(column))
                .ok_or_else(|| damaged(format!("has no whole number in {column}")))
        });
        let offset = offset?;
        let length = length?;
        if offset
            .checked_add(length)
            .is_none_or(|end| end > object.size())
        {
            let [offset, length, size] = [offset, length, object.size()].map(grouped);
            let cause =
                format!("points to {length} bytes at {offset} of {path}, which has only {size}");
            return Err(damaged(cause));
        }
        let range = Some(ObjectRange::at(offset, length));
        Ok(Some(Target { object, range }))
    }
}

/// pandas writes integers as floats if any is missing.
pub(super) fn whole_number(value: &Value) -> Option<u64> {
    let of_float = || value.as_f64().filter(|&float| float as u64 as f64 == float);
    value
        .as_u64()
        .or_else(|| of_float().map(|float| float as u64))
}
