//! Tables that Hudi's Java client wrote off Spark's default paths, compared by their listings.

use std::collections::BTreeSet;

use lakemirror_engine::verification::Verdict;
use lakemirror_engine::{Depth, Scope, TableState, reserved};
use lakemirror_test_support::Recording;

use crate::reading::{PROPERTIES, instants};
use crate::rig::{Files, Rig};
use crate::verify::{Look, account};

/// The source's files but for writers' scratch space, old history and what an unfinished write made.
fn wanted(source: &Files) -> Files {
    let all = instants(source, "");
    let is_done = |time: &str| all.iter().any(|it| it.time == time && it.is_completed());
    let pending: BTreeSet<&str> = all
        .iter()
        .map(|it| it.time)
        .filter(|it| !is_done(it))
        .collect();
    let mut wanted = source.clone();
    wanted.retain(|key, bytes| {
        let is_instant = all
            .iter()
            .any(|it| key.ends_with(&format!("{}.{}", it.time, it.suffix)));
        let head = String::from_utf8_lossy(&bytes[..bytes.len().min(80)]);
        let is_unfinished = |time: &&str| match key.contains(".log.") {
            true => head.contains(time),
            false => key.contains(time) || (key.contains("partition_meta") && head.contains(time)),
        };
        let is_scratch = [".temp/", ".heartbeat/", ".aux/"]
            .iter()
            .any(|it| key.contains(it));
        !is_scratch && (is_instant || !pending.iter().any(is_unfinished))
    });
    wanted
}

async fn assert_mirrored(rig: &Rig, at: &str) {
    let (source, mirror) = (rig.source(), rig.mirror());
    for (key, bytes) in wanted(&source) {
        let is_old_history = key.contains("/history/") && !mirror.contains_key(&key);
        assert!(
            is_old_history || mirror.get(&key) == Some(&bytes),
            "{at}: {key} is missing"
        );
    }
    for key in mirror.keys() {
        assert!(
            source.contains_key(key) || key.contains("/history/"),
            "{at}: {key} is left over"
        );
    }
    let (findings, left_behind) = account(rig, Look::Deep).await;
    assert!(
        findings.iter().all(|it| it.verdict == Verdict::Note),
        "{at}: {findings:?}"
    );
    let lacking = source.keys().filter(|key| !mirror.contains_key(*key));
    assert_eq!(
        BTreeSet::from_iter(left_behind.iter().map(|it| &it.key)),
        lacking.collect(),
        "{at}"
    );
}

fn was_withdrawn(rig: &Rig) -> bool {
    rig.writes().contains(&format!("DELETE {PROPERTIES}"))
}

async fn follow(name: &str) {
    let rig = Rig::new(Scope::Table);
    for (number, step) in Recording::load(&format!("lives/{name}"))
        .steps
        .iter()
        .enumerate()
    {
        let at = format!("{name} after {}", step.label);
        step.apply(rig.memory(), &rig.subscription.source);
        assert_eq!(rig.event().await.warnings, [], "{at}");
        if step.label == "begin_rescale" {
            // The table's first bucket configuration appears now, with no instant.
            rig.sync().await;
        }
        // Layout V1 cannot prove that a commit whose start the replica missed is the first.
        let is_first_in_v1 = number == 1 && !name.starts_with("v9");
        let rebuilds = is_first_in_v1 || step.label == "unschedule_compaction";
        assert_eq!(was_withdrawn(&rig), rebuilds, "{at}");
        assert_mirrored(&rig, &at).await;
    }
    assert_eq!(rig.scrub().await, 0, "{name}");
    assert_eq!(rig.kept(reserved::GENERATIONS), []);
}

async fn follow_each_request(name: &str) {
    let (rig, recording) = (
        Rig::new(Scope::Table),
        Recording::load(&format!("lives/{name}")),
    );
    for op in recording.ops() {
        op.apply(rig.memory(), &rig.subscription.source);
        if lakemirror_hudi::routing::table_of(op.key()).is_some() {
            let checkpoint = rig.pass(Depth::Event).await;
            assert!(
                checkpoint.state <= TableState::Backfilling,
                "{}: {checkpoint:?}",
                op.key()
            );
        }
    }
    rig.event().await;
    assert_eq!(was_withdrawn(&rig), name.contains("unscheduled"), "{name}");
    assert_mirrored(&rig, name).await;
}

async fn copy_late(name: &str) {
    let rig = Rig::new(Scope::Table);
    Recording::load(&format!("lives/{name}")).replay(rig.memory(), &rig.subscription.source);
    let warnings = rig.sync().await.warnings;
    assert!(
        warnings.iter().all(|it| it.cause.contains("Hudi 1.x")),
        "{warnings:?}"
    );
    assert_mirrored(&rig, name).await;
}

macro_rules! lives {
    ($($name:ident)*) => {$(
        #[tokio::test(start_paused = true)]
        async fn $name() {
            follow(stringify!($name)).await;
            follow_each_request(stringify!($name)).await;
            copy_late(stringify!($name)).await;
        }
    )*};
}

lives!(
    v5_cow v5_mor v6_log_only v6_unscheduled_compaction v9_colon_slash v9_consistent_hashing
    v9_log_only v9_lz4_history v9_partitioned_record_index v9_rescale_rolled_back v9_trailing_slash
    v9_type_change v9_metadata_log_compaction
);
