//! The promise of a retention at the end: every listed point restores.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use lakemirror_engine::memory::MemoryState;
use lakemirror_engine::past::Point;
use lakemirror_engine::recovery::{Moment, Wanted};
use lakemirror_engine::{Budget, Clock, Engine, Formats, Location, ProblemKind};

use crate::keeping::Keeping;
use crate::model::{Files, Verdict};
use crate::world::World;

/// Restores every point that the replica lists. Those that it showed inside the window must be there.
pub(crate) async fn check_points(world: &World, window: Duration) -> Verdict {
    let engine = Engine::new(
        Arc::new(world.storage.clone()),
        Arc::new(MemoryState::default()),
        world.clock.clone(),
        Formats::new(vec![world.format.clone()]),
    );
    let backup = match engine.backup(&world.mirror).await {
        // It has no marker yet, or is in the middle of a switch.
        Err(problem) if problem.kind == ProblemKind::Refused => return Ok(()),
        backup => backup.map_err(|problem| problem.to_string())?,
    };
    let lacks = backup.lacks().await.map_err(|it| it.to_string())?;
    let mut restored = BTreeSet::new();
    for (index, point) in backup.points().enumerate() {
        let name = backup.name_of(index);
        match &lacks[index] {
            Some(lack) => world.trace(format_args!("{name} is no point: {lack}")),
            None => {
                let checked = restore(world, &engine, name, point).await;
                restored.insert(checked.map_err(|wrong| format!("restoring {name}: {wrong}"))?);
            }
        }
    }
    let (mut ledger, horizon) = (world.ledger(), world.clock.now() - window);
    ledger.tally.restored_points += restored.len() as u64;
    let Keeping { shown, newest, .. } = &ledger.keeping;
    let mut owed = (shown.iter())
        .filter(|(commit, last)| **last > horizon || newest.as_ref() == Some(*commit));
    match owed.find(|(it, _)| !restored.contains(*it) && !ledger.model.excuses_absence(it)) {
        Some((commit, _)) => Err(format!("{commit} was shown, and cannot be restored")),
        None => Ok(()),
    }
}

/// Returns the model's name of the commit.
async fn restore(
    world: &World,
    engine: &Engine,
    name: &str,
    point: &Point,
) -> Result<String, String> {
    let (destination, budget) = (Location::s3("restored", ""), Budget::unlimited("restore"));
    let wanted = Wanted::AsOf(Moment {
        text: name.to_owned(),
        span: None,
    });
    let restoring = async {
        let restoration =
            (engine.restoration(&world.mirror, &destination, wanted, &budget)).await?;
        restoration.restore("").await?;
        restoration.finish(&[]).await
    };
    Box::pin(restoring).await.map_err(|it| it.to_string())?;
    let files: Files = world.storage.contents(&destination);
    (files.keys()).for_each(|key| world.storage.remove(&destination, key));
    world.ledger().model.check_restored(point, &files)
}
