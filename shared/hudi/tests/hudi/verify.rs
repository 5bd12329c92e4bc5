//! `verify` on real tables: silent on sound mirrors, never fooled by lag, and sure of any one loss.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use bytes::Bytes;
use lakemirror_engine::verification::{self, Check, Fault, Finding, LeftBehind, Verdict};
use lakemirror_engine::{Depth, Location, Reader, Scope, TableState, reserved};
use lakemirror_hudi::Hudi;
use lakemirror_test_support::{CorpusTable, Recording};

use crate::reading::{self, METADATA, PROPERTIES, history, instants};
use crate::rig::Rig;

#[derive(Clone, Copy, PartialEq)]
pub enum Look {
    Sizes,
    Deep,
    MirrorAlone,
}

async fn account_between(
    rig: &Rig,
    source: &Location,
    mirror: &Location,
    look: Look,
) -> (Vec<Finding>, Vec<LeftBehind>) {
    let (found, left) = (Mutex::new(Vec::new()), Mutex::new(Vec::new()));
    let source = Reader::new(rig.memory().open(source));
    let check = Check {
        source: (look != Look::MirrorAlone).then_some(&source),
        mirror: &Reader::new(rig.memory().open(mirror)),
        scope: rig.subscription.scope,
        deep: look == Look::Deep,
        findings: &|finding| found.lock().unwrap().push(finding),
    };
    let left_behind = |it| left.lock().unwrap().push(it);
    verification::account(&Hudi, check, &left_behind)
        .await
        .unwrap();
    (found.into_inner().unwrap(), left.into_inner().unwrap())
}

pub async fn account(rig: &Rig, look: Look) -> (Vec<Finding>, Vec<LeftBehind>) {
    account_between(
        rig,
        &rig.subscription.source,
        &rig.subscription.mirror,
        look,
    )
    .await
}

pub async fn verify_between(
    rig: &Rig,
    source: &Location,
    mirror: &Location,
    look: Look,
) -> Vec<Finding> {
    account_between(rig, source, mirror, look).await.0
}

pub async fn verify(rig: &Rig, look: Look) -> Vec<Finding> {
    verify_between(
        rig,
        &rig.subscription.source,
        &rig.subscription.mirror,
        look,
    )
    .await
}

pub fn damage(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.retain(|it| it.verdict <= Verdict::SourceDamage);
    findings
}

pub fn replay(rig: &Rig, recording: &Recording, steps: std::ops::Range<usize>) {
    for step in &recording.steps[steps] {
        step.apply(rig.memory(), &rig.subscription.source);
    }
}

pub async fn mirrored(name: &str, steps: Option<usize>, scope: Scope) -> (Rig, Recording) {
    let (rig, recording) = (Rig::new(scope), Recording::load(name));
    replay(&rig, &recording, 0..steps.unwrap_or(recording.steps.len()));
    rig.sync().await;
    (rig, recording)
}

/// The process dies after each write that it has not made before.
pub fn die_at_every_write(rig: &Rig) {
    let mut seen = BTreeSet::new();
    rig.faults().fatal = Some(Box::new(move |write| seen.insert(write.to_owned())));
}

fn damage_mirror(rig: &Rig, key: &str, bytes: Option<Bytes>) {
    match bytes {
        Some(bytes) => rig.memory().insert(&rig.subscription.mirror, key, bytes),
        None => rig.memory().remove(&rig.subscription.mirror, key),
    }
}

fn verdicts(findings: &[Finding]) -> Vec<(&str, Verdict, Fault)> {
    findings
        .iter()
        .map(|it| (it.key.as_str(), it.verdict, it.fault))
        .collect()
}

fn newest_data_file(rig: &Rig) -> String {
    let files = rig
        .source()
        .into_keys()
        .filter(|key| key.starts_with("city=") && key.ends_with(".parquet"));
    files
        .max_by_key(|key| key.rsplit('_').next().map(str::to_owned))
        .unwrap()
}

