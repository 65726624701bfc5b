//! Object stores over HTTP: S3 and S3-compatible stores, Google Cloud Storage and Azure Blobs.
//!
//! Requests are built here, and use only `object_store`'s signers and HTTP client. That crate's
//! listings fail a whole page on one unusual key and drop the slash of a folder marker. Its errors
//! also hide the HTTP status and error code, which decide whether to retry.

mod aws_settings;
mod azure;
mod google;
mod listing;
mod response;
mod s3;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http::header::USER_AGENT;
use http::{Method, Request};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpRequestBody, HttpResponse,
    ReqwestConnector,
};
use object_store::{Certificate, ClientOptions};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use self::response::ErrorResponse;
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
/// A connection that receives nothing for this long is dropped, and the request retried.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long idle connections are pooled. S3 closes them after about 20 seconds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Default)]
pub(crate) struct CloudOptions {
    pub(crate) endpoint_url: Option<String>,
    pub(crate) region: Option<String>,
    pub(crate) profile: Option<String>,
    pub(crate) no_sign_request: bool,
    pub(crate) requester_pays: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Provider {
    S3,
    Google,
    Azure,
}

impl Provider {
    fn scheme(self) -> &'static str {
        match self {
            Self::S3 => "s3",
            Self::Google => "gs",
            Self::Azure => "az",
        }
    }
}

/// What differs between providers, for one bucket.
#[async_trait]
trait Service: Send + Sync {
    /// Tells apart stores that have buckets of the same name.
    fn endpoint(&self) -> &str;

    fn bucket_url(&self) -> String;

    /// Signs `request`. Returns `false` if requests are sent unsigned.
    async fn sign(&self, request: &mut HttpRequest, subject: &str) -> Result<bool>;

    /// Loads credentials ahead of the first request, for providers where that can be slow.
    async fn log_in(&self, _subject: &str) -> Result<()> {
        Ok(())
    }

    /// The permissions that the credentials need, for error messages.
    fn permissions(&self) -> &'static str;

    /// The headers of a PUT that must not replace anything.
    fn only_if_absent(&self) -> &'static [(&'static str, &'static str)];

    /// The path and query of a list request, after the bucket's URL. The arguments are already
    /// percent-encoded.
    fn list_target(&self, prefix: &str, page: Option<&str>) -> String {
        listing::target(prefix, page)
    }

    fn parse_listing(&self, xml: &[u8], root: &str) -> Result<Page, String> {
        listing::parse(xml, root)
    }

    /// Updates settings, such as the region, from an error response. If that makes a retry
    /// worthwhile, returns what was wrong.
    async fn on_error(&self, _refusal: &ErrorResponse) -> Option<String> {
        None
    }
}

pub(super) struct Cloud {
    client: HttpClient,
    service: Box<dyn Service>,
    /// The bucket as users write it.
    name: String,
    /// The key prefix of the source: empty, or ending in a slash.
    root: String,
}

fn as_folder(path: &str) -> String {
    if path.is_empty() {
        String::new()
    } else {
        format!("{path}/")
    }
}

