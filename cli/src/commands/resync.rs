use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use lakemirror_engine::fleet::{PARALLEL_TABLES, Recorded, Target};
use lakemirror_engine::state::Resync;
use lakemirror_engine::{Depth, Engine, Problem, Queue};
use serde_json::json;

use super::dry_run;
use super::pause::change_controls;
use crate::app::App;
use crate::clock::now;
use crate::confirm::confirm;
use crate::exit::{Exit, Result};
use crate::flags::{Globs, Pace, QueueFlag};
use crate::human;
use crate::passes::{Passes, Runner, Summary};
use crate::progress::Progress;
use crate::selection::{ExplicitSelection, require_control};

const EXAMPLES: &str = "\
Examples:
  lakemirror resync ./audit/sales/orders
  lakemirror resync ./audit --include 'sales/*' --dry-run
  lakemirror resync s3://standby/sales --deep --state dynamodb://TABLE --queue-url URL

This is how a hold ends: what the source lost leaves the mirror's table, and is set aside under
.lakemirror/. To mend a mirror and accept no loss, run `lakemirror sync --scrub`.";

/// Compare everything again, and accept the source as it is now
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    tables: ExplicitSelection,
    #[command(flatten)]
    globs: Globs,
    /// Compare content, not only sizes
    #[arg(long)]
    deep: bool,
    /// Take over a mirror that another state store drove, or that holds other files
    #[arg(long)]
    adopt: bool,
    /// Print the holds that would end and the plan, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first; without a terminal nothing is asked anyway
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    queue: QueueFlag,
    #[command(flatten)]
    pace: Pace,
}

pub async fn run(args: Args, app: &App) -> Result {
    let engine = match args.dry_run {
        true => app.reading_engine().await?,
        false => app.engine().await?,
    };
    let selection = &args.tables.selection;
    let mut tables = selection.tables(app, &engine).await?;
    selection.narrow(app, &mut tables, &args.globs)?;
    if !args.adopt {
        require_control(&engine, &tables).await?;
    }
    let asks = !args.yes && !tables.is_empty() && std::io::stdin().is_terminal();
    let holds = print_holds(app, &args, &engine, &tables, args.dry_run || asks).await;
    if args.dry_run {
        let (targets, problems) = targets(app, &args, &tables).await;
        let depth = match args.deep {
            true => Depth::DeepResync,
            false => Depth::Resync,
        };
        return Ok(dry_run::run(app, &engine, &targets, depth, &problems).await);
    }
    if asks {
        let (tables, holds) = (
            human::count(tables.len(), "table"),
            human::count(holds, "hold"),
        );
        confirm(
            app,
            &format!("Accept the source of {tables} as it is now, and end {holds}?"),
        )?;
    }
    resync(app, &args, engine, tables).await
}

async fn resync(app: &App, args: &Args, engine: Engine, tables: Vec<Recorded>) -> Result {
    let resync = Resync {
        requested: now(),
        deep: args.deep,
    };
    let state = engine.state.as_ref();
    change_controls(state, &tables, |it| it.resync = Some(resync.clone())).await?;
    for table in tables.iter().filter(|it| it.record.controls.paused) {
        let name = table.name();
        app.output.note(format_args!(
            "{name} is paused: its resync runs once it is resumed."
        ));
    }

    let queue = args.queue.open(app).filter(|_| state.is_shared());
    let (queued, here): (Vec<Recorded>, Vec<Recorded>) =
        (tables.into_iter()).partition(|it| it.subscribed && queue.is_some());
    if let Some(queue) = queue {
        let passes = queued.iter().filter_map(Recorded::queued_pass);
        queue.send(passes.collect(), Duration::ZERO).await?;
    }
    for table in &queued {
        let mirror = &table.record.mirror;
        let json = json!({"type": "queued", "table": table.name(), "mirror": mirror});
        (app.output).result(json, format_args!("Queued a resync of {mirror}"));
    }
    if here.is_empty() {
        return Ok(Exit::Success);
    }

    let mut summary = Summary::start();
    let (targets, problems) = targets(app, args, &here).await;
    (problems.iter()).for_each(|problem| summary.report_error(&app.output, problem));
    let runner = Runner::new(app, engine, args.pace)?;
    let mut passes = Passes::new(&runner, Progress::new(&app.output));
    passes.start(targets);
    passes.finish(&mut summary).await;
    Ok(summary.finish(&app.output))
}

/// Returns how many there are. Unless `asks_sources`, it knows only those that a pass recorded.
async fn print_holds(
    app: &App,
    args: &Args,
    engine: &Engine,
    tables: &[Recorded],
    asks_sources: bool,
) -> usize {
    let holds = stream::iter(tables).map(async |table| {
        let recorded = table
            .record
            .checkpoint
            .problem
            .clone()
            .filter(Problem::holds);
        if recorded.is_some() || !asks_sources {
            return recorded.map(|hold| (table, hold));
        }
        let target = target(app, args, table).await.ok()?;
        let found = engine
            .preview_first_plan(&target.request(Depth::Full))
            .await
            .err();
        Some((table, found.filter(Problem::holds)?))
    });
    let holds: Vec<_> = holds.buffered(PARALLEL_TABLES).collect().await;
    for (table, hold) in holds.iter().flatten() {
        let (name, mirror) = (table.name(), &table.record.mirror);
        let text = format!("the hold of {name}: {}: {}", hold.object, hold.cause);
        let json = json!({"type": "hold", "table": name, "mirror": mirror, "problem": hold});
        match args.dry_run {
            true => app.output.result(json, format_args!("Would end {text}")),
            false => app.output.note(format_args!("This ends {text}")),
        }
    }
    holds.iter().flatten().count()
}

async fn targets(app: &App, args: &Args, tables: &[Recorded]) -> (Vec<Target>, Vec<Problem>) {
    let (mut targets, mut problems) = (Vec::new(), Vec::new());
    for table in tables {
        match target(app, args, table).await {
            Ok(target) => targets.push(target),
            Err(problem) => problems.push(problem),
        }
    }
    (targets, problems)
}

async fn target(app: &App, args: &Args, table: &Recorded) -> lakemirror_engine::Result<Target> {
    let mut target = table.target.clone().ok_or_else(|| {
        let remedy = "Run `lakemirror sync SOURCE MIRROR`";
        Problem::invalid(&table.record.mirror, "its source is not known", remedy)
    })?;
    app.check_role(&mut target.subscription).await;
    Arc::make_mut(&mut target.subscription).adopt |= args.adopt;
    // A held table may have made way for one of another format.
    if table.record.checkpoint.problem.is_some()
        && let Ok(Some(format)) = (app
            .stateless
            .detect(&target.subscription, &target.table.path))
        .await
    {
        format.clone_into(&mut target.table.format);
    }
    Ok(target)
}
