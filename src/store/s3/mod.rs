//! S3 and the stores that speak its protocol.
//!
//! Requests are built here and go through `object_store`'s signer and HTTP client. Its own listing
//! fails a whole page on one odd key and drops the slash of a folder marker, and its errors hide the
//! status and code that say whether to try again.

mod credentials;
mod listing;
mod response;

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http::header::{CONTENT_LENGTH, IF_MATCH, IF_NONE_MATCH, RANGE, USER_AGENT};
use http::{HeaderName, Method, Request};
use object_store::aws::AwsAuthorizer;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequestBody, HttpResponse, ReqwestConnector,
};
use object_store::{Certificate, ClientOptions};
use parking_lot::RwLock;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use self::credentials::{Credentials, Settings};
use super::{Backend, Body, Object, Page, Root, first_list};
use crate::error::{Error, ErrorKind, Result, root_cause};
use crate::range::ObjectRange;
use crate::stats::Stats;

/// Everything but the characters that Signature Version 4 leaves as they are.
const QUERY_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const PATH_ESCAPES: &AsciiSet = &QUERY_ESCAPES.remove(b'/');

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection that stays silent this long is given up for a new one.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);
/// S3 closes idle connections after about 20 seconds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Default)]
pub(crate) struct S3Options {
    pub(crate) endpoint_url: Option<String>,
    pub(crate) region: Option<String>,
    pub(crate) profile: Option<String>,
    pub(crate) no_sign_request: bool,
    pub(crate) requester_pays: bool,
}

pub(super) struct S3 {
    client: HttpClient,
    credentials: Option<Credentials>,
    /// `None` is AWS itself.
    endpoint: Option<String>,
    /// Corrected when the store says that the bucket is elsewhere.
    region: RwLock<String>,
    requester_pays: bool,
    bucket: String,
    /// Empty, or ends in a slash.
    root: String,
}

/// `path` is what follows `s3://`.
pub(super) async fn open(
    path: &str,
    options: &S3Options,
    stats: &Arc<Stats>,
) -> Result<(Box<dyn Backend>, Root)> {
    let mut s3 = S3::new(path, options).await?;
    let key = path.split_once('/').map_or("", |(_, key)| key);
    let page = first_list(&s3, "", stats).await?;
    if s3.root.is_empty()
        || !page.objects.is_empty()
        || !page.folders.is_empty()
        || page.next.is_some()
    {
        return Ok((Box::new(s3), Root::Folder(page)));
    }
    let (parent, name) = key.rsplit_once('/').unwrap_or(("", key));
    s3.root = as_folder(parent);
    let page = first_list(&s3, name, stats).await?;
    if page.objects.iter().any(|(key, _)| key == name) {
        return Ok((Box::new(s3), Root::Object(name.to_owned())));
    }
    let cause = "no object has this name or lies under it; check the prefix";
    Err(Error::not_found(format!("s3://{path}"), cause))
}

fn as_folder(path: &str) -> String {
    if path.is_empty() {
        String::new()
    } else {
        format!("{path}/")
    }
}

fn client(endpoint: Option<&str>) -> Result<HttpClient> {
    let plain_http = endpoint.is_some_and(|url| url.starts_with("http://"));
    let mut options = ClientOptions::new()
        .with_allow_http(plain_http)
        // Loading them takes longer than the rest of a mount.
        .with_no_system_certificates(plain_http)
        // The overall timeout would count the time that a long body takes.
        .with_timeout_disabled()
        .with_connect_timeout(CONNECT_TIMEOUT)
        .with_read_timeout(SILENCE_TIMEOUT)
        .with_pool_idle_timeout(IDLE_TIMEOUT);
    if let Some(path) = std::env::var_os("AWS_CA_BUNDLE").filter(|_| !plain_http) {
        let unreadable = |cause: String| Error::usage("AWS_CA_BUNDLE", cause);
        let pem = std::fs::read(path).map_err(|error| unreadable(error.to_string()))?;
        let bundle = Certificate::from_pem_bundle(&pem);
        for certificate in bundle.map_err(|error| unreadable(root_cause(&error)))? {
            options = options.with_root_certificate(certificate);
        }
    }
    ReqwestConnector::default()
        .connect(&options)
        .map_err(|error| Error::usage("the HTTP client", root_cause(&error)))
}

impl S3 {
    /// Rooted at `path`, which is what follows `s3://`. Makes no request to the store.
    pub(super) async fn new(path: &str, options: &S3Options) -> Result<Self> {
        let source = format!("s3://{path}");
        let (bucket, key) = path.split_once('/').unwrap_or((path, ""));
        let is_bucket_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        if bucket.is_empty() || !bucket.chars().all(is_bucket_name) {
            let cause = "names no bucket; write s3://BUCKET/PREFIX";
            return Err(Error::usage(source, cause));
        }
        let folder = key.trim_end_matches('/');
        if folder.split('/').any(|part| part == "." || part == "..") {
            return Err(Error::usage(source, "a prefix cannot have . or .. in it"));
        }
        let settings = Settings::load(options).await?;
        Ok(Self {
            client: client(settings.endpoint.as_deref())?,
            credentials: settings.credentials,
            endpoint: settings.endpoint,
            region: RwLock::new(settings.region),
            requester_pays: options.requester_pays,
            bucket: bucket.to_owned(),
            root: as_folder(folder),
        })
    }

