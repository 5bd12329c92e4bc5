//! V2 history and V1 archives: what is read, what is copied, and in which order.

use std::time::Duration;

use lakemirror_engine::{Checkpoint, Depth, ProblemKind, Scope, TableState, Time, reserved};
use lakemirror_test_support::{Op, Recording};

use crate::reading::{METADATA, PROPERTIES, timeline_files};
use crate::rig::{Rig, assert_order};
use crate::writing::{HISTORY, P6, Writer, f, p8, t};

const VERSION: &str = "lastArchivedManifestVersion";

fn version(checkpoint: &Checkpoint) -> Option<u64> {
    checkpoint.cursor.get(VERSION)
}

fn with_history(rig: &Rig) -> Writer<'_> {
    let table = Writer::create(rig, "", &p8());
    table.commits([90]);
    table.set_history(1, &[(1, 2, 0)]);
    table.set_history(2, &[(1, 2, 0), (3, 4, 0)]);
    table
}

fn history_only(requests: Vec<String>) -> Vec<String> {
    let history = requests
        .into_iter()
        .filter(|request| request.contains(HISTORY));
    history
        .map(|request| request.replace(HISTORY, ""))
        .collect()
}

#[tokio::test]
async fn a_first_copy_brings_parquets_then_the_manifest_then_the_version() {
    let rig = Rig::new(Scope::Timeline);
    with_history(&rig);
    assert_eq!(version(&rig.sync().await), Some(2));
    let writes = rig.writes();
    assert_order(
        &writes,
        &[
            "2_0.parquet",
            "4_0.parquet",
            "manifest_2",
            "_version_",
            PROPERTIES,
        ],
    );
    assert!(writes.last().unwrap().ends_with(PROPERTIES));
    assert_eq!(rig.mirror(), timeline_files(&rig.source()));
}

#[tokio::test]
async fn after_a_compaction_only_the_new_file_moves() {
    let rig = Rig::new(Scope::Timeline);
    let table = with_history(&rig);
    table.set_history(3, &[(1, 2, 0), (3, 4, 0), (5, 6, 0)]);
    rig.sync().await;
    rig.requests();
    table.set_history(4, &[(1, 4, 1), (5, 6, 0)]);
    assert_eq!(version(&rig.event().await), Some(4));
    let merged = format!("COPY {}_{}_1.parquet", t(1), t(4));
    assert_eq!(
        history_only(rig.writes()),
        [&merged, "COPY manifest_4", "PUT _version_"]
    );
}

#[tokio::test]
async fn a_table_without_archives_has_version_zero_and_no_history() {
    let rig = Rig::new(Scope::Timeline);
    Writer::create(&rig, "", &p8()).commits([1]);
    assert_eq!(version(&rig.sync().await), Some(0));
    assert_eq!(history_only(rig.writes()), [""; 0]);
}

#[tokio::test]
async fn at_the_latest_version_no_manifest_is_read() {
    let rig = Rig::new(Scope::Timeline);
    let table = with_history(&rig);
    rig.sync().await;
    table.commits([91]);
    rig.requests();
    rig.sync().await;
    assert_eq!(
        history_only(rig.requests()),
        ["GET dst _version_", "GET src _version_"]
    );
}

#[tokio::test]
async fn a_mirror_many_manifests_behind_copies_what_it_lacks_and_prunes_last() {
    let rig = Rig::new(Scope::Timeline);
    let table = with_history(&rig);
    rig.sync().await;
    for old in ["manifest_", &t(1), &t(3)] {
        rig.remove(&format!("{HISTORY}{old}"));
    }
    table.set_history(40, &[(1, 20, 2), (21, 30, 1), (31, 32, 0)]);
    rig.event().await;
    let mirror = rig.mirror();
    assert_eq!(timeline_files(&mirror), timeline_files(&rig.source()));
    assert!(
        mirror.contains_key(&format!("{HISTORY}manifest_2")),
        "readers may be using it"
    );
    rig.assert_idle().await;

    table.set_history(41, &[(1, 20, 2), (21, 30, 1), (31, 32, 0), (33, 34, 0)]);
    rig.event().await;
    assert_order(&rig.writes(), &["_version_", "manifest_2", "2_0.parquet"]);
    assert!(
        rig.mirror()
            .keys()
            .all(|key| rig.source().contains_key(key))
    );
}

