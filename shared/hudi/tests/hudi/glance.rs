//! An event that may be answered from the source's listing alone still misses nothing.

use lakemirror_engine::{Scope, TableState, reserved};

use crate::reading::{PROPERTIES, timeline_files};
use crate::rig::{Rig, assert_order};
use crate::writing::{P6, Writer, p8};

async fn synced<'r>(rig: &'r Rig, properties: &str) -> Writer<'r> {
    let table = Writer::create(rig, "", properties);
    table.commits([1, 2]);
    table.begin(3, "commit");
    rig.sync().await;
    rig.requests();
    table
}

#[tokio::test]
async fn a_stale_event_makes_up_for_any_lost_one() {
    let changes: [fn(&Writer); 6] = [
        |table| table.commits([4]),
        |table| table.begin(4, "commit"),
        |table| table.forget(3),
        |table| {
            table
                .rig
                .put(&table.key(3, "inflight"), "a workload profile")
        },
        |table| table.rig.put(PROPERTIES, P6.to_owned() + "added=1\n"),
        |table| {
            table
                .rig
                .put(".hoodie/archived/.commits_.archive.1_1-0-1", "#HUDI#")
        },
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let rig = Rig::new(Scope::Timeline);
        let table = synced(&rig, P6).await;
        change(&table);
        let checkpoint = rig.events_for(&[&table.key(1, "inflight")]).await;
        assert_eq!(checkpoint.state, TableState::InSync, "change {number}");
        assert_eq!(
            rig.mirror(),
            timeline_files(&rig.source()),
            "change {number}"
        );
    }
}

#[tokio::test]
async fn a_loss_beside_a_new_pending_file_holds_the_table_until_it_is_mended() {
    let rig = Rig::new(Scope::Timeline);
    let table = synced(&rig, &p8()).await;
    let (lost, pending) = (table.key(2, "commit"), table.key(4, "inflight"));
    let bytes = rig.source()[&lost].clone();
    rig.remove(&lost);
    table.begin(4, "commit");
    for _ in 0..2 {
        assert_eq!(rig.events_for(&[&pending]).await.state, TableState::Held);
    }
    assert_eq!(rig.writes(), [""; 0]);
    rig.put(&lost, bytes);
    assert_eq!(rig.events_for(&[&pending]).await.state, TableState::InSync);
}

#[tokio::test]
async fn a_repeated_event_mends_the_file_that_it_names() {
    let rig = Rig::new(Scope::Timeline);
    let completed = synced(&rig, &p8()).await.key(2, "commit");
    rig.memory().remove(&rig.subscription.mirror, &completed);
    rig.events_for(&[&completed]).await;
    assert_eq!(rig.mirror(), timeline_files(&rig.source()));
}

#[tokio::test]
async fn bytes_that_the_checkpoint_does_not_know_are_set_aside() {
    let rig = Rig::new(Scope::Timeline);
    let table = synced(&rig, &p8()).await;
    let inflight = table.key(4, "inflight");
    rig.memory()
        .insert(&rig.subscription.mirror, &inflight, "earlier");
    table.begin(4, "commit");
    rig.events_for(&[&table.key(4, "commit.requested")]).await;
    assert_eq!(rig.kept(reserved::ASIDE), [(inflight, "earlier".into())]);
}

#[tokio::test]
async fn a_plan_lands_before_its_inflight_file_and_an_empty_one_keeps_its_warning() {
    let rig = Rig::new(Scope::Timeline);
    let table = synced(&rig, &p8()).await;
    let (plan, inflight) = (
        table.key(4, "clean.requested"),
        table.key(4, "clean.inflight"),
    );
    table.begin(4, "clean");
    rig.events_for(&[&inflight]).await;
    assert_order(&rig.writes(), &[&plan, &inflight]);

    let empty = table.key(5, "clean.requested");
    rig.put(&empty, "");
    for _ in 0..2 {
        assert_eq!(rig.events_for(&[&empty]).await.warnings.len(), 1);
    }
}
