//! A comparison in pieces ends, whatever the table holds. The watcher fails one that does not.

use bytes::Bytes;
use lakemirror_engine::{Depth, Scope, TableState};

use crate::counting::Counting;
use crate::lake::{Lake, SIX_SNAPSHOTS, recording};

const TAG: &str = "tag/tag-early";

async fn large_table() -> Lake {
    let mut lake = Lake::unjudged(Scope::Table);
    lake.set_source(recording("append").files_after(SIX_SNAPSHOTS));
    lake.assert_in_sync(lake.pass(Depth::Full).await);
    lake.subscription.settings.files_per_plan = 3.try_into().unwrap();
    lake.watcher.progress.lock().unwrap().clear();
    lake
}

/// Tags that each have a list of their own, which both sides have.
fn add_tags(lake: &Lake, count: usize) {
    let source = lake.source();
    let mut tag: serde_json::Value = serde_json::from_slice(&source[TAG]).unwrap();
    let list = &source[&format!("manifest/{}", tag["deltaManifestList"].as_str().unwrap())];
    for number in 0..count {
        let name = format!("manifest-list-tagged-{number}");
        for side in [&lake.subscription.source, &lake.subscription.mirror] {
            (lake.storage).insert(side, &format!("manifest/{name}"), list.clone());
        }
        tag["deltaManifestList"] = name.into();
        lake.put(&format!("tag/tag-{number}"), tag.to_string());
    }
}

/// The warnings of the pass that comes to rest, once the doubts about the source have lasted.
async fn settle(lake: &Lake) -> Vec<String> {
    lake.pass(Depth::Full).await;
    lake.clock.skip_a_minute();
    lake.watcher.progress.lock().unwrap().clear();
    let checkpoint = lake.pass(Depth::Full).await;
    assert_eq!(checkpoint.state, TableState::InSync, "{checkpoint:?}");
    Vec::from_iter(checkpoint.warnings.iter().map(ToString::to_string))
}

fn rounds_of_copying(lake: &Lake) -> usize {
    let progress = lake.watcher.progress.lock().unwrap();
    progress.iter().filter(|it| *it == "copying files").count()
}

#[tokio::test]
async fn a_tag_that_a_broken_one_has_replaced_stays_and_holds_up_no_commit() {
    let lake = large_table().await;
    let before = lake.mirror();
    lake.edit(TAG, |it| it["baseManifestList"] = "expired".into());
    let warnings = settle(&lake).await;
    assert!(matches!(&warnings[..], [it] if it.contains(TAG) && it.contains("manifest/expired")));
    assert_eq!((lake.mirror(), rounds_of_copying(&lake)), (before, 0));
}

#[tokio::test]
async fn a_schema_that_a_branch_has_lost_and_uses_stays() {
    let lake = large_table().await;
    let source = lake.source();
    for key in ["schema/schema-0", "schema/schema-1", "snapshot/snapshot-6"] {
        lake.put(&format!("branch/branch-b/{key}"), source[key].clone());
    }
    lake.assert_in_sync(lake.pass(Depth::Full).await);
    let (before, lost) = (lake.mirror(), "branch/branch-b/schema/schema-0");
    lake.remove(lost);
    let warnings = settle(&lake).await;
    assert!(matches!(&warnings[..], [it] if it.contains(lost)));
    assert_eq!((lake.mirror(), rounds_of_copying(&lake)), (before, 1));
}

#[tokio::test]
async fn a_snapshot_that_was_listed_before_its_schema_is_not_refused_for_good() {
    let mut lake = large_table().await;
    let source = lake.source();
    let in_branch = |key: &str| (format!("branch/branch-b/{key}"), source[key].clone());
    let early = [
        "schema/schema-1",
        "snapshot/snapshot-4",
        "snapshot/snapshot-5",
    ];
    for (key, bytes) in early.map(in_branch) {
        lake.put(&key, bytes);
    }
    (Counting::install(&mut lake).late.lock().unwrap()).push(in_branch("schema/schema-0"));
    assert_eq!(settle(&lake).await, [""; 0]);
    lake.assert_whole_copy();
}

#[tokio::test]
async fn more_roots_arrive_than_a_checkpoint_can_name() {
    let lake = large_table().await;
    add_tags(&lake, 2001);
    lake.assert_in_sync(lake.pass(Depth::Full).await);
    lake.assert_whole_copy();
    assert_eq!(rounds_of_copying(&lake), 1);
}

#[tokio::test]
async fn more_roots_are_broken_than_a_checkpoint_can_name() {
    let lake = large_table().await;
    add_tags(&lake, 201);
    let is_overwritten = |(key, _): &(String, Bytes)| key.starts_with("city=a%2Fb");
    for (key, _) in recording("append")
        .files_after(3)
        .into_iter()
        .filter(is_overwritten)
    {
        lake.remove(&key);
        lake.storage.remove(&lake.subscription.mirror, &key);
    }
    let warnings = settle(&lake).await;
    assert!(warnings.iter().any(|it| it.contains("city=a%2Fb")));
    assert_eq!(rounds_of_copying(&lake), 0);
    let mirror = lake.mirror().into_keys();
    assert_eq!(
        Vec::from_iter(mirror.filter(|it| it.starts_with("tag/"))),
        [TAG]
    );
}
