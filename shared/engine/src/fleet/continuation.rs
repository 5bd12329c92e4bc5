//! Running the pass that a message asks for, and queueing what it leaves.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::{Budget, Engine, Outcome, Report, Request};
use crate::fleet::jobs::Call;
use crate::format::Depth;
use crate::pass::run::Passed;
use crate::pass::table::Invocation;
use crate::problem::{Problem, Result};
use crate::state::subscription::Subscription;
use crate::work::{Queue, Work};

/// A longer chain of continuations is left to the next sweep.
const MOST_HOPS: u32 = 500;
const BUSY_PAUSE: Duration = Duration::from_secs(2);
/// A wait grows by a second with each hop, up to this.
const LONGEST_BACKOFF_SECONDS: u32 = 30;
/// How long a first copy or rebuild may keep an invocation of the live queue. Tables go on
/// committing while they wait for their backfill, and each such event would otherwise take one.
const LIVE_BACKFILL: Duration = Duration::from_secs(5);

/// One queue may be both.
#[derive(Clone)]
pub struct Queues {
    pub live: Arc<dyn Queue>,
    /// For whatever can wait behind live commits.
    pub backfill: Arc<dyn Queue>,
}

impl Queues {
    /// Why work on `source` that is left cannot go on.
    pub fn lacking(source: impl Display) -> Problem {
        Problem {
            remedy: "Send the event again, or set LAKEMIRROR_QUEUE_URL".to_owned(),
            ..Problem::unavailable(source, "work is left, and there is no queue to put it in")
        }
    }
}

/// What became of a [`Call`].
#[non_exhaustive]
pub struct Served {
    pub report: Report,
    /// Objects that a scrub, or a stage of [`crate::plan::StepKind::Mend`], had to write.
    pub mended: u64,
    /// The mirror's newest commit is another than before.
    pub has_new_commit: bool,
    /// An error means that the call's messages must be delivered again.
    pub result: Result<()>,
}

impl Engine {
    /// Runs the pass, and queues its continuation. `None` if it failed as its subscription is gone.
    pub async fn serve(
        &self,
        call: &Call<'_>,
        queues: Option<&Queues>,
        budget: &Budget,
    ) -> Option<Served> {
        let request = Request {
            hints: call.hints.clone(),
            ..Request::new(call.subscription, &call.table, call.depth)
        };
        let has_two_queues = queues.is_some_and(|it| !Arc::ptr_eq(&it.live, &it.backfill));
        let is_live = has_two_queues && !call.hints.is_empty();
        let invocation = Invocation {
            backfill_until: is_live.then(|| self.clock.now() + LIVE_BACKFILL),
            is_continuation: call.hops > 0,
            queue: queues.map(|it| it.backfill.clone()),
        };
        let Passed {
            report,
            mended,
            has_new_commit,
        } = self.pass_in(&request, budget, invocation).await;
        let is_deep = call.depth > Depth::Event;
        let result = match report.outcome {
            Outcome::Settled => Ok(()),
            // The holder goes again, but only as deep as after an event.
            Outcome::Busy(_) if !is_deep => Ok(()),
            Outcome::Busy(_) => {
                continue_later(call, queues.map(|it| &it.backfill), BUSY_PAUSE).await
            }
            Outcome::Unfinished(pause) => {
                let queue = queues.map(|it| match report.backfill || is_deep {
                    true => &it.backfill,
                    false => &it.live,
                });
                continue_later(call, queue, pause).await
            }
            // If the state cannot be read either, the failure is reported as it is.
            Outcome::Failed if self.forget_if_unsubscribed(&request).await == Ok(true) => {
                return None;
            }
            Outcome::Failed => Err(report.checkpoint.problem.clone().unwrap_or_else(|| {
                Problem::unavailable(request.source(), "the pass failed without a cause")
            })),
        };
        Some(Served {
            report,
            mended,
            has_new_commit,
            result,
        })
    }

    /// A deleted subscription takes its role along, which fails the passes that had not yet
    /// heard. No later pass would clear such a failure.
    async fn forget_if_unsubscribed(&self, request: &Request<'_>) -> Result<bool> {
        let (state, id) = (self.state.as_ref(), request.subscription.id());
        let subscriptions = Subscription::load_all(state).await?;
        if subscriptions.iter().any(|it| it.id() == id) {
            return Ok(false);
        }
        if let Some(record) = state.table(&request.mirror()).await?
            && record.checkpoint.subscription == Some(id)
            && record.lease.is_none()
        {
            state.forget(&record.mirror).await?;
        }
        Ok(true)
    }
}

async fn continue_later(
    call: &Call<'_>,
    queue: Option<&Arc<dyn Queue>>,
    pause: Duration,
) -> Result<()> {
    let source = call.subscription.source.join(&call.table.path);
    let queue = queue.ok_or_else(|| Queues::lacking(&source))?;
    if call.hops >= MOST_HOPS {
        tracing::warn!(%source, hops = call.hops, "left for the next event or sweep");
        return Ok(());
    }
    let backoff = Duration::from_secs(call.hops.min(LONGEST_BACKOFF_SECONDS).into());
    let pause = match pause.is_zero() {
        true => pause,
        false => pause.max(backoff),
    };
    let work = Work::Table {
        subscription: call.subscription.id(),
        table: call.table.clone(),
        depth: call.depth,
        unannounced: false,
        hops: call.hops + 1,
    };
    queue.send(vec![work], pause).await
}
