//! Sending one request once, and saying how it failed in the engine's terms.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_LENGTH, LAST_MODIFIED};
use lakemirror_engine::store::{Body, StoreResult};
use lakemirror_engine::{Location, StoreError, StoreErrorKind, Time};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpErrorKind, HttpRequest, HttpResponse, ReqwestConnector,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// Servers close idle connections, and a write sent on one that is closing has an unknown outcome.
const IDLE_CONNECTION: Duration = Duration::from_secs(4);
/// For an answer, and for each piece of its body.
const PATIENCE: Duration = Duration::from_secs(30);
/// A transfer that is slower than this is given up.
const SLOWEST_BYTES_PER_SECOND: u64 = 256 << 10;
const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

/// It must come before any other use of the library, which needs the TLS provider.
pub(crate) fn client() -> object_store::Result<HttpClient> {
    // It fails only if there is one already.
    #[allow(
        deprecated,
        reason = "the AWS SDK uses ring too, and aws-lc would be a second library"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let options = ClientOptions::new()
        .with_allow_http(true)
        .with_timeout_disabled()
        .with_connect_timeout(CONNECT_TIMEOUT)
        .with_pool_idle_timeout(IDLE_CONNECTION);
    ReqwestConnector::default().connect(&options)
}

pub(crate) fn escape(text: &str) -> String {
    utf8_percent_encode(text, UNRESERVED).to_string()
}

/// `name=value&...`, without the names that have no value.
pub(crate) fn query(pairs: &[(&str, Option<&str>)]) -> String {
    let pair = |(name, value): &(&str, Option<&str>)| Some(format!("{name}={}", escape((*value)?)));
    Vec::from_iter(pairs.iter().filter_map(pair)).join("&")
}

/// A store's root, and the keys under it.
pub(crate) struct Root {
    pub location: Location,
    /// Empty, or ends in a slash.
    prefix: String,
}

impl Root {
    pub fn new(location: &Location) -> Self {
        let slash = if location.path().is_empty() { "" } else { "/" };
        Self {
            location: location.clone(),
            prefix: format!("{}{slash}", location.path()),
        }
    }

    pub fn full_key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    pub fn inner_key(&self, listed: &str, call: &Call) -> StoreResult<String> {
        let inner = listed.strip_prefix(&self.prefix).map(str::to_owned);
        inner.ok_or_else(|| call.other("the listing holds a key that was not asked for"))
    }

    /// For a request that changes nothing that a reader can see, and so can always be repeated.
    pub fn reading(&self, action: &'static str, key: &str) -> Call {
        Call {
            action,
            object: format!("{}/{}", self.location.with_path(""), self.full_key(key)),
            unanswered: StoreErrorKind::Transient,
        }
    }

    pub fn writing(&self, action: &'static str, key: &str) -> Call {
        Call {
            unanswered: StoreErrorKind::OutcomeUnknown,
            ..self.reading(action, key)
        }
    }
}

/// What a request is for.
#[derive(Clone)]
pub(crate) struct Call {
    action: &'static str,
    object: String,
    /// What it is if no answer comes.
    pub unanswered: StoreErrorKind,
}

impl Call {
    pub fn error(&self, kind: StoreErrorKind, detail: impl Display) -> StoreError {
        StoreError::new(kind, self.action, &self.object, detail)
    }

    pub fn other(&self, detail: impl Display) -> StoreError {
        self.error(StoreErrorKind::Other, detail)
    }

    /// What a status means in any cloud.
    pub fn kind_of(&self, status: u16) -> StoreErrorKind {
        match status {
            401 | 403 => StoreErrorKind::Denied,
            412 => StoreErrorKind::ConditionFailed,
            408 | 429 | 500 | 503 => StoreErrorKind::Transient,
            // A gateway that gave up does not know what the server behind it did.
            502 | 504 => self.unanswered,
            _ => StoreErrorKind::Other,
        }
    }

    /// Any answer is `Ok`, whatever its status.
    pub async fn send(&self, http: &HttpClient, request: HttpRequest) -> StoreResult<HttpResponse> {
        let bytes = request.body().content_length() as u64;
        let patience = PATIENCE + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND);
        match tokio::time::timeout(patience, http.execute(request)).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) if error.kind() == HttpErrorKind::Connect => {
                let detail = format!("no connection ({})", root_cause(&error));
                Err(self.error(StoreErrorKind::Transient, detail))
            }
            Ok(Err(error)) => {
                let detail = format!("no answer ({})", root_cause(&error));
                Err(self.error(self.unanswered, detail))
            }
            Err(_) => {
                let detail = format!("no answer in {} s", patience.as_secs());
                Err(self.error(self.unanswered, detail))
            }
        }
    }

    pub fn body(&self, response: HttpResponse) -> Body {
        let start = (response.into_body().bytes_stream(), self.clone());
        let chunks = stream::try_unfold(start, |(mut body, call)| async move {
            let detail = match tokio::time::timeout(PATIENCE, body.try_next()).await {
                Ok(Ok(chunk)) => return Ok(chunk.map(|chunk| (chunk, (body, call)))),
                Ok(Err(error)) => format!("the download broke off ({})", root_cause(&error)),
                Err(_) => "the download stalled".to_owned(),
            };
            Err(call.error(StoreErrorKind::Transient, detail))
        });
        chunks.boxed()
    }

    pub async fn bytes(&self, response: HttpResponse) -> StoreResult<Bytes> {
        let chunks: Vec<Bytes> = self.body(response).try_collect().await?;
        Ok(chunks.concat().into())
    }

    pub fn required<'r>(&self, response: &'r HttpResponse, name: &str) -> StoreResult<&'r str> {
        header(response, name).ok_or_else(|| self.other(format!("the answer has no {name}")))
    }

    /// The size and the time of the object that an answer is about.
    pub fn size_and_time(&self, response: &HttpResponse) -> StoreResult<(u64, Time)> {
        let size = self.required(response, CONTENT_LENGTH.as_str())?;
        let time = self.required(response, LAST_MODIFIED.as_str())?;
        Ok((size.parse().map_err(|it| self.other(it))?, self.time(time)?))
    }

    pub fn time(&self, http_date: &str) -> StoreResult<Time> {
        let time = chrono::DateTime::parse_from_rfc2822(http_date);
        time.map(|time| time.to_utc())
            .map_err(|_| self.other(format!("`{http_date}` is no time")))
    }
}

pub(crate) fn header<'r>(response: &'r HttpResponse, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.last().unwrap_or(error).to_string()
}
