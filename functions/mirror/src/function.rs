//! What lasts from one invocation to the next.

use std::sync::Arc;
use std::time::Duration;

use lakemirror_aws::{Aws, DynamoState, SqsQueue};
use lakemirror_engine::fleet::{Queues, SubscriptionCache};
use lakemirror_engine::{Engine, Problem, Queue, Result, ScrubSchedule, SystemClock};
use lakemirror_runtime::Stores;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const EVENT_GRACE: Duration = Duration::from_secs(300);

pub struct Function {
    pub engine: Engine,
    pub aws: Aws,
    pub queues: Option<Queues>,
    pub subscriptions: SubscriptionCache,
    pub state_table: String,
    /// The event of a change that is younger than this may still be on its way.
    pub event_grace: Duration,
    /// No event announces a pending file.
    pub wakes_on_completions: bool,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn state_table() -> Result<String> {
    let name = "LAKEMIRROR_STATE_TABLE";
    let remedy = "Set it to the name of the DynamoDB table";
    variable(name).ok_or_else(|| Problem::invalid(name, "it is not set", remedy))
}

/// A number of `unit`s. A template's `Number` may have a fraction.
fn duration(name: &str, unit: Duration, default: Duration) -> Result<Duration> {
    let Some(text) = variable(name) else {
        return Ok(default);
    };
    let seconds = text.parse().map(|count: f64| count * unit.as_secs_f64());
    let duration = seconds
        .ok()
        .and_then(|it| Duration::try_from_secs_f64(it).ok());
    duration.ok_or_else(|| {
        Problem::invalid(
            name,
            format!("it is `{text}`"),
            "Give a number of at least 0",
        )
    })
}

fn queues(aws: &Aws) -> Option<Queues> {
    let open = |name| Some(Arc::new(SqsQueue::new(aws, &variable(name)?)) as Arc<dyn Queue>);
    let backfill = open("LAKEMIRROR_BACKFILL_QUEUE_URL");
    let live = open("LAKEMIRROR_QUEUE_URL").or_else(|| backfill.clone())?;
    Some(Queues {
        backfill: backfill.unwrap_or_else(|| live.clone()),
        live,
    })
}

impl Function {
    /// Makes no request.
    pub fn from_environment() -> Result<Self> {
        let (aws, state_table) = (Aws::new(), state_table()?);
        let queues = queues(&aws);
        let scrub_period = duration(
            "LAKEMIRROR_SCRUB_HOURS",
            HOUR,
            ScrubSchedule::DEFAULT_PERIOD,
        )?;
        let mut engine = Engine::new(
            Arc::new(Stores::buckets(&aws)),
            Arc::new(DynamoState::new(&aws, &state_table)),
            Arc::new(SystemClock),
            lakemirror_runtime::formats(),
        )
        .with_scrubs(ScrubSchedule::every(scrub_period));
        if let Some(queues) = &queues {
            engine = engine.with_queue(queues.backfill.clone());
        }
        Ok(Self {
            engine,
            aws,
            queues,
            subscriptions: SubscriptionCache::default(),
            state_table,
            event_grace: duration("LAKEMIRROR_EVENT_GRACE_SECONDS", SECOND, EVENT_GRACE)?,
            wakes_on_completions: variable("LAKEMIRROR_WAKE_ON")
                .is_some_and(|it| it == "completions"),
        })
    }
}
