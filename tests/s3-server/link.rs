//! Everything between the client and the bucket: delay, a rate limit, faults and a log of requests.
//!
//! `PUT /_settings` takes [`Settings`] as JSON, and `GET /_requests` returns the log and clears it.
//! `GET /_requests/peek` leaves it as it is.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{IF_MATCH, RANGE};
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use s3s::Body;
use s3s::dto::StreamingBlob;
use s3s::service::S3Service;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

/// Few enough writes to cost little, and at 90 MB/s still one every 6 ms.
const CHUNK: usize = 512 * 1024;
/// A connection that was held up may catch up by this much, as a network's buffers would let it.
const BURST: Duration = Duration::from_millis(10);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    first_byte_ms: u64,
    bytes_per_second: Option<f64>,
    page_size: Option<usize>,
    faults: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    fault: Fault,
    /// The operation that it spoils.
    on: Operation,
    /// Lets this many pass before the first.
    #[serde(default)]
    skip: u64,
    /// Lets this many pass between two.
    #[serde(default)]
    spacing: u64,
    /// Without this it never ends.
    times: Option<u64>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Fault {
    Status(u16),
    StallMs(u64),
    /// Answers once the settings are next replaced.
    Hold,
    Reset,
    CutBody,
    IgnoreRange,
    IgnoreIfMatch,
    /// Answers with the range that starts at 0.
    WrongRange,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Operation {
    Get,
    List,
    Other,
}

#[derive(Serialize)]
struct Logged {
    operation: Operation,
    key: String,
    range: Option<String>,
    /// Whether it had `If-Match`.
    is_pinned: bool,
    /// Of the body, as far as it has been sent.
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct Link {
    settings: Mutex<Settings>,
    settings_replaced: Notify,
    log: Mutex<Vec<Arc<Mutex<Logged>>>>,
}

impl Rule {
    fn strikes(&mut self, operation: Operation) -> bool {
        if operation != self.on || self.times == Some(0) {
            return false;
        }
        if self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        self.skip = self.spacing;
        self.times = self.times.map(|times| times - 1);
        true
    }
}

impl Link {
    pub(crate) fn page_size(&self) -> usize {
        self.settings.lock().page_size.unwrap_or(1000)
    }

    pub(crate) async fn handle(
        self: Arc<Self>,
        service: S3Service,
        request: Request<Incoming>,
    ) -> io::Result<Response<Body>> {
        let mut request = request.map(Body::from);
        match request.uri().path() {
            "/_settings" => {
                let parts: Vec<Bytes> = request
                    .into_body()
                    .try_collect()
                    .await
                    .map_err(io::Error::other)?;
                *self.settings.lock() = serde_json::from_slice(&parts.concat())?;
                self.settings_replaced.notify_waiters();
                return Ok(Response::default());
            }
            "/_requests" => return as_json(&std::mem::take(&mut *self.log.lock())),
            "/_requests/peek" => return as_json(&self.log.lock()),
            _ => {}
        }

        let logged = self.record(&request);
        let operation = logged.lock().operation;
        let settings_replaced = self.settings_replaced.notified();
        let (delay, rate, fault) = {
            let mut settings = self.settings.lock();
            let fault = settings
                .faults
                .iter_mut()
                .find_map(|rule| rule.strikes(operation).then_some(rule.fault));
            (
                Duration::from_millis(settings.first_byte_ms),
                settings.bytes_per_second,
                fault,
            )
        };
        if !delay.is_zero() {
            sleep(delay).await;
        }
        match fault {
            Some(Fault::Status(status)) => {
                let mut response = Response::default();
                *response.status_mut() = StatusCode::from_u16(status).map_err(io::Error::other)?;
                return Ok(response);
            }
            Some(Fault::StallMs(stall)) => sleep(Duration::from_millis(stall)).await,
            Some(Fault::Hold) => settings_replaced.await,
            Some(Fault::Reset) => return Err(io::ErrorKind::ConnectionReset.into()),
            // The headers are signed, so they stay and the bucket is told to misread them.
            Some(Fault::IgnoreRange) => _ = request.extensions_mut().insert(Misreading::NoRange),
            Some(Fault::WrongRange) => {
                _ = request.extensions_mut().insert(Misreading::RangeFromStart)
            }
            Some(Fault::IgnoreIfMatch) => {
                _ = request.extensions_mut().insert(Misreading::NoIfMatch)
            }
            Some(Fault::CutBody) | None => {}
        }
        let response = service
            .call(request)
            .await
            .map_err(|error| io::Error::other(format!("{error:?}")))?;
        if operation != Operation::Get || !response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let mut parts: Vec<Bytes> = body.try_collect().await.map_err(io::Error::other)?;
        let bytes = parts.pop().unwrap_or_default();
        Ok(Response::from_parts(
            head,
            paced(bytes, rate, matches!(fault, Some(Fault::CutBody)), logged),
        ))
    }

    fn record(&self, request: &Request<Body>) -> Arc<Mutex<Logged>> {
        let key = request
            .uri()
            .path()
            .splitn(3, '/')
            .nth(2)
            .unwrap_or_default();
        let logged = Arc::new(Mutex::new(Logged {
            operation: match *request.method() {
                Method::GET if key.is_empty() => Operation::List,
                Method::GET => Operation::Get,
                _ => Operation::Other,
            },
            key: percent_decode_str(key).decode_utf8_lossy().into_owned(),
            range: request
                .headers()
                .get(RANGE)
                .and_then(|range| Some(range.to_str().ok()?.to_owned())),
            is_pinned: request.headers().contains_key(IF_MATCH),
            bytes: 0,
        }));
        self.log.lock().push(logged.clone());
        logged
    }
}

fn as_json(log: &[Arc<Mutex<Logged>>]) -> io::Result<Response<Body>> {
    let entries = log.iter().map(|entry| serde_json::to_value(&*entry.lock()));
    let entries: Vec<_> = entries.collect::<Result<_, _>>()?;
    Ok(Response::new(serde_json::to_vec(&entries)?.into()))
}

/// How the bucket is to get a request wrong.
#[derive(Clone, Copy)]
pub(crate) enum Misreading {
    NoRange,
    RangeFromStart,
    NoIfMatch,
}

/// Each chunk leaves when it would have finished arriving at `rate`.
fn paced(mut bytes: Bytes, rate: Option<f64>, is_cut: bool, logged: Arc<Mutex<Logged>>) -> Body {
    if is_cut {
        bytes.truncate(bytes.len() / 2);
    }
    let chunks = stream::unfold((bytes, Instant::now()), move |(mut rest, mut due)| {
        let logged = logged.clone();
        async move {
            let chunk =
                Some(rest.split_to(rest.len().min(CHUNK))).filter(|chunk| !chunk.is_empty())?;
            if let Some(rate) = rate {
                due = due.max(Instant::now() - BURST)
                    + Duration::from_secs_f64(chunk.len() as f64 / rate);
                sleep_until(due).await;
            }
            logged.lock().bytes += chunk.len();
            Some((Ok(chunk), (rest, due)))
        }
    });
    let cut = stream::iter(is_cut.then_some(())).then(|()| async {
        // What came before has to leave first.
        sleep(BURST).await;
        Err(io::Error::from(io::ErrorKind::ConnectionReset))
    });
    StreamingBlob::wrap(chunks.chain(cut)).into()
}
