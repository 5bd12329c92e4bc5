//! Sending a bucket's events to the stack, and keeping its other notifications.

use std::error::Error;
use std::time::Duration;

use aws_sdk_s3::Client;
use aws_sdk_s3::config::Region;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::types::{EventBridgeConfiguration, NotificationConfiguration};
use lakemirror_aws::{Aws, S3Storage};
use lakemirror_engine::{Problem, Result};

use crate::direct::{self, Direct};

/// A new role is refused for some seconds, and S3 refuses two changes of one bucket at once.
const ATTEMPTS: u32 = 15;
const PAUSE: Duration = Duration::from_secs(3);

struct Refusal {
    code: String,
    detail: String,
    bucket_region: Option<String>,
}

/// What a bucket's notifications should have for one subscription.
pub enum Wiring<'a> {
    /// EventBridge, and none of this subscription's own.
    EventBridge(&'a str),
    Direct(Direct<'a>),
    /// None of this subscription's own. EventBridge stays as it is, as others may depend on it.
    Withdrawn(&'a str),
}

pub async fn wire(aws: &Aws, role: &str, bucket: &str, wiring: &Wiring<'_>) -> Result<()> {
    let mut s3 = S3Storage::new(&aws.assuming(role)).client(bucket).await;
    let mut attempt = 1;
    loop {
        let refusal = match merge(&s3, bucket, wiring).await {
            Ok(None) => return Ok(()),
            Ok(Some(obstacle)) => {
                let remedy = "Set DirectNotifications to false: EventBridge works beside any notification, and between regions";
                return Err(Problem::refused(format!("s3://{bucket}"), obstacle, remedy));
            }
            Err(refusal) => refusal,
        };
        let is_final = ["NoSuchBucket", "InvalidArgument"].contains(&refusal.code.as_str());
        if is_final || attempt == ATTEMPTS {
            let change = match wiring {
                Wiring::EventBridge(_) => "turn on EventBridge notifications",
                Wiring::Direct(_) | Wiring::Withdrawn(_) => "change its notifications",
            };
            return Err(Problem::invalid(
                format!("s3://{bucket}"),
                format!("cannot {change}: {}", refusal.detail),
                "Check the bucket's name and policy. For another account's bucket, have its owner turn them on, and set EnableEventBridge to false",
            ));
        }
        attempt += 1;
        match refusal.bucket_region.map(Region::new) {
            Some(region) if s3.config().region() != Some(&region) => {
                s3 = Client::from_conf(s3.config().to_builder().region(region).build());
            }
            _ => tokio::time::sleep(PAUSE).await,
        }
    }
}

/// S3 replaces the whole configuration, so the rest is written back as it was read. Returns what
/// stands in the way of direct notifications.
async fn merge(s3: &Client, bucket: &str, wiring: &Wiring<'_>) -> Result<Option<String>, Refusal> {
    let read = s3.get_bucket_notification_configuration().bucket(bucket);
    let current = read.send().await?;
    let current = NotificationConfiguration::builder()
        .set_topic_configurations(current.topic_configurations)
        .set_queue_configurations(current.queue_configurations)
        .set_lambda_function_configurations(current.lambda_function_configurations)
        .set_event_bridge_configuration(current.event_bridge_configuration)
        .build();
    let mut merged = current.clone();
    match wiring {
        Wiring::EventBridge(subscription) => {
            direct::withdraw(&mut merged, subscription);
            merged.event_bridge_configuration = Some(EventBridgeConfiguration::builder().build());
        }
        Wiring::Withdrawn(subscription) => direct::withdraw(&mut merged, subscription),
        Wiring::Direct(direct) => {
            let region = s3.config().region().map_or("", Region::as_ref);
            if direct.queue_arn.split(':').nth(3) != Some(region) {
                return Ok(Some(format!(
                    "it is in {region}, and notifies only a queue of that region"
                )));
            }
            if let Err(overlap) = direct.add_to(&mut merged) {
                return Ok(Some(overlap));
            }
        }
    }
    if merged != current {
        s3.put_bucket_notification_configuration()
            .bucket(bucket)
            .notification_configuration(merged)
            // Validation sends the other destinations a test event, and fails if one is gone.
            .skip_destination_validation(true)
            .send()
            .await?;
    }
    Ok(None)
}

impl<E: Error + ProvideErrorMetadata + 'static> From<SdkError<E, HttpResponse>> for Refusal {
    fn from(error: SdkError<E, HttpResponse>) -> Self {
        let headers = error.raw_response().map(HttpResponse::headers);
        let region = headers.and_then(|headers| headers.get("x-amz-bucket-region"));
        let mut cause: &dyn Error = &error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        Self {
            code: error.code().unwrap_or_default().to_owned(),
            detail: match (error.code(), error.message()) {
                (Some(code), Some(message)) => format!("{code}: {}", message.trim_end_matches('.')),
                _ => cause.to_string(),
            },
            bucket_region: region.map(str::to_owned),
        }
    }
}
