//! A table finishes through resets, throttling, outages and deadlines, or says why it cannot.

use std::sync::Arc;
use std::time::Duration;

use lakemirror_engine::census::Census;
use lakemirror_engine::engine::LEASE_MARGIN;
use lakemirror_engine::fleet::{Settling, Turn};
use lakemirror_engine::state::TableRecord;
use lakemirror_engine::writer::Writer;
use lakemirror_engine::{Budget, Clock, Depth, Outcome, Report, TableState, Transfer, Write};
use tokio::time::sleep;

use crate::rig::Rig;
use crate::sky::{Fate, PART, Sky};

const FILES: usize = 5000;

fn with_files(count: usize) -> Rig {
    let rig = Rig::new();
    for n in 5..=count {
        (rig.storage).insert(&rig.subscription.source, &format!("data/{n}"), "rows");
    }
    rig
}

fn is_whole(rig: &Rig) -> bool {
    let mut mirror = rig.storage.contents(&rig.subscription.mirror);
    mirror.remove(".lakemirror/marker.json");
    mirror == rig.storage.contents(&rig.subscription.source)
}

async fn invoke(rig: &Rig) -> Report {
    rig.invoke(Depth::Full).await
}

/// Invokes until no continuation is asked for. Returns each pass's state.
async fn follow(rig: &Rig) -> Vec<TableState> {
    let mut states = Vec::new();
    loop {
        let report = invoke(rig).await;
        states.push(report.checkpoint.state);
        match report.outcome {
            Outcome::Unfinished(pause) if states.len() < 20 => sleep(pause).await,
            Outcome::Settled | Outcome::Failed => return states,
            other => panic!("{other:?} after {states:?}"),
        }
    }
}

async fn record(rig: &Rig) -> TableRecord {
    let record = rig.engine.state.table(&rig.subscription.mirror).await;
    record.unwrap().unwrap()
}

async fn behind_seconds(rig: &Rig) -> u64 {
    let (records, now) = ([record(rig).await], rig.engine.clock.now());
    let census = Census::take(&rig.subscription, &records, now);
    census.behind.as_secs()
}

/// The first attempt at `key` meets `fate`.
fn once(key: &'static str, fate: Fate) -> impl FnMut(&str, Duration) -> Fate {
    let mut fate = Some(fate);
    move |sent, _| fate.take_if(|_| sent == key).unwrap_or(Fate::Lands)
}

/// Takes 500 keys a second, and at most `burst` at once.
fn limited(burst: f64) -> impl FnMut(&str, Duration) -> Fate {
    let (mut tokens, mut last) = (burst, Duration::ZERO);
    move |_, now| {
        tokens = burst.min(tokens + 500.0 * (now - last).as_secs_f64());
        last = now;
        if tokens < 1.0 {
            return Fate::Refused;
        }
        tokens -= 1.0;
        Fate::Lands
    }
}

/// Gives `fate` to this share of all attempts, scattered.
fn scattered(per_mille: u64, fate: Fate) -> impl FnMut(&str, Duration) -> Fate {
    let mut state = 1u64;
    move |_, _| {
        state = (state.wrapping_mul(6_364_136_223_846_793_005)).wrapping_add(1);
        match (state >> 33) % 1000 < per_mille {
            true => fate,
            false => Fate::Lands,
        }
    }
}

async fn delete_all(rig: &Rig, count: usize) {
    let (mirror, budget) = (&rig.subscription.mirror, Budget::unlimited("test"));
    let keys = (0..count).map(|n| format!("data/{n}"));
    let deletes = keys.inspect(|key| rig.storage.insert(mirror, key, "rows"));
    let deletes: Vec<Write> = deletes.map(Write::delete).collect();
    let writer = Writer::open(&rig.engine, &budget, None, mirror, "").unwrap();
    writer.apply(&deletes, 0).await.unwrap();
    assert!(rig.storage.contents(mirror).is_empty());
}

