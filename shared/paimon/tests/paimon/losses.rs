//! Sources that are damaged, wiped, re-created or of a kind that cannot be mirrored.

use std::sync::atomic::Ordering;

use lakemirror_engine::verification::Verdict;
use lakemirror_engine::{Depth, ProblemKind, Scope, TableState};

use crate::counting::Counting;
use crate::lake::{Lake, SCOPES, SIX_SNAPSHOTS, assert_problem, recording};
use crate::oracle::Files;
use crate::verify::{Mode, verify};

fn key_in(files: &Files, is_it: impl Fn(&str) -> bool) -> String {
    files.keys().find(|key| is_it(key)).unwrap().clone()
}

fn named_by(files: &Files, snapshot: u64, field: &str) -> String {
    let json: serde_json::Value =
        serde_json::from_slice(&files[&format!("snapshot/snapshot-{snapshot}")]).unwrap();
    format!("manifest/{}", json[field].as_str().unwrap())
}

#[tokio::test]
async fn a_recursive_delete_in_key_order_costs_the_mirror_nothing() {
    for scope in SCOPES {
        let lake = Lake::synced(&recording("append"), SIX_SNAPSHOTS, scope).await;
        let before = lake.mirror();
        for key in lake.source().keys() {
            lake.remove(key);
            for depth in [Depth::Event, Depth::Full] {
                lake.pass(depth).await;
                assert_eq!(lake.mirror(), before, "after {key}");
            }
        }
        assert_eq!(lake.pass(Depth::Resync).await.state, TableState::Held);
        assert_eq!(lake.mirror(), before);
    }
}

#[tokio::test]
async fn snapshots_lost_from_an_end_are_no_cause_without_a_whole_one() {
    for (lost, depth) in [(1, Depth::Event), (1, Depth::Full), (6, Depth::Event)] {
        let lake = Lake::synced(&recording("append"), SIX_SNAPSHOTS, Scope::Table).await;
        let list = named_by(
            &lake.source(),
            if lost == 1 { 6 } else { 5 },
            "deltaManifestList",
        );
        lake.remove(&list);
        lake.remove(&format!("snapshot/snapshot-{lost}"));
        assert_problem(lake.pass(depth).await, ProblemKind::Held, &list);
        assert_eq!(lake.take_writes(), []);
    }
}

#[tokio::test]
async fn a_rollback_that_latest_does_not_confirm_is_followed_only_if_it_lasts() {
    for is_confirmed in [false, true] {
        let lake = Lake::synced(&recording("append"), SIX_SNAPSHOTS, Scope::Table).await;
        lake.remove("snapshot/snapshot-6");
        if is_confirmed {
            lake.put("snapshot/LATEST", "5");
        } else {
            assert_eq!(lake.pass(Depth::Event).await.state, TableState::Behind);
            assert_eq!(lake.take_writes(), []);
            lake.clock.skip_a_minute();
        }
        assert_eq!(lake.pass(Depth::Event).await.state, TableState::InSync);
        assert!(!lake.mirror().contains_key("snapshot/snapshot-6"));
    }
}

#[tokio::test]
async fn snapshots_that_expire_before_they_are_compared_do_not_stay_beside_a_new_one() {
    // The new one replaces the mirror's newest, or follows it.
    for (scope, new) in SCOPES.into_iter().flat_map(|it| [(it, 6), (it, 7)]) {
        let mut lake = Lake::unjudged(scope);
        lake.set_source(recording("append").files_after(SIX_SNAPSHOTS));
        lake.assert_in_sync(lake.pass(Depth::Full).await);
        let key = |id: u64| format!("snapshot/snapshot-{id}");
        lake.put(&key(new), lake.source()[&key(6)].clone());
        lake.edit(&key(new), |it| it["id"] = new.into());
        lake.edit(&key(new), |it| it["commitUser"] = "another".into());
        lake.put("snapshot/LATEST", new.to_string());
        (Counting::install(&mut lake).vanishing.lock().unwrap()).extend((1..new).map(key));
        lake.pass(Depth::Full).await;

        let snapshots = |mut files: Files| {
            files.retain(|key, _| key.starts_with("snapshot/snapshot-"));
            files
        };
        assert_eq!(snapshots(lake.mirror()), snapshots(lake.source()));
    }
}

