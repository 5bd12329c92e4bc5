//! Hudi 0.x deletes the instants that it archives, and has yet to close their archive.

use lakemirror_engine::recovery::{Moment, Wanted};
use lakemirror_engine::verification::Verdict;
use lakemirror_engine::{Budget, Location, Scope};
use lakemirror_test_support::{Op, Recording};

use crate::reading::PROPERTIES;
use crate::rig::{Rig, assert_order};
use crate::unrecorded::base;
use crate::verify::{Look, replay, verify};
use crate::writing::{P6, Writer, commit_json, rollback_metadata, t};

/// Of `v6_mor`: the write of the base files, and the first to add logs.
const FIRST: &str = ".hoodie/20261225051616627.";
const SECOND: &str = ".hoodie/20261225051618590.";

fn apply<'o>(rig: &Rig, ops: impl IntoIterator<Item = &'o Op>) {
    for op in ops {
        op.apply(rig.memory(), &rig.subscription.source);
    }
}

fn logs(ops: &[Op]) -> Vec<&str> {
    let is_log = |key: &&str| key.starts_with("city=") && key.contains(".log.");
    let mut keys = Vec::from_iter(ops.iter().map(Op::key).filter(is_log));
    keys.sort_unstable();
    keys
}

#[tokio::test]
async fn the_logs_of_a_late_write_are_lag_and_no_damage() {
    let (rig, recording) = (Rig::new(Scope::Table), Recording::load("v6_mor"));
    let (late, later) = (&recording.steps[1].ops, &recording.steps[3].ops);
    replay(&rig, &recording, 0..1);
    let is_pending = |op: &&Op| op.key().starts_with(SECOND) && !op.key().ends_with("commit");
    apply(&rig, late.iter().filter(is_pending));
    let is_of_third = |op: &&Op| {
        op.key().starts_with(".hoodie/20261225051623229.") || op.key().ends_with("-1151-1057")
    };
    apply(&rig, later.iter().filter(is_of_third));
    rig.sync().await;

    apply(&rig, late);
    rig.remove(FIRST);
    rig.remove(SECOND);
    let mut findings = verify(&rig, Look::Sizes).await;
    findings.retain(|it| logs(late).contains(&it.key.as_str()));
    let verdicts = Vec::from_iter(findings.iter().map(|it| it.verdict));
    assert_eq!(verdicts, [Verdict::Lag; 2]);
}

#[tokio::test]
async fn a_restore_takes_no_log_of_a_pending_write_with_their_slices() {
    let (rig, recording) = (Rig::new(Scope::Table), Recording::load("v6_mor"));
    replay(&rig, &recording, 0..3);
    rig.remove(FIRST);
    rig.sync().await;
    let (committed, pending) = (logs(&recording.steps[1].ops), logs(&recording.steps[2].ops));
    assert!(pending.iter().all(|key| rig.mirror().contains_key(*key)));

    let (destination, budget) = (Location::s3("restored", "t"), Budget::unlimited("restore"));
    let wanted = Wanted::AsOf(Moment {
        text: "20261225051618590".to_owned(),
        span: None,
    });
    let mirror = &rig.subscription.mirror;
    let restoration = (rig.engine).restoration(mirror, &destination, wanted, &budget);
    let restoration = restoration.await.unwrap();
    restoration.restore("").await.unwrap();
    restoration.finish(&[]).await.unwrap();
    let restored = rig.memory().contents(&destination);
    let restored = restored.keys().filter(|key| key.contains(".log."));
    assert_eq!(Vec::from_iter(restored), committed);
}

#[tokio::test]
async fn logs_are_not_shown_without_the_plan_of_their_compaction() {
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", &P6.replace("COPY_ON_WRITE", "MERGE_ON_READ"));
    table.write(1, "deltacommit", &[base("a", "f1", 1)]);
    rig.sync().await;
    table.write(3, "deltacommit", &[format!("a/.f1-0_{}.log.1_0-1-1", t(2))]);
    let (compacted, compaction) = ([base("a", "f1", 2)], table.key(2, "commit"));
    table.put_files(&compacted);
    rig.put(&compaction, commit_json(&compacted));

    rig.stops_for_the_grace().await;
    assert!(!rig.mirror().contains_key(&table.key(3, "deltacommit")));
    rig.writes();
    rig.sync().await;
    let withdrawal = format!("DELETE {PROPERTIES}");
    let order = [&withdrawal, &table.key(3, "deltacommit"), &compaction];
    assert_order(&rig.writes(), &order.map(String::as_str));
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn a_rolled_back_compaction_leaves_no_plan_for_an_archival_to_pass() {
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", &P6.replace("COPY_ON_WRITE", "MERGE_ON_READ"));
    table.write(1, "deltacommit", &[base("a", "f1", 1)]);
    let compacted = [base("a", "f1", 2)];
    table.write(2, "compaction", &compacted);
    rig.sync().await;
    table.forget(2);
    rig.remove(&compacted[0]);
    table.begin(3, "rollback");
    let rollback = table.key(3, "rollback");
    rig.put(&rollback, rollback_metadata(2, "a", &compacted, &[], &[]));
    table.write(4, "deltacommit", &[base("a", "f2", 4)]);

    rig.writes();
    rig.event().await;
    let plan = format!("DELETE {}", table.key(2, "compaction.requested"));
    let order = [&compacted[0], &plan, &rollback];
    assert_order(&rig.writes(), &order.map(String::as_str));
    assert_eq!(rig.mirror(), rig.source());
}
