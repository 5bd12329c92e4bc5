//! Cleans in batches. No released Hudi splits its own cleans, so those instants are generated.

use std::num::NonZeroUsize;

use lakemirror_engine::{Depth, Scope, TableState};
use lakemirror_hudi::metadata::clean::{BatchTag, CleanWindow};
use serde_json::{Value, json};

use crate::rig::{Rig, assert_order};
use crate::writing::{Writer, clean_metadata, p8, t};

fn slices(n: u32) -> Vec<String> {
    (1..=5)
        .map(|partition| format!("p{partition}/f-0_0-1-1_{}.parquet", t(n)))
        .collect()
}

/// Five partitions with two slices each, in batches of two.
async fn two_slices() -> Rig {
    let mut rig = Rig::new(Scope::Table);
    rig.subscription.settings.clean_batch_partitions = NonZeroUsize::new(2).unwrap();
    let table = writer(&rig);
    [1, 2]
        .into_iter()
        .for_each(|n| table.write(n, "commit", &slices(n)));
    rig.sync().await;
    rig.requests();
    rig
}

fn writer(rig: &Rig) -> Writer<'_> {
    Writer::create(rig, "", &p8())
}

fn deletes(rig: &Rig) -> Vec<String> {
    rig.writes()
        .into_iter()
        .filter_map(|write| Some(write.strip_prefix("DELETE ")?.to_owned()))
        .collect()
}

fn batches() -> Vec<String> {
    slices(1).chunks(2).map(|batch| batch.join(" ")).collect()
}

/// Dies in the second batch, with the first one saved.
async fn interrupted() -> Rig {
    let rig = two_slices().await;
    writer(&rig).clean(3, &slices(1), &json!({}));
    rig.faults().fatal = Some(Box::new(|write| write.contains("p3/")));
    assert!(rig.try_pass(Depth::Event).await.is_none());
    rig.faults().fatal = None;
    rig.requests();
    rig
}

#[tokio::test]
async fn five_partitions_at_size_two_are_three_batches_and_a_repeat_does_nothing() {
    for files_per_plan in [1, 1000] {
        let mut rig = two_slices().await;
        rig.subscription.settings.files_per_plan = NonZeroUsize::new(files_per_plan).unwrap();
        writer(&rig).clean(3, &slices(1), &json!({}));
        rig.event().await;
        assert_eq!(deletes(&rig), batches());
        assert_eq!(rig.mirror(), rig.source());
        rig.assert_idle().await;
    }
}

#[tokio::test]
async fn a_plan_is_withheld_until_its_clean_is_applied() {
    let rig = two_slices().await;
    let table = writer(&rig);
    table.begin(3, "clean");
    rig.assert_idle().await;
    table.clean(3, &slices(1), &json!({}));
    rig.event().await;
    assert_order(
        &rig.writes(),
        &[".clean", &batches()[2], ".clean.requested"],
    );
}

