//! Scope `timeline` on sources as people and failures leave them.

use lakemirror_engine::{Depth, Location, ProblemKind, Scope, TableState, reserved};

use crate::reading::{PROPERTIES, timeline_files};
use crate::rig::{Rig, assert_order};
use crate::writing::{P6, Writer, commit_json, p8, t};

const BACKUP: &str = ".hoodie/hoodie.properties.backup";

async fn synced(rig: &Rig) -> Writer<'_> {
    let table = Writer::create(rig, "", P6);
    table.commits([1, 2]);
    rig.sync().await;
    rig.requests();
    table
}

#[tokio::test]
async fn commits_are_published_in_the_order_of_their_completion() {
    let rig = Rig::new(Scope::Timeline);
    let table = Writer::create(&rig, "", &p8());
    table.commits([1]);
    rig.sync().await;
    let (late, early) = (
        format!("{}_{}.commit", t(2), t(5)),
        format!("{}_{}.commit", t(3), t(4)),
    );
    for name in [&early, &late] {
        rig.put(&format!(".hoodie/timeline/{name}"), "{}");
    }
    rig.event().await;
    assert_order(&rig.writes(), &[&early, &late]);
}

#[tokio::test]
async fn a_re_created_table_starts_a_generation_and_the_old_one_is_kept_whole() {
    for properties in [P6.to_owned(), p8()] {
        let rig = Rig::new(Scope::Timeline);
        synced(&rig).await;
        let first = Vec::from_iter(rig.mirror());
        rig.remove("");
        let table = Writer::create(&rig, "", &properties);
        table.commits([3]);
        assert_eq!(rig.event().await.generation, 2);
        assert_eq!(rig.mirror(), timeline_files(&rig.source()));
        assert_eq!(rig.kept(reserved::GENERATIONS), first);
    }
}

#[tokio::test]
async fn what_lands_late_in_a_generation_that_was_just_kept_is_kept_too() {
    let rig = Rig::new(Scope::Timeline);
    let late = synced(&rig).await.key(3, "commit");
    let mut first = rig.mirror();
    rig.remove("");
    Writer::create(&rig, "", &p8()).commits([4]);
    rig.faults().fatal = Some(Box::new(|write| write.ends_with(reserved::MARKER)));
    assert!(rig.try_pass(Depth::Event).await.is_none());
    rig.faults().fatal = None;
    rig.memory().insert(&rig.subscription.mirror, &late, "late");
    first.insert(late, "late".into());
    assert_eq!(rig.event().await.generation, 2);
    assert_eq!(rig.kept(reserved::GENERATIONS), Vec::from_iter(first));
}

#[tokio::test]
async fn an_empty_mirror_takes_new_properties_first_despite_a_savepoint_or_a_stray_commit() {
    for stray in [
        format!(".hoodie/{}.commit", t(1)),
        format!(".hoodie/timeline/{0}_{0}.savepoint", t(0)),
    ] {
        let rig = Rig::new(Scope::Timeline);
        Writer::create(&rig, "", &p8());
        rig.sync().await;
        rig.remove("");
        Writer::create(&rig, "", &(p8() + "a=b\n")).commits([1]);
        (rig.memory()).insert(&rig.subscription.mirror, &stray, commit_json(&[]));
        rig.requests();
        rig.sync().await;
        let commit = format!("_{}.commit", t(1));
        assert_order(&rig.writes(), &[&format!(" {PROPERTIES}"), &commit]);
    }
}

#[tokio::test]
async fn history_beside_a_mere_savepoint_is_not_blended_with_a_new_table() {
    let rig = Rig::new(Scope::Timeline);
    let table = Writer::create(&rig, "", &p8());
    table.commits([1]);
    table.archive(1..=1);
    rig.put(&table.key(2, "savepoint"), "{}");
    rig.sync().await;
    rig.remove("");
    Writer::create(&rig, "", P6).commits([3]);
    rig.pass(Depth::Full).await;
    rig.wait(21);
    assert_eq!(rig.sync().await.generation, 2);
    assert_eq!(rig.mirror(), timeline_files(&rig.source()));
}

#[tokio::test]
async fn lost_metadata_holds_the_table_and_costs_the_mirror_nothing() {
    for scope in [Scope::Timeline, Scope::Table] {
        for lost in [PROPERTIES, ".hoodie/", ""] {
            let rig = Rig::new(scope);
            synced(&rig).await;
            rig.remove(lost);
            assert!(
                rig.stops(TableState::Held)
                    .await
                    .cause
                    .contains("source missing")
            );
        }
    }
}

