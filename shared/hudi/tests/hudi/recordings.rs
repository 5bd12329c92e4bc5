//! Real Hudi's requests, replayed with the mirror checked after every one of its writes.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use lakemirror_engine::{Depth, Scope, reserved};
use lakemirror_test_support::{CorpusTable, Op, Recording};

use crate::reading::{METADATA, PROPERTIES, Reader, history, instants, property, timeline_files};
use crate::rig::{Files, Rig};

const INDEXES: &str = "hoodie.table.metadata.partitions";

/// What the source has been so far.
#[derive(Default)]
struct Judge {
    reader: Reader,
    snapshots: BTreeSet<BTreeSet<String>>,
    /// Of each index by itself.
    index_snapshots: BTreeSet<BTreeSet<String>>,
    shown: BTreeSet<String>,
    undone: BTreeSet<String>,
}

fn pending_times(files: &Files) -> BTreeSet<&str> {
    let all = instants(files, "");
    let completed: BTreeSet<&str> = all
        .iter()
        .filter(|it| it.is_completed())
        .map(|it| it.time)
        .collect();
    let pending = all
        .iter()
        .filter(|it| !completed.contains(it.time) && !it.suffix.starts_with("indexing"));
    pending.map(|it| it.time).collect()
}

impl Judge {
    fn indexes(&self, files: &Files) -> Vec<BTreeSet<String>> {
        let all = self.reader.snapshot(files, METADATA, &pending_times(files));
        let listed = property(files, "", INDEXES).unwrap_or_default();
        let index = |name: &str| {
            let folder = format!("{METADATA}{name}/");
            let placeholders = files
                .keys()
                .filter(|key| key.ends_with(".log.1_0-0-0"))
                .filter(|placeholder| {
                    let file_id = placeholder
                        .rsplit_once("/.")
                        .unwrap()
                        .1
                        .split('_')
                        .next()
                        .unwrap();
                    !all.iter().any(|key| key.contains(file_id))
                });
            let own = all
                .iter()
                .chain(placeholders)
                .filter(|key| key.starts_with(&folder));
            own.cloned().chain([folder.clone()]).collect()
        };
        listed
            .split(',')
            .filter(|name| !name.is_empty())
            .map(index)
            .collect()
    }

    fn watch_source(&mut self, files: &Files) {
        if files.contains_key(PROPERTIES) {
            self.reader.learn_commits(files, "");
            self.reader.learn_commits(files, METADATA);
            self.snapshots
                .insert(self.reader.snapshot(files, "", &BTreeSet::new()));
            self.index_snapshots.extend(self.indexes(files));
        }
    }

