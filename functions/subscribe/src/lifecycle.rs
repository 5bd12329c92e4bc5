//! Creating, changing and deleting a subscription.

use std::time::Duration;

use lakemirror_aws::{Aws, DynamoState, SqsQueue};
use lakemirror_engine::{Problem, Queue, Result, StateStore, Subscription, Work};
use serde_json::Value;

use crate::notifications;
use crate::properties::{self, Properties};

/// Stores a subscription, or changes one that has its role or `former_role`. Returns its id.
pub async fn subscribe(
    aws: &Aws,
    json: &Value,
    former_role: Option<&str>,
    sweep_delay: Duration,
) -> Result<String> {
    let state = &state(aws)?;
    let properties = Properties::parse(json)?;
    let subscription = &properties.subscription;
    let id = subscription.id();
    let before = stored(state, &id).await?;
    let ours = [properties::role(json), former_role];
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

    // Stored first, so that a refused subscription leaves the bucket alone. The sweep comes last,
    // so that every change is either before it or has an event.
    subscription.store(state).await?;
    let started = async {
        if let (Some(role), Some(bucket)) =
            (&properties.notification_role, subscription.source.bucket())
        {
            notifications::turn_on_eventbridge(aws, role, bucket).await?;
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

/// Removes the subscription if it has this role. The bucket's events stay on, as others may depend
/// on them.
pub async fn unsubscribe(aws: &Aws, id: &str, role: Option<&str>) -> Result<()> {
    let state = &state(aws)?;
    if let Some(subscription) = stored(state, id).await?
        && subscription.role.as_deref() == role
    {
        subscription.remove(state).await?;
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
