//! Promoting real replicas wherever their pass stopped, and failing back, with a crash at every write.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use lakemirror_engine::failover::{Leased, Promoted};
use lakemirror_engine::memory::MemoryState;
use lakemirror_engine::promotion::PromotionOptions;
use lakemirror_engine::{
    Budget, Depth, Location, ProblemKind, Request, Scope, TableState, Time, reserved,
};
use lakemirror_test_support::Recording;

use crate::reading::{METADATA, PROPERTIES, instants, property};
use crate::rig::{Files, Rig};
use crate::verify::{Look, damage, die_at_every_write, mirrored, replay, verify, verify_between};
use crate::writing::{Writer, p8, t};

/// It names the write that it cancels.
const ROLLBACK_LOG: &str = "_1-0-1";
const WITHOUT_METADATA_TABLE: PromotionOptions = PromotionOptions {
    without_metadata_table: true,
};

async fn try_promote(
    rig: &Rig,
    options: PromotionOptions,
) -> lakemirror_engine::Result<Leased<Promoted>> {
    rig.engine
        .promote(
            &rig.subscription.mirror,
            options,
            &Budget::unlimited("promote"),
        )
        .await
}

pub async fn promote(rig: &Rig, options: PromotionOptions) -> Promoted {
    match try_promote(rig, options).await.unwrap() {
        Leased::Done(promoted) => promoted,
        Leased::Busy(lease) => panic!("{lease:?}"),
    }
}

/// The mirror as it is now, with no source and no state.
fn survivor(rig: &Rig) -> Rig {
    let survivor = Rig::new(Scope::Table);
    for (key, bytes) in rig.memory().contents(&rig.subscription.mirror) {
        survivor
            .memory()
            .insert(&survivor.subscription.mirror, &key, bytes);
    }
    survivor
}

/// The times of instants that have no completed file.
fn pending(files: &Files, root: &str) -> BTreeSet<(String, String)> {
    let all = instants(files, root);
    let is_done = |time: &str| all.iter().any(|it| it.time == time && it.is_completed());
    let pending = all.iter().filter(|it| !is_done(it.time));
    pending
        .map(|it| (it.time.to_owned(), it.suffix.to_owned()))
        .collect()
}

async fn assert_safe_to_write(rig: &Rig, at: &str) {
    let files = rig.mirror();
    for root in ["", METADATA] {
        for (time, suffix) in pending(&files, root) {
            let plans = instants(&files, root)
                .into_iter()
                .filter(|it| it.time == time);
            let names_source = plans
                .into_iter()
                .any(|it| String::from_utf8_lossy(it.bytes).contains("/lake/"));
            assert!(
                !names_source,
                "{at}: {root}{time}.{suffix} names the source"
            );
        }
    }
    // Hudi would not find these, for want of markers. A log of version 6 names its writer inside.
    for (time, _) in pending(&files, "") {
        for (key, bytes) in files.iter().filter(|(key, _)| !key.contains(".hoodie")) {
            let is_its = match key.contains(".log.") {
                true => {
                    !key.ends_with(ROLLBACK_LOG)
                        && String::from_utf8_lossy(&bytes[..60]).contains(&time)
                }
                false => key.contains(&time),
            };
            assert!(!is_its, "{at}: {key} is uncommitted");
        }
    }
    assert_eq!(verify(rig, Look::MirrorAlone).await, [], "{at}");
}

#[tokio::test(start_paused = true)]
async fn a_pending_clustering_goes_and_its_bytes_are_kept() {
    let (rig, _) = mirrored("v9_pending", None, Scope::Table).await;
    let mut files = rig.mirror();
    let preview = rig
        .engine
        .preview_promotion(&rig.subscription.mirror, PromotionOptions::default());
    let preview = preview.await.unwrap().promotion;
    assert_eq!(rig.mirror(), files);

    let rig = survivor(&rig);
    assert_eq!(
        promote(&rig, PromotionOptions::default())
            .await
            .done
            .promotion
            .last_commit,
        preview.last_commit
    );
    let plan = files.remove_entry(".hoodie/timeline/20261225052114196.clustering.requested");
    assert_eq!(rig.mirror(), files);
    assert_eq!(rig.kept(reserved::ASIDE), [plan.unwrap()]);
    assert_eq!(preview.last_commit.unwrap().id, "20261225052112127");
    assert_eq!(
        preview.catalog_statements[0],
        "ALTER TABLE `v9_pending` SET LOCATION 's3://dst/t';"
    );
}

