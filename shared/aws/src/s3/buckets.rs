//! Sending a request to the region that its bucket is in.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use aws_config::retry::RetryConfig;
use aws_config::{Region, SdkConfig};
use aws_sdk_s3::Client;
use aws_sdk_s3::config::interceptors::InterceptorContext;
use aws_sdk_s3::config::retry::{ClassifyRetry, ReconnectMode, RetryAction};

use super::S3Store;
use crate::Aws;
use crate::failure::{Failure, Fate};

/// A bucket that answered this recently is taken to exist.
const RECENTLY: Duration = Duration::from_secs(2);
/// With the lease's margin, a table goes on within 45 s of a small write that hangs.
const PATIENCE: Duration = Duration::from_secs(12);
/// A bucket that lets several requests time out is slow, not deaf: each doubles the patience, this
/// often at most, until none has timed out for `SLOW_SPELL`.
const MOST_DOUBLINGS: u32 = 3;
const SLOW_SPELL: Duration = Duration::from_secs(120);
/// A transfer that is slower than this is given up.
const SLOWEST_BYTES_PER_SECOND: u64 = 256 << 10;

pub(super) struct Buckets {
    aws: Aws,
    /// In place of the one that `aws` has.
    endpoint: Option<String>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// By region; `None` is the configured one.
    clients: BTreeMap<Option<String>, Client>,
    regions: BTreeMap<String, String>,
    last_success: BTreeMap<String, Instant>,
    /// The last, and how many came in its spell.
    timeouts: BTreeMap<String, (Instant, u32)>,
}

impl Known {
    fn recent_timeouts(&self, bucket: &str) -> u32 {
        let spell = self.timeouts.get(bucket);
        let spell = spell.filter(|(last, _)| last.elapsed() < SLOW_SPELL);
        spell.map_or(0, |(_, count)| *count)
    }
}

/// MinIO closes a connection after a 412 without saying so, and the next write on it would get no
/// answer. The SDK drops a connection after a transient error; it sends nothing again.
#[derive(Debug)]
struct ReconnectAfterFalseCondition;

impl ClassifyRetry for ReconnectAfterFalseCondition {
    fn classify_retry(&self, context: &InterceptorContext) -> RetryAction {
        match context.response().map(|it| it.status().as_u16()) {
            Some(412) => RetryAction::transient_error(),
            _ => RetryAction::NoActionIndicated,
        }
    }

    fn name(&self) -> &'static str {
        "reconnect after a false condition"
    }
}

impl Buckets {
    pub fn new(aws: Aws, endpoint: Option<String>) -> Self {
        Self {
            aws,
            endpoint,
            known: Mutex::default(),
        }
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn client(&self, bucket: &str) -> Client {
        let shared = self.aws.config().await;
        let mut known = self.known();
        let region = known.regions.get(bucket).cloned();
        let client = known.clients.entry(region).or_insert_with_key(|region| {
            let own_server = self.is_own_server(shared);
            // The engine repeats what is safe to repeat, and `send` times a request by its size.
            let timeouts = shared.timeout_config().map(|all| all.to_builder());
            let timeouts = timeouts.unwrap_or_default().disable_operation_timeout();
            let mut config = aws_sdk_s3::config::Builder::from(shared)
                .force_path_style(own_server)
                .retry_config(
                    RetryConfig::disabled()
                        .with_reconnect_mode(ReconnectMode::ReconnectOnTransientError),
                )
                .retry_classifier(ReconnectAfterFalseCondition)
                .timeout_config(timeouts.build());
            if let Some(endpoint) = &self.endpoint {
                config = config.endpoint_url(endpoint);
            }
            if let Some(region) = region {
                config = config.region(Region::new(region.clone()));
            }
            Client::from_conf(config.build())
        });
        client.clone()
    }

    fn patience(&self, bucket: &str, bytes: u64) -> Duration {
        let doublings = self.known().recent_timeouts(bucket).saturating_sub(1);
        PATIENCE * (1 << doublings.min(MOST_DOUBLINGS))
            + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND)
    }

    fn note_timeout(&self, bucket: &str) {
        let mut known = self.known();
        let count = known.recent_timeouts(bucket).saturating_add(1);
        (known.timeouts).insert(bucket.to_owned(), (Instant::now(), count));
    }

    fn is_own_server(&self, shared: &SdkConfig) -> bool {
        self.endpoint.is_some()
            || shared.endpoint_url().is_some()
            || std::env::var_os("AWS_ENDPOINT_URL_S3").is_some()
    }

    /// False also until the first request has loaded the settings.
    pub fn is_aws(&self) -> bool {
        (self.aws.loaded()).is_some_and(|shared| !self.is_own_server(shared))
    }

    pub fn answered_recently(&self, bucket: &str) -> bool {
        let last = self.known().last_success.get(bucket).copied();
        last.is_some_and(|last| last.elapsed() < RECENTLY)
    }
}

impl S3Store {
    /// Sends a request that moves about `bytes`. Only a refusal that names another region is
    /// followed by a second attempt.
    pub(super) async fn send<T, E, F>(
        &self,
        bytes: u64,
        request: impl Fn(Client) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, E>>,
        Failure: From<E>,
    {
        let buckets = &self.storage.buckets;
        let patience = buckets.patience(&self.bucket, bytes);
        let mut redirected = false;
        loop {
            let client = buckets.client(&self.bucket).await;
            let asked = client.config().region().map(Region::to_string);
            let failure = match tokio::time::timeout(patience, Box::pin(request(client))).await {
                Ok(Ok(output)) => {
                    let bucket = self.bucket.clone();
                    buckets.known().last_success.insert(bucket, Instant::now());
                    return Ok(output);
                }
                Ok(Err(error)) => Failure::from(error),
                Err(_) => {
                    buckets.note_timeout(&self.bucket);
                    let detail = format!("no answer in {} s", patience.as_secs());
                    Failure::new(Fate::NoAnswer, "", detail)
                }
            };
            let elsewhere = matches!(failure.fate, Fate::Answered(301 | 307 | 400))
                && failure.bucket_region != asked;
            match &failure.bucket_region {
                Some(region) if elsewhere && !redirected => {
                    let bucket = self.bucket.clone();
                    buckets.known().regions.insert(bucket, region.clone());
                    redirected = true;
                }
                _ => return Err(failure),
            }
        }
    }
}
