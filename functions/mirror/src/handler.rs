//! One invocation: decode, group, run, and answer for each message.

use std::collections::BTreeSet;

use futures::StreamExt;
use lakemirror_aws::event::{self, Event, Malformed, Message};
use lakemirror_engine::Problem;
use lakemirror_engine::fleet::{Job, Trigger, group_jobs};
use lambda_runtime::{Context, Diagnostic};
use serde_json::{Value, json};

use crate::deadline::Deadline;
use crate::function::Function;
use crate::invocation::Invocation;
use crate::metrics::Metrics;
use crate::tasks::PARALLEL_JOBS;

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
    let (mut triggers, mut ids) = (Vec::new(), None);
    match event::decode(payload) {
        Err(malformed) => failures.add([0], refuse("the event", &malformed)),
        Ok(Event::Direct(direct)) => triggers.extend(direct.into_iter().map(|it| (0, it))),
        Ok(Event::Batch(messages)) => {
            let ids = ids.insert(Vec::new());
            for (place, Message { id, triggers: body }) in messages.into_iter().enumerate() {
                match body {
                    Ok(body) => triggers.extend(body.into_iter().map(|it| (place, it))),
                    Err(bad) => failures.add([place], refuse(&format!("message {id}"), &bad)),
                }
                ids.push(id);
            }
        }
    }
    triggers.retain(|(_, trigger)| trigger.may_wake(&function.engine.formats));
    if !triggers.is_empty() {
        run(function, triggers, context, &mut failures).await;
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
    triggers: Vec<(usize, Trigger)>,
    context: &Context,
    failures: &mut Failures,
) {
    let engine = &function.engine;
    let deadline = Deadline::new(&context.request_id, context.deadline, engine.clock.now());
    let subscriptions = match function.subscriptions.for_triggers(engine, &triggers).await {
        Ok(subscriptions) => subscriptions,
        Err(problem) => {
            tracing::error!(%problem, "the subscriptions cannot be read");
            return failures.add(triggers.iter().map(|(place, _)| *place), problem);
        }
    };
    if let Some(problem) = &subscriptions.unreadable {
        tracing::error!(%problem, "a subscription cannot be read");
        for (place, _) in triggers.iter().filter(|(_, it)| !subscriptions.own(it)) {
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
    for Job { task, messages } in group_jobs(engine, &subscriptions, triggers).await {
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
