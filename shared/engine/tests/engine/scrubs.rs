use std::sync::{Arc, Mutex};
use std::time::Duration;

use lakemirror_engine::state::Then;
use lakemirror_engine::sweep::Position;
use lakemirror_engine::{Budget, Clock, Depth, Outcome, ScrubSchedule, TableState};

use crate::rig::Rig;

async fn mirrored(schedule: impl Fn(&Rig) -> ScrubSchedule) -> Rig {
    let mut rig = Rig::new();
    rig.pass(Depth::Full).await;
    rig.engine = rig.engine.clone().with_scrubs(schedule(&rig));
    rig
}

fn once(rig: &Rig) -> ScrubSchedule {
    ScrubSchedule::Once(rig.clock.now())
}

#[tokio::test]
async fn commits_flow_between_pieces_and_are_not_counted_as_mended() {
    let rig = mirrored(once).await;
    rig.storage.remove(&rig.subscription.mirror, "data/4");
    let (storage, pair) = (rig.storage.clone(), rig.subscription.clone());
    *rig.toy.on_piece.lock().unwrap() = Box::new(move |key| match key {
        "data/1" => storage.insert(&pair.source, "toy/2", ""),
        _ => assert!(storage.bytes(&pair.mirror, "toy/2").is_some()),
    });
    assert_eq!(rig.pass(Depth::Event).await.totals.copied, 0);
    let report = rig.pass(Depth::Full).await;
    assert_eq!(
        (report.outcome, report.totals.copied),
        (Outcome::Settled, 2)
    );
    assert_eq!(report.checkpoint.scrubs.last.unwrap().mended, 1);
}

#[tokio::test]
async fn a_long_scrub_lets_go_of_the_lease_and_goes_on_where_it_was() {
    let rig = mirrored(once).await;
    let pieces = Arc::new(Mutex::new(Vec::new()));
    let (clock, heard) = (rig.clock.clone(), pieces.clone());
    *rig.toy.on_piece.lock().unwrap() = Box::new(move |key| {
        clock.advance(200);
        heard.lock().unwrap().push(key.to_owned());
    });
    let first = rig.pass(Depth::Full).await;
    assert_eq!(first.outcome, Outcome::Unfinished(Duration::ZERO));
    let record = rig
        .engine
        .state
        .table(&rig.subscription.mirror)
        .await
        .unwrap()
        .unwrap();
    assert_eq!((record.state(), record.lease), (TableState::InSync, None));
    assert_eq!(rig.pass(Depth::Full).await.outcome, Outcome::Settled);
    assert_eq!(
        *pieces.lock().unwrap(),
        ["data/1", "data/2", "data/3", "data/4"]
    );
}

#[tokio::test]
async fn a_hold_stops_commits_until_the_file_is_back_or_a_resync_accepts_its_loss() {
    for is_accepted in [false, true] {
        let mut rig = mirrored(once).await;
        let source = rig.subscription.source.clone();
        rig.storage.remove(&source, "data/3");
        assert_eq!(
            rig.pass(Depth::Full).await.checkpoint.state,
            TableState::Held
        );
        rig.engine = rig.engine.clone().with_scrubs(ScrubSchedule::Never);
        rig.storage.insert(&source, "toy/2", "");
        for depth in [Depth::Event, Depth::Full] {
            assert_eq!(rig.pass(depth).await.checkpoint.state, TableState::Held);
        }
        assert!(!rig.mirror_has("toy/2"));

        match is_accepted {
            true => drop(rig.pass(Depth::Resync).await),
            false => rig.storage.insert(&source, "data/3", "data/3"),
        }
        let checkpoint = rig.pass(Depth::Event).await.checkpoint;
        assert_eq!(
            (checkpoint.state, checkpoint.scrubs.hold()),
            (TableState::InSync, false)
        );
        assert!(rig.mirror_has("toy/2"));
    }
}

#[tokio::test]
async fn hourly_sweeps_scrub_a_replica_without_a_record_once_in_its_first_day() {
    let rig = mirrored(|_| ScrubSchedule::every(ScrubSchedule::DEFAULT_PERIOD)).await;
    let (state, mirror, budget) = (
        &rig.engine.state,
        &rig.subscription.mirror,
        Budget::unlimited("test"),
    );
    let mut released = state.table(mirror).await.unwrap().unwrap().checkpoint;
    released.scrubs = Default::default();
    state
        .acquire(mirror, &budget.lease, rig.clock.now())
        .await
        .unwrap();
    state
        .save(mirror, "test", &released, Then::Release)
        .await
        .unwrap();

    let mut scrubbed = Vec::new();
    for _ in 0..=24 {
        let start = Position::start(rig.clock.now());
        let swept = (rig.engine).sweep(&rig.subscription, start, rig.queue.as_ref(), &budget);
        if swept.await.unwrap().woken > 0 {
            scrubbed.push(rig.pass(Depth::Full).await.checkpoint.scrubs.last.is_some());
        }
        rig.clock.advance(3600);
    }
    assert_eq!(scrubbed, [false, true]);
}

#[tokio::test]
async fn what_an_ordinary_plan_mends_counts_once_for_the_scrub_that_follows() {
    let rig = mirrored(once).await;
    rig.storage.insert(&rig.subscription.source, "toy/mend", "");
    rig.storage.remove(&rig.subscription.mirror, "data/2");
    let scrubs = rig.pass(Depth::Full).await.checkpoint.scrubs;
    assert_eq!(scrubs.last.unwrap().mended, 2);
}
