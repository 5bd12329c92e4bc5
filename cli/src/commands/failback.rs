use std::sync::Arc;

use futures::{StreamExt, stream};
use lakemirror_catalog::{Move, Writing};
use lakemirror_engine::failover::Failback;
use lakemirror_engine::{CatalogLocation, Location, Marker, Subscription, TableState};
use serde_json::json;

use crate::app::App;
use crate::catalogs::{self, SPELLING};
use crate::confirm::confirm;
use crate::exit::{Exit, Result};
use crate::flags::{Globs, Pace};
use crate::human;
use crate::passes::when_free;
use crate::passes::{Runner, Summary};
use crate::tables::required_tables;
use lakemirror_engine::fleet::{PARALLEL_TABLES, Target, table_name};

const EXAMPLES: &str = "\
Examples:
  lakemirror failback s3://standby/lake --dry-run  # list the commits stranded in the old source
  lakemirror failback s3://standby/lake/orders --state dynamodb://TABLE

This is the one command that WRITES TO A FORMER SOURCE; stop its writers first. Stranded commits and
their files are set aside under .lakemirror/ there. Afterwards it is an ordinary mirror, for `sync`
or `subscribe`; `promote` it to move the writers back.";

/// Make the old source the mirror of a promoted table, copying only the difference
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A promoted table, or any folder or prefix above such tables; each knows its old source
    #[arg(value_name = "MIRROR")]
    promoted: String,
    /// List the stranded commits, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// Point this Glue catalog's entries away from the old source, at the promoted tables
    #[arg(long, value_name = SPELLING, value_parser = catalogs::location)]
    catalog: Option<CatalogLocation>,
    #[command(flatten)]
    globs: Globs,
    #[command(flatten)]
    pace: Pace,
}

pub async fn run(args: Args, app: &App) -> Result {
    let root = app.mirror(&args.promoted)?;
    let (tables, is_searched) = required_tables(app, &root, &args.globs).await?;
    let (engine, mut summary) = (&app.reading_engine().await?, Summary::start());
    let previews = stream::iter(&tables).map(async |table| {
        let location = root.join(&table.path);
        (
            table,
            is_still_a_mirror(app, &location).await,
            engine.preview_failback(&location).await,
        )
    });
    let (mut previews, mut failbacks) = (previews.buffered(PARALLEL_TABLES), Vec::new());
    let mut all_is_well = is_searched;
    while let Some((table, is_a_mirror, preview)) = previews.next().await {
        let name = table_name(&root, table);
        match preview {
            Ok(failback) => {
                print(app, &name, &failback);
                failbacks.push(failback);
            }
            Err(_) if is_a_mirror && tables.len() > 1 => {
                app.output.note(format_args!(
                    "{name} was not promoted, and is left as it is."
                ));
            }
            Err(problem) => {
                summary.report_error(&app.output, &problem);
                all_is_well = false;
            }
        }
    }
    let moves: Vec<Move> = failbacks.iter().map(move_of).collect();
    let takeover = catalogs::Takeover {
        app,
        catalog: args.catalog.as_ref(),
        root: &root,
        globs: &args.globs,
        found: tables.len(),
    };
    if args.dry_run || failbacks.is_empty() {
        all_is_well &= takeover.hand_over(&moves, Writing::DryRun).await;
        return Ok(Exit::success_if(all_is_well && !failbacks.is_empty()));
    }
    app.output
        .note("Failback writes to the former source. Its writers must be stopped.");
    if !args.yes {
        let stranded: usize = failbacks.iter().map(|it| it.stranded.len()).sum();
        let (commits, sources) = (
            human::count(stranded, "stranded commit"),
            human::count(failbacks.len(), "former source"),
        );
        confirm(
            app,
            &format!("Set aside {commits}, and overwrite {sources}?"),
        )?;
    }

    // First, so that no job finds a former source through the catalog while that is rewritten.
    all_is_well &= takeover.hand_over(&moves, Writing::ForReal).await;
    let runner = &Runner::new(app, app.engine().await?, args.pace)?;
    let results = stream::iter(&failbacks).map(async |failback| {
        let begin = async |budget: &_| runner.engine.begin_failback(failback, budget).await;
        let kept = when_free(
            app,
            &failback.subscription.mirror,
            (&runner.stop, args.pace.wait),
            begin,
        )
        .await?;
        let target = Target {
            subscription: Arc::new(failback.subscription.clone()),
            table: failback.table.clone(),
        };
        let mut result = runner.settle(&target, failback.depth()).await;
        result.totals += kept;
        Ok(result)
    });
    let mut results = results.buffer_unordered(PARALLEL_TABLES);
    let mut restored = Vec::new();
    while let Some(result) = results.next().await {
        match result {
            Ok(result) => {
                result.print(&app.output);
                result.print_problems(&app.output);
                summary.add(&result);
                restored.extend(
                    (result.state == TableState::InSync).then_some((result.source, result.mirror)),
                );
            }
            Err(problem) => summary.report_error(&app.output, &problem),
        }
    }
    let exit = summary.finish(&app.output);
    advise(
        app,
        &Subscription::load_all(runner.engine.state.as_ref()).await?,
        &restored,
    );
    Ok(if all_is_well { exit } else { Exit::Trouble })
}

fn move_of(failback: &Failback) -> Move {
    Move {
        from: vec![failback.subscription.mirror.clone()],
        to: failback.subscription.source.clone(),
        format: failback.table.format.clone(),
    }
}

async fn is_still_a_mirror(app: &App, table: &Location) -> bool {
    let Ok(reader) = app.mirror_reader(table) else {
        return false;
    };
    matches!(Marker::read(&reader).await, Ok(Some(stored)) if stored.marker.promoted.is_none())
}

fn print(app: &App, name: &str, failback: &Failback) {
    let Subscription {
        source: promoted,
        mirror: former,
        ..
    } = &failback.subscription;
    let standing = match failback.has_begun {
        true => "is its mirror already".to_owned(),
        false => format!(
            "has {}",
            human::count(failback.stranded.len(), "stranded commit")
        ),
    };
    app.output.result(
        json!({
            "type": "failback",
            "table": name,
            "promoted": promoted,
            "former_source": former,
            "stranded": failback.stranded,
            "has_begun": failback.has_begun,
        }),
        format_args!("{name}: the former source {former} {standing}"),
    );
    for commit in failback.stranded.iter().filter(|_| !app.output.json) {
        app.output
            .line(format_args!("  {} {}", commit.id, commit.action));
    }
}

/// The old subscription is fenced out, but a new one the other way would be refused beside it.
fn advise(app: &App, subscriptions: &[Subscription], restored: &[(Location, Location)]) {
    for old in subscriptions {
        let Ok(filter) = old.filter() else { continue };
        let paths = restored
            .iter()
            .filter_map(|(promoted, _)| old.mirror.relative(promoted));
        let taken: Vec<&str> = paths.filter(|path| filter.accepts(path)).collect();
        if taken.is_empty() {
            continue;
        }
        let command = app.command_line("unsubscribe", &[&old.source, &old.mirror]);
        (app.output).note(format_args!(
            "Before you subscribe the other way: {command}"
        ));
        if !taken.contains(&"") {
            let flags = taken
                .iter()
                .map(|it| format!(" --exclude {}", human::shell_word(globset::escape(it))));
            let flags: String = flags.collect();
            (app.output).note(format_args!(
                "Or keep that subscription for its other tables, and add to it:{flags}"
            ));
        }
    }
    for (promoted, former) in restored {
        let command = app.command_line("sync --scope table", &[promoted, former]);
        app.output
            .note(format_args!("To keep it up to date: {command}"));
    }
}
