//! One invocation: decode, group, run, and answer for each message.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;

use futures::{FutureExt, StreamExt};
use lakemirror_engine::work::Share;
use lakemirror_engine::{Problem, Result, Subscription, Time};
use lambda_runtime::{Context, Diagnostic};
use serde_json::{Value, json};

use crate::deadline::Deadline;
use crate::event::{self, Content, Event, Malformed, Message};
use crate::function::Function;
use crate::jobs::{self, Job, Task};
use crate::metrics::Metrics;
use crate::subscriptions::Subscriptions;

/// Bounds memory, as each holds two listings.
pub const PARALLEL_JOBS: usize = 16;

pub struct Invocation<'a> {
    pub function: &'a Function,
    pub subscriptions: &'a Subscriptions,
    pub deadline: Deadline,
    pub metrics: Metrics,
}

/// The places of the messages that must come again, and the first reason why.
#[derive(Default)]
struct Failures {
    messages: BTreeSet<usize>,
    first: Option<Problem>,
}

impl Failures {
    fn add(&mut self, messages: impl IntoIterator<Item = usize>, problem: Problem) {
        self.messages.extend(messages);
        self.first.get_or_insert(problem);
    }
}

pub async fn handle(
    function: &Function,
    payload: &str,
    context: &Context,
) -> Result<Value, Diagnostic> {
    let mut failures = Failures::default();
    let (mut contents, mut ids) = (Vec::new(), None);
    match event::decode(payload) {
        Err(malformed) => failures.add([0], refuse("the event", &malformed)),
        Ok(Event::Direct(direct)) => contents.extend(direct.into_iter().map(|it| (0, it))),
        Ok(Event::Batch(messages)) => {
            let ids = ids.insert(Vec::new());
            for (place, Message { id, contents: body }) in messages.into_iter().enumerate() {
                match body {
                    Ok(body) => contents.extend(body.into_iter().map(|it| (place, it))),
                    Err(bad) => failures.add([place], refuse(&format!("message {id}"), &bad)),
                }
                ids.push(id);
            }
        }
    }
    // Data files, markers and routine deletions cost no request, not even one for the subscriptions.
    let formats = &function.engine.formats;
    contents.retain(|(_, content)| match content {
        Content::Created(readings) => readings.iter().any(|it| formats.table_of(it).is_some()),
        Content::Deleted(readings) => readings.iter().any(|it| formats.deletion_wakes(it)),
        Content::Work(_) => true,
    });
    if !contents.is_empty() {
        run(function, contents, context, &mut failures).await;
    }
    match (ids, failures.first) {
        (None, Some(problem)) => Err(Diagnostic {
            error_type: format!("{:?}", problem.kind),
            error_message: problem.to_string(),
        }),
        (ids, _) => {
            let ids = ids.unwrap_or_default();
            let failed = failures.messages.iter().filter_map(|place| ids.get(*place));
            let failed: Vec<Value> = failed.map(|id| json!({"itemIdentifier": id})).collect();
            Ok(json!({"batchItemFailures": failed}))
        }
    }
}

fn refuse(what: &str, malformed: &Malformed) -> Problem {
    let remedy = "Send only S3 events and lakemirror's own messages to this function";
    let problem = Problem::invalid(what, malformed, remedy);
    tracing::error!(%problem, "malformed");
    problem
}

async fn run(
    function: &Function,
    contents: Vec<(usize, Content)>,
    context: &Context,
    failures: &mut Failures,
) {
    let engine = &function.engine;
    let deadline = Deadline::new(&context.request_id, context.deadline, engine.clock.now());
    let subscriptions = match function.subscriptions.for_contents(engine, &contents).await {
        Ok(subscriptions) => subscriptions,
        Err(problem) => {
            tracing::error!(%problem, "the subscriptions cannot be read");
            return failures.add(contents.iter().map(|(place, _)| *place), problem);
        }
    };
    if let Some(problem) = &subscriptions.unreadable {
        tracing::error!(%problem, "a subscription cannot be read");
        for (place, _) in contents.iter().filter(|(_, it)| !subscriptions.own(it)) {
            failures.add([*place], problem.clone());
        }
    }
    let invocation = &Invocation {
        function,
        subscriptions: &subscriptions,
        deadline,
        metrics: Metrics::default(),
    };
    let mut running = Vec::new();
    for Job { task, messages } in jobs::group(function, &subscriptions, contents).await {
        running.push(async move { (messages, invocation.run(task).await) });
    }
    let mut running = futures::stream::iter(running).buffer_unordered(PARALLEL_JOBS);
    while let Some((messages, result)) = running.next().await {
        if let Err(problem) = result {
            failures.add(messages, problem);
        }
    }
    for line in (invocation.metrics).lines(&function.state_table, engine.clock.now()) {
        println!("{line}");
    }
}

impl Invocation<'_> {
    pub fn now(&self) -> Time {
        self.function.engine.clock.now()
    }

    /// Runs a task so that no failure, hang or panic of it reaches another, and logs its failure.
    pub async fn run(&self, task: Task<'_>) -> Result<()> {
        let source = task.source().map(String::from);
        let broke = |cause| Problem::unavailable(source.as_deref().unwrap_or("sweep"), cause);
        let work = AssertUnwindSafe(Box::pin(self.perform(task))).catch_unwind();
        let result = match tokio::time::timeout(self.deadline.patience(self.now()), work).await {
            Ok(Ok(result)) => result,
            Ok(Err(_panic)) => Err(broke(
                "lakemirror met a bug of its own, which it has logged",
            )),
            Err(_) => Err(broke("a request was still unanswered at the deadline")),
        };
        if let Err(problem) = &result {
            tracing::error!(source, kind = ?problem.kind, %problem, "failed");
        }
        result
    }

    async fn perform(&self, task: Task<'_>) -> Result<()> {
        match task {
            Task::Pass(pass) => self.pass(pass).await,
            Task::Share(subscription, share) => self.share(subscription, &share).await,
            Task::Sweep(subscription, Some(position)) => self.sweep(subscription, position).await,
            Task::Sweep(subscription, None) => self.first_sweep(subscription).await,
            Task::SweepAll => self.sweep_all().await,
            Task::Census => self.census().await,
        }
    }

    async fn share(&self, subscription: &Subscription, share: &Share) -> Result<()> {
        let (engine, budget) = (
            self.function.engine_for(subscription),
            self.deadline.budget(),
        );
        let totals = engine.copy_share(subscription, share, &budget).await?;
        self.metrics.copied(subscription, totals);
        let source = subscription.source.join(&share.table.path);
        tracing::info!(%source, copied = totals.copied, bytes = totals.bytes, "share");
        Ok(())
    }
}
