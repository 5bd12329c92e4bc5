//! Asking AWS what is allowed and how events are wired, without changing either.

use std::error::Error;

use aws_sdk_dynamodb::types::AttributeValue;
use aws_sdk_eventbridge::types::RuleState;
use aws_sdk_s3::config::ProvideCredentials;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::types::{ExpirationStatus, LifecycleRule};
use aws_sdk_sqs::types::QueueAttributeName;
use lakemirror_engine::store::ListRequest;
use lakemirror_engine::{Location, Problem, ProblemKind, Storage};
use serde_json::json;

use crate::config::Aws;
use crate::failure::{Failure, root_cause};
use crate::s3::S3Storage;

const NEVER: &str = "attribute_exists(pk) AND attribute_not_exists(pk)";

/// A request that failed.
#[derive(Clone, Debug)]
pub struct Unanswered {
    /// The IAM action that it needs.
    pub action: &'static str,
    pub problem: Box<Problem>,
}

pub struct Notifications {
    pub go_to_eventbridge: bool,
    /// A queue or a topic gets some of them.
    pub have_other_targets: bool,
}

pub struct QueueAccess {
    pub arn: String,
    /// Its JSON; empty if there is none.
    pub policy: String,
}

pub struct Rule {
    pub arn: String,
    pub enabled: bool,
}

/// Why this identity has no credentials, as when its role cannot be assumed.
pub async fn lack_of_credentials(aws: &Aws) -> Option<String> {
    let provider = aws.config().await.credentials_provider()?;
    let error = provider.provide_credentials().await.err()?;
    Some(root_cause(&error))
}

/// Tries each IAM action that a state table needs. Every write has a condition that cannot hold.
pub async fn try_state_table(aws: &Aws, table: &str) -> [(&'static str, Result<(), Problem>); 5] {
    let config = aws.config().await;
    let client = aws_sdk_dynamodb::Client::new(config);
    let probe = || AttributeValue::S("doctor".to_owned());
    let key = || Some([("pk".to_owned(), probe()), ("sk".to_owned(), probe())].into());

    let get = client.get_item().table_name(table).set_key(key());
    let query = (client.query().table_name(table))
        .key_condition_expression("pk = :pk")
        .expression_attribute_values(":pk", probe());
    let put = client.put_item().table_name(table).set_item(key());
    let update = client.update_item().table_name(table).set_key(key());
    let update = update.update_expression("REMOVE probe");
    let delete = client.delete_item().table_name(table).set_key(key());
    [
        ("dynamodb:GetItem", allowed(get.send().await)),
        ("dynamodb:Query", allowed(query.send().await)),
        (
            "dynamodb:PutItem",
            allowed(put.condition_expression(NEVER).send().await),
        ),
        (
            "dynamodb:UpdateItem",
            allowed(update.condition_expression(NEVER).send().await),
        ),
        (
            "dynamodb:DeleteItem",
            allowed(delete.condition_expression(NEVER).send().await),
        ),
    ]
}

/// DynamoDB tests a condition only after the permission.
fn allowed<T, E>(sent: Result<T, SdkError<E, HttpResponse>>) -> Result<(), Problem>
where
    E: Error + ProvideErrorMetadata + 'static,
{
    match sent {
        Err(error) if error.code() != Some("ConditionalCheckFailedException") => {
            Err(problem(error))
        }
        _ => Ok(()),
    }
}

/// Starts a multipart upload to `key`, and aborts it.
pub async fn try_aborted_upload(s3: &S3Storage, bucket: &str, key: &str) -> Result<(), Unanswered> {
    let client = s3.client(bucket).await;
    let create = client.create_multipart_upload().bucket(bucket).key(key);
    let upload = create.send().await.map_err(needing("s3:PutObject"))?;
    let abort = client.abort_multipart_upload().bucket(bucket).key(key);
    let aborted = abort.set_upload_id(upload.upload_id).send().await;
    aborted
        .map(drop)
        .map_err(needing("s3:AbortMultipartUpload"))
}

/// Whether a subscription has given `bucket` notifications of its own.
pub async fn notifies_directly(aws: &Aws, bucket: &str, subscription: &str) -> bool {
    let read = (S3Storage::new(aws).client(bucket).await).get_bucket_notification_configuration();
    let ours = format!("lakemirror-{subscription}-");
    read.bucket(bucket).send().await.is_ok_and(|read| {
        let mut ids = read.queue_configurations().iter().filter_map(|it| it.id());
        ids.any(|id| id.starts_with(&ours))
    })
}

/// Where `bucket` sends its events. `within` is a prefix of it that the caller may list.
pub async fn notifications(
    aws: &Aws,
    bucket: &str,
    within: &Location,
) -> Result<Notifications, Unanswered> {
    let s3 = S3Storage::new(aws);
    // Any answer to a listing, even a refusal, shows the bucket's region.
    if let Ok(store) = s3.source(within) {
        drop(store.list(&ListRequest::delimited("")).await);
    }
    let read = (s3.client(bucket).await).get_bucket_notification_configuration();
    let read = read.bucket(bucket).send().await;
    let read = read.map_err(needing("s3:GetBucketNotification"))?;
    let targets = read.queue_configurations().len() + read.topic_configurations().len();
    Ok(Notifications {
        go_to_eventbridge: read.event_bridge_configuration.is_some(),
        have_other_targets: targets > 0,
    })
}

/// S3 names a bucket's region even to a caller that it refuses.
pub async fn bucket_region(aws: &Aws, bucket: &str) -> Option<String> {
    let request = S3Storage::new(aws).client(bucket).await.head_bucket();
    match request.bucket(bucket).send().await {
        Ok(head) => head.bucket_region,
        Err(error) => Failure::from(error).bucket_region,
    }
}

/// The lifecycle actions that a bucket with versions lacks for all of `within`. `None` if it never
/// had versions, or the caller may not ask.
pub async fn lacking_expirations(aws: &Aws, within: &Location) -> Option<Vec<&'static str>> {
    let bucket = within.bucket()?;
    let aws = match bucket_region(aws, bucket).await {
        Some(region) => aws.in_region(&region).await,
        None => aws.clone(),
    };
    let s3 = S3Storage::new(&aws).client(bucket).await;
    let versioning = s3.get_bucket_versioning().bucket(bucket).send().await;
    versioning.ok()?.status?;
    let lifecycle = s3.get_bucket_lifecycle_configuration().bucket(bucket);
    let mut rules = match lifecycle.send().await {
        Ok(lifecycle) => lifecycle.rules.unwrap_or_default(),
        Err(error) if error.code() == Some("NoSuchLifecycleConfiguration") => Vec::new(),
        Err(_) => return None,
    };
    rules.retain(|rule| covers(rule, &format!("{}/", within.path())));
    let of_markers = |rule: &LifecycleRule| {
        let expiration = rule.expiration();
        expiration.is_some_and(|it| it.expired_object_delete_marker() == Some(true))
    };
    let of_versions = |rule: &LifecycleRule| rule.noncurrent_version_expiration().is_some();
    let actions = [
        ("NoncurrentVersionExpiration", rules.iter().any(of_versions)),
        ("ExpiredObjectDeleteMarker", rules.iter().any(of_markers)),
    ];
    let lacking = actions.into_iter().filter(|(_, is_there)| !is_there);
    Some(lacking.map(|(name, _)| name).collect())
}

