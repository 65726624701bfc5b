//! The files of a sample that a caller's names stand for, such as `text` for `text.txt`.

use std::collections::BTreeSet;

use bytes::Bytes;

use crate::dataset::probed_indexes;
use crate::encoding::json_object;
use crate::error::{Error, Result};
use crate::range::FileRange;
use crate::shard::names::{self, ROW_JSON};
use crate::shard::{KEY_FILE, Kind};
use crate::spelling::suggestion;
use crate::text::{grouped, printable};
use crate::tree::Node;

/// The name as it was asked for, and the bytes if `sample` has any for it. `wanted` may be
/// `HOLDER/NAME`, where the holder has the bytes if no file does: `row.json`, or a column of blobs.
pub(super) async fn read<'a>(sample: &Node, wanted: &'a [u8]) -> Result<(&'a [u8], Option<Bytes>)> {
    let mut parts = wanted.rsplitn(2, |&byte| byte == b'/');
    let name = parts.next().unwrap_or(wanted);
    let holder = parts.next();
    let content = match (read_file(sample, name).await?, holder) {
        (None, Some(row)) if row == ROW_JSON.as_bytes() => value_in_row(sample, name).await?,
        (None, Some(column)) => read_file(sample, column).await?,
        (found, _) => found,
    };
    Ok((name, content))
}

async fn read_file(sample: &Node, name: &[u8]) -> Result<Option<Bytes>> {
    match find_file(sample, name).await? {
        Some(file) => read_all(&file).await.map(Some),
        None => Ok(None),
    }
}

/// Fails for the sample of an archive, which is empty only if its members have other extensions than
/// those asked for. A row's values may be null.
pub(super) async fn check_empty(sample: &Node) -> Result<()> {
    let Some(key) = sample.lookup(KEY_FILE).await? else {
        return Ok(());
    };
    let files = sample.list().await?;
    let files = Vec::from_iter(files.entries_from(0).map(|entry| printable(&entry.name)));
    let cause = format!(
        "the sample {} has none of them, but {}; add one of those",
        printable(&read_all(&key.node).await?),
        files.join(", ")
    );
    Err(Error::usage("files", cause))
}

async fn read_all(file: &Node) -> Result<Bytes> {
    file.read(FileRange::at(0, u64::MAX)).await
}

/// The file `name`, or else that of the column or the member's extension `name`.
async fn find_file(sample: &Node, name: &[u8]) -> Result<Option<Node>> {
    let extension = name.strip_prefix(b".").unwrap_or(name).to_ascii_lowercase();
    let others = [[name, b".txt"], [name, b".npy"], [b"sample.", &extension]].map(|it| it.concat());
    for name in [name].into_iter().chain(others.iter().map(|it| &it[..])) {
        if let Some(found) = sample.lookup(name).await?
            && found.node.kind().await? == Kind::File
        {
            return Ok(Some(found.node));
        }
    }
    Ok(None)
}

/// The name of each member of the sample's `row.json`, with its value as JSON.
async fn row(sample: &Node) -> Result<Vec<(String, Bytes)>> {
    let Some(file) = sample.lookup(ROW_JSON.as_bytes()).await? else {
        return Ok(Vec::new());
    };
    let text = read_all(&file.node).await?;
    let members = json_object::members(&text).into_iter().flatten();
    Ok(members.map(|it| (it.name, text.slice(it.value))).collect())
}

/// Text as it is and anything else as JSON. `None` for a null.
async fn value_in_row(sample: &Node, name: &[u8]) -> Result<Option<Bytes>> {
    let mut members = row(sample).await?.into_iter();
    let value = members.find(|(own, value)| own.as_bytes() == name && value != "null");
    Ok(value.map(|(_, json)| serde_json::from_slice::<String>(&json).map_or(json, Bytes::from)))
}

/// What [`read`] takes for `name`, among the `count` numbered samples of `folder`.
pub(super) async fn resolve(folder: &Node, count: u64, name: &[u8]) -> Result<Vec<u8>> {
    let mut known = BTreeSet::new();
    let mut latest = None;
    for index in probed_indexes(count) {
        let Some(found) = folder.lookup(&names::of_number(index)).await? else {
            break;
        };
        let sample = latest.insert(found.node);
        if let Some(file) = find_file(sample, name).await? {
            return with_blob_column(sample, name, &file).await;
        }
        known.extend(row(sample).await?.into_iter().map(|(name, _)| name));
        if known.contains(&*String::from_utf8_lossy(name)) {
            return Ok([ROW_JSON.as_bytes(), name].join(&b'/'));
        }
    }
    let Some(sample) = latest else {
        return Ok(name.to_vec());
    };
    // A listing reads every column, so it waits until the name is known to be wrong.
    let files = sample.list().await?;
    known.extend(files.entries_from(0).map(|entry| printable(&entry.name)));
    let name = printable(name);
    let probed = probed_indexes(count).count() as u64;
    let nearest = suggestion(&name, &known);
    let cause = format!("none of {} samples has {name}{nearest}", grouped(probed));
    Err(Error::usage("files", cause))
}

/// `name`, held by its column if `file` is a blob. Its extension varies from row to row.
async fn with_blob_column(sample: &Node, name: &[u8], file: &Node) -> Result<Vec<u8>> {
    if let Some(dot @ 1..) = name.iter().rposition(|&byte| byte == b'.')
        && let Some(column) = sample.lookup(&name[..dot]).await?
        && read_all(&column.node).await? == read_all(file).await?
    {
        return Ok([&name[..dot], name].join(&b'/'));
    }
    Ok(name.to_vec())
}