#[tokio::test(start_paused = true)]
async fn reset_copies_of_data_are_sent_again_and_the_lease_outlasts_them() {
    let mut rig = with_files(FILES);
    let sky = Sky::over(&mut rig, scattered(2, Fate::Unanswered));
    let report = invoke(&rig).await;
    assert_eq!(report.checkpoint.state, TableState::InSync);
    assert!(is_whole(&rig) && sky.count(Fate::Unanswered) > 0);
    assert_eq!(sky.count(Fate::Lands), FILES + 1);

    let Outcome::Unfinished(pause) = report.outcome else {
        panic!("events that meet the lease would be lost");
    };
    sleep(Duration::from_secs(25)).await;
    assert!(matches!(invoke(&rig).await.outcome, Outcome::Busy(_)));
    sleep(pause - Duration::from_secs(25)).await;
    assert_eq!(invoke(&rig).await.outcome, Outcome::Settled);
}

#[tokio::test(start_paused = true)]
async fn a_file_is_not_removed_while_its_first_copy_may_still_land() {
    let mut rig = Rig::new();
    let mut first = once("data/1", Fate::Unanswered);
    let (storage, source) = (rig.storage.clone(), rig.subscription.source.clone());
    let mut has_gone = false;
    // The source drops the file and withdraws its commit, so the pass plans again and removes it.
    let sky = Sky::over(&mut rig, move |key, now| {
        if key == "toy/1" && !std::mem::replace(&mut has_gone, true) {
            storage.remove(&source, "data/1");
            storage.remove(&source, "toy/1");
            storage.insert(&source, "toy/3", "");
        }
        first(key, now)
    });
    rig.storage.insert(&rig.subscription.source, "toy/2", "");
    let report = rig.pass(Depth::Resync).await;
    assert!(matches!(report.outcome, Outcome::Unfinished(_)));
    assert_eq!(sky.attempts_at("data/1"), 2, "two copies, and no delete");
    sleep(LEASE_MARGIN).await;
    assert_eq!(rig.pass(Depth::Resync).await.outcome, Outcome::Settled);
    assert!(!rig.mirror_has("data/1"));
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_commit_is_waited_out_and_fails_nothing() {
    let mut rig = Rig::new();
    let sky = Sky::over(&mut rig, once("toy/1", Fate::Unanswered));
    let report = invoke(&rig).await;
    assert_eq!(sky.attempts_at("toy/1"), 1);
    assert_eq!(report.checkpoint.problem, None);
    assert!(
        report
            .checkpoint
            .progress
            .as_ref()
            .unwrap()
            .contains("toy/1")
    );
    // A run that waits for nobody else still waits for its own write.
    let Turn::Again { pause, .. } = Settling::new(Duration::ZERO).after(&report, sky.now()) else {
        panic!("the run ends");
    };
    assert_eq!(pause.as_secs(), LEASE_MARGIN.as_secs() + 1);
    sleep(pause).await;
    assert_eq!(follow(&rig).await, [TableState::InSync]);
    assert_eq!(record(&rig).await.checkpoint.stall, None);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_never_answered_fails_its_table_in_the_end() {
    for key in ["toy/1", "data/1"] {
        let mut rig = Rig::new();
        Sky::over(&mut rig, move |sent, _| match sent == key {
            true => Fate::Unanswered,
            false => Fate::Lands,
        });
        let (backfilling, failed) = (TableState::Backfilling, TableState::Failed);
        assert_eq!(follow(&rig).await, [backfilling, backfilling, failed]);
        assert_eq!(record(&rig).await.checkpoint.problem.unwrap().object, key);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_hangs_is_given_up_before_the_deadline() {
    let mut rig = Rig::new();
    let sky = Sky::over(&mut rig, once("toy/2", Fate::Hangs));
    follow(&rig).await;
    rig.storage.insert(&rig.subscription.source, "toy/2", "");
    assert_eq!(invoke(&rig).await.checkpoint.state, TableState::Behind);
    assert_eq!(sky.seconds(), 110);
    assert_eq!(behind_seconds(&rig).await, 110);
}

#[tokio::test(start_paused = true)]
async fn copies_and_deletes_slow_down_to_what_the_store_takes() {
    for (burst, is_deleting) in [(50.0, false), (500.0, false), (50.0, true), (500.0, true)] {
        let mut rig = with_files(FILES);
        rig.engine = rig.engine.clone().with_concurrency(256);
        let sky = Sky::over(&mut rig, limited(burst));
        match is_deleting {
            true => delete_all(&rig, 2 * FILES).await,
            false => assert_eq!(follow(&rig).await, [TableState::InSync]),
        }
        let (taken, refused) = (sky.count(Fate::Lands), sky.count(Fate::Refused));
        let seen = format!("{refused} refused, {taken} in {} s", sky.seconds());
        assert!(
            refused > 0 && refused * 100 < (taken + refused) * 15,
            "{seen}"
        );
        assert!(sky.seconds() as usize * 350 < taken, "{seen}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_few_refusals_slow_nothing_and_many_stop_nothing() {
    for (per_mille, most_seconds) in [(10, 2), (300, 80)] {
        let mut rig = with_files(FILES);
        let sky = Sky::over(&mut rig, scattered(per_mille, Fate::Refused));
        assert_eq!(follow(&rig).await, [TableState::InSync]);
        assert!(is_whole(&rig));
        assert!(sky.seconds() <= most_seconds, "{} s", sky.seconds());
    }
    let mut rig = Rig::new();
    let sky = Sky::over(&mut rig, scattered(300, Fate::Refused));
    delete_all(&rig, FILES).await;
    assert_eq!(sky.count(Fate::Lands), FILES, "only refused keys go again");
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_is_sat_out_and_a_long_one_is_reported() {
    for (seconds, state) in [(15, TableState::InSync), (600, TableState::Failed)] {
        let outage = move |_: &str, now: Duration| match now.as_millis() {
            100.. if now.as_secs() < seconds => Fate::Refused,
            _ => Fate::Lands,
        };
        let mut rig = with_files(FILES);
        let sky = Sky::over(&mut rig, outage);
        assert_eq!(follow(&rig).await, [state]);
        assert!(sky.seconds() < 40, "{} s", sky.seconds());
    }
}

/// One pass has time for 960 of its 2,001 parts.
fn with_a_large_file(
    weather: impl FnMut(&str, Duration) -> Fate + Send + 'static,
) -> (Rig, Arc<Sky>) {
    let mut rig = Rig::new();
    let bytes: Vec<u8> = (0..2000 * PART + 1).map(|n| (n % 251) as u8).collect();
    (rig.storage).insert(&rig.subscription.source, "data/large", bytes);
    let sky = Sky::over(&mut rig, weather);
    (rig, sky)
}

#[tokio::test(start_paused = true)]
async fn a_file_that_outlasts_a_pass_is_resumed_with_no_part_copied_twice() {
    let (rig, sky) = with_a_large_file(once("data/large", Fate::Unanswered));
    let (backfilling, in_sync) = (TableState::Backfilling, TableState::InSync);
    assert_eq!(follow(&rig).await, [backfilling, backfilling, in_sync]);
    assert!(is_whole(&rig), "with no note left");
    assert_eq!(sky.log().parts_copied, 2001);
    assert!(sky.log().uploads.is_empty());
}

#[tokio::test(start_paused = true)]
async fn parts_of_other_bytes_or_of_an_aborted_upload_are_never_used() {
    for is_rewritten in [true, false] {
        let (rig, sky) = with_a_large_file(|_, _| Fate::Lands);
        invoke(&rig).await;
        assert_eq!(record(&rig).await.checkpoint.stall, None, "parts count");
        if is_rewritten {
            let other = vec![7; 2000 * PART as usize + 1];
            (rig.storage).insert(&rig.subscription.source, "data/large", other);
        } else {
            sky.log().uploads.clear();
        }
        assert_eq!(follow(&rig).await.last(), Some(&TableState::InSync));
        assert!(is_whole(&rig) && sky.log().uploads.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn parts_take_write_slots_and_uploads_a_share_of_memory() {
    for (upload_memory, most) in [(0, 64), (16 << 20, 6)] {
        let mut rig = Rig::new();
        for n in 0..64 {
            let bytes = vec![0; 16 * PART as usize];
            (rig.storage).insert(&rig.subscription.source, &format!("data/{n}"), bytes);
        }
        let sky = Sky::over(&mut rig, |_, _| Fate::Lands);
        sky.log().upload_memory = upload_memory;
        assert_eq!(follow(&rig).await, [TableState::InSync]);
        assert_eq!(sky.log().most_in_flight, most);
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_file_that_only_metadata_names_is_not_copied_twice() {
    let mut rig = Rig::new();
    let sky = Sky::over(&mut rig, |_, _| Fate::Lands);
    let (source, mirror) = (&rig.subscription.source, &rig.subscription.mirror);
    let budget = Budget::unlimited("test");
    let writer = Writer::open(&rig.engine, &budget, Some(source), mirror, "").unwrap();
    let copy = [Write::Copy(Transfer {
        key: "data/1".to_owned(),
        size: 120 << 20,
        etag: None,
    })];
    for (rewrite, copies) in [(None, 1), (None, 1), (Some("DATA/1"), 2)] {
        if let Some(bytes) = rewrite {
            rig.clock.advance(1);
            rig.storage.insert(source, "data/1", bytes);
        }
        writer.apply(&copy, 0).await.unwrap();
        assert_eq!(sky.attempts_at("data/1"), copies);
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_that_gets_nowhere_says_so_and_counts_as_behind() {
    for was_in_sync in [true, false] {
        let mut rig = Rig::new();
        let sky = Sky::over(&mut rig, |_, _| Fate::Lands);
        if was_in_sync {
            follow(&rig).await;
        }
        sky.log().listing_takes = Duration::from_secs(1000);
        let meanwhile = async {
            sleep(Duration::from_secs(31)).await;
            assert_ne!(record(&rig).await.state(), TableState::InSync);
        };
        futures::join!(invoke(&rig), meanwhile);
        for _ in 0..10 {
            assert_ne!(invoke(&rig).await.checkpoint.state, TableState::InSync);
        }
        let progress = record(&rig).await.checkpoint.progress.unwrap();
        assert!(progress.starts_with("no progress since"), "{progress}");
        assert_eq!(behind_seconds(&rig).await, 900);

        sky.log().listing_takes = Duration::ZERO;
        assert_eq!(follow(&rig).await, [TableState::InSync]);
        assert_eq!(behind_seconds(&rig).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pass_with_time_for_one_plan_tells_the_next_of_every_file_that_it_found_gone() {
    let mut rig = with_files(100);
    let (storage, source) = (rig.storage.clone(), rig.subscription.source.clone());
    let sky = Sky::over(&mut rig, move |key, _| {
        storage.remove(&source, key);
        Fate::Lands
    });
    sky.log().listing_takes = Duration::from_secs(25);
    let cursor = invoke(&rig).await.checkpoint.cursor;
    let missing: Vec<String> = cursor.get("missingAtDeadline").unwrap();
    assert_eq!(missing.len(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_table_whose_pass_was_killed_counts_as_behind() {
    let mut rig = Rig::new();
    Sky::over(&mut rig, once("toy/2", Fate::Hangs));
    follow(&rig).await;
    rig.storage.insert(&rig.subscription.source, "toy/2", "");
    let killed = tokio::time::timeout(Duration::from_secs(1), invoke(&rig));
    killed.await.unwrap_err();
    sleep(Duration::from_secs(149 + 1000)).await;
    assert_eq!(behind_seconds(&rig).await, 1000);
}