fn client(bucket_url: &str) -> Result<HttpClient> {
    let plain_http = bucket_url.starts_with("http://");
    let mut options = ClientOptions::new()
        .with_allow_http(plain_http)
        // Plain HTTP needs no certificates, and loading them takes longer than the rest of
        // mounting.
        .with_no_system_certificates(plain_http)
        // An overall timeout would also abort long downloads that are making progress.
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

impl Cloud {
    /// Rooted at `path`, which is what follows the scheme. Makes no request to the store.
    pub(super) async fn new(
        provider: Provider,
        path: &str,
        options: &CloudOptions,
    ) -> Result<Self> {
        let scheme = provider.scheme();
        let (source, (bucket, key)) = (
            format!("{scheme}://{path}"),
            path.split_once('/').unwrap_or((path, "")),
        );
        let is_bucket_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        if bucket.is_empty() || !bucket.chars().all(is_bucket_name) {
            let cause = format!("names no bucket; write {scheme}://BUCKET/PREFIX");
            return Err(Error::usage(source, cause));
        }
        let folder = key.trim_end_matches('/');
        if folder.split('/').any(|part| part == "." || part == "..") {
            return Err(Error::usage(source, "a prefix cannot have . or .. in it"));
        }
        let service: Box<dyn Service> = match provider {
            Provider::S3 => Box::new(s3::S3::new(bucket, options).await?),
            _ if options.requester_pays => {
                return Err(Error::usage("--requester-pays", "works only with s3://"));
            }
            Provider::Google => Box::new(google::Google::new(bucket, options)?),
            Provider::Azure => Box::new(azure::Azure::new(bucket, options)?),
        };
        Ok(Self {
            client: client(&service.bucket_url())?,
            service,
            name: format!("{scheme}://{bucket}"),
            root: as_folder(folder),
        })
    }

    /// Loads credentials. This can take long, because a credential helper may prompt the user.
    pub(super) async fn log_in(&self, source: &str) -> Result<()> {
        self.service.log_in(source).await
    }

    /// Finds out whether `path`, as passed to [`Self::new`], is a folder or an object.
    pub(super) async fn open(
        mut self,
        source: &str,
        path: &str,
        stats: &Arc<Stats>,
    ) -> Result<(Box<dyn Backend>, Root)> {
        let key = path.split_once('/').map_or("", |(_, key)| key);
        let page = first_list(&self, "", stats).await?;
        if self.root.is_empty()
            || !page.objects.is_empty()
            || !page.folders.is_empty()
            || page.next.is_some()
        {
            return Ok((Box::new(self), Root::Folder(Some(page))));
        }
        let (parent, name) = key.rsplit_once('/').unwrap_or(("", key));
        self.root = as_folder(parent);
        let page = first_list(&self, name, stats).await?;
        if page.objects.iter().any(|(key, _)| key == name) {
            return Ok((Box::new(self), Root::Object(name.to_owned())));
        }
        Err(Error::not_found(
            source,
            "no object has this name or lies under it; check the prefix",
        ))
    }

    fn target(&self, key: &str) -> String {
        utf8_percent_encode(&format!("/{}{key}", self.root), PATH_ESCAPES).to_string()
    }

    /// Sends a GET for `target` in the bucket, or a PUT if there is a `body`. Any status but
    /// success becomes an error that names `subject`.
    async fn send(
        &self,
        subject: &str,
        target: &str,
        headers: &[(&str, &str)],
        body: Option<Bytes>,
    ) -> Result<HttpResponse> {
        let base = self.service.bucket_url();
        let mut request = Request::builder()
            .method(if body.is_some() {
                Method::PUT
            } else {
                Method::GET
            })
            .uri(format!("{base}{target}"))
            .header(USER_AGENT, concat!("shardfs/", env!("CARGO_PKG_VERSION")));
        for &(name, value) in headers {
            request = request.header(name, value);
        }
        let mut request = request
            .body(body.map_or_else(HttpRequestBody::empty, HttpRequestBody::from))
            .map_err(|error| Error::usage(subject, format!("cannot be requested: {error}")))?;
        let is_signed = self.service.sign(&mut request, subject).await?;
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
        let refusal = ErrorResponse::read(response).await;
        Err(match self.service.on_error(&refusal).await {
            Some(cause) => Error::unavailable(subject, cause),
            None => refusal.into_error(subject, is_signed.then(|| self.service.permissions())),
        })
    }
}

fn checked_endpoint(url: &str) -> Result<String> {
    let is_usable = |uri: http::Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.query().is_none()
            && uri.authority().is_some_and(|authority| {
                let after_host = authority.as_str().strip_prefix(authority.host());
                !authority.host().is_empty()
                    && (after_host == Some("")
                        || (after_host.is_some() && authority.port().is_some()))
            })
    };
    if url.parse().is_ok_and(is_usable) {
        return Ok(url.trim_end_matches('/').to_owned());
    }
    // The URL is not repeated, since it may hold a password.
    let cause = "must be http://HOST[:PORT] or https://HOST[:PORT]";
    Err(Error::usage("--endpoint-url", cause))
}

