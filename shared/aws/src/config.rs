//! The SDK's settings, loaded on first use.

use std::sync::Arc;
use std::time::Duration;

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_s3::config::{SharedCredentialsProvider, SharedHttpClient};
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use aws_smithy_http_client::{Builder, Connector};
use tokio::sync::OnceCell;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// Covers all attempts, so a request that got no answer in time is never sent again.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(20);
const FALLBACK_REGION: &str = "us-east-1";
const ATTEMPTS: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// Servers close idle connections, and a write sent on one that is closing has an unknown outcome.
const IDLE_CONNECTION: Duration = Duration::from_secs(4);

/// Region, credentials and endpoint, found the SDK's usual way. Clones share them.
///
/// Nothing is read until a request is made, so a run on folders never touches AWS.
#[derive(Clone, Default)]
pub struct Aws {
    endpoint: Option<String>,
    profile: Option<String>,
    /// A role's ARN, and who assumes it.
    role: Option<Arc<(String, Aws)>>,
    config: Arc<OnceCell<SdkConfig>>,
}

impl Aws {
    pub fn new() -> Self {
        Self::default()
    }

    /// Talks to `endpoint`, whatever the environment says.
    pub fn at(endpoint: &str) -> Self {
        Self {
            endpoint: Some(endpoint.to_owned()),
            ..Self::default()
        }
    }

    /// The same settings under an IAM role, whose credentials are renewed as they expire.
    pub fn assuming(&self, role_arn: &str) -> Self {
        Self {
            role: Some(Arc::new((role_arn.to_owned(), self.clone()))),
            ..Self::default()
        }
    }

    /// The credentials and region of a named profile, whatever the environment says of them.
    pub fn with_profile(&self, name: &str) -> Self {
        Self {
            endpoint: self.endpoint.clone(),
            profile: Some(name.to_owned()),
            ..Self::default()
        }
    }

    /// The same identity in another region.
    pub async fn in_region(&self, region: &str) -> Self {
        let config = self.config().await.to_builder();
        let config = config.region(Region::new(region.to_owned())).build();
        Self {
            config: Arc::new(OnceCell::new_with(Some(config))),
            ..self.clone()
        }
    }

    pub async fn config(&self) -> &SdkConfig {
        self.config.get_or_init(|| Box::pin(self.load())).await
    }

    pub(crate) fn loaded(&self) -> Option<&SdkConfig> {
        self.config.get()
    }

    async fn load(&self) -> SdkConfig {
        if let Some((arn, caller)) = self.role.as_deref() {
            let config = caller.config().await;
            let role = AssumeRoleProvider::builder(arn).session_name("lakemirror");
            let credentials = SharedCredentialsProvider::new(role.configure(config).build().await);
            return config
                .to_builder()
                .credentials_provider(credentials)
                .build();
        }
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .operation_timeout(OPERATION_TIMEOUT);
        let retries = RetryConfig::standard()
            .with_max_attempts(ATTEMPTS)
            .with_initial_backoff(FIRST_PAUSE);
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(http_client())
            .retry_config(retries)
            .timeout_config(timeouts.build())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        if let Some(endpoint) = &self.endpoint {
            loader = loader.endpoint_url(endpoint);
        }
        if let Some(profile) = &self.profile {
            // The SDK's own chain would put the environment's keys and region before the profile's.
            let region = ProfileFileRegionProvider::builder().profile_name(profile);
            let region = RegionProviderChain::first_try(region.build())
                .or_else(EnvironmentVariableRegionProvider::new())
                .or_else(FALLBACK_REGION);
            let region = region.region().await;
            let settings = ProviderConfig::default()
                .with_http_client(http_client())
                .with_behavior_version(Some(BehaviorVersion::latest()))
                .with_region(region.clone());
            let credentials = ProfileFileCredentialsProvider::builder().configure(&settings);
            loader = (loader.profile_name(profile).region(region))
                .credentials_provider(credentials.profile_name(profile).build());
        }
        let config = loader.load().await;
        match config.region() {
            Some(_) => config,
            None => (config.into_builder().region(Region::new(FALLBACK_REGION))).build(),
        }
    }
}

/// As the SDK's own, which obeys `HTTPS_PROXY` and `NO_PROXY`, but on ring.
fn http_client() -> SharedHttpClient {
    Builder::new().build_with_connector_fn(|settings, components| {
        let mut connector = Connector::builder()
            .pool_idle_timeout(IDLE_CONNECTION)
            .proxy_config(ProxyConfig::from_env())
            .tls_provider(Provider::Rustls(CryptoMode::Ring));
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|it| it.sleep_impl()));
        connector.build()
    })
}
