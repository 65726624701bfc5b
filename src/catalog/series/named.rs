//! The series that `--series` asks for.

use globset::GlobMatcher;

use super::shards::matching;
use crate::catalog::{Catalog, ObjectSet, Series};
use crate::error::{Error, Result};
use crate::format::Format;

/// What one `--series NAME=GLOB` asks for. Several may have one name.
#[derive(Clone)]
pub(crate) struct NamedSeries {
    pub(crate) name: String,
    pub(crate) glob: GlobMatcher,
}

/// The shards that any glob of `name` matches. `None` if `accepts` takes none of them.
pub(super) async fn series(
    catalog: &Catalog,
    name: &str,
    accepts: fn(&Format) -> bool,
) -> Result<Option<Series>> {
    let mut shards = Vec::new();
    let mut fault = None;
    for named in catalog
        .options
        .series
        .iter()
        .filter(|named| named.name == name)
    {
        let matched = matching(catalog, &ObjectSet::of_glob(named.glob.clone())).await?;
        if matched.is_empty() {
            let cause = format!("no shard matches {}", named.glob.glob());
            let error = Error::usage(format!("--series {name}"), cause);
            catalog.stats().warn(&error);
            fault = Some(error);
        }
        shards.extend(matched);
    }
    if let Some((shard, _)) = shards.extract_if(.., |(_, format)| !accepts(format)).last() {
        let cause =
            format!("is of a format that cannot be in --series {name} here; narrow its glob");
        fault = Some(Error::damaged(shard, cause));
    }
    shards.sort_by(|(first, _), (second, _)| first.key.cmp(&second.key));
    shards.dedup_by_key(|(shard, _)| shard.id);
    Ok((!shards.is_empty()).then(|| Series {
        fault,
        is_named: true,
        ..Series::new("", name.to_owned(), shards, false)
    }))
}