async fn promote_wherever_the_pass_stops(name: &str, labels: &[&str]) {
    let (rig, recording) = mirrored(name, Some(1), Scope::Table).await;
    let mut stops = 0;
    for (number, step) in recording.steps.iter().enumerate().skip(1) {
        step.apply(rig.memory(), &rig.subscription.source);
        rig.faults().fatal = None;
        if labels.contains(&step.label.as_str()) {
            die_at_every_write(&rig);
        }
        while rig.try_pass(Depth::Full).await.is_none() {
            stops += 1;
            let at = format!("{name} step {} after {:?}", number + 1, rig.writes().last());
            let survivor = survivor(&rig);
            promote(&survivor, PromotionOptions::default()).await;
            assert_safe_to_write(&survivor, &at).await;
            let (files, source) = (survivor.mirror(), rig.source());
            let is_last_clean_shown = source
                .keys()
                .rfind(|key| key.ends_with(".clean") && !key.starts_with(METADATA))
                .is_some_and(|key| {
                    files.contains_key(key) && step.ops.iter().any(|op| op.key() == key)
                });
            let uncleaned = files.keys().find(|key| {
                key.starts_with("city=") && key.ends_with(".parquet") && !source.contains_key(*key)
            });
            assert!(
                !is_last_clean_shown || uncleaned.is_none(),
                "{at}: {uncleaned:?}"
            );
        }
    }
    assert!(stops > 5, "{stops}");
}

