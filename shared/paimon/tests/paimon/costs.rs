//! What a commit costs must not grow with the table.

use std::sync::Arc;

use lakemirror_engine::{Depth, Format, Reader, Scope};
use lakemirror_paimon::Paimon;

use crate::counting::Counting;
use crate::lake::{Lake, recording};

/// No listing of files also proves that every partition folder was computed as Java named it.
#[tokio::test]
async fn a_commit_lists_no_files_and_opens_only_its_own_manifest() {
    for (name, before) in [
        ("append", 2),
        ("append", 7),
        ("evolution", 5),
        ("vectors", 3),
        ("python", 3),
    ] {
        let recording = recording(name);
        let mut lake = Lake::synced(&recording, before, Scope::Table).await;
        let counting = Counting::install(&mut lake);
        lake.set_source(recording.files_after(before + 1));
        lake.pass(Depth::Event).await;
        lake.assert_converged(name);
        let requests = counting.take();
        let count = |is: fn(&str) -> bool| requests.iter().filter(|request| is(request)).count();
        assert_eq!(
            count(|it| it.starts_with("LIST")),
            6,
            "{name}: {requests:#?}"
        );
        let is_manifest =
            |it: &str| it.starts_with("GET manifest/manifest-") && !it.contains("-list-");
        assert_eq!(count(is_manifest), 1, "{name}: {requests:#?}");
    }
}

#[tokio::test]
async fn expiry_lists_no_files() {
    for (name, before) in [
        ("append", 14),
        ("keyed", 6),
        ("changelog", 6),
        ("changelog", 7),
    ] {
        let recording = recording(name);
        let mut lake = Lake::synced(&recording, before, Scope::Table).await;
        let counting = Counting::install(&mut lake);
        assert!(recording.steps[before].label.starts_with("expire"));
        lake.set_source(recording.files_after(before + 1));
        lake.pass(Depth::Event).await;
        lake.assert_converged(name);
        assert!(!counting.take().contains(&"LIST ".to_owned()), "{name}");
    }
}

#[tokio::test]
async fn an_expiry_that_leaves_a_data_file_in_the_source_takes_a_full_plan() {
    let recording = recording("keyed");
    let mut lake = Lake::synced(&recording, 6, Scope::Table).await;
    let (mut orphans, expired) = (lake.source(), recording.files_after(7));
    orphans.retain(|key, _| key.contains("bucket-") && !expired.contains_key(key));
    assert!(!orphans.is_empty());
    let counting = Counting::install(&mut lake);
    lake.set_source(expired.into_iter().chain(orphans.clone()).collect());
    lake.pass(Depth::Event).await;
    assert!(counting.take().contains(&"LIST ".to_owned()));
    assert!(lake.mirror().keys().all(|key| !orphans.contains_key(key)));
}

#[tokio::test]
async fn events_put_off_an_expiry_until_it_is_worth_reading_every_root() {
    let recording = recording("keyed");
    let lake = Lake::new(&recording, Scope::Table);
    let newest = recording.files_after(3)["snapshot/snapshot-4"].clone();
    let tags = || (0..20).map(|number| (format!("tag/tag-{number}"), newest.clone()));
    for steps in [3, 4] {
        lake.set_source(
            recording
                .files_after(steps)
                .into_iter()
                .chain(tags())
                .collect(),
        );
        lake.pass(Depth::Event).await;
    }
    assert!(!lake.source().contains_key("snapshot/snapshot-1"));
    assert!(lake.mirror().contains_key("snapshot/snapshot-1"));
    assert_eq!(lake.mirror()["snapshot/EARLIEST"], "1");

    lake.set_source(recording.files_after(usize::MAX));
    lake.pass(Depth::Event).await;
    lake.assert_converged("after a larger expiry");
}

#[tokio::test]
async fn an_idle_table_costs_three_listings_unless_a_partition_fills_the_first() {
    for (partition, listings) in [("dt=1", 3), ("state=1", 3), ("shard=1", 4), ("sale=1", 5)] {
        let recording = recording("append");
        let mut lake = Lake::synced(&recording, 2, Scope::Timeline).await;
        let cursor = lake.pass(Depth::Event).await.cursor;
        for number in 0..1000 {
            let key = format!("{partition}/bucket-0/data-{number}.parquet");
            lake.storage.insert(&lake.subscription.source, &key, "PAR1");
        }
        let counting = Counting::install(&mut lake);
        let source = Reader::new(Arc::new(counting.clone()));
        let is_unchanged = || Paimon.is_unchanged(&source, Scope::Timeline, &cursor);
        assert!(is_unchanged().await.unwrap(), "{partition}");
        assert_eq!(counting.take().len(), listings, "{partition}");
        for key in ["schema/schema-99", "snapshot/snapshot-99"] {
            lake.storage.insert(&lake.subscription.source, key, "{}");
            assert!(!is_unchanged().await.unwrap(), "{partition}: {key}");
            lake.storage.remove(&lake.subscription.source, key);
        }
    }
}
