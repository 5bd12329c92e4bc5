use std::collections::BTreeSet;
use std::sync::Mutex;

use lakemirror_engine::verification::{Check, Fault, Finding, Verdict};
use lakemirror_engine::{Depth, Format, Scope};
use lakemirror_paimon::Paimon;

use crate::lake::{Lake, SCOPES, recording};
use crate::oracle::is_record;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Alone,
    Sizes,
    Deep,
}

pub async fn verify(lake: &Lake, mode: Mode) -> Vec<Finding> {
    let findings = Mutex::new(Vec::new());
    let source = lake.source_reader();
    let check = Check {
        source: Some(&source).filter(|_| mode != Mode::Alone),
        mirror: &lake.mirror_reader(),
        scope: lake.subscription.scope,
        deep: mode == Mode::Deep,
        findings: &|finding| findings.lock().unwrap().push(finding),
    };
    Paimon.verify(check).await.unwrap();
    findings.into_inner().unwrap()
}

pub fn verdicts(findings: &[Finding]) -> Vec<Verdict> {
    BTreeSet::from_iter(findings.iter().map(|finding| finding.verdict))
        .into_iter()
        .collect()
}

/// Every finding of damage is about `key`, and there is one.
#[track_caller]
pub fn assert_blames(findings: &[Finding], key: &str, verdict: Verdict) {
    let damage = findings
        .iter()
        .filter(|finding| finding.verdict < Verdict::Lag);
    let blamed = BTreeSet::from_iter(damage.map(|finding| (finding.key.as_str(), finding.verdict)));
    assert_eq!(blamed, [(key, verdict)].into(), "{findings:#?}");
}

#[tokio::test]
async fn lag_is_not_damage_and_a_pass_ends_it() {
    for (name, scope) in [
        ("append", Scope::Timeline),
        ("changelog", Scope::Table),
        ("history", Scope::Table),
    ] {
        let recording = recording(name);
        let lake = Lake::new(&recording, scope);
        for step in &recording.steps {
            step.apply(&lake.storage, &lake.subscription.source);
            let behind = verify(&lake, Mode::Sizes).await;
            assert_eq!(
                verdicts(&behind),
                [Verdict::Lag],
                "{name}, {}: {behind:#?}",
                step.label
            );
            lake.pass(Depth::Event).await;
            assert_eq!(
                verify(&lake, Mode::Deep).await,
                [],
                "{name}, {}",
                step.label
            );
        }
    }
}

#[tokio::test]
async fn each_lost_or_cut_object_is_named_and_blamed_on_its_side() {
    for (name, steps, scope) in [
        ("append", 10, Scope::Table),
        ("keyed", 4, Scope::Timeline),
        ("vectors", 5, Scope::Table),
    ] {
        let lake = Lake::synced(&recording(name), steps, scope).await;
        let mirror = &lake.subscription.mirror;
        for (key, bytes) in lake.mirror() {
            let cut = bytes.slice(..bytes.len() / 2);
            for damaged in [None, Some(cut.clone())] {
                match damaged {
                    Some(cut) => lake.storage.insert(mirror, &key, cut),
                    None => lake.storage.remove(mirror, &key),
                }
                let findings = verify(&lake, Mode::Sizes).await;
                // Readers do without a hint, and the next pass mends it.
                match key.ends_with("EST") {
                    true => assert_eq!(
                        (&findings[0].key, verdicts(&findings)),
                        (&key, vec![Verdict::Lag])
                    ),
                    false => assert_blames(&findings, &key, Verdict::MirrorDamage),
                }
            }
            lake.storage.insert(mirror, &key, bytes.clone());
            if !is_record(&key) {
                lake.put(&key, cut);
                assert_blames(
                    &verify(&lake, Mode::Sizes).await,
                    &key,
                    Verdict::SourceDamage,
                );
                lake.put(&key, bytes);
            }
        }
    }
}

#[tokio::test]
async fn a_mirror_alone_is_checked_against_its_own_metadata() {
    let lake = Lake::synced(&recording("vectors"), 5, Scope::Table).await;
    assert_eq!(verify(&lake, Mode::Alone).await, []);
    let is_named = |key: &String| key.contains("bucket-") || key.starts_with("manifest/");
    for (key, bytes) in lake.mirror().into_iter().filter(|(key, _)| is_named(key)) {
        lake.storage.remove(&lake.subscription.mirror, &key);
        assert_blames(
            &verify(&lake, Mode::Alone).await,
            &key,
            Verdict::MirrorDamage,
        );
        lake.storage.insert(&lake.subscription.mirror, &key, bytes);
    }
}

#[tokio::test]
async fn only_a_deep_check_sees_other_content_of_the_same_size() {
    let lake = Lake::synced(&recording("evolution"), 2, Scope::Table).await;
    let (key, bytes) = lake.mirror().pop_first().unwrap();
    lake.storage
        .insert(&lake.subscription.mirror, &key, vec![0; bytes.len()]);
    assert_eq!(verify(&lake, Mode::Sizes).await, []);
    assert_blames(
        &verify(&lake, Mode::Deep).await,
        &key,
        Verdict::MirrorDamage,
    );
}

#[tokio::test]
async fn a_wiped_source_is_the_sources_damage_and_strays_are_extra() {
    for scope in SCOPES {
        let lake = Lake::synced(&recording("evolution"), 3, scope).await;
        lake.storage
            .insert(&lake.subscription.mirror, "notes.txt", "x");
        lake.storage
            .insert(&lake.subscription.mirror, "manifest/manifest-orphan", "x");
        let findings = verify(&lake, Mode::Sizes).await;
        let extras: Vec<_> = findings
            .iter()
            .map(|it| (it.key.as_str(), it.fault, it.verdict))
            .collect();
        assert_eq!(
            extras,
            [
                ("manifest/manifest-orphan", Fault::Extra, Verdict::Lag),
                ("notes.txt", Fault::Extra, Verdict::Note)
            ]
        );
        lake.set_source(Default::default());
        assert_eq!(
            verdicts(&verify(&lake, Mode::Sizes).await)[0],
            Verdict::SourceDamage
        );
    }
}