#[tokio::test]
async fn a_mirror_is_behind_before_each_pass_and_sound_after_it() {
    let mut wrong = Vec::new();
    for recording in Recording::all() {
        let timeline = recording.name.ends_with("_cow").then_some(Scope::Timeline);
        for scope in [Scope::Table].into_iter().chain(timeline) {
            let rig = Rig::new(scope);
            for (number, step) in recording.steps.iter().enumerate() {
                let at = format!("{} {scope} step {}", recording.name, number + 1);
                step.apply(rig.memory(), &rig.subscription.source);
                if number > 0 {
                    let behind = damage(verify(&rig, Look::Sizes).await);
                    wrong.extend(behind.iter().map(|it| format!("{at}, behind: {it:?}")));
                }
                rig.sync().await;
                let synced = verify(&rig, Look::Sizes).await;
                wrong.extend(
                    synced
                        .iter()
                        .filter(|it| it.verdict != Verdict::Note)
                        .map(|it| format!("{at}: {it:?}")),
                );
            }
            let alone = damage(verify(&rig, Look::MirrorAlone).await);
            wrong.extend(
                alone
                    .iter()
                    .map(|it| format!("{} alone: {it:?}", recording.name)),
            );
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn a_mirror_that_is_far_behind_has_no_damage() {
    for name in Recording::names() {
        let (rig, recording) = mirrored(&name, Some(2), Scope::Table).await;
        replay(&rig, &recording, 2..recording.steps.len());
        let findings = verify(&rig, Look::Sizes).await;
        assert!(
            findings.iter().any(|it| it.verdict == Verdict::Lag),
            "{name}"
        );
        assert_eq!(damage(findings), [], "{name}");
    }
}

#[tokio::test]
#[ignore = "needs LAKEMIRROR_CORPUS"]
async fn every_corpus_table_verifies() {
    let mut wrong = Vec::new();
    for table in CorpusTable::all() {
        let rig = Rig::new(Scope::Table);
        table.insert_into(rig.memory(), &rig.subscription.source);
        if rig.pass(Depth::Full).await.state == TableState::InSync {
            let findings = damage(verify(&rig, Look::Sizes).await);
            wrong.extend(findings.iter().map(|it| format!("{}: {it:?}", table.name)));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// A pass that died one write short of an instant's last file left what a deletion would.
#[tokio::test]
async fn a_pass_that_stopped_anywhere_left_at_most_one_instant_file_to_report() {
    let (rig, recording) = mirrored("v9_cow", Some(4), Scope::Table).await;
    die_at_every_write(&rig);
    for step in 4..6 {
        replay(&rig, &recording, step..step + 1);
        while rig.try_pass(Depth::Full).await.is_none() {
            let found = damage(verify(&rig, Look::Sizes).await);
            let is_next =
                |it: &Finding| it.fault == Fault::Missing && it.key.contains("/timeline/");
            assert!(found.len() <= 1 && found.iter().all(is_next), "{found:#?}");
        }
    }
}

/// Files of one kind are repaired alike.
fn kind_of(key: &str) -> (bool, String) {
    let name = key.rsplit('/').next().unwrap();
    let ending = name
        .rsplit('.')
        .find(|part| !part.starts_with(|c: char| c.is_ascii_digit()));
    let history = if key.contains("/history/") { key } else { "" };
    (
        key.starts_with(METADATA),
        format!(
            "{history}{}",
            ending
                .unwrap_or(name)
                .trim_end_matches(|c: char| !c.is_alphabetic())
        ),
    )
}

/// Deletes each file in turn, then cuts it in half. Returns what was overlooked or not repaired.
async fn damage_each_file(name: &str) -> Vec<String> {
    let (rig, _) = mirrored(name, None, Scope::Table).await;
    let (files, mut wrong) = (rig.mirror(), Vec::new());
    let mut reader = reading::Reader::default();
    let recording = Recording::load(name);
    for steps in 1..=recording.steps.len() {
        let earlier = recording.files_after(steps);
        ["", METADATA]
            .iter()
            .for_each(|root| reader.learn_commits(&earlier, root));
    }
    let mut read = BTreeSet::from([PROPERTIES.to_owned()]);
    for root in ["", METADATA] {
        read.extend(reader.snapshot(&files, root, &BTreeSet::new()));
        read.extend(
            history(&files, root)
                .into_iter()
                .filter(|key| !key.contains("/archived/")),
        );
    }
    let pending: BTreeMap<&str, bool> =
        instants(&files, "")
            .iter()
            .fold(BTreeMap::new(), |mut all, it| {
                *all.entry(it.time).or_insert(true) &= !it.is_completed();
                all
            });
    let mut repaired = BTreeSet::new();
    for (key, bytes) in &files {
        let half = (!bytes.is_empty()).then(|| Some(bytes.slice(..bytes.len() / 2)));
        for (how, left) in [("deleted", Some(None)), ("cut", half)] {
            let Some(left) = left else { continue };
            damage_mirror(&rig, key, left);
            // Nothing tells the loss of the very latest pending file from lag.
            let is_pending = pending
                .iter()
                .any(|(time, is_pending)| *is_pending && key.contains(time));
            let found = verify(&rig, Look::Sizes).await;
            let is_found = |it: &Finding| {
                it.key == *key
                    && (it.verdict == Verdict::MirrorDamage || (is_pending && how == "deleted"))
            };
            if !found.iter().any(is_found) {
                wrong.push(format!("{name}: {how} {key}: {found:?}"));
            }
            if read.contains(key) {
                let found = damage(verify(&rig, Look::MirrorAlone).await);
                let is_blind = key == PROPERTIES && how == "cut";
                if !is_blind && !found.iter().any(|it| it.key == *key) {
                    wrong.push(format!("{name}: alone, {how} {key}: {found:?}"));
                }
            }
            if repaired.insert((kind_of(key), how)) {
                let checkpoint = rig.pass(Depth::Resync).await;
                if checkpoint.state != TableState::InSync || rig.mirror() != files {
                    wrong.push(format!(
                        "{name}: resync after {how} {key}: {:?}",
                        checkpoint.problem
                    ));
                }
            }
            let now = rig.mirror();
            for (key, bytes) in files
                .iter()
                .filter(|(key, bytes)| now.get(*key) != Some(bytes))
            {
                damage_mirror(&rig, key, Some(bytes.clone()));
            }
        }
    }
    wrong
}

macro_rules! each_loss_is_found_and_repaired {
    ($($name:ident),*) => {
        mod each_loss_is_found_and_repaired {
            $(#[tokio::test]
            async fn $name() {
                let wrong = super::damage_each_file(stringify!($name)).await;
                assert!(wrong.is_empty(), "{}", wrong.join("\n"));
            })*
        }
    };
}

each_loss_is_found_and_repaired!(v6_mor, v9_pending, v9_services, v9_indexes);

#[tokio::test]
async fn foreign_files_are_found_and_resync_sets_them_aside() {
    let (rig, _) = mirrored("v9_cow", None, Scope::Table).await;
    let sound = rig.mirror();
    let foreign = [
        "city=osaka/f9-0_0-1-1_20261225051030000.parquet",
        "city=osaka/stray.parquet",
    ];
    foreign
        .iter()
        .for_each(|key| damage_mirror(&rig, key, Some("PAR1".into())));
    let extra = foreign.map(|key| (key, Verdict::MirrorDamage, Fault::Extra));
    assert_eq!(verdicts(&verify(&rig, Look::Sizes).await), extra);
    assert_eq!(verdicts(&verify(&rig, Look::MirrorAlone).await), extra[..1]);

    rig.resync().await;
    assert_eq!(rig.mirror(), sound);
    let kept = rig.kept(reserved::ASIDE);
    assert!(
        foreign
            .iter()
            .all(|key| kept.contains(&((*key).to_owned(), "PAR1".into()))),
        "{kept:?}"
    );
}

#[tokio::test]
async fn only_a_deep_look_finds_other_content_of_the_same_size() {
    let (rig, _) = mirrored("v9_pending", None, Scope::Table).await;
    assert_eq!(verify(&rig, Look::Deep).await, []);
    let key = newest_data_file(&rig);
    damage_mirror(&rig, &key, Some(vec![0; rig.source()[&key].len()].into()));
    assert_eq!(verify(&rig, Look::Sizes).await, []);
    assert_eq!(
        verdicts(&verify(&rig, Look::Deep).await),
        [(key.as_str(), Verdict::MirrorDamage, Fault::Differing)]
    );
    rig.pass(Depth::DeepResync).await;
    assert_eq!(verify(&rig, Look::Deep).await, []);
}

#[tokio::test]
async fn what_the_source_lost_or_cut_is_the_sources_damage() {
    let (rig, _) = mirrored("v9_pending", None, Scope::Table).await;
    let commit = rig
        .source()
        .into_keys()
        .rfind(|key| key.ends_with(".commit"))
        .unwrap();
    for key in [newest_data_file(&rig), commit] {
        let bytes = rig.source()[&key].clone();
        rig.put(&key, bytes.slice(..100));
        let found = damage(verify(&rig, Look::Sizes).await);
        assert_eq!(
            verdicts(&found),
            [(key.as_str(), Verdict::SourceDamage, Fault::Differing)]
        );
        rig.memory().remove(&rig.subscription.source, &key);
        let found = damage(verify(&rig, Look::Sizes).await);
        assert_eq!(
            verdicts(&found),
            [(key.as_str(), Verdict::SourceDamage, Fault::Extra)]
        );
        rig.put(&key, bytes);
    }
}

#[tokio::test]
async fn a_commit_that_names_a_lost_file_is_the_sources_damage_and_no_lag() {
    let (rig, recording) = mirrored("v9_pending", Some(3), Scope::Table).await;
    replay(&rig, &recording, 3..4);
    let key = newest_data_file(&rig);
    let bytes = rig.source()[&key].clone();
    rig.remove(&key);
    let dangling = [(key.as_str(), Verdict::SourceDamage, Fault::Dangling)];
    assert_eq!(verdicts(&damage(verify(&rig, Look::Sizes).await)), dangling);

    // Another attempt's file is mirrored in its place.
    let (group, rest) = key.split_once('_').unwrap();
    rig.put(&format!("{group}_9{rest}"), bytes);
    rig.sync().await;
    for look in [Look::Sizes, Look::MirrorAlone] {
        assert_eq!(verdicts(&damage(verify(&rig, look).await)), dangling);
    }
}

#[tokio::test]
async fn a_metadata_table_that_missed_a_clean_is_the_sources_damage() {
    let (rig, recording) = (Rig::new(Scope::Table), Recording::load("v9_cow"));
    replay(&rig, &recording, 0..7);
    let clean = rig
        .source()
        .into_keys()
        .rfind(|key| key.ends_with(".clean.requested"))
        .unwrap();
    let time = clean.rsplit('/').next().unwrap().split('.').next().unwrap();
    let records = rig
        .source()
        .into_keys()
        .filter(|key| key.starts_with(METADATA) && key.contains(time));
    records.for_each(|key| rig.remove(&key));
    rig.sync().await;
    let found = verify(&rig, Look::Sizes).await;
    let record = format!("{METADATA}.hoodie/timeline/{time}.deltacommit");
    assert_eq!(
        verdicts(&found),
        [(record.as_str(), Verdict::SourceDamage, Fault::Dangling)]
    );
}
