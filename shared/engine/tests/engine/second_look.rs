//! A mirror is compared once more whenever a write may have outlived its lease, and only then.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::Duration;

use lakemirror_engine::fleet::{Call, Queues};
use lakemirror_engine::{Budget, Clock, Depth, Outcome, Work};

use crate::rig::Rig;

/// Runs an event's pass, and counts the full comparisons that it queues.
pub async fn second_looks(rig: &Rig, outcome: Outcome) -> usize {
    let call = Call {
        subscription: &rig.subscription,
        table: rig.table.clone(),
        depth: Depth::Event,
        hints: BTreeSet::new(),
        unannounced: false,
        hops: 0,
    };
    let queues = Queues {
        live: rig.queue.clone(),
        backfill: rig.queue.clone(),
    };
    let budget = Budget::unlimited("test");
    let served = rig.engine.serve(&call, Some(&queues), &budget).await;
    assert_eq!(served.unwrap().report.outcome, outcome);
    let look = Work::table(&rig.subscription, rig.table.clone(), Depth::Full);
    rig.queue.take().iter().filter(|it| **it == look).count()
}

async fn after_a_crash() -> Rig {
    let rig = Rig::new();
    assert_eq!(second_looks(&rig, Outcome::Settled).await, 0);
    let now = rig.clock.now();
    let lease = Budget::until("crashed", now, now + Duration::from_secs(1)).lease;
    let taken = rig
        .engine
        .state
        .acquire(&rig.subscription.mirror, &lease, now);
    taken.await.unwrap();
    rig.clock.advance(60);
    rig
}

#[tokio::test]
async fn a_lease_that_ran_out_brings_one() {
    let rig = after_a_crash().await;
    assert_eq!(second_looks(&rig, Outcome::Settled).await, 1);
    assert_eq!(second_looks(&rig, Outcome::Settled).await, 0);
}

#[tokio::test]
async fn a_lost_checkpoint_brings_one() {
    let rig = Rig::new();
    assert_eq!(second_looks(&rig, Outcome::Settled).await, 0);
    rig.engine
        .state
        .forget(&rig.subscription.mirror)
        .await
        .unwrap();
    assert_eq!(second_looks(&rig, Outcome::Settled).await, 1);
}

#[tokio::test]
async fn it_stays_owed_while_the_queue_is_down() {
    let rig = after_a_crash().await;
    rig.queue.is_down.store(true, Ordering::Relaxed);
    assert_eq!(second_looks(&rig, Outcome::Settled).await, 0);
    rig.queue.is_down.store(false, Ordering::Relaxed);
    assert_eq!(second_looks(&rig, Outcome::Settled).await, 1);
}

#[tokio::test]
async fn a_failing_table_breeds_no_messages() {
    let rig = after_a_crash().await;
    rig.subscription
        .store(rig.engine.state.as_ref())
        .await
        .unwrap();
    let (mirror, marker) = (&rig.subscription.mirror, ".lakemirror/marker.json");
    let whole = rig.storage.bytes(mirror, marker).unwrap();
    rig.storage.insert(mirror, marker, "{");
    assert_eq!(second_looks(&rig, Outcome::Failed).await, 0);
    rig.storage.insert(mirror, marker, whole);
    assert_eq!(second_looks(&rig, Outcome::Settled).await, 1);
}
