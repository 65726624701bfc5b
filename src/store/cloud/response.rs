//! Maps a cloud store's error responses to errors.

use std::sync::LazyLock;

use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode, Uri};
use object_store::client::HttpResponse;
use percent_encoding::percent_decode_str;
use regex::Regex;
use serde::Deserialize;

use super::s3_address::is_region;
use crate::error::{Error, ErrorKind};
use crate::store::http::{Call, header, meaning_of};

/// Enough for AWS's account of which policy denies what.
const LONGEST_REASON: usize = 500;
/// Some stores, and KMS behind S3, send these with the status 400.
const PASSING_FAULTS: [&str; 12] = [
    "BandwidthLimitExceeded",
    "ConditionalRequestConflict",
    "InternalError",
    "KMS.ThrottlingException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestTimeout",
    "SlowDown",
    "Throttling",
    "ThrottlingException",
    "TooManyRequests",
    "TooManyRequestsException",
];

/// A token, a key's id or a signature, in an `Authorization` header or a query.
static SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"Credential=([^/]+)|(?:Bearer |Signature=|SharedKey [^:]*:|\bsig=)([^,&\s]+)";
    Regex::new(pattern).expect("it is valid")
});

/// An HTTP error response.
pub(super) struct ErrorResponse {
    status: StatusCode,
    document: ErrorDocument,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ErrorDocument {
    code: String,
    message: String,
    /// Google's message is generic, and this has the reason.
    details: Option<String>,
    region: Option<String>,
}

impl ErrorResponse {
    /// `sent` is the signed request's address and headers, which a store may quote.
    pub(super) async fn read(
        call: &Call<'_>,
        sent: &(Uri, HeaderMap),
        response: HttpResponse,
    ) -> Self {
        let status = response.status();
        let headers = response.headers();
        let region = header(headers, "x-amz-bucket-region").map(str::to_owned);
        let xml = call.read_error(response).await;
        let mut document: ErrorDocument = quick_xml::de::from_reader(&xml[..]).unwrap_or_default();
        document.region = region.or(document.region);
        let reason = document.details.take().unwrap_or(document.message);
        // Azure's further lines have only the request's id and time.
        let reason = without_secrets(reason.lines().next().unwrap_or_default(), &sent.0, &sent.1);
        document.message = reason.trim().chars().take(LONGEST_REASON).collect();
        Self { status, document }
    }

    /// The bucket's real region, if the request failed because it was sent to the region `asked`.
    pub(super) fn other_region(&self, asked: &str) -> Option<&str> {
        let region = self.document.region.as_deref()?;
        let is_misdirected = matches!(self.status.as_u16(), 301 | 307 | 400);
        (is_misdirected && region != asked && is_region(region)).then_some(region)
    }

    fn is_expiry(&self) -> bool {
        matches!(
            &*self.document.code,
            "ExpiredToken" | "TokenRefreshRequired"
        )
    }

    /// Whether the credentials themselves were refused, and not what they asked for.
    pub(super) fn rejects_credentials(&self) -> bool {
        let codes = [
            "InvalidAccessKeyId",
            "InvalidToken",
            "SignatureDoesNotMatch",
            "AuthenticationFailed",
        ];
        self.status == StatusCode::UNAUTHORIZED
            || self.is_expiry()
            || codes.contains(&&*self.document.code)
    }

    /// `permissions` describes what the credentials need, and is `None` for an unsigned request.
    pub(super) fn into_error(self, subject: &str, permissions: Option<&str>) -> Error {
        use ErrorKind::{Denied, NotFound, Refused, Stale, Unavailable};
        let ErrorDocument { code, message, .. } = &self.document;
        let (kind, meaning) = match (self.status.as_u16(), &**code) {
            _ if self.is_expiry() => (Unavailable, "the credentials have expired; renew them"),
            (_, code) if PASSING_FAULTS.contains(&code) => meaning_of(503),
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
            (_, "PathStyleRequestNotAllowed" | "SecondLevelDomainForbidden") => (
                Refused,
                "the store wants the bucket in the host's name; pass --addressing virtual",
            ),
            (status @ (401 | 403), _) => match permissions {
                None => (
                    Denied,
                    "access is denied without credentials; leave out --no-sign-request",
                ),
                // The store has named what is missing, which may be another service's permission.
                Some(_) if message.contains("not authorized to perform: ") => meaning_of(status),
                Some(needed) => (
                    Denied,
                    &*format!("access is denied; the credentials need {needed}"),
                ),
            },
            (404, "NoSuchKey" | "BlobNotFound") | (409, "BlobAlreadyExists") => {
                (Stale, "was replaced or deleted")
            }
            (status, _) => match meaning_of(status) {
                (NotFound, _) => (NotFound, "not found; check the bucket and --endpoint-url"),
                (Refused, _) => (
                    Refused,
                    "the store refused the request; check --endpoint-url, --region and --addressing",
                ),
                other => other,
            },
        };
        let status = format!("HTTP {} {code}", self.status.as_u16());
        let separator = if message.is_empty() { "" } else { ": " };
        let cause = format!("{meaning} ({}{separator}{message})", status.trim_end());
        Error::new(kind, subject, cause)
    }
}

fn without_secrets(text: &str, uri: &Uri, headers: &HeaderMap) -> String {
    let places = [header(headers, AUTHORIZATION), uri.query()]
        .into_iter()
        .flatten();
    let found = places.flat_map(|place| {
        SECRET
            .captures_iter(place)
            .map(|found| found.extract::<1>().1[0])
    });
    let secrets = header(headers, "x-amz-security-token")
        .into_iter()
        .chain(found);
    secrets.fold(text.to_owned(), |text, secret| {
        (text.replace(secret, "…")).replace(&*percent_decode_str(secret).decode_utf8_lossy(), "…")
    })
}
