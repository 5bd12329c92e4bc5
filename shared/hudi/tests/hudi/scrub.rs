//! Scrubs and resyncs: what they mend, what they refuse, and that the table stays online.

use std::num::NonZeroUsize;
use std::time::Duration;

use bytes::Bytes;
use lakemirror_engine::{Depth, Outcome, Scope, ScrubSchedule, TableState, Time, reserved};
use lakemirror_test_support::{Op, Recording};

use crate::reading::PROPERTIES;
use crate::rig::Rig;
use crate::unrecorded::{base, drop_partition};
use crate::verify::{Look, damage, mirrored, verify};
use crate::writing::{P6, Writer, f, p8, t};

fn stay_online(rig: &Rig) {
    rig.faults().check = Some(Box::new(|files| assert!(files.contains_key(PROPERTIES))));
}

fn two_partitions(rig: &Rig) -> Writer<'_> {
    let table = Writer::create(rig, "", &p8());
    table.write(1, "commit", &[base("a", "f1", 1)]);
    table.write(2, "commit", &[base("b", "f2", 2)]);
    table
}

#[tokio::test(start_paused = true)]
async fn a_scrub_mends_nothing_while_real_tables_are_followed() {
    for name in ["v6_mor", "v9_services", "v9_indexes"] {
        let rig = Rig::new(Scope::Table);
        for (number, step) in Recording::load(name).steps.iter().enumerate() {
            step.apply(rig.memory(), &rig.subscription.source);
            rig.event().await;
            if number % 3 == 0 {
                assert_eq!(rig.scrub().await, 0, "{name}: {}", step.label);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn markers_placeholders_files_and_history_come_back_with_the_table_online() {
    let (mut rig, _) = mirrored("v9_cow", None, Scope::Table).await;
    rig.subscription.settings.files_per_plan = NonZeroUsize::new(7).unwrap();
    let sound = rig.mirror();
    let is_lost = |key: &&String| {
        key.ends_with("partition_metadata") || key.ends_with("_0-0-0") || key.ends_with(".parquet")
    };
    let lost: Vec<&String> = sound.keys().filter(is_lost).collect();
    lost.iter()
        .for_each(|key| rig.memory().remove(&rig.subscription.mirror, key));
    stay_online(&rig);
    assert_eq!(rig.scrub().await, lost.len() as u64);
    assert_eq!(rig.mirror(), sound);
}

#[tokio::test]
async fn markers_that_the_source_converted_are_replaced_and_no_partition_goes_without() {
    const MARKERS: [&str; 2] = [
        "a/.hoodie_partition_metadata",
        "b/.hoodie_partition_metadata",
    ];
    for (old, new) in [("", ".parquet"), (".parquet", "")] {
        for piece in 1..=7 {
            let mut rig = Rig::new(Scope::Table);
            two_partitions(&rig);
            let convert = |rig: &Rig, suffix: &str| {
                for marker in MARKERS {
                    rig.remove(marker);
                    rig.put(&format!("{marker}{suffix}"), "partitionDepth=1");
                }
            };
            convert(&rig, old);
            rig.sync().await;
            convert(&rig, new);
            assert_eq!(damage(verify(&rig, Look::Sizes).await), []);

            rig.subscription.settings.files_per_plan = NonZeroUsize::new(piece).unwrap();
            rig.faults().check = Some(Box::new(|files| {
                let is_there = |marker: &&str| files.keys().any(|it| it.starts_with(marker));
                assert!(MARKERS.iter().all(is_there));
            }));
            // The old one outlasts a piece that ends between the two.
            assert_eq!(rig.scrub().await + rig.scrub().await, 4);
            assert_eq!(rig.mirror(), rig.source());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_scrub_that_meets_an_upgrade_takes_no_log_of_a_new_commit_for_missing() {
    let log = format!("p/.f1-0_{}.log.1_0-1-1", t(1));
    let merge_on_read = |properties: &str| properties.replace("COPY_ON_WRITE", "MERGE_ON_READ");
    let upgraded = Rig::new(Scope::Table);
    let table = Writer::create(&upgraded, "", &merge_on_read(&p8()));
    table.write(1, "deltacommit", &[f(1)]);
    table.write(2, "deltacommit", std::slice::from_ref(&log));
    for listings in 0.. {
        let rig = Rig::new(Scope::Table);
        Writer::create(&rig, "", &merge_on_read(P6)).write(1, "deltacommit", &[f(1)]);
        rig.sync().await;
        let (before, after) = (rig.source(), upgraded.source());
        let moved = before.keys().filter(|key| !after.contains_key(*key));
        let deletes = moved.map(|key| Op::Delete { key: key.clone() });
        let is_new = |(key, bytes): &(&String, &Bytes)| before.get(*key) != Some(*bytes);
        let puts = after.iter().filter(is_new).map(|(key, bytes)| Op::Put {
            key: key.clone(),
            bytes: bytes.clone(),
            modified: Time::default(),
        });
        rig.requests();
        rig.faults().leaps = vec![(listings, puts.chain(deletes).collect())];
        rig.try_scrub().await;
        if !rig.faults().leaps.is_empty() {
            return assert!(listings > 1);
        }
        let mended = rig.sync().await.scrubs.last.map_or(0, |it| it.mended);
        assert_eq!(mended, 0, "after {listings} listings");
        assert_eq!(rig.mirror(), after);
    }
}

#[tokio::test]
async fn rows_of_a_dropped_partition_that_came_back_are_removed() {
    let rig = Rig::new(Scope::Table);
    let table = two_partitions(&rig);
    let dropped: Vec<_> = rig
        .source()
        .into_iter()
        .filter(|(key, _)| key.starts_with("a/"))
        .collect();
    drop_partition(&table, 3, &["f1"]);
    rig.remove("a/");
    table.commits([4]);
    table.archive(1..=3);
    rig.sync().await;
    for (key, bytes) in dropped {
        rig.memory().insert(&rig.subscription.mirror, &key, bytes);
    }
    assert!(
        damage(verify(&rig, Look::Sizes).await)[0]
            .detail
            .contains("return its rows")
    );
    assert_eq!(rig.scrub().await, 2);
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test(start_paused = true)]
async fn a_scrub_removes_no_superseded_file_of_a_source_that_is_losing_commits() {
    for delay in 0..30 {
        let rig = Rig::new(Scope::Table);
        let table = two_partitions(&rig);
        table.write(3, "commit", &[base("a", "f1", 3)]);
        rig.sync().await;
        let before = rig.mirror();
        rig.faults().is_slow = true;
        let removal = async {
            tokio::time::sleep(Duration::from_millis(delay)).await;
            table.forget(2);
            rig.remove(&base("a", "f1", 1));
        };
        tokio::join!(rig.try_scrub(), removal);
        assert_eq!(rig.mirror(), before, "removed after {delay} round trips");
    }
}

/// The replica of a table whose file group `f1` has three versions, with a scheduled scrub due.
async fn due_for_a_scrub() -> Rig {
    let mut rig = Rig::new(Scope::Table);
    let table = two_partitions(&rig);
    for time in [3, 4] {
        table.write(time, "commit", &[base("a", "f1", time)]);
    }
    rig.sync().await;
    rig.engine = (rig.engine.clone()).with_scrubs(ScrubSchedule::every(Duration::from_secs(3600)));
    rig.wait(3600);
    rig
}

async fn assert_the_scrub_waits(rig: &Rig) {
    let before = rig.mirror();
    let report = rig.try_pass(Depth::Full).await.unwrap();
    assert!(matches!(report.outcome, Outcome::Unfinished(pause) if !pause.is_zero()));
    assert_eq!(report.checkpoint.state, TableState::InSync);
    assert_eq!(rig.mirror(), before);
}

#[tokio::test]
async fn a_scheduled_scrub_removes_files_once_the_source_has_lost_no_more_for_the_grace() {
    let rig = due_for_a_scrub().await;
    rig.remove(&base("a", "f1", 1));
    assert_the_scrub_waits(&rig).await;
    rig.wait(19);
    assert_the_scrub_waits(&rig).await;
    rig.wait(2);
    rig.remove(&base("a", "f1", 3));
    assert_the_scrub_waits(&rig).await;
    rig.wait(21);
    assert_eq!(rig.sync().await.scrubs.last.unwrap().mended, 2);
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn a_removal_that_starts_with_a_superseded_file_costs_the_replica_nothing() {
    let rig = due_for_a_scrub().await;
    rig.remove(&base("a", "f1", 1));
    assert_the_scrub_waits(&rig).await;
    rig.remove("a/");
    rig.wait(21);
    rig.stops(TableState::Held).await;
}

#[tokio::test(start_paused = true)]
async fn a_scrub_does_not_compare_an_empty_replica_with_the_next_table() {
    for delay in 0..30 {
        let rig = Rig::new(Scope::Table);
        Writer::create(&rig, "", &p8());
        rig.put("a/.hoodie_partition_metadata", "partitionDepth=1");
        rig.sync().await;
        rig.faults().is_slow = true;
        let re_creation = async {
            tokio::time::sleep(Duration::from_millis(delay)).await;
            rig.remove("");
            Writer::create(&rig, "", &format!("{}\n#again", p8()));
        };
        let (checkpoint, ()) = tokio::join!(rig.try_scrub(), re_creation);
        let mended = checkpoint.scrubs.last.unwrap().mended;
        assert_eq!(mended, 0, "after {delay} round trips");
        rig.event().await;
        assert_eq!(rig.mirror(), rig.source());
    }
}

#[tokio::test]
async fn the_marker_of_an_earlier_table_goes_before_the_first_commit() {
    let rig = Rig::new(Scope::Table);
    Writer::create(&rig, "", &p8());
    rig.put("gone/.hoodie_partition_metadata", "partitionDepth=1");
    rig.sync().await;
    rig.remove("");
    Writer::create(&rig, "", &p8()).commits([1]);
    rig.event().await;
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn change_data_that_no_commit_names_is_not_missed() {
    let rig = Rig::new(Scope::Table);
    two_partitions(&rig);
    rig.sync().await;
    rig.put(&format!("b/.f2-0_{}.log.1_0-1-1.cdc", t(2)), "PAR1");
    assert_eq!(verify(&rig, Look::Sizes).await, []);
    assert_eq!(rig.scrub().await, 0);
}

#[tokio::test]
async fn a_file_that_a_rollback_left_is_missed_only_if_readers_use_it() {
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", &p8());
    table.commits([1, 3, 4]);
    table.archive(1..=3);
    rig.sync().await;
    rig.put(&f(2), "PAR1");
    assert_eq!(verify(&rig, Look::Sizes).await, []);

    let alone = format!("p/f9-0_0-1-1_{}.parquet", t(2));
    rig.put(&alone, "PAR1");
    let findings = damage(verify(&rig, Look::Sizes).await);
    assert_eq!(Vec::from_iter(findings.iter().map(|it| &it.key)), [&alone]);
}

#[tokio::test]
async fn a_lost_partition_holds_the_table_until_it_is_back_or_accepted() {
    for is_accepted in [false, true] {
        let mut rig = Rig::new(Scope::Table);
        rig.subscription.settings.files_per_plan = NonZeroUsize::MIN;
        let table = two_partitions(&rig);
        rig.sync().await;
        let (before, lost) = (rig.mirror(), base("a", "f1", 1));
        rig.remove("a/");
        assert!(rig.scrub_holds().await.object.ends_with(&lost));
        // The source goes on, and its cleaner could have taken any file.
        table.commits([3, 4]);
        table.clean(5, &[f(3)], &serde_json::json!({}));
        assert_eq!(rig.pass(Depth::Event).await.state, TableState::Held);
        assert_eq!(rig.mirror(), before);
        if is_accepted {
            rig.resync().await;
            assert!(
                rig.kept(reserved::ASIDE)
                    .contains(&(lost.clone(), "PAR1".into()))
            );
            assert!(!rig.mirror().contains_key(&lost));
        } else {
            table.put_files(&[lost]);
            rig.event().await;
            assert_eq!(rig.mirror(), rig.source());
        }
    }
}

#[tokio::test]
async fn a_table_held_for_a_new_commits_file_is_not_written_until_that_is_back() {
    let rig = Rig::new(Scope::Table);
    let table = two_partitions(&rig);
    rig.sync().await;
    let files = [base("a", "f1", 3), base("b", "f2", 3)];
    table.write(3, "commit", &files);
    rig.remove(&files[1]);
    let hold = rig.pass(Depth::Event).await.problem.unwrap();
    assert!(hold.object.ends_with(&files[1]), "{hold}");
    assert!(rig.mirror().contains_key(&files[0]));
    rig.writes();
    assert_eq!(rig.pass(Depth::Event).await.state, TableState::Held);
    assert_eq!(rig.writes(), Vec::<String>::new());

    table.put_files(&files[1..]);
    rig.event().await;
    assert!(!rig.writes().iter().any(|it| it.ends_with(PROPERTIES)));
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn a_file_that_the_source_cut_short_is_never_copied_over_the_whole_one() {
    let rig = Rig::new(Scope::Table);
    two_partitions(&rig);
    rig.sync().await;
    let cut = base("a", "f1", 1);
    rig.put(&cut, "PA");
    assert!(rig.scrub_holds().await.object.ends_with(&cut));
    rig.resync().await;
    assert_eq!(rig.kept(reserved::ASIDE), [(cut, "PAR1".into())]);
    assert_eq!(rig.mirror(), rig.source());
}

#[tokio::test]
async fn a_resync_leaves_a_healthy_replica_online_and_catches_it_up() {
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", P6);
    table.commits([1]);
    rig.sync().await;
    stay_online(&rig);
    table.commits([2]);
    rig.resync().await;
    assert_eq!(rig.mirror(), rig.source());
    rig.requests();
    rig.resync().await;
    assert_eq!(rig.writes(), [""; 0]);
}

#[tokio::test]
async fn a_table_that_is_re_created_during_a_hold_is_followed() {
    let mut rig = Rig::new(Scope::Table);
    rig.subscription.follow_recreated = true;
    two_partitions(&rig);
    rig.sync().await;
    rig.remove("a/");
    rig.scrub_holds().await;
    rig.remove("");
    Writer::create(&rig, "", &p8()).commits([7]);
    assert_eq!(rig.event().await.generation, 2);
    assert_eq!(rig.mirror(), rig.source());
}