/// The error for a failure to get a token through `object_store`. It is retryable, because the
/// token service may be down only briefly.
fn no_token(subject: &str, error: &object_store::Error, remedy: &str) -> Error {
    let cause = format!(
        "cannot get credentials ({}); {remedy}, or pass --no-sign-request",
        root_cause(error)
    );
    Error::unavailable(subject, cause)
}

/// Disables `object_store`'s retries, so that only ours apply and `--retry-for` is respected.
fn no_retries() -> object_store::RetryConfig {
    object_store::RetryConfig {
        max_retries: 0,
        ..Default::default()
    }
}

fn connection_broke(subject: &str, error: &HttpError) -> Error {
    let cause = format!("the connection broke ({})", root_cause(error));
    Error::unavailable(subject, cause)
}

#[async_trait]
impl Backend for Cloud {
    fn url(&self, key: &str) -> String {
        format!("{}/{}{key}", self.name, self.root)
    }

    fn endpoint(&self) -> &str {
        self.service.endpoint()
    }

    async fn list(&self, prefix: &str, page: Option<&str>) -> Result<Page> {
        let (subject, encode) = (self.url(prefix), |text: &str| {
            utf8_percent_encode(text, QUERY_ESCAPES).to_string()
        });
        let prefix = encode(&format!("{}{prefix}", self.root));
        let target = self
            .service
            .list_target(&prefix, page.map(encode).as_deref());
        let body = self.send(&subject, &target, &[], None).await?.into_body();
        let xml = body
            .bytes()
            .await
            .map_err(|e| connection_broke(&subject, &e))?;
        self.service
            .parse_listing(&xml, &self.root)
            .map_err(|cause| Error::refused(subject, cause))
    }

    async fn create(&self, key: &str, bytes: Bytes) -> Result<()> {
        let len = bytes.len().to_string();
        let headers = [self.service.only_if_absent(), &[("content-length", &len)]].concat();
        match self
            .send(&self.url(key), &self.target(key), &headers, Some(bytes))
            .await
        {
            // A failed precondition means that another task has already created the object.
            Err(error) if error.kind() != ErrorKind::Stale => Err(error),
            _ => Ok(()),
        }
    }

    async fn get(&self, object: &Object, range: ObjectRange) -> Result<Body> {
        let (bytes, etag) = (
            format!("bytes={}-{}", range.start, range.end - 1),
            format!("\"{}\"", object.version.etag),
        );
        let mut headers = vec![("range", &*bytes)];
        if !object.version.etag.is_empty() {
            headers.push(("if-match", &etag));
        }
        let response = match self
            .send(&object.url, &self.target(&object.key), &headers, None)
            .await
        {
            Err(error) if error.kind() == ErrorKind::Stale => Err(object.replaced()),
            other => other,
        }?;
        response::check_range(&response, object, range)?;
        let url = object.url.clone();
        let body = response.into_body().bytes_stream();
        Ok(body
            .map_err(move |error| connection_broke(&url, &error))
            .boxed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_a_scheme_a_host_and_perhaps_a_port() {
        for good in [
            "http://127.0.0.1:9000",
            "https://s3.example",
            "http://[::1]:9",
        ] {
            assert_eq!(checked_endpoint(&format!("{good}/")).unwrap(), good);
        }
        for bad in [
            "localhost:9000",
            "ftp://x",
            "http://",
            "http://x:99999",
            "http://u:p@x",
        ] {
            assert!(checked_endpoint(bad).is_err(), "{bad}");
        }
    }
}
