//! Plays a life to its end, and checks that the mirror has come to rest.

use std::sync::Arc;

use lakemirror_engine::fleet::Trigger;
use lakemirror_engine::{Clock, Depth, ScrubSchedule, StateStore, Work};
use tokio::time::{Instant, sleep_until};

use crate::model::{Ending, Verdict};
use crate::world::World;
use crate::{delivery, invocation, retention};

pub(crate) async fn live(world: &Arc<World>) -> Verdict {
    world.spawn(delivery::play(world.clone()));
    rest(world).await?;
    if !world.ledger().lost_messages {
        check_end(world, false).await?;
    }
    sleep_until(world.calm_from).await;
    delivery::sweep(world).await;
    rest(world).await?;
    check_end(world, true).await?;
    check_nothing_is_left(world).await?;
    match world.subscription.retain {
        Some(window) => retention::check_points(world, window).await,
        None => Ok(()),
    }
}

/// Waits for the queue to run empty. Second looks are delivered only if a write was late, as they
/// would otherwise hide what an ordinary pass left wrong.
async fn rest(world: &Arc<World>) -> Verdict {
    loop {
        world.rest().await?;
        let looks = std::mem::take(&mut world.ledger().second_looks);
        let are_lost = world.saboteur.delivery_faults().loses_second_looks;
        if looks.is_empty() || are_lost || !world.ledger().wrote_after_lease {
            return Ok(());
        }
        for (message, due) in looks {
            invocation::send(world, message, due);
        }
    }
}

async fn check_end(world: &World, swept: bool) -> Verdict {
    let record = world.state.table(&world.mirror).await;
    let record = record.map_err(|problem| problem.to_string())?;
    let checkpoint = record.map(|record| record.checkpoint).unwrap_or_default();
    let ledger = world.ledger();
    if ledger.mended > 0 && !ledger.model.excuses_mending() {
        return Err("a scrub mended what passes had left wrong".to_owned());
    }
    let ending = Ending {
        source: &world.storage.contents(&world.source),
        mirror: &ledger.mirror,
        checkpoint: &checkpoint,
        swept,
    };
    let when = if swept { "a sweep" } else { "the last event" };
    let verdict = ledger.model.check_end(&ending);
    verdict.map_err(|broken| format!("after {when}: {broken}"))
}

async fn check_nothing_is_left(world: &Arc<World>) -> Verdict {
    world.trace(format_args!(
        "one more pass, with a scrub, must write nothing"
    ));
    let writes = {
        let mut ledger = world.ledger();
        ledger.scrubs = ScrubSchedule::Once(world.clock.now());
        ledger.tally.writes - ledger.expired
    };
    let full = Work::table(&world.subscription, world.table.clone(), Depth::Full);
    invocation::send(world, vec![Trigger::Work(full)], Instant::now());
    world.rest().await?;
    let ledger = world.ledger();
    match ledger.tally.writes - ledger.expired - writes {
        0 => Ok(()),
        _ if ledger.mended > 0 && ledger.model.excuses_mending() => Ok(()),
        more => Err(format!("a pass after the end made {more} writes")),
    }
}
