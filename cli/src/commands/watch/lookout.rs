//! Asking how the tables stand that do not keep up, as their own passes are busy, stuck or paused.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use lakemirror_engine::fleet::{PARALLEL_TABLES, Prober};

use super::follow::Watcher;
use crate::commands::status::{Standing, ask_source};

const LONGEST_REST: Duration = Duration::from_secs(60);
const CHECKS_PER_LOOK: u32 = 60;

/// Runs until it is dropped, and warns once of each table whose margin has run low.
pub async fn run(watcher: &Watcher) {
    let Watcher { board, cadence, .. } = watcher;
    let (app, (engine, tally)) = (
        &watcher.runner.app,
        watcher.meter.attach(&watcher.runner.engine),
    );
    loop {
        tokio::time::sleep(LONGEST_REST.min(cadence.shortest_rest() * CHECKS_PER_LOOK)).await;
        // Every pass reports a state store that does not answer.
        let Ok(mut tables) = board.tables(engine.state.as_ref()).await else {
            continue;
        };
        tables.retain(|it| it.standing.state.uses_margin());
        let prober = &Prober::new(&engine);
        let looks =
            stream::iter(&tables).for_each_concurrent(PARALLEL_TABLES, |table| async move {
                let mut probed = Standing::recorded(&table.recorded, &BTreeMap::new());
                ask_source(app, prober, &table.recorded, &mut probed).await;
                board.looked(table, &probed);
                if let Some(warning) = probed.margin_warning()
                    && !table.standing.is_at_risk()
                {
                    let name = &probed.table;
                    app.output.warning(format_args!("table {name}: {warning}"));
                }
            });
        looks.await;
        cadence.turn(tally.take_bill()).await;
    }
}
