//! Signed calls to a Glue Data Catalog, as plain JSON.
//!
//! Glue's own SDK would outweigh the rest of the function, and drops the fields that it does not know.

use aws_runtime::auth::SigV4OperationSigningConfig;
use aws_runtime::auth::sigv4::{SCHEME_ID, SigV4AuthScheme};
use aws_sdk_s3::config::http::{HttpRequest, HttpResponse};
use aws_sdk_s3::config::{IdentityCache, Layer, RuntimeComponentsBuilder};
use aws_sdk_s3::error::ErrorMetadata;
use aws_sdk_s3::primitives::SdkBody;
use aws_smithy_runtime::client::orchestrator::operation::Operation;
use aws_smithy_runtime_api::client::auth::AuthSchemeOptionResolverParams;
use aws_smithy_runtime_api::client::auth::static_resolver::StaticAuthSchemeOptionResolver;
use aws_smithy_runtime_api::client::orchestrator::OrchestratorError;
use aws_smithy_runtime_api::client::runtime_plugin::StaticRuntimePlugin;
use aws_types::region::SigningRegion;
use aws_types::service_config::ServiceConfigKey;
use aws_types::{SdkConfig, SigningName};
use bytes::Bytes;
use lakemirror_engine::{Problem, ProblemKind};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::Aws;
use crate::failure::{Failure, Fate};

/// An action and its request.
type Call = (&'static str, Bytes);

/// Makes each request once: what is worth repeating differs from action to action.
pub struct GlueClient {
    aws: Aws,
    region: String,
    operation: OnceCell<Operation<Call, Bytes, ErrorMetadata>>,
}

#[derive(Clone, Debug)]
pub struct GlueError {
    /// Such as `EntityNotFoundException`; empty without an answer.
    pub code: String,
    /// There was no answer, or the server's own failure.
    pub is_outage: bool,
    pub problem: Problem,
}

impl GlueClient {
    pub fn new(aws: &Aws, region: &str) -> Self {
        Self {
            aws: aws.clone(),
            region: region.to_owned(),
            operation: OnceCell::new(),
        }
    }

    /// `object` is what an error names.
    pub async fn call(
        &self,
        action: &'static str,
        request: Bytes,
        object: &str,
    ) -> Result<Bytes, GlueError> {
        let make = || async { operation(self.aws.config().await, &self.region) };
        let operation = self.operation.get_or_init(make).await;
        let answer = Box::pin(operation.invoke((action, request))).await;
        answer.map_err(|error| {
            let failure = Failure::from(error);
            let (code, fate) = (failure.code.clone(), failure.fate);
            let mut problem = failure.into_problem(object, &format!("glue:{action}"));
            if problem.kind == ProblemKind::Unavailable {
                "Run the command again once Glue accepts this".clone_into(&mut problem.remedy);
            }
            GlueError {
                code,
                is_outage: !matches!(fate, Fate::NotSent | Fate::Answered(..500)),
                problem,
            }
        })
    }
}

fn operation(config: &SdkConfig, region: &str) -> Operation<Call, Bytes, ErrorMetadata> {
    let mut builder = Operation::builder()
        .service_name("Glue")
        .operation_name("Call")
        .endpoint_url(&endpoint(config, region))
        .runtime_plugin(signing(config, region))
        .with_connection_poisoning()
        .no_retry();
    if let Some(http) = config.http_client() {
        builder = builder.http_client(http);
    }
    if let Some(timeouts) = config.timeout_config() {
        builder = builder.timeout_config(timeouts.clone());
    }
    if let Some(protection) = config.stalled_stream_protection() {
        builder = builder.stalled_stream_protection(protection);
    }
    let builder = builder.serializer(|(action, body): Call| {
        let length = body.len().to_string();
        let mut request = HttpRequest::new(SdkBody::from(body));
        request.set_method("POST")?;
        let headers = request.headers_mut();
        headers.insert("content-type", "application/x-amz-json-1.1");
        headers.insert("content-length", length);
        headers.insert("x-amz-target", format!("AWSGlue.{action}"));
        Ok(request)
    });
    builder.deserializer(answer).build()
}

fn signing(config: &SdkConfig, region: &str) -> StaticRuntimePlugin {
    let mut settings = Layer::new("Glue");
    settings.store_put(AuthSchemeOptionResolverParams::new(()));
    settings.store_put(SigV4OperationSigningConfig {
        region: Some(SigningRegion::from(aws_config::Region::new(
            region.to_owned(),
        ))),
        name: Some(SigningName::from_static("glue")),
        ..SigV4OperationSigningConfig::default()
    });
    let mut components = RuntimeComponentsBuilder::new("Glue")
        .with_auth_scheme(SigV4AuthScheme::new())
        .with_auth_scheme_option_resolver(Some(StaticAuthSchemeOptionResolver::new(vec![
            SCHEME_ID,
        ])))
        .with_identity_cache(Some(IdentityCache::lazy().build()));
    if let Some(credentials) = config.credentials_provider() {
        components.set_identity_resolver(SCHEME_ID, credentials);
    }
    StaticRuntimePlugin::new()
        .with_config(settings.freeze())
        .with_runtime_components(components)
}

/// As the SDK chooses: an endpoint set in code, `AWS_ENDPOINT_URL_GLUE`, `AWS_ENDPOINT_URL`, the region's.
fn endpoint(config: &SdkConfig, region: &str) -> String {
    let key = ServiceConfigKey::builder()
        .service_id("Glue")
        .env("AWS_ENDPOINT_URL")
        .profile("endpoint_url");
    let settings = config.service_config().zip(key.build().ok());
    let own = settings
        .filter(|_| !config.get_origin("endpoint_url").is_client_config())
        .and_then(|(settings, key)| settings.load_config(key));
    let given = own.or_else(|| config.endpoint_url().map(str::to_owned));
    given.unwrap_or_else(|| {
        let fips = if config.use_fips() == Some(true) {
            "-fips"
        } else {
            ""
        };
        let country = if region.starts_with("cn-") { ".cn" } else { "" };
        format!("https://glue{fips}.{region}.amazonaws.com{country}")
    })
}

fn answer(response: &HttpResponse) -> Result<Bytes, OrchestratorError<ErrorMetadata>> {
    let body = response.body().bytes().unwrap_or_default();
    if response.status().is_success() {
        return Ok(Bytes::copy_from_slice(body));
    }
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let mut error = ErrorMetadata::builder();
    // It may come as `namespace#Code:link`.
    let kind = (json["__type"].as_str()).or(response.headers().get("x-amzn-errortype"));
    if let Some(code) = kind.and_then(|it| it.split(':').next()?.rsplit('#').next()) {
        error = error.code(code);
    }
    if let Some(message) = json["Message"].as_str().or(json["message"].as_str()) {
        error = error.message(message);
    }
    Err(OrchestratorError::operation(error.build()))
}
