//! One folder's listing, with every key given a name that a path can hold.

use std::time::Duration;

use tokio::time::Instant;

use crate::error::{Error, Result};
use crate::format::names;
use crate::store::{Page, Store, Version};

pub(crate) struct Item {
    /// The last part of its key.
    stored_name: Box<str>,
    /// Its name in a path, where that had to differ.
    renamed: Option<Box<[u8]>>,
    /// `None` for a folder.
    pub(super) version: Option<Version>,
}

impl Item {
    pub(crate) fn name(&self) -> &[u8] {
        self.renamed
            .as_deref()
            .unwrap_or(self.stored_name.as_bytes())
    }

    pub(crate) fn is_folder(&self) -> bool {
        self.version.is_none()
    }
}

pub(crate) struct Snapshot {
    folder: String,
    /// Sorted by name.
    items: Vec<Item>,
    /// The sidecars of a source that is one object.
    hidden: Vec<Item>,
    expires: Instant,
    pub(super) weight: u64,
    /// Why there may be more items than these.
    pub(crate) fault: Option<Error>,
    /// The first key that could be no path.
    pub(crate) left_out: Option<String>,
}

impl Snapshot {
    pub(crate) fn items(&self) -> &[Item] {
        &self.items
    }

    /// For uses to which part of a listing is worse than none.
    pub(crate) fn require_complete(&self) -> Result<()> {
        self.fault.clone().map_or(Ok(()), Err)
    }

    /// A folder's ends in a slash.
    pub(crate) fn key_of(&self, item: &Item) -> String {
        [
            &*self.folder,
            &*item.stored_name,
            if item.is_folder() { "/" } else { "" },
        ]
        .concat()
    }

    pub(crate) fn valid_for(&self) -> Duration {
        self.expires.saturating_duration_since(Instant::now())
    }

    pub(crate) fn find(&self, name: &[u8]) -> Result<Option<&Item>> {
        match self.items.binary_search_by(|item| item.name().cmp(name)) {
            Ok(position) => Ok(Some(&self.items[position])),
            Err(_) => self.require_complete().map(|()| None),
        }
    }

    pub(crate) fn find_even_if_hidden(&self, name: &[u8]) -> Result<Option<&Item>> {
        match self.hidden.iter().find(|item| item.name() == name) {
            None => self.find(name),
            found => Ok(found),
        }
    }
}

/// What the keys of `name`, of anything that competes with it for that name, and of its sidecars
/// all start with.
pub(super) fn shared_prefix(name: &[u8]) -> &str {
    let name = &name[..name.len().min(names::KEPT_PREFIX)];
    let text = name.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let text = text.split('~').next().unwrap_or(text);
    // Keeping the dot keeps `1.tar` from listing `10.tar` and `100.tar`.
    text.rfind('.')
        .filter(|&dot| dot > 0)
        .map_or(text, |dot| &text[..=dot])
}

pub(super) struct SnapshotBuilder<'a> {
    left_out: Option<String>,
    folder: &'a str,
    store: &'a Store,
    items: Vec<Item>,
}

impl<'a> SnapshotBuilder<'a> {
    pub(super) fn new(folder: &'a str, store: &'a Store) -> Self {
        let items = Vec::new();
        Self {
            left_out: None,
            folder,
            store,
            items,
        }
    }

    /// Returns the token for the next page.
    pub(super) fn add(&mut self, page: Page) -> Option<String> {
        let folders = page.folders.into_iter().map(|key| (key, None));
        let objects = page
            .objects
            .into_iter()
            .map(|(key, version)| (key, Some(version)));
        for (key, version) in folders.chain(objects) {
            // A folder's marker is the folder itself, and some stores list a subfolder's as an object.
            let Some(name) = key
                .strip_prefix(self.folder)
                .filter(|name| !name.is_empty())
            else {
                continue;
            };
            let (name, version) = name
                .strip_suffix('/')
                .map_or((name, version), |name| (name, None));
            if matches!(name, "" | "." | "..")
                || name.contains(|c: char| c == '/' || c.is_ascii_control())
            {
                let cause =
                    "is left out: a path cannot have //, a . or .. part, or a control character";
                self.store
                    .stats()
                    .warn(&Error::damaged(self.store.url(&key), cause));
                self.left_out.get_or_insert(key);
                continue;
            }
            self.items.push(Item {
                stored_name: name.into(),
                renamed: None,
                version,
            });
        }
        page.next
    }

    pub(super) fn finish(
        mut self,
        expires: Instant,
        fault: Option<Error>,
        only: Option<&str>,
    ) -> Snapshot {
        // Folders first, so that they keep their names.
        fn rank(item: &Item) -> (bool, &str) {
            (!item.is_folder(), &item.stored_name)
        }
        self.items
            .sort_unstable_by(|first, second| rank(first).cmp(&rank(second)));
        self.items
            .dedup_by(|first, second| rank(first) == rank(second));
        let is_shown =
            |item: &Item| only.is_none_or(|only| !item.is_folder() && *item.stored_name == *only);
        let (mut items, hidden): (Vec<_>, Vec<_>) = self.items.into_iter().partition(is_shown);
        let granted = names::distinct(&items.iter().map(Item::name).collect::<Vec<_>>());
        for (item, name) in items.iter_mut().zip(granted) {
            item.renamed = (name != item.name()).then(|| name.into());
        }
        items.sort_unstable_by(|first, second| first.name().cmp(second.name()));
        items.shrink_to_fit();

        let weigh = |item: &Item| {
            size_of::<Item>()
                + item.stored_name.len()
                + item.version.as_ref().map_or(0, |v| v.etag.len())
        };
        Snapshot {
            left_out: self.left_out,
            folder: self.folder.to_owned(),
            weight: items.iter().map(weigh).sum::<usize>() as u64,
            items,
            hidden,
            expires,
            fault,
        }
    }
}