#[tokio::test]
async fn an_unexplained_loss_is_named_and_holds_until_it_is_mended_or_accepted() {
    let rig = Rig::new(Scope::Timeline);
    let table = synced(&rig).await;
    let (key, bytes) = (
        table.key(2, "commit"),
        rig.source()[&table.key(2, "commit")].clone(),
    );
    table.commits([3]);
    rig.memory().remove(&rig.subscription.source, &key);
    let problem = rig.stops(TableState::Held).await;
    assert!(
        problem.object.ends_with(&key) && problem.remedy.contains("resync"),
        "{problem}"
    );
    rig.put(&key, bytes.clone());
    rig.event().await;

    rig.memory().remove(&rig.subscription.source, &key);
    rig.resync().await;
    assert_eq!(rig.mirror(), timeline_files(&rig.source()));
    assert_eq!(rig.kept(reserved::ASIDE), [(key, bytes)]);
    table.forget(3);
    rig.stops(TableState::Held).await;
}

#[tokio::test]
async fn damaged_properties_are_never_published() {
    let cut = |lines: usize| P6.lines().take(lines).collect::<Vec<_>>().join("\n");
    for damaged in [String::new(), cut(2), cut(3), "\0\0\0\0".to_owned()] {
        let rig = Rig::new(Scope::Timeline);
        synced(&rig).await.commits([3]);
        rig.put(PROPERTIES, damaged);
        assert!(
            rig.stops(TableState::Held)
                .await
                .object
                .ends_with(PROPERTIES)
        );
    }
}

#[tokio::test]
async fn the_backup_stands_in_for_empty_properties_with_a_warning() {
    let rig = Rig::new(Scope::Timeline);
    let table = synced(&rig).await;
    table.commits([3]);
    rig.put(PROPERTIES, "");
    rig.put(BACKUP, P6);
    assert!(rig.event().await.warnings[0].cause.contains("backup"));
    let mirror = rig.mirror();
    assert_eq!(mirror[PROPERTIES], P6);
    assert!(mirror.contains_key(&table.key(3, "commit")) && !mirror.contains_key(BACKUP));
}

#[tokio::test]
async fn missing_properties_beside_their_backup_are_warned_of_only_after_a_grace() {
    let rig = Rig::new(Scope::Timeline);
    let table = synced(&rig).await;
    rig.remove(PROPERTIES);
    rig.put(BACKUP, P6);
    rig.stops_for_the_grace().await;
    for n in [3, 4] {
        table.commits([n]);
        assert!(rig.event().await.warnings[0].cause.contains("backup"));
    }
}

#[tokio::test]
async fn changed_properties_are_followed_and_the_earlier_bytes_set_aside() {
    let rig = Rig::new(Scope::Timeline);
    synced(&rig).await;
    rig.put(PROPERTIES, format!("{P6}a=b\n"));
    rig.event().await;
    assert_eq!(rig.mirror(), timeline_files(&rig.source()));
    assert_eq!(
        rig.kept(reserved::ASIDE),
        [(PROPERTIES.to_owned(), P6.into())]
    );
}

#[tokio::test]
async fn unusable_properties_fail_a_new_table_by_name() {
    let cases = [
        (P6.replace("version=6", "version=2"), "table version 2"),
        (
            P6.replace("hoodie.table.version=6\n", ""),
            "hoodie.table.version",
        ),
        (P6.replace("version=6", "version=10"), "table version 10"),
        (P6.replace("hoodie.table.name=t\n", ""), "hoodie.table.name"),
        (
            P6.replace("hoodie.table.type=COPY_ON_WRITE\n", ""),
            "hoodie.table.type",
        ),
        (P6.replace("=archived", "=../../u"), "escapes the table"),
        (
            p8().replace("path=timeline", "path=/etc"),
            "escapes the table",
        ),
        (
            p8().replace("path=history", "path=s3://u/h"),
            "escapes the table",
        ),
        (format!("{P6}#{}", "x".repeat(16 << 20)), "over the limit"),
    ];
    for (properties, cause) in cases {
        let rig = Rig::new(Scope::Timeline);
        Writer::create(&rig, "", &properties).commits([1]);
        let problem = rig.stops(TableState::Failed).await;
        assert!(problem.cause.contains(cause), "{problem}");
    }
}

