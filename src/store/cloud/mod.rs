//! Object stores over HTTP: S3 and the stores that speak its protocol, Google's, and Azure's.
//!
//! Requests are built here and go through `object_store`'s signers and HTTP client. Its own listings
//! fail a whole page on one odd key and drop the slash of a folder marker, and its errors hide the
//! status and code that say whether to try again.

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

use self::response::Refusal;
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

    /// Says whether there were credentials to sign with.
    async fn sign(&self, request: &mut HttpRequest, subject: &str) -> Result<bool>;

    /// For credentials that may be slow to come.
    async fn log_in(&self, _subject: &str) -> Result<()> {
        Ok(())
    }

    /// What credentials need, for a message.
    fn permissions(&self) -> &'static str;

    /// The headers of a PUT that must not replace anything.
    fn only_if_absent(&self) -> &'static [(&'static str, &'static str)];

    /// What follows the bucket's URL. The arguments are encoded.
    fn list_target(&self, prefix: &str, page: Option<&str>) -> String {
        listing::target(prefix, page)
    }

    fn parse_listing(&self, xml: &[u8], root: &str) -> Result<Page, String> {
        listing::parse(xml, root)
    }

    /// Corrects its settings by `refusal`. If that makes another try worthwhile, says what was wrong.
    async fn on_error(&self, _refusal: &Refusal) -> Option<String> {
        None
    }
}

pub(super) struct Cloud {
    client: HttpClient,
    service: Box<dyn Service>,
    /// The bucket as users write it.
    name: String,
    /// Empty, or ends in a slash.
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

    /// Gets credentials, which takes as long as a person does if a helper program asks one.
    pub(super) async fn log_in(&self, source: &str) -> Result<()> {
        self.service.log_in(source).await
    }

    /// Finds out whether `path`, which it was made from, is a folder or an object.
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
            return Ok((Box::new(self), Root::Folder(page)));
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

    /// A GET of `target` in the bucket, or with a `body` a PUT, on behalf of `subject`. Returns only a
    /// success.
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
        let refusal = Refusal::read(response).await;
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

/// The token of a provider whose credentials `object_store` finds. A failure may be the token service's.
fn no_token(subject: &str, error: &object_store::Error, remedy: &str) -> Error {
    let cause = format!(
        "cannot get credentials ({}); {remedy}, or pass --no-sign-request",
        root_cause(error)
    );
    Error::unavailable(subject, cause)
}

/// Retrying is ours, so that it keeps to `--retry-for`.
fn no_retries() -> object_store::RetryConfig {
    object_store::RetryConfig {
        max_retries: 0,
        ..Default::default()
    }
}

fn cut_off(subject: &str, error: &HttpError) -> Error {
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
        let xml = body.bytes().await.map_err(|e| cut_off(&subject, &e))?;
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
            // A failed condition means that another task has made it.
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
        Ok(body.map_err(move |error| cut_off(&url, &error)).boxed())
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