/// A rule that also asks for a tag or a size leaves some objects out.
fn covers(rule: &LifecycleRule, folder: &str) -> bool {
    #[allow(deprecated)]
    let prefix = (rule.filter().and_then(|it| it.prefix())).or(rule.prefix());
    let is_narrowed = rule.filter().is_some_and(|it| {
        let size = it.object_size_greater_than().or(it.object_size_less_than());
        it.and().is_some() || it.tag().is_some() || size.is_some()
    });
    rule.status == ExpirationStatus::Enabled
        && !is_narrowed
        && folder.starts_with(prefix.unwrap_or_default())
}

pub async fn queue_access(aws: &Aws, url: &str) -> Result<QueueAccess, Unanswered> {
    let sqs = aws_sdk_sqs::Client::new(aws.config().await);
    let ask = sqs.get_queue_attributes().queue_url(url);
    let answer = ask.attribute_names(QueueAttributeName::All).send().await;
    let answer = answer.map_err(needing("sqs:GetQueueAttributes"))?;
    let mut attributes = answer.attributes.unwrap_or_default();
    let mut attribute = |name| attributes.remove(&name).unwrap_or_default();
    Ok(QueueAccess {
        arn: attribute(QueueAttributeName::QueueArn),
        policy: attribute(QueueAttributeName::Policy),
    })
}

/// A rule that sends `object`'s events to the queue or bus with this ARN; an enabled one if there is any.
pub async fn matching_rule(
    aws: &Aws,
    object: &Location,
    queue: &str,
) -> Result<Option<Rule>, Unanswered> {
    let events = aws_sdk_eventbridge::Client::new(aws.config().await);
    let arn_part = |index| queue.split(':').nth(index);
    let event = json!({
        "id": "doctor",
        "account": arn_part(4),
        "region": arn_part(3),
        "time": "2026-01-01T00:00:00Z",
        "resources": [],
        "source": "aws.s3",
        "detail-type": "Object Created",
        "detail": { "bucket": { "name": object.bucket() }, "object": { "key": object.path() } },
    });
    let listed = events
        .list_rule_names_by_target()
        .target_arn(queue)
        .send()
        .await;
    let listed = listed.map_err(needing("events:ListRuleNamesByTarget"))?;
    let mut matching = Vec::new();
    for name in listed.rule_names() {
        let rule = events.describe_rule().name(name).send().await;
        let rule = rule.map_err(needing("events:DescribeRule"))?;
        let Some(pattern) = rule.event_pattern() else {
            continue;
        };
        let test = events.test_event_pattern().event_pattern(pattern);
        let tested = test.event(event.to_string()).send().await;
        if tested.map_err(needing("events:TestEventPattern"))?.result {
            matching.push(Rule {
                enabled: rule.state != Some(RuleState::Disabled),
                arn: rule.arn.unwrap_or_default(),
            });
        }
    }
    Ok(matching.into_iter().max_by_key(|rule| rule.enabled))
}

fn needing<E: Error + ProvideErrorMetadata + 'static>(
    action: &'static str,
) -> impl FnOnce(SdkError<E, HttpResponse>) -> Unanswered {
    move |error| Unanswered {
        action,
        problem: Box::new(problem(error)),
    }
}

fn problem<E: Error + ProvideErrorMetadata + 'static>(error: SdkError<E, HttpResponse>) -> Problem {
    let Some(code) = error.code() else {
        return Problem::unavailable("", root_cause(&error));
    };
    let message = error.message().unwrap_or_default().trim_end_matches('.');
    let kind = match code.contains("AccessDenied") {
        true => ProblemKind::Denied,
        false => ProblemKind::Invalid,
    };
    let remedy = "Check its name against the stack's outputs, the credentials and the region";
    Problem::new(kind, "", format!("{code}: {message}"), remedy)
}
