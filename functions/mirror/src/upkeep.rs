//! What the census does for subscriptions that are new, or gone.

use std::time::Duration;

use lakemirror_engine::fleet::CACHE_LIFETIME;
use lakemirror_engine::state::load_all;
use lakemirror_engine::sweep::{Position, Swept};
use lakemirror_engine::{Result, Subscription, Time, Work};
use serde::{Deserialize, Serialize};

use crate::invocation::Invocation;

const NEWCOMERS: &str = "newcomer";
/// S3 takes about five minutes to begin sending events, and a new role can be refused for minutes.
const SETTLING: Duration = Duration::from_secs(15 * 60);
/// Until then the first sweep has only just run.
const FIRST_REPEAT: Duration = Duration::from_secs(120);

/// A subscription that was made or changed a short while ago.
#[derive(Serialize, Deserialize)]
struct Newcomer {
    subscription: String,
    since: Time,
}

impl Invocation<'_> {
    /// Has each census sweep the subscription, until its events and its role can be counted on.
    pub async fn welcome(&self, subscription: &Subscription) -> Result<()> {
        let newcomer = Newcomer {
            subscription: subscription.id(),
            since: self.now(),
        };
        let (state, json) = (&self.function.engine.state, serde_json::json!(newcomer));
        (state.put_document(NEWCOMERS, &newcomer.subscription, &json.to_string())).await
    }

    pub async fn sweep_newcomers(&self) -> Result<()> {
        let (state, now) = (self.function.engine.state.as_ref(), self.now());
        for newcomer in load_all::<Newcomer>(state, NEWCOMERS).await? {
            if let Some(queues) = &self.function.queues
                && now >= newcomer.since + FIRST_REPEAT
            {
                let sweep = Work::Sweep {
                    subscription: Some(newcomer.subscription.clone()),
                    position: Some(Position::start(now).excusing_events()),
                };
                queues.backfill.send(vec![sweep], Duration::ZERO).await?;
            }
            if now >= newcomer.since + SETTLING {
                (state.delete_document(NEWCOMERS, &newcomer.subscription)).await?;
            }
        }
        Ok(())
    }

    /// Removes what is left of subscriptions that were swept and are gone. A pass that began just
    /// after the unsubscribing, on cached subscriptions, has made its table's checkpoint anew.
    pub async fn forget_departed(&self, ids: Vec<String>) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        tokio::time::sleep(CACHE_LIFETIME).await;
        let state = self.function.engine.state.as_ref();
        // By id, as one that cannot be read is not gone.
        let (stored, records) = futures::try_join!(Subscription::ids(state), state.tables())?;
        for id in ids.iter().filter(|id| !stored.contains(id)) {
            let mut is_running = false;
            for record in &records {
                if record.checkpoint.subscription.as_ref() != Some(id) {
                    continue;
                }
                match (record.lease.as_ref()).is_some_and(|lease| lease.is_live(self.now())) {
                    true => is_running = true,
                    false => state.forget(&record.mirror).await?,
                }
            }
            if !is_running {
                Swept::forget(state, id).await?;
            }
        }
        Ok(())
    }
}
