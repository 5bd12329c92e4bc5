//! Creating, changing and deleting a subscription.

use std::time::Duration;

use lakemirror_aws::{Aws, DynamoState, SqsQueue};
use lakemirror_engine::{Problem, Queue, Result, StateStore, Subscription, Work};
use serde_json::Value;

use crate::direct::Direct;
use crate::notifications::{self, Wiring};
use crate::properties::{self, Properties};

/// Stores a subscription, or changes one that has its role or that of the `former` properties.
/// Returns its id.
pub async fn subscribe(
    aws: &Aws,
    json: &Value,
    former: &Value,
    sweep_delay: Duration,
) -> Result<String> {
    let state = &state(aws)?;
    let properties = Properties::parse(json)?;
    let subscription = &properties.subscription;
    let id = subscription.id();
    let before = stored(state, &id).await?;
    let ours = [json, former].map(properties::role);
    if let Some(role) = before.as_ref().and_then(|other| other.role.as_deref())
        && !ours.contains(&Some(role))
    {
        return Err(Problem::refused(
            &subscription.source,
            format!(
                "the stack of {role} already mirrors it to {}",
                subscription.mirror
            ),
            "Update that stack, or delete it first",
        ));
    }
    let backfill = SqsQueue::new(aws, &setting("LAKEMIRROR_BACKFILL_QUEUE_URL")?);
    let queue_arn = properties.is_direct.then(direct_queue).transpose()?;
    let wiring = match &queue_arn {
        Some(queue_arn) => Wiring::Direct(Direct {
            subscription: &id,
            path: subscription.source.path(),
            queue_arn,
        }),
        None => Wiring::EventBridge(&id),
    };

    // Stored first, so that a refused subscription leaves the bucket alone. The sweep comes last,
    // so that every change is either before it or has an event.
    subscription.store(state).await?;
    let started = async {
        if let (Some(role), Some(bucket)) =
            (&properties.notification_role, subscription.source.bucket())
        {
            if properties::subscription_id(former).is_ok_and(|former| former != id) {
                // A new mirror for the same source would meet the old one's notifications.
                withdraw(aws, former).await;
            }
            notifications::wire(aws, role, bucket, &wiring).await?;
        } else {
            withdraw(aws, former).await;
        }
        let sweep = Work::sweep(Some(id.clone()));
        backfill.send(vec![sweep], sweep_delay).await
    };
    if let Err(problem) = started.await {
        match before {
            Some(before) => before.store(state).await?,
            None => subscription.remove(state).await?,
        }
        return Err(problem);
    }
    Ok(id)
}

fn direct_queue() -> Result<String> {
    let arn = setting("LAKEMIRROR_DIRECT_QUEUE_ARN").ok();
    arn.filter(|arn| !arn.is_empty()).ok_or_else(|| {
        let cause =
            "a bucket's own notifications announce only completions, and the stack expects more";
        let remedy = "Deploy the main stack with WakeOn=completions and Events=eventbridge";
        Problem::invalid("DirectNotifications", cause, remedy)
    })
}

/// A failure must not stop a deletion, and leaves only notifications that the function drops.
async fn withdraw(aws: &Aws, json: &Value) {
    if let Some((role, bucket)) = properties::direct_wiring(json)
        && let Ok(id) = properties::subscription_id(json)
        && let Err(problem) = notifications::wire(aws, role, &bucket, &Wiring::Withdrawn(&id)).await
    {
        tracing::warn!(%problem, "notifications left in place");
    }
}

/// Removes the subscription, and its own notifications, if it has the role of these properties.
pub async fn unsubscribe(aws: &Aws, id: &str, json: &Value) -> Result<()> {
    let state = &state(aws)?;
    if let Some(subscription) = stored(state, id).await?
        && subscription.role.as_deref() == properties::role(json)
    {
        subscription.remove(state).await?;
        withdraw(aws, json).await;
    }
    Ok(())
}

fn state(aws: &Aws) -> Result<DynamoState> {
    Ok(DynamoState::new(aws, &setting("LAKEMIRROR_STATE_TABLE")?))
}

async fn stored(state: &dyn StateStore, id: &str) -> Result<Option<Subscription>> {
    let all = Subscription::load_all(state).await?;
    Ok(all.into_iter().find(|subscription| subscription.id() == id))
}

fn setting(name: &str) -> Result<String> {
    let remedy = "Deploy this function with template.yaml or infra/terraform/stack";
    std::env::var(name).map_err(|error| Problem::invalid(name, error, remedy))
}