#[tokio::test]
async fn a_snapshot_lost_from_the_middle_holds_the_table_until_a_resync() {
    let lake = Lake::synced(&recording("append"), SIX_SNAPSHOTS, Scope::Table).await;
    lake.remove("snapshot/snapshot-3");
    assert_problem(
        lake.pass(Depth::Event).await,
        ProblemKind::Held,
        "snapshot-3",
    );
    assert_eq!(lake.take_writes(), []);
    assert_eq!(lake.pass(Depth::Resync).await.state, TableState::InSync);
    lake.assert_converged("after the resync");
    assert!(
        lake.kept()
            .iter()
            .any(|(key, _)| key == "snapshot/snapshot-3")
    );
}

#[tokio::test]
async fn a_branch_keeps_files_that_the_source_expired_from_under_it() {
    let recording = recording("append");
    let lake = Lake::synced(&recording, SIX_SNAPSHOTS, Scope::Table).await;
    let mut branch = Files::new();
    for key in ["schema/schema-0", "snapshot/snapshot-2"] {
        branch.insert(format!("branch/branch-b/{key}"), lake.source()[key].clone());
    }
    for steps in SIX_SNAPSHOTS..=recording.steps.len() {
        lake.set_source(
            recording
                .files_after(steps)
                .into_iter()
                .chain(branch.clone())
                .collect(),
        );
        assert_eq!(lake.pass(Depth::Event).await.state, TableState::InSync);
    }
    assert!(lake.watcher.oracle.check(&lake.source()).is_err());
    assert!(
        lake.mirror()
            .contains_key("branch/branch-b/snapshot/snapshot-2")
    );
    lake.set_source(recording.files_after(usize::MAX));
    lake.pass(Depth::Event).await;
    lake.assert_converged("after the branch was dropped");
}

#[tokio::test]
async fn a_recreated_table_is_a_new_generation_or_a_hold() {
    let (old, new) = (recording("append"), recording("keyed"));
    for scope in SCOPES {
        let lake = Lake::synced(&old, usize::MAX, scope).await;
        let before = lake.mirror();
        lake.watcher.lenient.store(true, Ordering::Relaxed);
        lake.set_source(new.files_after(usize::MAX));
        let mut checkpoint = lake.pass(Depth::Event).await;
        if scope == Scope::Table {
            assert_problem(checkpoint, ProblemKind::Recreated, "schema-0");
            assert_eq!(lake.mirror(), before);
            checkpoint = lake.pass(Depth::Resync).await;
        }
        assert_eq!(
            (checkpoint.state, checkpoint.generation),
            (TableState::InSync, 2)
        );
        assert_eq!(
            lake.mirror(),
            Lake::synced(&new, usize::MAX, scope).await.mirror()
        );
        let old_snapshot = "snapshot/snapshot-9";
        assert!(
            lake.kept()
                .contains(&(old_snapshot.into(), before[old_snapshot].clone()))
        );
    }
}

#[tokio::test]
async fn a_commit_that_is_not_whole_is_reported_and_those_before_it_are_mirrored() {
    let recording = recording("evolution");
    let (earlier, files) = (recording.files_after(5), recording.files_after(6));
    let is_new = |key: &str| !earlier.contains_key(key) && !key.ends_with("EST");
    for key in files.keys().filter(|key| is_new(key)) {
        for is_truncated in [false, true] {
            let lake = Lake::synced(&recording, 2, Scope::Table).await;
            lake.set_source(files.clone());
            match is_truncated {
                true => lake.put(key, files[key].slice(..files[key].len() / 2)),
                false if key.starts_with("snapshot/") => continue,
                false => lake.remove(key),
            }
            let depth = if is_truncated {
                Depth::Full
            } else {
                Depth::Event
            };
            assert_problem(lake.pass(depth).await, ProblemKind::Invalid, key);
            assert_eq!(lake.mirror()["snapshot/LATEST"], "4");
            lake.set_source(files.clone());
            assert_eq!(lake.pass(Depth::Event).await.state, TableState::InSync);
            lake.assert_converged(key);
        }
    }
}