#[tokio::test]
async fn a_checkpoint_without_the_field_costs_a_read_and_no_write() {
    let rig = Rig::new(Scope::Timeline);
    with_history(&rig);
    rig.sync().await;
    rig.edit_checkpoint(|checkpoint| checkpoint.cursor.remove(VERSION))
        .await;
    rig.requests();
    assert_eq!(version(&rig.event().await), Some(2));
    assert_eq!(rig.writes(), [""; 0]);
}

#[tokio::test]
async fn a_denied_read_names_the_key_and_changes_nothing() {
    for name in [
        PROPERTIES.to_owned(),
        format!("{HISTORY}_version_"),
        format!("{HISTORY}manifest_3"),
    ] {
        let rig = Rig::new(Scope::Timeline);
        let table = with_history(&rig);
        rig.sync().await;
        table.commits([91]);
        table.set_history(3, &[(1, 4, 1)]);
        rig.faults().denied.insert(name.clone());
        let problem = rig.stops(TableState::Failed).await;
        assert_eq!(
            (problem.kind, problem.object),
            (ProblemKind::Denied, format!("s3://src/t/{name}"))
        );
        rig.faults().denied.clear();
        assert_eq!(version(&rig.event().await), Some(3));
    }
}

#[tokio::test]
async fn a_temporary_manifest_stays_behind_and_a_missing_version_means_the_highest_manifest() {
    let rig = Rig::new(Scope::Timeline);
    with_history(&rig);
    let wanted = timeline_files(&rig.source());
    rig.put(
        &format!("{HISTORY}manifest_3.0a1b2c3d-0000-4000-8000-000000000000"),
        "",
    );
    rig.remove(&format!("{HISTORY}_version_"));
    rig.sync().await;
    assert_eq!(rig.mirror(), wanted);
}

#[tokio::test]
async fn a_bad_manifest_is_refused_before_any_write() {
    let escaping = r#"{"files":[{"fileName":"../../../u/1_2_0.parquet","fileLen":4}]}"#;
    let cases = [
        (escaping.into(), "escapes"),
        (b"{\"files\":".to_vec(), "not a valid manifest"),
        (vec![b' '; (16 << 20) + 1], "over the limit"),
    ];
    for (manifest, cause) in cases {
        let rig = Rig::new(Scope::Timeline);
        with_history(&rig);
        rig.put(&format!("{HISTORY}manifest_2"), manifest);
        let problem = rig.stops(TableState::Failed).await;
        assert!(
            problem.cause.contains(cause) && problem.object.ends_with("manifest_2"),
            "{problem}"
        );
    }
}

#[tokio::test]
async fn history_that_shrinks_holds_the_table() {
    for lost in [
        HISTORY.to_owned(),
        format!("{HISTORY}manifest_2"),
        format!("{HISTORY}{}", t(3)),
    ] {
        let rig = Rig::new(Scope::Timeline);
        with_history(&rig);
        rig.sync().await;
        rig.remove(&lost);
        assert!(rig.stops(TableState::Held).await.object.contains("history"));
    }
}

#[tokio::test]
async fn archived_instants_leave_pending_files_first_then_singly_oldest_first() {
    let rig = Rig::new(Scope::Timeline);
    let table = Writer::create(&rig, "", P6);
    table.commits(1..=5);
    rig.sync().await;
    rig.put(".hoodie/archived/.commits_.archive.1_1-0-1", "x");
    (1..=3).for_each(|n| table.forget(n));
    rig.requests();
    rig.event().await;
    let pending =
        (1..=3).flat_map(|n| [table.key(n, "commit.requested"), table.key(n, "inflight")]);
    let mut wanted = vec!["COPY .hoodie/archived/.commits_.archive.1_1-0-1".to_owned()];
    wanted.push(format!("DELETE {}", pending.collect::<Vec<_>>().join(" ")));
    wanted.extend((1..=3).map(|n| format!("DELETE {}", table.key(n, "commit"))));
    assert_eq!(rig.writes(), wanted);
    assert_eq!(
        rig.kept(reserved::ASIDE).len(),
        9,
        "the archive cannot be read, so it proves nothing"
    );
}

