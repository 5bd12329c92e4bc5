//! Which table a mirror holds, when the source is none yet or changes its format.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use lakemirror_engine::{Depth, TableState, reserved};

use crate::rig::Rig;

#[tokio::test]
async fn a_folder_that_is_no_table_yet_is_neither_claimed_nor_recorded() {
    let rig = Rig::new();
    rig.storage.remove(&rig.subscription.source, "toy/1");
    assert!(rig.pass(Depth::Full).await.found_no_table());
    assert!(rig.storage.contents(&rig.subscription.mirror).is_empty());
    assert_eq!(rig.engine.records().await.unwrap(), []);
}

#[tokio::test]
async fn a_source_that_goes_during_its_first_copy_is_held() {
    let rig = Rig::new();
    rig.pass(Depth::Full).await;
    rig.storage.remove(&rig.subscription.mirror, "toy/1");
    rig.storage.remove(&rig.subscription.source, "toy/1");
    let checkpoint = rig.pass(Depth::Full).await.checkpoint;
    assert_eq!(checkpoint.state, TableState::Held);
}

#[tokio::test]
async fn the_beginnings_of_another_format_replace_no_table() {
    let mut rig = Rig::new();
    rig.subscription.follow_recreated = true;
    rig.pass(Depth::Full).await;
    rig.storage.insert(&rig.subscription.source, "toy/2", "");
    rig.table.format = "yoyo".to_owned();
    let checkpoint = rig.pass(Depth::Full).await.checkpoint;
    assert_eq!(
        (checkpoint.state, checkpoint.generation),
        (TableState::InSync, 1)
    );
    assert_eq!(checkpoint.format.as_deref(), Some("toy"));
    assert!(rig.mirror_has("toy/2"));
}

#[tokio::test]
async fn a_folder_of_two_formats_stays_with_the_one_that_its_mirror_holds() {
    let mut rig = Rig::new();
    rig.subscription.follow_recreated = true;
    let source = rig.subscription.source.clone();
    rig.storage.insert(&source, "yoyo/1", "");
    for (commit, format) in ["yoyo", "toy", "yoyo", "toy"].into_iter().enumerate() {
        let key = format!("yoyo/{commit}0");
        rig.storage.insert(&source, &key, "");
        rig.table.format = format.to_owned();
        let checkpoint = rig.pass(Depth::Event).await.checkpoint;
        assert_eq!(
            (checkpoint.generation, checkpoint.format.as_deref()),
            (1, Some("yoyo"))
        );
        assert!(rig.mirror_has(&key) && !rig.mirror_has("toy/1"));
    }
}

#[tokio::test]
async fn a_change_of_format_keeps_all_that_the_source_no_longer_has() {
    let mut rig = Rig::new();
    rig.subscription.follow_recreated = true;
    rig.subscription.settings.files_per_plan = NonZeroUsize::new(2).unwrap();
    rig.pass(Depth::Full).await;
    let (source, mirror) = (
        rig.subscription.source.clone(),
        rig.subscription.mirror.clone(),
    );
    rig.clock.advance(1);
    for key in ["toy/1", "data/1", "data/2"] {
        rig.storage.remove(&source, key);
    }
    rig.storage.insert(&source, "data/3", "DATA/3");
    rig.storage.insert(&source, "yoyo/1", "");
    rig.table.format = "yoyo".to_owned();
    assert_eq!(rig.pass(Depth::Full).await.checkpoint.generation, 2);

    let mut table = rig.storage.contents(&mirror);
    let mut kept = BTreeSet::new();
    for (key, bytes) in table.extract_if(.., |key, _| reserved::is_reserved(key)) {
        if let Some((generation, original)) = reserved::original(&key) {
            assert_eq!((generation, &bytes[..]), (1, original.as_bytes()));
            kept.insert(original);
        }
    }
    assert_eq!(
        Vec::from_iter(kept),
        ["data/1", "data/2", "data/3", "toy/1"]
    );
    assert_eq!(table, rig.storage.contents(&source));
}