#[tokio::test]
async fn damage_in_the_source_never_replaces_a_good_copy() {
    let lake = Lake::synced(&recording("append"), SIX_SNAPSHOTS, Scope::Table).await;
    let (files, before) = (lake.source(), lake.mirror());
    for (key, bytes) in files.iter().filter(|(key, _)| !key.ends_with("EST")) {
        lake.put(key, bytes.slice(..bytes.len() / 2));
        lake.pass(Depth::DeepResync).await;
        assert!(lake.mirror() == before, "{key}");
        lake.put(key, bytes.clone());
    }
}

#[tokio::test]
async fn a_resync_repairs_any_one_lost_or_altered_object() {
    let lake = Lake::synced(&recording("vectors"), 5, Scope::Table).await;
    lake.watcher.lenient.store(true, Ordering::Relaxed);
    let (before, mirror) = (lake.mirror(), &lake.subscription.mirror);
    for (key, bytes) in &before {
        lake.storage.remove(mirror, key);
        lake.pass(Depth::Resync).await;
        assert!(lake.mirror() == before, "{key} lost");
        lake.storage
            .insert(mirror, key, bytes.slice(..bytes.len() / 2));
        lake.pass(Depth::Resync).await;
        assert!(lake.mirror() == before, "{key} cut");
        lake.storage.insert(mirror, key, vec![b'x'; bytes.len()]);
        lake.pass(Depth::DeepResync).await;
        assert!(lake.mirror() == before, "{key} altered");
    }
}

#[tokio::test]
async fn a_partition_folder_spelled_another_way_is_found_by_listing() {
    let recording = recording("append");
    let lake = Lake::new(&recording, Scope::Table);
    lake.watcher.lenient.store(true, Ordering::Relaxed);
    let unescaped = |files: Files| -> Files {
        let rename = |(key, bytes): (String, _)| (key.replace("a%2Fb 50%25", "a/b 50%"), bytes);
        files.into_iter().map(rename).collect()
    };
    for steps in 1..=SIX_SNAPSHOTS {
        lake.set_source(unescaped(recording.files_after(steps)));
        assert_eq!(lake.pass(Depth::Event).await.problem, None);
        assert_eq!(lake.mirror(), lake.source());
    }
}

#[tokio::test]
async fn temporary_files_stay_behind() {
    let lake = Lake::synced(&recording("vectors"), 5, Scope::Table).await;
    for key in [
        "snapshot/snapshot-50a1b2c3d.tmp",
        "snapshot/.snapshot-5.0a1b.tmp",
        "data/city=oslo/bucket-0/data-uncommitted.parquet",
    ] {
        lake.put(key, "");
    }
    assert_eq!(lake.pass(Depth::Full).await.state, TableState::InSync);
    assert_eq!(lake.take_writes(), []);
}

