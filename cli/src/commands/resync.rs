use std::sync::Arc;
use std::time::Duration;

use lakemirror_engine::state::Resync;
use lakemirror_engine::{Problem, Queue};
use serde_json::json;

use super::pause::change_controls;
use crate::app::{App, now};
use crate::exit::{Exit, Result};
use crate::flags::{Pace, QueueFlag};
use crate::passes::{Passes, Runner, Summary};
use crate::progress::Progress;
use crate::selection::{ExplicitSelection, Selected};
use crate::state::DYNAMODB;

const EXAMPLES: &str = "\
Examples:
  lakemirror resync ./audit/sales/orders
  lakemirror resync s3://standby/sales --deep --state dynamodb://TABLE --queue-url URL

This is how a hold ends. Timeline files that the source lost are set aside under .lakemirror/; in
scope `table` their data files are deleted.";

/// Compare everything again, and accept the source as it is now
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    tables: ExplicitSelection,
    /// Compare content, not only sizes
    #[arg(long)]
    deep: bool,
    /// Take over a mirror that another state store drove, or that holds other files
    #[arg(long)]
    adopt: bool,
    #[command(flatten)]
    queue: QueueFlag,
    #[command(flatten)]
    pace: Pace,
}

pub async fn run(args: Args, app: &App) -> Result {
    let engine = app.engine().await?;
    let (state, selection) = (engine.state.as_ref(), &args.tables.selection);
    let tables = match args.adopt {
        true => selection.tables(app, state).await?,
        false => selection.tables_to_control(app, state).await?,
    };
    let resync = Resync {
        requested: now(),
        deep: args.deep,
    };
    change_controls(state, &tables, |it| it.resync = Some(resync.clone())).await?;

    let queue = args.queue.open(app).filter(|_| state.kind() == DYNAMODB);
    let (queued, here): (Vec<Selected>, Vec<Selected>) = tables
        .into_iter()
        .partition(|it| it.subscribed && queue.is_some());
    if let Some(queue) = queue {
        let passes = queued.iter().filter_map(Selected::queued_pass);
        queue.send(passes.collect(), Duration::ZERO).await?;
    }
    for table in &queued {
        let mirror = &table.record.mirror;
        let json = json!({"type": "queued", "table": table.name(), "mirror": mirror});
        app.output
            .result(json, format_args!("Queued a resync of {mirror}"));
    }
    for table in queued
        .iter()
        .chain(&here)
        .filter(|it| it.record.controls.paused)
    {
        let name = table.name();
        app.output.note(format_args!(
            "{name} is paused: its resync runs once it is resumed."
        ));
    }
    if here.is_empty() {
        return Ok(Exit::Success);
    }

    let (mut summary, mut targets) = (Summary::start(), Vec::new());
    for table in here {
        let Some(mut target) = table.target else {
            let (cause, remedy) = (
                "its source is not known",
                "Run `lakemirror sync SOURCE MIRROR`",
            );
            summary.report_error(
                &app.output,
                &Problem::invalid(table.record.mirror, cause, remedy),
            );
            continue;
        };
        Arc::make_mut(&mut target.subscription).adopt |= args.adopt;
        // A held table may have made way for one of another format.
        if table.record.checkpoint.problem.is_some()
            && let Ok(Some(format)) = target.detect(app).await
        {
            format.clone_into(&mut target.table.format);
        }
        targets.push(target);
    }
    let runner = Runner::new(app, engine, args.pace)?;
    let mut passes = Passes::new(&runner, Progress::new(&app.output));
    passes.start(targets);
    passes.finish(&mut summary).await;
    Ok(summary.finish(&app.output))
}
