//! Every object under a table is copied, or left behind for a reason.

use std::collections::BTreeMap;
use std::sync::Mutex;

use lakemirror_engine::verification::{Check, Finding, Reason, Verdict};
use lakemirror_engine::{Depth, Format, Scope};
use lakemirror_paimon::Paimon;

use crate::lake::{Lake, SCOPES, recording};

async fn account(lake: &Lake) -> (BTreeMap<String, Reason>, Vec<Finding>) {
    let (reasons, findings) = (Mutex::new(BTreeMap::new()), Mutex::new(Vec::new()));
    let check = Check {
        source: Some(&lake.source_reader()),
        mirror: &lake.mirror_reader(),
        scope: lake.subscription.scope,
        deep: false,
        findings: &|finding| findings.lock().unwrap().push(finding),
    };
    Paimon
        .account(check, &|it| {
            assert_eq!(reasons.lock().unwrap().insert(it.key, it.reason), None)
        })
        .await
        .unwrap();
    (
        reasons.into_inner().unwrap(),
        findings.into_inner().unwrap(),
    )
}

#[tokio::test]
async fn each_object_that_only_one_side_has_is_named_exactly_once() {
    let recording = recording("history");
    for scope in SCOPES {
        let lake = Lake::new(&recording, scope);
        for (number, step) in recording.steps.iter().enumerate() {
            step.apply(&lake.storage, &lake.subscription.source);
            if number % 3 == 0 {
                lake.pass(Depth::Event).await;
            }
            let (reasons, findings) = account(&lake).await;
            let (source, mirror) = (lake.source(), lake.mirror());
            for key in source
                .keys()
                .chain(mirror.keys())
                .filter(|it| !it.ends_with("EST"))
            {
                let is_on_both = source.contains_key(key) && mirror.contains_key(key);
                let mentions = findings.iter().filter(|it| it.key == *key).count()
                    + usize::from(reasons.contains_key(key));
                assert!(
                    is_on_both || mentions == 1,
                    "{}: {key}, {mentions}",
                    step.label
                );
            }
        }
    }
}

#[tokio::test]
async fn what_stays_behind_has_its_reason() {
    let lake = Lake::synced(&recording("evolution"), 3, Scope::Table).await;
    lake.clock.skip_a_minute();
    let expected = [
        ("_delta_log/0.json", Reason::OtherFormat),
        ("backup/bucket-0/data-1.parquet", Reason::OtherFormat),
        ("backup/schema/schema-0", Reason::OtherFormat),
        ("bucket-0/.data-1.parquet.crc", Reason::Scratch),
        ("bucket-0/data-next.parquet", Reason::Uncommitted),
        ("_SUCCESS", Reason::Withheld),
        ("metadata/v1.metadata.json", Reason::OtherFormat),
        ("service/service-primary-key-lookup", Reason::Withheld),
        ("snapshot/.snapshot-3.0a1b.tmp", Reason::Scratch),
    ];
    expected.iter().for_each(|(key, _)| lake.put(key, "x"));
    lake.assert_in_sync(lake.pass(Depth::Full).await);
    assert_eq!(lake.take_writes(), []);
    let expected = expected.map(|(key, reason)| (key.to_owned(), reason));
    assert_eq!(account(&lake).await, (expected.into(), vec![]));
}

#[tokio::test]
async fn the_files_of_a_rollback_are_superseded_and_data_is_out_of_scope_timeline() {
    for (scope, reason) in [
        (Scope::Table, Reason::Superseded),
        (Scope::Timeline, Reason::OutOfScope),
    ] {
        let recording = recording("history");
        let lake = Lake::new(&recording, scope);
        for step in &recording.steps[..8] {
            lake.clock.skip_a_minute();
            step.apply(&lake.storage, &lake.subscription.source);
        }
        lake.pass(Depth::Full).await;
        let (mut reasons, _) = account(&lake).await;
        reasons.retain(|key, _| key.starts_with("bucket-"));
        let count = if scope == Scope::Table { 2 } else { 6 };
        assert_eq!(Vec::from_iter(reasons.into_values()), vec![reason; count]);
    }
}

#[tokio::test]
async fn an_unknown_object_is_copied_unless_it_lies_among_the_records() {
    let lake = Lake::synced(&recording("evolution"), 3, Scope::Table).await;
    for content in ["one", "two"] {
        lake.clock.skip_a_minute();
        lake.put("notes/owner.txt", content);
        assert_eq!(account(&lake).await.1[0].verdict, Verdict::Lag);
        lake.assert_in_sync(lake.pass(Depth::Full).await);
        lake.assert_whole_copy();
    }
    assert_eq!(lake.kept(), [("notes/owner.txt".into(), "one".into())]);
    lake.take_writes();

    lake.put("snapshot/snapshot-2.bak", "{}");
    let warnings = lake.pass(Depth::Full).await.warnings;
    assert!(warnings[0].object.ends_with("snapshot-2.bak"));
    assert_eq!(account(&lake).await.1[0].key, "snapshot/snapshot-2.bak");
    assert_eq!(lake.take_writes(), []);
}
