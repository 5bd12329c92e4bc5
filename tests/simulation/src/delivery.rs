//! The way from a source's request to the function: events, the queue and the sweep's schedule.

use std::sync::Arc;
use std::time::Duration;

use lakemirror_engine::fleet::Trigger;
use lakemirror_engine::{Formats, Work};
use tokio::time::{Instant, sleep_until};

use crate::invocation::{self, send};
use crate::world::World;

/// Makes the script's requests, and sends their events and some sweeps.
pub(crate) async fn play(world: Arc<World>) {
    let subscribed = world.subscription.store(&world.state).await;
    subscribed.expect("the world has one valid subscription");
    let faults = &world.faults;
    let script = world.ledger().model.script().to_vec();
    let length = script.last().map_or(Duration::ZERO, |last| last.at);
    let outage = faults.outage.map(|(from, to)| {
        let moment = |percent| world.began + length * percent / 100;
        moment(from)..moment(to)
    });
    let reachable = |at: Instant| match &outage {
        Some(outage) if outage.contains(&at) => outage.end,
        _ => at,
    };
    for _ in 0..faults.sweeps {
        let at = reachable(world.began + world.millis(0..=length.as_millis() as u64));
        let sweeping = world.clone();
        world.spawn(async move {
            sleep_until(at).await;
            sweep(&sweeping).await;
        });
    }
    let formats = Formats::new(vec![world.format.clone()]);
    let mut batch: Option<(Instant, Vec<Trigger>)> = None;
    let send_batch = |batch: Option<(Instant, Vec<Trigger>)>| {
        if let Some((due, events)) = batch {
            send(&world, events, due);
        }
    };
    for request in script {
        let at = world.began + request.at;
        send_batch(batch.take_if(|(due, _)| *due <= at));
        if at > Instant::now() {
            sleep_until(at).await;
        }
        let key = request.key;
        let sign = if request.bytes.is_some() { '+' } else { '-' };
        world.trace(format_args!("writer {sign}{key}"));
        let object = vec![world.source.join(&key)];
        let event = match request.bytes {
            Some(_) => Trigger::Created(object),
            None => Trigger::Deleted(object),
        };
        match request.bytes {
            Some(bytes) => world.storage.insert(&world.source, &key, bytes),
            None => world.storage.remove(&world.source, &key),
        }
        world.ledger().played += 1;
        // The function drops these before any request, so they need no invocation here.
        if !event.may_wake(&formats) {
            continue;
        }
        if world.strikes(faults.lost_event) {
            world.ledger().lost_messages = true;
            continue;
        }
        let late = world.strikes(faults.late_event);
        if late || world.strikes(faults.repeated_event) {
            let due = reachable(at + world.millis(0..=60_000));
            send_batch(Some((due, vec![event.clone()])));
        }
        if !late {
            let due = reachable(at + faults.batch_window);
            batch.get_or_insert((due, Vec::new())).1.push(event);
        }
    }
    send_batch(batch);
}

/// Has the function sweep the subscription.
pub(crate) async fn sweep(world: &Arc<World>) {
    let sweep = vec![Trigger::Work(Work::sweep(Some(world.subscription.id())))];
    match world.saboteur.delivery_faults().sweeps_without_message {
        true => drop(invocation::invoke(world, sweep).await),
        false => send(world, sweep, Instant::now()),
    }
}
