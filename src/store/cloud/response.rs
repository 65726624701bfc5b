//! Maps error responses to errors, and checks that successful responses match the request.

use chrono::{DateTime, Utc};
use futures_util::StreamExt;
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, ETAG, LAST_MODIFIED};
use http::{HeaderMap, StatusCode};
use object_store::client::HttpResponse;
use serde::Deserialize;

use super::aws_settings::is_region;
use super::listing::bare_etag;
use crate::error::{Error, ErrorKind, Result};
use crate::range::ObjectRange;
use crate::store::{Object, Version};

/// The most that is read of an error response's body. S3's error documents are far smaller.
const ERROR_BODY_LIMIT: usize = 64 * 1024;

/// An HTTP error response.
pub(super) struct ErrorResponse {
    status: StatusCode,
    document: ErrorDocument,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ErrorDocument {
    code: String,
    region: Option<String>,
}

fn header(headers: &HeaderMap, name: impl http::header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

impl ErrorResponse {
    pub(super) async fn read(response: HttpResponse) -> Self {
        let (head, body) = response.into_parts();
        let (mut body, mut xml) = (body.bytes_stream(), Vec::new());
        while xml.len() < ERROR_BODY_LIMIT
            && let Some(Ok(bytes)) = body.next().await
        {
            xml.extend_from_slice(&bytes);
        }
        let mut document: ErrorDocument = quick_xml::de::from_reader(&xml[..]).unwrap_or_default();
        if let Some(region) = header(&head.headers, "x-amz-bucket-region") {
            document.region = Some(region.to_owned());
        }
        Self {
            status: head.status,
            document,
        }
    }

    /// The bucket's real region, if the request failed because it was sent to the region `asked`.
    pub(super) fn other_region(&self, asked: &str) -> Option<&str> {
        let region = self.document.region.as_deref()?;
        let is_misdirected = matches!(self.status.as_u16(), 301 | 307 | 400);
        (is_misdirected && region != asked && is_region(region)).then_some(region)
    }

    pub(super) fn is_expiry(&self) -> bool {
        matches!(
            &*self.document.code,
            "ExpiredToken" | "TokenRefreshRequired"
        )
    }

    /// `permissions` describes what the credentials need, and is `None` for an unsigned request.
    pub(super) fn into_error(self, subject: &str, permissions: Option<&str>) -> Error {
        use ErrorKind::{Denied, NotFound, Refused, Stale, Unavailable};
        let code = &*self.document.code;
        let denial = match permissions {
            Some(permissions) => format!("access is denied; the credentials need {permissions}"),
            None => "access is denied without credentials; leave out --no-sign-request".to_owned(),
        };
        let (kind, meaning) = match (self.status.as_u16(), code) {
            _ if self.is_expiry() => (Unavailable, "the credentials have expired; renew them"),
            (_, "NoSuchBucket" | "ContainerNotFound") => {
                (NotFound, "no such bucket; check its name and the endpoint")
            }
            (_, "InvalidAccessKeyId" | "InvalidToken" | "NotSignedUp") => (
                Denied,
                "the store does not know these credentials; check AWS_ACCESS_KEY_ID or --profile",
            ),
            (_, "SignatureDoesNotMatch") => (
                Denied,
                "the store refused the credentials; check AWS_SECRET_ACCESS_KEY or --profile",
            ),
            (_, "RequestTimeTooSkewed") => (Denied, "this machine's clock is wrong; set it"),
            (_, "InvalidObjectState" | "BlobArchived" | "BlobBeingRehydrated") => {
                (Denied, "the object is archived; restore it first")
            }
            (401 | 403, _) => (Denied, &*denial),
            (404, "NoSuchKey" | "BlobNotFound") | (409, "BlobAlreadyExists") | (412 | 416, _) => {
                (Stale, "was replaced or deleted")
            }
            (404, _) => (NotFound, "not found; check the bucket and --endpoint-url"),
            (408 | 429 | 500 | 502..=599, _)
            | (_, "RequestTimeout" | "ConditionalRequestConflict") => {
                (Unavailable, "the store is failing or overloaded")
            }
            _ => (
                Refused,
                "the store refused the request; check --endpoint-url and --region",
            ),
        };
        let status = format!("HTTP {} {code}", self.status.as_u16());
        Error::new(kind, subject, format!("{meaning} ({})", status.trim_end()))
    }
}

fn is_other_version(headers: &HeaderMap, listed: &Version) -> bool {
    if !listed.etag.is_empty() {
        return header(headers, ETAG).is_some_and(|etag| bare_etag(etag) != &*listed.etag);
    }
    let sent =
        header(headers, LAST_MODIFIED).and_then(|time| DateTime::parse_from_rfc2822(time).ok());
    sent.is_some_and(|sent| sent.timestamp() != DateTime::<Utc>::from(listed.modified).timestamp())
}

/// Catches stores and proxies that ignore `Range` or `If-Match`.
pub(super) fn check_range(
    response: &HttpResponse,
    object: &Object,
    range: ObjectRange,
) -> Result<()> {
    let headers = response.headers();
    if is_other_version(headers, &object.version) {
        return Err(object.replaced());
    }
    let wanted = format!("bytes {}-{}/{}", range.start, range.end - 1, object.size());
    let sent = match response.status() {
        StatusCode::PARTIAL_CONTENT => header(headers, CONTENT_RANGE).unwrap_or("no Content-Range"),
        _ if range == object.whole()
            && header(headers, CONTENT_LENGTH) == Some(&object.size().to_string()) =>
        {
            return Ok(());
        }
        _ => "the whole object",
    };
    if sent == wanted {
        return Ok(());
    }
    let cause = format!("asked for {wanted} and got {sent}; the store must honour Range");
    Err(Error::refused(object, cause))
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn in_a_store_with_no_etags_the_time_tells_versions_apart() {
        let [listed, later] = [1_500, 2_000].map(|millis| Version {
            size: 1,
            etag: "".into(),
            modified: SystemTime::UNIX_EPOCH + Duration::from_millis(millis),
        });
        let time = "Thu, 01 Jan 1970 00:00:01 GMT".parse().unwrap();
        let headers = HeaderMap::from_iter([(LAST_MODIFIED, time)]);
        assert!(!is_other_version(&headers, &listed));
        assert!(is_other_version(&headers, &later));
        assert_ne!(listed.mark(), later.mark());
    }
}
