//! Finds the files that a table's log names.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::fetch::{Fetcher, Weigh};
use crate::id::ContentId;
use crate::store::{Object, VACUUMED};

struct CommittedFile(Arc<Object>);

impl Weigh for CommittedFile {
    fn weight(&self) -> u64 {
        (size_of::<Object>() + self.0.url.len() + self.0.key.len()) as u64
    }
}

/// A file that a log names without its size.
pub(crate) async fn committed_file(fetcher: &Fetcher, key: &str) -> Result<Arc<Object>> {
    let store = fetcher.store();
    let find = || async {
        let vacuumed = || Error::stale(store.url(key), VACUUMED);
        let found = store.find(key).await?.ok_or_else(vacuumed)?;
        Ok(CommittedFile(store.committed(found.key, found.version)))
    };
    let id = ContentId::of("committed file").child(key);
    Ok(fetcher.memoize(id, find).await?.0.clone())
}
