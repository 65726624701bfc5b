//! Where shardfs keeps a user's cache and logs.

use std::path::PathBuf;

use crate::error::{Error, Result};

pub(crate) fn cache_folder(given: Option<PathBuf>) -> Result<PathBuf> {
    let folder = given.unwrap_or_else(|| user_folder("XDG_CACHE_HOME", ".cache"));
    std::path::absolute(folder).map_err(|error| Error::usage("--cache-dir", error))
}

/// shardfs's folder under the XDG base directory in `variable`, which defaults to `~/{in_home}`.
pub(crate) fn user_folder(variable: &str, in_home: &str) -> PathBuf {
    let base = std::env::var_os(variable)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    let base = base.or_else(|| Some(std::env::home_dir()?.join(in_home)));
    // Some containers have no home. The fallback may not be creatable; callers then do without it.
    base.unwrap_or_else(|| PathBuf::from("/var").join(in_home.trim_start_matches('.')))
        .join("shardfs")
}