#[tokio::test]
async fn a_hole_that_parallel_archival_leaves_is_not_mirrored() {
    let rig = Rig::new(Scope::Timeline);
    let recording = Recording::load("v9_cow");
    let is_archival = |op: &&lakemirror_test_support::Op| matches!(op, lakemirror_test_support::Op::Delete { key } if key.starts_with(".hoodie/timeline/2") && key.ends_with(".commit"));
    let archived: Vec<_> = recording.ops().filter(is_archival).take(2).collect();
    for op in recording
        .ops()
        .take_while(|op| *op != archived[1])
        .filter(|op| *op != archived[0])
    {
        op.apply(rig.memory(), &rig.subscription.source);
    }
    rig.sync().await;
    archived[1].apply(rig.memory(), &rig.subscription.source);
    rig.event().await;
    assert!(
        rig.mirror().contains_key(archived[1].key()),
        "the older commit is still there"
    );
    archived[0].apply(rig.memory(), &rig.subscription.source);
    rig.event().await;
    assert_order(
        &rig.writes(),
        &[
            &format!("DELETE {}", archived[0].key()),
            &format!("DELETE {}", archived[1].key()),
        ],
    );
}

#[tokio::test]
async fn thousands_of_archives_are_copied_once_and_never_listed_for_a_commit() {
    let rig = Rig::new(Scope::Timeline);
    let table = Writer::create(&rig, "", P6);
    table.commits([1]);
    (1..=3100).for_each(|n| rig.put(&format!(".hoodie/.commits_.archive.{n}_1-0-1"), "x"));
    rig.put(".hoodie/archived/.commits_.archive.110_1-0-1", "another");
    rig.sync().await;
    let mut wanted = rig.source();
    wanted.retain(|key, _| key.starts_with(".hoodie/"));
    assert_eq!(rig.mirror(), wanted);

    table.commits([2]);
    rig.put(".hoodie/archived/.commits_.archive.111_1-0-1", "next");
    rig.requests();
    rig.event().await;
    assert_eq!(
        rig.requests()
            .iter()
            .filter(|request| request.starts_with("LIST"))
            .count(),
        2
    );
    assert_eq!(rig.mirror().len(), wanted.len() + 4);
}

#[tokio::test]
async fn a_full_pass_copies_a_changed_archive_and_sets_the_earlier_bytes_aside() {
    let (rig, archive) = (
        Rig::new(Scope::Timeline),
        ".hoodie/archived/.commits_.archive.1_1-0-1",
    );
    Writer::create(&rig, "", P6).commits([1]);
    for bytes in ["one", "one, two", "one, TWO"] {
        rig.put(archive, bytes);
        rig.sync().await;
        assert_eq!(rig.mirror()[archive], bytes);
    }
    assert_eq!(
        rig.kept(reserved::ASIDE),
        [
            (archive.to_owned(), "one".into()),
            (archive.to_owned(), "one, two".into())
        ]
    );
}

#[tokio::test]
async fn the_event_of_an_archive_that_grew_or_was_merged_away_is_followed() {
    let rig = Rig::new(Scope::Timeline);
    Recording::load("v6_cow").replay(rig.memory(), &rig.subscription.source);
    rig.sync().await;
    let source = rig.source();
    let archives = Vec::from_iter(
        source
            .keys()
            .filter(|it| it.starts_with(".hoodie/archived/.")),
    );
    let (first, second) = (archives[0], archives[1]);
    rig.put(second, [&source[first][..], &source[second][..]].concat());
    rig.events_for(&[second]).await;
    assert_eq!(rig.mirror()[second], rig.source()[second]);
    rig.remove(first);
    assert_eq!(rig.events_for(&[first]).await.state, TableState::InSync);
    assert!(!rig.mirror().contains_key(first));
}

#[tokio::test]
async fn a_commit_never_overtakes_what_was_appended_to_the_last_archive() {
    let (rig, archive) = (
        Rig::new(Scope::Timeline),
        ".hoodie/archived/.commits_.archive.1_1-0-1",
    );
    let table = Writer::create(&rig, "", P6);
    table.commits([1]);
    rig.put(archive, "one");
    rig.sync().await;
    rig.put(archive, "one, two");
    table.commits([3]);
    rig.requests();
    rig.event().await;
    assert_order(&rig.writes(), &[archive, &table.key(3, "commit")]);
}

#[tokio::test]
async fn a_manifest_that_never_became_live_goes_before_the_version_passes_it() {
    let rig = Rig::new(Scope::Timeline);
    let table = with_history(&rig);
    rig.sync().await;
    table.set_history(3, &[(1, 4, 1)]);
    rig.faults().fatal = Some(Box::new(|write| write.ends_with("manifest_3")));
    assert!(rig.try_pass(Depth::Event).await.is_none());
    rig.faults().fatal = None;
    table.set_history(4, &[(1, 4, 1), (5, 6, 0)]);
    rig.remove(&format!("{HISTORY}manifest_2"));
    rig.faults().fatal = Some(Box::new(|write| write.ends_with("_version_")));
    assert!(rig.try_pass(Depth::Event).await.is_none());
    rig.faults().fatal = None;
    rig.event().await;
    let has = |number| (rig.mirror()).contains_key(&format!("{HISTORY}manifest_{number}"));
    assert_eq!([2, 3, 4].map(has), [true, false, true]);
    rig.assert_idle().await;
}

