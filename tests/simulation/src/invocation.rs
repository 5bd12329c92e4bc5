//! The queue, and the function that it invokes: the engine's own routing, sweep and continuations.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::channel::oneshot;
use lakemirror_engine::engine::LEASE_MARGIN;
use lakemirror_engine::fleet::{Queues, SubscriptionCache, Task, Trigger, group_jobs};
use lakemirror_engine::sweep::Position;
use lakemirror_engine::{Budget, Clock, Engine, Formats, Queue, Result, Work};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::store::Process;
use crate::world::World;

/// From an invocation's last new write to its death.
const WIND_DOWN: Duration = Duration::from_secs(3);
/// Work that is put off for longer is a second look.
const LONGEST_CONTINUATION: Duration = Duration::from_secs(600);

/// A batch, which is acknowledged or delivered again as a whole.
pub(crate) type Message = Vec<Trigger>;

/// Delivers a message at `due`, and again after each visibility timeout until it is acknowledged.
pub(crate) fn send(world: &Arc<World>, message: Message, due: Instant) {
    let lease = world.faults.time_limit + WIND_DOWN + LEASE_MARGIN;
    let visibility = match world.saboteur.delivery_faults().short_visibility {
        true => lease / 2,
        false => lease + Duration::from_secs(5),
    };
    let queue = world.clone();
    world.spawn(async move {
        let mut due = due;
        loop {
            sleep_until(due).await;
            due = Instant::now() + visibility;
            let (acknowledge, acknowledged) = oneshot::channel();
            let (world, message) = (queue.clone(), message.clone());
            queue.spawn(async move {
                if invoke(&world, message).await.is_some() {
                    // A stalled invocation finds that its message has gone to another.
                    acknowledge.send(()).unwrap_or_default();
                }
            });
            if let Ok(Ok(())) = timeout_at(due, acknowledged).await {
                return;
            }
        }
    });
}

/// Runs one invocation. `None` leaves the message in the queue.
pub(crate) async fn invoke(world: &Arc<World>, message: Message) -> Option<()> {
    let faults = &world.faults;
    let may_stall = faults.stall > 0 && world.coin();
    let process = {
        let mut ledger = world.ledger();
        ledger.tally.invocations += 1;
        Process {
            world: world.clone(),
            number: ledger.tally.invocations,
            played_at_start: ledger.played,
            may_stall,
        }
    };
    let number = process.number;
    let life = if world.strikes(faults.crash) {
        world.millis(1..=if world.coin() { 150 } else { 800 })
    } else if may_stall {
        Duration::from_secs(3600)
    } else {
        faults.time_limit + WIND_DOWN
    };
    let handled = timeout(life, Box::pin(handle(process, message))).await;
    if handled.is_err() {
        world.trace(format_args!("#{number} is killed"));
    }
    handled.ok().flatten()
}

async fn handle(process: Process, message: Message) -> Option<()> {
    let (world, number) = (process.world.clone(), process.number);
    // The queue gives up on a message that fails with no fault in its way, and the ending shows
    // whether that is justified.
    let is_last_delivery = Instant::now() >= world.calm_from;
    let Err(problem) = run_jobs(process, message).await else {
        return Some(());
    };
    world.trace(format_args!("#{number} fails: {problem}"));
    is_last_delivery.then(|| world.trace(format_args!("#{number} goes to the dead-letter queue")))
}

async fn run_jobs(process: Process, message: Message) -> Result<()> {
    let (world, number) = (process.world.clone(), process.number);
    let (saboteur, live) = (&world.saboteur, Arc::new(process.clone()));
    let scrubs = world.ledger().scrubs;
    let mut engine = Engine::new(
        saboteur.storage(live.clone()),
        saboteur.state(live.clone()),
        world.clock.clone(),
        Formats::new(vec![saboteur.format(world.format.clone())]),
    )
    .with_concurrency(world.faults.concurrency)
    .with_scrubs(scrubs);
    let mut queues = Queues {
        live: live.clone(),
        backfill: live,
    };
    if world.faults.shares {
        queues.backfill = Arc::new(process);
        engine = engine.with_queue(queues.backfill.clone());
    }
    let stop_at = world.clock.now() + world.faults.time_limit;
    let budget = Budget::until(format!("#{number}"), stop_at, stop_at + WIND_DOWN);
    let triggers: Vec<_> = message.into_iter().enumerate().collect();
    let cold = SubscriptionCache::default();
    let subscriptions = cold.for_triggers(&engine, &triggers).await?;
    for job in group_jobs(&engine, &subscriptions, triggers).await {
        match job.task {
            Task::Pass(call) => {
                world.trace(format_args!("#{number} starts at depth {:?}", call.depth));
                let served = engine.serve(&call, Some(&queues), &budget).await;
                let served = served.expect("the subscription is never removed");
                world.ledger().mended += served.mended;
                let (report, mended) = (&served.report, served.mended);
                let cause = report.checkpoint.problem.as_ref().map(ToString::to_string);
                let (outcome, cause) = (&report.outcome, cause.unwrap_or_default());
                world.trace(format_args!(
                    "#{number} ends {outcome:?}, mended {mended} {cause}"
                ));
                served.result?;
            }
            Task::Share(subscription, share) => {
                world.trace(format_args!("#{number} copies a share"));
                engine.copy_share(subscription, &share, &budget).await?;
            }
            Task::Sweep(subscription, position) => {
                let position = position.unwrap_or_else(|| Position::start(world.clock.now()));
                let queue: &dyn Queue = match saboteur.delivery_faults().sweeps_without_message {
                    true => &Inline(world.clone()),
                    false => queues.backfill.as_ref(),
                };
                let swept = engine.sweep(subscription, position, queue, &budget).await?;
                world.trace(format_args!("#{number} sweeps, and wakes {}", swept.woken));
            }
            Task::Catalog(..) => unreachable!("no subscription names catalogs"),
            Task::SweepAll | Task::Census => unreachable!("no message names all subscriptions"),
        }
    }
    Ok(())
}

#[async_trait]
impl Queue for Process {
    async fn send(&self, work: Vec<Work>, delay: Duration) -> Result<()> {
        let world = &self.world;
        sleep(world.latency()).await;
        for work in work {
            let (message, due) = (vec![Trigger::Work(work)], Instant::now() + delay);
            if delay > LONGEST_CONTINUATION {
                world.ledger().second_looks.push((message, due));
                continue;
            }
            // Each repeat of a continuation starts a chain of its own, so those are kept rare.
            let is_share = matches!(message[0], Trigger::Work(Work::Share { .. }));
            if world.strikes(world.faults.repeated_event * if is_share { 10 } else { 1 }) {
                send(world, message.clone(), due + world.millis(0..=60_000));
            }
            send(world, message, due + world.millis(0..=2000));
        }
        Ok(())
    }
}

/// A saboteur's queue: it runs each piece of work once, with no message to bring it back.
struct Inline(Arc<World>);

#[async_trait]
impl Queue for Inline {
    async fn send(&self, work: Vec<Work>, _delay: Duration) -> Result<()> {
        for work in work {
            spawn_once(&self.0, vec![Trigger::Work(work)]);
        }
        Ok(())
    }
}

fn spawn_once(world: &Arc<World>, message: Message) {
    let invoked = world.clone();
    world.spawn(async move { invoke(&invoked, message).await.unwrap_or_default() });
}