#[tokio::test]
async fn a_restart_resumes_after_the_last_finished_batch() {
    let rig = interrupted().await;
    rig.event().await;
    assert_eq!(deletes(&rig), batches()[1..]);
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn a_cursor_that_is_not_this_runs_is_no_progress() {
    let edits = [
        ("version", json!(0)),
        ("instant", json!("another.clean")),
        ("earliestCommitToRetain", json!(t(9))),
        ("batchSize", json!(3)),
        ("totalBatches", json!(4)),
        ("finishedBatches", json!(2)),
        ("finishedBatches", json!(-1)),
        ("finishedBatches", json!("1")),
        ("lastPartition", json!("p4")),
        ("lastPartition", Value::Null),
    ];
    for (field, value) in edits {
        let rig = interrupted().await;
        rig.edit_checkpoint(|checkpoint| {
            let mut position: Value = checkpoint.cursor.get("clean").unwrap();
            *position.get_mut(field).unwrap() = value;
            checkpoint.cursor.set("clean", position);
        })
        .await;
        rig.event().await;
        assert_eq!(deletes(&rig), batches(), "{field}");
    }
}

#[tokio::test]
async fn the_sources_own_batches_show_as_one_run() {
    let rig = two_slices().await;
    for (index, batch) in slices(1).chunks(2).enumerate() {
        let tag = json!({"batchIndex": index.to_string(), "totalBatches": "3", "targetEarliestCommitToRetain": t(2)});
        writer(&rig).clean(3 + index as u32, batch, &tag);
        let run = format!(
            "the source's clean up to {} has finished batch {} of 3",
            t(2),
            index + 1
        );
        assert_eq!(rig.event().await.progress, (index < 2).then_some(run));
    }
    assert_eq!(rig.mirror(), rig.source());
}

#[test]
fn a_malformed_tag_belongs_to_no_run() {
    let tag = |index: &str, total: &str, target: &str| {
        let extra = json!({"batchIndex": index, "totalBatches": total, "targetEarliestCommitToRetain": target});
        BatchTag::from_extra_metadata(&serde_json::from_value(extra).unwrap())
    };
    assert_eq!(tag("2", "3", "7").unwrap().run(), (3, "7"));
    for (index, total, target) in [
        ("3", "3", "7"),
        ("-1", "3", "7"),
        ("0", "x", "7"),
        ("0", "0", "7"),
        ("0", "3", ""),
    ] {
        assert_eq!(tag(index, total, target), None);
    }
}

#[test]
fn a_window_holds_a_bounded_and_sorted_part_of_a_large_clean() {
    let paths: Vec<String> = (0..2000)
        .map(|partition| format!("p{partition:04}/f"))
        .collect();
    let mut window = CleanWindow::new(Some("p0099".to_owned()), 10, 100);
    let clean = clean_metadata(&paths, 1, &json!({}));
    lakemirror_hudi::document::walk(&clean[..], &mut |path, leaf| window.visit(path, leaf))
        .unwrap();
    let wanted: Vec<String> = (100..150)
        .map(|partition| format!("p{partition:04}"))
        .collect();
    assert_eq!(
        (window.before, window.total, window.reaches_the_end()),
        (100, 2000, false)
    );
    assert_eq!(Vec::from_iter(window.partitions.into_keys()), wanted);
}

#[tokio::test]
async fn a_clean_deletes_by_partition_and_name_only() {
    let rig = two_slices().await;
    let table = writer(&rig);
    rig.put(
        &table.key(3, "clean"),
        clean_metadata(&["p1/f-0".to_owned()], 2, &json!({})),
    );
    rig.event().await;
    assert_eq!(rig.mirror(), rig.source(), "a prefix matches nothing");
    rig.put(
        &table.key(4, "clean"),
        clean_metadata(&["../u/f".to_owned()], 2, &json!({})),
    );
    assert!(rig.stops(TableState::Failed).await.cause.contains("../u/f"));
}

/// An archival deletes a clean's plan first, and the archiver can die before the completed file.
fn clean_without_a_plan(rig: &Rig, n: u32, paths: &[String]) {
    let table = writer(rig);
    table.clean(n, paths, &json!({}));
    rig.remove(&table.key(n, "clean.requested"));
    rig.remove(&table.key(n, "clean.inflight"));
}

#[tokio::test]
async fn cleans_without_a_plan_are_applied_once_though_a_plan_ends_before_their_deletes() {
    let mut rig = two_slices().await;
    rig.subscription.settings.files_per_plan = NonZeroUsize::MIN;
    writer(&rig).write(3, "commit", &slices(3));
    clean_without_a_plan(&rig, 4, &slices(1));
    clean_without_a_plan(&rig, 5, &slices(2));
    rig.event().await;
    assert_eq!(deletes(&rig).len(), 2 * batches().len());
    assert_eq!(rig.mirror(), rig.source());
    rig.assert_idle().await;
}

#[tokio::test]
async fn a_first_copy_leaves_no_clean_without_a_plan_to_apply() {
    let rig = Rig::new(Scope::Table);
    (1..=2).for_each(|n| writer(&rig).write(n, "commit", &slices(n)));
    clean_without_a_plan(&rig, 3, &slices(1));
    rig.sync().await;
    assert_eq!(rig.mirror(), rig.source());
    rig.assert_idle().await;
}
