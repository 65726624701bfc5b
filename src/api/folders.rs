//! Where shardfs keeps a user's cache and logs.

use std::path::PathBuf;

use crate::error::{Error, Result};

pub(crate) fn cache_folder(given: Option<PathBuf>) -> Result<PathBuf> {
    let folder = given.unwrap_or_else(|| user_folder("XDG_CACHE_HOME", ".cache"));
    std::path::absolute(folder).map_err(|error| Error::usage("--cache-dir", error))
}

/// shardfs's folder under an XDG base directory, given by its variable and its default in the home.
pub(crate) fn user_folder(variable: &str, in_home: &str) -> PathBuf {
    let base = std::env::var_os(variable)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    let base = base.or_else(|| Some(std::env::home_dir()?.join(in_home)));
    // With no home, as in some containers, this cannot be made and the callers do without.
    base.unwrap_or_else(|| PathBuf::from("/var").join(in_home.trim_start_matches('.')))
        .join("shardfs")
}
