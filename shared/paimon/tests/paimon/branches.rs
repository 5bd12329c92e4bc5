//! Data that only branches reach.

use lakemirror_engine::store::ListRequest;
use lakemirror_engine::{Depth, Format, ProblemKind, Scope, TableState};
use lakemirror_paimon::Paimon;

use crate::failover::promotion;
use crate::lake::{Lake, assert_problem, life};

/// The steps of `branch_beside_main` before its branch is dropped.
const WITH_BRANCH: usize = 4;

#[tokio::test]
async fn a_recursive_delete_in_key_order_destroys_no_data() {
    for (name, steps) in [("only_a_branch", 4), ("branch_beside_main", WITH_BRANCH)] {
        let lake = Lake::synced(&life(name), steps, Scope::Table).await;
        let before = lake.mirror();
        let mut state = TableState::InSync;
        for key in lake.source().keys() {
            lake.remove(key);
            state = lake.patient_pass(Depth::Full).await.state;
        }
        assert_eq!(state, TableState::Held, "{name}");
        let (mirror, kept) = (lake.mirror(), lake.kept());
        for object in before.into_iter().filter(|(key, _)| !key.ends_with("EST")) {
            let is_in_place = mirror.get(&object.0) == Some(&object.1);
            let may_move = name == "branch_beside_main" || object.0.starts_with("branch/");
            assert!(
                is_in_place || may_move && kept.contains(&object),
                "{name}: {}",
                object.0
            );
        }
    }
}

#[tokio::test]
async fn a_recursive_delete_costs_a_chain_table_nothing() {
    let lake = Lake::synced(&life("chain"), usize::MAX, Scope::Table).await;
    let mut needed = lake.mirror();
    // Options were set before the first commit, so nothing uses a branch's first schema.
    needed.retain(|key, _| !key.ends_with("/schema/schema-0"));
    for key in lake.source().keys() {
        lake.remove(key);
        lake.patient_pass(Depth::Event).await;
        let mirror = lake.mirror();
        assert!(
            needed.iter().all(|(key, it)| mirror.get(key) == Some(it)),
            "after {key}"
        );
    }
    let last_commit = promotion(&lake).await.unwrap().last_commit.unwrap();
    assert_eq!(last_commit.id, "snapshot 1 of branch delta");
}

#[tokio::test]
async fn a_lost_branch_is_not_followed_once_its_files_are_gone_too() {
    let lake = Lake::synced(&life("only_a_branch"), 4, Scope::Table).await;
    lake.remove_under("branch/");
    lake.remove_under("manifest/");
    assert_problem(
        lake.pass(Depth::Event).await,
        ProblemKind::Held,
        "branch-delta",
    );
    assert_eq!(lake.take_writes(), []);

    let data = lake
        .mirror()
        .into_iter()
        .filter(|(key, _)| key.starts_with("city="));
    lake.assert_in_sync(lake.pass(Depth::Resync).await);
    assert_eq!(Vec::from_iter(lake.mirror().keys()), ["schema/schema-0"]);
    assert_eq!(data.filter(|it| lake.kept().contains(it)).count(), 2);
}

#[tokio::test]
async fn a_dropped_branch_is_followed_and_only_its_own_data_is_set_aside() {
    let recording = life("branch_beside_main");
    let lake = Lake::synced(&recording, WITH_BRANCH, Scope::Table).await;
    lake.set_source(recording.files_after(usize::MAX));
    lake.assert_in_sync(lake.pass(Depth::Event).await);
    lake.assert_converged("after the drop");
    let kept = lake
        .kept()
        .into_iter()
        .filter_map(|(key, _)| Some(key.split_once("/bucket-")?.0.to_owned()));
    assert_eq!(Vec::from_iter(kept), ["city=lima"]);
}

#[tokio::test]
async fn a_table_whose_only_branch_was_dropped_is_empty_and_can_be_promoted() {
    let lake = Lake::synced(&life("only_a_branch"), 4, Scope::Table).await;
    lake.remove_under("branch/");
    lake.assert_in_sync(lake.pass(Depth::Event).await);
    lake.assert_whole_copy();
    assert_eq!(promotion(&lake).await.unwrap().last_commit, None);
}

#[tokio::test]
async fn a_branch_without_its_schema_is_left_as_it_is_with_a_warning() {
    let lake = Lake::synced(&life("branch_beside_main"), WITH_BRANCH, Scope::Table).await;
    lake.remove_under("branch/branch-dev/schema/");
    assert_eq!(lake.pass(Depth::Event).await.state, TableState::Behind);
    let checkpoint = lake.patient_pass(Depth::Event).await;
    assert_eq!(checkpoint.state, TableState::InSync);
    assert!(checkpoint.warnings[0].object.ends_with("branch/branch-dev"));
    assert_eq!(lake.take_writes(), []);
}

#[tokio::test]
async fn a_branch_that_holds_the_table_expires_as_the_main_one_does() {
    let recording = life("only_a_branch");
    let lake = Lake::new(&recording, Scope::Table);
    for step in &recording.steps {
        step.apply(&lake.storage, &lake.subscription.source);
        lake.assert_in_sync(lake.pass(Depth::Event).await);
        lake.assert_whole_copy();
    }
    assert!(lake.kept().iter().all(|(key, _)| !key.starts_with("city=")));
}

#[tokio::test]
async fn a_table_that_a_fast_forward_has_emptied_is_still_found() {
    let lake = Lake::synced(&life("branch_beside_main"), WITH_BRANCH, Scope::Table).await;
    for folder in ["schema/", "snapshot/", "tag/"] {
        lake.remove_under(folder);
    }
    let source = lake.source_reader();
    let page = source.page(&ListRequest::delimited("")).await.unwrap();
    assert_eq!(Paimon.is_table(&source, &page).await, Ok(true));
    assert_eq!(lake.pass(Depth::Event).await.state, TableState::Behind);
}

#[tokio::test]
async fn the_files_of_a_broken_commit_are_not_copied_again_for_each_event() {
    let lake = Lake::synced(&life("branch_beside_main"), WITH_BRANCH, Scope::Table).await;
    let newest = "branch/branch-dev/snapshot/snapshot-";
    let newest = lake
        .source()
        .into_keys()
        .rfind(|key| key.starts_with(newest));
    // The mirror has yet to see the branch's last commit, whose data the source has lost.
    let mirror = &lake.subscription.mirror;
    lake.storage.remove(mirror, &newest.unwrap());
    lake.storage
        .remove(mirror, "branch/branch-dev/snapshot/LATEST");
    for key in lake
        .mirror()
        .keys()
        .filter(|it| it.starts_with("city=lima/"))
    {
        lake.storage.remove(mirror, key);
        lake.remove(key);
    }
    let checkpoint = lake.patient_pass(Depth::Full).await;
    assert!(checkpoint.warnings[0].cause.contains("it is not mirrored"));
    lake.watcher.planned.lock().unwrap().clear();
    assert_eq!(lake.pass(Depth::Event).await.state, TableState::InSync);
    assert_eq!(*lake.watcher.planned.lock().unwrap(), []);
}