    fn target(&self, key: &str) -> String {
        utf8_percent_encode(&format!("/{}{key}", self.root), PATH_ESCAPES).to_string()
    }

    fn bucket_url(&self, region: &str) -> String {
        let bucket = &self.bucket;
        let domain = if region.starts_with("cn-") {
            "amazonaws.com.cn"
        } else {
            "amazonaws.com"
        };
        match &self.endpoint {
            Some(endpoint) => format!("{endpoint}/{bucket}"),
            // S3's certificate covers no host name with more dots in it.
            None if bucket.contains(['.', '_']) => format!("https://s3.{region}.{domain}/{bucket}"),
            None => format!("https://{bucket}.s3.{region}.{domain}"),
        }
    }

    /// A GET of `target` in the bucket, or with a `body` a PUT, on behalf of `subject`. Returns only a
    /// success.
    async fn send(
        &self,
        subject: &str,
        target: &str,
        headers: &[(HeaderName, String)],
        body: Option<Bytes>,
    ) -> Result<HttpResponse> {
        let region = self.region.read().clone();
        let base = self.bucket_url(&region);
        let mut request = Request::builder()
            .method(if body.is_some() {
                Method::PUT
            } else {
                Method::GET
            })
            .uri(format!("{base}{target}"))
            .header(USER_AGENT, concat!("shardfs/", env!("CARGO_PKG_VERSION")));
        for (name, value) in headers {
            request = request.header(name, value);
        }
        let mut request = request
            .body(body.map_or_else(HttpRequestBody::empty, HttpRequestBody::from))
            .map_err(|error| Error::usage(subject, format!("cannot be requested: {error}")))?;
        if let Some(credentials) = &self.credentials {
            AwsAuthorizer::new(&*credentials.current(subject).await?, "s3", &region)
                .with_request_payer(self.requester_pays)
                .try_authorize(&mut request, None)
                .map_err(|error| Error::denied(subject, root_cause(&error)))?;
        }
        let response = self.client.execute(request).await.map_err(|error| {
            let cause = format!(
                "cannot reach {base} ({}); check --endpoint-url and the network",
                root_cause(&error)
            );
            Error::unavailable(subject, cause)
        })?;
        if response.status().is_success() {
            return Ok(response);
        }

        let refusal = response::Refusal::read(response).await;
        if let Some(actual) = refusal.other_region(&region) {
            actual.clone_into(&mut self.region.write());
            let cause = format!("the bucket is in {actual}; pass --region {actual}");
            return Err(Error::unavailable(subject, cause));
        }
        if let Some(credentials) = self.credentials.as_ref().filter(|_| refusal.is_expiry()) {
            credentials.forget().await;
        }
        Err(refusal.into_error(subject, self.credentials.is_some()))
    }
}

fn cut_off(subject: &str, error: &HttpError) -> Error {
    let cause = format!("the connection broke ({})", root_cause(error));
    Error::unavailable(subject, cause)
}

#[async_trait]
impl Backend for S3 {
    fn url(&self, key: &str) -> String {
        format!("s3://{}/{}{key}", self.bucket, self.root)
    }

    fn endpoint(&self) -> &str {
        self.endpoint.as_deref().unwrap_or("aws")
    }

    async fn list(&self, prefix: &str, page: Option<&str>) -> Result<Page> {
        let subject = self.url(prefix);
        let prefix = format!("{}{prefix}", self.root);
        // XML cannot carry every byte that a key can, hence the encoding.
        let mut target = format!(
            "/?list-type=2&delimiter=%2F&encoding-type=url&prefix={}",
            utf8_percent_encode(&prefix, QUERY_ESCAPES)
        );
        if let Some(token) = page {
            let token = utf8_percent_encode(token, QUERY_ESCAPES);
            let _ = write!(target, "&continuation-token={token}");
        }
        let body = self.send(&subject, &target, &[], None).await?.into_body();
        let xml = body.bytes().await.map_err(|e| cut_off(&subject, &e))?;
        listing::parse(&xml, &self.root).map_err(|cause| Error::refused(subject, cause))
    }

    async fn create(&self, key: &str, bytes: Bytes) -> Result<()> {
        let headers = [
            (IF_NONE_MATCH, "*".to_owned()),
            (CONTENT_LENGTH, bytes.len().to_string()),
        ];
        match self
            .send(&self.url(key), &self.target(key), &headers, Some(bytes))
            .await
        {
            // A failed condition means that another task has made it.
            Err(error) if error.kind() != ErrorKind::Stale => Err(error),
            _ => Ok(()),
        }
    }

    async fn get(&self, object: &Object, range: ObjectRange) -> Result<Body> {
        let target = self.target(&object.key);
        let mut headers = vec![(RANGE, format!("bytes={}-{}", range.start, range.end - 1))];
        if !object.version.etag.is_empty() {
            headers.push((IF_MATCH, format!("\"{}\"", object.version.etag)));
        }
        let response = match self.send(&object.url, &target, &headers, None).await {
            Err(error) if error.kind() == ErrorKind::Stale => Err(object.replaced()),
            other => other,
        }?;
        response::check_range(&response, object, range)?;
        let url = object.url.clone();
        let body = response.into_body().bytes_stream();
        Ok(body.map_err(move |error| cut_off(&url, &error)).boxed())
    }
}
