//! Scope `table` on sources as people and failures leave them.

use std::num::NonZeroUsize;

use lakemirror_engine::{Depth, Scope, TableState, reserved};
use serde_json::json;

use crate::metadata_table::{FLAT, Indexed};
use crate::reading::PROPERTIES;
use crate::rig::{Rig, assert_order, position};
use crate::writing::{HISTORY, P6, Writer, commit_json, f, p8, rollback_metadata, t};

async fn replicated<'r>(rig: &'r Rig, properties: &str) -> Writer<'r> {
    let table = Writer::create(rig, "", properties);
    table.commits([1]);
    rig.sync().await;
    rig.requests();
    table
}

pub fn groups(n: u32, count: usize) -> Vec<String> {
    (0..count)
        .map(|group| format!("p{}/g{n}x{group}-0_0-1-1_{}.parquet", group % 7, t(n)))
        .collect()
}

#[tokio::test]
async fn files_that_no_commit_names_come_before_the_commit() {
    let rig = Rig::new(Scope::Table);
    let table = replicated(&rig, &p8()).await;
    let unnamed = [
        format!(".hoodie/.schema/{}.schemacommit", t(2)),
        ".hoodie/.index_defs/index.json".to_owned(),
        ".hoodie/.bucket_index/consistent_hashing_metadata/q/00000000000000.hashing_meta"
            .to_owned(),
        ".hoodie/.aux/.bootstrap/.partitions/0-0_1-0-1_00000000000001.hfile".to_owned(),
        "q/.hoodie_partition_metadata.parquet".to_owned(),
    ];
    let (base, changes) = (
        format!("q/f2-0_0-1-1_{}.parquet", t(2)),
        format!("q/.f2-0_{}.log.1_0-1-1.cdc", t(2)),
    );
    unnamed
        .iter()
        .chain([&base, &changes])
        .for_each(|key| rig.put(key, "PAR1"));
    let write = json!({"path": base, "prevCommit": "null", "cdcStats": {&changes: 4}});
    rig.put(
        &table.key(2, "commit"),
        json!({"partitionToWriteStats": {"q": [write]}}).to_string(),
    );
    rig.event().await;
    assert!(
        rig.writes()
            .last()
            .unwrap()
            .ends_with(&table.key(2, "commit"))
    );
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn a_table_without_instants_gets_the_timeline_folder_that_hudi_needs() {
    let rig = Rig::new(Scope::Table);
    Writer::create(&rig, "", &p8());
    rig.sync().await;
    assert_eq!(
        rig.writes(),
        [
            "PUT .hoodie/timeline/".to_owned(),
            format!("PUT {PROPERTIES}")
        ]
    );
    rig.assert_idle().await;
}

#[tokio::test]
async fn a_first_copy_during_an_archival_brings_the_files_in_its_hole() {
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", &p8());
    (1..=3).for_each(|n| table.write(n, "commit", &groups(n, 1)));
    table.set_history(1, &[(1, 2, 0)]);
    table.forget(2);
    rig.sync().await;
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn uncommitted_files_and_folder_markers_stay_behind() {
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", P6);
    table.commits([1]);
    table.begin(2, "commit");
    let wanted = rig.source();
    for key in [
        &f(2),
        "p/",
        "org=5_$folder$",
        "p/.f.parquet.crc",
        "_SUCCESS",
    ] {
        rig.put(key, "");
    }
    rig.sync().await;
    assert_eq!(rig.mirror(), wanted);
}

#[tokio::test]
async fn adopting_reuses_a_copy_and_sets_foreign_data_files_aside() {
    let mut rig = Rig::new(Scope::Table);
    Writer::create(&rig, "", P6).commits([2]);
    let foreign = format!("p/f9-0_0-1-1_{}.parquet", t(1));
    for key in [&f(2), &foreign] {
        rig.memory().insert(&rig.subscription.mirror, key, "PAR1");
    }
    rig.stops(TableState::Failed).await;
    rig.subscription.adopt = true;
    rig.sync().await;
    assert!(!rig.writes().iter().any(|write| write.ends_with(&f(2))));
    assert_eq!(rig.mirror(), rig.source());
    assert_eq!(rig.kept(reserved::ASIDE), [(foreign, "PAR1".into())]);
}

#[tokio::test]
async fn a_timeline_mirror_can_become_a_replica_and_not_the_reverse() {
    let mut rig = Rig::new(Scope::Timeline);
    replicated(&rig, P6).await;
    rig.subscription.scope = Scope::Table;
    rig.sync().await;
    assert_eq!(rig.mirror(), rig.source());
    rig.subscription.scope = Scope::Timeline;
    assert!(
        rig.stops(TableState::Failed)
            .await
            .remedy
            .contains("--scope table")
    );
}

#[tokio::test]
async fn a_named_file_that_is_gone_is_replaced_by_its_twin_or_reported() {
    let rig = Rig::new(Scope::Table);
    let table = replicated(&rig, P6).await;
    table.commits([2]);
    rig.remove(&f(2));
    let problem = rig.pass(Depth::Event).await.problem.unwrap();
    assert!(
        problem.holds() && problem.object.ends_with(&f(2)),
        "{problem}"
    );
    assert!(!rig.mirror().contains_key(&table.key(2, "commit")));

    rig.put(&f(2).replace("0-1-1", "0-2-9"), "PAR1");
    assert!(rig.event().await.warnings[0].object.ends_with(&f(2)));
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn a_v6_rollback_brings_its_command_log_then_the_failed_log() {
    let rig = Rig::new(Scope::Table);
    let table = replicated(&rig, &P6.replace("COPY_ON_WRITE", "MERGE_ON_READ")).await;
    let logs = [
        format!("p/.f1-0_{}.log.1_0-2-2", t(1)),
        format!("p/.f1-0_{}.log.2_1-0-1", t(1)),
    ];
    table.put_files(&logs);
    rig.put(
        &table.key(3, "rollback"),
        rollback_metadata(2, "p", &[], &logs[..1], &logs[1..]),
    );
    rig.event().await;
    assert_order(&rig.writes(), &[&logs[1], &logs[0], ".rollback"]);
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn a_failed_log_that_a_cleaner_took_causes_no_rebuild() {
    for has_metadata_table in [false, true] {
        let rig = Rig::new(Scope::Table);
        let logs = ["1_0-1-2", "2_1-0-1"].map(|it| format!("p/.f1-0_{}.log.{it}", t(1)));
        // A replica needs a log that its metadata table lists, and its first copy brings this one.
        let table = match has_metadata_table {
            true => Indexed::create(&rig, P6, FLAT).data,
            false => replicated(&rig, P6).await,
        };
        table.begin(2, "deltacommit");
        table.put_files(&logs[..1]);
        rig.sync().await;
        assert_eq!(rig.mirror().contains_key(&logs[0]), has_metadata_table);

        table.put_files(&logs[1..]);
        table.forget(2);
        let rollback = rollback_metadata(2, "p", &[], &logs[..1], &logs[1..]);
        rig.put(&table.key(3, "rollback"), rollback);
        rig.remove(&logs[0]);
        rig.requests();
        rig.event().await;
        assert!(rig.mirror().contains_key(&table.key(3, "rollback")));
        assert!(!rig.writes().iter().any(|it| it.ends_with(PROPERTIES)));
    }
}

#[tokio::test]
async fn a_cleaner_that_overtakes_the_replica_never_exposes_the_cleaned_commit() {
    let rig = Rig::new(Scope::Table);
    let table = replicated(&rig, P6).await;
    table.commits([2, 3]);
    table.clean(4, &[f(1), f(2)], &json!({}));
    let commits = [1, 2, 3].map(|n| (table.key(n, "commit"), f(n)));
    rig.faults().check = Some(Box::new(move |files| {
        let newest = commits
            .iter()
            .rfind(|(commit, _)| files.contains_key(commit));
        assert!(!files.contains_key(PROPERTIES) || files.contains_key(&newest.unwrap().1));
    }));
    rig.event().await;
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn an_empty_commit_never_means_no_files() {
    let rig = Rig::new(Scope::Table);
    let table = replicated(&rig, P6).await;
    table.put_files(&[f(3)]);
    rig.put(&table.key(3, "commit"), "");
    table.commits([4]);
    assert!(rig.event().await.warnings[0].cause.contains("empty"));
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn a_large_commit_resumes_within_its_instant() {
    let mut rig = Rig::new(Scope::Table);
    rig.subscription.settings.files_per_plan = NonZeroUsize::new(10).unwrap();
    let table = replicated(&rig, P6).await;
    let mut files = groups(2, 35);
    files.sort();
    table.write(2, "commit", &files);
    let fatal = files[24].clone();
    rig.faults().fatal = Some(Box::new(move |write| write.ends_with(&fatal)));
    assert!(rig.try_pass(Depth::Event).await.is_none());
    rig.faults().fatal = None;
    rig.requests();
    rig.event().await;
    let writes = rig.writes();
    assert_eq!(
        writes
            .iter()
            .filter(|write| write.ends_with(".parquet"))
            .count(),
        15
    );
    assert_eq!(position(&writes, ".commit"), writes.len() - 1);
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn a_first_copy_notices_a_clean_that_was_archived_before_its_switch() {
    for (has_copied_history, is_listed_as_pending) in [(true, false), (false, true)] {
        let rig = Rig::new(Scope::Table);
        let table = Writer::create(&rig, "", &p8());
        table.commits([1, 2]);
        table.begin(3, "clean");
        rig.faults().fatal = Some(Box::new(|write| write.contains(".hoodie/")));
        assert!(rig.try_pass(Depth::Event).await.is_none());
        rig.faults().fatal = None;
        table.clean(3, &[f(1)], &json!({}));
        table.archive(3..=3);
        for (key, bytes) in rig.source() {
            if has_copied_history && key.starts_with(HISTORY) {
                rig.memory().insert(&rig.subscription.mirror, &key, bytes);
            }
        }
        if is_listed_as_pending {
            table.begin(3, "clean");
            rig.event().await;
            table.forget(3);
        }
        rig.event().await;
        assert_eq!(rig.mirror(), rig.source());
    }
}

#[tokio::test]
async fn data_outside_the_table_is_reported_by_name() {
    for outside in [
        "s3://other/a_0-1-1_1.parquet",
        "../u/a_0-1-1_1.parquet",
        "/abs/a.parquet",
        ".lakemirror/marker.json",
    ] {
        let rig = Rig::new(Scope::Table);
        let table = replicated(&rig, P6).await;
        rig.put(&table.key(2, "commit"), commit_json(&[outside.to_owned()]));
        assert!(rig.stops(TableState::Failed).await.cause.contains(outside));
    }
    let rig = Rig::new(Scope::Table);
    Writer::create(
        &rig,
        "",
        &format!("{P6}hoodie.bootstrap.base.path=s3\\://old/t\n"),
    )
    .commits([1]);
    assert_eq!(rig.sync().await.warnings[0].object, "s3://old/t");
}

#[tokio::test]
async fn a_rebuild_never_deletes_data_that_the_source_merely_lost() {
    let rig = Rig::new(Scope::Table);
    let table = replicated(&rig, P6).await;
    let only_copy = groups(0, 1);
    table.put_files(&only_copy);
    rig.resync().await;
    rig.remove(&only_copy[0]);
    rig.put(&table.key(2, "commit"), "");
    assert!(
        rig.stops(TableState::Held)
            .await
            .object
            .ends_with(&only_copy[0])
    );
    rig.resync().await;
    assert_eq!(
        rig.kept(reserved::ASIDE),
        [(only_copy[0].clone(), "PAR1".into())]
    );
}

#[tokio::test]
async fn a_re_created_source_holds_the_replica_until_resync_unless_it_is_followed() {
    for follows in [false, true] {
        let mut rig = Rig::new(Scope::Table);
        rig.subscription.follow_recreated = follows;
        replicated(&rig, P6).await;
        rig.remove("");
        Writer::create(&rig, "", P6).commits([3]);
        if !follows {
            assert!(
                rig.stops(TableState::Held)
                    .await
                    .cause
                    .contains("re-created")
            );
            rig.resync().await;
        }
        assert_eq!(rig.event().await.generation, 2);
        assert_eq!(rig.mirror(), rig.source());
        assert_eq!(rig.kept(reserved::GENERATIONS).len(), 4);
    }
}
