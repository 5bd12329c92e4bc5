//! Real Paimon's requests, replayed. The watcher checks the mirror after each of its writes.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use lakemirror_engine::{Depth, Format, Scope, TableState};
use lakemirror_paimon::Paimon;

use crate::lake::{Lake, SCOPES, life, recording};
use crate::oracle::{Oracle, is_record};

const RECORDINGS: [&str; 9] = [
    "append",
    "changelog",
    "evolution",
    "history",
    "keyed",
    "python",
    "typed_cast",
    "typed_legacy",
    "vectors",
];

#[tokio::test]
async fn events_alone_follow_every_request_and_destroy_no_metadata() {
    for (name, scope) in RECORDINGS
        .iter()
        .flat_map(|name| SCOPES.map(|scope| (name, scope)))
    {
        let recording = recording(name);
        let lake = Lake::new(&recording, scope);
        let mut shown = Vec::new();
        for step in &recording.steps {
            let when = format!("{name}, {scope}, {}", step.label);
            let mut last = None;
            for op in &step.ops {
                op.apply(&lake.storage, &lake.subscription.source);
                if Paimon.table_of(op.key()).is_some() {
                    last = Some(lake.pass(Depth::Event).await);
                }
            }
            let last = last.unwrap();
            assert_eq!(
                (last.state, last.problem),
                (TableState::InSync, None),
                "{when}"
            );
            lake.assert_converged(&when);
            shown.extend(lake.mirror());
        }
        let mut held = lake.kept();
        held.extend(lake.mirror());
        for object in shown {
            let is_metadata = is_record(&object.0) || object.0.starts_with("manifest/");
            assert!(
                !is_metadata || object.0.ends_with("EST") || held.contains(&object),
                "{name}: {} was destroyed",
                object.0
            );
        }
        // No event tells of a line's first hints.
        lake.pass(Depth::Event).await;
        lake.take_writes();
        let checkpoint = lake.pass(Depth::Full).await;
        assert_eq!(
            lake.take_writes(),
            [],
            "{name}, {scope}: events left work for a full pass"
        );
        let source = lake.source_reader();
        assert_eq!(
            Paimon
                .is_unchanged(&source, scope, &checkpoint.cursor)
                .await,
            Ok(true)
        );
        lake.put("tag/tag-new", "{}");
        assert_eq!(
            Paimon
                .is_unchanged(&source, scope, &checkpoint.cursor)
                .await,
            Ok(false)
        );
    }
}

/// Where nothing was rolled back the source has no orphans, so the replica is all of it.
#[tokio::test]
async fn a_replica_is_byte_for_byte_the_source() {
    for name in [
        "evolution",
        "python",
        "typed_cast",
        "typed_legacy",
        "vectors",
    ] {
        let lake = Lake::synced(&recording(name), usize::MAX, Scope::Table).await;
        assert_eq!(lake.mirror(), lake.source(), "{name}");
    }
    let lake = Lake::synced(&recording("changelog"), 8, Scope::Table).await;
    let keys = |files: crate::oracle::Files| files.into_keys().collect::<Vec<_>>();
    assert_eq!(keys(lake.mirror()), keys(lake.source()));
}

#[tokio::test]
async fn a_mirror_catches_up_from_any_step_to_later_ones() {
    for name in ["append", "changelog", "history", "keyed"] {
        let recording = recording(name);
        let oracle = Arc::new(Oracle::new(&recording, Scope::Table));
        let steps = recording.steps.len();
        for (from, to) in
            (1..steps).flat_map(|from| (from + 2..=steps).step_by(3).map(move |to| (from, to)))
        {
            let lake = Lake::judged_by(oracle.clone(), Scope::Table);
            for step in [from, to] {
                lake.set_source(recording.files_after(step));
                let checkpoint = lake.pass(Depth::Event).await;
                assert_eq!(checkpoint.problem, None, "{name}, {from} to {to}");
            }
            lake.assert_converged(&format!("{name}, {from} to {to}"));
        }
    }
}

#[tokio::test]
async fn a_pass_that_dies_after_any_write_is_finished_by_the_next() {
    for name in ["append", "changelog", "history", "keyed"] {
        let recording = recording(name);
        let lake = Lake::new(&recording, Scope::Table);
        lake.watcher
            .stop_after_a_write
            .store(true, Ordering::Relaxed);
        for step in &recording.steps {
            step.apply(&lake.storage, &lake.subscription.source);
            let mut passes = 0;
            while lake.pass(Depth::Event).await.state != TableState::InSync {
                passes += 1;
                assert!(passes < 100, "{name}, {}: no end", step.label);
            }
            lake.assert_converged(&format!("{name}, {}", step.label));
        }
    }
}

#[tokio::test]
async fn a_first_copy_is_made_in_bounded_plans() {
    let recording = recording("append");
    let mut lake = Lake::new(&recording, Scope::Table);
    lake.subscription.settings.files_per_plan = 3.try_into().unwrap();
    for steps in [8, usize::MAX] {
        lake.set_source(recording.files_after(steps));
        assert_eq!(lake.pass(Depth::Event).await.state, TableState::InSync);
        lake.assert_converged("after small plans");
    }
}

/// With three files a plan, each of these tables is a large one.
#[tokio::test]
async fn every_table_is_followed_a_range_at_a_time_by_passes_that_die() {
    let lives = [
        "chain",
        "equal_file_names",
        "index_beside_data",
        "unused_schemas",
    ];
    let recordings = RECORDINGS.map(recording).into_iter().map(|it| (it, true));
    for (recording, has_oracle) in recordings.chain(lives.map(|name| (life(name), false))) {
        let mut lake = match has_oracle {
            true => Lake::new(&recording, Scope::Table),
            false => Lake::unjudged(Scope::Table),
        };
        lake.subscription.settings.files_per_plan = 3.try_into().unwrap();
        for (number, step) in recording.steps.iter().enumerate() {
            step.apply(&lake.storage, &lake.subscription.source);
            (lake.watcher.stop_after_a_write).store(number % 3 == 2, Ordering::Relaxed);
            let mut passes = 0;
            while lake.patient_pass(Depth::Full).await.state != TableState::InSync {
                passes += 1;
                assert!(passes < 200, "{}: no end", step.label);
            }
            match has_oracle {
                true => lake.assert_converged(&step.label),
                false => lake.assert_whole_copy(),
            }
        }
        lake.take_writes();
        lake.pass(Depth::Full).await;
        assert_eq!(lake.take_writes(), []);
    }
}
