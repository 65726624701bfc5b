//! Object store access: listings and version-pinned range requests, retried until they succeed or
//! the retry budget runs out.
//!
//! A [`Backend`] makes single attempts and reports which failures are transient. [`Store`] adds
//! retries, resumed downloads and request statistics.

mod cloud;
mod download;
mod local;
#[cfg(test)]
pub(crate) mod memory;
mod retry;

use std::borrow::Cow;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures_util::stream::BoxStream;
use serde::{Deserialize, Serialize};

pub(crate) use self::cloud::CloudOptions;
use self::cloud::{Cloud, Provider};
pub(crate) use self::download::Download;
use self::retry::{Backoff, Outages};
use crate::error::{Error, Result};
use crate::id::ContentId;
use crate::range::ObjectRange;
use crate::stats::Stats;

/// The retry budget for the first request. It is short because the user is waiting, and a wrong
/// endpoint is likelier than an outage.
const FIRST_CONTACT_RETRIES: Duration = Duration::from_secs(2);
/// The overall timeout for first contact, in case the endpoint accepts connections but never
/// responds.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(8);

/// One version of one object.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Object {
    pub(crate) id: ContentId,
    pub(crate) url: String,
    /// The path below the source.
    pub(crate) key: String,
    pub(crate) version: Version,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Version {
    pub(crate) size: u64,
    pub(crate) etag: Box<str>,
    #[serde(with = "as_date")]
    pub(crate) modified: SystemTime,
}

/// serde's own form of a `SystemTime` fails before 1970.
mod as_date {
    use serde::{Deserializer, Serializer};

    use super::{DateTime, Deserialize, Serialize, SystemTime, Utc};

    pub(super) fn serialize<S: Serializer>(time: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
        DateTime::<Utc>::from(*time).serialize(to)
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<SystemTime, D::Error> {
        DateTime::<Utc>::deserialize(from).map(Into::into)
    }
}

impl Version {
    /// Distinguishes versions of the same size: the ETag, or the modification time if the store has
    /// no ETags.
    pub(crate) fn mark(&self) -> Cow<'_, str> {
        match &*self.etag {
            "" => DateTime::<Utc>::from(self.modified)
                .timestamp_millis()
                .to_string()
                .into(),
            etag => etag.into(),
        }
    }
}

impl Object {
    pub(crate) fn size(&self) -> u64 {
        self.version.size
    }

    pub(crate) fn whole(&self) -> ObjectRange {
        ObjectRange::at(0, self.size())
    }

    fn replaced(&self) -> Error {
        Error::stale(
            self,
            "was replaced or deleted after it was listed; open it again",
        )
    }
}

impl fmt::Display for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.url)
    }
}

/// Part of a listing. Keys are paths below the source, as the store spells them.
#[derive(Clone, Default)]
pub(crate) struct Page {
    pub(crate) objects: Vec<(String, Version)>,
    /// The common prefixes, each with its trailing slash.
    pub(crate) folders: Vec<String>,
    /// The continuation token for the next page.
    pub(crate) next: Option<String>,
}

impl Page {
    /// The approximate memory used, in bytes.
    pub(crate) fn weight(&self) -> u64 {
        let objects = self
            .objects
            .iter()
            .map(|(key, version)| size_of::<(String, Version)>() + key.len() + version.etag.len());
        let folders = self
            .folders
            .iter()
            .map(|key| size_of::<String>() + key.len());
        objects.chain(folders).sum::<usize>() as u64
    }
}

pub(crate) type Body = BoxStream<'static, Result<Bytes>>;

/// A kind of store, rooted at one prefix. Failures of kind `Unavailable` are tried again.
#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// The URL or path of `key`, as shown to users.
    fn url(&self, key: &str) -> String;

    /// Distinguishes stores whose objects have the same URLs.
    fn endpoint(&self) -> &str;

    /// The objects and folders whose keys start with `prefix` and have no further slash.
    async fn list(&self, prefix: &str, page: Option<&str>) -> Result<Page>;

    /// Streams exactly `range` of this version of `object`, or fails.
    async fn get(&self, object: &Object, range: ObjectRange) -> Result<Body>;

    /// Creates the object atomically. An existing object is left unchanged.
    async fn create(&self, key: &str, bytes: Bytes) -> Result<()>;
}

/// What a source URL turned out to name.
pub(crate) enum Root {
    /// A folder, with the first page of its listing if that was fetched.
    Folder(Option<Page>),
    /// One object, by its name in the store's root folder.
    Object(String),
}

/// What [`Store::connect`] has found out about a source. A local path has its links resolved.
#[derive(Serialize, Deserialize)]
pub(crate) struct ResolvedSource {
    folder_url: String,
    object: Option<String>,
}

