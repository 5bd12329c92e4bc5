use std::sync::atomic::Ordering;

use lakemirror_engine::promotion::Promotion;
use lakemirror_engine::{Depth, Format, ProblemKind, Result, Scope, TableState, Write};
use lakemirror_paimon::Paimon;

use crate::lake::{Lake, recording};

pub async fn promotion(lake: &Lake) -> Result<Promotion> {
    Paimon
        .promotion(&lake.mirror_reader(), Default::default())
        .await
}

#[tokio::test]
async fn a_whole_replica_needs_no_change_and_tells_its_last_checkpoint() {
    let lake = Lake::synced(&recording("history"), 3, Scope::Table).await;
    let key = "snapshot/snapshot-1";
    let mut snapshot: serde_json::Value = serde_json::from_slice(&lake.mirror()[key]).unwrap();
    (snapshot["commitIdentifier"], snapshot["commitUser"]) = (42.into(), "job".into());
    lake.storage
        .insert(&lake.subscription.mirror, key, snapshot.to_string());

    let promotion = promotion(&lake).await.unwrap();
    assert_eq!((promotion.stages, promotion.warnings), (vec![], vec![]));
    assert_eq!(promotion.last_commit.unwrap().id, "snapshot 2");
    assert_eq!(
        promotion.stream_checkpoint.unwrap(),
        "checkpoint 42 of commit user job"
    );
    assert!(promotion.catalog_statements[1].ends_with("LOCATION 's3://mirror/t';"));
}

#[tokio::test]
async fn hints_are_moved_past_a_gap_that_a_stopped_pass_left() {
    let recording = recording("append");
    let lake = Lake::synced(&recording, 3, Scope::Table).await;
    lake.set_source(recording.files_after(usize::MAX));
    lake.watcher
        .stop_after_a_write
        .store(true, Ordering::Relaxed);
    while !lake.mirror().contains_key("snapshot/snapshot-8") {
        assert_ne!(lake.pass(Depth::Event).await.state, TableState::InSync);
    }
    let stages = promotion(&lake).await.unwrap().stages;
    let puts = stages
        .iter()
        .flat_map(|stage| &stage.writes)
        .map(|write| match write {
            Write::Put { key, bytes, .. } => (key.as_str(), &bytes[..]),
            other => panic!("{other:?}"),
        });
    assert_eq!(
        Vec::from_iter(puts),
        [("snapshot/LATEST", &b"8"[..]), ("snapshot/EARLIEST", b"8")]
    );
}

#[tokio::test]
async fn a_replica_that_is_not_whole_is_refused() {
    let recording = recording("evolution");
    let lake = Lake::new(&recording, Scope::Table);
    lake.set_source(recording.files_after(2));
    lake.watcher
        .stop_after_a_write
        .store(true, Ordering::Relaxed);
    while !lake.mirror().contains_key("snapshot/snapshot-1") {
        assert_eq!(
            promotion(&lake).await.unwrap_err().kind,
            ProblemKind::Refused
        );
        lake.pass(Depth::Event).await;
    }
    promotion(&lake).await.unwrap();
    let (data_file, _) = lake.mirror().pop_first().unwrap();
    lake.storage.remove(&lake.subscription.mirror, &data_file);
    assert!(
        promotion(&lake)
            .await
            .unwrap_err()
            .object
            .ends_with(&data_file)
    );
}

/// After step 7 of `history`, snapshots 3 and 4 are not those that the table has after step 8.
#[tokio::test]
async fn a_failback_names_stranded_commits_and_keeps_all_their_files() {
    let recording = recording("history");
    let mut lake = Lake::new(&recording, Scope::Table);
    let former = recording.files_after(7);
    let mut promoted = recording.files_after(8);
    let stranded = recording.steps[4..6]
        .iter()
        .flat_map(|step| &step.ops)
        .map(|op| op.key());
    let stranded: Vec<&str> = stranded
        .filter(|key| former.contains_key(*key) && !key.ends_with("EST"))
        .collect();
    promoted.retain(|key, _| key.starts_with("snapshot/") || !stranded.contains(&key.as_str()));
    lake.set_source(promoted.clone());
    for (key, bytes) in former.clone() {
        lake.storage.insert(&lake.subscription.mirror, &key, bytes);
    }

    let commits = Paimon
        .stranded(&lake.mirror_reader(), &lake.source_reader())
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(commits.into_iter().map(|commit| commit.id)),
        ["snapshot 3", "snapshot 4"]
    );
    lake.subscription.adopt = true;
    assert_eq!(lake.pass(Depth::Resync).await.state, TableState::InSync);
    assert_eq!(lake.mirror(), promoted);
    for key in stranded {
        assert!(
            lake.kept().contains(&(key.to_owned(), former[key].clone())),
            "{key}"
        );
    }
}