#[tokio::test]
async fn configured_folders_are_followed() {
    let rig = Rig::new(Scope::Timeline);
    rig.put(
        PROPERTIES,
        p8().replace("path=timeline", "path=tl/")
            .replace("path=history", "path=old"),
    );
    rig.put(&format!(".hoodie/tl/{}_{}.commit", t(3), t(4)), "{}");
    rig.put(".hoodie/tl/old/manifest_1", "");
    rig.put(".hoodie/tl/old/_version_", "1");
    rig.sync().await;
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn odd_instants_are_copied_as_they_are_and_litter_is_not() {
    let rig = Rig::new(Scope::Timeline);
    let table = Writer::create(&rig, "", P6);
    table.commits([1]);
    for name in [
        "20260301100000001001.commit",
        "20260301090000.commit",
        "20260301100000009.vacuum",
    ] {
        rig.put(&format!(".hoodie/{name}"), "{}");
    }
    rig.put(&table.key(2, "rollback.requested"), "");
    rig.put(&table.key(3, "commit"), "");
    rig.put(&table.key(4, "rollback"), "not Avro");
    table.commits([5]);
    let wanted = timeline_files(&rig.source());
    for litter in [
        ".hoodie_$folder$",
        ".hoodie/",
        ".hoodie/archived_$folder$",
        "p/",
        ".hoodie/.temp/1/MARKERS",
        ".hoodie/.1.commit.crc",
        ".hoodie/2.commit.tmp",
    ] {
        rig.put(litter, "");
    }
    let flagged: Vec<String> = rig
        .sync()
        .await
        .warnings
        .into_iter()
        .map(|it| it.object)
        .collect();
    assert_eq!(rig.mirror(), wanted);
    assert_eq!(
        flagged,
        [table.key(2, "rollback.requested"), table.key(3, "commit")]
            .map(|key| format!("s3://src/t/{key}"))
    );
}

#[tokio::test]
async fn a_commit_is_copied_without_being_read() {
    let rig = Rig::new(Scope::Timeline);
    synced(&rig).await.commits([3]);
    rig.event().await;
    assert!(
        !rig.requests()
            .iter()
            .any(|request| request.starts_with("GET") && request.ends_with(".commit"))
    );
}

#[tokio::test]
async fn a_half_finished_upgrade_holds_then_switches_with_old_instants_last() {
    let rig = Rig::new(Scope::Timeline);
    let table = synced(&rig).await;
    let moved = [1, 2].map(|n| format!(".hoodie/timeline/{}_{}.commit", t(n), t(n + 1)));
    for (n, key) in [1, 2].into_iter().zip(&moved) {
        rig.put(key, commit_json(&[]));
        table.forget(n);
        if n == 1 {
            rig.stops_for_the_grace().await;
        }
        assert!(rig.stops(TableState::Held).await.cause.contains("upgrade"));
    }
    rig.put(PROPERTIES, p8());
    rig.requests();
    assert_eq!(rig.event().await.generation, 1);
    let writes = rig.writes();
    assert_order(&writes, &[&moved[0], &moved[1], PROPERTIES]);
    assert!(writes.last().unwrap().starts_with("DELETE") && writes.len() == 4);
    assert_eq!(rig.mirror(), timeline_files(&rig.source()));
    assert_eq!(rig.kept(reserved::ASIDE).len(), 7);
}

#[tokio::test]
async fn a_destination_that_is_not_ours_is_refused_before_any_write() {
    let mut rig = Rig::new(Scope::Timeline);
    Writer::create(&rig, "", P6).commits([1]);
    rig.memory()
        .insert(&rig.subscription.mirror, "notes.txt", "mine");
    assert!(
        rig.stops(TableState::Failed)
            .await
            .remedy
            .contains("--adopt")
    );
    rig.subscription.adopt = true;
    rig.sync().await;
    assert_eq!(rig.mirror()["notes.txt"], "mine");

    rig.subscription.source = Location::s3("src", "same/name/t");
    Writer::create(&rig, "", P6).commits([2]);
    assert!(
        rig.stops(TableState::Failed)
            .await
            .cause
            .contains("another source")
    );
    let record = rig
        .engine
        .state
        .table(&rig.subscription.mirror)
        .await
        .unwrap()
        .unwrap();
    assert_eq!(record.state(), TableState::InSync);

    rig.subscription.mirror = rig.subscription.source.join("copy");
    assert_eq!(
        rig.stops(TableState::Failed).await.kind,
        ProblemKind::Refused
    );
}
