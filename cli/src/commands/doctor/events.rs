//! Following an event from the bucket to the queue. The source cannot be written, so each link
//! is asked how it is set up.

use lakemirror_aws::Aws;
use lakemirror_aws::inspect::{self, QueueAccess, Rule, Unanswered};
use lakemirror_engine::{Location, Subscription};
use serde_json::json;

use super::trial::{Grant, Trial};

const PRINCIPAL: &str = "events.amazonaws.com";

/// `object` is a file of the source whose change should wake the function.
pub async fn check(
    aws: &Aws,
    subscription: &Subscription,
    object: &Location,
    queue_url: Option<&str>,
) -> Vec<Trial> {
    let Some(bucket) = object.bucket() else {
        return Vec::new();
    };
    if inspect::notifies_directly(aws, bucket, &subscription.id()).await {
        return vec![Trial::ok("bucket events", object.with_path(""))];
    }
    let (trial, uses_eventbridge) = notifications(aws, bucket, object).await;
    // Whoever cannot read a bucket's notifications is probably in another account.
    let is_ours = trial.is_ok();
    let mut trials = vec![trial];
    match queue_url {
        _ if !uses_eventbridge => {}
        Some(url) => trials.extend(
            route(aws, object, url, is_ours)
                .await
                .unwrap_or_else(|it| vec![*it]),
        ),
        None => trials.push(Trial::ok("event rule", object).warning(
            "no queue is known, so the rules were not checked",
            "Give the stack's QueueUrl output as --queue-url",
        )),
    }
    trials
}

/// Also says whether the bucket's events may go to EventBridge.
async fn notifications(aws: &Aws, bucket: &str, object: &Location) -> (Trial, bool) {
    let trial = Trial::ok("bucket events", object.with_path(""));
    match inspect::notifications(aws, bucket, object).await {
        Err(Unanswered { action, problem }) => {
            let grant = Grant::on_bucket(action, object);
            (trial.because(&problem, grant).softened(), true)
        }
        Ok(it) if it.go_to_eventbridge => (trial, true),
        Ok(it) => {
            let cause = match it.have_other_targets {
                false => "EventBridge notifications are off, so only the sweep finds changes",
                true => {
                    "EventBridge notifications are off, so events arrive only if a queue or topic of the bucket feeds the function"
                }
            };
            let remedy = "Unless that is meant, turn them on in the bucket's properties; another stack may have replaced its notifications";
            (trial.warning(cause, remedy), false)
        }
    }
}

/// The error is a check that could not be made.
async fn route(
    aws: &Aws,
    object: &Location,
    queue_url: &str,
    is_ours: bool,
) -> Result<Vec<Trial>, Box<Trial>> {
    let access = inspect::queue_access(aws, queue_url).await;
    let QueueAccess { arn: queue, policy } =
        access.map_err(|it| unchecked("queue", queue_url, it))?;

    let trial = Trial::ok("event rule", object);
    let rule = inspect::matching_rule(aws, object, &queue).await;
    let rule = match rule.map_err(|it| unchecked("event rule", object, it))? {
        Some(Rule { arn, enabled: true }) => arn,
        Some(Rule { arn, .. }) => {
            return Ok(vec![
                trial.failed(format!("the rule {arn} is disabled"), "Enable it"),
            ]);
        }
        None => {
            let cause = format!("no rule on the default bus sends this key's events to {queue}");
            return Ok(vec![
                trial.failed(cause, "Deploy the stack again, with Events=eventbridge"),
            ]);
        }
    };

    let mut admitted = Trial::ok("queue policy", queue_url);
    // A policy that names single rules must name this one.
    let names_others =
        policy.contains(":rule/") && !policy.contains(&rule) && !policy.contains('*');
    if !policy.contains(PRINCIPAL) || names_others {
        let cause = "the queue does not let the rule send to it";
        admitted = (admitted.failed(cause, "Add this statement to the queue's policy"))
            .with_statement(json!({
                "Effect": "Allow",
                "Principal": { "Service": PRINCIPAL },
                "Action": "sqs:SendMessage",
                "Resource": queue,
                "Condition": { "ArnEquals": { "aws:SourceArn": rule } },
            }));
    }
    let forwarded = forwarding(aws, object, &queue)
        .await
        .map(|it| match it.is_ok() || is_ours {
            true => it,
            false => it.softened(),
        });
    Ok([trial, admitted].into_iter().chain(forwarded).collect())
}

/// A bucket's events reach only the bus of its own region. `None` if that is the queue's.
async fn forwarding(aws: &Aws, object: &Location, queue: &str) -> Option<Trial> {
    let [_, partition, _, region, account, ..] = queue.split(':').collect::<Vec<_>>()[..] else {
        return None;
    };
    let theirs = inspect::bucket_region(aws, object.bucket()?).await;
    let theirs = theirs.filter(|theirs| theirs != region)?;
    let bus = format!("arn:{partition}:events:{region}:{account}:event-bus/default");
    let trial = Trial::ok("event forwarding", object);
    let rule = inspect::matching_rule(&aws.in_region(&theirs).await, object, &bus).await;
    Some(match rule {
        Err(unanswered) => *unchecked("event forwarding", object, unanswered),
        Ok(Some(Rule { enabled: true, .. })) => trial,
        Ok(Some(Rule { arn, .. })) => trial.failed(format!("the rule {arn} is disabled"), "Enable it"),
        Ok(None) => trial.failed(
            format!("the bucket is in {theirs}, where no rule of this account forwards its events to {region}"),
            format!("Deploy infra/source-events.yaml in {theirs}, in the bucket's account"),
        ),
    })
}

/// Mirroring does not need these permissions, so the lack of one is only a warning.
fn unchecked(
    check: &'static str,
    object: impl std::fmt::Display,
    Unanswered { action, problem }: Unanswered,
) -> Box<Trial> {
    let trial = Trial::ok(check, object).because(&problem, Some(Grant::new(action, "*")));
    Box::new(match trial.statement {
        Some(_) => trial.softened(),
        None => trial,
    })
}
