//! Waking tables by the S3 events in a queue.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use lakemirror_aws::SqsQueue;
use lakemirror_engine::fleet::{Subscriptions, Trigger};
use lakemirror_engine::{Formats, Location, Problem, Subscription};
use tokio::sync::Notify;

use crate::output::Output;

const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);

/// A subscription's id, and perhaps a table's path.
type BellName = (String, Option<String>);

/// What followers wait on. A bell that rings during a pass is heard after it.
#[derive(Default)]
pub struct Bells(Mutex<BTreeMap<BellName, Arc<Notify>>>);

impl Bells {
    /// A table's bell, or without one, the bell for a table that nobody follows yet.
    pub fn of(&self, subscription: &Subscription, table: Option<&str>) -> Arc<Notify> {
        let mut bells = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let name = (subscription.id(), table.map(str::to_owned));
        bells.entry(name).or_default().clone()
    }

    fn ring(&self, subscription: &Subscription, table: &str) {
        let bell = self.of(subscription, Some(table));
        // The map and this call hold one reference each, and a follower the third.
        match Arc::strong_count(&bell) > 2 {
            true => bell.notify_one(),
            false => self.of(subscription, None).notify_one(),
        }
    }
}

pub struct Listener<'a> {
    pub queue: SqsQueue,
    pub subscriptions: Subscriptions,
    pub formats: &'a Formats,
    pub bells: &'a Bells,
    pub output: &'a Output,
}

impl Listener<'_> {
    /// Returns only if the queue does not answer the first time: it is more likely mistyped than
    /// away. A later error is printed once for as long as it lasts.
    pub async fn run(&self) -> Problem {
        if let Err(problem) = self.take_a_batch().await {
            return problem;
        }
        let mut last_error = None;
        loop {
            let error = self.take_a_batch().await.err();
            if let Some(problem) = &error {
                if error != last_error {
                    self.output.error(problem);
                }
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
            last_error = error;
        }
    }

    /// A message is deleted before its pass, as `watch` begins with a pass over every table.
    async fn take_a_batch(&self) -> Result<(), Problem> {
        let mut messages = self.queue.receive().await?;
        messages.retain(|message| match &message.triggers {
            Ok(triggers) => triggers.iter().all(|trigger| self.wake(trigger)),
            Err(cause) => {
                (self.output).warning(format_args!("a message stays in the queue, as {cause}"));
                false
            }
        });
        self.queue.acknowledge(&messages).await
    }

    /// Returns false for a message of the deployed function's, which is left to it.
    fn wake(&self, trigger: &Trigger) -> bool {
        let readings: &[Location] = match trigger {
            Trigger::Work(_) => return false,
            _ if !trigger.may_wake(self.formats) => &[],
            Trigger::Created(readings) | Trigger::Deleted(readings) => readings,
        };
        for route in readings.iter().flat_map(|it| self.subscriptions.routes(it)) {
            self.bells.ring(route.subscription, &route.table.path);
        }
        true
    }
}
