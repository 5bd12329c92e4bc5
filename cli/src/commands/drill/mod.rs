mod rehearsal;
mod results;

use std::sync::Arc;

use lakemirror_catalog::withdraw;
use lakemirror_engine::failover::DrillNote;
use lakemirror_engine::{CatalogLocation, Engine, Location, Problem, Scope, Subscription, Table};

use crate::app::App;
use crate::catalogs::{self, SPELLING};
use crate::exit::{Exit, Failure, Result};
use crate::flags::{Globs, Pace};
use crate::tables::required_tables;
use rehearsal::{DATABASE_PREFIX, Rehearsal};

const EXAMPLES: &str = "\
Examples:
  lakemirror drill s3://standby/lake s3://standby/drill --include orders --state dynamodb://TABLE
  lakemirror drill s3://standby/lake s3://standby/drill --include 'sales/*' --keep
  lakemirror drill s3://standby/lake s3://standby/drill --clean-up

The replicas are only read, and replication keeps running. Exits 1 if a copy cannot be made, promoted,
verified or registered, or if a replica is held, failed or dropped.";

/// Rehearse a failover on copies of replicas, and report its time and what it would lose
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A replica, or any folder or prefix above replicas
    mirror: String,
    /// An empty folder or prefix for the copies; everything there is deleted afterwards
    scratch: String,
    /// Also register the copies in this standby catalog, in databases named lakemirror_drill_*
    #[arg(long, value_name = SPELLING, value_parser = catalogs::location)]
    catalog: Option<CatalogLocation>,
    /// Leave the copies and their entries for a test job, until the next drill there
    #[arg(long)]
    keep: bool,
    /// Only remove what an earlier drill left
    #[arg(long, conflicts_with_all = ["keep", "catalog", "include", "exclude"])]
    clean_up: bool,
    #[command(flatten)]
    globs: Globs,
    #[command(flatten)]
    pace: Pace,
}

pub async fn run(args: Args, app: &App) -> Result {
    let (mirror, scratch) = (app.mirror(&args.mirror)?, app.location(&args.scratch)?);
    if scratch.overlaps(&mirror) {
        return Err(Failure::usage(too_near(&scratch, "the mirror", &mirror)));
    }
    if args.clean_up {
        if !clean_up(app, &scratch).await? {
            app.output.note(format_args!("{scratch} is empty."));
        }
        return Ok(Exit::Success);
    }
    let (tables, is_searched) = required_tables(app, &mirror, &args.globs).await?;
    let recorded = app.engine_if_it_answers(&mirror, true).await;
    keep_clear(&recorded, &scratch, (&mirror, &tables)).await?;
    clean_up(app, &scratch).await?;

    let pair = Arc::new(args.globs.narrow(Subscription::new(
        mirror.clone(),
        scratch.clone(),
        Scope::Table,
    )));
    let mut rehearsal = Rehearsal::prepare(app, &recorded, pair, tables, args.pace).await?;
    let note = DrillNote {
        mirror,
        catalog: args.catalog,
    };
    app.stateless.begin_drill(&scratch, &note).await?;
    rehearsal.perform(note.catalog.as_ref()).await;
    let has_passed = results::print(&app.output, &rehearsal);
    if args.keep {
        let command = app.command_line("drill --clean-up", &[&note.mirror, &scratch]);
        app.output.note(format_args!(
            "The copies stay in {scratch}. To remove them: {command}"
        ));
    } else {
        clean_up(app, &scratch).await?;
    }
    Ok(Exit::success_if(has_passed && is_searched))
}

fn too_near(scratch: &Location, what: &str, other: &Location) -> Problem {
    let remedy = "Choose a place that is apart from every source and mirror";
    Problem::refused(scratch, format!("it overlaps {what} {other}"), remedy)
}

/// Copies inside a source would be mirrored in turn, and then held when they are deleted.
async fn keep_clear(
    engine: &Engine,
    scratch: &Location,
    (mirror, tables): (&Location, &[Table]),
) -> Result<()> {
    let stored = Subscription::load_all(engine.state.as_ref()).await?;
    let mut sources: Vec<Location> = stored.into_iter().map(|it| it.source).collect();
    let replicas: Vec<Location> = tables.iter().map(|it| mirror.join(&it.path)).collect();
    let markers = replicas
        .iter()
        .map(|it| async { Ok(engine.marker_if_readable(it).await) });
    let markers = lakemirror_engine::reader::read_all(markers).await?;
    sources.extend(markers.into_iter().flatten().map(|it| it.source));
    match sources.iter().find(|it| it.overlaps(scratch)) {
        Some(source) => Err(Failure::usage(too_near(scratch, "the source", source))),
        None => Ok(()),
    }
}

/// Returns whether a drill had left something. The entries go first, as the note says where they are.
async fn clean_up(app: &App, scratch: &Location) -> Result<bool> {
    let Some(note) = app.stateless.drill_in(scratch).await? else {
        return Ok(false);
    };
    if let Some(catalog) = &note.catalog {
        withdraw(&app.aws, catalog, DATABASE_PREFIX, scratch).await?;
    }
    app.stateless.end_drill(scratch).await?;
    app.output
        .note(format_args!("Removed the drill's copies from {scratch}."));
    Ok(true)
}
