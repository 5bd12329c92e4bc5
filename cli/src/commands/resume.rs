use std::time::Duration;

use lakemirror_engine::Queue;
use serde_json::json;

use super::pause::change_controls;
use crate::app::App;
use crate::exit::{Exit, Result};
use crate::flags::QueueFlag;
use crate::selection::ExplicitSelection;
use lakemirror_engine::fleet::Recorded;

const EXAMPLES: &str = "\
Examples:
  lakemirror resume s3://lake/sales/orders --state dynamodb://TABLE --queue-url URL
  lakemirror resume --all";

/// Mirror paused tables again, from their next pass on
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    tables: ExplicitSelection,
    #[command(flatten)]
    queue: QueueFlag,
}

pub async fn run(args: Args, app: &App) -> Result {
    let engine = app.engine().await?;
    let state = &engine.state;
    let mut tables = args.tables.selection.tables(app, &engine).await?;
    tables.retain(|table| table.record.controls.paused);
    if tables.is_empty() {
        let state = app.state_location()?;
        app.output
            .note(format_args!("None of these tables is paused in {state}."));
        return Ok(Exit::Success);
    }
    change_controls(state.as_ref(), &tables, |controls| controls.paused = false).await?;
    for table in &tables {
        let mirror = &table.record.mirror;
        let json = json!({"table": table.name(), "mirror": mirror, "paused": false});
        app.output.result(json, format_args!("Resumed {mirror}"));
    }
    // Events that came during the pause were dropped.
    if let Some(queue) = args.queue.open(app).filter(|_| state.is_shared()) {
        let passes = tables.iter().filter_map(Recorded::queued_pass);
        queue.send(passes.collect(), Duration::ZERO).await?;
    }
    Ok(Exit::Success)
}