#[tokio::test]
async fn commits_that_are_archived_during_the_first_copy_keep_their_files() {
    let mut ops = Vec::from_iter(Recording::load("v6_cow").ops().cloned());
    // A metadata table, or new properties, would have the pass look again anyway.
    ops.retain(|op| !op.key().starts_with(METADATA) && !op.key().starts_with(PROPERTIES));
    let first_commit = ops.iter().position(|op| op.key().ends_with(".commit"));
    let (commit, after) = ops.split_at(first_commit.unwrap() + 1);
    let rig_after = |ops: &[Op]| {
        let rig = Rig::new(Scope::Table);
        rig.put(PROPERTIES, P6);
        (ops.iter()).for_each(|op| op.apply(rig.memory(), &rig.subscription.source));
        rig
    };
    let undisturbed = rig_after(&ops);
    undisturbed.sync().await;
    for listings in 0.. {
        let rig = rig_after(&[]);
        rig.faults().tears_listings = true;
        rig.faults().leaps = vec![(listings, commit.to_vec()), (listings + 1, after.to_vec())];
        rig.pass(Depth::Full).await;
        if !rig.faults().leaps.is_empty() {
            return assert!(listings > 1);
        }
        rig.event().await;
        let (mirror, wanted) = (rig.mirror(), undisturbed.mirror());
        let lacking = Vec::from_iter(wanted.keys().filter(|it| !mirror.contains_key(*it)));
        assert!(lacking.is_empty(), "after {listings} listings: {lacking:?}");
    }
}

#[tokio::test]
async fn commits_that_complete_and_enter_an_archive_between_two_listings_are_no_gap() {
    let mut ops = Vec::from_iter(Recording::load("v6_cow").ops().cloned());
    let is_archive = |op: &Op| op.key().starts_with(".hoodie/archived/.commits_");
    // Where an archive is visible at once, its instants are still active.
    ops.retain(|op| !op.key().starts_with(METADATA) && !op.key().starts_with(PROPERTIES));
    ops.retain(|op| matches!(op, Op::Put { .. }));
    ops.truncate(ops.iter().rposition(is_archive).unwrap() + 1);
    let mut commits = ops.split_inclusive(|op| op.key().ends_with(".commit"));
    let (first, second) = (commits.next().unwrap(), commits.next().unwrap());
    let later = Vec::from_iter(commits.flatten().cloned());

    let rig = Rig::new(Scope::Table);
    let play =
        |ops: &[Op]| (ops.iter()).for_each(|op| op.apply(rig.memory(), &rig.subscription.source));
    rig.put(PROPERTIES, P6);
    play(first);
    rig.sync().await;
    play(second);
    rig.requests();
    rig.faults().tears_listings = true;
    rig.faults().leaps = vec![(1, later)];
    rig.event().await;
    assert!(!rig.writes().contains(&format!("DELETE {PROPERTIES}")));
    assert!(rig.mirror().contains_key(ops.last().unwrap().key()));
}

#[tokio::test]
async fn a_manifest_that_is_cleaned_during_a_plan_hides_no_commit_from_the_scan() {
    let mut rig = Rig::new(Scope::Table);
    rig.subscription.settings.files_per_plan = 2.try_into().unwrap();
    let table = Writer::create(&rig, "", &p8());
    table.commits([1]);
    table.begin(2, "commit");
    table.commits(3..=7);
    // The scan has passed the place of commit 2's file, and has further to go.
    rig.faults().fatal = Some(Box::new(|write| write.ends_with(&f(6))));
    assert!(rig.try_pass(Depth::Full).await.is_none());
    rig.faults().fatal = None;
    table.commits([2]);
    table.archive(1..=2);

    let key = format!("{HISTORY}manifest_1");
    let put = |name: &str, bytes| Op::Put {
        key: format!("{HISTORY}{name}"),
        bytes,
        modified: Time::default(),
    };
    let cleaning = vec![
        put("manifest_4", rig.source()[&key].clone()),
        put("_version_", "4".into()),
        Op::Delete { key: key.clone() },
    ];
    rig.requests();
    rig.faults().leaps_after = Some(format!("GET src {key}"));
    rig.faults().leaps = vec![(1, cleaning)];
    rig.event().await;
    assert!(rig.faults().leaps.is_empty());
    assert!(rig.mirror().contains_key(&f(2)));
}

