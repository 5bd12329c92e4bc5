//! A table waits for a delete that got no answer only if the source has made its file again.

use std::time::Duration;

use lakemirror_engine::{Depth, Outcome, Report, Scope, TableState};
use tokio::time::sleep;

use crate::rig::Rig;
use crate::sky::{Fate, Sky};

const KEY: &str = "toy/2";

/// The toy format removes nothing at a lesser depth.
async fn invoke(rig: &Rig) -> Report {
    rig.invoke(Depth::Resync).await
}

async fn with_a_file_to_delete() -> Rig {
    let mut rig = Rig::new();
    rig.subscription.scope = Scope::Timeline;
    rig.storage.insert(&rig.subscription.source, KEY, "");
    rig.pass(Depth::Full).await;
    rig.storage.remove(&rig.subscription.source, KEY);
    rig
}

/// The delete of `KEY` got no answer a minute ago, and has not landed.
async fn after_an_unanswered_delete() -> Rig {
    let mut rig = with_a_file_to_delete().await;
    Sky::over(&mut rig, |key, since| {
        match key == KEY && since.as_secs() < 10 {
            true => Fate::Unanswered,
            false => Fate::Lands,
        }
    });
    assert_eq!(invoke(&rig).await.checkpoint.state, TableState::Behind);
    sleep(Duration::from_secs(60)).await;
    rig
}

fn notices(rig: &Rig) -> usize {
    let mirror = rig.storage.contents(&rig.subscription.mirror);
    mirror.keys().filter(|it| it.ends_with("~notice")).count()
}

/// The lease ran for 150 s, and a request is refused after 15 minutes.
async fn assert_waits_it_out(rig: &Rig) {
    rig.storage.insert(&rig.subscription.source, KEY, "");
    rig.storage.insert(&rig.subscription.source, "toy/3", "");
    let mut report = invoke(rig).await;
    while let Outcome::Unfinished(pause) = report.outcome {
        assert_eq!(report.checkpoint.state, TableState::Behind);
        assert_eq!(
            report.checkpoint.progress.unwrap(),
            "toy/2 is needed again, and an interrupted pass's delete of it can land until \
             2027-01-15 08:17:30 UTC"
        );
        assert!(!rig.mirror_has("toy/3"));
        sleep(pause).await;
        report = invoke(rig).await;
    }
    assert_eq!(rig.engine.clock.now().format("%R").to_string(), "08:17");
    assert_eq!(report.checkpoint.state, TableState::InSync);
    assert!(rig.mirror_has(KEY) && rig.mirror_has("toy/3"));
    assert_eq!(notices(rig), 0);
}

#[tokio::test(start_paused = true)]
async fn a_file_that_came_back_before_it_went() {
    assert_waits_it_out(&after_an_unanswered_delete().await).await;
}

#[tokio::test(start_paused = true)]
async fn a_file_that_came_back_after_another_pass_removed_it() {
    let rig = after_an_unanswered_delete().await;
    assert_eq!(invoke(&rig).await.checkpoint.state, TableState::InSync);
    assert!(!rig.mirror_has(KEY));
    assert_waits_it_out(&rig).await;
}

#[tokio::test(start_paused = true)]
async fn other_commits_do_not_wait() {
    let rig = after_an_unanswered_delete().await;
    rig.storage.insert(&rig.subscription.source, "toy/3", "");
    assert_eq!(invoke(&rig).await.checkpoint.state, TableState::InSync);
    assert!(rig.mirror_has("toy/3"));
    // The notice of the delete that was answered has gone.
    assert_eq!(notices(&rig), 1);
}

#[tokio::test(start_paused = true)]
async fn a_notice_that_could_not_be_removed_goes_in_the_next_round() {
    let mut rig = with_a_file_to_delete().await;
    Sky::over(&mut rig, |key, since| {
        match key.ends_with("~notice") && since.as_secs() < 25 {
            true => Fate::Refused,
            false => Fate::Lands,
        }
    });
    let event = async {
        sleep(Duration::from_secs(1)).await;
        invoke(&rig).await
    };
    let (report, _) = tokio::join!(invoke(&rig), event);
    assert_eq!(report.checkpoint.state, TableState::InSync);
    assert_eq!(notices(&rig), 0);
}