    fn check_mirror(&mut self, files: &Files, scope: Scope) {
        if !files.contains_key(PROPERTIES) {
            return;
        }
        history(files, "");
        let active = instants(files, "");
        let completed: BTreeSet<String> = active
            .iter()
            .filter(|it| it.is_completed())
            .map(|it| it.time.to_owned())
            .collect();
        for time in self.shown.difference(&completed) {
            assert!(
                self.undone.contains(time) || self.reader.is_archived(files, time),
                "{time} was lost"
            );
        }
        self.shown = completed;
        if scope == Scope::Timeline {
            return;
        }
        let snapshot = self.reader.snapshot(files, "", &BTreeSet::new());
        assert!(
            self.snapshots.contains(&snapshot),
            "the source never read as {snapshot:#?}"
        );
        for index in self.indexes(files) {
            history(files, METADATA);
            assert!(
                self.index_snapshots.contains(&index),
                "no index of the source was ever {index:#?}"
            );
        }
        let is_runnable = |it: &&crate::reading::Instant| {
            ["clean.", "rollback.", "restore."]
                .iter()
                .any(|plan| it.suffix.starts_with(plan))
        };
        assert!(
            active
                .iter()
                .filter(is_runnable)
                .all(|plan| self.shown.contains(plan.time)),
            "a runnable plan"
        );
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Pace {
    /// An event pass after each of the source's timeline requests.
    EveryEvent,
    /// A pass after every few steps, killed after each write that it has not made before.
    KilledEvery(usize),
}

async fn replay(name: &str, scope: Scope, pace: Pace) {
    let (recording, rig) = (Recording::load(name), Rig::new(scope));
    let judge = Arc::new(Mutex::new(Judge::default()));
    let checker = judge.clone();
    rig.faults().check = Some(Box::new(move |files| {
        checker.lock().unwrap().check_mirror(files, scope)
    }));
    if pace != Pace::EveryEvent {
        let mut seen = BTreeSet::new();
        rig.faults().fatal = Some(Box::new(move |write| seen.insert(write.to_owned())));
    }
    for (number, step) in recording.steps.iter().enumerate() {
        let undoes = step.label.contains("rollback") || step.label.contains("restore");
        for op in &step.ops {
            op.apply(rig.memory(), &rig.subscription.source);
            if lakemirror_hudi::routing::table_of(op.key()).is_none() {
                continue;
            }
            if let Op::Delete { key } = op
                && undoes
            {
                let name = key.rsplit('/').next().unwrap();
                judge
                    .lock()
                    .unwrap()
                    .undone
                    .insert(name.split(['.', '_']).next().unwrap().to_owned());
            }
            if scope == Scope::Table {
                judge.lock().unwrap().watch_source(&rig.source());
            }
            if pace == Pace::EveryEvent
                && (scope == Scope::Table || !op.key().starts_with(METADATA))
            {
                let checkpoint = rig.pass(Depth::Event).await;
                assert!(
                    checkpoint.problem.is_none(),
                    "{} {}: {:?}",
                    step.label,
                    op.key(),
                    checkpoint.problem
                );
            }
        }
        if matches!(pace, Pace::KilledEvery(steps) if (number + 1) % steps != 0 && number + 1 < recording.steps.len())
        {
            continue;
        }
        while rig.try_pass(Depth::Event).await.is_none() {}
        assert_converged(&rig, &format!("{name} after {}", step.label));
        rig.assert_idle().await;
    }
    assert_eq!(rig.kept(reserved::GENERATIONS), []);
}

fn assert_converged(rig: &Rig, what: &str) {
    let (source, mirror) = (rig.source(), rig.mirror());
    let mut wanted = timeline_files(&source);
    if rig.subscription.scope == Scope::Table {
        let pending = pending_times(&source);
        let is_withheld = |key: &str| {
            pending.iter().any(|time| key.contains(time))
                && (key.contains(".clean.") || key.contains(".rollback."))
        };
        wanted.retain(|key, _| !is_withheld(key));
        let mut reader = Reader::default();
        for root in ["", METADATA] {
            reader.learn_commits(&source, root);
            let snapshot = |files| reader.snapshot(files, root, &pending);
            assert_eq!(snapshot(&mirror), snapshot(&source), "{what}");
        }
    }
    assert_eq!(
        timeline_files(&mirror).keys().collect::<Vec<_>>(),
        wanted.keys().collect::<Vec<_>>(),
        "{what}"
    );
    for (key, bytes) in &mirror {
        // History that is not live stays for readers in mid-read, or as a downgrade left it.
        let is_spare = key.contains("/history/") && !wanted.contains_key(key);
        assert!(is_spare || source.get(key) == Some(bytes), "{what}: {key}");
        assert!(
            rig.subscription.scope == Scope::Table
                || (key.starts_with(".hoodie/") && !key.starts_with(METADATA)),
            "{key}"
        );
    }
}

macro_rules! replays {
    ($($name:ident)*) => {$(
        mod $name {
            use super::*;

            #[tokio::test(start_paused = true)]
            async fn the_timeline_is_valid_after_every_write() {
                replay(stringify!($name), Scope::Timeline, Pace::EveryEvent).await;
            }

            #[tokio::test(start_paused = true)]
            async fn the_timeline_survives_a_kill_at_every_write() {
                replay(stringify!($name), Scope::Timeline, Pace::KilledEvery(1)).await;
                replay(stringify!($name), Scope::Timeline, Pace::KilledEvery(5)).await;
            }

            #[tokio::test(start_paused = true)]
            async fn the_replica_is_always_a_snapshot_of_the_source() {
                replay(stringify!($name), Scope::Table, Pace::EveryEvent).await;
            }

            #[tokio::test(start_paused = true)]
            async fn the_replica_survives_a_kill_at_every_write() {
                replay(stringify!($name), Scope::Table, Pace::KilledEvery(1)).await;
                replay(stringify!($name), Scope::Table, Pace::KilledEvery(5)).await;
            }
        }
    )*};
}

replays!(v6_cow v6_mor v6_restore v6_slices v8_mor v9_cow v9_indexes v9_pending v9_services upgrade_v6_v8 upgrade_v6_v9);

#[tokio::test(start_paused = true)]
async fn a_replica_that_keeps_up_is_withdrawn_only_for_a_restore_or_an_upgrade() {
    for name in ["v6_mor", "v8_mor", "v9_services", "v9_indexes"] {
        let rig = Rig::new(Scope::Table);
        for step in Recording::load(name).steps {
            step.apply(rig.memory(), &rig.subscription.source);
            rig.event().await;
            let withdrawn = rig
                .writes()
                .iter()
                .any(|write| write.starts_with("DELETE") && write.ends_with(PROPERTIES));
            assert_eq!(withdrawn, step.label == "restore", "{name}: {}", step.label);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_rollback_or_a_restore_removes_is_set_aside() {
    for (name, label) in [
        ("v6_cow", "rollback of a completed commit"),
        ("v9_services", "restore"),
    ] {
        let rig = Rig::new(Scope::Timeline);
        let steps = Recording::load(name).steps;
        let undoing = steps.iter().position(|step| step.label == label).unwrap();
        steps[..undoing]
            .iter()
            .for_each(|step| step.apply(rig.memory(), &rig.subscription.source));
        rig.sync().await;
        let before = rig.mirror();
        steps[undoing].apply(rig.memory(), &rig.subscription.source);
        rig.event().await;

        let after = rig.mirror();
        let removed: Vec<_> = before
            .into_iter()
            .filter(|(key, _)| !after.contains_key(key))
            .collect();
        assert!(removed.len() >= 3);
        assert_eq!(rig.kept(reserved::ASIDE), removed, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_copy_of_a_v6_table_warns_while_old_logs_can_be_misread() {
    let recording = Recording::load("v6_slices");
    let (live, late) = (Rig::new(Scope::Table), Rig::new(Scope::Table));
    for step in &recording.steps {
        step.apply(live.memory(), &live.subscription.source);
        assert_eq!(live.event().await.warnings, [], "{}", step.label);
    }
    recording.replay(late.memory(), &late.subscription.source);
    for _ in 0..2 {
        let warnings = late.sync().await.warnings;
        assert!(
            warnings[0].cause.contains("Hudi 1.x") && warnings[0].object.contains(".log."),
            "{warnings:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs LAKEMIRROR_CORPUS"]
async fn every_corpus_table_is_mirrored_whole_in_both_scopes() {
    for table in CorpusTable::all() {
        for scope in [Scope::Timeline, Scope::Table] {
            let rig = Rig::new(scope);
            let is_litter = |key: &str| {
                key.ends_with(".crc")
                    || key.rsplit('/').next().unwrap().starts_with("._")
                    || key.ends_with(".DS_Store")
            };
            table.insert_into(rig.memory(), &rig.subscription.source);
            let warnings = rig.sync().await.warnings;
            assert!(
                warnings.iter().all(|it| it.cause.contains("Hudi 1.x")),
                "{}: {warnings:?}",
                table.name
            );
            rig.assert_idle().await;
            for key in table.files.keys().filter(|key| is_litter(key)) {
                rig.memory().remove(&rig.subscription.source, key);
            }
            assert_converged(&rig, &table.name);
        }
    }
}