#[tokio::test(start_paused = true)]
async fn an_archive_that_goes_once_it_was_read_explains_no_removal() {
    let recording = Recording::load("v6_cow");
    let ops = Vec::from_iter(recording.ops());
    let is_archive = |place: &usize| ops[*place].key().starts_with(".hoodie/archived/.commits_");
    let archives = Vec::from_iter((0..ops.len()).filter(is_archive));
    let (first, second) = (ops[archives[0]].key(), ops[archives[1]].key());
    let is_put = |op: &&Op| matches!(op, Op::Put { .. });
    let before_archival = ops[..archives[1]].iter().rposition(is_put);
    for delay in 0..20 {
        let rig = Rig::new(Scope::Timeline);
        for (place, op) in ops[..=archives[1]].iter().enumerate() {
            op.apply(rig.memory(), &rig.subscription.source);
            if Some(place) == before_archival {
                rig.sync().await;
            }
        }
        let (before, source) = (rig.mirror(), rig.source());
        let appended = [&source[first][..], &source[second][..]].concat();
        rig.remove(second);
        rig.put(first, appended.clone());
        rig.faults().is_slow = true;
        let removal = async {
            tokio::time::sleep(Duration::from_millis(delay)).await;
            rig.remove(first);
        };
        tokio::join!(rig.pass(Depth::Event), removal);
        let after = rig.mirror();
        let is_copied = after.get(first).is_some_and(|it| *it == appended);
        let is_whole = before.keys().all(|key| after.contains_key(key));
        assert!(is_copied || is_whole, "removed after {delay} round trips");
    }
}

#[tokio::test]
async fn a_removal_that_follows_a_downgrade_costs_the_mirror_no_history() {
    let rig = Rig::new(Scope::Timeline);
    let table = Writer::create(&rig, "", &p8());
    table.commits(1..=3);
    table.archive(1..=1);
    rig.sync().await;
    let before = rig.mirror();
    rig.remove(".hoodie/timeline/");
    Writer::create(&rig, "", P6).commits(2..=3);
    assert_eq!(rig.pass(Depth::Event).await.state, TableState::Behind);
    rig.remove("");
    rig.stops(TableState::Held).await;
    assert_eq!(rig.mirror(), before);
}

#[tokio::test]
async fn a_removal_that_follows_an_upgrade_costs_the_mirror_no_history() {
    let rig = Rig::new(Scope::Timeline);
    let table = Writer::create(&rig, "", P6);
    table.commits(2..=3);
    rig.put(".hoodie/archived/.commits_.archive.1_1-0-1", "one");
    rig.sync().await;
    let before = rig.mirror();
    (2..=3).for_each(|n| table.forget(n));
    Writer::create(&rig, "", &p8()).commits(2..=3);
    assert_eq!(rig.pass(Depth::Event).await.state, TableState::Behind);
    rig.remove("");
    rig.stops(TableState::Held).await;
    assert_eq!(rig.mirror(), before);
}

#[tokio::test]
async fn a_dead_archivers_parquet_explains_no_removal_after_a_downgrade() {
    let rig = Rig::new(Scope::Timeline);
    let table = Writer::create(&rig, "", &p8());
    table.commits(1..=3);
    rig.sync().await;
    table.archive(1..=1);
    rig.remove(&format!("{HISTORY}_version_"));
    rig.remove(&format!("{HISTORY}manifest_"));
    (2..=3).for_each(|n| table.forget(n));
    Writer::create(&rig, "", P6).commits(2..=3);
    assert_eq!(rig.pass(Depth::Event).await.state, TableState::Behind);
    assert!(rig.mirror().contains_key(&table.key(1, "commit")));
}

#[tokio::test]
async fn an_event_pass_waits_for_a_v1_archive_and_then_holds() {
    let rig = Rig::new(Scope::Timeline);
    let table = Writer::create(&rig, "", P6);
    table.commits(1..=3);
    rig.sync().await;
    table.forget(1);
    assert_eq!(rig.pass(Depth::Event).await.state, TableState::Behind);
    rig.wait(30);
    assert_eq!(rig.pass(Depth::Event).await.state, TableState::Held);
    assert!(rig.mirror().contains_key(&table.key(1, "commit")));
}