enum Location<'a> {
    Local(&'a Path),
    /// The provider, and the rest of the URL after `://`.
    Cloud(Provider, &'a str),
}

impl<'a> Location<'a> {
    fn of(url: &'a str) -> Result<Self> {
        let Some((scheme, path)) = url.split_once("://") else {
            return Ok(Self::Local(url.as_ref()));
        };
        // Errors leave out the URL, since it may contain a secret.
        let refuse = |cause: &str| Err(Error::usage(format!("{scheme}://…"), cause));
        let provider = match scheme {
            "file" => return Ok(Self::Local(path.as_ref())),
            "s3" | "s3a" => Provider::S3,
            "gs" | "gcs" => Provider::Google,
            "az" => Provider::Azure,
            _ => return refuse("is not supported; give s3://, gs://, az:// or a local folder"),
        };
        let query = path
            .split_once('?')
            .map_or("", |(_, query)| query)
            .to_ascii_lowercase();
        if path
            .split('/')
            .next()
            .is_some_and(|bucket| bucket.contains('@'))
            || query.contains("sig=")
            || query.contains("signature=")
        {
            return refuse(
                "has credentials in it, which the mount table would show; put them in the environment",
            );
        }
        Ok(Self::Cloud(provider, path))
    }
}

pub(crate) struct Store {
    backend: Box<dyn Backend>,
    retry_for: Duration,
    outages: Outages,
    stats: Arc<Stats>,
}

impl Store {
    pub(crate) fn new(backend: Box<dyn Backend>, retry_for: Duration, stats: Arc<Stats>) -> Self {
        Self {
            backend,
            retry_for,
            outages: Outages::default(),
            stats,
        }
    }

    /// Connects to `source`. Loading credentials may take long; after that, an unreachable store
    /// fails within seconds.
    pub(crate) async fn connect(
        source: &str,
        options: &CloudOptions,
        retry_for: Duration,
        stats: Arc<Stats>,
    ) -> Result<(Self, Root)> {
        let (backend, root) = match Location::of(source)? {
            Location::Local(path) => local::open(path, &stats).await?,
            Location::Cloud(provider, path) => {
                let cloud = Cloud::new(provider, path, options).await?;
                cloud.log_in(source).await?;
                let opened =
                    tokio::time::timeout(FIRST_CONTACT_TIMEOUT, cloud.open(source, path, &stats));
                opened.await.map_err(|_| {
                    let cause = format!(
                        "no answer in {} seconds; check --endpoint-url and the network",
                        FIRST_CONTACT_TIMEOUT.as_secs()
                    );
                    Error::unavailable(source, cause)
                })??
            }
        };
        Ok((Self::new(backend, retry_for, stats), root))
    }

    pub(crate) fn resolved(&self, root: &Root) -> ResolvedSource {
        ResolvedSource {
            folder_url: self.url(""),
            object: match root {
                Root::Folder(_) => None,
                Root::Object(name) => Some(name.clone()),
            },
        }
    }

    /// As [`Self::connect`], but makes no request, and so works while the store is down.
    pub(crate) async fn reconnect(
        source: ResolvedSource,
        options: &CloudOptions,
        retry_for: Duration,
        stats: Arc<Stats>,
    ) -> Result<(Self, Root)> {
        let backend = match Location::of(&source.folder_url)? {
            Location::Local(path) => local::reopen(path, &stats),
            Location::Cloud(provider, path) => Box::new(Cloud::new(provider, path, options).await?),
        };
        let root = source.object.map_or(Root::Folder(None), Root::Object);
        Ok((Self::new(backend, retry_for, stats), root))
    }

    /// Connects to a store for writing. It may be empty, and a local folder is created if missing.
    pub(crate) async fn connect_to_write(
        url: &str,
        options: &CloudOptions,
        retry_for: Duration,
    ) -> Result<Self> {
        let stats = Arc::<Stats>::default();
        let backend = match Location::of(url)? {
            Location::Local(path) => local::open_to_write(path, &stats)?,
            Location::Cloud(provider, path) => Box::new(Cloud::new(provider, path, options).await?),
        };
        first_list(&*backend, "", &stats).await?;
        Ok(Self::new(backend, retry_for, stats))
    }

    pub(crate) async fn create(&self, key: &str, bytes: Bytes) -> Result<()> {
        let mut backoff = Backoff::new(self.retry_for);
        while let Err(error) = self.backend.create(key, bytes.clone()).await {
            backoff.wait(error, &self.stats).await?;
        }
        Ok(())
    }

    pub(crate) fn stats(&self) -> &Stats {
        &self.stats
    }

    pub(crate) fn url(&self, key: &str) -> String {
        self.backend.url(key)
    }

    pub(crate) fn object(&self, key: String, version: Version) -> Object {
        let url = self.url(&key);
        let id = ContentId::of(self.backend.endpoint())
            .child(&url)
            .child(&*version.mark())
            .nth(version.size);
        Object {
            id,
            url,
            key,
            version,
        }
    }

    pub(crate) async fn list(&self, prefix: &str, page: Option<&str>) -> Result<Page> {
        let id = ContentId::of("listing").child(prefix);
        let retry_budget = self.outages.retry_budget(id, self.retry_for);
        let listed = list(&*self.backend, prefix, page, retry_budget, &self.stats).await;
        listed.inspect_err(|error| self.outages.note(id, error))
    }

    pub(crate) async fn bytes(&self, object: &Object, range: ObjectRange) -> Result<Bytes> {
        let (mut download, mut bytes) = (
            self.download(object, range),
            Vec::with_capacity(range.len() as usize),
        );
        while let Some(part) = download.next().await? {
            bytes.extend_from_slice(&part);
        }
        Ok(bytes.into())
    }

    pub(crate) fn download<'a>(&'a self, object: &'a Object, range: ObjectRange) -> Download<'a> {
        Download::new(self, object, range)
    }
}

async fn list(
    backend: &dyn Backend,
    prefix: &str,
    page: Option<&str>,
    retry_for: Duration,
    stats: &Stats,
) -> Result<Page> {
    let mut backoff = Backoff::new(retry_for);
    loop {
        stats.list_requests.add(1);
        match backend.list(prefix, page).await {
            Ok(page) => return Ok(page),
            Err(error) => backoff.wait(error, stats).await?,
        }
    }
}

/// Lists with a short retry budget, for use before the mount starts serving.
async fn first_list(backend: &dyn Backend, prefix: &str, stats: &Stats) -> Result<Page> {
    list(backend, prefix, None, FIRST_CONTACT_RETRIES, stats).await
}
