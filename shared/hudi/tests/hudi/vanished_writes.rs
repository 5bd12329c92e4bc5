//! A failed write that the metadata table has indexed, and whose instant goes without a rollback.

use lakemirror_engine::promotion::PromotionOptions;
use lakemirror_engine::verification::Verdict;
use lakemirror_engine::{Scope, TableState};

use crate::failover::promote;
use crate::metadata_table::{FLAT, Indexed, follow, offered};
use crate::rig::Rig;
use crate::verify::{Look, verify};
use crate::writing::{p8, t};

const BOTH: &[&str] = &["files", "record_index"];

fn with_an_index(rig: &Rig) -> Indexed<'_> {
    let table = Indexed::create(rig, &p8(), FLAT);
    table.build("record_index", "00000000000000001", 0);
    table.list("files,record_index", "");
    table
}

/// A deltacommit of time `n`, at which the data table has nothing.
fn lone_deltacommit(table: &Indexed, n: u32, partitions: &[&str]) {
    let logs = partitions
        .iter()
        .flat_map(|it| table.logs(it, &t(n), "0-1-1"));
    table
        .metadata
        .write(n, "deltacommit", &Vec::from_iter(logs));
    table.data.forget(n);
}

#[tokio::test]
async fn it_holds_a_replica_that_offers_the_index() {
    for (was_seen, was_overtaken) in [(false, false), (true, false), (true, true)] {
        let rig = Rig::new(Scope::Table);
        let table = with_an_index(&rig);
        if was_seen {
            table.data.begin(2, "commit");
        }
        if was_overtaken {
            table.commit(3, BOTH);
        }
        follow(&rig).await;
        lone_deltacommit(&table, 2, BOTH);
        let hold = rig.stops(TableState::Held).await;
        assert!(hold.cause.contains(&t(2)), "{hold}");
        rig.resync().await;
        assert_eq!(offered(&rig), "");
    }
}

#[tokio::test]
async fn a_first_copy_goes_without_the_metadata_table() {
    let rig = Rig::new(Scope::Table);
    lone_deltacommit(&with_an_index(&rig), 2, BOTH);
    let warnings = rig.sync().await.warnings;
    assert!(warnings[0].cause.contains(&t(2)), "{warnings:?}");
    assert_eq!(offered(&rig), "");
}

/// Who is blamed for the deltacommit of time 2.
async fn blamed(rig: &Rig, look: Look) -> Vec<Verdict> {
    let findings = verify(rig, look).await.into_iter();
    let found = findings.filter(|it| it.key.contains(&t(2)) && it.key.ends_with(".deltacommit"));
    found.map(|it| it.verdict).collect()
}

#[tokio::test(start_paused = true)]
async fn verify_and_promote_name_one_that_the_source_has_committed_past() {
    let rig = Rig::new(Scope::Table);
    let table = with_an_index(&rig);
    lone_deltacommit(&table, 2, BOTH);
    table.commit(3, BOTH);
    rig.sync().await;
    assert_eq!(blamed(&rig, Look::Sizes).await, [Verdict::SourceDamage]);
    let alone = blamed(&rig, Look::MirrorAlone).await;
    assert_eq!(alone, [Verdict::MirrorDamage]);
    let promoted = promote(&rig, PromotionOptions::default()).await;
    let warnings = promoted.done.promotion.warnings;
    assert!(warnings[0].cause.contains(&t(2)), "{warnings:?}");
}

#[tokio::test]
async fn the_source_is_not_blamed_for_a_commit_that_the_replica_lost() {
    let rig = Rig::new(Scope::Table);
    let table = with_an_index(&rig);
    table.commit(2, BOTH);
    table.commit(3, BOTH);
    rig.sync().await;
    for suffix in ["commit.requested", "inflight", "commit"] {
        (rig.memory()).remove(&rig.subscription.mirror, &table.data.key(2, suffix));
    }
    assert_eq!(blamed(&rig, Look::MirrorAlone).await.len(), 1);
    assert_eq!(blamed(&rig, Look::Sizes).await, []);
}

#[tokio::test]
async fn the_deltacommit_of_a_downgrade_or_an_indexer_is_none() {
    for partition in BOTH {
        let rig = Rig::new(Scope::Table);
        let table = with_an_index(&rig);
        follow(&rig).await;
        lone_deltacommit(&table, 2, &[partition]);
        follow(&rig).await;
    }
}

#[tokio::test]
async fn the_deltacommit_of_a_restore_is_none() {
    let rig = Rig::new(Scope::Table);
    let table = with_an_index(&rig);
    rig.put(&table.data.key(2, "restore"), "{}");
    lone_deltacommit(&table, 3, BOTH);
    follow(&rig).await;
}