#[tokio::test(start_paused = true)]
async fn a_replica_is_promoted_in_the_middle_of_a_commit_or_clean() {
    promote_wherever_the_pass_stops("v6_mor", &["upsert t03", "upsert t01 t02 t05"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_replica_is_promoted_in_the_middle_of_a_clustering_or_a_rebuild() {
    promote_wherever_the_pass_stops("v9_services", &["clustering", "restore"]).await;
    promote_wherever_the_pass_stops("v6_restore", &["clustering"]).await;
}

/// A copy made by other means has the plans that a pass withholds.
fn with_every_plan(rig: &Rig) -> Rig {
    let copy = survivor(rig);
    for (key, bytes) in rig.source() {
        copy.memory().insert(&copy.subscription.mirror, &key, bytes);
    }
    copy
}

#[tokio::test(start_paused = true)]
async fn a_promotion_that_dies_at_any_write_is_finished_by_the_next() {
    let (rig, _) = mirrored("v9_pending", None, Scope::Table).await;
    for options in [PromotionOptions::default(), WITHOUT_METADATA_TABLE] {
        let (calm, dying) = (with_every_plan(&rig), with_every_plan(&rig));
        promote(&calm, options).await;
        assert_safe_to_write(&calm, "calm").await;
        assert!(pending(&calm.mirror(), "").is_empty());
        die_at_every_write(&dying);
        let mut deaths = 0;
        while dying
            .unless_it_dies(promote(&dying, options))
            .await
            .is_none()
        {
            deaths += 1;
            assert_eq!(damage(verify(&dying, Look::MirrorAlone).await), []);
        }
        assert!(deaths >= 5);
        assert_eq!(dying.mirror(), calm.mirror());
        let has_one = calm.mirror().keys().any(|key| key.starts_with(METADATA));
        let listed = property(&calm.mirror(), "", "hoodie.table.metadata.partitions").unwrap();
        assert_eq!(
            (has_one, !listed.is_empty()),
            (
                !options.without_metadata_table,
                !options.without_metadata_table
            )
        );
    }
}

#[tokio::test(start_paused = true)]
async fn no_later_pass_or_promotion_changes_a_promoted_table() {
    let (mut rig, recording) = mirrored("v9_pending", Some(3), Scope::Table).await;
    promote(&rig, PromotionOptions::default()).await;
    replay(&rig, &recording, 3..6);
    // The new writer's own plan, and a file of its write in flight.
    for key in [
        ".hoodie/timeline/20270101000000000.clean.requested",
        "city=osaka/f-0_0-1-1_20270101000000001.parquet",
    ] {
        rig.memory().insert(&rig.subscription.mirror, key, "new");
    }
    let before = rig.memory().contents(&rig.subscription.mirror);
    rig.engine.state = Arc::new(MemoryState::default());
    assert_eq!(rig.pass(Depth::Resync).await.state, TableState::Promoted);
    promote(&rig, WITHOUT_METADATA_TABLE).await;
    assert_eq!(rig.memory().contents(&rig.subscription.mirror), before);
}

#[tokio::test(start_paused = true)]
async fn a_pass_in_flight_is_waited_for() {
    let (rig, _) = mirrored("v9_pending", Some(5), Scope::Table).await;
    let (mirror, pass) = (&rig.subscription.mirror, Budget::unlimited("pass").lease);
    rig.engine
        .state
        .acquire(mirror, &pass, Time::UNIX_EPOCH)
        .await
        .unwrap();
    let before = rig.memory().contents(mirror);
    assert_eq!(
        try_promote(&rig, PromotionOptions::default()).await,
        Ok(Leased::Busy(pass))
    );
    assert_eq!(rig.memory().contents(mirror), before);

    // A pass of another state store goes on until it reads the fence.
    let rig = survivor(&rig);
    let late_write = async {
        tokio::time::sleep(Duration::from_secs(4)).await;
        rig.memory().insert(
            mirror,
            ".hoodie/timeline/20270101000000000.clustering.requested",
            "/lake/",
        );
    };
    tokio::join!(promote(&rig, PromotionOptions::default()), late_write);
    assert!(pending(&rig.mirror(), "").is_empty());
}

#[tokio::test(start_paused = true)]
async fn what_is_no_whole_replica_is_refused_and_not_fenced() {
    let (audit, _) = mirrored("v9_pending", None, Scope::Timeline).await;
    let (unfinished, _) = mirrored("v9_pending", None, Scope::Table).await;
    unfinished
        .memory()
        .remove(&unfinished.subscription.mirror, PROPERTIES);
    for rig in [audit, unfinished, Rig::new(Scope::Table)] {
        let before = rig.memory().contents(&rig.subscription.mirror);
        let refusal = try_promote(&rig, PromotionOptions::default())
            .await
            .unwrap_err();
        assert_eq!(refusal.kind, ProblemKind::Refused, "{refusal}");
        assert_eq!(rig.memory().contents(&rig.subscription.mirror), before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_version_6_replica_that_can_read_stale_logs_says_so() {
    for (steps, is_exposed) in [(3, false), (6, true)] {
        let (rig, _) = mirrored("v6_slices", Some(steps), Scope::Table).await;
        let warnings = promote(&rig, PromotionOptions::default())
            .await
            .done
            .promotion
            .warnings;
        assert_eq!(
            warnings.iter().any(|it| it.cause.contains("stale rows")),
            is_exposed,
            "{warnings:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_clean_whose_plan_was_not_copied_yet_gets_one_that_names_no_file() {
    let (rig, _) = mirrored("v9_cow", Some(7), Scope::Table).await;
    let files = rig.mirror();
    let plan = files
        .keys()
        .rfind(|it| it.ends_with(".clean.requested") && !it.starts_with(METADATA));
    let plan = plan.unwrap();
    for key in [plan.clone(), plan.replace("requested", "inflight")] {
        rig.memory().remove(&rig.subscription.mirror, &key);
    }
    promote(&rig, PromotionOptions::default()).await;
    let decode = |bytes: &[u8]| -> serde_json::Value {
        let mut records = apache_avro::Reader::new(bytes).unwrap();
        records.next().unwrap().unwrap().try_into().unwrap()
    };
    let (original, written) = (decode(&files[plan]), decode(&rig.mirror()[plan]));
    let retained = |plan: &serde_json::Value| plan["earliestInstantToRetain"]["timestamp"].clone();
    assert_eq!(retained(&written), retained(&original));
    assert_eq!(
        written["filePathsToBeDeletedPerPartition"],
        serde_json::json!({})
    );
}

#[tokio::test(start_paused = true)]
async fn a_pending_write_is_warned_of_with_the_instant_that_flink_must_start_from() {
    let rig = Rig::new(Scope::Table);
    let table = Writer::create(&rig, "", &p8());
    table.commits([1]);
    table.begin(2, "commit");
    rig.sync().await;
    let warnings = promote(&rig, PromotionOptions::default())
        .await
        .done
        .promotion
        .warnings;
    assert!(warnings[0].cause.contains("Flink") && warnings[0].remedy.contains(&t(1)));
}

/// Returns the stranded commits.
async fn fail_back(rig: &Rig, promoted: &Location) -> Vec<String> {
    let budget = Budget::unlimited("failback");
    let failback = rig.engine.preview_failback(promoted).await.unwrap();
    let begun = rig.engine.begin_failback(&failback, &budget).await.unwrap();
    assert!(matches!(begun, Leased::Done(_)));
    let request = Request::new(&failback.subscription, &failback.table, failback.depth());
    let checkpoint = rig.engine.pass(&request, &budget).await.checkpoint;
    assert_eq!(
        checkpoint.state,
        TableState::InSync,
        "{:?}",
        checkpoint.problem
    );
    failback.stranded.into_iter().map(|it| it.id).collect()
}

fn commits(recording: &Recording, steps: usize) -> BTreeSet<String> {
    let after = |steps| {
        let files = recording.files_after(steps);
        let commits = instants(&files, "")
            .into_iter()
            .filter(|it| it.is_completed() && it.is_write());
        commits.map(|it| it.time.to_owned()).collect::<Vec<_>>()
    };
    (1..=steps).flat_map(after).collect()
}

async fn assert_pair_is_restored(rig: &Rig, before: &Files, at: &str) {
    let (former, promoted) = (&rig.subscription.source, &rig.subscription.mirror);
    assert_eq!(
        verify_between(rig, promoted, former, Look::Deep).await,
        [],
        "{at}"
    );
    let now = rig.source();
    let kept = now
        .iter()
        .filter_map(|(key, bytes)| Some((reserved::original(key)?.1, bytes)));
    let kept: BTreeSet<_> = kept.collect();
    for (key, bytes) in before.iter().filter(|(key, _)| !key.starts_with(METADATA)) {
        let is_safe = now.get(key) == Some(bytes) || kept.contains(&(key.clone(), bytes));
        assert!(is_safe, "{at}: {key} was destroyed");
    }
}

#[tokio::test(start_paused = true)]
async fn failback_sets_stranded_commits_aside_and_copies_only_the_difference() {
    let cases = [
        ("v9_cow", 6, 7),
        ("v9_cow", 6, 12),
        ("v6_cow", 4, 9),
        ("v6_mor", 4, 8),
        ("v9_pending", 6, 6),
        ("upgrade_v6_v9", 7, 10),
    ];
    for (name, parted, last) in cases {
        let at = format!("{name} {parted}..{last}");
        let (rig, recording) = mirrored(name, Some(parted), Scope::Table).await;
        promote(&rig, PromotionOptions::default()).await;
        replay(&rig, &recording, parted..last);
        let (before, promoted) = (
            rig.source(),
            rig.memory().contents(&rig.subscription.mirror),
        );
        rig.requests();

        let stranded = fail_back(&rig, &rig.subscription.mirror).await;
        let expected = &commits(&recording, last) - &commits(&recording, parted);
        assert_eq!(stranded, Vec::from_iter(expected), "{at}");
        assert_pair_is_restored(&rig, &before, &at).await;
        assert_eq!(
            rig.memory().contents(&rig.subscription.mirror),
            promoted,
            "{at}"
        );
        for request in rig.requests().iter().filter(|it| it.starts_with("COPY")) {
            let key = request.rsplit(' ').next().unwrap();
            assert!(
                !(key.starts_with("city=") && before.contains_key(key)),
                "{at}: {request}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failback_that_dies_at_any_write_is_finished_by_the_next() {
    let (rig, recording) = mirrored("v9_pending", Some(3), Scope::Table).await;
    promote(&rig, PromotionOptions::default()).await;
    replay(&rig, &recording, 3..6);
    let before = rig.source();
    die_at_every_write(&rig);
    let mut deaths = 0;
    while rig
        .unless_it_dies(fail_back(&rig, &rig.subscription.mirror))
        .await
        .is_none()
    {
        deaths += 1;
    }
    assert!(deaths > 20);
    assert_pair_is_restored(&rig, &before, "after crashes").await;
}

#[tokio::test(start_paused = true)]
async fn the_roles_can_change_twice() {
    let (rig, recording) = mirrored("v9_cow", Some(4), Scope::Table).await;
    let (first, second) = (&rig.subscription.source, &rig.subscription.mirror);
    promote(&rig, PromotionOptions::default()).await;
    recording.steps[4..9]
        .iter()
        .for_each(|step| step.apply(rig.memory(), second));
    assert_eq!(fail_back(&rig, second).await, [""; 0]);
    assert_eq!(rig.pass(Depth::Full).await.state, TableState::Promoted);

    let budget = Budget::unlimited("promote");
    rig.engine
        .promote(first, PromotionOptions::default(), &budget)
        .await
        .unwrap();
    replay(&rig, &recording, 9..10);
    let backwards = rig.engine.preview_failback(second).await.unwrap_err();
    assert!(backwards.cause.contains("promoted later"), "{backwards}");
    assert_eq!(fail_back(&rig, first).await, [""; 0]);
    replay(&rig, &recording, 10..11);
    rig.event().await;
    assert_eq!(verify(&rig, Look::Deep).await, []);
}