#[tokio::test]
async fn a_consumer_is_mirrored_once_the_mirror_has_what_it_read() {
    let recording = recording("history");
    let lake = Lake::synced(&recording, 2, Scope::Table).await;
    lake.put("consumer/consumer-job", r#"{"nextSnapshot":3}"#);
    lake.pass(Depth::Event).await;
    assert!(!lake.mirror().contains_key("consumer/consumer-job"));
    recording.steps[2].apply(&lake.storage, &lake.subscription.source);
    lake.pass(Depth::Event).await;
    assert_eq!(lake.mirror(), lake.source());
    lake.remove("consumer/consumer-job");
    lake.pass(Depth::Event).await;
    assert_eq!(lake.mirror(), lake.source());
}

#[tokio::test]
async fn a_consumer_that_a_rollback_left_ahead_is_mirrored() {
    let recording = recording("history");
    let lake = Lake::new(&recording, Scope::Table);
    lake.set_source(recording.files_after(8));
    lake.put("consumer/consumer-job", r#"{"nextSnapshot":5}"#);
    lake.clock.skip_a_minute();
    recording.steps[8].apply(&lake.storage, &lake.subscription.source);
    lake.pass(Depth::Event).await;
    assert_eq!(lake.mirror()["snapshot/LATEST"], "3");
    assert!(lake.mirror().contains_key("consumer/consumer-job"));
}

#[tokio::test]
async fn external_paths_are_refused() {
    let recording = recording("external");
    for depth in [Depth::Event, Depth::Full] {
        let lake = Lake::synced(&recording, 2, Scope::Table).await;
        lake.set_source(recording.files_after(3));
        assert_problem(
            lake.pass(depth).await,
            ProblemKind::Invalid,
            "external path, \"file:/lake/elsewhere/",
        );
        assert_eq!(lake.take_writes(), []);
    }
    for scope in SCOPES {
        let lake = Lake::new(&recording, scope);
        lake.set_source(recording.files_after(2));
        lake.edit("schema/schema-0", |schema| {
            schema["options"]["data-file.external-paths"] = "s3://other/data".into();
            schema["options"]["data-file.external-paths.strategy"] = "round-robin".into();
        });
        assert_problem(
            lake.pass(Depth::Full).await,
            ProblemKind::Invalid,
            "s3://other/data",
        );
        assert_eq!(lake.take_writes(), []);
    }
}

#[tokio::test]
async fn names_that_leave_the_table_are_refused() {
    let recording = recording("evolution");
    for (key, field) in [
        ("snapshot/snapshot-1", "deltaManifestList"),
        ("snapshot/snapshot-1", "statistics"),
        ("schema/schema-0", ""),
    ] {
        let lake = Lake::new(&recording, Scope::Table);
        lake.set_source(recording.files_after(2));
        lake.edit(key, |json| match field {
            "" => json["options"]["data-file.path-directory"] = "../../other".into(),
            _ => json[field] = "../../other".into(),
        });
        assert_problem(
            lake.pass(Depth::Full).await,
            ProblemKind::Invalid,
            "../../other",
        );
        assert_eq!(lake.take_writes(), []);
    }
}

#[tokio::test]
async fn manifests_that_are_not_avro_are_refused() {
    let recording = recording("evolution");
    for scope in SCOPES {
        let lake = Lake::new(&recording, scope);
        lake.set_source(recording.files_after(2));
        lake.put(
            &key_in(&lake.source(), |key| key.contains("manifest-list")),
            "ORC\x11\0\0",
        );
        assert_problem(
            lake.pass(Depth::Full).await,
            ProblemKind::Invalid,
            "it is ORC",
        );
        lake.edit("schema/schema-0", |schema| {
            schema["options"]["manifest.format"] = "orc".into()
        });
        assert_problem(
            lake.pass(Depth::Full).await,
            ProblemKind::Invalid,
            "'manifest.format' is 'orc'",
        );
        assert_eq!(lake.take_writes(), []);
    }
}

#[tokio::test]
async fn an_expiry_is_no_cause_once_the_data_is_gone() {
    for depth in [Depth::Event, Depth::Full] {
        let lake = Lake::synced(&recording("evolution"), 3, Scope::Table).await;
        let mut files = lake.source();
        files.retain(|key, _| !key.starts_with("bucket-") && key != "snapshot/snapshot-1");
        lake.set_source(files);
        assert_problem(lake.pass(depth).await, ProblemKind::Held, "bucket-0/");
        assert_eq!(lake.take_writes(), []);
    }
}

#[tokio::test]
async fn a_source_without_a_whole_snapshot_does_not_become_an_empty_table() {
    let recording = recording("evolution");
    let lake = Lake::new(&recording, Scope::Table);
    lake.set_source(recording.files_after(3));
    lake.source()
        .keys()
        .filter(|key| key.starts_with("bucket-"))
        .for_each(|key| lake.remove(key));
    assert_problem(
        lake.pass(Depth::Full).await,
        ProblemKind::Invalid,
        "snapshot-2",
    );
    assert_eq!(lake.mirror(), Files::new());
}

fn data_of(files: Files) -> Vec<(String, bytes::Bytes)> {
    let data = files.into_iter().filter(|(key, _)| key.contains("bucket-"));
    data.collect()
}

#[tokio::test]
async fn replacing_a_recreated_table_sets_its_data_aside_in_bounded_plans() {
    for depth in [Depth::Resync, Depth::Event] {
        let mut lake = Lake::synced(&recording("append"), SIX_SNAPSHOTS, Scope::Table).await;
        lake.subscription.follow_recreated = depth == Depth::Event;
        lake.subscription.settings.files_per_plan = 3.try_into().unwrap();
        lake.watcher.lenient.store(true, Ordering::Relaxed);
        let old_data = data_of(lake.mirror());
        lake.set_source(recording("evolution").files_after(usize::MAX));
        lake.assert_in_sync(lake.pass(depth).await);
        lake.assert_whole_copy();
        assert_eq!(data_of(lake.kept().into_iter().collect()), old_data);
    }
}

#[tokio::test]
async fn a_resync_sets_aside_the_data_that_the_source_lost_and_an_expiry_does_not() {
    let recording = recording("append");
    for (depth, is_kept) in [(Depth::Resync, true), (Depth::Full, false)] {
        let lake = Lake::synced(&recording, SIX_SNAPSHOTS, Scope::Table).await;
        let mut gone = data_of(lake.mirror());
        lake.set_source(recording.files_after(usize::MAX));
        gone.retain(|(key, _)| !lake.source().contains_key(key));
        assert!(!gone.is_empty());
        lake.assert_in_sync(lake.pass(depth).await);
        lake.assert_converged("afterwards");
        gone.retain(|_| is_kept);
        assert_eq!(data_of(lake.kept().into_iter().collect()), gone);
    }
}

#[tokio::test]
async fn a_resync_of_a_healthy_replica_writes_nothing() {
    let lake = Lake::synced(&recording("history"), usize::MAX, Scope::Table).await;
    lake.assert_in_sync(lake.pass(Depth::DeepResync).await);
    assert_eq!(lake.take_writes(), []);
}

#[tokio::test]
async fn no_request_of_a_healthy_table_holds_it_fails_it_or_looks_like_damage() {
    for name in ["history", "changelog"] {
        let recording = recording(name);
        let lake = Lake::new(&recording, Scope::Table);
        // The last steps of each are a fast-forward, an expiry, and a rollback to an expired tag.
        let (early, late) = recording.steps.split_at(recording.steps.len() / 2 + 1);
        early
            .iter()
            .for_each(|it| it.apply(&lake.storage, &lake.subscription.source));
        for op in late.iter().flat_map(|step| &step.ops) {
            op.apply(&lake.storage, &lake.subscription.source);
            if op.key().ends_with(".tmp") || op.key().contains("manifest-list") {
                continue;
            }
            let checkpoint = lake.pass(Depth::Event).await;
            assert_eq!(
                (checkpoint.problem, checkpoint.warnings),
                (None, vec![]),
                "{op:?}"
            );
            if checkpoint.state != TableState::InSync {
                let findings = verify(&lake, Mode::Sizes).await;
                assert!(
                    findings.iter().all(|it| it.verdict >= Verdict::Lag),
                    "{findings:#?}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_rollback_that_never_finishes_holds_the_table_after_all() {
    let lake = Lake::synced(&recording("append"), SIX_SNAPSHOTS, Scope::Table).await;
    lake.remove_under("snapshot/snapshot-");
    assert_eq!(lake.pass(Depth::Event).await.state, TableState::Behind);
    lake.clock.skip_a_minute();
    assert_problem(
        lake.pass(Depth::Event).await,
        ProblemKind::Held,
        "every snapshot",
    );
    assert_eq!(lake.take_writes(), []);
}
